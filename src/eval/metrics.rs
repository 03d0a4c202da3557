//! Computes rates from scores, with confidence intervals from a subject-level bootstrap.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

const BOOTSTRAP_RESAMPLE_COUNT: usize = 400;
/// The bootstrap keeps this many top impostor scores, and as many sampled evenly from the rest.
const RETAINED_IMPOSTOR_COUNT: usize = 10_000;

/// A subject's index, stable across the folds of an evaluation.
pub type SubjectNumber = u32;

/// One comparison. A failed comparison scores negative infinity.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    /// Higher means more similar.
    pub score: f32,
    pub subjects: [SubjectNumber; 2],
}

/// A receiver operating characteristic: genuine and impostor comparisons, by descending score.
pub struct Roc {
    genuine: Vec<Comparison>,
    impostors: Vec<Comparison>,
}

impl Roc {
    pub fn new(mut genuine: Vec<Comparison>, mut impostors: Vec<Comparison>) -> Self {
        for comparisons in [&mut genuine, &mut impostors] {
            comparisons.sort_unstable_by(|a, b| b.score.total_cmp(&a.score));
        }
        Self { genuine, impostors }
    }

    /// Returns the highest true accept rate (TAR) with a false match rate of at most `fmr`, or
    /// `None` if there are too few comparisons to allow one false match.
    pub fn compute_tar(&self, fmr: f64) -> Option<f64> {
        let allowed = max_false_matches(fmr, self.impostors.len() as f64) as usize;
        let threshold = self.impostors.get(allowed).map_or(f32::MIN, |comparison| comparison.score);
        let accepted = self.genuine.partition_point(|comparison| comparison.score > threshold);
        (allowed > 0 && !self.genuine.is_empty())
            .then(|| accepted as f64 / self.genuine.len() as f64)
    }

    /// Like [`Self::compute_tar`] for each of the `fmrs`, in a form that can be bootstrapped.
    pub fn estimate_tars<const N: usize>(&self, fmrs: [f64; N]) -> [RateEstimate; N] {
        let (top, rest) =
            self.impostors.split_at(self.impostors.len().min(RETAINED_IMPOSTOR_COUNT));
        let runs =
            top.chunks(1).chain(rest.chunks(rest.len().div_ceil(RETAINED_IMPOSTOR_COUNT).max(1)));
        let subsampled = Arc::new(SubsampledRoc {
            genuine: self.genuine.clone(),
            impostors: runs.map(|run| (run[run.len() / 2], run.len() as f64)).collect(),
        });
        fmrs.map(|fmr| RateEstimate {
            value: self.compute_tar(fmr),
            source: RateSource::Roc(Arc::clone(&subsampled), fmr),
        })
    }
}

/// Returns `fmr * count`, with an epsilon against rounding to just below an integer.
fn max_false_matches(fmr: f64, count: f64) -> f64 {
    fmr * count + 1e-9
}

/// A [`Roc`] in which each impostor comparison represents a run of adjacent scores.
struct SubsampledRoc {
    genuine: Vec<Comparison>,
    impostors: Vec<(Comparison, f64)>,
}

impl SubsampledRoc {
    fn compute_weighted_tar(&self, fmr: f64, weights: &[f32]) -> Option<f64> {
        let weight =
            |comparison: &Comparison| match comparison.subjects.map(|subject| subject as usize) {
                [a, b] if a == b => f64::from(weights[a]),
                [a, b] => f64::from(weights[a] * weights[b]),
            };
        let mass = |(comparison, count): &(Comparison, f64)| count * weight(comparison);
        let mut remaining = max_false_matches(fmr, self.impostors.iter().map(mass).sum());
        let (first_rejected, _) = self.impostors.iter().find(|entry| {
            remaining -= mass(entry);
            remaining < 0.0
        })?;
        let accepted =
            self.genuine.iter().filter(|comparison| comparison.score > first_rejected.score);
        checked_ratio(accepted.map(weight).sum(), self.genuine.iter().map(weight).sum())
    }
}

fn checked_ratio(numerator: f64, denominator: f64) -> Option<f64> {
    // Adding zero turns the -0 of an empty sum into 0.
    (denominator > 0.0).then(|| numerator / denominator + 0.0)
}

