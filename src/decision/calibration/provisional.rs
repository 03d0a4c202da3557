//! Conservative NIR statistics for a network that was measured only in visible light.
//!
//! The bounds are relative to the visible-light impostor distribution. They exceed what SFace, two
//! EdgeFace networks and two InsightFace networks show between LFW and RAP3DF: across spectra, a mean
//! up to 0.06 standard deviations higher and a standard deviation up to 1.06 times as large; within
//! NIR, 1.4 and 1.25.

use super::{ImpostorStatistics, ScoreDistribution};
use crate::types::spectrum::Spectrum;

/// The shift of the mean in standard deviations, and the factor on the standard deviation.
const CROSS_SPECTRUM_BOUND: (f64, f64) = (0.25, 1.15);
const NIR_BOUND: (f64, f64) = (1.5, 1.3);

/// Derives the statistics of a spectrum pair from those of the `visible` pair.
pub(super) fn derive_statistics(
    visible: ImpostorStatistics,
    probe: Spectrum,
    reference: Spectrum,
) -> ImpostorStatistics {
    let apply_bound = |distribution: ScoreDistribution, spectra: [Spectrum; 2]| {
        let (mean_shift, std_dev_factor) = match spectra {
            [Spectrum::Visible, Spectrum::Visible] => (0.0, 1.0),
            [Spectrum::Nir, Spectrum::Nir] => NIR_BOUND,
            _ => CROSS_SPECTRUM_BOUND,
        };
        let mean = distribution.value_at(mean_shift);
        ScoreDistribution { mean, std_dev: distribution.std_dev * std_dev_factor }
    };
    ImpostorStatistics {
        scores: apply_bound(visible.scores, [probe, reference]),
        reference_scores: apply_bound(visible.reference_scores, [reference; 2]),
    }
}
