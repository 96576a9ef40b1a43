//! One table's booked changes, from memory to files to a commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use hashbrown::HashMap;
use lakewind_config::OnSchemaChange;
use lakewind_lake::change::{self, system_fields};
use lakewind_lake::columnar::{conform, decoded_bytes, encode_file};
use lakewind_lake::delta::{OffsetMove, new_file_path};
use lakewind_lake::schema::TableSchema;
use lakewind_lake::{ChangeFacts, ChangeFile, Op, Origin, Result, Seq, SourceTime, Table};

use crate::booking::Booked;
use crate::decode::rows::{Change, Group};
use crate::learned::Learned;
use crate::offsets::{Input, Offsets};

/// A day's rows become a file at this size, which a reader decodes at once.
const FILE_BYTES: usize = 24 << 20;

/// What booking adds to a group's rows. Rows that are never set are left out.
pub struct BookedRows {
    kept: Vec<bool>,
    op: Vec<Op>,
    ts: Vec<i64>,
    seq: [Vec<i64>; 4],
    source_ts: Vec<Option<i64>>,
    /// Empty unless a load has overruled a row.
    superseded: Vec<Option<i64>>,
    /// Indexes into the source's partitions.
    partition: Vec<usize>,
    offset: Vec<i64>,
}

impl BookedRows {
    pub fn new(rows: usize) -> Self {
        let zeros = || vec![0; rows];
        Self {
            kept: vec![false; rows],
            op: vec![Op::Read; rows],
            ts: zeros(),
            seq: std::array::from_fn(|_| zeros()),
            source_ts: vec![None; rows],
            superseded: Vec::new(),
            partition: vec![0; rows],
            offset: zeros(),
        }
    }

    #[inline]
    pub fn set(&mut self, change: &Change, booked: &Booked, partition: usize, offset: i64) {
        let row = change.row;
        (self.kept[row], self.op[row], self.ts[row]) = (true, change.op, booked.ts.0);
        (self.source_ts[row], self.partition[row], self.offset[row]) =
            (change.stamp.time.map(|time| time.0), partition, offset);
        if let Some(load) = booked.superseded {
            self.superseded.resize(self.kept.len(), None);
            self.superseded[row] = Some(load.0);
        }
        for (column, word) in self.seq.iter_mut().zip(booked.seq.0) {
            column[row] = word;
        }
    }
}

#[derive(Default)]
struct Day {
    batches: Vec<RecordBatch>,
    bytes: usize,
}

pub struct TableWriter {
    pub table: Table,
    pub offsets: Offsets,
    pub files: Vec<ChangeFile>,
    pub learned: Learned,
    days: BTreeMap<i64, Day>,
}

impl TableWriter {
    pub fn new(table: Table, origin: Origin, on_change: OnSchemaChange) -> Self {
        let learned = Learned::new(table.schema().clone(), origin, on_change);
        Self { table, learned, offsets: Offsets::default(), files: Vec::new(), days: BTreeMap::new() }
    }

    pub fn schema(&self) -> &TableSchema {
        &self.learned.schema
    }

    /// Buffers a group's booked rows, and gives their size in bytes.
    pub fn add(&mut self, group: Group, mut booked: BookedRows, inputs: &[Input]) -> Result<usize> {
        if let Some(spared) =
            self.schema().spares(group.columns.iter().map(|(column, values)| (column, values)), group.rows)?
        {
            booked.kept.iter_mut().zip(spared.values()).for_each(|(kept, is_spared)| *kept &= is_spared);
        }
        let before = self.buffered_bytes();
        let (mut left, mut days) = (BooleanBuffer::from(&booked.kept[..]), Vec::new());
        while let Some(row) = left.set_indices().next() {
            let day = SourceTime(booked.ts[row]).day();
            let own = &left & &BooleanBuffer::collect_bool(left.len(), |row| SourceTime(booked.ts[row]).day() == day);
            left = &left ^ &own;
            days.push((day, own));
        }
        if days.is_empty() {
            return Ok(0);
        }
        let batch = self.batch(group, booked, inputs)?;
        for (day, own) in days {
            let rows = filter_record_batch(&batch, &own.into())?;
            let buffered = self.days.entry(day).or_default();
            buffered.bytes += decoded_bytes(&rows) + 256 * rows.num_columns();
            buffered.batches.push(rows);
        }
        Ok(self.buffered_bytes() - before)
    }

