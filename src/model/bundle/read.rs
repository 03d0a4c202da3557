//! Loads a bundle from a directory. No file outside the directory is read.

use std::fs;
use std::path::{Component, Path};
use std::sync::Arc;

use super::{Bundle, EnsembleEntry, EnsembleFiles, Manifest, RecognizerModel};
use crate::model::download::{PinnedModelFile, sha256_hex, verify_sha256};
use crate::model::registry::{DEFAULT_PRESET, ModelPreset, PRESETS, describe_preset_files};
use crate::model::{ActivationRanges, Error, edgenext};
use crate::types::template::Metric;

impl Bundle {
    /// Reads a directory that contains either `bundle.json` or the files of a built-in preset.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self, Error> {
        let directory = directory.as_ref();
        let root = directory.canonicalize().map_err(|cause| {
            let names = PRESETS.each_ref().map(|preset| preset.name);
            format!("{cause}. Expected a directory, or one of the presets {}", names.join(", "))
        });
        let bundle = root.and_then(|root| {
            if root.join(Manifest::FILE_NAME).exists() {
                Self::read_with_manifest(&root)
            } else {
                Self::read_builtin(&root)
            }
        });
        bundle.map_err(|reason| Error::Bundle { directory: directory.into(), reason })
    }

    fn read_builtin(root: &Path) -> Result<Self, String> {
        // If a directory has the files of several presets, the default takes precedence.
        let preset = PRESETS
            .iter()
            .find(|preset| root.join(preset.recognizer.name).exists())
            .unwrap_or(DEFAULT_PRESET);
        let detector = read_pinned_file(root, preset, &preset.detector)?;
        let ranges = match preset.activation_ranges {
            Some(bytes) => {
                ActivationRanges::from_bytes(bytes).map_err(|error| error.to_string())?
            }
            None => ActivationRanges::new_dynamic(preset.onnx_sha256()),
        };
        let recognizer = RecognizerModel {
            onnx: read_preset_recognizer(root, preset)?,
            digest: preset.onnx_sha256().into(),
            ranges: Some(ranges),
        };
        Ok(Self {
            name: preset.bundle_name.into(),
            spec: preset.spec.clone(),
            metric: Metric::Cosine,
            calibration_json: None,
            ensemble: None,
            matcher: None,
            detector,
            vis: recognizer.clone(),
            nir: recognizer,
        })
    }

    fn read_with_manifest(root: &Path) -> Result<Self, String> {
        let manifest = Manifest::parse(&read_text_file(root, Manifest::FILE_NAME)?)?;
        let ensemble = manifest.ensemble.map(|entry| read_ensemble(root, &entry));
        let calibration_json = manifest.calibration.map(|name| read_text_file(root, &name));
        Ok(Self {
            ensemble: ensemble.transpose()?.map(Arc::new),
            matcher: None,
            spec: manifest.recognizer.unwrap_or_default(),
            metric: manifest.metric,
            calibration_json: calibration_json.transpose()?,
            detector: read_bundle_file(root, &manifest.detector)?.into(),
            vis: read_recognizer(root, &manifest.vis_net, manifest.vis_ranges.as_deref())?,
            nir: read_recognizer(root, &manifest.nir_net, manifest.nir_ranges.as_deref())?,
            name: manifest.name,
        })
    }
}

/// Returns the recognizer as ONNX. A checkpoint is parsed only after its hash matches.
fn read_preset_recognizer(root: &Path, preset: &ModelPreset) -> Result<Arc<[u8]>, String> {
    let published = read_pinned_file(root, preset, &preset.recognizer)?;
    let Some(converted_sha256) = preset.converted_sha256 else {
        return Ok(published);
    };
    drop(published);
    let name = preset.recognizer.name;
    // The parser reads the file again, so the second hash also detects a change in between.
    edgenext::convert_checkpoint(&root.join(name))
        .and_then(|onnx| verify_sha256(&onnx, converted_sha256).map(|()| onnx.into()))
        .map_err(|reason| format!("cannot convert {name} to ONNX: {reason}"))
}

fn read_pinned_file(
    root: &Path,
    preset: &ModelPreset,
    file: &PinnedModelFile,
) -> Result<Arc<[u8]>, String> {
    let bytes = read_bundle_file(root, file.name).map_err(|cause| {
        let (manifest, preset_files) = (Manifest::FILE_NAME, describe_preset_files(preset));
        format!("{cause}. The directory must contain {manifest}, or {preset_files}")
    })?;
    verify_sha256(&bytes, file.sha256).map_err(|reason| {
        format!(
            "{} is not the published file: {reason}. Replace the file, or delete the directory if \
             it is in the cache",
            file.name
        )
    })?;
    Ok(bytes.into())
}

fn read_recognizer(
    root: &Path,
    onnx_name: &str,
    ranges_name: Option<&str>,
) -> Result<RecognizerModel, String> {
    let onnx: Arc<[u8]> = read_bundle_file(root, onnx_name)?.into();
    let digest = sha256_hex(&onnx);
    let ranges = ranges_name.map(|name| {
        match ActivationRanges::from_bytes(&read_bundle_file(root, name)?) {
            Ok(ranges) if ranges.digest() == digest => Ok(ranges),
            Ok(_) => Err(format!("{name:?} was measured on another network, not on {onnx_name:?}")),
            Err(error) => Err(format!("{name:?}: {error}")),
        }
    });
    Ok(RecognizerModel { ranges: ranges.transpose()?, digest, onnx })
}

fn read_ensemble(root: &Path, entry: &EnsembleEntry) -> Result<EnsembleFiles, String> {
    let weight = entry.weight;
    if !(0.0..=1.0).contains(&weight) {
        return Err(format!("ensemble.weight must be from 0 to 1, got {weight}"));
    }
    let calibration_json = read_text_file(root, &entry.calibration)?;
    Ok(EnsembleFiles::new(
        read_bundle_file(root, &entry.projections)?,
        read_bundle_file(root, &entry.cohort)?,
        calibration_json,
        weight,
    ))
}

fn read_text_file(root: &Path, name: &str) -> Result<String, String> {
    String::from_utf8(read_bundle_file(root, name)?).map_err(|_| format!("{name:?} is not UTF-8"))
}

/// Reads a regular file under the canonical path `root`. Rejects path traversal through `..`, an
/// absolute path or a symbolic link.
fn read_bundle_file(root: &Path, name: &str) -> Result<Vec<u8>, String> {
    let traversal_error = || format!("{name:?} is not a file inside the bundle directory");
    let io_error = |cause| format!("{name:?}: {cause}");
    let mut components = Path::new(name).components();
    if !components.all(|component| matches!(component, Component::Normal(_))) {
        return Err(traversal_error());
    }
    let path = root.join(name).canonicalize().map_err(io_error)?;
    if !(path.starts_with(root) && path.is_file()) {
        return Err(traversal_error());
    }
    fs::read(path).map_err(io_error)
}
