//! Takes decoded chunks in their partitions' order, and sends each event where it belongs.

mod changes;
mod facts;
mod masks;
mod tombstones;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakewind_lake::coverage::Evidence;
use lakewind_lake::dead_letters::DeadLetter;
use lakewind_lake::progress::{Progress, TableProgress};
use lakewind_lake::{Error, Lake, Result, SourceTime, TableName};

use crate::booking::Booked;
use crate::chunk::Message;
use crate::decode::rows::{Decoded, Event};
use crate::formats::{Decoder, recognise};
use crate::letter_writer::LetterWriter;
use crate::offsets::Input;
use crate::tables::Tables;
use crate::{Chunk, Settings};
use tombstones::HeldTombstones;

/// So few that they stay in the nearest cache.
const BOOKED_AT_ONCE: usize = 64;

/// The file being read, if the source is files.
#[derive(Default)]
pub struct OpenFile {
    pub lines: i64,
    pub tables: BTreeSet<TableName>,
    pub latest: Option<SourceTime>,
    /// Keys whose last change is a delete. A file may mix partitions, and so part a delete from its tombstone.
    pub awaiting_tombstone: hashbrown::HashSet<u64>,
    /// For dead letters that are read again, the last time that is complete without them.
    pub replayed: Option<SourceTime>,
}

pub struct Bookkeeper {
    pub progress: Progress,
    /// Beside `progress.partitions`.
    pub inputs: Vec<Input>,
    pub tables: Tables,
    pub letters: LetterWriter,
    pub file: Option<OpenFile>,
    settings: Arc<Settings>,
    source: String,
    /// As it was at the start, for what other sources have called complete.
    evidence: Evidence,
    held: BTreeMap<usize, HeldTombstones>,
    decoder: Decoder,
    /// Empty between uses.
    booked: Vec<Booked>,
}

/// A message in its chunk.
#[derive(Clone, Copy)]
struct Place<'a> {
    chunk: &'a Chunk,
    index: usize,
    /// Added to the offsets in the chunk.
    base: i64,
    now: SourceTime,
}

impl Place<'_> {
    fn message(&self) -> &Message {
        &self.chunk.messages()[self.index]
    }

    fn partition(&self) -> usize {
        self.message().partition
    }

    fn offset(&self) -> i64 {
        self.base + self.message().offset
    }

    fn key(&self) -> Option<&[u8]> {
        self.chunk.key(self.message())
    }

    fn value(&self) -> Option<&[u8]> {
        self.chunk.value(self.message())
    }
}

