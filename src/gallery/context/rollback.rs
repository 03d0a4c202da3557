//! Recovery from a shared database that has lost commits, as after a failover to a lagging standby.
//!
//! The index is frozen at the newer state. Its erasures, revocations and restrictions are written to
//! the database in one transaction, and only then is the index rebuilt. Lost grants stay lost.

use super::GalleryContext;
use crate::gallery::store::{SubjectRowBatch, WriteBatch};
use crate::gallery::types::state::CollectionState;
use crate::gallery::{AuditAction, AuditEvent, Error, SubjectKey, SubjectTerms};

impl GalleryContext {
    /// Reapplies the index's restrictions, then rebuilds it. Safe to retry after a failure.
    pub(super) async fn recover_from_rollback(&self) -> Result<(), Error> {
        // The writer takes these two locks in the same order.
        let mut batch = self.store.begin_batch().await?;
        let mut follower = self.follower.lock().await;
        let store = &self.store;
        let erasure_count =
            store.with_timeout(batch.reapply_tombstones(&follower.tombstones)).await?;
        let key_count = store.with_timeout(self.reapply_key_limits(&mut batch)).await?;
        let collection_count =
            store.with_timeout(self.reapply_collection_settings(&mut batch)).await?;
        let subject_count = self.reapply_terms(&mut batch).await?;
        let summary = format!(
            "reapplied: erasures {erasure_count}, subjects' terms {subject_count}, keys {key_count}, \
             collections {collection_count}"
        );
        if self.audit.is_enabled() {
            let event =
                AuditEvent { outcome: summary.clone(), ..AuditEvent::new(AuditAction::Rollback) };
            batch.add_audit_entry(batch.now, event);
        }
        store.with_timeout(batch.commit()).await?;
        tracing::warn!("the database lost committed writes; {summary}");

        self.erasures.record_unknown(std::time::Instant::now());
        (follower.last_sync, follower.is_rolled_back) = (None, false);
        drop(follower);
        self.sync_index().await
    }

    async fn reapply_key_limits(&self, batch: &mut WriteBatch) -> Result<usize, Error> {
        let mut key_count = 0;
        for (_, stored) in batch.list_api_keys().await? {
            if let Some(indexed) = self.index.api_keys.find_by_id(&stored.id) {
                key_count += usize::from(batch.restrict_api_key(&stored, &indexed).await?);
            }
        }
        Ok(key_count)
    }

    async fn reapply_collection_settings(&self, batch: &mut WriteBatch) -> Result<usize, Error> {
        let mut collection_count = 0;
        for stored in batch.list_collections().await? {
            let indexed = self.index.find_collection_state(stored.key);
            let Some(indexed) = indexed.filter(|indexed| indexed.uid == stored.uid) else {
                continue;
            };
            // An outdated retention could erase subjects, so the one that was set last applies.
            let latest = if indexed.updated_at > stored.updated_at { &indexed } else { &stored };
            let merged =
                CollectionState { risks: stored.risks.restrict(indexed.risks), ..latest.clone() };
            if (merged.risks, merged.retention) != (stored.risks, stored.retention) {
                batch.save_collection(&merged).await?;
                collection_count += 1;
            }
        }
        Ok(collection_count)
    }

    async fn reapply_terms(&self, batch: &mut WriteBatch) -> Result<usize, Error> {
        // No space has this key, so no template is read.
        const NO_SPACE: i64 = 0;
        let mut subject_count = 0;
        let mut rows = SubjectRowBatch::read_after(batch, NO_SPACE, SubjectKey::MIN).await?;
        while let Some(last) = rows.last_subject() {
            for state in rows.decode_subjects(self.index.space())? {
                let Some(indexed) = self.index.find_terms(state.key, state.created_at) else {
                    continue;
                };
                let stored = state.terms.unwrap_or_default();
                let terms = SubjectTerms {
                    expires_at: stored.expires_at.into_iter().chain(indexed.expires_at).min(),
                    ..stored.clone().restrict(&indexed)
                };
                if terms != stored {
                    let update = async {
                        let mut subject = batch.get_subject(state.key).await?;
                        let metadata = subject.metadata.clone();
                        batch.update_subject(&mut subject, metadata, terms).await
                    };
                    self.store.with_timeout(update).await?;
                    subject_count += 1;
                }
            }
            rows = SubjectRowBatch::read_after(batch, NO_SPACE, last).await?;
        }
        Ok(subject_count)
    }
}
