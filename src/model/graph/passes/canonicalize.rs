//! Rewrites the exporters' various forms of flattening and of a fully connected layer to the one
//! form that later passes expect: `Flatten`, and `Gemm` with `transB` = 1.

use crate::model::graph::{Graph, Node, Tensor};

/// Operators whose output has the batch as its first axis, in a convolutional network.
const BATCH_FIRST_OPERATORS: [&str; 8] = [
    "AveragePool",
    "BatchNormalization",
    "Conv",
    "GlobalAveragePool",
    "LeakyRelu",
    "MaxPool",
    "PRelu",
    "Relu",
];

impl Graph {
    /// Replacing `Reshape` also removes the dependence on the batch size used at export.
    pub(in crate::model::graph) fn canonicalize(&mut self) {
        for index in 0..self.nodes.len() {
            let node = self.nodes[index].clone();
            if node.is_op("Reshape") && self.is_flattening_reshape(&node) == Some(true) {
                self.nodes[index] = Node::new("Flatten", &[node.input(0)], node.output());
            } else if let Some(weights) = self.transpose_weights(&node) {
                let mut gemm = node.with_int("transB", 1);
                gemm.op = "Gemm".into();
                // The bias is required before opset 11.
                if gemm.input(2).is_empty() {
                    let zeros = Tensor::vector(&vec![0.0_f32; weights.shape()[0]]);
                    gemm.inputs.truncate(2);
                    let name = format!("{}/zeros", gemm.output());
                    gemm.inputs.push(self.add_constant(&name, zeros));
                }
                gemm.inputs[1] = self.add_constant(&format!("{}/rows", gemm.output()), weights);
                self.nodes[index] = gemm;
            }
        }
    }

    /// Whether a `Reshape` flattens each batch item to one row.
    fn is_flattening_reshape(&self, node: &Node) -> Option<bool> {
        let producer = |tensor| self.find_producer(tensor).map(|index| &self.nodes[index]);
        let is_batch_first = BATCH_FIRST_OPERATORS.contains(&producer(node.input(0))?.op.as_str());
        let (rank, row_count) = match self.read_constant::<i64>(node.input(1)) {
            Some(dims) => (dims.len(), usize::try_from(dims[0]).ok()),
            // PyTorch exports `x.view(x.size(0), -1)` this way if the batch axis is dynamic.
            None => {
                let concat = producer(node.input(1)).filter(|node| node.is_op("Concat"))?;
                (concat.inputs.len(), None)
            }
        };
        let batch_size = self.input.shape.first().copied().flatten();
        let keeps_batch = row_count.is_some_and(|count| count == 0 || Some(count) == batch_size);
        // These consumers expect one item's features per row, and reject any other row length.
        let has_feature_consumer = self.find_sole_consumer(node.output()).is_some_and(|index| {
            ["BatchNormalization", "Gemm", "MatMul"].contains(&self.nodes[index].op.as_str())
        });
        let is_output = self.outputs.iter().any(|spec| spec.name == node.output());
        Some(is_batch_first && rank == 2 && (keeps_batch || has_feature_consumer || is_output))
    }

    /// If `node` is a matrix product with weights of shape `[inputs, outputs]`, transposes them.
    fn transpose_weights(&self, node: &Node) -> Option<Tensor> {
        let needs_transpose = match node.op.as_str() {
            "Gemm" => node.int_attribute("transB").unwrap_or(0) == 0,
            "MatMul" => self.nodes[self.find_producer(node.input(0))?].is_op("Flatten"),
            _ => false,
        };
        self.constants.get(node.input(1)).filter(|_| needs_transpose)?.transpose_matrix()
    }
}
