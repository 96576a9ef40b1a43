use std::time::Duration;

use lakewind_database::is_database_url;
use lakewind_fallback::{Mirror, Mirrored};
use lakewind_lake::operations::Outlet;
use lakewind_lake::{Error, Result, TableName, parallel};
use lakewind_snapshot::{Answer, Question, Request, Start};

use crate::cli::MirrorArgs;
use crate::context::Context;
use crate::meter::count;
use crate::output::write_summary;
use crate::signals::stop_on_signal;

const RETRY_AFTER: Duration = Duration::from_secs(5);

pub fn run(context: &Context, MirrorArgs { table, to, into, follow, replace, time, answer }: MirrorArgs) -> Result<()> {
    let (lake, config) = (context.lake()?, &context.config);
    let into = into.unwrap_or_else(|| table.rsplit('.').next().unwrap_or_default().into());
    let request = answer.request(context, &table, Question::snapshot(time.at, time.day)?);
    let request = Request { or_next_load: time.or_next_load, ..request };
    let sync = |mirror: &mut Mirror| {
        let Mirrored { summary, was_refilled } = mirror.sync(&request)?;
        if summary.rows > 0 || was_refilled || !follow {
            let how = if was_refilled { "filled with" } else { "up to date after writing" };
            eprintln!("the mirror of {table} is {how} {}, as of {}", count(summary.rows, "row"), summary.as_of);
        }
        write_summary(answer.summary.as_deref(), &summary).map(|()| summary.cursor)
    };
    let open = || Mirror::open(&lake, config, &to, into.clone(), replace);
    let mut mirror = Some(open()?);
    let mut cursor = mirror.as_mut().map(sync).transpose()?.flatten();
    // What is before the host is the credentials, and what is after the database may be too.
    let target = match reqwest::Url::parse(&to).ok().filter(|_| is_database_url(&to)) {
        Some(url) => format!("{}://{}{} {into}", url.scheme(), url.host_str().unwrap_or_default(), url.path()),
        None => to.clone(),
    };
    lake.note_outlet(&Outlet { table: TableName::new(&table)?, is_mirror: true, target });
    let Some(stop) = follow.then(stop_on_signal).transpose()? else { return Ok(()) };
    while !stop.is_cancelled() {
        let start = cursor.clone().map_or(Start::Beginning, Start::After);
        let news =
            Request { wait: Some("1m".into()), ..Request::new(&table, Question::Arrivals { start, limit: None }) };
        let mut step = || {
            // An expired cursor is no failure: the mirror is then filled again.
            match Answer::prepare(&lake, config, &news, &|| stop.is_cancelled()) {
                Ok(_) | Err(Error::Expired(_)) => {}
                Err(error) => return Err(error),
            }
            let mut connected = mirror.take().map_or_else(open, Ok)?;
            sync(&mut connected).inspect(|_| mirror = Some(connected))
        };
        match step() {
            Ok(reached) => cursor = reached,
            Err(error @ (Error::Failed(_) | Error::Conflict(_))) => {
                tracing::warn!("{error}; trying again in {RETRY_AFTER:?}");
                parallel::sleep(RETRY_AFTER, || stop.is_cancelled());
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
