//! Model bundles: a detector, two recognizers, and their calibration data.

mod ensemble;
mod manifest;
mod read;
mod write;

use std::fmt;
use std::sync::Arc;

pub use ensemble::EnsembleFiles;
pub use manifest::{EnsembleEntry, Manifest};

use super::download::sha256_hex;
use super::{ActivationRanges, Error};
use crate::types::matcher_kind::MatcherKind;
use crate::types::recognizer_spec::{InputNormalization, RecognizerSpec};
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::template::Metric;

/// A recognizer's ONNX file, with its SHA-256 and activation ranges.
#[derive(Clone)]
pub(super) struct RecognizerModel {
    pub onnx: Arc<[u8]>,
    pub digest: String,
    pub ranges: Option<ActivationRanges>,
}

/// The in-memory contents of a bundle directory.
#[derive(Clone)]
pub struct Bundle {
    name: String,
    spec: RecognizerSpec,
    metric: Metric,
    calibration_json: Option<String>,
    ensemble: Option<Arc<EnsembleFiles>>,
    /// `None` selects the default matcher.
    matcher: Option<MatcherKind>,
    pub(super) detector: Arc<[u8]>,
    pub(super) vis: RecognizerModel,
    pub(super) nir: RecognizerModel,
}

impl Bundle {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The preprocessing of both recognizers.
    pub fn spec(&self) -> &RecognizerSpec {
        &self.spec
    }

    /// The metric that compares this bundle's templates.
    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// The hex-encoded SHA-256 of VisNet's ONNX file.
    pub fn vis_digest(&self) -> &str {
        &self.vis.digest
    }

    /// The hex-encoded SHA-256 of NIRNet's ONNX file.
    pub fn nir_digest(&self) -> &str {
        &self.nir.digest
    }

    /// Computes the hex-encoded SHA-256 of the detector's ONNX file.
    pub fn detector_digest(&self) -> String {
        sha256_hex(&self.detector)
    }

    /// The content of the calibration file, if the bundle has one.
    pub fn calibration_json(&self) -> Option<&str> {
        self.calibration_json.as_deref()
    }

    /// Selects `matcher`, or the default for `None`. Fails if it requires a missing ensemble.
    pub fn with_matcher(self, matcher: Option<MatcherKind>) -> Result<Self, Error> {
        match (matcher, &self.ensemble) {
            (Some(requested), None) if requested != MatcherKind::Networks => {
                Err(Error::MissingEnsemble(requested))
            }
            _ => Ok(Self { matcher, ..self }),
        }
    }

    /// The effective matcher. The default is `Fused`, which reduces to `Networks` unless there is
    /// an ensemble with a positive fusion weight.
    pub fn matcher(&self) -> MatcherKind {
        let ensemble = self.ensemble.as_ref();
        let has_fusion_weight = ensemble.is_some_and(|files| files.fusion_weight > 0.0);
        match self.matcher.unwrap_or(MatcherKind::Fused) {
            MatcherKind::Fused if !has_fusion_weight => MatcherKind::Networks,
            matcher => matcher,
        }
    }

    /// The feature ensemble, if the matcher uses it.
    pub fn ensemble(&self) -> Option<&EnsembleFiles> {
        self.ensemble.as_deref().filter(|_| self.matcher() != MatcherKind::Networks)
    }

    /// Returns a copy with `files` as its feature ensemble, and the default matcher.
    pub fn with_ensemble(&self, files: EnsembleFiles) -> Self {
        Self { ensemble: Some(Arc::new(files)), matcher: None, ..self.clone() }
    }

    /// The ONNX file of the recognizer for `spectrum`.
    pub fn onnx(&self, spectrum: Spectrum) -> &[u8] {
        &self.recognizer(spectrum).onnx
    }

    fn recognizer(&self, spectrum: Spectrum) -> &RecognizerModel {
        match spectrum {
            Spectrum::Visible => &self.vis,
            Spectrum::Nir => &self.nir,
        }
    }

    /// Returns a bundle with this detector and spec, and new recognizers. It has no calibration, and
    /// no ensemble because the fusion weight was fitted to the old recognizers. A recognizer that is
    /// already in this bundle keeps its activation ranges.
    pub fn with_recognizers(&self, name: &str, onnx: BySpectrum<&[u8]>, metric: Metric) -> Self {
        let [vis, nir] = Spectrum::ALL.map(|spectrum| {
            let digest = sha256_hex(onnx[spectrum]);
            let mut models = [&self.vis, &self.nir].into_iter();
            let existing = models.find(|model| model.digest == digest).cloned();
            existing.unwrap_or_else(|| RecognizerModel {
                onnx: onnx[spectrum].into(),
                digest,
                ranges: None,
            })
        });
        Self {
            name: name.replace(char::is_control, " "),
            spec: self.spec.clone(),
            metric,
            calibration_json: None,
            ensemble: None,
            matcher: None,
            detector: self.detector.clone(),
            vis,
            nir,
        }
    }

    /// Like [`Self::with_recognizers`], for one cosine recognizer that does not derive from this
    /// bundle's and normalizes its own input.
    pub fn with_unrelated_recognizer(&self, name: &str, onnx: &[u8]) -> Self {
        let mut bundle = self.with_recognizers(name, BySpectrum::from_fn(|_| onnx), Metric::Cosine);
        if bundle.spec.input != InputNormalization::IDENTITY {
            bundle.spec.input = InputNormalization::IDENTITY;
            (bundle.vis.ranges, bundle.nir.ranges) = (None, None);
        }
        bundle
    }

    /// Calls `measure` on each distinct recognizer's ONNX file that has no activation ranges.
    pub fn measure_missing_ranges<E>(
        &mut self,
        mut measure: impl FnMut(&[u8]) -> Result<ActivationRanges, E>,
    ) -> Result<(), E> {
        if self.vis.ranges.is_none() {
            self.vis.ranges = Some(measure(&self.vis.onnx)?);
        }
        if self.nir.digest == self.vis.digest {
            self.nir = self.vis.clone();
        } else if self.nir.ranges.is_none() {
            self.nir.ranges = Some(measure(&self.nir.onnx)?);
        }
        Ok(())
    }

    pub fn set_calibration_json(&mut self, json: String) {
        self.calibration_json = Some(json);
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bundle({})", self.name)
    }
}
