use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use lakewind_api::Api;
use lakewind_api::tls::{self, TlsAcceptor};
use lakewind_config::{Config, LiveConfig};
use lakewind_lake::{Error, Lake, Result, parallel};
use tokio_util::sync::CancellationToken;

use crate::cli::{Role, ServeArgs};
use crate::context::{Context, misconfigured};
use crate::signals::stop_on_signal;
use crate::{node, reload};

const AUDIT_EVERY: Duration = Duration::from_secs(2);

pub fn run(context: Context, args: ServeArgs) -> Result<()> {
    let config = Config { listen: args.listen.unwrap_or(context.config.listen), ..context.config.clone() };
    config.validate().map_err(misconfigured)?;
    node::check_sources(&config)?;
    let stop = stop_on_signal()?;
    let listener =
        (args.roles.contains(&Role::Api) || args.listen.is_some()).then(|| listen(config.listen)).transpose()?;
    let lake = context.new_lake()?;
    if let Some(listener) = &listener {
        tracing::info!(
            "listening on {}://{}",
            if config.tls.is_some() { "https" } else { "http" },
            listener.local_addr()?
        );
        if config.tls.is_none() && !config.listen.ip().is_loopback() {
            tracing::warn!("with no `tls`, tokens and rows cross the network in the clear");
        }
    }
    if config.sources.is_empty() && args.roles.contains(&Role::Ingest) {
        tracing::info!("no [[source]] is configured, so nothing is ingested");
    }
    serve(&lake, &LiveConfig::new(Arc::new(config)), context.config_path.as_deref(), &args.roles, listener, &stop)?;
    tracing::info!("stopped");
    Ok(())
}

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).map_err(|error| Error::Failed(format!("cannot listen on {address}: {error}")))
}

type Job<'a> = Box<dyn FnOnce() -> Result<()> + Send + 'a>;

/// Runs each role on threads of its own until `stop`, and follows the settings at `path`.
pub fn serve(
    lake: &Lake,
    live: &LiveConfig,
    path: Option<&Path>,
    roles: &[Role],
    listener: Option<TcpListener>,
    stop: &CancellationToken,
) -> Result<()> {
    let config = live.get();
    let mut jobs: Vec<Job> = vec![Box::new(|| {
        reload::work(lake, live, path, roles, stop);
        Ok(())
    })];
    if let Some(listener) = listener {
        let secured = |protocol| config.tls.as_ref().map(|files| tls::acceptor(files, protocol)).transpose();
        let (mut api, for_http, for_postgres) =
            (Api::new(lake.clone(), live.clone(), stop.clone())?, secured("http/1.1")?, secured("postgresql")?);
        api.is_for_probes = !roles.contains(&Role::Api);
        if let Some(listener) = config.pg_listen.filter(|_| !api.is_for_probes).map(listen).transpose()? {
            tracing::info!("PostgreSQL clients connect to {}", listener.local_addr()?);
            let engine = api.engine.clone();
            jobs.push(Box::new(move || engine.serve_postgres(listener, live.clone(), for_postgres, stop.clone())));
        }
        jobs.push(Box::new(|| answer_requests(api, listener, for_http)));
        jobs.push(Box::new(|| {
            while !stop.is_cancelled() {
                parallel::sleep(AUDIT_EVERY, || stop.is_cancelled());
                lake.write_audit(&config.access)
                    .unwrap_or_else(|error| tracing::error!("cannot write the audit log: {error}"));
            }
            Ok(())
        }));
    }
    let served = std::thread::scope(|scope| {
        let start = |job: Job| {
            let _stops_the_rest = stop.clone().drop_guard();
            job()
        };
        let threads: Vec<_> = jobs.into_iter().map(|job| scope.spawn(move || start(job))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|_| Err(Error::Failed("a thread panicked".into()))))
            .fold(Ok(()), Result::and)
    });
    served.and(lake.write_audit(&config.access))
}

fn answer_requests(api: Api, listener: TcpListener, tls: Option<TlsAcceptor>) -> Result<()> {
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_name("http").enable_all().build()?;
    let served = runtime.block_on(async { api.serve(tokio::net::TcpListener::from_std(listener)?, tls).await });
    runtime.shutdown_background();
    served
}
