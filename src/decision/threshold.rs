//! The threshold for a probe's top candidate, from the risk targets and the neighbors.

use super::matcher::Ranking;
use super::neighbors::NEIGHBOR_SEARCH_COUNT;
use super::normalization::ScoreNormalizer;
use super::probe::FusedTemplate;
use super::{Matcher, Reference, ReferenceSource, RiskTargets, TopScore};
use crate::types::spectrum::Spectrum;

/// The comparison of a probe with the first candidate of a ranking.
pub(super) struct TopComparison<'a> {
    pub probe: &'a FusedTemplate,
    pub ranking: &'a Ranking,
    /// The references of the top candidate.
    pub references: &'a [Reference],
    /// The number of references that were ranked.
    pub searched_count: u64,
    pub risks: RiskTargets,
    /// The fraction of `risks` that the probe may spend.
    pub risk_fraction: f64,
    pub is_verification: bool,
}

impl Matcher<'_> {
    /// Returns the threshold of `comparison`, normalized against the subjects of `cohort`.
    pub(super) fn compute_top_score(
        &self,
        comparison: &TopComparison,
        cohort: &impl ReferenceSource,
    ) -> TopScore {
        let &TopComparison { probe, ranking, references, is_verification, .. } = comparison;
        let apply = |normalizer| self.apply_risk_targets(comparison, normalizer);
        if !self.model.params.uses_neighbors {
            return apply(ranking.normalizer);
        }
        let has_ranked_cohort = !is_verification
            && self.model.reranker.is_none()
            && comparison.searched_count == cohort.reference_count();
        let cohort_ranking = (!has_ranked_cohort)
            .then(|| self.rank_candidates(cohort, probe, NEIGHBOR_SEARCH_COUNT))
            .flatten();
        let apply_neighbors = |reference_excess: f64, subject_ids: &[String]| {
            let neighbors = cohort_ranking.as_ref().unwrap_or(ranking);
            let probe_excess = self.compute_neighbor_excess(cohort, neighbors, subject_ids);
            let mut normalizer = ranking.normalizer;
            // Within one spectrum, probe and reference may share a camera that no neighbor has.
            if probe_excess < 0.0 && probe.spectrum != ranking.reference_spectrum {
                normalizer = normalizer.with_lower_nir_means(-probe_excess);
            }
            apply(normalizer.with_higher_means(probe_excess.max(0.0) + reference_excess.max(0.0)))
        };

        let subject_id = &ranking.candidates[0].subject_id;
        let top_score = apply_neighbors(0.0, std::slice::from_ref(subject_id));
        // The reference's neighbors cost a search and cannot turn a miss into a match. Verify always
        // searches, so that its duration does not depend on the score.
        if top_score.score < top_score.threshold && !is_verification {
            return top_score;
        }
        let compared =
            references.iter().filter(|(spectrum, _)| *spectrum == ranking.reference_spectrum);
        let compute_score = |(_, template): &Reference| probe.template.compute_score(template);
        let Some(reference) = compared.max_by(|a, b| compute_score(a).total_cmp(&compute_score(b)))
        else {
            return top_score;
        };
        let neighbors = self.find_reference_neighbors(cohort, subject_id, reference);
        apply_neighbors(neighbors.excess, &neighbors.subject_ids)
    }

    /// Bonferroni correction: divides the target FPIR by the number of references searched, and scales
    /// it by `risk_fraction`. The verification threshold is a lower bound.
    fn apply_risk_targets(
        &self,
        comparison: &TopComparison,
        normalizer: ScoreNormalizer,
    ) -> TopScore {
        let &TopComparison { probe, risks, risk_fraction, is_verification, .. } = comparison;
        let comparison_count = comparison.searched_count.max(1) as f64 / risk_fraction;
        let subject_comparison_count = comparison.references.len().max(1) as f64 / risk_fraction;
        // A gray face may be daylight from the reference's camera. Identify meets its FPIR without the
        // margin, which would cost it a tenth of the NIR matches in a small gallery.
        let may_share_camera = comparison.ranking.reference_spectrum == Spectrum::Visible
            && (probe.spectrum == Spectrum::Visible
                || (probe.is_spectrum_ambiguous && is_verification));
        let verification_normalizer =
            if may_share_camera { normalizer.with_same_camera_margin() } else { normalizer };

        let (score, tail) = (comparison.ranking.candidates[0].score, &self.model.calibration.tail);
        let identification_z = tail.z_score_at(risks.identify / comparison_count);
        let verification_z = tail.z_score_at(risks.verify / subject_comparison_count);
        let threshold = f32::max(
            normalizer.to_raw_score(identification_z),
            verification_normalizer.to_raw_score(verification_z),
        );
        let subject_z = verification_normalizer.to_z_score(score);
        let probability = f64::max(
            comparison_count * tail.probability_above(normalizer.to_z_score(score)),
            subject_comparison_count * tail.probability_above(subject_z),
        );
        TopScore { score, threshold, false_match_probability: probability.min(1.0) }
    }
}