/// Event and attempt counts per subject.
#[derive(Clone, Debug, Default)]
pub struct RateCounter(BTreeMap<SubjectNumber, [f64; 2]>);

impl RateCounter {
    pub fn add(&mut self, subject: SubjectNumber, event_count: usize, attempt_count: usize) {
        let [events, attempts] = self.0.entry(subject).or_default();
        *events += event_count as f64;
        *attempts += attempt_count as f64;
    }

    /// Gives every subject the same weight, regardless of its attempt count.
    pub fn normalize_by_subject(mut self) -> Self {
        self.0.retain(|_, [_, attempts]| *attempts > 0.0);
        self.0.values_mut().for_each(|counts| *counts = [counts[0] / counts[1], 1.0]);
        self
    }

    fn compute_rate(&self, weight: impl Fn(SubjectNumber) -> f64) -> Option<f64> {
        let sum =
            |index: usize| self.0.iter().map(|(&id, counts)| weight(id) * counts[index]).sum();
        checked_ratio(sum(0), sum(1))
    }
}

impl FromIterator<(SubjectNumber, bool)> for RateCounter {
    fn from_iter<I: IntoIterator<Item = (SubjectNumber, bool)>>(events: I) -> Self {
        let mut counter = Self::default();
        for (subject, occurred) in events {
            counter.add(subject, occurred.into(), 1);
        }
        counter
    }
}

/// A rate in one fold, with the data needed to recompute it for a bootstrap resample.
pub struct RateEstimate {
    value: Option<f64>,
    source: RateSource,
}

enum RateSource {
    Counter(RateCounter),
    Roc(Arc<SubsampledRoc>, f64),
}

impl From<RateCounter> for RateEstimate {
    fn from(counter: RateCounter) -> Self {
        Self { value: counter.compute_rate(|_| 1.0), source: RateSource::Counter(counter) }
    }
}

impl RateEstimate {
    /// The fraction of `events` that are true.
    pub fn from_events(events: impl IntoIterator<Item = (SubjectNumber, bool)>) -> Self {
        RateCounter::from_iter(events).into()
    }

    fn compute_weighted(&self, weights: &[f32]) -> Option<f64> {
        match &self.source {
            RateSource::Counter(counter) => {
                counter.compute_rate(|subject| weights[subject as usize].into())
            }
            RateSource::Roc(comparisons, rate) => comparisons.compute_weighted_tar(*rate, weights),
        }
    }
}

/// A rate in `[0, 1]`, aggregated over folds.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct MetricSummary {
    pub mean: f64,
    /// `None` for a single fold.
    #[serde(rename = "deviation")]
    pub std_dev: Option<f64>,
    /// The 95% percentile interval of the mean. `None` if all resamples agree, which gives no
    /// bound.
    pub interval: Option<[f64; 2]>,
    /// The rate in each fold.
    pub folds: Vec<f64>,
}

/// Bootstrap resamples of the subjects, as weights. Folds share subjects, so a resample applies to
/// all folds.
pub struct Bootstrap(Vec<Vec<f32>>);

impl Bootstrap {
    /// Resamples the subjects `0..subject_count` with replacement.
    pub fn new(subject_count: usize, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let resample = |_| {
            let mut weights = vec![0.0; subject_count];
            (0..subject_count)
                .for_each(|_| weights[rng.u32(..subject_count as u32) as usize] += 1.0);
            weights
        };
        Self((0..BOOTSTRAP_RESAMPLE_COUNT).map(resample).collect())
    }

    /// Aggregates one estimate per fold. Returns `None` if any fold has too little data.
    pub fn summarize(&self, estimates: &[RateEstimate]) -> Option<MetricSummary> {
        let folds: Vec<f64> =
            estimates.iter().map(|estimate| estimate.value).collect::<Option<_>>()?;
        let count = folds.len() as f64;
        let mean = checked_ratio(folds.iter().sum(), count)?;
        let squares: f64 = folds.iter().map(|value| (value - mean).powi(2)).sum();

        let total = |weights: &Vec<f32>| {
            estimates.iter().map(|estimate| estimate.compute_weighted(weights)).sum()
        };
        let mut resampled_sums: Vec<f64> = self.0.iter().filter_map(total).collect();
        resampled_sums.sort_by(f64::total_cmp);
        let tail_count = resampled_sums.len() / 40;
        let bounds = resampled_sums.get(tail_count).zip(resampled_sums.iter().nth_back(tail_count));
        Some(MetricSummary {
            mean,
            std_dev: checked_ratio(squares, count - 1.0).map(f64::sqrt),
            interval: bounds
                .filter(|(low, high)| low < high)
                .map(|(low, high)| [low / count, high / count]),
            folds,
        })
    }
}

