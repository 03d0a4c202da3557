//! Decides which photos of an enrollment may be added to the subject.

use super::{Error, PhotoOutcome, PhotoRejection, PhotoStatus};
use crate::decision::Matcher;
use crate::embed::{FeatureExtractor, SampleRejection};
use crate::ensemble;
use crate::gallery::{CollectionView, NewPhoto};
use crate::types::face::Face;
use crate::vision::{self, InputImage};

/// The result of extraction and quality checks on a single photo.
pub(super) enum ExtractedPhoto {
    /// The face is `None` if the subject already has the photo.
    Usable(NewPhoto, Option<Face>),
    Rejected(PhotoOutcome),
}

impl ExtractedPhoto {
    pub fn extract(extractor: &mut FeatureExtractor, image: &InputImage) -> Result<Self, Error> {
        let (face, rejection) = match extractor.extract_reference(image) {
            Ok(Ok(sample)) => {
                let new_photo = NewPhoto {
                    id: image.compute_digest(),
                    spectrum: sample.spectrum,
                    crop: sample.crop,
                    auxiliary_template: sample
                        .template
                        .auxiliary_template()
                        .map(ensemble::pack_template),
                    template: sample.template,
                };
                return Ok(Self::Usable(new_photo, Some(sample.face)));
            }
            Ok(Err(SampleRejection { face, failure })) => {
                (face, PhotoRejection::LowQuality(failure))
            }
            Err(vision::Error::Image(cause)) => (None, PhotoRejection::Unreadable(cause)),
            Err(error) => return Err(error.into()),
        };
        let status = PhotoStatus::Rejected(rejection);
        Ok(Self::Rejected(PhotoOutcome { face, status }))
    }
}

/// Returns one outcome per photo, and the photos to store.
pub(super) fn validate_references(
    matcher: &Matcher,
    view: &CollectionView,
    subject_id: &str,
    photos: Vec<ExtractedPhoto>,
    skip_identity_check: bool,
) -> (Vec<PhotoOutcome>, Vec<NewPhoto>) {
    let existing = view.get_templates(subject_id).unwrap_or_default();
    let photos = reject_suspended_duplicates(matcher, view, subject_id, photos);
    let candidates = photos.iter().filter_map(|photo| match photo {
        ExtractedPhoto::Usable(new_photo, _) => {
            Some((new_photo.spectrum, new_photo.template.clone()))
        }
        ExtractedPhoto::Rejected(_) => None,
    });
    let mut is_consistent =
        matcher.check_reference_consistency(&existing, &candidates.collect::<Vec<_>>()).into_iter();

    let mut accepted = Vec::new();
    let outcomes = photos.into_iter().map(|photo| {
        let (new_photo, face) = match photo {
            ExtractedPhoto::Usable(new_photo, face) => (new_photo, face),
            ExtractedPhoto::Rejected(outcome) => return outcome,
        };
        let face = face.map(|face| (face, new_photo.spectrum));
        let status = if is_consistent.next() == Some(true) || skip_identity_check {
            let status = PhotoStatus::Stored {
                id: new_photo.id.clone(),
                added: false,
                also_enrolled_as: None,
            };
            accepted.push(new_photo);
            status
        } else {
            PhotoStatus::Rejected(PhotoRejection::DifferentPerson)
        };
        PhotoOutcome { face, status }
    });
    (outcomes.collect(), accepted)
}

/// Rejects the new photos that show a suspended subject other than `subject_id`.
fn reject_suspended_duplicates(
    matcher: &Matcher,
    view: &CollectionView,
    subject_id: &str,
    mut photos: Vec<ExtractedPhoto>,
) -> Vec<ExtractedPhoto> {
    let suspended = view.select_suspended();
    for photo in &mut photos {
        if let ExtractedPhoto::Usable(new_photo, Some(face)) = photo
            && let Some(duplicate) = matcher.find_suspended_duplicate(
                view,
                &suspended,
                subject_id,
                new_photo.spectrum,
                &new_photo.template,
            )
        {
            *photo = ExtractedPhoto::Rejected(PhotoOutcome {
                face: Some((*face, new_photo.spectrum)),
                status: PhotoStatus::Rejected(PhotoRejection::SuspendedDuplicate(duplicate)),
            });
        }
    }
    photos
}
