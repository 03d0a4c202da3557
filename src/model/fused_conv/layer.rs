//! The layer types of a fused chain, and the SIMD kernels that compute one output row of each.
//!
//! A row stores its pixels left to right, each as blocks of `LANES` channels. It begins with one
//! zero-padding pixel, and its width is rounded up to [`TILE_WIDTH`] so that no tile is partial.
//!
//! The hot loops contain no closures, which would not inherit the caller's target features. Nor
//! do they use `zip`, which the dev profile does not inline, so that tests would run at half speed.

use serde::{Deserialize, Serialize};

use crate::model::IMAGE_CHANNELS;
use crate::util::simd::{F32x16, LANES, SimdBackend};

/// The maximum number of pixels computed together. Independent accumulators hide the FMA latency.
pub(super) const TILE_WIDTH: usize = 8;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum LayerKind {
    /// A dense 3x3 convolution of the input image, with stride 2.
    Stem,
    /// A dense 1x1 convolution.
    Pointwise,
    /// A depthwise 3x3 convolution.
    Depthwise,
    /// A 2x2 max pooling, with stride 2.
    MaxPool,
}

impl LayerKind {
    /// The stride along both spatial axes.
    pub fn stride(self) -> usize {
        match self {
            Self::Stem | Self::MaxPool => 2,
            Self::Pointwise | Self::Depthwise => 1,
        }
    }

