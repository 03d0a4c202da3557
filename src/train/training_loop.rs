//! The training loop.

use std::time::{Duration, Instant};

use burn::tensor::Tensor;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use rayon::prelude::*;

use super::cache::CacheKey;
use super::checkpoint::TrainingState;
use super::optimizer::Optimizer;
use super::{Error, Trainer};

/// Items per gradient task. The size is fixed and gradients are summed in order, so that the result
/// does not depend on the core count.
const MICRO_BATCH_SIZE: usize = 2;
/// Also the interval between progress logs when no progress bar is shown.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

/// A loss to minimize.
pub(super) trait Objective: Sync {
    /// The input of one loss term.
    type Item: Sync;

    /// Samples a batch, which must depend only on `step`.
    fn sample_batch(&self, step: usize) -> Vec<Self::Item>;

    /// Returns the sum of the losses of `items`.
    fn compute_loss(&self, weights: &[Tensor<4>], items: &[Self::Item])
    -> Result<Tensor<1>, Error>;
}

pub(super) struct TrainingRun {
    /// Identifies the data, base networks and objective. A run resumes only from a checkpoint with
    /// the same key, seed and schedule.
    pub key: CacheKey,
    pub step_count: usize,
    pub optimizer: Optimizer,
    pub weights: Vec<Tensor<4>>,
}

impl Trainer<'_> {
    /// Minimizes `objective`, resuming from a checkpoint if one exists.
    pub(super) fn run_training_loop(
        &self,
        run: TrainingRun,
        objective: &impl Objective,
    ) -> Result<TrainingState, Error> {
        let TrainingRun { key, step_count, optimizer, weights } = run;
        if weights.is_empty() {
            return Err(Error::Data(
                "no section is trainable, so there is nothing to train".into(),
            ));
        }
        let zeros =
            weights.iter().flat_map(|tensor| vec![tensor.zeros_like(); optimizer.moment_count()]);
        let mut state = TrainingState {
            moments: zeros.collect(),
            weights,
            losses: Vec::new(),
            checkpoint_key: CacheKey::new("checkpoint", (key, self.seed, step_count, optimizer)),
        };
        self.load_checkpoint(&mut state)?;
        let bar = create_progress_bar(state.losses.len(), step_count);
        let mut last_save = Instant::now();
        self.interrupt.with_deferred_exit(|interrupted| {
            tracing::info!("training from step {} to {step_count}", state.losses.len());
            for step in state.losses.len()..step_count {
                let (loss, gradients) = self.compute_gradients(&state.weights, objective, step)?;
                if !loss.is_finite() {
                    return Err(Error::Diverged);
                }
                let moments = state.moments.par_chunks_mut(optimizer.moment_count());
                state.weights.par_iter_mut().zip(moments).zip(gradients).for_each(
                    |((weights, moments), gradient)| {
                        optimizer.update_weights(step, weights, moments, gradient)
                    },
                );
                state.losses.push(loss);
                let recent = state.losses.rchunks(20).next().unwrap_or_default();
                let loss = recent.iter().sum::<f32>() / recent.len() as f32;
                bar.set_message(format!("loss {loss:.4}"));
                bar.inc(1);

                let should_stop = interrupted();
                if should_stop
                    || step + 1 == step_count
                    || last_save.elapsed() > CHECKPOINT_INTERVAL
                {
                    self.save_checkpoint(&state)?;
                    last_save = Instant::now();
                    if bar.is_hidden() {
                        let remaining = HumanDuration(bar.eta());
                        tracing::info!(
                            "step {} of {step_count}, loss {loss:.4}, {remaining} left",
                            step + 1
                        );
                    }
                }
                if should_stop {
                    return Err(Error::Interrupted(step + 1));
                }
            }
            Ok(state)
        })
    }

    /// Returns the mean loss of the batch for `step`, and its gradient for each of the `weights`.
    fn compute_gradients<O: Objective>(
        &self,
        weights: &[Tensor<4>],
        objective: &O,
        step: usize,
    ) -> Result<(f32, Vec<Tensor<4>>), Error> {
        let batch = objective.sample_batch(step);
        let batch_weight = 1.0 / batch.len() as f32;
        let differentiate = |items: &[O::Item]| {
            let tracked = weights.iter().map(|tensor| tensor.clone().autodiff().require_grad());
            let tracked: Vec<_> = tracked.collect();
            let loss = objective.compute_loss(&tracked, items)? * batch_weight;
            let mut gradients = loss.backward();
            let gradient = |tensor: &Tensor<4>| {
                let gradient = tensor.grad_remove(&mut gradients);
                gradient.expect("every trainable weight contributes to the loss")
            };
            let gradients: Vec<_> = tracked.iter().map(gradient).collect();
            Ok::<_, Error>((loss.into_scalar::<f32>(), gradients))
        };
        let micro_batch_size =
            if self.backend.uses_micro_batches() { MICRO_BATCH_SIZE } else { batch.len() };
        let (mut loss, mut sums) = (0.0, Vec::new());
        // Process two micro-batches per core at a time, to bound gradient memory.
        for chunk in batch.chunks(micro_batch_size * 2 * rayon::current_num_threads()) {
            let results: Vec<_> = chunk.par_chunks(micro_batch_size).map(differentiate).collect();
            for result in results {
                let (micro_batch_loss, gradients) = result?;
                loss += micro_batch_loss;
                sums = if sums.is_empty() {
                    gradients
                } else {
                    sums.into_par_iter().zip(gradients).map(|(a, b)| a + b).collect()
                };
            }
        }
        Ok((loss, sums))
    }
}

fn create_progress_bar(completed_steps: usize, step_count: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} steps, {msg}, {eta} left");
    let bar = ProgressBar::new(step_count as u64)
        .with_style(style.expect("the template is valid"))
        .with_position(completed_steps as u64)
        .with_finish(ProgressFinish::AndClear);
    bar.reset_eta();
    bar
}
