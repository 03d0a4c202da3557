//! Restore errors.

use std::io;

use crate::gallery;

/// A failed restore changes nothing.
#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("the file is not a backup that `nirmatch backup` wrote")]
    NotABackup,
    #[error("the backup is truncated; copy it again, or use an earlier one")]
    Truncated,
    #[error("the backup is corrupt; copy it again, or use an earlier one")]
    Corrupt,
    #[error("the backup has format {found} and this release reads up to {known}; upgrade nirmatch")]
    UnsupportedVersion { found: u32, known: u32 },
    #[error("the backup is encrypted; set encryption_key_file to its key file")]
    KeyMissing,
    #[error(
        "no key in encryption_key_file is the one that the backup was encrypted with; if the key \
         has been rotated since, add the old one as a second line"
    )]
    WrongKey,
    /// The store is not empty, and is not the gallery that was backed up.
    #[error(
        "the backup is of another gallery than this one, in which subjects are enrolled; restore it \
         into an empty data directory or database, or pass --merge to add its subjects and keys"
    )]
    GalleryMismatch,
    /// A merge would put the backup's subjects under another retention, which would erase them early
    /// or readmit expired ones.
    #[error(
        "collection {collection:?} has a retention of {stored_seconds} s here and {backup_seconds} s \
         in the backup (0 is unlimited); set the same retention in both galleries before merging"
    )]
    RetentionMismatch { collection: String, stored_seconds: u64, backup_seconds: u64 },
    #[error("cannot read the backup: {0}")]
    Read(io::Error),
    #[error(transparent)]
    Gallery(#[from] gallery::Error),
}

impl From<sqlx::Error> for RestoreError {
    fn from(error: sqlx::Error) -> Self {
        Self::Gallery(error.into())
    }
}

/// Maps any decoding error to [`RestoreError::Corrupt`].
pub(super) fn require_valid<T, E>(result: Result<T, E>) -> Result<T, RestoreError> {
    result.map_err(|_| RestoreError::Corrupt)
}
