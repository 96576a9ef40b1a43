//! How two states of a table differ, one key range at a time. Net slices, loads and `verify` all ask this.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, DynComparator, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{SortOptions, take_arrays};
use arrow::datatypes::SchemaRef;
use lakewind_lake::columnar::batch_of;
use lakewind_lake::loads::Spellings;
use lakewind_lake::{Error, Op, Result, Seq, SourceTime, text};

use crate::merge::{Changes, Entry, Picks, Window};
use crate::state::State;
use crate::view::{View, Viewed};

/// One of the two states.
pub(crate) struct Side {
    /// `None` for a dump, whose rows all count.
    pub state: Option<State>,
    pub stored: SchemaRef,
    pub view: Arc<View>,
}

pub(crate) struct Comparison {
    pub earlier: Side,
    pub later: Side,
    pub table: String,
    pub key: Vec<String>,
    pub spellings: Vec<Spellings>,
    /// Whether the later state's blocks hold only what was added to the earlier's.
    pub adds_on: bool,
}

/// One key whose row differs; in a table with no key, one row that is there once more or once less.
#[derive(Clone, Copy)]
pub struct Difference {
    pub op: Op,
    /// A place above all the earlier state's changes of this key.
    pub place: Seq,
    /// The time of the last of those changes.
    pub last_changed: Option<SourceTime>,
}

/// Both batches have a row for each difference, which is null where that state has none.
pub struct Differences {
    pub each: Vec<Difference>,
    pub old: RecordBatch,
    pub new: RecordBatch,
    /// How many rows each state has here.
    pub counts: [u64; 2],
}

fn take_rows(batch: &RecordBatch, rows: UInt32Array) -> Result<RecordBatch> {
    batch_of(batch.schema(), take_arrays(batch.columns(), &rows, None)?, rows.len())
}

impl Side {
    /// Picks the rows that some versions of a key leave.
    fn pick(&self, changes: &Changes, versions: &[Entry], picks: &mut Picks, of: &Comparison) -> Result<()> {
        match &self.state {
            None => picks.places.extend(versions.iter().map(|entry| entry.place())),
            Some(state) if of.key.is_empty() => {
                let mut rows = Vec::new();
                state.bag(changes, versions, &mut rows, &of.table)?;
                picks.places.extend(rows.into_iter().map(Entry::place));
            }
            Some(state) => {
                let winner = changes.winner(versions, state.truncate);
                if let Some(winner) = winner.filter(|&winner| changes.op(winner).leaves_a_row()) {
                    picks.push(changes, versions, winner)?;
                }
            }
        }
        Ok(())
    }

    fn rows(&self, picks: Picks, window: &Window) -> Result<Viewed> {
        match &self.state {
            Some(state) => self.view.apply(&state.gather(picks, window, &self.stored)?, Vec::new()),
            None => self.view.apply(&window.gather(&self.stored, &picks.places)?.into(), Vec::new()),
        }
    }
}

