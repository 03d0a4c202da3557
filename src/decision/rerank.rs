//! Reranking of a search's top candidates with the feature ensemble.
//!
//! The cost of sparse coding grows with the number of columns, so it runs on a shortlist only.

use std::fmt;

use super::matcher::{CandidateList, ScoredCandidate};
use super::normalization::ScoreNormalizer;
use super::probe::{FusedTemplate, ProbeFrame};
use super::{AuxiliaryTemplateSource, EnsembleCalibration, ScoreModelParams, sparse_coding};
use crate::types::matcher_kind::MatcherKind;
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::template::Template;

/// The number of candidates that are reranked. A shorter list is padded with background templates.
pub const DEFAULT_SHORTLIST_SIZE: usize = 64;
/// The number of other subjects at which the ensemble gets its full weight in score fusion.
const FULL_WEIGHT_COHORT_SIZE: f64 = 9.0;

/// The parameters for rescoring a shortlist.
#[derive(Clone)]
pub struct Reranker {
    /// A kind for which [`MatcherKind::uses_reranking`] is true.
    pub matcher_kind: MatcherKind,
    /// The ensemble's fusion weight, from 0 to 1, under [`MatcherKind::Fused`].
    pub weight: f64,
    pub ensemble_calibration: EnsembleCalibration,
    /// The ensemble templates of up to [`DEFAULT_SHORTLIST_SIZE`] training subjects.
    pub background_templates: Vec<Template>,
    /// [`DEFAULT_SHORTLIST_SIZE`], or more to measure the accuracy that the shortlist loses.
    pub shortlist_size: usize,
}

impl fmt::Debug for Reranker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reranker({})", self.matcher_kind)
    }
}

/// The ensemble template of a subject that is most similar to the probe.
struct NearestReference {
    template: Template,
    cosine: f32,
}

#[derive(Default)]
struct Moments {
    count: f64,
    sum: f64,
    sum_of_squares: f64,
}

impl Moments {
    /// Returns the moments with `value`, if any, added (`sign` 1) or removed (`sign` -1).
    fn with_sample(&self, value: Option<f64>, sign: f64) -> Self {
        let (count, value) = value.map_or((0.0, 0.0), |value| (1.0, value));
        Self {
            count: self.count + sign * count,
            sum: self.sum + sign * value,
            sum_of_squares: self.sum_of_squares + sign * (value * value),
        }
    }
}

impl Reranker {
    /// Whether the ensemble's scores are fused with the networks' instead of replacing them.
    pub(super) fn is_fusion(&self) -> bool {
        self.matcher_kind.uses_network_templates()
    }

    /// Whether reranking affects the scores of this spectrum pair.
    pub(super) fn applies_to(&self, probe: Spectrum, reference: Spectrum) -> bool {
        self.ensemble_weight(probe, reference) > 0.0
    }

    /// The ensemble's fusion weight for one spectrum pair.
    ///
    /// The fitted weight applies only to NIR probes against visible references. Within one spectrum
    /// the ensemble also matches the camera and session, which held-out subjects would show as a gain.
    fn ensemble_weight(&self, probe: Spectrum, reference: Spectrum) -> f64 {
        match (self.matcher_kind, probe, reference) {
            (MatcherKind::Fused, Spectrum::Nir, Spectrum::Visible) => self.weight,
            (MatcherKind::Fused, ..) => 0.0,
            (MatcherKind::Sum, ..) => 0.5,
            _ => 1.0,
        }
    }

    /// Rescores the shortlist at the head of `list`, and keeps the other entries below it. `cohort`
    /// holds further subjects of `gallery`, which are used only for normalization.
    pub(super) fn rerank_candidates<G: AuxiliaryTemplateSource>(
        &self,
        list: &mut CandidateList,
        cohort: &[ScoredCandidate],
        gallery: &G,
        frames: &[ProbeFrame],
    ) -> Result<(), G::Error> {
        let probe = if self.is_fusion() {
            FusedTemplate::from_auxiliary_templates(frames)
        } else {
            Some(FusedTemplate::from_frames(frames))
        };
        let Some(probe) = probe else { return Ok(()) };
        let count = self.shortlist_size.min(list.entries.len());
        let (shortlist, remainder) = list.entries.split_at_mut(count);
        let entries: Vec<_> = shortlist.iter().chain(cohort).collect();
        let nearest = self.find_nearest_references(gallery, &entries, &probe.template)?;
        let scores = self.compute_ensemble_scores(&nearest[..count], &probe.template);

        let z_scores = if self.is_fusion() {
            self.fuse_z_scores(&entries, &nearest, &scores, &probe, list.probe_spectrum)
        } else {
            let z_scores = entries.iter().zip(&scores).map(|(entry, score)| {
                let normalizer = list.normalizers[entry.spectrum];
                score.map_or(entry.z_score, |score| normalizer.to_z_score(score))
            });
            z_scores.collect()
        };
        let min_z = z_scores.iter().copied().fold(f64::INFINITY, f64::min);
        let overlap = remainder.first().map_or(0.0, |next| next.z_score - min_z + 1e-3);
        for (entry, z_score) in shortlist.iter_mut().zip(z_scores) {
            entry.z_score = z_score;
        }
        for entry in remainder {
            entry.z_score -= overlap.max(0.0);
        }
        for entry in &mut list.entries {
            entry.candidate.score = list.normalizers[entry.spectrum].to_raw_score(entry.z_score);
        }
        list.entries.sort_by(|a, b| b.z_score.total_cmp(&a.z_score));
        Ok(())
    }

