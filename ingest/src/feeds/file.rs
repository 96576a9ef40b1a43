//! Files of messages, one a line. A file lands whole or not at all, and only once.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use lakewind_config::Source;
use lakewind_lake::progress::{Counts, PartitionProgress};
use lakewind_lake::schema::Keying;
use lakewind_lake::{Error, Lake, Result, SourceTime, TableName};
use xxhash_rust::xxh3::Xxh3Default;

use crate::bookkeeper::OpenFile;
use crate::chunk::MAX_MESSAGE_BYTES;
use crate::offsets::Input;
use crate::pipeline::Pipeline;
use crate::{Chunk, Settings};

/// More than a chunk from Kafka, since nobody waits for the first rows, and each chunk has a cost of its own.
const READ_BYTES: usize = 4 << 20;

/// Files that are read together vouch for each other's tables.
pub struct FileIngest {
    pipeline: Pipeline,
    tables: BTreeSet<TableName>,
    latest: Option<SourceTime>,
}

#[derive(Debug)]
pub struct FileReport {
    pub counts: Counts,
    pub tables: BTreeSet<TableName>,
    /// Those of the tables whose key is still unknown.
    pub without_key: Vec<TableName>,
    /// The line and the reason of the first dead letter.
    pub first_dead_letter: Option<(i64, String)>,
    /// Whether the lake held this file already.
    pub repeated: bool,
}

impl FileIngest {
    /// Waits while another process is ingesting files into the lake.
    pub fn open(lake: &Lake, settings: Settings) -> Result<Self> {
        let mut told = false;
        let lease = loop {
            if let Some(lease) = lake.lease(Source::FILES, SourceTime::now())? {
                break lease;
            } else if !std::mem::replace(&mut told, true) {
                tracing::info!("waiting for another ingest of files to end");
            }
            std::thread::sleep(Duration::from_millis(200));
        };
        Ok(Self {
            pipeline: Pipeline::open(lake, Source::FILES, lease, settings)?,
            tables: BTreeSet::new(),
            latest: None,
        })
    }

    /// After an error, nothing of this file is stored, and this ingest must not be used again.
    pub fn read(&mut self, name: &str, file: impl Read, on_bytes_read: &dyn Fn(u64)) -> Result<FileReport> {
        let books = &mut self.pipeline.books;
        books.progress.partitions.resize_with(1, PartitionProgress::default);
        books.progress.partitions[0].topic = name.into();
        books.progress.partitions[0].clocks.clear();
        // An initial read may go on in the next file.
        books.progress.partitions[0].ties.take_if(|ties| !ties.is_read);
        books.inputs = vec![Input { origin: format!("{}/{name}", Source::FILES), partition: 0, id: None }];
        books.file = Some(OpenFile::default());
        let earlier = std::mem::take(&mut books.progress.counts);

        let file_id = self
            .book(file, on_bytes_read)
            .map_err(|error| Error::Failed(format!("{name}: {error}")))
            .and_then(|id| self.check_key().map(|()| id));
        let books = &mut self.pipeline.books;
        if file_id.is_err() {
            books.tables.discard()?;
            books.letters.discard()?;
        }
        let first_dead_letter = books.letters.first.clone();
        let is_new = self.pipeline.commit(Some(&file_id?))?;

        let books = &mut self.pipeline.books;
        let OpenFile { lines, tables, latest, .. } = books.file.take().unwrap_or_default();
        let counts = std::mem::replace(&mut books.progress.counts, earlier);
        if is_new {
            books.progress.counts += counts;
            books.progress.partitions[0].next_offset += lines;
        }
        let written =
            books.tables.writers.iter().filter(|writer| writer.table.exists() && tables.contains(writer.table.name()));
        let names = written.clone().map(|writer| writer.table.name().clone()).collect();
        let keyless =
            written.filter(|writer| writer.schema().key.is_empty() && writer.schema().keying != Keying::AppendOnly);
        let without_key = keyless.map(|writer| writer.table.name().clone()).collect();
        self.vouch(&tables, latest)?;
        Ok(FileReport {
            repeated: !is_new && counts.changes + counts.dead_letters > 0,
            counts,
            tables: names,
            without_key,
            first_dead_letter,
        })
    }

    /// Books every line, and gives the file's identity: a hash of its content.
    fn book(&mut self, mut file: impl Read, on_bytes_read: &dyn Fn(u64)) -> Result<String> {
        let mut hash = Xxh3Default::new();
        let mut lines = Vec::new();
        let mut total = 0;
        loop {
            let carried = lines.len();
            lines.reserve(READ_BYTES);
            let read = file.by_ref().take(READ_BYTES as u64).read_to_end(&mut lines)?;
            hash.update(&lines[carried..]);
            total += read as u64;
            on_bytes_read(total);
            if read < READ_BYTES {
                break;
            }
            if let Some(newline) = memchr::memrchr(b'\n', &lines[carried..]) {
                let rest = lines.split_off(carried + newline + 1);
                self.pipeline.push(Chunk::of_lines(std::mem::replace(&mut lines, rest)))?;
            } else if lines.len() > MAX_MESSAGE_BYTES {
                return Err(Error::Failed(format!(
                    "a line is longer than {} MiB; a file holds one message a line",
                    MAX_MESSAGE_BYTES >> 20
                )));
            }
        }
        self.pipeline.push(Chunk::of_lines(lines))?;
        self.pipeline.drain()?;
        self.pipeline.books.release_waiting(SourceTime::now(), |_, _, _| true)?;
        Ok(format!("file/{:032x}", hash.digest128()))
    }

    /// A key that fits no table is a typing mistake.
    fn check_key(&self) -> Result<()> {
        let (key, writers) = (&self.pipeline.settings.key, &self.pipeline.books.tables.writers);
        match writers.iter().find(|writer| writer.is_dirty() && !writer.schema().stored.is_empty()) {
            Some(writer) if !key.is_empty() && writers.iter().all(|writer| writer.schema().key.is_empty()) => {
                let columns: Vec<_> = writer.schema().stored.iter().map(|stored| stored.column.name.as_str()).collect();
                Err(Error::Usage(format!(
                    "{} cannot have the key {}: its columns are {}",
                    writer.table.name(),
                    key.join(","),
                    columns.join(", ")
                )))
            }
            _ => Ok(()),
        }
    }

    fn vouch(&mut self, tables: &BTreeSet<TableName>, latest: Option<SourceTime>) -> Result<()> {
        self.tables.extend(tables.iter().cloned());
        self.latest = self.latest.max(latest);
        let progress = &mut self.pipeline.books.progress;
        for (_, table) in progress.tables.iter_mut().filter(|(name, _)| self.tables.contains(name)) {
            table.through = table.through.max(self.latest).max(table.history_start());
        }
        progress.producers.values_mut().for_each(|producer| producer.evidence = producer.clock);
        self.pipeline.save_progress()
    }
}
