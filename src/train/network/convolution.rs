//! NHWC convolution kernels, with weights in (outputs, rows, columns, inputs) order and a bias.

use std::borrow::Cow;
use std::ops::Range;

use burn::tensor::Tensor;
use burn::tensor::module::conv2d;
use burn::tensor::ops::ConvOptions;
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::kernel::{DenseTensor, Kernel, with_channels_first};
use super::sliding_window::{SlidingWindow, WindowPositions};
use crate::util::simd::dispatch_simd;

/// Rows per im2col block, chosen so that a block stays in the CPU cache.
const IM2COL_BLOCK_ROWS: usize = 512;

/// An ungrouped convolution. A fully connected layer is one over a single pixel.
#[derive(Clone, Debug)]
pub(super) struct FullConvolution(pub SlidingWindow);

/// A convolution with one input channel per output.
#[derive(Clone, Debug)]
pub(super) struct DepthwiseConvolution(pub SlidingWindow);

impl FullConvolution {
    fn split_into_blocks(&self, positions: &WindowPositions) -> impl Iterator<Item = Range<usize>> {
        let position_count = positions.count();
        let block_size =
            if self.0 == SlidingWindow::POINTWISE { position_count } else { IM2COL_BLOCK_ROWS };
        (0..position_count)
            .step_by(block_size)
            .map(move |start| start..position_count.min(start + block_size))
    }

    /// Copies the input patch at each window position in `block` into one row.
    fn im2col<'a>(&self, x: &'a DenseTensor, block: Range<usize>) -> Cow<'a, [f32]> {
        let (values, channels) = (x.values(), x.shape()[3]);
        if self.0 == SlidingWindow::POINTWISE {
            return values.into();
        }
        let (positions, length) = (self.0.compute_positions(x.shape()), self.0.area() * channels);
        let mut rows = vec![0.0; block.len() * length];
        for (position, row) in block.zip(rows.chunks_exact_mut(length)) {
            positions.for_each_tap(position, |tap_index, pixel| {
                get_chunk_mut(row, tap_index, channels)
                    .copy_from_slice(get_chunk(values, pixel, channels));
            });
        }
        rows.into()
    }

    /// The adjoint of [`Self::im2col`]: accumulates the gradient of each row into its source
    /// pixels.
    fn col2im(
        &self,
        positions: &WindowPositions,
        block: Range<usize>,
        rows: &[f32],
        pixels: &mut [f32],
    ) {
        let length = rows.len() / block.len();
        let channels = length / self.0.area();
        dispatch_simd(
            #[inline(always)]
            || {
                for (position, row) in block.zip(rows.chunks_exact(length)) {
                    positions.for_each_tap(
                        position,
                        #[inline(always)]
                        |tap_index, pixel| {
                            add_assign(
                                get_chunk_mut(pixels, pixel, channels),
                                get_chunk(row, tap_index, channels),
                            );
                        },
                    );
                }
            },
        );
    }
}

impl Kernel<3> for FullConvolution {
    type SavedState = [DenseTensor; 2];

    fn forward(&self, [x, weights, bias]: [DenseTensor; 3]) -> (DenseTensor, [DenseTensor; 2]) {
        let (positions, outputs) = (self.0.compute_positions(x.shape()), weights.shape()[0]);
        let length = weights.values().len() / outputs;
        let filters = as_matrix(weights.values(), length).transpose();
        let mut y = bias.values().repeat(positions.count());
        for block in self.split_into_blocks(&positions) {
            let block_values = &mut y[block.start * outputs..block.end * outputs];
            add_matrix_product(block_values, as_matrix(&self.im2col(&x, block), length), filters);
        }
        (DenseTensor::new(y, positions.output_shape(outputs)), [x, weights])
    }

    fn backward(
        &self,
        [x, weights]: [DenseTensor; 2],
        gradient: DenseTensor,
        needs_gradient: [bool; 3],
    ) -> [Option<DenseTensor>; 3] {
        let (positions, outputs) = (self.0.compute_positions(x.shape()), weights.shape()[0]);
        let length = weights.values().len() / outputs;
        let filters = as_matrix(weights.values(), length);
        let mut input_gradient = needs_gradient[0].then(|| vec![0.0; x.values().len()]);
        let mut weight_gradient = needs_gradient[1].then(|| vec![0.0; weights.values().len()]);
        for block in self.split_into_blocks(&positions) {
            let block_values = &gradient.values()[block.start * outputs..block.end * outputs];
            let block_values = as_matrix(block_values, outputs);
            if let Some(sums) = &mut weight_gradient {
                let windows = self.im2col(&x, block.clone());
                add_matrix_product(sums, block_values.transpose(), as_matrix(&windows, length));
            }
            match &mut input_gradient {
                Some(sums) if self.0 == SlidingWindow::POINTWISE => {
                    add_matrix_product(sums, block_values, filters)
                }
                Some(sums) => {
                    let mut rows = vec![0.0; block.len() * length];
                    add_matrix_product(&mut rows, block_values, filters);
                    self.col2im(&positions, block, &rows, sums);
                }
                None => {}
            }
        }
        [
            input_gradient.map(|sums| DenseTensor::new(sums, x.shape())),
            weight_gradient.map(|sums| DenseTensor::new(sums, weights.shape())),
            needs_gradient[2].then(|| compute_bias_gradient(&gradient)),
        ]
    }

