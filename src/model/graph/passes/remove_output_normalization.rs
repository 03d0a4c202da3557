//! Removes a final L2 normalization, which hides the embedding norm from the quality check. The
//! direction of the output, and therefore every cosine, stays the same.

use crate::model::graph::{Graph, Node};

const NORM_REDUCTIONS: [&str; 3] = ["ReduceL2", "ReduceSum", "ReduceSumSquare"];
/// The other operators with which exporters compute, clamp and broadcast a norm.
const NORM_OPERATORS: [&str; 11] = [
    "Abs",
    "Add",
    "Clip",
    "Expand",
    "Max",
    "Mul",
    "Pow",
    "Reciprocal",
    "Reshape",
    "Sqrt",
    "Unsqueeze",
];

impl Graph {
    pub fn remove_output_normalization(&mut self) {
        let Some(node) = self.find_producer(&self.outputs[0].name).map(|index| &self.nodes[index])
        else {
            return;
        };
        let operands = [node.input(0), node.input(1)];
        let embedding = match node.op.as_str() {
            "LpNormalization" => Some(operands[0]),
            "Div" => Some(operands[0]).filter(|_| self.is_norm_of(operands[1], operands[0])),
            "Mul" => [0, 1]
                .into_iter()
                .find(|&index| self.is_norm_of(operands[1 - index], operands[index]))
                .map(|index| operands[index]),
            _ => None,
        };
        if let Some(embedding) = embedding.filter(|name| self.find_producer(name).is_some()) {
            self.outputs[0].name = embedding.into();
            self.prune();
        }
    }

    /// Whether `tensor` is computed from `embedding` by a reduction and [`NORM_OPERATORS`].
    fn is_norm_of(&self, tensor: &str, embedding: &str) -> bool {
        let get_producer = |tensor: &str| Some(&self.nodes[self.find_producer(tensor)?]);
        let is_reduction = |node: &&Node| NORM_REDUCTIONS.contains(&node.op.as_str());
        let ancestors =
            std::iter::successors(get_producer(tensor), |node| get_producer(node.input(0)));
        let chain: Vec<_> = ancestors
            .take_while(|node| is_reduction(node) || NORM_OPERATORS.contains(&node.op.as_str()))
            .collect();
        let end = chain.iter().position(|node| node.input(0) == embedding);
        end.is_some_and(|end| chain[..=end].iter().any(is_reduction))
    }
}
