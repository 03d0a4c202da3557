//! Starts the server binary on loopback, and times RPCs to it.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use nirmatch::client::{BearerInterceptor, Client};
use nirmatch::pb;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::image_set::LabeledImage;
use super::statistics::{CallResult, CallStatistics, elapsed_ms};
use super::{Bench, Result};

/// Long enough for a first start, which downloads the runtime.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(600);

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub struct ResidentMemory {
    pub current_mib: u64,
    pub peak_mib: u64,
}

pub struct Server {
    process: KillOnDrop,
    pub client: Client,
    /// The time from process start to SERVING.
    pub startup_time: Duration,
}

impl Server {
    /// Starts the server on the CPU, like its peers, with otherwise default settings.
    pub async fn start(bench: &Bench, data_dir: &Path) -> Result<Self> {
        Self::start_with_flags(bench, data_dir, &["--device", "cpu"]).await
    }

    pub async fn start_with_flags(bench: &Bench, data_dir: &Path, flags: &[&str]) -> Result<Self> {
        // A killed server leaves a stale address file.
        let _ = fs::remove_file(data_dir.join("address"));
        let start = Instant::now();
        let mut command = Command::new(&bench.server);
        command.args(["serve", "--listen", "127.0.0.1:0", "--log", "warn"]);
        command.args(flags).arg("--data-dir").arg(data_dir);
        let models = bench.server_models.as_ref().unwrap_or(&bench.models);
        let mut process = KillOnDrop(command.arg("--models").arg(models).spawn()?);
        while process.0.try_wait()?.is_none() && start.elapsed() < STARTUP_TIMEOUT {
            if let Some(channel) = connect_if_serving(data_dir).await {
                let key = fs::read_to_string(data_dir.join("admin.key"))?;
                return Ok(Self {
                    process,
                    client: BearerInterceptor::new(key.trim())?.into_client(channel),
                    startup_time: start.elapsed(),
                });
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Err(format!("the server exited or was not ready within {STARTUP_TIMEOUT:?}").into())
    }

    pub fn read_memory(&self) -> Result<ResidentMemory> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.0.id()))?;
        let parse_mib = |field| -> Option<u64> {
            let kib = status.split_once(field)?.1.split_whitespace().next()?;
            Some(kib.parse::<u64>().ok()? / 1024)
        };
        Ok(ResidentMemory {
            current_mib: parse_mib("VmRSS:").ok_or("the process status has no VmRSS")?,
            peak_mib: parse_mib("VmHWM:").ok_or("the process status has no VmHWM")?,
        })
    }

    /// Returns the decision on `image`, with the rank-1 candidate.
    pub async fn identify_image(
        &self,
        image: &pb::Image,
    ) -> std::result::Result<pb::IdentifyResponse, Status> {
        let request =
            pb::IdentifyRequest { images: vec![image.clone()], top_k: 1, ..Default::default() };
        Ok(self.client.clone().identify(request).await?.into_inner())
    }

    pub async fn time_identify(
        &self,
        sample: &LabeledImage,
    ) -> std::result::Result<CallResult, Status> {
        let start = Instant::now();
        let response = self.identify_image(&sample.image).await?;
        let top_candidate = response.candidates.first();
        Ok(CallResult {
            latency_ms: elapsed_ms(start),
            face_found: response.decision() != pb::Decision::NoFace,
            is_correct: top_candidate.is_some_and(|top| top.subject_id == sample.subject_id),
        })
    }

    /// Identifies `samples` with `concurrency` RPCs in flight.
    pub async fn time_identify_all<'a>(
        &self,
        samples: impl IntoIterator<Item = &'a LabeledImage>,
        concurrency: usize,
    ) -> Result<CallStatistics> {
        let start = Instant::now();
        let calls = stream::iter(samples).map(|sample| self.time_identify(sample));
        let calls = calls.buffer_unordered(concurrency).try_collect().await?;
        let duration_ms = elapsed_ms(start);
        Ok(CallStatistics { calls, duration_ms })
    }

    /// A rejected photo counts as a face not found.
    pub async fn time_enroll(&self, sample: &LabeledImage) -> Result<CallResult> {
        let start = Instant::now();
        let request = build_enroll_request(&sample.subject_id, &sample.image);
        let face_found = match self.client.clone().enroll(request).await {
            Ok(_) => true,
            Err(status) if status.code() == Code::InvalidArgument => false,
            Err(status) => return Err(status.into()),
        };
        Ok(CallResult { latency_ms: elapsed_ms(start), face_found, is_correct: face_found })
    }

    /// Deletes `subject_id` if it is enrolled.
    pub async fn delete_subject(&self, subject_id: &str) -> Result {
        let request =
            pb::DeleteSubjectRequest { subject_id: subject_id.into(), ..Default::default() };
        match self.client.clone().delete_subject(request).await {
            Err(status) if status.code() != Code::NotFound => Err(status.into()),
            _ => Ok(()),
        }
    }
}

pub fn build_enroll_request(subject_id: &str, image: &pb::Image) -> pb::EnrollRequest {
    pb::EnrollRequest {
        subject_id: subject_id.into(),
        images: vec![image.clone()],
        ..Default::default()
    }
}

/// Returns the URL of the server of `data_dir`, once it has written its address file.
pub fn read_server_url(data_dir: &Path) -> Option<String> {
    let address = fs::read_to_string(data_dir.join("address")).ok()?;
    Some(format!("http://{}", address.strip_suffix('\n')?))
}

async fn connect_if_serving(data_dir: &Path) -> Option<Channel> {
    let endpoint = Endpoint::from_shared(read_server_url(data_dir)?);
    let channel = endpoint.ok()?.connect().await.ok()?;
    let mut health = HealthClient::new(channel.clone());
    let response = health.check(HealthCheckRequest::default()).await.ok()?;
    (response.get_ref().status() == ServingStatus::Serving).then_some(channel)
}
