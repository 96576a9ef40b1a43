//! The `lakewind` command: it parses arguments, and leaves the work to the crates.

mod cli;
mod commands;
mod context;
mod demo;
mod duties;
mod idle_rules;
mod meter;
mod node;
mod output;
mod overview;
mod reload;
mod remote;
mod signals;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use lakewind_lake::{Error, Result};
use tracing_subscriber::EnvFilter;

use cli::{Cli, Command, Role};
use context::Context;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// By default, freed buffers go back to the kernel so soon that it must clear them again for the next file.
fn keep_freed_memory() {
    /// mimalloc's `mi_option_purge_delay`, in milliseconds, which the bindings don't name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    // SAFETY: options must not be set while another thread runs, and none has started.
    unsafe { libmimalloc_sys::mi_option_set_default(PURGE_DELAY, 100) };
}

fn run(cli: Cli) -> Result<()> {
    // Not every command needs settings.
    let context = Context::new(&cli);
    match cli.command {
        Command::Demo { listen } => demo::run(cli.lake, listen),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "lakewind", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
        Command::Serve(args) => commands::serve::run(context?, args),
        Command::Ingest(args) => commands::ingest::run(&context?, *args),
        Command::Tables { tables, ddl: Some(engine), to, .. } => commands::tables::ddl(&context?, &tables, &engine, to),
        Command::Tables { tables, json, .. } => commands::tables::run(&context?, &tables, json),
        Command::Status { json } => commands::status::run(&context?, json),
        Command::Snapshot(args) => commands::read::snapshot(&context?, args),
        Command::Changes(args) => commands::read::changes(&context?, args),
        Command::History(args) => commands::read::history(&context?, args),
        Command::Sql(args) => commands::sql::run(&context?, args),
        Command::Export(args) => commands::export::export(&context?, args),
        Command::Wait(args) => commands::export::run(&context?, args, None, Default::default(), None),
        Command::Load(args) => commands::load::run(&context?, args),
        Command::Verify(args) => commands::verify::run(&context?, args),
        Command::Mirror(args) => commands::mirror::run(&context?, args),
        Command::Consumers(command) => commands::consumers::run(&context?, command),
        Command::Cluster(command) => commands::cluster::run(context?, command),
        Command::Compact { table, purge } => commands::compact::run(&context?, table, purge),
        Command::Erase { table, key, even_if_absent } => commands::erase::run(&context?, &table, &key, even_if_absent),
        Command::Check => commands::check::run(&context?),
        Command::Audit { since } => commands::audit::run(&context?, since),
        Command::Pause(args) => commands::holds::hold(&context?, args, true),
        Command::Resume(args) => commands::holds::hold(&context?, args, false),
        Command::Gaps(command) => commands::gaps::run(&context?, command),
        Command::DeadLetters(command) => commands::dead_letters::run(&context?, command),
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    // A server that compacts in bursts should shrink between them.
    match &cli.command {
        Command::Serve(args) if args.roles.contains(&Role::Maintain) => {}
        _ => keep_freed_memory(),
    }
    let filter = EnvFilter::try_from_env("LAKEWIND_LOG").unwrap_or_else(|_| EnvFilter::new("warn,lakewind=info"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    match std::env::var("LAKEWIND_LOG_FORMAT").as_deref() {
        Ok("json") => logs.json().flatten_event(true).init(),
        _ => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
    let Err(error) = run(cli) else { return ExitCode::SUCCESS };
    if !matches!(error, Error::Abandoned) {
        eprintln!("error: {error}");
    }
    error.statuses().0.into()
}
