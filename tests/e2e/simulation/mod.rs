//! One seed drives a database, its connector's replays, a lagging reader, crashes and compaction.
//! Every answer that is not refused must equal the database at that time.

mod database;
mod dialects;
mod dump;
mod faults;
mod outages;
mod processes;
mod readers;

use fastrand::Rng;
use lakewind_compaction::Effort;
use lakewind_lake::{Error, Result, TableName};
use lakewind_snapshot::{OutputFormat, Question, Request};
use serde_json::Value;

use crate::support::faults::Fault;
use crate::support::feed::{Node, SETTLE, World};
use crate::support::message::{at, time};
use database::{Database, TABLES};

const STEPS: usize = 160;

fn name(table: usize) -> String {
    format!("shop.{}", TABLES[table])
}

fn table_name(table: usize) -> TableName {
    TableName::new(&name(table)).unwrap()
}

struct Simulation {
    random: Rng,
    world: World,
    database: Database,
    partitions: i64,
    published: usize,
    /// The places of the rows that the log must hold.
    expected_places: Vec<String>,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (database, partitions) = (Database::new(random.fork()), random.i64(1..4));
        let mut simulation =
            Self { random, world: World::new(), database, partitions, published: 0, expected_places: Vec::new() };
        if seed % 2 == 1 {
            // So little that every buffer is written early, and every sort goes to disk.
            simulation.world.config.memory.0 = 1 << 10;
        }
        simulation.publish(0);
        simulation
    }

    fn publish(&mut self, from: usize) {
        for sent in &self.database.sent[from..] {
            let (topic, partition) = (format!("erp.shop.{}", TABLES[sent.table]), (sent.key % self.partitions) as i32);
            if self.random.u8(..10) == 0 {
                self.world.partition(&topic, partition).messages.push(None);
            }
            let offset = self.world.partition(&topic, partition).messages.len();
            self.world.send(&topic, partition, std::slice::from_ref(&sent.message));
            let Value::Object(value) = &sent.message.value else { continue };
            let moves_key = value["op"] == "u"
                && value["before"].is_object()
                && sent.message.key.as_object().unwrap().iter().any(|(name, new)| value["before"][name] != *new);
            self.expected_places
                .extend(std::iter::repeat_n(format!("shop/{topic},{partition},{offset}"), 1 + usize::from(moves_key)));
        }
        self.published = self.database.sent.len();
    }

    fn step(&mut self, node: &mut Node) -> Result<()> {
        self.world.now = self.world.now.plus(SETTLE / 4).max(time(self.database.second));
        match self.random.u8(..100) {
            0..30 => {
                self.database.transact();
                self.publish(self.published);
            }
            30..34 => {
                let from = self.published.saturating_sub(self.random.usize(1..25));
                self.publish(from);
            }
            34..58 => {
                let reading: Vec<_> = self.world.partitions.keys().filter(|_| self.random.u8(..4) > 0).collect();
                reading.into_iter().try_for_each(|place| node.read(&self.world, place, self.random.usize(1..12)))?;
            }
            58..72 => node.probe(&self.world)?,
            72..84 => node.stream.commit(self.world.now)?,
            84..86 => self.world.store.plan("_delta_log", Fault::LostReply),
            86..89 => {
                self.world.store.plan([".parquet", "_delta_log", "sources"][self.random.usize(..3)], Fault::Crash);
                node.stream.commit(self.world.now)?;
                return Err(Error::Failed("crashed".into()));
            }
            89..93 => self.world.compact(if self.random.bool() { Effort::Full } else { Effort::Routine }),
            _ => drop(self.check_random_snapshot()),
        }
        Ok(())
    }

    fn rows(&self, table: usize, question: Question) -> Result<Vec<Value>> {
        let rows = self.world.answer(&Request::new(&name(table), question), OutputFormat::JsonLines)?;
        Ok(rows.lines().map(|row| serde_json::from_str(row).unwrap()).collect())
    }

    fn check_snapshot(&self, table: usize, second: i64) -> Result<()> {
        assert_eq!(
            self.rows(table, Question::At(at(second)))?,
            self.database.rows_at(table, second),
            "{} at {second}",
            TABLES[table]
        );
        Ok(())
    }

    fn random_second(&mut self) -> i64 {
        self.random.choice(&self.database.changes).map_or(0, |change| (change.0 - self.random.i64(0..2)).max(0))
    }

    fn check_random_snapshot(&mut self) -> bool {
        let (table, second) = (self.random.usize(..2), self.random_second());
        match self.check_snapshot(table, second) {
            Err(Error::Incomplete(refusal)) => assert!(refusal.contains("is not complete for"), "{refusal}"),
            Err(Error::NotFound(_)) => {}
            checked => return checked.map(|()| true).unwrap(),
        }
        false
    }

    fn check_slice(&self, table: usize, from: i64, to: i64) {
        let expected =
            self.database.changes.iter().filter(|change| change.1 == table && from < change.0 && change.0 <= to);
        let expected: Vec<_> =
            expected.map(|(second, _, op, row)| (Value::from(at(*second)), Value::from(*op), row.clone())).collect();
        let found =
            self.rows(table, Question::Changes { from: at(from), to: at(to) }).unwrap().into_iter().map(|mut row| {
                let [ts, op, _] =
                    ["_ts", "_op", "_seq"].map(|name| row.as_object_mut().unwrap().shift_remove(name).unwrap());
                let leaves_a_row = op != "delete" && op != "truncate";
                (ts, op, leaves_a_row.then_some(row))
            });
        assert_eq!(found.collect::<Vec<_>>(), expected, "{} from {from} to {to}", TABLES[table]);
    }
}

fn simulate(seed: u64) {
    let mut simulation = Simulation::new(seed);
    let mut node = simulation.world.start();
    for _ in 0..STEPS {
        if let Err(error) = simulation.step(&mut node) {
            assert!(error.to_string().contains("crashed"), "{error}");
            drop(node);
            simulation.world.store.recover();
            node = simulation.world.start();
        }
    }
    let last = simulation.database.second;
    simulation.database.second += 60;
    simulation.database.transact();
    simulation.publish(simulation.published);
    simulation.world.settle(&mut node);
    simulation.expected_places.sort();
    for _ in 0..2 {
        assert_eq!(simulation.world.stored_places(), simulation.expected_places, "each message is stored once");
        for table in 0..TABLES.len() {
            let (from, to) = (simulation.random_second().min(last), last);
            simulation.check_slice(table, from, to);
            for second in [0, last].into_iter().chain([(); 6].map(|()| simulation.random_second().min(last))) {
                simulation.check_snapshot(table, second).unwrap();
            }
        }
        simulation.world.compact(Effort::Full);
    }
}

/// `LAKEWIND_SEEDS=100..2000` runs other seeds than the first few.
fn seeds(few: u64) -> std::ops::Range<u64> {
    let seeds = std::env::var("LAKEWIND_SEEDS").unwrap_or(format!("0..{few}"));
    let (first, end) = seeds.split_once("..").expect("seeds are a range");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_snapshot_equals_the_database_at_that_time() {
    for seed in seeds(16) {
        println!("seed {seed}");
        simulate(seed);
    }
}
