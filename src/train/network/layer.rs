//! The differentiable operations.

use burn::tensor::Tensor;
use burn::tensor::activation::{gelu, sigmoid, softmax};

use super::activation::{MaxPool, Rectifier};
use super::convolution::{DepthwiseConvolution, FullConvolution, convolve_grouped};
use super::kernel::ComputeBackend;
use super::sliding_window::SlidingWindow;

/// An operation on tensors of rank 4. Images are NHWC, and a vector is a single pixel.
pub(super) struct Layer {
    pub operation: Operation,
    pub operands: Vec<Operand>,
    /// The index of the source ONNX node.
    pub node_index: usize,
}

#[allow(clippy::large_enum_variant, reason = "a network has few of them")]
pub(super) enum Operand {
    /// The network input for 0, and otherwise the output of layer `index - 1`.
    Value(usize),
    Frozen(Tensor<4>),
    /// An index into the trainable weights.
    Trainable(usize),
}

pub(super) enum Operation {
    Convolution {
        window: SlidingWindow,
        groups: usize,
    },
    Rectifier(Rectifier),
    MaxPool(MaxPool),
    GlobalAveragePool,
    Flatten,
    Sigmoid,
    Arithmetic(fn(Tensor<4>, Tensor<4>) -> Tensor<4>),
    /// The axis, start and end of each range.
    Slice(Vec<(usize, i64, i64)>),
    Gelu,
    /// Along the last axis, as are `Softmax` and `L2Norm`. Its operands include a scale and a bias.
    LayerNorm {
        epsilon: f32,
    },
    Softmax,
    L2Norm,
    Permute([usize; 4]),
    /// As in ONNX, 0 keeps a length and -1 infers it.
    Reshape([i64; 4]),
    Concat {
        axis: usize,
    },
}

impl Operation {
    pub fn apply(&self, backend: &ComputeBackend, operands: Vec<Tensor<4>>) -> Tensor<4> {
        let mut operands = operands.into_iter();
        let mut next = || operands.next().expect("each layer has its operands");
        let x = next();
        match self {
            &Self::Convolution { window, groups } => {
                let channels = x.dims()[3];
                let inputs = [x, next(), next()];
                match groups {
                    1 => backend.apply_kernel(&FullConvolution(window), inputs),
                    _ if [channels, inputs[1].dims()[0]] == [groups; 2] => {
                        backend.apply_kernel(&DepthwiseConvolution(window), inputs)
                    }
                    _ => convolve_grouped(inputs, window, groups),
                }
            }
            Self::Rectifier(kernel) => backend.apply_kernel(kernel, [x]),
            Self::MaxPool(kernel) => backend.apply_kernel(kernel, [x]),
            Self::GlobalAveragePool => x.mean_dims(&[1, 2]),
            Self::Flatten => x.permute([0, 3, 1, 2]).reshape([0, 1, 1, -1]),
            Self::Sigmoid => sigmoid(x),
            Self::Gelu => gelu(x),
            &Self::LayerNorm { epsilon } => {
                let centered = x.clone() - x.mean_dim(3);
                let std_dev = (centered.clone().square().mean_dim(3) + epsilon).sqrt();
                centered * std_dev.recip() * next() + next()
            }
            Self::Softmax => softmax(x, 3),
            Self::L2Norm => x.square().sum_dim(3).sqrt(),
            Self::Permute([0, 1, 2, 3]) => x,
            &Self::Permute(axes) => x.permute(axes),
            &Self::Reshape(shape) => x.reshape(shape),
            &Self::Concat { axis } => Tensor::cat([x].into_iter().chain(operands).collect(), axis),
            Self::Arithmetic(operation) => operation(x, next()),
            Self::Slice(ranges) => ranges.iter().fold(x, |x, &(axis, start, end)| {
                let side = x.dims()[axis] as i64;
                let [start, end] = [start, end]
                    .map(|bound| if bound < 0 { bound + side } else { bound }.clamp(0, side));
                x.narrow(axis, start as usize, (end - start) as usize)
            }),
        }
    }
}
