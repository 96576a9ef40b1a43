//! Which times of a table are complete, and what holds the rest back.

use std::collections::BTreeMap;

use lakewind_config::{OnSchemaChange, Source};
use serde::{Deserialize, Serialize};

use crate::dead_letters::{DeadLetters, LetterFile};
use crate::lease::SourceRecord;
use crate::loads::Load;
use crate::progress::{Gap, TableProgress};
use crate::schema::TableSchema;
use crate::{SourceTime, Table, TableName};

/// Stands for the source in the id of a gap that an operator has added.
pub const OPERATOR: &str = "";

/// Everything that bears on completeness. Read it before a table's log, which is then never behind it.
#[derive(Clone)]
pub struct Evidence {
    pub sources: BTreeMap<String, SourceRecord>,
    /// The leases of the loads that are running.
    pub running: Vec<String>,
    pub dead_letters: DeadLetters,
    /// The ids of the gaps that an operator has accepted.
    pub accepted_gaps: Vec<String>,
}

/// What a claim of completeness rests on, the firmest first.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Stream,
    Load,
    Assumed,
}

/// Times that are vouched for.
#[derive(Clone, Debug)]
pub struct Span {
    /// Empty for the instant of a load.
    pub source: String,
    pub basis: Basis,
    /// The arrival number of the load that it starts from, or 0.
    pub needs_arrival: u64,
    pub start: Option<SourceTime>,
    pub through: Option<SourceTime>,
    /// What keeps `through` from rising, other than the source's pace.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug)]
pub enum Obstacle {
    /// With its id.
    Gap(String, Gap),
    DeadLetters(u64),
    /// By a change of shape.
    Paused,
    Loading,
}

/// An obstacle, the last time that it leaves whole, and the time from which a load overcomes it.
type Limit = (Obstacle, SourceTime, Option<SourceTime>);

/// A time is complete if any span holds it.
#[derive(Clone, Debug)]
pub struct Coverage(pub Vec<Span>);

impl Evidence {
    /// The sources that feed `table`.
    pub fn feeds<'a>(&'a self, table: &'a TableName) -> impl Iterator<Item = (&'a str, &'a TableProgress)> {
        self.sources.iter().filter_map(move |(name, record)| Some((name.as_str(), record.progress.tables.get(table)?)))
    }

    /// A source's gaps that have not been accepted.
    pub fn open_gaps<'a>(&'a self, source: &'a str) -> impl Iterator<Item = &'a Gap> {
        let gaps = self.sources.get(source).into_iter().flat_map(|record| &record.progress.gaps);
        gaps.filter(|gap| !self.accepted_gaps.contains(&gap.id(source)))
    }

