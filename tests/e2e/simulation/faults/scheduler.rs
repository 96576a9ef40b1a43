//! Starts, freezes and thaws jobs, and judges how they fail.

use fastrand::Rng;
use lakewind_lake::{Error, Result};

use super::Cluster;
use crate::simulation::processes::{Job, Process, Spot};
use crate::simulation::table_name;

const MAX_FROZEN: usize = 4;

/// What is left to do on the simulation's thread once a job has ended.
type Ending = Box<dyn FnOnce(&mut Cluster) -> Result<()> + Send>;

pub struct Running {
    job: Job<Ending>,
    what: String,
    /// Whether a clean-up that takes the clock to be hours ahead has overlapped it.
    pub has_met_purge: bool,
    is_purge: bool,
}

pub fn is_injected(error: &Error) -> bool {
    error.to_string().contains("faulty")
}

/// Of a commit to a version that clean-up had freed.
pub fn is_stale(error: &Error) -> bool {
    error.to_string().contains("stood still")
}

pub fn ending(finish: impl FnOnce(&mut Cluster) -> Result<()> + Send + 'static) -> Ending {
    Box::new(finish)
}

impl Cluster {
    pub(super) fn process(&mut self) -> Process {
        match self.idle.len() {
            0..3 => Process::new(&self.simulation().world),
            idle => self.idle.swap_remove(self.random.usize(..idle)),
        }
    }

    pub(super) fn faults(&mut self) -> Option<Rng> {
        (self.random.u8(..3) == 0).then(|| self.random.fork())
    }

    /// Starts a job, which may meet faults, and may freeze at one of the spots.
    pub(super) fn start(
        &mut self,
        what: String,
        process: Process,
        spots: &[Spot],
        work: impl FnOnce(&Process) -> Ending + Send + 'static,
    ) {
        process.reconnect(self.faults());
        let freezes = self.frozen.len() < MAX_FROZEN && self.random.bool();
        let skips = [0, 0, 0, 1, 2, 5][self.random.usize(..6)];
        let trap = self.random.choice(spots).filter(|_| freezes).map(|spot| (*spot, skips));
        let is_purge = what.starts_with("purge");
        self.frozen.iter_mut().for_each(|other| other.has_met_purge |= is_purge);
        let has_met_purge = is_purge || self.frozen.iter().any(|other| other.is_purge);
        self.run(Running { job: process.spawn(trap, work), what, has_met_purge, is_purge });
    }

    fn run(&mut self, mut running: Running) {
        let Some(finish) = running.job.run() else {
            println!("{}: frozen", running.what);
            self.count("freezes");
            return self.frozen.push(running);
        };
        println!("{}: ended", running.what);
        let Err(error) = finish(self) else { return };
        println!("  {}", error.to_string().lines().next().unwrap_or_default());
        // A job may be refused or lose a race. It only fails outright for a cause.
        let is_gone = error.to_string().contains("is gone");
        match error {
            _ if is_injected(&error) => self.count("failures"),
            _ if is_gone => assert!(running.has_met_purge, "a file was deleted too early: {error}"),
            Error::Conflict(_) => self.count("conflicts"),
            _ if is_stale(&error) && self.tally.contains_key("aged logs") => self.count("commits to a cleaned log"),
            Error::Incomplete(refusal) => assert!(refusal.contains("is not complete for"), "{refusal}"),
            Error::Expired(reason) => assert!(self.has_retention, "{reason}"),
            other => panic!("{} failed for no cause: {other}", running.what),
        }
    }

    pub(super) fn thaw_all(&mut self) {
        while !self.frozen.is_empty() {
            self.thaw_one();
        }
    }

    pub(super) fn thaw_one(&mut self) {
        // Ingest sleeps while a load pauses it, so a load wakes before any writer.
        let load = self.frozen.iter().position(|running| running.what == "load").filter(|_| self.is_paused());
        if let Some(index) = load.or_else(|| self.random.choice(0..self.frozen.len())) {
            let running = self.frozen.remove(index);
            self.run(running);
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        let lake = self.simulation().world.lake.clone();
        let loading = |table| lake.table(&table_name(table)).unwrap().schema().loading.clone();
        (0..2).filter_map(loading).any(|loading| loading.pauses_ingest && lake.is_leased(&loading.lease).unwrap())
    }

    /// Does what nine seconds do to the leases of loads that have died or frozen.
    pub(super) fn lapse_loads(&self) {
        let lake = self.simulation().world.lake.clone();
        let loading = |table| lake.table(&table_name(table)).unwrap().schema().loading.clone();
        (0..2).filter_map(loading).for_each(|loading| lake.forget_lease(&loading.lease).unwrap());
    }
}
