//! Everything that a [`Matcher`](super::Matcher) needs to know about the models' scores.

use super::{Calibration, Reranker};
use crate::types::matcher_kind::MatcherKind;

/// The model of the searched templates' impostor scores, and an optional second scoring stage.
#[derive(Clone, Debug)]
pub struct ScoreModel {
    pub calibration: Calibration,
    pub params: ScoreModelParams,
    pub reranker: Option<Reranker>,
}

/// How impostor scores depart from the calibration with the camera and with frame fusion.
#[derive(Clone, Copy, Debug)]
pub struct ScoreModelParams {
    /// The number of subjects per spectrum that are compared pairwise.
    pub max_cohort_size: usize,
    /// How far a camera outside the training data can raise the impostor mean, if both probe and
    /// reference come from that camera. It is the prior until the cohort shows otherwise.
    pub unseen_camera_mean_shift: f64,
    /// The factor on the cohort's mean shift for a probe of the reference's spectrum.
    pub same_spectrum_shift_gain: f64,
    /// The impostor standard deviation of fused frames grows as the inverse coherence to this power.
    pub coherence_exponent: f64,
    /// The z-score by which visible-light impostors of one population and camera exceed a mixed set,
    /// at Verify's default FMR.
    pub same_camera_z_margin: f64,
    /// Whether each comparison is also normalized by the probe's and the reference's neighbors.
    pub uses_neighbors: bool,
}

impl ScoreModelParams {
    pub const NETWORK: Self = Self {
        max_cohort_size: 200,
        unseen_camera_mean_shift: 0.0,
        // Some pairs share more than others and cause the false matches, so the tail shifts further
        // than the mean.
        same_spectrum_shift_gain: 2.0,
        coherence_exponent: 0.0,
        // On the London set the mean is 0.55 higher and the tail 0.2 longer.
        same_camera_z_margin: 0.8,
        uses_neighbors: true,
    };

    /// Ensemble templates are far more sensitive to pose and camera than a network's.
    pub const ENSEMBLE: Self = Self {
        // They take hundreds of times as long to compare.
        max_cohort_size: 60,
        unseen_camera_mean_shift: 0.7,
        // All scores shift with the camera, and already by several standard deviations.
        same_spectrum_shift_gain: 1.0,
        // Fusion averages out the noise that fills most of their dimensions.
        coherence_exponent: 0.75,
        // `unseen_camera_mean_shift` covers a shared camera.
        same_camera_z_margin: 0.0,
        // Its rerankers replace the scores that a search gives.
        uses_neighbors: false,
    };
}

impl ScoreModel {
    /// Creates a model, without a reranker, for the templates that `matcher_kind` searches.
    pub fn new(calibration: Calibration, matcher_kind: MatcherKind) -> Self {
        let params = if matcher_kind.uses_network_templates() {
            ScoreModelParams::NETWORK
        } else {
            ScoreModelParams::ENSEMBLE
        };
        Self { calibration, params, reranker: None }
    }
}
