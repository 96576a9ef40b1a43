//! The changes that must stay for every answer from one time on to be the same.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use lakewind_config::Config;
use lakewind_lake::change::{ARRIVAL, OFFSET, ORIGIN, PARTITION, SOURCE_TS};
use lakewind_lake::{Op, Result, Table};

use crate::base::Reach;
use crate::merge::{Entry, Window, WindowPlan};
use crate::state::{State, StateRead};
use crate::table_key::{key_of, state_order};

pub struct Fold {
    state: State,
    schema: SchemaRef,
    /// Set for a table with no key.
    bag_of: Option<String>,
}

impl Fold {
    pub fn plan(table: &Table, config: &Config, reach: Reach, schema: SchemaRef) -> Result<(Self, Vec<WindowPlan>)> {
        let (key, said_keyless) = (key_of(table, config), config.tables.key(table.name().as_str()).is_some());
        let order = state_order(table, key, said_keyless, reach)?;
        let read = StateRead::new(table, order, reach, table.schema().stored.clone(), config.buffer_bytes());
        // A base doesn't say where its rows came from.
        let system = &[SOURCE_TS, ORIGIN, PARTITION, OFFSET, ARRIVAL];
        let (state, windows) = StateRead { system, base_limit: None, winners_only: false, ..read }.plan()?;
        Ok((Self { state, schema, bag_of: key.is_empty().then(|| table.name().to_string()) }, windows))
    }

    /// Each key's winner, and the last truncate. Deletes stay, or a replay could bring their rows back.
    pub fn rows(&self, window: &Window) -> Result<RecordBatch> {
        let (changes, mut kept) = (window.changes()?, Vec::new());
        for versions in window.keys() {
            let is_truncate = |entry: &&Entry| changes.op(**entry) == Op::Truncate;
            kept.extend(
                versions.iter().filter(is_truncate).find(|&&entry| Some(changes.seq(entry)) == self.state.truncate),
            );
            let versions: Vec<_> = versions.iter().filter(|entry| !is_truncate(entry)).copied().collect();
            match (&self.bag_of, changes.winner(&versions, self.state.truncate)) {
                (Some(table), _) => self.state.bag(&changes, &versions, &mut kept, table)?,
                (None, Some(winner)) => changes.keep_with_donors(&versions, winner, &mut kept)?,
                (None, None) => {}
            }
        }
        window.gather(&self.schema, &kept.into_iter().map(Entry::place).collect::<Vec<_>>())
    }
}
