//! IDNet (Reale et al. 2016, Table 1), trained as a subject classifier on visible images.

use std::collections::BTreeMap;

use burn::tensor::Tensor;
use burn::tensor::activation::log_softmax;
use fastrand::Rng;
use rayon::prelude::*;
use serde::Serialize;

use crate::model::Bundle;
use crate::model::graph::{self, Graph, Node};
use crate::train::cache::CacheKey;
use crate::train::face_cache::{CachedFace, compute_dataset_key};
use crate::train::network::{Sections, TrainableNetwork, into_values};
use crate::train::optimizer::Optimizer;
use crate::train::report::MethodDetails;
use crate::train::training_loop::{Objective, TrainingRun};
use crate::train::value_parsers::{parse_count, parse_non_negative};
use crate::train::{DatasetSplit, Error, TrainedBundle, Trainer};
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::template::Metric;
use crate::vision::ALIGNED_FACE_SIZE;

/// The network center-crops the aligned face to this size.
const INPUT_SIDE_PIXELS: usize = 100;
const CROP_MARGIN_PIXELS: usize = (ALIGNED_FACE_SIZE - INPUT_SIDE_PIXELS) / 2;
/// Output channels of each section's two convolutions. Table 1 misprints the fifth as 128.
const SECTION_CHANNELS: [[usize; 2]; 5] = [[32, 64], [64, 128], [96, 192], [128, 256], [160, 320]];
const EMBEDDING_DIMENSION: usize = SECTION_CHANNELS[4][1];
/// RGB-to-gray weights.
const LUMA_WEIGHTS: [f32; 3] = [0.299, 0.587, 0.114];
/// Divides the input; about the standard deviation of a face's intensities. With He initialization,
/// this gives each layer's output a scale that suits the paper's learning rate.
const INTENSITY_SCALE: f32 = 64.0;
/// A tenth of the images, up to this limit, are held out to measure classifier accuracy.
const MAX_VALIDATION_IMAGES: usize = 10_000;

/// The configuration of [`Trainer::train_idnet`], with the defaults of the paper's section 4.2.
#[derive(Clone, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "Training")]
pub struct IdnetConfig {
    /// Number of training steps; the learning rate drops tenfold after each two fifths
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = parse_count)]
    pub steps: usize,
    /// Faces per step
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = parse_count)]
    pub batch: usize,
    /// Initial learning rate
    #[arg(long, value_name = "RATE", default_value_t = 0.01, value_parser = parse_non_negative)]
    pub learning_rate: f32,
    /// L2 weight decay
    #[arg(long, value_name = "DECAY", default_value_t = 5e-4, value_parser = parse_non_negative)]
    pub weight_decay: f32,
}

/// Builds a randomly initialized IDNet without its classifier. `mean` is the 100x100 gray mean
/// face.
pub fn build_idnet_graph(mean: &[f32], rng: &mut Rng) -> Graph {
    let mut graph = Graph::new("face", "features");
    graph.outputs[0].shape = vec![None, Some(EMBEDDING_DIMENSION)];
    let mut add =
        |op: &str, name: &str, constants: Vec<graph::Tensor>, configure: fn(Node) -> Node| {
            let last = graph.nodes.last().map_or("face", Node::output).to_owned();
            let mut node = Node::new(op, &[&last], name);
            for (index, constant) in constants.into_iter().enumerate() {
                node.inputs.push(graph.add_constant(&format!("{name}/{index}"), constant));
            }
            graph.nodes.push(configure(node));
        };
    let slice_bounds =
        [[CROP_MARGIN_PIXELS; 2], [CROP_MARGIN_PIXELS + INPUT_SIDE_PIXELS; 2], [2, 3]];
    let slice_bounds =
        slice_bounds.map(|pair| graph::Tensor::vector(&pair.map(|bound| bound as i64)));
    add("Slice", "middle", slice_bounds.into(), |node| node);
    let luma =
        graph::Tensor::new(&[1, 3, 1, 1], &LUMA_WEIGHTS.map(|weight| weight / INTENSITY_SCALE));
    add("Conv", "grey", vec![luma], |node| node);
    let mean = mean.iter().map(|intensity| intensity / INTENSITY_SCALE).collect::<Vec<_>>();
    add(
        "Sub",
        "centred",
        vec![graph::Tensor::new(&[1, 1, INPUT_SIDE_PIXELS, INPUT_SIDE_PIXELS], &mean)],
        |node| node,
    );

    let mut inputs = 1;
    for (section, pair) in (1..).zip(SECTION_CHANNELS) {
        for (layer, outputs) in (1..).zip(pair) {
            let filters = init_uniform_weights(outputs, inputs * 9, 2.0, rng);
            let weights = vec![
                graph::Tensor::new(&[outputs, inputs, 3, 3], &filters),
                graph::Tensor::vector(&vec![0.0_f32; outputs]),
            ];
            add("Conv", &format!("conv{section}{layer}"), weights, |node| {
                node.with_ints("kernel_shape", &[3, 3]).with_ints("pads", &[1; 4])
            });
            add("Relu", &format!("relu{section}{layer}"), Vec::new(), |node| node);
            inputs = outputs;
        }
        match section {
            5 => add("GlobalAveragePool", "pool5", Vec::new(), |node| node),
            _ => add("MaxPool", &format!("pool{section}"), Vec::new(), |node| {
                let node = node.with_ints("kernel_shape", &[2, 2]);
                node.with_ints("strides", &[2, 2]).with_int("ceil_mode", 1)
            }),
        }
    }
    add("Flatten", "features", Vec::new(), |node| node);
    graph
}

