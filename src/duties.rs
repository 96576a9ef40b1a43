//! Upkeep, schedules and fallbacks: each runs on the one node that holds its lease, and rides out failures.

use std::sync::Arc;
use std::time::Duration;

use lakewind_config::{Config, Fallback, ScheduledExport, Source};
use lakewind_export::schedule::{Scheduler, job_name};
use lakewind_fallback::PlanB;
use lakewind_lake::{Error, Lake, Result, SourceTime, parallel};
use tokio_util::sync::CancellationToken;

const ROUND_EVERY: Duration = Duration::from_millis(200);
const FORGET_EVERY: Duration = Duration::from_secs(86_400);
const STANDBY_CHECK: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Duties<'a> {
    pub lake: &'a Lake,
    pub config: &'a Arc<Config>,
    pub stop: &'a CancellationToken,
}

/// Fails when the work should end: on a stop, or when another node has taken it over.
type Fence<'a> = &'a dyn Fn() -> Result<()>;

impl Duties<'_> {
    fn hold<T>(self, job: &str, open: impl Fn() -> Result<T>, round: impl Fn(&mut T, Fence) -> Result<()>) {
        let stopped = || self.stop.is_cancelled();
        let mut last_error = String::new();
        while !stopped() {
            let held = self.lake.job_lease(job).and_then(|lease| {
                let Some(lease) = lease else { return Ok(()) };
                let (mut state, fence) = (open()?, || if stopped() { Err(Error::Abandoned) } else { lease.check() });
                loop {
                    fence().and_then(|()| round(&mut state, &fence))?;
                    last_error.clear();
                    parallel::sleep(ROUND_EVERY, stopped);
                }
            });
            match held {
                Ok(()) | Err(Error::Abandoned) => {}
                Err(error) if std::mem::replace(&mut last_error, error.to_string()) == last_error => {}
                Err(error) => tracing::error!("{job}: {error}"),
            }
            parallel::sleep(STANDBY_CHECK, stopped);
        }
    }

    pub fn maintain(self) {
        let round = |(): &mut (), fence: Fence| {
            lakewind_compaction::maintain(self.lake, self.config, &|| fence().is_err());
            Ok(())
        };
        self.hold("maintain", || Ok(()), round);
    }

    /// Needs no lease, since forgetting twice does no harm.
    pub fn forget_old_jobs(self) {
        while !self.stop.is_cancelled() {
            if let Err(error) = lakewind_api::jobs::forget_old(self.lake, SourceTime::now()) {
                tracing::warn!("cannot forget old jobs: {error}");
            }
            parallel::sleep(FORGET_EVERY, || self.stop.is_cancelled());
        }
    }

    pub fn export(self, export: &ScheduledExport) {
        let open = || Scheduler::open(self.lake, self.config, export, self.stop);
        self.hold(&job_name(export), open, |scheduler, fence| scheduler.round(SourceTime::now(), fence));
    }

    pub fn fall_back(self, source: &Source, fallback: &Fallback) {
        let open = || PlanB::open(self.lake, self.config, source, fallback);
        self.hold(&source.fallback_job(), open, |plan, fence| plan.round(SourceTime::now(), fence));
    }
}
