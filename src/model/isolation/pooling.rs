//! Detects a pooling window that is larger than its input, and so produces an empty tensor.
//!
//! ONNX Runtime either divides by zero on such a layer or passes the empty tensor on, depending on
//! the axis and the memory layout. A run without a crash therefore does not rule it out.

use crate::model::graph::{Graph, Node, TensorElement, TensorSpec};
use crate::model::{Error, Outputs};

const POOLING_OPERATORS: [&str; 3] = ["AveragePool", "LpPool", "MaxPool"];
const OUTPUT_PREFIX: &str = "nirmatch/pooled_shape/";

/// Returns a copy of `graph` that also outputs each pooling layer's output shape, or `None` if
/// `graph` has no pooling layer.
pub(super) fn instrument_graph(graph: &Graph) -> Option<Graph> {
    let is_pooling = |node: &&Node| POOLING_OPERATORS.iter().any(|operator| node.is_op(operator));
    let mut layers = graph.nodes.iter().filter(is_pooling).peekable();
    layers.peek()?;
    let mut instrumented = graph.clone();
    for (index, layer) in layers.enumerate() {
        let output = format!("{OUTPUT_PREFIX}{index}");
        let shape = format!("{output}/int64");
        instrumented.nodes.extend([
            Node::new("Shape", &[layer.output()], &shape),
            Node::new("Cast", &[&shape], &output).with_int("to", f32::CODE.into()),
        ]);
        instrumented.outputs.push(TensorSpec::new(&output));
    }
    Some(instrumented)
}

/// Checks the outputs of a graph from [`instrument_graph`].
pub(super) fn check_outputs(outputs: &Outputs) -> Result<(), Error> {
    let mut shapes = outputs.0.iter().filter(|(name, _)| name.starts_with(OUTPUT_PREFIX));
    match shapes.find(|(_, shape)| shape.iter().any(|&length| length < 1.0)) {
        Some((_, shape)) => Err(Error::Graph(format!(
            "a pooling window is larger than its input: the output shape is {shape:?}"
        ))),
        None => Ok(()),
    }
}
