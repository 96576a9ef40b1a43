//! The one column builder: every format hands its changes to [`Rows`].

use hashbrown::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use lakewind_config::Mask;
use lakewind_lake::columnar::coalesce;
use lakewind_lake::schema::{Alteration, Column};
use lakewind_lake::{ColumnType, Op, Result, SourceTime, mask};

use super::buffer::ColumnBuilder;
use super::layout::{Key, Layout, MAX_COLUMNS, Omitted};
use super::template::Slot;
use super::value::Value;
use super::{Reason, calendar};
use chrono_tz::Tz;

/// A group with this many rows makes room for those that the rest of its chunk is likely to have.
const ROWS_TO_JUDGE_BY: usize = 128;

/// What a message says of where and when its change happened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub position: Option<[i64; 2]>,
    /// Among the rows that share the position.
    pub row: u32,
    pub time: Option<SourceTime>,
    /// The connector's clock.
    pub sent: Option<SourceTime>,
    pub timing: Timing,
    /// The database server, or 0.
    pub server: u64,
    /// The low bits of PostgreSQL's transaction number.
    pub transaction: Option<u32>,
    /// How much later `time` may be, since its zone repeats that hour.
    pub repeat_seconds: u16,
    /// Whether other rows can have the same position and row number.
    pub ties: bool,
}

impl Stamp {
    /// Dated by a time that is written out, in `zone` unless it has an offset.
    #[inline]
    pub fn dated(self, time: Value, zone: Tz) -> Result<Self, Reason> {
        if time.is_missing() {
            return Ok(self);
        }
        let [first, second] = calendar::event_time(time.text(&mut Vec::new())?, zone)
            .ok_or_else(|| time.is_not(&format!("a time in {zone}")))?;
        Ok(Self {
            time: (first > 0).then_some(SourceTime(first)),
            repeat_seconds: ((second - first) / 1_000_000) as u16,
            ..self
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    /// Dated when its statement began, so times can run backwards in the log.
    #[default]
    Statement,
    /// Dated at its commit, and positioned in commit order.
    Commit,
    /// Dated at its commit, but positioned where it was written.
    CommitUnordered,
    InitialRead,
    /// A read that borrows the position and time of a recent change.
    Pull,
    /// Belongs wherever its partition has got to: an incremental read or a lone tombstone.
    AtClock,
}

#[derive(Clone, Copy)]
pub struct Change {
    pub group: usize,
    pub row: usize,
    /// An index into the group's shapes.
    pub shape: usize,
    pub op: Op,
    pub stamp: Stamp,
}

/// What a message with no row says of a table.
pub enum Fact {
    Created,
    Keyed(Key),
    Altered(Vec<Alteration>),
    /// Rows changed, and no change says how.
    Gap(Reason),
    Version {
        number: u64,
        columns: Option<u64>,
        ends: bool,
    },
}

pub enum Event {
    Change(Change),
    Tombstone,
    /// A message that holds no change.
    Notice,
    /// A time by the source's clock. `skipped` is the op, if it comes of a change of a table that is left out.
    Heartbeat {
        producer: Option<Arc<str>>,
        time: Option<SourceTime>,
        skipped: Option<Op>,
    },
    Fact {
        group: usize,
        stamp: Stamp,
        fact: Fact,
    },
    /// With the group of its table, if that is known.
    Dead(Reason, Option<usize>),
}

/// A row's values. `slots` are in the order of its layout's columns.
#[derive(Clone, Copy)]
pub struct Image<'a, 'v> {
    pub values: &'a [Value<'v>],
    pub slots: &'a [Slot],
}

impl<'a, 'v> Image<'a, 'v> {
    pub const NONE: Self = Self { values: &[], slots: &[] };

    /// Of values that are in the columns' order already.
    pub fn whole(values: &'a [Value<'v>]) -> Self {
        static IN_ORDER: LazyLock<Vec<Slot>> = LazyLock::new(|| (0..MAX_COLUMNS as u32).map(Slot).collect());
        Self { values, slots: &IN_ORDER[..values.len().min(MAX_COLUMNS)] }
    }

    /// The row before an update, from the old values of what it changed. It is only put together where it
    /// matters: if the key changed, or if there is none.
    #[inline]
    pub fn with_old<'b>(
        self,
        old: Value<'v>,
        layout: &Layout,
        buffer: &'b mut Vec<Value<'v>>,
    ) -> Result<Image<'b, 'v>, Reason>
    where
        'a: 'b,
    {
        buffer.clear();
        let mut scratch = Vec::new();
        for (name, value) in old.pairs()? {
            let column = str::from_utf8(name.text(&mut scratch)?)
                .ok()
                .and_then(|name| layout.position(name))
                .ok_or_else(|| name.is_not("a column of the new row"))?;
            if layout.key.is_empty() || layout.key.contains(&column) {
                if buffer.is_empty() {
                    buffer.extend((0..layout.columns.len()).map(|column| self.get(column)));
                }
                buffer[column] = value;
            }
        }
        Ok(if buffer.is_empty() && layout.key.is_empty() && !old.is_missing() { self } else { Image::whole(buffer) })
    }

