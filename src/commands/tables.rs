use std::io::Write;

use indicatif::HumanBytes;
use lakewind_export::ddl::Dialect;
use lakewind_lake::{Error, Result};
use reqwest::Method;
use serde_json::Value;

use super::load::matcher;
use crate::context::Context;
use crate::output::{print_json, print_rows};
use crate::overview::{items, number, overview, text, time};

fn matching(context: &Context, pattern: &str) -> Result<Vec<Value>> {
    let (mut tables, matches) = (items(&overview(context)?["tables"]).to_vec(), matcher(pattern));
    tables.retain(|table| matches(&text(&table["name"])));
    if tables.is_empty() && pattern != "*" {
        Err(Error::NotFound(format!("no table matches {pattern}")))
    } else {
        Ok(tables)
    }
}

pub fn run(context: &Context, pattern: &str, json: bool) -> Result<()> {
    let tables = matching(context, pattern)?;
    if json {
        return print_json(&tables);
    }
    let row = |table: &Value| {
        let key: Vec<_> = items(&table["key"]).iter().map(text).collect();
        [
            text(&table["name"]),
            if key.is_empty() { "-".into() } else { key.join(",") },
            items(&table["columns"]).len().to_string(),
            number(&table["changes"]),
            table["bytes"].as_u64().map_or("-".into(), |bytes| HumanBytes(bytes).to_string()),
            time(context, &table["history_start"]),
            time(context, &table["complete_through"]),
        ]
    };
    let through = format!("complete through ({})", context.config.timezone);
    print_rows(["table", "key", "columns", "changes", "size", "history starts", &through], tables.iter().map(row))
}

pub fn ddl(context: &Context, pattern: &str, engine: &str, to: Option<String>) -> Result<()> {
    let dialect: Dialect = engine.parse()?;
    let definitions: Vec<String> = match &context.server {
        None => context
            .lake()?
            .tables_matching(pattern)?
            .iter()
            .map(|table| dialect.definition(table, to.as_deref(), &context.config))
            .collect::<Result<_>>()?,
        Some(server) => {
            let parameters = [("dialect", Some(engine.into())), ("to", to)];
            let definition = |table: &Value| {
                let response =
                    server.send(server.request(Method::GET, &["tables", &text(&table["name"]), "ddl"], &parameters))?;
                response.text().map_err(|error| Error::Failed(error.to_string()))
            };
            matching(context, pattern)?.iter().map(definition).collect::<Result<_>>()?
        }
    };
    Ok(writeln!(std::io::stdout(), "{}", definitions.join("\n\n"))?)
}
