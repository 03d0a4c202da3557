//! Subjects whose every stored field is a searchable canary, and a scan of a directory for
//! canaries.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use nirmatch::gallery::{Enrollment, Gallery, Metadata, NewPhoto, TermsChange};
use nirmatch::types::spectrum::Spectrum;
use nirmatch::types::template::{Metric, Template};

use super::{DIMENSION, build_enrollment};

/// The first half of every canary. Like the second half, it is both valid text and a small `f32`.
const CANARY_PREFIX: &[u8; 4] = b"Zq7;";

/// The stored field that contains a canary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CanaryField {
    Id,
    Metadata,
    PhotoId,
    Crop,
    Template,
    AuxiliaryTemplate,
    Terms,
}

pub const CANARY_FIELDS: [CanaryField; 7] = [
    CanaryField::Id,
    CanaryField::Metadata,
    CanaryField::PhotoId,
    CanaryField::Crop,
    CanaryField::Template,
    CanaryField::AuxiliaryTemplate,
    CanaryField::Terms,
];

/// Builds an 8-character canary that encodes `index`, which must be below 26³, and `field`.
pub fn build_canary(index: usize, field: CanaryField) -> String {
    let letters = [1, 26, 26 * 26].map(|unit| b'a' + (index / unit % 26) as u8);
    String::from_utf8([&CANARY_PREFIX[..], &letters, &[b'0' + field as u8]].concat()).unwrap()
}

/// Field sizes vary with `index`, as real ones do.
pub fn build_canary_id(index: usize) -> String {
    build_canary(index, CanaryField::Id).repeat(1 + index % 7)
}

pub fn build_canary_metadata(index: usize) -> Metadata {
    let note = build_canary(index, CanaryField::Metadata).repeat(1 + index * 37 % 90);
    [("note".to_owned(), note)].into()
}

pub fn build_canary_template(index: usize) -> Template {
    let bytes = build_canary(index, CanaryField::Template).repeat(DIMENSION / 2);
    let values = bytes.as_bytes().as_chunks().0.iter();
    Template::from_stored(values.copied().map(f32::from_le_bytes).collect(), Metric::Cosine)
}

/// One crop in twenty is larger than a page of the database.
pub fn build_canary_photo(index: usize) -> NewPhoto {
    let repeat_count = 1 + index * 131 % if index.is_multiple_of(20) { 7000 } else { 300 };
    NewPhoto {
        id: build_canary(index, CanaryField::PhotoId).repeat(4),
        spectrum: Spectrum::Visible,
        crop: build_canary(index, CanaryField::Crop).repeat(repeat_count).into_bytes(),
        template: build_canary_template(index),
        auxiliary_template: Some(
            build_canary(index, CanaryField::AuxiliaryTemplate)
                .repeat(1 + index % 200)
                .into_bytes(),
        ),
    }
}

pub fn build_canary_enrollment(gallery: &Gallery, collection: &str, index: usize) -> Enrollment {
    Enrollment {
        metadata: build_canary_metadata(index),
        terms: TermsChange {
            consent: Some(build_canary(index, CanaryField::Terms)),
            ..TermsChange::default()
        },
        ..build_enrollment(
            gallery,
            collection,
            &build_canary_id(index),
            vec![build_canary_photo(index)],
        )
    }
}

/// Returns the subject index and field of every canary in any file under `directory`.
pub fn find_canaries(directory: &Path) -> BTreeSet<(usize, CanaryField)> {
    let mut canaries = BTreeSet::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            canaries.extend(find_canaries(&path));
            continue;
        }
        let bytes = fs::read(path).unwrap();
        let mut previous_suffix = None;
        for start in memchr::memmem::find_iter(&bytes, CANARY_PREFIX) {
            let suffix = bytes.get(start + 4..start + 8);
            if std::mem::replace(&mut previous_suffix, suffix) != suffix
                && let Some(
                    &[a @ b'a'..=b'z', b @ b'a'..=b'z', c @ b'a'..=b'z', field @ b'0'..=b'6'],
                ) = suffix
            {
                let digits = [c, b, a].map(|letter| usize::from(letter - b'a'));
                let index = digits.iter().fold(0, |index, digit| 26 * index + digit);
                canaries.insert((index, CANARY_FIELDS[usize::from(field - b'0')]));
            }
        }
    }
    canaries
}

/// Asserts that the files contain every canary of `subject_indices`, and no other.
#[track_caller]
pub fn assert_canaries_on_disk(directory: &Path, subject_indices: impl IntoIterator<Item = usize>) {
    let list_fields = |index| CANARY_FIELDS.map(|field| (index, field));
    let (expected, canaries) =
        (subject_indices.into_iter().flat_map(list_fields).collect(), find_canaries(directory));
    let unexpected: Vec<_> = canaries.difference(&expected).collect();
    let missing: Vec<_> = expected.difference(&canaries).collect();
    assert!(
        unexpected.is_empty() && missing.is_empty(),
        "unexpected canaries {unexpected:?}, missing canaries {missing:?}"
    );
}