    #[inline(always)]
    fn get(&self, column: usize) -> Value<'v> {
        self.slots.get(column).map_or(Value::Absent, |slot| slot.of(self.values))
    }
}

struct GroupBuilder {
    layout: Arc<Layout>,
    columns: Vec<ColumnBuilder>,
    rows: usize,
    shapes: Vec<Arc<[Column]>>,
    retyped: bool,
    unchanged: Vec<(usize, String)>,
    partial: Vec<usize>,
}

/// The rows of one chunk that share a layout. Only those that an event names count.
pub struct Group {
    pub layout: Arc<Layout>,
    pub rows: usize,
    pub columns: Vec<(Column, ArrayRef)>,
    /// The columns' types, each time that a value widened one.
    pub shapes: Vec<Arc<[Column]>>,
    /// By row, the JSON list of the columns that it leaves unchanged.
    pub unchanged: Vec<(usize, String)>,
    /// The rows that also leave unchanged whatever the layout lacks.
    pub partial: Vec<usize>,
}

#[derive(Default)]
pub struct Rows {
    groups: Vec<GroupBuilder>,
    by_layout: HashMap<usize, usize>,
    /// With the index of each one's message.
    events: Vec<(usize, Event)>,
    message: usize,
    /// How many the chunk has.
    messages: usize,
    origin: Option<usize>,
    last_group: Option<usize>,
    scratch: Vec<u8>,
}

impl Rows {
    pub fn with_capacity(messages: usize) -> Self {
        Self { events: Vec::with_capacity(messages + messages / 8), messages, ..Self::default() }
    }

    /// Runs `decode` for one message, which yields all of its events or is a dead letter.
    #[inline]
    pub fn message(&mut self, index: usize, decode: impl FnOnce(&mut Self) -> Result<(), Reason>) {
        let first = self.events.len();
        (self.message, self.origin) = (index, None);
        if let Err(reason) = decode(self) {
            self.events.truncate(first);
            self.event(Event::Dead(reason, self.origin));
        }
    }

    #[inline]
    pub fn event(&mut self, event: Event) {
        self.events.push((self.message, event));
    }

    pub fn notice(&mut self) -> Result<(), Reason> {
        self.event(Event::Notice);
        Ok(())
    }

    /// Says whose the message is, in case it fails, and gives that table's group.
    #[inline]
    pub fn blame(&mut self, layout: &Arc<Layout>) -> Option<usize> {
        if let Some(last) = self.last_group.filter(|&last| Arc::ptr_eq(&self.groups[last].layout, layout)) {
            self.origin = Some(last);
            return self.origin;
        }
        self.find_group(layout)
    }

    #[inline(never)]
    fn find_group(&mut self, layout: &Arc<Layout>) -> Option<usize> {
        let new_group = || {
            let columns = layout.columns.iter().map(|(_, wire)| ColumnBuilder::new(wire.clone())).collect();
            self.groups.push(GroupBuilder {
                layout: layout.clone(),
                columns,
                rows: 0,
                shapes: Vec::new(),
                retyped: true,
                unchanged: Vec::new(),
                partial: Vec::new(),
            });
            self.groups.len() - 1
        };
        self.origin = (!layout.is_left_out)
            .then(|| *self.by_layout.entry(Arc::as_ptr(layout) as usize).or_insert_with(new_group));
        self.last_group = self.origin;
        self.origin
    }

    pub fn fact(&mut self, layout: &Arc<Layout>, stamp: Stamp, fact: Fact) -> Result<(), Reason> {
        if let Some(group) = self.blame(layout) {
            self.event(Event::Fact { group, stamp, fact });
        }
        Ok(())
    }

    /// Adds a change. An update of the key becomes a delete and an insert.
    #[inline(always)]
    pub fn change(
        &mut self,
        layout: &Arc<Layout>,
        op: Op,
        stamp: Stamp,
        before: Image,
        after: Image,
    ) -> Result<(), Reason> {
        let Some(group) = self.blame(layout) else {
            let time =
                stamp.time.filter(|_| !matches!(stamp.timing, Timing::InitialRead | Timing::Pull | Timing::AtClock));
            self.event(Event::Heartbeat { producer: Some(layout.producer.clone()), time, skipped: Some(op) });
            return Ok(());
        };
        self.add(group, layout, op, &stamp, before, after)?;
        if op == Op::Update && layout.omitted == Omitted::Unchanged {
            let group = &mut self.groups[group];
            group.partial.push(group.rows - 1);
        }
        Ok(())
    }

