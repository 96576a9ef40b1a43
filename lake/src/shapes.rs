//! Which columns a table has at each time, from what its messages have shown.

use crate::schema::{Alteration, Column, Shape, Sighting, TableSchema};
use crate::{ColumnType, Seq, SourceTime};

/// More changes of shape than this come from a producer that leaves nulls out, not from dropped columns.
const MAX_SHAPES: usize = 256;

impl TableSchema {
    pub fn observe(&mut self, sighting: &Sighting) {
        let place = self.shapes.partition_point(|shape| shape.since_seq <= sighting.seq);
        let earlier = place.checked_sub(1).map_or(&[][..], |index| &self.shapes[index].columns);
        let whole = sighting.whole && self.shapes.len() < MAX_SHAPES;
        let columns = follow(earlier, &sighting.columns, whole);
        self.shapes.insert(place, Shape { since_seq: sighting.seq, since: sighting.ts, columns, whole });
        for index in place + 1..self.shapes.len() {
            let (earlier, later) = (&self.shapes[index - 1], &self.shapes[index]);
            self.shapes[index].columns = follow(&earlier.columns, &later.columns, later.whole);
        }
        self.shapes.dedup_by(|later, first| {
            let same = later.columns.len() == first.columns.len()
                && (later.columns == first.columns
                    || later.columns.iter().all(|column| first.columns.contains(column)));
            if same {
                (first.since, first.whole) = (first.since.min(later.since), first.whole || later.whole);
            }
            same
        });
    }

    /// The columns at `time`. Each type also holds that column's earlier values.
    pub fn columns_at(&self, time: SourceTime) -> Vec<Column> {
        self.columns_between(time, time)
    }

    /// The columns at `from`, and every other that a change up to `to` can have.
    pub fn columns_between(&self, from: SourceTime, to: SourceTime) -> Vec<Column> {
        let first = self.shapes.iter().map(|shape| shape.since).min().unwrap_or(to);
        let shapes = || self.shapes.iter().filter(|shape| shape.since <= to.max(first));
        let seen = shapes().fold(Vec::new(), |columns, shape| follow(&columns, &shape.columns, shape.since <= from));
        let last_kind = |name: &str| {
            shapes()
                .rev()
                .find_map(|shape| shape.columns.iter().find(|column| column.name == name))
                .map(|column| column.kind.clone())
        };
        // DDL counts from its own time, before any row shows it.
        let listed_at = shapes().rfind(|shape| shape.whole).map_or(Seq::default(), |shape| shape.since_seq);
        let mut columns = seen;
        for altered in self.alterations.iter().filter(|altered| altered.ts <= from && altered.seq > listed_at) {
            let has = |name: &str| columns.iter().any(|column| column.name == name);
            match &altered.what {
                Alteration::Rename { from, to } if has(from) => {
                    columns.retain(|column| column.name != *to);
                    columns
                        .iter_mut()
                        .filter(|column| column.name == *from)
                        .for_each(|column| column.name.clone_from(to));
                }
                Alteration::Add { column, .. } if !has(&column.name) => columns.push(column.clone()),
                Alteration::Drop { name } => columns.retain(|column| column.name != *name),
                _ => {}
            }
        }
        for column in columns.iter_mut().filter(|_| !self.alterations.is_empty()) {
            let kinds = self.lineage(&column.name, to).names.into_iter().filter_map(|(name, _)| last_kind(&name));
            column.kind = kinds.fold(column.kind.clone(), |kind, earlier| kind.join(&earlier));
            let declared =
                self.alterations.iter().rfind(|altered| altered.ts <= to && altered.what.gives(&column.name));
            if let (ColumnType::Unknown, Some(Alteration::Add { column: added, .. })) =
                (&column.kind, declared.map(|altered| &altered.what))
            {
                column.kind = added.kind.clone();
            }
        }
        columns
    }
}

/// The columns after `seen`, with types wide enough for the `earlier` values too.
fn follow(earlier: &[Column], seen: &[Column], whole: bool) -> Vec<Column> {
    if earlier == seen {
        return seen.to_vec();
    }
    let (order, other) = if whole { (seen, earlier) } else { (earlier, seen) };
    let mut unmatched: std::collections::HashMap<_, _> =
        other.iter().map(|column| (&column.name, &column.kind)).collect();
    let joined = |column: &Column| Column {
        name: column.name.clone(),
        kind: unmatched.remove(&column.name).map_or_else(|| column.kind.clone(), |kind| kind.join(&column.kind)),
    };
    let mut columns: Vec<_> = order.iter().map(joined).collect();
    if !whole {
        columns.extend(seen.iter().filter(|column| unmatched.contains_key(&column.name)).cloned());
    }
    columns
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ColumnType::*;

    fn columns(list: &[(&str, ColumnType)]) -> Vec<Column> {
        list.iter().map(|(name, kind)| Column { name: (*name).into(), kind: kind.clone() }).collect()
    }

    #[test]
    fn shapes_follow_the_log_whatever_the_arrival_order() {
        let old = columns(&[("id", Int32), ("fax", Text)]);
        let new = columns(&[("id", Int64)]);
        let mut schema = TableSchema::default();
        for (at, seen) in [(9, &new), (3, &old), (5, &new), (1, &old), (12, &old)] {
            schema.observe(&Sighting {
                seq: Seq([1, at, 0, 0]),
                ts: SourceTime(at),
                columns: seen.as_slice().into(),
                whole: true,
            });
        }
        assert_eq!(schema.shapes.len(), 3);
        assert_eq!(schema.columns_at(SourceTime(4)), old);
        assert_eq!(schema.columns_at(SourceTime(5)), new);
        assert_eq!(schema.columns_between(SourceTime(4), SourceTime(6)), columns(&[("id", Int64), ("fax", Text)]));
        assert_eq!(schema.lineage("fax", SourceTime(12)).names[0].1, Some(Seq([1, 12, 0, 0])..Seq::MAX));
        assert_eq!(schema.lineage("fax", SourceTime(11)).names[0].1, None);
    }
}
