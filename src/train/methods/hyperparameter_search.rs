//! Selects the hyperparameters of `couple` on held-out subjects (Reale et al. 2016, section 5.3).

use super::couple_config::CoupleSchedule;
use super::search_heatmap::SearchHeatmap;
use crate::eval::{self, EvaluationOptions};
use crate::train::cache::CacheKey;
use crate::train::network::Sections;
use crate::train::report::{MethodDetails, SearchTrial, compute_selection_score};
use crate::train::value_parsers::parse_non_negative;
use crate::train::{CoupleConfig, DatasetSplit, Error, TrainedBundle, Trainer};
use crate::types::template::Metric;

/// The choices of the paper's Table 4: all ranges that contain the first or the last section.
const DEFAULT_SECTION_CHOICES: &str = "1,1-2,1-3,1-4,1-5,2-5,3-5,4-5,5";

/// The search space of [`Trainer::search_hyperparameters`].
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Training")]
pub struct SearchSpace {
    #[command(flatten)]
    schedule: CoupleSchedule,
    /// Trainable sections of VisNet to try
    #[arg(long, value_name = "SECTIONS", value_delimiter = ',', default_value = DEFAULT_SECTION_CHOICES)]
    vis_sections: Vec<Sections>,
    /// Trainable sections of NIRNet to try
    #[arg(long, value_name = "SECTIONS", value_delimiter = ',', default_value = DEFAULT_SECTION_CHOICES)]
    nir_sections: Vec<Sections>,
    /// Initial learning rates to try
    #[arg(long, value_name = "RATE", value_delimiter = ',', default_value = "0.001,0.003,0.01", value_parser = parse_non_negative)]
    learning_rate: Vec<f32>,
    /// Weight decays to try
    #[arg(long, value_name = "DECAY", value_delimiter = ',', default_value = "0.0005,0.005", value_parser = parse_non_negative)]
    weight_decay: Vec<f32>,
    /// Contrastive margins to try
    #[arg(long, value_name = "LENGTHS", value_delimiter = ',', default_value = "0.8,1.2,1.6", value_parser = parse_non_negative)]
    margin: Vec<f32>,
    /// Metrics with which each result is scored
    #[arg(long, value_delimiter = ',', default_value = "cosine,l2,l1")]
    metric: Vec<Metric>,
}

impl SearchSpace {
    /// Lists every combination of learning rate, weight decay and margin, using the paper's
    /// sections if they are in the search space.
    fn list_hyperparameter_configs(&self) -> Vec<CoupleConfig> {
        let prefer = |choices: &[Sections], preferred| {
            if choices.contains(&preferred) { preferred } else { choices[0] }
        };
        let mut choices = Vec::new();
        for &learning_rate in &self.learning_rate {
            for &weight_decay in &self.weight_decay {
                choices.extend(self.margin.iter().map(|&margin| CoupleConfig {
                    schedule: self.schedule,
                    vis_sections: prefer(&self.vis_sections, CoupleConfig::DEFAULT_VIS_SECTIONS),
                    nir_sections: prefer(&self.nir_sections, Sections::ALL),
                    learning_rate,
                    weight_decay,
                    margin,
                    metric: Metric::Cosine,
                }));
            }
        }
        choices
    }

    fn list_section_configs(&self, best: CoupleConfig) -> Vec<CoupleConfig> {
        let row = |&vis_sections| {
            self.nir_sections.iter().map(move |&nir_sections| CoupleConfig {
                vis_sections,
                nir_sections,
                ..best
            })
        };
        self.vis_sections.iter().flat_map(row).collect()
    }
}

