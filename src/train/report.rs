//! Training reports. They ship with the bundle, so they contain no subject ids or paths.

use serde::Serialize;
use serde_json::Value;

use super::methods::couple_config::CoupleConfig;
use super::methods::search_heatmap::SearchHeatmap;
use crate::decision::ScoreDistribution;
use crate::eval::plot::{AxisUnit, Plot};
use crate::eval::report::MetricSummaries;
use crate::eval::{self, HtmlPage};

/// The metrics whose mean ranks bundles. None depends on a calibration, and their mean has less
/// variance than any one of them.
const SELECTION_METRIC_KEYS: [&str; 4] =
    ["rank_1", "verified_at_0.1", "verified_at_0.01", "verified_at_0.001"];
const MAX_LOSS_CURVE_POINTS: usize = 200;

/// Averages the selection metrics for which there is enough data.
pub(super) fn compute_selection_score(report: &eval::EvaluationReport) -> f32 {
    let summaries = SELECTION_METRIC_KEYS.iter().filter_map(|key| report.metrics.get(key));
    let means: Vec<_> = summaries.map(|summary| summary.mean as f32).collect();
    means.iter().sum::<f32>() / means.len().max(1) as f32
}

/// Formats a reproduction table: each measured method's mean and standard deviation over its
/// folds, followed by the published rows. `COLUMNS` is `METRICS + 1`.
pub(super) fn format_paper_table<'a, const METRICS: usize, const COLUMNS: usize>(
    measured_title: &str,
    measured: impl IntoIterator<Item = (&'a str, Vec<[Option<f64>; METRICS]>)>,
    published_title: &str,
    published: &[[&str; COLUMNS]],
) -> Vec<Vec<String>> {
    let format_title = |title: &str| {
        let mut row = vec![String::new(); COLUMNS];
        row[0] = title.into();
        row
    };
    let mut rows = vec![format_title(measured_title)];
    for (name, folds) in measured {
        let cells =
            (0..METRICS).map(|index| format_mean_and_std_dev(folds.iter().map(|fold| fold[index])));
        rows.push([name.to_owned()].into_iter().chain(cells).collect());
    }
    rows.push(format_title(published_title));
    rows.extend(published.iter().map(|row| row.map(String::from).to_vec()));
    rows
}

/// Starts the HTML report of a reproduction with its protocol and table.
pub(super) fn create_reproduction_page(
    protocol: &str,
    header: &[&str],
    rows: Vec<Vec<String>>,
) -> HtmlPage {
    let mut page = HtmlPage::new("nirmatch reproduction");
    page.add_text("p", &format!("Protocol: {protocol}."));
    page.add_table("rates", header.iter().copied(), rows);
    page
}

/// Formats per-fold rates in percent. The result is empty if any fold lacks the rate.
fn format_mean_and_std_dev(folds: impl Iterator<Item = Option<f64>>) -> String {
    let percents: Option<Vec<_>> = folds.map(|rate| Some(100.0 * rate?)).collect();
    match percents.as_deref() {
        None => String::new(),
        Some([result]) => format!("{result:.1}"),
        Some(values) => {
            let ScoreDistribution { mean, std_dev } = ScoreDistribution::from_samples(values);
            format!("{mean:.1} ± {std_dev:.1}")
        }
    }
}

/// One configuration of a hyperparameter search, with its results.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SearchTrial {
    #[serde(flatten)]
    pub settings: CoupleConfig,
    /// Rank-1 on the held-out probes; 0 if training diverged.
    pub rank_1: f32,
    /// The mean of rank-1 and the TARs. A metric can rank well and still have no threshold that
    /// suits all subjects.
    #[serde(rename = "standing")]
    pub selection_score: f32,
}

/// The method-specific part of a [`TrainingReport`].
#[derive(Debug, Default, Serialize)]
pub struct MethodDetails {
    pub command: &'static str,
    pub settings: Value,
    /// The loss at each step.
    pub losses: Vec<f32>,
    pub remarks: Vec<String>,
    /// The accuracy of IDNet's classifier on held-out images.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f64>,
    /// Set only by `search`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "grid")]
    pub heatmap: Option<SearchHeatmap>,
    /// Set only by `search`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trials: Vec<SearchTrial>,
}

impl MethodDetails {
    pub(super) fn new(command: &'static str, settings: &impl Serialize, losses: Vec<f32>) -> Self {
        // Round-trip through text, so that `f32` values keep their shortest representation.
        let settings = serde_json::to_string(settings).and_then(|text| serde_json::from_str(&text));
        Self {
            command,
            settings: settings.expect("settings have only text keys"),
            losses,
            ..Self::default()
        }
    }
}

/// A training run, with its result compared against the base bundle.
#[derive(Debug, Serialize)]
pub struct TrainingReport {
    pub version: u32,
    #[serde(flatten)]
    pub details: MethodDetails,
    #[serde(rename = "trained_people")]
    pub trained_subject_count: usize,
    #[serde(rename = "held_out_people")]
    pub held_out_subject_count: usize,
    /// Whether the result has a lower selection score than the base.
    #[serde(rename = "worse")]
    pub is_worse: bool,
    /// The server does not start with an uncalibrated bundle.
    #[serde(rename = "calibrated")]
    pub is_calibrated: bool,
    /// The base bundle on the held-out subjects.
    pub before: eval::EvaluationReport,
    /// The trained bundle on the same subjects.
    pub after: eval::EvaluationReport,
}

