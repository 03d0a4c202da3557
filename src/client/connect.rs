//! Resolves the server address and the API key, and connects.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Request, Status};

use super::Error;
use super::endpoint::ServerEndpoint;
use crate::discovery::ADMIN_KEY_FILE;
use crate::limits::MAX_MESSAGE_BYTES;
use crate::pb::face_matcher_client::FaceMatcherClient;
use crate::tls::Identity;
use crate::util::text::strip_bom;

/// How long to retry connecting, so that a command can immediately follow `nirmatch serve &`.
const STARTUP_WAIT_TIMEOUT: Duration = Duration::from_secs(1);

/// The generated gRPC client, which sends an API key with every RPC.
pub type Client = FaceMatcherClient<InterceptedService<Channel, BearerInterceptor>>;

/// Adds `authorization: Bearer KEY` to each request.
#[derive(Clone)]
pub struct BearerInterceptor(AsciiMetadataValue);

impl BearerInterceptor {
    /// Validates `key`, ignoring surrounding whitespace and a byte-order mark.
    pub fn new(key: &str) -> Result<Self, Error> {
        let key = strip_bom(key.as_bytes()).trim_ascii();
        if key.is_empty() || !key.is_ascii() {
            return Err(Error::InvalidKey);
        }
        let header = AsciiMetadataValue::try_from([b"Bearer ", key].concat());
        let mut header = header.map_err(|_| Error::InvalidKey)?;
        header.set_sensitive(true);
        Ok(Self(header))
    }

    /// Creates a client that sends this key over `channel`.
    pub fn into_client(self, channel: Channel) -> Client {
        // A page of subjects with metadata can exceed tonic's default limit of 4 MiB.
        FaceMatcherClient::with_interceptor(channel, self)
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
    }
}

impl Interceptor for BearerInterceptor {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.0.clone());
        Ok(request)
    }
}

/// The server address, credentials and TLS settings of a client.
#[derive(Clone, Default)]
pub struct ConnectionOptions {
    /// The data directory of a local server, which contains its address and admin key.
    pub data_dir: PathBuf,
    /// `[https://|http://]HOST:PORT`. Overrides the address in `data_dir`.
    pub server: Option<String>,
    /// An API key. Overrides the admin key in `data_dir`.
    pub key: Option<String>,
    /// A file that contains an API key. Overrides `key`.
    pub key_file: Option<PathBuf>,
    /// A PEM file of trusted CA certificates. Overrides the system roots.
    pub server_ca: Option<PathBuf>,
    /// The client certificate for mutual TLS.
    pub identity: Option<Identity>,
}

impl ConnectionOptions {
    /// Connects to the server, retrying briefly in case it is still starting.
    pub async fn connect(&self) -> Result<Client, Error> {
        let start = Instant::now();
        loop {
            match self.try_connect().await {
                Err(Error::ServerNotRunning(_) | Error::Unreachable { .. })
                    if start.elapsed() < STARTUP_WAIT_TIMEOUT =>
                {
                    tokio::time::sleep(STARTUP_WAIT_TIMEOUT / 20).await;
                }
                result => return result,
            }
        }
    }

    /// Opens a channel without credentials or retries.
    pub async fn open_channel(&self) -> Result<Channel, Error> {
        ServerEndpoint::resolve(self)?.open_channel(self).await
    }

    async fn try_connect(&self) -> Result<Client, Error> {
        let endpoint = ServerEndpoint::resolve(self)?;
        let interceptor = self.load_credentials(&endpoint)?;
        Ok(interceptor.into_client(endpoint.open_channel(self).await?))
    }

    fn load_credentials(&self, endpoint: &ServerEndpoint) -> Result<BearerInterceptor, Error> {
        match (&self.key_file, &self.key) {
            (Some(file), _) => read_key_file(file),
            (None, Some(key)) => BearerInterceptor::new(key),
            (None, None) if endpoint.is_local => read_key_file(&self.data_dir.join(ADMIN_KEY_FILE)),
            (None, None) => Err(Error::MissingRemoteKey(endpoint.address.to_string())),
        }
    }
}

fn read_key_file(path: &Path) -> Result<BearerInterceptor, Error> {
    let key = fs::read_to_string(path)
        .map_err(|source| Error::UnreadableKey { path: path.to_owned(), source })?;
    BearerInterceptor::new(&key)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Resolves the address and the key without connecting.
    fn resolve_credentials(server: &str) -> Result<BearerInterceptor, Error> {
        let data_dir = tempfile::tempdir().unwrap();
        fs::write(data_dir.path().join(ADMIN_KEY_FILE), "secret\n").unwrap();
        let options = ConnectionOptions {
            data_dir: data_dir.path().to_owned(),
            server: Some(server.to_owned()),
            ..ConnectionOptions::default()
        };
        options.load_credentials(&ServerEndpoint::resolve(&options)?)
    }

    #[test]
    fn remote_address_defaults_to_tls() {
        for (server, uses_tls) in [
            ("remote.invalid:1", true),
            ("https://remote.invalid", true),
            ("http://remote.invalid:1", false),
            ("localhost:1", false),
            ("https://localhost:1", true),
        ] {
            let options = ConnectionOptions {
                server: Some(server.to_owned()),
                ..ConnectionOptions::default()
            };
            assert_eq!(ServerEndpoint::resolve(&options).unwrap().uses_tls, uses_tls, "{server}");
        }
    }

    #[test]
    fn admin_key_is_sent_only_to_loopback() {
        for server in ["localhost:1", "127.0.0.1:1", "[::1]:1", "http://127.0.0.1:1/"] {
            assert_eq!(resolve_credentials(server).unwrap().0, "Bearer secret", "{server}");
        }
        for server in ["remote.invalid:1", "localhost.invalid:1", "192.0.2.1:1"] {
            let is_rejected =
                matches!(resolve_credentials(server), Err(Error::MissingRemoteKey(_)));
            assert!(is_rejected, "{server}");
        }
    }

    #[test]
    fn malformed_address_is_rejected() {
        for server in [
            "localhost",
            "ftp://localhost:1",
            "https://localhost:port",
            "localhost:1@remote.invalid:1",
        ] {
            assert!(
                matches!(resolve_credentials(server), Err(Error::InvalidAddress(_))),
                "{server}"
            );
        }
    }
}
