//! Rectifier (ReLU, leaky ReLU, PReLU) and max pooling kernels.

use std::sync::Arc;

use burn::tensor::Tensor;
use burn::tensor::activation::relu;
use burn::tensor::module::max_pool2d;
use burn::tensor::ops::MaxPoolOptions;

use super::convolution::{get_chunk, get_chunk_mut};
use super::kernel::{DenseTensor, Kernel, with_channels_first};
use super::sliding_window::SlidingWindow;
use crate::util::simd::dispatch_simd;

/// Multiplies non-positive values by a fixed slope, either shared or per channel.
#[derive(Clone, Debug)]
pub(super) struct Rectifier(pub Arc<[f32]>);

/// Max pooling over a window of at most 256 pixels, so that a tap index fits in a `u8`.
#[derive(Clone, Debug)]
pub(super) struct MaxPool(pub SlidingWindow);

impl Rectifier {
    /// Multiplies the values selected by `mask` by their slopes.
    fn apply_slopes(&self, tensor: &mut DenseTensor, mask: &[bool]) {
        let channels = tensor.shape()[3];
        let slopes = self.0.repeat(channels / self.0.len());
        let pixels = tensor.values_mut().chunks_exact_mut(channels);
        dispatch_simd(
            #[inline(always)]
            || {
                for (pixel, mask) in pixels.zip(mask.chunks_exact(channels)) {
                    for ((value, &mask), &slope) in pixel.iter_mut().zip(mask).zip(&slopes) {
                        *value *= if mask { slope } else { 1.0 };
                    }
                }
            },
        );
    }
}

impl Kernel<1> for Rectifier {
    type SavedState = Vec<bool>;

    fn forward(&self, [mut x]: [DenseTensor; 1]) -> (DenseTensor, Vec<bool>) {
        let mut mask = vec![false; x.values().len()];
        dispatch_simd(
            #[inline(always)]
            || {
                for (mask, &value) in mask.iter_mut().zip(x.values()) {
                    *mask = value <= 0.0;
                }
            },
        );
        self.apply_slopes(&mut x, &mask);
        (x, mask)
    }

    fn backward(
        &self,
        mask: Vec<bool>,
        mut gradient: DenseTensor,
        _: [bool; 1],
    ) -> [Option<DenseTensor>; 1] {
        self.apply_slopes(&mut gradient, &mask);
        [Some(gradient)]
    }

    fn forward_portable(&self, [x]: [Tensor<4>; 1]) -> Tensor<4> {
        let slopes = Tensor::<1>::from_floats(&*self.0, &x.device());
        let positive = relu(x.clone());
        (x - positive.clone()) * slopes.reshape([1, 1, 1, self.0.len()]) + positive
    }
}

impl Kernel<1> for MaxPool {
    /// The input shape, and the tap index of each maximum.
    type SavedState = ([usize; 4], Vec<u8>);

    fn forward(&self, [x]: [DenseTensor; 1]) -> (DenseTensor, Self::SavedState) {
        let (positions, channels, values) =
            (self.0.compute_positions(x.shape()), x.shape()[3], x.values());
        let mut y = vec![f32::NEG_INFINITY; positions.count() * channels];
        let mut argmax = vec![0; y.len()];
        dispatch_simd(
            #[inline(always)]
            || {
                for position in 0..positions.count() {
                    let best = get_chunk_mut(&mut y, position, channels);
                    let argmax = get_chunk_mut(&mut argmax, position, channels);
                    positions.for_each_tap(
                        position,
                        #[inline(always)]
                        |tap_index, pixel| {
                            let maxima = best.iter_mut().zip(argmax.iter_mut());
                            for ((best, best_tap), &value) in
                                maxima.zip(get_chunk(values, pixel, channels))
                            {
                                (*best, *best_tap) = if value > *best {
                                    (value, tap_index as u8)
                                } else {
                                    (*best, *best_tap)
                                };
                            }
                        },
                    );
                }
            },
        );
        (DenseTensor::new(y, positions.output_shape(channels)), (x.shape(), argmax))
    }

    fn backward(
        &self,
        (shape, argmax): Self::SavedState,
        gradient: DenseTensor,
        _: [bool; 1],
    ) -> [Option<DenseTensor>; 1] {
        let (positions, channels) = (self.0.compute_positions(shape), shape[3]);
        let mut input_gradient = vec![0.0; shape.iter().product()];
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
                            let sums =
                                get_chunk_mut(&mut input_gradient, pixel, channels).iter_mut();
                            for ((sum, &best_tap), &value) in sums
                                .zip(get_chunk(&argmax, position, channels))
                                .zip(output_gradient)
                            {
                                *sum += if best_tap == tap_index as u8 { value } else { 0.0 };
                            }
                        },
                    );
                }
            },
        );
        [Some(DenseTensor::new(input_gradient, shape))]
    }

    fn forward_portable(&self, [x]: [Tensor<4>; 1]) -> Tensor<4> {
        let options = MaxPoolOptions::new(self.0.size)
            .with_stride(self.0.stride)
            .with_padding_pairs(self.0.padding)
            .with_ceil_mode(self.0.ceil_mode);
        with_channels_first(x, |x| max_pool2d(x, options))
    }
}
