//! What is read of each file: which row groups, columns and rows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use lakewind_lake::change::{ARRIVAL, OP, SEQ, TS, UNCHANGED, system_named};
use lakewind_lake::facts::OrderColumns;
use lakewind_lake::{Op, Result, parallel};

use super::input::{Input, OpenInput, Unit};
use super::key_set::KeySet;
use super::limits::RowLimits;
use super::order::KeyOrder;
use super::piece::{Block, GroupSummary};
use super::range::KeyRange;

/// `fields`, once each, and the columns that the merge rule reads.
pub fn with_order(fields: impl IntoIterator<Item = Field>) -> SchemaRef {
    let names = [&[OP, TS, UNCHANGED][..], &SEQ].concat();
    let mut seen = HashSet::new();
    Arc::new(Schema::new(
        system_named(&names).chain(fields).filter(|field| seen.insert(field.name().clone())).collect::<Vec<_>>(),
    ))
}

fn system(names: &[&str]) -> Vec<FieldRef> {
    system_named(names).map(Arc::new).collect()
}

/// What to read of some files, and how to order it.
pub struct Scan {
    pub(crate) order: Arc<KeyOrder>,
    /// The wanted columns, with those of the key and the order.
    pub(crate) schema: SchemaRef,
    pub(crate) limits: RowLimits,
    pub(crate) budget_bytes: usize,
    /// Whether only each key's winner matters, so that losers and truncates can be dropped early.
    pub(crate) winners_only: bool,
    pub(crate) keys: Option<Arc<KeySet>>,
    pub(crate) range: KeyRange,
}

impl Scan {
    /// Sees every row.
    pub fn new(order: Arc<KeyOrder>, wanted: impl IntoIterator<Item = Field>, budget_bytes: usize) -> Self {
        Self {
            schema: with_order(wanted.into_iter().chain(order.fields())),
            order,
            limits: RowLimits::NONE,
            budget_bytes,
            winners_only: false,
            keys: None,
            range: KeyRange::default(),
        }
    }

    /// The row groups that may hold a wanted row.
    pub(crate) fn open(&self, inputs: Vec<Input>) -> Result<Vec<Unit>> {
        let open = |input: Input| {
            Ok(OpenInput { footer: if self.keys.is_some() { input.kept_footer() } else { input.footer() }?, input })
        };
        let opened =
            inputs.first().map(|first| first.store.clone()).map_or(Ok(Vec::new()), |store| store.each(inputs, open))?;
        let units = opened
            .into_iter()
            .map(Arc::new)
            .flat_map(|open| (0..open.footer.parquet.row_groups()).map(move |group| (open.clone(), group)));
        let may_hold =
            |group: &GroupSummary| self.range.meets(group) && self.keys.as_ref().is_none_or(|keys| keys.meets(group));
        Ok(units.filter(|unit| self.summary(unit).is_none_or(may_hold)).collect())
    }

