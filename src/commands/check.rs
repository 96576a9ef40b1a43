//! Tries everything that `serve` would need, and says what fails.

use std::io::Write;
use std::sync::Arc;

use lakewind_api::tls;
use lakewind_config::{Config, Scope};
use lakewind_lake::{Error, Result};
use lakewind_snapshot::access;
use lakewind_sql::Engine;

use crate::context::Context;
use crate::idle_rules::idle_rules;
use crate::meter::count;

pub fn run(context: &Context) -> Result<()> {
    let (config, mut failed) = (&context.config, 0);
    let mut report = |what: String, outcome: Result<String>| {
        failed += u64::from(outcome.is_err());
        writeln!(
            std::io::stdout(),
            "{what}: {}",
            outcome.map_or_else(|error| format!("FAILED: {error}"), |found| format!("ok{found}"))
        )
    };
    let ok = String::new;
    report(
        "settings".into(),
        Ok(context.config_path.as_ref().map_or(", the defaults".into(), |path| format!(", {}", path.display()))),
    )?;
    if let Some(files) = &config.tls {
        report("tls".into(), tls::acceptor(files, "http/1.1").map(|_| ok()))?;
    }
    let lake = context.new_lake();
    let tables = lake.as_ref().map_err(Clone::clone).and_then(|lake| lake.try_store().and_then(|()| lake.tables()));
    report(
        "store".into(),
        tables.as_ref().map(|tables| format!(", {}", count(tables.len() as u64, "table"))).map_err(Clone::clone),
    )?;
    if let Some(lake) = lake.as_ref().ok().filter(|_| !config.views.is_empty() || !config.exports.is_empty()) {
        report("SQL in the settings".into(), Engine::new(lake.clone(), Arc::new(config.clone())).map(|_| ok()))?;
    }
    for token in &config.tokens {
        let mut own = config.clone();
        own.access.token = Some(Arc::new(token.clone()));
        report(format!("token \"{}\"", token.name), check_token(&own, tables.as_deref().unwrap_or_default()))?;
    }
    for problem in idle_rules(tables.as_deref().unwrap_or_default(), config) {
        report("rules".into(), Err(Error::Failed(problem)))?;
    }
    for source in &config.sources {
        let partitions = lakewind_ingest::try_broker(source)
            .map(|partitions| format!(", {}", count(partitions as u64, "partition")));
        report(format!("source \"{}\"", source.name), partitions)?;
        if let Some(fallback) = &source.fallback {
            let tables = lakewind_database::connect(&fallback.url).and_then(|mut database| database.tables());
            report(
                format!("fallback of \"{}\"", source.name),
                tables.map(|tables| format!(", {}", count(tables.len() as u64, "table"))),
            )?;
        }
    }
    if failed == 0 { Ok(()) } else { Err(Error::Failed(format!("{} failed", count(failed, "check")))) }
}

fn check_token(config: &Config, tables: &[lakewind_lake::Table]) -> Result<String> {
    let readable: Vec<_> =
        tables.iter().filter(|table| config.access.may(Scope::Read, table.name().as_str())).collect();
    for table in &readable {
        access::check_rules(table, config).map_err(|error| Error::Failed(format!("on {}, {error}", table.name())))?;
    }
    Ok(format!(", reads {}", count(readable.len() as u64, "table")))
}
