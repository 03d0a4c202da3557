//! Re-encodes every cell: to enable encryption, to rotate its key, or to add checksums to the cells of
//! schema version 1. Each step commits a few subjects and leaves every cell readable, so a kill loses
//! nothing and the next start continues.

use sqlx::Row;

use super::cell::{CellOwner, is_encrypted};
use super::cell_tables::{OwnerTable, PHOTOS, SUBJECTS, TEMPLATES};
use super::read::get_blob;
use super::{Store, WriteBatch};
use crate::gallery::{Error, SubjectKey};

const MAX_SUBJECTS_PER_COMMIT: usize = 64;

impl Store {
    /// Validates the operator's key, and re-encodes the cells that lack the current encoding.
    pub async fn upgrade_cell_encoding(&self) -> Result<(), Error> {
        let mut batch = self.begin_batch().await?;
        batch.ensure_data_key().await?;
        batch.commit().await?;
        self.finish_rotation().await?;
        // Cells without a checksum stay readable, so a full disk need not prevent the start.
        match self.add_checksums().await {
            Err(Error::DiskFull) => {
                tracing::warn!("the disk is full; the next start adds the remaining checksums");
                Ok(())
            }
            result => result,
        }
    }

    /// Re-encrypts all cells with a new data key, wrapped by the operator's primary key. Returns
    /// false, without changes, if that primary key is already in use.
    pub async fn rotate_key(&self) -> Result<bool, Error> {
        let mut batch = self.begin_batch().await?;
        if batch.is_wrapped_by_primary_key()? {
            return Ok(false);
        }
        batch.add_data_key().await?;
        batch.commit().await?;
        self.finish_rotation().await.map(|()| true)
    }

    async fn finish_rotation(&self) -> Result<(), Error> {
        let batch = self.begin_batch().await?;
        if !batch.keyring.is_rotating() {
            return batch.commit().await;
        }
        tracing::info!("encrypting the gallery with a new key");
        let generation = batch.keyring.current_generation();
        let mut batch = self.reencode_all_subjects(batch).await?;
        batch.delete_data_keys_before(generation).await?;
        batch.mark_cells_checked().await?;
        batch.commit().await?;
        self.truncate_wal().await
    }

    async fn add_checksums(&self) -> Result<(), Error> {
        let mut batch = self.begin_batch().await?;
        if batch.has_unchecked_cells().await? {
            tracing::info!("adding checksums to the stored values");
            batch = self.reencode_all_subjects(batch).await?;
            batch.mark_cells_checked().await?;
        }
        batch.commit().await
    }

    /// Starts with `batch`, and returns an open batch in which no cell is outdated.
    async fn reencode_all_subjects(&self, mut batch: WriteBatch) -> Result<WriteBatch, Error> {
        let mut last = SubjectKey::MIN;
        while let Some(batch_end) = self.with_timeout(batch.reencode_subjects_after(last)).await? {
            self.with_timeout(batch.commit()).await?;
            (batch, last) = (self.begin_batch().await?, batch_end);
        }
        Ok(batch)
    }
}

impl WriteBatch {
    /// Creates the first data key, if there is a key file and no data key.
    pub(super) async fn ensure_data_key(&mut self) -> Result<(), Error> {
        if self.key_provider.has_key() && self.keyring.current_key().is_none() {
            self.add_data_key().await?;
            self.refresh_keyring().await?;
        }
        Ok(())
    }

    /// Re-encodes the next subjects after `last`, and returns the last one processed.
    async fn reencode_subjects_after(
        &mut self,
        last: SubjectKey,
    ) -> Result<Option<SubjectKey>, Error> {
        let next = self.list_subject_keys_after(last, MAX_SUBJECTS_PER_COMMIT).await?;
        for run in next.chunk_by(|a, b| a.collection == b.collection) {
            for owner in [&SUBJECTS, &PHOTOS, &TEMPLATES] {
                self.reencode_cells(owner, run[0], run[run.len() - 1]).await?;
            }
        }
        Ok(next.last().copied())
    }

    /// Re-encodes the cells of the subjects from `first` to `last`, which share a collection.
    async fn reencode_cells(
        &mut self,
        owner: &OwnerTable,
        first: SubjectKey,
        last: SubjectKey,
    ) -> Result<(), Error> {
        for &(column, kind) in owner.cell_columns {
            let sql = format!(
                "SELECT o.*, cell.data FROM {} o JOIN {} cell ON cell.key = o.{column}
                 WHERE o.collection = {} AND o.{} BETWEEN {} AND {}",
                owner.name,
                kind.table().name(),
                first.collection,
                owner.key_columns[1],
                first.subject,
                last.subject,
            );
            for row in self.fetch_rows(&sql).await? {
                let (old, cell) = (row.try_get(column)?, get_blob(&row, "data"));
                if self.keyring.has_current_encoding(&cell) {
                    continue;
                }
                let mut keys = CellOwner::default();
                for (key, &key_column) in keys.iter_mut().zip(owner.key_columns) {
                    *key = row.try_get(key_column)?;
                }
                match self.keyring.open_cell(kind.to_aad(keys), &cell) {
                    Ok(value) if self.keyring.compute_cell_size(&value) <= cell.len() => {
                        let data = self.keyring.seal_cell(kind.to_aad(keys), &value, cell.len());
                        self.overwrite_cell(kind.table(), old, data).await?;
                    }
                    Ok(value) => self.replace_cell(owner, keys, (kind, old), Some(&value)).await?,
                    // A corrupt cell stays corrupt, but an encrypted gallery must hold no plaintext.
                    Err(_) if self.keyring.current_key().is_some() && !is_encrypted(&cell) => {
                        self.overwrite_cell(kind.table(), old, vec![0; cell.len()]).await?;
                    }
                    Err(_) => {}
                }
            }
        }
        Ok(())
    }
}
