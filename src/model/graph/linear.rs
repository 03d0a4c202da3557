//! A common view of `Conv` and `Gemm` weights: one row of weights and one bias per output channel.

use std::slice::Chunks;

use super::{Graph, Node, Tensor};

/// The weights of a `Conv` or a `Gemm`.
#[derive(Clone)]
pub struct LinearWeights {
    /// Output channels, input channels per group and, for a `Conv`, kernel height and width.
    pub shape: Vec<usize>,
    /// Row-major, in the order of `shape`.
    pub weights: Vec<f32>,
    /// One value per output channel.
    pub bias: Vec<f32>,
}

impl LinearWeights {
    /// Iterates over the weights of each output channel.
    pub fn rows(&self) -> Chunks<'_, f32> {
        self.weights.chunks(self.weights.len() / self.bias.len())
    }

    /// Iterates mutably over the weights and bias of each output channel.
    fn rows_mut(&mut self) -> impl Iterator<Item = (&mut [f32], &mut f32)> {
        let row_length = self.weights.len() / self.bias.len();
        self.weights.chunks_mut(row_length).zip(&mut self.bias)
    }

    /// Folds the per-channel transform `scale * y + shift` of the output `y` into the layer.
    pub fn fold_output_affine(&mut self, scale: &[f32], shift: &[f32]) {
        for ((row, bias), (scale, shift)) in self.rows_mut().zip(scale.iter().zip(shift)) {
            row.iter_mut().for_each(|weight| *weight *= scale);
            *bias = *bias * scale + shift;
        }
    }

    /// Folds the per-channel transform `scale * x + shift` of the input `x` into an ungrouped
    /// layer. The transform does not account for padding.
    pub fn fold_input_affine(&mut self, scale: &[f32], shift: &[f32]) {
        for (row, bias) in self.rows_mut() {
            let channels = row.chunks_mut(row.len() / scale.len());
            let mut sum = f64::from(*bias);
            for (weights, (scale, shift)) in channels.zip(scale.iter().zip(shift)) {
                sum += f64::from(weights.iter().sum::<f32>() * shift);
                weights.iter_mut().for_each(|weight| *weight *= scale);
            }
            *bias = sum as f32;
        }
    }
}

impl Graph {
    /// Reads the weights of a 2D `Conv`, or of a `Gemm` with `transB` = 1 and default `transA`,
    /// `alpha` and `beta`, which is the form that exporters write.
    pub fn read_linear_weights(&self, node: &Node) -> Option<LinearWeights> {
        let is_canonical_gemm = node.is_op("Gemm")
            && node.int_attribute("transA").unwrap_or(0) == 0
            && node.int_attribute("transB") == Some(1)
            && ["alpha", "beta"]
                .iter()
                .all(|name| node.float_attribute(name).unwrap_or(1.0) == 1.0);
        let shape = self.constants.get(node.input(1))?.shape();
        if !(node.is_op("Conv") && shape.len() == 4 || is_canonical_gemm && shape.len() == 2) {
            return None;
        }
        let weights = self.read_constant(node.input(1))?;
        let bias = match node.input(2) {
            "" => vec![0.0; shape[0]],
            name => self.read_constant(name).filter(|bias| bias.len() == shape[0])?,
        };
        Some(LinearWeights { shape, weights, bias })
    }

    /// Replaces the weights of node `index`. Other nodes that shared the old weights keep them.
    pub fn set_linear_weights(&mut self, index: usize, linear: &LinearWeights) {
        let prefix = self.nodes[index].output().to_owned();
        let weights = self.add_constant(
            &format!("{prefix}/weights"),
            Tensor::new(&linear.shape, &linear.weights),
        );
        let bias = self.add_constant(&format!("{prefix}/bias"), Tensor::vector(&linear.bias));
        self.nodes[index].inputs.splice(1.., [weights, bias]);
    }
}
