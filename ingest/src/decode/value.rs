//! One value of a message, still in the message's own bytes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiter::Jiter;
use lakewind_lake::SourceTime;
use wide::i8x16;

use super::Reason;

/// Every field is a whole word. With a narrower one, values are moved in pieces that stall the processor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(u64)]
pub enum Value<'a> {
    #[default]
    Absent,
    Null,
    /// The source says that the column keeps its earlier value.
    Unchanged,
    False,
    True,
    /// A number's text, which may hold more digits than any machine type.
    Number(&'a [u8]),
    /// Text that needs no unescaping.
    Text(&'a [u8]),
    /// A JSON string with its quotes and escapes.
    Quoted(&'a [u8]),
    /// A JSON array or object.
    Nested(&'a [u8]),
    /// From a binary format.
    Int(i64),
    Float(f64),
    Binary(&'a [u8]),
}

/// The first sixteen bytes, with zeros for any that are lacking. A zero stops every scan.
#[inline(always)]
pub(super) fn sixteen(bytes: &[u8]) -> [u8; 16] {
    #[inline(never)]
    fn padded(bytes: &[u8]) -> [u8; 16] {
        let mut lanes = [0; 16];
        lanes[..bytes.len()].copy_from_slice(bytes);
        lanes
    }
    bytes.first_chunk().copied().unwrap_or_else(|| padded(bytes))
}

/// A bit for each of the first sixteen bytes that `stops` flags. Bytes past ASCII are negative.
#[inline(always)]
fn flags(bytes: &[u8], stops: impl Fn(i8x16) -> i8x16) -> u32 {
    stops(i8x16::from_array(sixteen(bytes).map(u8::cast_signed))).to_bitmask()
}

/// The first byte from `at` on that `stops` flags.
#[inline(always)]
fn scan(bytes: &[u8], mut at: usize, stops: impl Fn(i8x16) -> i8x16) -> usize {
    loop {
        let flags = match (bytes.len() - at, bytes.last_chunk::<16>()) {
            // Stepping back spares padding the end.
            (left @ ..16, Some(last)) => (flags(last, &stops) | 1 << 16) >> (16 - left),
            _ => flags(&bytes[at..], &stops),
        };
        if flags != 0 {
            return at + flags.trailing_zeros() as usize;
        }
        at += 16;
    }
}

#[inline(always)]
fn all(byte: u8) -> i8x16 {
    i8x16::splat(byte.cast_signed())
}

#[inline(always)]
fn ends_plain_text(lanes: i8x16) -> i8x16 {
    lanes.simd_lt(all(b' ')) | lanes.simd_eq(all(b'"')) | lanes.simd_eq(all(b'\\'))
}

/// The same, but it goes on through other alphabets.
fn ends_unescaped_text(lanes: i8x16) -> i8x16 {
    (lanes & all(!0x1f)).simd_eq(all(0)) | lanes.simd_eq(all(b'"')) | lanes.simd_eq(all(b'\\'))
}

#[inline(always)]
fn ends_digits(lanes: i8x16) -> i8x16 {
    lanes.simd_lt(all(b'0')) | lanes.simd_gt(all(b'9'))
}

#[inline(always)]
pub(super) fn brace_from(bytes: &[u8]) -> usize {
    scan(bytes, 0, |lanes| lanes.simd_eq(all(b'{')) | lanes.simd_eq(all(b'}')) | lanes.simd_eq(all(0)))
}

impl<'a> Value<'a> {
    /// The JSON value that starts at `at`, and where it ends.
    #[inline(always)]
    pub fn at(bytes: &'a [u8], at: usize) -> Option<(Self, usize)> {
        let mut value = Self::Absent;
        value.read(bytes.get(at..)?).map(|length| (value, at + length))
    }

    /// Becomes the value that `bytes` start with, and gives its length. Returning it would cost a slow move.
    #[inline(always)]
    pub(super) fn read(&mut self, bytes: &'a [u8]) -> Option<usize> {
        bytes.first_chunk().and_then(|bytes| self.read_short(bytes)).or_else(|| {
            let (value, length) = Self::measured(bytes)?;
            *self = value;
            Some(length)
        })
    }

    /// Most values are short, and are measured with no branch on their length.
    #[inline(always)]
    fn read_short(&mut self, bytes: &'a [u8; 34]) -> Option<usize> {
        if bytes[0] == b'"' {
            let stops = flags(&bytes[1..], ends_plain_text) | flags(&bytes[17..], ends_plain_text) << 16;
            let end = 1 + stops.trailing_zeros() as usize;
            *self = Self::Text(&bytes[1..end]);
            (bytes[end] == b'"').then_some(end + 1)
        } else if bytes[0].is_ascii_digit() {
            let stops = flags(bytes, ends_digits) | 1 << 16;
            let mut end = stops.trailing_zeros() as usize;
            if bytes[end] == b'.' && bytes[end + 1].is_ascii_digit() {
                end = (stops & (stops - 1) | 1 << 16).trailing_zeros() as usize;
            }
            *self = Self::Number(&bytes[..end]);
            (bytes[end] == b',' || bytes[end] == b'}').then_some(end)
        } else {
            let (word, length) = Self::word(bytes)?;
            *self = word;
            Some(length)
        }
    }

    #[inline(always)]
    fn word(bytes: &[u8]) -> Option<(Self, usize)> {
        let is_true = bytes.starts_with(b"true");
        match is_true | bytes.starts_with(b"false") {
            true => Some((Self::boolean(is_true), 5 - usize::from(is_true))),
            false => bytes.starts_with(b"null").then_some((Self::Null, 4)),
        }
    }

    /// ASCII strings and plain numbers are only measured; the parser gets the rest.
    #[inline(never)]
    fn measured(rest: &'a [u8]) -> Option<(Self, usize)> {
        match *rest.first()? {
            b'"' => {
                let mut end = scan(rest, 1, ends_plain_text);
                if rest.get(end) == Some(&b'"') {
                    return Some((Self::Text(&rest[1..end]), end + 1));
                }
                while rest[end..].starts_with(b"\\\"") {
                    end = scan(rest, end + 2, ends_plain_text);
                }
                if rest.get(end) == Some(&b'"') {
                    return Some((Self::Quoted(&rest[..=end]), end + 1));
                }
            }
            b'0'..=b'9' => {
                let mut end = scan(rest, 1, ends_digits);
                if matches!(rest[end..], [b'.', b'0'..=b'9', ..]) {
                    end = scan(rest, end + 2, ends_digits);
                }
                if !matches!(rest.get(end), Some(b'.' | b'e' | b'E')) {
                    return Some((Self::Number(&rest[..end]), end));
                }
            }
            b'n' | b't' | b'f' => return Self::word(rest),
            _ => {}
        }
        Self::parsed(rest)
    }

    #[inline(never)]
    fn parsed(rest: &'a [u8]) -> Option<(Self, usize)> {
        let kind = match rest.first()? {
            b'"' => {
                let end = scan(rest, 1, ends_unescaped_text);
                if rest.get(end) == Some(&b'"') && str::from_utf8(&rest[1..end]).is_ok() {
                    return Some((Self::Text(&rest[1..end]), end + 1));
                }
                Self::Quoted
            }
            b'[' | b'{' => Self::Nested,
            b'-' | b'0'..=b'9' => Self::Number,
            _ => return None,
        };
        let mut parser = Jiter::new(rest);
        parser.next_skip().ok()?;
        Some((kind(parser.slice_to_current(0)), parser.current_index()))
    }

    #[inline(always)]
    pub fn boolean(value: bool) -> Self {
        if value { Self::True } else { Self::False }
    }

    #[inline]
    pub fn is_missing(self) -> bool {
        matches!(self, Self::Absent | Self::Null | Self::Unchanged)
    }

    /// The value as text: a string's content, or anything else as it was written.
    #[inline]
    pub fn text<'s>(self, scratch: &'s mut Vec<u8>) -> Result<&'s [u8], Reason>
    where
        'a: 's,
    {
        Ok(match self {
            Self::Text(text) | Self::Number(text) => text,
            Self::Nested(json) => str::from_utf8(json).map_err(|_| "the text is not UTF-8")?.as_bytes(),
            Self::True => b"true",
            Self::False => b"false",
            Self::Absent | Self::Null | Self::Unchanged => b"",
            Self::Int(_) | Self::Float(_) | Self::Binary(_) => {
                *scratch = self.spelled().into_bytes();
                scratch
            }
            Self::Quoted(json) => {
                scratch.clear();
                scratch.extend_from_slice(
                    Jiter::new(json).next_str().map_err(|error| error.error_type.to_string())?.as_bytes(),
                );
                scratch
            }
        })
    }

    #[cold]
    fn spelled(self) -> String {
        match self {
            Self::Int(integer) => integer.to_string(),
            Self::Float(float) => format!("{float:?}").replace("inf", "Infinity"),
            Self::Binary(bytes) => BASE64_STANDARD.encode(bytes),
            _ => String::new(),
        }
    }

    pub fn to_text(self) -> Result<String, Reason> {
        Ok(String::from_utf8_lossy(self.text(&mut Vec::new())?).into_owned())
    }

    /// An integer, whether or not it is in quotes.
    #[inline]
    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Number(digits) | Self::Text(digits) => super::number::integer(digits),
            Self::Int(integer) => Some(integer),
            _ => None,
        }
    }

    /// A position or a time, where 0 stands for none.
    #[inline(always)]
    pub fn positive(self) -> Result<Option<i64>, Reason> {
        match self.integer() {
            None if !self.is_missing() => Err(self.is_not("a position or a time")),
            number => Ok(number.filter(|&number| number > 0)),
        }
    }

    #[inline(always)]
    pub fn millis(self) -> Result<Option<SourceTime>, Reason> {
        Ok(self.positive()?.map(|millis| SourceTime(millis.saturating_mul(1000))))
    }

    /// The first number from `at` on in a text, such as a binlog file's name or a list of positions. `at` moves past it.
    #[inline(always)]
    pub fn next_number(self, at: &mut usize) -> Option<i64> {
        let (Self::Text(text) | Self::Quoted(text)) = self else { return None };
        loop {
            let start = *at + text[*at..].iter().position(u8::is_ascii_digit)?;
            *at = scan(text, start, ends_digits);
            if let Some(number) = super::number::integer(&text[start..*at]) {
                return Some(number);
            }
        }
    }

    #[inline]
    pub fn numbers(self) -> impl Iterator<Item = i64> {
        let mut at = 0;
        std::iter::from_fn(move || self.next_number(&mut at))
    }

    /// A position that may not fit 64 bits, as two words.
    #[inline]
    pub fn wide_position(self) -> Result<Option<[i64; 2]>, Reason> {
        let (Self::Text(digits) | Self::Number(digits)) = self else { return self.positive().map(|_| None) };
        let (high, low) = digits.split_at(digits.len().saturating_sub(18));
        let words = [if high.is_empty() { b"0" } else { high }, low]
            .map(|word| super::number::integer(word).filter(|&word| word >= 0));
        words[0].zip(words[1]).map(|(high, low)| Some([high, low])).ok_or_else(|| self.is_not("a position"))
    }

    /// Adds the elements of the array that `json` starts with, and gives what follows it.
    /// The array must have been parsed once, so that its punctuation is sound.
    #[inline]
    pub fn read_elements(json: &'a [u8], elements: &mut Vec<Self>) -> &'a [u8] {
        let mut rest = json[1..].trim_ascii_start();
        while let Some((element, end)) = Self::at(rest, 0) {
            elements.push(element);
            rest = rest[end..].trim_ascii_start();
            rest = rest.strip_prefix(b",").map_or(rest, <[u8]>::trim_ascii_start);
        }
        rest
    }

    pub fn elements(self) -> Result<Vec<Self>, Reason> {
        let Self::Nested(json @ [b'[', ..]) = self else { return Err(self.is_not("an array")) };
        let mut elements = Vec::new();
        Self::read_elements(json, &mut elements);
        Ok(elements)
    }

    pub fn elements_or_none(self) -> Result<Vec<Self>, Reason> {
        if self.is_missing() { Ok(Vec::new()) } else { self.elements() }
    }

    /// The names and values in an object. Null has none.
    #[inline]
    pub fn pairs(self) -> Result<impl Iterator<Item = (Self, Self)>, Reason> {
        let mut rest = match self {
            Self::Nested(json @ [b'{', ..]) => json,
            none if none.is_missing() => b"",
            other => return Err(other.is_not("an object")),
        };
        // Each name and each value follows one mark of punctuation.
        let mut next = move || {
            let json = rest.trim_ascii_start().get(1..)?.trim_ascii_start();
            let (value, end) = Self::at(json, 0)?;
            rest = &json[end..];
            Some(value)
        };
        Ok(std::iter::from_fn(move || Some((next()?, next()?))))
    }

    pub fn members(self) -> Result<Vec<(String, Self)>, Reason> {
        self.pairs()?.map(|(name, value)| Ok((name.to_text()?, value))).collect()
    }

    pub fn member(self, wanted: &str) -> Self {
        let mut scratch = Vec::new();
        let found =
            self.pairs().into_iter().flatten().find(|(name, _)| name.text(&mut scratch) == Ok(wanted.as_bytes()));
        found.map_or(Self::Absent, |(_, value)| value)
    }

    #[cold]
    pub fn is_not(self, wanted: &str) -> Reason {
        let text: String = self.to_text().unwrap_or_default().chars().take(60).collect();
        format!("{text:?} is not {wanted}")
    }
}
