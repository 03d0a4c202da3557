//! An extraction pipeline for tests, and synthetic calibrations and observations.

use nirmatch::decision::{Calibration, EnsembleCalibration, QuantileMap, ScoreDistribution};
use nirmatch::embed::{ExtractionOptions, ExtractionPipeline};
use nirmatch::model::{Bundle, Precision};
use nirmatch::model_loader::compute_calibration_key;
use nirmatch::types::face::Face;
use nirmatch::types::geometry::Rect;
use nirmatch::types::observation::{Embedding, FaceObservation};
use nirmatch::types::spectrum::{BySpectrum, Spectrum};
use nirmatch::types::template::Template;

use super::fixtures;

/// The subspace count and subspace dimension of test ensembles.
pub const ENSEMBLE_SHAPE: [usize; 2] = [12, 24];

/// Builds the default pipeline with the embedding norm check disabled.
pub fn build_pipeline(bundle: &Bundle) -> ExtractionPipeline {
    let options = ExtractionOptions {
        precision: Precision::Int8,
        decode_memory_bytes: 1 << 28,
        median_embedding_norm: None,
        paper_mode: false,
    };
    let runtime = fixtures::build_provisioner().load_runtime(&mut |_| {}).unwrap();
    ExtractionPipeline::new(&runtime, bundle, options).unwrap()
}

/// Serializes SFace's calibration with the key of `bundle`.
pub fn build_calibration_json(bundle: &Bundle) -> String {
    let calibration = Calibration { source: "test".into(), ..Calibration::builtin() };
    serde_json::to_string(&calibration.with_key(compute_calibration_key(bundle))).unwrap()
}

/// Builds a calibration whose impostor scores follow `distribution` for every spectrum pair, and
/// whose map from sparse coefficient to cosine is the identity.
pub fn build_ensemble_calibration(
    digest: &str,
    distribution: ScoreDistribution,
) -> EnsembleCalibration {
    let mut calibration = Calibration::builtin();
    calibration.network_digests = BySpectrum::from_fn(|_| digest.to_owned());
    calibration.median_embedding_norm = BySpectrum::from_fn(|_| 1.0);
    for probe_spectrum in Spectrum::ALL {
        for reference_spectrum in Spectrum::ALL {
            let pair = &mut calibration.impostors[probe_spectrum][reference_spectrum];
            (pair.scores, pair.reference_scores) = (distribution, distribution);
        }
    }
    EnsembleCalibration {
        version: Calibration::VERSION,
        shape: ENSEMBLE_SHAPE,
        calibration,
        quantile_map: QuantileMap::try_from(vec![[-1.0; 2], [1.0; 2]]).unwrap(),
        correlation: BySpectrum::from_fn(|_| BySpectrum::from_fn(|_| 0.2)),
    }
}

/// Generates `count` values distributed uniformly in [-0.5, 0.5).
pub fn generate_noise(rng: &mut fastrand::Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| rng.f32() - 0.5).collect()
}

/// Builds a near-infrared observation with `template`.
pub fn build_nir_observation(template: Template) -> FaceObservation {
    let face = Face {
        rect: Rect { center: [0.0; 2], size: [1.0; 2] },
        landmarks: [[0.0; 2]; 5],
        confidence: 1.0,
    };
    FaceObservation {
        is_spectrum_ambiguous: false,
        face,
        spectrum: Spectrum::Nir,
        brightness: 100.0,
        embedding: Ok(Embedding::from_ensemble_template(template)),
    }
}
