//! Where PostgreSQL spells a value in its own way, for its mirrors and for its clients.

use crate::text::ValueWriter;

pub fn bytea(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend(b"\\x");
    out.extend(const_hex::encode(bytes).as_bytes());
}

/// PostgreSQL's years have no sign, and the one before 1 is 1 BC. What follows `start` is a date or a timestamp.
pub fn respell_year(start: usize, out: &mut Vec<u8>) {
    if !matches!(out[start..], [b'+' | b'-', b'0'..=b'9', ..] | [b'0', b'0', b'0', b'0', ..]) {
        return;
    }
    let end = start + 1 + out[start + 1..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let Ok(year) = String::from_utf8_lossy(&out[start..end]).parse::<i64>() else { return };
    out.splice(start..end, format!("{:04}", if year > 0 { year } else { 1 - year }).into_bytes());
    if year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

/// `items` are the rows that `write` is given, or nulls.
pub fn array(items: impl Iterator<Item = Option<usize>>, write: &ValueWriter, out: &mut Vec<u8>) {
    out.push(b'{');
    for item in items {
        let start = out.len();
        match item {
            Some(item) => {
                write(item, out);
                quote_element(start, out);
            }
            None => out.extend(b"NULL"),
        }
        out.push(b',');
    }
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

/// Quotes what follows `start`, if it would not read back as one element.
fn quote_element(start: usize, out: &mut Vec<u8>) {
    let is_special = |byte: &u8| b"{},\"\\\x0b".contains(byte) || byte.is_ascii_whitespace();
    if out.len() == start || out[start..].eq_ignore_ascii_case(b"null") || out[start..].iter().any(is_special) {
        let element = out.split_off(start);
        out.push(b'"');
        for byte in element {
            if matches!(byte, b'"' | b'\\') {
                out.push(b'\\');
            }
            out.push(byte);
        }
        out.push(b'"');
    }
}
