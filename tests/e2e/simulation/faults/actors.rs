//! What each kind of process does.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use lakewind_compaction::Compactor;
use lakewind_fallback::{FileDump, Loader, MassDelete};
use lakewind_lake::loads::Cut;
use lakewind_lake::{Error, Result, SourceTime, Table};
use lakewind_snapshot::{Answer, OutputFormat, Question, Request, consumers};
use serde_json::Value;

use super::scheduler::{ending, is_injected, is_stale};
use super::{COMMIT, Cluster, HOUR};
use crate::simulation::dump::{Dumped, LiveDump};
use crate::simulation::processes::{Process, Spot};
use crate::simulation::readers::{Consumer, parse};
use crate::simulation::{Simulation, name, table_name};
use crate::support::faults::Kind::{Delete, Get, List, Put};
use crate::support::feed::SETTLE;
use crate::support::message::{at, time};

/// Between choosing an answer's files and reading them.
const DOWNLOAD: Spot = (Get, "download");
/// None is after the download has begun: it then holds memory that the other tests in this binary wait for.
const READS: [Spot; 5] = [DOWNLOAD, DOWNLOAD, (Get, "_delta_log"), (List, "sources"), (Put, "consumers")];

impl Dumped for Arc<Mutex<Simulation>> {
    fn dump(&mut self, files: &mut Vec<FileDump>) -> Result<Cut> {
        self.lock().unwrap().dump(files)
    }
}

fn compactor(process: &Process) -> Compactor<'_> {
    Compactor { lake: &process.lake, config: &process.config, stopped: &|| false, on_progress: &|_| {} }
}

/// The rows and the pin.
fn download(process: &Process, request: &Request) -> Result<(Vec<Value>, String)> {
    let (answer, mut lines) = (Answer::prepare(&process.lake, &process.config, request, &|| false)?, Vec::new());
    process.pass(DOWNLOAD);
    let summary = answer.write(OutputFormat::JsonLines, &mut lines, &|_| {})?;
    Ok((parse(&lines), summary.pin))
}

impl Cluster {
    fn take_over(&mut self) {
        let process = Process::new(&self.simulation().world);
        process.reconnect(self.faults());
        let started = self.simulation().world.start_in(&process.lake);
        match started {
            Ok(node) => self.writers.extend(node.map(|node| (process, node))),
            Err(error) => assert!(is_injected(&error), "{error}"),
        }
        if self.writers.len() > 2 {
            self.writers.remove(0).0.kill();
        }
    }

    pub(super) fn write(&mut self) {
        if self.writers.is_empty() || self.random.u8(..12) == 0 {
            self.take_over();
        }
        let oldest = if self.random.u8(..3) == 0 { 0 } else { self.writers.len().saturating_sub(1) };
        let Some(index) = self.random.choice(oldest..self.writers.len()) else { return };
        let (process, mut node) = self.writers.remove(index);
        let faults = self.faults();
        process.reconnect(faults);
        let (read, now) = {
            let Simulation { world, random, .. } = &mut *self.simulation();
            let reading: Vec<_> = world.partitions.keys().filter(|_| random.u8(..4) > 0).collect();
            let read = node.probe(world).and_then(|()| {
                reading.into_iter().try_for_each(|place| node.read(world, place, 1 << random.usize(..6)))
            });
            (read, world.now)
        };
        if let Err(error) = read {
            return assert!(is_injected(&error) || matches!(error, Error::Conflict(_)), "{error}");
        } else if self.random.u8(..4) == 0 {
            return self.writers.insert(index, (process, node));
        }
        self.start("commit".into(), process, &[COMMIT, COMMIT, (Put, "sources"), (List, "sources")], move |process| {
            let committed = node.stream.commit(now).map(|()| (process.clone(), node));
            ending(move |cluster| {
                committed.map(|writer| cluster.writers.insert(index.min(cluster.writers.len()), writer))
            })
        });
    }

    /// A calm spell, without which few answers would be complete.
    pub(super) fn catch_up(&mut self) {
        let Some((process, mut node)) = self.writers.pop() else { return };
        process.reconnect(None);
        let world = &mut self.simulation.lock().unwrap().world;
        let mut round = |_| {
            world.now = world.now.plus(SETTLE);
            node.probe(world)?;
            world.partitions.keys().try_for_each(|place| node.read(world, place, usize::MAX))?;
            node.stream.commit(world.now)
        };
        match (0..3).try_for_each(&mut round) {
            Ok(()) => self.writers.push((process, node)),
            Err(error) => {
                assert!(matches!(error, Error::Conflict(_)) || is_injected(&error) || is_stale(&error), "{error}")
            }
        }
    }

    /// Runs `work` on a table's latest state, or on one that was read long ago.
    pub(super) fn maintain(
        &mut self,
        what: &str,
        spots: &[Spot],
        work: impl FnOnce(Compactor, &mut Table) -> Result<()> + Send + 'static,
    ) {
        let table = self.random.usize(..2);
        let old = self.random.choice(0..self.old_states.len()).filter(|_| self.random.u8(..3) == 0);
        let (process, old) = match old.map(|index| self.old_states.swap_remove(index)) {
            Some((process, state)) => (process, Some(state)),
            None => (self.process(), None),
        };
        let is_old = old.is_some();
        let what = format!("{what} {}", old.as_ref().map_or(name(table), |old| format!("an old {}", old.name())));
        self.start(what, process, spots, move |process| {
            let state = old.map_or_else(|| process.lake.table(&table_name(table)), Ok);
            let done =
                state.and_then(|mut state| work(compactor(process), &mut state).map(|()| (process.clone(), state)));
            ending(move |cluster| match done {
                Ok(state) => {
                    cluster.old_states.push(state);
                    Ok(())
                }
                // Its files may have been purged since it was read.
                Err(Error::Conflict(_)) if is_old => Ok(()),
                Err(error) => Err(error),
            })
        });
    }

