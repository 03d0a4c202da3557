//! Shutdown signals.

use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Error;

/// Receives SIGTERM and SIGINT, which no longer kill the process once registered.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn register() -> Result<Self, Error> {
        Ok(Self {
            terminate: signal(SignalKind::terminate()).map_err(Error::Startup)?,
            interrupt: signal(SignalKind::interrupt()).map_err(Error::Startup)?,
        })
    }

    pub async fn recv(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
