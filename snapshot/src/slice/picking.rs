//! Which of a window's changes a slice gives.

use arrow::datatypes::SchemaRef;
use lakewind_lake::schema::StoredColumn;
use lakewind_lake::{Op, Result, SourceTime};

use crate::gate::{Gate, Shown, Visible};
use crate::merge::{Changes, Donor, Entry, Picks, Position, Window};
use crate::state::Filled;

/// An old image only counts where its update has another key.
pub(crate) fn drop_old_images(changes: &Changes, versions: &mut Vec<Entry>) {
    versions.dedup_by(|next, kept| {
        let keeps_its_key =
            changes.op(*kept) == Op::Before && changes.seq(*next).old_image() == changes.seq(*kept).row_place();
        if keeps_its_key {
            *kept = *next;
        }
        keeps_its_key
    });
}

/// The changes that are taken from one window.
pub(super) struct Picking<'a> {
    window: &'a Window,
    changes: Changes<'a>,
    visible: Visible,
    picks: Picks,
    /// The picks that are given as deletes.
    demoted: Vec<usize>,
}

impl Picking<'_> {
    /// The changes that `pick` takes, with the `wanted` columns.
    pub fn rows(
        window: &Window,
        gate: Option<&Gate>,
        wanted: &SchemaRef,
        columns: &[StoredColumn],
        pick: impl FnOnce(&mut Picking) -> Result<()>,
    ) -> Result<Filled> {
        let changes = window.changes()?;
        let visible = Visible::of(gate, window, &changes)?;
        let mut picking = Picking { window, changes, visible, picks: Picks::default(), demoted: Vec::new() };
        pick(&mut picking)?;
        let Picking { picks, demoted, .. } = picking;
        let rows = picks.gather(window, wanted, columns)?;
        let batch = gate.map_or(Ok(rows.clone()), |gate| gate.demote(&rows, &demoted, columns))?;
        Ok(Filled { batch, missing: picks.missing })
    }
}

/// Each change whose first delivery is dated after `from`.
pub(super) fn first_deliveries(
    Picking { window, changes, visible, picks, demoted }: &mut Picking,
    from: SourceTime,
    hides_old_images: bool,
) -> Result<()> {
    let mut versions = Vec::new();
    for unordered in window.keys() {
        changes.distinct(unordered, &mut versions);
        drop_old_images(changes, &mut versions);
        changes.walk(&versions, |index, holders| {
            match (versions[index], visible.shown(changes, &versions, index)) {
                (entry, _) if changes.ts(entry) <= from || (hides_old_images && changes.op(entry) == Op::Before) => {
                    Ok(())
                }
                (_, Shown::Not) => Ok(()),
                (entry, shown) => {
                    demoted.extend((shown == Shown::AsDelete).then_some(picks.places.len()));
                    picks.push_held(entry, holders)
                }
            }
        })?;
    }
    Ok(())
}

/// Each change within two positions.
pub(super) fn arrivals(
    Picking { window, changes, visible, picks, demoted }: &mut Picking,
    after: Option<Position>,
    through: Position,
) -> Result<()> {
    // A base's rows have no position, and are before any that is wanted.
    let positions: Vec<_> = window.blocks.iter().map(|block| Position::reader(&block.batch).ok()).collect();
    let position = |entry: Entry| positions[entry.block as usize].as_ref().map(|read| read(entry.row as usize));
    let (mut versions, mut wanted, mut hidden_first) = (Vec::new(), Vec::new(), Vec::new());
    for unordered in window.keys() {
        wanted.clear();
        wanted.extend(unordered.iter().filter(|&&entry| position(entry) > after && position(entry) <= Some(through)));
        // A change and its copy with the values filled in share a position.
        wanted.sort_by_key(|&entry| (changes.seq(entry), position(entry)));
        wanted.dedup_by_key(|entry| position(*entry));
        changes.distinct(unordered, &mut versions);
        drop_old_images(changes, &mut versions);
        // A reader may not have been told of a hidden change, and so must not be given an older one that arrives after it.
        hidden_first.clear();
        hidden_first.extend(unordered.iter().filter_map(|&entry| {
            let index = versions.binary_search_by_key(&changes.seq(entry), |&version| changes.seq(version)).ok()?;
            (!visible.has(versions[index]) && changes.op(entry) != Op::Truncate).then(|| (index, position(entry)))
        }));
        hidden_first.sort_unstable();
        (1..hidden_first.len())
            .rev()
            .for_each(|at| hidden_first[at - 1].1 = hidden_first[at - 1].1.min(hidden_first[at].1));
        let mut rest = wanted.iter().copied().peekable();
        changes.walk(&versions, |index, holders| {
            let (version, shown) = (versions[index], visible.shown(changes, &versions, index));
            let hidden_from = hidden_first.get(hidden_first.partition_point(|(hidden, _)| *hidden <= index));
            while let Some(entry) = rest.next_if(|&entry| changes.seq(entry) <= changes.seq(version)) {
                let is_outranked =
                    shown == Shown::Whole && hidden_from.is_some_and(|(_, first)| *first < position(entry));
                if shown != Shown::Not && !is_outranked && changes.seq(entry) == changes.seq(version) {
                    demoted.extend((shown == Shown::AsDelete).then_some(picks.places.len()));
                    picks.places.push(entry.place());
                    picks.fill(changes.unchanged(entry)?, |column| {
                        Ok(holders.get(column).copied().unwrap_or(Donor::Row(version)))
                    })?;
                }
            }
            Ok(())
        })?;
    }
    Ok(())
}