    fn forward_portable(&self, inputs: [Tensor<4>; 3]) -> Tensor<4> {
        convolve_grouped(inputs, self.0, 1)
    }
}

impl Kernel<3> for DepthwiseConvolution {
    type SavedState = (DenseTensor, Vec<f32>);

    fn forward(&self, [x, weights, bias]: [DenseTensor; 3]) -> (DenseTensor, Self::SavedState) {
        let (positions, channels, values) =
            (self.0.compute_positions(x.shape()), x.shape()[3], x.values());
        let taps = transpose(weights.values(), self.0.area());
        let mut y = Vec::with_capacity(positions.count() * channels);
        dispatch_simd(
            #[inline(always)]
            || {
                for position in 0..positions.count() {
                    y.extend_from_slice(bias.values());
                    let sums = get_chunk_mut(&mut y, position, channels);
                    positions.for_each_tap(
                        position,
                        #[inline(always)]
                        |tap_index, pixel| {
                            multiply_add(
                                sums,
                                get_chunk(values, pixel, channels),
                                get_chunk(&taps, tap_index, channels),
                            );
                        },
                    );
                }
            },
        );
        (DenseTensor::new(y, positions.output_shape(channels)), (x, taps))
    }

    fn backward(
        &self,
        (x, taps): Self::SavedState,
        gradient: DenseTensor,
        needs_gradient: [bool; 3],
    ) -> [Option<DenseTensor>; 3] {
        let (positions, channels, values) =
            (self.0.compute_positions(x.shape()), x.shape()[3], x.values());
        let (mut input_gradient, mut tap_gradient) =
            (vec![0.0; values.len()], vec![0.0; taps.len()]);
        dispatch_simd(
            #[inline(always)]
            || {
                for (position, output_gradient) in
                    gradient.values().chunks_exact(channels).enumerate()
                {
                    positions.for_each_tap(
                        position,
                        #[inline(always)]
                        |tap_index, pixel| {
                            let (tap, input) = (
                                get_chunk(&taps, tap_index, channels),
                                get_chunk(values, pixel, channels),
                            );
                            multiply_add(
                                get_chunk_mut(&mut input_gradient, pixel, channels),
                                output_gradient,
                                tap,
                            );
                            multiply_add(
                                get_chunk_mut(&mut tap_gradient, tap_index, channels),
                                output_gradient,
                                input,
                            );
                        },
                    );
                }
            },
        );
        let [height, width] = self.0.size;
        [
            Some(DenseTensor::new(input_gradient, x.shape())),
            Some(DenseTensor::new(
                transpose(&tap_gradient, channels),
                [channels, height, width, 1],
            )),
            needs_gradient[2].then(|| compute_bias_gradient(&gradient)),
        ]
    }

    fn forward_portable(&self, inputs: [Tensor<4>; 3]) -> Tensor<4> {
        let channels = inputs[0].dims()[3];
        convolve_grouped(inputs, self.0, channels)
    }
}

/// Convolves with burn's implementation, which supports any number of `groups`.
pub(super) fn convolve_grouped(
    [x, weights, bias]: [Tensor<4>; 3],
    window: SlidingWindow,
    groups: usize,
) -> Tensor<4> {
    let options = ConvOptions::new_with_padding(window.stride, window.padding, [1; 2], groups);
    let (weights, bias) = (weights.permute([0, 3, 1, 2]), bias.reshape([-1]));
    with_channels_first(x, |x| conv2d(x, weights, Some(bias), options))
}

fn compute_bias_gradient(gradient: &DenseTensor) -> DenseTensor {
    let channels = gradient.shape()[3];
    let mut sums = vec![0.0; channels];
    dispatch_simd(
        #[inline(always)]
        || {
            for pixel in gradient.values().chunks_exact(channels) {
                add_assign(&mut sums, pixel);
            }
        },
    );
    DenseTensor::new(sums, [1, 1, 1, channels])
}

fn as_matrix(values: &[f32], columns: usize) -> MatRef<'_, f32> {
    MatRef::from_row_major_slice(values, values.len() / columns, columns)
}

fn add_matrix_product(sums: &mut [f32], left: MatRef<f32>, right: MatRef<f32>) {
    let sums = MatMut::from_row_major_slice_mut(sums, left.nrows(), right.ncols());
    matmul(sums, Accum::Add, left, right, 1.0, Par::Seq);
}

fn transpose(values: &[f32], columns: usize) -> Vec<f32> {
    let column = |index| values.iter().skip(index).step_by(columns).copied();
    (0..columns).flat_map(column).collect()
}

/// Returns chunk number `index` of `length` values.
#[inline(always)]
pub(super) fn get_chunk<T>(values: &[T], index: usize, length: usize) -> &[T] {
    &values[index * length..][..length]
}

#[inline(always)]
pub(super) fn get_chunk_mut<T>(values: &mut [T], index: usize, length: usize) -> &mut [T] {
    &mut values[index * length..][..length]
}

#[inline(always)]
fn add_assign(sums: &mut [f32], values: &[f32]) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += value;
    }
}

/// Computes `sums += a * b` elementwise.
#[inline(always)]
fn multiply_add(sums: &mut [f32], a: &[f32], b: &[f32]) {
    for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
        *sum += a * b;
    }
}
