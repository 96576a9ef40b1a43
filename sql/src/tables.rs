//! The lake as one query sees it: names to tables and views, and calls to answers.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::datatypes::{DataType, TimeUnit};
use chrono_tz::Tz;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Expr;
use lakewind_config::View;
use lakewind_expression::constants::without_offset;
use lakewind_lake::time::parse_day;
use lakewind_lake::{Error, SourceTime};
use lakewind_snapshot::{Caller, Question, Reading, Request, Summary};

use crate::Settings;
use crate::catalog::{DATABASE, DEFAULT_NAMESPACE};
use crate::engine::Scope;
use crate::refusal::{Refusal, Result, state};
use crate::scan::Scan;

#[derive(Clone, Copy)]
pub(crate) enum Function {
    Snapshot,
    Changes,
    NetChanges,
    History,
}

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "snapshot" => Some(Self::Snapshot),
            "changes" => Some(Self::Changes),
            "net_changes" => Some(Self::NetChanges),
            "history" => Some(Self::History),
            _ => None,
        }
    }

    fn misused(self) -> Refusal {
        let example = match self {
            Self::Snapshot => "snapshot('shop.orders', '2026-03-01T12:00:00Z'), with a time or a day",
            Self::Changes => "changes('shop.orders', '2026-03-01T09:00', '2026-03-01T10:00')",
            Self::NetChanges => "net_changes('shop.orders', '2026-03-01T09:00', '2026-03-01T10:00')",
            Self::History => "history('shop.orders')",
        };
        Refusal::usage(
            state::BAD_QUERY,
            format!("write it as {example}; each argument must be a constant, and not null"),
        )
    }
}

pub(crate) enum Found<'a> {
    Table(Arc<dyn TableProvider>),
    View(&'a View),
}

pub(crate) struct Tables<'a> {
    pub reading: &'a Reading,
    pub views: &'a [View],
    pub scope: &'a Scope,
    pub zone: Tz,
    opened: SourceTime,
    read: RefCell<Vec<Summary>>,
}

impl<'a> Tables<'a> {
    pub fn new(reading: &'a Reading, views: &'a [View], scope: &'a Scope, zone: Tz) -> Self {
        Self { reading, views, scope, zone, opened: SourceTime::now(), read: RefCell::default() }
    }

    /// A table or view that is named without a time.
    pub fn by_name(&self, name: &str) -> Result<Found<'a>> {
        self.find(name, None)
    }

    pub fn call(&self, function: Function, arguments: &[Expr]) -> Result<Arc<dyn TableProvider>> {
        let argument = |(index, value): (usize, &Expr)| {
            let stand_in = || (index > 0 && self.scope.unbound).then(|| self.opened.to_string());
            value.as_literal().and_then(typed).or_else(stand_in).ok_or_else(|| function.misused())
        };
        let arguments: Vec<_> = arguments.iter().enumerate().map(argument).collect::<Result<_>>()?;
        let found = match (function, &arguments[..]) {
            (Function::Snapshot, [name]) => self.by_name(name),
            (Function::Snapshot, [name, time]) => self.find(name, Some(&self.state_at(time.clone()))),
            (Function::Changes, [name, from, to]) => {
                self.find(name, Some(&Question::Changes { from: from.clone(), to: to.clone() }))
            }
            (Function::NetChanges, [name, from, to]) => {
                self.find(name, Some(&Question::Net { from: from.clone(), to: to.clone() }))
            }
            (Function::History, [name]) => self.find(name, Some(&Question::History { key: None })),
            _ => Err(function.misused()),
        };
        match found? {
            Found::Table(table) => Ok(table),
            Found::View(View { name, .. }) => Err(Refusal::usage(
                state::BAD_QUERY,
                format!("{name} is a view: date it with --as-of, or with SET lakewind.as_of"),
            )),
        }
    }

    fn state_at(&self, time: String) -> Question {
        let is_day = |text: &&str| parse_day(text, self.zone, self.opened).is_ok();
        Some(without_offset(&time)).filter(is_day).map(|day| Question::Day(day.into())).unwrap_or(Question::At(time))
    }

    /// The exact name wins, and needs no listing of the lake.
    fn find(&self, name: &str, question: Option<&Question>) -> Result<Found<'a>> {
        let missing = match self.open(name, question) {
            Err(missing @ Error::NotFound(_)) => missing,
            other => return Ok(other?),
        };
        let tables = self.reading.table_names()?;
        let known = || tables.iter().map(|table| table.as_str()).chain(self.views.iter().map(|view| &*view.name));
        let local = name.strip_prefix(&format!("{DATABASE}.")).unwrap_or(name);
        let plain = local.strip_prefix(&format!("{DEFAULT_NAMESPACE}.")).unwrap_or(local);
        let on_path = self.scope.search_path.iter().map(|namespace| format!("{namespace}.{name}"));
        for wanted in [name, local, plain].map(String::from).into_iter().chain(on_path) {
            let alike: Vec<_> = known().filter(|other| other.to_lowercase() == wanted.to_lowercase()).collect();
            match alike[..] {
                [] => {}
                _ if alike.contains(&&*wanted) => return Ok(self.open(&wanted, question)?),
                [only] => return Ok(self.open(only, question)?),
                _ => {
                    let advice = format!("{name} could be {}: put the exact name in quotes", alike.join(" or "));
                    return Err(Refusal::usage(state::BAD_QUERY, advice));
                }
            }
        }
        Err(missing.into())
    }

    fn open(&self, name: &str, question: Option<&Question>) -> Result<Found<'a>, Error> {
        if let Some(view) = self.views.iter().find(|view| view.name == name) {
            return Ok(Found::View(view));
        }
        let Settings { table_times, as_of, .. } = &self.scope.settings;
        let by_settings =
            || table_times.get(name).or(as_of.as_ref()).map_or(Question::Latest, |time| self.state_at(time.clone()));
        let mut request = Request::new(name, question.cloned().unwrap_or_else(by_settings));
        request.caller = Caller::Sql;
        request.timezone = Some(self.zone.name().into());
        request.allow_incomplete = self.scope.settings.allow_incomplete;
        request.or_next_load = self.scope.settings.or_next_load;
        let answer = self.reading.answer(&request)?;
        self.read.borrow_mut().push(answer.summary.clone());
        Ok(Found::Table(Arc::new(Scan::new(answer, self.zone))))
    }

    /// What holds for all the tables read.
    pub fn summary(&self) -> Summary {
        let read = self.read.borrow();
        let pin = if read.is_empty() { String::new() } else { self.reading.pin() };
        Summary::together(read.iter(), self.opened, pin)
    }
}

/// An argument as it would be typed on the command line.
fn typed(value: &ScalarValue) -> Option<String> {
    if let DataType::Timestamp(_, Some(zone)) = value.data_type() {
        let instant = value.cast_to(&DataType::Timestamp(TimeUnit::Microsecond, Some(zone))).ok()?;
        let ScalarValue::TimestampMicrosecond(Some(micros), _) = instant else { return None };
        return Some(SourceTime(micros).to_string());
    }
    Some(value.cast_to(&DataType::Utf8).ok()?.try_as_str()??.into())
}
