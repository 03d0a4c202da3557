//! The graph pass that rewrites each [`ConvBlock`] to operate on `u8` tensors in NHWC layout.
//!
//! Each block's output is also dequantized under its original name, and each `f32` input of a block
//! is quantized, so any graph stays valid. Unused conversions are pruned.

use std::collections::HashMap;

use super::conv_block::ConvBlock;
use super::matrix::quantize_matrix_products;
use super::operator::{REQUANTIZE_FROM_BYTES, REQUANTIZE_FROM_IMAGE, build_parameter_table};
use super::quantization_params::{QuantizationParams, QuantizedLinear};
use super::ranges::ActivationRanges;
use crate::model::Error;
use crate::model::custom_ops::CUSTOM_OP_DOMAIN;
use crate::model::graph::{Graph, Node, Tensor};

/// The operator that replaces a fully connected layer.
pub const INTEGER_MATMUL_OP: &str = "MatMulIntegerToFloat";

const CONTRIB_OP_DOMAIN: &str = "com.microsoft";

/// Quantizes every supported layer of `graph`. `ranges` must have been measured on `graph`.
pub fn quantize_graph(graph: &mut Graph, ranges: &ActivationRanges) -> Result<(), Error> {
    if ranges.is_dynamic {
        quantize_matrix_products(graph);
        return Ok(());
    }
    let blocks = ConvBlock::find_all(graph);
    let float_graph = graph.clone();
    let mut quantizer = GraphQuantizer {
        graph,
        float_graph: &float_graph,
        ranges,
        blocks: &blocks,
        quantized_values: HashMap::new(),
    };
    quantizer.graph.nodes.clear();
    for (index, node) in float_graph.nodes.iter().enumerate() {
        if let Some(block) = blocks.iter().find(|block| block.node_index == index) {
            quantizer.quantize_block(block)?;
        } else if quantizer.graph.find_producer(node.output()).is_none() {
            // This also copies a block's inner nodes, which are now dead and are pruned below.
            quantizer.graph.nodes.push(node.clone());
        }
    }
    graph.prune();
    Ok(())
}

struct GraphQuantizer<'a> {
    graph: &'a mut Graph,
    float_graph: &'a Graph,
    ranges: &'a ActivationRanges,
    blocks: &'a [ConvBlock],
    /// The parameters of each tensor that already has a quantized form, by its original name.
    quantized_values: HashMap<String, QuantizationParams>,
}

