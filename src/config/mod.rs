//! Configuration. In order of increasing precedence: `defaults.toml`, a TOML file, `NIRMATCH_*`
//! variables and flags.

mod layers;
mod values;

use std::net::SocketAddr;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use crate::gallery;
use crate::model::registry::{DEFAULT_PRESET, find_preset_by_name};
use crate::model::{DEFAULT_HUB_URL, DeviceChoice, ModelProvisioner, ModelSource, Precision};
use crate::resources::{self, MemoryBudget};
use crate::tls::{Identity, ServerTlsFiles};
use crate::types::matcher_kind::MatcherKind;
use layers::ConfigLayers;
pub use layers::ConfigSources;

/// The settings reference: a valid configuration file with every setting and its default.
pub const DEFAULTS_TOML: &str = include_str!("defaults.toml");

/// All errors in a configuration, each with its source.
#[derive(Debug, thiserror::Error)]
#[error("the configuration is not valid:\n  {}", .messages.join("\n  "))]
pub struct Error {
    messages: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LogFormat {
    /// Human-readable lines.
    Text,
    /// One JSON object per line.
    Json,
}

/// The validated settings. [`DEFAULTS_TOML`] documents each one.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: SocketAddr,
    /// `None` disables TLS.
    pub tls: Option<ServerTlsFiles>,
    /// Whether a proxy or mesh terminates TLS.
    pub tls_by_proxy: bool,
    /// The address for health checks and metrics, without TLS or authentication.
    pub monitor_listen: Option<SocketAddr>,
    /// The directory of the gallery and the admin key.
    pub data_dir: PathBuf,
    pub gallery: gallery::GalleryOptions,
    /// The download cache.
    pub cache_dir: PathBuf,
    pub models: ModelSource,
    /// The SPDX identifier of a non-commercial license that the operator accepts.
    pub accept_license: Option<String>,
    /// Overrides the bundle's calibration.
    pub calibration: Option<PathBuf>,
    /// Overrides the bundle's default matcher.
    pub matcher: Option<MatcherKind>,
    /// Overrides the pinned ONNX Runtime library.
    pub runtime_library: Option<PathBuf>,
    pub device: DeviceChoice,
    /// The inference precision on a CPU.
    pub precision: Precision,
    /// The number of images processed concurrently.
    pub workers: usize,
    /// The capacity of the probe queue and of the enrollment queue.
    pub queue: usize,
    /// The rate limit of the key in `admin.key`.
    pub admin_rate_per_minute: Option<NonZeroU32>,
    /// The maximum number of open connections, subject to `RLIMIT_NOFILE`.
    pub connections: usize,
    /// The idle timeout of RPCs and connections.
    pub idle_seconds: u64,
    pub request_memory_mib: usize,
    pub decode_memory_mib: usize,
    /// The time allowed for in-flight RPCs at shutdown.
    pub drain_seconds: u64,
    /// The maximum log level.
    pub log: tracing::Level,
    pub log_format: LogFormat,
}

impl Config {
    /// Loads the settings for a command that does not listen.
    pub fn load(sources: &ConfigSources) -> Result<Self, Error> {
        let mut layers = ConfigLayers::read(sources);
        let config = Self::from_layers(&mut layers);
        layers.finish().map(|()| config)
    }

    /// Loads the settings for a server. Rejects a non-loopback `listen` address without TLS, which
    /// would expose biometric data and keys in plaintext.
    pub fn load_for_server(sources: &ConfigSources) -> Result<Self, Error> {
        let mut layers = ConfigLayers::read(sources);
        let config = Self::from_layers(&mut layers);
        let is_encrypted = config.tls.is_some() || config.tls_by_proxy;
        if !config.listen.ip().to_canonical().is_loopback() && !is_encrypted {
            layers.reject_value(
                "listen",
                "other machines could reach this address, and traffic is not encrypted; listen \
                 on 127.0.0.1, or set tls_cert and tls_key, or set tls_by_proxy if a proxy or \
                 mesh terminates TLS",
            );
        }
        layers.finish().map(|()| config)
    }

    /// Returns the provisioner of the runtime library and the model bundle.
    pub fn build_provisioner(&self) -> ModelProvisioner {
        let mirror = std::env::var("HF_ENDPOINT").ok();
        ModelProvisioner {
            cache_dir: self.cache_dir.clone(),
            models: self.models.clone(),
            accepted_license: self.accept_license.clone(),
            runtime_library: self.runtime_library.clone(),
            device: self.device,
            hub_url: mirror
                .filter(|url| !url.is_empty())
                .unwrap_or_else(|| DEFAULT_HUB_URL.to_owned()),
        }
    }

