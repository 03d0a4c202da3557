//! Queries on the `collections` and `spaces` tables.

use sqlx::Row;
use sqlx::any::AnyRow;

use super::{ChangeTarget, Transaction, WriteBatch, generate_random_id};
use crate::gallery::types::RowId;
use crate::gallery::types::state::CollectionState;
use crate::gallery::{Error, RiskOverrides, timestamp};
use crate::types::template::EmbeddingSpace;

/// A risk outside the valid range reads as the lowest valid one, so that matching fails closed.
fn read_risk(row: &AnyRow, column: &str) -> Result<Option<f64>, Error> {
    let risk: Option<f64> = row.try_get(column)?;
    Ok(risk.map(|risk| {
        if RiskOverrides::RANGE.contains(&risk) { risk } else { *RiskOverrides::RANGE.start() }
    }))
}

impl Transaction {
    /// The collections that have not been deleted.
    pub async fn list_collections(&mut self) -> Result<Vec<CollectionState>, Error> {
        let collections = self.map_rows("SELECT * FROM collections WHERE retired = 0", |row, _| {
            Ok(CollectionState {
                key: row.try_get("key")?,
                uid: row.try_get("uid")?,
                name: row.try_get("name")?,
                risks: RiskOverrides {
                    verify: read_risk(row, "verify_risk")?,
                    identify: read_risk(row, "identify_risk")?,
                },
                // A negative period would erase every subject.
                retention: row.try_get::<i64, _>("retention")?.max(0),
                updated_at: row.try_get("amended")?,
                created_at: timestamp::to_system_time(row.try_get("created")?),
            })
        });
        collections.await
    }

    /// The key of `space`, or 0 if nothing was ever stored in it.
    pub async fn find_space_key(&mut self, space: &EmbeddingSpace) -> Result<RowId, Error> {
        let query = "SELECT key FROM spaces WHERE (id, dimension, metric) = ($1, $2, $3)";
        let query = sqlx::query_scalar(query)
            .bind(&space.id)
            .bind(space.dimension as i64)
            .bind(space.metric.to_string());
        Ok(query.fetch_optional(self.connection()).await?.unwrap_or(0))
    }
}

impl WriteBatch {
    pub async fn get_or_insert_space(&mut self, space: &EmbeddingSpace) -> Result<RowId, Error> {
        if let key @ 1.. = self.find_space_key(space).await? {
            return Ok(key);
        }
        let key = self.allocate_row_id();
        sqlx::query("INSERT INTO spaces (key, id, dimension, metric) VALUES ($1, $2, $3, $4)")
            .bind(key)
            .bind(&space.id)
            .bind(space.dimension as i64)
            .bind(space.metric.to_string())
            .execute(self.connection())
            .await?;
        self.log_change(ChangeTarget::Gallery);
        Ok(key)
    }

    /// A collection with default settings, which [`Self::save_collection`] stores.
    pub fn new_collection(&mut self, name: &str) -> CollectionState {
        CollectionState {
            key: self.allocate_row_id(),
            uid: generate_random_id(),
            name: name.to_owned(),
            risks: RiskOverrides::default(),
            retention: 0,
            updated_at: 0,
            created_at: timestamp::to_system_time(self.now),
        }
    }

    /// Inserts or updates a collection.
    pub async fn save_collection(&mut self, state: &CollectionState) -> Result<(), Error> {
        sqlx::query(
            "INSERT INTO collections
                 (key, name, verify_risk, identify_risk, created, retired, retention, uid, amended)
             VALUES ($1, $2, $3, $4, $5, 0, $6, $7, $8) ON CONFLICT (key)
             DO UPDATE SET verify_risk = $3, identify_risk = $4, created = $5, retention = $6,
                           uid = $7, amended = $8",
        )
        .bind(state.key)
        .bind(&state.name)
        .bind(state.risks.verify)
        .bind(state.risks.identify)
        .bind(timestamp::from_system_time(state.created_at))
        .bind(state.retention)
        .bind(state.uid)
        .bind(state.updated_at)
        .execute(self.connection())
        .await?;
        self.log_change(ChangeTarget::Collection);
        Ok(())
    }
}
