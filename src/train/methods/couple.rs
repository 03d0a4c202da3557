//! Trains VisNet and NIRNet jointly with a contrastive loss (Reale et al. 2016, section 4.3).

use std::borrow::Cow;
use std::collections::HashMap;

use burn::tensor::Tensor;
use burn::tensor::activation::relu;

use super::couple_config::CoupleConfig;
use crate::model::Bundle;
use crate::train::cache::CacheKey;
use crate::train::checkpoint::TrainingState;
use crate::train::face_cache::{CachedFace, compute_dataset_key};
use crate::train::network::{Sections, TrainableNetwork, into_values};
use crate::train::optimizer::Optimizer;
use crate::train::report::MethodDetails;
use crate::train::training_loop::{Objective, TrainingRun};
use crate::train::{DatasetSplit, Error, TrainedBundle, Trainer};
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::template::Metric;

/// The trained network pair, which can be exported for any metric.
pub(super) struct CoupledNetworks<'a> {
    objective: ContrastiveObjective<'a>,
    pub state: TrainingState,
}

struct ContrastiveObjective<'a> {
    trainer: &'a Trainer<'a>,
    towers: BySpectrum<Tower<'a>>,
    /// `[visible index, NIR index]` into the towers' faces.
    pairs: Vec<[usize; 2]>,
    config: CoupleConfig,
    /// Scales the base embeddings to a median norm of 1.
    scale: f32,
}

/// One branch of the Siamese pair, with its training faces.
struct Tower<'a> {
    network: TrainableNetwork,
    faces: Vec<CachedFace<'a>>,
    /// If frozen-layer outputs are cached: the key of those layers and the shape of one output.
    frozen_output_cache: Option<(CacheKey, [usize; 4])>,
}

impl Trainer<'_> {
    /// Trains unshared copies of the base networks on the training subjects of `split`.
    pub fn couple(
        &self,
        split: &DatasetSplit,
        config: &CoupleConfig,
    ) -> Result<TrainedBundle, Error> {
        self.validate_split(split)?;
        let coupled = self.train_coupled_networks(split, config)?;
        let bundle = coupled.export_bundle(config.metric)?;
        let details = MethodDetails::new("couple", config, coupled.state.losses);
        self.finalize_bundle(bundle, split, Vec::new(), details)
    }

    /// Like [`Self::couple`], from two copies of a random IDNet with all sections trainable.
    pub fn couple_from_random(
        &self,
        split: &DatasetSplit,
        config: &CoupleConfig,
    ) -> Result<TrainedBundle, Error> {
        let untrained = self
            .build_random_idnet(&self.detect_faces(&split.training.visible, Spectrum::Visible)?)?;
        let config =
            CoupleConfig { vis_sections: Sections::ALL, nir_sections: Sections::ALL, ..*config };
        self.with_base(&untrained).couple(split, &config)
    }

    pub(super) fn train_coupled_networks<'a>(
        &'a self,
        split: &'a DatasetSplit,
        config: &CoupleConfig,
    ) -> Result<CoupledNetworks<'a>, Error> {
        let towers = BySpectrum {
            visible: self.build_tower(split, Spectrum::Visible, config.vis_sections)?,
            nir: self.build_tower(split, Spectrum::Nir, config.nir_sections)?,
        };
        let (visible, nir) = (&towers.visible, &towers.nir);
        let dataset_key = compute_dataset_key(visible.faces.iter().chain(&nir.faces));
        let run = TrainingRun {
            key: CacheKey::new(
                "couple",
                (dataset_key, self.compute_base_key(), config.without_metric()),
            ),
            step_count: config.schedule.steps,
            optimizer: Optimizer::Momentum {
                rate: config.learning_rate,
                gamma: 0.5,
                period: config.schedule.steps.div_ceil(4),
                decay: config.weight_decay,
            },
            weights: [visible.network.trainable_weights(), nir.network.trainable_weights()]
                .concat(),
        };
        let objective = ContrastiveObjective {
            trainer: self,
            pairs: sample_pairs(&visible.faces, &nir.faces, &mut self.create_rng("impostors", 0))?,
            config: *config,
            scale: 1.0
                / self.compute_median_norm(
                    &visible.network,
                    visible.network.trainable_weights(),
                    &visible.faces,
                )?,
            towers,
        };
        let state = self.run_training_loop(run, &objective)?;
        Ok(CoupledNetworks { objective, state })
    }

    fn build_tower<'s>(
        &self,
        split: &'s DatasetSplit,
        spectrum: Spectrum,
        sections: Sections,
    ) -> Result<Tower<'s>, Error> {
        let network =
            TrainableNetwork::from_bundle(self.base.bundle, spectrum, sections, &self.backend)?;
        let faces = self.detect_faces(&split.training[spectrum], spectrum)?;
        let sample = network.build_input(&[self.preprocess_face(&faces[0])?]);
        let frozen_output_cache = network.count_cacheable_layers().map(|layers| {
            (
                CacheKey::new("trunk", (self.compute_base_key(), layers)),
                network.run_frozen_layers(sample).dims(),
            )
        });
        Ok(Tower { network, faces, frozen_output_cache })
    }
}

