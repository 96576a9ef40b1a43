//! Canal's flat JSON, and TiCDC's variant of it.

use std::collections::HashMap;
use std::sync::Arc;

use lakewind_lake::{Op, Origin, SourceTime};

use super::{Envelope, Incoming, Last, ddl, mysql};
use crate::decode::Reason;
use crate::decode::layout::{Key, Layout, Layouts, Omitted};
use crate::decode::rows::{Event, Image, Rows, Stamp, Timing};
use crate::decode::template::{Members, Outline, Plan, Role, Slot, Templates};
use crate::decode::value::Value;
use crate::decode::wire::Wire;

#[derive(Default)]
pub struct Canal {
    envelopes: Templates<CanalPlan>,
    rows: Templates<Arc<Members>>,
}

enum Kind {
    Rows(Op),
    Ddl,
    Watermark,
}

struct CanalPlan {
    kind: Kind,
    origin: Origin,
    key: Key,
    types: HashMap<String, Wire>,
    data: Slot,
    old: Slot,
    sql: Slot,
    es: Slot,
    sent: Slot,
    commit: Slot,
    layout: Last<Arc<Members>, Arc<Layout>>,
}

impl Plan for CanalPlan {
    type Context = Layouts;

    fn roles(_: &[u8]) -> impl Fn(&[&str]) -> Role {
        |path| match path {
            [] | ["_tidb"] => Role::Object,
            ["database" | "table" | "type" | "isDdl" | "pkNames" | "mysqlType" | "sqlType"] => Role::Fixed,
            _ => Role::Varies,
        }
    }

    fn new(message: &Outline, layouts: &mut Layouts) -> Result<Self, Reason> {
        let kind = match message.text("type")?.as_str() {
            _ if message.member("isDdl").fixed() == Value::True => Kind::Ddl,
            "TIDB_WATERMARK" => Kind::Watermark,
            "INSERT" => Kind::Rows(Op::Insert),
            "UPDATE" => Kind::Rows(Op::Update),
            "DELETE" => Kind::Rows(Op::Delete),
            "INIT" => Kind::Rows(Op::Read),
            "QUERY" => Kind::Ddl,
            other => return Err(format!("{other:?} is not a Canal type")),
        };
        let zone = layouts.settings.decoding.timezone;
        let types = message
            .member("mysqlType")
            .fixed()
            .members()?
            .into_iter()
            .map(|(name, declared)| Ok((name, mysql::wire(&declared.to_text()?, zone))));
        let key = Key::if_listed(message.member("pkNames").fixed())?;
        let tidb = message.member("_tidb");
        Ok(Self {
            origin: Origin { database: message.text("database")?, table: message.text("table")?, ..Origin::default() },
            key,
            types: types.collect::<Result<_, Reason>>()?,
            data: message.slot("data"),
            old: message.slot("old"),
            sql: message.slot("sql"),
            es: message.slot("es"),
            sent: message.slot("ts"),
            commit: tidb.slot(if matches!(kind, Kind::Watermark) { "watermarkTs" } else { "commitTs" }),
            kind,
            layout: Last::default(),
        })
    }
}

impl Envelope for Canal {
    fn decode(&mut self, message: &mut Incoming, layouts: &mut Layouts, rows: &mut Rows) -> Result<(), Reason> {
        let Incoming { values, more_values: row, old_values, .. } = message;
        let plan = self.envelopes.read(message.value, values, layouts)?;
        let commit = plan.commit.of(values).positive()?;
        let time = plan.es.of(values).millis()?;
        let timing = if commit.is_some() { Timing::Commit } else { Timing::Statement };
        let mut stamp = Stamp {
            position: commit.map(|commit| [commit, 0]),
            time,
            sent: plan.sent.of(values).millis()?,
            timing,
            ties: true,
            ..Stamp::default()
        };
        let op = match plan.kind {
            Kind::Rows(op) => op,
            Kind::Watermark => {
                // Its upper bits are milliseconds.
                rows.event(Event::Heartbeat {
                    producer: None,
                    time: commit.map(|commit| SourceTime((commit >> 18) * 1000)),
                    skipped: None,
                });
                return Ok(());
            }
            Kind::Ddl if plan.origin.table.is_empty() => return rows.notice(),
            Kind::Ddl => {
                return ddl::report(&plan.sql.of(values).to_text()?, &layouts.bare(plan.origin.clone())?, stamp, rows);
            }
        };
        if plan.data.of(values).is_missing() {
            rows.blame(&layouts.bare(plan.origin.clone())?);
            return Err("the change has no rows, so the binlog is in statement format: set binlog_format=ROW".into());
        }
        if op == Op::Read {
            stamp.timing = Timing::InitialRead;
        }
        let mut olds = plan.old.of(values).elements_or_none()?.into_iter();
        self.rows.read_each(plan.data.of(values), row, |members, row| {
            let describe = || {
                let columns = members
                    .names
                    .iter()
                    .map(|name| (name.clone(), plan.types.get(name).cloned().unwrap_or(Wire::Untyped)))
                    .collect();
                Ok((members.clone(), layouts.layout(plan.origin.clone(), columns, &plan.key, Omitted::Unchanged)?))
            };
            let layout = plan.layout.get(|known| Arc::ptr_eq(known, members), describe)?;
            let image = Image { values: row, slots: &members.slots };
            let before = if op == Op::Delete {
                image
            } else {
                image.with_old(olds.next().unwrap_or(Value::Null), layout, old_values)?
            };
            rows.change(layout, op, stamp, before, image)?;
            // TiCDC sends a transaction's net effect, so all its deletes go before all its inserts.
            stamp.row += u32::from(commit.is_none());
            Ok(())
        })
    }
}
