//! A table's state at one time: the nearest base, plus every change that it does not cover.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Field, SchemaRef, TimestampMicrosecondType};
use lakewind_lake::change::{SUPERSEDED, UNCHANGED, system_named};
use lakewind_lake::facts::OrderColumns;
use lakewind_lake::schema::StoredColumn;
use lakewind_lake::{ChangeFile, Error, Op, Result, Seq, SourceTime, Store, Table};

use crate::base::{Base, Bases, Reach};
use crate::merge::{Entry, Input, KeyOrder, KeyRange, KeySet, Picks, Piece, RowLimits, Scan, Window, WindowPlan};

mod moved;

/// What a read of the state wants.
pub struct StateRead<'a> {
    pub(crate) table: &'a Table,
    pub(crate) order: Arc<KeyOrder>,
    pub(crate) limits: RowLimits,
    pub(crate) columns: Vec<StoredColumn>,
    /// Columns of the log itself that are wanted too.
    pub(crate) system: &'a [&'a str],
    /// Whether deleted keys and each winner's order columns are wanted too.
    pub(crate) with_order: bool,
    pub(crate) keys: Option<Arc<KeySet>>,
    pub(crate) range: KeyRange,
    /// Only a base within this may stand for the changes that it covers.
    pub(crate) base_limit: Option<Reach>,
    /// With this off, the windows hold every change after the base.
    pub(crate) winners_only: bool,
    pub(crate) budget_bytes: usize,
}

/// A change that a search has found.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Found {
    pub seq: Seq,
    pub ts: SourceTime,
    /// The time from which a load overrules it, or the end of time.
    pub until: SourceTime,
}

/// Reads [`Found::until`] from a batch.
pub(crate) fn overruled_at(batch: &RecordBatch, row: usize) -> SourceTime {
    let loads = batch.column_by_name(SUPERSEDED).filter(|loads| loads.is_valid(row));
    loads.map_or(SourceTime::MAX, |loads| SourceTime(loads.as_primitive::<TimestampMicrosecondType>().value(row)))
}

/// Turns each window of a state into rows.
#[derive(Clone)]
pub struct State {
    columns: Vec<StoredColumn>,
    pub truncate: Option<Seq>,
    pub last_move: Option<Seq>,
}

/// The files of a table that `limits` may see, in the order that settles ties.
pub(crate) fn log_inputs(table: &Table, limits: RowLimits, skip: impl Fn(&ChangeFile) -> bool) -> Vec<Input> {
    let mut files: Vec<_> = table.log().files().filter(|file| limits.may_hold(file) && !skip(file)).collect();
    files.sort_by_key(|file| (file.facts.min_ts.day(), file.facts.min_arrival, file.facts.min_seq));
    files.into_iter().map(|file| Input::new(table.log().store(), file)).collect()
}

impl<'a> StateRead<'a> {
    /// Each key's winner at `reach`, with its order columns.
    pub fn new(
        table: &'a Table,
        order: Arc<KeyOrder>,
        reach: Reach,
        columns: Vec<StoredColumn>,
        budget_bytes: usize,
    ) -> Self {
        Self {
            table,
            order,
            limits: RowLimits::up_to(reach),
            columns,
            system: &[],
            with_order: true,
            keys: None,
            range: KeyRange::default(),
            base_limit: Some(reach),
            winners_only: true,
            budget_bytes,
        }
    }

    pub fn plan(&self) -> Result<(State, Vec<WindowPlan>)> {
        self.pieces().map(|(state, pieces)| (state, WindowPlan::cut(pieces)))
    }

    pub(crate) fn pieces(&self) -> Result<(State, Vec<Piece>)> {
        if let Some(limit) = self.base_limit {
            let bases = Bases::list(self.table)?;
            for reach in bases.within(limit).filter(|reach| reach.serves(self.table, self.limits.loads_through)) {
                let Some(base) = bases.get(reach, self.order.name())? else { continue };
                let tail = log_inputs(self.table, self.limits, |file| reach.covers(file));
                if tail.iter().all(|input| Some(input.file.facts.min_seq) > base.last_move) {
                    match self.plan_from(Some((&bases.folder, &base)), tail) {
                        // Its files have been deleted.
                        Err(Error::Conflict(_)) => {}
                        planned => return planned,
                    }
                }
            }
        }
        self.plan_from(None, self.all_inputs())
    }

    /// The changes within `period`, which begins where this read ends.
    pub(crate) fn later_pieces(&self, period: RowLimits) -> Result<Vec<Piece>> {
        Scan { limits: period, ..self.merging() }.pieces(log_inputs(self.table, period, |_| false))
    }

    fn merging(&self) -> Scan {
        Scan {
            winners_only: self.winners_only,
            keys: self.keys.clone(),
            range: self.range.clone(),
            ..self.scan(self.fields())
        }
    }

    fn all_inputs(&self) -> Vec<Input> {
        log_inputs(self.table, self.limits, |_| false)
    }

    /// Every truncate that the read sees, in log order.
    pub(crate) fn truncates(&self) -> Result<Vec<Found>> {
        self.find(&self.all_inputs(), |file| file.facts.truncates > 0, |op, _| op == Op::Truncate)
    }

