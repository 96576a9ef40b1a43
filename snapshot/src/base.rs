//! A base is the winning changes at one instant and one arrival cut, sorted by key.
//! It is a cache: deleting one changes no answer.

use lakewind_lake::{ChangeFile, Result, Seq, SourceTime, Store, Table};
use serde::{Deserialize, Serialize};

/// What a base covers: the changes dated up to `instant` that arrived up to `arrival`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reach {
    pub instant: SourceTime,
    pub arrival: u64,
}

impl Reach {
    /// A file that is only partly covered is read whole, since a change that is merged twice changes nothing.
    pub fn covers(self, file: &ChangeFile) -> bool {
        file.facts.max_ts <= self.instant && file.facts.max_arrival <= self.arrival
    }

    /// Whether a base with this reach can serve a read at `time`: it holds nothing that has been erased, or that a load overrules by then.
    pub fn serves(self, table: &Table, time: SourceTime) -> bool {
        let schema = table.schema();
        let is_current = self.arrival >= schema.erased.arrival
            && schema.retained.is_none_or(|retained| self.instant >= retained.from);
        is_current
            && !table.log().files().map(|file| &file.facts).any(|facts| {
                facts.superseded.is_some_and(|[first, last]| last > self.instant && first <= time)
                    && facts.min_ts <= self.instant
                    && facts.min_arrival <= self.arrival
            })
    }

    pub fn manifest(self) -> String {
        format!("{}_{}.json", self.instant.0, self.arrival)
    }

    fn parse(manifest: &str) -> Option<Self> {
        let (instant, arrival) = manifest.strip_suffix(".json")?.split_once('_')?;
        Some(Self { instant: SourceTime(instant.parse().ok()?), arrival: arrival.parse().ok()? })
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Base {
    /// The identity of the table's log, which a table made again under the same name doesn't share.
    pub log_id: String,
    /// The name of the key order.
    pub order: String,
    pub live: Vec<ChangeFile>,
    /// Set apart, because only a change that arrives out of order needs them.
    pub deleted: Vec<ChangeFile>,
    pub truncate: Option<Seq>,
    /// The last key change whose unchanged values were filled in. A change from before it may alter them.
    pub last_move: Option<Seq>,
}

impl Base {
    pub fn files(&self) -> impl Iterator<Item = &ChangeFile> {
        self.live.iter().chain(&self.deleted)
    }

    pub fn max_seq(&self) -> Seq {
        self.files().map(|file| file.facts.max_seq).chain(self.truncate).max().unwrap_or_default()
    }
}

/// The bases of one table.
pub struct Bases {
    pub folder: Store,
    log_id: String,
    /// Oldest first.
    pub reaches: Vec<Reach>,
}

impl Bases {
    pub fn list(table: &Table) -> Result<Self> {
        let folder = table.bases_folder()?;
        let mut reaches: Vec<_> = folder.list_files("")?.iter().filter_map(|name| Reach::parse(name)).collect();
        reaches.sort();
        Ok(Self { folder, log_id: table.log().id().unwrap_or_default().into(), reaches })
    }

    /// A base, unless it is gone or was made under another key.
    pub fn get(&self, reach: Reach, order: &str) -> Result<Option<Base>> {
        Ok(self.any(reach)?.filter(|base| base.order == order && base.log_id == self.log_id))
    }

    /// A base, whether or not it is of any use.
    pub fn any(&self, reach: Reach) -> Result<Option<Base>> {
        self.folder.get_json(&reach.manifest())
    }

    /// The reaches inside `limit`, the nearest first.
    pub fn within(&self, limit: Reach) -> impl Iterator<Item = Reach> {
        self.reaches
            .iter()
            .rev()
            .copied()
            .filter(move |reach| reach.instant <= limit.instant && reach.arrival <= limit.arrival)
    }

    /// Publishes a base whose files are written.
    pub fn add(&mut self, reach: Reach, base: &Base) -> Result<()> {
        self.folder.put_json(&reach.manifest(), base)?;
        if let Err(place) = self.reaches.binary_search(&reach) {
            self.reaches.insert(place, reach);
        }
        Ok(())
    }
}
