//! Errors from downloading, loading and running models.

use std::io;
use std::path::{Path, PathBuf};

use super::registry::{ModelPreset, describe_preset_files};
use crate::types::matcher_kind::MatcherKind;

/// Each message includes its cause, so no variant has a `source`.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("could not download {url}: {reason}")]
    HubDownload {
        /// The file's URL, without credentials.
        url: String,
        reason: String,
    },
    #[error(
        "{cause}. To run without the hub, pass --models a directory that contains {}",
        describe_preset_files(preset)
    )]
    PresetDownload { preset: &'static ModelPreset, cause: Box<Self> },
    #[error(
        "the preset {} is licensed under {license}, which forbids commercial use; to accept that \
         license and download it, pass --accept-license {license}, or set accept_license",
        preset.name,
        license = preset.recognizer.license
    )]
    LicenseNotAccepted { preset: &'static ModelPreset },
    #[error("could not download {requirement} with pip: {reason}")]
    WheelDownload { requirement: &'static str, reason: String },
    /// ONNX Runtime could not be downloaded or loaded.
    #[error(
        "ONNX Runtime is not available: {0}. To use an existing installation, set runtime_library \
         to the shared library of version 1.{minor} or later",
        minor = ort::MINOR_VERSION
    )]
    Runtime(String),
    #[error("CUDA is not available: {0}. Set device to cpu or auto to run without CUDA")]
    Cuda(String),
    #[error("{} is not a valid model bundle: {reason}", directory.display())]
    Bundle { directory: PathBuf, reason: String },
    #[error(
        "matcher {0} requires a feature ensemble, but the bundle has none; add one with \
         `nirmatch-train ensemble`, or set matcher to networks"
    )]
    MissingEnsemble(MatcherKind),
    #[error("unusable feature ensemble: {0}")]
    Ensemble(&'static str),
    /// An ONNX graph is malformed or unsupported.
    #[error("unusable network: {0}")]
    Graph(String),
    #[error("unusable activation ranges: {0}")]
    ActivationRanges(String),
    /// ONNX Runtime rejected a graph or an input.
    #[error("inference failed: {0}")]
    Inference(String),
}

impl Error {
    /// Returns a `map_err` adapter that attaches `path` to an I/O error.
    pub(super) fn with_path(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}

impl<R> From<ort::Error<R>> for Error {
    fn from(error: ort::Error<R>) -> Self {
        Self::Inference(error.message().to_owned())
    }
}
