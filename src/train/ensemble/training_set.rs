//! Network features and local descriptors of a dataset, and subspace training on subsets of it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use rayon::prelude::*;

use super::{EnsembleConfig, LdaProjection};
use crate::decision::{Calibration, CalibrationError, DEFAULT_SHORTLIST_SIZE};
use crate::ensemble::{Ensemble, LocalDescriptors, Subspace};
use crate::eval::samples::Sample;
use crate::eval::{self, ExtractedFeatures};
use crate::train::{Error, Trainer};
use crate::types::matcher_kind::MatcherKind;
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::template::Template;
use crate::util::statistics::sample_evenly;
use crate::vision::align_by_eyes;

/// The paper's alpha.
const DESCRIPTORS_PER_SUBSPACE: usize = 30;
/// Bounds the size of the model and of a template.
const MAX_PCA_COMPONENTS: usize = 512;

pub(super) type SamplesBySubject<'s> = BTreeMap<&'s str, BySpectrum<Vec<&'s Sample>>>;

pub(super) struct TrainingSet<'a> {
    pub trainer: &'a Trainer<'a>,
    /// The calibration of the networks.
    pub calibration: &'a Calibration,
    /// Network features of every image as a probe, and of the visible images as references.
    pub features: ExtractedFeatures,
    descriptors: HashMap<Sample, LocalDescriptors>,
    config: EnsembleConfig,
}

pub(super) struct EnsembleTemplates(pub HashMap<Sample, Template>);

impl<'a> TrainingSet<'a> {
    pub fn extract(
        trainer: &'a Trainer<'a>,
        images: &BySpectrum<Vec<Sample>>,
        config: EnsembleConfig,
    ) -> Result<Self, Error> {
        let base = &trainer.base;
        let model = base.score_model.ok_or(eval::Error::from(CalibrationError::Missing))?;
        let pipeline = base.build_pipeline()?;
        eval::check_nir_spectrum(base, &pipeline, &images.nir)?;
        let mut descriptors = HashMap::new();
        for spectrum in Spectrum::ALL {
            let extracted =
                trainer.detect_faces(&images[spectrum], spectrum)?.into_par_iter().map(|face| {
                    let crop = trainer.read_crop(&face)?;
                    let face_descriptors = LocalDescriptors::from_aligned_face(&align_by_eyes(
                        &crop.pixels,
                        &crop.landmarks,
                    ));
                    Ok((face.sample.clone(), face_descriptors))
                });
            descriptors.extend(extracted.collect::<Result<Vec<_>, Error>>()?);
        }
        tracing::info!("extracting network features for the fusion weight");
        let all_images = images.visible.iter().chain(&images.nir);
        Ok(Self {
            features: base.extract_features(&pipeline, &images.visible, all_images)?,
            trainer,
            calibration: &model.calibration,
            descriptors,
            config,
        })
    }

    /// Groups the `images` that pass the quality gates by subject.
    pub fn group_usable_samples<'s>(
        &self,
        images: &'s BySpectrum<Vec<Sample>>,
    ) -> SamplesBySubject<'s> {
        let mut subjects = SamplesBySubject::new();
        for spectrum in Spectrum::ALL {
            for sample in &images[spectrum] {
                if self.descriptors.contains_key(sample)
                    && self.features.probe_embedding(sample).is_some()
                {
                    subjects.entry(&sample.subject).or_default()[spectrum].push(sample);
                }
            }
        }
        subjects
    }

    /// Trains random subspaces on descriptors from `pool`, with one class per subject across both
    /// spectra. The choice of descriptors depends only on the seed, not on `subjects`.
    pub fn train_ensemble(
        &self,
        subjects: &SamplesBySubject,
        pool: Range<u32>,
    ) -> Result<Ensemble, Error> {
        let (mut faces, mut labels) = (Vec::new(), Vec::new());
        for (label, samples) in subjects.values().enumerate() {
            let samples = samples.visible.iter().chain(&samples.nir);
            faces.extend(samples.map(|&sample| &self.descriptors[sample]));
            labels.resize(faces.len(), label);
        }
        // Within-class scatter can be estimated only in far fewer dimensions than there are images.
        let components = (2 * subjects.len()).min((faces.len() - subjects.len()) / 2);

        let progress = &self.trainer.base.progress;
        progress.reset();
        progress.set_length((self.config.subspaces * faces.len()) as u64);
        let subspace = |index: usize| {
            let mut rng = self.trainer.create_rng("subspace", index);
            let descriptors = rng.choose_multiple(pool.clone(), DESCRIPTORS_PER_SUBSPACE);
            let length = LocalDescriptors::count_values(&descriptors);
            let mut images = vec![0.0; length * faces.len()];
            for (face, image) in faces.iter().zip(images.chunks_exact_mut(length)) {
                face.gather_values(&descriptors, image);
            }
            let projection =
                LdaProjection::fit(images, &labels, components.min(MAX_PCA_COMPONENTS), &mut rng)?;
            progress.inc(faces.len() as u64);
            let directions = projection.directions.iter().map(Vec::as_slice);
            Ok(Subspace::new(descriptors, &projection.mean, directions))
        };
        let subspaces = (0..self.config.subspaces).into_par_iter().map(subspace);
        let subspaces = subspaces.collect::<Result<_, Error>>();
        progress.finish_and_clear();
        Ok(Ensemble::new(subspaces?))
    }

    /// Computes templates for the `samples` that have a face.
    pub fn compute_templates<'s>(
        &self,
        ensemble: &Ensemble,
        samples: impl IntoIterator<Item = &'s Sample>,
    ) -> EnsembleTemplates {
        let samples = samples.into_iter().collect::<Vec<_>>().into_par_iter();
        let template = |sample: &Sample| {
            Some((sample.clone(), ensemble.compute_template(self.descriptors.get(sample)?)))
        };
        EnsembleTemplates(samples.filter_map(template).collect())
    }

    /// Selects one visible template each from enough `subjects` to fill a shortlist.
    pub fn select_background_templates(
        &self,
        ensemble: &Ensemble,
        subjects: &SamplesBySubject,
    ) -> Vec<Template> {
        let references: Vec<_> =
            subjects.values().filter_map(|samples| samples.visible.first()).collect();
        let selected = sample_evenly(&references, DEFAULT_SHORTLIST_SIZE);
        selected
            .map(|&&reference| ensemble.compute_template(&self.descriptors[reference]))
            .collect::<Vec<_>>()
    }

    /// Combines network features and ensemble `templates` as the server stores them for `matcher`.
    pub fn build_matcher_features(
        &self,
        matcher: MatcherKind,
        templates: &EnsembleTemplates,
    ) -> ExtractedFeatures {
        self.features.map_templates(|sample, network_template| {
            let ensemble_template = templates.0.get(sample)?.clone();
            Some(if matcher.uses_network_templates() {
                network_template.clone().with_auxiliary_template(ensemble_template)
            } else {
                ensemble_template
            })
        })
    }
}