    #[inline]
    fn add(
        &mut self,
        group: usize,
        layout: &Layout,
        op: Op,
        stamp: &Stamp,
        before: Image,
        after: Image,
    ) -> Result<(), Reason> {
        let (key, every_column) = (&layout.key, 0..layout.columns.len());
        let has_old_key = || key.iter().all(|&column| !before.get(column).is_missing());
        match op {
            Op::Truncate if layout.is_shard => {
                self.event(Event::Fact {
                    group,
                    stamp: *stamp,
                    fact: Fact::Gap("one shard was truncated, and its rows can't be told from the others'".into()),
                });
                Ok(())
            }
            Op::Before => self.row(group, op, stamp, before, every_column),
            Op::Truncate => self.row(group, op, stamp, Image::NONE, 0..0),
            Op::Delete if key.is_empty() && !before.slots.is_empty() => {
                self.row(group, op, stamp, before, every_column)
            }
            // A delete's other values may be made up, so only its key is kept.
            Op::Delete if !key.is_empty() && has_old_key() => self.row(group, op, stamp, before, key.iter().copied()),
            Op::Delete => Err("the delete does not say which row: it has no key and no before image".into()),
            _ if after.slots.is_empty() => Err(format!("the {} has no row", op.as_str())),
            _ if key.iter().any(|&column| after.get(column).is_missing()) => {
                Err(format!("the row lacks its key ({})", layout.key_names().join(", ")))
            }
            Op::Update if key.is_empty() && !before.slots.is_empty() => {
                self.row(group, Op::Before, stamp, before, every_column.clone())?;
                self.row(group, op, stamp, after, every_column)
            }
            Op::Update if has_old_key() && key.iter().any(|&column| before.get(column) != after.get(column)) => {
                self.row(group, Op::Delete, stamp, before, key.iter().copied())?;
                self.row(group, Op::Insert, stamp, after, every_column)
            }
            _ => self.row(group, op, stamp, after, every_column),
        }
    }

    #[inline]
    fn row(
        &mut self,
        index: usize,
        op: Op,
        stamp: &Stamp,
        image: Image,
        columns: impl Iterator<Item = usize>,
    ) -> Result<(), Reason> {
        let group = &mut self.groups[index];
        let row = group.rows;
        group.rows += 1;
        if row == ROWS_TO_JUDGE_BY {
            let times = self.messages / (self.message + 1);
            group.columns.iter_mut().for_each(|column| column.reserve(times + times / 16));
        }
        let mut unchanged = Vec::new();
        for column in columns {
            let Some(slot) = image.slots.get(column) else { continue };
            let value = &image.values[slot.0 as usize];
            match *value {
                _ if group.columns[column].set_plain(row, value) => {}
                Value::Absent | Value::Null => {}
                Value::Unchanged => unchanged.push(&group.layout.columns[column].0),
                value => match group.columns[column].set(row, value, &mut self.scratch) {
                    Ok(retyped) => group.retyped |= retyped,
                    Err(reason) => return Err(format!("column {:?}: {reason}", group.layout.columns[column].0)),
                },
            }
        }
        if !unchanged.is_empty() && op.leaves_a_row() {
            group.unchanged.push((row, serde_json::to_string(&unchanged).map_err(|error| error.to_string())?));
        }
        if std::mem::take(&mut group.retyped) {
            let columns = group.layout.columns.iter().zip(&group.columns);
            group.shapes.push(
                columns.map(|((name, _), column)| Column { name: name.clone(), kind: column.kind.clone() }).collect(),
            );
        }
        let shape = group.shapes.len() - 1;
        // Unlike `push`, this builds it in its place.
        let change = || (self.message, Event::Change(Change { group: index, row, shape, op, stamp: *stamp }));
        self.events.extend(std::iter::once_with(change));
        Ok(())
    }

    pub fn finish(self) -> Result<Decoded> {
        Ok(Decoded {
            groups: self.groups.into_iter().map(GroupBuilder::finish).collect::<Result<_>>()?,
            events: self.events,
        })
    }
}

pub struct Decoded {
    pub groups: Vec<Group>,
    pub events: Vec<(usize, Event)>,
}

impl GroupBuilder {
    fn finish(self) -> Result<Group> {
        let Self { layout, rows, shapes, unchanged, partial, .. } = self;
        let mut columns = Vec::new();
        for ((name, _), builder) in layout.columns.iter().zip(self.columns) {
            for typed in builder.finish(rows) {
                let (kind, values) = typed?;
                columns.push((Column { name: name.clone(), kind }, values));
            }
        }
        let mut group = Group { layout: layout.clone(), rows, columns, shapes, unchanged, partial };
        for ((name, _), mask) in layout.columns.iter().zip(&layout.masks) {
            mask.map_or(Ok(()), |mask| group.mask(name, mask))?;
        }
        Ok(group)
    }
}

impl Group {
    pub fn mask(&mut self, name: &str, mask: Mask) -> Result<()> {
        let shown = (mask != Mask::Hide).then(|| Column { name: name.into(), kind: ColumnType::Text });
        let mut masked: Option<ArrayRef> = None;
        for (own, values) in self.columns.extract_if(.., |(own, _)| own.name == name) {
            masked = Some(coalesce(masked, mask::apply(mask, &own.kind, &values)?)?);
        }
        self.columns.extend(shown.clone().zip(masked));
        for shape in &mut self.shapes {
            *shape = shape
                .iter()
                .filter_map(|own| if own.name == name { shown.clone() } else { Some(own.clone()) })
                .collect();
        }
        Ok(())
    }
}