impl Trainer<'_> {
    /// Searches the learning rate, weight decay and margin, then the sections with the best of
    /// those, and returns the best bundle. A full grid search would take twenty times as long.
    pub fn search_hyperparameters(
        &self,
        split: &DatasetSplit,
        search_space: &SearchSpace,
    ) -> Result<TrainedBundle, Error> {
        let includes_none = |sections: &[Sections]| sections.contains(&Sections::NONE);
        if includes_none(&search_space.vis_sections) && includes_none(&search_space.nir_sections) {
            let message = "--vis-sections and --nir-sections both include `none`, which leaves \
                           no trainable section; use it for one network only";
            return Err(Error::Data(message.into()));
        }
        self.validate_split(split)?;
        let experiment_key = self.compute_experiment_key(split);
        let mut trials = self.run_trials(
            split,
            experiment_key,
            &search_space.list_hyperparameter_configs(),
            &search_space.metric,
        )?;
        let section_configs = search_space.list_section_configs(find_best_trial(&trials).settings);
        let section_trials =
            self.run_trials(split, experiment_key, &section_configs, &search_space.metric)?;
        let selected = find_best_trial(&section_trials).settings;
        let trials_with_metric =
            section_trials.chunks(search_space.metric.len()).filter_map(|cell_trials| {
                cell_trials.iter().find(|trial| trial.settings.metric == selected.metric)
            });
        let heatmap = SearchHeatmap {
            vis_sections: search_space.vis_sections.clone(),
            nir_sections: search_space.nir_sections.clone(),
            rank_1: trials_with_metric.map(|trial| trial.rank_1).collect(),
        };
        trials.extend(section_trials);

        let coupled = self.train_coupled_networks(split, &selected)?;
        let bundle = coupled.export_bundle(selected.metric)?;
        let mut details = MethodDetails::new("search", &selected, coupled.state.losses);
        let remark =
            "The settings were selected on the held-out subjects, so these rates are optimistic.";
        details.remarks.push(remark.into());
        (details.heatmap, details.trials) = (Some(heatmap), trials);
        self.finalize_bundle(bundle, split, Vec::new(), details)
    }

    /// Scores each of the `choices` with each metric, reusing results cached under
    /// `experiment_key`.
    fn run_trials(
        &self,
        split: &DatasetSplit,
        experiment_key: CacheKey,
        choices: &[CoupleConfig],
        metrics: &[Metric],
    ) -> Result<Vec<SearchTrial>, Error> {
        let mut trials = Vec::new();
        for (number, choice) in (1..).zip(choices) {
            let key = CacheKey::new("trial", (experiment_key, choice.without_metric(), metrics));
            let scores = self.cache.get_or_compute_floats(key, || {
                tracing::info!("trial {number} of {}", choices.len());
                Ok(self.run_trial(split, choice, metrics)?.into_flattened())
            })?;
            let scored = metrics.iter().zip(scores.as_chunks().0);
            trials.extend(scored.map(|(&metric, &[rank_1, selection_score])| SearchTrial {
                settings: CoupleConfig { metric, ..*choice },
                rank_1,
                selection_score,
            }));
        }
        Ok(trials)
    }

    fn run_trial(
        &self,
        split: &DatasetSplit,
        choice: &CoupleConfig,
        metrics: &[Metric],
    ) -> Result<Vec<[f32; 2]>, Error> {
        let coupled = match self.train_coupled_networks(split, choice) {
            Err(Error::Diverged) => return Ok(vec![[0.0; 2]; metrics.len()]),
            coupled => coupled?,
        };
        let score = |&metric| {
            let bundle = match coupled.export_bundle(metric) {
                Err(Error::Diverged) => return Ok([0.0; 2]),
                bundle => bundle?,
            };
            let extractor = self.build_extractor(&bundle, None);
            let report = eval::evaluate_protocol(
                &extractor,
                &split.protocol,
                &EvaluationOptions::default(),
                None,
            )?;
            let rank_1 = report.metrics.get("rank_1").map(|summary| summary.mean as f32);
            Ok([rank_1.unwrap_or_default(), compute_selection_score(&report)])
        };
        let scores = metrics.iter().map(score).collect::<Result<_, Error>>()?;
        self.cache.remove_entry(coupled.state.checkpoint_key);
        Ok(scores)
    }
}

/// Returns the first trial with the highest selection score.
fn find_best_trial(trials: &[SearchTrial]) -> SearchTrial {
    let best = trials.iter().min_by(|a, b| b.selection_score.total_cmp(&a.selection_score));
    *best.expect("every list has a default")
}
