//! Subject-disjoint cross-validation of an ensemble.
//!
//! Each fold is scored by an ensemble trained on the other folds, so every subject serves as an
//! impostor and the final ensemble still trains on all subjects. The final ensemble has more
//! dimensions, in which impostor scores are closer to zero, so the estimate is conservative.

use rayon::prelude::*;

use super::training_set::{EnsembleTemplates, SamplesBySubject, TrainingSet};
use crate::decision::calibration::fit::{self, MIN_SUBJECTS, SubjectSamples};
use crate::decision::sparse_coding;
use crate::decision::{
    Calibration, CalibrationKey, DEFAULT_SHORTLIST_SIZE, EnsembleCalibration, ImpostorStatistics,
    QuantileMap, ScoreDistribution,
};
use crate::ensemble::LocalDescriptors;
use crate::eval::samples::Sample;
use crate::eval::{self, Fold, Protocol};
use crate::train::Error;
use crate::train::face_cache::subsample_by_stride;
use crate::types::observation::Embedding;
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::template::Template;

const MAX_FOLD_COUNT: usize = 4;
const MAX_SCORED_SUBJECTS_PER_FOLD: usize = 100;
/// Per subject and spectrum.
const MAX_SCORED_IMAGES: usize = 6;
/// Number of sparse-coding samples per fold for fitting the quantile map.
const SPARSE_FITS_PER_FOLD: usize = 400;
/// Added to the measured correlation, because look-alikes score high with both the networks and the
/// ensemble.
const CORRELATION_MARGIN: f64 = 0.1;

/// Held-out subjects, with templates from an ensemble that was not trained on them.
pub(super) struct ValidationFold<'s> {
    subjects: Vec<BySpectrum<Vec<&'s Sample>>>,
    pub templates: EnsembleTemplates,
    pub background_templates: Vec<Template>,
    pub shape: [usize; 2],
}

/// All subjects with images in both spectra, partitioned into folds.
pub(super) struct CrossValidation<'s> {
    pub folds: Vec<ValidationFold<'s>>,
    /// Compares each fold's NIR probes with its visible references.
    pub protocol: Protocol,
}

impl<'s> CrossValidation<'s> {
    pub fn new(training_set: &TrainingSet, subjects: &SamplesBySubject<'s>) -> Result<Self, Error> {
        let in_both_spectra = subjects
            .iter()
            .filter(|(_, images)| !images.visible.is_empty() && !images.nir.is_empty());
        let mut names: Vec<_> = in_both_spectra.map(|(&name, _)| name).collect();
        let count = (names.len() / MIN_SUBJECTS).min(MAX_FOLD_COUNT);
        if count < 2 {
            return Err(Error::Data(format!(
                "{} people have a usable visible and NIR image under the same subject id, but \
                 training and calibrating the ensemble requires {}",
                names.len(),
                2 * MIN_SUBJECTS
            )));
        }
        fastrand::Rng::with_seed(training_set.trainer.seed).shuffle(&mut names);

        let train_fold = |index: usize| {
            tracing::info!("training without fold {} of {count}", index + 1);
            let mut others = subjects.clone();
            let held_out = names.iter().skip(index).step_by(count);
            let held_out: Vec<_> = held_out.filter_map(|name| others.remove(name)).collect();
            let subsample = |images: &BySpectrum<Vec<&'s Sample>>| {
                BySpectrum::from_fn(|spectrum| {
                    subsample_by_stride(&images[spectrum], MAX_SCORED_IMAGES).copied().collect()
                })
            };
            let subjects: Vec<BySpectrum<Vec<_>>> =
                held_out.iter().take(MAX_SCORED_SUBJECTS_PER_FOLD).map(subsample).collect();
            let ensemble = training_set.train_ensemble(&others, LocalDescriptors::ALL)?;
            let images =
                subjects.iter().flat_map(|images| images.visible.iter().chain(&images.nir));
            Ok(ValidationFold {
                templates: training_set.compute_templates(&ensemble, images.copied()),
                background_templates: training_set.select_background_templates(&ensemble, &others),
                shape: ensemble.shape(),
                subjects,
            })
        };
        let folds = (0..count).map(train_fold).collect::<Result<Vec<_>, Error>>()?;
        let fold = |validation_fold: &ValidationFold| {
            let [gallery, probes] =
                Spectrum::ALL.map(|spectrum| validation_fold.images(spectrum).cloned().collect());
            Fold { gallery, probes, ..Fold::default() }
        };
        let protocol = Protocol {
            description: format!("{} subjects in {count} cross-validation folds", names.len()),
            folds: folds.iter().map(fold).collect(),
            has_paired_filenames: true,
        };
        Ok(Self { folds, protocol })
    }

    /// Pools the folds' calibrations. The result has the first fold's shape and an empty key.
    pub fn fit_calibration(
        &self,
        training_set: &TrainingSet,
    ) -> Result<EnsembleCalibration, Error> {
        let calibrations = self
            .folds
            .par_iter()
            .map(|validation_fold| validation_fold.fit_calibration(&self.protocol.description));
        let calibrations = calibrations.collect::<Result<Vec<_>, Error>>()?;
        // Replace each fold's small-sample inflation with the one for the pooled subject count.
        let sizes = self
            .folds
            .iter()
            .map(|validation_fold| validation_fold.subjects.len())
            .collect::<Vec<_>>();
        let pooled = fit::small_sample_inflation(sizes.iter().sum());
        let mean = |select: &dyn Fn(&Calibration) -> ScoreDistribution| {
            let (distributions, count) =
                (calibrations.iter().map(select), calibrations.len() as f64);
            let remove_inflation = |(distribution, &size): (ScoreDistribution, _)| {
                distribution.std_dev / fit::small_sample_inflation(size)
            };
            ScoreDistribution {
                mean: distributions.clone().map(|distribution| distribution.mean).sum::<f64>()
                    / count,
                std_dev: distributions.zip(&sizes).map(remove_inflation).sum::<f64>() / count
                    * pooled,
            }
        };
        let impostors = build_by_spectrum_pair(|probe, reference| ImpostorStatistics {
            scores: mean(&|calibration| calibration.impostors[probe][reference].scores),
            reference_scores: mean(&|calibration| {
                calibration.impostors[probe][reference].reference_scores
            }),
        });
        let fits = self.folds.par_iter().flat_map_iter(|validation_fold| {
            validation_fold.sample_sparse_fits(training_set.trainer.seed)
        });
        Ok(EnsembleCalibration {
            version: Calibration::VERSION,
            shape: self.folds[0].shape,
            calibration: Calibration { impostors, ..calibrations[0].clone() },
            quantile_map: QuantileMap::fit(&fits.collect::<Vec<_>>()),
            correlation: build_by_spectrum_pair(|probe, reference| {
                let pairs = self.folds.iter().flat_map(|validation_fold| {
                    validation_fold.score_impostor_pairs(training_set, probe, reference)
                });
                (compute_correlation(&pairs.collect::<Vec<_>>()).max(0.0) + CORRELATION_MARGIN)
                    .min(0.95)
            }),
        })
    }
}

