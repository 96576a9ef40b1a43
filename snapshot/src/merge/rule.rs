//! The merge rule, which exists only here: of a key's changes, the one with the greatest `_seq`
//! wins, unless a truncate outranks it. A value marked unchanged comes from the change before.

use std::collections::HashMap;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use lakewind_lake::change::UNCHANGED;
use lakewind_lake::facts::OrderColumns;
use lakewind_lake::schema::StoredColumn;
use lakewind_lake::{Op, Result, Seq, SourceTime};

use super::gather::Place;
use super::window::{Entry, Window};

enum Order<'a> {
    Columns(OrderColumns<'a>),
    Settled(Seq),
}

/// A window's changes, read by the rule.
pub(crate) struct Changes<'a> {
    order: Vec<Order<'a>>,
    marks: Vec<Option<&'a StringArray>>,
}

/// Where an unchanged value is.
#[derive(Clone, Copy)]
pub(crate) enum Donor {
    Row(Entry),
    /// Under the key that was deleted at this place, in a key change.
    OldKey(Seq),
    Missing,
}

impl Window {
    pub(crate) fn changes(&self) -> Result<Changes<'_>> {
        let order = self.blocks.iter().map(|block| {
            block
                .settled_at
                .map_or_else(|| OrderColumns::of(&block.batch).map(Order::Columns), |seq| Ok(Order::Settled(seq)))
        });
        let marks = self.blocks.iter().map(|block| {
            block
                .batch
                .column_by_name(UNCHANGED)
                .filter(|marks| marks.null_count() < marks.len())
                .map(AsArray::as_string)
        });
        Ok(Changes { order: order.collect::<Result<_>>()?, marks: marks.collect() })
    }
}

impl Changes<'_> {
    #[inline]
    pub fn seq(&self, entry: Entry) -> Seq {
        match &self.order[entry.block as usize] {
            Order::Columns(columns) => columns.seq(entry.row as usize),
            Order::Settled(seq) => *seq,
        }
    }

    #[inline]
    pub fn op(&self, entry: Entry) -> Op {
        match &self.order[entry.block as usize] {
            Order::Columns(columns) => columns.op(entry.row as usize),
            Order::Settled(_) => Op::Read,
        }
    }

    pub fn ts(&self, entry: Entry) -> SourceTime {
        match &self.order[entry.block as usize] {
            Order::Columns(columns) => columns.ts(entry.row as usize),
            Order::Settled(_) => SourceTime::MIN,
        }
    }

    #[inline]
    pub fn marks(&self, entry: Entry) -> Option<&str> {
        self.marks[entry.block as usize]
            .filter(|marks| marks.is_valid(entry.row as usize))
            .map(|marks| marks.value(entry.row as usize))
    }

    /// The columns that a change leaves unchanged.
    pub fn unchanged(&self, entry: Entry) -> Result<Vec<String>> {
        Ok(self.marks(entry).map(serde_json::from_str).transpose()?.unwrap_or_default())
    }

    /// The winner among one key's versions, which hold no truncate. Of two at the same place the later input wins.
    #[inline]
    pub fn winner(&self, versions: &[Entry], truncate: Option<Seq>) -> Option<Entry> {
        let (&last, earlier) = versions.split_last()?;
        let mut winner = last;
        for &entry in earlier.iter().rev() {
            if self.outranks(entry, winner) {
                winner = entry;
            }
        }
        truncate.is_none_or(|truncate| self.seq(winner) >= truncate).then_some(winner)
    }

    #[inline(always)]
    fn outranks(&self, a: Entry, b: Entry) -> bool {
        match (&self.order[a.block as usize], &self.order[b.block as usize]) {
            (Order::Settled(_), Order::Columns(_)) => false,
            (Order::Columns(left), Order::Columns(right)) => left.outranks(a.row as usize, right, b.row as usize),
            _ => self.seq(a) > self.seq(b),
        }
    }

    /// Puts one key's changes into `distinct`, in log order, each by its first delivery.
    pub fn distinct(&self, versions: &[Entry], distinct: &mut Vec<Entry>) {
        distinct.clear();
        distinct.extend_from_slice(versions);
        distinct.sort_by_key(|&entry| (self.seq(entry), self.delivery(entry)));
        distinct.dedup_by_key(|entry| self.seq(*entry));
    }

    /// The one that counts, of the deliveries of one change.
    #[inline]
    pub fn first_delivery(&self, deliveries: &[Entry]) -> Option<Entry> {
        if let [only] = deliveries {
            Some(*only)
        } else {
            deliveries.iter().copied().min_by_key(|&entry| self.delivery(entry))
        }
    }

    /// Of a change and its copy with the values filled in, the copy comes first.
    fn delivery(&self, entry: Entry) -> (SourceTime, bool) {
        (self.ts(entry), self.marks(entry).is_some())
    }

    /// The version that holds `column` for the change at `place`.
    pub fn donor(&self, versions: &[Entry], place: Seq, column: &str) -> Result<Donor> {
        let mut earlier: Vec<_> = versions.iter().copied().filter(|&entry| self.seq(entry) <= place).collect();
        // A change and its copy with the values filled in share a place, and the copy comes first.
        earlier.sort_by_key(|&entry| (self.seq(entry), self.marks(entry).is_none()));
        for &entry in earlier.iter().rev() {
            match self.op(entry) {
                Op::Delete => break,
                Op::Truncate | Op::Before => {}
                _ if !self.unchanged(entry)?.iter().any(|name| name == column) => return Ok(Donor::Row(entry)),
                Op::Insert => return Ok(Donor::OldKey(self.seq(entry).old_image())),
                Op::Read | Op::Update => {}
            }
        }
        Ok(Donor::Missing)
    }

    /// Adds a winner to `kept`, after the versions that hold its unchanged values.
    pub fn keep_with_donors(&self, versions: &[Entry], winner: Entry, kept: &mut Vec<Entry>) -> Result<()> {
        let first = kept.len();
        for column in self.unchanged(winner)? {
            if let Donor::Row(donor) = self.donor(versions, self.seq(winner), &column)?
                && !kept[first..].contains(&donor)
            {
                kept.push(donor);
            }
        }
        kept.push(winner);
        Ok(())
    }

    /// Visits one key's `distinct` changes, with the version that holds each value that they leave unchanged.
    pub fn walk(
        &self,
        distinct: &[Entry],
        mut visit: impl FnMut(usize, &HashMap<String, Donor>) -> Result<()>,
    ) -> Result<()> {
        // Each change starts from where the last found its values, or a key with many changes would cost their square.
        let mut holders = HashMap::new();
        for (index, &entry) in distinct.iter().enumerate() {
            let earlier = std::mem::take(&mut holders);
            for column in self.unchanged(entry)? {
                let holder = match self.donor(&distinct[index.saturating_sub(1)..=index], self.seq(entry), &column)? {
                    Donor::Missing => earlier.get(&column).copied().unwrap_or(Donor::Missing),
                    found => found,
                };
                holders.insert(column, holder);
            }
            visit(index, &holders)?;
        }
        Ok(())
    }
}

