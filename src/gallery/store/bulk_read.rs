//! Reads the ids, terms and templates of many subjects as one aggregated row.
//!
//! Each row from sqlx costs several allocations and a thread switch, which would dominate startup
//! at a million rows, so the database concatenates the values.

use std::sync::Arc;

use sqlx::AssertSqlSafe;

use super::keyring::Keyring;
use super::{Transaction, codec};
use crate::gallery::timestamp::Micros;
use crate::gallery::types::RowId;
use crate::gallery::types::state::{PhotoState, SubjectState};
use crate::gallery::{Error, SubjectKey};
use crate::types::template::EmbeddingSpace;

/// The integers that describe one photo, or a subject without photos.
struct RowHeader {
    subject: SubjectKey,
    /// 0 for a subject without photos.
    photo: RowId,
    spectrum: i64,
    created_at: Micros,
    inactive: bool,
    id_size: usize,
    /// `None` if the row references no cell. A missing cell has size 0.
    terms_size: Option<usize>,
    template_size: Option<usize>,
}

impl RowHeader {
    /// `columns` follow the query in [`SubjectRowBatch::read_filtered`], where -1 is `None`.
    fn from_columns(columns: &[i64; 9]) -> Self {
        let [
            collection,
            subject,
            photo,
            spectrum,
            created_at,
            inactive,
            id_size,
            terms_size,
            template_size,
        ] = *columns;
        Self {
            subject: SubjectKey { collection, subject },
            photo,
            spectrum,
            created_at,
            inactive: inactive != 0,
            id_size: id_size as usize,
            terms_size: terms_size.try_into().ok(),
            template_size: template_size.try_into().ok(),
        }
    }
}

/// A row's header with the bytes of its cells.
struct RowCells<'a> {
    header: &'a RowHeader,
    id: &'a [u8],
    terms: Option<&'a [u8]>,
    template: Option<&'a [u8]>,
}

/// Subjects that have been read but not decoded.
pub struct SubjectRowBatch {
    keyring: Arc<Keyring>,
    space: RowId,
    headers: Vec<RowHeader>,
    /// The concatenated id, terms and template cells.
    cells: [Vec<u8>; 3],
}

impl SubjectRowBatch {
    pub const MAX_SUBJECTS: usize = 512;

    /// Reads up to [`Self::MAX_SUBJECTS`] subjects after `last`, in key order.
    pub async fn read_after(
        transaction: &mut Transaction,
        space: RowId,
        last: SubjectKey,
    ) -> Result<Self, Error> {
        let limit = Self::MAX_SUBJECTS;
        let filter = format!("(collection, key) > ($2, $3) ORDER BY collection, key LIMIT {limit}");
        Self::read_filtered(transaction, &filter, space, (last.collection, last.subject)).await
    }

    /// Reads the subjects that changed in the inclusive range of log `positions`.
    pub async fn read_changed(
        transaction: &mut Transaction,
        space: RowId,
        positions: (i64, i64),
    ) -> Result<Self, Error> {
        let filter = "(collection, key) IN
            (SELECT collection, subject FROM changes WHERE position BETWEEN $2 AND $3)";
        Self::read_filtered(transaction, filter, space, positions).await
    }

