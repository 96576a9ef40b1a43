//! Rows that were sorted here wait for their windows in memory, or past a budget in a temporary file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use lakewind_lake::columnar::{decoded_bytes, split_evenly};
use lakewind_lake::{Error, Result};
use parking_lot::Mutex;

use super::order::KeyOrder;
use super::piece::{Block, GroupSummary, Piece};

/// A window holds a piece of every sorted batch, so pieces are a small part of one.
const MIN_PIECE_BYTES: usize = 64 << 10;
const MAX_PIECE_BYTES: usize = 2 << 20;

/// What all spools hold in memory. Together they may have what two could.
static ALL_HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Spool {
    order: Arc<KeyOrder>,
    budget_bytes: usize,
    piece_bytes: usize,
    held_bytes: AtomicUsize,
    file: Mutex<Option<File>>,
}

impl Spool {
    /// For about `batches` sorted batches.
    pub fn new(order: Arc<KeyOrder>, budget_bytes: usize, batches: usize) -> Arc<Self> {
        let piece_bytes = (budget_bytes / 4 / batches.max(1)).clamp(MIN_PIECE_BYTES, MAX_PIECE_BYTES);
        Arc::new(Self {
            order,
            budget_bytes: budget_bytes / 4 * 3,
            piece_bytes,
            held_bytes: AtomicUsize::new(0),
            file: Mutex::new(None),
        })
    }

    pub fn add(self: &Arc<Self>, sorted: &RecordBatch) -> Result<Vec<Piece>> {
        let bytes = decoded_bytes(sorted);
        let fits = |held: &AtomicUsize, limit: usize| held.load(Ordering::Relaxed) + bytes <= limit;
        let in_memory = fits(&self.held_bytes, self.budget_bytes) && fits(&ALL_HELD_BYTES, 2 * self.budget_bytes);
        for held in [&self.held_bytes, &ALL_HELD_BYTES].into_iter().filter(|_| in_memory) {
            held.fetch_add(bytes, Ordering::Relaxed);
        }
        let piece = |batch: RecordBatch| {
            let (summary, spool) = (GroupSummary::of(&batch, &self.order)?, self.clone());
            if in_memory {
                return Ok(Piece::new(summary, move || Block::new(batch.clone(), &spool.order)));
            }
            let (start, length) = self.write(&batch)?;
            Ok(Piece::new(summary, move || Block::new(spool.read(start, length)?, &spool.order)))
        };
        split_evenly(sorted, self.piece_bytes).map(piece).collect()
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut File) -> std::io::Result<T>) -> Result<T> {
        let mut slot = self.file.lock();
        let result = slot.take().map_or_else(tempfile::tempfile, Ok).and_then(|file| work(slot.insert(file)));
        result.map_err(|error| {
            Error::Failed(format!("cannot use a temporary file in {}: {error}", std::env::temp_dir().display()))
        })
    }

    fn write(&self, batch: &RecordBatch) -> Result<(u64, usize)> {
        let mut stream = StreamWriter::try_new(Vec::with_capacity(2 * self.piece_bytes), batch.schema_ref())?;
        stream.write(batch)?;
        let bytes = stream.into_inner()?;
        self.with_file(|file| {
            let start = file.seek(SeekFrom::End(0))?;
            file.write_all(&bytes).map(|()| (start, bytes.len()))
        })
    }

    fn read(&self, start: u64, length: usize) -> Result<RecordBatch> {
        let mut bytes = Vec::with_capacity(length);
        self.with_file(|file| {
            file.seek(SeekFrom::Start(start)).and_then(|_| file.take(length as u64).read_to_end(&mut bytes))
        })?;
        StreamDecoder::new()
            .decode(&mut Buffer::from_vec(bytes))?
            .ok_or_else(|| Error::Failed("a temporary file ends short".into()))
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        ALL_HELD_BYTES.fetch_sub(*self.held_bytes.get_mut(), Ordering::Relaxed);
    }
}
