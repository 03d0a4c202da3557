//! Write operations on collections. A rejected write changes nothing.

use super::{WriteEffect, WriteOperation, maintenance};
use crate::gallery::context::{GalleryContext, compute_erasure_digest};
use crate::gallery::index::CollectionIndex;
use crate::gallery::store::WriteBatch;
use crate::gallery::timestamp::{self, Micros};
use crate::gallery::types::state::{CollectionState, ErasureDigest};
use crate::gallery::{Collection, CollectionSettings, Error};

/// An erasure within this period of a write counts as immediate, since no one could intervene.
const IMMEDIATE_ERASURE_PERIOD: Micros = 60_000_000;

impl CollectionSettings {
    fn apply_to(self, mut state: CollectionState, now: Micros) -> CollectionState {
        state.risks.verify = self.risks.verify.or(state.risks.verify);
        state.risks.identify = self.risks.identify.or(state.risks.identify);
        if let Some(retention) = self.retention {
            (state.retention, state.updated_at) = (timestamp::from_duration(retention), now);
        }
        state
    }
}

pub struct CreateCollection {
    pub name: String,
    pub settings: CollectionSettings,
}

impl WriteOperation for CreateCollection {
    type Output = Collection;

    async fn apply(
        &self,
        batch: &mut WriteBatch,
        context: &GalleryContext,
    ) -> Result<Collection, Error> {
        match context.index.get_collection(&self.name) {
            Ok(_) => Err(Error::CollectionExists),
            Err(Error::CollectionNotFound) => {
                let state = self.settings.apply_to(batch.new_collection(&self.name), batch.now);
                batch.save_collection(&state).await?;
                Ok(state.to_collection(None))
            }
            Err(error) => Err(error),
        }
    }
}

/// Expiry is final: before a longer retention is stored, the expired subjects are erased, a few in
/// each commit. The output is `None` for such a step, after which the write must be repeated.
#[derive(Clone)]
pub struct UpdateCollection {
    pub name: String,
    pub settings: CollectionSettings,
    pub force: bool,
}

impl WriteOperation for UpdateCollection {
    type Output = Option<Collection>;
    const EFFECT: WriteEffect = WriteEffect::Erases;

    async fn apply(
        &self,
        batch: &mut WriteBatch,
        context: &GalleryContext,
    ) -> Result<Self::Output, Error> {
        let (state, index) = context.index.with_collection(&self.name, |state, index| {
            (self.settings.apply_to(state.clone(), batch.now), index.clone())
        })?;
        if state.retention != index.retention() {
            let erasure_time = context.store.clock.get_erasure_time();
            let expired =
                index.list_expired(erasure_time, maintenance::MAX_EXPIRED_SUBJECTS_PER_COMMIT);
            if !expired.is_empty() {
                for key in expired {
                    maintenance::erase_expired_subject(batch, context, self.name.clone(), key)
                        .await?;
                }
                return Ok(None);
            }
            if !self.force {
                check_retention_change(&index, state.retention, batch.now)?;
            }
        }
        batch.save_collection(&state).await?;
        Ok(Some(state.to_collection(Some(&index))))
    }
}

/// Rejects a `retention` that erases subjects at once, or readmits ones whose erasure is deferred.
fn check_retention_change(
    index: &CollectionIndex,
    retention: Micros,
    now: Micros,
) -> Result<(), Error> {
    let horizon = now.saturating_add(IMMEDIATE_ERASURE_PERIOD);
    let erased_count =
        index.count_expiry_changes(retention, |old, new| new < old && new <= horizon);
    if erased_count > 0 {
        return Err(Error::ForceRequired(erased_count));
    }
    if index.count_expiry_changes(retention, |old, new| old <= now && new > now) > 0 {
        return Err(Error::ClockUnconfirmed);
    }
    Ok(())
}

pub struct DeleteCollection {
    pub name: String,
    pub force: bool,
}

impl WriteOperation for DeleteCollection {
    type Output = ();
    const EFFECT: WriteEffect = WriteEffect::Erases;

    fn erasure_digest(&self) -> Option<ErasureDigest> {
        Some(compute_erasure_digest(&[&self.name]))
    }

    async fn apply(&self, batch: &mut WriteBatch, context: &GalleryContext) -> Result<(), Error> {
        let subject_count = match context.index.get_collection(&self.name) {
            Ok(index) => index.subject_count(),
            // It may already be marked deleted, with its purge unfinished.
            Err(Error::CollectionNotFound) => 0,
            Err(error) => return Err(error),
        };
        if subject_count > 0 && !self.force {
            return Err(Error::ForceRequired(subject_count));
        }
        batch.mark_collection_deleted(&self.name).await
    }
}
