//! What a Debezium message's key means.

use lakewind_lake::{Op, Origin};

use super::connect::{Schema, columns_of};
use super::mongo;
use crate::decode::Reason;
use crate::decode::layout::{Key, Layouts, Omitted};
use crate::decode::rows::{Image, Rows, Stamp, Timing};
use crate::decode::template::{Members, Outline, Role};
use crate::decode::value::Value;
use crate::decode::wire::Wire;

pub fn key_role(path: &[&str]) -> Role {
    if path.is_empty() { Role::Object } else { Role::Varies }
}

pub struct KeyPlan {
    pub columns: Vec<(String, Wire)>,
    pub members: Members,
    schema_name: Option<String>,
}

impl KeyPlan {
    pub fn of(payload: &Outline, schema: Option<&Schema>) -> Self {
        let members = Members::of(payload);
        let mut columns = columns_of(schema, &members);
        // Added by topic routing, and no column of the table.
        columns.retain(|(name, _)| name != "__dbz__physicalTableIdentifier");
        Self { columns, members, schema_name: schema.and_then(|schema| schema.name.clone()) }
    }

    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Reports a lone tombstone.
    pub fn delete(
        &self,
        values: &[Value],
        tables: &[(Origin, Vec<String>)],
        layouts: &mut Layouts,
        rows: &mut Rows,
    ) -> Result<(), Reason> {
        let names = self.names();
        let is_named = |origin: &Origin| {
            self.schema_name.as_ref().is_none_or(|name| name.ends_with(&format!(".{}.Key", origin.table)))
        };
        let owners: Vec<_> =
            tables.iter().filter(|(origin, key)| tables.len() == 1 || (*key == names && is_named(origin))).collect();
        let [(origin, table_key)] = owners[..] else {
            return Err("the tombstone follows no delete, and its key does not tell which table it belongs to".into());
        };
        let stamp = Stamp { timing: Timing::AtClock, ..Stamp::default() };
        if names == ["id"] && *table_key == [mongo::ID] {
            return mongo::report(
                origin,
                Op::Delete,
                stamp,
                mongo::Parts { key: self.members.slots[0].of(values), ..Default::default() },
                layouts,
                rows,
            );
        }
        let layout = layouts.layout(origin.clone(), self.columns.clone(), &Key::Columns(names), Omitted::Null)?;
        rows.change(&layout, Op::Delete, stamp, Image { values, slots: &self.members.slots_in(&layout) }, Image::NONE)
    }
}
