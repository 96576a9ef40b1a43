//! The rules that give a change its place and its time. Position decides, time selects.

use std::time::Duration;

use lakewind_lake::loads::Whereabouts;
use lakewind_lake::progress::{Clock, InitialRead, LogRestart, ProducerProgress, TableProgress, Ties};
use lakewind_lake::schema::TableSchema;
use lakewind_lake::{Op, Seq, SourceTime};

use crate::decode::layout::Layout;
use crate::decode::rows::{Stamp, Timing};

/// Commit times step backwards in a log by far less than this.
const COMMIT_JITTER: Duration = Duration::from_secs(1);
const FIRST_EPOCH: i64 = 1;

/// What is known of a message apart from its content.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub partition: usize,
    /// Rises through the partition.
    pub offset: i64,
    pub received: Option<SourceTime>,
    /// Any later source time is absurd.
    pub horizon: SourceTime,
}

pub struct Booked {
    pub seq: Seq,
    pub ts: SourceTime,
    /// Whether `ts` was moved because its own time was already complete.
    pub late: bool,
    /// The load whose dump holds the change, if that has ended.
    pub superseded: Option<SourceTime>,
    /// Set on the first row of an initial read that comes after the table's history has begun: its time.
    pub rereads: Option<SourceTime>,
}

impl Booked {
    /// Its place in the table's history of shapes. Shards have unrelated positions, and go by time.
    /// What a load has overruled comes before that load's own shape.
    pub fn shape_seq(&self, layout: &Layout, schema: &TableSchema) -> Seq {
        let own = if layout.is_shard { Seq([FIRST_EPOCH, self.ts.0, 0, 0]) } else { self.seq };
        let load = self.superseded.and_then(|at| schema.loads.iter().find(|load| load.cut.at == at));
        load.map_or(own, |load| own.min(load.follows))
    }
}

/// The state that one change is booked against.
pub struct Books<'a> {
    /// The partition's clock for this producer.
    pub clock: &'a mut Option<Clock>,
    pub ties: &'a mut Option<Ties>,
    pub producer: &'a mut ProducerProgress,
    pub table: &'a mut TableProgress,
    pub schema: &'a TableSchema,
    /// Answers up to this time have been called complete.
    pub closed: Option<SourceTime>,
    /// Whether the table's stream began whole.
    pub has_start: bool,
    pub is_keyless: bool,
    /// Whether a partition with no clock yet carries on from the producer's, as one file does from the last.
    pub joins_files: bool,
}

