//! Fits a [`Calibration`] to labeled faces, and reports what the data could not measure.

use serde::Serialize;

use super::impostor_scores::{ComparisonSets, ImpostorScoreSummary, SubjectPairs};
use super::provisional::derive_statistics;
use super::{Calibration, CalibrationKey, ImpostorStatistics, ScoreDistribution, TailQuantiles};
use crate::decision::normalization::ScoreNormalizer;
use crate::decision::{CohortStatistics, RiskTargets, ScoreModel, ScoreModelParams};
use crate::types::observation::Embedding;
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::template::Template;
use crate::util::statistics::median;

/// A spectrum pair with fewer subjects is not fitted.
pub const MIN_SUBJECTS: usize = 10;
/// The number of references for which the Identify thresholds are reported.
pub const NOMINAL_GALLERY_SIZE: usize = 1000;
/// An estimate must be this many standard errors below the base calibration to relax it.
const STANDARD_ERROR_MARGIN: f64 = 3.0;
/// The components of the sampling variance of the mean and of the standard deviation that fall with
/// the number of subjects, not of pairs, because some faces score high against everyone.
const MEAN_SUBJECT_VARIANCE: f64 = 0.4;
const STD_DEV_SUBJECT_VARIANCE: f64 = 0.1;

/// One subject's samples. The cost of a fit is the total probe count times the total reference count.
#[derive(Clone, Debug, Default)]
pub struct SubjectSamples {
    pub id: String,
    /// The templates of the images that passed the enrollment quality checks.
    pub references: BySpectrum<Vec<Template>>,
    /// The embeddings of the images that passed the probe quality checks.
    pub probes: BySpectrum<Vec<Embedding>>,
}

/// A fitted calibration with its diagnostics.
#[derive(Clone, Debug, Serialize)]
pub struct CalibrationFit {
    pub calibration: Calibration,
    #[serde(rename = "pairs")]
    pub spectrum_pairs: Vec<SpectrumPairFit>,
    /// Whether the tail quantiles were measured on this data.
    pub tail_refitted: bool,
    /// Pairs of labels that are evidently one person. Their comparisons were excluded.
    #[serde(rename = "doubles")]
    pub duplicates: Vec<[String; 2]>,
}

/// The diagnostics for one spectrum pair.
#[derive(Clone, Debug, Serialize)]
pub struct SpectrumPairFit {
    #[serde(rename = "probe")]
    pub probe_spectrum: Spectrum,
    #[serde(rename = "photo")]
    pub reference_spectrum: Spectrum,
    /// The number of subjects with a usable probe, or with a usable reference if that is lower.
    #[serde(rename = "people")]
    pub subject_count: usize,
    /// The number of non-mated subject pairs that were compared.
    #[serde(rename = "pairs")]
    pub pair_count: usize,
    /// The lowest FMR with enough false matches to measure. Below it the tail is extrapolated.
    #[serde(rename = "measured_rate")]
    pub min_measured_fmr: Option<f64>,
    /// The impostor distribution from the data alone, if it has enough subjects.
    #[serde(skip)]
    pub measured_scores: Option<ScoreDistribution>,
    #[serde(rename = "basis")]
    pub source: FitSource,
    /// The thresholds of the base calibration, if any.
    pub before: Option<ScoreThresholds>,
    /// The thresholds of the fitted calibration.
    pub after: ScoreThresholds,
}

/// The origin of a spectrum pair's statistics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FitSource {
    /// The data.
    Fitted,
    /// The data, raised toward the base calibration because sampling error may explain the gap.
    Held,
    /// The base calibration, because the data has too few subjects.
    Kept,
    /// The visible-light data, with a safety margin, because there is no NIR data and no base.
    Derived,
}

/// The thresholds for a single frame of stated spectrum at the default [`RiskTargets`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct ScoreThresholds {
    /// For Verify against one reference.
    pub verify: f32,
    /// For Identify among [`NOMINAL_GALLERY_SIZE`] references.
    pub identify: f32,
}

