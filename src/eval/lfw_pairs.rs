//! The LFW `pairs.txt` protocol: folds of mated and non-mated pairs.

use std::path::Path;

use super::decisions::add_verification_decisions;
use super::metrics::{Bootstrap, Comparison, RateCounter, RateEstimate, Roc};
use super::prepared_fold::{self, SubjectNumbering};
use super::report::{DecisionMetrics, EvaluationReport, FoldMetrics, FoldSize, MetricName};
use super::samples::{self, ListLine, Sample};
use super::{DatasetExtractor, Error, EvaluationOptions, ExtractedFeatures, ScoreFile};
use crate::decision::{CohortStatistics, Decision, MatchResult, Matcher, Probe, RiskTargets};

/// `[reference, probe]`.
pub type SamplePair = [Sample; 2];

/// The folds of a pairs file.
#[derive(Clone, Debug)]
pub struct LfwPairs(pub Vec<Vec<SamplePair>>);

impl LfwPairs {
    /// Reads `file`, whose images are `images/NAME/NAME_0001.jpg`.
    pub fn read(file: &Path, images: &Path) -> Result<Self, Error> {
        let lines = samples::read_lines(file)?;
        let (header, lines) = (&lines[0], &lines[1..]);
        let counts: Option<Vec<u32>> =
            split_cells(header).iter().map(|cell| cell.parse().ok()).collect();
        let (folds, pair_count) = match counts.as_deref() {
            Some(&[pair_count @ 1..=u32::MAX]) => (1, 2 * u64::from(pair_count)),
            Some(&[folds @ 1..=u32::MAX, pair_count @ 1..=u32::MAX]) => {
                (folds, 2 * u64::from(pair_count))
            }
            _ => {
                return Err(
                    header.to_error("expected the fold count and the pair count, as in 10 300")
                );
            }
        };
        let expected_count = u128::from(folds) * u128::from(pair_count);
        if lines.len() as u128 != expected_count {
            let message =
                format!("the header declares {expected_count} pairs, but {} follow", lines.len());
            return Err(header.to_error(&message));
        }
        let fold = |lines: &[ListLine]| lines.iter().map(|line| parse_pair(line, images)).collect();
        let folds: Result<_, Error> = lines.chunks(pair_count as usize).map(fold).collect();
        folds.map(Self)
    }

    /// Evaluates the bundle at the first risk target of `options`, writing each score to `scores`.
    pub fn evaluate(
        &self,
        extractor: &DatasetExtractor,
        options: &EvaluationOptions,
        scores: Option<&mut ScoreFile>,
    ) -> Result<EvaluationReport, Error> {
        let all_pairs = || self.0.iter().flatten();
        let pipeline = extractor.build_pipeline()?;
        let features = extractor.extract_features(
            &pipeline,
            all_pairs().map(|pair| &pair[0]),
            all_pairs().map(|pair| &pair[1]),
        )?;
        let subjects = SubjectNumbering::from_samples(all_pairs().flatten());
        let reranker = extractor.reranking_model();
        let reranker = reranker.map(|model| Matcher::new(model, &CohortStatistics::default()));
        let score = |pair @ [reference, probe]: &SamplePair| match &reranker {
            Some(matcher) => Some(
                verify_pair(matcher, &features, pair, RiskTargets::default().verify)
                    .top_score?
                    .score,
            ),
            None => Some(
                features
                    .probe_embedding(probe)?
                    .template
                    .compute_score(&features.reference(reference)?.1),
            ),
        };
        let comparison = |pair @ [reference, probe]: &SamplePair| Comparison {
            score: score(pair).unwrap_or(f32::NEG_INFINITY),
            subjects: [probe, reference].map(|sample| subjects.get_number(&sample.subject)),
        };
        let folds: Vec<Vec<_>> =
            self.0.iter().map(|fold| fold.iter().map(comparison).collect()).collect();
        if let Some(file) = scores {
            for (number, fold) in (1..).zip(&self.0) {
                for pair in fold {
                    file.write_score(number, &pair[1], &pair[0].subject, comparison(pair).score)?;
                }
            }
        }

        let mut report =
            EvaluationReport::new(extractor, &pipeline, "pairs, as in LFW", options.seed);
        let mut fold_metrics = FoldMetrics::default();
        for (index, fold) in folds.iter().enumerate().filter(|_| folds.len() > 1) {
            let others = [&folds[..index], &folds[index + 1..]].concat().concat();
            let threshold = find_best_threshold(others);
            let is_correct = |comparison: &Comparison| {
                (comparison.subjects[0], (comparison.score > threshold) == is_genuine(comparison))
            };
            let name = MetricName::new("accuracy", "Accuracy, at the other folds' best threshold");
            fold_metrics.add(name, RateEstimate::from_events(fold.iter().map(is_correct)));
        }
        // Pool the folds: one fold's 300 impostor pairs cannot resolve an FMR of 0.1%.
        let (genuine, mut impostors): (_, Vec<_>) =
            folds.concat().into_iter().partition(is_genuine);
        impostors.retain(|comparison: &Comparison| comparison.score.is_finite());
        report.roc = fold_metrics.add_verification(&Roc::new(genuine, impostors));
        let get_number = |sample: &Sample| subjects.get_number(&sample.subject);
        fold_metrics.add_failures(
            RateEstimate::from_events(all_pairs().map(|[reference, _]| {
                (get_number(reference), features.reference(reference).is_none())
            })),
            RateEstimate::from_events(
                all_pairs().map(|[_, probe]| {
                    (get_number(probe), features.probe_embedding(probe).is_none())
                }),
            ),
        );

        let bootstrap = Bootstrap::new(subjects.0.len(), options.seed);
        report.metrics = fold_metrics.summarize(&bootstrap);
        if let Some((model, risks)) = extractor.decision_model().zip(options.risks.first()) {
            let matcher = Matcher::new(model, &CohortStatistics::default());
            let mut fold_metrics = FoldMetrics::default();
            add_verification_decisions(
                &mut fold_metrics,
                self.evaluate_verification(&matcher, &features, &subjects, risks.verify),
            );
            report.decisions.push(DecisionMetrics {
                frames: 1,
                distractors: 0,
                identify_risk: None,
                verify_risk: risks.verify,
                metrics: fold_metrics.summarize(&bootstrap),
            });
        }
        report.folds = self.0.iter().map(|fold| compute_fold_size(fold, &features)).collect();
        report.failures = features.failures().to_vec();
        report.notes.push(
            "The first image of a pair is the reference and the second is the probe. A pair is \
             rejected if either image fails. All rates except accuracy pool the folds."
                .into(),
        );
        Ok(report)
    }

