//! Arrow columns as PostgreSQL's rows, in text or binary.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, RecordBatch};
use arrow::datatypes::*;
use chrono_tz::Tz;
use datafusion_postgres::pgwire::api::portal::Format;
use datafusion_postgres::pgwire::api::results::{FieldFormat, FieldInfo};
use datafusion_postgres::pgwire::messages::data::DataRow;
use lakewind_lake::postgres_text;
use lakewind_lake::text::{self, ValueWriter};
use lakewind_lake::types::{INFINITE_DATE, INFINITE_TIMESTAMP};
use tokio_postgres::types::Type;

use super::forms::{self, EPOCH_DAYS, EPOCH_MICROS};
use crate::refusal::{Refusal, Result, state};
use crate::types::cast_exactly;

/// A type that PostgreSQL has: its Arrow form, its name, and the name of its array. Others are sent as text.
fn scalar(kind: &DataType) -> Option<(DataType, Type, Type)> {
    use DataType::*;
    Some(match kind {
        Boolean => (Boolean, Type::BOOL, Type::BOOL_ARRAY),
        Int8 | UInt8 | Int16 => (Int16, Type::INT2, Type::INT2_ARRAY),
        UInt16 | Int32 => (Int32, Type::INT4, Type::INT4_ARRAY),
        UInt32 | UInt64 | Int64 => (Int64, Type::INT8, Type::INT8_ARRAY),
        Float16 | Float32 => (Float32, Type::FLOAT4, Type::FLOAT4_ARRAY),
        Float64 => (Float64, Type::FLOAT8, Type::FLOAT8_ARRAY),
        _ if kind.is_decimal() => (Utf8, Type::NUMERIC, Type::NUMERIC_ARRAY),
        Null | Utf8 | LargeUtf8 | Utf8View => (Utf8, Type::TEXT, Type::TEXT_ARRAY),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => (Binary, Type::BYTEA, Type::BYTEA_ARRAY),
        Date32 | Date64 => (Date32, Type::DATE, Type::DATE_ARRAY),
        Time32(_) | Time64(_) => (Time64(TimeUnit::Microsecond), Type::TIME, Type::TIME_ARRAY),
        Timestamp(_, None) => (Timestamp(TimeUnit::Microsecond, None), Type::TIMESTAMP, Type::TIMESTAMP_ARRAY),
        Timestamp(_, zone) => {
            (Timestamp(TimeUnit::Microsecond, zone.clone()), Type::TIMESTAMPTZ, Type::TIMESTAMPTZ_ARRAY)
        }
        Interval(_) | Duration(_) => (Interval(IntervalUnit::MonthDayNano), Type::INTERVAL, Type::INTERVAL_ARRAY),
        Dictionary(_, values) => return scalar(values),
        _ => return None,
    })
}

pub(crate) fn postgres_type(kind: &DataType) -> Type {
    match kind {
        DataType::List(element) => scalar(element.data_type()).map(|(.., array)| array),
        other => scalar(other).map(|(_, own, _)| own),
    }
    .unwrap_or(Type::TEXT)
}

/// A numeric's precision and scale, as `atttypmod` packs them.
pub(crate) fn modifier(kind: &DataType) -> i32 {
    match *kind {
        DataType::Decimal128(precision, scale @ 0..) => (i32::from(precision) << 16 | i32::from(scale)) + 4,
        _ => -1,
    }
}

pub(super) fn fields(schema: &Schema, format: &Format) -> Result<Vec<FieldInfo>> {
    let count = schema.fields().len();
    if i16::try_from(count).is_err() || matches!(format, Format::Individual(formats) if formats.len() != count) {
        return Err(Refusal::usage(state::BAD_MESSAGE, format!("the formats do not fit the answer's {count} columns")));
    }
    let field = |(index, field): (usize, &Arc<Field>)| {
        let (name, kind) = (field.name().replace('\0', "\\0"), field.data_type());
        FieldInfo::new(name, None, None, postgres_type(kind), format.format_for(index))
            .with_type_modifier(modifier(kind))
    };
    Ok(schema.fields().iter().enumerate().map(field).collect())
}

