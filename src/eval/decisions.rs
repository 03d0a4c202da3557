//! Evaluates the server's Identify and Verify decisions on the probes of a fold.

use std::collections::{BTreeMap, BTreeSet};

use super::leave_one_out::{LeaveOneOutGallery, ProbeGallery};
use super::metrics::{ProbeScores, RateCounter, SubjectNumber};
use super::prepared_fold::{self, FoldProbe, PreparedFold, SubjectNumbering};
use super::report::{FoldMetrics, MetricName};
use crate::decision::ReferenceSource;
use crate::decision::{
    CohortStatistics, Decision, InMemoryReferences, Matcher, Probe, RiskTargets, ScoreModel,
};
use crate::types::template::Candidate;
use crate::util::parallel;

/// Maximum number of multi-frame probes per subject.
const MAX_FRAME_SETS_PER_SUBJECT: usize = 200;

/// Runs the matcher against a fold's gallery, which may include distractors.
pub(super) struct DecisionEvaluator<'a> {
    fold: &'a PreparedFold<'a>,
    gallery: &'a InMemoryReferences,
    model: &'a ScoreModel,
    matcher: Matcher<'a>,
    reference_count: u64,
    worker_count: usize,
}

/// The outcome of one probe at one risk target.
struct ProbeOutcome {
    /// `None` if the subject is not enrolled.
    mated: Option<MatchOutcome>,
    /// Whether the probe matched anyone with its own subject excluded from the gallery.
    is_false_positive: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum MatchOutcome {
    Correct,
    WrongSubject,
    NoMatch,
}

impl<'a> DecisionEvaluator<'a> {
    pub fn new(
        prepared: &'a PreparedFold,
        gallery: &'a InMemoryReferences,
        model: &'a ScoreModel,
        worker_count: usize,
    ) -> Self {
        Self {
            matcher: Matcher::new(model, &CohortStatistics::from_references(gallery, model)),
            reference_count: gallery.reference_count(),
            fold: prepared,
            gallery,
            model,
            worker_count,
        }
    }

    /// Returns Identify's top `count` candidates for one frame.
    pub fn search_candidates(&self, fold_probe: &FoldProbe, count: usize) -> Vec<Candidate> {
        let leave_one_out =
            LeaveOneOutGallery::new(self.gallery, self.reference_count, &fold_probe.sample.subject);
        let gallery = leave_one_out.with_mated_references(prepared_fold::collect_references(
            self.fold.features,
            &fold_probe.mated_references,
        ));
        let probe = Probe::new(self.fold.features.observation(fold_probe.sample));
        let Ok(result) = self.matcher.identify(&gallery, &probe, RiskTargets::default(), count);
        result.candidates
    }

    /// Scores a probe with a reranking matcher, whose scores depend on the rest of the gallery.
    pub fn score_probe(&self, fold_probe: &FoldProbe, subjects: &SubjectNumbering) -> ProbeScores {
        let mut row = ProbeScores {
            subject: fold_probe.subject,
            mated: (!fold_probe.mated_references.is_empty()).then_some(f32::NEG_INFINITY),
            non_mated: Vec::new(),
        };
        for candidate in self.search_candidates(fold_probe, usize::MAX) {
            match subjects.get_number(&candidate.subject_id) {
                subject if subject == row.subject => row.mated = Some(candidate.score),
                subject => row.non_mated.push((subject, candidate.score)),
            }
        }
        row.non_mated.sort_by_key(|other| other.0);
        row
    }

    /// Adds Identify's rates for probes of `frames` frames to the metrics of each of the `risks`.
    pub fn evaluate_identification(
        &self,
        frames: usize,
        seed: u64,
        risks: &[RiskTargets],
        metrics_by_risk: &mut [FoldMetrics],
    ) {
        let frame_sets = sample_frame_sets(&self.fold.probes, frames, seed);
        let outcomes = parallel::map(&frame_sets, self.worker_count, |frame_set| {
            self.compute_outcomes(frame_set, risks)
        });
        for (index, fold_metrics) in metrics_by_risk.iter_mut().enumerate() {
            let [mut correct, mut wrong, mut leave_one_out, mut non_mated]: [RateCounter; 4] =
                Default::default();
            for (frame_set, outcomes) in frame_sets.iter().zip(&outcomes) {
                let Some(outcome) = outcomes.get(index) else {
                    continue;
                };
                let subject = frame_set[0].subject;
                if let Some(mated) = outcome.mated {
                    correct.add(subject, (mated == MatchOutcome::Correct).into(), 1);
                    wrong.add(subject, (mated == MatchOutcome::WrongSubject).into(), 1);
                    leave_one_out.add(subject, outcome.is_false_positive.into(), 1);
                } else {
                    non_mated.add(subject, outcome.is_false_positive.into(), 1);
                }
            }
            for (name, counter) in [
                (MetricName::new("right_match", "Identify: correct match (TPIR)"), correct),
                (MetricName::new("wrong_person", "Identify: wrong subject"), wrong),
                (MetricName::new("left_out_named", "Identify: leave-one-out FPIR"), leave_one_out),
                (MetricName::new("strangers_named", "Identify: FPIR"), non_mated),
            ] {
                fold_metrics
                    .add(name, if frames > 1 { counter.normalize_by_subject() } else { counter });
            }
        }
    }

