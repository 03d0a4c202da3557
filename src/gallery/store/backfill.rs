//! Queries for adding templates of a space that no index of this process holds.

use sqlx::Row;

use super::{Transaction, WriteBatch};
use crate::gallery::types::RowId;
use crate::gallery::{Error, PhotoKey};
use crate::types::template::Template;

/// Selects the photos `p` that have no template in the space `$1`.
const PHOTOS_WITHOUT_TEMPLATE: &str = "FROM photos p WHERE NOT EXISTS (
    SELECT 1 FROM templates t
    WHERE (t.collection, t.subject, t.photo, t.space) = (p.collection, p.subject, p.key, $1))";

impl Transaction {
    /// Lists the photos that have no template in `space`.
    pub async fn list_photos_without_template(
        &mut self,
        space: RowId,
    ) -> Result<Vec<PhotoKey>, Error> {
        let sql = format!("SELECT p.collection, p.subject, p.key {PHOTOS_WITHOUT_TEMPLATE}");
        let query = sqlx::query(sqlx::AssertSqlSafe(sql)).bind(space);
        let rows = query.fetch_all(self.connection()).await?;
        let keys = rows.iter().map(|row| {
            let (collection, subject, photo) = (row.try_get(0)?, row.try_get(1)?, row.try_get(2)?);
            Ok(PhotoKey { collection, subject, photo })
        });
        keys.collect()
    }
}

impl WriteBatch {
    /// Stores a template unless its photo has been erased or has one in `space`. Returns whether it
    /// was stored.
    ///
    /// It is not in the change log, where a long run of entries would make a running server rebuild
    /// its index. A server that uses `space` computes any template that its index lacks.
    pub async fn backfill_template(
        &mut self,
        key: PhotoKey,
        space: RowId,
        template: &Template,
        auxiliary_template: Option<&[u8]>,
    ) -> Result<bool, Error> {
        let sql = format!(
            "SELECT p.key {PHOTOS_WITHOUT_TEMPLATE} AND (p.collection, p.subject, p.key) = ($2, $3, $4)"
        );
        let query = sqlx::query(sqlx::AssertSqlSafe(sql)).bind(space);
        let query = query.bind(key.collection).bind(key.subject).bind(key.photo);
        let is_missing = query.fetch_optional(self.connection()).await?.is_some();
        if is_missing {
            self.insert_template(key, space, template, auxiliary_template).await?;
        }
        Ok(is_missing)
    }
}
