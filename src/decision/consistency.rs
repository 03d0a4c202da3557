//! Identity consistency of a probe's frames and of a subject's references, and duplicate detection.

use std::ops::Range;

use super::probe::{FusedTemplate, ProbeFrame};
use super::{Matcher, Reference, ReferenceSource};
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::template::{Candidate, Template};

/// The minimum sum of a frame's z-scores against the other frames and against the subject. It is
/// lower for NIR, where frames of one person vary more.
const MIN_LINK_Z_SCORE: BySpectrum<f64> = BySpectrum { visible: 6.5, nir: 5.0 };
/// A frame with a low embedding norm carries less information, so the required fraction of
/// [`MIN_LINK_Z_SCORE`] rises from 0 to 1 over this range of the norm relative to its median.
const RELATIVE_NORM_RANGE: Range<f64> = 0.4..0.95;
/// The FPIR at which a single frame counts as matching another subject.
const OTHER_SUBJECT_FPIR: f64 = 0.1;
/// A new reference is rejected unless it matches the subject at this FMR, with the same-camera
/// margin. In visible light it is Verify's default; NIR frames vary too much to reach that.
const REFERENCE_CONSISTENCY_FMR: BySpectrum<f64> = BySpectrum { visible: 1e-4, nir: 1e-3 };
/// The probability that a new subject is falsely reported as a duplicate.
pub(super) const DUPLICATE_FPIR: f64 = 1e-3;

