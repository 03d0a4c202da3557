//! Feature extraction with the configured models, for a run without a server.

use indicatif::{ProgressBar, ProgressStyle};

use super::{DatasetExtractor, Error};
use crate::config::Config;
use crate::model::DownloadProgress;
use crate::model_loader::{LoadedModels, load_models};

/// The configured models and worker count.
pub struct OfflineModels {
    models: LoadedModels,
    worker_count: usize,
}

impl OfflineModels {
    /// Accepts models without a calibration.
    pub fn new(
        config: Config,
        mut progress: impl FnMut(DownloadProgress) + Send,
    ) -> Result<Self, Error> {
        Ok(Self { models: load_models(&config, &mut progress)?, worker_count: config.workers })
    }

    /// Runs the models as the server would.
    pub fn build_extractor(&self) -> DatasetExtractor<'_> {
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} images, {eta} left");
        DatasetExtractor {
            runtime: &self.models.runtime,
            bundle: &self.models.bundle,
            score_model: self.models.score_model.as_ref().ok(),
            options: self.models.options.clone(),
            worker_count: self.worker_count,
            progress: ProgressBar::no_length().with_style(style.expect("the template is valid")),
        }
    }
}
