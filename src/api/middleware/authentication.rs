//! Bearer authentication against the admin key and the API keys in the gallery.

use std::sync::Arc;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::request::Parts;
use tonic::Status;

use super::AdminKey;
use crate::api::error::RequestRejection;
use crate::api::middleware::telemetry::RequestId;
use crate::api::peer::Peer;
use crate::service::{self, FailureLimiter, RequestContext, ServiceHandle};

/// Per client address.
const MAX_INVALID_KEYS_PER_MINUTE: u32 = 60;
/// How long a call waits for startup. Sufficient for any start except the first.
const STARTUP_WAIT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Authenticator {
    admin_key: AdminKey,
    service: ServiceHandle,
    invalid_key_limiter: FailureLimiter,
}

impl Authenticator {
    pub fn new(admin_key: AdminKey, service: ServiceHandle) -> Self {
        Self {
            admin_key,
            service,
            invalid_key_limiter: FailureLimiter::per_minute(MAX_INVALID_KEYS_PER_MINUTE),
        }
    }

    /// Authenticates `request` and charges one call to its key's rate limit.
    pub async fn authenticate(&self, request: &Parts) -> Result<RequestContext, Status> {
        let header = request.headers.get(AUTHORIZATION).ok_or(RequestRejection::MissingKey)?;
        let credentials = header.to_str().ok().and_then(|text| text.split_once(' '));
        let bearer = credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (_, secret) = bearer.ok_or_else(|| self.reject_invalid_key(request))?;
        let digest = service::hash_secret(secret.trim());

        let service =
            tokio::time::timeout(STARTUP_WAIT_TIMEOUT, self.service.wait_until_started()).await;
        let service = service.ok().flatten().ok_or(RequestRejection::Starting)?;
        let request_id = request.extensions.get::<RequestId>();
        let request_id = request_id.map(|request_id| Arc::clone(&request_id.0)).unwrap_or_default();
        let context = match self.admin_key.authenticate(&digest) {
            Some(key) => service.create_trusted_context(key, request_id),
            None => service
                .authenticate_key(digest, request_id)?
                .ok_or_else(|| self.reject_invalid_key(request))?,
        };
        context.try_consume_quota()?;
        Ok(context)
    }

    /// Throttles only invalid keys, so an attacker cannot lock out valid clients that share its
    /// address, as all clients do behind a proxy.
    fn reject_invalid_key(&self, request: &Parts) -> RequestRejection {
        let network = Peer::from_extensions(&request.extensions).network;
        if let Err(retry_delay) = self.invalid_key_limiter.check_attempt(network, true) {
            return RequestRejection::TooManyInvalidKeys(retry_delay);
        }
        tracing::warn!(peer = %network, "rejected an invalid or revoked API key");
        RequestRejection::InvalidKey
    }
}
