//! A place in the order of arrival, and how far a consumer may go from it.

use lakewind_config::OnSchemaChange;
use lakewind_lake::change::{ARRIVAL, OFFSET, PARTITION, system_named};
use lakewind_lake::coverage::Evidence;
use lakewind_lake::{ChangeFile, Error, Result, SourceTime, Table};

use crate::base::Reach;
use crate::merge::{KeyOrder, Position, RowLimits, Scan};
use crate::state::log_inputs;

pub const MAX_PAGE_ROWS: usize = 1_000_000;

/// It rests on arrival numbers, which outlive compaction and old Delta versions. `None` is the log's start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cursor(pub Option<Position>);

/// The identity of the table that a cursor belongs to.
pub fn table_id(cursor: &str) -> &str {
    cursor.split('_').next().unwrap_or_default()
}

impl Cursor {
    pub fn parse(text: &str, table: &Table) -> Result<Self> {
        let numbers = text.split('_').skip(1).map(|hex| u64::from_str_radix(hex, 16).ok().map(u64::cast_signed));
        let cursor = match numbers.collect::<Option<Vec<_>>>().filter(|_| table_id(text).len() == 8).as_deref() {
            Some([]) => Self(None),
            Some(&[arrival @ 0..=i64::MAX]) => Self(Some(Position::end_of(arrival as u64))),
            Some(words) if let Ok(words @ [0..=i64::MAX, ..]) = <[i64; 7]>::try_from(words) => {
                Self(Some(Position(words)))
            }
            _ => return Err(Error::Usage(format!("{text:?} is not a cursor"))),
        };
        if table_id(text) != table.short_id() || cursor > Self(Some(Position::end_of(table.last_arrival()))) {
            return Err(Error::Expired(format!(
                "the cursor {text} is not of {}, or the table has since been made again: start with a bootstrap",
                table.name()
            )));
        }
        cursor.retained(table)
    }

    /// The cursor, unless retention has folded changes that come after it.
    pub fn retained(self, table: &Table) -> Result<Self> {
        match table.schema().retained.filter(|retained| self < Self(Some(Position::end_of(retained.arrival)))) {
            Some(retained) => Err(Error::Expired(format!(
                "{} keeps its changes only after {}, and the cursor is older: start with a bootstrap",
                table.name(),
                retained.from
            ))),
            None => Ok(self),
        }
    }

    pub fn text(self, table: &Table) -> String {
        let words = match &self.0 {
            None => &[][..],
            Some(position) if *position == Position::end_of(position.arrival()) => &position.0[..1],
            Some(position) => &position.0,
        };
        words.iter().fold(table.short_id().into(), |text, word| format!("{text}_{word:x}"))
    }

    /// How far consumers may go. A key change that leaves values unchanged waits for the old key's changes,
    /// which may be behind on another partition. A paused table stops at its pause.
    pub fn end(table: &Table, evidence: &Evidence, arrival: u64) -> Self {
        let paused = table.schema().held_at(OnSchemaChange::Pause);
        let waits = |file: &&ChangeFile| {
            paused.is_some_and(|paused| file.facts.max_ts > paused)
                || (file.facts.marked_inserts > 0 && !evidence.has_settled(table.name(), file.facts.max_ts.previous()))
        };
        let first_free = table.schema().retained.map_or(0, |retained| retained.arrival + 1);
        let first_held = table.log().files().filter(waits).map(|file| file.facts.min_arrival.max(first_free)).min();
        Self(
            first_held
                .map_or(Some(arrival), |held| held.checked_sub(1))
                .map(|last| Position::end_of(last.min(arrival))),
        )
    }

    fn limits(self, through: Position) -> RowLimits {
        let latest = Reach { instant: SourceTime::MAX, arrival: u64::MAX };
        RowLimits { positions: Some((self.0, through)), ..RowLimits::up_to(latest) }
    }

    /// The files that hold changes after this cursor, up to `end`.
    pub fn files(self, end: Self, table: &Table) -> impl Iterator<Item = &ChangeFile> {
        table.log().files().filter(move |file| end.0.is_some_and(|end| self.limits(end).may_hold(file)))
    }

    fn positions<T: Send + 'static>(
        self,
        through: Position,
        table: &Table,
        reduce: impl Fn(Vec<Position>) -> T + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        let limits = self.limits(through);
        let scan = Scan::new(KeyOrder::by_nothing(table).into(), system_named(&[ARRIVAL, PARTITION, OFFSET]), 0);
        Scan { limits, ..scan }.search(log_inputs(table, limits, |_| false), move |block| {
            Ok(reduce(block.kept_rows().map(Position::reader(&block.batch)?).collect()))
        })
    }

    /// How many changes there are up to `end`. Only the files that the cursor cuts are read.
    pub fn lag(self, end: Self, table: &Table) -> Result<u64> {
        let Some(end) = end.0 else { return Ok(0) };
        let limits = self.limits(end);
        let is_whole = |file: &ChangeFile| limits.deciding_columns(&file.facts).is_none();
        let whole: u64 =
            self.files(Self(Some(end)), table).filter(|file| is_whole(file)).map(|file| file.facts.rows).sum();
        let scan = Scan { limits, ..Scan::new(KeyOrder::by_nothing(table).into(), [], 0) };
        let cut = scan.search(log_inputs(table, limits, is_whole), |block| Ok(block.kept_rows().count() as u64))?;
        Ok(whole + cut.iter().sum::<u64>())
    }

    /// The cursor `rows` changes on from this one, or `end` if there are fewer.
    pub fn page_end(self, end: Self, rows: usize, table: &Table) -> Result<Self> {
        let mut files: Vec<_> =
            self.files(end, table).map(|file| (Position::range_of(&file.facts), file.facts.rows)).collect();
        if files.iter().map(|(_, rows)| rows).sum::<u64>() <= rows as u64 {
            return Ok(end);
        }
        files.sort_unstable_by_key(|([_, last], _)| *last);
        let mut counted = 0;
        // Only as many files are read as could fill the page, and more if loads have overruled their rows.
        for (index, ([first, last], own)) in files.iter().enumerate() {
            counted += if Some(*first) > self.0 { *own as usize } else { 0 };
            if counted < rows && index + 1 < files.len() {
                continue;
            }
            let first_rows = move |mut positions: Vec<Position>| {
                if positions.len() > rows {
                    positions.select_nth_unstable(rows);
                    positions.truncate(rows);
                }
                positions
            };
            let found =
                first_rows(self.positions(end.0.map_or(*last, |end| end.min(*last)), table, first_rows)?.concat());
            if found.len() == rows {
                return Ok(Self(found.into_iter().max()));
            }
            counted = found.len();
        }
        Ok(end)
    }
}
