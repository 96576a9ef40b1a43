//! Debezium in Avro, in Confluent's framing. A message is taken apart into the values that its JSON would give.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;
use lakewind_lake::{Error, Origin, Result};

use super::avro_reader::Reader;
use super::avro_schema::{AvroSchema, Type};
use super::connect::Schema;
use super::event::{ValuePlan, value_role};
use super::key::{KeyPlan, key_role};
use super::registry::{Fetched, Registry, SchemaId};
use crate::Chunk;
use crate::decode::Reason;
use crate::decode::layout::Layouts;
use crate::decode::rows::Rows;
use crate::decode::template::{Outline, Role, Slot};
use crate::decode::value::Value;
use crate::formats::{Envelope, Incoming};

const MAX_CACHED_PLANS: usize = 65_536;

/// Splits a message into its schema's name and its data.
fn unframe(message: &[u8]) -> Option<(&[u8], &[u8])> {
    message.split_at_checked(match message.first()? {
        0 => 5,
        1 => 17,
        _ => return None,
    })
}

/// A member of a record, with its role worked out.
struct Step {
    name: String,
    kind: Arc<Type>,
    role: Role,
    members: Vec<Step>,
}

impl Step {
    fn new(name: &str, kind: &Arc<Type>, path: &[&str], role: fn(&[&str]) -> Role) -> Self {
        let branches = if let Type::Union(branches) = &**kind { &branches[..] } else { std::slice::from_ref(kind) };
        let records: Vec<_> = branches
            .iter()
            .filter_map(|branch| if let Type::Record(fields) = &**branch { Some(fields) } else { None })
            .collect();
        let (role_here, members) = match (role(path), &records[..]) {
            (Role::Object, [fields]) => (
                Role::Object,
                fields.iter().map(|(name, kind)| Self::new(name, kind, &[path, &[name]].concat(), role)).collect(),
            ),
            (Role::Object, [_, _, ..]) => (Role::Varies, Vec::new()),
            (other, _) => (other, Vec::new()),
        };
        Self { name: name.into(), kind: kind.clone(), role: role_here, members }
    }
}

/// One message, taken apart.
struct Parts<'a, 'b> {
    reader: Reader<'a>,
    values: Vec<Value<'a>>,
    nested: Vec<(usize, Range<usize>)>,
    json: &'b mut Vec<u8>,
    /// What the plan depends on: the schema, which records are there, and the fixed values.
    signature: &'b mut Vec<u8>,
}

impl<'a> Parts<'a, '_> {
    /// With `OUTLINE` off, the objects in the result are left empty.
    fn read<const OUTLINE: bool>(&mut self, step: &'a Step) -> Option<Outline<'a>> {
        let kind = self.reader.branch(&step.kind)?;
        if let (Role::Object, Type::Record(_)) = (&step.role, kind) {
            self.signature.push(b'{');
            let mut members = Vec::new();
            for member in &step.members {
                if !OUTLINE && matches!(member.role, Role::Varies) {
                    let kind = self.reader.branch(&member.kind)?;
                    self.read_slot(kind)?;
                } else {
                    let outline = self.read::<OUTLINE>(member)?;
                    members.extend(OUTLINE.then(|| (member.name.clone(), outline)));
                }
            }
            return Some(Outline::Object(members));
        } else if matches!(step.role, Role::Varies)
            || (matches!(step.role, Role::Object) && !matches!(kind, Type::Null))
        {
            self.signature.push(b'?');
            return self.read_slot(kind).map(Outline::Slot);
        }
        let unread = self.reader.0;
        let value = self.reader.value(kind, self.json)?;
        self.signature.push(if value == Value::Null { b'-' } else { b'=' });
        self.signature.extend_from_slice(&unread[..unread.len() - self.reader.0.len()]);
        Some(Outline::Fixed(value))
    }

    #[inline(always)]
    fn read_slot(&mut self, kind: &'a Type) -> Option<Slot> {
        let start = self.json.len();
        self.values.push(self.reader.value(kind, self.json)?);
        if self.json.len() > start {
            self.nested.push((self.values.len() - 1, start..self.json.len()));
        }
        Some(Slot(self.values.len() as u32 - 1))
    }
}

/// The schemas and plans of either keys or values.
struct Side<P> {
    role: fn(&[&str]) -> Role,
    plan: fn(&Outline, Option<&Schema>) -> Result<P, Reason>,
    schemas: HashMap<SchemaId, Result<(Arc<AvroSchema>, Step), Reason>>,
    plans: HashMap<Vec<u8>, P>,
    json: Vec<u8>,
    signature: Vec<u8>,
}

