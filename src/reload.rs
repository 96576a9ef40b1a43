//! Follows the file of settings while a server runs.

use std::path::Path;
use std::time::Duration;

use lakewind_config::{Config, LiveConfig};
use lakewind_lake::{Error, Lake, parallel};
use tokio_util::sync::CancellationToken;

use crate::cli::Role;
use crate::context::misconfigured;
use crate::idle_rules::idle_rules;
use crate::node;

const SETTINGS_CHECK: Duration = Duration::from_millis(500);

/// Runs the background work, and starts it again whenever the file of settings has changed.
pub fn work(lake: &Lake, live: &LiveConfig, path: Option<&Path>, roles: &[Role], stop: &CancellationToken) {
    let (id, read) = (uuid::Uuid::new_v4().simple().to_string(), || path.and_then(|path| std::fs::read(path).ok()));
    let (mut taken, mut seen) = (read(), None);
    // A file must read the same twice, since one that is being written may be cut short and still be valid.
    let mut has_changed = || {
        let now = read();
        let is_settled = std::mem::replace(&mut seen, now.clone()) == now && now.is_some();
        is_settled && std::mem::replace(&mut taken, now) != seen
    };
    let reload = |path: &Path| {
        let config = Config::load(path).map_err(misconfigured)?;
        node::check_sources(&config)?;
        lakewind_sql::check_statements(&config)?;
        if config.tokens.is_empty() && !live.get().tokens.is_empty() {
            return Err(Error::Usage("removing the last token takes a restart".into()));
        }
        live.replace(config).map_err(misconfigured)
    };
    while !stop.is_cancelled() {
        let (config, own_stop) = (live.get(), stop.child_token());
        std::thread::scope(|scope| {
            scope.spawn(|| report_idle_rules(lake, &config));
            scope.spawn(|| node::work(lake, &config, roles, &id, &own_stop));
            while !own_stop.is_cancelled() {
                parallel::sleep(SETTINGS_CHECK, || stop.is_cancelled());
                match path.filter(|_| has_changed()).map(reload) {
                    Some(Ok(())) => {
                        tracing::info!("the settings have changed; the lake, the ports and `tls` stay until a restart");
                        own_stop.cancel();
                    }
                    Some(Err(error)) => tracing::error!("the settings stay as they were: {error}"),
                    None => {}
                }
            }
        });
    }
}

fn report_idle_rules(lake: &Lake, config: &Config) {
    if config.tables.has_masks(None) || config.tokens.iter().any(|token| token.rules().next().is_some()) {
        let tables = lake.tables().unwrap_or_default();
        idle_rules(&tables, config).iter().for_each(|problem| tracing::error!("{problem}"));
    }
}
