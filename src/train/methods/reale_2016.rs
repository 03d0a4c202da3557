//! Reproduces Tables 2 and 3 of Reale et al. (2016).

use serde::{Deserialize, Serialize};

use crate::eval::plot::Plot;
use crate::eval::{self, DatasetExtractor, EvaluationOptions, Protocol};
use crate::model_loader::get_network_digests;
use crate::train::cache::CacheKey;
use crate::train::report::{create_reproduction_page, format_paper_table};
use crate::train::{CoupleConfig, DatasetSplit, Error, Trainer};
use crate::types::spectrum::BySpectrum;

/// The evaluation report key and the label of each table column.
const TABLE_METRICS: [(&str, &str); 3] = [
    ("rank_1", "Rank-1"),
    ("verified_at_0.01", "TAR at 1% FMR"),
    ("verified_at_0.001", "TAR at 0.1% FMR"),
];

/// A table of the paper.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum RealeTable {
    /// Table 2, from View 2 of CASIA NIR-VIS 2.0.
    NirVis,
    /// Table 3, from ten splits of CASIA HFB into 100 training and 100 test subjects.
    Hfb,
}

impl RealeTable {
    fn title(self) -> &'static str {
        match self {
            Self::NirVis => "Published: Table 2, on CASIA NIR-VIS 2.0",
            Self::Hfb => "Published: Table 3, on CASIA HFB",
        }
    }

    /// Method names and citation numbers are the paper's.
    fn rows(self) -> &'static [[&'static str; 4]] {
        match self {
            Self::NirVis => &[
                ["IDNet", "58.6 ± 2.0", "", "39.0"],
                ["CDFL [9]", "71.5 ± 1.4", "", "55.1"],
                ["LMCFL [10]", "75.7 ± 2.5", "", "55.9"],
                ["Juefei-Xu et al. [11]", "78.5 ± 1.67", "", "85.8"],
                ["C-CBFD [20]", "81.8 ± 2.3", "", "47.3"],
                ["Yi et al. [32]", "86.2 ± 0.98", "", "81.29"],
                ["Reale et al.", "87.1 ± 0.88", "", "74.5"],
            ],
            Self::Hfb => &[
                ["IDNet", "80.9", "70.4", "36.2"],
                ["PRS [15]", "87.8", "98.2", "95.8"],
                ["C-DFD [17]", "92.2", "85.6", "65.5"],
                ["THFM [35]", "99.28", "99.66", "98.42"],
                ["Yi et al. [32]", "99.38", "", "92.25"],
                ["Reale et al.", "97.58", "96.9", "85.0"],
            ],
        }
    }
}

/// The results of one network pair on one fold's test subjects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoldResult {
    /// The SHA-256 of each network.
    pub networks: BySpectrum<String>,
    /// Rank-1, then TAR at 1% and 0.1% FMR if there are enough pairs.
    #[serde(rename = "figures")]
    pub metrics: [Option<f64>; 3],
    pub cmc: Vec<f64>,
    /// `[FMR, TAR]` points.
    pub roc: Vec<[f64; 2]>,
}

/// The results on each fold of a protocol.
#[derive(Debug, Serialize)]
pub struct RealeReport {
    pub version: u32,
    pub protocol: String,
    /// The published table to compare with.
    pub published: RealeTable,
    pub settings: CoupleConfig,
    /// Results of the base networks.
    pub uncoupled: Vec<FoldResult>,
    /// Results after training on each fold's training subjects.
    pub coupled: Vec<FoldResult>,
}

impl Trainer<'_> {
    /// Runs `couple` on each fold's training subjects, and scores its test subjects before and
    /// after in paper mode.
    pub fn reproduce_reale(
        &self,
        protocol: &Protocol,
        published: RealeTable,
        settings: &CoupleConfig,
    ) -> Result<RealeReport, Error> {
        let (paper_trainer, splits) = (self.with_paper_mode(), DatasetSplit::from_folds(protocol)?);
        let mut folds = Vec::new();
        for (number, split) in (1..).zip(&splits) {
            tracing::info!("fold {number} of {}", splits.len());
            folds.push(paper_trainer.reproduce_fold(split, settings)?);
        }
        let (uncoupled, coupled) = folds.into_iter().unzip();
        Ok(RealeReport {
            version: 1,
            protocol: protocol.description.clone(),
            published,
            settings: *settings,
            uncoupled,
            coupled,
        })
    }

    fn reproduce_fold(
        &self,
        split: &DatasetSplit,
        settings: &CoupleConfig,
    ) -> Result<(FoldResult, FoldResult), Error> {
        let key = CacheKey::new("fold", (self.compute_experiment_key(split), settings));
        let json = self.cache.get_or_compute(key, || {
            let coupled = self.train_coupled_networks(split, settings)?;
            let bundle = coupled.export_bundle(settings.metric)?;
            let scores = (
                evaluate_split(&self.base, split)?,
                evaluate_split(&self.build_extractor(&bundle, None), split)?,
            );
            self.cache.remove_entry(coupled.state.checkpoint_key);
            Ok(serde_json::to_vec(&scores).expect("scores have only text keys"))
        })?;
        serde_json::from_slice(&json).map_err(|_| self.cache.corrupt_entry_error(key))
    }
}

fn evaluate_split(extractor: &DatasetExtractor, split: &DatasetSplit) -> Result<FoldResult, Error> {
    let report =
        eval::evaluate_protocol(extractor, &split.protocol, &EvaluationOptions::default(), None)?;
    Ok(FoldResult {
        networks: get_network_digests(extractor.bundle),
        metrics: TABLE_METRICS.map(|(key, _)| report.metrics.get(key).map(|summary| summary.mean)),
        cmc: report.cmc,
        roc: report.roc,
    })
}

impl RealeReport {
    /// The column names for [`Self::format_rows`].
    pub fn header() -> Vec<&'static str> {
        ["%"].into_iter().chain(TABLE_METRICS.map(|(_, name)| name)).collect()
    }

    /// Formats the measured rows, followed by the published ones.
    pub fn format_rows(&self) -> Vec<Vec<String>> {
        let measured = self
            .results()
            .map(|(name, folds)| (name, folds.iter().map(|fold| fold.metrics).collect::<Vec<_>>()));
        format_paper_table(
            &format!("Measured: {} folds", self.coupled.len()),
            measured,
            self.published.title(),
            self.published.rows(),
        )
    }

    pub fn render_html(&self) -> String {
        let mut page =
            create_reproduction_page(&self.protocol, &Self::header(), self.format_rows());
        let cmcs = self.results().map(|(name, folds)| {
            (
                name,
                eval::compute_mean_cmc(
                    &folds.iter().map(|fold| fold.cmc.clone()).collect::<Vec<_>>(),
                ),
            )
        });
        let rocs = self.results().map(|(name, folds)| {
            (
                name,
                eval::compute_mean_roc(
                    &folds.iter().map(|fold| fold.roc.clone()).collect::<Vec<_>>(),
                ),
            )
        });
        page.add_plots([
            ("CMC", Plot::from_cmc(cmcs.iter().map(|(name, curve)| (*name, &curve[..])))),
            ("ROC", Plot::from_roc(rocs.iter().map(|(name, curve)| (*name, &curve[..])))),
        ]);
        page.into_html()
    }

    fn results(&self) -> [(&'static str, &[FoldResult]); 2] {
        [("Uncoupled", &self.uncoupled), ("Coupled", &self.coupled)]
    }
}
