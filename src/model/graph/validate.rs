//! Validation of an untrusted ONNX graph before it is rewritten or run.

use std::collections::HashSet;

use super::{Graph, Node, Tensor, proto};

/// Several times the size of the largest face networks. The passes are quadratic in the node count.
const MAX_NODE_COUNT: usize = 10_000;
/// The limit on kernel size, stride, dilation and padding. Padding alone could exhaust memory.
const MAX_WINDOW_SIZE: i64 = 128;
/// `GRAPH` and `GRAPHS` in ONNX's `AttributeProto.AttributeType`.
const SUBGRAPH_ATTRIBUTE_TYPES: [i32; 2] = [5, 10];

pub(super) fn is_standard_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// Checks that the graph is self-contained, within the limits, and uses only standard operators.
pub(super) fn check_contents(graph: &proto::Graph) -> Result<(), String> {
    let node_count = graph.node.len();
    if node_count > MAX_NODE_COUNT {
        return Err(format!("the graph has {node_count} nodes, more than {MAX_NODE_COUNT}"));
    }
    graph.node.iter().try_for_each(check_node)?;
    let attributes = graph.node.iter().flat_map(|node| &node.attributes);
    let mut tensors =
        attributes.filter_map(|attribute| attribute.tensor.as_ref()).chain(&graph.initializer);
    match tensors.find(|tensor| tensor.is_missing_data()) {
        Some(Tensor { name, .. }) => Err(format!(
            "tensor {name:?} has no data in the file; export the model without external data"
        )),
        None => Ok(()),
    }
}

fn check_node(node: &Node) -> Result<(), String> {
    let Node { op, domain, .. } = node;
    if !is_standard_domain(domain) {
        return Err(format!("{op:?} in domain {domain:?} is not a standard operator"));
    }
    let mut attribute_types = node.attributes.iter().map(|attribute| attribute.kind);
    if attribute_types.any(|kind| SUBGRAPH_ATTRIBUTE_TYPES.contains(&kind)) {
        return Err(format!("{op:?} contains a subgraph; export the model without control flow"));
    }
    for proto::Attribute { name, ints, .. } in &node.attributes {
        let min = match name.as_str() {
            "dilations" | "kernel_shape" | "strides" => 1,
            "pads" if node.is_op("Pad") => -MAX_WINDOW_SIZE,
            // With negative padding, ONNX Runtime's convolution overflows its output buffer.
            "pads" => 0,
            _ => continue,
        };
        let valid_range = min..=MAX_WINDOW_SIZE;
        if let Some(value) = ints.iter().find(|&value| !valid_range.contains(value)) {
            return Err(format!("{op:?} has {name} outside {min} to {MAX_WINDOW_SIZE}: {value}"));
        }
    }
    Ok(())
}

impl Graph {
    /// Rejects empty constants of rank 2 or more, because ONNX Runtime crashes on a zero-width
    /// filter. Empty vectors are allowed: they denote some omitted inputs.
    pub(super) fn check_weights(&self) -> Result<(), String> {
        for (name, Tensor { dims, .. }) in &self.constants {
            if dims.len() > 1 && dims.contains(&0) {
                return Err(format!("the weights {name:?} are empty"));
            }
        }
        Ok(())
    }

    /// Checks that each `Resize` lists its `scales` input, because ONNX Runtime aborts otherwise.
    pub(super) fn check_resizes(&self) -> Result<(), String> {
        // Opset 11 inserted the `roi` input before `scales`.
        let min_input_count = if self.opset >= 11 { 3 } else { 2 };
        let mut resizes = self.nodes.iter().filter(|node| node.is_op("Resize"));
        if resizes.any(|node| node.inputs.len() < min_input_count) {
            return Err("a Resize node has neither scales nor sizes".into());
        }
        Ok(())
    }

    /// Checks that each tensor is defined once (SSA form) and before its use, as all passes assume.
    pub(super) fn check_topological_order(&self) -> Result<(), String> {
        let mut defined: HashSet<_> = self.constants.keys().map(String::as_str).collect();
        defined.extend(["", &self.input.name]);
        for node in &self.nodes {
            let (op, mut inputs) = (&node.op, node.inputs.iter());
            if let Some(name) = inputs.find(|name| !defined.contains(name.as_str())) {
                return Err(format!("{op:?} reads {name:?} before it is defined"));
            }
            if node.output().is_empty() {
                return Err(format!("{op:?} has no output"));
            }
            let mut outputs = node.outputs.iter().filter(|name| !name.is_empty());
            if let Some(name) = outputs.find(|name| !defined.insert(name.as_str())) {
                return Err(format!("tensor {name:?} is defined twice"));
            }
        }
        let mut outputs = self.outputs.iter().map(|output| output.name.as_str());
        match outputs.find(|name| name.is_empty() || !defined.contains(name)) {
            Some(name) => Err(format!("invalid graph: no node produces output {name:?}")),
            None => Ok(()),
        }
    }
}
