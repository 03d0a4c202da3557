//! Adapts an imported recognizer to the input and output format of a bundle.

use crate::model::graph::{Graph, Node, Tensor, TensorSpec};
use crate::model::{CROP_SHAPE, Error};
use crate::types::recognizer_spec::InputNormalization;

impl Graph {
    /// Prepends `normalization` to the graph, so that it takes Nx3x112x112 RGB from 0 to 255. Keeps
    /// only the first output, flattened to one row per batch item.
    pub fn normalize_input(&mut self, normalization: InputNormalization) -> Result<(), Error> {
        normalization.validate().map_err(Error::Graph)?;
        let InputNormalization { mean, std_dev, .. } = normalization;
        let (gain, shift) = (std_dev.recip(), -mean / std_dev);
        self.check_input_size()?;
        self.outputs.truncate(1);
        self.prune();
        self.input = TensorSpec::crop_batch(&self.input.name);

        // A separate 1x1 convolution: folded into the first layer, the mean would shift padding.
        if normalization != InputNormalization::IDENTITY {
            let mut matrix = [0.0; 9];
            for (channel, source) in normalization.source_channels().into_iter().enumerate() {
                matrix[3 * channel + source] = gain;
            }
            let normalized = self.input.name.clone();
            // These names are part of the imported file, whose digest is in the embedding space id.
            self.input.name = self.generate_unique_name("crop");
            let weights = self.add_constant("colours", Tensor::new(&[3, 3, 1, 1], &matrix));
            let bias = self.add_constant("levels", Tensor::vector(&[shift; 3]));
            let conv = Node::new("Conv", &[&self.input.name, &weights, &bias], &normalized);
            self.nodes.insert(0, conv);
        }

        if let [batch_size, _] = &mut self.outputs[0].shape[..] {
            *batch_size = None;
        } else {
            let embedding = self.generate_unique_name("embedding");
            let flatten = Node::new("Flatten", &[&self.outputs[0].name], &embedding);
            self.nodes.push(flatten);
            self.outputs[0] = TensorSpec::embedding_batch(&embedding);
        }
        Ok(())
    }

    fn check_input_size(&self) -> Result<(), Error> {
        let shape = &self.input.shape;
        let matches_crop = shape.len() == CROP_SHAPE.len()
            && (1..shape.len()).all(|axis| shape[axis].is_none_or(|size| size == CROP_SHAPE[axis]));
        if shape.is_empty() || matches_crop {
            return Ok(());
        }
        let dims: Vec<_> =
            shape.iter().map(|size| size.map_or("N".into(), |size| size.to_string())).collect();
        let [_, channels, height, width] = CROP_SHAPE;
        Err(Error::Graph(format!(
            "unsupported input shape: it takes {}, but crops are Nx{channels}x{height}x{width} \
             (channels first)",
            dims.join("x")
        )))
    }
}
