//! The changes between two times in log order, or between two cursors in the order of arrival.

mod picking;

use std::sync::Arc;

use arrow::datatypes::Field;
use lakewind_lake::change::{ARRIVAL, OFFSET, PARTITION};
use lakewind_lake::schema::{Keying, StoredColumn};
use lakewind_lake::{Result, SourceTime, Table, parallel};

use crate::base::Reach;
use crate::gate::Gate;
use crate::merge::{
    Block, Entry, Job, KeyOrder, KeySet, MAX_LOOKED_UP, Position, RowLimits, Scan, Spool, Window, WindowPlan,
    for_windows, with_order,
};
use crate::state::{Filled, StateRead, log_inputs};
use picking::{Picking, arrivals, first_deliveries};

pub(crate) use picking::drop_old_images;

pub(crate) struct SliceRead<'a> {
    pub table: &'a Table,
    pub key: &'a [String],
    pub columns: Vec<StoredColumn>,
    /// For a table with a key, under a token that sees only some of its rows.
    pub gate: Option<Arc<Gate>>,
    pub budget_bytes: usize,
}

/// The keys of the rows within `limits`, unless there are too many.
pub(crate) fn keys_within(table: &Table, order: &Arc<KeyOrder>, limits: RowLimits) -> Result<Option<Arc<KeySet>>> {
    let inputs = log_inputs(table, limits, |_| false);
    let is_whole = |facts| limits.deciding_columns(facts).is_none();
    let whole_rows =
        inputs.iter().map(|input| &input.file.facts).filter(|facts| is_whole(facts)).map(|facts| facts.rows);
    if whole_rows.sum::<u64>() > MAX_LOOKED_UP as u64 {
        return Ok(None);
    }
    let scan = Scan { limits, ..Scan::new(order.clone(), [], 0) };
    let keys =
        scan.search(inputs, |block| Ok(block.kept_rows().map(|row| block.keys.to_bound(row)).collect::<Vec<_>>()))?;
    let is_few = keys.iter().map(Vec::len).sum::<usize>() <= MAX_LOOKED_UP;
    Ok(is_few.then(|| Arc::new(KeySet::new(keys.into_iter().flatten().collect()))))
}

