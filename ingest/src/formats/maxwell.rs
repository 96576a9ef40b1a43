//! Maxwell's JSON.

use std::sync::Arc;

use lakewind_lake::{Op, Origin, SourceTime};

use super::{Envelope, Incoming, Last, ddl};
use crate::decode::Reason;
use crate::decode::layout::{Key, Layout, Layouts, Omitted};
use crate::decode::rows::{Image, Rows, Stamp, Timing};
use crate::decode::template::{Members, Outline, Plan, Role, Slot, Templates};
use crate::decode::value::Value;

#[derive(Default)]
pub struct Maxwell {
    values: Templates<MaxwellPlan>,
    keys: Templates<Arc<Members>>,
}

enum Kind {
    Row(Op),
    Ddl,
    Notice,
}

struct MaxwellPlan {
    kind: Kind,
    origin: Origin,
    key: Key,
    data: Members,
    old: Slot,
    sql: Slot,
    ts: Slot,
    position: Slot,
    xoffset: Slot,
    commit: Slot,
    server: Slot,
    layout: Last<Option<Arc<Members>>, Arc<Layout>>,
}

impl Plan for MaxwellPlan {
    type Context = ();

    fn roles(_: &[u8]) -> impl Fn(&[&str]) -> Role {
        |path| match path {
            [] | ["data"] => Role::Object,
            ["database" | "table" | "type" | "primary_key_columns"] => Role::Fixed,
            _ => Role::Varies,
        }
    }

    fn new(message: &Outline, (): &mut ()) -> Result<Self, Reason> {
        let kind = match message.text("type")?.as_str() {
            "insert" => Kind::Row(Op::Insert),
            "update" => Kind::Row(Op::Update),
            "delete" => Kind::Row(Op::Delete),
            "bootstrap-insert" => Kind::Row(Op::Read),
            "table-create" | "table-alter" | "table-drop" => Kind::Ddl,
            "bootstrap-start" | "bootstrap-complete" | "database-create" | "database-alter" | "database-drop" => {
                Kind::Notice
            }
            other => return Err(format!("{other:?} is not a Maxwell type")),
        };
        if matches!(kind, Kind::Row(_)) && (!message.member("data").is_object() || message.has("primaryKeyColumns")) {
            return Err(
                "the row is encrypted, or its names are in camel case: turn off `encrypt` and `output_naming_strategy`"
                    .into(),
            );
        }
        Ok(Self {
            kind,
            origin: Origin { database: message.text("database")?, table: message.text("table")?, ..Origin::default() },
            key: Key::if_listed(message.member("primary_key_columns").fixed())?,
            data: Members::of(message.member("data")),
            old: message.slot("old"),
            sql: message.slot("sql"),
            ts: message.slot("ts"),
            position: message.slot("position"),
            xoffset: message.slot("xoffset"),
            commit: message.slot("commit"),
            server: message.slot("server_id"),
            layout: Last::default(),
        })
    }
}

/// The key that a Kafka key names, in lower case: `{"pk.id":7}` or `["db","table",[{"id":7}]]`.
fn key_in(kafka_key: Option<&[u8]>, columns: &[String]) -> Result<Key, Reason> {
    let Some((key, _)) = kafka_key.and_then(|key| Value::at(key.trim_ascii(), 0)) else { return Ok(Key::Unknown) };
    let members = match key.elements().as_deref() {
        Ok([_, _, parts]) => parts.elements()?.into_iter().map(Value::members).collect::<Result<Vec<_>, _>>()?.concat(),
        _ => key
            .members()
            .unwrap_or_default()
            .into_iter()
            .filter_map(|(name, value)| {
                Some((name.strip_prefix("pk.").or((name == "_uuid").then_some(&name))?.into(), value))
            })
            .collect(),
    };
    let column = |name: &String| {
        columns.iter().find(|column| column.to_lowercase() == name.to_lowercase()).unwrap_or(name).clone()
    };
    Ok(match &members[..] {
        [] => Key::Unknown,
        [(only, _)] if only == "_uuid" => Key::None,
        _ => Key::Columns(members.iter().map(|(name, _)| column(name)).collect()),
    })
}

impl Envelope for Maxwell {
    fn decode(&mut self, message: &mut Incoming, layouts: &mut Layouts, rows: &mut Rows) -> Result<(), Reason> {
        let Incoming { values, more_values, old_values, key: kafka_key, .. } = message;
        let plan = self.values.read(message.value, values, &mut ())?;
        let position = plan
            .position
            .of(values)
            .numbers()
            .fold(None, |last: Option<[i64; 2]>, number| Some([last.map_or(0, |last| last[1]), number]));
        // The last row of a transaction has no number.
        let row = if plan.commit.of(values) == Value::True {
            u32::MAX
        } else {
            plan.xoffset.of(values).positive()?.map_or(0, |row| row as u32)
        };
        let mut stamp = Stamp {
            position,
            row,
            ties: !plan.xoffset.is_present() && row == 0,
            server: plan.server.of(values).positive()?.unwrap_or(0) as u64,
            ..Stamp::default()
        };
        let op = match plan.kind {
            Kind::Row(op) => op,
            Kind::Notice => return rows.notice(),
            Kind::Ddl => {
                stamp.time = plan.ts.of(values).millis()?;
                return ddl::report(&plan.sql.of(values).to_text()?, &layouts.bare(plan.origin.clone())?, stamp, rows);
            }
        };
        stamp.time = plan.ts.of(values).positive()?.map(|seconds| SourceTime(seconds.saturating_mul(1_000_000)));
        if op == Op::Read {
            (stamp.position, stamp.timing) = (None, Timing::InitialRead);
        }
        let key_shape = kafka_key.and_then(|key| self.keys.read(key, more_values, &mut ()).ok()).map(|shape| &*shape);
        let mut describe = |data: &Members| {
            let key = if plan.key == Key::Unknown { key_in(*kafka_key, &data.names)? } else { plan.key.clone() };
            layouts.layout(plan.origin.clone(), data.untyped(), &key, Omitted::Unchanged)
        };
        let old = plan.old.of(values);
        let mut data = &plan.data;
        let mut layout = plan.layout.get(
            |known| known.as_ref().map(Arc::as_ptr) == key_shape.map(Arc::as_ptr),
            || Ok((key_shape.cloned(), describe(data)?)),
        )?;
        let (with_nulls, wider);
        let mut before = Image { values, slots: &data.slots }.with_old(old, layout, old_values);
        if before.is_err() {
            // Under `output_nulls=false`, a column that became null is only in `old`.
            with_nulls = data.with_absent(old.members()?.into_iter().map(|(name, _)| name));
            wider = describe(&with_nulls)?;
            (data, layout) = (&with_nulls, &wider);
            before = Image { values, slots: &data.slots }.with_old(old, layout, old_values);
        }
        let image = Image { values, slots: &data.slots };
        rows.change(layout, op, stamp, if op == Op::Delete { image } else { before? }, image)
    }
}