#[derive(Debug, thiserror::Error)]
pub enum FitError {
    /// There is no base calibration, and a spectrum pair can be neither measured nor derived.
    #[error(
        "these models have no calibration to fall back on, so they need usable visible images of at \
         least {MIN_SUBJECTS} subjects, and as many with NIR frames if NIRNet is not VisNet; \
         {probe_spectrum} probes against {reference_spectrum} references have {subject_count}"
    )]
    Incomplete { probe_spectrum: Spectrum, reference_spectrum: Spectrum, subject_count: usize },
    /// No spectrum pair has enough subjects.
    #[error(
        "only {0} subjects have an image of enrollment quality; at least {MIN_SUBJECTS} are \
         required, and 100 are recommended"
    )]
    TooFewSubjects(usize),
    #[error(
        "the impostor scores have no variance, so the images seem to be copies; use images of different subjects"
    )]
    ZeroVariance,
}

/// The comparisons of one spectrum pair.
struct SpectrumPairData<'a> {
    probe: Spectrum,
    reference: Spectrum,
    subject_count: usize,
    sets: ComparisonSets<'a>,
}

impl<'a> SpectrumPairData<'a> {
    fn new(subjects: &'a [SubjectSamples], probe: Spectrum, reference: Spectrum) -> Self {
        let (probes, references) = subjects
            .iter()
            .map(|subject| -> (Vec<_>, Vec<_>) {
                let probes = subject.probes[probe].iter().map(|probe| &probe.template);
                (probes.collect(), subject.references[reference].iter().collect())
            })
            .unzip();
        let sets = ComparisonSets { probes, references };
        Self { probe, reference, subject_count: sets.count_subjects(), sets }
    }

    fn get_scores(&self, calibration: Option<&Calibration>) -> Option<ScoreDistribution> {
        Some(calibration?.impostors[self.probe][self.reference].scores)
    }
}

