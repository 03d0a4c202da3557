//! Queries on the change log.

use super::Transaction;
use crate::gallery::types::RowId;
use crate::gallery::{Error, SubjectKey};

/// A longer backlog, as after a large restore, triggers a rebuild instead.
const MAX_CHANGES_PER_SYNC: usize = 1 << 18;

/// A position in one history of the database.
#[derive(Clone, Copy, PartialEq)]
pub struct LogPosition {
    pub position: i64,
    /// Random per commit, so that a diverged history has different positions.
    commit_id: i64,
}

/// The object of a change log entry.
#[derive(Clone, Copy, PartialEq)]
pub enum ChangeTarget {
    /// The spaces, the API keys or the data keys.
    Gallery,
    /// A collection, which was created, changed or deleted.
    Collection,
    Subject(SubjectKey),
    /// Changes no row. It only assigns a position to an erasure notice.
    ErasureNotice,
}

impl ChangeTarget {
    /// The `collection` and `subject` columns. Values below 1 are sentinels.
    pub(super) fn to_columns(self) -> [RowId; 2] {
        match self {
            Self::Gallery => [0, 0],
            Self::Collection => [-1, 0],
            Self::Subject(key) => [key.collection, key.subject],
            Self::ErasureNotice => [-1, -1],
        }
    }

    fn from_columns(collection: RowId, subject: RowId) -> Self {
        match (collection, subject) {
            (0, 0) => Self::Gallery,
            (_, 0) => Self::Collection,
            (_, ..0) => Self::ErasureNotice,
            _ => Self::Subject(SubjectKey { collection, subject }),
        }
    }

    /// Whether the target is in the small tables that are reloaded in full.
    pub fn is_setting(self) -> bool {
        matches!(self, Self::Gallery | Self::Collection)
    }
}

impl Transaction {
    pub async fn get_last_position(&mut self) -> Result<LogPosition, Error> {
        let last = "SELECT position, commit_id FROM changes ORDER BY position DESC LIMIT 1";
        let last = sqlx::query_as(last).fetch_optional(self.connection()).await?;
        let (position, commit_id) = last.ok_or(Error::Corrupt("change log"))?;
        Ok(LogPosition { position, commit_id })
    }

    /// Whether the database has lost the commit at `cursor`, as after a failover to a lagging
    /// standby.
    pub async fn has_lost_commit(&mut self, cursor: LogPosition) -> Result<bool, Error> {
        if self.get_last_position().await?.position < cursor.position {
            return Ok(true);
        }
        let query = sqlx::query_scalar("SELECT commit_id FROM changes WHERE position = $1");
        let stored: Option<i64> =
            query.bind(cursor.position).fetch_optional(self.connection()).await?;
        Ok(stored.is_some_and(|commit_id| commit_id != cursor.commit_id))
    }

    /// Returns the entries after `cursor`, or `None` if there are too many, the log was trimmed
    /// past `cursor`, or the history has diverged.
    pub async fn list_changes_after(
        &mut self,
        cursor: LogPosition,
    ) -> Result<Option<Vec<(LogPosition, ChangeTarget)>>, Error> {
        let rows = sqlx::query_as(
            "SELECT position, commit_id, collection, subject FROM changes WHERE position >= $1
             ORDER BY position LIMIT $2",
        );
        let rows = rows.bind(cursor.position).bind(MAX_CHANGES_PER_SYNC as i64);
        let rows = rows.fetch_all(self.connection()).await?;
        let is_complete = rows.len() < MAX_CHANGES_PER_SYNC;
        let mut changes = rows.into_iter().map(|(position, commit_id, collection, subject)| {
            (LogPosition { position, commit_id }, ChangeTarget::from_columns(collection, subject))
        });
        let is_contiguous = changes.next().is_some_and(|(first, _)| first == cursor);
        Ok((is_complete && is_contiguous).then(|| changes.collect()))
    }
}
