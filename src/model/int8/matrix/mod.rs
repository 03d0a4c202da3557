//! Dynamic quantization of matrix products, for networks such as EdgeNeXt that consist of them.
//!
//! Each row of activations has its own scale and offset, which needs no activation ranges and has a
//! third of the error of one scale per tensor. ONNX Runtime multiplies the integers. The steps
//! between two products (bias, GELU, layer normalization, quantization) are one custom operator.

mod kernel;
mod operator;

pub(in crate::model) use operator::{DEQUANTIZE_ROWS, QUANTIZE_ROWS, REQUANTIZE_ROWS};

use super::quantization_params::{MAX_QUANTIZED_WEIGHT, compute_max_magnitude};
use crate::model::custom_ops::CUSTOM_OP_DOMAIN;
use crate::model::graph::{Graph, Node, Tensor};
use operator::RowOperator;

/// A product with a constant matrix, and its chain of sole consumers: a bias and a GELU.
struct MatrixProduct {
    input: String,
    /// One row per output channel.
    weights: Vec<f32>,
    bias: Vec<f32>,
    has_gelu: bool,
    /// The name of the last layer's output.
    output: String,
}

/// Whether products with a constant matrix hold most of the weights of `graph`.
pub(super) fn is_dominated_by_matrix_products(graph: &Graph) -> bool {
    let count_weights = |operators: &[&str]| -> usize {
        let nodes = graph.nodes.iter().filter(|node| operators.iter().any(|op| node.is_op(op)));
        let constants = nodes.filter_map(|node| graph.constants.get(node.input(1)));
        constants.filter_map(Tensor::element_count).fold(0, usize::saturating_add)
    };
    count_weights(&["MatMul"]) > count_weights(&["Conv", "Gemm"])
}

/// Quantizes each product with a constant matrix. Its result is produced both as `f32`, under the
/// original name, and quantized; the unused form is pruned.
pub(super) fn quantize_matrix_products(graph: &mut Graph) {
    let float_graph = graph.clone();
    graph.nodes.clear();
    for node in &float_graph.nodes {
        if let Some(product) = match_product(&float_graph, node) {
            if graph.find_producer(&format_quantized_names(&product.input)[0]).is_none() {
                add_input_quantization(graph, &float_graph, &product.input);
            }
            add_integer_product(graph, &product);
        } else if graph.find_producer(node.output()).is_none() {
            graph.nodes.push(node.clone());
        }
    }
    graph.prune();
}

fn match_product(graph: &Graph, node: &Node) -> Option<MatrixProduct> {
    let matrix = graph.constants.get(node.input(1)).filter(|_| node.is_op("MatMul"))?;
    let matrix = matrix.transpose_matrix()?;
    let mut product = MatrixProduct {
        input: node.input(0).into(),
        weights: matrix.to_values()?,
        bias: vec![0.0; matrix.shape()[0]],
        has_gelu: false,
        output: node.output().into(),
    };
    let find_consumer = |tensor: &str, op| {
        Some(&graph.nodes[graph.find_sole_consumer(tensor)?]).filter(|node| node.is_op(op))
    };
    if let Some(add) = find_consumer(&product.output, "Add")
        && let Some(bias) = read_vector(graph, add.input(1))
        && bias.len() == product.bias.len()
    {
        (product.bias, product.output) = (bias, add.output().into());
    }
    // The kernel is also within the quantization error of the tanh approximation.
    if let Some(gelu) = find_consumer(&product.output, "Gelu") {
        (product.has_gelu, product.output) = (true, gelu.output().into());
    }
    Some(product)
}

fn read_vector(graph: &Graph, name: &str) -> Option<Vec<f32>> {
    graph.constants.get(name).filter(|tensor| tensor.shape().len() == 1)?.to_values()
}

/// Quantizes `tensor`, in one pass with the layer normalization that produces it, if any.
fn add_input_quantization(graph: &mut Graph, float_graph: &Graph, tensor: &str) {
    let producer = float_graph.find_producer(tensor).map(|index| &float_graph.nodes[index]);
    let layer_norm = producer.and_then(|node| {
        let is_supported =
            node.is_op("LayerNormalization") && node.int_attribute("axis").unwrap_or(-1) == -1;
        let [scale, bias] = [1, 2].map(|index| read_vector(float_graph, node.input(index)));
        let (scale, bias) = scale.zip(bias)?;
        (is_supported && scale.len() == bias.len()).then(|| (node, [scale, bias].concat()))
    });
    let outputs = format_quantized_names(tensor);
    let (input, table, epsilon) = match layer_norm {
        Some((node, table)) => {
            (node.input(0), table, Some(node.float_attribute("epsilon").unwrap_or(1e-5)))
        }
        None => (tensor, vec![0.0], None),
    };
    let table = graph.add_constant(&format!("{tensor}/table"), Tensor::vector(&table));
    let node = build_node(QUANTIZE_ROWS, &[input, &table], &outputs);
    graph.nodes.push(match epsilon {
        Some(epsilon) => node.with_float("epsilon", epsilon),
        None => node,
    });
}

fn add_integer_product(graph: &mut Graph, product: &MatrixProduct) {
    let MatrixProduct { input, weights, bias, has_gelu, output } = product;
    let (output_count, input_count) = (bias.len(), weights.len() / bias.len());
    let mut matrix = vec![0_i8; weights.len()];
    let (mut scales, mut weight_sums) = (Vec::new(), Vec::new());
    for (column, weights) in weights.chunks(input_count).enumerate() {
        let scale = (compute_max_magnitude(weights) / MAX_QUANTIZED_WEIGHT).max(1e-20);
        let mut sum = 0.0;
        for (quantized, weight) in matrix[column..].iter_mut().step_by(output_count).zip(weights) {
            *quantized = (weight / scale).round() as i8;
            sum += f32::from(*quantized);
        }
        scales.push(scale);
        weight_sums.push(sum * scale);
    }
    let matrix = Tensor::new(&[input_count, output_count], &matrix);
    let matrix = graph.add_constant(&format!("{output}/weights"), matrix);
    let table = Tensor::vector(&[&scales[..], &weight_sums, bias].concat());
    let table = graph.add_constant(&format!("{output}/table"), table);

    let ([bytes, row_params], sums) = (format_quantized_names(input), format!("{output}/sums"));
    graph.nodes.push(Node::new("MatMulInteger", &[&bytes, &matrix], &sums));
    let inputs = [&*sums, &table, &row_params];
    let nodes = [
        build_node(DEQUANTIZE_ROWS, &inputs, std::slice::from_ref(output)),
        build_node(REQUANTIZE_ROWS, &inputs, &format_quantized_names(output)),
    ];
    graph.nodes.extend(nodes.map(|node| node.with_int("gelu", i64::from(*has_gelu))));
}

fn build_node(operator: RowOperator, inputs: &[&str], outputs: &[String]) -> Node {
    let node = Node::new(operator.name, inputs, "");
    Node { domain: CUSTOM_OP_DOMAIN.into(), outputs: outputs.into(), ..node }
}

/// The names of the bytes of `tensor`, and of each row's scale and offset.
fn format_quantized_names(tensor: &str) -> [String; 2] {
    [format!("{tensor}/bytes"), format!("{tensor}/row_params")]
}
