//! A dump's differences from its table, as files of changes that no commit names yet.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{Schema, SchemaRef};
use lakewind_compaction::{RunEncoder, RunWriter};
use lakewind_lake::change::{OFFSET, OP, ORIGIN, PARTITION, SEQ, TS, repeated_instant, system_named};
use lakewind_lake::columnar::{Purpose, decoded_bytes};
use lakewind_lake::delta::new_file_path;
use lakewind_lake::schema::StoredColumn;
use lakewind_lake::{ChangeFile, Op, Result, Seq, SourceTime, Table};
use lakewind_snapshot::{Differences, SortedDump};

use crate::intake::Shown;

/// Fewer differences than this wait for more, so that row groups are not tiny.
const GROUP_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub rows_before: u64,
    pub rows: u64,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

impl Tally {
    pub fn of(differences: &Differences) -> Self {
        let count = |op| differences.each.iter().filter(|each| each.op == op).count() as u64;
        let [rows_before, rows] = differences.counts;
        Self { rows_before, rows, inserted: count(Op::Insert), updated: count(Op::Update), deleted: count(Op::Delete) }
    }

    pub fn add(&mut self, more: Self) {
        self.rows_before += more.rows_before;
        self.rows += more.rows;
        self.inserted += more.inserted;
        self.updated += more.updated;
        self.deleted += more.deleted;
    }

    pub fn differences(self) -> u64 {
        self.inserted + self.updated + self.deleted
    }
}

/// Turns differences into rows of the log.
struct Booker {
    schema: SchemaRef,
    key: Vec<String>,
    at: SourceTime,
    origin: String,
    lowest_place: Seq,
    is_baseline: bool,
    /// Numbers the batches, which with a row's own number gives each a position for cursors.
    batches: AtomicI32,
}

impl Booker {
    fn book(&self, differences: &Differences) -> Result<RecordBatch> {
        let (each, rows) = (&differences.each, differences.each.len());
        let own = differences.rows(&self.key)?;
        let stored =
            own.columns().iter().zip(self.schema.fields()).map(|(values, field)| cast(values, field.data_type()));
        let mut columns: Vec<ArrayRef> = stored.collect::<Result<_, _>>()?;
        let op = |op| if self.is_baseline { Op::Read } else { op }.as_str();
        // Equal rows of a table with no key must each have a place of their own.
        let lifted = |row: usize| self.lowest_place.after(1 + if self.key.is_empty() { row as i64 } else { 0 });
        let places: Vec<_> = each
            .iter()
            .enumerate()
            .map(|(row, each)| if each.place > self.lowest_place { each.place } else { lifted(row) })
            .collect();
        columns.push(Arc::new(StringArray::from_iter_values(each.iter().map(|each| op(each.op)))));
        columns.push(repeated_instant(self.at, rows));
        columns.extend(
            (0..4).map(|word| {
                Arc::new(Int64Array::from_iter_values(places.iter().map(|place| place.0[word]))) as ArrayRef
            }),
        );
        columns.push(Arc::new(StringArray::new_repeated(&self.origin, rows)));
        columns.push(Arc::new(Int32Array::from_value(self.batches.fetch_add(1, Ordering::Relaxed), rows)));
        columns.push(Arc::new(Int64Array::from_iter_values(0..rows as i64)));
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}

pub(crate) fn write(
    sorted: &SortedDump,
    shown: &Shown,
    table: &Table,
    at: SourceTime,
    label: &str,
    go_on: &dyn Fn() -> Result<()>,
) -> Result<(Vec<ChangeFile>, Tally)> {
    let written = [&[OP, TS, ORIGIN, PARTITION, OFFSET][..], &SEQ].concat();
    let schema = Arc::new(Schema::new(
        shown.stored.iter().map(StoredColumn::field).chain(system_named(&written)).collect::<Vec<_>>(),
    ));
    let booker = Booker {
        schema: schema.clone(),
        key: shown.key.clone(),
        origin: format!("load/{label}"),
        lowest_place: sorted.lowest_place(),
        is_baseline: table.log().files().next().is_none(),
        batches: AtomicI32::new(0),
        at,
    };
    let encoder = RunEncoder::new(schema.clone(), Purpose::Log, sorted.order().clone());
    let new_path = || new_file_path(at.day());
    let mut run = RunWriter::new(table.log().store(), &encoder, &new_path, [0, 0]);
    let (mut tally, mut few, mut few_bytes) = (Tally::default(), Vec::new(), 0);
    let encode_few = |few: &mut Vec<RecordBatch>| encoder.encode(&concat_batches(&schema, &std::mem::take(few))?);
    let on_workers = encoder.clone();
    let work = move |differences: Differences| {
        let rows = booker.book(&differences)?;
        let encoded = match decoded_bytes(&rows) < GROUP_BYTES {
            true => Err(rows),
            false => Ok(on_workers.encode(&rows)?),
        };
        Ok((Tally::of(&differences), encoded))
    };
    sorted.compare(work, |(more, encoded)| {
        tally.add(more);
        let groups = encoded.unwrap_or_else(|rows| {
            few_bytes += decoded_bytes(&rows);
            few.push(rows);
            Vec::new()
        });
        if few_bytes >= GROUP_BYTES || !groups.is_empty() {
            few_bytes = 0;
            run.write(encode_few(&mut few)?)?;
        }
        run.write(groups).and_then(|()| go_on())
    })?;
    run.write(encode_few(&mut few)?)?;
    let mut files = run.finish()?;
    // Rows with no key were compared in an order that depends on the columns of the day.
    files.iter_mut().filter(|_| shown.key.is_empty()).for_each(|file| file.facts.run = None);
    Ok((files, tally))
}