    /// An element is `None` if its subject was erased after the search.
    fn find_nearest_references<G: AuxiliaryTemplateSource>(
        &self,
        gallery: &G,
        entries: &[&ScoredCandidate],
        probe: &Template,
    ) -> Result<Vec<Option<NearestReference>>, G::Error> {
        let ids: Vec<_> = entries.iter().map(|entry| &*entry.candidate.subject_id).collect();
        let references = if self.is_fusion() {
            gallery.get_auxiliary_templates(&ids)?
        } else {
            ids.iter().map(|id| gallery.get_references(id)).collect()
        };
        let nearest = entries.iter().zip(references).map(|(entry, references)| {
            references
                .into_iter()
                .filter(|(spectrum, _)| *spectrum == entry.spectrum)
                .map(|(_, template)| NearestReference {
                    cosine: probe.compute_score(&template),
                    template,
                })
                .max_by(|a, b| a.cosine.total_cmp(&b.cosine))
        });
        Ok(nearest.collect())
    }

    /// Returns the FE-SR or NNSR score of each of `references`, on the cosine scale.
    fn compute_ensemble_scores(
        &self,
        references: &[Option<NearestReference>],
        probe: &Template,
    ) -> Vec<Option<f32>> {
        let present = references.iter().flatten();
        let mut columns: Vec<_> = present.map(|reference| &reference.template).collect();
        let padding = DEFAULT_SHORTLIST_SIZE.saturating_sub(columns.len());
        columns.extend(self.background_templates.iter().take(padding));
        let calibration = &self.ensemble_calibration;
        let [_, dimension] = calibration.shape;
        let mut sums = sparse_coding::compute_coefficients(probe, &columns, dimension).into_iter();
        let scores = references.iter().map(|reference| {
            let cosine = reference.as_ref()?.cosine;
            let sparse_score = calibration.quantile_map.to_cosine(sums.next()?);
            Some(match self.matcher_kind {
                MatcherKind::FeSr => sparse_score,
                _ => sparse_score.midpoint(cosine),
            })
        });
        scores.collect()
    }

    /// Returns, for each of `scores`, the weighted sum of the networks' and the ensemble's z-scores,
    /// scaled so that its impostor variance equals that of the networks' z-score.
    ///
    /// Ensemble scores shift strongly with the camera, so each is normalized by this probe's scores
    /// against all other `entries` (T-norm), and gets less weight if there are few of them.
    fn fuse_z_scores(
        &self,
        entries: &[&ScoredCandidate],
        nearest: &[Option<NearestReference>],
        scores: &[Option<f32>],
        probe: &FusedTemplate,
        spectrum: Spectrum,
    ) -> Vec<f64> {
        let calibration = &self.ensemble_calibration.calibration;
        let correlations = self.ensemble_calibration.correlation[spectrum];
        let normalizers = BySpectrum::from_fn(|reference| {
            ScoreNormalizer::from_spectrum_pair(
                calibration,
                &ScoreModelParams::ENSEMBLE,
                spectrum,
                reference,
            )
            .with_dispersion(probe.dispersion)
        });
        // Candidates are selected by their network z-score. The residual of the ensemble's z-score
        // after regression on it is free of that selection bias.
        let compute_residual = |entry: &ScoredCandidate, score: f32| {
            let rho = correlations[entry.spectrum];
            let z_score = normalizers[entry.spectrum].to_z_score(score);
            (z_score - rho * entry.z_score) / (1.0 - rho * rho).sqrt()
        };
        let cosine_residual = |index: usize| {
            let reference = nearest[index].as_ref();
            reference.map(|reference| compute_residual(entries[index], reference.cosine))
        };
        let mut totals = BySpectrum::<Moments>::default();
        for (index, entry) in entries.iter().enumerate() {
            totals[entry.spectrum] =
                totals[entry.spectrum].with_sample(cosine_residual(index), 1.0);
        }

        let z_scores = scores.iter().enumerate().map(|(index, score)| {
            let entry = entries[index];
            let Moments { count, sum, sum_of_squares } =
                totals[entry.spectrum].with_sample(cosine_residual(index), -1.0);
            let Some(score) = score.filter(|_| count > 0.0) else {
                return entry.z_score;
            };
            let variance = (sum_of_squares - sum * sum / count) / (count - 1.0).max(1.0);
            let residual = (compute_residual(entry, score) - (sum / count).max(0.0))
                / variance.max(1.0).sqrt();
            let weight = self.ensemble_weight(spectrum, entry.spectrum)
                * (count / FULL_WEIGHT_COHORT_SIZE).min(1.0);
            let rho = correlations[entry.spectrum];
            let network_weight = 1.0 - weight + weight * rho;
            let residual_weight = weight * (1.0 - rho * rho).sqrt();
            (network_weight * entry.z_score + residual_weight * residual)
                / network_weight.hypot(residual_weight)
        });
        z_scores.collect()
    }
}