    fn batch(&mut self, group: Group, booked: BookedRows, inputs: &[Input]) -> Result<RecordBatch> {
        let marks = self.learned.marks(&group, |row| Seq(booked.seq.each_ref().map(|words| words[row])))?;
        let instants =
            |times: TimestampMicrosecondArray| Arc::new(times.with_data_type(change::instant_type())) as ArrayRef;
        let mut system: HashMap<_, _> = change::SEQ
            .into_iter()
            .zip(booked.seq.map(|words| Arc::new(Int64Array::from(words)) as ArrayRef))
            .collect();
        system.extend([
            (change::OP, Arc::new(StringArray::from_iter_values(booked.op.iter().map(|op| op.as_str()))) as ArrayRef),
            (change::TS, instants(booked.ts.into())),
            (change::SOURCE_TS, instants(booked.source_ts.into())),
            (
                change::ORIGIN,
                Arc::new(StringArray::from_iter_values(booked.partition.iter().map(|&index| &inputs[index].origin))),
            ),
            (
                change::PARTITION,
                Arc::new(Int32Array::from_iter_values(booked.partition.iter().map(|&index| inputs[index].partition))),
            ),
            (change::OFFSET, Arc::new(Int64Array::from(booked.offset))),
        ]);
        let superseded = Some(booked.superseded).filter(|loads| !loads.is_empty());
        system.extend(superseded.map(|loads| (change::SUPERSEDED, instants(loads.into()))));
        system.extend(marks.map(|marks| (change::UNCHANGED, marks)));
        let own = group.columns.into_iter().map(|(column, array)| (self.learned.stored_field(column), array));
        let system = system_fields()
            .into_iter()
            .filter_map(|field| system.remove(field.name().as_str()).map(|array| (Arc::new(field), array)));
        let (fields, columns): (Vec<_>, Vec<_>) = own.chain(system).unzip();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }

    pub fn buffered_bytes(&self) -> usize {
        self.days.values().map(|day| day.bytes).sum()
    }

    pub fn is_dirty(&self) -> bool {
        self.learned.is_amended || !self.learned.sightings.is_empty()
    }

    /// Jobs that write the buffered days to files: those that are full, or all of them.
    pub fn flush(&mut self, all: bool) -> Vec<impl FnOnce() -> Result<ChangeFile> + Send + use<>> {
        let store = self.table.log().store();
        let job = |(day, buffered): (i64, Day)| {
            let store = store.clone();
            move || {
                let mut fields: Vec<_> = Vec::new();
                let mut facts = ChangeFacts::default();
                let mut seen = std::collections::HashSet::new();
                for batch in &buffered.batches {
                    fields
                        .extend(batch.schema_ref().fields().iter().filter(|field| seen.insert(field.name())).cloned());
                    facts.include(&ChangeFacts::of(batch)?);
                }
                let schema = Arc::new(Schema::new(fields));
                let batches: Vec<_> =
                    buffered.batches.iter().map(|batch| conform(batch, &schema)).collect::<Result<_>>()?;
                let content = encode_file(schema, &batches)?;
                let file = ChangeFile { path: new_file_path(day), size_bytes: content.len() as u64, facts };
                store.put(&file.path, content)?;
                Ok(file)
            }
        };
        self.days.extract_if(.., |_, day| all || day.bytes >= FILE_BYTES).map(job).collect()
    }

    /// Commits the written files. With `file_id` they come from a file, and are dropped if it is stored already.
    /// Says whether they were new.
    pub fn commit(&mut self, file_id: Option<&str>) -> Result<bool> {
        let mut moves = self.offsets.moves();
        let is_new = file_id.is_none_or(|id| self.table.log().offset(id).is_none());
        if is_new {
            moves.extend(file_id.map(|id| OffsetMove { input: id.into(), from: None, to: 1 }));
            self.table.append(&self.files, &moves, &self.learned.schema, &self.learned.sightings)?;
        } else if self.learned.schema.key != self.table.schema().key {
            self.table.append(&[], &[], &self.learned.schema, &[])?;
        }
        if !is_new {
            self.discard()?;
        }
        self.files.clear();
        self.learned.sightings.clear();
        self.learned.is_amended = false;
        self.offsets.committed();
        Ok(is_new)
    }

    /// Deletes files that no commit has been tried with.
    pub fn discard(&mut self) -> Result<()> {
        self.files.drain(..).try_for_each(|file| self.table.log().store().delete(&file.path))
    }
}
