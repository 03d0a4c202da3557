//! Fits a calibration to labeled images.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

use super::samples::{self, Sample};
use super::{DatasetExtractor, Error, ExtractedFeatures, ExtractionFailure};
use crate::decision::calibration::fit::{self, CalibrationFit, SubjectSamples};
use crate::embed::ExtractionPipeline;
use crate::model_loader::compute_calibration_key;
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::util::statistics::sample_evenly;

/// Bounds the run time of a fit.
const MAX_IMAGES_PER_SPECTRUM: usize = 4000;
const MAX_IMAGES_PER_SUBJECT: usize = 8;
/// Number of images declared as NIR whose spectrum is checked.
const COLOR_CHECK_IMAGE_COUNT: usize = 20;

/// A fitted calibration with image counts.
#[derive(Debug, Serialize)]
pub struct CalibrationResult {
    #[serde(flatten)]
    pub fit: CalibrationFit,
    pub images: usize,
    /// Number of images left after subsampling.
    pub images_tried: usize,
    /// Images that failed as a reference or as a probe.
    pub failures: Vec<ExtractionFailure>,
}

/// Fits a calibration, using the calibration of `extractor` as the base.
pub fn fit_calibration(
    extractor: &DatasetExtractor,
    images: &BySpectrum<Vec<Sample>>,
) -> Result<CalibrationResult, Error> {
    fit_calibration_with_probes(extractor, images, images)
}

/// Like [`fit_calibration`], with separate `references` and `impostors`, so that probes can be
/// limited to subjects that a network was not trained on.
pub fn fit_calibration_with_probes(
    extractor: &DatasetExtractor,
    references: &BySpectrum<Vec<Sample>>,
    impostors: &BySpectrum<Vec<Sample>>,
) -> Result<CalibrationResult, Error> {
    let [selected, probes] = [references, impostors]
        .map(|images| BySpectrum::from_fn(|spectrum| select_images(&images[spectrum], spectrum)));
    let all_references = || selected.visible.iter().chain(&selected.nir);
    let all_probes = || probes.visible.iter().chain(&probes.nir);
    let key = compute_calibration_key(extractor.bundle);
    let mut extractor = extractor.clone();
    if extractor.options.median_embedding_norm.is_none() {
        // Scores must pass the same quality gates as in the server, and those need the median
        // embedding norm.
        let features =
            extractor.extract_features(&extractor.build_pipeline()?, [], all_probes())?;
        let median_norm = fit::compute_median_embedding_norm(
            &collect_subject_templates(&selected, &probes, &features),
            &key.network_digests,
            None,
        );
        extractor.options.median_embedding_norm = Some(median_norm);
    }
    let pipeline = extractor.build_pipeline()?;
    check_nir_spectrum(&extractor, &pipeline, &selected.nir)?;
    let features = extractor.extract_features(&pipeline, all_references(), all_probes())?;

    let count_subjects = |spectrum| {
        let subjects: BTreeSet<_> =
            selected[spectrum].iter().map(|sample| &sample.subject).collect();
        subjects.len()
    };
    let source = format!(
        "Fitted by `nirmatch calibrate` to visible images of {} people and NIR images of {}.",
        count_subjects(Spectrum::Visible),
        count_subjects(Spectrum::Nir),
    );
    let subjects = collect_subject_templates(&selected, &probes, &features);
    Ok(CalibrationResult {
        fit: fit::fit_calibration(&subjects, key, extractor.score_model, source)?,
        images: references.visible.len() + references.nir.len(),
        images_tried: all_references().count(),
        failures: features.failures().to_vec(),
    })
}

/// Subsamples `images`. More subjects are more informative than more images per subject, so the
/// images per subject are reduced first.
fn select_images(images: &[Sample], spectrum: Spectrum) -> Vec<Sample> {
    let subjects: Vec<_> = samples::group_by_subject(images).into_values().collect();
    let is_within_budget = |limit: &usize| {
        subjects.iter().map(|group| group.len().min(*limit)).sum::<usize>()
            <= MAX_IMAGES_PER_SPECTRUM
    };
    let limit = (1..=MAX_IMAGES_PER_SUBJECT).rfind(is_within_budget).unwrap_or(1);
    let selected = sample_evenly(&subjects, MAX_IMAGES_PER_SPECTRUM)
        .flat_map(|group| sample_evenly(group, limit));
    let with_spectrum = |&sample: &&Sample| Sample { spectrum: Some(spectrum), ..sample.clone() };
    selected.map(with_spectrum).collect()
}

/// Rejects visible images that were passed as `nir`. Visible impostor scores are lower, so they
/// would loosen the NIR thresholds.
pub fn check_nir_spectrum(
    extractor: &DatasetExtractor,
    pipeline: &ExtractionPipeline,
    nir: &[Sample],
) -> Result<(), Error> {
    let without_spectrum = |sample: &Sample| Sample { spectrum: None, ..sample.clone() };
    let checked: Vec<_> =
        sample_evenly(nir, COLOR_CHECK_IMAGE_COUNT).map(without_spectrum).collect();
    let features = extractor.extract_features(pipeline, [], &checked)?;
    let observations = checked.iter().filter_map(|sample| features.observation(sample));
    let (color, gray): (Vec<_>, Vec<_>) =
        observations.partition(|face| face.spectrum == Spectrum::Visible);
    if color.len() > gray.len() {
        let message = "most images given as NIR are in color; pass visible images as --visible \
                       and only NIR frames as --nir";
        return Err(Error::Data(message.into()));
    }
    Ok(())
}

fn collect_subject_templates(
    references: &BySpectrum<Vec<Sample>>,
    probes: &BySpectrum<Vec<Sample>>,
    features: &ExtractedFeatures,
) -> Vec<SubjectSamples> {
    let mut subjects = BTreeMap::new();
    for spectrum in Spectrum::ALL {
        let mut seen = HashSet::new();
        let samples = references[spectrum].iter().chain(&probes[spectrum]);
        for sample in samples.filter(|&sample| seen.insert(sample)) {
            let subject = subjects.entry(&sample.subject).or_insert_with(|| SubjectSamples {
                id: sample.subject.clone(),
                ..SubjectSamples::default()
            });
            subject.references[spectrum]
                .extend(features.reference(sample).map(|reference| reference.1.clone()));
            subject.probes[spectrum].extend(features.probe_embedding(sample).cloned());
        }
    }
    subjects.into_values().collect()
}