/// Fits a calibration for the models of `key`. `base_model` is their current score model, if any.
pub fn fit_calibration(
    subjects: &[SubjectSamples],
    key: CalibrationKey,
    base_model: Option<&ScoreModel>,
    source: String,
) -> Result<CalibrationFit, FitError> {
    let base = base_model.map(|model| &model.calibration);
    let (sufficient, insufficient): (Vec<_>, Vec<_>) = Spectrum::ALL
        .into_iter()
        .flat_map(|probe| {
            Spectrum::ALL.map(|reference| SpectrumPairData::new(subjects, probe, reference))
        })
        .partition(|data| data.subject_count >= MIN_SUBJECTS);
    // Visible-light images say nothing about a separate NIRNet.
    let has_shared_network = key.network_digests.visible == key.network_digests.nir;
    let is_derivable = |data: &SpectrumPairData| {
        has_shared_network && [data.probe, data.reference].contains(&Spectrum::Nir)
    };
    if let (None, Some(data)) = (base, insufficient.iter().find(|data| !is_derivable(data))) {
        return Err(FitError::Incomplete {
            probe_spectrum: data.probe,
            reference_spectrum: data.reference,
            subject_count: data.subject_count,
        });
    }
    if sufficient.is_empty() {
        let max_count = insufficient.iter().map(|data| data.subject_count).max();
        return Err(FitError::TooFewSubjects(max_count.unwrap_or_default()));
    }

    let duplicates: SubjectPairs = sufficient
        .iter()
        .flat_map(|data| data.sets.find_duplicates(data.get_scores(base)))
        .collect();
    let summaries: Vec<_> =
        sufficient.iter().map(|data| data.sets.summarize_scores(&duplicates)).collect();

    let initial = base.cloned().unwrap_or_else(Calibration::builtin);
    let refitted_tail = select_longest_tail(&summaries, initial.tail.z_scores().len());
    let mut calibration = Calibration {
        source,
        is_provisional: !insufficient.is_empty() && base.is_none_or(|base| base.is_provisional),
        median_embedding_norm: compute_median_embedding_norm(subjects, &key.network_digests, base),
        tail: refitted_tail.as_ref().unwrap_or(&initial.tail).clone(),
        ..initial.clone().with_key(key)
    };

    let mut estimates = BySpectrum::from_fn(|_| BySpectrum::from_fn(|_| None));
    for (data, summary) in sufficient.iter().zip(&summaries) {
        let measured = inflate_distribution(summary, data.subject_count, &calibration.tail);
        let scores = data.get_scores(base).map_or(measured, |base| {
            regularize_distribution(measured, base, data.subject_count, summary.pair_count)
        });
        // Inflated equally, or a gallery that is wider by sampling error would be penalized twice.
        let mut reference_scores = data.sets.compute_reference_distribution(&duplicates);
        reference_scores.std_dev *= small_sample_inflation(data.subject_count);
        if summary.distribution.std_dev.min(reference_scores.std_dev) < 1e-4 {
            return Err(FitError::ZeroVariance);
        }
        calibration.impostors[data.probe][data.reference] =
            ImpostorStatistics { scores, reference_scores };
        estimates[data.probe][data.reference] = Some((summary, measured));
    }
    // A lighter tail must not lower the thresholds of the spectrum pairs that were not measured.
    let tail_ratio = compute_nominal_fmrs()
        .map(|fmr| initial.tail.z_score_at(fmr) / calibration.tail.z_score_at(fmr))
        .into_iter()
        .fold(1.0, f64::max);
    for data in &insufficient {
        let visible = calibration.impostors.visible.visible;
        let statistics = &mut calibration.impostors[data.probe][data.reference];
        match base {
            Some(_) => statistics.scores.std_dev *= tail_ratio,
            None => *statistics = derive_statistics(visible, data.probe, data.reference),
        }
    }

    let params = base_model.map_or(ScoreModelParams::NETWORK, |model| model.params);
    let model = ScoreModel { calibration, params, reranker: None };
    let mut spectrum_pairs = Vec::new();
    for data in sufficient.iter().chain(&insufficient) {
        let (probe, reference) = (data.probe, data.reference);
        let (summary, measured_scores) = estimates[probe][reference].unzip();
        spectrum_pairs.push(SpectrumPairFit {
            probe_spectrum: probe,
            reference_spectrum: reference,
            subject_count: data.subject_count,
            pair_count: summary.map_or(0, |summary| summary.pair_count),
            min_measured_fmr: summary.and_then(|summary| Some(summary.tail_limit?.fmr)),
            measured_scores,
            source: match measured_scores {
                None if base.is_none() => FitSource::Derived,
                None => FitSource::Kept,
                scores if scores == data.get_scores(Some(&model.calibration)) => FitSource::Fitted,
                Some(_) => FitSource::Held,
            },
            before: base_model.map(|base| ScoreThresholds::from_model(base, probe, reference)),
            after: ScoreThresholds::from_model(&model, probe, reference),
        });
    }
    spectrum_pairs.sort_by_key(|pair| (pair.probe_spectrum as u8, pair.reference_spectrum as u8));
    Ok(CalibrationFit {
        calibration: model.calibration,
        spectrum_pairs,
        tail_refitted: refitted_tail.is_some(),
        duplicates: duplicates
            .into_iter()
            .map(|(a, b)| [a, b].map(|index| subjects[index].id.clone()))
            .collect(),
    })
}

/// Returns each network's median probe embedding norm, or zero if it has too few subjects.
///
/// The norm sets the enrollment quality threshold, so it is never lower than that of `base`.
pub fn compute_median_embedding_norm(
    subjects: &[SubjectSamples],
    network_digests: &BySpectrum<String>,
    base: Option<&Calibration>,
) -> BySpectrum<f32> {
    let is_shared = network_digests.visible == network_digests.nir;
    BySpectrum::from_fn(|network| {
        let spectrum = if is_shared { Spectrum::Visible } else { network };
        let medians: Vec<_> = subjects
            .iter()
            .filter_map(|subject| median(subject.probes[spectrum].iter().map(|probe| probe.norm)))
            .collect();
        let measured = (medians.len() >= MIN_SUBJECTS).then(|| median(medians));
        let floor = base.map_or(0.0, |base| base.median_embedding_norm[network]);
        measured.flatten().map_or(floor, |norm| norm.max(floor))
    })
}

