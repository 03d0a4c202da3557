//! Cohort adaptation of the calibration. A shared camera or population raises all impostor scores,
//! and the gallery's subjects are a sample of those impostors.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{ImpostorStatistics, ReferenceSource, ScoreDistribution, ScoreModel, ScoreModelParams};
use crate::types::spectrum::{BySpectrum, Spectrum};

/// A pair that reaches this calibrated z-score is one person under two ids, and is excluded.
pub(super) const DUPLICATE_Z_SCORE: f64 = 7.0;
/// Shrinkage: the pair counts at which the cohort's estimate and the calibration have equal weight.
/// A standard deviation needs more data than a mean.
const MEAN_PRIOR_PAIRS: f64 = 5.0;
const STD_DEV_PRIOR_PAIRS: f64 = 100.0;
/// Limits how far the top pair inflates the standard deviation: it may be siblings or a duplicate.
const MAX_TOP_PAIR_INFLATION: f64 = 1.25;

/// The statistics of non-mated scores within a gallery.
#[derive(Clone, Copy, Debug, Default)]
pub struct CohortStatistics(BySpectrum<Option<CohortScores>>);

#[derive(Clone, Copy, Debug)]
struct CohortScores {
    distribution: ScoreDistribution,
    pair_count: f64,
    /// The top pair's z-score over the one that 10% of cohorts of this size are expected to reach.
    top_pair_ratio: f64,
}

impl CohortStatistics {
    /// Compares all pairs in a sample of the subjects of `gallery`.
    pub fn from_references(gallery: &impl ReferenceSource, model: &ScoreModel) -> Self {
        let ScoreModel { calibration, params, .. } = model;
        let camera_shift = params.unseen_camera_mean_shift;
        Self(BySpectrum::from_fn(|spectrum| {
            let cohort = gallery.sample_templates(spectrum, params.max_cohort_size);
            let expected = calibration.impostors[spectrum][spectrum].reference_scores;
            let scores: Vec<_> = cohort
                .iter()
                .enumerate()
                .flat_map(|(index, a)| cohort[..index].iter().map(move |b| a.compute_score(b)))
                .map(ScoreDistribution::fisher_z)
                .filter(|&score| expected.to_z_score(score - camera_shift) < DUPLICATE_Z_SCORE)
                .collect();
            (scores.len() >= 2).then(|| {
                let distribution = ScoreDistribution::from_samples(&scores);
                let pair_count = scores.len() as f64;
                let top_z =
                    distribution.to_z_score(scores.iter().copied().fold(f64::MIN, f64::max));
                let top_pair_ratio = top_z / calibration.tail.z_score_at(0.1 / pair_count);
                CohortScores { distribution, pair_count, top_pair_ratio }
            })
        }))
    }

    /// Hashes the sample that [`Self::from_references`] reads, at a small fraction of its cost.
    pub fn compute_fingerprint(gallery: &impl ReferenceSource, params: ScoreModelParams) -> u64 {
        let mut hasher = DefaultHasher::new();
        for spectrum in Spectrum::ALL {
            let cohort = gallery.sample_templates(spectrum, params.max_cohort_size);
            cohort.len().hash(&mut hasher);
            for template in cohort {
                hasher.write(bytemuck::cast_slice(template.values()));
            }
        }
        hasher.finish()
    }

    /// Returns the impostor distribution for this gallery: the calibrated one, raised by as much as
    /// the cohort's scores exceed the calibration's `reference_scores`. It is never lowered.
    pub(super) fn adjust_distribution(
        &self,
        ScoreModel { calibration, params, .. }: &ScoreModel,
        probe: Spectrum,
        reference: Spectrum,
    ) -> ScoreDistribution {
        let ImpostorStatistics { scores, reference_scores } =
            calibration.impostors[probe][reference];
        let prior_shift = if probe == reference { params.unseen_camera_mean_shift } else { 0.0 };
        let Some(cohort) = self.0[reference] else {
            let mean = scores.mean + prior_shift;
            return ScoreDistribution { mean, ..scores };
        };
        let mut shift = cohort.distribution.mean - reference_scores.mean;
        let mut std_dev = cohort.distribution.std_dev;
        // A probe of the reference's spectrum may share its camera too.
        if probe == reference {
            shift *= params.same_spectrum_shift_gain;
            std_dev *= cohort.top_pair_ratio.clamp(1.0, MAX_TOP_PAIR_INFLATION);
        }
        let mean_weight = cohort.pair_count / (cohort.pair_count + MEAN_PRIOR_PAIRS);
        let std_dev_weight = cohort.pair_count / (cohort.pair_count + STD_DEV_PRIOR_PAIRS);
        let inflation = (std_dev / reference_scores.std_dev - 1.0).max(0.0);
        ScoreDistribution {
            mean: scores.mean + mean_weight * shift.max(0.0) + (1.0 - mean_weight) * prior_shift,
            std_dev: scores.std_dev * (1.0 + std_dev_weight * inflation),
        }
    }
}
