//! Per-channel affine quantization of activations, and symmetric quantization of weights.

use super::ranges::ChannelRange;
use crate::model::graph::LinearWeights;

pub(super) const MAX_QUANTIZED_ACTIVATION: f32 = 255.0;

/// Without VNNI, x86 sums pairs of 8-bit products in an `i16`, which 2 * 255 * 63 cannot saturate.
pub(super) const MAX_QUANTIZED_WEIGHT: f32 = 63.0;

/// Keeps a quantized bias well within `i32`, even if its channel's weights are tiny.
const MAX_QUANTIZED_BIAS: f32 = (1 << 24) as f32;

/// A channel's typical standard deviation, in quantization steps, when its range spans 0 to 255.
const TYPICAL_STD_DEV_STEPS: f32 = 22.0;

/// Per-channel parameters of a tensor: the byte `q` represents `(q - zero_point) * scale`.
///
/// Each channel uses the full `u8` range. The scales are folded into the weights of the adjacent
/// layers, which gives exact cross-layer equalization.
#[derive(Clone)]
pub(super) struct QuantizationParams {
    pub scales: Vec<f32>,
    pub zero_points: Vec<f32>,
    means: Vec<f32>,
}

impl QuantizationParams {
    /// `has_shared_zero_point` gives all channels one zero point, which a padded convolution
    /// requires because it pads with that value.
    pub fn new(ranges: &[ChannelRange], has_shared_zero_point: bool) -> Self {
        let min_span = compute_min_span(ranges);
        let extents = |range: &ChannelRange| ((-range.min).max(min_span), range.max.max(min_span));
        let mut zero_points: Vec<_> = ranges
            .iter()
            .map(extents)
            .map(|(below, above)| MAX_QUANTIZED_ACTIVATION * below / (below + above))
            .collect();
        if has_shared_zero_point {
            zero_points =
                vec![zero_points.iter().sum::<f32>() / zero_points.len() as f32; zero_points.len()];
        }
        for zero_point in &mut zero_points {
            *zero_point = zero_point.round().clamp(1.0, MAX_QUANTIZED_ACTIVATION - 1.0);
        }
        let scales = ranges.iter().zip(&zero_points).map(|(range, zero_point)| {
            let (below, above) = extents(range);
            (below / zero_point).max(above / (MAX_QUANTIZED_ACTIVATION - zero_point))
        });
        Self {
            scales: scales.collect(),
            zero_points,
            means: ranges.iter().map(|range| range.mean).collect(),
        }
    }

    /// Parameters for a ReLU output. The zero point is 0, so saturation to `u8` applies the ReLU.
    pub fn for_relu(ranges: &[ChannelRange]) -> Self {
        let min_span = compute_min_span(ranges);
        let maxima = ranges.iter().map(|range| range.max.max(min_span));
        Self {
            scales: maxima.map(|max| max / MAX_QUANTIZED_ACTIVATION).collect(),
            zero_points: vec![0.0; ranges.len()],
            means: ranges.iter().map(|range| range.mean).collect(),
        }
    }

    /// Increases the scale of each channel whose weights in `consumer` would quantize to near zero.
    ///
    /// A factor of `k` multiplies the channel's activation rounding error by `k` and divides its
    /// weight rounding error by `k`. The sum of their squares is minimal when they are equal.
    pub fn balance_rounding_error(&mut self, consumer: &LinearWeights) {
        let (channels, mut scaled) = (self.scales.len(), consumer.clone());
        scaled.fold_input_affine(&self.scales, &vec![0.0; channels]);
        let mut energies = vec![0.0; channels];
        for row in scaled.rows() {
            let step = compute_max_magnitude(row) / MAX_QUANTIZED_WEIGHT;
            for (energy, weights) in energies.iter_mut().zip(row.chunks(row.len() / channels)) {
                *energy += weights.iter().map(|weight| (weight / step).powi(2)).sum::<f32>();
            }
        }
        for (scale, energy) in self.scales.iter_mut().zip(energies) {
            let rms_weight = (energy / (scaled.weights.len() / channels) as f32).sqrt();
            *scale *= (TYPICAL_STD_DEV_STEPS / rms_weight).sqrt().clamp(1.0, 16.0);
        }
    }

    /// The reciprocal of each channel's scale.
    pub fn inverse_scales(&self) -> Vec<f32> {
        self.scales.iter().map(|scale| scale.recip()).collect()
    }
}

/// A quantized layer. Each output is `scale * (dot(weights, q - input_zero_point) + bias)`.
pub(super) struct QuantizedLinear {
    pub weights: Vec<i8>,
    pub scales: Vec<f32>,
    pub bias: Vec<i32>,
    pub input_zero_point: u8,
}

impl QuantizedLinear {
    /// Quantizes an ungrouped layer whose input is quantized with the parameters `input`.
    pub fn new(mut linear: LinearWeights, input: &QuantizationParams) -> Self {
        let input_zero_point = input.zero_points[0];
        let channels = 0..input.scales.len();
        let shifts: Vec<_> = channels
            .clone()
            .map(|channel| (input_zero_point - input.zero_points[channel]) * input.scales[channel])
            .collect();
        let means: Vec<_> = channels
            .map(|channel| (input.means[channel] - shifts[channel]) / input.scales[channel])
            .collect();
        linear.fold_input_affine(&input.scales, &shifts);

        let mut quantized = Self {
            weights: Vec::new(),
            scales: Vec::new(),
            bias: Vec::new(),
            input_zero_point: input_zero_point as u8,
        };
        for (row, &bias) in linear.rows().zip(&linear.bias) {
            let scale = (compute_max_magnitude(row) / MAX_QUANTIZED_WEIGHT)
                .max(bias.abs() / MAX_QUANTIZED_BIAS);
            // Bias correction: add the expected error of weight rounding to the bias.
            let mut bias = f64::from(bias / scale);
            for (weights, mean) in row.chunks(row.len() / means.len()).zip(&means) {
                for weight in weights {
                    let (exact, rounded) = (weight / scale, (weight / scale).round());
                    bias += f64::from((exact - rounded) * mean);
                    quantized.weights.push(rounded as i8);
                }
            }
            quantized.scales.push(scale);
            quantized.bias.push(bias.round() as i32);
        }
        quantized
    }
}

/// Returns the lower bound on a channel's extent, so that a constant channel has a nonzero scale.
fn compute_min_span(ranges: &[ChannelRange]) -> f32 {
    let spans = ranges.iter().map(|range| range.max - range.min);
    spans.fold(1e-6, f32::max) * 1e-6
}

/// Returns the maximum absolute value, with a positive lower bound so that it can be a divisor.
pub(super) fn compute_max_magnitude(weights: &[f32]) -> f32 {
    weights.iter().fold(1e-20, |max, weight| max.max(weight.abs()))
}