    pub(super) fn clean(&mut self, what: &str, ahead: Duration, may_freeze: bool) {
        let spots = [(Delete, ""), (Delete, "_delta_log"), (List, ""), (Get, "_delta_log")];
        let now = SourceTime::now().plus(ahead);
        self.maintain(what, if may_freeze { &spots } else { &[] }, move |own, table| own.clean(table, now).map(drop));
    }

    /// No process holds a file that it has not committed for a week, so none is running here.
    pub(super) fn remove_orphans(&mut self) {
        self.thaw_all();
        self.writers.drain(..).for_each(|(process, _node)| process.kill());
        self.simulation().world.store.land_late_writes();
        self.clean("purge orphans of", 8 * 24 * HOUR, false);
    }

    pub(super) fn retain(&mut self) {
        let second = self.simulation().database.second;
        self.horizon = second - 24 * 3600;
        self.maintain("retain", &[COMMIT, (Put, ".parquet"), (List, "")], move |own, table| {
            own.retain(table, time(second)).map(drop)
        });
    }

    pub(super) fn load(&mut self) {
        let (process, mut simulation) = (self.process(), self.simulation.clone());
        self.start("load".into(), process, &[COMMIT, (Put, ".parquet"), (List, "sources")], move |process| {
            let Process { lake, config, .. } = process;
            let loader = Loader { lake, config, mass_delete: MassDelete::Allow, on_progress: &|_| Ok(()) };
            let loaded = loader.load(&mut LiveDump::of(&mut simulation));
            ending(move |cluster| {
                cluster.lapse_loads();
                cluster.load_seconds.push((loaded?[0].at.0 - time(0).0) / 1_000_000);
                cluster.count("loads");
                Ok(())
            })
        });
    }

    fn read(
        &mut self,
        what: String,
        request: Request,
        check: impl FnOnce(&mut Self, Result<(Vec<Value>, String)>) -> Result<()> + Send + 'static,
    ) {
        let process = self.process();
        self.start(what, process, &READS, move |process| {
            let (answer, process) = (download(process, &request), process.clone());
            ending(move |cluster| {
                cluster.idle.push(process);
                check(cluster, answer)
            })
        });
    }

    pub(super) fn snapshot(&mut self) {
        // A load's time is complete while its backlog is half there, which is when a base can mislead.
        let load = self.load_seconds.last().copied().filter(|_| self.random.bool());
        let (table, second) = (self.random.usize(..2), load.unwrap_or_else(|| self.simulation().random_second()));
        let request = Request::new(&name(table), Question::At(at(second)));
        self.read(format!("snapshot of {} at {second}", name(table)), request, move |cluster, answer| {
            assert!(second < cluster.horizon || !matches!(answer, Err(Error::Expired(_))), "{answer:?}");
            let (rows, _) = answer?;
            assert_eq!(rows, cluster.simulation().database.rows_at(table, second));
            cluster.count("snapshots");
            Ok(())
        });
    }

    pub(super) fn pin(&mut self) {
        let earlier = self.random.choice(&self.pins).filter(|_| self.random.bool()).cloned();
        let table = earlier.as_ref().map_or(self.random.usize(..2), |(table, ..)| *table);
        let pin = earlier.as_ref().map(|(_, pin, _)| pin.clone());
        let what = format!("latest {} with the pin {pin:?}", name(table));
        self.read(what, Request { pin, ..Request::new(&name(table), Question::Latest) }, move |cluster, answer| {
            let (rows, pin) = answer?;
            match earlier {
                Some((.., first)) => assert_eq!(rows, first),
                None => cluster.pins.push((table, pin, rows)),
            }
            Ok(())
        });
    }

    pub(super) fn consume(&mut self) {
        let table = self.random.usize(..2);
        let Some(mut consumer) = self.consumers[table].take() else { return };
        let (process, mut random) = (self.process(), self.random.fork());
        self.start(format!("consume {}", name(table)), process, &READS, move |process| {
            let pulled = consumer.pull(&process.lake, &process.config, &name(table), &mut random).and_then(|_| {
                consumer
                    .cursor
                    .iter()
                    .try_for_each(|cursor| consumers::acknowledge(&process.lake, &process.config, "copy", cursor))
            });
            ending(move |cluster| {
                let has_expired = matches!(pulled, Err(Error::Expired(_)));
                cluster.consumers[table] = Some(if has_expired { Consumer::default() } else { consumer });
                pulled
            })
        });
    }

    /// Two checkpoints pass and the entries before them go, behind the backs of all who are frozen or idle.
    pub(super) fn age_log(&mut self) {
        let process = Process::new(&self.simulation().world);
        let mut table = process.lake.table(&table_name(self.random.usize(..2))).unwrap();
        println!("age {} from version {}", table.name(), table.log().next_version());
        (0..210).for_each(|_| table.amend(|_| {}).unwrap());
        compactor(&process).clean(&mut table, SourceTime::now().plus(2 * HOUR)).unwrap();
        self.frozen.iter_mut().for_each(|running| running.has_met_purge = true);
        self.count("aged logs");
    }
}
