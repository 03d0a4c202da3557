//! Optimizers and learning rate schedules.

use std::f32::consts::PI;

use burn::tensor::Tensor;
use serde::Serialize;

/// The SGD momentum, and Adam's beta1.
const MOMENTUM: f32 = 0.9;
const ADAM_BETA2: f32 = 0.99;
/// The fraction of the one-cycle schedule spent on linear warmup.
const WARMUP_FRACTION: f32 = 0.1;

/// An optimizer with its schedule. Its serialized form is part of the checkpoint key.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) enum Optimizer {
    /// SGD with momentum and weight `decay`, in Caffe's formulation. The learning `rate` is
    /// multiplied by `gamma` every `period` steps.
    Momentum {
        rate: f32,
        #[serde(rename = "drop")]
        gamma: f32,
        period: usize,
        decay: f32,
    },
    /// Adam with a one-cycle schedule over `steps`. The learning `rate` is relative to each
    /// filter's root mean square, which varies by orders of magnitude after batch norm folding.
    RelativeAdam { rate: f32, steps: usize },
}

impl Optimizer {
    /// The number of state tensors per weight tensor.
    pub fn moment_count(&self) -> usize {
        match self {
            Self::Momentum { .. } => 1,
            Self::RelativeAdam { .. } => 2,
        }
    }

    /// `step` is zero-based.
    fn compute_learning_rate(&self, step: usize) -> f32 {
        match *self {
            Self::Momentum { rate, gamma, period, .. } => rate * gamma.powi((step / period) as i32),
            Self::RelativeAdam { rate, steps } => {
                let progress = (step as f32 + 0.5) / steps as f32;
                let decay_progress =
                    ((progress - WARMUP_FRACTION) / (1.0 - WARMUP_FRACTION)).max(0.0);
                rate * (progress / WARMUP_FRACTION).min(1.0)
                    * (0.5 + 0.5 * (PI * decay_progress).cos())
            }
        }
    }

    /// Applies one update to `weights`, whose first axis indexes filters.
    pub fn update_weights(
        &self,
        step: usize,
        weights: &mut Tensor<4>,
        moments: &mut [Tensor<4>],
        gradient: Tensor<4>,
    ) {
        let rate = self.compute_learning_rate(step);
        let accumulate = |mean: &mut Tensor<4>, beta: f32, new: Tensor<4>| {
            mean.inplace(|mean| mean * beta + new);
            mean.clone()
        };
        let update = match *self {
            Self::Momentum { decay, .. } => {
                let scaled_gradient = (gradient + weights.clone() * decay) * rate;
                accumulate(&mut moments[0], MOMENTUM, scaled_gradient)
            }
            Self::RelativeAdam { .. } => {
                let squares = accumulate(&mut moments[1], ADAM_BETA2, gradient.clone().square());
                let sum = accumulate(&mut moments[0], MOMENTUM, gradient);
                // Bias correction, which also turns each running sum into a mean.
                let [sum_correction, squares_correction] = [MOMENTUM, ADAM_BETA2]
                    .map(|beta| (1.0 - beta) / (1.0 - beta.powi(step as i32 + 1)));
                let shape = weights.dims();
                let filters = weights.clone().square().reshape([shape[0] as i64, 1, 1, -1]);
                let step_size = filters.mean_dim(3).sqrt() * (rate * sum_correction);
                sum / ((squares * squares_correction).sqrt() + 1e-12) * step_size
            }
        };
        weights.inplace(|weights| weights - update);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::train::network::{ComputeBackend, into_values};

    fn run_two_steps(
        optimizer: Optimizer,
        initial_weights: [f32; 2],
        gradient: [f32; 2],
    ) -> Vec<f32> {
        let tensor =
            |values: [f32; 2]| ComputeBackend::cpu().create_tensor(values.into(), [2, 1, 1, 1]);
        let (mut weights, mut moments) = (tensor(initial_weights), vec![tensor([0.0; 2]); 2]);
        for step in 0..2 {
            optimizer.update_weights(step, &mut weights, &mut moments, tensor(gradient));
        }
        into_values(weights)
    }

    #[test]
    fn momentum_matches_caffe_across_rate_decay() {
        let optimizer = Optimizer::Momentum { rate: 0.1, gamma: 0.5, period: 1, decay: 0.5 };
        // The steps are 0.1 * (1 + 1) = 0.2, and 0.9 * 0.2 + 0.05 * (1 + 0.9) = 0.275.
        let weights = run_two_steps(optimizer, [2.0, 0.0], [1.0, 0.0]);
        assert!((weights[0] - 1.525).abs() < 1e-6 && weights[1] == 0.0, "{weights:?}");
    }

    #[test]
    fn adam_update_is_relative_to_filter_magnitude() {
        let optimizer = Optimizer::RelativeAdam { rate: 0.01, steps: 2 };
        let expected_ratio =
            (1.0 - optimizer.compute_learning_rate(0)) * (1.0 - optimizer.compute_learning_rate(1));
        let weights = run_two_steps(optimizer, [100.0, 0.01], [1e-3, 7.0]);
        assert!(
            expected_ratio < 0.99 && (weights[0] / 100.0 - expected_ratio).abs() < 1e-5,
            "{weights:?}"
        );
        assert!((weights[1] / 0.01 - expected_ratio).abs() < 1e-5, "{weights:?}");
    }
}
