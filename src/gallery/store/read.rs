//! Reads subjects, crops and auxiliary templates.

use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use super::cell::CellKind;
use super::{Transaction, codec, format_sql_list};
use crate::gallery::timestamp::{self, Micros};
use crate::gallery::types::RowId;
use crate::gallery::types::state::compute_expiry;
use crate::gallery::{
    Error, ExportedPhoto, ExportedTemplate, Metadata, Photo, PhotoKey, Subject, SubjectKey,
    SubjectTerms,
};
use crate::types::spectrum::Spectrum;

/// Joins the cells of the subjects `s`. Outer joins keep a subject whose cell is missing.
pub(super) const SUBJECT_CELL_JOINS: &str = "
    LEFT JOIN id_cells id ON id.key = s.id_cell
    LEFT JOIN detail_cells metadata ON metadata.key = s.metadata_cell
    LEFT JOIN id_cells terms ON terms.key = s.terms_cell";

/// The columns and the `FROM` clause of a query for the templates `t`.
pub(super) const TEMPLATE_COLUMNS: &str = "
    t.subject, t.photo, t.space, t.attachment_cell, s.id AS space_id, s.dimension, s.metric,
    cell.data AS template, attachment.data AS attachment
    FROM templates t JOIN spaces s ON s.key = t.space
    LEFT JOIN template_cells cell ON cell.key = t.cell
    LEFT JOIN attachment_cells attachment ON attachment.key = t.attachment_cell";

/// The bytes in `column`. A missing value is empty, which as a cell decodes as corrupt.
pub(super) fn get_blob(row: &AnyRow, column: &str) -> Vec<u8> {
    row.try_get(column).unwrap_or_default()
}

/// The key in the first two columns.
pub(super) fn read_subject_key(row: &AnyRow) -> Result<SubjectKey, Error> {
    Ok(SubjectKey { collection: row.try_get(0)?, subject: row.try_get(1)? })
}

/// The key of the photo in `photo_column`, whose subject is in the column `subject`.
pub(super) fn read_photo_key(
    collection: RowId,
    row: &AnyRow,
    photo_column: &str,
) -> Result<PhotoKey, Error> {
    Ok(PhotoKey { collection, subject: row.try_get("subject")?, photo: row.try_get(photo_column)? })
}

/// A subject, with the keys that it is stored under.
#[derive(Default)]
pub struct StoredSubject {
    pub key: SubjectKey,
    pub id: String,
    pub metadata: Metadata,
    pub(super) metadata_cell: RowId,
    pub terms: SubjectTerms,
    pub(super) terms_cell: RowId,
    pub photos: Vec<StoredPhoto>,
    pub(super) created_at: Micros,
    pub(super) inactive: bool,
    pub(super) corruption: Corruption,
}

/// Which fields of a [`StoredSubject`] are substitutes for corrupt cells.
#[derive(Default, PartialEq)]
pub(super) struct Corruption {
    pub id: bool,
    pub metadata: bool,
    pub terms: bool,
}

/// A photo, with the key that it is stored under.
pub struct StoredPhoto {
    pub key: PhotoKey,
    pub photo: Photo,
}

/// Selects subjects of a collection.
pub enum SubjectSelector {
    /// The first key and the maximum count.
    From(RowId, usize),
    Keys(Vec<RowId>),
}

impl StoredSubject {
    pub fn find_photo(&self, id: &str) -> Option<PhotoKey> {
        let found = self.photos.iter().find(|stored| stored.photo.id == id);
        found.map(|stored| stored.key)
    }

    /// `retention` is that of the subject's collection.
    pub fn into_subject(self, retention: Micros) -> Subject {
        let expires = self.terms.expires_at.map_or(timestamp::NEVER, timestamp::from_system_time);
        let expiry = compute_expiry(self.created_at, expires, retention);
        Subject {
            corrupt: self.corruption != Corruption::default()
                || self.photos.iter().any(|stored| stored.photo.corrupt),
            inactive: self.inactive,
            id: self.id,
            metadata: self.metadata,
            terms: self.terms,
            retained_until: (expiry != timestamp::NEVER).then(|| timestamp::to_system_time(expiry)),
            photos: self.photos.into_iter().map(|stored| stored.photo).collect(),
            created_at: timestamp::to_system_time(self.created_at),
        }
    }
}

impl Transaction {
    pub async fn get_subject(&mut self, key: SubjectKey) -> Result<StoredSubject, Error> {
        let first = SubjectSelector::From(key.subject, 1);
        let found = self.list_subjects(key.collection, &first).await?.pop();
        found.filter(|stored| stored.key == key).ok_or(Error::SubjectNotFound)
    }

