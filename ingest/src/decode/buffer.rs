//! One column's values on their way to Arrow.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use lakewind_lake::columnar::coalesce;
use lakewind_lake::types::element_field;
use lakewind_lake::{ColumnType, Result};

use super::Reason;
use super::number;
use super::value::Value;
use super::wire::{Cell, Wire};
use crate::chunk::CHUNK_BYTES;

enum Data {
    Bool(Vec<bool>),
    Int(Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>),
    Bytes(Vec<i32>, Vec<u8>),
    List(Vec<i32>, Box<Buffer>),
}

/// Values of one type. Rows that are skipped become nulls.
struct Buffer {
    kind: ColumnType,
    data: Data,
    skipped: Vec<Range<usize>>,
    rows: usize,
}

impl Buffer {
    fn new(kind: ColumnType) -> Self {
        let data = match &kind {
            ColumnType::Boolean => Data::Bool(Vec::new()),
            ColumnType::Float32 | ColumnType::Float64 => Data::Float(Vec::new()),
            ColumnType::Decimal(..) => Data::Decimal(Vec::new()),
            ColumnType::Unknown | ColumnType::Text | ColumnType::Binary => Data::Bytes(vec![0], Vec::new()),
            ColumnType::List(element) => Data::List(vec![0], Box::new(Self::new((**element).clone()))),
            _ => Data::Int(Vec::new()),
        };
        Self { kind, data, skipped: Vec::new(), rows: 0 }
    }

    /// Makes room for `times` as many values as it has.
    fn reserve(&mut self, times: usize) {
        fn grow<T>(values: &mut Vec<T>, times: usize) {
            // The rows so far may all be of one large message, and say little of the rest.
            values.reserve_exact((values.len() * times).min(CHUNK_BYTES / size_of::<T>()));
        }
        match &mut self.data {
            Data::Bool(values) => grow(values, times),
            Data::Int(values) => grow(values, times),
            Data::Float(values) => grow(values, times),
            Data::Decimal(values) => grow(values, times),
            Data::Bytes(offsets, bytes) => {
                grow(offsets, times);
                grow(bytes, times);
            }
            Data::List(..) => {}
        }
    }

    #[inline(never)]
    fn pad(&mut self, rows: usize) {
        self.skipped.push(self.rows..rows);
        self.rows = rows;
        match &mut self.data {
            Data::Bool(values) => values.resize(rows, false),
            Data::Int(values) => values.resize(rows, 0),
            Data::Float(values) => values.resize(rows, 0.0),
            Data::Decimal(values) => values.resize(rows, 0),
            Data::Bytes(offsets, _) | Data::List(offsets, _) => offsets.resize(rows + 1, offsets[offsets.len() - 1]),
        }
    }

    #[inline(always)]
    fn start(&mut self, row: usize) -> &mut Data {
        if self.rows < row {
            self.pad(row);
        }
        self.rows += 1;
        &mut self.data
    }

    #[inline(always)]
    fn set(&mut self, row: usize, cell: Cell) {
        match (self.start(row), cell) {
            (Data::Int(values), Cell::Int(value)) => values.push(value),
            (Data::Bytes(offsets, bytes), Cell::Bytes(value) | Cell::Misfit(value)) => {
                bytes.extend_from_slice(value);
                offsets.push(bytes.len() as i32);
            }
            (Data::Bool(values), Cell::Bool(value)) => values.push(value),
            (Data::Float(values), Cell::Float(value)) => values.push(value),
            (Data::Decimal(values), Cell::Decimal(value)) => values.push(value),
            _ => unreachable!("a wire only makes cells of its own column type"),
        }
    }

    /// Sets a list, unless one of its elements does not fit.
    fn set_list(&mut self, row: usize, wire: &Wire, list: Value, scratch: &mut Vec<u8>) -> Result<bool, Reason> {
        let (elements, kind) = (list.elements()?, wire.column_type());
        let present = || elements.iter().enumerate().filter(|(_, element)| !element.is_missing());
        for (_, &element) in present() {
            if kind != ColumnType::Text && matches!(wire.read(&kind, element, scratch)?, Cell::Misfit(_)) {
                return Ok(false);
            }
        }
        if let Data::List(offsets, values) = self.start(row) {
            let first = offsets[offsets.len() - 1] as usize;
            offsets.push((first + elements.len()) as i32);
            for (index, &element) in present() {
                values.set(first + index, wire.read(&kind, element, scratch)?);
            }
        }
        Ok(true)
    }

