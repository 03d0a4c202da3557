//! The bundle manifest, `bundle.json`.

use serde::{Deserialize, Serialize};

use crate::types::recognizer_spec::RecognizerSpec;
use crate::types::template::Metric;
use crate::types::versioned_json;

/// The content of `bundle.json`. Paths are relative to the bundle directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// The format version, from 1 to [`Manifest::VERSION`].
    pub version: u32,
    /// The bundle's name in logs and responses.
    pub name: String,
    /// An ONNX file with YuNet's input and outputs.
    pub detector: String,
    /// The recognizer for visible-light images.
    pub vis_net: String,
    /// The recognizer for near-infrared images, which may be the same file as `vis_net`.
    pub nir_net: String,
    /// The metric that compares embeddings.
    pub metric: Metric,
    /// The preprocessing of both recognizers, if it is not the default. Requires version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recognizer: Option<RecognizerSpec>,
    /// VisNet's activation ranges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vis_ranges: Option<String>,
    /// NIRNet's activation ranges.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nir_ranges: Option<String>,
    /// The score calibration file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calibration: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ensemble: Option<EnsembleEntry>,
}

/// An ensemble's entry in `bundle.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EnsembleEntry {
    /// The subspace projections file.
    pub projections: String,
    /// The background templates file, which contains biometric data of training subjects.
    pub cohort: String,
    /// The ensemble's score calibration file.
    pub calibration: String,
    /// The ensemble's fusion weight under the `fused` matcher, from 0 to 1.
    pub weight: f64,
}

impl Manifest {
    pub const FILE_NAME: &str = "bundle.json";
    /// The newest format version that this build reads.
    pub const VERSION: u32 = 2;

    pub(super) fn parse(json: &str) -> Result<Self, String> {
        let manifest: Self = versioned_json::parse(json, Self::VERSION)
            .map_err(|error| format!("{}: {error}", Self::FILE_NAME))?;
        if manifest.name.is_empty() || manifest.name.contains(char::is_control) {
            return Err("name must be non-empty and contain no control characters".into());
        }
        if let Some(spec) = &manifest.recognizer {
            if manifest.version < 2 {
                return Err(format!("recognizer requires version 2, got {}", manifest.version));
            }
            spec.validate().map_err(|reason| format!("recognizer: {reason}"))?;
        }
        Ok(manifest)
    }
}
