//! gRPC deadline enforcement.

use std::time::Duration;

use http::HeaderMap;
use tokio::time::{Instant, timeout_at};

use crate::api::error::RequestRejection;

/// The client's deadline. A response stream outlives the middleware, so it keeps a copy.
#[derive(Clone, Copy)]
pub struct Deadline(Option<Instant>);

impl Deadline {
    pub fn from_headers(headers: &HeaderMap) -> Self {
        let timeout = headers.get("grpc-timeout");
        let timeout = timeout.and_then(|header| parse_timeout(header.to_str().ok()?));
        Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout)))
    }

    pub(in crate::api) async fn enforce<T>(
        self,
        future: impl Future<Output = T>,
    ) -> Result<T, RequestRejection> {
        match self.0 {
            Some(deadline) => {
                timeout_at(deadline, future).await.map_err(|_| RequestRejection::DeadlineExceeded)
            }
            None => Ok(future.await),
        }
    }
}

/// Parses a `grpc-timeout` header: up to eight digits and a unit.
fn parse_timeout(header: &str) -> Option<Duration> {
    let (count, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(count.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_timeout_accepts_only_valid_headers() {
        assert_eq!(parse_timeout("2M"), Some(Duration::from_secs(120)));
        assert_eq!(parse_timeout("1500u"), Some(Duration::from_micros(1500)));
        for header in ["", "m", "5", "5x", "-1S"] {
            assert_eq!(parse_timeout(header), None);
        }
    }
}
