//! Stopping when the system asks.

use lakewind_lake::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A token that SIGTERM or Ctrl-C cancels. A second signal ends the process at once, which loses nothing.
pub fn stop_on_signal() -> Result<CancellationToken> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut terminate, mut interrupt) = runtime.block_on(async {
        std::io::Result::Ok((signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    })?;
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        let mut wait = || {
            runtime.block_on(async {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            })
        };
        wait();
        signalled.cancel();
        wait();
        std::process::exit(1);
    })?;
    Ok(stop)
}
