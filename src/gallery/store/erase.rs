//! Erases photos, subjects and collections. Each leaves a tombstone, so that a restore skips it.

use std::ops::RangeInclusive;

use sqlx::{AssertSqlSafe, Row};

use super::cell::CellOwner;
use super::cell_tables::{OwnerTable, PHOTOS, SUBJECTS, TEMPLATES};
use super::{ChangeTarget, WriteBatch};
use crate::gallery::types::RowId;
use crate::gallery::{Error, PhotoKey, SubjectKey};

/// Keeps other writes from starving and the write-ahead log small.
const MAX_PURGED_SUBJECTS_PER_COMMIT: i64 = 32;

/// A range of values for each leading column of a primary key.
type KeyRanges<'a> = &'a [RangeInclusive<RowId>];

impl WriteBatch {
    /// Marks the collection for [`Self::purge_deleted_collection`]. Idempotent, so that a partially
    /// failed deletion can be retried.
    pub async fn mark_collection_deleted(&mut self, name: &str) -> Result<(), Error> {
        // PostgreSQL rejects text with a NUL instead of matching no row.
        if name.contains('\0') {
            return Err(Error::CollectionNotFound);
        }
        let update = "UPDATE collections SET retired = 1 WHERE name = $1 RETURNING key, uid";
        let update = sqlx::query_as(update).bind(name);
        let found: Vec<(RowId, i64)> = update.fetch_all(self.connection()).await?;
        let (_, uid) = found.into_iter().max().ok_or(Error::CollectionNotFound)?;
        self.add_tombstone(uid);
        self.log_change(ChangeTarget::Collection);
        self.remove_collection_from_api_keys(name).await
    }

    /// Erases part of a deleted collection. Returns false if nothing was left to erase.
    pub async fn purge_deleted_collection(&mut self) -> Result<bool, Error> {
        let query = sqlx::query_scalar("SELECT key FROM collections WHERE retired = 1 LIMIT 1");
        let Some(collection) = query.fetch_optional(self.connection()).await? else {
            return Ok(false);
        };
        let query = "SELECT key FROM subjects WHERE collection = $1 ORDER BY key LIMIT $2";
        let query = sqlx::query_scalar(query).bind(collection).bind(MAX_PURGED_SUBJECTS_PER_COMMIT);
        if let Some(last) = query.fetch_all(self.connection()).await?.pop() {
            let ranges = [collection..=collection, 0..=last];
            self.delete_rows(&[TEMPLATES, PHOTOS, SUBJECTS], &ranges, true).await?;
        } else {
            let delete = sqlx::query("DELETE FROM collections WHERE key = $1").bind(collection);
            delete.execute(self.connection()).await?;
        }
        self.has_changes = true;
        Ok(true)
    }

    /// Erases a photo's id, its crop, and its templates and auxiliary templates in every space.
    pub async fn erase_photo(&mut self, key: PhotoKey) -> Result<(), Error> {
        self.log_change(ChangeTarget::Subject(key.subject_key()));
        let ranges = [key.collection, key.subject, key.photo].map(|key| key..=key);
        self.delete_rows(&[TEMPLATES, PHOTOS], &ranges, true).await
    }

    pub async fn erase_subject(&mut self, key: SubjectKey) -> Result<(), Error> {
        self.log_change(ChangeTarget::Subject(key));
        let ranges = [key.collection, key.subject].map(|key| key..=key);
        self.delete_rows(&[TEMPLATES, PHOTOS, SUBJECTS], &ranges, true).await
    }

    /// Deletes the row of `owner` in the last of `tables`, and its rows in the others, without a
    /// tombstone.
    pub(super) async fn remove_rows(
        &mut self,
        tables: &[OwnerTable],
        owner: CellOwner,
    ) -> Result<(), Error> {
        let key_columns = tables.last().map_or(&[][..], |table| table.key_columns);
        let ranges: Vec<_> = key_columns.iter().zip(owner).map(|(_, key)| key..=key).collect();
        self.delete_rows(tables, &ranges, false).await
    }

    /// Deletes rows from each of `owners` and wipes their cells. With `add_tombstones`, the last
    /// table's rows get tombstones.
    async fn delete_rows(
        &mut self,
        owners: &[OwnerTable],
        ranges: KeyRanges<'_>,
        add_tombstones: bool,
    ) -> Result<(), Error> {
        for (index, owner) in owners.iter().enumerate() {
            let needs_tombstone = add_tombstones && index + 1 == owners.len();
            let sql = build_delete_statement(owner, ranges, needs_tombstone);
            let delete = sqlx::raw_sql(AssertSqlSafe(sql));
            for row in delete.fetch_all(self.connection()).await? {
                for (position, &(_, kind)) in owner.cell_columns.iter().enumerate() {
                    self.wipe_cell(kind, row.try_get(position)?);
                }
                if needs_tombstone {
                    self.add_tombstone(row.try_get("uid")?);
                }
            }
        }
        Ok(())
    }
}

fn build_delete_statement(owner: &OwnerTable, ranges: KeyRanges, with_uid: bool) -> String {
    let conditions = owner.key_columns.iter().zip(ranges).map(|(column, range)| {
        match range.clone().into_inner() {
            (first, last) if first == last => format!("{column} = {first}"),
            (first, last) => format!("{column} BETWEEN {first} AND {last}"),
        }
    });
    let conditions: Vec<_> = conditions.collect();
    let cells = owner.cell_columns.iter().map(|&(column, _)| column);
    let returned: Vec<_> = cells.chain(with_uid.then_some("uid")).collect();
    let (conditions, returned) = (conditions.join(" AND "), returned.join(", "));
    let table = owner.name;
    format!("DELETE FROM {table} WHERE {conditions} RETURNING {returned}")
}
