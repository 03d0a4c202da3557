//! Statistics of a dataset's impostor scores, in Fisher z units, accumulated in bounded memory.

use std::collections::{BTreeSet, HashMap};

use super::ScoreDistribution;
use crate::types::template::Template;

const BIN_WIDTH: f64 = 2e-4;
/// A bound on the magnitude of [`ScoreDistribution::fisher_z`].
const MAX_FISHER_Z: f64 = 7.5;
/// An FMR counts as measured if at least this many subject pairs exceed its threshold...
const MIN_EXCEEDING_PAIRS: usize = 30;
/// ...and those pairs involve at least this many subjects.
const MIN_EXCEEDING_SUBJECTS: usize = 10;
/// Two subjects whose mean score reaches this z-score are one person under two labels.
const DUPLICATE_Z_SCORE: f64 = 6.5;
/// A subject with more apparent duplicates has a face that matches impostors, and is kept.
const MAX_DUPLICATES_PER_SUBJECT: usize = 2;

/// Pairs of subject indices, the lower index first.
pub(super) type SubjectPairs = BTreeSet<(usize, usize)>;

/// Each subject's probes and references for one spectrum pair.
pub(super) struct ComparisonSets<'a> {
    pub probes: Vec<Vec<&'a Template>>,
    pub references: Vec<Vec<&'a Template>>,
}

/// A summary of impostor scores in which every subject pair has equal weight.
pub(super) struct ImpostorScoreSummary {
    pub pair_count: usize,
    pub distribution: ScoreDistribution,
    pub tail_limit: Option<TailLimit>,
    histogram: Histogram,
}

/// The lowest FMR that the data can measure, and its threshold.
#[derive(Clone, Copy)]
pub(super) struct TailLimit {
    pub fmr: f64,
    pub threshold: f64,
}

