//! Writers, compactors, cleaners, loaders and readers on one faulty store, each frozen at chosen requests while the
//! others go on. No message is stored twice, no live file is missing, and every answer equals the database.
//!
//! The seed decides the steps. The order of one job's parallel requests is still up to its threads.

mod actors;
mod checks;
mod scheduler;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use lakewind_compaction::Effort;
use lakewind_config::Config;
use lakewind_lake::Table;
use serde_json::Value;

use super::processes::{Process, Spot};
use super::readers::Consumer;
use super::{Simulation, seeds};
use crate::support::faults::Kind::Put;
use crate::support::feed::{Node, SETTLE};
use crate::support::message::time;
use scheduler::Running;

const STEPS: usize = 300;
const HOUR: Duration = Duration::from_secs(3600);
const COMMIT: Spot = (Put, "_delta_log");

struct Cluster {
    simulation: Arc<Mutex<Simulation>>,
    random: Rng,
    has_retention: bool,
    is_link_up: bool,
    /// The last is the newest. The others don't know yet that they have lost the source.
    writers: Vec<(Process, Node)>,
    /// Processes with nothing to do, each with the table states that it last read.
    idle: Vec<Process>,
    /// States that maintenance will take up again much later.
    old_states: Vec<(Process, Table)>,
    frozen: Vec<Running>,
    /// Gone while it is pulling.
    consumers: [Option<Consumer>; 2],
    load_seconds: Vec<i64>,
    /// A table, a pin of its latest state, and the rows.
    pins: Vec<(usize, String, Vec<Value>)>,
    /// No time from here on may have expired.
    horizon: i64,
    tally: BTreeMap<&'static str, usize>,
}

impl Cluster {
    fn new(seed: u64) -> Self {
        let mut simulation = Simulation::new(seed);
        let has_retention = seed.is_multiple_of(3);
        if has_retention {
            let config = Config::parse("retain_for_consumers = '1d'\n[[table]]\nname = '*'\nretain = '1d'", |_| None);
            simulation.world.config = Config { memory: simulation.world.config.memory, ..config.unwrap() };
        }
        let mut node = simulation.world.start();
        simulation.world.settle(&mut node);
        Self {
            random: simulation.random.fork(),
            simulation: Arc::new(Mutex::new(simulation)),
            has_retention,
            is_link_up: true,
            writers: Vec::new(),
            idle: Vec::new(),
            old_states: Vec::new(),
            frozen: Vec::new(),
            consumers: [(); 2].map(|()| Some(Consumer::default())),
            load_seconds: Vec::new(),
            pins: Vec::new(),
            horizon: i64::MIN,
            tally: BTreeMap::new(),
        }
    }

    fn simulation(&self) -> MutexGuard<'_, Simulation> {
        self.simulation.lock().unwrap()
    }

    fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    fn step(&mut self, may_age: bool) {
        let mut simulation = self.simulation();
        simulation.world.now = simulation.world.now.plus(SETTLE / 2).max(time(simulation.database.second));
        drop(simulation);
        match self.random.u16(..200) {
            0..40 => {
                let mut simulation = self.simulation();
                simulation.database.transact();
                if self.is_link_up {
                    let from = simulation.published;
                    simulation.publish(from);
                }
            }
            40..44 => {
                self.is_link_up = !self.is_link_up || self.random.bool();
                let repeats = self.random.usize(..10);
                let mut simulation = self.simulation();
                let from = simulation.published.saturating_sub(repeats);
                simulation.publish(from);
            }
            44..48 if !self.is_paused() => self.catch_up(),
            48..90 if !self.is_paused() => self.write(),
            44..110 => self.thaw_one(),
            110..130 => {
                let effort = if self.random.u8(..4) > 0 { Effort::Full } else { Effort::Routine };
                let spots = [COMMIT, COMMIT, (Put, ".parquet"), (Put, "bases")];
                self.maintain("compact", &spots, move |own, table| own.compact(table, effort).map(drop));
            }
            130..136 => self.clean("clean", Duration::ZERO, true),
            136..141 => self.clean("purge", 2 * HOUR, true),
            141 => self.remove_orphans(),
            142..148 if self.has_retention => self.retain(),
            148..153 => self.load(),
            153 => self.lapse_loads(),
            154..157 => self.simulation().world.store.land_late_writes(),
            157..159 if may_age && !self.frozen.is_empty() => self.age_log(),
            159..171 => self.consume(),
            171..179 => self.pin(),
            _ => self.snapshot(),
        }
    }
}

#[test]
fn no_race_fault_or_clean_up_changes_an_answer() {
    for seed in seeds(4) {
        println!("seed {seed}");
        let mut cluster = Cluster::new(seed);
        for _ in 0..STEPS {
            cluster.step(seed % 4 == 2);
            cluster.check_live_files();
        }
        cluster.finish();
        println!("seed {seed} had {:?}", cluster.tally);
        assert!(cluster.tally.contains_key("freezes") && cluster.tally.contains_key("failures"));
    }
}
