//! A source's progress record: where a restart begins, and what is known to be complete.
//!
//! It is written after the tables' commits, so it never claims more than they hold.

use std::collections::{BTreeMap, BTreeSet};

use lakewind_config::OnSchemaChange;
use serde::{Deserialize, Serialize};

use crate::coverage::OPERATOR;
use crate::{Seq, SourceTime, TableName};

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
pub struct Progress {
    pub partitions: Vec<PartitionProgress>,
    /// By the name that each connector gives itself.
    pub producers: BTreeMap<String, ProducerProgress>,
    pub tables: BTreeMap<TableName, TableProgress>,
    pub gaps: Vec<Gap>,
    pub counts: Counts,
    /// The policy that the tables were last written under.
    pub on_schema_change: OnSchemaChange,
    /// Why the source can't be read just now.
    pub trouble: Option<String>,
    /// Under `assume_complete_after`: that long before the broker was last seen to hold nothing more.
    pub assumed_through: Option<SourceTime>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, utoipa::ToSchema)]
pub struct Counts {
    pub changes: u64,
    /// Changes that were booked after their own time, since that time was already complete.
    pub late: u64,
    /// Tombstones that only repeat a delete.
    pub tombstones: u64,
    /// Heartbeats, transaction marks and the like.
    pub notices: u64,
    pub dead_letters: u64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
pub struct PartitionProgress {
    pub topic: String,
    pub partition: i32,
    /// Rises when the topic is made again and its offsets restart.
    pub generation: u32,
    /// Everything below this offset is stored.
    pub next_offset: i64,
    /// The broker's end, when last asked.
    pub end_offset: i64,
    /// By producer: the greatest position and time seen here.
    pub clocks: BTreeMap<String, Clock>,
    /// A hash of the key, if the last message was a delete.
    pub last_delete: Option<u64>,
    pub ties: Option<Ties>,
    /// The last message's offset and hash, which tell the topic from one that was made again.
    pub last_message: Option<(i64, u64)>,
}

/// The last of the rows with no key that share a position.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct Ties {
    pub position: [i64; 2],
    pub row: u32,
    pub is_read: bool,
}

impl PartitionProgress {
    pub fn lag(&self) -> i64 {
        (self.end_offset - self.next_offset).max(0)
    }
}

/// How far a producer's changes have come.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
pub struct Clock {
    pub seq: Seq,
    pub ts: SourceTime,
    /// The database server that wrote the change at `seq`, or 0 if the messages don't say.
    pub server: u64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
pub struct ProducerProgress {
    /// Over all partitions.
    pub clock: Option<Clock>,
    /// The clock behind the last claim of completeness.
    pub evidence: Option<Clock>,
    /// The epochs after the first, which is numbered 1.
    pub restarts: Vec<LogRestart>,
}

/// A point where the source's positions started again, lower.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct LogRestart {
    /// The last that was seen of the old log, and the first of the new one.
    pub old: Clock,
    pub new: Clock,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
pub struct TableProgress {
    /// Shards may have several.
    pub producers: BTreeSet<String>,
    pub has_shards: bool,
    /// By source table, for UMS.
    pub versions: BTreeMap<String, TableVersion>,
    pub topics: BTreeSet<String>,
    pub first_change: Option<SourceTime>,
    pub initial_read: Option<InitialRead>,
    /// The position of the last read that came after the table's history had begun.
    pub reread: Option<[i64; 2]>,
    /// Every change up to this time that the topics still held is stored.
    pub through: Option<SourceTime>,
    /// Set when some changes carried no source time, and the connector's clock stood in.
    pub connector_clock: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct InitialRead {
    /// The position that its rows share.
    pub position: [i64; 2],
    pub ended: SourceTime,
    /// Whether `ended` is by the source's clock.
    pub dated: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct TableVersion {
    pub number: u64,
    /// A hash of its columns, once a message has shown them.
    pub columns: Option<u64>,
    pub ended: bool,
}

impl TableProgress {
    pub fn history_start(&self) -> Option<SourceTime> {
        match (self.initial_read, self.first_change) {
            // Streaming begins after the read, whatever the connector's clock says.
            (Some(read), Some(first)) if !read.dated => Some(read.ended.min(first)),
            (Some(read), _) => Some(read.ended),
            (None, first) => first,
        }
    }
}

/// Changes that the lake never got.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct Gap {
    pub topic: String,
    /// Set if it is only one table's.
    pub table: Option<TableName>,
    /// The last time that the gap leaves whole. `None` is a gap at the start, which an initial read makes good.
    pub after: Option<SourceTime>,
    /// No missing change is later, so a load from then on closes the gap.
    pub until: Option<SourceTime>,
    /// The partition whose next change may show that the gap ended sooner.
    pub awaits: Option<i32>,
    pub reason: String,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.changes += more.changes;
        self.late += more.late;
        self.tombstones += more.tombstones;
        self.notices += more.notices;
        self.dead_letters += more.dead_letters;
    }
}

impl std::ops::Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            changes: self.changes - earlier.changes,
            late: self.late - earlier.late,
            tombstones: self.tombstones - earlier.tombstones,
            notices: self.notices - earlier.notices,
            dead_letters: self.dead_letters - earlier.dead_letters,
        }
    }
}

impl Gap {
    pub fn id(&self, source: &str) -> String {
        // A source's gap learns its end later. An operator's longer gap must not inherit the acceptance of a shorter.
        let until = self.until.filter(|_| source == OPERATOR).map(|until| until.to_string()).unwrap_or_default();
        let facts = format!("{source} {} {:?} {}{until}", self.topic, self.after.map(|after| after.0), self.reason);
        format!("{:012x}", xxhash_rust::xxh3::xxh3_64(facts.as_bytes()) >> 16)
    }
}
