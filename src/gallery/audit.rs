//! Audit log operations of a gallery.

use super::context::{GalleryContext, MAX_AUDIT_ENTRIES_PER_COMMIT};
use super::types::RowId;
use super::writer::maintenance::FlushAuditBuffer;
use super::{
    AuditEntry, AuditEvent, AuditFilter, AuditPage, Error, Gallery, pagination, timestamp,
};

#[derive(Clone, Copy)]
pub struct AuditLog<'a>(pub(super) &'a Gallery);

impl AuditLog<'_> {
    /// Buffers `event` without blocking. The writer stores it within about a second.
    pub fn record(self, event: AuditEvent) {
        self.0.context.audit.record(event);
    }

    /// Stores the buffered entries, ignoring errors.
    pub async fn flush(self) {
        let pending_count = self.0.context.audit.pending_count();
        for _ in 0..pending_count.div_ceil(MAX_AUDIT_ENTRIES_PER_COMMIT) {
            // Stored entries must remain readable when the disk is full.
            self.0.queue.submit(FlushAuditBuffer).await.ok();
        }
    }

    /// Returns up to `page_size` entries (at least one), newest first, after flushing the buffer.
    /// An empty `page_token` selects the first page.
    pub async fn list_entries(
        self,
        filter: &AuditFilter,
        page_token: &str,
        page_size: usize,
    ) -> Result<AuditPage, Error> {
        let GalleryContext { store, index, .. } = &*self.0.context;
        let newest = pagination::parse_token(0, page_token)?.unwrap_or(RowId::MAX);
        self.flush().await;
        let limit = pagination::compute_fetch_limit(page_size);
        let read = store.run_read(async |mut transaction| {
            transaction.list_audit_entries(filter, newest, limit).await
        });
        let mut rows = read.await?;
        let next_page_token = pagination::pop_next_token(0, &mut rows, limit, |row| row.key);
        let index = index.ensure_fresh()?;
        let entries = rows.into_iter().map(|row| AuditEntry {
            time: timestamp::to_system_time(row.time),
            subject_id: row.event.subject.and_then(|key| index.find_subject_id(key)),
            event: row.event,
        });
        Ok(AuditPage { entries: entries.collect(), next_page_token })
    }
}