    fn finish(mut self, rows: usize) -> Result<ArrayRef> {
        if self.rows < rows {
            self.pad(rows);
        }
        let mut nulls = NullBufferBuilder::new(rows);
        for skipped in self.skipped {
            nulls.append_n_non_nulls(skipped.start - nulls.len());
            nulls.append_n_nulls(skipped.len());
        }
        nulls.append_n_non_nulls(rows - nulls.len());
        let nulls = nulls.finish();
        let stored = self.kind.stored_arrow();
        Ok(match (self.data, &stored) {
            (Data::Bool(values), _) => Arc::new(BooleanArray::new(values.into(), nulls)),
            (Data::Int(values), DataType::Int16) => {
                Arc::new(Int16Array::new(values.iter().map(|&value| value as i16).collect(), nulls))
            }
            (Data::Int(values), DataType::Int32) => {
                Arc::new(Int32Array::new(values.iter().map(|&value| value as i32).collect(), nulls))
            }
            (Data::Int(values), DataType::Date32) => {
                Arc::new(Date32Array::new(values.iter().map(|&value| value as i32).collect(), nulls))
            }
            (Data::Int(values), DataType::Int64) => Arc::new(Int64Array::new(values.into(), nulls)),
            (Data::Int(values), _) => {
                Arc::new(TimestampMicrosecondArray::new(values.into(), nulls).with_data_type(stored))
            }
            (Data::Float(values), DataType::Float32) => {
                Arc::new(Float32Array::new(values.iter().map(|&value| value as f32).collect(), nulls))
            }
            (Data::Float(values), _) => Arc::new(Float64Array::new(values.into(), nulls)),
            (Data::Decimal(values), _) => Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(stored)),
            (Data::Bytes(offsets, bytes), DataType::Binary) => {
                Arc::new(BinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)?)
            }
            (Data::Bytes(offsets, bytes), _) => {
                Arc::new(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)?)
            }
            (Data::List(offsets, values), _) => {
                let values = values.finish(offsets[rows] as usize)?;
                Arc::new(ListArray::try_new(
                    element_field(values.data_type().clone()),
                    OffsetBuffer::new(offsets.into()),
                    values,
                    nulls,
                )?)
            }
        })
    }
}

/// A column's values, each kept in the type that holds it exactly. Nearly always there is one.
pub struct ColumnBuilder {
    wire: Wire,
    /// Whether a value of the column's type stands for itself.
    is_plain: bool,
    /// A type that holds all the values so far.
    pub kind: ColumnType,
    buffers: Vec<Buffer>,
}

impl ColumnBuilder {
    pub fn new(wire: Wire) -> Self {
        let kind = wire.column_type();
        let buffers = if wire == Wire::Untyped { Vec::new() } else { vec![Buffer::new(kind.clone())] };
        let is_plain = matches!(wire, Wire::Untyped | Wire::Text | Wire::Boolean | Wire::Int64 | Wire::Float64);
        Self { wire, is_plain, kind, buffers }
    }

    pub fn reserve(&mut self, times: usize) {
        self.buffers.iter_mut().for_each(|buffer| buffer.reserve(times));
    }

