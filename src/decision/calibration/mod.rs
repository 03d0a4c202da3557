//! The impostor score statistics of one pair of networks, and their file format.

mod ensemble;
pub mod fit;
mod impostor_scores;
mod provisional;
mod tail;

use serde::{Deserialize, Serialize};

pub use ensemble::{EnsembleCalibration, QuantileMap};
pub use tail::TailQuantiles;

use crate::types::recognizer_spec::RecognizerSpec;
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::versioned_json;

/// The impostor score statistics of one pair of networks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Calibration {
    /// The format version.
    pub version: u32,
    /// A description of the data that it was measured on.
    pub source: String,
    /// Whether statistics with NIR were derived from visible-light images instead of measured.
    #[serde(default, rename = "provisional", skip_serializing_if = "std::ops::Not::not")]
    pub is_provisional: bool,
    /// The digests of VisNet and NIRNet, followed by the metric unless it is the cosine. The
    /// calibration is valid for these networks only.
    #[serde(rename = "networks")]
    pub network_digests: BySpectrum<String>,
    /// The SHA-256 of the detector. Version 1 does not record it, and is valid for any detector.
    #[serde(default, rename = "detector", skip_serializing_if = "Option::is_none")]
    pub detector_digest: Option<String>,
    /// The recognizers' preprocessing. Version 1 does not record it, and is valid for the default.
    #[serde(default, rename = "recognizer")]
    pub spec: RecognizerSpec,
    /// The median L2 norm of each network's raw output.
    #[serde(rename = "usual_strength")]
    pub median_embedding_norm: BySpectrum<f32>,
    pub tail: TailQuantiles,
    /// Indexed by probe spectrum, then reference spectrum.
    pub impostors: BySpectrum<BySpectrum<ImpostorStatistics>>,
}

/// The models and preprocessing that a [`Calibration`] is valid for.
#[derive(Clone, Debug, Default)]
pub struct CalibrationKey {
    pub network_digests: BySpectrum<String>,
    pub detector_digest: String,
    pub spec: RecognizerSpec,
}

/// The non-mated score distributions of one spectrum pair.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ImpostorStatistics {
    /// Probes against references.
    pub scores: ScoreDistribution,
    /// Those references against each other: the baseline for a gallery's cohort statistics.
    #[serde(rename = "crowd")]
    pub reference_scores: ScoreDistribution,
}

/// The mean and standard deviation of scores after [`Self::fisher_z`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScoreDistribution {
    pub mean: f64,
    #[serde(rename = "deviation")]
    pub std_dev: f64,
}

impl ScoreDistribution {
    /// The Fisher z-transform, which maps a score to an unbounded scale on which the shape of the
    /// impostor distribution does not depend on its mean.
    pub fn fisher_z(score: f32) -> f64 {
        f64::from(score).clamp(-0.999_999, 0.999_999).atanh()
    }

    /// Estimates the distribution from two or more transformed scores.
    pub fn from_samples(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let sum_of_squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let std_dev = (sum_of_squares / (count - 1.0)).sqrt();
        Self { mean, std_dev }
    }

    /// The transformed score at `z_score`.
    pub fn value_at(&self, z_score: f64) -> f64 {
        self.mean + z_score * self.std_dev
    }

    /// The z-score of the transformed score `value`.
    pub fn to_z_score(&self, value: f64) -> f64 {
        (value - self.mean) / self.std_dev
    }
}

/// The part of a [`CalibrationKey`] that a calibration does not match.
#[derive(Debug, thiserror::Error)]
pub enum KeyMismatch {
    #[error("the recognizers or the metric differ")]
    Networks,
    #[error("its detector has SHA-256 {calibrated}, and the bundle's has {actual}")]
    Detector { calibrated: String, actual: String },
    #[error("its recognizer spec is {calibrated}, and the bundle's is {actual}")]
    Spec { calibrated: String, actual: String },
}

#[derive(Debug, thiserror::Error)]
pub enum CalibrationError {
    #[error("the calibration is not valid: {0}")]
    Invalid(String),
    #[error("the calibration cannot be read: {0}")]
    Format(#[from] versioned_json::Error),
    /// Thresholds that were calibrated for other models would not meet the risk targets.
    #[error("the calibration was made for other models: {0}; make one with `nirmatch calibrate`")]
    Mismatch(KeyMismatch),
    #[error("these models have no calibration; make one with `nirmatch calibrate`")]
    Missing,
    #[error(
        "the ensemble was trained for other models: {0}; run `nirmatch-train ensemble` again, or set matcher to networks"
    )]
    EnsembleOutdated(KeyMismatch),
    /// The ensemble's files are corrupt or come from different training runs.
    #[error(
        "the ensemble's projections, cohort and calibration are inconsistent; copy the bundle again"
    )]
    EnsembleMismatch,
}

impl Calibration {
    /// The format version that this release writes.
    pub const VERSION: u32 = 2;

    /// SFace's calibration, whose tail is the prior of a fit that has no base.
    pub fn builtin() -> Self {
        Self::parse(include_str!("../../model/builtin/sface.calibration.json"))
            .expect("the built-in calibration is valid")
    }

    /// Returns these statistics in the current format, as valid for `key`.
    pub fn with_key(self, key: CalibrationKey) -> Self {
        Self {
            version: Self::VERSION,
            network_digests: key.network_digests,
            detector_digest: Some(key.detector_digest),
            spec: key.spec,
            ..self
        }
    }

    pub fn check_key(&self, key: &CalibrationKey) -> Result<(), KeyMismatch> {
        if self.network_digests != key.network_digests {
            return Err(KeyMismatch::Networks);
        }
        if let Some(calibrated) = self.detector_digest.clone()
            && calibrated != key.detector_digest
        {
            return Err(KeyMismatch::Detector { calibrated, actual: key.detector_digest.clone() });
        }
        if self.spec != key.spec {
            let [calibrated, actual] = [&self.spec, &key.spec]
                .map(|spec| serde_json::to_string(spec).expect("a spec has only string keys"));
            return Err(KeyMismatch::Spec { calibrated, actual });
        }
        Ok(())
    }

    /// Parses and validates a calibration file.
    pub fn parse(json: &str) -> Result<Self, CalibrationError> {
        versioned_json::parse::<Self>(json, Self::VERSION)?.validate()
    }

    fn validate(self) -> Result<Self, CalibrationError> {
        if self.version >= 2 && self.detector_digest.is_none() {
            return Err(CalibrationError::Invalid("version 2 requires `detector`".into()));
        }
        let is_positive = Spectrum::ALL.into_iter().all(|probe| {
            let pairs = Spectrum::ALL.map(|reference| self.impostors[probe][reference]);
            self.median_embedding_norm[probe] > 0.0
                && pairs
                    .iter()
                    .all(|pair| pair.scores.std_dev > 0.0 && pair.reference_scores.std_dev > 0.0)
        });
        if !is_positive {
            let cause = "each `usual_strength` and `deviation` must be positive";
            return Err(CalibrationError::Invalid(cause.into()));
        }
        Ok(self)
    }
}
