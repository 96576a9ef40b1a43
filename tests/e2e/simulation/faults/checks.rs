//! What must hold after each step, and at the end.

use lakewind_lake::{Error, Lake, Store, Table};
use lakewind_snapshot::Question;

use super::Cluster;
use crate::simulation::readers::{Consumer, by_key};
use crate::simulation::{Simulation, name, table_name};

impl Cluster {
    /// As a process that has just started reads them.
    fn tables(&self) -> Vec<Table> {
        let lake = Lake::create_in(Store::new(self.simulation().world.store.clone())).unwrap();
        (0..2).map(|table| lake.existing_table(&table_name(table)).unwrap()).collect()
    }

    pub(super) fn check_live_files(&self) {
        let (lake, store) = {
            let world = &self.simulation().world;
            (world.lake.clone(), world.store.clone())
        };
        let tables: Vec<_> = (0..2).map(|table| lake.table(&table_name(table)).unwrap()).collect();
        let stored = store.paths();
        for table in tables {
            for file in table.log().files() {
                let path = format!("tables/{}/log/{}", table.name(), file.path);
                assert!(stored.contains(&path), "the live file {path} is missing");
            }
        }
    }

    pub(super) fn finish(&mut self) {
        self.remove_orphans();
        self.lapse_loads();
        let versions: Vec<_> = self.tables().iter().map(|table| table.log().next_version()).collect();
        println!("the end, at versions {versions:?}");
        let simulation = &mut *self.simulation.lock().unwrap();
        simulation.world.store.land_late_writes();
        let last = simulation.database.second;
        simulation.database.second += 60;
        simulation.database.transact();
        simulation.publish(simulation.published);
        let mut node = simulation.world.start();
        simulation.world.settle(&mut node);
        // From here on, nothing that a process remembers can hide what the store lacks.
        simulation.world.lake = Lake::create_in(Store::new(simulation.world.store.clone())).unwrap();
        if !self.has_retention {
            let mut places = simulation.world.stored_places();
            places.retain(|place| place.starts_with("shop/"));
            simulation.expected_places.sort();
            assert_eq!(places, simulation.expected_places, "each message is stored once");
        }
        for (table, consumer) in self.consumers.iter_mut().flatten().enumerate() {
            let Simulation { world, random, database, .. } = simulation;
            loop {
                match consumer.pull(&world.lake, &world.config, &name(table), random) {
                    Err(Error::Expired(_)) if self.has_retention => *consumer = Consumer::default(),
                    more if !more.clone().unwrap() => break,
                    _ => {}
                }
            }
            let expected = by_key(database.rows_at(table, i64::MAX));
            assert_eq!(consumer.rows(), expected, "the consumer of {}", name(table));
            assert_eq!(by_key(simulation.rows(table, Question::Latest).unwrap()), expected, "the latest state");
            let seconds = [(); 6].map(|()| simulation.random_second());
            for second in seconds.into_iter().chain([last]).chain(self.load_seconds.iter().copied()) {
                match simulation.check_snapshot(table, second.min(last)) {
                    Err(Error::Expired(_)) if second < self.horizon => {}
                    checked => checked.unwrap(),
                }
            }
        }
    }
}
