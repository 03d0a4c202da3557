//! The steps between integer matrix products, on one row. All are inlined into a dispatched kernel
//! and auto-vectorized.

use crate::model::int8::quantization_params::MAX_QUANTIZED_ACTIVATION;

/// The byte `q` of a row represents `q * scale + offset`.
pub(super) type RowParams = [f32; 2];

/// Beyond this magnitude, GELU is the identity or zero.
const GELU_LIMIT: f32 = 3.8;
/// A minimax fit of `(Φ(x) - 1/2) / x` in `x²`, from the highest power.
const GELU_COEFFICIENTS: [f32; 7] = [
    1.7840433e-08,
    -1.3405569e-06,
    4.2728265e-05,
    -0.00076244463,
    0.008518402,
    -0.06400744,
    0.39747307,
];
/// The number of independent accumulators in a reduction.
const REDUCTION_LANES: usize = 8;

/// Converts integer `sums` to `f32`. `table` has each channel's weight scale, then each channel's
/// sum of weights, then each channel's bias.
#[inline(always)]
pub(super) fn dequantize_row(
    sums: &[i32],
    [scale, offset]: RowParams,
    table: &[f32],
    row: &mut [f32],
) {
    let length = row.len();
    let (sums, weight_scales) = (&sums[..length], &table[..length]);
    let (weight_sums, bias) = (&table[length..][..length], &table[2 * length..][..length]);
    for i in 0..length {
        row[i] = sums[i] as f32 * scale * weight_scales[i] + (offset * weight_sums[i] + bias[i]);
    }
}

#[inline(always)]
pub(super) fn apply_gelu(row: &mut [f32]) {
    for value in row {
        let x = select_max(select_min(*value, GELU_LIMIT), -GELU_LIMIT);
        let [mut polynomial, coefficients @ ..] = GELU_COEFFICIENTS;
        for coefficient in coefficients {
            polynomial = polynomial * (x * x) + coefficient;
        }
        *value *= 0.5 + x * polynomial;
    }
}

/// `table` has each channel's scale, then each channel's bias.
#[inline(always)]
pub(super) fn normalize_row(input: &[f32], epsilon: f32, table: &[f32], row: &mut [f32]) {
    let length = row.len();
    let (input, scale, bias) = (&input[..length], &table[..length], &table[length..][..length]);
    let mean = reduce_row(input, 0.0, |value| value, |a, b| a + b) / length as f32;
    let squares = reduce_row(input, 0.0, |value| (value - mean) * (value - mean), |a, b| a + b);
    let gain = (squares / length as f32 + epsilon).sqrt().recip();
    for i in 0..length {
        row[i] = (input[i] - mean) * gain * scale[i] + bias[i];
    }
}

/// Maps the range of `row` to the whole range of a byte.
#[inline(always)]
pub(super) fn quantize_row(row: &[f32], bytes: &mut [u8]) -> RowParams {
    // Adding 2^23 puts the rounded value in the low mantissa bits. `round` does not vectorize.
    const ROUNDING_BIAS: f32 = (1 << 23) as f32;
    let min = reduce_row(row, f32::INFINITY, |value| value, select_min);
    let max = reduce_row(row, f32::NEG_INFINITY, |value| value, select_max);
    let scale = select_max((max - min) / MAX_QUANTIZED_ACTIVATION, 1e-12);
    let gain = scale.recip();
    let bytes = &mut bytes[..row.len()];
    for (i, value) in row.iter().enumerate() {
        bytes[i] = ((value - min) * gain + ROUNDING_BIAS).to_bits() as u8;
    }
    [scale, min]
}

#[inline(always)]
fn reduce_row(
    row: &[f32],
    identity: f32,
    term: impl Fn(f32) -> f32,
    combine: impl Fn(f32, f32) -> f32,
) -> f32 {
    let (chunks, remainder) = row.as_chunks::<REDUCTION_LANES>();
    let mut lanes = [identity; REDUCTION_LANES];
    for chunk in chunks {
        for lane in 0..REDUCTION_LANES {
            lanes[lane] = combine(lanes[lane], term(chunk[lane]));
        }
    }
    // Otherwise the compiler splits the loop's vector to suit the horizontal reduction.
    let [a, b, c, d, e, f, g, h] = std::hint::black_box(lanes);
    let mut result =
        combine(combine(combine(a, e), combine(c, g)), combine(combine(b, f), combine(d, h)));
    for &value in remainder {
        result = combine(result, term(value));
    }
    result
}

/// Unlike `f32::min`, this is one instruction on x86.
#[inline(always)]
fn select_min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn select_max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gelu_matches_exact_values() {
        let mut row = [-50.0, -3.0, -1.0, 0.0, 0.5, 2.0, 50.0];
        apply_gelu(&mut row);
        let expected = [0.0, -0.004_05, -0.158_66, 0.0, 0.345_73, 1.954_5, 50.0];
        for (actual, expected) in row.into_iter().zip(expected) {
            assert!((actual - expected).abs() < 1e-3, "{actual} != {expected}");
        }
    }

    #[test]
    fn quantization_error_is_within_half_step() {
        let ramp: Vec<_> = (0..19).map(|index| (index as f32).powi(2) - 40.0).collect();
        for row in [ramp, vec![3.0; 19]] {
            let mut bytes = [0; 19];
            let [scale, offset] = quantize_row(&row, &mut bytes);
            for (byte, value) in bytes.into_iter().zip(row) {
                assert!((f32::from(byte) * scale + offset - value).abs() <= 0.501 * scale);
            }
        }
    }
}
