//! Reproduces Table I of Klare and Jain (2010).

use std::collections::HashSet;

use serde::Serialize;

use super::training_set::TrainingSet;
use super::{EnsembleConfig, TrainedEnsemble};
use crate::decision::Reranker;
use crate::ensemble::{Ensemble, LocalDescriptors};
use crate::eval::metrics::{self, ProbeScores};
use crate::eval::plot::Plot;
use crate::eval::samples::Sample;
use crate::eval::{self, Fold, Protocol, samples};
use crate::train::report::{create_reproduction_page, format_paper_table};
use crate::train::{DatasetSplit, Error, Trainer};
use crate::types::matcher_kind::MatcherKind;
use crate::types::spectrum::{BySpectrum, Spectrum};

/// The false match rates of Table I.
const TABLE_FMRS: [f64; 3] = [0.001, 0.01, 0.1];

/// The matchers, with the paper's names where it has them.
const MATCHERS: [(&str, MatcherKind); 6] = [
    ("FE-NN", MatcherKind::FeNn),
    ("FE-SR", MatcherKind::FeSr),
    ("NNSR", MatcherKind::Nnsr),
    ("Networks", MatcherKind::Networks),
    ("NNSR + networks", MatcherKind::Sum),
    ("Fused", MatcherKind::Fused),
];

/// Table I, with the rank-1 values from the paper's text.
const PUBLISHED_ROWS: [[&str; 5]; 7] = [
    ["FE-NN", "48.78 ± 3.87", "73.49 ± 3.72", "95.94 ± 0.56", ""],
    ["FE-SR", "77.56 ± 2.96", "94.04 ± 1.49", "99.63 ± 0.21", ""],
    ["NNSR", "79.05 ± 4.48", "91.37 ± 1.99", "98.15 ± 0.46", ""],
    ["FaceVACS", "85.62 ± 2.17", "93.80 ± 0.65", "98.24 ± 0.07", ""],
    ["NNSR + FaceVACS", "93.45 ± 0.96", "97.06 ± 0.39", "99.41 ± 0.17", "97.6"],
    ["FE-NN, LBP alone", "", "", "", "82.5"],
    ["FE-NN, HOG alone", "", "", "", "88.8"],
];

/// The results on each split of a protocol.
#[derive(Debug, Serialize)]
pub struct KlareJainReport {
    pub version: u32,
    pub protocol: String,
    pub settings: EnsembleConfig,
    /// The `fused` weight selected on each split's training subjects.
    pub weights: Vec<f64>,
    /// One entry per matcher, then one per descriptor type.
    pub lines: Vec<MatcherResult>,
}

#[derive(Debug, Serialize)]
pub struct MatcherResult {
    pub name: &'static str,
    /// For each split: TAR at 0.1%, 1% and 10% FMR, and rank-1.
    pub splits: Vec<[Option<f64>; 4]>,
    /// The CMC curve, averaged over splits.
    pub cmc: Vec<f64>,
}

impl Trainer<'_> {
    /// Trains an ensemble on each split's training subjects and scores its test subjects, without
    /// quality gates or a shortlist.
    pub fn reproduce_klare_jain(
        &self,
        protocol: &Protocol,
        config: EnsembleConfig,
    ) -> Result<KlareJainReport, Error> {
        DatasetSplit::from_folds(protocol)?;
        let mut paper_trainer = self.with_paper_mode();
        paper_trainer.base.score_model = self.base.score_model;
        let training_set =
            TrainingSet::extract(&paper_trainer, &collect_unique_images(protocol), config)?;

        let (mut weights, mut splits) = (Vec::new(), Vec::new());
        for (number, fold) in (1..).zip(&protocol.folds) {
            tracing::info!("split {number} of {}", protocol.folds.len());
            let (weight, rows) = score_fold(&training_set, protocol, fold)?;
            let subject_count = samples::group_by_subject(&fold.gallery).len();
            splits.push(
                rows.iter().map(|rows| compute_metrics(rows, subject_count)).collect::<Vec<_>>(),
            );
            weights.push(weight);
        }
        let names = MATCHERS.map(|(name, _)| name).into_iter();
        let line = |(index, name): (usize, _)| {
            let (splits, cmcs): (_, Vec<_>) =
                splits.iter().map(|results| results[index].clone()).unzip();
            let cmc = eval::compute_mean_cmc(&cmcs);
            MatcherResult { name, splits, cmc }
        };
        let names = names.chain(["FE-NN, LBP alone", "FE-NN, HOG alone"]);
        Ok(KlareJainReport {
            version: 1,
            protocol: protocol.description.clone(),
            settings: config,
            weights,
            lines: names.enumerate().map(line).collect(),
        })
    }
}

