//! Merges a detector's output heads, which have too few channels to fill a SIMD register.

use crate::model::graph::{Graph, LinearWeights, Node, Tensor};

/// The first opset in which `Split` takes its sizes as an input.
const MIN_SPLIT_INPUT_OPSET: i64 = 13;

/// A dense convolution, then the depthwise convolution that is its sole consumer.
struct HeadBranch {
    node_indices: [usize; 2],
    layers: [LinearWeights; 2],
}

impl Graph {
    /// Replaces compatible branches that consume one tensor with one wider branch and a `Split`.
    ///
    /// YuNet's heads of 1, 1, 4 and 10 channels become one of 16, which ONNX Runtime keeps in its
    /// blocked (NCHWc) layout.
    pub(in crate::model) fn merge_heads(&mut self) {
        let tensors = self.nodes.iter().map(|node| node.output().to_owned());
        for tensor in tensors.collect::<Vec<_>>() {
            let branches: Vec<_> = (0..self.nodes.len())
                .filter(|&index| self.nodes[index].input(0) == tensor)
                .filter_map(|index| self.match_head_branch(index))
                .collect();
            let are_compatible =
                branches.windows(2).all(|pair| self.are_branches_compatible(&pair[0], &pair[1]));
            if branches.len() > 1 && are_compatible && self.opset >= MIN_SPLIT_INPUT_OPSET {
                self.merge_branches(&branches);
            }
        }
        self.prune();
    }

    fn match_head_branch(&self, dense_index: usize) -> Option<HeadBranch> {
        let depthwise_index = self.find_sole_consumer(self.nodes[dense_index].output())?;
        let node_indices = [dense_index, depthwise_index];
        let [dense, depthwise] = node_indices.map(|index| &self.nodes[index]);
        let layers = [self.read_linear_weights(dense)?, self.read_linear_weights(depthwise)?];
        let channels = layers[0].bias.len();
        let is_match = dense.is_op("Conv")
            && depthwise.is_op("Conv")
            && (dense.group_count(), depthwise.group_count()) == (1, channels)
            && layers[1].bias.len() == channels;
        is_match.then_some(HeadBranch { node_indices, layers })
    }

    /// Whether two branches differ only in their weight values and channel count.
    fn are_branches_compatible(&self, a: &HeadBranch, b: &HeadBranch) -> bool {
        (0..2).all(|layer| {
            let [a_node, b_node] = [a, b].map(|branch| {
                let node = &self.nodes[branch.node_indices[layer]];
                node.clone().with_int("group", 1)
            });
            a_node.attributes == b_node.attributes
                && a.layers[layer].shape[1..] == b.layers[layer].shape[1..]
        })
    }

    fn merge_branches(&mut self, branches: &[HeadBranch]) {
        let channel_counts: Vec<_> =
            branches.iter().map(|branch| branch.layers[0].bias.len() as i64).collect();
        let outputs: Vec<_> = branches
            .iter()
            .map(|branch| self.nodes[branch.node_indices[1]].output().to_owned())
            .collect();
        let [dense, depthwise] = branches[0].node_indices;
        for (layer, node_index) in [dense, depthwise].into_iter().enumerate() {
            let mut merged = branches[0].layers[layer].clone();
            for linear in branches[1..].iter().map(|branch| &branch.layers[layer]) {
                merged.shape[0] += linear.shape[0];
                merged.weights.extend(&linear.weights);
                merged.bias.extend(&linear.bias);
            }
            self.set_linear_weights(node_index, &merged);
        }

        let merged = format!("{}/merged", outputs[0]);
        let sizes = self.add_constant(&format!("{merged}/sizes"), Tensor::vector(&channel_counts));
        let mut conv = self.nodes[depthwise].clone().with_int("group", channel_counts.iter().sum());
        conv.outputs = vec![merged.clone()];
        let mut split = Node::new("Split", &[&merged, &sizes], "").with_int("axis", 1);
        split.outputs = outputs;
        // Without outputs, the replaced nodes are dead, and `prune` removes them.
        for branch in branches {
            self.nodes[branch.node_indices[1]].outputs.clear();
        }
        self.nodes.splice(dense + 1..dense + 1, [conv, split]);
    }
}
