//! One random subspace: a subset of the descriptors and the projection trained on it.

use bytes::Bytes;

use super::LocalDescriptors;
use crate::util::simd::{F32x16, LANES, SimdBackend, SimdKernel};

/// The quantized weight that represents zero.
const ZERO_POINT: f32 = 128.0;

/// A linear projection of some of a face's descriptors. The weights are quantized to 8 bits, because
/// memory bandwidth dominates the cost of projecting a face.
#[derive(Clone, PartialEq, prost::Message)]
#[prost(skip_debug)]
pub struct Subspace {
    #[prost(uint32, repeated, tag = "1")]
    descriptor_indices: Vec<u32>,
    /// One row per output, padded to a multiple of [`LANES`].
    #[prost(bytes = "bytes", tag = "2")]
    weights: Bytes,
    /// The quantization step of each row.
    #[prost(float, repeated, tag = "3")]
    scales: Vec<f32>,
    /// The projection of the mean face, which is subtracted from the output.
    #[prost(float, repeated, tag = "4")]
    offsets: Vec<f32>,
}

impl Subspace {
    /// Creates the projection of the descriptors, centered on `mean`, onto each of `directions`.
    pub fn new<'a>(
        descriptor_indices: Vec<u32>,
        mean: &[f32],
        directions: impl IntoIterator<Item = &'a [f32]>,
    ) -> Self {
        let (mut weights, mut scales) = (Vec::new(), Vec::new());
        for row in directions {
            let max_abs = row.iter().map(|w| w.abs()).fold(f32::MIN_POSITIVE, f32::max);
            let scale = max_abs / (ZERO_POINT - 1.0);
            weights.extend(row.iter().map(|w| (w / scale + ZERO_POINT + 0.5) as u8));
            weights.resize(weights.len().next_multiple_of(LANES), ZERO_POINT as u8);
            scales.push(scale);
        }
        let mut subspace = Self {
            descriptor_indices,
            weights: weights.into(),
            offsets: vec![0.0; scales.len()],
            scales,
        };
        let mut offsets = vec![0.0; subspace.dimension()];
        subspace.project_input(|input| input[..mean.len()].copy_from_slice(mean), &mut offsets);
        subspace.offsets = offsets;
        subspace
    }

    /// The number of outputs.
    pub(super) fn dimension(&self) -> usize {
        self.scales.len()
    }

    /// Whether the fields, as deserialized from a file, are consistent.
    pub(super) fn is_valid(&self) -> bool {
        let indices = &self.descriptor_indices;
        let mut parameters = self.scales.iter().chain(&self.offsets);
        !indices.is_empty()
            && indices.iter().all(|i| LocalDescriptors::ALL.contains(i))
            && self.offsets.len() == self.dimension()
            && self.weights.len() == self.dimension() * self.count_simd_vectors() * LANES
            && parameters.all(|value| value.is_finite())
    }

    /// Writes the projection of `face` to `output`.
    pub(super) fn project_descriptors(&self, face: &LocalDescriptors, output: &mut [f32]) {
        let indices = &self.descriptor_indices;
        self.project_input(|input| face.gather_values(indices, input), output);
    }

    fn count_simd_vectors(&self) -> usize {
        LocalDescriptors::count_values(&self.descriptor_indices).div_ceil(LANES)
    }

    fn project_input(&self, fill_input: impl FnOnce(&mut [f32]), output: &mut [f32]) {
        let mut input = vec![F32x16::default(); self.count_simd_vectors()];
        fill_input(bytemuck::cast_slice_mut(&mut input));
        MatrixVectorProduct { weights: self.weights.as_chunks().0, input: &input, output }
            .dispatch();
        for ((value, scale), offset) in output.iter_mut().zip(&self.scales).zip(&self.offsets) {
            *value = *value * scale - offset;
        }
    }
}

struct MatrixVectorProduct<'a> {
    weights: &'a [[u8; LANES]],
    input: &'a [F32x16],
    output: &'a mut [f32],
}

impl SimdKernel for MatrixVectorProduct<'_> {
    #[inline(always)]
    fn run<S: SimdBackend>(self, simd: S) {
        let (zero_point, row_length) = (simd.splat(ZERO_POINT), self.input.len());
        for index in 0..self.output.len() {
            let row = &self.weights[index * row_length..][..row_length];
            // Two alternating accumulators hide the latency of the multiply-add.
            let (mut sum, mut next_sum) = (simd.splat(0.0), simd.splat(0.0));
            for (weights, input) in row.iter().zip(self.input) {
                let weights = simd.widen(weights, zero_point);
                (sum, next_sum) = (next_sum, simd.mul_add(weights, simd.load(input), sum));
            }
            self.output[index] = simd.sum(sum) + simd.sum(next_sum);
        }
    }
}
