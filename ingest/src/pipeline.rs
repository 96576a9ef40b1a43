//! What every feed shares: chunks in, commits out.

use std::sync::Arc;

use lakewind_config::Source;
use lakewind_lake::lease::Lease;
use lakewind_lake::parallel::{self, Jobs};
use lakewind_lake::{Lake, Result};
use parking_lot::Mutex;

use crate::bookkeeper::Bookkeeper;
use crate::decode::rows::Decoded;
use crate::formats::Decoder;
use crate::{Chunk, Settings};

pub struct Pipeline {
    pub books: Bookkeeper,
    pub lease: Lease,
    pub settings: Arc<Settings>,
    topics: Arc<[String]>,
    decoding: Jobs<(Chunk, Decoded)>,
    idle_decoders: Arc<Mutex<Vec<Decoder>>>,
}

impl Pipeline {
    pub fn open(lake: &Lake, source: &str, lease: Lease, settings: Settings) -> Result<Self> {
        let settings = Arc::new(settings);
        let books = Bookkeeper::new(lake, source, settings.clone(), lease.progress())?;
        Ok(Self {
            books,
            lease,
            settings,
            topics: Arc::default(),
            decoding: Jobs::default(),
            idle_decoders: Arc::default(),
        })
    }

    /// Blocks while too many chunks are in flight, which is the back-pressure on the feed.
    pub fn push(&mut self, mut chunk: Chunk) -> Result<()> {
        let partitions = &self.books.progress.partitions;
        if self.topics.len() != partitions.len() && self.books.source() != Source::FILES {
            self.topics = partitions.iter().map(|partition| partition.topic.clone()).collect();
        }
        chunk.topics = self.topics.clone();
        let (settings, idle) = (self.settings.clone(), self.idle_decoders.clone());
        self.decoding.spawn(move || {
            chunk.split_lines(settings.decoding.format);
            let mut decoder = idle.lock().pop().unwrap_or_else(|| Decoder::new(settings));
            let decoded = decoder.decode(&chunk)?;
            idle.lock().push(decoder);
            Ok((chunk, decoded))
        });
        self.book_beyond(parallel::depth())
    }

    fn book_beyond(&mut self, keep: usize) -> Result<()> {
        while let Some((chunk, decoded)) = self.decoding.next_beyond(keep)? {
            self.books.take(&chunk, decoded)?;
        }
        Ok(())
    }

    /// Books every chunk that has been pushed.
    pub fn drain(&mut self) -> Result<()> {
        self.book_beyond(0)
    }

    /// Commits the tables and the dead letters, and says whether anything was new.
    /// The caller then saves the progress.
    pub fn commit(&mut self, file_id: Option<&str>) -> Result<bool> {
        let books = &mut self.books;
        // Rows carry their epoch's number, so a restart must number epochs as this run did.
        self.lease.update(|stored| {
            for (name, producer) in
                books.progress.producers.iter().filter(|(_, producer)| !producer.restarts.is_empty())
            {
                stored.producers.entry(name.clone()).or_default().restarts.clone_from(&producer.restarts);
            }
        })?;
        let changes = books.tables.commit(file_id)?;
        Ok(books.letters.commit(file_id.zip(books.file.as_ref().map(|file| &file.tables)))? | changes)
    }

    pub fn save_progress(&self) -> Result<()> {
        self.lease.update(|stored| *stored = self.books.safe_progress())
    }
}
