use std::io::Write;

use lakewind_fallback::{DatabaseDump, Dump, Verifier, check_integrity};
use lakewind_lake::{Error, Result, TableName};

use crate::cli::VerifyArgs;
use crate::context::{Context, shell_words};
use crate::meter::{Meter, count};

pub fn run(context: &Context, args: VerifyArgs) -> Result<()> {
    let (lake, config, meter) = (context.lake()?, &context.config, Meter::new(true));
    let tables = lake.tables_matching(&args.tables)?;
    let mut damaged = 0;
    for table in &tables {
        meter.show(|| format!("{}: reading its files", table.name()));
        let problems = check_integrity(table, config)?;
        damaged += u64::from(!problems.is_empty());
        problems.iter().for_each(|problem| eprintln!("{}: {problem}", table.name()));
        if problems.is_empty() && args.against.is_none() {
            eprintln!("{}: {} sound", table.name(), count(table.log().files().count() as u64, "file"));
        }
    }
    if damaged > 0 {
        return Err(Error::Failed(format!("{} damaged", count(damaged, "table"))));
    }
    let Some(url) = args.against else { return Ok(()) };
    let mut dump =
        DatabaseDump::open(&lake, config, &url, |name| tables.iter().any(|table| table.name().as_str() == name))?;
    for table in tables.iter().filter(|table| !dump.tables().contains(table.name())) {
        eprintln!("{}: not compared, since the database has no such table", table.name());
    }
    let verdicts = Verifier { lake: &lake, config, patience: args.wait, on_progress: &|step| meter.tell(step) }
        .compare(&mut dump)?;
    for verdict in &verdicts {
        verdict.examples.iter().try_for_each(|example| writeln!(std::io::stdout(), "{example}"))?;
        let in_flight =
            if verdict.in_flight > 0 { format!(", {} in flight", verdict.in_flight) } else { String::new() };
        eprintln!(
            "{}: {} at {}; {}{in_flight}",
            verdict.table,
            count(verdict.rows, "row"),
            verdict.at,
            count(verdict.differing, "difference")
        );
    }
    let differing: Vec<_> = verdicts.iter().filter(|verdict| verdict.differing > 0).collect();
    let found = count(differing.iter().map(|verdict| verdict.differing).sum(), "difference");
    let load =
        |table: &TableName| format!("\n    {} load {} --from URL", context.program, shell_words([table.as_str()]));
    let remedy = format!(
        "take the database's rows:{}",
        differing.iter().map(|verdict| load(&verdict.table)).collect::<String>()
    );
    match differing.iter().all(|verdict| verdict.is_behind) {
        _ if differing.is_empty() => Ok(()),
        true => Err(Error::Incomplete(format!(
            "{found}, but the stream is behind; see `{} status`\n  or {remedy}",
            context.program
        ))),
        false => Err(Error::Failed(format!("{found} from the database\n  {remedy}"))),
    }
}
