//! The state shared by the runs of one command: base bundle, cache and seed.

use super::cache::{CacheKey, derive_seed};
use super::network::ComputeBackend;
use super::{Interrupt, TrainingCache};
use crate::decision::ScoreModel;
use crate::eval::DatasetExtractor;
use crate::model::{Bundle, Precision};

/// Each training method is a method of this type.
pub struct Trainer<'a> {
    /// The bundle that training starts from.
    pub base: DatasetExtractor<'a>,
    pub cache: &'a TrainingCache,
    pub backend: ComputeBackend,
    /// Stops a run at its next step.
    pub interrupt: Interrupt,
    /// The same seed and data give the same networks, on any number of cores.
    pub seed: u64,
}

impl<'a> Trainer<'a> {
    /// Returns a trainer with `bundle` as its base, without a calibration.
    pub fn with_base(&self, bundle: &'a Bundle) -> Self {
        Self {
            base: self.build_extractor(bundle, None),
            backend: self.backend.clone(),
            interrupt: self.interrupt.clone(),
            ..*self
        }
    }

    /// Builds an extractor for `bundle` with the options of the base.
    pub(super) fn build_extractor<'b>(
        &self,
        bundle: &'b Bundle,
        score_model: Option<&'b ScoreModel>,
    ) -> DatasetExtractor<'b>
    where
        'a: 'b,
    {
        let mut extractor: DatasetExtractor<'b> = self.base.clone();
        extractor.options.median_embedding_norm =
            score_model.map(|model| model.calibration.median_embedding_norm);
        DatasetExtractor { bundle, score_model, ..extractor }
    }

    /// Returns a trainer that runs networks as `eval --paper` does.
    pub(super) fn with_paper_mode(&self) -> Self {
        let mut trainer = self.with_base(self.base.bundle);
        trainer.base.options.paper_mode = true;
        trainer.base.options.precision = Precision::Float;
        trainer
    }

    /// Returns a key that identifies the base networks, their spec and their options.
    pub(super) fn compute_base_key(&self) -> CacheKey {
        let (bundle, options) = (self.base.bundle, &self.base.options);
        let networks = (bundle.vis_digest(), bundle.nir_digest(), bundle.metric(), bundle.spec());
        let precision = options.precision.to_string();
        CacheKey::new("origin", (networks, precision, options.paper_mode))
    }

    /// Creates the RNG for use number `index` of `stream`, so that checkpoints need no RNG state.
    pub(super) fn create_rng(&self, stream: &str, index: usize) -> fastrand::Rng {
        fastrand::Rng::with_seed(derive_seed(self.seed, stream, index))
    }

    /// Returns the `count` indices in `0..total` for `step`. Each epoch is a new permutation.
    pub(super) fn sample_batch_indices(
        &self,
        stream: &str,
        total: usize,
        step: usize,
        count: usize,
    ) -> Vec<usize> {
        let (mut next, end) = (step * count, (step + 1) * count);
        let mut indices = Vec::with_capacity(count);
        while next < end {
            let mut order: Vec<_> = (0..total).collect();
            self.create_rng(stream, next / total).shuffle(&mut order);
            indices.extend(order[next % total..].iter().take(end - next));
            next = step * count + indices.len();
        }
        indices
    }
}
