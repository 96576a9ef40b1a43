//! `[[export]]`: publishes each time once it is complete, from a load meanwhile, on one node.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lakewind_config::{Config, ScheduledExport};
use lakewind_lake::coverage::Basis;
use lakewind_lake::time::parse_day;
use lakewind_lake::{Error, Lake, Record, Result, SourceTime};
use lakewind_snapshot::{Question, Reading, Request};
use lakewind_sql::Engine;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::alarms::{Alarm, AlarmKind, Alarms};
use crate::firings::{firing, time_of};
use crate::{Snapshots, checks, published};

const QUICKEST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
const SLOWEST_RETRY_OF_FAILURE: Duration = Duration::from_secs(900);
const RUNS_KEPT: usize = 100;
/// After a long stop, missed times are taken on this many at once.
const MAX_NEW_RUNS: usize = 1000;

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Waiting,
    Failed,
    /// Published from a load or on an assumption, and published again if the stream completes it.
    Provisional,
    Published,
    /// No table's history had begun, or the time has expired.
    Skipped,
}

#[derive(Clone, Deserialize, Serialize, PartialEq, Eq)]
pub struct Run {
    pub time: SourceTime,
    /// When the schedule fired for it.
    pub due: SourceTime,
    pub state: RunState,
    /// Of what is published.
    pub as_of: Option<SourceTime>,
    pub basis: Option<Basis>,
    pub rows: Option<u64>,
    pub published_at: Option<SourceTime>,
    pub missed_deadline: bool,
    /// Why it is waiting, or how it failed.
    pub detail: Option<String>,
}

#[derive(Clone, Deserialize, Serialize, PartialEq, Eq)]
pub struct Runs {
    pub name: String,
    /// Oldest first.
    pub runs: Vec<Run>,
}

impl Record for Runs {
    const FOLDER: &str = "exports";
}

pub fn job_name(export: &ScheduledExport) -> String {
    format!("export {}", export.name())
}

/// One schedule, on the node that holds its lease.
pub struct Scheduler<'a> {
    lake: &'a Lake,
    config: &'a Arc<Config>,
    export: &'a ScheduledExport,
    stop: &'a CancellationToken,
    engine: Engine,
    alarms: Alarms<'a>,
    stored: Runs,
    /// By a run's time: when it was first tried here, and when to try again.
    tries: HashMap<SourceTime, [SourceTime; 2]>,
}

impl<'a> Scheduler<'a> {
    pub fn open(
        lake: &'a Lake,
        config: &'a Arc<Config>,
        export: &'a ScheduledExport,
        stop: &'a CancellationToken,
    ) -> Result<Self> {
        let webhook = export.webhook.as_ref().or(config.webhook.as_ref()).map(String::as_str);
        Ok(Self {
            engine: Engine::new(lake.clone(), config.clone())?,
            alarms: Alarms::open(lake, &job_name(export), webhook)?,
            stored: lake
                .records()?
                .get(export.name())?
                .unwrap_or(Runs { name: export.name().into(), runs: Vec::new() }),
            tries: HashMap::new(),
            lake,
            config,
            export,
            stop,
        })
    }

    /// Does what is due at `now`. `fence` fails if another node has taken the schedule over.
    pub fn round(&mut self, now: SourceTime, fence: &dyn Fn() -> Result<()>) -> Result<()> {
        let mut runs = self.stored.runs.clone();
        self.add_due(&mut runs, now)?;
        for index in 0..runs.len() {
            let run = &mut runs[index];
            let [first, next] = *self.tries.entry(run.time).or_insert([now; 2]);
            if !matches!(run.state, RunState::Published | RunState::Skipped) && next <= now {
                match self.attempt(run, now, fence) {
                    Err(error @ (Error::Abandoned | Error::Conflict(_))) => return Err(error),
                    Err(error) => (run.state, run.detail) = (RunState::Failed, Some(error.to_string())),
                    Ok(()) => {}
                }
                let waited = Duration::from_micros((now.0 - first.0).unsigned_abs());
                let pause = match run.state {
                    RunState::Failed => waited.clamp(QUICKEST_RETRY, SLOWEST_RETRY_OF_FAILURE),
                    _ => (waited / 20).clamp(QUICKEST_RETRY, SLOWEST_RETRY),
                };
                self.tries.insert(run.time, [first, now.plus(pause)]);
            }
            let is_late = self.export.deadline.is_some_and(|deadline| run.due.plus(deadline) < now);
            run.missed_deadline |= is_late && run.published_at.is_none() && run.state != RunState::Skipped;
            if run.published_at == Some(now) {
                self.save(&runs, fence)?;
            }
        }
        let old = runs.len().saturating_sub(RUNS_KEPT);
        let is_kept = |(index, run): &(usize, Run)| {
            *index >= old || !matches!(run.state, RunState::Published | RunState::Skipped)
        };
        let runs: Vec<_> = runs.into_iter().enumerate().filter(is_kept).map(|(_, run)| run).collect();
        self.tries.retain(|time, _| runs.binary_search_by_key(time, |run| run.time).is_ok());
        self.save(&runs, fence)?;
        self.alarms.set(runs.iter().filter_map(|run| self.alarm(run)).collect())
    }

