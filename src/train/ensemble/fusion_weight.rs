//! Selects the ensemble's weight in score fusion with the networks.

use std::collections::BTreeMap;

use serde::Serialize;

use super::cross_validation::CrossValidation;
use super::training_set::{EnsembleTemplates, TrainingSet};
use crate::decision::{
    Calibration, DEFAULT_SHORTLIST_SIZE, EnsembleCalibration, Reranker, RiskTargets,
    ScoreDistribution, ScoreModel,
};
use crate::eval::metrics::{self, ProbeScores};
use crate::eval::{self, Fold, Protocol};
use crate::types::matcher_kind::MatcherKind;

const CANDIDATE_WEIGHTS: [f64; 6] = [0.1, 0.2, 0.3, 0.45, 0.6, 0.8];
/// A gain must exceed zero by this many standard errors.
const STANDARD_ERROR_MARGIN: f64 = 2.0;
/// Width of the soft acceptance threshold in z-score units, so that all probes near it contribute.
const SIGMOID_TEMPERATURE: f64 = 0.5;

impl TrainingSet<'_> {
    /// Scores a fold as the server would, given the ensemble `templates` of its images.
    pub fn score_fold(
        &self,
        protocol: &Protocol,
        fold: &Fold,
        templates: &EnsembleTemplates,
        reranker: Reranker,
    ) -> Vec<ProbeScores> {
        let features = self.build_matcher_features(reranker.matcher_kind, templates);
        let search_calibration = if reranker.matcher_kind.uses_network_templates() {
            self.calibration.clone()
        } else {
            reranker.ensemble_calibration.calibration.clone()
        };
        let mut model = ScoreModel::new(search_calibration, reranker.matcher_kind);
        model.reranker = reranker.matcher_kind.uses_reranking().then_some(reranker);
        eval::score_fold(protocol, fold, &features, Some(&model), self.trainer.base.worker_count)
    }
}

/// One matcher's results on the held-out subjects. Rates are in `[0, 1]`.
#[derive(Clone, Debug, Serialize)]
pub struct WeightTrial {
    pub matcher: String,
    /// The ensemble's weight in the fused score.
    pub weight: f64,
    /// Rank-1 of the NIR probes within their fold.
    pub rank_1: f64,
    /// TAR at 1% FMR, if there are enough pairs.
    pub verified: Option<f64>,
}

impl WeightTrial {
    fn new(matcher: MatcherKind, weight: f64, rows: &[ProbeScores]) -> Self {
        let rank_1_count = rows.iter().filter(|row| row.compute_rank() == Some(1)).count();
        Self {
            matcher: matcher.to_string(),
            weight,
            rank_1: rank_1_count as f64 / rows.len().max(1) as f64,
            verified: metrics::build_verification_roc(rows).compute_tar(0.01),
        }
    }
}

impl CrossValidation<'_> {
    /// Returns the weight with the highest lower confidence bound on the gain in Verify accepts,
    /// among those that reduce neither rank-1 nor TAR at 1% FMR, or zero if none gains. Also
    /// returns all trials.
    pub fn select_fusion_weight(
        &self,
        training_set: &TrainingSet,
        calibration: &EnsembleCalibration,
    ) -> (f64, Vec<WeightTrial>) {
        tracing::info!("selecting the fusion weight");
        let run_trial = |matcher, weight| {
            let rows =
                self.folds.iter().zip(&self.protocol.folds).flat_map(|(validation_fold, fold)| {
                    let reranker = Reranker {
                        matcher_kind: matcher,
                        weight,
                        ensemble_calibration: EnsembleCalibration {
                            shape: validation_fold.shape,
                            ..calibration.clone()
                        },
                        background_templates: validation_fold.background_templates.clone(),
                        shortlist_size: DEFAULT_SHORTLIST_SIZE,
                    };
                    training_set.score_fold(
                        &self.protocol,
                        fold,
                        &validation_fold.templates,
                        reranker,
                    )
                });
            let rows: Vec<_> = rows.collect();
            (
                WeightTrial::new(matcher, weight, &rows),
                compute_soft_accept_rates(training_set.calibration, &rows),
            )
        };
        let (baseline, before) = run_trial(MatcherKind::Networks, 0.0);
        let (mut best, mut trials) = ((0.0, 0.0), vec![baseline.clone()]);
        for weight in CANDIDATE_WEIGHTS {
            let (trial, after) = run_trial(MatcherKind::Fused, weight);
            let gains =
                after.iter().zip(&before).map(|(after, before)| after - before).collect::<Vec<_>>();
            let ScoreDistribution { mean, std_dev } = ScoreDistribution::from_samples(&gains);
            let lower_bound = mean - STANDARD_ERROR_MARGIN * std_dev / (gains.len() as f64).sqrt();
            if lower_bound > best.0
                && trial.rank_1 >= baseline.rank_1
                && trial.verified >= baseline.verified
            {
                best = (lower_bound, weight);
            }
            trials.push(trial);
        }
        trials.push(run_trial(MatcherKind::Nnsr, 1.0).0);
        (best.1, trials)
    }
}

/// Returns each subject's smoothed true accept rate at Verify's default risk.
fn compute_soft_accept_rates(calibration: &Calibration, rows: &[ProbeScores]) -> Vec<f64> {
    let impostors = calibration.impostors.nir.visible.scores;
    let threshold_z = calibration.tail.z_score_at(RiskTargets::default().verify);
    let mut subjects = BTreeMap::<_, (f64, f64)>::new();
    for (subject, mated_score) in rows.iter().filter_map(|row| Some((row.subject, row.mated?))) {
        let margin = impostors.to_z_score(ScoreDistribution::fisher_z(mated_score)) - threshold_z;
        let (accepted, frames) = subjects.entry(subject).or_default();
        *accepted += 1.0 / (1.0 + (-margin / SIGMOID_TEMPERATURE).exp());
        *frames += 1.0;
    }
    subjects.values().map(|(accepted, frames)| accepted / frames).collect()
}
