//! A node's background work under one version of the settings: its share of the sources, and its duties.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lakewind_config::{Config, Source};
use lakewind_ingest::{KafkaIngest, Settings, Until};
use lakewind_lake::lease::Lease;
use lakewind_lake::operations::Node;
use lakewind_lake::{Lake, Result, parallel};
use tokio_util::sync::CancellationToken;

use crate::cli::Role;
use crate::duties::Duties;

/// Each check costs three listings, and a takeover waits for the next.
const SHARE_CHECK: Duration = Duration::from_secs(3);

/// Refuses settings under which a source could never start.
pub fn check_sources(config: &Config) -> Result<()> {
    config.sources.iter().try_for_each(|source| {
        Settings::new(config, source.decoding()).and_then(|_| lakewind_ingest::check_settings(source))
    })
}

/// Runs until `stop`. No failure of one piece of work ends another.
pub fn work(lake: &Lake, config: &Arc<Config>, roles: &[Role], id: &str, stop: &CancellationToken) {
    std::thread::scope(|scope| {
        if roles.contains(&Role::Maintain) {
            let duties = Duties { lake, config, stop };
            scope.spawn(move || duties.maintain());
            scope.spawn(move || duties.forget_old_jobs());
            config.exports.iter().for_each(|export| drop(scope.spawn(move || duties.export(export))));
            for source in &config.sources {
                source
                    .fallback
                    .iter()
                    .for_each(|fallback| drop(scope.spawn(move || duties.fall_back(source, fallback))));
            }
        }
        if roles.contains(&Role::Ingest) && !config.sources.is_empty() {
            ingest(lake, config, id, stop);
        }
    });
}

/// The sources that this node is to read now. `lease` shows the others that it is alive.
fn share(lake: &Lake, node: &Node, lease: &mut Option<Lease>) -> Result<Vec<String>> {
    let (mut alive, dead) = lake.nodes()?;
    if !alive.contains(node) {
        lease.take();
        *lease = lake.job_lease(&node.job())?;
        lake.records()?.put(&node.id, node)?;
        alive = lake.nodes()?.0;
    }
    for other in dead.iter().filter(|other| other.id != node.id) {
        lake.records::<Node>()?.delete(&other.id).and_then(|()| lake.forget_job(&other.job()))?;
    }
    Ok(lake.assignments(alive)?.into_iter().find(|own| own.id == node.id).map(|own| own.sources).unwrap_or_default())
}

fn ingest(lake: &Lake, config: &Config, id: &str, stop: &CancellationToken) {
    let node = Node { id: id.into(), sources: config.sources.iter().map(|source| source.name.clone()).collect() };
    let (mut lease, mut is_cut_off) = (None, false);
    let read = |source: &Source, stop: CancellationToken| {
        let run = |settings| {
            KafkaIngest { lake, source, settings, until: Until::Stopped, stop: &stop, on_progress: &|_, _| {} }.run()
        };
        if let Err(error) = Settings::new(config, source.decoding()).and_then(run) {
            tracing::error!("source \"{}\": {error}", source.name);
        }
    };
    std::thread::scope(|scope| {
        let mut running: HashMap<&str, (CancellationToken, std::thread::ScopedJoinHandle<()>)> = HashMap::new();
        while !stop.is_cancelled() {
            match share(lake, &node, &mut lease) {
                Ok(own) => {
                    is_cut_off = false;
                    running
                        .iter()
                        .filter(|(name, _)| !own.iter().any(|own| own == *name))
                        .for_each(|(_, (stop, _))| stop.cancel());
                    // Joining a thread that has panicked keeps the panic from ending the node. Its source starts again.
                    running
                        .extract_if(|_, (_, thread)| thread.is_finished())
                        .for_each(|(_, (_, thread))| drop(thread.join()));
                    for source in config.sources.iter().filter(|source| own.contains(&source.name)) {
                        let own_stop = stop.child_token();
                        running
                            .entry(&source.name)
                            .or_insert_with(|| (own_stop.clone(), scope.spawn(move || read(source, own_stop))));
                    }
                }
                Err(_) if std::mem::replace(&mut is_cut_off, true) => {}
                Err(error) => tracing::error!("cannot see the other nodes: {error}"),
            }
            parallel::sleep(SHARE_CHECK, || stop.is_cancelled());
        }
    });
    drop(lease);
    // If this fails, another node clears it away.
    let _ = lake.records::<Node>().and_then(|records| records.delete(id)).and_then(|()| lake.forget_job(&node.job()));
}
