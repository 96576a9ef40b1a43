//! A token's rules, which every read passes through: which tables, which rows, and what of each column.

use std::collections::HashMap;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use lakewind_config::{Config, Mask, Scope};
use lakewind_lake::schema::{Alteration, Column, Shape};
use lakewind_lake::{ColumnType, Error, Lake, Result, SourceTime, Table, TableName};

use crate::filter::Filter;
use crate::projection::Projection;

/// A table that the caller may read. Any other looks as if it did not exist.
pub fn table(lake: &Lake, config: &Config, name: &str) -> Result<Table> {
    let name = TableName::new(name)?;
    if config.access.token.is_none() {
        return lake.existing_table(&name);
    }
    let table = config.access.may(Scope::Read, name.as_str()).then(|| lake.table(&name)).transpose()?;
    table
        .filter(Table::exists)
        .ok_or_else(|| Error::NotFound(format!("there is no table {name} that this token may read")))
}

/// The tables that match a glob and that the caller may read.
pub fn tables(lake: &Lake, config: &Config, pattern: &str) -> Result<Vec<Table>> {
    let mut names = lake.names_matching(pattern)?;
    names.retain(|name| config.access.may(Scope::Read, name.as_str()));
    lake.tables_among(names)
}

/// Refuses what could show a masked value or a filtered row, or needs more than the token has.
pub fn require_whole(config: &Config, scope: Scope, table: &str) -> Result<()> {
    let needed = if scope == Scope::Admin { "admin" } else { "write" };
    let refusal =
        || Error::Forbidden(format!("that takes a token with `{needed}` on {table}, and no mask or row filter there"));
    (config.access.may(scope, table) && config.access.sees_whole(table)).then_some(()).ok_or_else(refusal)
}

/// A token's masks on one table, by the lower-case names of its columns.
#[derive(Default)]
pub struct Masks(HashMap<String, Mask>);

/// The names that one shape has and another lacks.
fn only_in<'a>(shape: &'a Shape, other: &'a Shape) -> impl Iterator<Item = &'a String> {
    shape
        .columns
        .iter()
        .map(|column| &column.name)
        .filter(|name| other.columns.iter().all(|column| column.name != **name))
}

impl Masks {
    pub fn of(table: &Table, config: &Config) -> Result<Self> {
        let (schema, mut masks) = (table.schema(), HashMap::new());
        for (column, mask, is_exact) in config.access.masks(table.name().as_str()) {
            // A mask that misses its column would show it.
            if is_exact && schema.stored.iter().all(|stored| stored.column.name.to_lowercase() != column.to_lowercase())
            {
                return Err(Error::Forbidden(format!(
                    "this token masks a column {column:?}, which {} does not have",
                    table.name()
                )));
            }
            masks
                .entry(column.to_lowercase())
                .and_modify(|known| {
                    *known = if *known == Mask::Hide || mask == Mask::Hide {
                        Mask::Hide
                    } else if *known == mask {
                        mask
                    } else {
                        Mask::Redact
                    }
                })
                .or_insert(mask);
        }
        if masks.is_empty() {
            return Ok(Self(masks));
        }
        // A mask follows its column through a rename. With no DDL, a rename is one column going as another comes.
        let renames = schema.alterations.iter().filter_map(|altered| match &altered.what {
            Alteration::Rename { from, to } => Some((from, to)),
            _ => None,
        });
        let swaps = schema
            .shapes
            .array_windows()
            .flat_map(|[old, new]| only_in(old, new).flat_map(|from| only_in(new, old).map(move |to| (from, to))));
        let pairs: Vec<_> = renames.chain(swaps).map(|(from, to)| [from, to].map(|name| name.to_lowercase())).collect();
        while let Some((name, mask)) =
            pairs.iter().flat_map(|[from, to]| [(from, to), (to, from)]).find_map(|(masked, other)| {
                masks.get(masked).filter(|_| !masks.contains_key(other)).map(|mask| (other.clone(), *mask))
            })
        {
            masks.insert(name, mask);
        }
        Ok(Self(masks))
    }

    pub fn on(&self, column: &str) -> Option<Mask> {
        if self.0.is_empty() { None } else { self.0.get(&column.to_lowercase()).copied() }
    }

    /// The columns as the token sees them.
    pub fn seen(&self, columns: &[Column]) -> Vec<Column> {
        let seen = |column: &Column| match self.on(&column.name) {
            None => Some(column.clone()),
            Some(Mask::Hide) => None,
            Some(_) => Some(Column { name: column.name.clone(), kind: ColumnType::Text }),
        };
        columns.iter().filter_map(seen).collect()
    }
}

/// A token's row filter on one table. It reads the true values, under the columns' latest names.
pub(crate) struct RowRule {
    pub projection: Projection,
    filter: Filter,
    table: TableName,
}

/// The cause could quote a value or a column that the token must not see.
fn unusable(table: &TableName, cause: &Error) -> Error {
    tracing::debug!("a token's row filter on {table}: {cause}");
    Error::Forbidden(format!("this token's row filter cannot be applied to {table}; `lakewind check` shows why"))
}

impl RowRule {
    pub fn of(table: &Table, config: &Config) -> Result<Option<Self>> {
        let conditions: Vec<_> = config.access.row_filters(table.name().as_str()).collect();
        (!conditions.is_empty())
            .then(|| Self::new(table, config, &conditions).map_err(|cause| unusable(table.name(), &cause)))
            .transpose()
    }

    fn new(table: &Table, config: &Config, conditions: &[&str]) -> Result<Self> {
        let sql = conditions.iter().map(|sql| format!("({sql}\n)")).collect::<Vec<_>>().join(" and ");
        let project = |columns| Projection::new(table.schema(), columns, Some(SourceTime::MAX));
        let mut columns = table.schema().columns_at(SourceTime::MAX);
        let filter = Filter::new(&sql, project(columns.clone()).schema().fields(), config.timezone)?;
        columns.retain(|column| filter.schema.index_of(&column.name).is_ok());
        Ok(Self { projection: project(columns), filter, table: table.name().clone() })
    }

    /// Which stored rows the token may see.
    pub fn admits(&self, stored: &RecordBatch) -> Result<BooleanBuffer> {
        let passing: BooleanArray =
            self.filter.passes(&self.projection.apply(stored)?).map_err(|cause| unusable(&self.table, &cause))?;
        let (values, nulls) = passing.into_parts();
        Ok(nulls.map_or(values.clone(), |nulls| &values & nulls.inner()))
    }
}

/// Fails, with the cause, if a token's rules do not fit a table.
pub fn check_rules(table: &Table, config: &Config) -> Result<()> {
    let conditions: Vec<_> = config.access.row_filters(table.name().as_str()).collect();
    (!conditions.is_empty()).then(|| RowRule::new(table, config, &conditions)).transpose()?;
    Masks::of(table, config).map(drop)
}