    /// The kernel's height and width.
    pub fn kernel_size(self) -> usize {
        match self {
            Self::Pointwise => 1,
            Self::MaxPool => 2,
            Self::Stem | Self::Depthwise => 3,
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct FusedLayer {
    pub kind: LayerKind,
    /// The number of output channels divided by `LANES`.
    pub block_count: usize,
    /// Indexed by kernel element, then output block. A stem stores the weights for a color image
    /// followed by those for a grayscale image.
    pub weights: Vec<F32x16>,
    pub bias: Vec<F32x16>,
    /// The lower bound of the output: 0 with a fused ReLU, otherwise `f32::MIN`.
    pub min_output: f32,
}

pub(super) fn pack_channel_blocks(values: &[f32]) -> Vec<F32x16> {
    values.as_chunks().0.iter().copied().map(F32x16).collect()
}

impl FusedLayer {
    /// Fills `output`, a whole number of tiles. `image_rows` holds three rows for each of the
    /// image's `channel_count` channels, each beginning with one zero of padding.
    #[inline(always)]
    pub fn compute_stem_row<S: SimdBackend>(
        &self,
        simd: S,
        image_rows: &[f32],
        channel_count: usize,
        output: &mut [F32x16],
    ) {
        let (color, gray) = self.weights.as_chunks().0.split_at(IMAGE_CHANNELS * 3);
        let weights = if channel_count == IMAGE_CHANNELS { color } else { gray };
        match S::REGISTER_COUNT {
            32.. => self.compute_stem_tiles::<S, TILE_WIDTH>(simd, image_rows, weights, output),
            _ => self.compute_stem_tiles::<S, 4>(simd, image_rows, weights, output),
        }
    }

    #[inline(always)]
    fn compute_stem_tiles<S: SimdBackend, const PIXEL_COUNT: usize>(
        &self,
        simd: S,
        image_rows: &[f32],
        weights: &[[F32x16; 3]],
        output: &mut [F32x16],
    ) {
        let row_length = image_rows.len() / weights.len();
        let min_output = simd.splat(self.min_output);
        for (tile, output) in output.as_chunks_mut::<PIXEL_COUNT>().0.iter_mut().enumerate() {
            let mut sums = [simd.load(&self.bias[0]); PIXEL_COUNT];
            for (row, weights) in weights.iter().enumerate() {
                let samples =
                    &image_rows[row * row_length + 2 * PIXEL_COUNT * tile..][..2 * PIXEL_COUNT + 1];
                for (tap, weight) in weights.iter().enumerate() {
                    for (x, sum) in sums.iter_mut().enumerate() {
                        *sum =
                            simd.mul_add(simd.splat(samples[2 * x + tap]), simd.load(weight), *sum);
                    }
                }
            }
            for (x, vector) in output.iter_mut().enumerate() {
                *vector = simd.store(simd.max(sums[x], min_output));
            }
        }
    }

    /// Computes the first `width` pixels of `output` from one input row without its left padding.
    #[inline(always)]
    pub fn compute_pointwise_row<S: SimdBackend>(
        &self,
        simd: S,
        input: &[F32x16],
        width: usize,
        output: &mut [F32x16],
    ) {
        // Register blocking: use as many accumulators as fit in registers next to the weights.
        match (S::REGISTER_COUNT, self.block_count) {
            (32.., 1) => {
                self.compute_pointwise_tiles::<S, TILE_WIDTH, 1>(simd, 1, input, width, output)
            }
            (32.., 2) => {
                self.compute_pointwise_tiles::<S, TILE_WIDTH, 2>(simd, 2, input, width, output)
            }
            (32.., 4) => self.compute_pointwise_tiles::<S, 4, 4>(simd, 4, input, width, output),
            (_, count) => {
                self.compute_pointwise_tiles::<S, 4, 1>(simd, count, input, width, output)
            }
        }
    }

    #[inline(always)]
    fn compute_pointwise_tiles<
        S: SimdBackend,
        const PIXEL_COUNT: usize,
        const BLOCK_COUNT: usize,
    >(
        &self,
        simd: S,
        block_count: usize,
        input: &[F32x16],
        width: usize,
        output: &mut [F32x16],
    ) {
        let min_output = simd.splat(self.min_output);
        let input_block_count = self.weights.len() / block_count / LANES;
        for x in (0..width).step_by(PIXEL_COUNT) {
            for first_block in (0..block_count).step_by(BLOCK_COUNT) {
                let mut sums = [[min_output; BLOCK_COUNT]; PIXEL_COUNT];
                let bias = &self.bias[first_block..][..BLOCK_COUNT];
                for sums in &mut sums {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = simd.load(&bias[index]);
                    }
                }
                for block in 0..input_block_count {
                    let mut pixels = [&input[0]; PIXEL_COUNT];
                    for (offset, pixel) in pixels.iter_mut().enumerate() {
                        *pixel = &input[(x + offset) * input_block_count + block];
                    }
                    let weights =
                        &self.weights[block * LANES * block_count..][..LANES * block_count];
                    for lane in 0..LANES {
                        let weights = &weights[lane * block_count + first_block..][..BLOCK_COUNT];
                        for (offset, sums) in sums.iter_mut().enumerate() {
                            let value = simd.splat(pixels[offset].0[lane]);
                            for (index, sum) in sums.iter_mut().enumerate() {
                                *sum = simd.mul_add(value, simd.load(&weights[index]), *sum);
                            }
                        }
                    }
                }
                for (offset, sums) in sums.iter().enumerate() {
                    let vectors =
                        &mut output[(x + offset) * block_count + first_block..][..BLOCK_COUNT];
                    for (index, &sum) in sums.iter().enumerate() {
                        vectors[index] = simd.store(simd.max(sum, min_output));
                    }
                }
            }
        }
    }

    /// Computes the first `width` pixels of `output` from three padded input rows.
    #[inline(always)]
    pub fn compute_depthwise_row<S: SimdBackend>(
        &self,
        simd: S,
        rows: [&[F32x16]; 3],
        width: usize,
        output: &mut [F32x16],
    ) {
        // With a constant pixel stride, a tile needs only one bounds check per row.
        match self.block_count {
            1 => self.compute_depthwise_tiles(simd, 1, rows, width, output),
            2 => self.compute_depthwise_tiles(simd, 2, rows, width, output),
            4 => self.compute_depthwise_tiles(simd, 4, rows, width, output),
            block_count => self.compute_depthwise_tiles(simd, block_count, rows, width, output),
        }
    }

    #[inline(always)]
    fn compute_depthwise_tiles<S: SimdBackend>(
        &self,
        simd: S,
        block_count: usize,
        rows: [&[F32x16]; 3],
        width: usize,
        output: &mut [F32x16],
    ) {
        const PIXEL_COUNT: usize = 4;
        let min_output = simd.splat(self.min_output);
        for block in 0..block_count {
            let (bias, mut weights) = (simd.load(&self.bias[block]), [min_output; 9]);
            for (tap, weight) in weights.iter_mut().enumerate() {
                *weight = simd.load(&self.weights[tap * block_count + block]);
            }
            for x in (0..width).step_by(PIXEL_COUNT) {
                let mut sums = [bias; PIXEL_COUNT];
                for (y, weights) in weights.as_chunks::<3>().0.iter().enumerate() {
                    let vectors =
                        &rows[y][x * block_count + block..][..(PIXEL_COUNT + 1) * block_count + 1];
                    for (tap, &weight) in weights.iter().enumerate() {
                        for (offset, sum) in sums.iter_mut().enumerate() {
                            let vector = simd.load(&vectors[(offset + tap) * block_count]);
                            *sum = simd.mul_add(vector, weight, *sum);
                        }
                    }
                }
                let vectors =
                    &mut output[x * block_count + block..][..(PIXEL_COUNT - 1) * block_count + 1];
                for (offset, &sum) in sums.iter().enumerate() {
                    vectors[offset * block_count] = simd.store(simd.max(sum, min_output));
                }
            }
        }
    }

    /// Computes the first `width` pixels of `output` from two rows without their left padding.
    #[inline(always)]
    pub fn compute_max_pool_row<S: SimdBackend>(
        &self,
        simd: S,
        rows: [&[F32x16]; 2],
        width: usize,
        output: &mut [F32x16],
    ) {
        for block in 0..self.block_count {
            for x in 0..width {
                let mut max = simd.splat(self.min_output);
                for row in rows {
                    max = simd.max(max, simd.load(&row[2 * x * self.block_count + block]));
                    max = simd.max(max, simd.load(&row[(2 * x + 1) * self.block_count + block]));
                }
                output[x * self.block_count + block] = simd.store(max);
            }
        }
    }
}