impl Books<'_> {
    #[inline(always)]
    pub fn book(&mut self, op: Op, stamp: &Stamp, arrival: Arrival) -> Booked {
        let is_read = matches!(stamp.timing, Timing::InitialRead | Timing::Pull);
        let booked = if is_read { self.book_read(op, stamp, arrival) } else { self.book_change(op, stamp, arrival) };
        let Some(position) =
            stamp.position.filter(|_| self.is_keyless && op != Op::Truncate && (stamp.ties || is_read))
        else {
            return booked;
        };
        // Equal rows at one position are numbered as they come, which a replay does the same way.
        let row = self.ties.filter(|ties| ties.position == position).map_or(0, |ties| ties.row.wrapping_add(1));
        *self.ties = Some(Ties { position, row, is_read });
        // A read of a table with no key is spread over the partitions.
        let number = if is_read { u64::from(row) * 1021 + arrival.partition as u64 } else { row.into() };
        Booked { seq: booked.seq.told_apart(number), ..booked }
    }

    fn book_read(&mut self, op: Op, stamp: &Stamp, arrival: Arrival) -> Booked {
        let time = arrival.sane(stamp.time);
        let sent = arrival.sane(stamp.sent).or(arrival.received);
        let rereads = self.note_read(stamp, time, sent);
        let ts = time.or(self.clock.map(|clock| clock.ts)).unwrap_or_default();
        let [major, minor] = stamp.position.unwrap_or([0, arrival.offset]);
        let seen = seen(op, stamp, [major, minor], ts);
        let epoch = if stamp.timing == Timing::Pull && stamp.position.is_some() {
            self.epoch(seen, stamp.timing, false)
        } else {
            0
        };
        let read = Whereabouts { time: time.or(sent).unwrap_or(ts), transaction: None, server: 0, position: None };
        let booked = self.settle(Seq([epoch, major, minor, seen.seq.0[3]]), ts, read);
        Booked { rereads: rereads.filter(|_| booked.superseded.is_none()), ..booked }
    }

    #[inline(always)]
    fn book_change(&mut self, op: Op, stamp: &Stamp, arrival: Arrival) -> Booked {
        let clock_time = self.clock.map(|clock| clock.ts);
        // In an hour that the zone repeats, a time well behind the clock is in the second round.
        let repeat = Duration::from_secs(stamp.repeat_seconds.into());
        let time = arrival
            .sane(stamp.time)
            .map(|time| if clock_time > Some(time.plus(repeat / 2)) { time.plus(repeat) } else { time });
        let own_time = time.filter(|_| stamp.timing != Timing::AtClock);
        let sent = arrival.sane(stamp.sent).or(arrival.received);
        let carries_no_time = stamp.time.is_none() && stamp.position.is_none() && sent.is_some();
        let dated = match (own_time, stamp.timing) {
            (Some(time), _) => time,
            (None, Timing::AtClock) => {
                self.reached().map(|clock| clock.ts).or(self.table.history_start()).or(sent).unwrap_or_default()
            }
            (None, _) if clock_time.is_none() || carries_no_time => {
                self.table.connector_clock = true;
                sent.unwrap_or_default()
            }
            (None, _) => clock_time.unwrap_or_default(),
        };
        let lifted = dated.max(clock_time.unwrap_or(dated));
        let Stamp { transaction, server, position, .. } = *stamp;
        let whereabouts = |time| Whereabouts { time, transaction, server, position };
        let (ts, booked) = match (stamp.timing, stamp.position) {
            (Timing::AtClock, _) => {
                // Each load's rows take the place after their keys' last, and this must outrank them.
                let seq = self.reached().map_or(Seq([FIRST_EPOCH, 0, 0, 0]), |clock| clock.seq);
                let seq = seq.after(1 + 2 * self.schema.loads.len() as i64);
                let change = Whereabouts { position: None, transaction: None, ..whereabouts(sent.unwrap_or(dated)) };
                (dated, self.settle(seq, dated, change))
            }
            (_, None) => {
                let booked = self.settle(Seq::default(), lifted, whereabouts(lifted));
                (lifted, Booked { seq: Seq([FIRST_EPOCH, booked.ts.0, arrival.offset, ordinal(op, stamp)]), ..booked })
            }
            (timing, Some([major, minor])) => {
                let seen = seen(op, stamp, [major, minor], dated);
                let seq = Seq([self.epoch(seen, timing, own_time.is_some()), major, minor, seen.seq.0[3]]);
                let advances = self.clock.is_none_or(|clock| seq > clock.seq);
                let ts = if timing == Timing::Statement && advances { lifted } else { dated };
                (ts, self.settle(seq, ts, whereabouts(ts)))
            }
        };
        let reached = Clock { seq: booked.seq, ts, server: stamp.server };
        advance(self.clock, reached);
        if own_time.is_some() {
            advance(&mut self.producer.clock, reached);
        }
        self.table.first_change = Some(self.table.first_change.map_or(booked.ts, |first| first.min(booked.ts)));
        booked
    }

    fn reached(&self) -> Option<Clock> {
        self.clock.or(self.producer.clock.filter(|_| self.joins_files))
    }

    /// Whether the partition has been past this change already.
    pub fn is_repeat(&self, op: Op, stamp: &Stamp) -> bool {
        let (Some(clock), Some([major, minor])) = (self.reached(), stamp.position) else { return false };
        let seen = seen(op, stamp, [major, minor], stamp.time.unwrap_or(clock.ts));
        match stamp.timing {
            Timing::InitialRead => self.table.initial_read.is_some_and(|read| read.position == [major, minor]),
            Timing::AtClock => false,
            _ => position(seen) <= position(clock) && seen.ts <= clock.ts,
        }
    }

    /// Moves a change past the loads that lack it, and past the answers that have been called complete.
    #[inline(always)]
    fn settle(&self, seq: Seq, mut ts: SourceTime, change: Whereabouts) -> Booked {
        let (loads, mut superseded) = (&self.schema.loads, None);
        let near = loads[loads.partition_point(|load| load.cut.is_long_before(change.time))..].iter();
        for (cut, has_ended) in
            near.map(|load| (&load.cut, true)).chain(self.schema.pending_cut().map(|cut| (cut, false)))
        {
            if cut.holds(change) {
                (ts, superseded) = (ts.min(cut.at), has_ended.then_some(cut.at));
                break;
            }
            ts = ts.max(cut.at.next());
        }
        let closed = self.closed.filter(|&closed| ts <= closed);
        Booked { seq, ts: closed.map_or(ts, SourceTime::next), late: closed.is_some(), superseded, rereads: None }
    }

    /// History starts when the first initial read ends. One that was broken off and begun again counts as the same.
    /// Gives the time of a read that begins after that, when the connector has lost its place.
    fn note_read(&mut self, stamp: &Stamp, time: Option<SourceTime>, sent: Option<SourceTime>) -> Option<SourceTime> {
        let read = InitialRead {
            position: stamp.position.unwrap_or_default(),
            ended: time.or(sent).unwrap_or_default(),
            dated: time.is_some(),
        };
        let before_changes = self.table.first_change.is_none_or(|first| read.ended <= first);
        let other = self.table.initial_read.filter(|known| known.position != read.position && known.position != [0, 0]);
        let ended = other.map_or(read.ended, |other| other.ended.max(read.ended));
        let follows_changes = other.is_some() && self.table.first_change.is_some_and(|first| first < ended);
        let follows_load =
            self.table.initial_read.is_none() && self.schema.loads.last().is_some_and(|load| load.cut.at < ended);
        let rereads = (follows_changes || follows_load)
            && stamp.timing == Timing::InitialRead
            && self.table.reread.replace(read.position) != Some(read.position);
        match &mut self.table.initial_read {
            None if self.closed.is_none() || !self.has_start || before_changes => self.table.initial_read = Some(read),
            Some(known) if (known.position == read.position || before_changes) && read.ended > known.ended => {
                *known = read
            }
            _ => {}
        }
        rereads.then_some(ended)
    }

    /// The epoch of a change whose `seq` has none yet. A new one starts where the position falls but the time rises.
    #[inline]
    fn epoch(&mut self, seen: Clock, timing: Timing, is_dated: bool) -> i64 {
        let restarts = &mut self.producer.restarts;
        let epoch = restarts
            .iter()
            .rposition(|restart| follows(restart, seen))
            .map_or(FIRST_EPOCH, |index| FIRST_EPOCH + 1 + index as i64);
        let latest = FIRST_EPOCH + restarts.len() as i64;
        if epoch < latest || !is_dated {
            return epoch;
        }
        let fell_from =
            |mark: &Clock| mark.seq.epoch() == epoch && position(seen) < position(*mark) && seen.ts >= mark.ts;
        let other_server = |mark: &Clock| mark.server != 0 && seen.server != 0 && mark.server != seen.server;
        let much_later = |mark: &Clock| seen.ts > mark.ts.plus(COMMIT_JITTER);
        let old = (self
            .clock
            .filter(|mark| fell_from(mark) && (other_server(mark) || (timing == Timing::Commit && much_later(mark)))))
        .or_else(|| self.producer.clock.filter(|mark| fell_from(mark) && other_server(mark)))
        .or_else(|| {
            self.producer
                .evidence
                .filter(|mark| fell_from(mark) && much_later(mark) && timing != Timing::CommitUnordered)
        });
        restarts.extend(old.map(|old| LogRestart { old, new: seen }));
        latest + i64::from(old.is_some())
    }
}

