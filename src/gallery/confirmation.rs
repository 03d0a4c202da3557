//! Operator confirmations: activating restored subjects and keys, and accepting a clock jump.

use std::time::SystemTime;

use super::context::GalleryContext;
use super::store::WriteBatch;
use super::types::RowId;
use super::writer::{WriteEffect, WriteOperation};
use super::{Error, Gallery, timestamp};

/// Bounds a commit, so that other writes are not blocked.
const MAX_ACTIVATIONS_PER_COMMIT: usize = 1024;

/// What [`Gallery::activate_restored`] activated.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ActivationCounts {
    pub subject_count: u64,
    pub key_count: u64,
}

impl Gallery {
    /// Activates every subject and API key that a restore left inactive. Idempotent.
    pub async fn activate_restored(&self) -> Result<ActivationCounts, Error> {
        let context = self.context.clone();
        context.index.ensure_fresh()?;
        let inactive = tokio::task::spawn_blocking(move || context.index.list_inactive());
        let mut counts = ActivationCounts::default();
        for (collection, subjects) in inactive.await.map_err(|_| Error::Closed)? {
            for chunk in subjects.chunks(MAX_ACTIVATIONS_PER_COMMIT) {
                let write = ActivateSubjects { collection, subjects: chunk.to_vec() };
                counts.subject_count += self.queue.submit(write).await?;
            }
        }
        counts.key_count = self.queue.submit(ActivateKeys).await?;
        Ok(counts)
    }

    /// The time that expiry is compared with.
    pub fn now(&self) -> SystemTime {
        timestamp::to_system_time(self.context.store.clock.now())
    }

    /// The wall clock minus the trusted time, in seconds, or 0 if the wall clock is accepted.
    pub(crate) fn get_clock_skew_seconds(&self) -> i64 {
        self.context.store.clock.get_skew() / 1_000_000
    }

    /// Accepts the wall clock, so that deferred erasures proceed. Returns the previous skew.
    pub(crate) async fn confirm_clock(&self) -> Result<i64, Error> {
        let skew_seconds = self.get_clock_skew_seconds();
        self.queue.submit(ConfirmClock).await?;
        Ok(skew_seconds)
    }
}

struct ActivateSubjects {
    collection: RowId,
    subjects: Vec<RowId>,
}

impl WriteOperation for ActivateSubjects {
    type Output = u64;

    async fn apply(&self, batch: &mut WriteBatch, _: &GalleryContext) -> Result<u64, Error> {
        batch.activate_subjects(self.collection, &self.subjects).await
    }
}

struct ActivateKeys;

impl WriteOperation for ActivateKeys {
    type Output = u64;

    async fn apply(&self, batch: &mut WriteBatch, context: &GalleryContext) -> Result<u64, Error> {
        let mut keys = context.index.api_keys.list_all();
        keys.retain(|key| key.inactive && key.revoked_at.is_none());
        for key in &keys {
            batch.activate_api_key(&key.id).await?;
        }
        Ok(keys.len() as u64)
    }
}

struct ConfirmClock;

impl WriteOperation for ConfirmClock {
    type Output = ();
    const EFFECT: WriteEffect = WriteEffect::Revokes;

    async fn apply(&self, batch: &mut WriteBatch, _: &GalleryContext) -> Result<(), Error> {
        batch.accept_wall_clock().await
    }
}
