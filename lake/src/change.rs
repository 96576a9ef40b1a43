//! What a change is, how changes are ordered, and the log columns that say so.

use std::sync::Arc;

use arrow::array::{ArrayRef, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::SourceTime;

pub const OP: &str = "_op";
pub const TS: &str = "_ts";
pub const SEQ: [&str; 4] = ["_seq0", "_seq1", "_seq2", "_seq3"];
pub const SOURCE_TS: &str = "_source_ts";
pub const ORIGIN: &str = "_origin";
pub const PARTITION: &str = "_partition";
pub const OFFSET: &str = "_offset";
/// Null until compaction moves the row out of the file that its commit added.
pub const ARRIVAL: &str = "_arrival";
/// A JSON list of the columns that the source sent as unchanged.
pub const UNCHANGED: &str = "_unchanged";
/// The time of the load that has overruled a change, which then counts only for earlier times.
pub const SUPERSEDED: &str = "_superseded";
pub const DATE: &str = "_date";

const NEW_IMAGE: i64 = 1 << 32;
const TOLD_APART: i64 = 1 << 31;
const MAX_ROW: u32 = (1 << 30) - 1;

pub fn instant_type() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

pub fn repeated_instant(time: SourceTime, rows: usize) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_value(time.0, rows).with_data_type(instant_type()))
}

/// The columns that every log has beside the table's own, less the partition column.
pub fn system_fields() -> Vec<Field> {
    let mut fields = vec![Field::new(OP, DataType::Utf8, false), Field::new(TS, instant_type(), false)];
    fields.extend(SEQ.map(|name| Field::new(name, DataType::Int64, false)));
    fields.extend([
        Field::new(SOURCE_TS, instant_type(), true),
        Field::new(ORIGIN, DataType::Utf8, true),
        Field::new(PARTITION, DataType::Int32, true),
        Field::new(OFFSET, DataType::Int64, true),
        Field::new(ARRIVAL, DataType::Int64, true),
        Field::new(UNCHANGED, DataType::Utf8, true),
        Field::new(SUPERSEDED, instant_type(), true),
    ]);
    fields
}

/// The named columns of the log itself.
pub fn system_named(names: &[&str]) -> impl Iterator<Item = Field> {
    system_fields().into_iter().filter(|field| names.contains(&field.name().as_str()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Read,
    Insert,
    Update,
    Delete,
    Truncate,
    /// The old image of an updated row, kept while a table's key is unknown.
    /// Under any key chosen later it acts as a delete, just below its update.
    Before,
}

impl Op {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
            Self::Before => "before",
        }
    }

    #[inline]
    pub fn from_stored(text: &str) -> Self {
        match text.as_bytes().first() {
            Some(b'r') => Self::Read,
            Some(b'i') => Self::Insert,
            Some(b'd') => Self::Delete,
            Some(b't') => Self::Truncate,
            Some(b'b') => Self::Before,
            _ => Self::Update,
        }
    }

    pub fn leaves_a_row(self) -> bool {
        matches!(self, Self::Read | Self::Insert | Self::Update)
    }
}

/// A change's place in the source's log: the epoch (0 for initial reads), two words of
/// position, and the ordinal within that position. No word is negative.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[serde(transparent)]
pub struct Seq(pub [i64; 4]);

impl Seq {
    pub const MAX: Self = Self([i64::MAX; 4]);

    pub const TEXT_BYTES: usize = 59;

    /// Fixed-width hexadecimal, so that the text sorts as the numbers do.
    #[inline]
    pub fn text(self) -> [u8; Self::TEXT_BYTES] {
        let (mut hex, mut text) = (const_hex::Buffer::<32>::new(), [b'-'; Self::TEXT_BYTES]);
        let words = hex.format_slice(self.0.map(i64::to_be_bytes).as_flattened()).as_bytes();
        text[..8].copy_from_slice(&words[8..16]);
        (1..4).for_each(|word| text[17 * word - 8..][..16].copy_from_slice(&words[16 * word..][..16]));
        text
    }

    pub fn epoch(self) -> i64 {
        self.0[0]
    }

    /// The last word for a row of an event. A row's old image comes just before its new one,
    /// and the low bits are left for [`Seq::after`].
    pub fn ordinal(row: u32, new_image: bool) -> i64 {
        (i64::from(row.min(MAX_ROW)) << 33) | (i64::from(new_image) * NEW_IMAGE)
    }

    /// The place of the old image that goes with this new one, in a key change.
    pub fn old_image(self) -> Self {
        let [epoch, major, minor, ordinal] = self.row_place().0;
        Self([epoch, major, minor, ordinal & !NEW_IMAGE])
    }

    /// Tells equal rows of a table with no key apart, where they share a place.
    pub fn told_apart(self, number: u64) -> Self {
        let [epoch, major, minor, ordinal] = self.0;
        Self([epoch, major, minor, ordinal | TOLD_APART | (number as i64 & (TOLD_APART - 1))])
    }

    pub fn is_told_apart(self) -> bool {
        self.0[3] & TOLD_APART != 0
    }

    /// The place without what tells rows apart.
    pub fn row_place(self) -> Self {
        let [epoch, major, minor, ordinal] = self.0;
        Self([epoch, major, minor, if self.is_told_apart() { ordinal & !(NEW_IMAGE - 1) } else { ordinal }])
    }

    /// A place after this one and before any later row, for a change that has no place of its own.
    pub fn after(self, steps: i64) -> Self {
        let [epoch, major, minor, ordinal] = self.0;
        Self([epoch, major, minor, ordinal + steps])
    }
}