impl Arrival {
    #[inline]
    fn sane(&self, time: Option<SourceTime>) -> Option<SourceTime> {
        time.filter(|&time| time <= self.horizon)
    }
}

#[inline]
fn ordinal(op: Op, stamp: &Stamp) -> i64 {
    Seq::ordinal(stamp.row, !matches!(op, Op::Delete | Op::Before))
}

/// A change as a clock, with no epoch yet.
#[inline]
fn seen(op: Op, stamp: &Stamp, [major, minor]: [i64; 2], ts: SourceTime) -> Clock {
    Clock { seq: Seq([0, major, minor, ordinal(op, stamp)]), ts, server: stamp.server }
}

#[inline]
fn position(clock: Clock) -> [i64; 3] {
    [clock.seq.0[1], clock.seq.0[2], clock.seq.0[3]]
}

/// Whether a change is in the log that began at `restart`, or in a later one.
fn follows(restart: &LogRestart, seen: Clock) -> bool {
    let LogRestart { old, new } = *restart;
    if old.server != new.server && (seen.server == old.server || seen.server == new.server) {
        return if seen.server == new.server { seen.ts >= old.ts.minus(COMMIT_JITTER) } else { seen.ts > new.ts };
    }
    seen.ts >= new.ts || (seen.ts > old.ts && position(seen) <= position(new))
}

#[inline]
fn advance(clock: &mut Option<Clock>, reached: Clock) {
    let clock = clock.get_or_insert(reached);
    if reached.seq > clock.seq {
        (clock.seq, clock.server) = (reached.seq, if reached.server == 0 { clock.server } else { reached.server });
    }
    clock.ts = clock.ts.max(reached.ts);
}
