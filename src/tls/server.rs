//! Server-side TLS, with certificate reloading.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{DistinguishedName, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::{
    Error, PinningVerifier, ServerTlsFiles, delegate_signature_verification, read_certificates,
};
use super::{build_root_store, crypto_provider};

/// Limits how long a silent peer can hold a socket.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A TLS acceptor that reloads its files when their modification times change.
pub struct ReloadingAcceptor {
    files: ServerTlsFiles,
    current: Mutex<(ModificationTimes, Acceptors)>,
}

/// The modification times of the certificate, key and client CA files.
type ModificationTimes = [Option<SystemTime>; 3];

struct Acceptors {
    remote: TlsAcceptor,
    /// With mutual TLS, also accepts the server's own certificate, so that a local user who can
    /// read the server's private key can run the client commands.
    local: TlsAcceptor,
}

impl ReloadingAcceptor {
    /// Loads and validates `files`.
    pub fn new(files: ServerTlsFiles) -> Result<Self, Error> {
        let current = Mutex::new((files.read_modification_times(), files.load_acceptors()?));
        Ok(Self { files, current })
    }

    /// Performs the TLS handshake on `socket`.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let is_local = socket.peer_addr()?.ip() == socket.local_addr()?.ip();
        let handshake = self.get_current_acceptor(is_local).accept(socket);
        tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await?
    }

    fn get_current_acceptor(&self, is_local: bool) -> TlsAcceptor {
        let (loaded_times, acceptors) = &mut *self.current.lock();
        let current_times = self.files.read_modification_times();
        if std::mem::replace(loaded_times, current_times) != current_times {
            match self.files.load_acceptors() {
                Ok(reloaded) => {
                    *acceptors = reloaded;
                    tracing::info!("reloaded the TLS files");
                }
                // Expected between the writes of a new certificate and of its key.
                Err(error) => {
                    tracing::warn!(%error, "cannot reload the TLS files; keeping the previous ones")
                }
            }
        }
        if is_local { acceptors.local.clone() } else { acceptors.remote.clone() }
    }
}

impl ServerTlsFiles {
    fn read_modification_times(&self) -> ModificationTimes {
        let (cert, key) = (&self.identity.cert, &self.identity.key);
        let paths = [Some(cert), Some(key), self.client_ca.as_ref()];
        paths.map(|path| path?.metadata().ok()?.modified().ok())
    }

    fn load_acceptors(&self) -> Result<Acceptors, Error> {
        let identity = Arc::new(self.identity.load_certified_key()?);
        let ca_verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(path) => {
                let roots = build_root_store(&read_certificates(path)?, path)?;
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots, crypto_provider());
                verifier.build().expect("there is at least one root")
            }
        };
        let build_acceptor = |pinned: &[CertificateDer<'static>]| {
            let mut config = ServerConfig::builder_with_provider(crypto_provider())
                .with_safe_default_protocol_versions()
                .expect("ring supports TLS 1.2 and 1.3")
                .with_client_cert_verifier(Arc::new(PinningVerifier {
                    pinned_certificates: pinned.to_vec(),
                    ca_verifier: Arc::clone(&ca_verifier),
                }))
                .with_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(&identity))));
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            TlsAcceptor::from(Arc::new(config))
        };
        Ok(Acceptors { remote: build_acceptor(&[]), local: build_acceptor(&identity.cert[..1]) })
    }
}

impl ClientCertVerifier for PinningVerifier<dyn ClientCertVerifier> {
    fn offer_client_auth(&self) -> bool {
        self.ca_verifier.offer_client_auth()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.ca_verifier.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        if self.pinned_certificates.contains(leaf) {
            Ok(ClientCertVerified::assertion())
        } else {
            self.ca_verifier.verify_client_cert(leaf, chain, now)
        }
    }

    delegate_signature_verification!();
}
