//! The feature ensemble's files in a bundle.

use bytes::Bytes;

use crate::model::download::sha256_hex;

/// The contents of the files that an [`EnsembleEntry`](super::EnsembleEntry) references.
pub struct EnsembleFiles {
    projections: Bytes,
    digest: String,
    /// The serialized background templates (`cohort.bin`).
    pub background_templates: Vec<u8>,
    pub calibration_json: String,
    /// The ensemble's weight in score fusion with the networks, from 0 to 1.
    pub fusion_weight: f64,
}

impl EnsembleFiles {
    pub fn new(
        projections: Vec<u8>,
        background_templates: Vec<u8>,
        calibration_json: String,
        fusion_weight: f64,
    ) -> Self {
        Self {
            digest: sha256_hex(&projections),
            projections: projections.into(),
            background_templates,
            calibration_json,
            fusion_weight,
        }
    }

    /// The serialized subspace projections.
    pub fn projections(&self) -> &Bytes {
        &self.projections
    }

    /// The hex-encoded SHA-256 of the projections.
    pub fn digest(&self) -> &str {
        &self.digest
    }
}
