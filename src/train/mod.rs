//! Offline training and ONNX export.
//!
//! A [`Trainer`] holds the state shared by all methods. [`network`] makes an ONNX graph
//! differentiable, each method defines an objective for `training_loop`, and `finalize` calibrates
//! and evaluates the result. See `docs/training.md`.

mod augmentation;
mod cache;
mod calibration;
mod checkpoint;
pub mod ensemble;
mod face_cache;
mod finalize;
mod interrupt;
mod methods;
pub mod network;
mod optimizer;
mod output_directory;
pub mod report;
mod split;
mod trainer;
mod training_loop;
mod value_parsers;

use std::path::PathBuf;

pub use cache::TrainingCache;
pub use finalize::TrainedBundle;
pub use interrupt::Interrupt;
pub use methods::adapt::AdaptConfig;
pub use methods::couple_config::CoupleConfig;
pub use methods::hyperparameter_search::SearchSpace;
pub use methods::idnet::{IdnetConfig, build_idnet_graph};
pub use methods::import::ImportArgs;
pub use methods::reale_2016::{RealeReport, RealeTable};
pub use methods::search_heatmap::SearchHeatmap;
pub use output_directory::OutputDirectory;
pub use split::DatasetSplit;
pub use trainer::Trainer;

use crate::{eval, model, vision};

/// A training error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Eval(#[from] eval::Error),
    #[error(transparent)]
    Model(#[from] model::Error),
    #[error(transparent)]
    Vision(#[from] vision::Error),
    /// The dataset or configuration is unsuitable for the requested method.
    #[error("{0}")]
    Data(String),
    /// There is no mated pair, or no non-mated pair.
    #[error("too few training subjects have a detected face in both spectra")]
    TooFewPairs,
    #[error(
        "the trainer does not support the operator {0} that produces {1:?}; use `import` to take \
         the network without fine-tuning"
    )]
    UnsupportedOperator(String, String),
    #[error("the network's outputs overflow or vanish; train it with a lower --learning-rate")]
    Diverged,
    /// A signal was received and a checkpoint was saved.
    #[error("stopped at step {0}; run the same command again to resume")]
    Interrupted(usize),
    #[error("{} already holds models; pass a new directory as --out", .0.display())]
    OutputNotEmpty(PathBuf),
    /// Concurrent runs would overwrite each other's checkpoints.
    #[error("another run is using {}", .0.display())]
    CacheLocked(PathBuf),
    #[error("{} is corrupt; delete it and run the command again", .0.display())]
    CorruptCacheFile(PathBuf),
}