impl<P> Side<P> {
    fn new(role: fn(&[&str]) -> Role, plan: fn(&Outline, Option<&Schema>) -> Result<P, Reason>) -> Self {
        Self { role, plan, schemas: HashMap::new(), plans: HashMap::new(), json: Vec::new(), signature: Vec::new() }
    }

    fn prepare<'m>(
        &mut self,
        messages: impl Iterator<Item = &'m [u8]>,
        fetch: impl Fn(&[u8]) -> Result<Fetched>,
    ) -> Result<()> {
        // A schema that was missing may have been registered since.
        self.schemas.retain(|_, schema| schema.is_ok());
        for (id, _) in messages.filter_map(unframe) {
            if !self.schemas.contains_key(id) {
                self.schemas.insert(
                    id.into(),
                    fetch(id)?.map(|schema| (schema.clone(), Step::new("", &schema.root, &[], self.role))),
                );
            }
        }
        if self.plans.len() > MAX_CACHED_PLANS {
            self.plans.clear();
        }
        Ok(())
    }

    fn read<'a>(&'a mut self, message: &'a [u8]) -> Result<(&'a mut P, Vec<Value<'a>>), Reason> {
        let (id, data) = unframe(message).ok_or("the message is not Avro in Confluent's framing")?;
        let (schema, root) = self.schemas[id].as_ref().map_err(Reason::clone)?;
        let misfit = "the message does not fit its Avro schema";
        let blank = || {
            let mut values = Vec::with_capacity(64);
            values.push(Value::Absent);
            values
        };
        self.json.clear();
        self.signature.clear();
        self.signature.extend_from_slice(id);
        let mut parts = Parts {
            reader: Reader(data),
            values: blank(),
            nested: Vec::new(),
            json: &mut self.json,
            signature: &mut self.signature,
        };
        parts.read::<false>(root).filter(|_| parts.reader.0.is_empty()).ok_or(misfit)?;
        let Parts { mut values, nested, .. } = parts;
        let plan = match self.plans.entry_ref(&self.signature[..]) {
            hashbrown::hash_map::EntryRef::Occupied(known) => known.into_mut(),
            hashbrown::hash_map::EntryRef::Vacant(new) => {
                let mut again = Parts {
                    reader: Reader(data),
                    values: blank(),
                    nested: Vec::new(),
                    json: &mut Vec::new(),
                    signature: &mut Vec::new(),
                };
                new.insert((self.plan)(&again.read::<true>(root).ok_or(misfit)?, Some(&schema.connect))?)
            }
        };
        nested.into_iter().for_each(|(index, range)| values[index] = Value::Nested(&self.json[range]));
        Ok((plan, values))
    }
}

pub struct Avro {
    registry: Option<Arc<Registry>>,
    keys: Side<Arc<KeyPlan>>,
    values: Side<ValuePlan>,
}

impl Avro {
    pub fn new(registry: Option<Arc<Registry>>) -> Self {
        Self {
            registry,
            keys: Side::new(key_role, |payload, schema| Ok(Arc::new(KeyPlan::of(payload, schema)))),
            values: Side::new(value_role, ValuePlan::of),
        }
    }
}

impl Envelope for Avro {
    fn prepare(&mut self, chunk: &Chunk) -> Result<()> {
        let fetch = |id: &[u8]| {
            self.registry
                .as_ref()
                .ok_or_else(|| {
                    Error::Usage("debezium-avro needs a schema registry: give --schema-registry URL".into())
                })?
                .schema(id)
        };
        self.keys.prepare(chunk.messages().iter().filter_map(|message| chunk.key(message)), fetch)?;
        self.values.prepare(chunk.messages().iter().filter_map(|message| chunk.value(message)), fetch)
    }

    fn decode(&mut self, message: &mut Incoming, layouts: &mut Layouts, rows: &mut Rows) -> Result<(), Reason> {
        let (plan, mut values) = self.values.read(message.value)?;
        // A key in some other converter's form names no columns.
        let key = message
            .key
            .filter(|key| unframe(key).is_some())
            .map(|key| self.keys.read(key))
            .transpose()
            .map_err(|reason| format!("in its key, {reason}"))?;
        plan.report(
            message.topic,
            key.as_ref().map(|(plan, values)| (&**plan, &values[..])),
            &mut values,
            layouts,
            rows,
        )
    }

    fn tombstone(
        &mut self,
        key: &[u8],
        tables: &[(Origin, Vec<String>)],
        layouts: &mut Layouts,
        rows: &mut Rows,
    ) -> Result<(), Reason> {
        let (plan, values) = self.keys.read(key).map_err(|reason| format!("in the tombstone's key, {reason}"))?;
        plan.delete(&values, tables, layouts, rows)
    }
}
