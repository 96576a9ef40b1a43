//! The one text form of each value, shared by CSV, JSON, the terminal and widening to text.
//!
//! Arrow's own display can't show infinite times, and writes binary as hexadecimal.

use std::io::Write;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use arrow::datatypes::*;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::Result;
use crate::time::MICROS_PER_DAY;
use crate::types::{INFINITE_DATE, INFINITE_TIMESTAMP};

/// Appends the value in a row to a buffer.
pub type ValueWriter<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// Writes values that are not null, without quotes.
pub fn plain(array: &ArrayRef) -> Result<ValueWriter<'_>> {
    fn each<'a, T: ArrowPrimitiveType>(
        array: &'a ArrayRef,
        write: impl Fn(T::Native, &mut Vec<u8>) + 'a,
    ) -> ValueWriter<'a> {
        let values = array.as_primitive::<T>().values();
        Box::new(move |row, out| write(values[row], out))
    }
    Ok(match array.data_type() {
        DataType::Int16 => each::<Int16Type>(array, integer),
        DataType::Int32 => each::<Int32Type>(array, integer),
        DataType::Int64 => each::<Int64Type>(array, integer),
        DataType::Float32 => each::<Float32Type>(array, float),
        DataType::Float64 => each::<Float64Type>(array, float),
        &DataType::Decimal128(_, scale) => each::<Decimal128Type>(array, move |value, out| {
            decimal(itoa::Buffer::new().format(value), scale.into(), out)
        }),
        DataType::Date32 => {
            each::<Date32Type>(array, |days, out| match days.unsigned_abs() >= INFINITE_DATE.unsigned_abs() {
                true => infinity(days < 0, out),
                false => date(days.into(), out),
            })
        }
        DataType::Time64(TimeUnit::Microsecond) => each::<Time64MicrosecondType>(array, time),
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            let suffix: &[u8] = if zone.is_some() { b"Z" } else { b"" };
            each::<TimestampMicrosecondType>(array, move |micros, out| {
                if micros.unsigned_abs() >= INFINITE_TIMESTAMP.unsigned_abs() {
                    return infinity(micros < 0, out);
                }
                timestamp(micros, out);
                out.extend_from_slice(suffix);
            })
        }
        DataType::Boolean => {
            let values = array.as_boolean();
            Box::new(move |row, out| out.extend_from_slice(if values.value(row) { b"true" } else { b"false" }))
        }
        DataType::Utf8 => {
            let values = array.as_string::<i32>();
            Box::new(move |row, out| out.extend_from_slice(values.value(row).as_bytes()))
        }
        DataType::Binary => {
            let values = array.as_binary::<i32>();
            Box::new(move |row, out| out.extend_from_slice(BASE64_STANDARD.encode(values.value(row)).as_bytes()))
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            let element = json(list.values())?;
            Box::new(move |row, out| {
                out.push(b'[');
                let (start, end) = (list.offsets()[row], list.offsets()[row + 1]);
                for index in start..end {
                    if index > start {
                        out.push(b',');
                    }
                    element(index as usize, out);
                }
                out.push(b']');
            })
        }
        DataType::Struct(fields) => {
            let members: Vec<_> = array.as_struct().columns().iter().map(json).collect::<Result<_>>()?;
            Box::new(move |row, out| {
                out.push(b'{');
                for (index, (field, write)) in fields.iter().zip(&members).enumerate() {
                    out.extend((index > 0).then_some(b','));
                    json_string(field.name(), out);
                    out.push(b':');
                    write(row, out);
                }
                out.push(b'}');
            })
        }
        // Only SQL makes other types.
        _ => {
            let shown = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            Box::new(move |row, out| drop(write!(out, "{}", shown.value(row))))
        }
    })
}

/// Each row as `write` spells it, unless it is null.
pub fn each_spelled(array: &ArrayRef, write: &ValueWriter) -> Vec<Option<String>> {
    let nulls = array.logical_nulls();
    let text = |row| {
        let mut value = Vec::new();
        write(row, &mut value);
        String::from_utf8_lossy(&value).into_owned()
    };
    (0..array.len()).map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then(|| text(row))).collect()
}

