//! The last stage of every method: measures activation ranges for int8, fits a calibration, and
//! compares the result with the base on held-out subjects.

use super::face_cache::{MAX_MEASURED_FACES, subsample_by_stride};
use super::output_directory::to_pretty_json;
use super::report::{MethodDetails, TrainingReport};
use super::{DatasetSplit, Error, Trainer};
use crate::decision::ScoreModel;
use crate::decision::calibration::fit::MIN_SUBJECTS;
use crate::eval::samples::{self, Sample};
use crate::eval::{self, EvaluationOptions};
use crate::model::{self, Bundle};
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::vision::PixelBuffer;

/// A bundle with activation ranges and calibration, and its report.
pub struct TrainedBundle {
    pub bundle: Bundle,
    pub report: TrainingReport,
}

impl Trainer<'_> {
    /// Detects, before training starts, any problem with `split` that would make calibration fail.
    pub(super) fn validate_split(&self, split: &DatasetSplit) -> Result<(), Error> {
        let [training_count, held_out_count] = split.count_subjects();
        tracing::info!(
            "holding out {held_out_count} of {} subjects",
            training_count + held_out_count
        );
        let nir = [&split.held_out.nir[..], &split.training.nir].concat();
        let nir_subject_count = samples::group_by_subject(&split.held_out.nir).len();
        if !nir.is_empty() && nir_subject_count < MIN_SUBJECTS {
            return Err(Error::Data(format!(
                "{nir_subject_count} held-out subjects have NIR frames, and a calibration needs \
                 {MIN_SUBJECTS}; provide frames of more subjects"
            )));
        }
        Ok(eval::check_nir_spectrum(&self.base, &self.base.build_pipeline()?, &nir)?)
    }

    /// Completes `bundle` and compares it with the base, adding `distractors` to the gallery.
    pub(super) fn finalize_bundle(
        &self,
        mut bundle: Bundle,
        split: &DatasetSplit,
        distractors: Vec<Sample>,
        details: MethodDetails,
    ) -> Result<TrainedBundle, Error> {
        let range_images = BySpectrum::from_fn(|spectrum| match &split.training[spectrum][..] {
            [] => &split.held_out[spectrum][..],
            training => training,
        });
        self.measure_activation_ranges(&mut bundle, range_images)?;
        let calibration =
            (!split.held_out.nir.is_empty()).then(|| self.calibrate_bundle(&bundle, split));
        let calibration = calibration.transpose()?;
        if let Some(calibration) = &calibration {
            bundle.set_calibration_json(to_pretty_json(calibration));
        }

        tracing::info!("comparing with the base on held-out subjects");
        let options =
            EvaluationOptions { distractors, seed: self.seed, ..EvaluationOptions::default() };
        let model = calibration.map(|calibration| ScoreModel::new(calibration, bundle.matcher()));
        let mut extractor = self.build_extractor(&bundle, model.as_ref());
        // An uncalibrated base has no embedding norm gate, so disable it on both sides.
        extractor.options.median_embedding_norm.take_if(|_| self.base.score_model.is_none());
        let before = eval::evaluate_protocol(&self.base, &split.protocol, &options, None)?;
        let after = eval::evaluate_protocol(&extractor, &split.protocol, &options, None)?;
        let report =
            TrainingReport::new(details, split.count_subjects(), before, after, model.is_some());
        Ok(TrainedBundle { bundle, report })
    }

    /// Samples both spectra and all test-time augmentations, since either network may receive any.
    pub(super) fn measure_activation_ranges(
        &self,
        bundle: &mut Bundle,
        images: BySpectrum<&[Sample]>,
    ) -> Result<(), Error> {
        let spec = bundle.spec().clone();
        let mut inputs = Vec::new();
        for spectrum in Spectrum::ALL {
            let samples: Vec<_> =
                subsample_by_stride(images[spectrum], MAX_MEASURED_FACES).cloned().collect();
            let faces = (!samples.is_empty()).then(|| self.detect_faces(&samples, spectrum));
            for (index, face) in faces.transpose()?.iter().flatten().enumerate() {
                let crop = self.read_crop(face)?;
                inputs.push(crop.preprocess_face(&spec, spectrum));
                inputs.extend((spectrum == Spectrum::Visible).then(|| match index % 2 {
                    0 => crop.preprocess_face(&spec, spectrum).to_red_channel(),
                    _ => crop.preprocess_face(&spec, Spectrum::Nir),
                }));
            }
        }
        let planes = |face: &PixelBuffer| {
            let mut planes = Vec::new();
            face.append_recognizer_input(&mut planes, spec.input);
            planes
        };
        Ok(bundle.measure_missing_ranges(|onnx| {
            tracing::info!("measuring activation ranges for int8");
            model::measure_activation_ranges(self.base.runtime, onnx, inputs.iter().map(planes))
        })?)
    }
}
