//! Z-norm: converts between raw scores and z-scores of the impostor distribution.

use super::probe::FrameDispersion;
use super::{Calibration, CohortStatistics, ScoreDistribution, ScoreModel, ScoreModelParams};
use crate::types::spectrum::Spectrum;
use crate::types::template::{score_from_squared_distance, squared_distance_from_score};

/// If the impostor mean is further from zero, the bound of the score range compresses all scores.
/// That happens with networks whose embeddings share a large common component.
pub(super) const MAX_UNCOMPRESSED_MEAN: f32 = 0.5;

/// The impostor distributions that may apply to one spectrum pair. The strictest is used.
#[derive(Clone, Copy)]
pub(super) struct ScoreNormalizer {
    /// The last is that of visible probes against visible references.
    distributions: [ScoreDistribution; 4],
    /// The z-score by which [`Self::with_same_camera_margin`] shifts the last distribution.
    same_camera_margin: f64,
    /// How much lower a fused template's squared distances are than the mean of its frames'.
    frame_variance: f32,
    coherence_exponent: f64,
}

impl ScoreNormalizer {
    /// An image classified as NIR may be a grayscale photo, so the visible-light distributions also
    /// apply to it, as a probe and as a reference.
    pub fn new(
        model: &ScoreModel,
        cohort: &CohortStatistics,
        probe: Spectrum,
        reference: Spectrum,
    ) -> Self {
        let ScoreModel { calibration, params, .. } = model;
        let impostors = &calibration.impostors;
        Self {
            distributions: [
                cohort.adjust_distribution(model, probe, reference),
                impostors[probe][Spectrum::Visible].scores,
                impostors[Spectrum::Visible][reference].scores,
                impostors.visible.visible.scores,
            ],
            same_camera_margin: params.same_camera_z_margin,
            ..Self::from_spectrum_pair(calibration, params, probe, reference)
        }
    }

    /// Uses only the calibrated distribution of this pair, for a caller with its own correction.
    pub fn from_spectrum_pair(
        calibration: &Calibration,
        params: &ScoreModelParams,
        probe: Spectrum,
        reference: Spectrum,
    ) -> Self {
        Self {
            distributions: [calibration.impostors[probe][reference].scores; 4],
            same_camera_margin: 0.0,
            frame_variance: 0.0,
            coherence_exponent: params.coherence_exponent,
        }
    }

    /// Adjusts for impostors who claim one given subject. They may share that subject's camera and
    /// population, which the cohort of a small or mixed gallery does not reveal. The NIR calibration
    /// is from one camera already.
    pub fn with_same_camera_margin(mut self) -> Self {
        let [.., visible] = &mut self.distributions;
        visible.mean = visible.value_at(self.same_camera_margin);
        self
    }

    /// Adds `nir_probe_scores` for a probe that was classified as visible light, but may be NIR.
    pub fn with_possible_nir_probe(mut self, nir_probe_scores: ScoreDistribution) -> Self {
        // For a visible-light probe, this entry repeats the last.
        self.distributions[1] = nir_probe_scores;
        self
    }

    pub fn with_higher_means(mut self, shift: f64) -> Self {
        self.distributions.iter_mut().for_each(|distribution| distribution.mean += shift);
        self
    }

    /// Leaves the visible-light distribution unchanged, as a lower bound for every threshold.
    pub fn with_lower_nir_means(mut self, shift: f64) -> Self {
        let [nir @ .., _] = &mut self.distributions;
        nir.iter_mut().for_each(|distribution| distribution.mean -= shift);
        self
    }

    /// Returns how far `score` is above the score at `z_score`, in Fisher z units.
    pub fn compute_excess(self, score: f32, z_score: f64) -> f64 {
        self.transform_score(score) - self.compute_max_value(z_score)
    }

    /// Adjusts for a template that is fused from frames with `dispersion`.
    ///
    /// Renormalizing a mean of unit vectors amplifies the component that all faces share, and leaves
    /// a network's standard deviation unchanged. A mean of raw embeddings is closer to every template
    /// by the frames' variance; adding that back restores the frames' mean squared distance.
    pub fn with_dispersion(self, dispersion: FrameDispersion) -> Self {
        let coherence = match dispersion {
            FrameDispersion::Coherence(coherence) => coherence,
            FrameDispersion::Variance(frame_variance) => {
                return Self { frame_variance, ..self };
            }
        };
        let distributions = self.distributions.map(|ScoreDistribution { mean, std_dev }| {
            let raw_mean = mean.tanh() as f32;
            // Near zero, the Fisher z-transform is the identity.
            let fused_mean = if raw_mean > MAX_UNCOMPRESSED_MEAN {
                ScoreDistribution::fisher_z(raw_mean / coherence)
            } else {
                mean / f64::from(coherence)
            };
            ScoreDistribution {
                mean: mean.max(fused_mean),
                std_dev: std_dev / f64::from(coherence).powf(self.coherence_exponent),
            }
        });
        Self { distributions, ..self }
    }

    /// Returns the lowest z-score of `score` under any of the distributions.
    pub fn to_z_score(self, score: f32) -> f64 {
        // A corrupt template scores NaN, which `f64::min` ignores, so the fold would give +infinity.
        if score.is_nan() {
            return f64::NEG_INFINITY;
        }
        let value = self.transform_score(score);
        self.distributions
            .iter()
            .map(|distribution| distribution.to_z_score(value))
            .fold(f64::INFINITY, f64::min)
    }

    /// The inverse of [`Self::to_z_score`].
    pub fn to_raw_score(self, z_score: f64) -> f32 {
        add_squared_distance(self.compute_max_value(z_score).tanh() as f32, -self.frame_variance)
    }

    fn transform_score(self, score: f32) -> f64 {
        ScoreDistribution::fisher_z(add_squared_distance(score, self.frame_variance))
    }

    fn compute_max_value(self, z_score: f64) -> f64 {
        let values = self.distributions.map(|distribution| distribution.value_at(z_score));
        values.into_iter().fold(f64::NEG_INFINITY, f64::max)
    }
}

/// Returns the score whose squared distance is `increment` more than that of `score`.
fn add_squared_distance(score: f32, increment: f32) -> f32 {
    if increment == 0.0 {
        return score;
    }
    score_from_squared_distance(squared_distance_from_score(score) + increment)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nan_score_has_lowest_z_score() {
        let calibration = Calibration::builtin();
        let normalizer = ScoreNormalizer::from_spectrum_pair(
            &calibration,
            &ScoreModelParams::NETWORK,
            Spectrum::Nir,
            Spectrum::Visible,
        );
        assert!(normalizer.to_z_score(f32::NAN) < normalizer.to_z_score(-1.0));
    }
}
