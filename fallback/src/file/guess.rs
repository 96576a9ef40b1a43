//! The type of a column that only its text shows. A value that is ambiguous counts for its likely type, whose reader then refuses it.

use lakewind_ingest::decode::calendar;
use lakewind_lake::types::MAX_DECIMAL_DIGITS;
use lakewind_lake::{ColumnType, Result};

use super::cells::{Cells, Written};
use super::spelling;

/// Words that a spreadsheet puts under a column of any type.
const TOTALS: [&str; 4] = ["total", "totals", "sum", "grand total"];

/// The narrowest exact type of plain digits. Leading zeros make a code, not a number.
pub fn number_type(text: &str) -> Option<ColumnType> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_plain =
        !whole.is_empty() && is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0'));
    let precision =
        u8::try_from(whole.len() + fraction.len()).ok().filter(|&digits| is_plain && digits <= MAX_DECIMAL_DIGITS)?;
    Some(match text.parse::<i64>() {
        Ok(number) if number.unsigned_abs() <= 1 << 53 => ColumnType::Int53,
        Ok(_) => ColumnType::Int64,
        Err(_) => ColumnType::Decimal(precision, fraction.len() as u8),
    })
}

#[derive(Default)]
pub struct Guess {
    /// Of the values as they are written.
    exact: Option<ColumnType>,
    /// Whether some number is not what a double would print, as 12.50 is not.
    defies_double: bool,
    needs_double: bool,
    has_asides: bool,
}

impl Guess {
    pub fn take(&mut self, cells: &Cells, column: usize) -> Result<()> {
        for cell in cells.of(column) {
            if self.exact == Some(ColumnType::Text) {
                break;
            }
            let (_, text, written) = cell?;
            let is_aside = |word: &&str| word.eq_ignore_ascii_case(text.trim());
            if written == Written::Loosely && spelling::NULLS.iter().chain(&TOTALS).any(is_aside) {
                self.has_asides = true;
                continue;
            }
            let kind = self.kind_of(text.trim(), written);
            self.exact = Some(self.exact.as_ref().map_or(kind.clone(), |known| known.join(&kind)));
        }
        Ok(())
    }

    fn kind_of(&mut self, text: &str, written: Written) -> ColumnType {
        let has_sign = text.starts_with('+');
        // A space or a plus is as likely to be in a telephone number.
        let digits = match Some(spelling::number(text))
            .filter(|_| written == Written::Loosely && !has_sign && !text.contains(' '))
        {
            Some(Err(_)) if text.bytes().all(|byte| byte.is_ascii_digit() || b",-".contains(&byte)) => {
                return ColumnType::Int53;
            }
            read => read.and_then(Result::ok),
        };
        let double = digits.as_ref().and_then(|digits| digits.parse::<f64>().ok());
        if let Some((digits, kind)) = digits
            .as_ref()
            .and_then(|digits| Some((digits, number_type(digits)?)))
            .filter(|_| text.matches('.').count() < 2)
        {
            self.defies_double |=
                double.is_none_or(|double| double.to_string() != *digits && format!("{double:?}") != *digits);
            return kind;
        } else if double.is_some()
            && (matches!(text, "NaN" | "Infinity" | "-Infinity")
                || text.contains(['.', '-', '+']) && text.contains(['e', 'E']))
        {
            self.needs_double = true;
            return ColumnType::Int53;
        }
        let moment = match spelling::moment(text, false) {
            _ if text.bytes().all(|byte| byte.is_ascii_digit()) => return ColumnType::Text,
            Err(_) if text.contains(':') => return ColumnType::Timestamp,
            Err(_) => return ColumnType::Date,
            Ok(moment) => moment,
        };
        match calendar::timestamp(moment.as_bytes()) {
            Some((_, Some(_))) => ColumnType::TimestampTz,
            Some((_, None)) => ColumnType::Timestamp,
            None if matches!(calendar::date(moment.as_bytes()), Some((_, []))) => ColumnType::Date,
            None if written == Written::Loosely
                && ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text)) =>
            {
                ColumnType::Boolean
            }
            None => ColumnType::Text,
        }
    }

    pub fn kind(self) -> ColumnType {
        match self.exact.unwrap_or(ColumnType::Unknown) {
            _ if self.needs_double && self.defies_double => ColumnType::Text,
            ColumnType::Unknown if self.has_asides => ColumnType::Text,
            ColumnType::Decimal(..) if !self.defies_double => ColumnType::Float64,
            ColumnType::Int53 if self.needs_double => ColumnType::Float64,
            kind => kind,
        }
    }
}
