//! Named consumers: a cursor for each table, which moves only when it is acknowledged.

use lakewind_config::{Config, Scope};
use lakewind_lake::coverage::Evidence;
use lakewind_lake::time::iso;
use lakewind_lake::{Error, Lake, Record, Result, SourceTime, Table, TableName};
use serde::{Deserialize, Serialize};

use crate::access;
use crate::cursor::{Cursor, table_id};

const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Deserialize, Serialize)]
pub struct Consumer {
    pub name: String,
    pub table: TableName,
    pub cursor: String,
    pub acknowledged: SourceTime,
    /// The token that first acknowledged for it.
    owner: Option<String>,
}

impl Consumer {
    /// The arrival number up to which it has everything, unless its cursor has expired.
    pub fn has_through(&self, table: &Table) -> Option<Option<u64>> {
        Cursor::parse(&self.cursor, table).ok().map(|cursor| cursor.0.map(|position| position.whole_arrival()))
    }

    fn is_for(&self, config: &Config) -> bool {
        let (access, table) = (&config.access, self.table.as_str());
        access.may(Scope::Admin, table) || (access.may(Scope::Read, table) && self.owner.as_deref() == access.name())
    }
}

impl Record for Consumer {
    const FOLDER: &str = "consumers";
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct ConsumerStatus {
    pub name: String,
    pub table: TableName,
    pub cursor: String,
    #[serde(serialize_with = "iso")]
    pub acknowledged: SourceTime,
    /// The changes after the cursor, or none if it has expired.
    pub lag: Option<u64>,
}

fn record_name(name: &str, table: &TableName) -> Result<String> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(Error::Usage(format!("a consumer's name has 1 to {MAX_NAME_BYTES} bytes")));
    }
    Ok(format!("{name}.{:016x}", xxhash_rust::xxh3::xxh3_64(table.as_str().as_bytes())))
}

fn find(lake: &Lake, config: &Config, name: &str, table: &TableName) -> Result<Option<Consumer>> {
    match lake.records::<Consumer>()?.get(&record_name(name, table)?)? {
        Some(other) if !other.is_for(config) => {
            Err(Error::Forbidden(format!("the consumer {name:?} is another token's")))
        }
        own => Ok(own),
    }
}

pub(crate) fn cursor(lake: &Lake, config: &Config, name: &str, table: &TableName) -> Result<Option<String>> {
    Ok(find(lake, config, name, table)?.map(|consumer| consumer.cursor))
}

fn table_of(lake: &Lake, config: &Config, cursor: &str) -> Result<Table> {
    let is_it = |table: &Table| table.short_id() == table_id(cursor);
    // Most cursors are of a table that has a consumer already, which saves opening every table.
    let known =
        lake.records::<Consumer>()?.all()?.into_iter().find(|known| table_id(&known.cursor) == table_id(cursor));
    match known.and_then(|known| access::table(lake, config, known.table.as_str()).ok()).filter(is_it) {
        Some(table) => Ok(table),
        None => access::tables(lake, config, "*")?
            .into_iter()
            .find(is_it)
            .ok_or_else(|| Error::Usage(format!("{cursor:?} is not a cursor of any table here"))),
    }
}

/// Stores what `choose` makes of a cursor and the stored one.
fn store(
    lake: &Lake,
    config: &Config,
    name: &str,
    table: &Table,
    cursor: &str,
    choose: fn(Cursor, Cursor) -> Cursor,
) -> Result<()> {
    let (given, stored) = (Cursor::parse(cursor, table)?, find(lake, config, name, table.name())?);
    let cursor = stored
        .as_ref()
        .and_then(|stored| Cursor::parse(&stored.cursor, table).ok())
        .map_or(given, |stored| choose(given, stored));
    let owner = stored.map_or(config.access.name().map(String::from), |stored| stored.owner);
    let consumer = Consumer {
        name: name.into(),
        table: table.name().clone(),
        cursor: cursor.text(table),
        acknowledged: SourceTime::now(),
        owner,
    };
    lake.records()?.put(&record_name(name, table.name())?, &consumer)
}

/// Moves a consumer on to `cursor`. An acknowledgement that comes late leaves it where it is.
pub fn acknowledge(lake: &Lake, config: &Config, name: &str, cursor: &str) -> Result<()> {
    store(lake, config, name, &table_of(lake, config, cursor)?, cursor, Cursor::max)
}

/// Puts a consumer at any cursor, or forgets it, for one table or for all.
pub fn reset(lake: &Lake, config: &Config, name: &str, table: Option<&str>, cursor: Option<&str>) -> Result<()> {
    if let Some(cursor) = cursor {
        let table = table.map_or_else(|| table_of(lake, config, cursor), |name| access::table(lake, config, name))?;
        return store(lake, config, name, &table, cursor, |given, _| given);
    }
    let records = lake.records::<Consumer>()?;
    let mut own = records.all()?;
    own.retain(|own| own.name == name && own.is_for(config) && table.is_none_or(|table| table == own.table.as_str()));
    if own.is_empty() {
        return Err(Error::NotFound(format!("there is no consumer {name:?}; `lakewind consumers list` shows them")));
    }
    own.iter().try_for_each(|consumer| records.delete(&record_name(name, &consumer.table)?))
}

pub fn list(lake: &Lake, config: &Config, evidence: &Evidence) -> Result<Vec<ConsumerStatus>> {
    let status = |Consumer { name, table, cursor, acknowledged, .. }| {
        let own = lake.table(&table)?;
        let end = Cursor::end(&own, evidence, own.last_arrival());
        let lag = Cursor::parse(&cursor, &own).ok().map(|cursor| cursor.lag(end, &own)).transpose()?;
        Ok(ConsumerStatus { name, table, cursor, acknowledged, lag })
    };
    lake.records::<Consumer>()?.all()?.into_iter().filter(|consumer| consumer.is_for(config)).map(status).collect()
}
