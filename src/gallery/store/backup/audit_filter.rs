//! Selects the audit entries that a restore adds, and the retention period that then applies.

use std::collections::HashSet;
use std::time::Duration;

use sqlx::Row;

use crate::gallery::Error;
use crate::gallery::store::WriteBatch;
use crate::gallery::store::settings::MAX_AUDIT_RETENTION;
use crate::gallery::timestamp::{self, Micros};

/// An entry older than this shows that the backed-up gallery had more than the default retention.
const MAX_DEFAULT_ENTRY_AGE: Micros = 91 * 86_400_000_000;

pub(super) struct AuditRestoreFilter {
    pub retention: Micros,
    /// Whether the backup's retention replaces the store's: `audit_days` is unset and the store is empty.
    inherits_retention: bool,
    /// The time of a backup that does not record its retention, which its entries then indicate.
    inference_time: Option<Micros>,
    erasure_time: Micros,
    /// The timestamps of the store's entries, which identify them.
    stored_times: HashSet<Micros>,
}

impl AuditRestoreFilter {
    pub async fn load(
        batch: &mut WriteBatch,
        stated_retention: Option<Duration>,
        is_store_empty: bool,
    ) -> Result<Self, Error> {
        let stored_retention = batch.get_audit_retention().await?;
        let times = batch.map_rows("SELECT created FROM audit", |row, _| Ok(row.try_get(0)?));
        let stored_times: HashSet<Micros> = times.await?.into_iter().collect();
        Ok(Self {
            retention: stated_retention.map_or(stored_retention, timestamp::from_duration),
            inherits_retention: stated_retention.is_none()
                && is_store_empty
                && stored_times.is_empty(),
            inference_time: None,
            erasure_time: batch.clock.get_erasure_time(),
            stored_times,
        })
    }

    /// Takes the `retention` that a backup of `backup_time` records, if any.
    pub fn inherit_retention(&mut self, retention: Option<Micros>, backup_time: Micros) {
        if self.inherits_retention {
            match retention {
                Some(retention @ 0..) => self.retention = retention,
                _ => self.inference_time = Some(backup_time),
            }
        }
    }

    /// Whether the store needs the backup's entry with the timestamp `time`.
    pub fn accepts_entry(&mut self, time: Micros) -> bool {
        let age = self.inference_time.map(|backup_time| backup_time.saturating_sub(time));
        if age > Some(MAX_DEFAULT_ENTRY_AGE) {
            self.retention = MAX_AUDIT_RETENTION;
        }
        self.retention != 0
            && time >= self.erasure_time.saturating_sub(self.retention)
            && !self.stored_times.contains(&time)
    }
}
