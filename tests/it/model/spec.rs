//! The recognizer spec: its manifest format, and its effect on templates and on quality checks.

use nirmatch::embed::{ExtractionOptions, ExtractionPipeline};
use nirmatch::model::download::SFACE_FILE;
use nirmatch::model::graph::Graph;
use nirmatch::model::{Bundle, Manifest, Precision};
use nirmatch::pb;
use nirmatch::types::face::QualityFailure;
use nirmatch::types::recognizer_spec::InputNormalization;
use nirmatch::types::spectrum::BySpectrum;
use nirmatch::vision::{DetectionMode, InputImage};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::inference::load_runtime;
use crate::support::fixtures::{self, write_bundle_with_spec};
use crate::support::pipeline::{build_calibration_json, build_pipeline};
use crate::support::requests::{
    build_verify_request, enroll_subject, identify_subject_id, load_face,
};
use crate::support::server::Server;

fn open_sface_with_spec(spec: Value) -> Result<Bundle, nirmatch::model::Error> {
    let directory = TempDir::new().unwrap();
    write_bundle_with_spec(directory.path(), &fixtures::read_builtin_model(SFACE_FILE), spec)
}

#[test]
fn bundle_is_written_in_lowest_manifest_version() {
    for (spec, expected_version) in [(json!({}), 1), (json!({ "alignment_scale": 1.1 }), 2)] {
        let (bundle, directory) = (open_sface_with_spec(spec).unwrap(), TempDir::new().unwrap());
        for (name, content) in bundle.to_files() {
            std::fs::write(directory.path().join(name), content).unwrap();
        }
        assert_eq!(Bundle::open(directory.path()).unwrap().spec(), bundle.spec());
        let json = std::fs::read(directory.path().join(Manifest::FILE_NAME)).unwrap();
        let manifest: Manifest = serde_json::from_slice(&json).unwrap();
        assert_eq!(manifest.version, expected_version);

        fixtures::write_manifest(directory.path(), &Manifest { version: 1, ..manifest });
        assert_eq!(Bundle::open(directory.path()).is_ok(), expected_version == 1);
    }
}