fn collect_unique_images(protocol: &Protocol) -> BySpectrum<Vec<Sample>> {
    BySpectrum::from_fn(|spectrum| {
        let listed = protocol.folds.iter().flat_map(|fold| {
            fold.training[spectrum].iter().chain(match spectrum {
                Spectrum::Visible => &fold.gallery,
                Spectrum::Nir => &fold.probes,
            })
        });
        let mut seen = HashSet::new();
        listed.filter(|&sample| seen.insert(sample)).cloned().collect()
    })
}

/// Returns the fusion weight and the scores for each table row.
fn score_fold(
    training_set: &TrainingSet,
    protocol: &Protocol,
    fold: &Fold,
) -> Result<(f64, Vec<Vec<ProbeScores>>), Error> {
    let subjects = training_set.group_usable_samples(&fold.training);
    let trained = TrainedEnsemble::new(training_set, &subjects)?;
    let compute_test_templates = |ensemble: &Ensemble| {
        training_set.compute_templates(ensemble, fold.gallery.iter().chain(&fold.probes))
    };
    let build_reranker = |matcher| Reranker {
        matcher_kind: matcher,
        weight: trained.report.weight,
        ensemble_calibration: trained.calibration.clone(),
        background_templates: trained.background_templates.clone(),
        shortlist_size: usize::MAX,
    };
    let templates = compute_test_templates(&trained.ensemble);
    let matcher_rows = MATCHERS.map(|(_, matcher)| {
        training_set.score_fold(protocol, fold, &templates, build_reranker(matcher))
    });
    let mut rows = Vec::from(matcher_rows);
    for pool in [LocalDescriptors::LBP, LocalDescriptors::HOG] {
        let templates = compute_test_templates(&training_set.train_ensemble(&subjects, pool)?);
        rows.push(training_set.score_fold(
            protocol,
            fold,
            &templates,
            build_reranker(MatcherKind::FeNn),
        ));
    }
    Ok((trained.report.weight, rows))
}

fn compute_metrics(rows: &[ProbeScores], subject_count: usize) -> ([Option<f64>; 4], Vec<f64>) {
    let mated = rows.iter().filter(|row| row.mated.is_some());
    let ranks: Vec<_> = mated.map(ProbeScores::compute_rank).collect();
    let cmc = metrics::compute_cmc(&ranks, if ranks.is_empty() { 0 } else { subject_count });
    let roc = metrics::build_verification_roc(rows);
    let [strict, middle, loose] = TABLE_FMRS.map(|fmr| roc.compute_tar(fmr));
    ([strict, middle, loose, cmc.first().copied()], cmc)
}

impl KlareJainReport {
    /// The column names for [`Self::format_rows`].
    pub const HEADER: [&str; 5] = ["%", "TAR at 0.1% FMR", "at 1%", "at 10%", "Rank-1"];

    /// Formats the measured rows, followed by the published ones.
    pub fn format_rows(&self) -> Vec<Vec<String>> {
        format_paper_table(
            &format!("Measured: {} splits", self.weights.len()),
            self.lines.iter().map(|line| (line.name, line.splits.clone())),
            "Published: Table I, on CASIA HFB",
            &PUBLISHED_ROWS,
        )
    }

    /// Plots the CMC curve of each matcher, as in the paper's Figure 4.
    pub fn build_cmc_plot(&self) -> Plot<'_> {
        plot_cmc_curves(&self.lines[..MATCHERS.len()])
    }

    pub fn render_html(&self) -> String {
        let mut page = create_reproduction_page(&self.protocol, &Self::HEADER, self.format_rows());
        let descriptors = self.lines[..1].iter().chain(&self.lines[MATCHERS.len()..]);
        page.add_plots([
            ("CMC", self.build_cmc_plot()),
            ("CMC by descriptor", plot_cmc_curves(descriptors)),
        ]);
        page.into_html()
    }
}

fn plot_cmc_curves<'l>(lines: impl IntoIterator<Item = &'l MatcherResult>) -> Plot<'l> {
    Plot::from_cmc(lines.into_iter().map(|line| (line.name, &line.cmc[..])))
}
