//! Converts a PyTorch checkpoint of EdgeNeXt (Maaz et al. 2022), the backbone of EdgeFace, to ONNX.
//!
//! The parameter names are timm's, and the widths, depths and kernel sizes follow from the
//! parameter shapes. The file's digest is part of the embedding space id, so the output must not
//! change: speed optimizations belong in the passes that run at load time.

mod builder;
mod checkpoint;

use std::f64::consts::TAU;
use std::path::Path;

use super::CROP_SIZE;
use super::graph::{NCHW_TO_NHWC, NHWC_TO_NCHW, Node, Tensor};
use crate::types::template::dot;
use builder::GraphBuilder;
use checkpoint::Checkpoint;

const STEM_STRIDE: usize = 4;
const DOWNSAMPLE_STRIDE: usize = 2;
/// The base of the geometric progression of wavelengths in the positional encoding.
const POSITION_TEMPERATURE: f64 = 10_000.0;

/// Returns the ONNX file for the checkpoint at `path`, whose hash the caller must have verified.
pub(super) fn convert_checkpoint(path: &Path) -> Result<Vec<u8>, String> {
    let mut builder = GraphBuilder::new(Checkpoint::open(path)?);
    let stem = builder.add_convolution("stem.0", GraphBuilder::INPUT, STEM_STRIDE)?;
    let stem = builder.add_transpose(&stem, NCHW_TO_NHWC);
    // From here on, `features` has the shape [batch, side, side, channels].
    let mut features = builder.add_layer_norm("stem.1", &stem)?;
    let mut side = CROP_SIZE / STEM_STRIDE;
    for stage_index in 0..builder.checkpoint.count_modules("stages") {
        let stage = format!("stages.{stage_index}");
        if stage_index > 0 {
            features = builder.add_layer_norm(&format!("{stage}.downsample.0"), &features)?;
            let module = format!("{stage}.downsample.1");
            features = builder.add_nhwc_convolution(&module, &features, DOWNSAMPLE_STRIDE)?;
            side /= DOWNSAMPLE_STRIDE;
        }
        for block_index in 0..builder.checkpoint.count_modules(&format!("{stage}.blocks")) {
            let block = format!("{stage}.blocks.{block_index}");
            features = add_block(&mut builder, &block, &features, side)?;
        }
    }
    let planes = builder.add_transpose(&features, NHWC_TO_NCHW);
    let pooled = builder.add_operator("GlobalAveragePool", &[&planes]);
    let pooled = builder.add_transpose(&pooled, NCHW_TO_NHWC);
    let normalized = builder.add_layer_norm("head.norm", &pooled)?;
    let embedding = builder.add_linear("head.fc", &normalized, None)?;
    Ok(builder.finish(&embedding).to_onnx())
}

/// Adds a residual block: spatial mixing, then an inverted bottleneck.
fn add_block(
    builder: &mut GraphBuilder,
    block: &str,
    input: &str,
    side: usize,
) -> Result<String, String> {
    let mixed = if builder.checkpoint.has_module(&format!("{block}.xca")) {
        let mut features = add_split_convolutions(builder, block, input)?;
        let projection = format!("{block}.pos_embd.token_projection");
        if builder.checkpoint.has_module(&projection) {
            let encoding = compute_positional_encoding(&builder.checkpoint, &projection, side)?;
            let encoding = builder.add_constant(&projection, encoding);
            features = builder.add_operator("Add", &[&features, &encoding]);
        }
        let attention = add_cross_covariance_attention(builder, block, &features, side)?;
        builder.add_operator("Add", &[&features, &attention])
    } else {
        builder.add_nhwc_convolution(&format!("{block}.conv_dw"), input, 1)?
    };
    let normalized = builder.add_layer_norm(&format!("{block}.norm"), &mixed)?;
    let hidden = builder.add_linear(&format!("{block}.mlp.fc1"), &normalized, None)?;
    let hidden = builder.add_operator("Gelu", &[&hidden]);
    let layer_scale = format!("{block}.gamma");
    let residual = builder.add_linear(&format!("{block}.mlp.fc2"), &hidden, Some(&layer_scale))?;
    Ok(builder.add_operator("Add", &[input, &residual]))
}

