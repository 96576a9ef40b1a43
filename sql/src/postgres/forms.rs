//! PostgreSQL's forms of numerics, dates and times.
//!
//! The usual crates for these stop at 28 digits, and know no infinite dates.

use std::io::Write;

use chrono::{Offset, TimeZone};
use chrono_tz::Tz;
use lakewind_lake::postgres_text;
use lakewind_lake::time::MICROS_PER_DAY;
use lakewind_lake::{SourceTime, text};

/// PostgreSQL counts from 2000-01-01.
pub(super) const EPOCH_DAYS: i32 = 10_957;
pub(super) const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * MICROS_PER_DAY;
const NEGATIVE: i16 = 0x4000;

/// The binary form of a decimal's text: a count, a weight, a sign and a scale, then digits in base 10,000.
pub(super) fn write_numeric(decimal: &str, out: &mut Vec<u8>) {
    let unsigned = decimal.trim_start_matches('-');
    let (whole, places) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (before, after) = (whole.len().next_multiple_of(4), places.len().next_multiple_of(4));
    let padded = format!("{whole:0>before$}{places:0<after$}");
    let group = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + i16::from(digit - b'0'));
    let groups: Vec<_> = padded.as_bytes().chunks(4).map(group).skip_while(|group| *group == 0).collect();
    let weight = if groups.is_empty() { 0 } else { groups.len() as i16 - (after / 4) as i16 - 1 };
    let sign = if decimal.starts_with('-') { NEGATIVE } else { 0 };
    for word in [groups.len() as i16, weight, sign, places.len() as i16].iter().chain(&groups) {
        out.extend(word.to_be_bytes());
    }
}

pub(super) fn read_numeric(bytes: &[u8]) -> Option<String> {
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)).collect();
    let &[_, weight, sign @ (0 | NEGATIVE), scale @ 0..=i16::MAX, ref groups @ ..] = &words[..] else { return None };
    let group = |power: i32| {
        let index = usize::try_from(i32::from(weight) - power).ok();
        format!("{:04}", index.and_then(|index| groups.get(index)).unwrap_or(&0))
    };
    let whole: String = (0..=i32::from(weight).max(0)).rev().map(group).collect();
    let places: String =
        (1..).flat_map(|power| group(-power).into_bytes()).take(scale as usize).map(char::from).collect();
    Some(format!("{}{whole}.{places}", if sign == NEGATIVE { "-" } else { "" }))
}

/// Writes a day, then whatever `rest` adds, then the era if it is before year 1.
pub(super) fn write_date(days: i64, out: &mut Vec<u8>, rest: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    text::date(days, out);
    rest(out);
    postgres_text::respell_year(start, out);
}

pub(super) fn write_time(micros: i64, out: &mut Vec<u8>) {
    text::time(micros, out);
    while out.pop_if(|last| *last == b'0').is_some() {}
    out.pop_if(|last| *last == b'.');
}

pub(super) fn write_timestamp(micros: i64, zone: Option<Tz>, out: &mut Vec<u8>) {
    let offset = zone.map(|zone| zone.offset_from_utc_datetime(&SourceTime(micros).utc().naive_utc()).fix());
    let local = micros.saturating_add(offset.map_or(0, |offset| i64::from(offset.local_minus_utc()) * 1_000_000));
    write_date(local.div_euclid(MICROS_PER_DAY), out, |out| {
        out.push(b' ');
        write_time(local.rem_euclid(MICROS_PER_DAY), out);
        if let Some(offset) = offset {
            let _ = write!(out, "{offset}");
            if out.ends_with(b":00") {
                out.truncate(out.len() - ":00".len());
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl Fn(&mut Vec<u8>)) -> Vec<u8> {
        let mut out = Vec::new();
        write(&mut out);
        out
    }

    #[test]
    fn numerics_are_in_base_ten_thousand() {
        for (decimal, bytes, read) in [
            ("-12345.678", "0003000140000003000109291a7c", "-00012345.678"),
            ("0.00001", "0001fffe0000000503e8", "0000.00001"),
            ("0.00", "0000000000000002", "0000.00"),
        ] {
            let binary = written(|out| write_numeric(decimal, out));
            assert_eq!(const_hex::encode(&binary), bytes);
            assert_eq!(read_numeric(&binary).unwrap(), read);
        }
    }

    #[test]
    fn far_years_are_written_as_postgresql_writes_them() {
        assert_eq!(written(|out| write_date(2_932_897, out, |_| {})), b"10000-01-01");
        assert_eq!(written(|out| write_date(-719_529, out, |_| {})), b"0002-12-31 BC");
        let india = Some(chrono_tz::Asia::Kolkata);
        assert_eq!(written(|out| write_timestamp(10_500_000, india, out)), b"1970-01-01 05:30:10.5+05:30");
    }
}
