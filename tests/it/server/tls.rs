//! TLS and mutual TLS, between the real server and the real commands.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::support::cli::{CliRunner, assert_contains_all, run_and_assert_exit_code};
use crate::support::http_client::http_get_over;
use crate::support::server::{Server, ServerBuilder};

/// A directory with a `.pem` and a `.key` file per identity. `ca` signed `server` (for localhost)
/// and the client `door`; `other-ca` signed `intruder`; `self` is self-signed, as by
/// `openssl req -x509`.
struct TestPki(TempDir);

impl TestPki {
    fn new() -> Self {
        let pki = Self(TempDir::new().unwrap());
        let build_params = |name: &str, is_ca| {
            let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            if is_ca {
                params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            }
            (params, KeyPair::generate().unwrap())
        };
        let write_pem_files = |name: &str, cert: String, key: &KeyPair| {
            fs::write(pki.path(&format!("{name}.pem")), cert).unwrap();
            fs::write(pki.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
        };
        let hierarchy: [(_, &[_]); 3] =
            [("ca", &["server", "door"]), ("other-ca", &["intruder"]), ("self", &[])];
        for (name, leaf_names) in hierarchy {
            let (certificate_params, key) = build_params(name, true);
            let authority = CertifiedIssuer::self_signed(certificate_params, key).unwrap();
            write_pem_files(name, authority.pem(), authority.key());
            for leaf_name in leaf_names {
                let (certificate_params, key) = build_params(leaf_name, false);
                write_pem_files(
                    leaf_name,
                    certificate_params.signed_by(&key, &authority).unwrap().pem(),
                    &key,
                );
            }
        }
        pki
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn server_builder(&self, cert: &str, key: &str) -> ServerBuilder {
        let server = Server::builder().env("NIRMATCH_TLS_CERT", self.path(cert));
        server.env("NIRMATCH_TLS_KEY", self.path(key))
    }

    /// Runs `nirmatch info` as a remote client: with the admin key, but without the data directory.
    #[track_caller]
    fn run_remote_info(&self, server: &Server, flags: &str, expected_exit_code: i32) -> String {
        let arguments = format!("info {flags}").replace("PORT", parse_port(&server.read_address()));
        let cli = CliRunner::new(self.path("nothing"));
        let mut command = cli.build_command(&arguments);
        command.current_dir(&self.0).env("NIRMATCH_KEY", server.read_admin_key());
        run_and_assert_exit_code(&mut command, expected_exit_code)
    }
}

fn parse_port(address: &str) -> &str {
    address.rsplit(':').next().unwrap()
}

#[tokio::test]
async fn server_with_certificate_accepts_only_tls() {
    let pki = TestPki::new();
    let server = pki.server_builder("server.pem", "server.key").start().await;
    let mut idle_socket = TcpStream::connect(server.read_address()).await.unwrap();

    // The certificate does not cover 127.0.0.1, and the local client is not given its CA.
    let cli = CliRunner::new(server.data_dir());
    cli.run("enroll --id ada ada.pgm", 0);
    cli.run(&format!("identify ada.pgm --server {}", server.read_address()), 0);
    cli.run("health", 0);

    pki.run_remote_info(&server, "--server localhost:PORT --server-ca ca.pem", 0);
    let wrong_ca_flags = "--server https://localhost:PORT --server-ca other-ca.pem";
    assert_contains_all(pki.run_remote_info(&server, wrong_ca_flags, 2), &["TLS", "--server-ca"]);
    let wrong_name_flags = "--server https://127.0.0.1:PORT --server-ca ca.pem";
    assert_contains_all(pki.run_remote_info(&server, wrong_name_flags, 2), &["not valid for name"]);
    pki.run_remote_info(&server, "--server https://localhost:PORT", 2);
    pki.run_remote_info(&server, "--server http://localhost:PORT", 2);
    let plaintext_socket = TcpStream::connect(server.read_address()).await.unwrap();
    assert_eq!(http_get_over(plaintext_socket, "/livez", &[]).await, None);

    let mut roots = rustls::RootCertStore::empty();
    let authority = CertificateDer::from_pem_file(pki.path("ca.pem")).unwrap();
    roots.add(authority).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(nirmatch::tls::crypto_provider());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let mut config = config.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    let socket = TcpStream::connect(server.read_address()).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let tls_stream = connector.connect("localhost".try_into().unwrap(), socket);
    let tls_stream = tls_stream.await.unwrap();
    assert_eq!(tls_stream.get_ref().1.alpn_protocol().unwrap(), b"http/1.1");
    assert_eq!(http_get_over(tls_stream, "/readyz", &[]).await.unwrap().0, 200);

    // The server closes a connection that never starts the TLS handshake.
    assert_eq!(idle_socket.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn mutual_tls_requires_client_certificate_and_api_key() {
    let pki = TestPki::new();
    let server = pki.server_builder("self.pem", "self.key");
    let server = server.env("NIRMATCH_TLS_CLIENT_CA", pki.path("ca.pem"));
    let server = server.start().await;

    let server_flags = "--server https://localhost:PORT --server-ca self.pem";
    let build_client_flags =
        |name| format!("{server_flags} --client-cert {name}.pem --client-key {name}.key");
    pki.run_remote_info(&server, &build_client_flags("door"), 0);
    pki.run_remote_info(&server, &build_client_flags("intruder"), 2);
    pki.run_remote_info(&server, server_flags, 2);
    fs::write(pki.path("guess"), "a guess").unwrap();
    let invalid_key_flags = format!("{} --key-file guess", build_client_flags("door"));
    assert_contains_all(pki.run_remote_info(&server, &invalid_key_flags, 2), &["Unauthenticated"]);

    let cli = CliRunner::new(server.data_dir());
    cli.run("info", 0);
    cli.run("health", 0);
}

#[tokio::test]
async fn renewed_certificate_is_served_without_restart() {
    let pki = TestPki::new();
    let server = pki.server_builder("server.pem", "server.key").start().await;
    let renew = |extension: &str| {
        let file = pki.path(&format!("server.{extension}"));
        fs::copy(pki.path(&format!("self.{extension}")), &file).unwrap();
        // With coarse timestamps, both versions could otherwise have the same modification time.
        File::open(file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    };
    renew("pem");
    pki.run_remote_info(&server, "--server localhost:PORT --server-ca ca.pem", 0);
    renew("key");
    pki.run_remote_info(&server, "--server localhost:PORT --server-ca ca.pem", 2);
    pki.run_remote_info(&server, "--server localhost:PORT --server-ca self.pem", 0);
}

#[tokio::test]
async fn invalid_tls_file_fails_startup() {
    let pki = TestPki::new();
    let invalid_client_ca = pki.server_builder("server.pem", "server.key");
    let invalid_client_ca = invalid_client_ca.env("NIRMATCH_TLS_CLIENT_CA", pki.path("door.key"));
    let missing_key = Server::builder().env("NIRMATCH_TLS_CERT", pki.path("server.pem"));
    let missing_certificate = Server::builder().env("NIRMATCH_TLS_CLIENT_CA", pki.path("ca.pem"));
    for (builder, expected_message) in [
        (pki.server_builder("lost.pem", "server.key"), "lost.pem: No such"),
        (pki.server_builder("door.key", "server.key"), "door.key contains no valid certificate"),
        (pki.server_builder("server.pem", "door.pem"), "door.pem contains no usable private key"),
        (pki.server_builder("server.pem", "door.key"), "door.key is not the key of"),
        (invalid_client_ca, "door.key contains no valid certificate"),
        (missing_key, "needs tls_key"),
        (missing_certificate, "needs tls_cert"),
    ] {
        assert_contains_all(builder.expect_startup_failure().await, &[expected_message]);
    }
}