/// Writes any value as JSON. Decimals are strings, since most parsers would round a bare number.
pub fn json(array: &ArrayRef) -> Result<ValueWriter<'_>> {
    let write = plain(array)?;
    let value: ValueWriter = match array.data_type() {
        DataType::Utf8 => {
            let values = array.as_string::<i32>();
            Box::new(move |row, out| json_string(values.value(row), out))
        }
        DataType::Float32 | DataType::Float64 => Box::new(move |row, out| {
            let start = out.len();
            write(row, out);
            if !out.last().is_some_and(u8::is_ascii_digit) {
                out.insert(start, b'"');
                out.push(b'"');
            }
        }),
        kind if kind.is_integer() || matches!(kind, DataType::Boolean | DataType::List(_) | DataType::Struct(_)) => {
            write
        }
        kind if kind.is_primitive() || *kind == DataType::Binary => Box::new(move |row, out| {
            out.push(b'"');
            write(row, out);
            out.push(b'"');
        }),
        _ => Box::new(move |row, out| {
            let mut text = Vec::new();
            write(row, &mut text);
            json_string(&String::from_utf8_lossy(&text), out);
        }),
    };
    Ok(match array.logical_nulls() {
        None => value,
        Some(nulls) => {
            Box::new(move |row, out| if nulls.is_null(row) { out.extend_from_slice(b"null") } else { value(row, out) })
        }
    })
}

pub fn json_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("writing to memory cannot fail");
}

pub fn integer(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

pub fn float(value: impl ryu::Float, out: &mut Vec<u8>) {
    let mut buffer = ryu::Buffer::new();
    out.extend_from_slice(match buffer.format(value) {
        "inf" => b"Infinity",
        "-inf" => b"-Infinity",
        digits => digits.as_bytes(),
    });
}

fn infinity(negative: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if negative { b"-infinity" } else { b"infinity" });
}

/// Writes an unscaled integer, given as signed digits, with its decimal point.
pub fn decimal(unscaled: &str, scale: i32, out: &mut Vec<u8>) {
    let (sign, digits) = unscaled.as_bytes().split_at(usize::from(unscaled.starts_with('-')));
    out.extend_from_slice(sign);
    let places = scale.unsigned_abs() as usize;
    if scale <= 0 {
        out.extend_from_slice(digits);
        return out.resize(out.len() + if digits == b"0" { 0 } else { places }, b'0');
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.resize(out.len() + places - fraction.len(), b'0');
    out.extend_from_slice(fraction);
}

/// Writes `value` with at least `WIDTH` digits.
pub fn padded<const WIDTH: usize>(value: u64, out: &mut Vec<u8>) {
    let mut digits = [b'0'; WIDTH];
    let mut rest = value;
    for digit in digits.iter_mut().rev() {
        *digit += (rest % 10) as u8;
        rest /= 10;
    }
    if rest > 0 {
        integer(rest, out);
    }
    out.extend_from_slice(&digits);
}

pub fn date(days: i64, out: &mut Vec<u8>) {
    use chrono::Datelike;
    // The calendar repeats every 400 years, which brings any date within chrono's range.
    const DAYS_PER_CYCLE: i64 = 146_097;
    let within = chrono::NaiveDate::from_epoch_days(days.rem_euclid(DAYS_PER_CYCLE) as i32).unwrap_or_default();
    let year = i64::from(within.year()) + 400 * days.div_euclid(DAYS_PER_CYCLE);
    match year {
        ..0 => out.push(b'-'),
        10_000.. => out.push(b'+'),
        _ => {}
    }
    padded::<4>(year.unsigned_abs(), out);
    out.push(b'-');
    padded::<2>(within.month().into(), out);
    out.push(b'-');
    padded::<2>(within.day().into(), out);
}

/// Also writes MySQL's times, which may be negative or longer than a day.
pub fn time(micros: i64, out: &mut Vec<u8>) {
    if micros < 0 {
        out.push(b'-');
    }
    let (seconds, fraction) = (micros.unsigned_abs() / 1_000_000, micros.unsigned_abs() % 1_000_000);
    padded::<2>(seconds / 3600, out);
    out.push(b':');
    padded::<2>(seconds / 60 % 60, out);
    out.push(b':');
    padded::<2>(seconds % 60, out);
    out.push(b'.');
    padded::<6>(fraction, out);
}

pub fn timestamp(micros: i64, out: &mut Vec<u8>) {
    date(micros.div_euclid(MICROS_PER_DAY), out);
    out.push(b'T');
    time(micros.rem_euclid(MICROS_PER_DAY), out);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl Fn(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn edges_are_written_exactly() {
        assert_eq!(written(|out| decimal("-1", 10, out)), "-0.0000000001");
        assert_eq!(written(|out| decimal("1250", 2, out)), "12.50");
        assert_eq!(written(|out| decimal("12", -3, out)), "12000");
        assert_eq!(written(|out| timestamp(-1, out)), "1969-12-31T23:59:59.999999");
        assert_eq!(written(|out| date(2_932_897, out)), "+10000-01-01");
        assert_eq!(written(|out| date(-719_529, out)), "-0001-12-31");
        assert_eq!(written(|out| time(-3_020_399_000_000, out)), "-838:59:59.000000");
    }
}