    /// Returns one outcome per risk target, or none if every mated reference is from the same
    /// capture as one of the `frames`.
    fn compute_outcomes(&self, frames: &[&FoldProbe], risks: &[RiskTargets]) -> Vec<ProbeOutcome> {
        let (features, subject_id) = (self.fold.features, &frames[0].sample.subject);
        let mut mated = frames[0].mated_references.clone();
        mated.retain(|reference| {
            frames.iter().all(|frame| frame.mated_references.contains(reference))
        });
        if mated.is_empty() && !frames[0].mated_references.is_empty() {
            return Vec::new();
        }
        let mated = prepared_fold::collect_references(features, &mated);
        let leave_one_out = LeaveOneOutGallery::new(self.gallery, self.reference_count, subject_id);
        let with_subject = (!mated.is_empty()).then(|| leave_one_out.with_mated_references(mated));
        let without_subject = leave_one_out.with_mated_references(Vec::new());
        let probe =
            Probe::new(frames.iter().filter_map(|frame| features.observation(frame.sample)));
        let outcome = |&risks: &RiskTargets| {
            let identify_probe = |gallery: &ProbeGallery| {
                let Ok(result) = self.matcher.identify(gallery, &probe, risks, 0);
                match result.decision {
                    Decision::Match(top) if top.subject_id == *subject_id => MatchOutcome::Correct,
                    Decision::Match(_) => MatchOutcome::WrongSubject,
                    _ => MatchOutcome::NoMatch,
                }
            };
            ProbeOutcome {
                mated: with_subject.as_ref().map(identify_probe),
                is_false_positive: identify_probe(&without_subject) != MatchOutcome::NoMatch,
            }
        };
        risks.iter().map(outcome).collect()
    }

    /// Counts Verify's accepts for single frames, as `[mated, non-mated]`.
    pub fn evaluate_verification(
        &self,
        rows: &[ProbeScores],
        subjects: &SubjectNumbering,
        risk: f64,
    ) -> [RateCounter; 2] {
        // The threshold for one visible reference is the lowest, so pairs below it skip the
        // matcher.
        let visible_scores = self.model.calibration.impostors.visible.visible.scores;
        // Reranking rescores a claim, so its floor is much lower and applies to either score.
        let is_reranked = self.model.reranker.is_some();
        let z_score =
            self.model.calibration.tail.z_score_at(risk) * if is_reranked { 0.4 } else { 1.0 };
        let floor = visible_scores.value_at(z_score).tanh() as f32;
        let [mut true_accepts, mut false_matches]: [RateCounter; 2] = Default::default();
        for (fold_probe, row) in self.fold.probes.iter().zip(rows) {
            let (probe, subject_id) =
                (self.fold.features.observation(fold_probe.sample), &fold_probe.sample.subject);
            let (probe, leave_one_out) = (
                Probe::new(probe),
                LeaveOneOutGallery::new(self.gallery, self.reference_count, subject_id),
            );
            let accepts = |gallery: &ProbeGallery, id| {
                let Ok(result) = self.matcher.verify_in_gallery(gallery, id, &probe, risk);
                matches!(result.decision, Decision::Match(_))
            };
            let with_subject = leave_one_out.with_mated_references(
                prepared_fold::collect_references(self.fold.features, &fold_probe.mated_references),
            );
            if !with_subject.get_references(subject_id).is_empty() {
                true_accepts.add(row.subject, accepts(&with_subject, subject_id).into(), 1);
            }
            let (without_subject, search_scores) = (
                leave_one_out.with_mated_references(Vec::new()),
                is_reranked.then(|| self.fold.score_probe(fold_probe)),
            );
            let is_false_match = |&(index, &(other, score)): &(usize, &(SubjectNumber, f32))| {
                let score =
                    search_scores.as_ref().map_or(score, |row| row.non_mated[index].1.max(score));
                score >= floor && accepts(&without_subject, subjects.0[other as usize])
            };
            let false_match_count = row.non_mated.iter().enumerate().filter(is_false_match).count();
            false_matches.add(row.subject, false_match_count, row.non_mated.len());
        }
        [true_accepts, false_matches]
    }
}

/// Adds the counters from [`DecisionEvaluator::evaluate_verification`].
pub(super) fn add_verification_decisions(
    fold_metrics: &mut FoldMetrics,
    [true_accepts, false_matches]: [RateCounter; 2],
) {
    fold_metrics
        .add(MetricName::new("verify_accepted", "Verify: true accept rate (TAR)"), true_accepts);
    fold_metrics.add(
        MetricName::new("verify_false_match", "Verify: false match rate (FMR)"),
        false_matches,
    );
}

/// Returns each subject's combinations of `size` frames, or a seeded sample if there are too many.
fn sample_frame_sets<'t, 'a>(
    fold_probes: &'t [FoldProbe<'a>],
    size: usize,
    seed: u64,
) -> Vec<Vec<&'t FoldProbe<'a>>> {
    if size == 1 {
        return fold_probes.iter().map(|fold_probe| vec![fold_probe]).collect();
    }
    let mut subjects = BTreeMap::<_, Vec<_>>::new();
    for fold_probe in fold_probes {
        subjects.entry(fold_probe.subject).or_default().push(fold_probe);
    }
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut frame_sets = Vec::new();
    for frames in subjects.values().filter(|frames| frames.len() >= size) {
        let binomial_factors =
            (0..size).map(|index| (frames.len() - index) as f64 / (index + 1) as f64);
        let set_count =
            MAX_FRAME_SETS_PER_SUBJECT.min(binomial_factors.product::<f64>().round() as usize);
        let mut order: Vec<_> = (0..frames.len()).collect();
        let mut combinations = BTreeSet::new();
        while combinations.len() < set_count {
            rng.shuffle(&mut order);
            combinations.insert(order[..size].iter().copied().collect::<BTreeSet<_>>());
        }
        let frame_set = |combination: BTreeSet<usize>| {
            combination.into_iter().map(|index| frames[index]).collect()
        };
        frame_sets.extend(combinations.into_iter().map(frame_set));
    }
    frame_sets
}
