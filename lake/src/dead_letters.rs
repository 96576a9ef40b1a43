//! Messages that could not be decoded, kept whole in a Delta table of their own.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::columnar::{ParquetFile, encode_file};
use crate::delta::{Commit, DataFile, DeltaLog, FileFacts, Layout, OffsetMove, day_partition, new_file_path};
use crate::{Result, SourceTime, Store, TableName};

pub struct DeadLetter {
    pub partition: i32,
    /// For a file, the line's number.
    pub offset: i64,
    pub reason: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// One file's letters come from one topic, and keep the same tables from being complete.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct LetterFacts {
    pub source: String,
    pub topic: String,
    pub read_as: ReadAs,
    /// The tables that the letters may belong to. If there are none, every table of the topic.
    pub tables: BTreeSet<TableName>,
    /// The last time that is complete without these letters.
    pub after: SourceTime,
    pub count: u64,
    pub received: SourceTime,
    pub dismissed: bool,
    /// Whether the messages were left out, since they may hold values that are masked at ingest.
    #[serde(default)]
    pub withheld: bool,
}

/// The options that the letters were first read with, which a replay must not forget.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct ReadAs {
    pub format: lakewind_config::Format,
    pub table: Option<TableName>,
    pub timezone: Option<chrono_tz::Tz>,
    pub time_field: Option<String>,
    pub pattern: Option<String>,
}

impl FileFacts for LetterFacts {
    fn partition(&self) -> Option<(&str, String)> {
        Some(day_partition(self.received.day()))
    }

    fn delta_stats(&self) -> serde_json::Value {
        serde_json::json!({"numRecords": self.count})
    }
}

pub type LetterFile = DataFile<LetterFacts>;

#[derive(Clone)]
pub struct DeadLetters(DeltaLog<LetterFacts>);

impl DeadLetters {
    pub(crate) fn open(lake: &Store) -> Result<Self> {
        DeltaLog::open(lake.folder("dead-letters")?).map(Self)
    }

    pub(crate) fn refreshed(mut self) -> Result<Self> {
        self.0.refresh().map(|_| self)
    }

    pub fn schema() -> SchemaRef {
        use DataType::*;
        let columns = [
            ("source", Utf8),
            ("topic", Utf8),
            ("partition", Int32),
            ("offset", Int64),
            ("reason", Utf8),
            ("key", Binary),
            ("value", Binary),
        ];
        Arc::new(Schema::new(columns.map(|(name, kind)| Field::new(name, kind, true)).to_vec()))
    }

    pub fn log(&self) -> &DeltaLog<LetterFacts> {
        &self.0
    }

    /// The files whose letters have not been dismissed.
    pub fn open_files(&self) -> impl Iterator<Item = &LetterFile> {
        self.0.files().filter(|file| !file.facts.dismissed)
    }

    /// Writes letters to a file, which counts once it is appended.
    pub fn write(&self, facts: LetterFacts, letters: &[DeadLetter]) -> Result<LetterFile> {
        let columns: Vec<ArrayRef> = vec![
            Arc::new(StringArray::new_repeated(&facts.source, letters.len())),
            Arc::new(StringArray::new_repeated(&facts.topic, letters.len())),
            Arc::new(Int32Array::from_iter_values(letters.iter().map(|letter| letter.partition))),
            Arc::new(Int64Array::from_iter_values(letters.iter().map(|letter| letter.offset))),
            Arc::new(StringArray::from_iter_values(letters.iter().map(|letter| &letter.reason))),
            Arc::new(BinaryArray::from_iter(letters.iter().map(|letter| letter.key.as_ref()))),
            Arc::new(BinaryArray::from_iter(letters.iter().map(|letter| letter.value.as_ref()))),
        ];
        self.write_batch(facts, RecordBatch::try_new(Self::schema(), columns)?)
    }

    fn write_batch(&self, facts: LetterFacts, letters: RecordBatch) -> Result<LetterFile> {
        let content = encode_file(Self::schema(), &[letters])?;
        let file = DataFile { path: new_file_path(facts.received.day()), size_bytes: content.len() as u64, facts };
        self.0.store().put(&file.path, content)?;
        Ok(file)
    }

    pub fn read(&self, file: &LetterFile) -> Result<RecordBatch> {
        ParquetFile::open(self.0.store(), &file.path, file.size_bytes)?.read(0, &Self::schema())
    }

    pub fn append(&mut self, files: &[LetterFile], offsets: &[OffsetMove]) -> Result<()> {
        self.0.commit(|log| {
            let fields = Self::schema().fields().iter().map(|field| (**field).clone()).collect();
            let metadata = log.id().is_none().then(|| Layout::by_day(fields, "{}".into()));
            Ok(Commit { metadata, add: files.to_vec(), remove: Vec::new(), offsets: offsets.to_vec(), appends: true })
        })
    }

    /// Deletes a file, of whose letters only `kept` stay.
    pub fn thin(&mut self, file: &LetterFile, kept: RecordBatch) -> Result<()> {
        let facts = LetterFacts { count: kept.num_rows() as u64, ..file.facts.clone() };
        let add = Vec::from_iter((facts.count > 0).then(|| self.write_batch(facts, kept)).transpose()?);
        self.0.commit(|_| {
            Ok(Commit {
                metadata: None,
                add: add.clone(),
                remove: vec![file.clone()],
                offsets: Vec::new(),
                appends: true,
            })
        })?;
        self.0.store().delete(&file.path)
    }

    /// Lets tables be complete without these letters, which stay stored.
    pub fn dismiss(&mut self, mut files: Vec<LetterFile>) -> Result<()> {
        files.iter_mut().for_each(|file| file.facts.dismissed = true);
        self.0.commit(|log| {
            // An erasure may have deleted some meanwhile.
            let add = files.iter().filter(|file| log.has(&file.path)).cloned().collect();
            Ok(Commit { metadata: None, add, remove: Vec::new(), offsets: Vec::new(), appends: false })
        })
    }
}
