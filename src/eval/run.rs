//! Runs a protocol: extracts features, scores each fold and aggregates the metrics.

use super::decisions::{DecisionEvaluator, add_verification_decisions};
use super::metrics::{self, Bootstrap, ProbeScores, RateEstimate};
use super::prepared_fold::{FoldProbe, PreparedFold, SubjectNumbering};
use super::protocol::{Fold, Protocol};
use super::report::{
    DecisionMetrics, DistractorResult, EvaluationReport, FoldMetrics, FoldSize, MetricName,
};
use super::samples::{self, Sample};
use super::{DatasetExtractor, Error, ExtractedFeatures, ScoreFile};
use crate::decision::{InMemoryReferences, Reference, RiskTargets, ScoreModel};
use crate::util::parallel;

const REPORTED_RANKS: [usize; 3] = [1, 5, 10];

#[derive(Clone, Debug)]
pub struct EvaluationOptions {
    /// The risk targets at which decisions are evaluated.
    pub risks: Vec<RiskTargets>,
    /// The frames per probe at which decisions are evaluated.
    pub frame_counts: Vec<usize>,
    /// Additional gallery subjects. Only the first image of each is used.
    pub distractors: Vec<Sample>,
    /// Seeds the distractor order, the frame sets and the bootstrap.
    pub seed: u64,
}

impl Default for EvaluationOptions {
    fn default() -> Self {
        Self {
            risks: vec![RiskTargets::default()],
            frame_counts: vec![1],
            distractors: Vec::new(),
            seed: 0,
        }
    }
}

/// Evaluates the bundle of `extractor`, writing each score to `scores` if given.
pub fn evaluate_protocol(
    extractor: &DatasetExtractor,
    protocol: &Protocol,
    options: &EvaluationOptions,
    mut scores: Option<&mut ScoreFile>,
) -> Result<EvaluationReport, Error> {
    let references = || protocol.folds.iter().flat_map(|fold| &fold.gallery);
    let probes = || protocol.folds.iter().flat_map(|fold| &fold.probes);
    let subjects = SubjectNumbering::from_samples(references().chain(probes()));
    let candidates =
        samples::group_by_subject(&options.distractors).into_values().map(|group| group[0]);
    let (duplicates, mut distractors): (Vec<_>, Vec<_>) =
        candidates.partition(|sample| subjects.contains(&sample.subject));
    fastrand::Rng::with_seed(options.seed).shuffle(&mut distractors);

    let pipeline = extractor.build_pipeline()?;
    let features = extractor.extract_features(
        &pipeline,
        references().chain(distractors.iter().copied()),
        probes(),
    )?;
    let to_distractor =
        |sample: &&'_ Sample| Some((sample.subject.clone(), features.reference(sample)?.clone()));
    let mut accumulator = MetricAccumulator::new(
        extractor,
        options,
        &subjects,
        distractors.iter().filter_map(to_distractor).collect(),
    );
    let mut report =
        EvaluationReport::new(extractor, &pipeline, &protocol.description, options.seed);
    for (number, fold) in (1..).zip(&protocol.folds) {
        let prepared = PreparedFold::new(fold, protocol.has_paired_filenames, &features, &subjects);
        if prepared.probes.is_empty() {
            let message = "no probe is left to score, because an image is never compared with its \
                           own capture; use probes that differ from the references";
            return Err(Error::Data(message.into()));
        }
        let rows = score_prepared_fold(
            &prepared,
            &subjects,
            extractor.score_model,
            extractor.worker_count,
        );
        if let Some(file) = scores.as_deref_mut() {
            for (fold_probe, row) in prepared.probes.iter().zip(&rows) {
                let mated = row.mated.map(|score| (row.subject, score));
                for (subject, score) in mated.into_iter().chain(row.non_mated.iter().copied()) {
                    file.write_score(
                        number,
                        fold_probe.sample,
                        subjects.0[subject as usize],
                        score,
                    )?;
                }
            }
        }
        accumulator.add_ranking_metrics(&prepared, &rows);
        accumulator.add_failure_metrics(fold, &prepared, &features);
        accumulator.add_decision_metrics(&prepared, &rows);
        report.folds.push(prepared.size);
    }

    report.failures = features.failures().to_vec();
    report.notes.extend(format_notes(&report.folds, duplicates.len()));
    accumulator.fill_report(&mut report);
    Ok(report)
}

/// Scores one `fold` from extracted features. Subject numbers are stable across folds. Only a
/// reranking matcher needs `model`.
pub fn score_fold(
    protocol: &Protocol,
    fold: &Fold,
    features: &ExtractedFeatures,
    model: Option<&ScoreModel>,
    worker_count: usize,
) -> Vec<ProbeScores> {
    let folds = protocol.folds.iter();
    let subjects = SubjectNumbering::from_samples(
        folds.flat_map(|fold| fold.gallery.iter().chain(&fold.probes)),
    );
    let prepared = PreparedFold::new(fold, protocol.has_paired_filenames, features, &subjects);
    score_prepared_fold(&prepared, &subjects, model, worker_count)
}

