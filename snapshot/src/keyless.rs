//! The state of a table with no key: a bag of rows, from which a delete takes one that equals it.

use arrow::datatypes::SchemaRef;
use lakewind_lake::{Op, Result, Seq};

use crate::merge::{Changes, Entry, Window};
use crate::state::{Filled, State};
use crate::table_key::key_needed;

impl State {
    /// Adds to `rows` those of some equal rows' changes that are left.
    pub(crate) fn bag(&self, changes: &Changes, equal: &[Entry], rows: &mut Vec<Entry>, table: &str) -> Result<()> {
        let mut versions = Vec::new();
        changes.distinct(equal, &mut versions);
        let first = rows.len();
        let mut read_at: Option<Seq> = None;
        for entry in
            versions.into_iter().filter(|&entry| self.truncate.is_none_or(|truncate| changes.seq(entry) > truncate))
        {
            match changes.op(entry) {
                Op::Truncate => {}
                Op::Delete | Op::Before if rows.len() > first => drop(rows.pop()),
                Op::Delete | Op::Before => return Err(key_needed(table, "a delete or an update matches no whole row")),
                op => {
                    // An initial read that is taken again lists the same rows.
                    let place = Some(changes.seq(entry)).filter(|seq| op == Op::Read && seq.is_told_apart());
                    let place = place.map(Seq::row_place);
                    if place.is_some()
                        && std::mem::replace(&mut read_at, place).is_some_and(|earlier| Some(earlier) != place)
                    {
                        rows.truncate(first);
                    }
                    rows.push(entry);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn bag_rows(&self, window: &Window, schema: &SchemaRef, table: &str) -> Result<Filled> {
        let (changes, mut rows) = (window.changes()?, Vec::new());
        window.keys().try_for_each(|equal| self.bag(&changes, equal, &mut rows, table))?;
        let places: Vec<_> = rows.into_iter().map(Entry::place).collect();
        Ok(window.gather(schema, &places)?.into())
    }
}
