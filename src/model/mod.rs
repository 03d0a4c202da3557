//! Model bundles: downloading and verifying them, rewriting their ONNX graphs, and inference.
//!
//! [`ModelProvisioner`] loads a [`Runtime`] and a [`Bundle`], [`PreparedModels::prepare`] optimizes
//! the bundle for the runtime's device, and [`PreparedModels::open_sessions`] creates the
//! [`WorkerSessions`] of each worker thread. [`registry`] lists the built-in models.

mod batcher;
mod bundle;
mod custom_ops;
mod depthwise_conv;
pub mod download;
mod edgenext;
mod error;
mod fused_conv;
pub mod graph;
mod int8;
mod isolation;
mod network;
mod options;
mod prepared;
mod provision;
pub mod registry;
mod runtime;
mod session;

pub use bundle::{Bundle, EnsembleEntry, EnsembleFiles, Manifest};
pub use download::DownloadProgress;
pub use error::Error;
pub use int8::{ActivationRanges, measure_activation_ranges};
pub use network::{Network, Outputs};
pub use options::{Device, DeviceChoice, Precision};
pub use prepared::{PreparedModels, WorkerSessions};
pub use provision::{DEFAULT_HUB_URL, ModelProvisioner, ModelSource};
pub use runtime::Runtime;

/// The height and width in pixels of a recognizer's input.
pub const CROP_SIZE: usize = 112;

const IMAGE_CHANNELS: usize = 3;

/// Batch size, channel count, height and width.
type NchwShape = [usize; 4];

/// A recognizer's input shape at batch size 1.
const CROP_SHAPE: NchwShape = [1, IMAGE_CHANNELS, CROP_SIZE, CROP_SIZE];