    async fn read_filtered(
        transaction: &mut Transaction,
        filter: &str,
        space: RowId,
        bounds: (i64, i64),
    ) -> Result<Self, Error> {
        let dialect = transaction.dialect;
        let bytes = dialect.blob_type;
        let sql = format!(
            "SELECT string_agg(concat_ws(' ', s.collection, s.key, coalesce(p.key, 0),
                        coalesce(p.spectrum, 0), s.created, s.inactive,
                        coalesce(octet_length(id.data), 0),
                        CASE WHEN s.terms_cell = 0 THEN -1 ELSE coalesce(octet_length(terms.data), 0) END,
                        CASE WHEN t.cell IS NULL THEN -1 ELSE coalesce(octet_length(cell.data), 0) END), ' '),
                    CAST(string_agg(id.data, '') AS {bytes}),
                    CAST(string_agg(terms.data, '') AS {bytes}),
                    CAST(string_agg(cell.data, '') AS {bytes})
             FROM (SELECT * FROM subjects WHERE {filter}) s
             LEFT JOIN id_cells id ON id.key = s.id_cell
             LEFT JOIN id_cells terms ON terms.key = nullif(s.terms_cell, 0)
             LEFT JOIN photos p ON (p.collection, p.subject) = (s.collection, s.key)
             LEFT JOIN templates t
                 ON (t.collection, t.subject, t.photo, t.space) = (s.collection, s.key, p.key, $1)
             LEFT JOIN template_cells cell ON cell.key = t.cell"
        );
        let query = sqlx::query_as(AssertSqlSafe(sql));
        let query = query.bind(space).bind(bounds.0).bind(bounds.1);
        let row =
            dialect.with_timeout(async { Ok(query.fetch_one(transaction.connection()).await?) });
        let (numbers, ids, terms, templates): (Option<String>, _, _, _) = row.await?;
        let numbers = numbers.iter().flat_map(|text| text.split(' ')).map(str::parse);
        let numbers: Result<Vec<i64>, _> = numbers.collect();
        let numbers = numbers.map_err(|_| Error::Corrupt("key"))?;
        Ok(Self {
            keyring: transaction.keyring.clone(),
            space,
            headers: numbers.as_chunks().0.iter().map(RowHeader::from_columns).collect(),
            cells: [ids, terms, templates].map(Option::unwrap_or_default),
        })
    }

    pub fn last_subject(&self) -> Option<SubjectKey> {
        self.headers.iter().map(|header| header.subject).max()
    }

    /// The subjects in order, each with its photos in order.
    pub fn decode_subjects(&self, space: &EmbeddingSpace) -> Result<Vec<SubjectState>, Error> {
        let [mut ids, mut terms, mut templates] = self.cells.each_ref().map(Vec::as_slice);
        let mut rows = Vec::with_capacity(self.headers.len());
        for header in &self.headers {
            let id = split_cell(&mut ids, header.id_size)?;
            let terms = header.terms_size.map(|size| split_cell(&mut terms, size)).transpose()?;
            let template = header.template_size.map(|size| split_cell(&mut templates, size));
            rows.push(RowCells { header, id, terms, template: template.transpose()? });
        }
        rows.sort_by_key(|row| (row.header.subject, row.header.photo));
        let subjects = rows.chunk_by(|a, b| a.header.subject == b.header.subject);
        Ok(subjects.map(|rows| self.decode_subject(rows, space)).collect())
    }

    /// A photo with a corrupt template is returned without one, so that its crop is embedded again.
    fn decode_subject(&self, rows: &[RowCells], space: &EmbeddingSpace) -> SubjectState {
        let (first, key) = (&rows[0], rows[0].header.subject);
        let id = self.keyring.decode_subject_id(key, first.id);
        let terms = self.keyring.decode_terms(key, first.terms);
        let mut is_corrupt = id.is_corrupt || terms.is_corrupt;
        let mut photos = Vec::with_capacity(rows.len());
        for row in rows.iter().filter(|row| row.header.photo != 0) {
            let Ok(spectrum) = codec::decode_spectrum(row.header.spectrum) else {
                is_corrupt = true;
                continue;
            };
            let owner = key.photo_key(row.header.photo).to_cell_owner(self.space);
            let template = row.template.and_then(|cell| {
                self.keyring.decode_template(owner, cell, space.dimension, space.metric)
            });
            is_corrupt |= row.template.is_some() && template.is_none();
            photos.push(PhotoState { key: row.header.photo, spectrum, template });
        }
        SubjectState {
            key,
            id: id.value.into(),
            created_at: first.header.created_at,
            terms: first.terms.map(|_| terms.value),
            inactive: first.header.inactive,
            has_corrupt_id: id.is_corrupt,
            is_corrupt,
            photos,
        }
    }
}

/// Removes the first `size` bytes from `cells` and returns them.
fn split_cell<'a>(cells: &mut &'a [u8], size: usize) -> Result<&'a [u8], Error> {
    cells.split_off(..size).ok_or(Error::Corrupt("cell"))
}
