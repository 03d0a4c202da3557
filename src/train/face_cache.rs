//! Detects the faces of a dataset once and caches their crops on disk.

use burn::tensor::Tensor;
use rayon::prelude::*;

use super::cache::CacheKey;
use super::network::{TrainableNetwork, into_values};
use super::{DatasetSplit, Error, Trainer};
use crate::dataset::read_image_file;
use crate::eval::samples::Sample;
use crate::model::Network;
use crate::types::spectrum::Spectrum;
use crate::types::template::l2_norm;
use crate::util::parallel;
use crate::util::statistics::median;
use crate::vision::{
    self, Crop, DecodeMemoryBudget, DetectionMode, DetectionResult, InputImage, PixelBuffer,
};

/// Faces per spectrum used to measure activation ranges and embedding norms.
pub(super) const MAX_MEASURED_FACES: usize = 150;
const MAX_LOGGED_PATHS: usize = 5;

/// An image with a detected face.
#[derive(Clone, Copy)]
pub(super) struct CachedFace<'a> {
    pub subject: &'a str,
    /// The declared spectrum.
    pub spectrum: Spectrum,
    pub sample: &'a Sample,
    pub key: CacheKey,
}

impl Trainer<'_> {
    /// Returns the faces of the `samples` that have one, and fails if there are none.
    pub(super) fn detect_faces<'s>(
        &self,
        samples: &'s [Sample],
        spectrum: Spectrum,
    ) -> Result<Vec<CachedFace<'s>>, Error> {
        let (pipeline, progress) = (self.base.build_pipeline()?, &self.base.progress);
        let budget = DecodeMemoryBudget::new(self.base.options.decode_memory_bytes);
        tracing::info!("detecting faces in {} {spectrum} images", samples.len());
        progress.reset();
        progress.set_length(samples.len() as u64);
        let open_detector = || Ok::<_, Error>(pipeline.models().open_sessions()?.detector);
        let detector_digest = self.base.bundle.detector_digest();
        let keys = parallel::try_map(
            samples,
            self.base.worker_count,
            open_detector,
            |detector, sample| {
                progress.inc(1);
                let Some(image) = read_image(sample) else {
                    return Ok(None);
                };
                let key =
                    CacheKey::new("face", (&detector_digest, image.compute_digest(), spectrum));
                let crop = self.cache.get_or_compute(key, || {
                    Ok(detect_and_crop(detector, &budget, &image, spectrum)?)
                })?;
                Ok((!crop.is_empty()).then_some(key))
            },
        );
        progress.finish_and_clear();

        let (mut faces, mut skipped) = (Vec::new(), Vec::new());
        for (sample, key) in samples.iter().zip(keys?) {
            match key {
                Some(key) => {
                    faces.push(CachedFace { subject: &sample.subject, spectrum, sample, key })
                }
                None => skipped.push(&sample.path),
            }
        }
        if !skipped.is_empty() {
            let (count, examples) =
                (skipped.len(), &skipped[..skipped.len().min(MAX_LOGGED_PATHS)]);
            tracing::warn!(
                "skipped {count} images that are unreadable or have no face, such as {examples:?}"
            );
        }
        if faces.is_empty() {
            let message = format!("no face was detected in any {spectrum} training image");
            return Err(Error::Data(message));
        }
        Ok(faces)
    }

    /// Returns a key that identifies the base networks, the seed and `split`.
    pub(super) fn compute_experiment_key(&self, split: &DatasetSplit) -> CacheKey {
        // File names determine which images count as the same capture.
        let compute_image_key = |sample: &Sample| {
            let content = read_image(sample).map(|image| image.compute_digest());
            CacheKey::new("image", (&sample.subject, sample.path.file_name(), content))
        };
        let images = [&split.training, &split.held_out].map(|subset| {
            Spectrum::ALL.map(|spectrum| {
                subset[spectrum].par_iter().map(compute_image_key).collect::<Vec<_>>()
            })
        });
        let base = (self.compute_base_key(), self.base.bundle.detector_digest());
        CacheKey::new("setting", (images, split.protocol.has_paired_filenames, base, self.seed))
    }

    /// Reads a crop in the format that enrollment stores.
    pub(super) fn read_encoded_crop(&self, face: &CachedFace) -> Result<Vec<u8>, Error> {
        self.cache.get(face.key)?.ok_or_else(|| self.cache.corrupt_entry_error(face.key))
    }

    pub(super) fn read_crop(&self, face: &CachedFace) -> Result<Crop, Error> {
        Ok(Crop::decode(&self.read_encoded_crop(face)?)?.0)
    }

    /// Returns the network input for `face`, as the server or `eval --paper` prepares it.
    pub(super) fn preprocess_face(&self, face: &CachedFace) -> Result<PixelBuffer, Error> {
        let spec = self.base.options.resolve_spec(self.base.bundle);
        Ok(self.read_crop(face)?.preprocess_face(&spec, face.spectrum))
    }

    /// Computes the median embedding norm on a subsample of `faces`.
    pub(super) fn compute_median_norm(
        &self,
        network: &TrainableNetwork,
        trainable_weights: &[Tensor<4>],
        faces: &[CachedFace],
    ) -> Result<f32, Error> {
        let sample: Vec<_> = subsample_by_stride(faces, MAX_MEASURED_FACES).collect();
        let compute_norm = |face| {
            Ok(l2_norm(&into_values(network.compute_features(
                network.build_input(&[self.preprocess_face(face)?]),
                trainable_weights,
            ))))
        };
        let norms: Result<Vec<_>, Error> = sample.into_par_iter().map(compute_norm).collect();
        let median_norm = median(norms?).filter(|median_norm| median_norm.is_normal());
        median_norm.ok_or(Error::Diverged)
    }
}

/// Returns a key that identifies `faces` and their labels.
pub(super) fn compute_dataset_key<'f>(
    faces: impl IntoIterator<Item = &'f CachedFace<'f>>,
) -> CacheKey {
    let listed = faces.into_iter().map(|face| (face.subject, face.key));
    CacheKey::new("faces", listed.collect::<Vec<_>>())
}

/// Takes every `n`th item, for the smallest `n` that yields at most `count` items.
pub(super) fn subsample_by_stride<T>(items: &[T], count: usize) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(count).max(1))
}

fn read_image(sample: &Sample) -> Option<InputImage> {
    let file = read_image_file(&sample.path).ok()?;
    Some(InputImage::from_encoded(file))
}

/// Returns the encoded crop of the primary face, or an empty vector if there is none.
fn detect_and_crop(
    detector: &mut Network,
    budget: &DecodeMemoryBudget,
    image: &InputImage,
    spectrum: Spectrum,
) -> Result<Vec<u8>, vision::Error> {
    let mode = match spectrum {
        Spectrum::Visible => DetectionMode::Enrollment,
        Spectrum::Nir => DetectionMode::Primary,
    };
    let detection = match DetectionResult::detect_faces(detector, budget, image, mode) {
        Err(vision::Error::Image(_)) => return Ok(Vec::new()),
        detection => detection?,
    };
    let crop = detection.faces.first().and_then(|face| Crop::from_face(&detection.pixels, face));
    Ok(crop.map_or_else(Vec::new, |crop| crop.encode(spectrum)))
}
