//! Serializes a bundle to the files of its directory.

use std::borrow::Cow;

use super::{Bundle, EnsembleEntry, Manifest};
use crate::model::ActivationRanges;
use crate::types::recognizer_spec::RecognizerSpec;

impl Bundle {
    /// Returns the name and content of each file that [`Self::open`] reads. The manifest is last,
    /// so that a partially written directory is never opened as a bundle.
    pub fn to_files(&self) -> Vec<(String, Cow<'_, [u8]>)> {
        let mut files: Vec<(String, Cow<[u8]>)> = Vec::new();
        let mut add_file = |name: String, content| {
            if files.iter().all(|(existing, _)| *existing != name) {
                files.push((name.clone(), content));
            }
            name
        };
        let is_shared = self.nir.digest == self.vis.digest;
        let stems = [("vis", &self.vis), (if is_shared { "vis" } else { "nir" }, &self.nir)];
        let [(vis_net, vis_ranges), (nir_net, nir_ranges)] = stems.map(|(stem, model)| {
            let ranges = model.ranges.as_ref().map(ActivationRanges::to_bytes);
            (
                add_file(format!("{stem}.onnx"), Cow::Borrowed(&*model.onnx)),
                ranges.map(|ranges| add_file(format!("{stem}.ranges"), ranges.into())),
            )
        });
        let calibration = self.calibration_json().map(str::as_bytes);
        let ensemble = self.ensemble.as_deref().map(|ensemble| EnsembleEntry {
            projections: add_file("ensemble.bin".into(), Cow::Borrowed(ensemble.projections())),
            cohort: add_file("cohort.bin".into(), Cow::Borrowed(&ensemble.background_templates)),
            calibration: add_file(
                "ensemble.json".into(),
                ensemble.calibration_json.as_bytes().into(),
            ),
            weight: ensemble.fusion_weight,
        });
        let recognizer = (self.spec != RecognizerSpec::DEFAULT).then(|| self.spec.clone());
        let manifest = Manifest {
            ensemble,
            // The lowest version that can express the bundle, so that older releases can read it.
            version: if recognizer.is_some() { 2 } else { 1 },
            recognizer,
            name: self.name.clone(),
            detector: add_file("detector.onnx".into(), Cow::Borrowed(&*self.detector)),
            vis_net,
            nir_net,
            metric: self.metric,
            vis_ranges,
            nir_ranges,
            calibration: calibration.map(|json| add_file("calibration.json".into(), json.into())),
        };
        let json = serde_json::to_vec_pretty(&manifest).expect("a manifest has only string keys");
        add_file(Manifest::FILE_NAME.into(), json.into());
        files
    }
}
