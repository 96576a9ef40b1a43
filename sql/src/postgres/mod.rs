//! The PostgreSQL port. `pgwire` speaks the protocol; the modules here give it meaning.

mod connection;
mod copy;
mod forms;
mod parameters;
mod protocol;
mod values;
mod variables;

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use datafusion_postgres::pgwire::api::ConnectionManager;
use datafusion_postgres::pgwire::error::{ErrorInfo, PgWireError};
use datafusion_postgres::pgwire::tokio::process_socket;
use lakewind_config::LiveConfig;
use lakewind_lake::Result;
use tokio::io::Interest;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::Engine;
use crate::refusal::{Refusal, state};
use crate::rows::STACK_BYTES;
use connection::Connection;
use protocol::Protocol;
pub(crate) use values::{modifier, postgres_type};

/// Further clients wait until one leaves.
const MAX_CONNECTIONS: usize = 256;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

impl Engine {
    /// Serves PostgreSQL clients until `stop`, which also ends their queries.
    pub fn serve_postgres(
        &self,
        listener: TcpListener,
        live: LiveConfig,
        tls: Option<TlsAcceptor>,
        stop: CancellationToken,
    ) -> Result<()> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.thread_name("postgres").thread_stack_size(STACK_BYTES).enable_all().build()?;
        listener.set_nonblocking(true)?;
        let outcome = runtime.block_on(stop.run_until_cancelled(self.accept(listener, live, tls, &stop)));
        runtime.shutdown_background();
        outcome.unwrap_or(Ok(()))
    }

    async fn accept(
        &self,
        listener: TcpListener,
        live: LiveConfig,
        tls: Option<TlsAcceptor>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let (places, connections) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::new(ConnectionManager::new()));
        while let Ok(place) = places.clone().acquire_owned().await {
            let socket = match listener.accept().await.and_then(|(socket, _)| socket.into_std()) {
                Ok(socket) => socket,
                Err(error) => {
                    tracing::warn!("cannot accept a PostgreSQL client: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let left = stop.child_token();
            let protocol =
                Protocol::new(Connection::new(self.clone(), live.clone(), left.clone()), connections.clone());
            let tls = tls.clone();
            tokio::spawn(async move {
                let _held = (place, left.clone().drop_guard());
                if let Err(error) = serve(socket, tls, protocol, &left).await {
                    tracing::debug!("a PostgreSQL connection failed: {error}");
                }
            });
        }
        Ok(())
    }
}

async fn serve(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    protocol: Protocol,
    left: &CancellationToken,
) -> std::io::Result<()> {
    let twin = tokio::net::TcpStream::from_std(socket.try_clone()?)?;
    // Nothing reads the socket while a query runs, so a second handle watches for its end.
    let watch = async {
        while twin.ready(Interest::READABLE).await.is_ok_and(|ready| !ready.is_read_closed()) {
            let _ = twin.try_io(Interest::READABLE, || Err::<(), _>(ErrorKind::WouldBlock.into()));
        }
        left.cancel();
        std::future::pending().await
    };
    tokio::select! {
        outcome = process_socket(tokio::net::TcpStream::from_std(socket)?, tls, protocol) => outcome,
        never = watch => never,
    }
}

fn error_info(severity: &str, refusal: &Refusal) -> Box<ErrorInfo> {
    let message = match refusal.error {
        lakewind_lake::Error::Abandoned => "the query was cancelled".into(),
        // A zero byte would end the protocol's message early.
        _ => refusal.to_string().replace('\0', "\\0"),
    };
    let mut info = ErrorInfo::new(severity.into(), refusal.state.into(), message);
    // Drivers prepare a statement again when they see this pair.
    if refusal.state == state::UNSUPPORTED && info.message.starts_with(connection::CHANGED_COLUMNS) {
        info.routine = Some("RevalidateCachedQuery".into());
    }
    Box::new(info)
}

impl From<Refusal> for PgWireError {
    fn from(refusal: Refusal) -> Self {
        Self::UserError(error_info("ERROR", &refusal))
    }
}
