//! Debezium in JSON, with or without the schema envelope.

use std::sync::Arc;

use lakewind_lake::Origin;

use super::connect;
use super::event::{ValuePlan, value_role};
use super::key::{KeyPlan, key_role};
use crate::decode::Reason;
use crate::decode::layout::Layouts;
use crate::decode::rows::Rows;
use crate::decode::template::{Outline, Plan, Role, Templates};
use crate::formats::{Envelope, Incoming};

#[derive(Default)]
pub struct Json {
    values: Templates<ValuePlan>,
    keys: Templates<Arc<KeyPlan>>,
}

impl Plan for ValuePlan {
    type Context = ();

    fn roles(message: &[u8]) -> impl Fn(&[&str]) -> Role {
        connect::roles(message, value_role)
    }

    fn new(outline: &Outline, (): &mut ()) -> Result<Self, Reason> {
        connect::unwrap(outline).and_then(|(payload, schema)| Self::of(payload, schema.as_ref()))
    }
}

impl Plan for Arc<KeyPlan> {
    type Context = ();

    fn roles(message: &[u8]) -> impl Fn(&[&str]) -> Role {
        connect::roles(message, key_role)
    }

    fn new(outline: &Outline, (): &mut ()) -> Result<Self, Reason> {
        connect::unwrap(outline).map(|(payload, schema)| Arc::new(KeyPlan::of(payload, schema.as_ref())))
    }
}

impl Envelope for Json {
    fn decode(&mut self, message: &mut Incoming, layouts: &mut Layouts, rows: &mut Rows) -> Result<(), Reason> {
        let Incoming { values, more_values: key_values, .. } = message;
        // A key in some other converter's form names no columns.
        let key = message.key.filter(|key| key.trim_ascii_start().starts_with(b"{"));
        let key = key.map(|key| self.keys.read(key, key_values, &mut ()).map(|plan| &*plan)).transpose();
        let spared = |plan: &ValuePlan| key.as_ref().map_or(0..0, |key| plan.spared(*key));
        let plan = self.values.read_sparing(message.value, values, &mut (), spared)?;
        let key = key.map_err(|reason| format!("in its key, {reason}"))?;
        plan.report(message.topic, key.map(|key| (key, &key_values[..])), values, layouts, rows)
    }

    fn tombstone(
        &mut self,
        key: &[u8],
        tables: &[(Origin, Vec<String>)],
        layouts: &mut Layouts,
        rows: &mut Rows,
    ) -> Result<(), Reason> {
        let mut values = Vec::new();
        self.keys
            .read(key, &mut values, &mut ())
            .map_err(|reason| format!("in the tombstone's key, {reason}"))?
            .delete(&values, tables, layouts, rows)
    }
}
