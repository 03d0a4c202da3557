//! The list of presets, and the networks that are built from EdgeFace's checkpoints.

use std::collections::BTreeMap;
use std::fs;

use nirmatch::model::download::YUNET_FILE;
use nirmatch::model::registry::PRESETS;
use nirmatch::model::{Bundle, Precision, PreparedModels};
use nirmatch::types::template::Template;
use nirmatch::vision::PixelBuffer;
use tempfile::TempDir;

use crate::support::cli::{CliRunner, assert_contains_all};
use crate::support::fixtures::{build_provisioner, get_preset_directory, read_builtin_model};

#[test]
fn models_command_lists_presets_with_licenses() {
    let cli = CliRunner::new("unused".into());
    assert_contains_all(cli.run("models", 0), &["sface", "Apache-2.0", "CC-BY-NC-SA-4.0"]);
    let listing = cli.run_json("models", 0);
    let presets = listing["presets"].as_array().unwrap().iter();
    let flags = presets.map(|preset| {
        let get_flag = |key: &str| preset[key].as_bool().unwrap();
        (preset["name"].as_str().unwrap(), get_flag("default"), get_flag("commercial_use"))
    });
    let expected =
        [("sface", true, true), ("edgeface-s", false, false), ("edgeface-base", false, false)];
    assert_eq!(flags.collect::<Vec<_>>(), expected);
}

#[test]
fn checkpoint_with_other_hash_is_not_parsed() {
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join(YUNET_FILE.name), read_builtin_model(YUNET_FILE)).unwrap();
    fs::write(directory.path().join(PRESETS[1].recognizer.name), "not a pickle").unwrap();
    let message = Bundle::open(&directory).unwrap_err().to_string();
    assert_contains_all(message, &["edgeface_s_gamma_05.pt is not the published file", "SHA-256"]);
}

/// The input of `scripts/edgeface_reference.py`.
fn generate_test_pattern() -> PixelBuffer {
    let samples = (0..112 * 112 * 3).map(|index: usize| {
        let (y, x, channel) = (index / 336, index / 3 % 112, index % 3);
        ((x * x / 37 + y * (channel + 2) + x * y / 29) % 256) as u8
    });
    PixelBuffer::new(112, 112, samples.collect())
}

#[test]
#[ignore = "needs ../shared"]
fn edgeface_agrees_with_timm() {
    let expected: BTreeMap<String, Vec<f32>> =
        serde_json::from_str(include_str!("../../fixtures/edgeface_reference.json")).unwrap();
    assert_eq!(expected.len(), 2);
    let runtime = build_provisioner().load_runtime(&mut |_| {}).unwrap();
    for (preset, expected) in expected {
        let bundle = Bundle::open(get_preset_directory(&preset)).unwrap();
        let mut input = Vec::new();
        generate_test_pattern().append_recognizer_input(&mut input, bundle.spec().input);
        let expected = Template::new_normalized(expected);
        for (models, min_cosine) in [
            (PreparedModels::prepare(&runtime, &bundle, Precision::Float), 0.9999),
            (PreparedModels::prepare(&runtime, &bundle, Precision::Int8), 0.97),
            (PreparedModels::prepare_batched(&runtime, &bundle), 0.9999),
        ] {
            let mut sessions = models.unwrap().open_sessions().unwrap();
            let outputs = sessions.vis.run(&input.repeat(2), [2, 3, 112, 112]).unwrap();
            let actual = Template::new_normalized(outputs.first()[512..].into());
            let cosine = actual.compute_score(&expected);
            assert!(cosine >= min_cosine, "{preset}: cosine {cosine}, expected {min_cosine}");
        }
    }
}
