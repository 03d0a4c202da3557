//! Appends ONNX nodes for the modules of a checkpoint. Each method returns its output's name.

use std::ops::Range;

use super::checkpoint::{Checkpoint, Parameter};
use crate::model::graph::{Graph, NCHW_TO_NHWC, NHWC_TO_NCHW, Node, Tensor};

const LAYER_NORM_EPSILON: f32 = 1e-6;

pub(super) struct GraphBuilder {
    pub checkpoint: Checkpoint,
    graph: Graph,
}

impl GraphBuilder {
    pub const INPUT: &str = "crop";
    const OUTPUT: &str = "embedding";

    pub fn new(checkpoint: Checkpoint) -> Self {
        Self { checkpoint, graph: Graph::new(Self::INPUT, Self::OUTPUT) }
    }

    /// Returns the graph whose output is `embedding`, flattened to one row per batch item.
    pub fn finish(mut self, embedding: &str) -> Graph {
        self.graph.nodes.push(Node::new("Flatten", &[embedding], Self::OUTPUT));
        self.graph
    }

    /// Appends `node`, and names its output.
    pub fn add_node(&mut self, node: Node) -> String {
        let output = format!("{}_{}", node.op, self.graph.nodes.len());
        self.graph.nodes.push(Node { outputs: vec![output.clone()], ..node });
        output
    }

    pub fn add_operator(&mut self, op: &str, inputs: &[&str]) -> String {
        self.add_node(Node::new(op, inputs, ""))
    }

    pub fn add_constant(&mut self, name: &str, tensor: Tensor) -> String {
        self.graph.add_constant(name, tensor)
    }

    pub fn add_transpose(&mut self, input: &str, permutation: [i64; 4]) -> String {
        self.add_node(Node::new("Transpose", &[input], "").with_ints("perm", &permutation))
    }

    /// Keeps the batch axis, sets the lengths of the next two axes, and infers the last.
    pub fn add_reshape(&mut self, input: &str, [first, second]: [usize; 2]) -> String {
        let shape = self.add_integers(&[0, first as i64, second as i64, -1]);
        self.add_operator("Reshape", &[input, &shape])
    }

    pub fn add_slice(&mut self, input: &str, axis: usize, range: Range<usize>) -> String {
        let [start, end, axis] =
            [range.start, range.end, axis].map(|value| self.add_integers(&[value as i64]));
        self.add_operator("Slice", &[input, &start, &end, &axis])
    }

    /// Normalizes along the last axis.
    pub fn add_l2_normalization(&mut self, input: &str) -> String {
        let axes = self.add_integers(&[-1]);
        let norm = self.add_operator("ReduceL2", &[input, &axes]);
        self.add_operator("Div", &[input, &norm])
    }

    pub fn add_layer_norm(&mut self, module: &str, input: &str) -> Result<String, String> {
        let scale = self.add_parameter(&format!("{module}.weight"))?;
        let bias = self.add_parameter(&format!("{module}.bias"))?;
        let node = Node::new("LayerNormalization", &[input, &scale, &bias], "");
        Ok(self.add_node(node.with_float("epsilon", LAYER_NORM_EPSILON)))
    }

    /// With a `stride` of 1 the convolution is depthwise and keeps the size. Otherwise it is dense
    /// and has no padding.
    pub fn add_convolution(
        &mut self,
        module: &str,
        input: &str,
        stride: usize,
    ) -> Result<String, String> {
        let weights = self.add_parameter(&format!("{module}.weight"))?;
        let bias = self.add_parameter(&format!("{module}.bias"))?;
        let shape = self.graph.constants[&weights].shape();
        let (group_count, padding) = if stride == 1 { (shape[0], shape[2] / 2) } else { (1, 0) };
        let node = Node::new("Conv", &[input, &weights, &bias], "")
            .with_int("group", group_count as i64)
            .with_ints("pads", &[padding as i64; 4])
            .with_ints("strides", &[stride as i64; 2]);
        Ok(self.add_node(node))
    }

    /// Like [`Self::add_convolution`], with the channels last in the input and the output.
    pub fn add_nhwc_convolution(
        &mut self,
        module: &str,
        input: &str,
        stride: usize,
    ) -> Result<String, String> {
        let planes = self.add_transpose(input, NHWC_TO_NCHW);
        let planes = self.add_convolution(module, &planes, stride)?;
        Ok(self.add_transpose(&planes, NCHW_TO_NHWC))
    }

    /// Adds a linear layer, which may be factorized into `linear1` and `linear2`. The parameter
    /// `layer_scale` multiplies each output channel, and is folded into the weights.
    pub fn add_linear(
        &mut self,
        module: &str,
        input: &str,
        layer_scale: Option<&str>,
    ) -> Result<String, String> {
        let first_factor = format!("{module}.linear1");
        if self.checkpoint.has_module(&first_factor) {
            let reduced = self.add_matrix_product(&first_factor, input, None)?;
            return self.add_linear(&format!("{module}.linear2"), &reduced, layer_scale);
        }
        let scale = layer_scale.map(|name| self.checkpoint.read_parameter(name)).transpose()?;
        let product = self.add_matrix_product(module, input, scale.as_ref())?;
        let name = format!("{module}.bias");
        let mut bias = self.checkpoint.read_parameter(&name)?;
        scale_rows(&mut bias, scale.as_ref());
        let bias = self.add_constant(&name, bias.to_tensor());
        Ok(self.add_operator("Add", &[&product, &bias]))
    }

    fn add_matrix_product(
        &mut self,
        module: &str,
        input: &str,
        scale: Option<&Parameter>,
    ) -> Result<String, String> {
        let name = format!("{module}.weight");
        let mut weights = self.checkpoint.read_parameter(&name)?;
        scale_rows(&mut weights, scale);
        let matrix = weights.to_tensor().transpose_matrix();
        let matrix = self.add_constant(&name, matrix.ok_or(format!("{name:?} is not a matrix"))?);
        Ok(self.add_operator("MatMul", &[input, &matrix]))
    }

    fn add_parameter(&mut self, name: &str) -> Result<String, String> {
        let tensor = self.checkpoint.read_parameter(name)?.to_tensor();
        Ok(self.add_constant(name, tensor))
    }

    fn add_integers(&mut self, values: &[i64]) -> String {
        let name = format!("{values:?}");
        self.graph.constants.insert(name.clone(), Tensor::vector(values));
        name
    }
}

/// Multiplies each slice along the first axis of `parameter` by its value in `scale`.
fn scale_rows(parameter: &mut Parameter, scale: Option<&Parameter>) {
    let row_length = parameter.shape.iter().skip(1).product();
    let factors = scale.iter().flat_map(|scale| &scale.values);
    for (row, factor) in parameter.values.chunks_mut(row_length).zip(factors) {
        row.iter_mut().for_each(|value| *value *= factor);
    }
}