    fn save(&mut self, runs: &[Run], fence: &dyn Fn() -> Result<()>) -> Result<()> {
        if runs != self.stored.runs {
            fence()?;
            self.stored.runs = runs.to_vec();
            self.lake.records()?.put(self.export.name(), &self.stored)?;
        }
        Ok(())
    }

    fn add_due(&self, runs: &mut Vec<Run>, now: SourceTime) -> Result<()> {
        let (schedule, zone) = (&self.export.schedule, self.config.timezone);
        let since = self.export.since.as_ref().map(|day| parse_day(day, zone, now)).transpose()?;
        let mut next = match runs.last().map(|last| last.due).or(since.map(|day| SourceTime::end_of(day, zone))) {
            Some(last) => firing(schedule, last, zone, true),
            None => firing(schedule, now, zone, false),
        };
        let limit = runs.len() + MAX_NEW_RUNS;
        while let Some(due) = next.filter(|&due| due <= now && runs.len() < limit) {
            let time = time_of(self.export, due, zone);
            if runs.last().is_none_or(|last| last.time < time) {
                let (as_of, basis, rows, published_at, detail) = Default::default();
                runs.push(Run {
                    time,
                    due,
                    state: RunState::Waiting,
                    missed_deadline: false,
                    as_of,
                    basis,
                    rows,
                    published_at,
                    detail,
                });
            }
            // Later firings of the same day would publish the same snapshot.
            let covered = if time == due { due } else { SourceTime::end_of(due.date(zone), zone) };
            next = firing(schedule, covered, zone, true);
        }
        Ok(())
    }

    fn question(&self, run: &Run) -> Question {
        if run.time == run.due {
            Question::At(run.time.to_string())
        } else {
            Question::Day(run.time.date(self.config.timezone).to_string())
        }
    }

    fn attempt(&self, run: &mut Run, now: SourceTime, fence: &dyn Fn() -> Result<()>) -> Result<()> {
        let reading = Reading::open(self.lake, self.config.clone(), None)?;
        let request = Request { or_next_load: true, ..Request::new(self.export.tables.as_str(), self.question(run)) };
        let snapshots = match Snapshots::at(&reading, &request, run.time, self.config.timezone) {
            Err(Error::NotFound(reason)) => Err((Error::NotFound(reason), true)),
            Err(Error::Expired(reason)) => Err((Error::Expired(reason), false)),
            other => other?,
        };
        let snapshots = match snapshots {
            Ok(snapshots) => snapshots,
            Err(_) if run.published_at.is_some() => return Ok(()),
            Err((refusal, may_heal)) => {
                // The lines after the reason are remedies for a command line.
                let reason = refusal.to_string().lines().take(2).map(str::trim).collect::<Vec<_>>().join(": ");
                (run.state, run.detail) = (if may_heal { RunState::Waiting } else { RunState::Skipped }, Some(reason));
                return Ok(());
            }
        };
        let basis = snapshots.answers.iter().filter_map(|answer| snapshots.basis_of(&answer.summary)).max();
        if run.published_at.is_some() && run.basis == basis {
            (run.state, run.detail) = (RunState::Provisional, None);
            return Ok(());
        }
        checks::run(&self.engine, &self.export.checks, &snapshots, self.stop)?;
        let go_on = |_| if self.stop.is_cancelled() { Err(Error::Abandoned) } else { fence() };
        let manifests = snapshots.publish(&self.export.to, self.export.format, &go_on)?;
        published::note(self.lake, &self.export.to, &manifests);
        let (as_of, rows) = (snapshots.summary().as_of, manifests.iter().map(|manifest| manifest.rows).sum());
        tracing::info!("export \"{}\": {rows} rows published as of {as_of}", self.export.name());
        *run = Run {
            state: if basis == Some(Basis::Stream) { RunState::Published } else { RunState::Provisional },
            as_of: Some(as_of),
            rows: Some(rows),
            published_at: Some(now),
            detail: None,
            basis,
            ..*run
        };
        Ok(())
    }

    fn alarm(&self, run: &Run) -> Option<Alarm> {
        let (kind, problem) = match run.state {
            RunState::Failed => (AlarmKind::ExportFailed, "failed"),
            RunState::Waiting if run.missed_deadline => (AlarmKind::ExportLate, "missed its deadline"),
            _ => return None,
        };
        let (Question::At(time) | Question::Day(time)) = self.question(run) else { return None };
        let name = self.export.name();
        let text = format!("export \"{name}\" of {time} {problem}: {}", run.detail.as_deref().unwrap_or_default());
        Some(Alarm { kind, name: name.into(), time: Some(time), text })
    }
}