    /// Returns up to `limit` subject keys after `last`, across all collections.
    pub(super) async fn list_subject_keys_after(
        &mut self,
        last: SubjectKey,
        limit: usize,
    ) -> Result<Vec<SubjectKey>, Error> {
        let query = sqlx::query(
            "SELECT collection, key FROM subjects WHERE (collection, key) > ($1, $2)
             ORDER BY collection, key LIMIT $3",
        );
        let query = query.bind(last.collection).bind(last.subject).bind(limit as i64);
        let rows = query.fetch_all(self.connection()).await?;
        rows.iter().map(read_subject_key).collect()
    }

    /// Subjects in the order of their keys.
    pub async fn list_subjects(
        &mut self,
        collection: RowId,
        selector: &SubjectSelector,
    ) -> Result<Vec<StoredSubject>, Error> {
        let (filter, first, limit) = match selector {
            SubjectSelector::From(first, limit) => (String::new(), *first, *limit),
            SubjectSelector::Keys(keys) => {
                let list = format_sql_list(keys.iter().copied());
                (format!("AND key IN {list}"), 0, keys.len())
            }
        };
        let subquery = format!(
            "(SELECT * FROM subjects WHERE collection = $1 AND key >= $2 {filter}
              ORDER BY key LIMIT $3) s"
        );
        let arguments = [collection, first, limit as i64];
        let mut subjects = self.read_subject_rows(&subquery, arguments).await?;
        self.attach_photos(&subquery, arguments, &mut subjects).await?;
        Ok(subjects)
    }

    /// Reads the subjects that `subquery` selects, without their photos.
    async fn read_subject_rows(
        &mut self,
        subquery: &str,
        [collection, first, limit]: [i64; 3],
    ) -> Result<Vec<StoredSubject>, Error> {
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT s.key, s.created, s.inactive, s.metadata_cell, s.terms_cell, id.data AS id,
                    metadata.data AS metadata, terms.data AS terms
             FROM {subquery} {SUBJECT_CELL_JOINS} ORDER BY s.key"
        )));
        let query = query.bind(collection).bind(first).bind(limit);
        let rows = query.fetch_all(self.connection()).await?;
        rows.iter().map(|row| self.decode_subject(collection, row)).collect()
    }

    /// Decodes a row of `subjects` that was joined with [`SUBJECT_CELL_JOINS`].
    pub(super) fn decode_subject(
        &self,
        collection: RowId,
        row: &AnyRow,
    ) -> Result<StoredSubject, Error> {
        let key = SubjectKey { collection, subject: row.try_get("key")? };
        let terms_cell = row.try_get("terms_cell")?;
        let terms = (terms_cell != 0).then(|| get_blob(row, "terms"));
        let terms = self.keyring.decode_terms(key, terms.as_deref());
        let id = self.keyring.decode_subject_id(key, &get_blob(row, "id"));
        let metadata = self.keyring.decode_metadata(key, &get_blob(row, "metadata"));
        Ok(StoredSubject {
            key,
            id: id.value,
            metadata: metadata.value,
            metadata_cell: row.try_get("metadata_cell")?,
            terms: terms.value,
            terms_cell,
            photos: Vec::new(),
            created_at: row.try_get("created")?,
            inactive: row.try_get::<i64, _>("inactive")? != 0,
            corruption: Corruption {
                id: id.is_corrupt,
                metadata: metadata.is_corrupt,
                terms: terms.is_corrupt,
            },
        })
    }

    async fn attach_photos(
        &mut self,
        subquery: &str,
        [collection, first, limit]: [i64; 3],
        subjects: &mut [StoredSubject],
    ) -> Result<(), Error> {
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT p.subject, p.key, p.spectrum, p.created, id.data AS id FROM {subquery}
             CROSS JOIN photos p LEFT JOIN detail_cells id ON id.key = p.id_cell
             WHERE (p.collection, p.subject) = (s.collection, s.key) ORDER BY p.key"
        )));
        let query = query.bind(collection).bind(first).bind(limit);
        for row in query.fetch_all(self.connection()).await? {
            let key = read_photo_key(collection, &row, "key")?;
            let position = subjects.binary_search_by_key(&key.subject_key(), |stored| stored.key);
            let subject = &mut subjects[position.map_err(|_| Error::Corrupt("photo"))?];
            let id = self.keyring.decode_photo_id(key, &get_blob(&row, "id"));
            let spectrum = codec::decode_spectrum(row.try_get("spectrum")?);
            let photo = Photo {
                corrupt: id.is_corrupt || spectrum.is_err(),
                id: id.value,
                spectrum: spectrum.unwrap_or(Spectrum::Visible),
                created_at: timestamp::to_system_time(row.try_get("created")?),
            };
            subject.photos.push(StoredPhoto { key, photo });
        }
        Ok(())
    }

    /// A photo's crop. It is empty if it is corrupt or has been erased.
    pub async fn get_crop(&mut self, key: PhotoKey) -> Result<Vec<u8>, Error> {
        let cell: Option<Vec<u8>> = sqlx::query_scalar(
            "SELECT crop.data FROM photos p JOIN crop_cells crop ON crop.key = p.crop_cell
             WHERE p.collection = $1 AND p.subject = $2 AND p.key = $3",
        )
        .bind(key.collection)
        .bind(key.subject)
        .bind(key.photo)
        .fetch_optional(self.connection())
        .await?;
        let crop = cell.and_then(|cell| {
            self.keyring.decode_bytes(CellKind::Crop, key.to_cell_owner(0), &cell)
        });
        Ok(crop.unwrap_or_default())
    }

    /// For each of `subjects`, returns its auxiliary templates in `space`, except corrupt ones.
    pub async fn get_auxiliary_templates(
        &mut self,
        collection: RowId,
        subjects: &[Option<RowId>],
        space: RowId,
    ) -> Result<Vec<Vec<(Spectrum, Vec<u8>)>>, Error> {
        let sql = format!(
            "SELECT t.subject, t.photo, p.spectrum, cell.data FROM templates t
             JOIN photos p ON (p.collection, p.subject, p.key) = (t.collection, t.subject, t.photo)
             JOIN attachment_cells cell ON cell.key = t.attachment_cell
             WHERE t.collection = {collection} AND t.subject IN {} AND t.space = {space}
             ORDER BY t.subject, t.photo",
            format_sql_list(subjects.iter().flatten().copied())
        );
        let mut templates = vec![Vec::new(); subjects.len()];
        for row in self.fetch_rows(&sql).await? {
            let key = read_photo_key(collection, &row, "photo")?;
            let (owner, cell) = (key.to_cell_owner(space), get_blob(&row, "data"));
            let spectrum = codec::decode_spectrum(row.try_get("spectrum")?).ok();
            let bytes = self.keyring.decode_bytes(CellKind::AuxiliaryTemplate, owner, &cell);
            let template = spectrum.zip(bytes);
            for (list, _) in templates
                .iter_mut()
                .zip(subjects)
                .filter(|(_, subject)| **subject == Some(key.subject))
            {
                list.extend(template.clone());
            }
        }
        Ok(templates)
    }

    /// All that is stored for a photo, except corrupt templates.
    pub async fn export_photo(&mut self, key: PhotoKey) -> Result<ExportedPhoto, Error> {
        let crop = self.get_crop(key).await?;
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT {TEMPLATE_COLUMNS}
             WHERE t.collection = $1 AND t.subject = $2 AND t.photo = $3 ORDER BY t.space"
        )));
        let query = query.bind(key.collection).bind(key.subject).bind(key.photo);
        let rows = query.fetch_all(self.connection()).await?;
        let templates = rows.iter().filter_map(|row| self.decode_template_row(key, row));
        Ok(ExportedPhoto { crop, templates: templates.collect() })
    }

    /// Decodes a row of [`TEMPLATE_COLUMNS`]. `None` if either template is corrupt.
    pub(super) fn decode_template_row(
        &self,
        key: PhotoKey,
        row: &AnyRow,
    ) -> Option<ExportedTemplate> {
        let keys = key.to_cell_owner(row.try_get("space").ok()?);
        let dimension = row.try_get::<i64, _>("dimension").ok()? as usize;
        let metric = codec::decode_metric(&row.try_get::<String, _>("metric").ok()?).ok()?;
        let (cell, auxiliary_cell) = (get_blob(row, "template"), get_blob(row, "attachment"));
        let auxiliary_template = match row.try_get::<RowId, _>("attachment_cell").ok()? {
            0 => None,
            _ => Some(self.keyring.decode_bytes(
                CellKind::AuxiliaryTemplate,
                keys,
                &auxiliary_cell,
            )?),
        };
        let template = self.keyring.decode_template(keys, &cell, dimension, metric)?;
        Some(ExportedTemplate {
            space: row.try_get("space_id").ok()?,
            template,
            auxiliary_template,
        })
    }
}
