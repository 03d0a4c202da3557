//! Resolves the server's address and TLS settings.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use http::uri::Authority;
use tonic::transport::{Channel, Endpoint};

use super::{ConnectionOptions, Error, find_root_cause};
use crate::discovery::DiscoveryInfo;
use crate::tls::{self, ServerTlsFiles, ServerTrust};
use crate::util::host::is_loopback;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// HTTP/2 pings detect a dead server without putting a deadline on slow RPCs.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct ServerEndpoint {
    pub address: Authority,
    /// Whether the server is on this host.
    pub is_local: bool,
    pub uses_tls: bool,
    /// The server's TLS files, if it is the server of the data directory.
    local_tls_files: Option<ServerTlsFiles>,
}

impl ServerEndpoint {
    pub fn resolve(options: &ConnectionOptions) -> Result<Self, Error> {
        let discovery = DiscoveryInfo::read(&options.data_dir);
        let Some(server) = &options.server else {
            let info = discovery
                .map_err(|error| convert_discovery_error(options.data_dir.clone(), error))?;
            let address = info.address.to_string();
            return Ok(Self {
                address: address.parse().map_err(|_| Error::InvalidAddress(address))?,
                is_local: true,
                uses_tls: info.tls.is_some(),
                local_tls_files: info.tls,
            });
        };
        let (scheme_uses_tls, address) =
            parse_server_address(server).ok_or_else(|| Error::InvalidAddress(server.clone()))?;
        let is_local = is_loopback(address.host());
        let local_tls_files = discovery
            .ok()
            .filter(|info| is_local && address.port_u16() == Some(info.address.port()))
            .and_then(|info| info.tls);
        let has_tls_options = options.server_ca.is_some() || options.identity.is_some();
        Ok(Self {
            address,
            is_local,
            // A key is sent to a remote host in plaintext only with an explicit `http://`.
            uses_tls: scheme_uses_tls
                .unwrap_or(!is_local || has_tls_options || local_tls_files.is_some()),
            local_tls_files,
        })
    }

    pub async fn open_channel(&self, options: &ConnectionOptions) -> Result<Channel, Error> {
        let scheme = if self.uses_tls { "https" } else { "http" };
        let address = format!("{scheme}://{}", self.address);
        let mut endpoint = Endpoint::from_shared(address.clone())
            .map_err(|_| Error::InvalidAddress(address.clone()))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE_INTERVAL);
        if self.uses_tls {
            let trust = match (&options.server_ca, &self.local_tls_files) {
                (Some(file), _) => ServerTrust::CaFile(file),
                (None, Some(files)) => ServerTrust::PinnedCertificate(&files.identity.cert),
                (None, None) => ServerTrust::SystemRoots,
            };
            let mutual_tls_files =
                self.local_tls_files.as_ref().filter(|files| files.client_ca.is_some());
            let identity =
                options.identity.as_ref().or(mutual_tls_files.map(|files| &files.identity));
            endpoint = tls::configure_endpoint(endpoint, trust, identity, CONNECT_TIMEOUT)?;
        }
        endpoint.connect().await.map_err(|error| {
            let root_cause = find_root_cause(&error);
            let cause = root_cause.to_string();
            match root_cause.downcast_ref::<io::Error>().map(io::Error::kind) {
                Some(io::ErrorKind::InvalidData) => Error::TlsHandshake { address, cause },
                _ => Error::Unreachable { address, cause },
            }
        })
    }
}

fn convert_discovery_error(data_dir: PathBuf, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::ServerNotRunning(data_dir),
        _ => Error::map_read_error(data_dir)(error),
    }
}

/// Parses `[SCHEME://]HOST:PORT`. Returns whether the scheme, if any, is `https`, and the address.
fn parse_server_address(text: &str) -> Option<(Option<bool>, Authority)> {
    let (uses_tls, authority) = match text.split_once("://") {
        None => (None, text),
        Some(("http", authority)) => (Some(false), authority),
        Some(("https", authority)) => (Some(true), authority),
        Some(_) => return None,
    };
    let address: Authority = authority.trim_end_matches('/').parse().ok()?;
    let has_port =
        address.port().is_some() || (uses_tls == Some(true) && address == address.host());
    (has_port && !authority.contains('@')).then_some((uses_tls, address))
}
