//! Creates and updates subjects. Each write appends to the change log.

use sqlx::Row;

use super::cell::CellKind;
use super::cell_tables::{SUBJECTS, TEMPLATES};
use super::read::{StoredPhoto, StoredSubject};
use super::{ChangeTarget, WriteBatch, codec, format_sql_list, generate_random_id};
use crate::gallery::timestamp::{self, Micros};
use crate::gallery::types::RowId;
use crate::gallery::{Error, Metadata, NewPhoto, Photo, PhotoKey, SubjectKey, SubjectTerms};
use crate::types::template::Template;

/// The default terms, which most subjects have, need no cell.
pub(super) fn encode_optional_terms(terms: &SubjectTerms) -> Option<Vec<u8>> {
    (*terms != SubjectTerms::default()).then(|| codec::encode_terms(terms))
}

impl WriteBatch {
    pub async fn create_subject(
        &mut self,
        collection: RowId,
        id: &str,
        metadata: Metadata,
        terms: SubjectTerms,
    ) -> Result<StoredSubject, Error> {
        let mut subject = StoredSubject {
            key: SubjectKey { collection, subject: self.allocate_row_id() },
            id: id.to_owned(),
            metadata,
            terms,
            created_at: self.now,
            ..StoredSubject::default()
        };
        self.insert_subject(&mut subject, generate_random_id(), 0).await?;
        Ok(subject)
    }

    /// Inserts the row and the cells of `subject`, without its photos, and sets its cell keys.
    pub(super) async fn insert_subject(
        &mut self,
        subject: &mut StoredSubject,
        uid: i64,
        updated_at: Micros,
    ) -> Result<(), Error> {
        let (owner, metadata) =
            (subject.key.to_cell_owner(), codec::encode_json(&subject.metadata));
        let id_cell = self.store_cell(CellKind::Id, owner, subject.id.as_bytes()).await?;
        subject.metadata_cell =
            self.store_cell(CellKind::Metadata, owner, metadata.as_bytes()).await?;
        if let Some(terms) = encode_optional_terms(&subject.terms) {
            subject.terms_cell = self.store_cell(CellKind::Terms, owner, &terms).await?;
        }
        let row = [
            subject.key.collection,
            subject.key.subject,
            subject.created_at,
            id_cell,
            subject.metadata_cell,
            subject.terms_cell,
            uid,
            updated_at,
            subject.inactive.into(),
        ];
        self.insert_integer_row("subjects", &row);
        self.log_change(ChangeTarget::Subject(subject.key));
        Ok(())
    }

    /// Replaces a subject's metadata and terms, erasing the old or corrupt cells. The subject must
    /// come from an earlier batch, and be updated at most once in this one.
    pub async fn update_subject(
        &mut self,
        subject: &mut StoredSubject,
        metadata: Metadata,
        terms: SubjectTerms,
    ) -> Result<(), Error> {
        let writes_metadata = subject.metadata != metadata || subject.corruption.metadata;
        let writes_terms = subject.terms != terms || subject.corruption.terms;
        if !writes_metadata && !writes_terms {
            return Ok(());
        }
        let owner = subject.key.to_cell_owner();
        if writes_metadata {
            let (old, new) = (subject.metadata_cell, codec::encode_json(&metadata));
            self.replace_cell(&SUBJECTS, owner, (CellKind::Metadata, old), Some(new.as_bytes()))
                .await?;
        }
        if writes_terms {
            let (old, new) = (subject.terms_cell, encode_optional_terms(&terms));
            self.replace_cell(&SUBJECTS, owner, (CellKind::Terms, old), new.as_deref()).await?;
            let update = "UPDATE subjects SET amended = $1 WHERE collection = $2 AND key = $3";
            let update = sqlx::query(update).bind(self.now);
            let update = update.bind(subject.key.collection).bind(subject.key.subject);
            update.execute(self.connection()).await?;
        }
        (subject.metadata, subject.terms) = (metadata, terms);
        (subject.corruption.metadata, subject.corruption.terms) = (false, false);
        self.log_change(ChangeTarget::Subject(subject.key));
        Ok(())
    }

    /// Activates those of `subjects` that are inactive, and returns their count.
    pub async fn activate_subjects(
        &mut self,
        collection: RowId,
        subjects: &[RowId],
    ) -> Result<u64, Error> {
        let update = format!(
            "UPDATE subjects SET inactive = 0
             WHERE collection = {collection} AND key IN {} AND inactive <> 0 RETURNING key",
            format_sql_list(subjects.iter().copied())
        );
        let activated: Vec<RowId> = self.map_rows(&update, |row, _| Ok(row.try_get(0)?)).await?;
        for &subject in &activated {
            self.log_change(ChangeTarget::Subject(SubjectKey { collection, subject }));
        }
        Ok(activated.len() as u64)
    }

    /// Deletes the template that a photo has in `space`, if there is one.
    pub async fn remove_template(&mut self, key: PhotoKey, space: RowId) -> Result<(), Error> {
        self.remove_rows(&[TEMPLATES], key.to_cell_owner(space)).await
    }

    pub async fn add_photo(
        &mut self,
        subject: &mut StoredSubject,
        space: RowId,
        new: &NewPhoto,
    ) -> Result<(), Error> {
        let key = subject.key.photo_key(self.allocate_row_id());
        let photo = Photo {
            id: new.id.clone(),
            spectrum: new.spectrum,
            created_at: timestamp::to_system_time(self.now),
            corrupt: false,
        };
        self.insert_photo(key, generate_random_id(), &photo, &new.crop).await?;
        subject.photos.push(StoredPhoto { key, photo });
        self.add_template(key, space, &new.template, new.auxiliary_template.as_deref()).await
    }

    /// Inserts the row and the cells of `photo`, without its templates.
    pub(super) async fn insert_photo(
        &mut self,
        key: PhotoKey,
        uid: i64,
        photo: &Photo,
        crop: &[u8],
    ) -> Result<(), Error> {
        let row = [
            key.collection,
            key.subject,
            key.photo,
            codec::encode_spectrum(photo.spectrum),
            timestamp::from_system_time(photo.created_at),
            self.store_cell(CellKind::PhotoId, key.to_cell_owner(0), photo.id.as_bytes()).await?,
            self.store_cell(CellKind::Crop, key.to_cell_owner(0), crop).await?,
            uid,
        ];
        self.insert_integer_row("photos", &row);
        Ok(())
    }

    pub async fn add_template(
        &mut self,
        key: PhotoKey,
        space: RowId,
        template: &Template,
        auxiliary_template: Option<&[u8]>,
    ) -> Result<(), Error> {
        self.insert_template(key, space, template, auxiliary_template).await?;
        self.log_change(ChangeTarget::Subject(key.subject_key()));
        Ok(())
    }

    /// Like [`Self::add_template`], without an entry in the change log.
    pub(super) async fn insert_template(
        &mut self,
        key: PhotoKey,
        space: RowId,
        template: &Template,
        auxiliary_template: Option<&[u8]>,
    ) -> Result<(), Error> {
        let (owner, bytes) = (key.to_cell_owner(space), codec::encode_template(template));
        let cell = self.store_cell(CellKind::Template, owner, &bytes).await?;
        let auxiliary_cell = match auxiliary_template {
            Some(bytes) => self.store_cell(CellKind::AuxiliaryTemplate, owner, bytes).await?,
            None => 0,
        };
        let row = [key.collection, key.subject, key.photo, space, cell, auxiliary_cell];
        self.insert_integer_row("templates", &row);
        Ok(())
    }
}
