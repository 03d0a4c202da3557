//! Converts an ONNX recognizer to a differentiable network and back.

mod activation;
mod convolution;
mod kernel;
mod layer;
mod lowering;
mod sections;
mod sliding_window;

use std::ops::Range;

use burn::tensor::Tensor;

pub use kernel::{ComputeBackend, into_values};
pub use sections::Sections;

use super::Error;
use crate::model::Bundle;
use crate::model::graph::{self, Graph, LinearWeights, Node};
use crate::types::recognizer_spec::InputNormalization;
use crate::types::spectrum::Spectrum;
use crate::vision::{ALIGNED_FACE_SIZE, PixelBuffer};
use layer::{Layer, Operand, Operation};

/// A recognizer with some trainable convolutions and layer normalizations. The other weights stay
/// bit-identical.
///
/// A prefix of its layers is frozen, so its output can be cached.
pub struct TrainableNetwork {
    graph: Graph,
    input: InputNormalization,
    backend: ComputeBackend,
    layers: Vec<Layer>,
    /// For each value, the index of the last layer that reads it.
    last_readers: Vec<usize>,
    trainable_weights: Vec<Tensor<4>>,
    frozen_layer_count: usize,
}

impl TrainableNetwork {
    /// Reads the recognizer of `bundle` for `spectrum`, with the bundle's input normalization.
    pub fn from_bundle(
        bundle: &Bundle,
        spectrum: Spectrum,
        sections: Sections,
        backend: &ComputeBackend,
    ) -> Result<Self, Error> {
        let network = Self::new(bundle.onnx(spectrum), sections, backend)?;
        Ok(Self { input: bundle.spec().input, ..network })
    }

    /// Reads a network that takes RGB from 0 to 255, and makes `sections` trainable.
    pub fn new(onnx: &[u8], sections: Sections, backend: &ComputeBackend) -> Result<Self, Error> {
        let mut graph = Graph::from_onnx(onnx)?;
        graph.outputs.truncate(1);
        graph.prune();
        let mut layers = lowering::lower_graph(&graph, backend)?;
        let mut last_readers = vec![0; layers.len()];
        for (index, layer) in layers.iter().enumerate() {
            for operand in &layer.operands {
                if let &Operand::Value(value) = operand {
                    last_readers[value] = index;
                }
            }
        }

        let convolutions = (0..layers.len()).filter(|&layer_index| {
            let Layer { operation, node_index, .. } = &layers[layer_index];
            matches!(operation, Operation::Convolution { .. })
                && graph.nodes[*node_index].is_op("Conv")
        });
        let learned_convolutions: Vec<_> = convolutions
            .skip_while(|&layer_index| is_color_conversion(&layers[layer_index]))
            .collect();
        let (mut trainable_weights, mut frozen_layer_count) = (Vec::new(), layers.len());
        for (index, &layer_index) in learned_convolutions.iter().enumerate() {
            if sections.contains_convolution(index, learned_convolutions.len()) {
                frozen_layer_count = frozen_layer_count.min(layer_index);
                // Layer normalizations belong to the section of the preceding convolution.
                let end = learned_convolutions.get(index + 1).copied().unwrap_or(layers.len());
                let (convolution, following) = layers[layer_index..end].split_at_mut(1);
                let normalizations = following
                    .iter_mut()
                    .filter(|layer| matches!(layer.operation, Operation::LayerNorm { .. }));
                let trained_layers = convolution.iter_mut().chain(normalizations);
                for operand in trained_layers.flat_map(|layer| &mut layer.operands[1..]) {
                    if let Operand::Frozen(weights) = operand {
                        trainable_weights.push(weights.clone());
                        *operand = Operand::Trainable(trainable_weights.len() - 1);
                    }
                }
            }
        }
        // The frozen prefix has a single output, so it cannot end inside a residual block.
        while last_readers[..frozen_layer_count].iter().any(|&reader| reader >= frozen_layer_count)
        {
            frozen_layer_count -= 1;
        }
        Ok(Self {
            backend: backend.clone(),
            graph,
            input: InputNormalization::IDENTITY,
            layers,
            last_readers,
            trainable_weights,
            frozen_layer_count,
        })
    }

    /// The initial trainable weights: for each convolution, its filters in (outputs, rows, columns,
    /// inputs) order, then its bias; for each layer normalization, its scale, then its bias.
    pub fn trainable_weights(&self) -> &[Tensor<4>] {
        &self.trainable_weights
    }

