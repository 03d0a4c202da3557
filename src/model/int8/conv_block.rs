//! Pattern matching for the layer sequences that can be quantized.

use crate::model::IMAGE_CHANNELS;
use crate::model::graph::{Graph, LinearWeights, Node};
use crate::util::simd::LANES;

/// A dense convolution and its chain of sole consumers: an activation, a 3x3 depthwise convolution,
/// a second activation and a max pooling. An absent layer is treated as the identity.
pub(super) struct ConvBlock {
    /// The dense convolution's index in the graph, its node and its weights.
    pub node_index: usize,
    pub node: Node,
    pub linear: LinearWeights,
    /// The activation's negative slope per channel: 0 for ReLU, 1 for no activation.
    pub slopes: Vec<f32>,
    pub depthwise: DepthwiseLayer,
    pub pool: Option<Node>,
    /// Whether at most a ReLU lies between the dense convolution and the pooling or the output.
    /// The integer convolution then needs no custom operator, because it saturates at zero.
    pub is_conv_only: bool,
    /// The name of the last layer's output.
    pub output: String,
}

pub(super) struct DepthwiseLayer {
    pub linear: LinearWeights,
    pub stride: i64,
    pub slopes: Vec<f32>,
}

impl DepthwiseLayer {
    fn identity(channels: usize) -> Self {
        let weights = [0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0].repeat(channels);
        let linear =
            LinearWeights { shape: vec![channels, 1, 3, 3], weights, bias: vec![0.0; channels] };
        Self { linear, stride: 1, slopes: vec![1.0; channels] }
    }
}

impl ConvBlock {
    /// Returns the graph's blocks in topological order.
    pub fn find_all(graph: &Graph) -> Vec<Self> {
        (0..graph.nodes.len()).filter_map(|index| Self::match_at(graph, index)).collect()
    }

    /// The tensors that need activation ranges: input, convolution output and block output.
    pub fn observed_tensor_names(&self) -> [&str; 3] {
        [self.node.input(0), self.node.output(), &self.output]
    }

    /// Whether the convolution is a 3x3 stem over the image channels. That layer is the most
    /// sensitive to quantization, and has too few channels for ONNX Runtime's integer kernels to be
    /// fast.
    pub fn is_image_stem(&self) -> bool {
        self.linear.shape[1..] == [IMAGE_CHANNELS, 3, 3]
            && read_supported_stride(&self.node) == Some(1)
    }

    /// Whether saturation applies the block's ReLU, so that the output's zero point must be 0.
    pub fn has_fused_relu(&self) -> bool {
        self.is_conv_only && self.slopes[0] == 0.0
    }

    /// Whether the convolution may read padding.
    pub fn may_pad(&self) -> bool {
        self.linear.shape[2..] != [1, 1]
            || self.node.ints_attribute("pads").iter().any(|&pad| pad != 0)
    }

    fn match_at(graph: &Graph, node_index: usize) -> Option<Self> {
        let node = &graph.nodes[node_index];
        if !(node.is_op("Conv") && node.group_count() == 1) {
            return None;
        }
        let linear =
            graph.read_linear_weights(node).filter(|linear| linear.bias.len() % LANES == 0)?;
        let channels = linear.bias.len();
        let mut output = node.output();
        let slopes = match_activation(graph, &mut output, channels);
        let depthwise = match_depthwise(graph, &mut output, channels);
        let all_slopes_equal = |expected| slopes.iter().all(|&slope| slope == expected);
        let is_conv_only = depthwise.is_none() && (all_slopes_equal(0.0) || all_slopes_equal(1.0));
        let pool = match_max_pool(graph, &mut output);
        Some(Self {
            node_index,
            node: node.clone(),
            linear,
            slopes,
            depthwise: depthwise.unwrap_or_else(|| DepthwiseLayer::identity(channels)),
            pool,
            is_conv_only,
            output: output.into(),
        })
    }
}

/// Advances `tensor` past the activation that consumes it, if any, and returns the slopes.
fn match_activation<'a>(graph: &'a Graph, tensor: &mut &'a str, channels: usize) -> Vec<f32> {
    let slopes = graph.find_sole_consumer(tensor).and_then(|index| {
        let node = &graph.nodes[index];
        let slopes =
            if node.is_op("Relu") { vec![0.0; channels] } else { graph.read_prelu_slopes(node)? };
        *tensor = node.output();
        Some(slopes)
    });
    slopes.unwrap_or_else(|| vec![1.0; channels])
}

/// Advances `tensor` past the depthwise convolution that consumes it, and that layer's activation.
fn match_depthwise<'a>(
    graph: &'a Graph,
    tensor: &mut &'a str,
    channels: usize,
) -> Option<DepthwiseLayer> {
    let node = &graph.nodes[graph.find_sole_consumer(tensor)?];
    let linear = graph
        .read_linear_weights(node)
        .filter(|linear| linear.shape == [channels, 1, 3, 3] && node.group_count() == channels)?;
    let stride = read_supported_stride(node)?;
    *tensor = node.output();
    Some(DepthwiseLayer { linear, stride, slopes: match_activation(graph, tensor, channels) })
}

/// Advances `tensor` past the max pooling that consumes it. Quantization is monotonic, so it
/// commutes with max pooling.
fn match_max_pool<'a>(graph: &'a Graph, tensor: &mut &'a str) -> Option<Node> {
    let node = &graph.nodes[graph.find_sole_consumer(tensor)?];
    let dilations = node.ints_attribute("dilations");
    let is_supported = node.outputs.len() == 1
        && dilations.iter().all(|&dilation| dilation == 1)
        && matches!(node.string_attribute("auto_pad"), b"" | b"NOTSET");
    (node.is_op("MaxPool") && is_supported).then(|| {
        *tensor = node.output();
        node.clone_with_attributes(&["ceil_mode", "kernel_shape", "pads", "strides"])
    })
}

/// Returns a convolution's stride if the custom kernel supports it: stride 1 or 2, padding 1 and no
/// dilation.
fn read_supported_stride(node: &Node) -> Option<i64> {
    match ["strides", "pads", "dilations"].map(|name| node.ints_attribute(name)) {
        [[] | [1, 1], [1, 1, 1, 1], [] | [1, 1]] => Some(1),
        [[2, 2], [1, 1, 1, 1], [] | [1, 1]] => Some(2),
        _ => None,
    }
}
