//! Accepts connections, closes idle ones, and drains them at shutdown.
//!
//! Replaces tonic's server, which reports an expired deadline as CANCELLED and has no drain
//! timeout.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::peer::Peer;
use crate::metrics::METRICS;
use crate::tls::ReloadingAcceptor;
use crate::util::fair_semaphore::{FairSemaphore, Permit};

/// Per connection. Well above the queue size, so that the server rejects overload instead of the
/// client queuing it invisibly.
const MAX_CONCURRENT_STREAMS: u32 = 1024;
/// Keepalive pings detect a dead peer, whose calls would otherwise hold memory indefinitely.
const PING_INTERVAL: Duration = Duration::from_secs(60);
/// The maximum HTTP/1 header and HTTP/2 frame size, which is buffered before authentication.
const MAX_READ_BUFFER_BYTES: usize = 256 << 10;
/// File descriptors for the gallery, the listeners, the runtime and TLS files.
const RESERVED_FILE_DESCRIPTORS: usize = 128;
const MIN_MONITOR_CONNECTIONS: usize = 16;
const MAX_MONITOR_CONNECTIONS: usize = 256;

/// The accept loop of one port.
pub(super) struct ConnectionServer {
    pub tls: Option<ReloadingAcceptor>,
    pub router: Router,
    pub max_connections: usize,
    /// How long a connection stays open without an authenticated call.
    pub idle_timeout: Duration,
    pub shutdown: CancellationToken,
    /// How long in-flight calls may continue after `shutdown` is cancelled.
    pub drain_timeout: Duration,
}

impl ConnectionServer {
    pub async fn serve(self, listener: TcpListener) {
        let (semaphore, server) = (FairSemaphore::new(self.max_connections), Arc::new(self));
        let mut connections = JoinSet::new();
        while let Some(accepted) = server.shutdown.run_until_cancelled(listener.accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((socket, address)) => {
                    let peer = Peer::new(address.ip());
                    match semaphore.try_acquire(peer.quota_owner(), 1) {
                        Some(permit) => {
                            _ = connections
                                .spawn(server.clone().handle_socket(socket, peer, permit))
                        }
                        None => _ = METRICS.refused_connections.inc(),
                    }
                }
                Err(error) => {
                    // Probably out of file descriptors, so back off.
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(listener);
        let drained = async { while connections.join_next().await.is_some() {} };
        if tokio::time::timeout(server.drain_timeout, drained).await.is_err() {
            tracing::warn!(connections = connections.len(), "drain timeout expired");
        }
    }

    async fn handle_socket(self: Arc<Self>, socket: TcpStream, peer: Peer, _permit: Permit) {
        let _ = socket.set_nodelay(true);
        let Some(tls) = &self.tls else {
            return self.serve_connection(socket, peer).await;
        };
        match self.shutdown.run_until_cancelled(tls.accept(socket)).await {
            Some(Ok(tls_stream)) => self.serve_connection(tls_stream, peer).await,
            Some(Err(error)) => {
                tracing::debug!(peer = %peer.network, %error, "TLS handshake failed")
            }
            None => {}
        }
    }

    async fn serve_connection(
        &self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
    ) {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).max_buf_size(MAX_READ_BUFFER_BYTES);
        builder
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .max_concurrent_streams(MAX_CONCURRENT_STREAMS)
            // Many deadlines can expire at once, which must not close the connection.
            .max_pending_accept_reset_streams(MAX_CONCURRENT_STREAMS as usize)
            .initial_connection_window_size(4 << 20)
            .max_frame_size(MAX_READ_BUFFER_BYTES as u32);
        let request_peer = peer.clone();
        let service = self.router.clone().map_request(move |mut request: http::Request<_>| {
            request.extensions_mut().insert(request_peer.clone());
            request
        });
        let service = TowerToHyperService::new(service);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
        tokio::select! {
            _ = connection.as_mut() => return,
            () = self.shutdown.cancelled() => {}
            () = peer.wait_until_idle(self.idle_timeout) => {}
        }
        // Let in-flight calls finish, but close a connection that stays idle.
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => {}
            () = peer.wait_until_idle(self.idle_timeout) => {}
        }
    }
}

/// The maximum connection count of each port, chosen so that file descriptors cannot run out.
#[derive(Debug, PartialEq)]
pub(super) struct ConnectionLimits {
    pub main_port: usize,
    pub monitor_port: usize,
}

impl ConnectionLimits {
    /// Lowers the `configured` limit of the main port until both ports fit in `open_file_limit`.
    pub fn new(configured: usize, has_monitor: bool, open_file_limit: usize) -> Self {
        let available = open_file_limit - RESERVED_FILE_DESCRIPTORS.min(open_file_limit / 4 * 3);
        let monitor_port = if has_monitor {
            (available.min(configured) / 8).clamp(MIN_MONITOR_CONNECTIONS, MAX_MONITOR_CONNECTIONS)
        } else {
            0
        };
        Self {
            main_port: configured.min(available.saturating_sub(monitor_port)).max(1),
            monitor_port,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connection_limits_fit_open_file_limit() {
        for (configured, has_monitor, open_file_limit, [main_port, monitor_port]) in [
            (4096, true, usize::MAX, [4096, 256]),
            (4096, true, 1024, [784, 112]),
            (4096, false, 1024, [896, 0]),
            (8, true, 1024, [8, 16]),
            (4096, false, 128, [32, 0]),
        ] {
            let expected = ConnectionLimits { main_port, monitor_port };
            assert_eq!(ConnectionLimits::new(configured, has_monitor, open_file_limit), expected);
        }
    }
}