pub(super) fn rows(batch: &RecordBatch, fields: &[FieldInfo], zone: Tz) -> Result<Vec<DataRow>> {
    let column =
        |(values, field): (&ArrayRef, &FieldInfo)| Column::new(values, field.format() == FieldFormat::Binary, zone);
    let columns: Vec<_> = batch.columns().iter().zip(fields).map(column).collect::<Result<_>>()?;
    let mut out = Vec::new();
    let row = |row| {
        out.clear();
        columns.iter().for_each(|column| column.write_sized(row, &mut out));
        DataRow::new(out.as_slice().into(), columns.len() as i16)
    };
    Ok((0..batch.num_rows()).map(row).collect())
}

struct Column {
    nulls: Option<arrow::buffer::NullBuffer>,
    write: ValueWriter<'static>,
}

impl Column {
    fn new(values: &ArrayRef, is_binary: bool, zone: Tz) -> Result<Self> {
        let element = values.as_list_opt::<i32>().and_then(|list| scalar(list.values().data_type()));
        let write = match (scalar(values.data_type()), element) {
            (Some((kind, name, _)), _) if is_binary => binary(&cast_exactly(values, &kind)?, &name),
            (Some((kind, ..)), _) => plain(&cast_exactly(values, &kind)?, zone),
            (None, Some((_, name, _))) => list(values.as_list(), &name, is_binary, zone)?,
            (None, None) => {
                let texts = text::each_spelled(values, &text::plain(values)?);
                Box::new(move |row: usize, out: &mut Vec<u8>| {
                    out.extend(texts[row].as_deref().unwrap_or_default().bytes())
                })
            }
        };
        Ok(Self { nulls: values.logical_nulls(), write })
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    /// Writes the value after its length, which is -1 for null.
    fn write_sized(&self, row: usize, out: &mut Vec<u8>) {
        out.extend((-1_i32).to_be_bytes());
        if !self.is_null(row) {
            let start = out.len();
            (self.write)(row, out);
            let length = (out.len() - start) as i32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
    }
}

fn each<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    write: impl Fn(T::Native, &mut Vec<u8>) + 'static,
) -> ValueWriter<'static> {
    let values = values.as_primitive::<T>().values().clone();
    Box::new(move |row, out| write(values[row], out))
}

fn show(value: impl std::fmt::Display, out: &mut Vec<u8>) {
    let _ = write!(out, "{value}");
}

fn float(value: impl ryu::Float, out: &mut Vec<u8>) {
    text::float(value, out);
    out.truncate(out.strip_suffix(b".0").map_or(out.len(), <[u8]>::len));
}

fn plain(values: &ArrayRef, zone: Tz) -> ValueWriter<'static> {
    match values.data_type() {
        DataType::Boolean => {
            let values = values.as_boolean().clone();
            Box::new(move |row, out| out.push(if values.value(row) { b't' } else { b'f' }))
        }
        DataType::Int16 => each::<Int16Type>(values, text::integer),
        DataType::Int32 => each::<Int32Type>(values, text::integer),
        DataType::Int64 => each::<Int64Type>(values, text::integer),
        DataType::Float32 => each::<Float32Type>(values, float),
        DataType::Float64 => each::<Float64Type>(values, float),
        DataType::Binary => {
            let values = values.as_binary::<i32>().clone();
            Box::new(move |row, out| postgres_text::bytea(values.value(row), out))
        }
        DataType::Date32 => each::<Date32Type>(values, |days, out| match days {
            INFINITE_DATE => show("infinity", out),
            _ if days <= -INFINITE_DATE => show("-infinity", out),
            _ => forms::write_date(days.into(), out, |_| {}),
        }),
        DataType::Time64(_) => each::<Time64MicrosecondType>(values, forms::write_time),
        DataType::Timestamp(_, own) => {
            let zone = own.is_some().then_some(zone);
            each::<TimestampMicrosecondType>(values, move |micros, out| match micros {
                INFINITE_TIMESTAMP => show("infinity", out),
                _ if micros <= -INFINITE_TIMESTAMP => show("-infinity", out),
                _ => forms::write_timestamp(micros, zone, out),
            })
        }
        DataType::Interval(_) => each::<IntervalMonthDayNanoType>(values, |span, out| {
            for (count, unit) in [(span.months, "mons"), (span.days, "days")].into_iter().filter(|part| part.0 != 0) {
                show(format_args!("{count} {unit} "), out);
            }
            forms::write_time(span.nanoseconds / 1000, out);
        }),
        _ => {
            let values = values.as_string::<i32>().clone();
            Box::new(move |row, out| out.extend(values.value(row).as_bytes()))
        }
    }
}

