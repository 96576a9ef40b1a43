//! Retention: the days before a horizon become one state, dated at their last change.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use lakewind_lake::change::{SUPERSEDED, TS, repeated_instant};
use lakewind_lake::columnar::Purpose;
use lakewind_lake::delta::new_file_path;
use lakewind_lake::schema::{Keying, Retained, TableSchema};
use lakewind_lake::{ChangeFile, Result, SourceTime, Table, parallel};
use lakewind_snapshot::base::Reach;
use lakewind_snapshot::consumers::Consumer;
use lakewind_snapshot::fold::Fold;
use lakewind_snapshot::key_of;

use crate::Compactor;
use crate::run_writer::{RunEncoder, RunWriter};

impl Compactor<'_> {
    /// The first day that must stay as it is at `now`.
    fn first_kept_day(&self, table: &Table, now: SourceTime) -> Result<Option<i64>> {
        let Some(retain) = self.config.tables.retain(table.name().as_str()) else { return Ok(None) };
        let (schema, mut day) = (table.schema(), now.minus(retain).day());
        let consumers = self.lake.records::<Consumer>()?.all()?;
        let slowest =
            consumers.iter().filter(|own| own.table == *table.name()).filter_map(|own| own.has_through(table)).min();
        let unread =
            table.log().files().filter(|file| slowest.is_some_and(|through| Some(file.facts.max_arrival) > through));
        if let Some(first_unread) = unread.map(|file| file.facts.min_ts.day()).min() {
            day = day.min(first_unread.max(now.minus(retain + self.config.retain_for_consumers).day()));
        }
        let held = schema
            .held_at(lakewind_config::OnSchemaChange::Pause)
            .into_iter()
            .chain(schema.pending_cut().map(|cut| cut.at));
        day = held.map(SourceTime::day).fold(day, i64::min);
        // A change that a later load overrules can't be folded: what it hides counts again after that load.
        loop {
            let old = || table.log().files().map(|file| &file.facts).filter(|facts| facts.max_ts.day() < day);
            let last = old().map(|facts| facts.max_ts).max();
            let overruled_later = old().filter(|facts| facts.superseded.is_some_and(|[_, load]| Some(load) > last));
            match overruled_later.map(|facts| facts.min_ts.day()).min() {
                Some(first) => day = first,
                None => return Ok(Some(day)),
            }
        }
    }

    /// Folds the days that `retain` no longer covers at `now`, and says whether there were any. Old events are dropped.
    pub fn retain(&self, table: &mut Table, now: SourceTime) -> Result<bool> {
        let Some(day) = self.first_kept_day(table, now)? else { return Ok(false) };
        let old: Vec<ChangeFile> = table.log().files().filter(|file| file.facts.max_ts.day() < day).cloned().collect();
        let earlier = table.schema().retained;
        let reach = |file: &ChangeFile| Retained { from: file.facts.max_ts, arrival: file.facts.max_arrival };
        let widest =
            |a: Retained, b: Retained| Retained { from: a.from.max(b.from), arrival: a.arrival.max(b.arrival) };
        let Some(retained) =
            old.iter().map(reach).chain(earlier).reduce(widest).filter(|&retained| Some(retained) != earlier)
        else {
            return Ok(false);
        };
        (self.on_progress)(format!("{}: folding the history up to {}", table.name(), retained.from));
        let is_events = key_of(table, self.config).is_empty() && table.schema().keying == Keying::AppendOnly;
        let state = if is_events { Vec::new() } else { self.fold(table, retained)? };
        let change = |schema: &mut TableSchema| {
            schema.retained = schema.retained.into_iter().chain([retained]).reduce(widest);
            // The last load before the horizon still says which gaps are closed, and which replays it overrules.
            let before = schema.loads.partition_point(|load| load.cut.at <= retained.from);
            schema.loads.drain(..before.saturating_sub(1));
        };
        let is_done = self.swap(table, &old, &state, Some(&change))?;
        self.thin_bases(table, self.order(table)?.name()).map(|()| is_done)
    }

    fn fold(&self, table: &Table, Retained { from, arrival }: Retained) -> Result<Vec<ChangeFile>> {
        let mut fields = table.schema().log_fields();
        fields.retain(|field| field.name() != SUPERSEDED);
        let schema = Arc::new(Schema::new(fields));
        let (key, order) = (key_of(table, self.config), self.order(table)?);
        let (fold, windows) = Fold::plan(table, self.config, Reach { instant: from, arrival }, schema.clone())?;
        let encoder = RunEncoder::new(schema.clone(), Purpose::Log, order);
        let new_path = || new_file_path(from.day());
        let mut run = RunWriter::new(table.log().store(), &encoder, &new_path, [0, arrival]);
        let work = move |plan: lakewind_snapshot::merge::WindowPlan| {
            let rows = fold.rows(&plan.load()?)?;
            let mut columns = rows.columns().to_vec();
            columns[schema.index_of(TS)?] = repeated_instant(from, rows.num_rows());
            encoder.encode(&RecordBatch::try_new(schema.clone(), columns)?)
        };
        parallel::for_each(windows, work, |groups| self.check_stop().and_then(|()| run.write(groups)))?;
        let mut files = run.finish()?;
        // Rows with no key were merged by their values, which is no file's order.
        files.iter_mut().filter(|_| key.is_empty()).for_each(|file| file.facts.run = None);
        Ok(files)
    }
}
