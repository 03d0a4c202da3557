//! The summary of a restore.

use std::time::SystemTime;

#[derive(Clone, Debug, PartialEq)]
pub struct RestoreReport {
    /// When the backup was completed.
    pub backup_time: SystemTime,
    /// Whether the store held the same gallery, and so knew of later erasures and revocations.
    pub is_same_gallery: bool,
    /// Restored subjects.
    pub subject_count: usize,
    pub photo_count: usize,
    /// Subjects skipped because they have been erased.
    pub still_erased_count: usize,
    /// Subjects skipped because another subject now has their id.
    pub id_conflict_count: usize,
    /// Subjects restored as suspended, because their terms changed after the backup and are
    /// corrupt.
    pub suspended_count: usize,
    /// Subjects of the store that are not in the backup.
    pub retained_count: usize,
    /// Subjects of the store that were erased because the backup has their tombstone.
    pub erased_count: usize,
    /// API keys that the store lacked, and that are not revoked.
    pub key_count: usize,
    /// API keys that are active in the backup and stay revoked.
    pub still_revoked_count: usize,
    /// Restored subjects that do not match until they are activated.
    pub inactive_subject_count: usize,
    /// Restored API keys that are rejected until they are activated.
    pub inactive_key_count: usize,
}
