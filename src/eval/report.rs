//! The evaluation report and the aggregation of its folds.

use serde::{Serialize, Serializer};

use super::metrics::{Bootstrap, MetricSummary, RateEstimate, Roc};
use super::{DatasetExtractor, ExtractionFailure};
use crate::embed::ExtractionPipeline;

/// The false match rates at which the TAR is reported.
const REPORTED_FMRS: [f64; 3] = [0.1, 0.01, 0.001];
const ROC_POINTS_PER_DECADE: i32 = 10;
const MAX_ROC_DECADES: i32 = 7;

/// How `--paper` still differs from Reale et al. (2016) and Klare and Jain (2010).
const PAPER_DIFFERENCES: [&str; 5] = [
    "The recognizers come from the bundle. The built-in ones are SFace, which neither paper used, \
     and evaluation does not train them on a fold's training subjects.",
    "Faces are detected by the bundle's detector and aligned on five landmarks to 112x112 pixels. \
     Reale et al. use 100x100 gray crops, and Klare and Jain 250x200 crops aligned by the eyes.",
    "A reference is embedded from the crop that enrollment would store.",
    "An image with no detected face counts as a miss; no manual landmarks are substituted.",
    "A subject with several references gets the maximum of their scores, also in verification.",
];

#[derive(Clone, Debug, Serialize)]
pub struct EvaluationReport {
    pub version: u32,
    /// The run's parameters, as names and values.
    #[serde(serialize_with = "serialize_as_map")]
    pub run: Vec<(&'static str, String)>,
    pub folds: Vec<FoldSize>,
    /// The rates that do not depend on a calibration.
    #[serde(rename = "figures")]
    pub metrics: MetricSummaries,
    /// The rates of the server's decisions.
    pub decisions: Vec<DecisionMetrics>,
    /// The identification rate at rank 1, 2, ..., averaged over folds.
    pub cmc: Vec<f64>,
    /// `[FMR, TAR]` points, averaged over folds.
    pub roc: Vec<[f64; 2]>,
    /// Rank-1 at increasing distractor counts.
    pub distractors: Vec<DistractorResult>,
    pub failures: Vec<ExtractionFailure>,
    pub notes: Vec<String>,
    /// Empty unless in paper mode.
    pub differences_from_papers: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct FoldSize {
    /// Subjects listed in the gallery.
    #[serde(rename = "people")]
    pub subject_count: usize,
    /// Subjects with at least one reference that passed enrollment.
    #[serde(rename = "enrolled")]
    pub enrolled_count: usize,
    /// References listed in the gallery.
    #[serde(rename = "photos")]
    pub reference_count: usize,
    /// Probes that were scored.
    #[serde(rename = "probes")]
    pub probe_count: usize,
    /// Scored probes whose subject is not listed in the gallery.
    #[serde(rename = "stranger_probes")]
    pub non_mated_probe_count: usize,
    /// Probes skipped because all mated references are from the same capture.
    #[serde(rename = "same_instant")]
    pub same_capture_count: usize,
}

/// Decision rates for one combination of frame count, distractor count and risk targets.
#[derive(Clone, Debug, Serialize)]
pub struct DecisionMetrics {
    pub frames: usize,
    pub distractors: usize,
    /// The target FPIR. `None` for LFW pairs.
    pub identify_risk: Option<f64>,
    /// The target FMR.
    pub verify_risk: f64,
    #[serde(rename = "figures")]
    pub metrics: MetricSummaries,
}

/// Rank-1 with distractors added to the gallery.
#[derive(Clone, Debug, Serialize)]
pub struct DistractorResult {
    pub distractors: usize,
    pub rank_1: MetricSummary,
}

/// A metric's JSON key and display label.
#[derive(Clone, Debug, PartialEq)]
pub struct MetricName {
    /// For example, `rank_1`.
    pub key: String,
    /// For example, `Rank-1`.
    pub label: String,
}

impl MetricName {
    pub(super) fn new(key: impl Into<String>, label: impl Into<String>) -> Self {
        let (key, label) = (key.into(), label.into());
        Self { key, label }
    }
}

/// Named metrics in report order. A metric with too little data is omitted.
#[derive(Clone, Debug, Default)]
pub struct MetricSummaries(pub Vec<(MetricName, MetricSummary)>);

impl MetricSummaries {
    pub fn get(&self, key: &str) -> Option<&MetricSummary> {
        let entry = self.0.iter().find(|(name, _)| name.key == key);
        entry.map(|(_, summary)| summary)
    }

    /// The column names for [`Self::format_rows`].
    pub fn header(&self) -> impl Iterator<Item = &'static str> {
        let std_dev = self.has_multiple_folds().then_some("Std dev");
        [Some("Rate"), Some("%"), std_dev, Some("95% interval")].into_iter().flatten()
    }

    /// Formats the rates as percentages.
    pub fn format_rows(&self) -> impl Iterator<Item = Vec<String>> {
        self.0.iter().map(|(name, summary)| {
            let digits = if summary.mean > 0.0 && summary.mean < 0.001 { 4 } else { 2 };
            let percent = |rate: f64| format!("{:.digits$}", 100.0 * rate);
            let std_dev = summary.std_dev.map(percent).unwrap_or_default();
            let interval = summary.interval.map(|bounds| bounds.map(percent).join(" to "));
            let mut cells = vec![name.label.clone(), percent(summary.mean)];
            cells.extend(self.has_multiple_folds().then_some(std_dev));
            cells.push(interval.unwrap_or_default());
            cells
        })
    }

    fn has_multiple_folds(&self) -> bool {
        self.0.iter().any(|(_, summary)| summary.std_dev.is_some())
    }
}

impl Serialize for MetricSummaries {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, summary)| (&name.key, summary)))
    }
}

