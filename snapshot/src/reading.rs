//! One state of the lake, and the check of each request against it.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakewind_config::Config;
use lakewind_lake::coverage::{Basis, Coverage, Evidence};
use lakewind_lake::schema::Column;
use lakewind_lake::{Error, Lake, Result, SourceTime, Table, TableName};
use parking_lot::Mutex;

use crate::access::{self, Masks};
use crate::answer::{Answer, Kind, Summary};
use crate::base::Reach;
use crate::consumers;
use crate::cursor::{Cursor, MAX_PAGE_ROWS};
use crate::pin::{Pin, SEPARATOR};
use crate::refusal::Refusal;
use crate::request::{Question, Request, Start};

struct Pinned {
    table: Table,
    pin: Pin,
    coverage: Coverage,
}

/// Each table is read when it is first used, and then stays as it was.
pub struct Reading {
    lake: Lake,
    config: Arc<Config>,
    evidence: Evidence,
    pin: Option<String>,
    tables: Mutex<BTreeMap<TableName, Arc<Pinned>>>,
}

/// What came of a request.
pub enum Outcome {
    Ready(Answer),
    /// It may be given if the request allows an incomplete one. `may_heal` says whether waiting could help.
    Incomplete {
        answer: Answer,
        refusal: Error,
        may_heal: bool,
    },
}

impl Reading {
    pub fn open(lake: &Lake, config: Arc<Config>, pin: Option<String>) -> Result<Self> {
        Ok(Self { evidence: lake.evidence()?, lake: lake.clone(), config, pin, tables: Mutex::default() })
    }

    fn pinned(&self, name: &str) -> Result<Arc<Pinned>> {
        let name = TableName::new(name)?;
        if let Some(pinned) = self.tables.lock().get(&name) {
            return Ok(pinned.clone());
        }
        let table = access::table(&self.lake, &self.config, name.as_str())?;
        let coverage = self.evidence.coverage_of(&table);
        let current = Pin::current(&table, &coverage);
        let (coverage, pin) = match &self.pin {
            Some(text) => current.earlier(text, &table).map(|pin| (pin.limit(coverage), pin))?,
            None => (coverage, current),
        };
        Ok(self.tables.lock().entry(name).or_insert(Arc::new(Pinned { table, pin, coverage })).clone())
    }

    /// The tables that a glob matches, of which there must be one.
    pub fn matching(&self, pattern: &str) -> Result<Vec<TableName>> {
        match access::tables(&self.lake, &self.config, pattern)? {
            none if none.is_empty() => Ok(vec![self.pinned(pattern)?.table.name().clone()]),
            tables => Ok(tables.iter().map(|table| table.name().clone()).collect()),
        }
    }

    pub fn table_names(&self) -> Result<Vec<TableName>> {
        Ok(access::tables(&self.lake, &self.config, "*")?.iter().map(|table| table.name().clone()).collect())
    }

    /// A table's latest columns. Asking does not add it to the pin.
    pub fn columns(&self, name: &str) -> Result<Vec<Column>> {
        let table = access::table(&self.lake, &self.config, name)?;
        Ok(Masks::of(&table, &self.config)?.seen(&Kind::Snapshot.columns(&table, SourceTime::MAX).0))
    }

    /// Whether a token's rules apply.
    pub fn is_restricted(&self) -> bool {
        self.config.access.token.is_some()
    }

    /// Of the tables that have been used.
    pub fn pin(&self) -> String {
        let tables = self.tables.lock();
        tables.values().map(|pinned| pinned.pin.to_string()).collect::<Vec<_>>().join(SEPARATOR)
    }

    /// The cursor after the last change that a consumer can be given.
    pub fn end_cursor(&self, name: &str) -> Result<String> {
        let Pinned { table, pin, .. } = &*self.pinned(name)?;
        Ok(Cursor::end(table, &self.evidence, pin.arrival).text(table))
    }

