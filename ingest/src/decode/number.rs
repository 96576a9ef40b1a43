//! Numbers from their text, with no rounding.

use lakewind_lake::text;
use num_bigint::BigInt;

/// Longer than any database's numbers; it bounds the quadratic work of printing one.
const MAX_DIGITS: usize = 150_000;

#[inline(always)]
pub fn integer(text: &[u8]) -> Option<i64> {
    match text {
        [b'-', digits @ ..] => 0i64.checked_sub_unsigned(magnitude(digits)?),
        digits => magnitude(digits)?.try_into().ok(),
    }
}

/// Overlapping loads take the place of a loop, whose end would be mispredicted.
#[inline(always)]
fn magnitude(digits: &[u8]) -> Option<u64> {
    let count = digits.len();
    // A word that begins with `own` digits, as one that ends with them.
    let aligned =
        |word: u64, own: usize| word << (8 * (8 - own)) | 0x3030_3030_3030_3030u64.unbounded_shr(8 * own as u32);
    let word = |digits: Option<&[u8; 8]>| digits.copied().map(u64::from_le_bytes);
    let half = |digits: Option<&[u8; 4]>| digits.map(|digits| u64::from(u32::from_le_bytes(*digits)));
    match count {
        1..4 => {
            let placed = |index: usize| u64::from(digits[index]) << (8 * index);
            eight_digits(aligned(placed(0) | placed(count / 2) | placed(count - 1), count))
        }
        4..=8 => eight_digits(aligned(half(digits.first_chunk())?, count) | half(digits.last_chunk())? << 32),
        9..=16 => {
            let high = eight_digits(aligned(word(digits.first_chunk())?, count - 8))?;
            Some(high * 100_000_000 + eight_digits(word(digits.last_chunk())?)?)
        }
        17..=19 => {
            digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0')))
        }
        _ => None,
    }
}

/// Combines digits into pairs, fours and then eight, inside one word.
#[inline(always)]
fn eight_digits(word: u64) -> Option<u64> {
    let digits = word.wrapping_sub(0x3030_3030_3030_3030);
    if (digits | word.wrapping_add(0x4646_4646_4646_4646)) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}

#[inline]
pub fn float<F: std::str::FromStr>(text: &[u8]) -> Option<F> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// Digits with a point among them, so few that one division gives the nearest double.
#[inline]
pub fn short_decimal(text: &[u8]) -> Option<f64> {
    const POWERS: [f64; 15] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let (sign, text) = text.strip_prefix(b"-").map_or((1.0, text), |digits| (-1.0, digits));
    if !(2..=POWERS.len()).contains(&text.len()) {
        return None;
    }
    let (mut digits, mut scale) = (0, None);
    for (index, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if scale.replace(text.len() - 1 - index).is_none() => {}
            _ => return None,
        }
    }
    Some(sign * (digits as f64 / POWERS[scale?]))
}

/// The double that `text` stands for, unless reading it as one would lose digits.
#[inline]
pub fn exact_double(text: &[u8]) -> Option<f64> {
    let value: f64 = float(text)?;
    // A double holds any 15 digits. Longer text is exact if it is the double's own shortest form.
    if text.len() <= 16 && value.is_normal() {
        return Some(value);
    }
    let mut buffer = ryu::Buffer::new();
    let shortest = buffer.format(value).as_bytes();
    (shortest == text || Digits::parse(shortest)?.normalized() == Digits::parse(text)?.normalized()).then_some(value)
}