/// Returns all mated pairs and an equal number of random non-mated pairs.
fn sample_pairs(
    visible: &[CachedFace],
    nir: &[CachedFace],
    rng: &mut fastrand::Rng,
) -> Result<Vec<[usize; 2]>, Error> {
    let mut indices_by_subject = HashMap::<_, Vec<_>>::new();
    visible
        .iter()
        .enumerate()
        .for_each(|(index, face)| indices_by_subject.entry(face.subject).or_default().push(index));
    let genuine = nir.iter().enumerate().flat_map(|(nir_index, face)| {
        let mated = indices_by_subject.get(face.subject).into_iter().flatten();
        mated.map(move |&visible_index| [visible_index, nir_index])
    });
    let mut pairs: Vec<_> = genuine.collect();
    if pairs.is_empty() || indices_by_subject.len() < 2 {
        return Err(Error::TooFewPairs);
    }
    let random_pairs =
        std::iter::repeat_with(|| [rng.usize(..visible.len()), rng.usize(..nir.len())]);
    let impostors = random_pairs.filter(|&[visible_index, nir_index]| {
        visible[visible_index].subject != nir[nir_index].subject
    });
    pairs.extend(impostors.take(pairs.len()));
    Ok(pairs)
}

impl CoupledNetworks<'_> {
    pub fn export_bundle(&self, metric: Metric) -> Result<Bundle, Error> {
        let ContrastiveObjective { trainer, towers, .. } = &self.objective;
        let (base, weights) =
            (trainer.base.bundle, self.objective.split_weights(&self.state.weights));
        let Tower { network, faces, .. } = &towers.visible;
        // The server assumes that distances are between embeddings of about unit norm.
        let scale = match metric {
            Metric::Cosine => 1.0,
            Metric::L2 | Metric::L1 => {
                1.0 / trainer.compute_median_norm(network, weights.visible, faces)?
            }
        };
        let onnx = BySpectrum::from_fn(|spectrum| match weights[spectrum] {
            // Keep the file byte-identical, so that gallery templates remain valid.
            [] if scale == 1.0 => Cow::from(base.onnx(spectrum)),
            trainable_weights => {
                towers[spectrum].network.export_onnx(trainable_weights, scale).into()
            }
        });
        let name = format!("{}+coupled", base.name());
        Ok(base.with_recognizers(&name, BySpectrum::from_fn(|spectrum| &*onnx[spectrum]), metric))
    }
}

impl ContrastiveObjective<'_> {
    /// Splits `weights` between the two networks.
    fn split_weights<'w>(&self, weights: &'w [Tensor<4>]) -> BySpectrum<&'w [Tensor<4>]> {
        let (visible, nir) =
            weights.split_at(self.towers.visible.network.trainable_weights().len());
        BySpectrum { visible, nir }
    }

    fn get_frozen_output(
        &self,
        Tower { network, frozen_output_cache, .. }: &Tower,
        face: &CachedFace,
    ) -> Result<Tensor<4>, Error> {
        let compute = || {
            Ok(network
                .run_frozen_layers(network.build_input(&[self.trainer.preprocess_face(face)?])))
        };
        let Some((frozen_key, shape)) = *frozen_output_cache else {
            return compute();
        };
        let key = CacheKey::new("frozen", (frozen_key, face.key));
        let output =
            self.trainer.cache.get_or_compute_floats(key, || compute().map(into_values))?;
        Ok(self.trainer.backend.create_tensor(output, shape))
    }
}

impl Objective for ContrastiveObjective<'_> {
    type Item = [usize; 2];

    fn sample_batch(&self, step: usize) -> Vec<[usize; 2]> {
        let count = self.config.schedule.batch;
        let selected = self.trainer.sample_batch_indices("pairs", self.pairs.len(), step, count);
        selected.into_iter().map(|index| self.pairs[index]).collect()
    }

    /// The contrastive loss: `d²` for a mated pair, and `max(0, margin - d)²` otherwise.
    fn compute_loss(
        &self,
        weights: &[Tensor<4>],
        pairs: &[[usize; 2]],
    ) -> Result<Tensor<1>, Error> {
        let face =
            |spectrum, pair: &[usize; 2]| &self.towers[spectrum].faces[pair[spectrum as usize]];
        let [visible, nir] = Spectrum::ALL.map(|spectrum| {
            let tower = &self.towers[spectrum];
            let frozen_outputs =
                pairs.iter().map(|pair| self.get_frozen_output(tower, face(spectrum, pair)));
            let frozen_outputs = Tensor::cat(frozen_outputs.collect::<Result<_, _>>()?, 0);
            Ok::<_, Error>(
                tower
                    .network
                    .run_trainable_layers(frozen_outputs, self.split_weights(weights)[spectrum]),
            )
        });
        let squared = ((visible? - nir?) * self.scale).square().sum_dim(1);
        let margin_violation = relu(self.config.margin - (squared.clone() + 1e-12).sqrt());

        let is_genuine =
            |pair| face(Spectrum::Visible, pair).subject == face(Spectrum::Nir, pair).subject;
        let genuine = pairs.iter().map(|pair| f32::from(is_genuine(pair))).collect();
        let genuine = self.trainer.backend.create_tensor(genuine, [pairs.len(), 1]);
        Ok((squared * genuine.clone() + margin_violation.square() * (-genuine + 1.0)).sum())
    }
}
