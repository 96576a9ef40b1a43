//! When to write a base, and writing it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use lakewind_lake::columnar::Purpose;
use lakewind_lake::schema::StoredColumn;
use lakewind_lake::{ChangeFile, Result, SourceTime, Table, parallel};
use lakewind_snapshot::base::{Base, Bases, Reach};
use lakewind_snapshot::merge::{KeyOrder, with_order};
use lakewind_snapshot::state::StateRead;

use crate::clean::list_replaced;
use crate::run_writer::{RunEncoder, RunWriter};
use crate::{Compactor, Effort};

/// Routine work leaves fewer changes than this, in few files, to be merged by each reader.
const ROWS_WORTH_A_BASE: u64 = 50_000;
const FILES_WORTH_A_BASE: usize = 32;
const MAX_BASES: usize = 64;

impl Compactor<'_> {
    /// Writes a base at the end of each day where the changes since the last one outweigh it.
    pub(crate) fn write_bases(&self, table: &Table, key: &[String], effort: Effort) -> Result<usize> {
        let order = Arc::new(KeyOrder::by_key(table, key)?);
        let arrival = table.last_arrival();
        let mut bases = Bases::list(table)?;
        let mut day_ends: BTreeMap<i64, SourceTime> = BTreeMap::new();
        for facts in table.log().files().map(|file| &file.facts) {
            day_ends.entry(facts.max_ts.day()).and_modify(|end| *end = facts.max_ts.max(*end)).or_insert(facts.max_ts);
        }
        let mut weights: BTreeMap<Reach, Option<u64>> = BTreeMap::new();
        let mut written = 0;
        let newest = bases.reaches.iter().rev().copied().find(|reach| reach.serves(table, reach.instant));
        let newest =
            newest.map(|reach| bases.get(reach, order.name()).map(|base| base.map(|_| reach))).transpose()?.flatten();
        for instant in day_ends.into_values() {
            // An earlier day may have lost its base to thinning, and only gets another for changes that came since.
            let counts = |file: &ChangeFile| {
                newest.is_none_or(|newest| instant >= newest.instant || file.facts.min_arrival > newest.arrival)
            };
            if !table.log().files().any(|file| file.facts.max_ts <= instant && counts(file)) {
                continue;
            }
            let mut nearest = None;
            for reach in bases.within(Reach { instant, arrival }).filter(|reach| reach.serves(table, instant)) {
                if let Entry::Vacant(unread) = weights.entry(reach) {
                    unread.insert(bases.get(reach, order.name())?.map(|base| rows(base.live.iter())));
                }
                nearest = weights[&reach].map(|weight| (reach, weight));
                if nearest.is_some() {
                    break;
                }
            }
            let is_tail = |file: &&ChangeFile| {
                file.facts.max_ts <= instant && counts(file) && nearest.is_none_or(|(reach, _)| !reach.covers(file))
            };
            let tail: Vec<_> = table.log().files().filter(is_tail).collect();
            let tail_rows = rows(tail.iter().copied());
            let is_small =
                effort == Effort::Routine && tail_rows < ROWS_WORTH_A_BASE && tail.len() < FILES_WORTH_A_BASE;
            if !is_small && tail_rows > 0 && tail_rows >= nearest.map_or(0, |(_, weight)| weight) {
                let reach = Reach { instant, arrival };
                let base = self.write_base(table, &bases, order.clone(), reach)?;
                bases.add(reach, &base)?;
                weights.remove(&reach);
                written += 1;
            }
        }
        Ok(written)
    }

    /// Drops the bases that are of no use, then others until all are smaller than the log. The further back, the fewer stay.
    pub(crate) fn thin_bases(&self, table: &Table, order: &str) -> Result<()> {
        let bases = Bases::list(table)?;
        let (mut kept, mut dropped) = (Vec::<(Reach, Base)>::new(), Vec::new());
        // One that is ahead of this table's state is another compactor's, and can't be judged from here.
        for &reach in bases.reaches.iter().filter(|reach| reach.arrival <= table.last_arrival()) {
            let Some(base) = bases.any(reach)? else { continue };
            let is_useful = base.order == order
                && Some(base.log_id.as_str()) == table.log().id()
                && reach.serves(table, reach.instant);
            dropped.extend(kept.pop_if(|(earlier, _)| is_useful && earlier.instant == reach.instant));
            if is_useful { &mut kept } else { &mut dropped }.push((reach, base));
        }
        let log_bytes: u64 = table.log().files().map(|file| file.size_bytes).sum();
        let first = table.log().files().map(|file| file.facts.min_ts).min().unwrap_or_default();
        while let Some(&(newest, _)) = kept.last()
            && kept.len() > 1
            && (kept.len() > MAX_BASES
                || kept.iter().flat_map(|(_, base)| base.files()).map(|file| file.size_bytes).sum::<u64>() > log_bytes)
        {
            let instant = |index: usize| kept[index].0.instant.0 as f64;
            let loss = |&index: &usize| {
                let hole = instant(index + 1) - index.checked_sub(1).map_or(first.0 as f64, instant);
                hole / (newest.instant.0 as f64 - instant(index))
            };
            let least = (0..kept.len() - 1).min_by(|a, b| loss(a).total_cmp(&loss(b))).unwrap_or(0);
            dropped.push(kept.remove(least));
        }
        dropped.iter().try_for_each(|(reach, _)| bases.folder.delete(&reach.manifest()))?;
        list_replaced(
            table,
            dropped.iter().flat_map(|(_, base)| base.files()).map(|file| format!("bases/{}", file.path)),
        )
    }

    fn write_base(&self, table: &Table, bases: &Bases, order: Arc<KeyOrder>, reach: Reach) -> Result<Base> {
        self.check_stop()?;
        (self.on_progress)(format!("{}: writing a base at {}", table.name(), reach.instant));
        let columns = table.schema().stored.clone();
        let schemas = [with_order(columns.iter().map(StoredColumn::field)), with_order(order.fields())];
        let (state, windows) =
            StateRead::new(table, order.clone(), reach, columns, self.config.buffer_bytes()).plan()?;
        let (truncate, last_move) = (state.truncate, state.last_move);
        let encoders = schemas.clone().map(|schema| RunEncoder::new(schema, Purpose::Base, order.clone()));
        let new_path = || format!("data/{}.parquet", uuid::Uuid::new_v4().simple());
        let [mut live, mut deleted] =
            encoders.each_ref().map(|encoder| RunWriter::new(&bases.folder, encoder, &new_path, [0, reach.arrival]));
        let work = move |plan: lakewind_snapshot::merge::WindowPlan| {
            let [live, deleted] = state.base_rows(&plan.load()?, &schemas[0], &schemas[1])?;
            Ok((encoders[0].encode(&live)?, encoders[1].encode(&deleted)?))
        };
        parallel::for_each(windows, work, |groups| {
            self.check_stop().and_then(|()| live.write(groups.0)).and_then(|()| deleted.write(groups.1))
        })?;
        Ok(Base {
            log_id: table.log().id().unwrap_or_default().into(),
            order: order.name().into(),
            live: live.finish()?,
            deleted: deleted.finish()?,
            truncate,
            last_move,
        })
    }
}

fn rows<'a>(files: impl Iterator<Item = &'a ChangeFile>) -> u64 {
    files.map(|file| file.facts.rows).sum()
}