    /// The gaps of a table in one source, and those that an operator has added, with their ids. Loads may have closed some.
    fn feed_gaps<'a>(
        &'a self,
        (source, feed): (&'a str, &'a TableProgress),
        table: &'a TableName,
        schema: &'a TableSchema,
    ) -> impl Iterator<Item = (String, &'a Gap)> {
        let is_its_own =
            move |gap: &&Gap| gap.table.as_ref().map_or(feed.topics.contains(&gap.topic), |own| own == table);
        let found =
            self.open_gaps(source).filter(is_its_own).filter(|gap| gap.after.is_some() || feed.initial_read.is_none());
        let added = schema.gaps.iter().map(|gap| (gap.id(OPERATOR), gap));
        found.map(|gap| (gap.id(source), gap)).chain(added.filter(|(id, _)| !self.accepted_gaps.contains(id)))
    }

    /// A table's gaps that are neither accepted nor closed by a load, by their ids.
    pub fn gaps<'a>(&'a self, table: &'a Table) -> BTreeMap<String, &'a Gap> {
        let (name, schema) = (table.name(), table.schema());
        let is_open = |gap: &Gap| schema.loads.last().is_none_or(|load| !closes(load, gap.after, gap.until));
        self.feeds(name).flat_map(|feed| self.feed_gaps(feed, name, schema)).filter(|(_, gap)| is_open(gap)).collect()
    }

    /// Whether every change that was sent before one dated `time` is stored, on whichever partition.
    pub fn has_settled(&self, table: &TableName, time: SourceTime) -> bool {
        let is_past = |(source, feed): (&str, &TableProgress)| {
            let producers = &self.sources[source].progress.producers;
            let evidence = feed.producers.iter().filter_map(|name| producers.get(name)?.evidence);
            evidence.map(|clock| clock.ts).max() >= Some(time)
        };
        self.feeds(table).any(is_past)
    }

    /// The dead letters that may belong to `table`.
    pub fn letters<'a>(&'a self, table: &'a TableName) -> impl Iterator<Item = &'a LetterFile> {
        self.dead_letters.open_files().filter(move |file| {
            let facts = &file.facts;
            let on_its_topic =
                || self.feeds(table).any(|(source, feed)| source == facts.source && feed.topics.contains(&facts.topic));
            facts.tables.contains(table) || (facts.tables.is_empty() && on_its_topic())
        })
    }

    fn limits(&self, feed: (&str, &TableProgress), table: &TableName, schema: &TableSchema) -> Vec<Limit> {
        let letters: Vec<_> =
            self.letters(table).map(|file| &file.facts).filter(|facts| facts.source == feed.0).collect();
        let count = letters.iter().map(|facts| facts.count).sum();
        let gaps = self
            .feed_gaps(feed, table, schema)
            .map(|(id, gap)| (Obstacle::Gap(id, gap.clone()), gap.after.unwrap_or(SourceTime::MIN), gap.until));
        gaps.chain(letters.iter().map(|facts| (Obstacle::DeadLetters(count), facts.after, Some(facts.received))))
            .collect()
    }

    /// What each source vouches for, from the start of its history and from each load.
    pub fn coverage(&self, table: &TableName, schema: &TableSchema) -> Coverage {
        let mut by_feed: Vec<Vec<Span>> = Vec::new();
        for (source, feed) in self.feeds(table) {
            let limits = self.limits((source, feed), table, schema);
            let assumed = self.sources[source].progress.assumed_through.map(|time| (Basis::Assumed, Some(time)));
            // Nothing says what happened between a load and an initial read that came after it.
            let loads =
                schema.loads.iter().filter(|load| feed.initial_read.is_none_or(|read| read.ended <= load.cut.at));
            let mut spans = Vec::new();
            for load in [None].into_iter().chain(loads.map(Some)) {
                let start = load.map(|load| load.cut.at).or(feed.history_start());
                let stands = |(_, after, until): &&Limit| load.is_none_or(|load| !closes(load, Some(*after), *until));
                let limit = limits.iter().filter(stands).min_by_key(|(_, after, _)| *after);
                for (basis, through) in [(Basis::Stream, feed.through)].into_iter().chain(assumed) {
                    let through = through.map(|through| limit.map_or(through, |(_, after, _)| through.min(*after)));
                    spans.push(Span {
                        source: source.into(),
                        basis,
                        needs_arrival: load.map_or(0, |load| load.arrival),
                        start,
                        through: through.filter(|&through| start.is_some_and(|start| start <= through)),
                        obstacle: limit.map(|(obstacle, ..)| obstacle.clone()),
                    });
                }
            }
            by_feed.push(spans);
        }
        // Shards that come by several streams are complete through the slowest.
        if self.feeds(table).any(|(_, feed)| feed.has_shards) {
            let is_stream = |spans: &&Vec<Span>| spans[0].source != Source::FILES;
            let reach = |spans: &&Vec<Span>| Coverage(spans.to_vec()).through_by(Basis::Stream);
            let slowest = by_feed.iter().filter(is_stream).min_by_key(reach).map(|spans| spans[0].source.clone());
            by_feed.retain(|spans| !is_stream(&spans) || Some(&spans[0].source) == slowest.as_ref());
        }
        let instants = schema.loads.iter().map(|load| Span {
            source: String::new(),
            basis: Basis::Load,
            needs_arrival: load.arrival,
            start: Some(load.cut.at),
            through: Some(load.cut.at),
            obstacle: None,
        });
        Coverage(by_feed.into_iter().flatten().chain(instants).collect())
    }

    /// A table's coverage, cut short if it is paused or being loaded.
    pub fn coverage_of(&self, table: &Table) -> Coverage {
        let schema = table.schema();
        let mut coverage = self.coverage(table.name(), schema);
        let is_loading = schema.loading.as_ref().is_some_and(|loading| self.running.contains(&loading.lease));
        if let Some(cut) = schema.pending_cut().filter(|_| is_loading) {
            coverage.stop_at(cut.at.previous(), &Obstacle::Loading);
        }
        if let Some(paused) = schema.held_at(OnSchemaChange::Pause) {
            coverage.stop_at(paused, &Obstacle::Paused);
        }
        coverage
    }
}

fn closes(load: &Load, after: Option<SourceTime>, until: Option<SourceTime>) -> bool {
    after.max(until) <= Some(load.cut.at)
}

impl Span {
    /// Ends it at `limit`, if it goes further.
    pub fn cap(&mut self, limit: Option<SourceTime>) {
        self.through = self.through.min(limit).filter(|&through| self.start <= Some(through));
    }

    /// The last time that it shows to be complete, or that the load it starts from does.
    pub fn reached(&self) -> Option<SourceTime> {
        self.through.or(self.start.filter(|_| self.needs_arrival > 0))
    }
}

impl Coverage {
    pub fn start(&self) -> Option<SourceTime> {
        self.0.iter().filter_map(|span| span.start).min()
    }

    /// The last time that evidence shows to be complete.
    pub fn through(&self) -> Option<SourceTime> {
        self.through_by(Basis::Stream).max(self.through_by(Basis::Load))
    }

    pub fn through_by(&self, basis: Basis) -> Option<SourceTime> {
        self.0.iter().filter(|span| span.basis == basis).filter_map(|span| span.through).max()
    }

    fn stop_at(&mut self, last: SourceTime, obstacle: &Obstacle) {
        for span in self.0.iter_mut().filter(|span| span.obstacle.is_none() || span.through > Some(last)) {
            span.cap(Some(last));
            span.obstacle = Some(obstacle.clone());
        }
    }

    /// The span that holds `time`, or else would if its source went on.
    pub fn nearest(&self, time: SourceTime) -> Option<&Span> {
        // Until some time is complete, an earlier change may yet move the start.
        let may_reach = |span: &&Span| span.start <= Some(time) || (span.through.is_none() && span.needs_arrival == 0);
        let streamed = self.0.iter().filter(|span| span.basis == Basis::Stream).filter(may_reach);
        streamed.max_by_key(|span| (span.reached(), span.needs_arrival))
    }

    /// The firmest basis on which every time from `from` to `to` is complete.
    pub fn basis(&self, from: SourceTime, to: SourceTime) -> Option<Basis> {
        [Basis::Stream, Basis::Load, Basis::Assumed].into_iter().find(|&basis| {
            let allowed = self.0.iter().filter(|span| span.basis <= basis);
            let mut spans: Vec<_> = allowed.filter_map(|span| span.start.zip(span.through)).collect();
            spans.sort();
            let extend = |uncovered: SourceTime, (start, through): (SourceTime, SourceTime)| {
                if start <= uncovered { uncovered.max(through.next()) } else { uncovered }
            };
            spans.into_iter().fold(from, extend) > to
        })
    }
}
