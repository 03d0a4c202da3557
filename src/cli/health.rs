//! `nirmatch health`.

use std::time::Duration;

use clap::Args;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::connection_args::ConnectionArgs;
use super::{Error, output};

/// A server that takes longer than this to respond is unhealthy.
pub const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct HealthArgs {
    /// Check liveness only: succeed even if the server is still starting
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    connection: ConnectionArgs,
}

impl HealthArgs {
    /// Returns whether the check passed. A failed request is `false`, not an error, because Docker
    /// reserves exit code 2.
    pub async fn run(self) -> Result<bool, Error> {
        let result = tokio::time::timeout(HEALTH_CHECK_TIMEOUT, self.check_readiness()).await;
        let result = result.unwrap_or(Err(Error::HealthCheckTimeout));
        let ready = result.inspect_err(|error| output::print_to_stderr(error)).ok();
        output::print_line(match (self.connection.json, ready) {
            (true, _) => output::format_json(&serde_json::json!({
                "live": ready.is_some(),
                "ready": ready == Some(true),
            })),
            (false, Some(true)) => "ready".to_owned(),
            (false, Some(false)) => "live, not ready".to_owned(),
            (false, None) => "no response".to_owned(),
        })?;
        Ok(ready.is_some_and(|ready| ready || self.live))
    }

    async fn check_readiness(&self) -> Result<bool, Error> {
        let mut health = HealthClient::new(self.connection.load_options()?.open_channel().await?);
        let response = health.check(HealthCheckRequest::default()).await?;
        Ok(response.get_ref().status() == ServingStatus::Serving)
    }
}
