//! Inference with the feature ensemble. `train/ensemble.rs` tests its training.

mod fusion;
mod reference_implementations;
mod serving;

use std::fs;
use std::path::Path;

use nirmatch::decision::ScoreDistribution;
use nirmatch::ensemble::{Ensemble, LocalDescriptors, Subspace, pack_template};
use nirmatch::model::download::sha256_hex;
use nirmatch::model::{Bundle, EnsembleFiles};
use nirmatch::vision::{Crop, InputImage, align_by_eyes};

use crate::support::pipeline::{
    ENSEMBLE_SHAPE, build_ensemble_calibration, build_pipeline, generate_noise,
};
use crate::support::{eval_cli, fixtures};

/// Writes to `directory` the built-in networks plus an ensemble of random projections centered on
/// the mean face, which separate the test faces without training.
fn write_ensemble_bundle(directory: &Path, weight: f64) {
    let builtin = Bundle::open(fixtures::models_dir()).unwrap();
    let mut extractor = build_pipeline(&builtin).create_extractor().unwrap();
    let faces = eval_cli::COMPLETE_SUBJECTS.map(|subject| {
        let image =
            InputImage::from_encoded(fs::read(eval_cli::get_orl_path(subject, 10)).unwrap());
        let encoded_crop = extractor.extract_reference(&image).unwrap().ok()?.crop;
        let crop = Crop::decode(&encoded_crop).unwrap().0;
        Some(LocalDescriptors::from_aligned_face(&align_by_eyes(&crop.pixels, &crop.landmarks)))
    });
    let faces: Vec<_> = faces.into_iter().flatten().collect();

    let mut rng = fastrand::Rng::with_seed(1);
    let build_subspace = |_| {
        let descriptors = rng.choose_multiple(LocalDescriptors::ALL, 30);
        let length = LocalDescriptors::count_values(&descriptors);
        let (mut mean, mut values) = (vec![0.0; length], vec![0.0; length]);
        for face in &faces {
            face.gather_values(&descriptors, &mut values);
            let contributions = values.iter().map(|value| value / faces.len() as f32);
            mean.iter_mut().zip(contributions).for_each(|(sum, contribution)| *sum += contribution);
        }
        let directions = generate_noise(&mut rng, ENSEMBLE_SHAPE[1] * length);
        Subspace::new(descriptors, &mean, directions.chunks(length))
    };
    let ensemble = Ensemble::new((0..ENSEMBLE_SHAPE[0]).map(build_subspace).collect());
    let background_templates =
        faces[..4].iter().flat_map(|face| pack_template(&ensemble.compute_template(face)));
    let distribution = ScoreDistribution { mean: 0.0, std_dev: 0.14 };
    let calibration_json = serde_json::to_string(&build_ensemble_calibration(
        &sha256_hex(&ensemble.to_bytes()),
        distribution,
    ))
    .unwrap();
    let files = EnsembleFiles::new(
        ensemble.to_bytes(),
        background_templates.collect(),
        calibration_json,
        weight,
    );
    for (name, content) in builtin.with_ensemble(files).to_files() {
        fs::write(directory.join(name), content).unwrap();
    }
}