impl Matcher<'_> {
    /// Returns the z-score of `face` against `fused` as the reference.
    pub(super) fn compute_z_score(
        &self,
        face: &Template,
        spectrum: Spectrum,
        fused: &FusedTemplate,
    ) -> f64 {
        self.normalizers[spectrum][fused.spectrum]
            .with_dispersion(fused.dispersion)
            .to_z_score(face.compute_score(&fused.template))
    }

    /// Returns the highest z-score of `face` against any of `references`.
    fn compute_max_z_score(
        &self,
        face: &Template,
        spectrum: Spectrum,
        references: &[Reference],
    ) -> f64 {
        let normalizers = &self.normalizers[spectrum];
        references
            .iter()
            .map(|(spectrum, template)| {
                normalizers[*spectrum].to_z_score(face.compute_score(template))
            })
            .fold(f64::NEG_INFINITY, f64::max)
    }

    /// Returns the Bonferroni-corrected z-score threshold for a search of `gallery` at `fpir`. The
    /// gallery counts as at least 100 references, because relatives would reach a lower threshold.
    fn compute_gallery_z_threshold(&self, gallery: &impl ReferenceSource, fpir: f64) -> f64 {
        let comparison_count = gallery.reference_count().max(100) as f64;
        self.model.calibration.tail.z_score_at(fpir / comparison_count)
    }

    /// Whether all `frames` show one person. A cluster starts at the frame that best matches the
    /// subject's `references` and grows greedily, and every frame must join it. The threshold is lower
    /// unless `is_recognized`, because the references are then uninformative.
    pub(super) fn are_frames_consistent(
        &self,
        frames: &[ProbeFrame],
        references: &[Reference],
        is_recognized: bool,
    ) -> bool {
        let mut remaining = Vec::new();
        for &frame in frames {
            let template = &frame.embedding.template;
            remaining.push((frame, self.compute_max_z_score(template, frame.spectrum, references)));
        }
        remaining.sort_by(|(_, a), (_, b)| a.total_cmp(b));
        let max_fraction = if is_recognized { 1.0 } else { 0.4 };
        let mut cluster = Vec::new();
        let mut next = remaining.pop();
        while let Some((frame, _)) = next {
            cluster.push(frame);
            let fused = FusedTemplate::from_frames(&cluster);
            let index = remaining.iter().rposition(|&(frame, subject_z)| {
                let ProbeFrame { embedding, spectrum, .. } = frame;
                let link_z =
                    subject_z + self.compute_z_score(&embedding.template, spectrum, &fused);
                let relative_norm =
                    embedding.norm / self.model.calibration.median_embedding_norm[spectrum];
                let Range { start, end } = RELATIVE_NORM_RANGE;
                let fraction = (f64::from(relative_norm) - start) / (end - start);
                link_z >= MIN_LINK_Z_SCORE[spectrum] * fraction.min(max_fraction)
            });
            next = index.map(|index| remaining.remove(index));
        }
        remaining.is_empty()
    }

    /// Whether `frame` alone matches a subject of `gallery`, with a z-score more than 1 above its
    /// z-score against `references`.
    pub(super) fn matches_other_subject(
        &self,
        gallery: &impl ReferenceSource,
        frame: &ProbeFrame,
        references: &[Reference],
    ) -> bool {
        let threshold = self.compute_gallery_z_threshold(gallery, OTHER_SUBJECT_FPIR);
        let subject_z =
            self.compute_max_z_score(&frame.embedding.template, frame.spectrum, references);
        self.rank_candidates(gallery, &FusedTemplate::from_frames(&[*frame]), 1)
            .is_some_and(|ranking| ranking.top_z_score > threshold.max(subject_z + 1.0))
    }

    /// Returns, for each of the `new` references, whether it matches the subject's `existing` ones.
    /// If there are none, it must match the new reference that the most others match.
    pub fn check_reference_consistency(
        &self,
        existing: &[Reference],
        new: &[Reference],
    ) -> Vec<bool> {
        let match_against = |anchors: &[Reference]| -> Vec<bool> {
            let is_consistent = |reference: &Reference| {
                anchors.iter().any(|anchor| self.is_same_person(reference, anchor, anchors.len()))
            };
            new.iter().map(is_consistent).collect()
        };
        if !existing.is_empty() {
            return match_against(existing);
        }
        // Reversed, so that the earliest reference wins a tie. A repeated reference has one vote.
        let clusters = new.chunks(1).rev().map(match_against);
        let largest = clusters.max_by_key(|is_member| {
            let members = (0..new.len()).filter(|&i| is_member[i]);
            members.filter(|&i| !new[..i].contains(&new[i])).count()
        });
        largest.unwrap_or_default()
    }

    /// Whether `reference` matches `anchor`, which is one of a subject's `anchor_count` references.
    fn is_same_person(
        &self,
        reference: &Reference,
        anchor: &Reference,
        anchor_count: usize,
    ) -> bool {
        let ((spectrum, template), (anchor_spectrum, anchor_template)) = (reference, anchor);
        let pair_spectrum = if *spectrum == Spectrum::Nir { *spectrum } else { *anchor_spectrum };
        let fmr = REFERENCE_CONSISTENCY_FMR[pair_spectrum] / anchor_count as f64;
        let normalizer = self.normalizers[*spectrum][*anchor_spectrum].with_same_camera_margin();
        normalizer.to_z_score(template.compute_score(anchor_template))
            >= self.model.calibration.tail.z_score_at(fmr)
    }

    /// Returns a subject of `gallery`, other than `subject_id`, that `reference` duplicates.
    pub fn find_duplicate_subject(
        &self,
        gallery: &impl ReferenceSource,
        subject_id: &str,
        spectrum: Spectrum,
        reference: &Template,
    ) -> Option<Candidate> {
        let min_z_score = self.get_duplicate_z_score(gallery);
        self.find_duplicate(gallery, min_z_score, subject_id, spectrum, reference)
    }

    /// The z-score from which two references in `gallery` count as the same person.
    pub(super) fn get_duplicate_z_score(&self, gallery: &impl ReferenceSource) -> f64 {
        self.compute_gallery_z_threshold(gallery, DUPLICATE_FPIR)
    }

    /// Returns the best of `subjects`, other than `subject_id`, if it reaches `min_z_score`.
    pub(super) fn find_duplicate(
        &self,
        subjects: &impl ReferenceSource,
        min_z_score: f64,
        subject_id: &str,
        spectrum: Spectrum,
        reference: &Template,
    ) -> Option<Candidate> {
        let probe = FusedTemplate::from_reference(spectrum, reference);
        let ranking = self.rank_candidates(subjects, &probe, 2)?;
        let threshold = ranking.normalizer.to_raw_score(min_z_score);
        let mut candidates = ranking.candidates.into_iter();
        candidates
            .find(|candidate| candidate.subject_id != subject_id && candidate.score >= threshold)
    }
}
