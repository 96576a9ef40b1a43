use std::fmt;

use lakewind_lake::coverage::{Basis, Coverage};
use lakewind_lake::{Error, Result, SourceTime, Table};

/// Between the pins of several tables.
pub(crate) const SEPARATOR: &str = ".";

/// One state of a table. It rests on arrival numbers, which outlive compaction and old Delta versions.
#[derive(Clone, Debug)]
pub(crate) struct Pin {
    log_id: String,
    pub arrival: u64,
    pub latest: SourceTime,
    streamed: Option<SourceTime>,
    assumed: Option<SourceTime>,
}

impl Pin {
    pub fn current(table: &Table, coverage: &Coverage) -> Self {
        let latest = table
            .log()
            .files()
            .map(|file| file.facts.max_ts)
            .chain(coverage.through())
            .chain(table.schema().retained.map(|retained| retained.from))
            .max()
            .unwrap_or_default();
        let paused = table.schema().held_at(lakewind_config::OnSchemaChange::Pause);
        Self {
            log_id: table.short_id().into(),
            arrival: table.last_arrival(),
            latest: paused.map_or(latest, |paused| paused.min(latest)),
            streamed: coverage.through_by(Basis::Stream),
            assumed: coverage.through_by(Basis::Assumed),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.split('-').collect();
        let [log_id, arrival, latest, streamed, ref assumed @ ..] = parts[..] else { return None };
        let number = |hex: &str| u64::from_str_radix(hex, 16).ok();
        let time = |hex: &str| number(hex).map(|micros| SourceTime(micros.cast_signed()));
        Some(Self {
            log_id: log_id.into(),
            arrival: number(arrival)?,
            latest: time(latest)?,
            streamed: if streamed == "x" { None } else { Some(time(streamed)?) },
            assumed: if assumed.is_empty() { None } else { Some(time(&assumed.join("-"))?) },
        })
    }

    /// This table's part of an earlier pin.
    pub fn earlier(&self, text: &str, table: &Table) -> Result<Self> {
        let pins: Option<Vec<_>> = text.split(SEPARATOR).map(Self::parse).collect();
        let pins = pins.ok_or_else(|| Error::Usage(format!("{text:?} is not a pin")))?;
        let own = pins.into_iter().find(|pin| pin.log_id == self.log_id && pin.arrival <= self.arrival);
        if own.as_ref().is_some_and(|pin| pin.arrival < table.schema().expired_below()) {
            return Err(Error::Expired(format!("the pin has expired, by retention or an erasure in {}", table.name())));
        }
        own.ok_or_else(|| {
            Error::Expired(format!(
                "the pin is of another table than {}, or that has since been made again",
                table.name()
            ))
        })
    }

    /// What was complete when the pin was taken.
    pub fn limit(&self, mut coverage: Coverage) -> Coverage {
        coverage.0.retain(|span| span.needs_arrival <= self.arrival);
        for span in coverage.0.iter_mut().filter(|span| span.basis != Basis::Load) {
            span.cap(if span.basis == Basis::Assumed { self.assumed } else { self.streamed });
        }
        coverage
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let streamed = self.streamed.map_or("x".into(), |time| format!("{:x}", time.0));
        write!(f, "{}-{:x}-{:x}-{streamed}", self.log_id, self.arrival, self.latest.0)?;
        self.assumed.map_or(Ok(()), |time| write!(f, "-{:x}", time.0))
    }
}
