//! Messages that say something of a table or of time, and hold no row.

use std::sync::Arc;

use lakewind_config::Mask;
use lakewind_lake::progress::{Gap, InitialRead, TableVersion};
use lakewind_lake::schema::{Alteration, Altered, Column};
use lakewind_lake::{ColumnType, Op, Result, SourceTime};

use super::changes::Destination;
use super::{Bookkeeper, Place};
use crate::decode::layout::{Layout, Layouts};
use crate::decode::rows::{Fact, Image, Rows, Stamp};

impl Bookkeeper {
    /// A time by the source's clock, which speaks for one producer's tables or for all.
    pub(super) fn heartbeat(
        &mut self,
        place: Place,
        producer: Option<&str>,
        time: Option<SourceTime>,
        skipped: Option<Op>,
    ) {
        self.progress.counts.notices += 1;
        skipped.into_iter().for_each(|op| self.note_key(place, op));
        let Some(time) = time.filter(|&time| time <= self.arrivals(place.partition())(place).horizon) else { return };
        if !self.progress.producers.contains_key(producer.unwrap_or_default()) {
            self.progress.producers.insert(producer.unwrap_or_default().into(), Default::default());
        }
        for (_, own) in
            self.progress.producers.iter_mut().filter(|(name, _)| producer.is_none_or(|producer| producer == *name))
        {
            let clock = own.clock.get_or_insert_default();
            clock.ts = clock.ts.max(time);
        }
        self.file.iter_mut().for_each(|file| file.latest = file.latest.max(Some(time)));
    }

    pub(super) fn fact(
        &mut self,
        place: Place,
        layout: &Arc<Layout>,
        stamp: Stamp,
        fact: &Fact,
        destination: &mut Destination,
    ) -> Result<()> {
        self.progress.counts.notices += u64::from(!matches!(fact, Fact::Version { .. }));
        match fact {
            Fact::Keyed(key) => self.tables.writers[destination.writer].learned.declare_key(key),
            Fact::Gap(reason) => self.table_gap(place, destination, reason, stamp.time),
            Fact::Version { number, columns, ends } => {
                return self.version(
                    place,
                    layout,
                    stamp,
                    TableVersion { number: *number, columns: *columns, ended: *ends },
                    destination,
                );
            }
            Fact::Created => {
                let created =
                    InitialRead { position: [0, 0], ended: self.date(place, stamp, destination).ts, dated: true };
                self.with_books(destination, place.partition(), |books| {
                    books.table.initial_read = books.table.initial_read.or(Some(created))
                });
            }
            Fact::Altered(alterations) => {
                let booked = self.date(place, stamp, destination);
                for what in alterations {
                    // The other shards are altered at other times, which one place can't stand for.
                    let what = match what.clone() {
                        Alteration::Drop { .. } if layout.is_shard => continue,
                        Alteration::Add { column, .. } if layout.is_shard => Alteration::Add { column, default: None },
                        Alteration::Add { column, .. }
                            if let Some(mask) = self.settings.rules.mask(destination.name.as_str(), &column.name) =>
                        {
                            if mask == Mask::Hide {
                                continue;
                            }
                            Alteration::Add { column: Column { kind: ColumnType::Text, ..column }, default: None }
                        }
                        other => other,
                    };
                    let learned = &mut self.tables.writers[destination.writer].learned;
                    let seq = booked.shape_seq(layout, &learned.schema);
                    learned.alter(Altered { seq, ts: booked.ts, what, superseded: booked.superseded });
                }
            }
        }
        Ok(())
    }

    pub(super) fn table_gap(
        &mut self,
        place: Place,
        destination: &Destination,
        reason: &str,
        time: Option<SourceTime>,
    ) {
        let (topic, table) =
            (self.progress.partitions[place.partition()].topic.clone(), Some(destination.name.clone()));
        let reason = format!("{reason} ({topic}, at {})", place.offset());
        if !self.progress.gaps.iter().any(|gap| gap.table == table && gap.reason == reason) {
            let until = time.unwrap_or(place.now);
            let after = Some(self.whole_through(place.partition()).min(until));
            self.progress.gaps.push(Gap { after, until: Some(until), awaits: None, topic, table, reason });
        }
    }

    /// A UMS version rises for a TRUNCATE, which sends nothing else, and for an ALTER, which sends a termination first.
    fn version(
        &mut self,
        place: Place,
        layout: &Arc<Layout>,
        stamp: Stamp,
        seen: TableVersion,
        destination: &Destination,
    ) -> Result<()> {
        let Some(table) = self.progress.tables.get_mut(&destination.name) else { return Ok(()) };
        let known = match table.versions.get_mut(&*layout.source_table) {
            Some(known) => known,
            None => table.versions.entry(layout.source_table.to_string()).or_insert(seen),
        };
        let earlier = *known;
        if seen.number == earlier.number {
            *known =
                TableVersion { columns: seen.columns.or(earlier.columns), ended: seen.ended || earlier.ended, ..seen };
        } else if seen.number > earlier.number {
            *known = seen;
        }
        if seen.number <= earlier.number || earlier.ended {
            return Ok(());
        }
        let has_other_columns = seen.columns.zip(earlier.columns).is_some_and(|(new, old)| new != old);
        // On several partitions, the termination may be yet to be read.
        let topic = &self.progress.partitions[place.partition()].topic;
        let is_spread =
            self.progress.partitions.iter().filter(|other| other.topic == *topic && other.end_offset > 0).count() > 1;
        if has_other_columns || layout.is_shard || is_spread {
            let reason = format!(
                "its version rose from {} to {} with no termination, and nothing shows which rows are left",
                earlier.number, seen.number
            );
            self.table_gap(place, destination, &reason, stamp.time);
            return Ok(());
        }
        let mut rows = Rows::default();
        rows.message(place.index, |rows| {
            rows.change(
                &Layouts::without_columns(layout),
                Op::Truncate,
                Stamp { row: 0, ..stamp },
                Image::NONE,
                Image::NONE,
            )
        });
        self.book(place.chunk, rows.finish()?, place.base)
    }
}
