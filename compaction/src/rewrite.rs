//! Which of a day's files to merge, and merging them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::Schema;
use lakewind_lake::columnar::Purpose;
use lakewind_lake::delta::new_file_path;
use lakewind_lake::{ChangeFile, Result, Table, parallel};
use lakewind_snapshot::merge::{Input, KeyOrder, Scan};

use crate::run_writer::{RunEncoder, RunWriter};
use crate::{Compactor, Effort};

/// Routine work waits for this many runs, or for this many unsorted rows.
const RUNS_WORTH_MERGING: usize = 8;
const ROWS_WORTH_SORTING: u64 = 250_000;

/// A large day stays in a few runs of consecutive hours, so that a read in the morning skips the evening.
const RUNS_PER_DAY: u64 = 4;
const MIN_RUN_ROWS: u64 = 200_000;

/// The sets of files to merge, each within one day.
pub fn plan(table: &Table, order: &str, effort: Effort) -> Vec<Vec<ChangeFile>> {
    let mut days: BTreeMap<i64, Vec<&ChangeFile>> = BTreeMap::new();
    table.log().files().for_each(|file| days.entry(file.facts.min_ts.day()).or_default().push(file));
    let newest_day = days.keys().last().copied();
    days.into_iter().flat_map(|(day, files)| plan_day(files, order, effort, Some(day) == newest_day)).collect()
}

fn plan_day(mut files: Vec<&ChangeFile>, order: &str, effort: Effort, is_growing: bool) -> Vec<Vec<ChangeFile>> {
    let is_sorted = |run: &[&ChangeFile]| run[0].facts.run.as_ref().is_some_and(|run| run.order == order);
    let rows = |run: &[&ChangeFile]| run.iter().map(|file| file.facts.rows).sum::<u64>();
    let full_rows = MIN_RUN_ROWS.max(rows(&files) / RUNS_PER_DAY * 9 / 10);
    files.sort_by_key(|file| (file.facts.min_arrival, file.facts.run.as_ref().map(|run| &run.id), file.facts.min_seq));
    let runs = files.chunk_by(|a, b| a.facts.run.is_some() && a.facts.run == b.facts.run);
    // A sorted run is only rewritten with at least half as many newer rows, so each row moves a few times at most.
    let mut newer_rows = 0;
    let joins = |run: &&[&ChangeFile]| {
        let joins = !is_sorted(run)
            || (rows(run) < full_rows / 2
                && (effort == Effort::Full || newer_rows == 0 || rows(run) <= 2 * newer_rows));
        newer_rows += if joins { rows(run) } else { 0 };
        joins
    };
    let chosen: Vec<_> = runs.rev().filter(joins).collect();
    let unsorted_rows: u64 = chosen.iter().filter(|run| !is_sorted(run)).map(|run| rows(run)).sum();
    if effort == Effort::Routine
        && is_growing
        && chosen.len() < RUNS_WORTH_MERGING
        && unsorted_rows < ROWS_WORTH_SORTING
    {
        return Vec::new();
    }
    let mut merges: Vec<Vec<&[&ChangeFile]>> = Vec::new();
    let mut room = 0u64;
    for &run in chosen.iter().rev() {
        match merges.last_mut().filter(|_| room > 0) {
            Some(merge) => merge.push(run),
            None => {
                merges.push(vec![run]);
                room = full_rows;
            }
        }
        room = room.saturating_sub(rows(run));
    }
    merges.retain(|merge| merge.len() > 1 || !is_sorted(merge[0]));
    merges.into_iter().map(|merge| merge.concat().into_iter().cloned().collect()).collect()
}

impl Compactor<'_> {
    /// Writes the rows of one day's `files` as one sorted run.
    pub(crate) fn rewrite(&self, table: &Table, files: &[ChangeFile], order: Arc<KeyOrder>) -> Result<Vec<ChangeFile>> {
        self.check_stop()?;
        let first_ts = files[0].facts.min_ts;
        (self.on_progress)(format!("{}: sorting {}", table.name(), first_ts.utc().date_naive()));
        let store = table.log().store();
        let fields = table.schema().log_fields();
        let schema = Arc::new(Schema::new(fields.clone()));
        let windows = Scan::new(order.clone(), fields, self.config.buffer_bytes())
            .windows(files.iter().map(|file| Input::new(store, file)).collect())?;
        let encoder = RunEncoder::new(schema.clone(), Purpose::Log, order);
        let arrivals = files
            .iter()
            .fold([u64::MAX, 0], |[min, max], file| [min.min(file.facts.min_arrival), max.max(file.facts.max_arrival)]);
        let new_path = || new_file_path(first_ts.day());
        let mut run = RunWriter::new(store, &encoder, &new_path, arrivals);
        parallel::for_each(
            windows,
            move |plan| encoder.encode(&plan.load()?.all(&schema)?),
            |group| self.check_stop().and_then(|()| run.write(group)),
        )?;
        run.finish()
    }
}
