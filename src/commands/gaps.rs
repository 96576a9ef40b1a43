//! The places where changes are missing.

use lakewind_lake::coverage::OPERATOR;
use lakewind_lake::progress::Gap;
use lakewind_lake::{Error, Result, SourceTime};
use lakewind_snapshot::zone_named;
use serde_json::Value;

use crate::cli::GapCommand;
use crate::context::Context;
use crate::output::{print_json, print_rows};
use crate::overview::{items, overview, text, time};

pub fn run(context: &Context, command: GapCommand) -> Result<()> {
    match command {
        GapCommand::List { json } => list(context, json),
        GapCommand::Accept { ids } => ids.iter().try_for_each(|id| accept(context, id)),
        GapCommand::Add { tables, from, to, reason, timezone } => {
            let zone = zone_named(timezone.as_deref(), context.config.timezone)?;
            let after = SourceTime::parse(&from, zone)?;
            let until = SourceTime::parse(&to, zone)?;
            if until < after {
                return Err(Error::Usage("the gap ends before it starts".into()));
            }
            let lake = context.lake()?;
            let evidence = lake.evidence()?;
            for mut table in lake.tables_matching(&tables)? {
                if evidence.feeds(table.name()).next().is_none() {
                    eprintln!("{}: no gap, since it has no stream", table.name());
                    continue;
                }
                // The table stands for the topic, which gives each table's gap an id of its own.
                let (topic, name) = (table.name().to_string(), Some(table.name().clone()));
                let gap = Gap {
                    topic,
                    table: name,
                    after: Some(after),
                    until: Some(until),
                    awaits: None,
                    reason: reason.clone(),
                };
                table.amend(|schema| schema.gaps.extend((!schema.gaps.contains(&gap)).then(|| gap.clone())))?;
                eprintln!("{}: gap {} after {}", table.name(), gap.id(OPERATOR), after.local(zone));
            }
            Ok(())
        }
    }
}

fn list(context: &Context, json: bool) -> Result<()> {
    let mut gaps = Vec::new();
    for table in items(&overview(context)?["tables"]) {
        for mut gap in items(&table["gaps"]).iter().cloned() {
            gap["table"] = table["name"].clone();
            gaps.push(gap);
        }
    }
    let row = |gap: &Value| {
        [
            text(&gap["id"]),
            text(&gap["table"]),
            time(context, &gap["after"]),
            time(context, &gap["until"]),
            text(&gap["reason"]),
        ]
    };
    if json { print_json(&gaps) } else { print_rows(["id", "table", "after", "until", "reason"], gaps.iter().map(row)) }
}

fn accept(context: &Context, id: &str) -> Result<()> {
    let lake = context.lake()?;
    let (evidence, tables) = (lake.evidence()?, lake.tables()?);
    let found = evidence
        .sources
        .iter()
        .flat_map(|(source, record)| record.progress.gaps.iter().map(move |gap| (source.as_str(), gap)));
    let added = tables.iter().flat_map(|table| &table.schema().gaps).map(|gap| (OPERATOR, gap));
    let unknown = || Error::NotFound(format!("there is no gap {id}; `{} gaps list` shows them", context.program));
    let (source, gap) = found.chain(added).find(|(source, gap)| gap.id(source) == id).ok_or_else(unknown)?;
    lake.accept_gap(source, gap)?;
    eprintln!("accepted: {}", gap.reason);
    Ok(())
}
