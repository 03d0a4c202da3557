//! Evaluation metrics, on synthetic scores.

use nirmatch::eval::metrics::{
    self, Bootstrap, Comparison, ProbeScores, RateCounter, RateEstimate, Roc,
};
use serde_json::json;

use crate::support::python::run_python;

/// Reads the scores from the JSON file in `argv[1]` and prints TARs, TPIRs and the CMC curve.
const SCIKIT_LEARN_SCRIPT: &str = "
import json, sys
import numpy as np
from sklearn.metrics import roc_curve, top_k_accuracy_score

data = json.load(open(sys.argv[1]))
scores, truth = np.array(data['scores']), np.array(data['truth'])
labels = np.arange(scores.shape[1])
is_mated = labels == truth[:, None]

def compute_tars(genuine, impostors):
    targets = np.r_[np.ones(genuine.size), np.zeros(impostors.size)]
    fpr, tpr, _ = roc_curve(targets, np.r_[genuine, impostors], drop_intermediate=False)
    return [tpr[fpr <= rate].max() for rate in data['rates']]

top_non_mated = np.where(is_mated, -9, scores).max(axis=1)
rates = compute_tars(scores[is_mated], scores[~is_mated])
rates += compute_tars(np.where(scores[is_mated] > top_non_mated, scores[is_mated], -9), top_non_mated)
# A tie counts against the mated subject.
rates += [top_k_accuracy_score(truth, scores - 1e-9 * is_mated, k=k, labels=labels) for k in range(1, 11)]
print(json.dumps([float(rate) for rate in rates]))
";

/// Generates each probe's subject and its scores against all subjects, rounded to `step`.
fn generate_probes(
    subject_count: u32,
    probes_per_subject: u32,
    step: f32,
    seed: u64,
) -> Vec<(u32, Vec<f32>)> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let generate_probe = |index| {
        let subject = index / probes_per_subject;
        let generate_score = |other| {
            let noise = (0..4).map(|_| rng.f32() - 0.5).sum::<f32>() / 5.0;
            let score = noise + if other == subject { 0.3 } else { 0.0 };
            (score / step).round() * step + 0.0
        };
        (subject, (0..subject_count).map(generate_score).collect())
    };
    (0..subject_count * probes_per_subject).map(generate_probe).collect()
}

fn to_probe_scores(probes: &[(u32, Vec<f32>)]) -> Vec<ProbeScores> {
    let to_row = |&(subject, ref scores): &(u32, Vec<f32>)| {
        let indexed_scores = (0..).zip(scores.iter().copied());
        ProbeScores {
            subject,
            mated: Some(scores[subject as usize]),
            non_mated: indexed_scores.filter(|other| other.0 != subject).collect(),
        }
    };
    probes.iter().map(to_row).collect()
}

#[test]
#[ignore = "needs scikit-learn"]
fn metrics_match_scikit_learn() {
    let rates = [0.1, 0.01, 0.001];
    for step in [1e-6, 0.02] {
        let probes = generate_probes(50, 20, step, 1);
        let rows = to_probe_scores(&probes);
        let rocs =
            [metrics::build_verification_roc(&rows), metrics::build_identification_roc(&rows)];
        let compute_tars = |roc: Roc| rates.map(|rate| roc.compute_tar(rate).unwrap());
        let mut actual = rocs.map(compute_tars).concat();
        actual.extend(metrics::compute_cmc(
            &rows.iter().map(ProbeScores::compute_rank).collect::<Vec<_>>(),
            10,
        ));

        let (truth, scores): (Vec<_>, Vec<_>) = probes.into_iter().unzip();
        let file = tempfile::NamedTempFile::new().unwrap();
        let input = json!({ "truth": truth, "scores": scores, "rates": rates });
        std::fs::write(&file, input.to_string()).unwrap();
        let output = run_python(SCIKIT_LEARN_SCRIPT, [file.path()]);
        let expected: Vec<f64> = serde_json::from_slice(&output).unwrap();
        assert_eq!(actual.len(), expected.len());
        let is_equal = actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-12);
        assert!(is_equal, "{actual:?}\n{expected:?}");
    }
}

#[test]
fn failures_or_ties_count_as_errors() {
    let to_comparisons = |scores: &[f32]| {
        scores.iter().map(|&score| Comparison { score, subjects: [0, 1] }).collect()
    };
    let roc = Roc::new(
        to_comparisons(&[0.9, 0.5, 0.3, f32::NEG_INFINITY]),
        to_comparisons(&[0.6, 0.5, 0.2, 0.1]),
    );
    let accepted = [0.2, 0.25, 0.5, 1.0].map(|rate| roc.compute_tar(rate));
    assert_eq!(accepted, [None, Some(0.25), Some(0.75), Some(0.75)]);

    let compute_rank =
        |mated| ProbeScores { subject: 0, mated, non_mated: vec![(1, 0.5)] }.compute_rank();
    let ranks = [0.6, 0.5, f32::NEG_INFINITY, 0.1].map(Some).map(compute_rank);
    assert_eq!(metrics::compute_cmc(&ranks, 2), [0.25, 0.75]);
}

#[test]
fn bootstrap_interval_depends_on_subject_count_only() {
    let summarize = |probe_count: usize| {
        let mut counter = RateCounter::default();
        (0..100).for_each(|subject| {
            counter.add(subject, probe_count * (subject as usize % 2), probe_count)
        });
        Bootstrap::new(100, 0).summarize(&[counter.into()]).unwrap()
    };
    let [low, high] = summarize(1).interval.unwrap();
    assert!((low - 0.402).abs() < 0.02 && (high - 0.598).abs() < 0.02);
    assert_eq!(summarize(50), summarize(1));
}

#[test]
fn bootstrap_summarizes_folds_with_mean_std_dev_interval() {
    let folds =
        [[true, true], [true, false]].map(|events| RateEstimate::from_events((0..).zip(events)));
    let summary = Bootstrap::new(2, 0).summarize(&folds).unwrap();
    assert_eq!((summary.mean, summary.std_dev), (0.75, Some(0.125f64.sqrt())));

    // More non-mated comparisons than the bootstrap's subsample keeps.
    let roc = metrics::build_verification_roc(&to_probe_scores(&generate_probes(100, 4, 1e-6, 2)));
    for estimate in roc.estimate_tars([0.5, 0.01]) {
        let summary = Bootstrap::new(100, 0).summarize(&[estimate]).unwrap();
        let [low, high] = summary.interval.unwrap();
        assert!((low..=high).contains(&summary.mean) && high - low < 0.15, "{summary:?}");
    }
}