impl<'s> ValidationFold<'s> {
    fn images(&self, spectrum: Spectrum) -> impl Iterator<Item = &'s Sample> {
        self.subjects.iter().flat_map(move |images| &images[spectrum]).copied()
    }

    fn fit_calibration(&self, description: &str) -> Result<Calibration, Error> {
        let to_subject_samples = |images: &BySpectrum<Vec<&Sample>>| {
            let templates = |spectrum: Spectrum| {
                images[spectrum].iter().map(|&sample| self.templates.0[sample].clone())
            };
            SubjectSamples {
                references: BySpectrum::from_fn(|spectrum| templates(spectrum).collect()),
                probes: BySpectrum::from_fn(|spectrum| {
                    templates(spectrum).map(Embedding::from_ensemble_template).collect()
                }),
                ..SubjectSamples::default()
            }
        };
        let subjects: Vec<_> = self.subjects.iter().map(to_subject_samples).collect();
        let source = format!("Fitted by `nirmatch-train ensemble` on {description}.");
        let fit = fit::fit_calibration(&subjects, CalibrationKey::default(), None, source);
        Ok(fit.map_err(eval::Error::from)?.calibration)
    }

    /// Samples `[sparse coefficient, cosine]` for Verify comparisons, a quarter of them mated.
    fn sample_sparse_fits(&self, seed: u64) -> Vec<[f32; 2]> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let fit = |index: usize| {
            let (count, is_mated) = (self.subjects.len(), index.is_multiple_of(4));
            let probe_subject = rng.usize(..count);
            let reference_subject = if is_mated {
                probe_subject
            } else {
                (probe_subject + rng.usize(1..count)) % count
            };
            let [probe, reference] = [probe_subject, reference_subject].map(|subject| {
                let images = &self.subjects[subject][Spectrum::ALL[rng.usize(..2)]];
                images[rng.usize(..images.len())]
            });
            (probe != reference).then(|| {
                let [probe, reference] = [probe, reference].map(|sample| &self.templates.0[sample]);
                let columns = [reference]
                    .into_iter()
                    .chain(&self.background_templates)
                    .take(DEFAULT_SHORTLIST_SIZE)
                    .collect::<Vec<_>>();
                [
                    sparse_coding::compute_coefficients(probe, &columns, self.shape[1])[0],
                    probe.compute_score(reference),
                ]
            })
        };
        (0..SPARSE_FITS_PER_FOLD).filter_map(fit).collect()
    }

    /// Returns Fisher-z scores as `[network, ensemble]`, for each probe against one reference of
    /// every other subject.
    fn score_impostor_pairs(
        &self,
        training_set: &TrainingSet,
        probe_spectrum: Spectrum,
        reference_spectrum: Spectrum,
    ) -> Vec<[f64; 2]> {
        let get_templates = |sample: &Sample| {
            Some([
                &training_set.features.probe_embedding(sample)?.template,
                &self.templates.0[sample],
            ])
        };
        let mut pairs = Vec::new();
        for (probe_index, probe) in self.images(probe_spectrum).enumerate() {
            let others = self.subjects.iter().map(|images| {
                images[reference_spectrum][probe_index % images[reference_spectrum].len()]
            });
            pairs.extend(others.filter(|reference| reference.subject != probe.subject).filter_map(
                |reference| {
                    let (probe, reference) = get_templates(probe).zip(get_templates(reference))?;
                    Some([0, 1].map(|source| {
                        ScoreDistribution::fisher_z(probe[source].compute_score(reference[source]))
                    }))
                },
            ));
        }
        pairs
    }
}

fn build_by_spectrum_pair<T>(build: impl Fn(Spectrum, Spectrum) -> T) -> BySpectrum<BySpectrum<T>> {
    BySpectrum::from_fn(|probe| BySpectrum::from_fn(|reference| build(probe, reference)))
}

fn compute_correlation(pairs: &[[f64; 2]]) -> f64 {
    let [x, y] = [0, 1].map(|axis| {
        ScoreDistribution::from_samples(&pairs.iter().map(|pair| pair[axis]).collect::<Vec<_>>())
    });
    let products = pairs.iter().map(|pair| x.to_z_score(pair[0]) * y.to_z_score(pair[1]));
    products.sum::<f64>() / (pairs.len() - 1) as f64
}
