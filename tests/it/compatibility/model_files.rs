//! The space id, and the version 1 crop, bundle, ranges and calibration formats.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::RELEASED_SPACE_ID;
use super::harness::installation::Installation;
use super::harness::json::assert_json_includes;
use super::harness::resources::{extract_archive, fetch_models, get_fixture_path, read_face};

/// The version, the spectrum and ten `f32` landmark coordinates precede the JPEG data.
const CROP_HEADER_BYTES: usize = 42;

#[test]
fn stored_crops_give_the_released_templates() {
    let mut installation = install_gallery_of_other_space();
    installation.set_variable("NIRMATCH_PRECISION", "float");
    let _server = installation.start_server();
    assert_eq!(installation.run_json("info", 0)["space"], RELEASED_SPACE_ID);
    assert_templates_are_similar(&installation, 0.9999);

    let stored_crop = fs::read(installation.get_path("crop.bin")).unwrap();
    let (header, jpeg) = stored_crop.split_at(CROP_HEADER_BYTES);
    let coordinates = header[2..].as_chunks().0.iter().copied();
    let coordinates: Vec<_> = coordinates.map(f32::from_le_bytes).collect();
    let landmarks = coordinates.as_chunks().0.iter();
    let landmarks: Vec<_> = landmarks.map(|[x, y]| json!({ "x": x, "y": y })).collect();
    let expected = json!({ "jpeg": BASE64_STANDARD.encode(jpeg), "landmarks": landmarks });
    let export = installation.run_json("subjects export pattern", 0);
    assert_json_includes(&export["photos"][0]["crop"], &expected, "crop");
}

#[test]
fn bundle_loads_with_its_ranges() {
    let mut installation = install_gallery_of_other_space();
    install_bundle(&mut installation);
    let _server = installation.start_server();
    let expected = json!({
        "model": "compatibility-v1",
        "space": RELEASED_SPACE_ID,
        "precision": "int8",
        "matcher": "networks",
        "calibration": "synthetic values",
    });
    assert_json_includes(&installation.run_json("info", 0), &expected, "info");
    // 8-bit inference stays near the floating-point result only if the ranges are read correctly.
    assert_templates_are_similar(&installation, 0.98);
}

#[test]
fn calibration_gives_the_released_thresholds() {
    let mut installation = Installation::new();
    let calibration_path = get_fixture_path("bundle/calibration.json");
    installation.set_variable("NIRMATCH_CALIBRATION", calibration_path);
    let _server = installation.start_server();
    for (subject_index, spectrum) in ["visible", "nir"].into_iter().enumerate() {
        installation.write_file(format!("{spectrum}.pgm"), read_face(subject_index, 0));
        installation.run(&format!("collections create {spectrum}"), 0);
        let flags = format!("--collection {spectrum} --spectrum {spectrum}");
        installation.run(&format!("enroll --id ada {spectrum}.pgm {flags}"), 0);
    }
    for (probe_spectrum, reference_spectrum, released_threshold) in [
        ("visible", "visible", 0.5139),
        ("visible", "nir", 0.508),
        ("nir", "visible", 0.5649),
        ("nir", "nir", 0.6169),
    ] {
        let flags = format!("--collection {reference_spectrum} --spectrum {probe_spectrum}");
        let arguments = format!("verify ada {reference_spectrum}.pgm {flags}");
        let threshold = installation.run_json(&arguments, 0)["threshold"].as_f64().unwrap();
        assert!(
            (threshold - released_threshold).abs() < 1e-3,
            "{arguments}: threshold is {threshold}, expected {released_threshold}"
        );
    }
}

/// The gallery has no templates in the released space, so the server embeds its two crops.
fn install_gallery_of_other_space() -> Installation {
    let directory = extract_archive(&get_fixture_path("galleries.tar.gz"));
    let data_directory = directory.path().join("data");
    fs::rename(directory.path().join("other-space"), data_directory).unwrap();
    Installation::from_directory(directory)
}

/// Completes the fixture bundle with the built-in networks and selects it.
fn install_bundle(installation: &mut Installation) {
    let copy_file = |source_path, name| {
        installation.write_file(format!("bundle/{name}"), fs::read(source_path).unwrap());
    };
    for name in ["bundle.json", "calibration.json", "vis.ranges"] {
        copy_file(get_fixture_path("bundle").join(name), name);
    }
    for (builtin_name, name) in [
        ("face_detection_yunet_2023mar_int8bq.onnx", "detector.onnx"),
        ("face_recognition_sface_2021dec_int8bq.onnx", "vis.onnx"),
    ] {
        copy_file(fetch_models().join(builtin_name), name);
    }
    installation.set_variable("NIRMATCH_MODELS", "bundle");
}

/// Compares the new templates with those that the release computed in floating point.
fn assert_templates_are_similar(installation: &Installation, min_cosine: f64) {
    let released_export = installation.read_json("other-space-export.json");
    let export = installation.run_json("subjects export pattern", 0);
    for photo_index in 0..2 {
        let expected = get_template_values(&released_export["photos"][photo_index]);
        let actual = get_template_values(&export["photos"][photo_index]);
        assert_eq!(actual.len(), expected.len());
        // Both templates have unit length.
        let cosine: f64 = actual.iter().zip(expected).map(|(a, b)| a * b).sum();
        assert!(
            (min_cosine..1.0001).contains(&cosine),
            "photo {photo_index}: cosine is {cosine}, expected at least {min_cosine}"
        );
    }
}

fn get_template_values(photo: &Value) -> Vec<f64> {
    let mut templates = photo["templates"].as_array().unwrap().iter();
    let template = templates.find(|template| template["space"] == RELEASED_SPACE_ID);
    serde_json::from_value(template.unwrap()["values"].clone()).unwrap()
}
