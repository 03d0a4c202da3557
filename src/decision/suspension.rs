//! Prevents a suspended subject from matching under a second id.

use super::consistency::DUPLICATE_FPIR;
use super::probe::FusedTemplate;
use super::{InMemoryReferences, Matcher, Probe, ReferenceSource};
use crate::types::spectrum::Spectrum;
use crate::types::template::{Candidate, Template};

/// The number of top-scoring suspended subjects that are checked for duplication.
const MAX_VETO_CANDIDATES: usize = 3;

impl Matcher<'_> {
    /// Returns a subject among `suspended`, other than `subject_id`, that `reference` duplicates. The
    /// threshold is that of [`Self::find_duplicate_subject`] for the whole `gallery`.
    pub fn find_suspended_duplicate(
        &self,
        gallery: &impl ReferenceSource,
        suspended: &impl ReferenceSource,
        subject_id: &str,
        spectrum: Spectrum,
        reference: &Template,
    ) -> Option<Candidate> {
        let min_z_score = self.get_duplicate_z_score(gallery);
        self.find_duplicate(suspended, min_z_score, subject_id, spectrum, reference)
    }

    /// Whether a subject among `suspended` vetoes the match of `probe` with `subject_id`: it scores
    /// within the tie margin or better, it also reaches the match's `threshold`, or its references
    /// duplicate those of `subject_id`.
    pub fn is_vetoed(
        &self,
        gallery: &impl ReferenceSource,
        suspended: &impl ReferenceSource,
        subject_id: &str,
        probe: &Probe,
        threshold: f32,
    ) -> bool {
        if suspended.reference_count() == 0 {
            return false;
        }
        let fused = FusedTemplate::from_frames(&probe.frames);
        let references = gallery.get_references(subject_id);
        let matched = InMemoryReferences([(subject_id.into(), references.clone())].into());
        let mated = self.rank_candidates(&matched, &fused, 1);
        let competing = self.rank_candidates(suspended, &fused, MAX_VETO_CANDIDATES);
        let Some((mated, competing)) = mated.zip(competing) else {
            return false;
        };
        let competing_score = mated.normalizer.to_raw_score(competing.top_z_score);
        if mated.candidates[0].score - competing_score < self.min_score_margin {
            return true;
        }
        // Verify's threshold allows for one subject, so apply the Bonferroni correction for all of these.
        let probability = DUPLICATE_FPIR / suspended.reference_count() as f64;
        if competing_score >= threshold
            && competing.top_z_score >= self.model.calibration.tail.z_score_at(probability)
        {
            return true;
        }
        let candidates = competing.candidates.into_iter().map(|candidate| {
            let references = suspended.get_references(&candidate.subject_id);
            (candidate.subject_id, references)
        });
        let candidates = InMemoryReferences(candidates.collect());
        references.iter().any(|(spectrum, reference)| {
            self.find_suspended_duplicate(gallery, &candidates, subject_id, *spectrum, reference)
                .is_some()
        })
    }
}