#[test]
fn invalid_spec_is_rejected() {
    for (spec, expected) in [
        (json!({ "alignment_scale": 1.2 }), "alignment_scale must be from 0.8 to 1.13, got 1.2"),
        (json!({ "input": { "mean": 5, "std_dev": 0 } }), "got 5 and 0"),
        (json!({ "augmentations": [] }), "non-empty and distinct"),
        (json!({ "augmentations": ["red", "color", "red"] }), "non-empty and distinct"),
        (json!({ "min_relative_norm": { "enrollment": 0.8, "probe": -1 } }), "probe must be"),
        (json!({ "input_size": 160 }), "unknown field `input_size`"),
    ] {
        let message = open_sface_with_spec(spec).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn preprocessing_changes_templates_but_not_analysis() {
    let image = InputImage::from_encoded(load_face(1, 0).data);
    let extract_features = |spec: &Value| {
        let pipeline = build_pipeline(&open_sface_with_spec(spec.clone()).unwrap());
        let mut extractor = pipeline.create_extractor().unwrap();
        let reference = extractor.extract_reference(&image).unwrap().unwrap();
        let mut frame = extractor.extract_probe(&image, DetectionMode::Primary).unwrap();
        (pipeline.space().id.clone(), reference, frame.observations.remove(0))
    };
    let (default_id, default_reference, default_probe) = extract_features(&json!({}));
    let mut space_ids = vec![default_id];
    for (spec, changes_probe) in [
        (json!({ "input": { "bgr": true, "mean": 0, "std_dev": 1 } }), true),
        (json!({ "input": { "mean": 10, "std_dev": 1 } }), true),
        (json!({ "alignment_scale": 0.95 }), true),
        (json!({ "tone_mapping": "brighten" }), true),
        (json!({ "tone_mapping": "none" }), true),
        (json!({ "augmentations": ["color", "color_mirrored"] }), false),
    ] {
        let (space_id, reference, probe) = extract_features(&spec);
        assert!(!space_ids.contains(&space_id), "{spec}");
        space_ids.push(space_id);
        assert_ne!(reference.template, default_reference.template, "{spec}");
        assert!(reference.crop == default_reference.crop, "{spec}");
        assert_eq!(probe.brightness, default_probe.brightness, "{spec}");
        let default_template = &default_probe.embedding.as_ref().unwrap().template;
        assert_eq!(probe.embedding.unwrap().template != *default_template, changes_probe, "{spec}");
    }
}

#[test]
fn norm_thresholds_gate_faces_without_changing_space() {
    let image = InputImage::from_encoded(load_face(1, 0).data);
    let default_pipeline = build_pipeline(&open_sface_with_spec(json!({})).unwrap());
    for (enrollment, probe) in [(0.0, 0.5), (0.5, 0.0)] {
        let spec = json!({ "min_relative_norm": { "enrollment": enrollment, "probe": probe } });
        let options = ExtractionOptions {
            precision: Precision::Float,
            decode_memory_bytes: 1 << 28,
            // About 8 times SFace's median, so that only a threshold of 0 passes.
            median_embedding_norm: Some(BySpectrum::from_fn(|_| 100.0)),
            paper_mode: false,
        };
        let bundle = open_sface_with_spec(spec).unwrap();
        let pipeline = ExtractionPipeline::new(&load_runtime(), &bundle, options).unwrap();
        assert_eq!(pipeline.space(), default_pipeline.space());
        let mut extractor = pipeline.create_extractor().unwrap();
        let rejection = extractor.extract_reference(&image).unwrap().err();
        let mut frame = extractor.extract_probe(&image, DetectionMode::Primary).unwrap();
        assert_eq!(
            [
                rejection.map(|rejection| rejection.failure),
                frame.observations.remove(0).embedding.err()
            ],
            [enrollment, probe]
                .map(|threshold| (threshold > 0.0).then_some(QualityFailure::Indistinct))
        );
    }
}

#[tokio::test]
async fn server_applies_spec() {
    let sface = fixtures::read_builtin_model(SFACE_FILE);
    // This variant of SFace takes BGR from -1 to 1, and converts it back to RGB from 0 to 255.
    let mut graph = Graph::from_onnx(&sface).unwrap();
    graph
        .normalize_input(InputNormalization { is_bgr: true, mean: -1.0, std_dev: 1.0 / 127.5 })
        .unwrap();
    let spec = json!({ "alignment_scale": 1.1, "augmentations": ["color", "color_mirrored"] });
    let mut normalized_spec = spec.clone();
    normalized_spec["input"] = json!({ "bgr": true, "mean": 127.5, "std_dev": 127.5 });

    let mut scores = Vec::new();
    for (recognizer, spec) in
        [(&sface, json!({})), (&sface, spec), (&graph.to_onnx(), normalized_spec)]
    {
        let directory = TempDir::new().unwrap();
        let bundle = write_bundle_with_spec(directory.path(), recognizer, spec).unwrap();
        let calibration_file = directory.path().join("site.json");
        std::fs::write(&calibration_file, build_calibration_json(&bundle)).unwrap();
        let builder = Server::builder().env("NIRMATCH_MODELS", directory.path());
        let server = builder.env("NIRMATCH_CALIBRATION", calibration_file).start().await;
        let mut client = server.client();
        enroll_subject(&mut client, "ada", [load_face(10, 0)]).await;
        assert_eq!(identify_subject_id(&mut client, load_face(13, 0)).await, None);
        let response = client.verify(build_verify_request("ada", load_face(10, 1))).await;
        let response = response.unwrap().into_inner();
        assert_eq!(response.decision(), pb::Decision::Match);
        scores.push(response.score);
    }
    assert!((scores[0] - scores[1]).abs() > 1e-3, "{scores:?}");
    assert!((scores[1] - scores[2]).abs() < 1e-4, "{scores:?}");
}
