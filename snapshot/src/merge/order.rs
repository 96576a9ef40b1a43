//! The orders that rows are sorted in.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::datatypes::{Field, SchemaRef};
use lakewind_lake::change::{ARRIVAL, OFFSET, PARTITION, SEQ, system_named};
use lakewind_lake::facts::OrderColumns;
use lakewind_lake::schema::Column;
use lakewind_lake::{ColumnType, Error, Op, Result, SourceTime, Table};

use super::keys::Keys;
use crate::projection::Projection;

/// What rows are sorted by.
pub struct KeyOrder {
    /// Integer columns of the log itself, which come first.
    system: Vec<&'static str>,
    key: Projection,
    allows_nulls: bool,
    name: String,
    table: String,
}

impl KeyOrder {
    pub fn by_key(table: &Table, key: &[String]) -> Result<Self> {
        Self::keyed(table, key, Vec::new())
    }

    /// By place in the source's log. Initial reads share one place, and go by key, or else by offset.
    pub fn by_seq(table: &Table, key: &[String]) -> Result<Self> {
        Self::keyed(table, key, SEQ.into_iter().chain(key.is_empty().then_some(OFFSET)).collect())
    }

    /// For a search that orders nothing.
    pub(crate) fn by_nothing(table: &Table) -> Self {
        Self::new(table, Vec::new(), None, vec![SEQ[0]])
    }

    /// In the order of cursors.
    pub(crate) fn by_arrival(table: &Table) -> Self {
        Self::new(table, Vec::new(), None, [ARRIVAL].into_iter().chain(SEQ).chain([PARTITION, OFFSET]).collect())
    }

    /// By whole rows, as they are `at` a time or as they were sent. No file is in this order.
    pub(crate) fn by_values(table: &Table, columns: Vec<Column>, at: Option<SourceTime>) -> Self {
        Self { allows_nulls: true, name: "values".into(), ..Self::new(table, columns, at, Vec::new()) }
    }

    fn keyed(table: &Table, key: &[String], system: Vec<&'static str>) -> Result<Self> {
        let schema = table.schema();
        let known =
            [schema.columns_at(SourceTime::MAX), schema.columns_between(SourceTime::MIN, SourceTime::MAX)].concat();
        let column = |name: &String| {
            let current = schema.renamed(name, SourceTime::MAX);
            let found = known.iter().find(|column| column.name == current).cloned();
            found.ok_or_else(|| Error::Usage(format!("{} has no column {name:?} for its key", table.name())))
        };
        Ok(Self::new(table, key.iter().map(column).collect::<Result<_>>()?, Some(SourceTime::MAX), system))
    }

    fn new(table: &Table, mut columns: Vec<Column>, at: Option<SourceTime>, system: Vec<&'static str>) -> Self {
        // Every width of integer is encoded alike, so widening a key keeps its files sorted.
        for column in &mut columns {
            column.kind = if matches!(column.kind, ColumnType::Int16 | ColumnType::Int32) {
                ColumnType::Int64
            } else {
                column.kind.storage()
            };
        }
        let parts = columns.iter().map(|column| format!("{:?} {}", column.name, column.kind));
        let name = system.iter().map(|name| name.to_string()).chain(parts).collect::<Vec<_>>().join(",");
        Self {
            system,
            key: Projection::new(table.schema(), columns, at),
            allows_nulls: false,
            name,
            table: table.name().to_string(),
        }
    }

    /// Whether a key can only be made with its change's place.
    pub(crate) fn needs_order(&self) -> bool {
        self.key.needs_order()
    }

    /// Files sorted under the same name are in this order.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The stored columns that keys are made of.
    pub fn fields(&self) -> impl Iterator<Item = Field> {
        system_named(&self.system).chain(self.key.sources().into_iter().map(|stored| stored.field()))
    }

    /// The key's columns, by their latest names and in the types that are compared.
    pub(crate) fn columns(&self) -> &SchemaRef {
        self.key.schema()
    }

    pub(crate) fn keys(&self, stored: &RecordBatch) -> Result<Keys> {
        let key = self.key.apply(stored)?;
        if !self.allows_nulls {
            self.require_values(stored, &key)?;
        }
        let system = self.system.iter().filter_map(|name| stored.column_by_name(name));
        self.encode(system.chain(key.columns()), stored.num_rows())
    }

    pub(crate) fn encode<'a>(&self, columns: impl Iterator<Item = &'a ArrayRef>, rows: usize) -> Result<Keys> {
        Keys::encode(columns, rows, self.allows_nulls)
    }

    /// Only a truncate or a partial old image has no key. Others without one would be merged into one row, or delete nothing.
    fn require_values(&self, stored: &RecordBatch, key: &RecordBatch) -> Result<()> {
        for (column, field) in
            key.columns().iter().zip(key.schema_ref().fields()).filter(|(column, _)| column.null_count() > 0)
        {
            let order = OrderColumns::of(stored)?;
            if (0..column.len()).any(|row| column.is_null(row) && !matches!(order.op(row), Op::Truncate | Op::Before)) {
                return Err(Error::Usage(format!(
                    "{:?} cannot be in the key of {}: some of its changes have no value there",
                    field.name(),
                    self.table
                )));
            }
        }
        Ok(())
    }
}