    /// A row group's keys, if its file is in this order.
    pub(super) fn summary<'a>(&self, (open, group): &'a Unit) -> Option<&'a GroupSummary> {
        let run = open.input.file.facts.run.as_ref()?;
        (run.order == self.order.name()).then(|| &open.footer.groups[*group])
    }

    /// The `fields` that a row group has, and its commit's arrival number if that is asked for.
    fn columns((open, group): &Unit, fields: Vec<FieldRef>, rows: Option<&BooleanBuffer>) -> Result<RecordBatch> {
        let wanted = Schema::new(fields);
        if rows.is_some_and(|rows| rows.count_set_bits() == 0) {
            return Ok(RecordBatch::new_empty(Arc::new(wanted)));
        }
        let batch = open.footer.parquet.read_rows(*group, &wanted, rows)?;
        let Some((_, field)) = wanted.fields().find(ARRIVAL).filter(|_| batch.column_by_name(ARRIVAL).is_none()) else {
            return Ok(batch);
        };
        let fields = [batch.schema_ref().fields(), std::slice::from_ref(field)].concat();
        let arrivals = Arc::new(Int64Array::from_value(open.input.file.facts.max_arrival as i64, batch.num_rows()));
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), [batch.columns(), &[arrivals]].concat())?)
    }

    /// The columns to read of a file: those of the scan that it can do without are left out.
    fn wanted(&self, Input { file, settled_at, .. }: &Input, deciding: Option<&[&str]>) -> Vec<FieldRef> {
        let is_order = |name: &str| name == OP || name == TS || SEQ.contains(&name);
        let is_needed = |name: &str| {
            if name == UNCHANGED { file.facts.marked > 0 } else { settled_at.is_none() || !is_order(name) }
        };
        let more = system(deciding.unwrap_or_default())
            .into_iter()
            .filter(|field| self.schema.index_of(field.name()).is_err());
        self.schema.fields().iter().filter(|field| is_needed(field.name())).cloned().chain(more).collect()
    }

    pub(super) fn fetch_ahead(&self, (open, group): &Unit) {
        let deciding = self.limits.deciding_columns(&open.input.file.facts);
        if !self.limits.is_slice() {
            open.footer.parquet.fetch_ahead(*group, &Schema::new(self.wanted(&open.input, deciding.as_deref())));
        }
    }

    /// A row group's keys and marks alone, unless more is needed to tell what they mean.
    pub(super) fn read_keys(&self, unit: &Unit) -> Result<Option<Block>> {
        let facts = &unit.0.input.file.facts;
        if facts.truncates > 0 || self.order.needs_order() {
            return Ok(None);
        }
        let deciding = self.limits.deciding_columns(facts).unwrap_or_default();
        let more = system(&[&deciding[..], (facts.marked > 0).then_some(UNCHANGED).as_slice()].concat());
        let batch = Self::columns(unit, self.order.fields().map(Arc::new).chain(more).collect(), None)?;
        if !self.order.fields().all(|key| batch.column_by_name(key.name()).is_some_and(|key| key.null_count() == 0)) {
            return Ok(None);
        }
        let (seen, block) = (self.limits.sees(&batch, &deciding)?, Block::new(batch, &self.order)?);
        let kept = self.range.holds(&block.keys).map_or(seen.clone(), |own| &seen & &own);
        Ok(Some(Block { kept: Some(kept), ..block }))
    }

    /// `rows` are those that matter, if that is known.
    pub(crate) fn read(&self, unit: &Unit, mut rows: Option<BooleanBuffer>) -> Result<Block> {
        let Input { file, settled_at, .. } = &unit.0.input;
        let mut deciding = self.limits.deciding_columns(&file.facts);
        if let Some(keys) = &self.keys {
            let key = Self::columns(unit, self.order.fields().map(Arc::new).collect(), None)?;
            // Telling a missing key from a truncate, or following a renamed column, takes the order columns.
            let is_plain = !self.order.needs_order() && key.columns().iter().all(|column| column.null_count() == 0);
            let key = match is_plain && key.num_columns() == self.order.columns().fields().len() {
                true => key,
                false => Self::columns(unit, with_order(self.order.fields()).fields().to_vec(), None)?,
            };
            rows = Some(keys.holds(&self.order.keys(&key)?));
        } else if self.limits.is_slice()
            && let Some(deciding) = deciding.take()
        {
            rows = Some(self.limits.sees(&Self::columns(unit, system(&deciding), None)?, &deciding)?);
        }
        let batch = Self::columns(unit, self.wanted(&unit.0.input, deciding.as_deref()), rows.as_ref())?;
        let mut kept = deciding.map(|deciding| self.limits.sees(&batch, &deciding)).transpose()?;
        if self.winners_only && file.facts.truncates > 0 {
            let order = OrderColumns::of(&batch)?;
            let is_kept = |row| order.op(row) != Op::Truncate && kept.as_ref().is_none_or(|kept| kept.value(row));
            kept = Some(BooleanBuffer::collect_bool(batch.num_rows(), is_kept));
        }
        let block = Block::new(batch, &self.order)?;
        let kept = kept.into_iter().chain(self.range.holds(&block.keys)).reduce(|seen, own| &seen & &own);
        Ok(Block { kept, settled_at: *settled_at, ..block })
    }

    /// What `find` makes of each row group, in no key order.
    pub(crate) fn search<T: Send + 'static>(
        self,
        inputs: Vec<Input>,
        find: impl Fn(Block) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>> {
        parallel::map(self.open(inputs)?, move |unit| find(self.read(&unit, None)?))
    }
}
