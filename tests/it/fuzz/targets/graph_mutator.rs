//! Structure-aware graph mutations that keep the ONNX file well-formed.

use fastrand::Rng;
use nirmatch::model::graph::{Graph, Node, Tensor, TensorSpec};

/// With more mutations, almost no graph would run.
const MAX_MUTATION_COUNT: usize = 8;
const OPERATORS: [&str; 14] = [
    "Add",
    "BatchNormalization",
    "Constant",
    "Conv",
    "DequantizeLinear",
    "Flatten",
    "Gemm",
    "Identity",
    "MatMul",
    "MaxPool",
    "PRelu",
    "Relu",
    "Reshape",
    "Unsqueeze",
];
const BOUNDARY_VALUES: [i64; 10] = [0, 1, 1, 2, 3, 16, -1, 1 << 31, i64::MAX, i64::MIN];
const LIST_ATTRIBUTES: [&str; 5] = ["axes", "dilations", "kernel_shape", "pads", "strides"];
const SCALAR_ATTRIBUTES: [&str; 5] = ["axis", "block_size", "ceil_mode", "group", "transB"];

/// Applies to `original` one node or weight mutation for every two bytes of `mutation_seeds`.
pub fn mutate_graph(original: &Graph, mutation_seeds: &[u8]) -> Graph {
    let mut graph = original.clone();
    let names = original.nodes.iter().flat_map(|node| &node.inputs);
    let names: Vec<_> = names.map(String::as_str).chain([""]).collect();
    for &seed in mutation_seeds.as_chunks().0.iter().take(MAX_MUTATION_COUNT) {
        let rng = &mut Rng::with_seed(u16::from_le_bytes(seed).into());
        let (index, name) = (rng.usize(..graph.nodes.len()), rng.choice(&names).unwrap());
        let (mut node, boundary_value) =
            (graph.nodes[index].clone(), rng.choice(BOUNDARY_VALUES).unwrap());
        match rng.u8(..13) {
            0 => node.op = rng.choice(OPERATORS).unwrap().into(),
            1 => node.inputs.truncate(rng.usize(..3)),
            2 => node.inputs.insert(rng.usize(..=node.inputs.len()), name.to_string()),
            3 => node.outputs = vec![name.to_string(); rng.usize(..3)],
            4 => {
                node = node.with_ints(
                    rng.choice(LIST_ATTRIBUTES).unwrap(),
                    &vec![boundary_value; rng.usize(..5)],
                )
            }
            5 => node = node.with_int(rng.choice(SCALAR_ATTRIBUTES).unwrap(), boundary_value),
            6 => node = Node::new("Identity", &[node.input(0)], node.output()),
            7 => graph.outputs.insert(0, TensorSpec::new(name)),
            8 => drop(node.inputs.splice(..node.inputs.len().min(1), [name.to_string()])),
            9 => node.attributes.truncate(rng.usize(..3)),
            _ => {
                let input_name = node.input(rng.usize(1..3));
                if let Some(tensor) = graph.constants.get_mut(input_name) {
                    *tensor = generate_mutated_weights(tensor.shape(), boundary_value, rng);
                }
            }
        }
        graph.nodes[index] = node;
    }
    graph
}

fn generate_mutated_weights(mut shape: Vec<usize>, boundary_value: i64, rng: &mut Rng) -> Tensor {
    let axis = rng.usize(..=shape.len());
    match rng.u8(..4) {
        0 => shape.truncate(axis),
        1 => shape.insert(axis, boundary_value as usize),
        2 => shape
            .iter_mut()
            .skip(axis)
            .take(1)
            .for_each(|dimension| *dimension = boundary_value as usize),
        _ => {}
    }
    let count = shape.iter().fold(1_usize, |count, &dimension| count.saturating_mul(dimension));
    let count = count.min(10_000);
    match rng.choice([0.0, 0.1, 0.1, 1e30, f32::NAN, -1.0]).unwrap() {
        -1.0 => Tensor::new(&shape, &vec![boundary_value; count]),
        value => Tensor::new(&shape, &vec![value; count]),
    }
}
