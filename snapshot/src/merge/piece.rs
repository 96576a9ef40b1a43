//! Sorted rows that are loaded once, by whichever window needs them first.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lakewind_lake::{Result, Seq};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::keys::Keys;
use super::order::KeyOrder;

/// The Parquet property of a sorted file that holds its [`GroupSummary`] list.
pub const GROUPS_PROPERTY: &str = "lakewind.groups";

/// The key range and size of sorted rows.
#[derive(Clone, Deserialize, Serialize)]
pub struct GroupSummary {
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub(crate) first: Vec<u8>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub(crate) last: Vec<u8>,
    pub(crate) decoded_bytes: usize,
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}

impl GroupSummary {
    /// Of a batch that is in `order` and not empty.
    pub fn of(batch: &RecordBatch, order: &KeyOrder) -> Result<Self> {
        let key_at = |row| order.keys(&batch.slice(row, 1)).map(|keys| keys.to_bound(0));
        Ok(Self {
            first: key_at(0)?,
            last: key_at(batch.num_rows() - 1)?,
            decoded_bytes: lakewind_lake::columnar::decoded_bytes(batch),
        })
    }
}

/// Rows in memory, with their keys.
pub(crate) struct Block {
    pub batch: RecordBatch,
    pub keys: Keys,
    /// The rows that count, if not all do.
    pub kept: Option<BooleanBuffer>,
    /// Set on live rows of a base that every other input outranks. Their own order columns are
    /// not read, and all of them stand at this place.
    pub settled_at: Option<Seq>,
    /// Where two states are compared, whether this is of the later one.
    pub is_later: bool,
}

impl Block {
    pub fn new(batch: RecordBatch, order: &KeyOrder) -> Result<Self> {
        Ok(Self { keys: order.keys(&batch)?, batch, kept: None, settled_at: None, is_later: false })
    }

    pub fn kept_rows(&self) -> impl Iterator<Item = usize> {
        (0..self.batch.num_rows()).filter(|&row| self.kept.as_ref().is_none_or(|kept| kept.value(row)))
    }
}

pub(crate) struct Piece {
    pub summary: GroupSummary,
    load: Box<dyn Fn() -> Result<Block> + Send + Sync>,
    /// Starts fetching its bytes, where they are far away.
    pub fetch_ahead: Option<Box<dyn Fn() + Send + Sync>>,
    claimed: AtomicBool,
    block: OnceLock<Result<Arc<Block>>>,
}

impl Piece {
    pub fn new(summary: GroupSummary, load: impl Fn() -> Result<Block> + Send + Sync + 'static) -> Self {
        Self {
            summary,
            load: Box::new(load),
            fetch_ahead: None,
            claimed: AtomicBool::new(false),
            block: OnceLock::new(),
        }
    }

    /// The piece as part of the later of two states. With `settled_at`, it needs no order columns.
    pub fn into_later(self, settled_at: Option<Seq>) -> Self {
        let Self { summary, load, fetch_ahead, .. } = self;
        let later = move |block: Block| Block { is_later: true, settled_at: settled_at.or(block.settled_at), ..block };
        Self { fetch_ahead, ..Self::new(summary, move || load().map(later)) }
    }

    pub fn fetch_ahead(&self) {
        self.fetch_ahead.iter().filter(|_| !self.claimed.load(Ordering::Relaxed)).for_each(|start| start());
    }

    /// Says whether the caller is the first to want this piece.
    pub fn claim(&self) -> bool {
        !self.claimed.swap(true, Ordering::Relaxed)
    }

    pub fn block(&self) -> Result<Arc<Block>> {
        self.block.get_or_init(|| (self.load)().map(Arc::new)).clone()
    }
}
