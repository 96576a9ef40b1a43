//! A table's columns over time, and the log columns that store them.

use arrow::datatypes::Field;
use lakewind_config::OnSchemaChange;
use serde::{Deserialize, Serialize};

use crate::change::{DATE, Seq, system_fields};
use crate::erasure::Erasures;
use crate::loads::{Cut, Load, Loading};
use crate::mask::Masking;
use crate::progress::Gap;
use crate::{ColumnType, Error, Origin, Result, SourceTime};

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, Hash)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: ColumnType,
}

impl Column {
    /// As answers have it.
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.kind.arrow(), true)
    }
}

/// A column of the log. It never changes type: a retyped column gets another.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct StoredColumn {
    pub stored_as: String,
    #[serde(flatten)]
    pub column: Column,
}

impl StoredColumn {
    pub fn field(&self) -> Field {
        Field::new(&self.stored_as, self.column.kind.stored_arrow(), true)
    }
}

/// The columns that a table had from one change on.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct Shape {
    pub since_seq: Seq,
    pub since: SourceTime,
    pub columns: Vec<Column>,
    /// Whether the source said that there are no others.
    pub whole: bool,
}

/// One message's evidence about a table's columns.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub seq: Seq,
    pub ts: SourceTime,
    pub columns: std::sync::Arc<[Column]>,
    /// Whether a column that is missing here has been dropped.
    pub whole: bool,
}

/// What DDL did to a column.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub enum Alteration {
    Rename {
        from: String,
        to: String,
    },
    /// The type stands until a row shows the real one.
    Add {
        column: Column,
        default: Option<String>,
    },
    Drop {
        name: String,
    },
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct Altered {
    pub seq: Seq,
    pub ts: SourceTime,
    pub what: Alteration,
    /// The load that had the altered rows before this was stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded: Option<SourceTime>,
}

/// Why a table has no key columns.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "snake_case")]
pub enum Keying {
    #[default]
    Unknown,
    None,
    AppendOnly,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq, Eq)]
pub struct TableSchema {
    /// The source table that feeds this one.
    pub origin: Option<Origin>,
    /// If empty, `keying` says why.
    pub key: Vec<String>,
    pub keying: Keying,
    pub stored: Vec<StoredColumn>,
    /// In log order.
    pub shapes: Vec<Shape>,
    pub alterations: Vec<Altered>,
    pub on_change: OnSchemaChange,
    /// Changes of shape up to this time apply, whatever `on_change` says.
    pub accepted_through: SourceTime,
    /// Oldest first.
    #[serde(default)]
    pub loads: Vec<Load>,
    pub loading: Option<Loading>,
    /// The gaps that an operator has added.
    #[serde(default)]
    pub gaps: Vec<Gap>,
    /// The last time that answers show while an operator has the table paused.
    pub paused_at: Option<SourceTime>,
    pub retained: Option<Retained>,
    #[serde(default)]
    pub erased: Erasures,
    #[serde(default)]
    pub masking: Masking,
}

/// What retention has left: the times from `from` on, and the cursors and pins from `arrival` on.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
pub struct Retained {
    pub from: SourceTime,
    pub arrival: u64,
}

impl TableSchema {
    /// The cut of a load that has not ended.
    pub fn pending_cut(&self) -> Option<&Cut> {
        self.loading.as_ref()?.cut.as_ref()
    }

    /// Every column of the log's files: the table's own, then the system's.
    pub fn log_fields(&self) -> Vec<Field> {
        self.stored.iter().map(StoredColumn::field).chain(system_fields()).collect()
    }

    /// The place of the last change of shape up to `time`.
    pub fn last_reshaping(&self, time: SourceTime) -> Seq {
        let shapes = self.shapes.iter().map(|shape| (shape.since, shape.since_seq));
        let places = shapes.chain(self.alterations.iter().map(|altered| (altered.ts, altered.seq)));
        places.filter(|(since, _)| *since <= time).map(|(_, place)| place).max().unwrap_or_default()
    }

    /// The log column for `column`, which is added if there is none.
    pub fn store(&mut self, column: &Column) -> &StoredColumn {
        let column = Column { name: column.name.clone(), kind: column.kind.storage() };
        let index = self.stored.iter().position(|stored| stored.column == column).unwrap_or_else(|| {
            self.stored.push(StoredColumn { stored_as: self.free_name(&column.name), column });
            self.stored.len() - 1
        });
        &self.stored[index]
    }

