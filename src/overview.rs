//! The lake's status as JSON, which a server gives too, and its values as text.

use indicatif::HumanCount;
use lakewind_export::Overview;
use lakewind_lake::{Result, SourceTime};
use serde_json::Value;

use crate::context::Context;

pub fn overview(context: &Context) -> Result<Value> {
    match &context.server {
        Some(server) => server.get(&["status"]),
        None => Ok(serde_json::to_value(Overview::of(&context.lake()?, &context.config)?)?),
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or("-").into()
}

pub fn number(value: &Value) -> String {
    value.as_u64().map_or("-".into(), |number| HumanCount(number).to_string())
}

pub fn time(context: &Context, time: &Value) -> String {
    let zone = context.config.timezone;
    time.as_str().and_then(|time| SourceTime::parse(time, zone).ok()).map_or(text(time), |time| time.local(zone))
}
