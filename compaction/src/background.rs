//! Routine upkeep of every table, for as long as the server runs.

use std::collections::HashMap;
use std::time::Duration;

use lakewind_config::Config;
use lakewind_lake::{Error, Lake, Result, SourceTime, TableName, parallel};

use crate::{Compactor, Effort, Report};

const ROUND_EVERY: Duration = Duration::from_secs(5);
/// A table that doesn't change is looked at less and less often, down to this.
const IDLE_VISIT_EVERY: Duration = Duration::from_secs(120);
const CLEAN_EVERY: Duration = Duration::from_secs(300);
/// Finding orphans lists every file of a table.
const SWEEP_EVERY: Duration = Duration::from_secs(86_400);

/// What is known of a table from the last visit.
#[derive(Default)]
struct Watched {
    /// The version at which there was nothing left to compact.
    done_at: Option<u64>,
    pause: Duration,
    next_visit: SourceTime,
    next_clean: SourceTime,
    next_sweep: SourceTime,
    last_error: Option<String>,
}

/// Blocks until `stopped`. A table that fails is tried again, and holds no other back.
pub fn maintain(lake: &Lake, config: &Config, stopped: &dyn Fn() -> bool) {
    let compactor = Compactor { lake, config, stopped, on_progress: &|step| tracing::debug!("{step}") };
    let mut tables: HashMap<TableName, Watched> = HashMap::new();
    let mut next_sweep = SourceTime::MIN;
    while !stopped() {
        if SourceTime::now() >= next_sweep {
            next_sweep = SourceTime::now().plus(SWEEP_EVERY);
            let cleaned = compactor.clean_letters(SourceTime::now());
            cleaned.unwrap_or_else(|error| tracing::warn!("cannot clean the dead letters: {error}"));
        }
        for name in lake
            .table_names()
            .inspect_err(|error| tracing::warn!("cannot list the tables: {error}"))
            .unwrap_or_default()
        {
            let (watched, now) = (tables.entry(name.clone()).or_default(), SourceTime::now());
            if now < watched.next_visit {
                continue;
            }
            match compactor.visit(&name, watched, now) {
                Ok(()) => watched.last_error = None,
                Err(Error::Abandoned) => return,
                Err(error) if watched.last_error.replace(error.to_string()) == Some(error.to_string()) => {}
                Err(error) => tracing::warn!("cannot maintain {name}: {error}"),
            }
            watched.next_visit = now.plus(watched.pause);
        }
        parallel::sleep(ROUND_EVERY, stopped);
    }
}

impl Compactor<'_> {
    fn visit(&self, name: &TableName, watched: &mut Watched, now: SourceTime) -> Result<()> {
        self.check_stop()?;
        watched.pause = (watched.pause * 2).clamp(ROUND_EVERY / 4, IDLE_VISIT_EVERY);
        let mut table = self.lake.table(name)?;
        if !table.exists() {
            return Ok(());
        } else if watched.done_at != Some(table.log().next_version()) {
            let is_done = self.compact(&mut table, Effort::Routine)? == Report::default();
            (watched.done_at, watched.pause) = (is_done.then(|| table.log().next_version()), Duration::ZERO);
        }
        if now >= watched.next_sweep {
            watched.next_sweep = now.plus(SWEEP_EVERY);
            self.clean(&mut table, now)?;
        }
        if now >= watched.next_clean {
            watched.next_clean = now.plus(CLEAN_EVERY.min(self.config.keep_replaced));
            self.clean_replaced(&table, now)?;
            self.retain(&mut table, now)?;
        }
        Ok(())
    }
}
