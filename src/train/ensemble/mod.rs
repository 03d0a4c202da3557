//! Trains the feature ensemble of Klare and Jain (2010). See `docs/ensemble.md`.

mod cross_validation;
mod fusion_weight;
mod klare_jain_2010;
mod lda;
mod training_set;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use serde::Serialize;

pub use klare_jain_2010::KlareJainReport;
pub use lda::LdaProjection;

use super::output_directory::to_pretty_json;
use super::{Error, Trainer};
use crate::decision::EnsembleCalibration;
use crate::ensemble::{Ensemble, LocalDescriptors, pack_template};
use crate::eval::HtmlPage;
use crate::eval::samples::Sample;
use crate::model::download::sha256_hex;
use crate::model::{Bundle, EnsembleFiles};
use crate::model_loader::{compute_calibration_key, compute_ensemble_key};
use crate::types::spectrum::BySpectrum;
use crate::types::template::Template;
use cross_validation::CrossValidation;
use fusion_weight::WeightTrial;
use training_set::{SamplesBySubject, TrainingSet};

// A doc comment here would replace the command's help.
#[derive(Clone, Copy, Debug, Args, Serialize)]
pub struct EnsembleConfig {
    /// Number of random subspaces; model size and cost grow with it
    #[arg(long, value_name = "K", default_value_t = 100)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::from(1..=400))]
    pub subspaces: usize,
}

/// The report of an ensemble run. It ships with the bundle, so it contains no subject ids or paths.
#[derive(Debug, Serialize)]
pub struct EnsembleReport {
    pub version: u32,
    #[serde(rename = "people")]
    pub subject_count: usize,
    #[serde(rename = "images")]
    pub image_count: usize,
    /// The template dimension.
    pub dimension: usize,
    /// A description of the cross-validation protocol.
    pub held_out: String,
    /// The ensemble's weight in the `fused` matcher.
    pub weight: f64,
    pub trials: Vec<WeightTrial>,
}

/// An ensemble with the data needed to serve it.
struct TrainedEnsemble {
    ensemble: Ensemble,
    background_templates: Vec<Template>,
    calibration: EnsembleCalibration,
    report: EnsembleReport,
}

impl TrainedEnsemble {
    fn new(training_set: &TrainingSet, subjects: &SamplesBySubject) -> Result<Self, Error> {
        let cross_validation = CrossValidation::new(training_set, subjects)?;
        let calibration = cross_validation.fit_calibration(training_set)?;
        let (weight, trials) = cross_validation.select_fusion_weight(training_set, &calibration);
        tracing::info!("training on all {} subjects", subjects.len());
        let ensemble = training_set.train_ensemble(subjects, LocalDescriptors::ALL)?;
        Ok(Self {
            background_templates: training_set.select_background_templates(&ensemble, subjects),
            calibration: EnsembleCalibration { shape: ensemble.shape(), ..calibration },
            report: EnsembleReport {
                version: 1,
                subject_count: subjects.len(),
                image_count: subjects
                    .values()
                    .map(|samples| samples.visible.len() + samples.nir.len())
                    .sum(),
                dimension: ensemble.dimension(),
                held_out: cross_validation.protocol.description,
                weight,
                trials,
            },
            ensemble,
        })
    }
}

impl Trainer<'_> {
    /// Returns the base bundle with an ensemble trained on `images`.
    pub fn train_ensemble(
        &self,
        images: &BySpectrum<Vec<Sample>>,
        config: EnsembleConfig,
    ) -> Result<(Bundle, EnsembleReport), Error> {
        let training_set = TrainingSet::extract(self, images, config)?;
        let mut trained =
            TrainedEnsemble::new(&training_set, &training_set.group_usable_samples(images))?;
        let projections = trained.ensemble.to_bytes();
        let key = compute_ensemble_key(self.base.bundle, &sha256_hex(&projections));
        trained.calibration.calibration = trained.calibration.calibration.with_key(key);
        let background_bytes =
            trained.background_templates.iter().flat_map(pack_template).collect();
        let files = EnsembleFiles::new(
            projections,
            background_bytes,
            to_pretty_json(&trained.calibration),
            trained.report.weight,
        );
        let mut bundle = self.base.bundle.with_ensemble(files);
        // The weight is valid only with this calibration, which may have come from a separate file.
        let key = compute_calibration_key(self.base.bundle);
        bundle
            .set_calibration_json(to_pretty_json(&training_set.calibration.clone().with_key(key)));
        Ok((bundle, trained.report))
    }
}

impl EnsembleReport {
    /// The column names for [`Self::format_rows`].
    pub const HEADER: [&str; 4] = ["Matcher", "Weight", "Rank-1 %", "TAR at 1% FMR"];

    pub fn format_rows(&self) -> Vec<[String; 4]> {
        let percent = |rate: f64| format!("{:.1}", 100.0 * rate);
        let row = |trial: &WeightTrial| {
            let verified = trial.verified.map(percent).unwrap_or_default();
            [trial.matcher.clone(), trial.weight.to_string(), percent(trial.rank_1), verified]
        };
        self.trials.iter().map(row).collect()
    }

    pub fn format_summary(&self) -> [String; 4] {
        [
            format!(
                "Trained on {} images of {} subjects; the template dimension is {}.",
                self.image_count, self.subject_count, self.dimension
            ),
            format!("The table is for {}.", self.held_out),
            if self.weight > 0.0 {
                format!("The matcher `fused` gives the ensemble a weight of {}.", self.weight)
            } else {
                "No weight gave a significant gain, so the matcher `fused` uses only the \
                          networks."
                    .into()
            },
            "The bundle contains face templates of these subjects; protect it like a gallery."
                .into(),
        ]
    }

    pub fn render_html(&self) -> String {
        let mut page = HtmlPage::new("nirmatch ensemble");
        page.add_list(&self.format_summary());
        page.add_table("rates", Self::HEADER, self.format_rows());
        page.into_html()
    }
}