    /// Builds the input batch from aligned faces.
    pub fn build_input(&self, faces: &[PixelBuffer]) -> Tensor<4> {
        let pixels = faces.iter().flat_map(|face| face.data().chunks_exact(face.channels()));
        let samples = pixels.flat_map(|pixel| {
            // A grayscale pixel has one sample for all three channels.
            let intensities =
                self.input.source_channels().map(|channel| pixel[channel % pixel.len()]);
            intensities.map(|intensity| self.input.normalize_intensity(intensity.into()))
        });
        let shape = [faces.len(), ALIGNED_FACE_SIZE, ALIGNED_FACE_SIZE, 3];
        self.backend.create_tensor(samples.collect(), shape)
    }

    /// Computes one embedding per batch item.
    pub fn compute_features(&self, input: Tensor<4>, trainable_weights: &[Tensor<4>]) -> Tensor<2> {
        self.run_trainable_layers(self.run_frozen_layers(input), trainable_weights)
    }

    /// Runs the frozen prefix, whose output is constant during training.
    pub fn run_frozen_layers(&self, input: Tensor<4>) -> Tensor<4> {
        self.run_layers(0..self.frozen_layer_count, input, &[])
    }

    /// Computes embeddings from the output of [`Self::run_frozen_layers`].
    pub fn run_trainable_layers(
        &self,
        frozen_output: Tensor<4>,
        trainable_weights: &[Tensor<4>],
    ) -> Tensor<2> {
        let output = self.run_layers(
            self.frozen_layer_count..self.layers.len(),
            frozen_output,
            trainable_weights,
        );
        output.reshape([0, -1])
    }

    /// Returns the frozen layer count, if those layers are costly enough to cache their output.
    pub fn count_cacheable_layers(&self) -> Option<usize> {
        let is_expensive = |layer: &Layer| {
            matches!(layer.operation, Operation::Convolution { .. }) && !is_color_conversion(layer)
        };
        self.layers[..self.frozen_layer_count]
            .iter()
            .any(is_expensive)
            .then_some(self.frozen_layer_count)
    }

    fn run_layers(
        &self,
        layers: Range<usize>,
        input: Tensor<4>,
        trainable_weights: &[Tensor<4>],
    ) -> Tensor<4> {
        let mut values = vec![None; layers.start];
        values.push(Some(input));
        for index in layers {
            let layer = &self.layers[index];
            let operand = |operand: &Operand| match operand {
                &Operand::Value(value) => values[value].clone().expect("it was computed before"),
                Operand::Frozen(tensor) => tensor.clone(),
                &Operand::Trainable(slot) => trainable_weights[slot].clone(),
            };
            let operands = layer.operands.iter().map(operand).collect();
            // Drop values after their last use, so that the kernel can update them in place.
            for (value, _) in
                values.iter_mut().zip(&self.last_readers).filter(|(_, reader)| **reader == index)
            {
                *value = None;
            }
            values.push(Some(layer.operation.apply(&self.backend, operands)));
        }
        values.pop().flatten().expect("there is at least the input")
    }

    /// Exports ONNX with `trainable_weights`, multiplying the output by `scale`.
    pub fn export_onnx(&self, trainable_weights: &[Tensor<4>], scale: f32) -> Vec<u8> {
        let mut graph = self.graph.clone();
        for layer in &self.layers {
            if let [_, Operand::Trainable(filters), Operand::Trainable(bias)] = layer.operands[..] {
                let filters = trainable_weights[filters].clone().permute([0, 3, 1, 2]);
                let shape = match layer.operation {
                    Operation::LayerNorm { .. } => vec![filters.dims()[1]],
                    _ => filters.dims().into(),
                };
                let linear = LinearWeights {
                    shape,
                    weights: into_values(filters),
                    bias: into_values(trainable_weights[bias].clone()),
                };
                graph.set_linear_weights(layer.node_index, &linear);
            }
        }
        let output = graph.outputs[0].name.clone();
        let scaled = format!("{output}/scaled");
        let factor = graph.add_constant("scale", graph::Tensor::new(&[], &[scale]));
        graph.nodes.push(Node::new("Mul", &[&output, &factor], &scaled));
        graph.outputs[0].name = scaled;
        graph.prune();
        graph.to_onnx()
    }
}

/// Whether `layer` only converts the input to gray or reorders its channels.
fn is_color_conversion(layer: &Layer) -> bool {
    matches!(&layer.operands[..], [_, Operand::Frozen(filters), _] if matches!(filters.dims(), [..=3, 1, 1, ..=3]))
}
