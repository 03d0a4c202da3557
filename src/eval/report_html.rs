//! Renders an evaluation report as HTML.

use super::plot::{AxisUnit, Plot};
use super::report::MetricSummaries;
use super::{EvaluationReport, HtmlPage, ImageRole};

/// `report.json` lists all failures.
const MAX_LISTED_FAILURES: usize = 200;

pub(super) fn render_report(report: &EvaluationReport) -> String {
    let add_rate_table = |page: &mut HtmlPage, summaries: &MetricSummaries| {
        page.add_table("rates", summaries.header(), summaries.format_rows())
    };
    let mut page = HtmlPage::new("nirmatch evaluation");
    page.add_text("p", &report.format_summary());
    page.add_list(&report.notes);
    add_rate_table(&mut page, &report.metrics);
    page.add_plots([
        ("CMC", Plot::from_cmc([("", &report.cmc[..])])),
        ("ROC", Plot::from_roc([("", &report.roc[..])])),
        ("Rank-1 as distractors are added", build_distractor_plot(report)),
    ]);
    if !report.decisions.is_empty() {
        page.add_text("h2", "Server decisions");
    }
    for decisions in &report.decisions {
        page.add_text("h3", &decisions.format_title());
        add_rate_table(&mut page, &decisions.metrics);
    }
    if !report.differences_from_papers.is_empty() {
        page.add_text("h2", "Remaining differences from the papers");
        page.add_list(&report.differences_from_papers);
    }
    page.add_text("h2", "Run parameters");
    let run = report.run.iter().map(|(key, value)| [key, value.as_str()]);
    page.add_table("", [], run);

    let failure_count = report.failures.len();
    if failure_count > 0 {
        page.add_text("h2", &format!("Failed images: {failure_count}"));
        let rows = report.failures.iter().take(MAX_LISTED_FAILURES).map(|failure| {
            let role = match failure.role {
                ImageRole::Reference => "gallery",
                ImageRole::Probe => "probe",
            };
            [role, &failure.subject, &failure.path, &failure.reason]
        });
        page.add_table("", ["Role", "Subject", "File", "Reason"], rows);
    }
    if failure_count > MAX_LISTED_FAILURES {
        page.add_text("p", "The rest are in report.json.");
    }
    page.into_html()
}

fn build_distractor_plot(report: &EvaluationReport) -> Plot<'static> {
    let enrolled: usize = report.folds.iter().map(|size| size.enrolled_count).sum();
    let enrolled = enrolled as f64 / report.folds.len() as f64;
    let points = report
        .distractors
        .iter()
        .map(|result| [enrolled + result.distractors as f64, result.rank_1.mean]);
    Plot {
        axes: [("Gallery size", AxisUnit::Number), ("Rank-1", AxisUnit::Fraction)],
        curves: vec![("", points.collect())],
    }
}
