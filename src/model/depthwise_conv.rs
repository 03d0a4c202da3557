//! A depthwise convolution on NHWC tensors, as a custom operator.
//!
//! It replaces a standard convolution between two transpositions, and skips the taps that fall in
//! the padding. In EdgeNeXt's last stages, those are most of them.

use ort::operator::{
    BoxedKernel, ComputeContext, KernelContext, Operator, OperatorInput, OperatorOutput,
};
use ort::value::{TensorElementType, TensorValueType};

use super::custom_ops::{CUSTOM_OP_DOMAIN, catch_kernel_panic, invalid_input_error};
use super::graph::{Graph, NCHW_TO_NHWC, NHWC_TO_NCHW, Node, Tensor};
use crate::util::simd::dispatch_simd;

/// Inputs: the feature map, and a table with one row of channels per tap and a last row of biases.
pub(super) struct DepthwiseConvOperator;

/// Replaces each supported sequence of transposition, convolution and transposition.
pub(super) fn rewrite_depthwise_convolutions(graph: &mut Graph) {
    for index in 0..graph.nodes.len() {
        if let Some((input, table)) = match_convolution(graph, &graph.nodes[index]) {
            let output = graph.nodes[index].output().to_owned();
            let table = graph.add_constant(&format!("{output}/taps"), table);
            let node = Node::new(DepthwiseConvOperator.name(), &[&input, &table], &output);
            graph.nodes[index] = Node { domain: CUSTOM_OP_DOMAIN.into(), ..node };
        }
    }
    graph.prune();
}

/// Returns the operator's inputs, if `last` ends a square, size-preserving depthwise convolution.
fn match_convolution(graph: &Graph, last: &Node) -> Option<(String, Tensor)> {
    let find_transposition_input = |node: &Node, permutation: [i64; 4]| {
        (node.is_op("Transpose") && node.ints_attribute("perm") == permutation)
            .then(|| node.input(0).to_owned())
    };
    let conv = &graph.nodes[graph.find_producer(&find_transposition_input(last, NCHW_TO_NHWC)?)?];
    let first = &graph.nodes[graph.find_producer(conv.input(0))?];
    let (input, linear) =
        (find_transposition_input(first, NHWC_TO_NCHW)?, graph.read_linear_weights(conv)?);
    let [channel_count, 1, side, width] = linear.shape[..] else { return None };
    let is_unit = |name| matches!(conv.ints_attribute(name), [] | [1, 1]);
    let is_supported = (width, side % 2, conv.group_count()) == (side, 1, channel_count)
        && conv.ints_attribute("pads") == [side as i64 / 2; 4]
        && is_unit("strides")
        && is_unit("dilations");
    let filters = Tensor::new(&[channel_count, side * side], &linear.weights);
    let taps = filters.transpose_matrix().filter(|_| is_supported)?.to_values()?;
    Some((input, Tensor::new(&[side * side + 1, channel_count], &[taps, linear.bias].concat())))
}

impl Operator for DepthwiseConvOperator {
    type Kernel<'attr> = BoxedKernel<'attr>;

    fn name(&self) -> &str {
        "DepthwiseConv"
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        [TensorElementType::Float32; 2].map(OperatorInput::required)
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(TensorElementType::Float32)]
    }

    fn create_kernel<'attr>(
        &self,
        context: &KernelContext<'attr>,
    ) -> ort::Result<BoxedKernel<'attr>> {
        let table = context.constant_input::<TensorValueType<f32>>(1)?;
        let (shape, values) = table.extract_tensor();
        let kernel = DepthwiseKernel {
            side: (shape[0] as usize - 1).isqrt(),
            channel_count: shape[1] as usize,
            table: values.into(),
        };
        Ok(catch_kernel_panic(move |context| kernel.compute(context)))
    }
}

struct DepthwiseKernel {
    side: usize,
    channel_count: usize,
    table: Vec<f32>,
}

impl DepthwiseKernel {
    fn compute(&self, context: &ComputeContext) -> ort::Result<()> {
        let input = context.input(0)?.ok_or_else(invalid_input_error)?;
        let (shape, input) = input.try_extract_tensor::<f32>()?;
        let size = match shape[..] {
            [1, height, width, channels] if channels as usize == self.channel_count => {
                [height as usize, width as usize]
            }
            _ => return Err(invalid_input_error()),
        };
        let mut output = context.output(0, shape.clone())?.ok_or_else(invalid_input_error)?;
        let pixels = output.try_extract_tensor_mut()?.1.chunks_exact_mut(self.channel_count);
        dispatch_simd(
            #[inline(always)]
            || {
                for (index, pixel) in pixels.enumerate() {
                    let position = [index / size[1], index % size[1]];
                    let mut start = self.convolve_channels::<32>(input, size, position, pixel, 0);
                    start = self.convolve_channels::<8>(input, size, position, pixel, start);
                    self.convolve_channels::<1>(input, size, position, pixel, start);
                }
            },
        );
        Ok(())
    }

    /// Computes the channels of `pixel` from `start` in blocks of `N`, which stay in registers.
    /// Returns the first channel that is left.
    #[inline(always)]
    fn convolve_channels<const N: usize>(
        &self,
        input: &[f32],
        [height, width]: [usize; 2],
        [y, x]: [usize; 2],
        pixel: &mut [f32],
        mut start: usize,
    ) -> usize {
        let (Self { side, channel_count, table }, radius) = (self, self.side / 2);
        while start + N <= *channel_count {
            let mut sums = [0.0; N];
            sums.copy_from_slice(&table[side * side * channel_count + start..][..N]);
            for row in y.saturating_sub(radius)..height.min(y + radius + 1) {
                for column in x.saturating_sub(radius)..width.min(x + radius + 1) {
                    let tap = (row + radius - y) * side + column + radius - x;
                    let weights = &table[tap * channel_count + start..][..N];
                    let values = &input[(row * width + column) * channel_count + start..][..N];
                    for lane in 0..N {
                        sums[lane] += weights[lane] * values[lane];
                    }
                }
            }
            pixel[start..start + N].copy_from_slice(&sums);
            start += N;
        }
        start
    }
}
