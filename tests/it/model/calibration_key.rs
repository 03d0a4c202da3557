//! Which bundles a calibration is valid for.

use std::fs;

use nirmatch::decision::Calibration;
use nirmatch::model::Bundle;
use nirmatch::model::download::{SFACE_FILE, YUNET_FILE};
use nirmatch::model::graph::Graph;
use nirmatch::model_loader::load_score_model;
use nirmatch::types::template::Metric;
use serde_json::json;
use tempfile::TempDir;

use crate::support::eval_cli::{COMPLETE_SUBJECTS, run_and_get_stdout, write_image_list};
use crate::support::server::Server;
use crate::support::{fixtures, graphs};

#[tokio::test]
async fn calibration_is_tied_to_detector_and_spec() {
    let temp_dir = TempDir::new().unwrap();
    let (directory, sface) = (temp_dir.path(), fixtures::read_builtin_model(SFACE_FILE));
    write_image_list(directory.join("all.txt"), &COMPLETE_SUBJECTS, 1..2);
    run_and_get_stdout(directory, "calibrate --visible all.txt --out site.json");
    let version_2 = fs::read_to_string(directory.join("site.json")).unwrap();
    let version_1 = include_str!("../../fixtures/v1/bundle/calibration.json");

    let builtin = Bundle::open(fixtures::models_dir()).unwrap();
    let detector = Graph::from_onnx(&fixtures::read_builtin_model(YUNET_FILE)).unwrap().to_onnx();
    let other_detector =
        graphs::create_bundle(directory, &detector, &sface, None, Metric::Cosine).unwrap();
    let (spec_directory, spec) = (directory.join("spec"), json!({ "tone_mapping": "none" }));
    let other_spec = fixtures::write_bundle_with_spec(&spec_directory, &sface, spec).unwrap();
    let get_error = |bundle, json| load_score_model(bundle, json).unwrap_err().to_string();

    assert!(load_score_model(&builtin, Some(&version_2)).is_ok());
    let message = get_error(&other_detector, Some(&version_2));
    assert!(message.contains(YUNET_FILE.sha256), "{message}");
    assert!(message.contains(&other_detector.detector_digest()), "{message}");
    assert!(load_score_model(&other_detector, Some(version_1)).is_ok());
    for json in [version_2.as_str(), version_1] {
        let message = get_error(&other_spec, Some(json));
        assert!(message.contains(r#""tone_mapping":"none""#), "{message}");
    }
    let log =
        Server::builder().env("NIRMATCH_MODELS", &spec_directory).expect_startup_failure().await;
    assert!(log.contains("recognizer spec") && log.contains("nirmatch calibrate"), "{log}");

    run_and_get_stdout(
        directory,
        "calibrate --models spec --visible all.txt --nir all.txt --out new.json",
    );
    let refitted = fs::read_to_string(directory.join("new.json")).unwrap();
    assert!(load_score_model(&other_spec, Some(&refitted)).is_ok());
    assert!(load_score_model(&builtin, Some(&refitted)).is_err());
}

#[test]
fn version_2_requires_detector_digest() {
    let calibration = Calibration { version: 2, detector_digest: None, ..Calibration::builtin() };
    let error = Calibration::parse(&serde_json::to_string(&calibration).unwrap()).unwrap_err();
    assert!(error.to_string().contains("requires `detector`"), "{error}");
}
