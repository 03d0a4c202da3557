//! Reads the whole gallery in short transactions.
//!
//! One long transaction would keep erased bytes in SQLite's WAL and block erasures for as long as
//! the consumer takes. Instead, each step re-reads the already dumped subjects that the change log
//! lists. The last step leaves none pending, so the chunks sum to its snapshot.

use std::collections::BTreeSet;

use super::records::{BackupAuditEntry, BackupChunk};
use crate::gallery::store::{ChangeTarget, LogPosition, Store, Transaction};
use crate::gallery::types::RowId;
use crate::gallery::{Error, SubjectKey};

/// Limits a chunk to a few MiB. A subject without photos counts as one.
const MAX_PHOTOS_PER_CHUNK: usize = 256;
const MAX_AUDIT_ENTRIES_PER_CHUNK: usize = 8192;

#[derive(Default)]
pub struct DumpCursor {
    /// The end of the change log at the previous step.
    log_position: Option<LogPosition>,
    /// All subjects up to this one have been read or are pending.
    last_subject: SubjectKey,
    pending_subjects: BTreeSet<SubjectKey>,
    last_audit_entry: RowId,
    /// The subjects with a corrupt value that the caller has yet to report.
    pub corrupt_subjects: BTreeSet<SubjectKey>,
}

impl DumpCursor {
    /// Returns the next chunk, and whether it is the last.
    pub async fn read_next_chunk(&mut self, store: &Store) -> Result<(BackupChunk, bool), Error> {
        store.run_read(async |mut transaction| self.read_chunk(&mut transaction).await).await
    }

    async fn read_chunk(
        &mut self,
        transaction: &mut Transaction,
    ) -> Result<(BackupChunk, bool), Error> {
        let has_new_settings = self.queue_changed_subjects(transaction).await?;
        let mut chunk = BackupChunk::default();
        // Audit entries must follow the subjects that they reference.
        let mut is_last = false;
        if self.read_subjects(transaction, &mut chunk).await? {
            let entries = transaction
                .list_audit_entries_after(self.last_audit_entry, MAX_AUDIT_ENTRIES_PER_CHUNK);
            let entries = entries.await?;
            is_last = entries.len() < MAX_AUDIT_ENTRIES_PER_CHUNK;
            for entry in entries {
                self.last_audit_entry = entry.key;
                chunk.audit_entries.push(BackupAuditEntry::new(entry));
            }
        }
        if has_new_settings || is_last {
            chunk.settings = Some(transaction.read_settings_record().await?);
        }
        Ok((chunk, is_last))
    }

    /// Queues the subjects changed since the previous step. Returns whether the settings changed.
    async fn queue_changed_subjects(
        &mut self,
        transaction: &mut Transaction,
    ) -> Result<bool, Error> {
        let Some(position) = self.log_position else {
            self.log_position = Some(transaction.get_last_position().await?);
            return Ok(true);
        };
        let changes = transaction.list_changes_after(position).await?;
        let mut has_new_settings = false;
        for (position, target) in changes.ok_or(Error::BackupChangeLogGap)? {
            self.log_position = Some(position);
            has_new_settings |= target.is_setting();
            if let ChangeTarget::Subject(key) = target
                && key <= self.last_subject
            {
                self.pending_subjects.insert(key);
            }
        }
        Ok(has_new_settings)
    }

    /// Fills `chunk`, and returns whether all subjects have been read.
    async fn read_subjects(
        &mut self,
        transaction: &mut Transaction,
        chunk: &mut BackupChunk,
    ) -> Result<bool, Error> {
        let mut size = 0;
        loop {
            if self.pending_subjects.is_empty() {
                let next = transaction
                    .list_subject_keys_after(self.last_subject, MAX_PHOTOS_PER_CHUNK)
                    .await?;
                self.last_subject = next.last().copied().unwrap_or(self.last_subject);
                self.pending_subjects.extend(next);
            }
            let Some(&SubjectKey { collection, .. }) =
                self.pending_subjects.first().filter(|_| size < MAX_PHOTOS_PER_CHUNK)
            else {
                return Ok(self.pending_subjects.is_empty());
            };
            let keys = self.pending_subjects.iter().take_while(|key| key.collection == collection);
            let candidates: Vec<_> =
                keys.take(MAX_PHOTOS_PER_CHUNK).map(|key| key.subject).collect();
            let photo_counts = transaction.count_photos(collection, &candidates).await?;
            let mut selected = Vec::new();
            for subject in candidates {
                if size < MAX_PHOTOS_PER_CHUNK {
                    size += photo_counts.get(&subject).map_or(1, |&count| count as usize);
                    self.pending_subjects.remove(&SubjectKey { collection, subject });
                    selected.push(subject);
                }
            }
            let records =
                transaction.read_subject_records(collection, &selected, &mut self.corrupt_subjects);
            chunk.subjects.extend(records.await?);
        }
    }
}