    fn plan_from(&self, base: Option<(&Store, &Base)>, tail: Vec<Input>) -> Result<(State, Vec<Piece>)> {
        let truncate =
            self.find(&tail, |file| file.facts.truncates > 0, |op, _| op == Op::Truncate)?.pop().map(|last| last.seq);
        let mut state = State { columns: self.columns.clone(), truncate, last_move: None };
        let mut inputs = Vec::new();
        if let Some((folder, base)) = base {
            (state.truncate, state.last_move) = (truncate.max(base.truncate), base.last_move);
            let max_seq = base.max_seq();
            let is_outranked = !self.with_order
                && self.keys.is_none()
                && !self.order.needs_order()
                && tail.iter().all(|input| input.file.facts.min_seq > max_seq)
                && base.live.iter().all(|file| file.facts.marked == 0);
            let files = base.live.iter().chain(base.deleted.iter().filter(|_| !is_outranked));
            inputs.extend(
                files.map(|file| Input { settled_at: is_outranked.then_some(max_seq), ..Input::new(folder, file) }),
            );
        }
        inputs.extend(tail);
        let mut filled = self.fill_moved(&inputs)?;
        if base.is_some() && filled.as_ref().is_some_and(|filled| !filled.all_found) {
            filled = self.fill_moved(&self.all_inputs())?;
        }
        let mut pieces = self.merging().pieces(inputs)?;
        if let Some(filled) = filled {
            state.last_move = state.last_move.max(Some(filled.last));
            pieces.extend(filled.pieces);
        }
        Ok((state, pieces))
    }

    fn fields(&self) -> Vec<Field> {
        self.columns.iter().map(StoredColumn::field).chain(system_named(self.system)).collect()
    }

    fn scan(&self, fields: Vec<Field>) -> Scan {
        Scan { limits: self.limits, ..Scan::new(self.order.clone(), fields, self.budget_bytes) }
    }

    /// The visible changes that pass `test`, in the files that `may_hold` any, in log order.
    fn find(
        &self,
        inputs: &[Input],
        may_hold: impl Fn(&ChangeFile) -> bool,
        test: fn(Op, bool) -> bool,
    ) -> Result<Vec<Found>> {
        let inputs = inputs.iter().filter(|input| input.settled_at.is_none() && may_hold(&input.file));
        let found =
            self.scan(system_named(&[SUPERSEDED]).collect()).search(inputs.cloned().collect(), move |block| {
                let (order, marks) = (OrderColumns::of(&block.batch)?, block.batch.column_by_name(UNCHANGED));
                let rows = block
                    .kept_rows()
                    .filter(|&row| test(order.op(row), marks.is_some_and(|marks| marks.is_valid(row))));
                let found =
                    |row| Found { seq: order.seq(row), ts: order.ts(row), until: overruled_at(&block.batch, row) };
                Ok(rows.map(found).collect::<Vec<_>>())
            })?;
        let mut found = found.concat();
        found.sort_unstable();
        Ok(found)
    }
}

/// Rows in their stored form, with the unchanged values filled in.
pub(crate) struct Filled {
    pub batch: RecordBatch,
    /// Columns with an unchanged value that no stored change holds.
    pub missing: Vec<String>,
}

impl State {
    pub(crate) fn gather(&self, picks: Picks, window: &Window, schema: &SchemaRef) -> Result<Filled> {
        Ok(Filled { batch: picks.gather(window, schema, &self.columns)?, missing: picks.missing })
    }

    /// Each key's winner, if it leaves a row or deletes are wanted too.
    pub(crate) fn winners(&self, window: &Window, with_deletes: bool) -> Result<Picks> {
        let changes = window.changes()?;
        let mut picks = Picks::default();
        picks.places.reserve(window.entries.len());
        for versions in window.keys() {
            let winner = changes.winner(versions, self.truncate);
            if let Some(winner) = winner.filter(|&winner| with_deletes || changes.op(winner).leaves_a_row()) {
                picks.push(&changes, versions, winner)?;
            }
        }
        Ok(picks)
    }

    /// The changes that a base keeps: the live winners with the versions that hold their unchanged values, then the winning deletes.
    pub fn base_rows(&self, window: &Window, live: &SchemaRef, deleted: &SchemaRef) -> Result<[RecordBatch; 2]> {
        let changes = window.changes()?;
        let (mut kept, mut gone) = (Vec::new(), Vec::new());
        for versions in window.keys() {
            let Some(winner) = changes.winner(versions, self.truncate) else { continue };
            if !changes.op(winner).leaves_a_row() {
                gone.push(winner.place());
                continue;
            }
            changes.keep_with_donors(versions, winner, &mut kept)?;
        }
        Ok([
            window.gather(live, &kept.into_iter().map(Entry::place).collect::<Vec<_>>())?,
            window.gather(deleted, &gone)?,
        ])
    }
}

impl From<RecordBatch> for Filled {
    fn from(batch: RecordBatch) -> Self {
        Self { batch, missing: Vec::new() }
    }
}
