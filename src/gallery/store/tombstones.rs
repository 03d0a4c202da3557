//! Tombstones: the uids of erased collections, subjects and photos.

use std::collections::HashSet;

use sqlx::Row;

use super::read::read_subject_key;
use super::{Transaction, WriteBatch, format_sql_list};
use crate::gallery::Error;

/// `uid` has no index, so each query scans a table and should cover many values.
const MAX_UIDS_PER_QUERY: usize = 16_384;

impl Transaction {
    /// The tombstones of the commits after change log `position`. -1 selects all.
    pub async fn list_tombstones(&mut self, position: i64) -> Result<Vec<i64>, Error> {
        let query = sqlx::query_scalar("SELECT uid FROM tombstones WHERE position > $1");
        Ok(query.bind(position).fetch_all(self.connection()).await?)
    }
}

impl WriteBatch {
    pub(super) fn add_tombstone(&mut self, uid: i64) {
        self.insert_integer_row("tombstones", &[uid, self.first_change]);
    }

    /// Erases the collections, subjects and photos whose uid is in `known` and that have no tombstone.
    /// Returns their count.
    pub async fn reapply_tombstones(&mut self, known: &HashSet<i64>) -> Result<usize, Error> {
        let stored: HashSet<i64> = self.list_tombstones(-1).await?.into_iter().collect();
        let missing: Vec<i64> = known.difference(&stored).copied().collect();
        let mut erasure_count = 0;
        for uids in missing.chunks(MAX_UIDS_PER_QUERY) {
            erasure_count += self.erase_by_uid(uids).await?;
            // An object that was created after the lost state has no row, but a backup may hold it.
            uids.iter().for_each(|&uid| self.add_tombstone(uid));
        }
        Ok(erasure_count)
    }

    async fn erase_by_uid(&mut self, uids: &[i64]) -> Result<usize, Error> {
        let uids = format_sql_list(uids.iter().copied());
        let sql = format!("SELECT name FROM collections WHERE retired = 0 AND uid IN {uids}");
        let names: Vec<String> = self.map_rows(&sql, |row, _| Ok(row.try_get(0)?)).await?;
        for name in &names {
            self.mark_collection_deleted(name).await?;
        }

        let sql = format!("SELECT collection, key FROM subjects WHERE uid IN {uids}");
        let subjects = self.map_rows(&sql, |row, _| read_subject_key(row)).await?;
        for &key in &subjects {
            self.erase_subject(key).await?;
        }

        let sql = format!("SELECT collection, subject, key FROM photos WHERE uid IN {uids}");
        let photos =
            self.map_rows(&sql, |row, _| Ok(read_subject_key(row)?.photo_key(row.try_get(2)?)));
        let photos = photos.await?;
        for &key in &photos {
            self.erase_photo(key).await?;
        }
        Ok(names.len() + subjects.len() + photos.len())
    }
}
