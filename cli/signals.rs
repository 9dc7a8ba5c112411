//! Ctrl-C and SIGTERM.

use lakeferry_common::{Cancel, Context, Result};
use tokio::signal::unix::{SignalKind, signal};

/// The first signal cancels what this returns. A second one ends the process, which is as safe.
pub fn on_stop() -> Result<Cancel> {
    let listen = |kind| signal(kind).or_failed("listening for signals");
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    // With a handler, a write past the file size limit gives an error rather than ending the process.
    drop(listen(SignalKind::from_raw(libc::SIGXFSZ))?);
    let stop = Cancel::default();
    let signalled = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if signalled.check().is_err() {
                std::process::exit(crate::FAILED.into());
            }
            signalled.cancel();
        }
    });
    Ok(stop)
}
