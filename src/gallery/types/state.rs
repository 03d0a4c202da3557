//! The state that the index loads from the store.

use std::sync::Arc;
use std::time::SystemTime;

use super::RowId;
use crate::gallery::timestamp::Micros;
use crate::gallery::{RiskOverrides, SubjectKey, SubjectTerms};
use crate::types::spectrum::Spectrum;
use crate::types::template::Template;

/// Identifies an erased collection, subject or photo, identically on every replica.
pub type ErasureDigest = [u8; 8];

#[derive(Clone)]
pub struct CollectionState {
    pub key: RowId,
    pub uid: i64,
    pub name: String,
    pub risks: RiskOverrides,
    /// 0 means unlimited.
    pub retention: Micros,
    /// When the retention last changed, or zero.
    pub updated_at: Micros,
    pub created_at: SystemTime,
}

pub struct SubjectState {
    pub key: SubjectKey,
    pub id: Arc<str>,
    pub created_at: Micros,
    pub terms: Option<SubjectTerms>,
    pub inactive: bool,
    /// Whether `id` is a substitute, under which the subject must not match.
    pub has_corrupt_id: bool,
    /// Whether the id, the terms or a template is corrupt.
    pub is_corrupt: bool,
    pub photos: Vec<PhotoState>,
}

/// `template` is `None` if the photo has none in the gallery's space.
pub struct PhotoState {
    pub key: RowId,
    pub spectrum: Spectrum,
    pub template: Option<Template>,
}

/// The earlier of `expires_at` and `created_at + retention`. A `retention` of 0 is unlimited.
pub fn compute_expiry(created_at: Micros, expires_at: Micros, retention: Micros) -> Micros {
    match retention {
        0 => expires_at,
        _ => expires_at.min(created_at.saturating_add(retention)),
    }
}
