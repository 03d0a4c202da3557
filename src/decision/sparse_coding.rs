//! Sparse representation classification: a probe as a sparse linear combination of references.

use crate::types::template::{Template, l2_norm};
use crate::util::simd::{F32x16, LANES, SimdBackend, SimdKernel};

/// The L1 regularization weight of Klare and Jain.
const LAMBDA: f32 = 0.95;
/// The solver has converged once no update of a full sweep exceeds this fraction of the target's norm.
const TOLERANCE: f32 = 1e-5;
/// Bounds the run time on nearly collinear columns, which converge slowly.
const MAX_SWEEPS: usize = 20_000;
/// Every column is visited at least once in this many sweeps, even if the active set has not converged.
const FULL_SWEEP_INTERVAL: usize = 16;

/// Returns each column's lasso coefficient for `probe`, summed over the subspaces of `dimension`
/// values. The sums are scaled so that a column equal to the probe gets 1.
pub fn compute_coefficients(probe: &Template, columns: &[&Template], dimension: usize) -> Vec<f32> {
    let subspace_count = (probe.values().len() / dimension) as f32;
    // Random correlations fall as `1 / sqrt(dimension)`. With a target of this norm, a column becomes
    // active at about 1.4 times that level, regardless of the number of training subjects.
    let target_norm = ((dimension as f32).sqrt() / 3.0).max(1.0);
    // A template's norm within one subspace. The problem is rescaled to that for unit-norm columns.
    let column_norm = subspace_count.sqrt().recip();
    let mut sums = vec![0.0; columns.len()];
    for (index, target) in probe.values().chunks_exact(dimension).enumerate() {
        let scale = target_norm / l2_norm(target).max(1e-12);
        let target: Vec<_> = target.iter().map(|value| value * scale).collect();
        let dictionary: Vec<_> = columns
            .iter()
            .map(|column| &column.values()[index * dimension..][..dimension])
            .collect();
        let coefficients = solve_lasso(&dictionary, &target, LAMBDA * column_norm);
        for (sum, coefficient) in sums.iter_mut().zip(coefficients) {
            *sum += coefficient * column_norm / (subspace_count * (target_norm - LAMBDA / 2.0));
        }
    }
    sums
}

/// Returns the `x` that minimizes `|Ax - y|² + lambda |x|₁`, for `A = columns` and `y = target`.
///
/// It uses coordinate descent with soft thresholding. The problem is convex and its L1 term is
/// separable, so a coordinate-wise minimum is the global minimum.
pub fn solve_lasso(columns: &[&[f32]], target: &[f32], lambda: f32) -> Vec<f32> {
    let stride = target.len().div_ceil(LANES);
    let mut padded = vec![F32x16::default(); (columns.len() + 1) * stride];
    let slots = bytemuck::cast_slice_mut::<_, f32>(&mut padded).chunks_exact_mut(stride * LANES);
    for (slot, values) in slots.zip([target].iter().chain(columns)) {
        slot[..target.len()].copy_from_slice(values);
    }
    let (residual, padded) = padded.split_at_mut(stride);
    let mut coefficients = vec![0.0; columns.len()];
    CoordinateDescent {
        columns: padded,
        residual,
        coefficients: &mut coefficients,
        shrinkage: lambda / 2.0,
        tolerance: TOLERANCE * l2_norm(target),
    }
    .dispatch();
    coefficients
}

struct CoordinateDescent<'a> {
    columns: &'a [F32x16],
    residual: &'a mut [F32x16],
    coefficients: &'a mut [f32],
    shrinkage: f32,
    tolerance: f32,
}

impl SimdKernel for CoordinateDescent<'_> {
    #[inline(always)]
    fn run<S: SimdBackend>(self, simd: S) {
        let stride = self.residual.len();
        // Most coefficients stay zero, so the active set converges between full sweeps.
        let mut is_full_sweep = true;
        for sweep in 1..=MAX_SWEEPS {
            let mut has_changed = false;
            for index in 0..self.coefficients.len() {
                let old = self.coefficients[index];
                if old == 0.0 && !is_full_sweep {
                    continue;
                }
                let column = &self.columns[index * stride..][..stride];
                let correlation = dot(simd, column, self.residual);
                if old == 0.0 && correlation.abs() <= self.shrinkage {
                    continue;
                }
                let squared_norm = dot(simd, column, column);
                let unpenalized = old * squared_norm + correlation;
                let magnitude = (unpenalized.abs() - self.shrinkage).max(0.0);
                let new = magnitude.copysign(unpenalized) / squared_norm;
                let delta = old - new;
                for (residual, values) in self.residual.iter_mut().zip(column) {
                    let sum =
                        simd.mul_add(simd.splat(delta), simd.load(values), simd.load(residual));
                    *residual = simd.store(sum);
                }
                self.coefficients[index] = new;
                has_changed |= delta * delta * squared_norm > self.tolerance * self.tolerance;
            }
            if is_full_sweep && !has_changed {
                return;
            }
            is_full_sweep = !has_changed || sweep.is_multiple_of(FULL_SWEEP_INTERVAL);
        }
    }
}

#[inline(always)]
fn dot<S: SimdBackend>(simd: S, a: &[F32x16], b: &[F32x16]) -> f32 {
    let mut sum = simd.splat(0.0);
    for (a, b) in a.iter().zip(b) {
        sum = simd.mul_add(simd.load(a), simd.load(b), sum);
    }
    simd.sum(sum)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::template;

    fn generate_noise(rng: &mut fastrand::Rng, count: usize) -> Vec<f32> {
        (0..count).map(|_| rng.f32() - 0.5).collect()
    }

    #[test]
    fn lasso_solution_satisfies_kkt_conditions() {
        let mut rng = fastrand::Rng::with_seed(6);
        for (rows, count) in [(5, 1), (20, 60), (78, 64), (33, 300)] {
            let mut columns: Vec<_> = (0..count).map(|_| generate_noise(&mut rng, rows)).collect();
            columns.extend([columns[0].clone(), vec![0.0; rows]]);
            let mut residual = generate_noise(&mut rng, rows);
            residual.iter_mut().for_each(|value| *value *= 9.0);
            let slices: Vec<_> = columns.iter().map(Vec::as_slice).collect();
            let coefficients = solve_lasso(&slices, &residual, LAMBDA);
            for (column, x) in columns.iter().zip(&coefficients) {
                for (value, component) in residual.iter_mut().zip(column) {
                    *value -= x * component;
                }
            }
            // The paper's equation 3 has no factor of 1/2, so its gradient has a factor of 2.
            for (column, &x) in columns.iter().zip(&coefficients) {
                let gradient = 2.0 * template::dot(column, &residual);
                if x == 0.0 {
                    assert!(gradient.abs() < LAMBDA + 0.03);
                } else {
                    assert!((gradient - LAMBDA.copysign(x)).abs() < 0.03);
                }
            }
        }
    }

    #[test]
    fn probe_equal_to_column_gives_one_hot_coefficients() {
        let mut rng = fastrand::Rng::with_seed(7);
        let faces: [Template; 3] = std::array::from_fn(|_| {
            let subspaces = (0..10).map(|_| Template::new_normalized(generate_noise(&mut rng, 40)));
            Template::new_normalized(subspaces.flat_map(|unit| unit.values().to_vec()).collect())
        });
        let sums = compute_coefficients(&faces[1], &faces.each_ref(), 40);
        for (sum, expected) in sums.iter().zip([0.0, 1.0, 0.0]) {
            assert!((sum - expected).abs() < 0.01, "{sums:?}");
        }
    }
}
