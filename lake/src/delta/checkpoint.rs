//! Checkpoints, and deleting the entries that they make needless.
//!
//! A checkpoint is written from the state in memory, and lists no removed file. `deltalake` would read the log
//! again and keep a week of those, so that commits and opens would slow as a table ages.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema};
use deltalake::kernel::{Action, Transaction};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{DeltaLog, FileFacts, actions};
use crate::{Result, SourceTime};

pub(super) const POINTER: &str = "_delta_log/_last_checkpoint";
const SUFFIX: &str = ".checkpoint.parquet";
/// Another engine may still be reading the log from an earlier checkpoint.
const ENTRIES_KEPT_FOR: Duration = Duration::from_secs(600);

#[derive(Deserialize, Serialize)]
struct Pointer {
    version: u64,
    size: usize,
}

fn version_of(path: &str) -> Option<u64> {
    path.rsplit('/').next()?.split('.').next()?.parse().ok()
}

fn schema() -> Schema {
    use DataType::{Boolean, Int32, Int64, Utf8};
    let plain = |name: &str, kind| Field::new(name, kind, true);
    let map = |name: &str| {
        Field::new_map(name, "key_value", Field::new("key", Utf8, false), plain("value", Utf8), false, true)
    };
    let list = |name: &str| Field::new_list(name, plain("element", Utf8), true);
    let group = |name: &str, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let file = || {
        vec![
            plain("path", Utf8),
            map("partitionValues"),
            plain("size", Int64),
            plain("dataChange", Boolean),
            map("tags"),
        ]
    };
    let format = group("format", vec![plain("provider", Utf8), map("options")]);
    let versions = ["minReaderVersion", "minWriterVersion"].map(|name| plain(name, Int32));
    Schema::new(vec![
        group("txn", vec![plain("appId", Utf8), plain("version", Int64), plain("lastUpdated", Int64)]),
        group("add", [file(), vec![plain("modificationTime", Int64), plain("stats", Utf8)]].concat()),
        group(
            "remove",
            [file(), vec![plain("deletionTimestamp", Int64), plain("extendedFileMetadata", Boolean)]].concat(),
        ),
        group(
            "metaData",
            vec![
                plain("id", Utf8),
                format,
                plain("schemaString", Utf8),
                list("partitionColumns"),
                map("configuration"),
                plain("createdTime", Int64),
            ],
        ),
        group("protocol", [versions, ["readerFeatures", "writerFeatures"].map(list)].concat()),
    ])
}

impl<Facts: FileFacts> DeltaLog<Facts> {
    /// The version of the checkpoint to start from. A writer that was frozen may have left the pointer behind.
    pub(super) fn last_checkpoint(&self, trusts_pointer: bool) -> Result<Option<u64>> {
        if trusts_pointer {
            return Ok(self.store.get_json::<Pointer>(POINTER)?.map(|last| last.version));
        }
        Ok(self
            .store
            .list_files("_delta_log")?
            .iter()
            .filter(|name| name.ends_with(SUFFIX))
            .filter_map(|name| version_of(name))
            .max())
    }

    /// Says whether the checkpoint is still there.
    pub(super) fn read_checkpoint(&mut self, version: u64) -> Result<bool> {
        let Some(checkpoint) = self.store.get(&format!("_delta_log/{version:020}{SUFFIX}"))? else { return Ok(false) };
        let builder = ParquetRecordBatchReaderBuilder::try_new(checkpoint)?;
        let live_actions = ProjectionMask::columns(builder.parquet_schema(), ["add", "metaData", "protocol", "txn"]);
        for batch in builder.with_projection(live_actions).build()? {
            let mut lines = arrow::json::LineDelimitedWriter::new(Vec::new());
            lines.write(&batch?)?;
            self.apply(&lines.into_inner())?;
        }
        self.next_version = version + 1;
        Ok(true)
    }

    pub(super) fn write_checkpoint(&self) -> Result<()> {
        let (version, now_ms) = (self.next_version - 1, SourceTime::now().0 / 1000);
        let mut lines = vec![json!({"protocol": self.protocol}), json!({"metaData": self.metadata})];
        let offsets = self.offsets.iter().map(|(input, &offset)| Ok(Action::Txn(Transaction::new(input, offset))));
        for action in offsets.chain(self.files().map(|file| actions::add(file, now_ms, false))) {
            lines.push(serde_json::to_value(action?)?);
        }
        let schema = Arc::new(schema());
        let mut decoder = arrow::json::ReaderBuilder::new(schema.clone()).build_decoder()?;
        decoder.serialize(&lines)?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut file = ArrowWriter::try_new(Vec::new(), schema, Some(properties))?;
        decoder.flush()?.iter().try_for_each(|batch| file.write(batch))?;
        self.store.put(&format!("_delta_log/{version:020}{SUFFIX}"), file.into_inner()?.into())?;
        self.store.put_json(POINTER, &Pointer { version, size: lines.len() })
    }

    /// Deletes what comes before the last checkpoint but one that is old enough, and gives the number of objects.
    /// The oldest go first, so whoever finds an entry can trust that the next has not been deleted.
    pub fn forget_old_entries(&self, now: SourceTime) -> Result<usize> {
        let objects = self.store.list_all("_delta_log")?;
        let mut checkpoints = objects.iter().rev().filter(|(path, _)| path.ends_with(SUFFIX)).skip(1);
        let kept = checkpoints
            .find(|(_, written)| written.plus(ENTRIES_KEPT_FOR) <= now)
            .and_then(|(path, _)| version_of(path));
        let old: Vec<_> = objects
            .iter()
            .filter(|(path, _)| version_of(path).zip(kept).is_some_and(|(own, kept)| own < kept))
            .collect();
        old.iter().try_for_each(|(path, _)| self.store.delete(path)).map(|()| old.len())
    }
}
