//! What a reader needs to know of a file of changes without opening it.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::{max, min};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::change::{OP, Op, SEQ, SOURCE_TS, SUPERSEDED, Seq, TS, UNCHANGED};
use crate::columnar::decoded_bytes;
use crate::delta::{DataFile, FileFacts, day_partition};
use crate::{Error, Result, SourceTime};

pub type ChangeFile = DataFile<ChangeFacts>;

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct ChangeFacts {
    pub rows: u64,
    pub decoded_bytes: u64,
    pub min_ts: SourceTime,
    pub max_ts: SourceTime,
    /// The earliest source time of a change that was booked later than it is dated.
    pub earliest_late: Option<SourceTime>,
    pub min_seq: Seq,
    pub max_seq: Seq,
    /// The versions of the first and last commits whose rows are here.
    pub min_arrival: u64,
    pub max_arrival: u64,
    pub truncates: u64,
    pub deletes: u64,
    pub updates: u64,
    pub old_images: u64,
    /// Rows with unchanged-value marks, and how many of those are inserts, which come of a key change.
    pub marked: u64,
    pub marked_inserts: u64,
    /// The earliest and latest loads that have overruled any of the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded: Option<[SourceTime; 2]>,
    /// Set on sorted files. The files of one run share it, and hold consecutive key ranges.
    pub run: Option<SortedRun>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct SortedRun {
    pub id: String,
    /// The key's columns and encodings, since a change to either changes the order.
    pub order: String,
}

impl Default for ChangeFacts {
    fn default() -> Self {
        Self {
            rows: 0,
            decoded_bytes: 0,
            min_ts: SourceTime::MAX,
            max_ts: SourceTime::MIN,
            earliest_late: None,
            min_seq: Seq::MAX,
            max_seq: Seq::default(),
            min_arrival: 0,
            max_arrival: 0,
            truncates: 0,
            deletes: 0,
            updates: 0,
            old_images: 0,
            marked: 0,
            marked_inserts: 0,
            superseded: None,
            run: None,
        }
    }
}

impl ChangeFacts {
    pub fn of(batch: &RecordBatch) -> Result<Self> {
        let order = OrderColumns::of(batch)?;
        let marks = batch.column_by_name(UNCHANGED).filter(|marks| marks.null_count() < marks.len());
        let mut facts =
            Self { rows: batch.num_rows() as u64, decoded_bytes: decoded_bytes(batch) as u64, ..Self::default() };
        let (mut first, mut last) = (0, 0);
        for row in 0..batch.num_rows() {
            let (op, ts) = (order.op(row), order.ts(row));
            (facts.min_ts, facts.max_ts) = (facts.min_ts.min(ts), facts.max_ts.max(ts));
            if order.outranks(row, &order, last) {
                last = row;
            } else if order.outranks(first, &order, row) {
                first = row;
            }
            facts.truncates += u64::from(op == Op::Truncate);
            facts.deletes += u64::from(op == Op::Delete);
            facts.updates += u64::from(op == Op::Update);
            facts.old_images += u64::from(op == Op::Before);
            if marks.is_some_and(|marks| marks.is_valid(row)) {
                facts.marked += 1;
                facts.marked_inserts += u64::from(op == Op::Insert);
            }
        }
        if batch.num_rows() > 0 {
            (facts.min_seq, facts.max_seq) = (order.seq(first), order.seq(last));
        }
        if let Some(source_times) = batch.column_by_name(SOURCE_TS) {
            let times = source_times.as_primitive::<TimestampMicrosecondType>().iter().zip(order.ts);
            facts.earliest_late =
                times.filter_map(|(own, booked)| own.filter(|own| own < booked)).min().map(SourceTime);
        }
        if let Some(loads) = batch.column_by_name(SUPERSEDED).map(AsArray::as_primitive::<TimestampMicrosecondType>) {
            facts.superseded = min(loads).zip(max(loads)).map(|(first, last)| [first, last].map(SourceTime));
        }
        Ok(facts)
    }

    /// Adds the facts of more rows. Arrivals and the run are the writer's to set.
    pub fn include(&mut self, more: &Self) {
        self.rows += more.rows;
        self.decoded_bytes += more.decoded_bytes;
        (self.min_ts, self.max_ts) = (self.min_ts.min(more.min_ts), self.max_ts.max(more.max_ts));
        (self.min_seq, self.max_seq) = (self.min_seq.min(more.min_seq), self.max_seq.max(more.max_seq));
        self.earliest_late = self.earliest_late.into_iter().chain(more.earliest_late).min();
        self.superseded =
            self.superseded.into_iter().chain(more.superseded).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]);
        self.truncates += more.truncates;
        self.deletes += more.deletes;
        self.updates += more.updates;
        self.old_images += more.old_images;
        self.marked += more.marked;
        self.marked_inserts += more.marked_inserts;
    }
}

impl FileFacts for ChangeFacts {
    fn partition(&self) -> Option<(&str, String)> {
        Some(day_partition(self.min_ts.day()))
    }

    fn delta_stats(&self) -> serde_json::Value {
        json!({"numRecords": self.rows, "minValues": {TS: self.min_ts.to_string()}, "maxValues": {TS: self.max_ts.to_string()}, "nullCount": {TS: 0}})
    }
}

/// Typed access to the columns that order a batch of changes.
pub struct OrderColumns<'a> {
    op: &'a arrow::array::StringArray,
    ts: &'a [i64],
    seq: [&'a [i64]; 4],
}

impl<'a> OrderColumns<'a> {
    pub fn of(batch: &'a RecordBatch) -> Result<Self> {
        let column = |name: &str| {
            batch.column_by_name(name).ok_or_else(|| Error::Failed(format!("a file of changes has no {name} column")))
        };
        let word = |index: usize| column(SEQ[index]).map(|column| column.as_primitive::<Int64Type>().values().as_ref());
        Ok(Self {
            op: column(OP)?.as_string(),
            ts: column(TS)?.as_primitive::<TimestampMicrosecondType>().values(),
            seq: [word(0)?, word(1)?, word(2)?, word(3)?],
        })
    }

    #[inline]
    pub fn op(&self, row: usize) -> Op {
        Op::from_stored(self.op.value(row))
    }

    #[inline]
    pub fn ts(&self, row: usize) -> SourceTime {
        SourceTime(self.ts[row])
    }

    /// Compares places word by word, so that later words are seldom fetched.
    #[inline(always)]
    pub fn outranks(&self, row: usize, other: &Self, other_row: usize) -> bool {
        (0..4)
            .map(|word| self.seq[word][row].cmp(&other.seq[word][other_row]))
            .find(|order| order.is_ne())
            .is_some_and(|order| order.is_gt())
    }

    #[inline]
    pub fn seq(&self, row: usize) -> Seq {
        Seq([self.seq[0][row], self.seq[1][row], self.seq[2][row], self.seq[3][row]])
    }
}
