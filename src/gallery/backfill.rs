//! Adds templates of another embedding space to a gallery, beside the server that has it open.
//!
//! It takes no lock on the data directory. Its transactions are short, so that they delay neither
//! the server's writes nor the WAL truncation after an erasure.

use std::path::Path;

use super::store::Store;
use super::types::RowId;
use super::{DataDirectory, Error, GalleryOptions, PhotoKey};
use crate::types::template::{EmbeddingSpace, Template};

/// A connection to a gallery that only reads crops and adds templates.
pub struct TemplateBackfill {
    store: Store,
    space_key: RowId,
}

impl TemplateBackfill {
    pub async fn open(
        data_dir: &Path,
        options: &GalleryOptions,
        space: &EmbeddingSpace,
    ) -> Result<Self, Error> {
        if options.database_url.is_none() && !DataDirectory::has_gallery(data_dir) {
            return Err(Error::GalleryNotFound(data_dir.to_owned()));
        }
        let store = Store::connect(data_dir, options).await?;
        // A write would migrate the schema under the older server.
        store.check_schema_is_current().await?;
        let mut batch = store.begin_batch().await?;
        let space_key = batch.get_or_insert_space(space).await?;
        batch.commit().await?;
        Ok(Self { store, space_key })
    }

    pub async fn list_photos_without_template(&self) -> Result<Vec<PhotoKey>, Error> {
        let read = self.store.run_read(async |mut transaction| {
            transaction.list_photos_without_template(self.space_key).await
        });
        read.await
    }

    /// Returns the crop of each of `keys`. It is empty if it is corrupt or has been erased.
    pub async fn read_crops(&self, keys: &[PhotoKey]) -> Result<Vec<(PhotoKey, Vec<u8>)>, Error> {
        self.store.read_crops(keys).await
    }

    /// Stores templates with their packed auxiliary templates, and returns how many were new.
    pub async fn add_templates(
        &self,
        templates: &[(PhotoKey, Template, Option<Vec<u8>>)],
    ) -> Result<usize, Error> {
        let (mut batch, mut added_count) = (self.store.begin_batch().await?, 0);
        for (key, template, auxiliary_template) in templates {
            if !template.is_finite() {
                return Err(Error::NonFiniteTemplate);
            }
            let auxiliary_template = auxiliary_template.as_deref();
            let is_added =
                batch.backfill_template(*key, self.space_key, template, auxiliary_template).await?;
            added_count += usize::from(is_added);
        }
        batch.commit().await?;
        Ok(added_count)
    }

    pub async fn close(self) {
        self.store.close().await;
    }
}
