//! Cell storage. Cells are the only rows with personal data, and SQLite must never copy one.
//!
//! When a row is deleted, resized or inserted between others, SQLite moves its neighbors and may
//! leave their old bytes in the unused part of a page, beyond the reach of erasure. So a cell is
//! appended under a new highest key and then only overwritten at the same length: with zeros to
//! erase it, or with another value to reuse it.
//!
//! PostgreSQL copies a row on update, so there an erased cell is deleted.

use sqlx::AssertSqlSafe;

use super::cell::{CellKind, CellOwner, CellTable};
use super::format_sql_list;
use super::write_batch::{ColumnValue, WriteBatch};
use crate::gallery::Error;
use crate::gallery::types::RowId;

impl CellTable {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ids => "id_cells",
            Self::Details => "detail_cells",
            Self::Crops => "crop_cells",
            Self::Templates => "template_cells",
            Self::AuxiliaryTemplates => "attachment_cells",
        }
    }
}

impl CellKind {
    pub fn table(self) -> CellTable {
        match self {
            Self::Id | Self::Terms => CellTable::Ids,
            Self::Metadata | Self::PhotoId => CellTable::Details,
            Self::Crop => CellTable::Crops,
            Self::Template => CellTable::Templates,
            Self::AuxiliaryTemplate => CellTable::AuxiliaryTemplates,
        }
    }
}

/// A table whose rows reference cells.
pub struct OwnerTable {
    pub name: &'static str,
    /// Its primary key: collection, subject, and optionally photo and space.
    pub key_columns: &'static [&'static str],
    pub cell_columns: &'static [(&'static str, CellKind)],
}

pub const SUBJECTS: OwnerTable = OwnerTable {
    name: "subjects",
    key_columns: &["collection", "key"],
    cell_columns: &[
        ("id_cell", CellKind::Id),
        ("metadata_cell", CellKind::Metadata),
        ("terms_cell", CellKind::Terms),
    ],
};

pub const PHOTOS: OwnerTable = OwnerTable {
    name: "photos",
    key_columns: &["collection", "subject", "key"],
    cell_columns: &[("id_cell", CellKind::PhotoId), ("crop_cell", CellKind::Crop)],
};

pub const TEMPLATES: OwnerTable = OwnerTable {
    name: "templates",
    key_columns: &["collection", "subject", "photo", "space"],
    cell_columns: &[("cell", CellKind::Template), ("attachment_cell", CellKind::AuxiliaryTemplate)],
};

/// Rounds up by at most 1/16, so that values of similar length can reuse each other's cells.
fn round_up_cell_size(min_size: usize) -> usize {
    min_size.next_multiple_of((min_size.next_power_of_two() / 32).max(16))
}

impl WriteBatch {
    /// Stores `value` in the smallest suitable free cell, or else in a new one.
    pub(super) async fn store_cell(
        &mut self,
        kind: CellKind,
        owner: CellOwner,
        value: &[u8],
    ) -> Result<RowId, Error> {
        let (cell_table, aad) = (kind.table(), kind.to_aad(owner));
        let size = round_up_cell_size(self.keyring.compute_cell_size(value));
        let Some((cell, size)) = self.take_free_cell(cell_table, size).await? else {
            let cell = self.allocate_row_id();
            let data = ColumnValue::Bytes(self.keyring.seal_cell(aad, value, size));
            self.insert_row(cell_table.name(), vec![ColumnValue::Integer(cell), data]);
            return Ok(cell);
        };
        let data = self.keyring.seal_cell(aad, value, size as usize);
        self.overwrite_cell(cell_table, cell, data).await?;
        Ok(cell)
    }

    /// Replaces the bytes of `cell` with `data`, which must have the same length.
    pub(super) async fn overwrite_cell(
        &mut self,
        cell_table: CellTable,
        cell: RowId,
        data: Vec<u8>,
    ) -> Result<(), Error> {
        let update = format!("UPDATE {} SET data = $1 WHERE key = $2", cell_table.name());
        let update = sqlx::query(AssertSqlSafe(update)).bind(data).bind(cell);
        update.execute(self.connection()).await?;
        self.has_changes = true;
        Ok(())
    }

    /// Erases cell `old` (0 for none) and points the owner's row to a new cell for `value`, if any.
    pub(super) async fn replace_cell(
        &mut self,
        owner: &OwnerTable,
        keys: CellOwner,
        (kind, old): (CellKind, RowId),
        value: Option<&[u8]>,
    ) -> Result<(), Error> {
        self.wipe_cell(kind, old);
        let new = match value {
            Some(value) => self.store_cell(kind, keys, value).await?,
            None => 0,
        };
        let column = owner.cell_columns.iter().find(|cell| cell.1 == kind);
        let (column, _) = column.expect("the table has a column for the cell kind");
        let mut sql = format!("UPDATE {} SET {column} = $1 WHERE TRUE", owner.name);
        for (number, name) in (2..).zip(owner.key_columns) {
            sql += &format!(" AND {name} = ${number}");
        }
        let mut update = sqlx::query(AssertSqlSafe(sql)).bind(new);
        for key in &keys[..owner.key_columns.len()] {
            update = update.bind(key);
        }
        update.execute(self.connection()).await?;
        Ok(())
    }

    async fn take_free_cell(
        &mut self,
        cell_table: CellTable,
        size: usize,
    ) -> Result<Option<(RowId, i64)>, Error> {
        if self.dialect.is_shared || self.exhausted_cell_sizes.contains(&(cell_table, size)) {
            return Ok(None);
        }
        let free_cell = sqlx::query_as(
            "DELETE FROM vacancies WHERE (vault, size, cell) = (
                 SELECT vault, size, cell FROM vacancies
                 WHERE vault = $1 AND size BETWEEN $2 AND 4 * $2 ORDER BY size, cell LIMIT 1)
             RETURNING cell, size",
        );
        let free_cell = free_cell.bind(cell_table as i64).bind(size as i64);
        let free_cell = free_cell.fetch_all(self.connection()).await?.pop();
        if free_cell.is_none() {
            self.exhausted_cell_sizes.insert((cell_table, size));
        }
        Ok(free_cell)
    }

    /// Schedules `cell` for erasure at the next flush, unless it is 0.
    pub(super) fn wipe_cell(&mut self, kind: CellKind, cell: RowId) {
        if cell != 0 {
            self.has_changes = true;
            self.pending_wipes.entry(kind.table()).or_default().push(cell);
        }
    }

    pub(super) async fn flush_wipes(&mut self) -> Result<(), Error> {
        for (cell_table, cells) in std::mem::take(&mut self.pending_wipes) {
            let (table, number, cells) =
                (cell_table.name(), cell_table as i64, format_sql_list(cells));
            let script = if self.dialect.is_shared {
                format!("DELETE FROM {table} WHERE key IN {cells}")
            } else {
                format!(
                    "UPDATE {table} SET data = zeroblob(length(data)) WHERE key IN {cells};
                     INSERT OR IGNORE INTO vacancies (vault, size, cell)
                     SELECT {number}, length(data), key FROM {table} WHERE key IN {cells}"
                )
            };
            let script = sqlx::raw_sql(AssertSqlSafe(script));
            script.execute(self.connection()).await?;
        }
        Ok(())
    }
}
