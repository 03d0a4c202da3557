//! Post-training static quantization of a recognizer, at load time, from stored activation ranges.
//!
//! Only the dense convolutions and the fully connected layer, which are 95% of SFace's
//! multiply-accumulates, run in integer arithmetic. The layers between two of them (activation,
//! depthwise convolution, activation) are one custom operator that dequantizes, computes in `f32`
//! within the CPU cache, and requantizes. The depthwise layers, which are the most sensitive to
//! quantization, therefore keep their `f32` weights, and activations have per-channel scales. A
//! ReLU alone is applied by the integer convolution's saturation, and max pooling runs on quantized
//! values. All other operators stay in floating point.
//!
//! [`quantization_params`] selects scales and biases, and [`accuracy_check`] decides whether a
//! network must stay in floating point. A network that consists of matrix products uses [`matrix`]
//! instead.

mod accuracy_check;
mod conv_block;
mod kernel;
mod matrix;
mod operator;
mod quantization_params;
mod quantize;
mod range_observer;
mod ranges;

pub(super) use matrix::{DEQUANTIZE_ROWS, QUANTIZE_ROWS, REQUANTIZE_ROWS};
pub(super) use operator::{REQUANTIZE_FROM_BYTES, REQUANTIZE_FROM_IMAGE};
pub(super) use quantize::{INTEGER_MATMUL_OP, quantize_graph};
pub use range_observer::measure_activation_ranges;
pub use ranges::ActivationRanges;