/// Rows of a window, some of whose values come from other rows.
#[derive(Default)]
pub(crate) struct Picks {
    pub places: Vec<Place>,
    /// By column: which pick, and from where.
    fills: HashMap<String, Vec<(usize, Entry)>>,
    /// Columns with an unchanged value that no stored change holds.
    pub missing: Vec<String>,
}

impl Picks {
    #[inline]
    pub fn push(&mut self, changes: &Changes, versions: &[Entry], entry: Entry) -> Result<()> {
        self.places.push(entry.place());
        if changes.marks(entry).is_none() {
            return Ok(());
        }
        self.fill(changes.unchanged(entry)?, |column| changes.donor(versions, changes.seq(entry), column))
    }

    /// Picks a change whose unchanged values are with `holders`.
    pub fn push_held(&mut self, entry: Entry, holders: &HashMap<String, Donor>) -> Result<()> {
        self.places.push(entry.place());
        self.fill(holders.keys().cloned().collect(), |column| Ok(holders[column]))
    }

    /// Fills the last pick's `columns`.
    pub fn fill(&mut self, columns: Vec<String>, donor: impl Fn(&str) -> Result<Donor>) -> Result<()> {
        for column in columns {
            match donor(&column)? {
                Donor::Row(donor) => self.fills.entry(column).or_default().push((self.places.len() - 1, donor)),
                _ if self.missing.contains(&column) => {}
                _ => self.missing.push(column),
            }
        }
        Ok(())
    }

    pub fn retain(&mut self, kept: &BooleanBuffer) {
        let kept: Vec<_> = kept.set_indices().collect();
        self.places = kept.iter().map(|&pick| self.places[pick]).collect();
        for fills in self.fills.values_mut() {
            *fills = fills.iter().filter_map(|&(pick, donor)| Some((kept.binary_search(&pick).ok()?, donor))).collect();
        }
    }

    pub fn gather(&self, window: &Window, schema: &SchemaRef, stored: &[StoredColumn]) -> Result<RecordBatch> {
        let fills: HashMap<_, _> = stored
            .iter()
            .filter_map(|stored| Some((&stored.stored_as, self.fills.get(&stored.column.name)?)))
            .collect();
        window.gather_except(schema, &self.places, |field| {
            let fills = fills.get(field.name())?;
            let mut places = self.places.clone();
            fills.iter().for_each(|&(pick, donor)| places[pick] = donor.place());
            Some(places)
        })
    }
}