impl TrainingReport {
    pub(super) fn new(
        details: MethodDetails,
        [trained_subject_count, held_out_subject_count]: [usize; 2],
        mut before: eval::EvaluationReport,
        mut after: eval::EvaluationReport,
        is_calibrated: bool,
    ) -> Self {
        before.failures.clear();
        after.failures.clear();
        Self {
            version: 1,
            is_worse: compute_selection_score(&after) < compute_selection_score(&before) - 1e-6,
            details,
            trained_subject_count,
            held_out_subject_count,
            is_calibrated,
            before,
            after,
        }
    }

    pub fn format_summary(&self) -> Vec<String> {
        let (trained, held_out) = (self.trained_subject_count, self.held_out_subject_count);
        let comparison = if self.is_worse { "worse than" } else { "no worse than" };
        let mut lines = vec![
            format!("Trained on {trained} subjects, with {held_out} held out."),
            format!("The comparison has {}", self.after.format_summary()),
            format!("By the mean of rank-1 and TAR, the result is {comparison} the base bundle."),
        ];
        lines.extend((!self.after.decisions.is_empty()).then(|| {
            "\"TAR at\" rows derive their threshold from these scores; \"Verify:\" rows use the \
             calibrated threshold of a server."
                .into()
        }));
        lines.extend(self.details.remarks.iter().cloned());
        lines.extend((!self.is_calibrated).then(|| {
            "Without --nir frames the bundle has no calibration; to serve it, run `couple` or `nirmatch calibrate`.".into()
        }));
        lines
    }

    /// The column names for [`Self::format_rows`].
    pub const HEADER: [&str; 3] = ["On held-out subjects, %", "Before", "After"];

    /// Formats each rate before and after training.
    pub fn format_rows(&self) -> Vec<[String; 3]> {
        let percent = |rate: Option<f64>| rate.map(|rate| format!("{:.2}", 100.0 * rate));
        let compare = |before: Option<&MetricSummaries>, after: &MetricSummaries| {
            after
                .0
                .iter()
                .map(|(name, summary)| {
                    let before = before.and_then(|summaries| Some(summaries.get(&name.key)?.mean));
                    let [before, after] = [before, Some(summary.mean)].map(percent);
                    [name.label.clone(), before.unwrap_or_default(), after.unwrap_or_default()]
                })
                .collect::<Vec<_>>()
        };
        let mut rows = compare(Some(&self.before.metrics), &self.after.metrics);
        let [before, after] = [&self.before, &self.after];
        if let Some((before, after)) = before.distractors.last().zip(after.distractors.last()) {
            let name = format!("Rank-1 with {} distractors", after.distractors);
            let [before, after] =
                [before, after].map(|result| percent(Some(result.rank_1.mean)).unwrap_or_default());
            rows.push([name, before, after]);
        }
        if let Some(after) = after.decisions.first() {
            rows.extend(compare(
                before.decisions.first().map(|result| &result.metrics),
                &after.metrics,
            ));
        }
        rows
    }

    pub fn render_html(&self) -> String {
        let mut page = HtmlPage::new(&format!("nirmatch-train {}", self.details.command));
        page.add_list(&self.format_summary());
        page.add_table("rates change", Self::HEADER, self.format_rows());
        let reports = [("Before", &self.before), ("After", &self.after)];
        page.add_plots([
            ("Loss", self.build_loss_plot()),
            ("CMC", Plot::from_cmc(reports.map(|(name, report)| (name, &report.cmc[..])))),
            ("ROC", Plot::from_roc(reports.map(|(name, report)| (name, &report.roc[..])))),
        ]);
        page.add_svgs(
            self.details
                .heatmap
                .as_ref()
                .map(|heatmap| (SearchHeatmap::TITLE, heatmap.render_svg())),
        );
        page.add_text("h2", "Settings");
        page.add_table("", [], self.format_settings());
        page.into_html()
    }

    /// Formats each setting as `[flag, value]`.
    pub fn format_settings(&self) -> impl Iterator<Item = [String; 2]> {
        let settings = self.details.settings.as_object().into_iter().flatten();
        settings.map(|(name, value)| {
            let value = value.as_str().map_or_else(|| value.to_string(), String::from);
            [format!("--{}", name.replace('_', "-")), value]
        })
    }

    fn build_loss_plot(&self) -> Plot<'static> {
        let losses = &self.details.losses;
        let steps_per_point = losses.len().div_ceil(MAX_LOSS_CURVE_POINTS).max(1);
        let points = losses.chunks(steps_per_point).enumerate().map(|(index, steps)| {
            let mean = steps.iter().sum::<f32>() / steps.len() as f32;
            [(index * steps_per_point + steps.len()) as f64, f64::from(mean)]
        });
        Plot {
            axes: [("Step", AxisUnit::Number), ("Loss", AxisUnit::Number)],
            curves: vec![("", points.collect())],
        }
    }
}
