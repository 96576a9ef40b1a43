use std::fs::File;
use std::io::Seek;
use std::path::Path;

use lakewind_config::TablePattern;
use lakewind_database::is_database_url;
use lakewind_fallback::{DatabaseDump, Dump, FileDump, Loader, MassDelete};
use lakewind_lake::{Error, Result, SourceTime, TableName};
use lakewind_snapshot::zone_named;
use reqwest::Method;
use serde_json::Value;

use super::ingest::file_label;
use crate::cli::LoadArgs;
use crate::context::Context;
use crate::meter::{Meter, count};
use crate::output::print_json;
use crate::signals::stop_on_signal;

/// Whether a table's name is `pattern`, or matches it as a glob.
pub fn matcher(pattern: &str) -> impl Fn(&str) -> bool {
    let glob = pattern.parse::<TablePattern>().ok();
    move |name| name == pattern || glob.as_ref().is_some_and(|glob| glob.matches(name))
}

/// A dump is read more than once, so a pipe is first copied to disk.
fn open(path: &str) -> std::io::Result<File> {
    let mut file = File::open(if path == "-" { "/dev/stdin" } else { path })?;
    if file.metadata()?.is_file() {
        return Ok(file);
    }
    let mut copy = tempfile::tempfile()?;
    std::io::copy(&mut file, &mut copy)?;
    copy.rewind().map(|()| copy)
}

fn load(context: &Context, args: &LoadArgs) -> Result<Value> {
    let config = &context.config;
    let mut dump: Box<dyn Dump> = if is_database_url(&args.from) {
        if args.at.is_some() || !args.key.is_empty() {
            return Err(Error::Usage("--at and --key are for files: a database has its own clock and keys".into()));
        }
        Box::new(DatabaseDump::open(&context.new_lake()?, config, &args.from, matcher(&args.tables))?)
    } else if args.from.contains("://") {
        return Err(Error::Usage("--from takes a postgres:// or mysql:// URL, or a file on this machine".into()));
    } else if args.tables.contains('*') {
        return Err(Error::Usage("a file is the dump of one table: give its name".into()));
    } else {
        let at = args.at.as_ref().ok_or(Error::Usage("say when the file was dumped, with --at TIME".into()))?;
        let file = open(&args.from).map_err(|error| Error::Failed(format!("cannot read {}: {error}", args.from)))?;
        if let Some(server) = &context.server {
            let parameters = [
                ("at", Some(at.clone())),
                ("key", Some(args.key.join(",")).filter(|key| !key.is_empty())),
                ("timezone", args.timezone.clone()),
                ("allow_mass_delete", Some(args.allow_mass_delete.to_string())),
            ];
            let upload = server.request(Method::POST, &["tables", &args.tables, "loads"], &parameters).body(file);
            return Ok(vec![server.json::<Value>(upload)?].into());
        }
        let zone = zone_named(args.timezone.as_deref(), config.timezone)?;
        let name = file_label(Path::new(&args.from));
        let key = args.key.iter().map(|column| column.trim().into()).collect();
        Box::new(FileDump::new(
            file,
            &name,
            TableName::new(&args.tables)?,
            SourceTime::parse(at, zone)?,
            key,
            zone,
            config,
        ))
    };
    let (meter, stop) = (Meter::new(false), stop_on_signal()?);
    let on_progress =
        &|step| if stop.is_cancelled() { Err(Error::Failed("the load was stopped".into())) } else { meter.tell(step) };
    let mass_delete = if args.allow_mass_delete { MassDelete::Allow } else { MassDelete::Refuse };
    Ok(serde_json::to_value(Loader { lake: &context.new_lake()?, config, mass_delete, on_progress }.load(&mut *dump)?)?)
}

pub fn run(context: &Context, args: LoadArgs) -> Result<()> {
    let reports = load(context, &args)?;
    for report in reports.as_array().into_iter().flatten() {
        let [table, at] = ["table", "at"].map(|name| report[name].as_str().unwrap_or_default());
        let [rows, inserted, updated, deleted] =
            ["rows", "inserted", "updated", "deleted"].map(|name| report[name].as_u64().unwrap_or_default());
        let found = match inserted + updated + deleted {
            0 => "no difference".into(),
            _ => format!("{inserted} inserted, {updated} updated, {deleted} deleted"),
        };
        eprintln!("{table}: {} at {at}; {found}", count(rows, "row"));
    }
    if args.json { print_json(&reports) } else { Ok(()) }
}
