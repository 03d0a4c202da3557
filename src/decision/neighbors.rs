//! Adaptive score normalization, which corrects one comparison's impostor distribution.
//!
//! A look that only some subjects share, such as glasses or a shadow, raises their scores against
//! each other, and hardly changes the gallery's mean. It shows in the *neighbors* of a probe or a
//! reference: the other subjects that score highest against it.

use super::cohort::DUPLICATE_Z_SCORE;
use super::matcher::Ranking;
use super::probe::FusedTemplate;
use super::{Matcher, Reference, ReferenceSource};

const MAX_NEIGHBOR_COUNT: usize = 10;
/// At most one subject in this many is a neighbor, so that neighbors are in the upper tail.
const SUBJECTS_PER_NEIGHBOR: usize = 4;
/// With fewer neighbors their mean is noisy, and has proportionally less weight.
const FULL_WEIGHT_NEIGHBOR_COUNT: f64 = 5.0;
/// The number of further ids that one person may have without being their own neighbor.
const MAX_DUPLICATE_COUNT: usize = 2;

/// The number of candidates that contains all neighbors, the compared subject and its duplicates.
pub(super) const NEIGHBOR_SEARCH_COUNT: usize = MAX_NEIGHBOR_COUNT + 1 + MAX_DUPLICATE_COUNT;

/// The neighbors of the reference in a comparison.
pub(super) struct ReferenceNeighbors {
    pub excess: f64,
    /// The ids that the reference's subject is enrolled under.
    pub subject_ids: Vec<String>,
}

impl Matcher<'_> {
    /// Searches `cohort` for the neighbors of `reference`, which belongs to `subject_id`.
    pub(super) fn find_reference_neighbors(
        &self,
        cohort: &impl ReferenceSource,
        subject_id: &str,
        (spectrum, template): &Reference,
    ) -> ReferenceNeighbors {
        let reference = FusedTemplate::from_reference(*spectrum, template);
        let ranking = self.rank_candidates(cohort, &reference, NEIGHBOR_SEARCH_COUNT);
        let mut subject_ids = vec![subject_id.to_owned()];
        let Some(ranking) = ranking else {
            return ReferenceNeighbors { excess: 0.0, subject_ids };
        };
        let duplicates = ranking.candidates.iter().filter(|candidate| {
            candidate.subject_id != subject_id
                && ranking.normalizer.to_z_score(candidate.score) >= DUPLICATE_Z_SCORE
        });
        let duplicates = duplicates.take(MAX_DUPLICATE_COUNT);
        subject_ids.extend(duplicates.map(|candidate| candidate.subject_id.clone()));
        let excess = self.compute_neighbor_excess(cohort, &ranking, &subject_ids);
        ReferenceNeighbors { excess, subject_ids }
    }

    /// Returns how far the neighbors in `ranking`, a search of `cohort`, score above the calibrated
    /// impostors of the same ranks, in Fisher z units.
    pub(super) fn compute_neighbor_excess(
        &self,
        cohort: &impl ReferenceSource,
        ranking: &Ranking,
        excluded_ids: &[String],
    ) -> f64 {
        let other_count = (cohort.subject_count() as usize).saturating_sub(excluded_ids.len());
        let reference_count = cohort.reference_count().saturating_sub(excluded_ids.len() as u64);
        let others = ranking.candidates.iter().filter(|candidate| {
            !excluded_ids.contains(&candidate.subject_id) && candidate.score.is_finite()
        });
        let neighbors = others.take(MAX_NEIGHBOR_COUNT.min(other_count / SUBJECTS_PER_NEIGHBOR));
        let (mut sum, mut count) = (0.0, 0.0);
        for neighbor in neighbors {
            count += 1.0;
            // Blom's approximation of the expected order statistic.
            let probability = (count - 0.375) / (reference_count.max(1) as f64 + 0.25);
            let expected_z = self.model.calibration.tail.z_score_at(probability);
            sum += ranking.normalizer.compute_excess(neighbor.score, expected_z);
        }
        sum / count.max(FULL_WEIGHT_NEIGHBOR_COUNT)
    }
}
