//! Caches each collection's cohort statistics, and recomputes them only if they can have changed.

use std::time::{Duration, Instant};

use dashmap::DashMap;

use crate::decision::{CohortStatistics, Matcher, ReferenceSource, ScoreModel};
use crate::gallery::CollectionView;

/// Enrollment reuses an entry for this long, unless the collection's size has changed by a fraction
/// of at least 1 / [`SIZE_DRIFT_DIVISOR`].
const MAX_ENROLLMENT_CACHE_AGE: Duration = Duration::from_secs(2);
const SIZE_DRIFT_DIVISOR: u64 = 16;

pub(super) struct CohortCache {
    pub score_model: ScoreModel,
    entries: DashMap<String, CachedCohort>,
}

#[derive(Clone, Copy)]
struct CachedCohort {
    statistics: CohortStatistics,
    revision: u64,
    fingerprint: u64,
    reference_count: u64,
    computed_at: Instant,
}

impl CohortCache {
    pub fn new(score_model: ScoreModel) -> Self {
        let entries = DashMap::new();
        Self { score_model, entries }
    }

    /// Builds a matcher for the collection's current state. [`CohortStatistics::from_references`]
    /// scores all pairs of a sample. An enrollment changes the sample ever more rarely as the
    /// collection grows, so most writes cost only a fingerprint of it.
    pub fn build_matcher(&self, collection: &str, view: &CollectionView) -> Matcher<'_> {
        let (cached, revision) = (self.get_entry(collection), view.revision());
        if let Some(cached) = cached.filter(|cached| cached.revision == revision) {
            return Matcher::new(&self.score_model, &cached.statistics);
        }
        let fingerprint = CohortStatistics::compute_fingerprint(view, self.score_model.params);
        let cached = cached.filter(|cached| cached.fingerprint == fingerprint);
        let entry = CachedCohort {
            statistics: cached.map_or_else(
                || CohortStatistics::from_references(view, &self.score_model),
                |cached| cached.statistics,
            ),
            revision,
            fingerprint,
            reference_count: view.clone().without_filters().reference_count(),
            computed_at: Instant::now(),
        };
        self.entries.insert(collection.into(), entry);
        Matcher::new(&self.score_model, &entry.statistics)
    }

    /// Builds a matcher for enrollment checks, never for probes. Its statistics may be slightly
    /// stale, so that an import does not recompute them after every subject.
    pub fn build_enrollment_matcher(&self, collection: &str, view: &CollectionView) -> Matcher<'_> {
        let recent = self.get_entry(collection).filter(|cached| {
            cached.computed_at.elapsed() < MAX_ENROLLMENT_CACHE_AGE
                && cached.reference_count.abs_diff(view.reference_count()) * SIZE_DRIFT_DIVISOR
                    < cached.reference_count
        });
        match recent {
            Some(cached) => Matcher::new(&self.score_model, &cached.statistics),
            None => self.build_matcher(collection, view),
        }
    }

    pub fn remove(&self, collection: &str) {
        self.entries.remove(collection);
    }

    fn get_entry(&self, collection: &str) -> Option<CachedCohort> {
        self.entries.get(collection).map(|entry| *entry)
    }
}