    /// Sets a value that needs no conversion and is like the first in the column, as most are, and says whether it was one.
    #[inline(always)]
    pub fn set_plain(&mut self, row: usize, value: &Value) -> bool {
        let Some(buffer) = self.buffers.first_mut().filter(|_| self.is_plain) else { return false };
        match (value, &buffer.kind) {
            (Value::Text(text), ColumnType::Text) => buffer.set(row, Cell::Bytes(text)),
            (Value::Number(digits), ColumnType::Int53 | ColumnType::Int64)
                if let Some(integer) = number::integer(digits).filter(|integer| integer.unsigned_abs() <= 1 << 53) =>
            {
                buffer.set(row, Cell::Int(integer))
            }
            (Value::Number(digits), ColumnType::Float64) if let Some(double) = number::short_decimal(digits) => {
                buffer.set(row, Cell::Float(double))
            }
            (Value::True | Value::False, ColumnType::Boolean) => {
                buffer.set(row, Cell::Bool(matches!(value, Value::True)))
            }
            _ => return false,
        }
        true
    }

    /// Sets a value that is not null, and says whether the column's type has changed.
    #[inline(always)]
    pub fn set(&mut self, row: usize, value: Value, scratch: &mut Vec<u8>) -> Result<bool, Reason> {
        let (kind, cell) = match &self.wire {
            Wire::Untyped => untyped(value, scratch)?,
            Wire::List(element) => match self.buffers[0].set_list(row, element, value, scratch)? {
                true => return Ok(false),
                false => (&ColumnType::Text, Cell::Bytes(value.text(scratch)?)),
            },
            wire => match wire.read(&self.buffers[0].kind, value, scratch)? {
                Cell::Misfit(text) => (&ColumnType::Text, Cell::Bytes(text)),
                cell => {
                    self.buffers[0].set(row, cell);
                    return Ok(false);
                }
            },
        };
        // The types that can come here have no parameters.
        if let Some(buffer) = self
            .buffers
            .first_mut()
            .filter(|buffer| std::mem::discriminant(&buffer.kind) == std::mem::discriminant(kind))
        {
            buffer.set(row, cell);
            return Ok(false);
        }
        Ok(self.set_other(row, kind, cell))
    }

    #[inline(never)]
    fn set_other(&mut self, row: usize, kind: &ColumnType, cell: Cell) -> bool {
        let index =
            self.buffers.iter().position(|buffer| buffer.kind.storage() == kind.storage()).unwrap_or_else(|| {
                self.buffers.push(Buffer::new(kind.clone()));
                self.buffers.len() - 1
            });
        self.buffers[index].set(row, cell);
        let joined = self.kind.join(kind);
        std::mem::replace(&mut self.kind, joined) != self.kind
    }

    /// All the values in the stored form of one type that holds them.
    pub fn finish_joined(self, rows: usize) -> Result<(ColumnType, ArrayRef)> {
        let kind = self.kind.clone();
        let mut joined: Option<ArrayRef> = None;
        for typed in self.finish(rows) {
            let (own, array) = typed?;
            joined = Some(coalesce(joined, own.restore(&array, &kind)?)?);
        }
        let values = joined.unwrap_or_else(|| new_null_array(&kind.stored_arrow(), rows));
        Ok((kind, values))
    }

    pub(crate) fn finish(self, rows: usize) -> impl Iterator<Item = Result<(ColumnType, ArrayRef)>> {
        self.buffers.into_iter().map(move |buffer| Ok((buffer.kind.clone(), buffer.finish(rows)?)))
    }
}

#[inline(always)]
fn untyped<'s>(value: Value<'s>, scratch: &'s mut Vec<u8>) -> Result<(&'static ColumnType, Cell<'s>), Reason> {
    Ok(match value {
        Value::Int(integer) => (&ColumnType::Int64, Cell::Int(integer)),
        Value::True | Value::False => (&ColumnType::Boolean, Cell::Bool(value == Value::True)),
        Value::Number(digits) => match number::integer(digits) {
            Some(integer) if integer.unsigned_abs() <= 1 << 53 => (&ColumnType::Int53, Cell::Int(integer)),
            Some(integer) => (&ColumnType::Int64, Cell::Int(integer)),
            None => match number::exact_double(digits).filter(|_| digits.iter().any(|byte| b".eE".contains(byte))) {
                Some(double) => (&ColumnType::Float64, Cell::Float(double)),
                None => (&ColumnType::Text, Cell::Bytes(digits)),
            },
        },
        other => (&ColumnType::Text, Cell::Bytes(other.text(scratch)?)),
    })
}
