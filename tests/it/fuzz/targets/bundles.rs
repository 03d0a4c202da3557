//! Fuzz target for each bundle file except the networks, from `Bundle::open` to a decision.

use std::fs;

use nirmatch::decision::{
    CohortStatistics, InMemoryReferences, Matcher, Probe, RiskTargets, ScoreDistribution,
};
use nirmatch::ensemble::{Ensemble, LocalDescriptors, Subspace, pack_template};
use nirmatch::model::download::sha256_hex;
use nirmatch::model::{
    Bundle, EnsembleFiles, Manifest, Precision, PreparedModels, measure_activation_ranges,
};
use nirmatch::model_loader::load_score_model;
use nirmatch::types::matcher_kind::MatcherKind;
use nirmatch::types::spectrum::Spectrum;
use nirmatch::types::template::{Metric, Template};
use nirmatch::vision::{EYE_ALIGNED_SIZE, PixelBuffer};
use tempfile::TempDir;

use super::FuzzTarget;
use super::graphs::{build_placeholder_network, generate_crops};
use crate::support::pipeline::{
    build_calibration_json, build_ensemble_calibration, build_nir_observation, generate_noise,
};
use crate::support::{fixtures, graphs};

const BUNDLE_FILES: [&str; 6] = [
    Manifest::FILE_NAME,
    "vis.ranges",
    "calibration.json",
    "ensemble.json",
    "ensemble.bin",
    "cohort.bin",
];
const OUTSIDE_CONTENT: &[u8] = b"outside the bundle";
const ENSEMBLE_SHAPE: [usize; 2] = [2, 3];

/// The input replaces one bundle file. The bundle must never load a file outside its directory.
pub fn build_bundle_target() -> FuzzTarget {
    let runtime = fixtures::build_provisioner().load_runtime(&mut |_| {}).unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let faces = [(); 4].map(|()| {
        let pixels = (0..EYE_ALIGNED_SIZE[0] * EYE_ALIGNED_SIZE[1]).map(|_| rng.u8(..)).collect();
        LocalDescriptors::from_aligned_face(&PixelBuffer::new(
            EYE_ALIGNED_SIZE[0],
            EYE_ALIGNED_SIZE[1],
            pixels,
        ))
    });

    let (parent, onnx) = (TempDir::new().unwrap(), graphs::build_tiny_network().to_onnx());
    let ranges = measure_activation_ranges(&runtime, &onnx, generate_crops()).unwrap().to_bytes();
    let directory = parent.path().join("bundle");
    fs::create_dir(&directory).unwrap();
    let base_bundle = graphs::create_bundle(
        &directory,
        &build_placeholder_network(),
        &onnx,
        Some(&ranges),
        Metric::Cosine,
    );
    let mut bundle = base_bundle.unwrap();
    bundle.set_calibration_json(build_calibration_json(&bundle));
    for (name, content) in bundle.with_ensemble(build_minimal_ensemble(&faces[0])).to_files() {
        fs::write(directory.join(name), content).unwrap();
    }
    // Symlink names differ from the manifest's by one character, so small mutations reach them.
    for name in ["vis.onnx", "detector.onnx", "calibration.json", "cohort.bin"] {
        let outside = parent.path().join(name);
        fs::write(&outside, OUTSIDE_CONTENT).unwrap();
        std::os::unix::fs::symlink(&outside, directory.join(&name[1..])).unwrap();
    }

    let seed_inputs = BUNDLE_FILES.map(|name| fs::read(directory.join(name)).unwrap());
    FuzzTarget::with_cases(seed_inputs.to_vec(), move |case, content| {
        let directory = parent.path().join("bundle");
        fs::write(directory.join(BUNDLE_FILES[case]), content).unwrap();
        let opened = Bundle::open(&directory);
        fs::write(directory.join(BUNDLE_FILES[case]), &seed_inputs[case]).unwrap();
        let Ok(bundle) = opened else { return false };
        assert!(
            bundle.to_files().iter().all(|(_, file_content)| **file_content != *OUTSIDE_CONTENT)
        );
        match BUNDLE_FILES[case] {
            "vis.ranges" => PreparedModels::prepare(&runtime, &bundle, Precision::Int8).is_ok(),
            _ => [MatcherKind::Fused, MatcherKind::Nnsr]
                .map(|matcher_kind| run_decisions(bundle.clone(), matcher_kind, &faces))
                .contains(&Some(())),
        }
    })
}

/// Builds a minimal ensemble whose only background template is that of `face`.
fn build_minimal_ensemble(face: &LocalDescriptors) -> EnsembleFiles {
    let mut rng = fastrand::Rng::with_seed(2);
    let build_subspace = |descriptor| {
        let length = LocalDescriptors::count_values(&[descriptor]);
        let values = generate_noise(&mut rng, (1 + ENSEMBLE_SHAPE[1]) * length);
        let (mean, directions) = values.split_at(length);
        Subspace::new(vec![descriptor], mean, directions.chunks(length))
    };
    let ensemble = Ensemble::new((0..ENSEMBLE_SHAPE[0] as u32).map(build_subspace).collect());
    let distribution = ScoreDistribution { mean: 0.0, std_dev: 0.1 };
    let mut calibration =
        build_ensemble_calibration(&sha256_hex(&ensemble.to_bytes()), distribution);
    (calibration.shape, calibration.calibration.source) = (ENSEMBLE_SHAPE, String::new());
    let calibration_json = serde_json::to_string(&calibration).unwrap();
    EnsembleFiles::new(
        ensemble.to_bytes(),
        pack_template(&ensemble.compute_template(face)),
        calibration_json,
        0.5,
    )
}

/// Enrolls all `faces`, and probes with the first two.
fn run_decisions(
    bundle: Bundle,
    matcher_kind: MatcherKind,
    faces: &[LocalDescriptors; 4],
) -> Option<()> {
    let bundle = bundle.with_matcher(Some(matcher_kind)).ok()?;
    let ensemble = Ensemble::from_bytes(bundle.ensemble()?.projections().clone()).ok()?;
    let mut rng = fastrand::Rng::with_seed(3);
    let templates = faces.each_ref().map(|face| match matcher_kind {
        MatcherKind::Nnsr => ensemble.compute_template(face),
        _ => Template::new_normalized(generate_noise(&mut rng, 8))
            .with_auxiliary_template(ensemble.compute_template(face)),
    });
    let model = load_score_model(&bundle, None).ok()?;
    assert!(model.calibration.tail.z_score_at(*RiskTargets::RANGE.start()) > 0.0);

    let build_subject =
        |id: usize| (id.to_string(), vec![(Spectrum::Visible, templates[id].clone())]);
    let references = InMemoryReferences((0..faces.len()).map(build_subject).collect());
    let matcher = Matcher::new(&model, &CohortStatistics::from_references(&references, &model));
    let frames = [0, 1].map(|index| build_nir_observation(templates[index].clone()));
    matcher.identify(&references, &Probe::new(&frames), RiskTargets::default(), 3).unwrap();
    matcher.verify_in_gallery(&references, "2", &Probe::new(&frames[..1]), 1e-4).unwrap();
    matcher.check_reference_consistency(&references.0["0"], &references.0["1"]);
    Some(())
}
