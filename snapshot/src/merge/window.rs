use std::ops::Range;
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, SchemaRef};
use lakewind_lake::Result;
use lakewind_lake::columnar::batch_of;

use super::gather::{Gather, Place};
use super::keys::Keys;
use super::piece::{Block, Piece};

/// A window closes at the first piece boundary past this much input.
const WINDOW_BYTES: usize = 8 << 20;
/// A store that is far away is asked for a piece this many windows before it is needed.
const WINDOWS_AHEAD: usize = 16;
const MANY_ALIKE: usize = 16;

/// One row of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    prefix: u64,
    pub block: u32,
    pub row: u32,
}

impl Entry {
    #[inline]
    pub fn place(self) -> Place {
        (self.block, self.row)
    }
}

/// The keys above `after`, up to `through`, and the pieces that may hold them.
pub struct WindowPlan {
    after: Option<Vec<u8>>,
    through: Vec<u8>,
    pieces: Vec<Arc<Piece>>,
    /// The pieces that a later window is the first to need.
    ahead: Vec<Weak<Piece>>,
}

impl WindowPlan {
    /// Cuts pieces into windows in key order. A piece is freed with the last window that needs it.
    pub(crate) fn cut(pieces: Vec<Piece>) -> Vec<Self> {
        let mut by_last: Vec<_> = pieces.iter().map(|piece| &piece.summary).collect();
        by_last.sort_by_key(|summary| &summary.last);
        let mut bounds: Vec<Vec<u8>> = Vec::new();
        let mut bytes = 0;
        for (index, summary) in by_last.iter().enumerate() {
            bytes += summary.decoded_bytes;
            if bytes >= WINDOW_BYTES || index + 1 == by_last.len() {
                bounds.push(summary.last.clone());
                bytes = 0;
            }
        }
        bounds.dedup();
        let plan = |index: usize| Self {
            after: index.checked_sub(1).map(|before| bounds[before].clone()),
            through: bounds[index].clone(),
            pieces: Vec::new(),
            ahead: Vec::new(),
        };
        let mut plans: Vec<_> = (0..bounds.len()).map(plan).collect();
        for piece in pieces.into_iter().map(Arc::new) {
            let [first, last] =
                [&piece.summary.first, &piece.summary.last].map(|key| bounds.partition_point(|bound| bound < key));
            plans[first.saturating_sub(WINDOWS_AHEAD)].ahead.push(Arc::downgrade(&piece));
            plans[first..=last].iter_mut().for_each(|plan| plan.pieces.push(piece.clone()));
        }
        plans
    }

    pub fn load(self) -> Result<Window> {
        self.ahead.iter().filter_map(Weak::upgrade).for_each(|piece| piece.fetch_ahead());
        // Neighbouring windows share pieces: load those that nobody is loading before waiting for the rest.
        self.pieces.iter().filter(|piece| piece.claim()).try_for_each(|piece| piece.block().map(drop))?;
        let in_range = |block: Arc<Block>| {
            let start = self.after.as_ref().map_or(0, |after| block.keys.count_through(after));
            (start..block.keys.count_through(&self.through), block)
        };
        Ok(Window::sorted(self.pieces.iter().map(|piece| piece.block().map(in_range)).collect::<Result<_>>()?))
    }
}

/// Makes some of an answer's rows, on any thread.
pub(crate) type Job<T> = Box<dyn FnOnce() -> Result<T> + Send>;

pub(crate) fn for_windows<T>(
    windows: Vec<WindowPlan>,
    rows: impl Fn(&Window) -> Result<T> + Send + Sync + 'static,
) -> Vec<Job<T>> {
    let rows = Arc::new(rows);
    let job = |plan: WindowPlan| {
        let rows = rows.clone();
        Box::new(move || rows(&plan.load()?)) as Job<T>
    };
    windows.into_iter().map(job).collect()
}

/// Rows in key order. A key's rows keep the order of their inputs.
pub struct Window {
    pub(crate) blocks: Vec<Arc<Block>>,
    pub(crate) entries: Vec<Entry>,
    prefix_is_key: bool,
}

