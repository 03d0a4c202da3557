//! Erasure notices, which stop a replica's in-flight enrollment from undoing a deletion made
//! through another replica. The change log is insufficient: it holds no ids, and a deletion that
//! precedes the enrollment's commit finds no subject to log.

use std::time::{Duration, Instant};

use super::cell::CellAad;
use super::{ChangeTarget, Transaction, WriteBatch};
use crate::gallery::types::state::ErasureDigest;
use crate::gallery::{Error, timestamp};

/// Short, because a notice is the digest of an id and therefore personal data.
pub const ERASURE_NOTICE_TTL: Duration = Duration::from_secs(120);

impl WriteBatch {
    /// Notifies the other replicas of an erasure request. A no-op on SQLite.
    pub async fn publish_erasure_notice(&mut self, digest: ErasureDigest) -> Result<(), Error> {
        if !self.dialect.is_shared {
            return Ok(());
        }
        let position = self.log_change(ChangeTarget::ErasureNotice);
        let size = self.keyring.compute_cell_size(&digest);
        let cell = self.keyring.seal_cell(CellAad::for_erasure_notice(position), &digest, size);
        let insert = sqlx::query("INSERT INTO notices (position, digest) VALUES ($1, $2)");
        insert.bind(position).bind(cell).execute(self.connection()).await?;
        Ok(())
    }

    /// Deletes the notices older than [`ERASURE_NOTICE_TTL`].
    pub async fn delete_expired_notices(&mut self) -> Result<(), Error> {
        let delete = "DELETE FROM notices WHERE created < now() - make_interval(secs => $1)";
        let delete = sqlx::query(delete).bind(ERASURE_NOTICE_TTL.as_secs_f64());
        self.has_changes |= delete.execute(self.connection()).await?.rows_affected() > 0;
        Ok(())
    }
}

impl Transaction {
    /// Returns the digest (`None` if its key was rotated out) and time of each notice after
    /// `position`. Ages use the database's clock, so replica clocks need not agree, and an
    /// enrollment sent after a deletion is never rejected.
    pub async fn list_notices_after(
        &mut self,
        position: i64,
    ) -> Result<Vec<(Option<ErasureDigest>, Instant)>, Error> {
        let notices = sqlx::query_as(
            "SELECT position, digest, (1e6 * extract(epoch FROM clock_timestamp() - created))::bigint
             FROM notices WHERE position > $1",
        );
        let query_start = Instant::now();
        let notices = notices.bind(position).fetch_all(self.connection()).await?;
        let decode_row = |(position, cell, age): (i64, Vec<u8>, i64)| {
            let digest = self.keyring.open_cell(CellAad::for_erasure_notice(position), &cell).ok();
            let digest = digest.and_then(|digest| ErasureDigest::try_from(&*digest).ok());
            let published_at =
                query_start.checked_sub(timestamp::to_duration(age)).unwrap_or(query_start);
            (digest, published_at)
        };
        Ok(notices.into_iter().map(decode_row).collect())
    }
}
