//! What a Debezium message means, once it has been taken apart.

use std::ops::Range;
use std::sync::Arc;

use lakewind_lake::{Op, Origin};

use super::connect::{Schema, columns_of};
use super::key::KeyPlan;
use super::mongo;
use super::source::SourcePlan;
use crate::decode::Reason;
use crate::decode::layout::{Key, Layout, Layouts, Omitted};
use crate::decode::rows::{Event, Image, Rows};
use crate::decode::template::{Members, Outline, Role, Slot};
use crate::decode::value::Value;
use crate::decode::wire::Wire;
use crate::formats::{Last, ddl, origin_of_topic, recognise_by_names};

const NAMES: [&str; 7] = ["version", "connector", "name", "db", "schema", "table", "collection"];
/// Besides those that start with `__source_`, the members that flattening can add.
const FLAT_METADATA: [&str; 15] = [
    "op",
    "deleted",
    "ts_ms",
    "ts_us",
    "ts_ns",
    "snapshot",
    "lsn",
    "sequence",
    "txId",
    "file",
    "pos",
    "row",
    "server_id",
    "gtid",
    "scn",
];

fn flat_name(member: &str) -> Option<&str> {
    member.strip_prefix("__source_").or_else(|| {
        member
            .strip_prefix("__")
            .filter(|name| NAMES.contains(name) || FLAT_METADATA.contains(name) || name.ends_with("_lsn"))
    })
}

pub fn value_role(path: &[&str]) -> Role {
    match path {
        [] | ["before" | "after" | "source"] => Role::Object,
        ["source", name] if NAMES.contains(name) => Role::Fixed,
        [member] if flat_name(member).is_some_and(|name| NAMES.contains(&name)) => Role::Fixed,
        _ => Role::Varies,
    }
}

pub struct ValuePlan {
    kind: Kind,
    origin: Origin,
    source: SourcePlan,
    op: Slot,
}

enum Kind {
    Row(Box<RowPlan>, Last<(Option<Arc<KeyPlan>>, String), Bound>),
    Document { after: Slot, update: Slot },
    Ddl(Slot),
    Tombstone,
    Notice,
}

struct RowPlan {
    columns: Vec<(String, Wire)>,
    omitted: Omitted,
    before: Members,
    after: Members,
    flat: Option<Flat>,
}

struct Flat {
    deleted: Slot,
    /// Whether anything but its key shows that this is a row.
    is_marked: bool,
}

/// A row's plan together with its key's.
struct Bound {
    layout: Arc<Layout>,
    before: Vec<Slot>,
    after: Vec<Slot>,
    /// Empty unless the message's key holds the table's key.
    key: Vec<Slot>,
    /// The slots of the old row that come after its key, which is all that an update needs of it.
    spared: Range<usize>,
}

impl ValuePlan {
    pub fn of(payload: &Outline, schema: Option<&Schema>) -> Result<Self, Reason> {
        let [before, after, source] = ["before", "after", "source"].map(|name| payload.member(name));
        let is_heartbeat = payload.has("ts_ms") && payload.members().iter().all(|(name, _)| name.starts_with("ts_"));
        let is_envelope = payload.has("op") && [before, after, source].iter().any(|member| member.is_object());
        let kind = match () {
            () if payload.fixed() == Value::Null => Kind::Tombstone,
            () if is_envelope && source.has("collection") => {
                Kind::Document { after: payload.slot("after"), update: payload.slot("updateDescription") }
            }
            () if is_envelope => {
                if ["before", "after"].iter().any(|name| payload.slot(name).is_present()) {
                    return Err("the event's `before` or `after` is not a row".into());
                }
                let row_schema = schema.and_then(|schema| schema.field("after").or(schema.field("before")));
                let (before, after) = (Members::of(before), Members::of(after));
                let omitted =
                    if row_schema.is_some() || !after.names.is_empty() { Omitted::Dropped } else { Omitted::Null };
                let columns = columns_of(row_schema, if after.names.is_empty() { &before } else { &after });
                Kind::Row(Box::new(RowPlan { columns, omitted, before, after, flat: None }), Last::default())
            }
            () if source.is_object() && payload.has("ddl") => Kind::Ddl(payload.slot("ddl")),
            () if is_heartbeat
                || (payload.has("status") && payload.has("event_count"))
                || payload.has("tableChanges") =>
            {
                Kind::Notice
            }
            () => return Self::flattened(payload, schema),
        };
        let origin = origin_in(|name| source.text(name))?;
        Ok(Self {
            kind,
            origin,
            source: SourcePlan::new(|name| source.slot(name), payload.slot("ts_ms")),
            op: payload.slot("op"),
        })
    }

