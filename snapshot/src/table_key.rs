//! What tells a table's rows apart.

use std::sync::Arc;

use lakewind_config::Config;
use lakewind_lake::schema::Keying;
use lakewind_lake::{Error, Result, Table};

use crate::base::Reach;
use crate::merge::KeyOrder;

/// The configured key, or else the one that came with the changes.
pub fn key_of<'a>(table: &'a Table, config: &'a Config) -> &'a [String] {
    config.tables.key(table.name().as_str()).unwrap_or(&table.schema().key)
}

pub(crate) fn key_needed(table: &str, reason: &str) -> Error {
    Error::Usage(format!(
        "the key of {table} is not known, and {reason}\n  \
         add this to lakewind.toml; nothing needs ingesting again:\n    [[table]]\n    name = {table:?}\n    key = [\"id\"]"
    ))
}

/// The order that brings a row's changes together. With no key, that is by values, if the changes allow it.
pub(crate) fn state_order(table: &Table, key: &[String], said_keyless: bool, reach: Reach) -> Result<Arc<KeyOrder>> {
    if !key.is_empty() {
        return KeyOrder::by_key(table, key).map(Arc::new);
    }
    let schema = table.schema();
    let facts = || table.log().files().map(|file| &file.facts);
    let has_changes = facts().any(|facts| facts.updates + facts.deletes > 0);
    let reason = match schema.keying {
        Keying::AppendOnly => return KeyOrder::by_seq(table, &[]).map(Arc::new),
        _ if facts().any(|facts| facts.marked > 0)
            || facts().map(|facts| facts.updates).sum::<u64>() > facts().map(|facts| facts.old_images).sum() =>
        {
            "some updates don't say what the row was before"
        }
        Keying::Unknown if has_changes && !said_keyless => {
            "its messages don't carry it; if it has none, say `key = []`"
        }
        _ => return Ok(Arc::new(KeyOrder::by_values(table, schema.columns_at(reach.instant), Some(reach.instant)))),
    };
    Err(key_needed(table.name().as_str(), reason))
}
