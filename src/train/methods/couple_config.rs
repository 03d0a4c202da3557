//! The flags of `couple`, which `search`, `reproduce` and their reports also use.

use serde::Serialize;

use crate::train::network::Sections;
use crate::train::value_parsers::{parse_count, parse_non_negative};
use crate::types::template::Metric;

/// The training schedule, with the paper's defaults.
#[derive(Clone, Copy, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "Training")]
pub struct CoupleSchedule {
    /// Number of training steps; the learning rate halves after each quarter
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = parse_count)]
    pub steps: usize,
    /// Pairs per step
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = parse_count)]
    pub batch: usize,
}

/// The configuration of `couple`.
#[derive(Clone, Copy, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "Training")]
pub struct CoupleConfig {
    #[command(flatten)]
    #[serde(flatten)]
    // A doc comment here would replace the command's help.
    pub schedule: CoupleSchedule,
    /// Trainable sections of VisNet: one of 1 to 5, a range such as 2-5, or none
    #[arg(long, value_name = "SECTIONS", default_value_t = Self::DEFAULT_VIS_SECTIONS)]
    pub vis_sections: Sections,
    /// Trainable sections of NIRNet
    #[arg(long, value_name = "SECTIONS", default_value_t = Sections::ALL)]
    pub nir_sections: Sections,
    /// Initial learning rate (the paper gives no value)
    #[arg(long, value_name = "RATE", default_value_t = 0.01, value_parser = parse_non_negative)]
    pub learning_rate: f32,
    /// L2 weight decay (the default is not from the paper)
    #[arg(long, value_name = "DECAY", default_value_t = 5e-4, value_parser = parse_non_negative)]
    pub weight_decay: f32,
    /// Contrastive margin, in median embedding norms (the default is not from the paper)
    #[arg(long, value_name = "LENGTHS", default_value_t = 1.2, value_parser = parse_non_negative)]
    pub margin: f32,
    /// Metric that the bundle uses to compare embeddings
    #[arg(long, default_value_t = Metric::Cosine)]
    pub metric: Metric,
}

impl CoupleConfig {
    /// The best choice named in the paper's text, with all of NIRNet trainable.
    pub(super) const DEFAULT_VIS_SECTIONS: Sections = Sections::new(1, 2);

    /// Resets `metric`, which does not affect training, for use in a cache key.
    pub(super) fn without_metric(self) -> Self {
        let metric = Metric::Cosine;
        Self { metric, ..self }
    }
}