/// Draws uniform weights that scale the mean square of their inputs by `gain`.
fn init_uniform_weights(outputs: usize, inputs: usize, gain: f32, rng: &mut Rng) -> Vec<f32> {
    let bound = (3.0 * gain / inputs as f32).sqrt();
    let weight = |_| bound * (2.0 * rng.f32() - 1.0);
    (0..outputs * inputs).map(weight).collect()
}

struct ClassificationObjective<'a> {
    trainer: &'a Trainer<'a>,
    network: &'a TrainableNetwork,
    faces: &'a [CachedFace<'a>],
    batch_size: usize,
    classes: BTreeMap<&'a str, usize>,
}

impl Trainer<'_> {
    /// Trains IDNet on the visible images of `split`, and uses it for both spectra.
    pub fn train_idnet(
        &self,
        split: &DatasetSplit,
        config: &IdnetConfig,
    ) -> Result<TrainedBundle, Error> {
        self.validate_split(split)?;
        let mut faces = self.detect_faces(&split.training.visible, Spectrum::Visible)?;
        self.create_rng("validation", 0).shuffle(&mut faces);
        let (validation, faces) =
            faces.split_at((faces.len() / 10).clamp(1, MAX_VALIDATION_IMAGES));
        let mut classes: BTreeMap<_, _> = faces.iter().map(|face| (face.subject, 0)).collect();
        classes.values_mut().zip(0..).for_each(|(class, number)| *class = number);
        if classes.len() < 2 {
            return Err(Error::Data(format!(
                "{} training subjects have a detected face; at least 2 are required",
                classes.len()
            )));
        }

        let untrained = self.build_random_idnet(faces)?;
        let network = TrainableNetwork::from_bundle(
            &untrained,
            Spectrum::Visible,
            Sections::ALL,
            &self.backend,
        )?;
        let count = classes.len();
        let classifier = init_uniform_weights(
            count,
            EMBEDDING_DIMENSION,
            0.1,
            &mut self.create_rng("classifier", 0),
        );
        let classifier = [
            self.backend.create_tensor(classifier, [count, 1, 1, EMBEDDING_DIMENSION]),
            self.backend.create_tensor(vec![0.0; count], [1, 1, 1, count]),
        ];
        let run = TrainingRun {
            key: CacheKey::new("idnet", (compute_dataset_key(faces), untrained.spec(), config)),
            step_count: config.steps,
            optimizer: Optimizer::Momentum {
                rate: config.learning_rate,
                gamma: 0.1,
                period: config.steps.saturating_mul(2).div_ceil(5),
                decay: config.weight_decay,
            },
            weights: [network.trainable_weights(), &classifier].concat(),
        };
        let objective = ClassificationObjective {
            trainer: self,
            network: &network,
            faces,
            batch_size: config.batch,
            classes,
        };
        let state = self.run_training_loop(run, &objective)?;

        let accuracy = objective.compute_accuracy(&state.weights, validation)?;
        let scale = 1.0 / self.compute_median_norm(&network, &state.weights, faces)?;
        let onnx = network.export_onnx(&state.weights, scale);
        let bundle =
            untrained.with_recognizers("idnet", BySpectrum::from_fn(|_| &onnx[..]), Metric::Cosine);
        let mut details = MethodDetails::new("idnet", config, state.losses);
        details.accuracy = Some(accuracy);
        details.remarks.push(format!(
            "Classifier accuracy over {count} subjects is {:.1}% on {} held-out images.",
            100.0 * accuracy,
            validation.len()
        ));
        self.with_base(&untrained).finalize_bundle(bundle, split, Vec::new(), details)
    }

    /// Builds a bundle with a random IDNet that subtracts the mean of `faces`.
    pub(super) fn build_random_idnet(&self, faces: &[CachedFace]) -> Result<Bundle, Error> {
        let add = |mut sums: Vec<u64>, addend: Vec<u64>| {
            sums.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += addend);
            Ok(sums)
        };
        let crop_center = |face| {
            let gray = self.preprocess_face(face)?.to_gray();
            let rows = gray
                .data()
                .chunks(ALIGNED_FACE_SIZE)
                .skip(CROP_MARGIN_PIXELS)
                .take(INPUT_SIDE_PIXELS);
            let intensities = rows.flat_map(|row| &row[CROP_MARGIN_PIXELS..][..INPUT_SIDE_PIXELS]);
            Ok::<_, Error>(intensities.map(|&intensity| u64::from(intensity)).collect())
        };
        let sums = faces
            .par_iter()
            .map(crop_center)
            .try_reduce(|| vec![0; INPUT_SIDE_PIXELS * INPUT_SIDE_PIXELS], add)?;
        let mean = sums.iter().map(|&sum| sum as f32 / faces.len() as f32).collect::<Vec<_>>();
        let onnx = build_idnet_graph(&mean, &mut self.create_rng("idnet", 0)).to_onnx();
        Ok(self.base.bundle.with_unrelated_recognizer("random", &onnx))
    }
}

