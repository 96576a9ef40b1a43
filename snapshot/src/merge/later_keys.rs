//! The keys of later files, by which most losing changes are dropped before their values are read.

use std::hash::BuildHasher;

use arrow::array::Array;
use arrow::buffer::BooleanBuffer;
use hashbrown::hash_map::Entry;
use hashbrown::{DefaultHashBuilder, HashMap};
use lakewind_lake::change::UNCHANGED;
use lakewind_lake::{ChangeFacts, Seq};

use super::keys::Keys;
use super::piece::Block;

/// What an entry takes beside a key's bytes, in a table that is being doubled.
const ENTRY_BYTES: usize = 48;

#[derive(Default)]
struct Known {
    /// A bit for each integer, so that keys which are close together stay in the processor's cache.
    integers: HashMap<u64, u64>,
    /// By hash, where each other key's bytes start. No key begins with another.
    others: HashMap<u64, usize>,
    bytes: Vec<u8>,
    hasher: DefaultHashBuilder,
}

impl Known {
    fn lacks(&self, keys: &Keys) -> BooleanBuffer {
        if let Keys::Integers(keys) = keys {
            let has = |key: u64| self.integers.get(&(key / 64)).is_some_and(|bits| bits >> (key % 64) & 1 == 1);
            return BooleanBuffer::collect_bool(keys.len(), |row| !has(keys[row]));
        }
        // Each step is a short loop of its own, in which the waits for memory overlap.
        let hashes: Vec<_> = (0..keys.len()).map(|row| self.hasher.hash_one(keys.bytes(row))).collect();
        let starts: Vec<_> = hashes.iter().map(|hash| self.others.get(hash).copied()).collect();
        // Only brings the keys into the cache.
        std::hint::black_box(
            starts.iter().fold(0, |seen, start| seen | self.bytes.get(start.unwrap_or(0)).unwrap_or(&0)),
        );
        let is_there = |row: usize, start: usize| self.bytes[start..].starts_with(keys.bytes(row));
        BooleanBuffer::collect_bool(keys.len(), |row| !starts[row].is_some_and(|start| is_there(row, start)))
    }

    /// A key with another's hash stays unknown, which only costs time.
    #[inline]
    fn add(&mut self, keys: &Keys, row: usize) {
        if let Keys::Integers(keys) = keys {
            *self.integers.entry(keys[row] / 64).or_default() |= 1 << (keys[row] % 64);
        } else if let Entry::Vacant(new) = self.others.entry(self.hasher.hash_one(keys.bytes(row))) {
            new.insert(self.bytes.len());
            self.bytes.extend_from_slice(keys.bytes(row));
        }
    }
}

/// Keys that only count for files which lie wholly below `floor`.
struct Waiting {
    floor: Seq,
    keys: Keys,
    rows: BooleanBuffer,
}

pub(super) struct LaterKeys {
    known: Known,
    waiting: Vec<Waiting>,
    budget_bytes: usize,
}

impl LaterKeys {
    pub fn new(budget_bytes: usize) -> Self {
        Self { known: Known::default(), waiting: Vec::new(), budget_bytes }
    }

    /// The rows of a block that no block before it outranks. Files must come by their last places, falling.
    pub fn sift(&mut self, block: &Block, facts: &ChangeFacts) -> BooleanBuffer {
        for Waiting { keys, rows, .. } in self.waiting.extract_if(.., |waiting| waiting.floor > facts.max_seq) {
            rows.set_indices().for_each(|row| self.known.add(&keys, row));
        }
        let new = self.known.lacks(&block.keys);
        block.kept.as_ref().map_or(new.clone(), |kept| kept & &new)
    }

    /// Lets a block's sifted `rows` outrank those of earlier files, as far as there is room.
    pub fn add(&mut self, block: Block, rows: &BooleanBuffer, facts: &ChangeFacts) {
        let Known { integers, others, bytes, .. } = &self.known;
        let waiting: usize = self.waiting.iter().map(|waiting| waiting.keys.held_bytes()).sum();
        if (integers.len() + others.len()) * ENTRY_BYTES + bytes.len() + waiting < self.budget_bytes {
            // A change that leaves a value unchanged needs the ones before it.
            let marks = block.batch.column_by_name(UNCHANGED);
            let rows = marks.map_or(rows.clone(), |marks| {
                rows & &BooleanBuffer::collect_bool(rows.len(), |row| marks.is_null(row))
            });
            self.waiting.push(Waiting { floor: facts.min_seq, keys: block.keys, rows });
        }
    }
}