/// A decimal number in pieces: the digits of `whole` and `fraction` together, times ten to `exponent`.
pub struct Digits<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Digits<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let split =
            |text: &'a [u8], at: Option<usize>| at.map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])));
        let (negative, text) = text.strip_prefix(b"-").map_or((false, text), |text| (true, text));
        let (mantissa, exponent) = split(text, text.iter().position(|byte| byte.eq_ignore_ascii_case(&b'e')));
        let (whole, fraction) = split(mantissa, mantissa.iter().position(|&byte| byte == b'.'));
        let fraction = fraction.unwrap_or_default();
        let exponent = exponent.map_or(Some(0), |text| integer(text.strip_prefix(b"+").unwrap_or(text)))?;
        let digits = whole.len() + fraction.len();
        let sound = digits > 0
            && whole.iter().chain(fraction).all(u8::is_ascii_digit)
            && exponent.unsigned_abs() < MAX_DIGITS as u64;
        sound.then_some(Self { negative, whole, fraction, exponent: exponent.wrapping_sub(fraction.len() as i64) })
    }

    fn digits(&self) -> impl Iterator<Item = u8> {
        self.whole.iter().chain(self.fraction).copied()
    }

    fn normalized(&self) -> (Vec<u8>, i64) {
        let mut digits: Vec<_> = self.digits().skip_while(|&digit| digit == b'0').collect();
        let mut exponent = if digits.is_empty() { 0 } else { self.exponent };
        while digits.pop_if(|digit| *digit == b'0').is_some() {
            exponent += 1;
        }
        (digits, exponent)
    }

    /// The number times ten to `scale`, if that is a whole number that fits.
    pub fn unscaled(&self, scale: i32) -> Option<i128> {
        let magnitude =
            self.digits().try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?;
        let shift = self.exponent + i64::from(scale);
        let power = 10i128.checked_pow(shift.unsigned_abs().try_into().ok()?)?;
        let scaled = if shift >= 0 {
            magnitude.checked_mul(power)?
        } else {
            (magnitude % power == 0).then(|| magnitude / power)?
        };
        Some(if self.negative { -scaled } else { scaled })
    }

    /// Writes the number without an exponent.
    pub fn write(&self, out: &mut Vec<u8>) {
        let digits: String = self.digits().skip_while(|&digit| digit == b'0').map(char::from).collect();
        let sign = if self.negative && !digits.is_empty() { "-" } else { "" };
        text::decimal(&format!("{sign}{digits:0>1}"), -self.exponent as i32, out);
    }
}

/// A big-endian two's-complement integer, if it fits.
#[inline]
pub fn twos_complement(bytes: &[u8]) -> Option<i128> {
    let sign = i128::from(*bytes.first()? as i8 >> 7);
    (bytes.len() <= 16).then(|| bytes.iter().fold(sign, |sum, &byte| (sum << 8) | i128::from(byte)))
}

/// A big-endian two's-complement integer of any length, with its decimal point.
pub fn twos_complement_text(bytes: &[u8], scale: i64) -> Option<Vec<u8>> {
    if bytes.len() > MAX_DIGITS / 2 || scale.unsigned_abs() > MAX_DIGITS as u64 {
        return None;
    }
    let mut out = Vec::new();
    text::decimal(&BigInt::from_signed_bytes_be(bytes).to_string(), scale as i32, &mut out);
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quick_readers_agree_with_the_standard_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200_000 {
            let mut text: Vec<_> = (0..random.usize(..22)).map(|_| random.u8(b'0'..=b'9')).collect();
            for _ in 0..random.usize(..3) {
                text.insert(random.usize(..=text.len()), b"-../:e "[random.usize(..7)]);
            }
            let shown = str::from_utf8(&text).unwrap();
            let is_short = text.iter().filter(|byte| byte.is_ascii_digit()).count() <= 19;
            assert_eq!(integer(&text), shown.parse().ok().filter(|_| is_short), "{shown}");
            if let Some(double) = short_decimal(&text) {
                assert_eq!(shown.parse().map(f64::to_bits), Ok(double.to_bits()), "{shown}");
            }
        }
    }

    #[test]
    fn integers_agree_with_the_standard_library() {
        for text in [
            "0",
            "-7",
            "12345678",
            "1234567890123456789",
            "-9223372036854775808",
            "9223372036854775808",
            "1234567x",
            "1234/678",
            "-",
            "",
            "1.0",
        ] {
            assert_eq!(integer(text.as_bytes()), text.parse().ok(), "{text}");
        }
    }

    #[test]
    fn a_double_is_only_chosen_when_it_is_exact() {
        for text in ["0.1", "3.140000104904175", "1.0E10", "0.0", "1.2345678901234568E-5", "12.500000000000000000"] {
            assert_eq!(exact_double(text.as_bytes()), text.parse().ok(), "{text}");
        }
        for text in ["0.10000000000000000001", "12345678901234567890.5", "1e999", "1e-999"] {
            assert_eq!(exact_double(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn decimals_are_never_rounded() {
        let unscaled = |text: &str| Digits::parse(text.as_bytes())?.unscaled(2);
        assert_eq!(
            [unscaled("12.5"), unscaled("-1.250"), unscaled("1E+3"), unscaled("1.005")],
            [Some(1250), Some(-125), Some(100_000), None]
        );
        assert_eq!(twos_complement(&[0xf8, 0x31]), Some(-1999));
    }
}