fn score_prepared_fold(
    prepared: &PreparedFold,
    subjects: &SubjectNumbering,
    model: Option<&ScoreModel>,
    worker_count: usize,
) -> Vec<ProbeScores> {
    let reranker = model.filter(|model| model.reranker.is_some());
    let evaluator = reranker
        .map(|model| DecisionEvaluator::new(prepared, &prepared.gallery, model, worker_count));
    parallel::map(&prepared.probes, worker_count, |fold_probe| match &evaluator {
        Some(evaluator) => evaluator.score_probe(fold_probe, subjects),
        None => prepared.score_probe(fold_probe),
    })
}

fn format_notes(
    folds: &[FoldSize],
    duplicate_distractor_count: usize,
) -> impl Iterator<Item = String> {
    let total = |select: fn(&FoldSize) -> usize| folds.iter().map(select).sum::<usize>();
    let counts = [
        (
            "Subjects that failed to enroll, whose probes count as misses in ranks and \
             verification and as non-mated in decisions",
            total(|size| size.subject_count - size.enrolled_count),
        ),
        (
            "Non-mated probes, whose subject is not in the gallery",
            total(|size| size.non_mated_probe_count),
        ),
        (
            "Probes skipped because all mated references are from the same capture",
            total(|size| size.same_capture_count),
        ),
        ("Distractors skipped because a test subject has the same id", duplicate_distractor_count),
    ];
    let nonzero = counts.into_iter().filter(|(_, count)| *count > 0);
    nonzero.map(|(label, count)| format!("{label}: {count} in total."))
}

/// Accumulates metrics fold by fold.
struct MetricAccumulator<'a> {
    extractor: &'a DatasetExtractor<'a>,
    options: &'a EvaluationOptions,
    subjects: &'a SubjectNumbering<'a>,
    distractors: Vec<(String, Reference)>,
    metrics: FoldMetrics,
    cmcs: Vec<Vec<f64>>,
    rocs: Vec<Vec<[f64; 2]>>,
    /// Per-fold rank-1 for each distractor count.
    rank_1_by_distractor_count: Vec<(usize, Vec<RateEstimate>)>,
    /// The distractor count, the frame count, and the metrics for each risk target.
    decisions: Vec<(usize, usize, Vec<FoldMetrics>)>,
}

impl<'a> MetricAccumulator<'a> {
    fn new(
        extractor: &'a DatasetExtractor,
        options: &'a EvaluationOptions,
        subjects: &'a SubjectNumbering,
        distractors: Vec<(String, Reference)>,
    ) -> Self {
        let total_count = distractors.len();
        let round_counts = (1..9).flat_map(|power| [1, 3].map(|digit| digit * 10usize.pow(power)));
        let steps = [0]
            .into_iter()
            .chain(round_counts.take_while(|&step| step < total_count))
            .chain([total_count]);
        let mut decisions = Vec::new();
        for added in [0].into_iter().chain((total_count > 0).then_some(total_count)) {
            let metrics_by_risk = || options.risks.iter().map(|_| FoldMetrics::default()).collect();
            decisions.extend(
                options.frame_counts.iter().map(|&frames| (added, frames, metrics_by_risk())),
            );
        }
        Self {
            rank_1_by_distractor_count: steps
                .filter(|_| total_count > 0)
                .map(|step| (step, Vec::new()))
                .collect(),
            metrics: FoldMetrics::default(),
            cmcs: Vec::new(),
            rocs: Vec::new(),
            extractor,
            options,
            subjects,
            distractors,
            decisions,
        }
    }

    /// Adds the metrics that do not depend on a calibration.
    fn add_ranking_metrics(&mut self, prepared: &PreparedFold, rows: &[ProbeScores]) {
        let scored = prepared.probes.iter().zip(rows);
        let mated: Vec<_> = scored.filter(|(_, row)| row.mated.is_some()).collect();
        let ranks: Vec<_> = mated.iter().map(|(_, row)| row.compute_rank()).collect();
        let subjects = || mated.iter().map(|(_, row)| row.subject);
        for limit in REPORTED_RANKS {
            let is_within_rank = ranks.iter().map(|rank| rank.is_some_and(|rank| rank <= limit));
            let name = MetricName::new(format!("rank_{limit}"), format!("Rank-{limit}"));
            self.metrics.add(name, RateEstimate::from_events(subjects().zip(is_within_rank)));
        }
        self.cmcs.push(metrics::compute_cmc(
            &ranks,
            prepared.size.subject_count * usize::from(!ranks.is_empty()),
        ));
        self.rocs.push(self.metrics.add_verification(&metrics::build_verification_roc(rows)));
        let [identified] = metrics::build_identification_roc(rows).estimate_tars([0.01]);
        let name = MetricName::new("identified_at_0.01", "TPIR at 1% FPIR");
        self.metrics.add(name, identified);
        self.add_distractor_metrics(prepared, &mated);
    }

