//! Logging and download progress on standard error.

use std::io::{self, IsTerminal};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::LogFormat;
use crate::metrics::{CALL_LOG_TARGET, METRICS};
use crate::model::DownloadProgress;

/// Logs this crate's events up to `level`. Events of dependencies are dropped at every level,
/// because they can contain headers, bodies and queries.
pub fn init(level: Level) {
    init_with_format(LogFormat::Text, level);
}

/// Like [`init`], with the given `format`.
pub fn init_with_format(format: LogFormat, level: Level) {
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false)
        // Reporting a failed write would panic if standard error itself is closed.
        .log_internal_errors(false);
    let layer = match format {
        LogFormat::Text => layer.with_ansi(io::stderr().is_terminal()).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let mut targets = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    // One line per RPC suits a log collector, but is too verbose for the text log.
    if format == LogFormat::Text && level < Level::DEBUG {
        targets = targets.with_target(CALL_LOG_TARGET, Level::ERROR);
    }
    tracing_subscriber::registry().with(layer).with(targets).init();
}

/// Logs and counts panics. Formatted messages are omitted, because they may contain request data.
pub fn install_panic_hook() {
    std::panic::set_hook(Box::new(|panic| {
        METRICS.panics.inc();
        let location = panic.location().map(ToString::to_string);
        let cause = panic.payload().downcast_ref::<&str>();
        tracing::error!(place = location, cause, "the server panicked because of a bug");
    }));
}

/// Returns a callback that logs the start of each download and draws a progress bar on a terminal.
pub fn create_download_reporter() -> impl FnMut(DownloadProgress) + Send {
    let mut current: Option<(String, ProgressBar)> = None;
    move |DownloadProgress { name, downloaded_bytes, total_bytes }| {
        current.take_if(|(current_name, _)| current_name != name);
        let (_, bar) = current.get_or_insert_with(|| {
            tracing::info!("downloading {name}");
            let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}");
            let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
            let bar = bar.with_style(style.expect("the template is valid"));
            (name.to_owned(), bar)
        });
        match total_bytes {
            Some(total_bytes) if downloaded_bytes < total_bytes => bar.update(|state| {
                state.set_len(total_bytes);
                state.set_pos(downloaded_bytes);
            }),
            Some(_) => bar.finish_and_clear(),
            None => {}
        }
    }
}
