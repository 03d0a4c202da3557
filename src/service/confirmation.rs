//! An operator's confirmations, which affect every collection.

use super::{AuditAction, Error, RequestContext};
use crate::gallery::ActivationCounts;

impl RequestContext {
    /// Activates the subjects and keys that a restore left inactive.
    pub(crate) async fn activate_restored(&self) -> Result<ActivationCounts, Error> {
        self.require_all_collections()?;
        let activation = self.run_detached(|context| async move {
            let result = context.gallery().activate_restored().await;
            let outcome = match &result {
                Ok(counts) => {
                    format!("subjects {}, keys {}", counts.subject_count, counts.key_count)
                }
                Err(_) => "failed".to_owned(),
            };
            context.record_and_flush(AuditAction::Activate, "", None, &outcome).await;
            Ok(result?)
        });
        activation.await
    }

    /// Accepts the wall clock, and returns its previous skew in seconds.
    pub(crate) async fn confirm_clock(&self) -> Result<i64, Error> {
        self.require_all_collections()?;
        let confirmation = self.run_detached(|context| async move {
            let skew_seconds = context.gallery().confirm_clock().await?;
            let outcome = format!("skew {skew_seconds}s");
            context.record_and_flush(AuditAction::ConfirmClock, "", None, &outcome).await;
            Ok(skew_seconds)
        });
        confirmation.await
    }

    /// The wall clock's unconfirmed skew, in seconds.
    pub(crate) fn get_clock_skew_seconds(&self) -> i64 {
        self.gallery().get_clock_skew_seconds()
    }
}