/// Returns the tail that reaches the lowest FMR, if it covers at least `min_decades`.
fn select_longest_tail(
    summaries: &[ImpostorScoreSummary],
    min_decades: usize,
) -> Option<TailQuantiles> {
    let (z_scores, _) = summaries
        .iter()
        .map(|summary| (summary.compute_tail_z_scores(), summary.pair_count))
        .max_by_key(|(z_scores, pair_count)| (z_scores.len(), *pair_count))?;
    TailQuantiles::try_from(z_scores).ok().filter(|tail| tail.z_scores().len() >= min_decades)
}

/// Widens the distribution of `summary` to cover its own tail limit and its sampling error.
fn inflate_distribution(
    summary: &ImpostorScoreSummary,
    subject_count: usize,
    tail: &TailQuantiles,
) -> ScoreDistribution {
    let ScoreDistribution { mean, std_dev } = summary.distribution;
    // Closer to the mean, the ratio of two small z-scores is noise.
    let limit = summary.tail_limit.filter(|limit| limit.fmr <= 0.1);
    let tail_std_dev =
        limit.map_or(0.0, |limit| (limit.threshold - mean) / tail.z_score_at(limit.fmr));
    let std_dev = tail_std_dev.max(std_dev * small_sample_inflation(subject_count));
    ScoreDistribution { mean, std_dev }
}

/// The safety factor for a standard deviation that was estimated from `subject_count` subjects.
pub fn small_sample_inflation(subject_count: usize) -> f64 {
    1.0 + 2.0 / subject_count as f64
}

/// Raises each parameter of `measured` toward `base` by up to [`STANDARD_ERROR_MARGIN`] standard errors.
fn regularize_distribution(
    measured: ScoreDistribution,
    base: ScoreDistribution,
    subject_count: usize,
    pair_count: usize,
) -> ScoreDistribution {
    let raise = |value: f64, base: f64, pair_variance: f64, subject_variance: f64| {
        let variance = pair_variance / pair_count as f64 + subject_variance / subject_count as f64;
        value.max(base.min(value + STANDARD_ERROR_MARGIN * variance.sqrt() * measured.std_dev))
    };
    ScoreDistribution {
        mean: raise(measured.mean, base.mean, 1.0, MEAN_SUBJECT_VARIANCE),
        std_dev: raise(measured.std_dev, base.std_dev, 0.5, STD_DEV_SUBJECT_VARIANCE),
    }
}

/// Returns the per-comparison FMR of Verify and of Identify at the default [`RiskTargets`].
fn compute_nominal_fmrs() -> [f64; 2] {
    let risks = RiskTargets::default();
    [risks.verify, risks.identify / NOMINAL_GALLERY_SIZE as f64]
}

impl ScoreThresholds {
    fn from_model(model: &ScoreModel, probe: Spectrum, reference: Spectrum) -> Self {
        let cohort = CohortStatistics::default();
        let normalizer = ScoreNormalizer::new(model, &cohort, probe, reference);
        let [verify_z, identify_z] =
            compute_nominal_fmrs().map(|fmr| model.calibration.tail.z_score_at(fmr));
        let verification_normalizer = match [probe, reference] {
            [Spectrum::Visible, Spectrum::Visible] => normalizer.with_same_camera_margin(),
            _ => normalizer,
        };
        let verify = verification_normalizer.to_raw_score(verify_z);
        let identify = normalizer.to_raw_score(identify_z).max(verify);
        Self { verify, identify }
    }
}