impl ClassificationObjective<'_> {
    /// Computes class logits. The classifier's weights are the last two entries of `weights`.
    fn compute_logits(
        &self,
        weights: &[Tensor<4>],
        faces: &[&CachedFace],
    ) -> Result<Tensor<2>, Error> {
        let inputs = faces.iter().map(|face| self.trainer.preprocess_face(face));
        let input = self.network.build_input(&inputs.collect::<Result<Vec<_>, _>>()?);
        let [rows, bias] = weights.last_chunk().expect("there is a classifier").clone();
        let columns = rows.reshape([self.classes.len(), EMBEDDING_DIMENSION]).transpose();
        Ok(self.network.compute_features(input, weights).matmul(columns) + bias.reshape([1, -1]))
    }

    /// Computes the top-1 accuracy on `faces`.
    fn compute_accuracy(&self, weights: &[Tensor<4>], faces: &[CachedFace]) -> Result<f64, Error> {
        let correct = faces.par_iter().map(|face| {
            let logits = into_values(self.compute_logits(weights, &[face])?);
            let best = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
            Ok(usize::from(best.as_ref() == self.classes.get(face.subject)))
        });
        Ok(correct.sum::<Result<usize, Error>>()? as f64 / faces.len() as f64)
    }
}

impl<'a> Objective for ClassificationObjective<'a> {
    type Item = &'a CachedFace<'a>;

    fn sample_batch(&self, step: usize) -> Vec<Self::Item> {
        let selected =
            self.trainer.sample_batch_indices("faces", self.faces.len(), step, self.batch_size);
        selected.into_iter().map(|index| &self.faces[index]).collect()
    }

    fn compute_loss(
        &self,
        weights: &[Tensor<4>],
        faces: &[Self::Item],
    ) -> Result<Tensor<1>, Error> {
        let classes = faces.iter().map(|face| self.classes[face.subject]);
        let one_hot = self.trainer.backend.create_one_hot(classes, self.classes.len());
        Ok(-(log_softmax(self.compute_logits(weights, faces)?, 1) * one_hot).sum())
    }
}