    /// Delta compares names without case, and Spark refuses some characters in them.
    fn free_name(&self, wanted: &str) -> String {
        let base = wanted.replace(|c: char| c.is_control() || " ,;{}()=".contains(c), "_");
        let system = system_fields();
        let reserved = system.iter().map(|field| field.name().as_str()).chain([DATE, ""]);
        let taken: std::collections::HashSet<_> =
            reserved.chain(self.stored.iter().map(|stored| stored.stored_as.as_str())).map(str::to_lowercase).collect();
        let candidates = std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}__{number}")));
        candidates.into_iter().find(|name| !taken.contains(&name.to_lowercase())).unwrap_or(base)
    }

    /// Takes in what a writer has learned since it read this schema.
    pub fn absorb(&mut self, writer: &Self, sightings: &[Sighting]) -> Result<()> {
        if self.loads.last() != writer.loads.last()
            || self.pending_cut() != writer.pending_cut()
            || self.loading.as_ref().is_some_and(|loading| loading.pauses_ingest)
        {
            return Err(Error::Conflict("a load of the table came in between".into()));
        }
        if self.erased.keys != writer.erased.keys {
            return Err(Error::Conflict("a key of the table was erased meanwhile".into()));
        }
        if self.origin.is_none() {
            self.origin.clone_from(&writer.origin);
        } else if self.origin != writer.origin {
            return Err(clash());
        }
        self.absorb_stored(writer)?;
        if !writer.key.is_empty() {
            self.key.clone_from(&writer.key);
        }
        if writer.keying != Keying::Unknown {
            self.keying = writer.keying;
        }
        if std::mem::replace(&mut self.on_change, writer.on_change) == OnSchemaChange::Apply
            && writer.on_change != OnSchemaChange::Apply
        {
            self.accept_changes();
        }
        writer.alterations.iter().for_each(|altered| self.alter(altered.clone()));
        sightings.iter().for_each(|sighting| self.observe(sighting));
        Ok(())
    }

    /// Takes in the log columns that a writer has added, and what it knows of their masks.
    pub fn absorb_stored(&mut self, writer: &Self) -> Result<()> {
        self.masking.absorb(&writer.masking);
        for ours in &writer.stored {
            match self.stored.iter().find(|theirs| {
                theirs.column == ours.column || theirs.stored_as.to_lowercase() == ours.stored_as.to_lowercase()
            }) {
                None => self.stored.push(ours.clone()),
                Some(theirs) if theirs == ours => {}
                Some(_) => return Err(clash()),
            }
        }
        Ok(())
    }

    pub fn alter(&mut self, altered: Altered) {
        let place = self.alterations.partition_point(|known| known.seq <= altered.seq);
        let (Alteration::Rename { to: name, .. }
        | Alteration::Drop { name }
        | Alteration::Add { column: Column { name, .. }, .. }) = &altered.what;
        // Without positions, DDL that is sent again has a new place, and is known by repeating the last word on its column.
        let last_word =
            self.alterations[..place].iter().rfind(|known| known.what.gives(name) || known.what.frees(name));
        if !self.alterations.contains(&altered)
            && last_word.is_none_or(|known| known.what != altered.what || known.ts == SourceTime::MIN)
        {
            self.alterations.insert(place, altered);
        }
    }

    fn changes_of_shape(&self) -> impl Iterator<Item = SourceTime> {
        let is_same = |old: &Column, new: &Column| {
            old.name == new.name && (old.kind == ColumnType::Unknown || old.kind.storage() == new.kind.storage())
        };
        let differs = move |pair: &&[Shape]| {
            pair[0].columns.len() != pair[1].columns.len()
                || !pair[0].columns.iter().zip(&pair[1].columns).all(|(old, new)| is_same(old, new))
        };
        self.shapes
            .windows(2)
            .filter(differs)
            .map(|pair| pair[1].since)
            .chain(self.alterations.iter().map(|altered| altered.ts))
    }

    /// The arrival number below which pins and bases no longer give what they did.
    pub fn expired_below(&self) -> u64 {
        self.erased.arrival.max(self.retained.map_or(0, |retained| retained.arrival))
    }

    pub fn accept_changes(&mut self) {
        self.accepted_through = self.changes_of_shape().fold(self.accepted_through, SourceTime::max);
    }

    /// The last time before what `policy` holds back: a change of shape, or an operator's pause.
    pub fn held_at(&self, policy: OnSchemaChange) -> Option<SourceTime> {
        self.changes_of_shape()
            .filter(|&time| self.on_change == policy && time > self.accepted_through)
            .map(SourceTime::previous)
            .chain(self.paused_at.filter(|_| policy == OnSchemaChange::Pause))
            .min()
    }
}

fn clash() -> Error {
    Error::Conflict("another writer changed the table's columns at the same time".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ColumnType::*;

    #[test]
    fn stored_names_never_clash() {
        let mut schema = TableSchema::default();
        let wanted = [("a b", Text), ("A_B", Text), ("_ts", Text), ("a b", Int32), ("a b", Text)];
        let wanted = wanted.map(|(name, kind)| Column { name: name.into(), kind });
        let stored: Vec<_> = wanted.iter().map(|column| schema.store(column).stored_as.clone()).collect();
        assert_eq!(stored, ["a_b", "A_B__2", "_ts__2", "a_b__3", "a_b"]);
    }
}
