//! Folds batch normalization into the weights of an adjacent layer.

use crate::model::graph::{Graph, Node};

impl Graph {
    /// Removes each batch normalization that follows a linear layer or precedes a fully connected
    /// layer.
    pub(in crate::model::graph) fn fold_batch_norms(&mut self) {
        for index in (0..self.nodes.len()).rev() {
            if let Some((scale, shift)) = self.read_batch_norm(&self.nodes[index])
                && self
                    .fold_into_producer(index, &scale, &shift)
                    .or_else(|| self.fold_into_consumer(index, &scale, &shift))
                    .is_some()
            {
                self.nodes.remove(index);
            }
        }
    }

    /// Returns the per-channel scale and shift of a `BatchNormalization` node.
    pub(crate) fn read_batch_norm(&self, node: &Node) -> Option<(Vec<f32>, Vec<f32>)> {
        if !node.is_op("BatchNormalization") || node.outputs.len() != 1 {
            return None;
        }
        let [gamma, beta, mean, variance] =
            [1, 2, 3, 4].map(|input| self.read_constant::<f32>(node.input(input)));
        let (gamma, beta, mean, variance) = (gamma?, beta?, mean?, variance?);
        let epsilon = node.float_attribute("epsilon").unwrap_or(1e-5);
        let coefficients = (0..gamma.len()).map(|channel| {
            let scale = gamma[channel] / (variance.get(channel)? + epsilon).sqrt();
            Some((scale, beta.get(channel)? - mean.get(channel)? * scale))
        });
        coefficients.collect()
    }

    fn fold_into_producer(&mut self, index: usize, scale: &[f32], shift: &[f32]) -> Option<()> {
        let input = self.nodes[index].input(0);
        self.find_sole_consumer(input)?;
        let producer = self.find_producer(input)?;
        let mut linear = self
            .read_linear_weights(&self.nodes[producer])
            .filter(|linear| linear.bias.len() == scale.len())?;
        linear.fold_output_affine(scale, shift);
        self.nodes[producer].outputs = self.nodes[index].outputs.clone();
        self.set_linear_weights(producer, &linear);
        Some(())
    }

    fn fold_into_consumer(&mut self, index: usize, scale: &[f32], shift: &[f32]) -> Option<()> {
        let (flatten, gemm) = self.match_flatten_gemm(self.nodes[index].output())?;
        let mut linear = self
            .read_linear_weights(&self.nodes[gemm])
            .filter(|linear| linear.shape[1] % scale.len() == 0)?;
        linear.fold_input_affine(scale, shift);
        self.nodes[flatten].inputs[0] = self.nodes[index].input(0).into();
        self.set_linear_weights(gemm, &linear);
        Some(())
    }

    /// If the only use of `tensor` is a `Flatten` followed by a `Gemm`, returns their indices.
    pub(in crate::model) fn match_flatten_gemm(&self, tensor: &str) -> Option<(usize, usize)> {
        let flatten = self.find_sole_consumer(tensor)?;
        let node = &self.nodes[flatten];
        let gemm = self.find_sole_consumer(node.output())?;
        let flattens_items = node.is_op("Flatten") && node.int_attribute("axis").unwrap_or(1) == 1;
        (flattens_items && self.nodes[gemm].is_op("Gemm")).then_some((flatten, gemm))
    }
}