fn binary(values: &ArrayRef, name: &Type) -> ValueWriter<'static> {
    match values.data_type() {
        DataType::Boolean => {
            let values = values.as_boolean().clone();
            Box::new(move |row, out| out.push(values.value(row).into()))
        }
        DataType::Int16 => each::<Int16Type>(values, |value, out| out.extend(value.to_be_bytes())),
        DataType::Int32 => each::<Int32Type>(values, |value, out| out.extend(value.to_be_bytes())),
        DataType::Int64 => each::<Int64Type>(values, |value, out| out.extend(value.to_be_bytes())),
        DataType::Float32 => each::<Float32Type>(values, |value, out| out.extend(value.to_be_bytes())),
        DataType::Float64 => each::<Float64Type>(values, |value, out| out.extend(value.to_be_bytes())),
        DataType::Binary => {
            let values = values.as_binary::<i32>().clone();
            Box::new(move |row, out| out.extend(values.value(row)))
        }
        // Negative infinity saturates to the least value, which is PostgreSQL's.
        DataType::Date32 => each::<Date32Type>(values, |days, out| {
            out.extend(if days == INFINITE_DATE { days } else { days.saturating_sub(EPOCH_DAYS) }.to_be_bytes());
        }),
        DataType::Timestamp(..) => each::<TimestampMicrosecondType>(values, |micros, out| {
            let micros = if micros == INFINITE_TIMESTAMP { micros } else { micros.saturating_sub(EPOCH_MICROS) };
            out.extend(micros.to_be_bytes());
        }),
        DataType::Time64(_) => each::<Time64MicrosecondType>(values, |micros, out| out.extend(micros.to_be_bytes())),
        DataType::Interval(_) => each::<IntervalMonthDayNanoType>(values, |span, out| {
            out.extend((span.nanoseconds / 1000).to_be_bytes());
            out.extend([span.days, span.months].map(i32::to_be_bytes).as_flattened());
        }),
        _ if *name == Type::NUMERIC => {
            let values = values.as_string::<i32>().clone();
            Box::new(move |row, out| forms::write_numeric(values.value(row), out))
        }
        _ => plain(values, Tz::UTC),
    }
}

fn list(lists: &arrow::array::ListArray, element: &Type, is_binary: bool, zone: Tz) -> Result<ValueWriter<'static>> {
    // A slice of lists still holds the elements of the whole batch.
    let (offsets, first) = (lists.offsets().clone(), lists.offsets()[0] as usize);
    let items = Column::new(&lists.values().slice(first, offsets[lists.len()] as usize - first), is_binary, zone)?;
    let (oid, range) =
        (element.oid(), move |row: usize| offsets[row] as usize - first..offsets[row + 1] as usize - first);
    if is_binary {
        return Ok(Box::new(move |row, out| {
            let (count, has_nulls) = (range(row).len() as u32, range(row).any(|item| items.is_null(item)));
            // Dimensions, whether any is null and the element's type; then each dimension's length and first index.
            let header = [count.min(1), has_nulls.into(), oid, count, 1].map(u32::to_be_bytes);
            out.extend(header[..if count == 0 { 3 } else { 5 }].as_flattened());
            range(row).for_each(|item| items.write_sized(item, out));
        }));
    }
    Ok(Box::new(move |row, out| {
        postgres_text::array(range(row).map(|item| (!items.is_null(item)).then_some(item)), &items.write, out)
    }))
}