fn serialize_as_map<S: Serializer>(
    entries: &[(&str, String)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(entries.iter().map(|(key, value)| (key, value)))
}

/// Formats a rate as a percentage without trailing zeros, such as `0.1%`.
pub(super) fn format_percent(rate: f64) -> String {
    format!("{}%", (100.0 * rate) as f32)
}

/// Per-fold estimates of named metrics.
#[derive(Default)]
pub(super) struct FoldMetrics(Vec<(MetricName, Vec<RateEstimate>)>);

impl FoldMetrics {
    pub fn add(&mut self, name: MetricName, estimate: impl Into<RateEstimate>) {
        match self.0.iter_mut().find(|(existing, _)| *existing == name) {
            Some((_, folds)) => folds.push(estimate.into()),
            None => self.0.push((name, vec![estimate.into()])),
        }
    }

    /// Adds the TAR at each of [`REPORTED_FMRS`], and returns the ROC curve.
    pub fn add_verification(&mut self, roc: &Roc) -> Vec<[f64; 2]> {
        for (rate, estimate) in REPORTED_FMRS.into_iter().zip(roc.estimate_tars(REPORTED_FMRS)) {
            let label = format!("TAR at {} FMR", format_percent(rate));
            self.add(MetricName::new(format!("verified_at_{rate}"), label), estimate);
        }
        let rates = (0..=ROC_POINTS_PER_DECADE * MAX_ROC_DECADES)
            .map(|index| 0.1f64.powf(f64::from(index) / f64::from(ROC_POINTS_PER_DECADE)));
        let points = rates.map_while(|rate| Some([rate, roc.compute_tar(rate)?]));
        points.collect()
    }

    /// Adds the failure-to-enroll (FTE) and failure-to-acquire (FTA) rates.
    pub fn add_failures(&mut self, references: RateEstimate, probes: RateEstimate) {
        self.add(MetricName::new("failure_to_enrol", "Failure to enroll (references)"), references);
        let label = "Failure to acquire (probes)";
        self.add(MetricName::new("failure_to_acquire", label), probes);
    }

    pub fn summarize(self, bootstrap: &Bootstrap) -> MetricSummaries {
        let summary =
            |(name, folds): (MetricName, Vec<_>)| Some((name, bootstrap.summarize(&folds)?));
        MetricSummaries(self.0.into_iter().filter_map(summary).collect())
    }
}

impl DecisionMetrics {
    pub fn format_title(&self) -> String {
        let parts = [
            Some(match self.frames {
                1 => "One frame".into(),
                frames => format!("{frames} frames, averaged by subject"),
            }),
            (self.distractors > 0).then(|| format!("{} distractors", self.distractors)),
            self.identify_risk.map(|risk| format!("Identify risk {}", format_percent(risk))),
            Some(format!("Verify risk {}", format_percent(self.verify_risk))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
    }
}

impl EvaluationReport {
    /// The version of the JSON format.
    pub const VERSION: u32 = 1;

    pub(super) fn new(
        extractor: &DatasetExtractor,
        pipeline: &ExtractionPipeline,
        protocol: &str,
        seed: u64,
    ) -> Self {
        let (models, paper_mode) = (pipeline.models(), extractor.options.paper_mode);
        let mut run = vec![
            ("protocol", protocol.into()),
            ("model", extractor.bundle.name().into()),
            ("matcher", extractor.bundle.matcher().to_string()),
            ("precision", models.precision().to_string()),
            ("device", models.device().to_string()),
            ("mode", if paper_mode { "paper" } else { "as served" }.into()),
            ("seed", seed.to_string()),
            ("nirmatch", env!("CARGO_PKG_VERSION").into()),
        ];
        let mut notes = Vec::new();
        match extractor.decision_model() {
            Some(model) => run.push(("calibration", model.calibration.source.clone())),
            None if paper_mode => notes.push(
                "No decisions are reported: a calibration is valid only with the quality gates on."
                    .into(),
            ),
            None => notes.push(
                "These models have no calibration, so no decisions are reported and the embedding \
                 norm gate is off; create one with `nirmatch calibrate`."
                    .into(),
            ),
        }
        Self {
            version: Self::VERSION,
            run,
            folds: Vec::new(),
            metrics: MetricSummaries::default(),
            decisions: Vec::new(),
            cmc: Vec::new(),
            roc: Vec::new(),
            distractors: Vec::new(),
            failures: Vec::new(),
            notes,
            differences_from_papers: PAPER_DIFFERENCES.into_iter().filter(|_| paper_mode).collect(),
        }
    }

    /// Describes the fold sizes in one sentence.
    pub fn format_summary(&self) -> String {
        let format_range = |select: fn(&FoldSize) -> usize| {
            let counts = || self.folds.iter().map(select);
            match (counts().min().unwrap_or(0), counts().max().unwrap_or(0)) {
                (min, max) if min == max => min.to_string(),
                (min, max) => format!("{min} to {max}"),
            }
        };
        let folds = match self.folds.len() {
            1 => String::new(),
            count => format!(" in each of {count} folds"),
        };
        format!(
            "{} subjects, {} references and {} probes{folds}.",
            format_range(|size| size.subject_count),
            format_range(|size| size.reference_count),
            format_range(|size| size.probe_count),
        )
    }
}
