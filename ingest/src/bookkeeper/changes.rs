//! Booking a change into its table.

use std::sync::Arc;
use std::time::Duration;

use lakewind_lake::progress::{Clock, PartitionProgress};
use lakewind_lake::schema::{Column, Sighting};
use lakewind_lake::{Op, Result, Seq, SourceTime, TableName};

use super::{Bookkeeper, Place};
use crate::booking::{Arrival, Booked, Books};
use crate::decode::Reason;
use crate::decode::layout::Omitted;
use crate::decode::rows::{Change, Group, Stamp};
use crate::table_writer::BookedRows;

/// How far a source time may be past the broker's timestamp, or a file's past today, and be believed.
const BROKER_SLACK: Duration = Duration::from_secs(3600);
const FILE_SLACK: Duration = Duration::from_secs(366 * 86_400);

/// Where one group of a chunk goes.
pub(super) struct Destination {
    pub writer: usize,
    pub name: TableName,
    pub rows: BookedRows,
    producer: Arc<str>,
    closed: Option<SourceTime>,
    has_start: bool,
    is_keyless: bool,
    partition: Option<usize>,
}

/// The shape last reported for a writer, so that a run of equal rows is reported once.
pub(super) struct Sighted {
    writer: usize,
    whole: bool,
    columns: Arc<[Column]>,
    seq: Seq,
    ts: SourceTime,
}

impl Bookkeeper {
    /// A group's destination, or why its messages are dead letters and of which table.
    pub(super) fn destination(&mut self, group: &Group) -> Result<Result<Destination, (Reason, Option<TableName>)>> {
        let layout = &group.layout;
        let index = match self.tables.open(&layout.origin)? {
            Ok(index) => index,
            Err(reason) => return Ok(Err((reason, None))),
        };
        let writer = &mut self.tables.writers[index];
        let name = writer.table.name().clone();
        if let Err(reason) = writer.learned.adopt_key(layout) {
            return Ok(Err((reason, Some(name))));
        }
        let own = self.progress.tables.entry(name.clone()).or_default();
        // A tombstone names no producer.
        let producer = own
            .producers
            .first()
            .filter(|_| layout.origin.is_nameless() && !layout.is_shard)
            .map_or(layout.producer.clone(), |known| known.as_str().into());
        own.producers.insert(producer.to_string());
        own.has_shards |= layout.is_shard;
        self.progress.producers.entry(producer.to_string()).or_default();
        let has_start = !self.progress.gaps.iter().any(|gap| gap.after.is_none() && own.topics.contains(&gap.topic));
        let elsewhere = self.evidence.coverage(&name, &Default::default()).through().filter(|_| !own.has_shards);
        let own = own.through.filter(|&through| own.history_start().is_some_and(|start| start <= through));
        // Files reopen the past.
        let closed = own.max(elsewhere).filter(|_| self.file.is_none());
        let (rows, is_keyless) = (BookedRows::new(group.rows), writer.schema().key.is_empty());
        Ok(Ok(Destination { writer: index, name, rows, producer, closed, has_start, is_keyless, partition: None }))
    }

    /// Runs `work` on the books of a table and a partition.
    #[inline]
    pub(super) fn with_books<T>(
        &mut self,
        destination: &Destination,
        partition: usize,
        work: impl FnOnce(&mut Books) -> T,
    ) -> T {
        let Destination { writer, name, producer: producer_name, closed, has_start, is_keyless, .. } = destination;
        let table = self.progress.tables.get_mut(name).expect("a destination has its progress");
        let producer = self.progress.producers.get_mut(&**producer_name).expect("a destination has its producer");
        let PartitionProgress { clocks, ties, .. } = &mut self.progress.partitions[partition];
        let stored = clocks.get_mut(&**producer_name);
        let mut clock: Option<Clock> = stored.as_deref().copied();
        let joins_files = self.file.is_some();
        let result = work(&mut Books {
            clock: &mut clock,
            ties,
            producer,
            table,
            schema: self.tables.writers[*writer].schema(),
            closed: *closed,
            has_start: *has_start,
            is_keyless: *is_keyless,
            joins_files,
        });
        match (stored, clock) {
            (Some(stored), Some(clock)) => *stored = clock,
            (None, Some(clock)) => drop(clocks.insert(producer_name.to_string(), clock)),
            _ => {}
        }
        result
    }

    /// Makes an [`Arrival`] of each message in a partition.
    #[inline]
    pub(super) fn arrivals(&self, partition: usize) -> impl Fn(Place) -> Arrival + use<> {
        // Each file's lines are numbered on from the last one's.
        let first_line = self.file.as_ref().map(|_| self.progress.partitions[partition].next_offset);
        move |place| {
            let received = place.message().received;
            let horizon = match first_line {
                Some(_) => place.now.plus(FILE_SLACK),
                None => received.unwrap_or(place.now).plus(BROKER_SLACK),
            };
            Arrival { partition, offset: first_line.unwrap_or(0) + place.offset(), received, horizon }
        }
    }