    fn evaluate_verification(
        &self,
        matcher: &Matcher,
        features: &ExtractedFeatures,
        subjects: &SubjectNumbering,
        risk: f64,
    ) -> [RateCounter; 2] {
        let mut counters: [RateCounter; 2] = Default::default();
        for pair @ [reference, probe] in self.0.iter().flatten() {
            let is_impostor = reference.subject != probe.subject;
            if features.reference(reference).is_some()
                && (!is_impostor || features.probe_embedding(probe).is_some())
            {
                let decision = verify_pair(matcher, features, pair, risk).decision;
                let accepted = matches!(decision, Decision::Match(_));
                counters[usize::from(is_impostor)].add(
                    subjects.get_number(&probe.subject),
                    accepted.into(),
                    1,
                );
            }
        }
        counters
    }
}

/// Runs Verify on the probe with only the reference enrolled.
fn verify_pair(
    matcher: &Matcher,
    features: &ExtractedFeatures,
    [reference, probe]: &SamplePair,
    risk: f64,
) -> MatchResult {
    let probe = Probe::new(features.observation(probe));
    matcher.verify("", prepared_fold::collect_references(features, &[reference]), &probe, risk)
}

fn split_cells<'l>(line: &'l ListLine) -> Vec<&'l str> {
    let parts = line.text.split(|c: char| c.is_whitespace() || ",;\"".contains(c));
    parts.filter(|cell| !cell.is_empty()).collect()
}

fn parse_pair(line: &ListLine, images: &Path) -> Result<SamplePair, Error> {
    let syntax_error = || line.to_error("expected NAME NUMBER NUMBER, or NAME NUMBER NAME NUMBER");
    let sample = |name: &str, number: &str| {
        let number: u32 = number.parse().map_err(|_| syntax_error())?;
        let path = images.join(name).join(format!("{name}_{number:04}.jpg"));
        if !path.is_file() {
            return Err(
                line.to_error(&format!("{} does not exist; check --images", path.display()))
            );
        }
        Ok(Sample { subject: name.into(), path, spectrum: None })
    };
    match split_cells(line)[..] {
        [name, a, b] => Ok([sample(name, a)?, sample(name, b)?]),
        [name, a, other_name, b] => Ok([sample(name, a)?, sample(other_name, b)?]),
        _ => Err(syntax_error()),
    }
}

fn is_genuine(comparison: &Comparison) -> bool {
    comparison.subjects[0] == comparison.subjects[1]
}

/// Returns the threshold with the highest accuracy, midway between two adjacent scores.
fn find_best_threshold(mut comparisons: Vec<Comparison>) -> f32 {
    comparisons.retain(|comparison| comparison.score.is_finite());
    comparisons.sort_by(|a, b| b.score.total_cmp(&a.score));
    let (mut net_correct, mut best) = (0, (0, f32::MAX));
    for (index, comparison) in comparisons.iter().enumerate() {
        net_correct += if is_genuine(comparison) { 1 } else { -1 };
        let next = comparisons.get(index + 1).map_or(f32::MIN, |next| next.score);
        if next < comparison.score && net_correct > best.0 {
            best = (net_correct, comparison.score.midpoint(next));
        }
    }
    best.1
}

fn compute_fold_size(fold: &[SamplePair], features: &ExtractedFeatures) -> FoldSize {
    let references = || fold.iter().map(|[reference, _]| reference);
    FoldSize {
        subject_count: SubjectNumbering::from_samples(references()).0.len(),
        enrolled_count: SubjectNumbering::from_samples(
            references().filter(|reference| features.reference(reference).is_some()),
        )
        .0
        .len(),
        reference_count: fold.len(),
        probe_count: fold.len(),
        ..FoldSize::default()
    }
}
