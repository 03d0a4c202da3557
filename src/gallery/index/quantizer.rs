//! RaBitQ-style quantization to 2 bits per dimension, for estimating scores within a known margin.
//!
//! A random rotation makes the components approximately normal for any model, and each is rounded
//! to one of four levels. A per-vector gain makes the quantization error orthogonal to the
//! template, so the estimate is unbiased and its variance is known in advance.

use super::scan_kernel::{MAX_WEIGHT, TILE_DIMENSIONS};
use crate::types::template::{dot, l2_norm};

/// The MSE-optimal step of a uniform four-level quantizer for normal values.
const STEP_STD_DEVS: f32 = 0.9957;

/// The code value that represents zero. Codes are 0 to 3.
const ZERO_POINT: f32 = 1.5;

/// The L2 norm of the quantization error of a unit vector.
const RELATIVE_ERROR_NORM: f32 = 0.367;

/// In standard deviations of the estimate. A photo at the top-k boundary is missed with probability
/// about 3e-5, and one with a higher score far less often.
const MARGIN_STD_DEVS: f32 = 4.0;

pub struct VectorQuantizer {
    /// The rotation is two rounds of random sign flips, each followed by a Walsh-Hadamard
    /// transform.
    signs: [Vec<f32>; 2],
}

pub struct QuantizedVector {
    /// One code from 0 to 3 per rotated component.
    pub codes: Vec<u8>,
    pub gain: f32,
}

pub struct QuantizedQuery {
    /// The rotated probe, quantized to integers.
    pub weights: Vec<i8>,
    offset: f32,
    scale: f32,
    /// The assumed upper bound of the score minus its estimate.
    pub margin: f32,
}

impl VectorQuantizer {
    pub fn new(dimension: usize) -> Self {
        let padded_dimension = dimension.next_power_of_two().max(TILE_DIMENSIONS);
        let magnitude = (padded_dimension as f32).sqrt().recip();
        let mut rng = fastrand::Rng::with_seed(0);
        let mut sign = move || if rng.bool() { magnitude } else { -magnitude };
        Self { signs: [(); 2].map(|()| (0..padded_dimension).map(|_| sign()).collect()) }
    }

    pub fn padded_dimension(&self) -> usize {
        self.signs[0].len()
    }

    pub fn quantize_template(&self, template: &[f32]) -> QuantizedVector {
        let rotated = self.rotate_vector(template);
        let step = STEP_STD_DEVS * self.compute_rotated_std_dev(template);
        let to_code =
            |&value: &f32| u8::from(value > -step) + u8::from(value > 0.0) + u8::from(value > step);
        let codes: Vec<u8> = rotated.iter().map(to_code).collect();
        let centered: Vec<f32> = codes.iter().map(|&code| f32::from(code) - ZERO_POINT).collect();
        let gain = dot(template, template) / dot(&rotated, &centered).max(f32::MIN_POSITIVE);
        QuantizedVector { codes, gain }
    }

    pub fn quantize_query(&self, probe: &[f32]) -> QuantizedQuery {
        let rotated = self.rotate_vector(probe);
        let scale = max_abs(&rotated) / f32::from(MAX_WEIGHT);
        let weights: Vec<i8> =
            rotated.iter().map(|value| round_to_i32(value / scale) as i8).collect();
        QuantizedQuery {
            offset: ZERO_POINT
                * weights.iter().map(|&weight| i32::from(weight)).sum::<i32>() as f32,
            weights,
            scale,
            margin: MARGIN_STD_DEVS * RELATIVE_ERROR_NORM * self.compute_rotated_std_dev(probe),
        }
    }

    fn compute_rotated_std_dev(&self, vector: &[f32]) -> f32 {
        l2_norm(vector) / (self.padded_dimension() as f32).sqrt()
    }

    fn rotate_vector(&self, vector: &[f32]) -> Vec<f32> {
        let padded_dimension = self.padded_dimension();
        let (mut values, mut next) = (vec![0.0; padded_dimension], vec![0.0; padded_dimension]);
        values[..vector.len()].copy_from_slice(vector);
        for signs in &self.signs {
            values.iter_mut().zip(signs).for_each(|(value, sign)| *value *= sign);
            for _ in 0..padded_dimension.ilog2() {
                let (sums, differences) = next.split_at_mut(padded_dimension / 2);
                let pairs = values.as_chunks().0;
                for ((sum, difference), [a, b]) in sums.iter_mut().zip(differences).zip(pairs) {
                    (*sum, *difference) = (a + b, a - b);
                }
                std::mem::swap(&mut values, &mut next);
            }
        }
        values
    }
}

impl QuantizedQuery {
    /// Estimates a score from the weighted `sum` of a vector's codes and its `gain`.
    #[inline]
    pub fn estimate_score(&self, sum: i32, gain: f32) -> f32 {
        (sum as f32 - self.offset) * gain * self.scale
    }
}

/// The largest magnitude in `values`, clamped so that dividing by it cannot overflow.
pub fn max_abs(values: &[f32]) -> f32 {
    // Magnitudes sort like their bit patterns, and an integer maximum vectorizes.
    let bits = values.iter().map(|value| value.abs().to_bits()).max();
    f32::from_bits(bits.unwrap_or(0)).max(1e-20)
}

/// The nearest integer to a small value. `f32::round` is a library call on baseline x86-64.
#[inline]
pub fn round_to_i32(value: f32) -> i32 {
    // Floats from 2^23 to 2^24 are one apart, so the sum's low bits are the rounded value.
    const ROUNDING_BIAS: f32 = 12_582_912.0;
    (value + ROUNDING_BIAS).to_bits().wrapping_sub(ROUNDING_BIAS.to_bits()) as i32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::template::Template;

    /// The margin depends on this property, so it must also hold for non-normal templates.
    #[test]
    fn estimate_error_matches_assumed_distribution() {
        let shapes: [fn(f32, usize) -> f32; 4] = [
            |noise, _| noise,
            |noise, _| noise + 0.4,
            |noise, _| noise.powi(31),
            |noise, index| noise / (1 + index) as f32,
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        for (dimension, shape) in
            [64, 128, 320].into_iter().flat_map(|dimension| shapes.map(|shape| (dimension, shape)))
        {
            let quantizer = VectorQuantizer::new(dimension);
            let mut sample_template = || {
                let values = (0..dimension).map(|index| shape(2.0 * rng.f32() - 1.0, index));
                Template::new_normalized(values.collect())
            };
            let mut sample_error = || {
                let (probe, photo) = (sample_template(), sample_template());
                let (query, quantized) = (
                    quantizer.quantize_query(probe.values()),
                    quantizer.quantize_template(photo.values()),
                );
                let products = query.weights.iter().zip(&quantized.codes);
                let sum = products.map(|(&a, &b)| i32::from(a) * i32::from(b)).sum();
                let estimate = query.estimate_score(sum, quantized.gain);
                (estimate - probe.compute_score(&photo)) / (query.margin / MARGIN_STD_DEVS)
            };
            let errors: Vec<f32> = (0..1000).map(|_| sample_error()).collect();
            let mean = errors.iter().sum::<f32>() / 1000.0;
            let rms = (dot(&errors, &errors) / 1000.0).sqrt();
            assert!(mean.abs() < 0.2, "mean {mean} in {dimension}");
            assert!(rms < 1.1, "RMS error {rms} in {dimension}");
        }
    }
}
