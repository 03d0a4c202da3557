//! Signal handling: a signal stops training at a checkpoint, and otherwise terminates the process.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// A stop request. The default value is never triggered.
#[derive(Clone, Default)]
pub struct Interrupt {
    is_requested: Arc<AtomicBool>,
    should_exit_immediately: Arc<AtomicBool>,
}

impl Interrupt {
    /// Handles SIGINT and SIGTERM. A second signal always terminates the process.
    pub fn register_signal_handlers() -> io::Result<Self> {
        let interrupt = Self::default();
        interrupt.should_exit_immediately.store(true, Ordering::SeqCst);
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, interrupt.should_exit_immediately.clone())?;
            flag::register_conditional_default(signal, interrupt.is_requested.clone())?;
            flag::register(signal, interrupt.is_requested.clone())?;
        }
        Ok(interrupt)
    }

    /// Runs `operation`, which must poll the function it receives and return soon after that is
    /// true.
    pub(super) fn with_deferred_exit<T>(
        &self,
        operation: impl FnOnce(&dyn Fn() -> bool) -> T,
    ) -> T {
        let previous = self.should_exit_immediately.swap(false, Ordering::SeqCst);
        let result = operation(&|| self.is_requested.load(Ordering::SeqCst));
        self.should_exit_immediately.store(previous, Ordering::SeqCst);
        result
    }
}