impl SliceRead<'_> {
    fn fields(&self) -> Vec<Field> {
        self.columns.iter().map(StoredColumn::field).collect()
    }

    /// Whether the changes can only be given with their keys' earlier ones at hand.
    fn needs_state(&self, limits: RowLimits) -> bool {
        let has_marks = || self.table.log().files().any(|file| file.facts.marked > 0 && limits.may_hold(file));
        self.gate.is_some() || (!self.key.is_empty() && has_marks())
    }

    /// The changes dated after `from`, up to `to`. Those before a load come before its own, whatever their places.
    pub fn between(&self, from: SourceTime, to: Reach) -> Result<Vec<Job<Filled>>> {
        let loads = self.table.schema().loads.iter().filter(|load| load.arrival <= to.arrival);
        let ends = loads.flat_map(|load| [load.cut.at.previous(), load.cut.at]);
        let mut ends: Vec<_> = ends.filter(|end| from < *end && *end < to.instant).chain([to.instant]).collect();
        ends.dedup();
        let (mut jobs, mut start) = (Vec::new(), from);
        for instant in ends {
            jobs.extend(self.between_loads(std::mem::replace(&mut start, instant), Reach { instant, ..to })?);
        }
        Ok(jobs)
    }

    fn between_loads(&self, from: SourceTime, to: Reach) -> Result<Vec<Job<Filled>>> {
        let by_seq = Arc::new(KeyOrder::by_seq(self.table, self.key)?);
        let limits = RowLimits { after: from, ..RowLimits::up_to(to) };
        if self.key.is_empty() && self.table.schema().keying == Keying::AppendOnly {
            return self.as_stored(by_seq, limits);
        }
        // A repeat that was booked late is known by its first delivery, which is before the slice.
        let late =
            self.table.log().files().filter(|file| limits.may_hold(file)).filter_map(|file| file.facts.earliest_late);
        let after = late.fold(from, |after, late| after.min(late.previous()));
        let with_repeats = RowLimits { after, ..limits };
        let has_old_images =
            self.table.log().files().any(|file| file.facts.old_images > 0 && with_repeats.may_hold(file));
        if !self.key.is_empty() && !has_old_images && !self.needs_state(limits) {
            return self.without_repeats(by_seq, with_repeats, from);
        }
        let order = Arc::new(match self.key {
            [] => KeyOrder::by_values(self.table, self.table.schema().columns_between(after, to.instant), None),
            key => KeyOrder::by_key(self.table, key)?,
        });
        let by_key = if self.needs_state(limits) {
            let keys = keys_within(self.table, &order, limits)?;
            let read = StateRead::new(self.table, order, to, self.columns.clone(), self.budget_bytes);
            StateRead { keys, base_limit: Some(Reach { instant: after, ..to }), winners_only: false, ..read }.plan()?.1
        } else {
            Scan {
                limits: with_repeats,
                ..Scan::new(order, self.fields().into_iter().chain(by_seq.fields()), self.budget_bytes)
            }
            .windows(log_inputs(self.table, with_repeats, |_| false))?
        };
        let hides_old_images = self.key.is_empty();
        self.reordered(by_key, by_seq, move |picking| first_deliveries(picking, from, hides_old_images))
    }

    /// Every change after one position, up to another, that no load has overruled.
    pub fn arrived(&self, after: Option<Position>, through: Position) -> Result<Vec<Job<Filled>>> {
        let by_arrival = Arc::new(KeyOrder::by_arrival(self.table));
        let latest = Reach { instant: SourceTime::MAX, arrival: self.table.last_arrival() };
        let limits = RowLimits { positions: Some((after, through)), ..RowLimits::up_to(latest) };
        if !self.needs_state(limits) {
            return self.as_stored(by_arrival, limits);
        }
        let order = Arc::new(KeyOrder::by_key(self.table, self.key)?);
        let read = StateRead {
            keys: keys_within(self.table, &order, limits)?,
            system: &[ARRIVAL, PARTITION, OFFSET],
            base_limit: after.map(|after| Reach { arrival: after.whole_arrival(), ..latest }),
            winners_only: false,
            ..StateRead::new(self.table, order, latest, self.columns.clone(), self.budget_bytes)
        };
        self.reordered(read.plan()?.1, by_arrival, move |picking| arrivals(picking, after, through))
    }

    fn as_stored(&self, order: Arc<KeyOrder>, limits: RowLimits) -> Result<Vec<Job<Filled>>> {
        let scan = Scan { limits, ..Scan::new(order, self.fields(), self.budget_bytes) };
        let schema = scan.schema.clone();
        Ok(for_windows(scan.windows(log_inputs(self.table, limits, |_| false))?, move |window| {
            Ok(window.all(&schema)?.into())
        }))
    }

    /// A change and its repeats share their place and their key, so one sort by place brings them together.
    fn without_repeats(&self, by_seq: Arc<KeyOrder>, limits: RowLimits, from: SourceTime) -> Result<Vec<Job<Filled>>> {
        let scan = Scan { limits, ..Scan::new(by_seq, self.fields(), self.budget_bytes) };
        let schema = scan.schema.clone();
        Ok(for_windows(scan.windows(log_inputs(self.table, limits, |_| false))?, move |window| {
            let changes = window.changes()?;
            let first = window.keys().filter_map(|deliveries| changes.first_delivery(deliveries));
            let places: Vec<_> = first.filter(|&entry| changes.ts(entry) > from).map(Entry::place).collect();
            Ok(window.gather(&schema, &places)?.into())
        }))
    }

    /// Picks changes from windows by key, and sorts them into another order.
    fn reordered(
        &self,
        by_key: Vec<WindowPlan>,
        order: Arc<KeyOrder>,
        pick: impl Fn(&mut Picking) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Vec<Job<Filled>>> {
        let schema = with_order(self.fields().into_iter().chain(order.fields()));
        let spool = Spool::new(order.clone(), self.budget_bytes, by_key.len());
        let (columns, wanted, gate) = (self.columns.clone(), schema.clone(), self.gate.clone());
        let sorted = parallel::map(by_key, move |plan| {
            let Filled { batch, missing } = Picking::rows(&plan.load()?, gate.as_deref(), &wanted, &columns, &pick)?;
            Ok((spool.add(&Window::of(vec![Block::new(batch, &order)?]).all(&wanted)?)?, missing))
        })?;
        let (pieces, missing): (Vec<_>, Vec<_>) = sorted.into_iter().unzip();
        let (windows, missing) = (WindowPlan::cut(pieces.into_iter().flatten().collect()), missing.concat());
        Ok(for_windows(windows, move |window| Ok(Filled { batch: window.all(&schema)?, missing: missing.clone() })))
    }
}
