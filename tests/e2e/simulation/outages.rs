//! The link goes down and comes back, messages expire, and loads run while the stream does.
//! Every complete answer must equal the database, and a consumer and a mirror must end equal to it.

use lakewind_compaction::Effort;
use lakewind_fallback::{FileDump, Loader, MassDelete, Mirror};
use lakewind_lake::loads::Cut;
use lakewind_lake::{Error, Result};
use lakewind_snapshot::{Question, Request};

use super::dump::{Dumped, LiveDump};
use super::readers::{Consumer, Target, apply_net, by_key, valid_at};
use super::{Simulation, name, seeds};
use crate::support::feed::{Node, SETTLE};
use crate::support::message::{at, time};

const STEPS: usize = 220;

struct Outages {
    simulation: Simulation,
    node: Option<Node>,
    is_link_up: bool,
    has_lost_messages: bool,
    consumers: [Consumer; 2],
    targets: [Target; 2],
}

impl Dumped for Outages {
    fn dump(&mut self, files: &mut Vec<FileDump>) -> Result<Cut> {
        self.simulation.dump(files)
    }

    fn go_on(&mut self) -> Result<()> {
        (0..self.simulation.random.usize(..12)).for_each(|_| self.stream_step());
        if self.simulation.random.u8(..8) == 0 {
            return Err(Error::Failed("killed".into()));
        }
        Ok(())
    }
}

impl Outages {
    fn stream_step(&mut self) {
        let Simulation { random, world, database, .. } = &mut self.simulation;
        world.now = world.now.plus(SETTLE / 4).max(time(database.second));
        let node = self.node.get_or_insert_with(|| world.start());
        let stepped = match random.u8(..100) {
            0..30 => {
                database.transact();
                if self.is_link_up {
                    self.simulation.publish(self.simulation.published);
                }
                Ok(())
            }
            30..55 => {
                let reading: Vec<_> = world.partitions.keys().filter(|_| random.u8(..4) > 0).collect();
                reading.into_iter().try_for_each(|place| node.read(world, place, random.usize(1..12)))
            }
            55..75 => node.probe(world),
            _ => node.stream.commit(world.now),
        };
        match stepped {
            Err(Error::Conflict(_)) => self.node = None,
            other => other.unwrap(),
        }
    }

    fn load(&mut self) -> Result<()> {
        let (lake, config) = (self.simulation.world.lake.clone(), self.simulation.world.config.clone());
        let loader = Loader { lake: &lake, config: &config, mass_delete: MassDelete::Allow, on_progress: &|_| Ok(()) };
        let reports = loader.load(&mut LiveDump::of(self))?;
        let second = (reports[0].at.0 - time(0).0) / 1_000_000;
        (0..2).try_for_each(|table| self.simulation.check_snapshot(table, second))
    }

    fn mirror(&mut self, table: usize) -> Result<()> {
        let Simulation { world, random, .. } = &mut self.simulation;
        let target = Target { random: random.fork(), ..self.targets[table].clone() };
        let mut mirror = Mirror::to_database(&world.lake, &world.config, Box::new(target), "copy".into());
        mirror.sync(&Request::new(&name(table), Question::Latest)).map(drop)
    }

    fn check_net_and_history(&mut self, table: usize) -> Result<()> {
        let mut seconds = [(); 2].map(|()| self.simulation.random_second());
        seconds.sort_unstable();
        let (simulation, [from, to]) = (&self.simulation, seconds);
        let net = simulation.rows(table, Question::Net { from: at(from), to: at(to) })?;
        let mut rows = by_key(simulation.database.rows_at(table, from));
        apply_net(&mut rows, net);
        assert_eq!(rows, by_key(simulation.database.rows_at(table, to)), "the net slice from {from} to {to}");
        let history = simulation.rows(table, Question::History { key: None })?;
        assert_eq!(valid_at(history, &at(to)), simulation.database.rows_at(table, to), "the history at {to}");
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        let table = self.simulation.random.usize(..2);
        let Simulation { random, world, published, .. } = &mut self.simulation;
        match random.u8(..100) {
            0..60 => self.stream_step(),
            60..64 => {
                self.is_link_up = !self.is_link_up;
                if self.is_link_up {
                    let from = published.saturating_sub(random.usize(..10));
                    self.simulation.publish(from);
                }
            }
            64 if self.has_lost_messages => {
                self.node = None;
                world
                    .partitions
                    .values_mut()
                    .filter(|_| random.bool())
                    .for_each(|held| held.first_offset = held.messages.len() as i64);
            }
            64..69 => self.load()?,
            69..72 => world.compact(if random.bool() { Effort::Full } else { Effort::Routine }),
            72..82 => drop(self.consumers[table].pull(&world.lake, &world.config, &name(table), random)?),
            82..88 => self.mirror(table)?,
            88..94 => self.check_net_and_history(table)?,
            _ => drop(self.simulation.check_random_snapshot()),
        }
        Ok(())
    }

    fn finish(&mut self) {
        self.is_link_up = true;
        while self.has_lost_messages && self.load().is_err() {}
        let Simulation { database, published, .. } = &mut self.simulation;
        let (last, from) = (database.second, *published);
        database.second += 60;
        database.transact();
        self.simulation.publish(from);
        self.node = None;
        let mut node = self.simulation.world.start();
        self.simulation.world.settle(&mut node);
        for table in 0..2 {
            let expected = by_key(self.simulation.database.rows_at(table, i64::MAX));
            assert_eq!(by_key(self.simulation.rows(table, Question::Latest).unwrap()), expected, "the latest state");
            let Simulation { world, random, .. } = &mut self.simulation;
            while self.consumers[table].pull(&world.lake, &world.config, &name(table), random).unwrap() {}
            assert_eq!(self.consumers[table].rows(), expected, "the consumer");
            while self.mirror(table).inspect_err(|error| assert_eq!(error.to_string(), "killed")).is_err() {}
            assert_eq!(self.targets[table].stored.lock().unwrap().0, expected, "the mirror");
            for second in [(); 8]
                .map(|()| self.simulation.random_second().min(last))
                .into_iter()
                .filter(|_| !self.has_lost_messages)
            {
                self.simulation.check_snapshot(table, second).unwrap();
            }
        }
    }
}

#[test]
fn loads_consumers_and_mirrors_agree_with_the_database_through_outages() {
    for seed in seeds(12) {
        println!("seed {seed}");
        let mut simulation = Simulation::new(seed);
        let mut node = simulation.world.start();
        simulation.world.settle(&mut node);
        let targets = [(); 2].map(|()| Target { stored: Default::default(), random: simulation.random.fork() });
        let (consumers, has_lost_messages) = (Default::default(), seed % 3 == 0);
        let mut outages =
            Outages { simulation, node: Some(node), is_link_up: true, has_lost_messages, consumers, targets };
        for _ in 0..STEPS {
            match outages.step() {
                Err(Error::Incomplete(refusal)) => assert!(refusal.contains("is not complete for"), "{refusal}"),
                Err(error) => assert_eq!(error.to_string(), "killed"),
                Ok(()) => {}
            }
        }
        outages.finish();
    }
}