impl Bookkeeper {
    pub fn new(lake: &Lake, source: &str, settings: Arc<Settings>, progress: Progress) -> Result<Self> {
        let mut evidence = lake.evidence()?;
        evidence.sources.remove(source);
        Ok(Self {
            progress,
            inputs: Vec::new(),
            tables: Tables::new(lake.clone(), settings.clone()),
            letters: LetterWriter::new(source.into(), &settings, evidence.dead_letters.clone()),
            file: None,
            decoder: Decoder::new(settings.clone()),
            settings,
            source: source.into(),
            evidence,
            held: BTreeMap::new(),
            booked: Vec::new(),
        })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn take(&mut self, chunk: &Chunk, decoded: Decoded) -> Result<()> {
        let first_line = self.file.as_ref().map_or(0, |file| file.lines);
        self.book(chunk, decoded, first_line)?;
        if let Some(file) = &mut self.file {
            file.lines += chunk.lines;
        } else {
            for last in chunk.messages().chunk_by(|a, b| a.partition == b.partition).filter_map(<[_]>::last) {
                let known = &mut self.progress.partitions[last.partition];
                (known.next_offset, known.last_message) = (last.offset + 1, Some((last.offset, chunk.hash(last))));
            }
        }
        Ok(())
    }

    fn book(&mut self, chunk: &Chunk, decoded: Decoded, base: i64) -> Result<()> {
        let Decoded { mut groups, events } = decoded;
        self.mask_renamed(&mut groups, &events)?;
        let now = SourceTime::now();
        let mut destinations = groups.iter().map(|group| self.destination(group)).collect::<Result<Vec<_>>>()?;
        let mut sighted = Vec::new();
        let mut refused = None;
        let is_understood = events.iter().any(|(_, event)| matches!(event, Event::Change(_)));
        let place_of = |index: usize| Place { chunk, index, base, now };
        let are_alike = |(a, left): &(usize, Event), (b, right): &(usize, Event)| {
            matches!((left, right), (Event::Change(left), Event::Change(right))
                if left.group == right.group && left.stamp.timing == right.stamp.timing)
                && place_of(*a).partition() == place_of(*b).partition()
        };
        for alike in events.chunk_by(are_alike).flat_map(|alike| alike.chunks(BOOKED_AT_ONCE)) {
            let (place, event) = (place_of(alike[0].0), &alike[0].1);
            let group = match event {
                Event::Change(change) => change.group,
                Event::Fact { group, .. } => *group,
                Event::Notice => {
                    self.progress.counts.notices += 1;
                    continue;
                }
                Event::Heartbeat { producer, time, skipped } => {
                    self.heartbeat(place, producer.as_deref(), *time, *skipped);
                    continue;
                }
                Event::Tombstone => {
                    self.tombstone(place)?;
                    continue;
                }
                Event::Dead(reason, group) => {
                    let table = group.and_then(|group| {
                        destinations[group].as_ref().map_or_else(|(_, table)| table.clone(), |to| Some(to.name.clone()))
                    });
                    let reason = self.explain(place, reason, is_understood)?;
                    self.refuse(place, &reason, table)?;
                    continue;
                }
            };
            match (&mut destinations[group], event) {
                (Ok(destination), Event::Change(_)) => {
                    let changes = alike.iter().filter_map(|(index, event)| match event {
                        Event::Change(change) => Some((place_of(*index), change)),
                        _ => None,
                    });
                    self.changes(changes, &groups[group], destination, &mut sighted)?
                }
                (Ok(destination), Event::Fact { stamp, fact, .. }) => {
                    self.fact(place, &groups[group].layout, *stamp, fact, destination)?
                }
                (Err((reason, table)), _) => {
                    let mut messages =
                        alike.iter().map(|(index, _)| *index).filter(|&index| refused.replace(index) != Some(index));
                    messages.try_for_each(|index| self.refuse(place_of(index), reason, table.clone()))?
                }
                _ => {}
            }
        }
        for (group, destination) in groups.into_iter().zip(destinations) {
            if let Ok(destination) = destination {
                let bytes = self.tables.writers[destination.writer].add(group, destination.rows, &self.inputs)?;
                self.tables.write_full(destination.writer, bytes)?;
            }
        }
        Ok(())
    }

    /// Says so if the message is in another format. If nothing has ever decoded, that is the operator's mistake, not the message's.
    fn explain(&self, place: Place, reason: &str, is_understood: bool) -> Result<String> {
        let format = self.settings.decoding.format;
        let Some(other) = place.value().and_then(recognise).filter(|&other| other != format) else {
            return Ok(reason.into());
        };
        let is_replay = self.file.as_ref().is_some_and(|file| file.replayed.is_some());
        if is_understood || is_replay || self.progress.counts.changes > 0 {
            return Ok(format!("the message looks like {other}, not {format}"));
        }
        Err(Error::Failed(format!("the messages look like {other}, not {format}: set the format to {other}")))
    }

    fn tables_of(&self, partition: usize) -> impl Iterator<Item = (&TableName, &TableProgress)> {
        let topic = &self.progress.partitions[partition].topic;
        self.progress.tables.iter().filter(move |(name, table)| match &self.file {
            Some(file) => file.tables.is_empty() || file.tables.contains(name),
            None => table.topics.contains(topic),
        })
    }

    /// The last time that stays complete if the partition's next message is lost.
    pub fn whole_through(&self, partition: usize) -> SourceTime {
        let clock = self.progress.partitions[partition].clocks.values().map(|clock| clock.ts.previous()).min();
        let promised = self.tables_of(partition).filter_map(|(_, table)| table.through).min();
        self.file
            .as_ref()
            .map_or(clock.max(promised), |file| file.replayed.or(clock).or(promised))
            .unwrap_or(SourceTime::MIN)
    }

    fn refuse(&mut self, place: Place, reason: &str, table: Option<TableName>) -> Result<()> {
        let partition = place.partition();
        self.release(partition, false)?;
        let (after, input) = (self.whole_through(partition), &self.inputs[partition]);
        let (key, value) = (place.key().map(Vec::from), place.value().map(Vec::from));
        let letter =
            DeadLetter { partition: input.partition, offset: place.offset(), reason: reason.into(), key, value };
        self.progress.counts.dead_letters += 1;
        self.letters.add(partition, input, &self.progress.partitions[partition].topic, table, after, letter)
    }
}
