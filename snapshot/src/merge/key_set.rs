//! The few keys that a read is narrowed to.

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use lakewind_lake::Result;

use super::keys::Keys;
use super::order::KeyOrder;
use super::piece::GroupSummary;

/// With more keys than this, merging everything is about as quick as looking them up.
pub const MAX_LOOKED_UP: usize = 200_000;

/// Encoded keys, sorted.
pub(crate) struct KeySet(Vec<Vec<u8>>);

impl KeySet {
    pub fn new(mut keys: Vec<Vec<u8>>) -> Self {
        keys.sort_unstable();
        keys.dedup();
        Self(keys)
    }

    /// From the key's columns, as an answer has them.
    pub fn of(order: &KeyOrder, columns: &[ArrayRef]) -> Result<Self> {
        let fitted =
            columns.iter().zip(order.columns().fields()).map(|(values, field)| cast(values, field.data_type()));
        let keys = order.encode(fitted.collect::<Result<Vec<_>, _>>()?.iter(), columns[0].len())?;
        Ok(Self::new((0..keys.len()).map(|row| keys.to_bound(row)).collect()))
    }

    fn between(&self, first: &[u8], last: &[u8]) -> &[Vec<u8>] {
        let rest = &self.0[self.0.partition_point(|key| key.as_slice() < first)..];
        &rest[..rest.partition_point(|key| key.as_slice() <= last)]
    }

    pub fn meets(&self, group: &GroupSummary) -> bool {
        !self.between(&group.first, &group.last).is_empty()
    }

    /// Which of `keys` are in the set.
    pub fn holds(&self, keys: &Keys) -> BooleanBuffer {
        match keys {
            Keys::Integers(keys) => {
                let [first, last] = [keys.iter().min(), keys.iter().max()].map(|key| key.unwrap_or(&0).to_be_bytes());
                let own = self.between(&first, &last).iter().filter_map(|key| key.first_chunk());
                let own: Vec<_> = own.map(|key| u64::from_be_bytes(*key)).collect();
                BooleanBuffer::collect_bool(keys.len(), |row| own.binary_search(&keys[row]).is_ok())
            }
            Keys::Bytes { .. } => BooleanBuffer::collect_bool(keys.len(), |row| {
                self.0.binary_search_by(|key| key.as_slice().cmp(keys.bytes(row))).is_ok()
            }),
        }
    }
}