impl ComparisonSets<'_> {
    /// Counts the subjects with a probe and the subjects with a reference, and returns the minimum.
    pub fn count_subjects(&self) -> usize {
        let count = |sets: &[Vec<_>]| sets.iter().filter(|set| !set.is_empty()).count();
        count(&self.probes).min(count(&self.references))
    }

    /// Calls `visit` with the scores of each subject pair that has at least one comparison.
    fn for_each_pair(&self, mut visit: impl FnMut((usize, usize), &[f64])) {
        let mut scores = Vec::new();
        for b in 0..self.probes.len() {
            for a in 0..b {
                scores.clear();
                for (probe_subject, reference_subject) in [(a, b), (b, a)] {
                    for probe in &self.probes[probe_subject] {
                        for reference in &self.references[reference_subject] {
                            scores
                                .push(ScoreDistribution::fisher_z(probe.compute_score(reference)));
                        }
                    }
                }
                if !scores.is_empty() {
                    visit((a, b), &scores);
                }
            }
        }
    }

    /// Returns the pairs that are duplicates under both the data's distribution and `expected`.
    pub fn find_duplicates(&self, expected: Option<ScoreDistribution>) -> SubjectPairs {
        // Quantiles are robust to the duplicates, which would inflate a sample standard deviation.
        let histogram = self.summarize_scores(&SubjectPairs::new()).histogram;
        let [median, one_sigma] = [0.5, 0.1587].map(|fraction| histogram.upper_quantile(fraction));
        let threshold = expected
            .map_or(f64::MIN, |expected| expected.value_at(DUPLICATE_Z_SCORE))
            .max(median + DUPLICATE_Z_SCORE * (one_sigma - median));

        let mut duplicates = SubjectPairs::new();
        let mut counts = HashMap::<usize, usize>::new();
        self.for_each_pair(|(a, b), scores| {
            if scores.iter().sum::<f64>() / scores.len() as f64 >= threshold {
                *counts.entry(a).or_default() += 1;
                *counts.entry(b).or_default() += 1;
                if counts[&a].max(counts[&b]) <= MAX_DUPLICATES_PER_SUBJECT {
                    duplicates.insert((a, b));
                }
            }
        });
        duplicates.retain(|(a, b)| counts[a].max(counts[b]) <= MAX_DUPLICATES_PER_SUBJECT);
        duplicates
    }

    /// Summarizes the scores of all subject pairs except `duplicates`.
    pub fn summarize_scores(&self, duplicates: &SubjectPairs) -> ImpostorScoreSummary {
        let (mut histogram, mut pair_maxima) = (Histogram::new(), Histogram::new());
        let mut subject_maxima = vec![f64::MIN; self.probes.len()];
        let (mut pair_count, mut sum, mut sum_of_squares) = (0, 0.0, 0.0);
        self.for_each_pair(|(a, b), scores| {
            if duplicates.contains(&(a, b)) {
                return;
            }
            let weight = 1.0 / scores.len() as f64;
            for &score in scores {
                histogram.add_score(score, weight);
                sum += weight * score;
                sum_of_squares += weight * score * score;
            }
            let max_score = scores.iter().copied().fold(f64::MIN, f64::max);
            pair_maxima.add_score(max_score, 1.0);
            for subject in [a, b] {
                subject_maxima[subject] = subject_maxima[subject].max(max_score);
            }
            pair_count += 1;
        });

        subject_maxima.sort_by(|a, b| b.total_cmp(a));
        let tail_limit = subject_maxima
            .get(MIN_EXCEEDING_SUBJECTS - 1)
            .filter(|_| pair_count >= MIN_EXCEEDING_PAIRS)
            .map(|subject_limit| {
                let fraction = MIN_EXCEEDING_PAIRS as f64 / pair_count as f64;
                let threshold = subject_limit.min(pair_maxima.upper_quantile(fraction));
                let fmr = histogram.fraction_above(threshold);
                TailLimit { fmr, threshold }
            });
        let mean = sum / pair_count as f64;
        let variance = (sum_of_squares - sum * mean) / (pair_count as f64 - 1.0);
        let std_dev = variance.max(0.0).sqrt();
        ImpostorScoreSummary {
            pair_count,
            distribution: ScoreDistribution { mean, std_dev },
            tail_limit,
            histogram,
        }
    }

    /// Returns the distribution of scores between references, using one for each subject.
    pub fn compute_reference_distribution(&self, duplicates: &SubjectPairs) -> ScoreDistribution {
        let firsts = self.references.iter().map(|set| set.iter().copied().take(1));
        let references: Vec<Vec<_>> = firsts.map(Iterator::collect).collect();
        let probes = references.clone();
        let sets = ComparisonSets { probes, references };
        sets.summarize_scores(duplicates).distribution
    }
}

impl ImpostorScoreSummary {
    /// Returns the z-scores at FMR 10⁻¹, 10⁻² and so on, down to the lowest measurable FMR.
    pub fn compute_tail_z_scores(&self) -> Vec<f64> {
        let min_fmr = self.tail_limit.map_or(1.0, |limit| limit.fmr);
        (1..)
            .map(|decade| 0.1f64.powi(decade))
            .take_while(|&fmr| fmr >= min_fmr)
            .map(|fmr| self.distribution.to_z_score(self.histogram.upper_quantile(fmr)))
            .collect()
    }
}

/// The total weight in each bin, in order of decreasing score.
struct Histogram(Vec<f64>);

impl Histogram {
    fn new() -> Self {
        Self(vec![0.0; Self::bin_index(-MAX_FISHER_Z) + 1])
    }

    fn bin_index(score: f64) -> usize {
        ((MAX_FISHER_Z - score.max(-MAX_FISHER_Z)) / BIN_WIDTH) as usize
    }

    fn add_score(&mut self, score: f64, weight: f64) {
        self.0[Self::bin_index(score)] += weight;
    }

    fn fraction_above(&self, score: f64) -> f64 {
        self.0[..=Self::bin_index(score)].iter().sum::<f64>() / self.0.iter().sum::<f64>()
    }

    /// The score that `fraction` of the total weight exceeds.
    fn upper_quantile(&self, fraction: f64) -> f64 {
        let mut remaining = fraction * self.0.iter().sum::<f64>();
        let bins_above = self.0.iter().take_while(|&&weight| {
            remaining -= weight;
            remaining > 1e-9
        });
        MAX_FISHER_Z - (bins_above.count() as f64 + 0.5) * BIN_WIDTH
    }
}
