//! Decomposes PReLU into operators that ONNX Runtime's CPU kernels run several times faster.

use crate::model::graph::{Graph, Node, Tensor};

impl Graph {
    /// Rewrites each PReLU after a convolution as `a*x + (1-a)*relu(x)`, with two depthwise 1x1
    /// convolutions. They stay in the blocked (NCHWc) layout, whereas `PRelu` needs two reorders.
    pub(in crate::model) fn expand_prelus(&mut self) {
        for index in (0..self.nodes.len()).rev() {
            let Some(slopes) = self.read_prelu_slopes(&self.nodes[index]) else {
                continue;
            };
            let node = self.nodes[index].clone();
            let (input, output) = (node.input(0), node.output());
            let [relu, relu_term, linear_term] =
                ["relu", "relu_term", "linear_term"].map(|suffix| format!("{output}/{suffix}"));
            let complements: Vec<_> = slopes.iter().map(|slope| 1.0 - slope).collect();
            let nodes = [
                Node::new("Relu", &[input], &relu),
                self.build_channel_scale_node(&relu, &complements, &relu_term),
                self.build_channel_scale_node(input, &slopes, &linear_term),
                Node::new("Add", &[&linear_term, &relu_term], output),
            ];
            self.nodes.splice(index..=index, nodes);
        }
        self.prune();
    }

    /// Returns the per-channel slopes if `node` is a `PRelu` that follows a convolution.
    pub(in crate::model) fn read_prelu_slopes(&self, node: &Node) -> Option<Vec<f32>> {
        let slopes = self.constants.get(node.input(1)).filter(|_| node.is_op("PRelu"))?;
        let conv = &self.nodes[self.find_producer(node.input(0))?];
        let filters = self.constants.get(conv.input(1)).filter(|_| conv.is_op("Conv"))?;
        match (&slopes.shape()[..], &filters.shape()[..]) {
            ([count, 1, 1] | [1, count, 1, 1], [channels, _, _, _]) if count == channels => {
                slopes.to_values()
            }
            _ => None,
        }
    }

    fn build_channel_scale_node(&mut self, input: &str, factors: &[f32], output: &str) -> Node {
        let filters = Tensor::new(&[factors.len(), 1, 1, 1], factors);
        let weights = self.add_constant(&format!("{output}/weights"), filters);
        Node::new("Conv", &[input, &weights], output).with_int("group", factors.len() as i64)
    }
}
