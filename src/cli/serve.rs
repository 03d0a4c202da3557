//! `nirmatch serve`.

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::config_args::{MatcherArg, ModelArgs};
use super::signals::StopSignals;
use super::{Error, logging};
use crate::config::Config;
use crate::server;

#[derive(Args)]
pub struct ServeArgs {
    /// Listen address; port 0 picks a free port [default: 127.0.0.1:50051]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Server certificate chain, as PEM; enables TLS
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<String>,
    /// Private key of the server certificate, as PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<String>,
    /// Require a client certificate signed by a CA in this file (mutual TLS)
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<String>,
    /// Declare that a proxy or mesh terminates TLS, which allows a non-loopback listen address
    #[arg(long)]
    tls_by_proxy: bool,
    /// Also serve /livez, /readyz and /metrics on this address, without TLS or authentication
    #[arg(long, value_name = "HOST:PORT")]
    monitor_listen: Option<String>,
    /// Directory of the gallery and the admin key [default: nirmatch in the user's data directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Number of images processed concurrently [default: one per core]
    #[arg(long, value_name = "N")]
    workers: Option<String>,
    /// Log level: error, warn, info, debug or trace [default: info]
    #[arg(long, value_name = "LEVEL")]
    log: Option<String>,
    /// Log format: text, or json with one line per RPC [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<String>,
    #[command(flatten)]
    models: ModelArgs,
    #[command(flatten)]
    matcher: MatcherArg,
}

impl ServeArgs {
    pub async fn run(self) -> Result<(), Error> {
        let config = Config::load_for_server(&self.models.collect_sources([
            ("listen", self.listen.as_deref()),
            ("tls_cert", self.tls_cert.as_deref()),
            ("tls_key", self.tls_key.as_deref()),
            ("tls_client_ca", self.tls_client_ca.as_deref()),
            ("tls_by_proxy", self.tls_by_proxy.then_some("true")),
            ("monitor_listen", self.monitor_listen.as_deref()),
            ("data_dir", self.data_dir.as_deref()),
            ("workers", self.workers.as_deref()),
            self.matcher.as_override(),
            ("log", self.log.as_deref()),
            ("log_format", self.log_format.as_deref()),
        ]))?;
        logging::init_with_format(config.log_format, config.log);
        logging::install_panic_hook();

        // With SIGXFSZ handled, exceeding `RLIMIT_FSIZE` fails the write instead of killing the
        // process.
        let _file_size_signal =
            signal(SignalKind::from_raw(libc::SIGXFSZ)).map_err(Error::Startup)?;
        // Registered before listening, so that the server can always drain on a signal.
        let mut signals = StopSignals::register()?;
        let (shutdown_sender, shutdown_receiver) = oneshot::channel::<()>();
        let second_signal = async {
            signals.recv().await;
            drop(shutdown_sender);
            signals.recv().await;
        };
        let shutdown = async { shutdown_receiver.await.unwrap_or_default() };
        let on_progress = Box::new(logging::create_download_reporter());
        tokio::select! {
            result = server::run(config, on_progress, shutdown) => Ok(result?),
            () = second_signal => Err(Error::Interrupted(
                "by a second signal, without draining in-flight RPCs",
            )),
        }
    }
}