/// A probe's scores against each subject in a gallery.
#[derive(Clone, Debug)]
pub struct ProbeScores {
    pub subject: SubjectNumber,
    /// Negative infinity if the comparison failed, and `None` for a non-mated probe.
    pub mated: Option<f32>,
    /// Empty if the probe has no usable face.
    pub non_mated: Vec<(SubjectNumber, f32)>,
}

impl ProbeScores {
    /// Returns the 1-based rank of the mated subject, if it was scored. Ties rank it last.
    pub fn compute_rank(&self) -> Option<usize> {
        let mated = self.mated.filter(|mated| mated.is_finite())?;
        Some(1 + self.non_mated.iter().filter(|other| other.1 >= mated).count())
    }

    fn to_comparison(&self, other: SubjectNumber, score: f32) -> Comparison {
        let subjects = [self.subject, other];
        Comparison { score, subjects }
    }
}

/// Builds the 1:1 ROC of every probe against every subject.
pub fn build_verification_roc(rows: &[ProbeScores]) -> Roc {
    let genuine = rows.iter().filter_map(|row| Some(row.to_comparison(row.subject, row.mated?)));
    let impostors = rows.iter().flat_map(|row| {
        let others = row.non_mated.iter();
        others.map(|&(other, score)| row.to_comparison(other, score))
    });
    Roc::new(genuine.collect(), impostors.collect())
}

/// Builds the open-set 1:N ROC (TPIR against FPIR). Every probe is used as a mated search, which
/// must succeed at rank 1, and as a non-mated search.
pub fn build_identification_roc(rows: &[ProbeScores]) -> Roc {
    let genuine = rows.iter().filter_map(|row| {
        let (mated, is_rank_1) = (row.mated?, row.compute_rank() == Some(1));
        Some(row.to_comparison(row.subject, if is_rank_1 { mated } else { f32::NEG_INFINITY }))
    });
    let non_mated = rows.iter().filter_map(|row| {
        let best = row.non_mated.iter().map(|other| other.1).reduce(f32::max)?;
        Some(row.to_comparison(row.subject, best))
    });
    Roc::new(genuine.collect(), non_mated.collect())
}

/// Computes the cumulative match characteristic (CMC) up to `max_rank`. `None` is a miss.
pub fn compute_cmc(ranks: &[Option<usize>], max_rank: usize) -> Vec<f64> {
    let mut sorted_ranks: Vec<_> = ranks.iter().flatten().collect();
    sorted_ranks.sort_unstable();
    let compute_rate = |rank| {
        sorted_ranks.partition_point(|&&mated_rank| mated_rank <= rank) as f64 / ranks.len() as f64
    };
    (1..=max_rank).map(compute_rate).collect()
}

/// Averages the folds' [`compute_cmc`] curves.
pub fn compute_mean_cmc(folds: &[Vec<f64>]) -> Vec<f64> {
    compute_mean_curve(folds, |&rate| rate)
}

/// Averages the folds' `[FMR, TAR]` curves.
pub fn compute_mean_roc(folds: &[Vec<[f64; 2]>]) -> Vec<[f64; 2]> {
    let fmrs = folds.iter().flatten().map(|[fmr, _]| *fmr);
    let tars = compute_mean_curve(folds, |[_, tar]| *tar);
    fmrs.zip(tars).map(<[f64; 2]>::from).collect()
}

/// Averages curves pointwise, up to the length of the shortest.
fn compute_mean_curve<T>(curves: &[Vec<T>], value: impl Fn(&T) -> f64) -> Vec<f64> {
    let length = curves.iter().map(Vec::len).min().unwrap_or(0);
    let total = |index: usize| curves.iter().map(|curve| value(&curve[index])).sum::<f64>();
    (0..length).map(|index| total(index) / curves.len() as f64).collect()
}