    /// Gives an event that is no row its place and time.
    pub(super) fn date(&mut self, place: Place, stamp: Stamp, destination: &mut Destination) -> Booked {
        let arrival = self.arrivals(place.partition())(place);
        let booked = self.with_books(destination, place.partition(), |books| books.book(Op::Truncate, &stamp, arrival));
        self.note_route(place, &stamp, destination);
        self.note_booked(place, &booked, destination);
        booked
    }

    /// Notes that a table comes by this way.
    fn note_route(&mut self, place: Place, stamp: &Stamp, destination: &mut Destination) {
        if destination.partition.replace(place.partition()) == Some(place.partition()) {
            return;
        }
        if let Some(file) = &mut self.file {
            file.tables.insert(destination.name.clone());
        } else if let Some(table) = self.progress.tables.get_mut(&destination.name) {
            let PartitionProgress { topic, partition, .. } = &self.progress.partitions[place.partition()];
            table.topics.insert(topic.clone());
            for gap in self.progress.gaps.iter_mut().filter(|gap| gap.awaits == Some(*partition) && gap.topic == *topic)
            {
                (gap.until, gap.awaits) = (gap.until.min(stamp.time.or(gap.until)), None);
            }
        }
    }

    #[inline]
    fn note_booked(&mut self, place: Place, booked: &Booked, destination: &mut Destination) {
        if let Some(file) = &mut self.file {
            file.latest = file.latest.max(Some(booked.ts));
        } else if let Some(ended) = booked.rereads {
            let reason = "the connector read the table afresh, and nothing shows which rows had been deleted by then";
            self.table_gap(place, destination, reason, Some(ended));
        }
    }

    /// Books changes that follow each other in one partition and have one timing, so that their books are found once.
    pub(super) fn changes<'a>(
        &mut self,
        changes: impl Iterator<Item = (Place<'a>, &'a Change)> + Clone,
        group: &Group,
        destination: &mut Destination,
        sighted: &mut Vec<Sighted>,
    ) -> Result<()> {
        let Some((start, first)) = changes.clone().next() else { return Ok(()) };
        let partition = start.partition();
        if self.held.contains_key(&partition) {
            let is_replay = self.with_books(destination, partition, |books| books.is_repeat(first.op, &first.stamp));
            self.release(partition, is_replay)?;
        }
        let (arrival, mut all_booked) = (self.arrivals(partition), std::mem::take(&mut self.booked));
        self.with_books(destination, partition, |books| {
            changes
                .clone()
                .for_each(|(place, change)| all_booked.push(books.book(change.op, &change.stamp, arrival(place))))
        });
        self.note_route(start, &first.stamp, destination);
        for ((place, change), booked) in changes.zip(&all_booked) {
            self.note_key(place, change.op);
            self.note_booked(place, booked, destination);
            self.store(place, change, booked, group, destination, sighted);
        }
        all_booked.clear();
        self.booked = all_booked;
        Ok(())
    }

    #[inline]
    fn store(
        &mut self,
        place: Place,
        change: &Change,
        booked: &Booked,
        group: &Group,
        destination: &mut Destination,
        sighted: &mut Vec<Sighted>,
    ) {
        let (partition, offset) = (place.partition(), place.offset());
        self.progress.counts.changes += u64::from(change.op != Op::Before);
        self.progress.counts.late += u64::from(booked.late);
        let writer = &mut self.tables.writers[destination.writer];
        if !writer.offsets.admit(partition, &self.inputs[partition], offset, |id| writer.table.log().offset(id)) {
            return;
        }
        destination.rows.set(change, booked, partition, offset);
        // Tools that send no positions also leave columns out, and so do shards that are altered later than the rest.
        let whole = group.layout.omitted == Omitted::Dropped
            && change.stamp.position.is_some()
            && !group.layout.is_shard
            && change.op != Op::Truncate;
        let (columns, seq, ts) =
            (&group.shapes[change.shape], booked.shape_seq(&group.layout, writer.schema()), booked.ts);
        let last = sighted.iter().rposition(|last| {
            last.writer == destination.writer && if whole { last.whole } else { Arc::ptr_eq(&last.columns, columns) }
        });
        if !last
            .map(|index| &sighted[index])
            .is_some_and(|last| Arc::ptr_eq(&last.columns, columns) && last.seq <= seq && last.ts <= ts)
        {
            if let Some(index) = last {
                sighted.swap_remove(index);
            }
            sighted.push(Sighted { writer: destination.writer, whole, columns: columns.clone(), seq, ts });
            writer.learned.sight(Sighting { seq, ts, columns: columns.clone(), whole });
        }
    }
}
