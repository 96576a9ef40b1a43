//! Keys as bytes that sort as the keys do. Sorted files record such bytes, so the encoding is part of the stored form.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Int64Type};
use lakewind_lake::{Result, text};

pub(crate) enum Keys {
    /// One integer column, with the sign bit flipped.
    Integers(Vec<u64>),
    Bytes {
        ends: Vec<usize>,
        bytes: Vec<u8>,
    },
}

/// One column of a key.
enum Part<'a> {
    Integers(&'a [i64]),
    Decimals(&'a [i128]),
    Texts(&'a StringArray),
}

impl<'a> Part<'a> {
    fn of(column: &'a ArrayRef) -> Self {
        match column.data_type() {
            DataType::Int64 => Self::Integers(column.as_primitive::<Int64Type>().values()),
            DataType::Decimal128(..) => Self::Decimals(column.as_primitive::<Decimal128Type>().values()),
            _ => Self::Texts(column.as_string()),
        }
    }

    fn add_lengths(&self, nulls: Option<&NullBuffer>, lengths: &mut [usize]) {
        match self {
            Self::Integers(_) => advance(nulls, lengths, |_, _| 8),
            Self::Decimals(_) => advance(nulls, lengths, |_, _| 16),
            Self::Texts(texts) => advance(nulls, lengths, |row, _| texts.value_length(row) as usize + 1),
        }
    }

    fn write(&self, nulls: Option<&NullBuffer>, ends: &mut [usize], bytes: &mut [u8]) {
        let mut put = |at: usize, own: &[u8]| {
            bytes[at..at + own.len()].copy_from_slice(own);
            own.len()
        };
        match self {
            Self::Integers(values) => advance(nulls, ends, |row, at| put(at, &(values[row] ^ i64::MIN).to_be_bytes())),
            Self::Decimals(values) => advance(nulls, ends, |row, at| put(at, &(values[row] ^ i128::MIN).to_be_bytes())),
            Self::Texts(texts) => {
                // No byte of UTF-8 is 255, so adding one to each frees zero to end the text.
                let (offsets, start) = (texts.value_offsets(), texts.value_offsets()[0]);
                let own = &texts.value_data()[start as usize..offsets[texts.len()] as usize];
                let raised: Vec<_> = own.iter().map(|byte| byte.wrapping_add(1)).collect();
                advance(nulls, ends, |row, at| {
                    put(at, &raised[(offsets[row] - start) as usize..(offsets[row + 1] - start) as usize]) + 1
                })
            }
        }
    }
}

/// Moves on the place of each row that has a value, by what `step` makes of the row and its place.
#[inline(always)]
fn advance(nulls: Option<&NullBuffer>, places: &mut [usize], mut step: impl FnMut(usize, usize) -> usize) {
    for (row, place) in places.iter_mut().enumerate().filter(|(row, _)| nulls.is_none_or(|nulls| nulls.is_valid(*row)))
    {
        *place += step(row, *place);
    }
}

/// Integers, decimals or texts.
fn sortable(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match column.data_type() {
        kind if kind.is_temporal() || kind.is_integer() => cast(column, &DataType::Int64)?,
        DataType::Decimal128(..) | DataType::Utf8 => column.clone(),
        _ => Arc::new(StringArray::from(text::each_spelled(column, &text::plain(column)?))),
    })
}

impl Keys {
    /// With `marks_nulls`, a byte before each value says whether there is one.
    pub fn encode<'a>(columns: impl Iterator<Item = &'a ArrayRef>, rows: usize, marks_nulls: bool) -> Result<Self> {
        let columns: Vec<_> = columns.map(sortable).collect::<Result<_>>()?;
        if let [column] = &columns[..]
            && !marks_nulls
            && let Some(integers) = column.as_primitive_opt::<Int64Type>()
        {
            let flipped = |value: i64| value.cast_unsigned() ^ (1 << 63);
            return Ok(Self::Integers(match integers.null_count() {
                0 => integers.values().iter().map(|&value| flipped(value)).collect(),
                _ => integers.iter().map(|value| value.map_or(0, flipped)).collect(),
            }));
        }
        // Each row's length, then its start, and once it is written its end.
        let mut ends = vec![if marks_nulls { columns.len() } else { 0 }; rows + 1];
        ends[0] = 0;
        let places = &mut ends[1..];
        columns.iter().for_each(|column| Part::of(column).add_lengths(column.nulls(), places));
        let mut bytes = vec![0; places.iter_mut().fold(0, |start, place| start + std::mem::replace(place, start))];
        for column in &columns {
            if marks_nulls {
                advance(None, places, |row, at| {
                    bytes[at] = column.is_valid(row).into();
                    1
                });
            }
            Part::of(column).write(column.nulls(), places, &mut bytes);
        }
        Ok(Self::Bytes { ends, bytes })
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Integers(keys) => keys.len(),
            Self::Bytes { ends, .. } => ends.len() - 1,
        }
    }

    pub fn held_bytes(&self) -> usize {
        8 * self.len() + if let Self::Bytes { bytes, .. } = self { bytes.len() } else { 0 }
    }

    pub fn are_rising(&self) -> bool {
        match self {
            Self::Integers(keys) => keys.is_sorted(),
            Self::Bytes { .. } => (0..self.len()).map(|row| self.bytes(row)).is_sorted(),
        }
    }

    /// Empty for integers, whose prefix is all of them.
    #[inline]
    pub fn bytes(&self, row: usize) -> &[u8] {
        match self {
            Self::Integers(_) => &[],
            Self::Bytes { ends, bytes } => &bytes[ends[row]..ends[row + 1]],
        }
    }

    /// Eight bytes of the key from `skip` on, which settle most comparisons.
    #[inline]
    pub fn prefix(&self, row: usize, skip: usize) -> u64 {
        if let Self::Integers(keys) = self {
            return keys[row];
        }
        let rest = &self.bytes(row)[skip..];
        u64::from_be_bytes(
            rest.first_chunk()
                .copied()
                .unwrap_or_else(|| std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0))),
        )
    }

    pub fn to_bound(&self, row: usize) -> Vec<u8> {
        match self {
            Self::Integers(keys) => keys[row].to_be_bytes().into(),
            Self::Bytes { .. } => self.bytes(row).into(),
        }
    }

    /// How many of these keys, which must be sorted, are at or below `bound`.
    pub fn count_through(&self, bound: &[u8]) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.to_bound(middle).as_slice() <= bound { low = middle + 1 } else { high = middle }
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{BooleanArray, Decimal128Array, Int32Array};

    use super::*;

    #[test]
    fn keys_have_the_bytes_that_sorted_files_record() {
        let columns: [ArrayRef; 4] = [
            Arc::new(StringArray::from(vec![Some("skipped"), Some("ab"), None]).slice(1, 2)),
            Arc::new(Int32Array::from(vec![-1, 2])),
            Arc::new(BooleanArray::from(vec![Some(true), None])),
            Arc::new(Decimal128Array::from(vec![Some(1), None])),
        ];
        let (minus_one, two) = (b"\x7f\xff\xff\xff\xff\xff\xff\xff", b"\x80\0\0\0\0\0\0\x02");
        let one = b"\x80\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01";
        let plain = Keys::encode(columns.iter(), 2, false).unwrap();
        assert_eq!(plain.bytes(0), [&b"bc\0"[..], minus_one, b"usvf\0", one].concat());
        assert_eq!(plain.bytes(1), two);
        let marked = Keys::encode(columns.iter(), 2, true).unwrap();
        assert_eq!(marked.bytes(1), [&[0, 1][..], two, &[0, 0]].concat());
    }
}