    /// Adds rank-1 of the mated probes at each distractor count.
    fn add_distractor_metrics(
        &mut self,
        prepared: &PreparedFold,
        mated: &[(&FoldProbe, &ProbeScores)],
    ) {
        let subjects = || mated.iter().map(|(_, row)| row.subject);
        if let Some(model) = self.extractor.reranking_model() {
            let worker_count = self.extractor.worker_count;
            for (added, folds) in &mut self.rank_1_by_distractor_count {
                let gallery = build_gallery_with_distractors(prepared, &self.distractors[..*added]);
                let evaluator = DecisionEvaluator::new(prepared, &gallery, model, worker_count);
                let is_rank_1 = parallel::map(mated, worker_count, |(fold_probe, _)| {
                    let best = evaluator.search_candidates(fold_probe, 1).pop();
                    best.is_some_and(|best| best.subject_id == fold_probe.sample.subject)
                });
                folds.push(RateEstimate::from_events(subjects().zip(is_rank_1)));
            }
            return;
        }
        // For each probe, the number of leading distractors that score below its mated subject.
        let outscored_counts =
            parallel::map(mated, self.extractor.worker_count, |(fold_probe, row)| {
                let mated_score = row.mated.filter(|_| row.compute_rank() == Some(1))?;
                let probe = &prepared.features.probe_embedding(fold_probe.sample)?.template;
                let scores =
                    self.distractors.iter().map(|(_, reference)| probe.compute_score(&reference.1));
                Some(scores.take_while(|&score| score < mated_score).count())
            });
        for (added, folds) in &mut self.rank_1_by_distractor_count {
            let is_rank_1 =
                outscored_counts.iter().map(|count| count.is_some_and(|count| count >= *added));
            folds.push(RateEstimate::from_events(subjects().zip(is_rank_1)));
        }
    }

    fn add_failure_metrics(
        &mut self,
        fold: &Fold,
        prepared: &PreparedFold,
        features: &ExtractedFeatures,
    ) {
        let enroll_failures = |sample: &Sample| {
            (self.subjects.get_number(&sample.subject), features.reference(sample).is_none())
        };
        let acquire_failures = prepared
            .probes
            .iter()
            .map(|probe| (probe.subject, features.probe_embedding(probe.sample).is_none()));
        let enroll_failures = RateEstimate::from_events(fold.gallery.iter().map(enroll_failures));
        self.metrics.add_failures(enroll_failures, RateEstimate::from_events(acquire_failures));
    }

    fn add_decision_metrics(&mut self, prepared: &PreparedFold, rows: &[ProbeScores]) {
        let Some(model) = self.extractor.decision_model() else {
            return;
        };
        for (added, frames, metrics_by_risk) in &mut self.decisions {
            let gallery = build_gallery_with_distractors(prepared, &self.distractors[..*added]);
            let evaluator =
                DecisionEvaluator::new(prepared, &gallery, model, self.extractor.worker_count);
            evaluator.evaluate_identification(
                *frames,
                self.options.seed,
                &self.options.risks,
                metrics_by_risk,
            );
            if (*added, *frames) == (0, 1) {
                for (risks, fold_metrics) in self.options.risks.iter().zip(metrics_by_risk) {
                    add_verification_decisions(
                        fold_metrics,
                        evaluator.evaluate_verification(rows, self.subjects, risks.verify),
                    );
                }
            }
        }
    }

    fn fill_report(self, report: &mut EvaluationReport) {
        let bootstrap = Bootstrap::new(self.subjects.0.len(), self.options.seed);
        report.metrics = self.metrics.summarize(&bootstrap);
        report.cmc = metrics::compute_mean_cmc(&self.cmcs);
        report.roc = metrics::compute_mean_roc(&self.rocs);
        for (distractors, folds) in self.rank_1_by_distractor_count {
            let to_result = |rank_1| DistractorResult { distractors, rank_1 };
            report.distractors.extend(bootstrap.summarize(&folds).map(to_result));
        }
        for (distractors, frames, metrics_by_risk) in self.decisions {
            for (risks, fold_metrics) in self.options.risks.iter().zip(metrics_by_risk) {
                let summaries = fold_metrics.summarize(&bootstrap);
                if !summaries.0.is_empty() {
                    report.decisions.push(DecisionMetrics {
                        frames,
                        distractors,
                        identify_risk: Some(risks.identify),
                        verify_risk: risks.verify,
                        metrics: summaries,
                    });
                } else if self.extractor.decision_model().is_some() {
                    let note = format!(
                        "No decisions are reported for {frames} frames: no subject has that many."
                    );
                    report.notes.push(note);
                }
            }
        }
        report.notes.dedup();
    }
}

/// Returns the fold's gallery with `distractors` added.
fn build_gallery_with_distractors(
    prepared: &PreparedFold,
    distractors: &[(String, Reference)],
) -> InMemoryReferences {
    let mut gallery = prepared.gallery.clone();
    let added = distractors.iter().cloned();
    gallery.0.extend(added.map(|(name, reference)| (name, vec![reference])));
    gallery
}
