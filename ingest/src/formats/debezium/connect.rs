//! Kafka Connect's schema envelope, and Debezium's logical types in it.

use std::collections::HashMap;

use jiter::Jiter;
use lakewind_lake::types::MAX_DECIMAL_DIGITS;
use serde::Deserialize;

use crate::decode::Reason;
use crate::decode::template::{Members, Outline, Role};
use crate::decode::value::Value;
use crate::decode::wire::{DecimalStrings, Unit, Wire};

#[derive(Default, Deserialize)]
pub struct Schema {
    #[serde(rename = "type", default)]
    kind: String,
    pub name: Option<String>,
    #[serde(default)]
    field: String,
    fields: Option<Vec<Schema>>,
    items: Option<Box<Schema>>,
    parameters: Option<HashMap<String, serde_json::Value>>,
}

impl Schema {
    pub fn field(&self, name: &str) -> Option<&Self> {
        self.fields.iter().flatten().find(|field| field.field == name)
    }

    pub fn columns(&self) -> Vec<(String, Wire)> {
        self.fields.iter().flatten().map(|field| (field.field.clone(), field.wire())).collect()
    }

    fn parameter(&self, name: &str) -> Option<String> {
        self.parameters.as_ref()?.get(name).map(|value| value.as_str().map_or_else(|| value.to_string(), String::from))
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.parameter(name)?.parse().ok()
    }

    fn wire(&self) -> Wire {
        let name = self.name.as_deref().unwrap_or_default();
        let logical =
            name.strip_prefix("io.debezium.").or_else(|| name.strip_prefix("org.apache.kafka.")).unwrap_or_default();
        let is_unsigned = || {
            self.parameter("__debezium.source.column.type")
                .is_some_and(|kind| kind.starts_with("BIGINT UNSIGNED") || kind == "SERIAL")
        };
        match (logical, self.kind.as_str()) {
            ("connect.data.Decimal", _) => Wire::Decimal {
                precision: self.number("connect.decimal.precision").unwrap_or(MAX_DECIMAL_DIGITS.into()),
                scale: self.number("scale").unwrap_or(0),
                strings: DecimalStrings::Base64,
            },
            ("data.VariableScaleDecimal", _) => Wire::VariableDecimal,
            ("data.Bits", _) => Wire::Bits(self.number("length").unwrap_or(u32::MAX)),
            ("time.Date" | "time.IsoDate" | "connect.data.Date", _) => Wire::Date,
            ("time.Time" | "connect.data.Time", _) => Wire::Time(Unit::Millis),
            ("time.MicroTime" | "time.IsoTime", _) => Wire::Time(Unit::Micros),
            ("time.NanoTime", _) => Wire::Time(Unit::Nanos),
            ("time.Timestamp" | "connect.data.Timestamp", _) => Wire::Timestamp(Unit::Millis),
            ("time.MicroTimestamp" | "time.IsoTimestamp", _) => Wire::Timestamp(Unit::Micros),
            ("time.NanoTimestamp", _) => Wire::Timestamp(Unit::Nanos),
            ("time.ZonedTimestamp", _) => Wire::TimestampTz,
            (_, "boolean") => Wire::Boolean,
            (_, "int8" | "int16") => Wire::Int16,
            (_, "int32") => Wire::Int32,
            (_, "int64") if is_unsigned() => Wire::UInt64,
            (_, "int64") => Wire::Int64,
            (_, "float" | "float32") => Wire::Float32,
            (_, "double" | "float64") => Wire::Float64,
            (_, "bytes") => Wire::Base64,
            (_, "array") => match self.items.as_ref().map(|items| items.wire()) {
                None | Some(Wire::List(_)) => Wire::Text,
                Some(element) => Wire::List(Box::new(element)),
            },
            _ => Wire::Text,
        }
    }
}

/// Whether a message has `payload`, and nothing beside it but `schema`.
fn is_wrapped(message: &[u8]) -> Option<bool> {
    let mut parser = Jiter::new(message);
    let mut has_payload = false;
    let mut next = parser.next_object().ok()?.map(String::from);
    while let Some(name) = next {
        let is_record = matches!(parser.peek().ok()?, jiter::Peek::Object | jiter::Peek::Null);
        if !is_record || (name != "schema" && name != "payload") {
            return None;
        }
        has_payload |= name == "payload";
        parser.next_skip().ok()?;
        next = parser.next_key().ok()?.map(String::from);
    }
    Some(has_payload)
}

/// The roles in a message, given those in its payload.
pub fn roles(message: &[u8], payload_role: fn(&[&str]) -> Role) -> impl Fn(&[&str]) -> Role + use<> {
    let wrapped = is_wrapped(message) == Some(true);
    move |path| match path {
        ["schema"] if wrapped => Role::Fixed,
        ["payload", inside @ ..] if wrapped => payload_role(inside),
        _ => payload_role(path),
    }
}

/// A message's payload, and its schema if it has one.
pub fn unwrap<'o, 'a>(outline: &'o Outline<'a>) -> Result<(&'o Outline<'a>, Option<Schema>), Reason> {
    if !outline.has("payload") || outline.slot("payload").is_present() {
        return Ok((outline, None));
    }
    let schema = match outline.member("schema").fixed() {
        Value::Nested(json) => Some(
            serde_json::from_slice(json).map_err(|error| format!("the message's schema cannot be read: {error}"))?,
        ),
        _ => None,
    };
    Ok((outline.member("payload"), schema))
}

/// The columns that a schema declares, then any others that the row has.
pub fn columns_of(schema: Option<&Schema>, row: &Members) -> Vec<(String, Wire)> {
    let mut columns = schema.map(Schema::columns).unwrap_or_default();
    let declared: HashMap<_, _> = columns.iter().cloned().collect();
    columns.extend(row.untyped().into_iter().filter(|(name, _)| !declared.contains_key(name)));
    columns
}