/// Splits the channels into groups. Each group but the last is added to the previous group's result
/// and convolved, as in Res2Net.
fn add_split_convolutions(
    builder: &mut GraphBuilder,
    block: &str,
    input: &str,
) -> Result<String, String> {
    let convolution_count = builder.checkpoint.count_modules(&format!("{block}.convs"));
    let width = builder.checkpoint.read_parameter(&format!("{block}.convs.0.bias"))?.values.len();
    let channel_count = builder.checkpoint.read_parameter(&format!("{block}.gamma"))?.values.len();
    let mut groups: Vec<String> = Vec::new();
    for index in 0..convolution_count {
        let mut group = builder.add_slice(input, 3, index * width..(index + 1) * width);
        if let Some(previous) = groups.last() {
            group = builder.add_operator("Add", &[previous, &group]);
        }
        groups.push(builder.add_nhwc_convolution(&format!("{block}.convs.{index}"), &group, 1)?);
    }
    groups.push(builder.add_slice(input, 3, convolution_count * width..channel_count));
    let groups: Vec<_> = groups.iter().map(String::as_str).collect();
    Ok(builder.add_node(Node::new("Concat", &groups, "").with_int("axis", 3)))
}

/// Adds attention between channels, whose queries and keys are L2-normalized over the positions.
fn add_cross_covariance_attention(
    builder: &mut GraphBuilder,
    block: &str,
    input: &str,
    side: usize,
) -> Result<String, String> {
    let temperature_name = format!("{block}.xca.temperature");
    let temperature = builder.checkpoint.read_parameter(&temperature_name)?;
    let head_count = temperature.values.len();
    let normalized = builder.add_layer_norm(&format!("{block}.norm_xca"), input)?;
    let projected = builder.add_linear(&format!("{block}.xca.qkv"), &normalized, None)?;
    let heads = builder.add_reshape(&projected, [side * side, 3 * head_count]);
    // [batch, 3 * heads, channels per head, positions]
    let heads = builder.add_transpose(&heads, NCHW_TO_NHWC);
    let [queries, keys, values] = [0, 1, 2]
        .map(|part| builder.add_slice(&heads, 1, part * head_count..(part + 1) * head_count));
    let [queries, keys] = [queries, keys].map(|vectors| builder.add_l2_normalization(&vectors));
    let keys = builder.add_transpose(&keys, [0, 1, 3, 2]);
    let cosines = builder.add_operator("MatMul", &[&queries, &keys]);
    let temperature = builder.add_constant(&temperature_name, temperature.to_tensor());
    let logits = builder.add_operator("Mul", &[&cosines, &temperature]);
    let weights = builder.add_operator("Softmax", &[&logits]);
    let attended = builder.add_operator("MatMul", &[&weights, &values]);
    let attended = builder.add_transpose(&attended, NHWC_TO_NCHW);
    let attended = builder.add_reshape(&attended, [side, side]);
    builder.add_linear(&format!("{block}.xca.proj"), &attended, Some(&format!("{block}.gamma_xca")))
}

/// Projects the Fourier features of each position's row and column, as a constant of shape
/// `[1, side, side, channels]`.
fn compute_positional_encoding(
    checkpoint: &Checkpoint,
    projection: &str,
    side: usize,
) -> Result<Tensor, String> {
    let weights = checkpoint.read_parameter(&format!("{projection}.weight"))?;
    let bias = checkpoint.read_parameter(&format!("{projection}.bias"))?.values;
    let frequency_count = weights.shape[1] / 4;
    // Computed in `f64`, so that the rounded values do not depend on the platform's math library.
    let encode_coordinate = |coordinate: usize| {
        let angle = (coordinate + 1) as f64 / (side as f64 + 1e-6) * TAU;
        (0..frequency_count).flat_map(move |index| {
            let phase = angle / POSITION_TEMPERATURE.powf(index as f64 / frequency_count as f64);
            [phase.sin() as f32, phase.cos() as f32]
        })
    };
    let mut values = Vec::new();
    for position in 0..side * side {
        let features: Vec<_> =
            [position / side, position % side].into_iter().flat_map(encode_coordinate).collect();
        let rows = weights.values.chunks(features.len()).zip(&bias);
        values.extend(rows.map(|(row, bias)| dot(row, &features) + bias));
    }
    Ok(Tensor::new(&[1, side, side, bias.len()], &values))
}
