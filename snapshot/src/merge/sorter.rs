//! Sorts the row groups that are not in a scan's order.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, Schema};
use lakewind_lake::Result;
use lakewind_lake::parallel::{self, Jobs};

use super::input::{Unit, whole_bytes};
use super::piece::Piece;
use super::scan::Scan;
use super::spool::Spool;
use super::window::Window;

/// Unsorted rows are sorted this many at a time, if the budget allows.
const SORT_BYTES: u64 = 16 << 20;

/// Pieces, with the place of their first row group among those of the scan.
pub(super) type Ranked = (usize, Vec<Piece>);

/// A row group that is to be sorted here.
pub(super) struct Unsorted {
    pub rank: usize,
    pub unit: Unit,
    /// The rows that matter, if not all do.
    pub rows: Option<BooleanBuffer>,
}

/// Sorts neighbouring row groups together, on any thread, as they are handed in.
pub(super) struct Sorter {
    scan: Arc<Scan>,
    spool: Arc<Spool>,
    batch: Vec<Unsorted>,
    room: u64,
    jobs: Jobs<Ranked>,
    pieces: Vec<Ranked>,
}

impl Sorter {
    /// For some or all of `units`.
    pub fn new<'a>(scan: Arc<Scan>, units: impl Iterator<Item = &'a Unit>) -> Self {
        let batches = units.map(|unit| whole_bytes(unit).min(SORT_BYTES)).sum::<u64>() / scan.sort_bytes();
        Self {
            spool: Spool::new(scan.order.clone(), scan.budget_bytes, batches as usize),
            room: scan.sort_bytes(),
            scan,
            batch: Vec::new(),
            jobs: Jobs::default(),
            pieces: Vec::new(),
        }
    }

    pub fn finish(mut self) -> Result<Vec<Ranked>> {
        self.start(0).map(|()| self.pieces)
    }

    pub fn add(&mut self, part: Unsorted) -> Result<()> {
        // Each lookup is a job of its own, however little it finds.
        let is_lookup = self.scan.keys.is_some() && !part.unit.0.footer.groups.is_empty();
        let bytes = if is_lookup { SORT_BYTES } else { part.bytes() };
        if bytes >= self.room || self.batch.last().is_some_and(|last| last.rank.abs_diff(part.rank) != 1) {
            self.start(parallel::depth())?;
        }
        self.room = self.room.saturating_sub(bytes);
        self.batch.push(part);
        Ok(())
    }

    /// Starts on the batch so far, and waits until at most `running` are unfinished.
    fn start(&mut self, running: usize) -> Result<()> {
        let (mut batch, scan, spool) = (std::mem::take(&mut self.batch), self.scan.clone(), self.spool.clone());
        batch.sort_by_key(|part| part.rank);
        if let Some(rank) = batch.first().map(|first| first.rank) {
            self.jobs.spawn(move || Ok((rank, spool.add(&scan.sort(&batch)?)?)));
        }
        while let Some(sorted) = self.jobs.next_beyond(running)? {
            self.pieces.push(sorted);
        }
        self.room = self.scan.sort_bytes();
        Ok(())
    }
}

impl Unsorted {
    /// What it adds to a batch. Skipping rows takes time too, which must be spread over the cores.
    fn bytes(&self) -> u64 {
        let whole = whole_bytes(&self.unit);
        self.rows
            .as_ref()
            .map_or(whole, |rows| (whole * rows.count_set_bits() as u64 / rows.len() as u64).max(whole / 4))
    }
}

impl Scan {
    fn sort_bytes(&self) -> u64 {
        (self.budget_bytes as u64 / 4).clamp(SORT_BYTES / 16, SORT_BYTES)
    }

    fn sort(&self, parts: &[Unsorted]) -> Result<RecordBatch> {
        let window =
            Window::of(parts.iter().map(|part| self.read(&part.unit, part.rows.clone())).collect::<Result<_>>()?);
        let is_present =
            |field: &&Arc<Field>| window.blocks.iter().any(|block| block.batch.column_by_name(field.name()).is_some());
        let schema = Arc::new(Schema::new(self.schema.fields().iter().filter(is_present).cloned().collect::<Vec<_>>()));
        if !self.winners_only {
            return window.all(&schema);
        }
        let changes = window.changes()?;
        let mut places = Vec::new();
        for versions in window.keys() {
            match changes.winner(versions, None) {
                Some(winner) if changes.marks(winner).is_none() => places.push(winner.place()),
                _ => places.extend(versions.iter().map(|entry| entry.place())),
            }
        }
        window.gather(&schema, &places)
    }
}