    /// The value is the row, perhaps with metadata beside it.
    fn flattened(payload: &Outline, schema: Option<&Schema>) -> Result<Self, Reason> {
        // `__ts_ms` is the connector's time; the source's is `__source_ts_ms`.
        let member = |name: &str| {
            Some(format!("__source_{name}"))
                .filter(|long| payload.has(long) || name.starts_with("ts_"))
                .unwrap_or(format!("__{name}"))
        };
        let topic = schema.and_then(|schema| schema.name.as_ref()?.strip_suffix(".Value"));
        let mut origin = origin_in(|name| payload.text(&member(name)))?;
        if origin.table.is_empty() {
            origin = origin_of_topic(topic.unwrap_or_default());
        }
        let row = Members::of(payload);
        let mut columns = columns_of(schema, &row);
        columns.retain(|(name, _)| flat_name(name).is_none());
        let is_another_envelope = recognise_by_names(|name| payload.has(name)).is_some()
            && !payload.members().iter().any(|(name, _)| flat_name(name).is_some());
        if is_another_envelope || payload.members().iter().any(|(_, member)| member.is_object()) {
            return Err("the message is no Debezium change event: it has no `op`".into());
        }
        let flat = Flat {
            deleted: payload.slot("__deleted"),
            is_marked: topic.is_some() || payload.members().iter().any(|(name, _)| flat_name(name).is_some()),
        };
        let plan =
            RowPlan { columns, omitted: Omitted::Dropped, before: Members::default(), after: row, flat: Some(flat) };
        let source = SourcePlan::new(|name| payload.slot(&member(name)), payload.slot("__ts_ms"));
        Ok(Self { kind: Kind::Row(Box::new(plan), Last::default()), origin, source, op: payload.slot("__op") })
    }

    /// The slots that [`Self::report`] will not read, of a message with this key.
    #[inline]
    pub fn spared(&self, key: Option<&Arc<KeyPlan>>) -> Range<usize> {
        match &self.kind {
            Kind::Row(_, Last(Some(((known, _), bound)))) if is_same_plan(known.as_ref(), key) => bound.spared.clone(),
            _ => 0..0,
        }
    }

    #[inline]
    pub fn report(
        &mut self,
        topic: &str,
        key: Option<(&Arc<KeyPlan>, &[Value])>,
        values: &mut [Value],
        layouts: &mut Layouts,
        rows: &mut Rows,
    ) -> Result<(), Reason> {
        let op = match (&self.kind, self.op.of(values)) {
            (Kind::Tombstone, _) => {
                rows.event(Event::Tombstone);
                return Ok(());
            }
            (Kind::Ddl(ddl), _) => return self.report_ddl(ddl.of(values), values, layouts, rows),
            (Kind::Notice, _) | (_, Value::Text(b"m")) => return rows.notice(),
            (Kind::Row(plan, _), _)
                if plan
                    .flat
                    .as_ref()
                    .is_some_and(|flat| matches!(flat.deleted.of(values), Value::Text(b"true") | Value::True)) =>
            {
                Op::Delete
            }
            (_, Value::Text(b"u") | Value::Absent) => Op::Update,
            (_, Value::Text(b"c")) => Op::Insert,
            (_, Value::Text(b"d")) => Op::Delete,
            (_, Value::Text(b"r")) => Op::Read,
            (_, Value::Text(b"t")) => Op::Truncate,
            (_, other) => return Err(other.is_not("a Debezium op")),
        };
        let (op, stamp) = self.source.stamp(op, values)?;
        let (plan, bound) = match &mut self.kind {
            Kind::Row(plan, bound) => (plan, bound),
            Kind::Document { after, update } => {
                let key = key.and_then(|(key, values)| Some(key.members.slots.first()?.of(values))).unwrap_or_default();
                return mongo::report(
                    &self.origin,
                    op,
                    stamp,
                    mongo::Parts { key, after: after.of(values), update: update.of(values) },
                    layouts,
                    rows,
                );
            }
            _ => return rows.notice(),
        };
        let (key_plan, is_flat) = (key.map(|(plan, _)| plan), plan.flat.is_some());
        let is_same = |(known, known_topic): &(Option<Arc<KeyPlan>>, String)| {
            is_same_plan(known.as_ref(), key_plan) && (!is_flat || known_topic == topic)
        };
        let bind = || Ok(((key_plan.cloned(), topic.into()), plan.bind(&self.origin, topic, key_plan, layouts)?));
        let bound = bound.get(is_same, bind)?;
        for slot in &bound.after {
            let value = &mut values[slot.0 as usize];
            if is_placeholder(value) {
                *value = Value::Unchanged;
            }
        }
        let before = match (op, key) {
            (Op::Delete, Some((_, values))) if !bound.key.is_empty() => Image { values, slots: &bound.key },
            (Op::Delete, _) if is_flat => Image { values, slots: &bound.after },
            _ => Image { values, slots: &bound.before },
        };
        rows.change(&bound.layout, op, stamp, before, Image { values, slots: &bound.after })
    }

