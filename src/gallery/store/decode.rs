//! Decodes a subject's cells. A corrupt or missing cell yields a safe substitute instead of an error,
//! so that it affects only its own subject or photo.

use super::cell::{CellKind, CellOwner};
use super::codec;
use super::keyring::Keyring;
use crate::gallery::types::RowId;
use crate::gallery::{Metadata, PhotoKey, SubjectKey, SubjectTerms};
use crate::types::template::{Metric, Template};

/// A stored value, or its substitute.
pub struct Decoded<T> {
    pub value: T,
    pub is_corrupt: bool,
}

impl<T> Decoded<T> {
    fn new(stored: Option<T>, build_substitute: impl FnOnce() -> T) -> Self {
        Self { is_corrupt: stored.is_none(), value: stored.unwrap_or_else(build_substitute) }
    }
}

impl Keyring {
    /// The substitute is an id under which the subject can be listed and deleted.
    pub fn decode_subject_id(&self, key: SubjectKey, cell: &[u8]) -> Decoded<String> {
        self.decode_id(CellKind::Id, key.to_cell_owner(), key.subject, cell)
    }

    /// The substitute is an id under which the photo can be listed and deleted.
    pub fn decode_photo_id(&self, key: PhotoKey, cell: &[u8]) -> Decoded<String> {
        self.decode_id(CellKind::PhotoId, key.to_cell_owner(0), key.photo, cell)
    }

    /// The substitute is empty.
    pub fn decode_metadata(&self, key: SubjectKey, cell: &[u8]) -> Decoded<Metadata> {
        let bytes = self.open_cell(CellKind::Metadata.to_aad(key.to_cell_owner()), cell);
        let metadata = bytes.and_then(|bytes| codec::decode_metadata(&bytes));
        Decoded::new(metadata.ok(), Metadata::new)
    }

    /// `cell` is `None` if the subject's row references none. The substitute is a suspension, because
    /// the lost terms may have included one.
    pub fn decode_terms(&self, key: SubjectKey, cell: Option<&[u8]>) -> Decoded<SubjectTerms> {
        let terms = cell.map_or(Ok(SubjectTerms::default()), |cell| {
            codec::decode_terms(&self.open_cell(CellKind::Terms.to_aad(key.to_cell_owner()), cell)?)
        });
        Decoded::new(terms.ok(), || SubjectTerms { suspended: true, ..SubjectTerms::default() })
    }

    /// `None` if the cell is corrupt.
    pub fn decode_template(
        &self,
        owner: CellOwner,
        cell: &[u8],
        dimension: usize,
        metric: Metric,
    ) -> Option<Template> {
        let bytes = self.open_cell(CellKind::Template.to_aad(owner), cell).ok()?;
        codec::decode_template(&bytes, dimension, metric).ok()
    }

    /// Decodes a crop or an auxiliary template. `None` if the cell is corrupt.
    pub fn decode_bytes(&self, kind: CellKind, owner: CellOwner, cell: &[u8]) -> Option<Vec<u8>> {
        Some(self.open_cell(kind.to_aad(owner), cell).ok()?.into_owned())
    }

    fn decode_id(
        &self,
        kind: CellKind,
        owner: CellOwner,
        row: RowId,
        cell: &[u8],
    ) -> Decoded<String> {
        let id = self.decode_bytes(kind, owner, cell);
        let id = id.and_then(|bytes| String::from_utf8(bytes).ok());
        Decoded::new(id, || format!("corrupt-{row}"))
    }
}
