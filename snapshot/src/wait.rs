//! Requests that wait: for their time to be complete, or for a change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lakewind_config::Config;
use lakewind_lake::{Error, Lake, Result, parallel};

use crate::{Answer, Outcome, Reading, Request};

const WAIT_CHECK: Duration = Duration::from_millis(250);
const FOLLOW_CHECK: Duration = Duration::from_millis(50);

/// Sleeps before a wait's next try, the longer the more it has lasted.
pub fn pause(started: Instant, patience: Duration, stopped: &dyn Fn() -> bool) {
    let left = patience.saturating_sub(started.elapsed());
    parallel::sleep((started.elapsed() / 20).clamp(WAIT_CHECK, 20 * WAIT_CHECK).min(left), stopped);
}

impl Answer {
    /// Hands over a consumer's pages until `stopped`, and an empty one after each wait with no change.
    pub fn follow(
        lake: &Lake,
        config: &Config,
        request: &Request,
        stopped: &dyn Fn() -> bool,
        mut take: impl FnMut(Self) -> Result<()>,
    ) -> Result<()> {
        let mut request = Request { wait: request.wait.clone().or(Some("15s".into())), ..request.clone() };
        while !stopped() {
            let page = Self::prepare(lake, config, &request, stopped)?;
            request.move_to(page.summary.cursor.clone());
            take(page)?;
        }
        Ok(())
    }

    /// Checks the request, and waits for it to be complete if it says so, until `stopped`.
    /// A consumer's request waits for a change instead.
    pub fn prepare(lake: &Lake, config: &Config, request: &Request, stopped: &dyn Fn() -> bool) -> Result<Self> {
        let (started, patience, config) = (Instant::now(), request.patience()?, Arc::new(config.clone()));
        let may_wait = || started.elapsed() < patience && !stopped();
        loop {
            let will_wait = may_wait();
            match Reading::open(lake, config.clone(), request.pin.clone())?.check(request) {
                Err(Error::NotFound(_)) | Ok(Outcome::Incomplete { may_heal: true, .. }) if will_wait => {
                    pause(started, patience, stopped)
                }
                Ok(Outcome::Ready(answer)) if will_wait && answer.is_caught_up() => {
                    // Only the log is watched, which is one request where the evidence takes several.
                    let (mut table, watched) = (answer.table().clone(), Instant::now());
                    while may_wait() && watched.elapsed() < 4 * WAIT_CHECK && !table.refresh()? {
                        std::thread::sleep(FOLLOW_CHECK);
                    }
                }
                Ok(Outcome::Incomplete { refusal, .. }) if !request.allow_incomplete => return Err(refusal),
                Ok(Outcome::Ready(answer) | Outcome::Incomplete { answer, .. }) => return Ok(answer),
                Err(error) => return Err(error),
            }
        }
    }
}
