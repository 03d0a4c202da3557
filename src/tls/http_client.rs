//! The HTTP client for the model hub and webhooks.

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

/// Returns a client configuration that trusts the system roots.
pub(crate) fn build_http_client_config() -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(super::crypto_provider());
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("nirmatch/", env!("CARGO_PKG_VERSION")))
}
