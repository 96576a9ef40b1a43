//! Sorted rows into a run of files that list their key ranges.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use lakewind_lake::columnar::{GroupEncoder, Purpose, RowGroup, split_evenly, start_file};
use lakewind_lake::facts::SortedRun;
use lakewind_lake::{ChangeFacts, ChangeFile, Result, Store};
use lakewind_snapshot::merge::{GROUPS_PROPERTY, GroupSummary, KeyOrder};
use parquet::file::metadata::KeyValue;
use parquet::file::writer::SerializedFileWriter;

/// A file is held in memory until it is put.
const FILE_BYTES: usize = 32 << 20;
/// A reader holds a row group or two of every run that it merges.
const GROUP_BYTES: usize = 5 << 20;

pub struct SortedGroup {
    encoded: RowGroup,
    summary: GroupSummary,
    facts: ChangeFacts,
}

/// Encodes the row groups of runs, on any thread.
#[derive(Clone)]
pub struct RunEncoder {
    groups: GroupEncoder,
    order: Arc<KeyOrder>,
}

impl RunEncoder {
    pub fn new(schema: SchemaRef, purpose: Purpose, order: Arc<KeyOrder>) -> Self {
        Self { groups: GroupEncoder::new(schema, purpose), order }
    }

    pub fn encode(&self, sorted: &RecordBatch) -> Result<Vec<SortedGroup>> {
        let group = |rows: RecordBatch| {
            Ok(SortedGroup {
                summary: GroupSummary::of(&rows, &self.order)?,
                facts: ChangeFacts::of(&rows)?,
                encoded: self.groups.encode(&[rows])?,
            })
        };
        split_evenly(sorted, GROUP_BYTES).map(group).collect()
    }
}

pub struct RunWriter<'a> {
    store: &'a Store,
    encoder: GroupEncoder,
    new_path: &'a dyn Fn() -> String,
    /// What every file of the run starts from.
    blank: ChangeFacts,
    open: Option<(SerializedFileWriter<Vec<u8>>, ChangeFacts, Vec<GroupSummary>)>,
    files: Vec<ChangeFile>,
}

impl<'a> RunWriter<'a> {
    pub fn new(store: &'a Store, encoder: &RunEncoder, new_path: &'a dyn Fn() -> String, arrivals: [u64; 2]) -> Self {
        let run = SortedRun { id: uuid::Uuid::new_v4().simple().to_string(), order: encoder.order.name().into() };
        let blank = ChangeFacts {
            min_arrival: arrivals[0],
            max_arrival: arrivals[1],
            run: Some(run),
            ..ChangeFacts::default()
        };
        Self { store, encoder: encoder.groups.clone(), new_path, blank, open: None, files: Vec::new() }
    }

    pub fn write(&mut self, groups: Vec<SortedGroup>) -> Result<()> {
        groups.into_iter().try_for_each(|group| self.append(group))
    }

    fn append(&mut self, group: SortedGroup) -> Result<()> {
        let (file, facts, summaries) = match &mut self.open {
            Some(open) => open,
            closed => closed.insert((
                start_file(Vec::with_capacity(FILE_BYTES + GROUP_BYTES), &self.encoder)?,
                self.blank.clone(),
                Vec::new(),
            )),
        };
        group.encoded.append_to(file)?;
        facts.include(&group.facts);
        summaries.push(group.summary);
        if file.bytes_written() >= FILE_BYTES { self.close_file() } else { Ok(()) }
    }

    fn close_file(&mut self) -> Result<()> {
        let Some((mut file, facts, summaries)) = self.open.take() else { return Ok(()) };
        file.append_key_value_metadata(KeyValue::new(GROUPS_PROPERTY.into(), serde_json::to_string(&summaries)?));
        let content = file.into_inner()?;
        let file = ChangeFile { path: (self.new_path)(), size_bytes: content.len() as u64, facts };
        self.store.put(&file.path, content.into())?;
        self.files.push(file);
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<ChangeFile>> {
        self.close_file()?;
        Ok(self.files)
    }
}
