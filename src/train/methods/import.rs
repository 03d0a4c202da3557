//! Imports externally trained networks.

use std::fs;
use std::path::PathBuf;

use serde::Serialize;

use crate::eval::samples::Sample;
use crate::eval::{self, CalibrationResult};
use crate::model::Bundle;
use crate::model::graph::Graph;
use crate::train::output_directory::to_pretty_json;
use crate::train::report::MethodDetails;
use crate::train::value_parsers::parse_non_negative;
use crate::train::{DatasetSplit, Error, TrainedBundle, Trainer};
use crate::types::recognizer_spec::InputNormalization;
use crate::types::spectrum::BySpectrum;

/// An ArcFace-style ONNX file and its input normalization.
#[derive(Clone, Debug, Serialize, clap::Args)]
#[command(next_help_heading = "Imported network")]
pub struct ImportArgs {
    /// ONNX model that embeds aligned 112x112 faces, replacing the bundle's recognizers
    #[arg(long, value_name = "FILE", required = false, requires_all = ["mean", "deviation"])]
    #[serde(skip)]
    pub onnx: PathBuf,
    /// The model's input is (intensity - mean) / deviation, for 0 to 255; InsightFace uses 127.5
    #[arg(long, value_name = "LEVEL", required = false, requires = "onnx", value_parser = parse_non_negative)]
    pub mean: f32,
    /// See --mean; InsightFace uses 127.5
    #[arg(long, value_name = "LEVELS", required = false, requires = "onnx", value_parser = parse_non_negative)]
    pub deviation: f32,
    /// The model expects BGR channel order
    #[arg(long, requires = "onnx")]
    pub bgr: bool,
}

impl ImportArgs {
    /// Builds a bundle with the detector of `base` and this network for both spectra.
    pub fn build_bundle(&self, base: &Bundle) -> Result<Bundle, Error> {
        let Self { onnx, mean, deviation, bgr } = self.clone();
        let mut graph = Graph::from_onnx(&fs::read(&onnx).map_err(eval::Error::for_file(&onnx))?)?;
        graph.remove_output_normalization();
        graph.normalize_input(InputNormalization { is_bgr: bgr, mean, std_dev: deviation })?;
        let name = onnx.file_stem().unwrap_or_default().to_string_lossy();
        Ok(base.with_unrelated_recognizer(&name, &graph.to_onnx()))
    }
}

impl Trainer<'_> {
    /// Gives a network a provisional calibration from `visible` images, of which one per subject is
    /// enough.
    pub fn import_network_without_nir(
        &self,
        visible: Vec<Sample>,
        imported: &ImportArgs,
    ) -> Result<(Bundle, CalibrationResult), Error> {
        let mut bundle = imported.build_bundle(self.base.bundle)?;
        self.measure_activation_ranges(&mut bundle, BySpectrum { visible: &visible, nir: &[] })?;
        tracing::info!("calibrating on the visible images");
        let images = BySpectrum { visible, nir: Vec::new() };
        let result = eval::fit_calibration(&self.build_extractor(&bundle, None), &images)?;
        bundle.set_calibration_json(to_pretty_json(&result.fit.calibration));
        Ok((bundle, result))
    }

    /// Calibrates a network without training it, and compares it with the base bundle.
    pub fn import_network(
        &self,
        split: &DatasetSplit,
        imported: &ImportArgs,
    ) -> Result<TrainedBundle, Error> {
        self.validate_split(split)?;
        let details = MethodDetails::new("import", imported, Vec::new());
        let mut result = self.finalize_bundle(
            imported.build_bundle(self.base.bundle)?,
            split,
            Vec::new(),
            details,
        )?;
        // Subjects that were not held out were not trained on either.
        result.report.trained_subject_count = 0;
        Ok(result)
    }
}