    fn from_layers(layers: &mut ConfigLayers) -> Self {
        use values::{
            parse_address, parse_bool, parse_choice, parse_log_level, parse_number_in,
            parse_number_or_auto,
        };
        // Far above any practical value, and low enough that sizes in bytes cannot overflow.
        const MAX_SETTING_VALUE: usize = 1 << 20;
        let memory_limit = resources::detect_memory_limit();
        let core_count = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let default_workers = core_count.min(MemoryBudget::compute_max_workers(memory_limit));
        let workers =
            layers.parse_value("workers", parse_number_or_auto(1..=1024, default_workers));
        let budget = MemoryBudget::new(memory_limit, workers);
        Self {
            listen: layers.parse_value("listen", parse_address),
            tls: read_tls_files(layers),
            tls_by_proxy: layers.parse_value("tls_by_proxy", parse_bool),
            monitor_listen: layers.parse_value("monitor_listen", values::parse_optional_address),
            data_dir: layers.resolve_directory("data_dir", dirs::data_dir()),
            gallery: read_gallery_options(layers),
            cache_dir: layers.resolve_directory("cache_dir", dirs::cache_dir()),
            models: read_model_source(layers),
            accept_license: layers.parse_value("accept_license", values::parse_optional_choice),
            calibration: layers.resolve_path("calibration"),
            matcher: layers.parse_value("matcher", values::parse_optional_choice),
            runtime_library: layers.resolve_path("runtime_library"),
            device: layers.parse_value("device", parse_choice),
            precision: layers.parse_value("precision", parse_choice),
            workers,
            queue: layers.parse_value("queue", parse_number_in(1..=MAX_SETTING_VALUE)),
            admin_rate_per_minute: NonZeroU32::new(
                layers.parse_value("admin_rate_per_minute", parse_number_in(0..=u32::MAX)),
            ),
            connections: layers.parse_value(
                "connections",
                parse_number_or_auto(1..=MAX_SETTING_VALUE, budget.connections),
            ),
            idle_seconds: layers.parse_value("idle_seconds", parse_number_in(1..=86_400)),
            request_memory_mib: layers.parse_value(
                "request_memory_mib",
                parse_number_or_auto(64..=MAX_SETTING_VALUE, budget.request_memory_mib),
            ),
            decode_memory_mib: layers.parse_value(
                "decode_memory_mib",
                parse_number_or_auto(1..=MAX_SETTING_VALUE, budget.decode_memory_mib),
            ),
            drain_seconds: layers.parse_value("drain_seconds", parse_number_in(0..=86_400)),
            log: layers.parse_value("log", parse_log_level),
            log_format: layers.parse_value("log_format", values::parse_log_format),
        }
    }
}

/// An existing directory takes precedence over a preset of the same name.
fn read_model_source(layers: &mut ConfigLayers) -> ModelSource {
    let preset = layers.parse_value("models", |text| Ok(find_preset_by_name(text)));
    match layers.resolve_path("models") {
        Some(path) if preset.is_none() || path.is_dir() => ModelSource::Directory(path),
        _ => ModelSource::Preset(preset.unwrap_or(DEFAULT_PRESET)),
    }
}

fn read_gallery_options(layers: &mut ConfigLayers) -> gallery::GalleryOptions {
    let max_lag_seconds = layers.parse_value("max_lag_seconds", values::parse_number_in(1..=60));
    let audit_days: Option<u64> = layers.parse_value("audit_days", |text| {
        let days = (!text.is_empty()).then(|| values::parse_number_in(0..=36_500)(text));
        days.transpose()
    });
    gallery::GalleryOptions {
        database_url: layers.parse_value("database_url", |text| {
            (!text.is_empty()).then(|| text.parse()).transpose()
        }),
        max_lag: Duration::from_secs(max_lag_seconds),
        encryption_key_file: layers.resolve_path("encryption_key_file"),
        audit_retention: audit_days.map(|days| Duration::from_secs(days * 86_400)),
    }
}

fn read_tls_files(layers: &mut ConfigLayers) -> Option<ServerTlsFiles> {
    let [cert, key, client_ca] =
        ["tls_cert", "tls_key", "tls_client_ca"].map(|name| layers.resolve_path(name));
    match (cert, key) {
        (Some(cert), Some(key)) => {
            let identity = Identity { cert, key };
            return Some(ServerTlsFiles { identity, client_ca });
        }
        (Some(_), None) => layers.reject_value("tls_cert", "needs tls_key too"),
        (None, Some(_)) => layers.reject_value("tls_key", "needs tls_cert too"),
        (None, None) if client_ca.is_some() => {
            layers.reject_value("tls_client_ca", "needs tls_cert and tls_key too");
        }
        (None, None) => {}
    }
    None
}