    /// The DDL of an initial read only describes the tables, and other databases' is not MySQL's.
    fn report_ddl(&self, sql: Value, values: &[Value], layouts: &mut Layouts, rows: &mut Rows) -> Result<(), Reason> {
        let (op, stamp) = self.source.stamp(Op::Insert, values)?;
        if op == Op::Read || !self.source.is_binlog() || self.origin.table.is_empty() {
            return rows.notice();
        }
        let report = |table: &str| {
            ddl::report(
                &sql.to_text()?,
                &layouts.bare(Origin { table: table.into(), ..self.origin.clone() })?,
                stamp,
                rows,
            )
        };
        self.origin.table.split(',').try_for_each(report)
    }
}

#[inline]
fn is_same_plan(a: Option<&Arc<KeyPlan>>, b: Option<&Arc<KeyPlan>>) -> bool {
    a.map(Arc::as_ptr) == b.map(Arc::as_ptr)
}

fn origin_in(text: impl Fn(&str) -> Result<String, Reason>) -> Result<Origin, Reason> {
    Ok(Origin {
        producer: text("name")?,
        database: text("db")?,
        schema: text("schema")?,
        table: text("table")? + &text("collection")?,
    })
}

impl RowPlan {
    #[cold]
    fn bind(
        &self,
        origin: &Origin,
        topic: &str,
        key_plan: Option<&Arc<KeyPlan>>,
        layouts: &mut Layouts,
    ) -> Result<Bound, Reason> {
        let key_columns = key_plan.map_or(&[][..], |key| &key.columns);
        let lacking = || key_columns.iter().filter(|(name, _)| self.columns.iter().all(|(own, _)| own != name));
        let is_keyed =
            if key_columns.is_empty() { layouts.has_key_among(&self.columns) } else { lacking().next().is_none() };
        if self.flat.as_ref().is_some_and(|flat| !flat.is_marked && !is_keyed) {
            return Err("the message is no Debezium change event: it has no `op`".into());
        }
        let origin = match origin_of_topic(topic) {
            named if self.flat.is_some() && (origin.table.is_empty() || (origin.names()[0] == named.table)) => named,
            _ => origin.clone(),
        };
        let columns = self.columns.iter().chain(lacking().filter(|_| self.omitted == Omitted::Null)).cloned().collect();
        let key = key_plan.filter(|_| !key_columns.is_empty()).map_or(Key::None, |key| Key::Columns(key.names()));
        let layout = layouts.layout(origin, columns, &key, self.omitted)?;
        let mut key = key_plan.map(|key| key.members.slots_in(&layout)).unwrap_or_default();
        if layout.key.is_empty()
            || !layout.key.iter().all(|&column| key.get(column).is_some_and(|slot| slot.is_present()))
        {
            key.clear();
        }
        let before = self.before.slots_in(&layout);
        let last_key = layout.key.iter().map(|&column| before.get(column).filter(|slot| slot.is_present()));
        let last_key = last_key.collect::<Option<Vec<_>>>().and_then(|slots| slots.iter().map(|slot| slot.0).max());
        let spared = match (last_key, self.before.slots.last()) {
            // A delete's columns are known from its old row alone.
            (Some(key), Some(last)) if !self.after.slots.is_empty() => key as usize + 1..last.0 as usize + 1,
            _ => 0..0,
        };
        Ok(Bound { before, after: self.after.slots_in(&layout), layout, key, spared })
    }
}

/// What stands in for a large value that an update left alone.
#[inline(always)]
fn is_placeholder(value: &Value) -> bool {
    match value {
        Value::Text(text) if !matches!(text, [b'_' | b'X' | b'{', ..]) => false,
        Value::Number(_) | Value::True | Value::False | Value::Null => false,
        _ => spells_placeholder(*value),
    }
}

#[inline(never)]
fn spells_placeholder(value: Value) -> bool {
    const TEXT: &[u8] = b"__debezium_unavailable_value";
    const BASE64: &[u8] = b"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==";
    const UUID: &[u8] = b"b68a35a7-17ad-35b3-af2a-ae46edb4545a";
    const HSTORE: &[u8] = br#"{"__debezium_unavailable_value":"__debezium_unavailable_value"}"#;
    match value {
        Value::Text(text) => text == TEXT || text == BASE64 || text == HSTORE,
        Value::Binary(bytes) => bytes == TEXT,
        Value::Quoted(json) => {
            json.len() > HSTORE.len() && json.starts_with(br#""{\"__"#) && value.text(&mut Vec::new()) == Ok(HSTORE)
        }
        Value::Nested(json) if json.len() < 256 => match value.elements().as_deref() {
            Ok([Value::Text(only)]) => [TEXT, BASE64, UUID].contains(only),
            Ok(numbers) => numbers.iter().map(|number| number.integer()).eq(TEXT.iter().map(|&byte| Some(byte.into()))),
            Err(_) => value.member("__debezium_unavailable_value") == Value::Text(TEXT),
        },
        _ => false,
    }
}
