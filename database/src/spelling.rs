//! Values that both databases print alike, as Debezium's messages have them.

use std::fmt::{Debug, UpperExp};
use std::io::Write;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use lakewind_ingest::decode::calendar;
use lakewind_ingest::decode::value::Value;

/// Respells a database's text, in an empty buffer if it needs one. `None` if a stream cannot carry the value.
pub type Spell = for<'a> fn(&'a [u8], &'a mut Vec<u8>) -> Option<Value<'a>>;

pub fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

pub fn text<'a>(printed: &'a [u8], _: &'a mut Vec<u8>) -> Option<Value<'a>> {
    Some(Value::Text(printed))
}

pub fn number<'a>(printed: &'a [u8], _: &'a mut Vec<u8>) -> Option<Value<'a>> {
    Some(Value::Number(printed))
}

pub fn bytes<'a>(printed: &'a [u8], _: &'a mut Vec<u8>) -> Option<Value<'a>> {
    Some(Value::Binary(printed))
}

/// For the types that a database prints as JSON.
pub fn nested<'a>(printed: &'a [u8], _: &'a mut Vec<u8>) -> Option<Value<'a>> {
    Some(Value::Nested(printed))
}

pub fn boolean<'a>(printed: &'a [u8], _: &'a mut Vec<u8>) -> Option<Value<'a>> {
    Some(Value::boolean(!matches!(printed, b"f" | b"0")))
}

pub fn float<'a, F>(printed: &'a [u8], out: &'a mut Vec<u8>) -> Option<Value<'a>>
where
    F: FromStr + Copy + Debug + UpperExp + Into<f64>,
{
    let value: F = parse(printed)?;
    if !value.into().is_finite() {
        return Some(Value::Text(printed));
    }
    write_as_java(value, out)?;
    Some(Value::Number(out))
}

pub fn is_plain_in_java(value: f64) -> bool {
    value == 0.0 || (1e-3..1e7).contains(&value.abs())
}

/// The spelling counts wherever the number ends up inside a text.
pub fn write_as_java<F: Copy + Debug + UpperExp + Into<f64>>(value: F, out: &mut Vec<u8>) -> Option<()> {
    if is_plain_in_java(value.into()) {
        return write!(out, "{value:?}").ok();
    }
    let start = out.len();
    write!(out, "{value:E}").ok()?;
    if !out[start..].contains(&b'.') {
        let exponent = start + memchr::memchr(b'E', &out[start..])?;
        out.splice(exponent..exponent, *b".0");
    }
    Some(())
}

/// A decimal's digits, without their point, in big-endian two's complement.
pub fn unscaled<'a>(printed: &'a [u8], out: &'a mut Vec<u8>) -> Option<Value<'a>> {
    let (sign, digits) = printed.strip_prefix(b"-").map_or((1, printed), |digits| (-1, digits));
    out.push(0);
    for &digit in digits.iter().filter(|&&byte| byte != b'.') {
        out.push(sign_byte(out[out.len() - 1]));
        let mut carry = sign * char::from(digit).to_digit(10)?.cast_signed();
        for byte in out.iter_mut() {
            carry += i32::from(*byte) * 10;
            (*byte, carry) = (carry as u8, carry >> 8);
        }
        while matches!(out[..], [.., next, last] if last == sign_byte(next)) {
            out.pop();
        }
    }
    out.reverse();
    Some(Value::Binary(out))
}

fn sign_byte(highest: u8) -> u8 {
    (highest.cast_signed() >> 7).cast_unsigned()
}

/// A date or a timestamp in UTC, without PostgreSQL's offset and era.
#[inline]
pub fn plain_date<'a>(printed: &'a [u8], out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let without_offset = |text: &'a [u8]| text.strip_suffix(b"+00").unwrap_or(text);
    let Some(ancient) = printed.strip_suffix(b" BC") else { return Some(without_offset(printed)) };
    let (year, rest) = without_offset(ancient).split_at_checked(4)?;
    write!(out, "-{:04}", parse::<i32>(year)? - 1).ok()?;
    out.extend_from_slice(rest);
    Some(out)
}

pub fn dated<'a>(printed: &'a [u8], out: &'a mut Vec<u8>) -> Option<Value<'a>> {
    plain_date(printed, out).map(Value::Text)
}

pub fn days<'a>(printed: &'a [u8], out: &'a mut Vec<u8>) -> Option<Value<'a>> {
    // The infinities overflow in Debezium.
    Some(Value::Int(match printed {
        b"infinity" => -2_147_472_692,
        b"-infinity" => -2_147_472_691,
        _ => calendar::date(plain_date(printed, out)?)?.0,
    }))
}

pub fn time_count<'a, const MICROS: i64>(printed: &'a [u8], _: &'a mut Vec<u8>) -> Option<Value<'a>> {
    Some(Value::Int(calendar::time(printed)?.0 / MICROS))
}

pub fn timestamp_count<'a, const MICROS: i64>(printed: &'a [u8], out: &'a mut Vec<u8>) -> Option<Value<'a>> {
    let micros = match printed {
        b"infinity" => 9_223_372_036_825_200_000,
        b"-infinity" => -9_223_372_036_832_400_000,
        _ => calendar::timestamp(plain_date(printed, out)?)?.0,
    };
    Some(Value::Int(micros / MICROS))
}

/// Debezium's struct for a shape. A point also has its coordinates.
pub fn geometry<'a>(wkb: &[u8], srid: u32, point: Option<[f64; 2]>, out: &'a mut Vec<u8>) -> Option<Value<'a>> {
    out.push(b'{');
    for (name, coordinate) in ["x", "y"].into_iter().zip(point.into_iter().flatten()) {
        write!(out, "\"{name}\":").ok()?;
        write_as_java(coordinate, out)?;
        out.push(b',');
    }
    let srid = if srid == 0 { "null".into() } else { srid.to_string() };
    write!(out, r#""wkb":"{}","srid":{srid}}}"#, BASE64_STANDARD.encode(wkb)).ok()?;
    Some(Value::Nested(out))
}

/// What `spell` makes of a value, as text.
#[cfg(test)]
pub fn spelled(spell: Spell, printed: &str) -> Option<String> {
    spell(printed.as_bytes(), &mut Vec::new()).map(|value| value.to_text().unwrap())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unscaled_decimals_are_the_shortest_twos_complement() {
        for number in (-70_000..70_000).step_by(7).chain([-129, -128, 127, 128, i128::MAX, i128::MIN]) {
            let bytes = number.to_be_bytes();
            let start = (0..15).find(|&at| bytes[at] != sign_byte(bytes[at + 1])).unwrap_or(15);
            assert_eq!(unscaled(number.to_string().as_bytes(), &mut Vec::new()), Some(Value::Binary(&bytes[start..])));
        }
        assert_eq!(spelled(unscaled, "19.99").unwrap(), "B88=");
        assert_eq!(spelled(unscaled, "NaN"), None);
    }

    #[test]
    fn floats_and_old_dates_are_as_java_has_them() {
        let floats = ["3", "1e+20", "-0.00015", "-Infinity"].map(|printed| spelled(float::<f64>, printed).unwrap());
        assert_eq!(floats, ["3.0", "1.0E20", "-1.5E-4", "-Infinity"]);
        assert_eq!(spelled(days, "0044-03-15 BC").unwrap(), "-735160");
    }
}
