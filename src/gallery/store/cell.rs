//! The encoding of a cell, plaintext or encrypted.
//!
//! A cell is a version byte, the content length, the contents, and zero padding. Plaintext contents
//! are the value, then a CRC-32 of the [`CellAad`] and the value. Encrypted contents are the data
//! key's generation, then the value in an envelope.

use std::borrow::Cow;

use super::keyring::Keyring;
use crate::gallery::cipher::Cipher;
use crate::gallery::types::RowId;
use crate::gallery::{Error, PhotoKey, SubjectKey};

/// Version bytes. A free cell starts with 0.
const PLAINTEXT_UNCHECKED: u8 = 1;
const ENCRYPTED: u8 = 2;
const PLAINTEXT: u8 = 3;

const HEADER_BYTES: usize = 1 + size_of::<u32>();

/// The collection, subject, photo and space keys, with 0 for those that do not apply. A prefix of
/// it is the primary key of the row that references the cell.
pub type CellOwner = [RowId; 4];

/// Ids, terms and templates are read at startup, so they share no pages with other cells. The
/// discriminants are stored.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CellTable {
    Ids = 0,
    Details = 1,
    Crops = 2,
    Templates = 3,
    AuxiliaryTemplates = 4,
}

/// The discriminants are part of the AAD, so they must not change.
#[derive(Clone, Copy, PartialEq)]
pub enum CellKind {
    Id = 1,
    Terms = 2,
    Metadata = 3,
    PhotoId = 4,
    Crop = 5,
    Template = 6,
    AuxiliaryTemplate = 7,
}

/// A cell's associated data: its kind and owner. An encrypted cell decrypts nowhere else, so an
/// attacker with database write access cannot move a template to another subject.
#[derive(Clone, Copy)]
pub struct CellAad([i64; 5]);

impl CellKind {
    pub fn to_aad(self, [collection, subject, photo, space]: CellOwner) -> CellAad {
        CellAad([self as i64, collection, subject, photo, space])
    }
}

impl SubjectKey {
    pub(super) fn to_cell_owner(self) -> CellOwner {
        [self.collection, self.subject, 0, 0]
    }
}

impl PhotoKey {
    /// `space` is 0 for values that are independent of the embedding space.
    pub(super) fn to_cell_owner(self, space: RowId) -> CellOwner {
        [self.collection, self.subject, self.photo, space]
    }
}

impl CellAad {
    pub fn for_erasure_notice(position: i64) -> Self {
        Self([0, position, 0, 0, 0])
    }

    fn to_bytes(self) -> [[u8; 8]; 5] {
        self.0.map(i64::to_le_bytes)
    }

    fn compute_checksum(self, value: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.to_bytes().as_flattened());
        hasher.update(value);
        hasher.finalize().to_le_bytes()
    }
}

impl Keyring {
    /// The size of the smallest cell that holds `value`.
    pub fn compute_cell_size(&self, value: &[u8]) -> usize {
        let overhead = self.current_key().map_or(0, |_| Cipher::OVERHEAD_BYTES);
        // The `u32` is the checksum or the generation.
        HEADER_BYTES + size_of::<u32>() + overhead + value.len()
    }

    /// Encodes `value` as a cell of `size` bytes.
    pub fn seal_cell(&self, aad: CellAad, value: &[u8], size: usize) -> Vec<u8> {
        let mut cell = Vec::with_capacity(size);
        cell.push(self.current_key().map_or(PLAINTEXT, |_| ENCRYPTED));
        cell.extend(((self.compute_cell_size(value) - HEADER_BYTES) as u32).to_le_bytes());
        match self.current_key() {
            None => {
                cell.extend(value);
                cell.extend(aad.compute_checksum(value));
            }
            Some((generation, key)) => {
                cell.extend(generation.to_le_bytes());
                key.seal(aad.to_bytes().as_flattened(), value, &mut cell);
            }
        }
        cell.resize(size, 0);
        cell
    }

    /// The value in a cell, after checking its checksum or authentication tag.
    pub fn open_cell<'a>(&self, aad: CellAad, cell: &'a [u8]) -> Result<Cow<'a, [u8]>, Error> {
        let value = parse_cell(cell).and_then(|contents| match contents {
            CellContents::Encrypted { generation, envelope } => {
                let value =
                    self.get_cipher(generation)?.open(aad.to_bytes().as_flattened(), envelope);
                value.map(Cow::Owned)
            }
            CellContents::Plaintext { value, checksum } => {
                let is_intact = checksum.is_none_or(|stored| stored == aad.compute_checksum(value));
                (is_intact && self.allows_plaintext()).then_some(Cow::Borrowed(value))
            }
        });
        value.ok_or(Error::Corrupt("cell"))
    }

    pub fn has_current_encoding(&self, cell: &[u8]) -> bool {
        match parse_cell(cell) {
            Some(CellContents::Encrypted { generation, .. }) => {
                generation == self.current_generation()
            }
            Some(CellContents::Plaintext { checksum, .. }) => {
                checksum.is_some() && self.current_key().is_none()
            }
            None => false,
        }
    }
}

/// Whether a cell's version byte marks it as encrypted.
pub fn is_encrypted(cell: &[u8]) -> bool {
    cell.first() == Some(&ENCRYPTED)
}

enum CellContents<'a> {
    /// Cells of schema version 1 have no `checksum`.
    Plaintext {
        value: &'a [u8],
        checksum: Option<[u8; 4]>,
    },
    Encrypted {
        generation: u32,
        envelope: &'a [u8],
    },
}

fn parse_cell(cell: &[u8]) -> Option<CellContents<'_>> {
    let (&[version, length @ ..], rest) = cell.split_first_chunk::<HEADER_BYTES>()?;
    let contents = rest.get(..u32::from_le_bytes(length) as usize)?;
    match version {
        PLAINTEXT_UNCHECKED => Some(CellContents::Plaintext { value: contents, checksum: None }),
        PLAINTEXT => {
            let (value, &checksum) = contents.split_last_chunk()?;
            Some(CellContents::Plaintext { value, checksum: Some(checksum) })
        }
        ENCRYPTED => {
            let (&generation, envelope) = contents.split_first_chunk()?;
            Some(CellContents::Encrypted { generation: u32::from_le_bytes(generation), envelope })
        }
        _ => None,
    }
}
