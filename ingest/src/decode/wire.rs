//! How a column's values are spelled in messages, and what they mean.

use std::sync::Arc;

use crate::Settings;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono_tz::Tz;
use lakewind_config::DeclaredType;
use lakewind_lake::time::MICROS_PER_DAY;
use lakewind_lake::types::{INFINITE_DATE, INFINITE_TIMESTAMP, MAX_DECIMAL_DIGITS};
use lakewind_lake::{ColumnType, text};

use super::number::{self, Digits};
use super::value::Value;
use super::{Reason, calendar};

/// PostgreSQL's infinities, in microseconds, as its JDBC driver counts them.
const TIMESTAMP_INFINITIES: [i64; 2] = [-9_223_372_036_832_400_000, 9_223_372_036_825_200_000];
/// The same in days, after overflowing: first in the stream, then in an initial read.
const DATE_INFINITIES: [[i64; 2]; 2] = [[-2_147_472_691, -625_821_272], [-2_147_472_692, -622_191_234]];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wire {
    /// Each value has the type that it looks like.
    Untyped,
    Boolean,
    Int16,
    Int32,
    Int64,
    /// May come wrapped into a signed integer.
    UInt64,
    Float32,
    Float64,
    /// A number, or a string that holds digits or a base64 unscaled integer.
    Decimal {
        precision: u32,
        scale: i32,
        strings: DecimalStrings,
    },
    /// `{scale, value}`, with a scale for each row.
    VariableDecimal,
    Text,
    Base64,
    /// Little-endian base64, of this many bits.
    Bits(u32),
    Date,
    Time(Unit),
    Timestamp(Unit),
    TimestampTz,
    /// An instant, printed in this zone with no offset.
    LocalTimestamp(Tz),
    /// One character for each byte.
    Latin1,
    /// A label's number, from 1.
    Enum(Arc<[String]>),
    /// A bit for each label.
    Set(Arc<[String]>),
    List(Box<Wire>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DecimalStrings {
    Base64,
    Digits,
    /// No schema says which.
    Either,
}

/// A value as a column takes it.
pub enum Cell<'a> {
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(i128),
    Bytes(&'a [u8]),
    /// The value does not fit the column's type, and is kept as this text.
    Misfit(&'a [u8]),
}

impl Wire {
    pub fn declared(declared: DeclaredType, settings: &Settings) -> Self {
        match (Self::in_digits(declared, settings.zone), settings.decoding.format) {
            (Self::Decimal { precision, scale, .. }, format) if format.is_debezium() => {
                Self::Decimal { precision, scale, strings: DecimalStrings::Either }
            }
            // Maxwell prints its instants in UTC, wherever it runs.
            (Self::LocalTimestamp(_), lakewind_config::Format::Maxwell) => Self::LocalTimestamp(Tz::UTC),
            (wire, _) => wire,
        }
    }

    /// A declared type, with decimals in digits and instants in `zone`.
    pub fn in_digits(declared: DeclaredType, zone: Tz) -> Self {
        let unit = |digits| match digits {
            0..=3 => Unit::Millis,
            4..=6 => Unit::Micros,
            _ => Unit::Nanos,
        };
        match declared {
            DeclaredType::Boolean => Self::Boolean,
            DeclaredType::SmallInt => Self::Int16,
            DeclaredType::Int => Self::Int32,
            DeclaredType::BigInt => Self::Int64,
            DeclaredType::BigIntUnsigned => Self::UInt64,
            DeclaredType::Float => Self::Float32,
            DeclaredType::Double => Self::Float64,
            DeclaredType::Decimal { precision, scale } => {
                Self::Decimal { precision: precision.into(), scale: scale.into(), strings: DecimalStrings::Digits }
            }
            DeclaredType::Text => Self::Text,
            DeclaredType::Binary => Self::Base64,
            DeclaredType::Date => Self::Date,
            DeclaredType::Time { digits } => Self::Time(unit(digits)),
            DeclaredType::Timestamp { digits } => Self::Timestamp(unit(digits)),
            DeclaredType::TimestampTz => Self::LocalTimestamp(zone),
        }
    }

    pub fn column_type(&self) -> ColumnType {
        match self {
            Self::Untyped => ColumnType::Unknown,
            Self::Boolean => ColumnType::Boolean,
            Self::Int16 => ColumnType::Int16,
            Self::Int32 => ColumnType::Int32,
            Self::Int64 | Self::Bits(..64) => ColumnType::Int64,
            Self::UInt64 | Self::Bits(64) => ColumnType::Decimal(20, 0),
            Self::Float32 => ColumnType::Float32,
            Self::Float64 => ColumnType::Float64,
            &Self::Decimal { precision, scale, .. } => match (u8::try_from(precision), u8::try_from(scale)) {
                (Ok(precision @ 1..=MAX_DECIMAL_DIGITS), Ok(scale)) if scale <= precision => {
                    ColumnType::Decimal(precision, scale)
                }
                _ => ColumnType::Text,
            },
            Self::VariableDecimal | Self::Text | Self::Enum(_) | Self::Set(_) => ColumnType::Text,
            Self::Base64 | Self::Latin1 | Self::Bits(_) => ColumnType::Binary,
            Self::Date => ColumnType::Date,
            Self::Time(_) => ColumnType::Time,
            Self::Timestamp(_) => ColumnType::Timestamp,
            Self::TimestampTz | Self::LocalTimestamp(_) => ColumnType::TimestampTz,
            Self::List(element) => ColumnType::List(Box::new(element.column_type())),
        }
    }

    /// Reads a value that is not null into a column of this wire's `kind`.
    #[inline]
    pub fn read<'s>(&self, kind: &ColumnType, value: Value<'s>, scratch: &'s mut Vec<u8>) -> Result<Cell<'s>, Reason> {
        let integer = |fits: fn(i64) -> bool| {
            value
                .integer()
                .filter(|&integer| fits(integer))
                .map(Cell::Int)
                .ok_or_else(|| value.is_not(&format!("of type {kind}")))
        };
        match self {
            Self::Text | Self::Untyped | Self::List(_) => value.text(scratch).map(Cell::Bytes),
            Self::Int16 => integer(|integer| i16::try_from(integer).is_ok()),
            Self::Int32 => integer(|integer| i32::try_from(integer).is_ok()),
            // UMS calls an unsigned 64-bit integer a long.
            Self::Int64 => integer(|_| true).or_else(|reason| {
                value
                    .text(scratch)
                    .ok()
                    .filter(|text| number::float::<u64>(text).is_some())
                    .map(Cell::Misfit)
                    .ok_or(reason)
            }),
            Self::Float32 | Self::Float64 if let Value::Float(float) = value => Ok(Cell::Float(float)),
            Self::Latin1 => {
                let bytes: Result<Vec<_>, _> = value.to_text()?.chars().map(u8::try_from).collect();
                *scratch = bytes.map_err(|_| value.is_not("bytes in Latin-1"))?;
                Ok(Cell::Bytes(scratch))
            }
            Self::Enum(labels) | Self::Set(labels) => {
                let Some(number) = number::float::<u64>(value.text(scratch)?) else {
                    return value.text(scratch).map(Cell::Bytes);
                };
                let is_set = matches!(self, Self::Set(_));
                let chosen = labels.iter().zip(0..).filter(|&(_, index)| {
                    if is_set { index < 64 && number >> index & 1 == 1 } else { index + 1 == number }
                });
                let chosen: Vec<_> = chosen.map(|(label, _)| label.as_str()).collect();
                if chosen.len() != if is_set { number.count_ones() as usize } else { usize::from(number > 0) } {
                    return Err(value.is_not("among the column's labels"));
                }
                *scratch = chosen.join(",").into_bytes();
                Ok(Cell::Bytes(scratch))
            }
            Self::UInt64 => {
                let unsigned =
                    value.integer().map(i64::cast_unsigned).or_else(|| number::float::<u64>(value.text(scratch).ok()?));
                unsigned
                    .map(|unsigned| Cell::Decimal(unsigned.into()))
                    .ok_or_else(|| value.is_not("an unsigned integer"))
            }
            Self::Boolean => match value {
                Value::True | Value::False => Ok(Cell::Bool(value == Value::True)),
                other => match other.text(scratch)? {
                    b"1" | b"true" => Ok(Cell::Bool(true)),
                    b"0" | b"false" => Ok(Cell::Bool(false)),
                    _ => Err(other.is_not("a boolean")),
                },
            },
            Self::Float32 | Self::Float64 => {
                let text = value.text(scratch)?;
                let float = if *self == Self::Float32 {
                    number::float::<f32>(text).map(f64::from)
                } else {
                    number::float(text)
                };
                let overflowed = |float: &f64| float.is_infinite() && text.last().is_some_and(u8::is_ascii_digit);
                float
                    .filter(|float| !overflowed(float))
                    .map(Cell::Float)
                    .ok_or_else(|| value.is_not(&format!("of type {kind}")))
            }
            &Self::Decimal { scale, strings, .. } => decimal(kind, scale, strings, value, scratch),
            Self::VariableDecimal => {
                let scale = value.member("scale").integer().ok_or_else(|| value.is_not("a decimal with a scale"))?;
                decimal(
                    kind,
                    scale.clamp(i32::MIN.into(), i32::MAX.into()) as i32,
                    DecimalStrings::Base64,
                    value.member("value"),
                    scratch,
                )
            }
            Self::Base64 | Self::Bits(65..) => base64(value, scratch).map(Cell::Bytes),
            Self::Bits(length) => {
                let bytes = base64(value, scratch)?;
                let bits = bytes.iter().rev().fold(0i128, |bits, &byte| (bits << 8) | i128::from(byte));
                match (bytes.len() <= 8, i64::try_from(bits)) {
                    (true, _) if *length == 64 => Ok(Cell::Decimal(bits)),
                    (true, Ok(bits)) => Ok(Cell::Int(bits)),
                    _ => Err(value.is_not(&format!("{length} bits"))),
                }
            }
            Self::Date | Self::Time(_) | Self::Timestamp(_) | Self::TimestampTz | Self::LocalTimestamp(_) => {
                match value {
                    Value::Number(_) | Value::Int(_) => self.counted_time(value, scratch),
                    Value::Text(_) | Value::Quoted(_) => Ok(self.written_time(value.text(scratch)?)),
                    other => Err(other.is_not(&format!("of type {kind}"))),
                }
            }
        }
    }

    #[inline]
    fn counted_time<'s>(&self, value: Value, scratch: &'s mut Vec<u8>) -> Result<Cell<'s>, Reason> {
        let wrong = || value.is_not(&format!("of type {}", self.column_type()));
        let count = value.integer().ok_or_else(wrong)?;
        let (Self::Time(unit) | Self::Timestamp(unit)) = self else {
            return match DATE_INFINITIES.iter().position(|spellings| spellings.contains(&count)) {
                // MongoDB counts milliseconds.
                _ if *self == Self::TimestampTz => count.checked_mul(1000).map(Cell::Int).ok_or_else(wrong),
                _ if *self != Self::Date || i32::try_from(count).is_err() => Err(wrong()),
                Some(sign) => Ok(Cell::Int([-INFINITE_DATE, INFINITE_DATE][sign].into())),
                None => Ok(Cell::Int(count)),
            };
        };
        let (micros, nanos) = match unit {
            Unit::Millis => (count.checked_mul(1000).ok_or_else(wrong)?, 0),
            Unit::Micros => (count, 0),
            Unit::Nanos if count == i64::MIN || count == i64::MAX => (TIMESTAMP_INFINITIES[usize::from(count > 0)], 0),
            Unit::Nanos if count < 0 && matches!(self, Self::Time(_)) => (count / 1000, -(count % 1000)),
            Unit::Nanos => (count.div_euclid(1000), count.rem_euclid(1000)),
        };
        scratch.clear();
        match self {
            Self::Time(_) if nanos == 0 && (0..MICROS_PER_DAY).contains(&micros) => return Ok(Cell::Int(micros)),
            Self::Time(_) => text::time(micros, scratch),
            _ if TIMESTAMP_INFINITIES.contains(&micros) => return Ok(Cell::Int(micros.signum() * INFINITE_TIMESTAMP)),
            _ if nanos == 0 => return Ok(Cell::Int(micros)),
            _ => text::timestamp(micros, scratch),
        }
        if nanos != 0 {
            text::padded::<3>(nanos as u64, scratch);
        }
        Ok(Cell::Misfit(scratch))
    }

    /// What no calendar has, such as MySQL's zero date, stays as it was written.
    #[inline]
    fn written_time<'s>(&self, text: &'s [u8]) -> Cell<'s> {
        let whole = |(count, rest): (i64, &[u8])| matches!(rest, b"" | b"Z").then_some(count);
        let infinite = if *self == Self::Date { INFINITE_DATE.into() } else { INFINITE_TIMESTAMP };
        let count = match (self, text) {
            (Self::Time(_), _) => {
                calendar::time(text).and_then(whole).filter(|micros| (0..MICROS_PER_DAY).contains(micros))
            }
            (_, b"infinity") => Some(infinite),
            (_, b"-infinity") => Some(-infinite),
            (Self::Date, _) => calendar::date(text).and_then(whole).or_else(|| {
                calendar::timestamp(text)
                    .filter(|(micros, offset)| micros % MICROS_PER_DAY == 0 && offset.is_none())
                    .map(|(micros, _)| micros / MICROS_PER_DAY)
            }),
            (Self::LocalTimestamp(zone), _) => {
                calendar::instants(text, *zone).filter(|[first, second]| first == second).map(|[only, _]| only)
            }
            (Self::TimestampTz, _) => calendar::timestamp(text).and_then(|(micros, offset)| Some(micros - offset?)),
            _ => calendar::timestamp(text).and_then(|(micros, offset)| (offset.unwrap_or(0) == 0).then_some(micros)),
        };
        count.map_or(Cell::Misfit(text), Cell::Int)
    }
}

