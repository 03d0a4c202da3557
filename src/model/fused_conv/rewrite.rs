//! The graph pass that replaces chains of layers with [`FusedConvOperator`] nodes.

use std::collections::HashMap;

use ort::operator::Operator;

use super::FusedConvOperator;
use super::layer::{FusedLayer, LayerKind, pack_channel_blocks};
use crate::model::IMAGE_CHANNELS;
use crate::model::custom_ops::CUSTOM_OP_DOMAIN;
use crate::model::graph::{Graph, Node, Tensor};
use crate::model::network::GRAY_TINT_BGR;
use crate::util::simd::LANES;

/// The channel count of each chain's output, by tensor name.
type ChainOutputChannels = HashMap<String, usize>;

struct ChainMatch {
    inputs: Vec<String>,
    layers: Vec<FusedLayer>,
    /// The nodes that the chain replaces.
    node_indices: Vec<usize>,
}

/// Fuses each chain of layers that starts at the graph input or at another chain's output. Other
/// consumers of a chain's output receive it transposed back to NCHW.
///
/// Returns whether the graph now also accepts one grayscale plane, tinted by [`GRAY_TINT_BGR`].
pub(in crate::model) fn fuse_convolutions(graph: &mut Graph) -> bool {
    let mut output_channels = ChainOutputChannels::new();
    let (mut nodes, mut fused_indices) = (Vec::new(), Vec::new());
    for index in 0..graph.nodes.len() {
        if fused_indices.contains(&index) {
            continue;
        }
        let Some(mut chain) = match_chain(graph, &output_channels, index) else {
            nodes.push(graph.nodes[index].clone());
            continue;
        };
        let last_index = chain.node_indices[chain.node_indices.len() - 1];
        let output = graph.nodes[last_index].output().to_owned();
        let json = serde_json::to_vec(&chain.layers).expect("layers contain no maps");
        let layers_name = graph.add_constant(&format!("{output}/layers"), Tensor::vector(&json));
        chain.inputs.insert(1, layers_name);
        let nhwc = nhwc_name(&output);
        nodes.push(Node {
            inputs: chain.inputs,
            domain: CUSTOM_OP_DOMAIN.into(),
            ..Node::new(FusedConvOperator.name(), &[], &nhwc)
        });
        nodes.push(Node::new("Transpose", &[&nhwc], &output).with_ints("perm", &[0, 3, 1, 2]));
        let last_layer = &chain.layers[chain.layers.len() - 1];
        output_channels.insert(output, last_layer.block_count * LANES);
        fused_indices.extend(chain.node_indices);
    }
    graph.nodes = nodes;
    graph.prune();
    let consumer = graph.find_sole_consumer(&graph.input.name);
    let accepts_gray = consumer.is_some_and(|index| graph.nodes[index].domain == CUSTOM_OP_DOMAIN);
    if accepts_gray {
        graph.make_axes_dynamic(&[1]);
    }
    accepts_gray
}

fn nhwc_name(tensor: &str) -> String {
    format!("{tensor}/nhwc")
}

/// Matches the longest chain that starts at node `first_index`.
fn match_chain(
    graph: &Graph,
    output_channels: &ChainOutputChannels,
    first_index: usize,
) -> Option<ChainMatch> {
    let node = &graph.nodes[first_index];
    let (mut layers, mut node_indices) = (Vec::<FusedLayer>::new(), Vec::new());
    let (mut inputs, mut next_index) = (vec![nhwc_name(node.input(0))], Some(first_index));
    let mut channels = if node.input(0) == graph.input.name {
        inputs = vec![graph.input.name.clone()];
        IMAGE_CHANNELS
    } else {
        *output_channels.get(node.input(0))?
    };
    // The top-down connection of a feature pyramid network.
    if node.is_op("Add") {
        let coarse = match_upsample_2x(graph, node.input(1))
            .filter(|&coarse| output_channels.get(coarse) == Some(&channels))?;
        inputs.push(nhwc_name(coarse));
        node_indices.push(first_index);
        next_index = graph.find_sole_consumer(node.output());
    }
    while let Some(index) = next_index {
        let node = &graph.nodes[index];
        match (layers.last_mut(), match_layer(graph, node, channels)) {
            (Some(previous), _) if node.is_op("Relu") => previous.min_output = 0.0,
            (_, Some(layer)) => {
                channels = layer.block_count * LANES;
                layers.push(layer);
            }
            _ => break,
        }
        node_indices.push(index);
        next_index = graph.find_sole_consumer(node.output());
    }
    (!layers.is_empty()).then_some(ChainMatch { inputs, layers, node_indices })
}

