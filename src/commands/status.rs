use std::io::Write;

use lakewind_config::Source;
use lakewind_lake::Result;
use serde_json::Value;

use crate::context::Context;
use crate::output::{print_json, print_rows};
use crate::overview::{items, number, overview, text, time};

/// Of a schedule's runs that are published, only the last few are shown.
const RUNS_SHOWN: usize = 3;

pub fn print_consumers(context: &Context, consumers: &Value) -> Result<()> {
    let row = |own: &Value| {
        let lag = if own["lag"].is_null() { "expired".into() } else { number(&own["lag"]) };
        [text(&own["name"]), text(&own["table"]), lag, time(context, &own["acknowledged"]), text(&own["cursor"])]
    };
    print_rows(["consumer", "table", "lag", "acknowledged", "cursor"], items(consumers).iter().map(row))
}

fn print_sources(sources: &Value) -> Result<()> {
    let row = |source: &Value| {
        let state = match (source["trouble"].as_str(), source["running"] == true) {
            (Some(trouble), true) => format!("stuck: {trouble}"),
            _ if source["paused"] == true => "paused".into(),
            (Some(trouble), false) => format!("stopped: {trouble}"),
            (_, true) => "running".into(),
            _ if source["name"] == Source::FILES => "-".into(),
            _ => "stopped".into(),
        };
        let [lag, changes, late, dead] = ["lag", "changes", "late", "dead_letters"].map(|name| number(&source[name]));
        [text(&source["name"]), lag, changes, late, dead, state]
    };
    print_rows(["source", "lag", "changes", "late", "dead letters", "state"], items(sources).iter().map(row))
}

fn print_tables(context: &Context, tables: &Value) -> Result<()> {
    let row = |table: &Value| {
        let through = &table["complete_through"];
        let notes = [
            table["held_back_by"].as_str().map(String::from),
            (table["clock"] != "source").then(|| "dated by the connector's or the broker's clock".into()),
            items(&table["loads"]).last().filter(|load| load["at"] == *through).map(
                |_| match &table["streamed_through"] {
                    Value::Null => "by a load".into(),
                    streamed => format!("by a load; its stream stops at {}", time(context, streamed)),
                },
            ),
            (table["assumed_through"].as_str() > through.as_str())
                .then(|| format!("assumed complete through {}", time(context, &table["assumed_through"]))),
        ];
        let notes: Vec<_> = notes.into_iter().flatten().collect();
        [text(&table["name"]), time(context, through), time(context, &table["latest_change"]), notes.join("; ")]
    };
    let through = format!("complete through ({})", context.config.timezone);
    print_rows(["table", &through, "latest change", "note"], items(tables).iter().map(row))
}

fn print_exports(context: &Context, exports: &Value) -> Result<()> {
    let mut rows = Vec::new();
    for export in items(exports) {
        let runs = items(&export["runs"]);
        for (_, run) in runs
            .iter()
            .enumerate()
            .filter(|(index, run)| index + RUNS_SHOWN >= runs.len() || run["state"] != "published")
        {
            let notes = [
                (run["basis"] == "load").then(|| format!("from the load at {}", time(context, &run["as_of"]))),
                (run["basis"] == "assumed").then(|| "assumed complete".into()),
                (run["missed_deadline"] == true).then(|| "missed its deadline".into()),
                run["detail"].as_str().map(String::from),
            ];
            let notes: Vec<_> = notes.into_iter().flatten().collect();
            rows.push([
                text(&export["name"]),
                time(context, &run["time"]),
                text(&run["state"]),
                number(&run["rows"]),
                notes.join("; "),
            ]);
        }
    }
    print_rows(["export", "time", "state", "rows", "note"], rows)
}

pub fn run(context: &Context, json: bool) -> Result<()> {
    let status = overview(context)?;
    if json {
        return print_json(&status);
    }
    let print_alarms = |alarms: &Value| print_rows(["alarm"], items(alarms).iter().map(|alarm| [text(&alarm["text"])]));
    type Print<'a> = &'a dyn Fn(&Value) -> Result<()>;
    let parts: [(&str, Print); 5] = [
        ("alarms", &print_alarms),
        ("sources", &print_sources),
        ("tables", &|tables| print_tables(context, tables)),
        ("exports", &|exports| print_exports(context, exports)),
        ("consumers", &|consumers| print_consumers(context, consumers)),
    ];
    let shown = parts.into_iter().filter(|(name, _)| *name == "tables" || !items(&status[name]).is_empty());
    for (index, (name, print)) in shown.enumerate() {
        write!(std::io::stdout(), "{}", if index > 0 { "\n" } else { "" })?;
        print(&status[name])?;
    }
    Ok(())
}