#[inline]
fn base64<'s>(value: Value<'s>, scratch: &'s mut Vec<u8>) -> Result<&'s [u8], Reason> {
    let mut unescaped = Vec::new();
    scratch.clear();
    match value {
        Value::Binary(bytes) => Ok(bytes),
        Value::Text(_) | Value::Quoted(_)
            if BASE64_STANDARD.decode_vec(value.text(&mut unescaped)?, scratch).is_ok() =>
        {
            Ok(scratch)
        }
        _ => Err(value.is_not("base64")),
    }
}

#[inline]
fn decimal<'s>(
    kind: &ColumnType,
    scale: i32,
    strings: DecimalStrings,
    value: Value<'s>,
    scratch: &'s mut Vec<u8>,
) -> Result<Cell<'s>, Reason> {
    let fits = |unscaled: &i128| matches!(kind, &ColumnType::Decimal(precision, _) if unscaled.unsigned_abs() < 10u128.pow(precision.into()));
    let digits = match (value, strings) {
        (Value::Number(text), _) => Some(text),
        (Value::Text(text @ (b"NAN" | b"NaN" | b"POSITIVE_INFINITY" | b"NEGATIVE_INFINITY")), _) => {
            return Ok(Cell::Misfit(text));
        }
        (Value::Text(text), DecimalStrings::Digits) => Some(text),
        (Value::Text(text), DecimalStrings::Either)
            if text.len() % 4 != 0 || text.iter().any(|byte| b".-".contains(byte)) =>
        {
            Some(text)
        }
        (Value::Text(text), DecimalStrings::Either) if scale == 0 && text.iter().all(u8::is_ascii_digit) => {
            return Err(format!(
                "{} could be digits or base64: declare the column as bigint or text, or send the schema",
                value.to_text()?
            ));
        }
        _ => None,
    };
    if let Some(digits) = digits {
        let digits = Digits::parse(digits).ok_or_else(|| value.is_not("a decimal"))?;
        if let Some(unscaled) = digits.unscaled(scale).filter(fits) {
            return Ok(Cell::Decimal(unscaled));
        }
        scratch.clear();
        digits.write(scratch);
    } else {
        let bytes = base64(value, scratch)?;
        if let Some(unscaled) = number::twos_complement(bytes).filter(fits) {
            return Ok(Cell::Decimal(unscaled));
        }
        *scratch = number::twos_complement_text(bytes, scale.into())
            .filter(|_| !bytes.is_empty())
            .ok_or_else(|| value.is_not("a decimal"))?;
    }
    Ok(Cell::Misfit(scratch))
}