impl Window {
    /// Of whole blocks, in any order.
    pub(crate) fn of(blocks: Vec<Block>) -> Self {
        Self::sorted(blocks.into_iter().map(|block| (0..block.keys.len(), Arc::new(block))).collect())
    }

    fn sorted(parts: Vec<(Range<usize>, Arc<Block>)>) -> Self {
        let prefix_is_key = parts.iter().all(|(_, block)| matches!(block.keys, Keys::Integers(_)));
        let skip = if prefix_is_key {
            0
        } else {
            shared_bytes(parts.iter().flat_map(|(rows, block)| rows.clone().map(|row| block.keys.bytes(row))))
        };
        let mut entries = Vec::with_capacity(parts.iter().map(|(rows, _)| rows.len()).sum());
        for (index, (rows, block)) in parts.iter().enumerate() {
            let entry =
                |row: usize| Entry { prefix: block.keys.prefix(row, skip), block: index as u32, row: row as u32 };
            match &block.kept {
                None => entries.extend(rows.clone().map(entry)),
                Some(kept) => {
                    entries.extend(kept.slice(rows.start, rows.len()).set_indices().map(|row| entry(rows.start + row)))
                }
            }
        }
        // The sort is stable, and finds the sorted runs by itself.
        entries.sort_by_key(|entry| entry.prefix);
        let blocks: Vec<_> = parts.into_iter().map(|(_, block)| block).collect();
        if !prefix_is_key {
            let keys = |entry: &Entry| &blocks[entry.block as usize].keys;
            let bytes = |entry: &Entry| keys(entry).bytes(entry.row as usize);
            let same_prefix = |a: &Entry, b: &Entry| a.prefix == b.prefix;
            for alike in entries.chunk_by_mut(same_prefix) {
                // The first column of a composite key often has few values.
                if alike.len() > MANY_ALIKE {
                    let skip = shared_bytes(alike.iter().map(bytes));
                    alike.iter_mut().for_each(|entry| entry.prefix = keys(entry).prefix(entry.row as usize, skip));
                    alike.sort_by_key(|entry| entry.prefix);
                }
                alike.chunk_by_mut(same_prefix).for_each(|tied| tied.sort_by_key(bytes));
            }
        }
        Self { blocks, entries, prefix_is_key }
    }

    /// Each key's versions.
    #[inline]
    pub(crate) fn keys(&self) -> impl Iterator<Item = &[Entry]> {
        let bytes = |entry: &Entry| self.blocks[entry.block as usize].keys.bytes(entry.row as usize);
        self.entries.chunk_by(move |a, b| a.prefix == b.prefix && (self.prefix_is_key || bytes(a) == bytes(b)))
    }

    /// Whether the rows are those of one block, which were in order already.
    pub(crate) fn is_as_read(&self) -> bool {
        self.blocks.len() == 1 && self.entries.iter().enumerate().all(|(index, entry)| entry.row as usize == index)
    }

    /// Every row, in key order.
    pub fn all(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        self.gather(schema, &self.entries.iter().map(|entry| entry.place()).collect::<Vec<_>>())
    }

    pub(crate) fn gather(&self, schema: &SchemaRef, places: &[Place]) -> Result<RecordBatch> {
        self.gather_except(schema, places, |_| None)
    }

    /// `elsewhere` gives other places for some of the columns.
    pub(crate) fn gather_except(
        &self,
        schema: &SchemaRef,
        places: &[Place],
        elsewhere: impl Fn(&Field) -> Option<Vec<Place>>,
    ) -> Result<RecordBatch> {
        let usual = Gather::new(&self.blocks, places);
        let column = |field: &FieldRef| {
            elsewhere(field)
                .map_or_else(|| usual.column(field), |places| Gather::new(&self.blocks, &places).column(field))
        };
        let columns = schema.fields().iter().map(column).collect::<Result<_>>()?;
        batch_of(schema.clone(), columns, places.len())
    }
}

/// How many leading bytes all the keys have in common.
fn shared_bytes<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> usize {
    let first = keys.next().unwrap_or_default();
    keys.fold(first.len(), |shared, key| {
        if key.starts_with(&first[..shared]) {
            shared
        } else {
            first.iter().zip(key).take_while(|(a, b)| a == b).count()
        }
    })
}