impl GraphQuantizer<'_> {
    fn quantize_block(&mut self, block: &ConvBlock) -> Result<(), Error> {
        let [input, conv_output, output] = block.observed_tensor_names();
        let (channels, stride) = (block.linear.bias.len(), block.depthwise.stride);
        let output_params = self.compute_params(output, channels)?;
        let unpooled = quantized_name(block.pool.as_ref().map_or(output, |pool| pool.input(0)));
        if block.is_image_stem() {
            let table = build_parameter_table(block, None, &output_params);
            let node = self.build_node(REQUANTIZE_FROM_IMAGE.name, input, [table], &unpooled);
            self.push_node(CUSTOM_OP_DOMAIN, node.with_int("stride", stride));
        } else if block.is_conv_only {
            self.quantize_convolution(block, &output_params, &unpooled)?;
        } else {
            let conv_params = self.compute_params(conv_output, channels)?;
            let sums = format!("{conv_output}/sums");
            self.quantize_convolution(block, &conv_params, &sums)?;
            let table = build_parameter_table(block, Some(&conv_params), &output_params);
            let node = self.build_node(REQUANTIZE_FROM_BYTES.name, &sums, [table], &unpooled);
            self.push_node(CUSTOM_OP_DOMAIN, node.with_int("stride", stride));
        }
        if let Some(pool) = &block.pool {
            let mut node = Node::new("NhwcMaxPool", &[&unpooled], &quantized_name(output));
            node.attributes = pool.attributes.clone();
            self.push_node(CONTRIB_OP_DOMAIN, node);
        }
        self.insert_dequantize(output, &output_params);
        self.quantize_fully_connected(output, &output_params);
        self.quantized_values.insert(output.into(), output_params);
        Ok(())
    }

    /// Adds the block's dense convolution as a `QLinearConv` that produces `output`.
    fn quantize_convolution(
        &mut self,
        block: &ConvBlock,
        output_params: &QuantizationParams,
        output: &str,
    ) -> Result<(), Error> {
        let (input, channels) = (block.node.input(0), block.linear.shape[1]);
        let input_params = match self.quantized_values.get(input) {
            Some(params) if params.scales.len() == channels => params.clone(),
            _ => self.insert_quantize(input, channels)?,
        };
        let mut linear = block.linear.clone();
        linear.fold_output_affine(&output_params.inverse_scales(), &output_params.zero_points);
        let layer = QuantizedLinear::new(linear, &input_params);
        // The per-channel activation scales are folded into the weights.
        let unit_scale = Tensor::new(&[], &[1.0_f32]);
        let constants = [
            unit_scale.clone(),
            Tensor::new(&[], &[layer.input_zero_point]),
            Tensor::new(&block.linear.shape, &layer.weights),
            Tensor::vector(&layer.scales),
            Tensor::new(&[], &[0_i8]),
            unit_scale,
            Tensor::new(&[], &[0_u8]),
            Tensor::vector(&layer.bias),
        ];
        let mut conv = self.build_node("QLinearConv", &quantized_name(input), constants, output);
        conv.attributes = block.node.attributes.clone();
        self.push_node(CONTRIB_OP_DOMAIN, conv.with_int("channels_last", 1));
        Ok(())
    }

    /// Quantizes the fully connected layer that consumes the flattened `input`, if there is one.
    fn quantize_fully_connected(&mut self, input: &str, params: &QuantizationParams) -> Option<()> {
        let (_, gemm_index) = self.float_graph.match_flatten_gemm(input)?;
        let gemm = &self.float_graph.nodes[gemm_index];
        let channels = params.scales.len();
        let linear = self
            .float_graph
            .read_linear_weights(gemm)
            .filter(|linear| linear.shape[1] % channels == 0)?;
        let (output_count, input_count) = (linear.shape[0], linear.shape[1]);
        let layer = QuantizedLinear::new(linear, params);

        // Permute the inputs from CHW to HWC order, and transpose to one column per output.
        let pixel_count = input_count / channels;
        let mut matrix = vec![0; layer.weights.len()];
        for chw_index in 0..input_count {
            let hwc_index = chw_index % pixel_count * channels + chw_index / pixel_count;
            let row = &mut matrix[hwc_index * output_count..][..output_count];
            for (weight, weights) in row.iter_mut().zip(layer.weights.chunks(input_count)) {
                *weight = weights[chw_index];
            }
        }
        let bias: Vec<_> = layer
            .bias
            .iter()
            .zip(&layer.scales)
            .map(|(&bias, scale)| bias as f32 * scale)
            .collect();
        let constants = [
            Tensor::new(&[input_count, output_count], &matrix),
            Tensor::new(&[], &[1.0_f32]),
            Tensor::vector(&layer.scales),
            Tensor::new(&[], &[layer.input_zero_point]),
            Tensor::new(&[], &[0_i8]),
            Tensor::vector(&bias),
        ];
        let flat = format!("{input}/flat");
        self.push_node("", Node::new("Flatten", &[&quantized_name(input)], &flat));
        let matmul = self.build_node(INTEGER_MATMUL_OP, &flat, constants, gemm.output());
        self.push_node(CONTRIB_OP_DOMAIN, matmul);
        Some(())
    }

    fn compute_params(&self, tensor: &str, channels: usize) -> Result<QuantizationParams, Error> {
        let ranges = self.ranges.by_tensor.get(tensor);
        let Some(ranges) = ranges.filter(|ranges| ranges.len() == channels) else {
            return Err(Error::ActivationRanges(format!(
                "no entry with {channels} channels for tensor {tensor:?}"
            )));
        };
        let consumers: Vec<_> = self
            .blocks
            .iter()
            .filter(|block| block.node.input(0) == tensor && block.linear.shape[1] == channels)
            .collect();
        let mut producers = self.blocks.iter().filter(|block| block.output == tensor);
        let mut params = if producers.any(ConvBlock::has_fused_relu) {
            QuantizationParams::for_relu(ranges)
        } else {
            QuantizationParams::new(ranges, consumers.iter().any(|block| block.may_pad()))
        };
        if let [consumer] = consumers[..] {
            params.balance_rounding_error(&consumer.linear);
        }
        Ok(params)
    }

    /// Adds nodes that convert `tensor` from `f32` NCHW to its quantized NHWC form.
    fn insert_quantize(
        &mut self,
        tensor: &str,
        channels: usize,
    ) -> Result<QuantizationParams, Error> {
        let params = self.compute_params(tensor, channels)?;
        let nchw = format!("{tensor}/nchw");
        let quantize = self.build_node("QuantizeLinear", tensor, params_to_tensors(&params), &nchw);
        self.push_node(CONTRIB_OP_DOMAIN, quantize.with_int("axis", 1));
        let transpose = Node::new("Transpose", &[&nchw], &quantized_name(tensor));
        self.push_node("", transpose.with_ints("perm", &[0, 2, 3, 1]));
        self.quantized_values.insert(tensor.into(), params.clone());
        Ok(params)
    }

    /// Adds nodes that produce `tensor` in `f32` NCHW from its quantized NHWC form.
    fn insert_dequantize(&mut self, tensor: &str, params: &QuantizationParams) {
        let nchw = format!("{tensor}/nchw");
        let transpose = Node::new("Transpose", &[&quantized_name(tensor)], &nchw);
        self.push_node("", transpose.with_ints("perm", &[0, 3, 1, 2]));
        let node = self.build_node("DequantizeLinear", &nchw, params_to_tensors(params), tensor);
        self.push_node(CONTRIB_OP_DOMAIN, node.with_int("axis", 1));
    }

    /// Adds `constants` to the graph, and returns a node whose inputs are `input` and `constants`.
    fn build_node(
        &mut self,
        op: &str,
        input: &str,
        constants: impl IntoIterator<Item = Tensor>,
        output: &str,
    ) -> Node {
        let mut node = Node::new(op, &[input], output);
        for (index, tensor) in constants.into_iter().enumerate() {
            let prefix = format!("{output}/{index}");
            node.inputs.push(self.graph.add_constant(&prefix, tensor));
        }
        node
    }

    fn push_node(&mut self, domain: &str, node: Node) {
        self.graph.nodes.push(Node { domain: domain.into(), ..node });
    }
}

fn quantized_name(tensor: &str) -> String {
    format!("{tensor}/quantized")
}

/// Returns the scale and zero point inputs of `QuantizeLinear` and `DequantizeLinear`.
fn params_to_tensors(params: &QuantizationParams) -> [Tensor; 2] {
    let zero_points: Vec<_> = params.zero_points.iter().map(|&zero| zero as u8).collect();
    [Tensor::vector(&params.scales), Tensor::vector(&zero_points)]
}