    /// Answers at once, or refuses.
    pub fn answer(&self, request: &Request) -> Result<Answer> {
        match self.check(request)? {
            Outcome::Ready(answer) => Ok(answer),
            Outcome::Incomplete { answer, .. } if request.allow_incomplete => Ok(answer),
            Outcome::Incomplete { refusal, .. } => Err(refusal),
        }
    }

    pub fn check(&self, request: &Request) -> Result<Outcome> {
        let zone = request.zone(self.config.timezone)?;
        let period = request.question.period(zone, SourceTime::now())?;
        let Pinned { table, pin, coverage } = &*self.pinned(&request.table)?;
        let earliest = period.from.or(period.to).unwrap_or(pin.latest);
        if let Some(retained) = table.schema().retained.filter(|retained| earliest < retained.from) {
            let (name, from) = (table.name(), retained.from.local(zone));
            return Err(Error::Expired(format!("{name} keeps its history only from {from} ({zone}); see `retain`")));
        }
        let mut as_of = period.to.unwrap_or(pin.latest);
        let (kind, mut basis) = match (&request.question, period.from) {
            (Question::Net { .. }, Some(from)) => {
                let ends = coverage.basis(from, from).zip(coverage.basis(as_of, as_of));
                (Kind::Net(from), ends.map(|(first, last)| first.max(last)))
            }
            (_, Some(from)) => (Kind::Slice(from), coverage.basis(from.next().min(as_of), as_of)),
            (question, None) => (self.kind(question, table, pin)?, coverage.basis(as_of, as_of)),
        };
        let loads = coverage.0.iter().filter(|span| span.basis == Basis::Load).filter_map(|span| span.through);
        if let Some(load) = loads.filter(|&load| load > as_of).min()
            && basis.is_none()
            && request.or_next_load
            && matches!(kind, Kind::Snapshot)
        {
            (as_of, basis) = (load, Some(Basis::Load));
        }
        let assumed = basis == Some(Basis::Assumed);
        let summary = Summary {
            rows: 0,
            as_of,
            complete: basis.is_some(),
            assumed,
            complete_through: if assumed { coverage.through_by(Basis::Assumed) } else { coverage.through() },
            pin: pin.to_string(),
            cursor: kind.cursor().map(|cursor| cursor.text(table)),
        };
        // Made before any wait, so that a mistake in the request shows at once.
        let reach = Reach { instant: as_of, arrival: pin.arrival };
        let answer = Answer::new(table.clone(), &self.config, request, kind, reach, summary)?;
        if basis.is_some() || period.to.is_none() {
            return Ok(Outcome::Ready(answer));
        }
        let (refusal, may_heal) =
            Refusal { request, table, period: &period, zone, evidence: &self.evidence, coverage }.explain();
        Ok(Outcome::Incomplete { answer, refusal, may_heal })
    }

    fn kind(&self, question: &Question, table: &Table, pin: &Pin) -> Result<Kind> {
        let (start, limit) = match question {
            Question::Arrivals { start, limit } => (start, *limit),
            Question::History { .. } => return Ok(Kind::History),
            _ => return Ok(Kind::Snapshot),
        };
        if limit.is_some_and(|limit| !(1..=MAX_PAGE_ROWS).contains(&limit)) {
            return Err(Error::Usage(format!("a page's limit is from 1 to {MAX_PAGE_ROWS} changes")));
        }
        let end = Cursor::end(table, &self.evidence, pin.arrival);
        let (cursor, bootstrap) = match start {
            Start::Beginning => (None, false),
            Start::Bootstrap => (None, true),
            Start::After(cursor) => (Some(cursor.clone()), false),
            Start::Consumer { name, bootstrap } => {
                (consumers::cursor(&self.lake, &self.config, name, table.name())?, *bootstrap)
            }
        };
        let after = match cursor {
            None if bootstrap => return Ok(Kind::Bootstrap(end)),
            None => Cursor(None).retained(table)?,
            Some(text) => Cursor::parse(&text, table)?,
        };
        let end = limit.map_or(Ok(end), |rows| after.page_end(end, rows, table))?;
        Ok(Kind::Arrivals(after, end.max(after)))
    }
}
