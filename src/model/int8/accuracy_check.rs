//! Checks that a quantized recognizer's embeddings stay close to the floating-point ones.

use super::{ActivationRanges, quantize_graph};
use crate::model::graph::Graph;
use crate::model::isolation::check_network;
use crate::model::session::SessionFactory;
use crate::model::{CROP_SHAPE, Error, Outputs, Runtime};
use crate::types::template::dot;

const MAX_SAMPLE_COUNT: usize = 32;
/// The limit on the RMS quantization error, as a fraction of the RMS distance between embeddings of
/// different crops. For orthogonal embeddings, it is a cosine of 0.96 to the floating-point result.
const MAX_RELATIVE_ERROR: f32 = 0.2;

struct EmbeddedCrop {
    crop: Vec<f32>,
    /// The floating-point network's output.
    embedding: Vec<f32>,
}

/// A floating-point recognizer, and a uniform random sample of the crops that it has embedded.
pub(super) struct QuantizationCheck {
    graph: Graph,
    reservoir: Vec<EmbeddedCrop>,
    seen_count: usize,
    rng: fastrand::Rng,
}

impl QuantizationCheck {
    pub fn new(graph: Graph) -> Self {
        Self { graph, reservoir: Vec::new(), seen_count: 0, rng: fastrand::Rng::with_seed(0) }
    }

    /// Reservoir sampling (Algorithm R): every crop has the same probability of being retained.
    pub fn add_sample(&mut self, crop: &[f32], outputs: &Outputs) -> Result<(), Error> {
        let sample = EmbeddedCrop {
            crop: crop.into(),
            embedding: outputs.get(&self.graph.outputs[0].name)?.into(),
        };
        self.seen_count += 1;
        if self.reservoir.len() < MAX_SAMPLE_COUNT {
            self.reservoir.push(sample);
        } else if let Some(slot) = self.reservoir.get_mut(self.rng.usize(..self.seen_count)) {
            *slot = sample;
        }
        Ok(())
    }

    /// Runs the sample quantized, and returns whether the error is within [`MAX_RELATIVE_ERROR`].
    pub fn check_accuracy(
        mut self,
        runtime: &Runtime,
        ranges: &ActivationRanges,
    ) -> Result<bool, Error> {
        quantize_graph(&mut self.graph, ranges)?;
        check_network(runtime, &ranges.digest, &self.graph, &[CROP_SHAPE])?;
        let mut session = SessionFactory::new(runtime, self.graph)?.create_session()?;
        self.rng.shuffle(&mut self.reservoir);
        let (mut squared_error, mut squared_separation) = (0.0, 0.0);
        let next_samples = self.reservoir.iter().cycle().skip(1);
        for (sample, next_sample) in self.reservoir.iter().zip(next_samples) {
            let outputs = session.run(&sample.crop, CROP_SHAPE)?;
            squared_error += squared_distance(&sample.embedding, outputs.first());
            squared_separation += squared_distance(&sample.embedding, &next_sample.embedding);
        }
        Ok(squared_error <= MAX_RELATIVE_ERROR.powi(2) * squared_separation)
    }
}

fn squared_distance(a: &[f32], b: &[f32]) -> f32 {
    let differences: Vec<_> = a.iter().zip(b).map(|(a, b)| a - b).collect();
    dot(&differences, &differences)
}
