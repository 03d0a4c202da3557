//! The result of feature extraction for one face.

use super::face::{Face, QualityFailure};
use super::spectrum::Spectrum;
use super::template::Template;

/// One face in a probe frame.
#[derive(Clone, Debug)]
pub struct FaceObservation {
    /// In the coordinates of the full-size image.
    pub face: Face,
    /// As specified by the client, or else classified.
    pub spectrum: Spectrum,
    /// Whether `spectrum` was classified from too little color to exclude the other spectrum.
    pub is_spectrum_ambiguous: bool,
    /// The mean intensity, from 0 to 255.
    pub brightness: f32,
    pub embedding: Result<Embedding, QualityFailure>,
}

/// A template with the norm of the network output that it came from.
#[derive(Clone, Debug)]
pub struct Embedding {
    pub template: Template,
    /// The L2 norm of the raw output, which increases with face quality.
    pub norm: f32,
}

impl Embedding {
    /// The ensemble gives no measure of quality, so all of its templates have norm 1.
    pub fn from_ensemble_template(template: Template) -> Self {
        Self { template, norm: 1.0 }
    }
}
