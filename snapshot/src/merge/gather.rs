//! Copies chosen rows out of several blocks, a column at a time.
//!
//! This is the largest cost of a merge. Arrow's `interleave` takes longer here: it copies
//! each short text with a call, and looks up every row's validity, though most nulls are in deletes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, BooleanBufferBuilder, PrimitiveArray, StringArray,
    downcast_primitive, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{concat, interleave};
use arrow::datatypes::{DataType, Field};
use lakewind_lake::{Error, Result};

use super::piece::Block;

/// A block, and a row in it.
pub(crate) type Place = (u32, u32);

/// Texts up to this long are copied as one fixed-size move.
const SHORT_TEXT: usize = 32;
/// Stretches of this many rows on average are copied whole.
const LONG_STRETCH: usize = 256;

pub(crate) struct Gather<'a> {
    blocks: &'a [Arc<Block>],
    places: &'a [Place],
    /// For each block, the rows that are taken.
    taken: Vec<BooleanBuffer>,
    /// The same places as stretches of neighbouring rows, if those are long.
    stretches: Option<Vec<&'a [Place]>>,
}

impl<'a> Gather<'a> {
    pub fn new(blocks: &'a [Arc<Block>], places: &'a [Place]) -> Self {
        let blank = |block: &Arc<Block>| {
            let mut bits = BooleanBufferBuilder::new(block.batch.num_rows());
            bits.append_n(block.batch.num_rows(), false);
            bits
        };
        let mut taken: Vec<_> = blocks.iter().map(blank).collect();
        places.iter().for_each(|&(block, row)| taken[block as usize].set_bit(row as usize, true));
        let most = places.len() / LONG_STRETCH;
        let stretches: Vec<_> = places.chunk_by(|a, b| (a.0, a.1 + 1) == *b).take(most + 1).collect();
        let taken = taken.iter_mut().map(BooleanBufferBuilder::finish).collect();
        Self { blocks, places, taken, stretches: (stretches.len() <= most).then_some(stretches) }
    }

    /// One stored column, which is null in blocks that lack it.
    pub fn column(&self, field: &Field) -> Result<ArrayRef> {
        let found: Vec<_> = self.blocks.iter().map(|block| block.batch.column_by_name(field.name())).collect();
        if self.places.is_empty() || found.iter().flatten().all(|array| array.null_count() == array.len()) {
            return Ok(new_null_array(field.data_type(), self.places.len()));
        }
        let lacking = self.taken.iter().zip(&found).filter(|(_, array)| array.is_none()).map(|(taken, _)| taken.len());
        let all_null = new_null_array(field.data_type(), lacking.max().unwrap_or(0));
        let arrays: Vec<&dyn Array> = found.iter().map(|array| array.unwrap_or(&all_null).as_ref()).collect();
        if let Some(stretches) = &self.stretches {
            let slice = |rows: &&[Place]| arrays[rows[0].0 as usize].slice(rows[0].1 as usize, rows.len());
            let slices: Vec<_> = stretches.iter().map(slice).collect();
            return Ok(concat(&slices.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
        }
        macro_rules! primitive {
            ($kind:ty) => {
                self.primitives::<$kind>(&arrays)
            };
        }
        Ok(downcast_primitive! {
            field.data_type() => (primitive),
            DataType::Utf8 => self.texts(&arrays)?,
            DataType::Boolean => {
                let values: Vec<_> = arrays.iter().map(|array| Some(array.as_boolean().values())).collect();
                Arc::new(BooleanArray::new(self.bits(&values), self.nulls(&arrays)))
            }
            _ => interleave(&arrays, &self.places.iter().map(|&(block, row)| (block as usize, row as usize)).collect::<Vec<_>>())?,
        })
    }

    /// A source that is `None` has all its bits set.
    fn bits(&self, sources: &[Option<&BooleanBuffer>]) -> BooleanBuffer {
        BooleanBuffer::collect_bool(self.places.len(), |index| {
            let (block, row) = self.places[index];
            sources[block as usize].is_none_or(|bits| bits.value(row as usize))
        })
    }

    fn nulls(&self, arrays: &[&dyn Array]) -> Option<NullBuffer> {
        let validity: Vec<_> = arrays.iter().map(|array| array.nulls().map(NullBuffer::inner)).collect();
        let takes_a_null = |(valid, taken): (&Option<&BooleanBuffer>, &BooleanBuffer)| {
            valid.is_some_and(|valid| {
                taken
                    .bit_chunks()
                    .iter_padded()
                    .zip(valid.bit_chunks().iter_padded())
                    .any(|(taken, valid)| taken & !valid != 0)
            })
        };
        validity.iter().zip(&self.taken).any(takes_a_null).then(|| NullBuffer::new(self.bits(&validity)))
    }

    fn primitives<T: ArrowPrimitiveType>(&self, arrays: &[&dyn Array]) -> ArrayRef {
        let sources: Vec<&[T::Native]> =
            arrays.iter().map(|array| array.as_primitive::<T>().values().as_ref()).collect();
        let values: Vec<_> = self.places.iter().map(|&(block, row)| sources[block as usize][row as usize]).collect();
        Arc::new(
            PrimitiveArray::<T>::new(values.into(), self.nulls(arrays)).with_data_type(arrays[0].data_type().clone()),
        )
    }

    fn texts(&self, arrays: &[&dyn Array]) -> Result<ArrayRef> {
        let sources: Vec<_> = arrays
            .iter()
            .map(|array| array.as_string::<i32>())
            .map(|texts| (texts.value_offsets(), texts.value_data()))
            .collect();
        // Measuring comes first, in a short loop whose waits for memory overlap.
        let (mut starts, mut length) = (vec![0; self.places.len()], 0);
        let ends = self.places.iter().zip(&mut starts).map(|(&(block, row), start)| {
            let bounds = &sources[block as usize].0[row as usize..row as usize + 2];
            (*start, length) = (bounds[0], length + (bounds[1] - bounds[0]) as usize);
            length as i32
        });
        let offsets: Vec<_> = std::iter::once(0).chain(ends).collect();
        if i32::try_from(length).is_err() {
            return Err(Error::Failed("the versions of a few keys hold over 2 GiB of text in one column".into()));
        }
        let mut values: Vec<u8> = Vec::with_capacity(length + SHORT_TEXT);
        let room = values.spare_capacity_mut();
        for ((&(block, _), &start), &[at, end]) in self.places.iter().zip(&starts).zip(offsets.array_windows()) {
            let (source, room, length) =
                (&sources[block as usize].1[start as usize..], &mut room[at as usize..], (end - at) as usize);
            if let Some(padded) = source.first_chunk::<SHORT_TEXT>() {
                room[..SHORT_TEXT].write_copy_of_slice(padded);
            }
            if length > SHORT_TEXT || source.len() < SHORT_TEXT {
                room[..length].write_copy_of_slice(&source[..length]);
            }
        }
        // SAFETY: the loop has written the bytes between each two offsets, which run from 0 to `length`.
        unsafe { values.set_len(length) };
        // SAFETY: the offsets rise from 0 to the length of `values`, there is one more of them than of
        // validity bits, and between any two lies one whole value of a valid string array.
        Ok(Arc::new(unsafe {
            StringArray::new_unchecked(OffsetBuffer::new_unchecked(offsets.into()), values.into(), self.nulls(arrays))
        }))
    }
}