impl Comparison {
    pub fn differences(&self, window: &Window) -> Result<Differences> {
        let changes = window.changes()?;
        let (mut old_picks, mut new_picks) = (Picks::default(), Picks::default());
        // For each key: its earlier versions, and where its picks end on each side.
        let mut keys = Vec::with_capacity(window.entries.len() / 2);
        for versions in window.keys() {
            let split = versions.iter().position(|entry| window.blocks[entry.block as usize].is_later);
            let (earlier, later) = versions.split_at(split.unwrap_or(versions.len()));
            if self.adds_on && later.is_empty() {
                continue;
            }
            self.earlier.pick(&changes, earlier, &mut old_picks, self)?;
            self.later.pick(&changes, if self.adds_on { versions } else { later }, &mut new_picks, self)?;
            keys.push((earlier, old_picks.places.len(), new_picks.places.len()));
        }
        let (old, new) = (self.earlier.rows(old_picks, window)?, self.later.rows(new_picks, window)?);
        let shared = new.rows.schema_ref().fields().iter().zip(new.rows.columns()).filter_map(|(field, new)| {
            Some(self.comparator(field.name(), old.rows.column_by_name(field.name())?, new))
        });
        let columns: Vec<_> = shared.collect::<Result<_>>()?;
        let truncate = self.earlier.state.as_ref().and_then(|state| state.truncate);
        let (mut each, mut old_rows, mut new_rows) = (Vec::new(), Vec::new(), Vec::new());
        let (mut starts, find_old, find_new) = ((0, 0), old.finder(), new.finder());
        for (earlier, old_end, new_end) in keys {
            let (old_start, new_start) = std::mem::replace(&mut starts, (old_end, new_end));
            if !self.key.is_empty() && new_end - new_start > 1 {
                return Err(self.repeated_key(&new.rows, new_start)?);
            }
            let mut olds = (old_start..old_end).filter_map(&find_old);
            let mut news = (new_start..new_end).filter_map(&find_new);
            for step in 1.. {
                let (op, old_row, new_row) = match (olds.next(), news.next()) {
                    (None, None) => break,
                    (Some(old), Some(new)) if columns.iter().all(|compare| compare(old, new).is_eq()) => continue,
                    (None, new) => (Op::Insert, None, new),
                    (old, None) => (Op::Delete, old, None),
                    (old, new) => (Op::Update, old, new),
                };
                let last = changes.winner(earlier, None);
                let place = last.map(|last| changes.seq(last)).max(truncate).unwrap_or_default().after(step);
                each.push(Difference { op, place, last_changed: last.map(|last| changes.ts(last)) });
                old_rows.push(old_row.map(|row| row as u32));
                new_rows.push(new_row.map(|row| row as u32));
            }
        }
        Ok(Differences {
            each,
            counts: [old.rows.num_rows() as u64, new.rows.num_rows() as u64],
            old: take_rows(&old.rows, old_rows.into())?,
            new: take_rows(&new.rows, new_rows.into())?,
        })
    }

    fn comparator(&self, column: &str, old: &ArrayRef, new: &ArrayRef) -> Result<DynComparator> {
        let exact = make_comparator(old, new, SortOptions::default())?;
        let spellings = self.spellings.iter().find(|spellings| spellings.column == column);
        let (Some(&Spellings { are_alike, .. }), Some(old), Some(new)) =
            (spellings, old.as_string_opt::<i32>().cloned(), new.as_string_opt::<i32>().cloned())
        else {
            return Ok(exact);
        };
        let is_alike = move |a, b| old.is_valid(a) && new.is_valid(b) && are_alike(old.value(a), new.value(b));
        Ok(Box::new(move |a, b| {
            Some(exact(a, b)).filter(|order| order.is_eq() || !is_alike(a, b)).unwrap_or(Ordering::Equal)
        }))
    }

    fn repeated_key(&self, rows: &RecordBatch, row: usize) -> Result<Error> {
        let mut key = Vec::new();
        for (name, values) in self.key.iter().filter_map(|name| Some((name, rows.column_by_name(name)?))) {
            key.extend(format!("{}{name}=", if key.is_empty() { "" } else { ", " }).bytes());
            text::json(&values.slice(row, 1))?(0, &mut key);
        }
        Ok(Error::Usage(format!("the dump of {} has two rows with {}", self.table, String::from_utf8_lossy(&key))))
    }
}

impl Differences {
    /// The new rows. A delete has its key, or all its old values if there is none.
    pub fn rows(&self, key: &[String]) -> Result<RecordBatch> {
        let deleted = BooleanArray::from_iter(self.each.iter().map(|each| each.op == Op::Delete));
        let mut columns = self.new.columns().to_vec();
        for (index, field) in self.new.schema_ref().fields().iter().enumerate().filter(|_| deleted.true_count() > 0) {
            if key.is_empty() || key.contains(field.name()) {
                columns[index] = zip(&deleted, self.old.column(index), self.new.column(index))?;
            }
        }
        batch_of(self.new.schema(), columns, self.each.len())
    }
}
