//! Debezium in Avro, in Confluent's framing. A message is taken apart into the values that its JSON would give.

use std::ops::Range;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hashbrown::HashMap;
use lakewind_lake::{Error, Origin, Result, text};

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
/// Values that take no bytes can't be bounded by the message's length.
const MAX_JSON_BYTES: usize = 256 << 20;

/// Splits a message into its schema's name and its data.
fn unframe(message: &[u8]) -> Option<(&[u8], &[u8])> {
    message.split_at_checked(match message.first()? {
        0 => 5,
        1 => 17,
        _ => return None,
    })
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    fn long(&mut self) -> Option<i64> {
        let mut zigzag = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        None
    }

    #[inline]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.long()?).ok()?;
        self.0.split_off(..length)
    }

    #[inline]
    fn branch<'t>(&mut self, kind: &'t Type) -> Option<&'t Type> {
        let Type::Union(branches) = kind else { return Some(kind) };
        branches.get(usize::try_from(self.long()?).ok()?).map(|branch| &**branch)
    }

    /// Reads a value of a type that is no union. One with parts is written to `json`, and given as an empty `Nested`.
    #[inline]
    fn value(&mut self, kind: &'a Type, json: &mut Vec<u8>) -> Option<Value<'a>> {
        Some(match kind {
            Type::Null => Value::Null,
            Type::Boolean => Value::boolean(*self.0.split_off_first()? != 0),
            Type::Long => Value::Int(self.long()?),
            Type::Float => Value::Float(f32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?).into()),
            Type::Double => Value::Float(f64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?)),
            Type::Bytes => Value::Binary(self.bytes()?),
            Type::Fixed(size) => Value::Binary(self.0.split_off(..*size)?),
            Type::String => Value::Text(self.bytes().filter(|text| text.is_ascii() || str::from_utf8(text).is_ok())?),
            Type::Enum(symbols) => Value::Text(symbols.get(usize::try_from(self.long()?).ok()?)?.as_bytes()),
            _ => self.write_parts(kind, json).map(|()| Value::Nested(b""))?,
        })
    }

    fn write_json(&mut self, kind: &'a Type, json: &mut Vec<u8>) -> Option<()> {
        let kind = self.branch(kind)?;
        match self.value(kind, json)? {
            Value::Nested(_) => {}
            Value::Null => json.extend(b"null"),
            Value::Binary(bytes) => text::json_string(&BASE64_STANDARD.encode(bytes), json),
            value @ Value::Text(_) => text::json_string(&value.to_text().ok()?, json),
            value @ Value::Float(float) if !float.is_finite() => text::json_string(&value.to_text().ok()?, json),
            value => json.extend(value.to_text().ok()?.bytes()),
        }
        (json.len() <= MAX_JSON_BYTES).then_some(())
    }

    fn write_parts(&mut self, kind: &'a Type, json: &mut Vec<u8>) -> Option<()> {
        let is_array = matches!(kind, Type::Array(_));
        json.push(if is_array { b'[' } else { b'{' });
        let start = json.len();
        let mut part = |reader: &mut Self, name: Option<&str>, kind: &'a Type| {
            json.extend((json.len() > start).then_some(b','));
            if let Some(name) = name {
                text::json_string(name, json);
                json.push(b':');
            }
            reader.write_json(kind, json)
        };
        match kind {
            Type::Record(fields) => fields.iter().try_for_each(|(name, kind)| part(self, Some(name), kind))?,
            Type::Array(kind) | Type::Map(kind) => {
                while let count @ (..=-1 | 1..) = self.long()? {
                    // A negative count is followed by the block's size.
                    if count < 0 {
                        self.long()?;
                    }
                    for _ in 0..count.unsigned_abs() {
                        let name = if is_array { None } else { Some(str::from_utf8(self.bytes()?).ok()?) };
                        part(self, name, kind)?;
                    }
                }
            }
            _ => return None,
        }
        json.push(if is_array { b']' } else { b'}' });
        Some(())
    }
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