/// If a 2x nearest-neighbor `Resize` produces `tensor`, returns the name of its input.
fn match_upsample_2x<'a>(graph: &'a Graph, tensor: &str) -> Option<&'a str> {
    let node = &graph.nodes[graph.find_producer(tensor)?];
    let is_match = node.is_op("Resize")
        && node.string_attribute("mode") == b"nearest"
        && node.string_attribute("nearest_mode") == b"floor"
        && node.string_attribute("coordinate_transformation_mode") == b"asymmetric"
        && node.ints_attribute("axes").is_empty()
        && graph.read_constant::<f32>(node.input(2))? == [1.0, 1.0, 2.0, 2.0];
    is_match.then(|| node.input(0))
}

/// Converts `node`, whose input has `channels` channels, to a layer if a kernel supports it.
fn match_layer(graph: &Graph, node: &Node, channels: usize) -> Option<FusedLayer> {
    let attribute_equals = |name, default, expected| match node.ints_attribute(name) {
        [] => default == expected,
        values => values.iter().all(|&value| value == expected),
    };
    let has_geometry = |kind: LayerKind, padding| {
        attribute_equals("strides", 1, kind.stride() as i64)
            && attribute_equals("pads", 0, padding)
            && attribute_equals("dilations", 1, 1)
            && matches!(node.string_attribute("auto_pad"), b"" | b"NOTSET")
    };
    let mut layer = FusedLayer {
        kind: LayerKind::MaxPool,
        block_count: channels / LANES,
        weights: Vec::new(),
        bias: Vec::new(),
        min_output: f32::MIN,
    };
    if node.is_op("MaxPool") {
        let is_supported = node.outputs.len() == 1
            && node.int_attribute("ceil_mode").unwrap_or(0) == 0
            && node.ints_attribute("kernel_shape") == [2, 2]
            && has_geometry(LayerKind::MaxPool, 0);
        return (is_supported && channels != IMAGE_CHANNELS).then_some(layer);
    }

    let linear = graph.read_linear_weights(node)?;
    let (kind, padding) = match (&linear.shape[..], node.group_count()) {
        ([LANES, IMAGE_CHANNELS, 3, 3], 1) if channels == IMAGE_CHANNELS => (LayerKind::Stem, 1),
        _ if channels == IMAGE_CHANNELS => return None,
        (&[_, inputs, 1, 1], 1) if inputs == channels => (LayerKind::Pointwise, 0),
        (&[outputs, 1, 3, 3], groups) if [outputs, groups] == [channels; 2] => {
            (LayerKind::Depthwise, 1)
        }
        _ => return None,
    };
    let mut parameters = linear.weights.iter().chain(&linear.bias);
    let is_finite = parameters.all(|parameter| parameter.is_finite());
    if !(has_geometry(kind, padding) && linear.bias.len() % LANES == 0 && is_finite) {
        return None;
    }
    let fan_in = linear.weights.len() / linear.bias.len();
    let transposed = (0..fan_in).flat_map(|input| linear.rows().map(move |row| row[input]));
    layer.kind = kind;
    layer.block_count = linear.bias.len() / LANES;
    layer.weights = pack_channel_blocks(&transposed.collect::<Vec<_>>());
    if kind == LayerKind::Stem {
        let gray_weights: Vec<_> = (0..9)
            .flat_map(|tap| linear.rows().map(move |row| compute_gray_weight(row, tap)))
            .collect();
        layer.weights.extend(pack_channel_blocks(&gray_weights));
    }
    layer.bias = pack_channel_blocks(&linear.bias);
    Some(layer)
}

/// Folds [`GRAY_TINT_BGR`] into one `tap` of a stem's 3x3x3 `filter`.
fn compute_gray_weight(filter: &[f32], tap: usize) -> f32 {
    (0..IMAGE_CHANNELS).map(|channel| GRAY_TINT_BGR[channel] * filter[9 * channel + tap]).sum()
}
