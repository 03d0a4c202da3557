//! Reads an HTTP request body within the request memory quota.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use http::HeaderMap;
use http::header::EXPECT;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tonic::Status;

use super::Error;
use crate::api::middleware::MemoryQuota;
use crate::util::fair_semaphore::Permit;

/// How long the remainder of a rejected body is read and discarded.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct UnreadBody {
    body: Body,
    /// False while the client waits for `100 Continue`, which the first read sends.
    is_client_sending: bool,
}

/// A buffer that holds its memory permit until its last slice is dropped.
struct ReservedBuffer {
    data: Vec<u8>,
    _permit: Arc<Permit>,
}

impl AsRef<[u8]> for ReservedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl UnreadBody {
    pub fn new(headers: &HeaderMap, body: Body) -> Self {
        let is_client_sending = !headers.contains_key(EXPECT);
        Self { body, is_client_sending }
    }

    /// Reserves a declared `Content-Length` before the first read, and a chunked body
    /// incrementally.
    pub async fn read_to_end(mut self, memory_quota: &MemoryQuota) -> Result<Bytes, Status> {
        let declared_length = self.body.size_hint().lower() as usize;
        let mut permit = memory_quota.reserve(declared_length)?;
        let mut data = Vec::with_capacity(declared_length);
        self.is_client_sending = true;
        while let Some(frame) = self.body.frame().await {
            let frame = frame.map_err(|_| Error::InvalidBody("is truncated".into()))?;
            let chunk = frame.into_data().unwrap_or_default();
            MemoryQuota::grow_reservation(&mut permit, data.len() + chunk.len())?;
            data.extend_from_slice(&chunk);
        }
        self.is_client_sending = false;
        let permit = Arc::new(permit);
        memory_quota.retain_http_body_permit(Arc::clone(&permit));
        Ok(Bytes::from_owner(ReservedBuffer { data, _permit: permit }))
    }
}

/// Drains the body. Closing a connection with unread data resets it, so a client that is still
/// sending would get a broken pipe instead of the error response.
impl Drop for UnreadBody {
    fn drop(&mut self) {
        let mut body = std::mem::take(&mut self.body);
        if self.is_client_sending
            && !body.is_end_stream()
            && let Ok(runtime) = Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async { timeout(DISCARD_TIMEOUT, discard).await });
        }
    }
}
