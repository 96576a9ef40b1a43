//! Why an answer is not complete, and what to do about it.

use chrono_tz::Tz;
use lakewind_config::Source;
use lakewind_lake::coverage::{Basis, Coverage, Evidence, Obstacle, Span};
use lakewind_lake::{Error, SourceTime, Table};

use crate::request::{Caller, Period, Request};

/// What keeps a source from vouching for later times, other than having no later changes.
pub(crate) fn holdback(evidence: &Evidence, span: &Span, now: SourceTime) -> Option<String> {
    let name = &span.source;
    let record = evidence.sources.get(name)?;
    let behind = record.progress.partitions.iter().max_by_key(|known| known.lag()).filter(|known| known.lag() > 0);
    Some(match (&span.obstacle, &record.progress.trouble, behind) {
        (Some(Obstacle::Gap(_, gap)), ..) => format!("source \"{name}\" has a gap: {}", gap.reason),
        (Some(Obstacle::Loading), ..) => "it is being loaded".into(),
        (Some(Obstacle::DeadLetters(1)), ..) => "a message could not be decoded, and is kept as a dead letter".into(),
        (Some(Obstacle::DeadLetters(count)), ..) => {
            format!("{count} messages could not be decoded, and are kept as dead letters")
        }
        (Some(Obstacle::Paused), ..) => "it is paused, by an operator or because its columns changed".into(),
        _ if name == Source::FILES => return None,
        (_, Some(trouble), _) if !record.is_owned(now) => format!("source \"{name}\" is not being ingested: {trouble}"),
        _ if !record.is_owned(now) => format!("source \"{name}\" is not being ingested"),
        (_, Some(trouble), _) => format!("source \"{name}\" is stuck: {trouble}"),
        (.., Some(known)) => {
            format!("source \"{name}\" is {} messages behind on {}/{}", known.lag(), known.topic, known.partition)
        }
        (None, None, None) => return None,
    })
}

pub(crate) struct Refusal<'a> {
    pub request: &'a Request,
    pub table: &'a Table,
    pub period: &'a Period,
    pub zone: Tz,
    pub evidence: &'a Evidence,
    /// As it was under the request's pin, if that has one.
    pub coverage: &'a Coverage,
}

impl Refusal<'_> {
    /// The error, and whether waiting could end it.
    pub fn explain(&self) -> (Error, bool) {
        let coverage = self.coverage;
        let earliest = self.period.from.map(SourceTime::next).or(self.period.to).unwrap_or(SourceTime::MAX);
        let through = |time: Option<SourceTime>| {
            time.map_or("no time is complete yet".into(), |time| format!("complete through {}", time.local(self.zone)))
        };
        let span = coverage.nearest(earliest);
        let loads = || coverage.0.iter().filter(|span| span.basis == Basis::Load).filter_map(|span| span.start);
        let pinned = self.request.pin.as_ref().map(|_| coverage.through());
        let mut remedies = Vec::new();
        let mut may_heal = false;
        let reason = match (pinned, span, coverage.start()) {
            (None, None, _) if let Some(load) = loads().rfind(|&load| load <= earliest) => {
                may_heal = true;
                format!("it is complete at its loads, and the last before that time was at {}", load.local(self.zone))
            }
            (_, None, Some(start)) => format!("its history starts at {}", start.local(self.zone)),
            (Some(pinned), ..) => format!("under this pin, {}", through(pinned)),
            (None, span, _) => {
                may_heal = true;
                let program =
                    if let Caller::Shell { program, .. } = &self.request.caller { program } else { "lakewind" };
                let table = shlex::try_quote(self.table.name().as_str()).unwrap_or_default();
                match span.and_then(|span| Some((&span.source, span.obstacle.as_ref()?))) {
                    Some((_, Obstacle::DeadLetters(_))) => {
                        remedies.push(("see why", format!("{program} dead-letters list {table}")));
                        remedies.push(("try them again", format!("{program} dead-letters replay {table}")));
                        remedies.push(("go on without", format!("{program} dead-letters dismiss {table}")));
                    }
                    Some((_, Obstacle::Gap(id, _))) => {
                        if loads().all(|load| load < earliest) {
                            remedies
                                .push(("heal it from now on", format!("{program} load {table} --from DATABASE_URL")));
                        }
                        remedies.push(("go on without", format!("{program} gaps accept {id}")))
                    }
                    Some((_, Obstacle::Paused)) => remedies.push(("let it go on", format!("{program} resume {table}"))),
                    _ if self.request.wait.is_none() && !matches!(self.request.caller, Caller::Sql) => {
                        remedies.push(("wait for it", self.amended("--wait 2h", "wait=2h")))
                    }
                    _ => {}
                }
                let held_by = span.map_or("its first commit is not finished".into(), |span| {
                    holdback(self.evidence, span, SourceTime::now()).unwrap_or_else(|| match span.source.as_str() {
                        Source::FILES => "the ingested files end there".into(),
                        name => format!("source \"{name}\" has sent nothing since"),
                    })
                });
                format!("{}; {held_by}", through(span.and_then(|span| span.reached())))
            }
        };
        if self.period.from.is_none() && loads().any(|load| load > earliest) {
            remedies.push(("use the next load", self.amended("--or-next-load", "or_next_load=true")));
        }
        remedies.push(("take what is there", self.amended("--allow-incomplete", "allow_incomplete=true")));
        let last = remedies.len() - 1;
        let line = |(index, (label, command)): (usize, &(&str, String))| {
            format!("\n  {:<23}{command}", format!("{}{label}:", if index == last && last > 0 { "or " } else { "" }))
        };
        let remedies: String = remedies.iter().enumerate().map(line).collect();
        (
            Error::Incomplete(format!(
                "{} is not complete for {}\n  {reason}{remedies}",
                self.table.name(),
                self.period.words
            )),
            may_heal,
        )
    }

    fn amended(&self, option: &str, parameter: &str) -> String {
        match &self.request.caller {
            Caller::Shell { command, .. } => format!("{command} {option}"),
            Caller::Http { url } => format!("GET {url}&{parameter}"),
            Caller::Job => format!("add \"{}\"", parameter.replace('=', "\": \"")).replace("\"true\"", "true"),
            Caller::Sql => format!("SET lakewind.{}", parameter.replace('=', " = ")),
        }
    }
}
