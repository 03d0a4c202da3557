//! Maliciously crafted bundles, crops and backups.

use std::fs;
use std::os::unix::fs::symlink;

use nirmatch::decision::{EnsembleCalibration, ScoreDistribution};
use nirmatch::ensemble::{Ensemble, LocalDescriptors, Subspace, pack_template};
use nirmatch::model::download::{SFACE_FILE, YUNET_FILE, sha256_hex};
use nirmatch::model::{Bundle, EnsembleFiles, Manifest};
use nirmatch::model_loader::load_score_model;
use nirmatch::types::spectrum::Spectrum;
use nirmatch::types::template::{Metric, Template};
use nirmatch::vision::{Crop, PixelBuffer};
use tempfile::TempDir;

use super::targets::{self, FuzzTarget};
use crate::support::{fixtures, graphs, pipeline};

#[test]
fn bundle_rejects_symlink_to_outside_file() {
    let [outside, builtin, linked, nested] = [(); 4].map(|()| TempDir::new().unwrap());
    for name in [YUNET_FILE.name, SFACE_FILE.name] {
        symlink(fixtures::models_dir().join(name), builtin.path().join(name)).unwrap();
    }

    graphs::create_bundle(outside.path(), b"", b"", None, Metric::L2).unwrap();
    let manifest = outside.path().join(Manifest::FILE_NAME);
    symlink(&manifest, linked.path().join(Manifest::FILE_NAME)).unwrap();

    graphs::create_bundle(nested.path(), b"", b"", None, Metric::L2).unwrap();
    symlink(outside.path(), nested.path().join("folder")).unwrap();
    let text = fs::read_to_string(manifest).unwrap();
    let text = text.replace("net.onnx", "folder/net.onnx");
    fs::write(nested.path().join(Manifest::FILE_NAME), format!("\u{feff}{text}")).unwrap();

    for directory in [builtin, linked, nested] {
        let error = Bundle::open(directory.path()).unwrap_err().to_string();
        assert!(error.contains("not a file inside"), "{error}");
    }
}

#[test]
fn ensemble_shape_must_match_calibration() {
    let builtin = Bundle::open(fixtures::models_dir()).unwrap();
    let direction = vec![1.0; LocalDescriptors::count_values(&[0])];
    let projections = Ensemble::new(vec![Subspace::new(vec![0], &direction, [&*direction; 2])]);
    let distribution = ScoreDistribution { mean: 0.0, std_dev: 0.1 };
    for (shape, is_valid) in [([1, 2], true), ([1, 1], false), ([2, 1], false)] {
        let ensemble_calibration = EnsembleCalibration {
            shape,
            ..pipeline::build_ensemble_calibration(
                &sha256_hex(&projections.to_bytes()),
                distribution,
            )
        };
        let background_templates =
            pack_template(&Template::new_normalized(vec![1.0; shape[0] * shape[1]]));
        let text = serde_json::to_string(&ensemble_calibration).unwrap();
        let files = EnsembleFiles::new(projections.to_bytes(), background_templates, text, 0.5);
        let model = load_score_model(&builtin.with_ensemble(files), None);
        assert_eq!(model.is_ok(), is_valid, "{shape:?}");
    }
}

#[test]
fn crop_with_oversized_dimensions_is_rejected() {
    let crop =
        Crop { pixels: PixelBuffer::new(8, 8, vec![0; 8 * 8 * 3]), landmarks: [[0.0; 2]; 5] };
    let mut encoded = crop.encode(Spectrum::Visible);
    let size_offset = memchr::memmem::find(&encoded, b"\xff\xc0").unwrap() + 5;
    encoded[size_offset..size_offset + 4].fill(0xff);
    let error = Crop::decode(&encoded).err().expect("expected an error");
    assert!(error.to_string().contains("65535x65535"), "{error}");
}

#[test]
fn restore_rejects_invalid_template_or_duplicate_id() {
    let FuzzTarget { seed_inputs, mut run } = targets::build_backup_target();
    let records = &seed_inputs[1];
    let replace_template_values = |value: f32| (vec![0; 8], value.to_le_bytes().repeat(2));
    let encode_id = |letter: u8| vec![5 << 3 | 2, 1, letter];
    for ((old, new), is_valid) in [
        (replace_template_values(1e-3), true),
        (replace_template_values(5.0), false),
        (replace_template_values(f32::NAN), false),
        ((encode_id(b'b'), encode_id(b'z')), true),
        ((encode_id(b'b'), encode_id(b'a')), false),
    ] {
        let (offset, mut changed) = (memchr::memmem::find(records, &old), records.clone());
        changed[offset.unwrap()..][..new.len()].copy_from_slice(&new);
        assert_eq!(run(&changed), is_valid, "{new:?}");
    }
}
