//! Model-based test: random bursts of writes have the same effect on the gallery and on a map.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures_util::future::join_all;
use nirmatch::gallery::{
    CollectionSettings, Enrollment, Error, Gallery, Metadata, RiskOverrides, Subject,
};
use nirmatch::types::spectrum::Spectrum;

use super::{
    ALL_SUBJECTS, DEFAULT_COLLECTION, DIMENSION, TestDatabase, build_enrollment,
    build_metadata_change, generate_photo, generate_template,
};

const COLLECTIONS: [&str; 3] = [DEFAULT_COLLECTION, "staff", "ünï'; --"];

#[derive(Clone, Debug)]
enum Operation {
    CreateCollection(RiskOverrides),
    UpdateCollection(RiskOverrides),
    DeleteCollection,
    Enroll(Metadata, Vec<u64>),
    EditMetadata(Metadata, Vec<String>),
    DeletePhoto(u64),
    DeleteSubject,
}

#[derive(Debug)]
struct Step {
    collection: &'static str,
    subject_id: String,
    operation: Operation,
}

struct ExpectedSubject {
    id: String,
    metadata: Metadata,
    photo_seeds: Vec<u64>,
}

struct ReferenceModel(BTreeMap<&'static str, (RiskOverrides, Vec<ExpectedSubject>)>);

fn build_settings(risks: RiskOverrides) -> CollectionSettings {
    CollectionSettings { risks, retention: None }
}

fn generate_step(rng: &mut Rng) -> Step {
    let key = |rng: &mut Rng| format!("key {}", rng.u8(..3));
    let generate_entry = |rng: &mut Rng| (key(rng), "é\0\"".repeat(rng.usize(..40)));
    let metadata = (0..rng.u8(..3)).map(|_| generate_entry(rng)).collect();
    let risks = RiskOverrides {
        verify: rng.bool().then(|| 0.001 + 0.4 * rng.f64()),
        identify: rng.bool().then(|| 0.001 + 0.4 * rng.f64()),
    };
    let operation = match rng.u8(..40) {
        0..3 => Operation::CreateCollection(risks),
        3 => Operation::UpdateCollection(risks),
        4 => Operation::DeleteCollection,
        5..24 => Operation::Enroll(metadata, (0..rng.u8(..4)).map(|_| rng.u64(..6)).collect()),
        24..29 => Operation::EditMetadata(metadata, vec![key(rng)]),
        29..36 => Operation::DeletePhoto(rng.u64(..6)),
        _ => Operation::DeleteSubject,
    };
    Step {
        collection: rng.choice(COLLECTIONS).unwrap(),
        subject_id: format!("sübject {}", rng.u8(..8)),
        operation,
    }
}

impl Step {
    /// Returns whether each photo of an enrollment was added. Other writes return an empty vector.
    async fn run(&self, gallery: &Gallery) -> Result<Vec<bool>, Error> {
        let (name, id) = (self.collection, &self.subject_id);
        match self.operation.clone() {
            Operation::CreateCollection(risks) => {
                drop(gallery.create_collection(name, build_settings(risks)).await?)
            }
            Operation::UpdateCollection(risks) => {
                drop(gallery.update_collection(name, build_settings(risks), true).await?)
            }
            Operation::DeleteCollection => gallery.delete_collection(name, true).await?,
            Operation::Enroll(metadata, seeds) => {
                let base_enrollment = build_enrollment(
                    gallery,
                    name,
                    id,
                    seeds.into_iter().map(generate_photo).collect(),
                );
                return Ok(gallery
                    .enroll(Enrollment { metadata, ..base_enrollment })
                    .await?
                    .is_photo_added);
            }
            Operation::EditMetadata(set, removed_keys) => drop(
                gallery.update_subject(name, id, build_metadata_change(set, removed_keys)).await?,
            ),
            Operation::DeletePhoto(seed) => {
                drop(gallery.delete_photo(name, id, &generate_photo(seed).id).await?)
            }
            Operation::DeleteSubject => gallery.delete_subject(name, id).await?,
        }
        Ok(Vec::new())
    }
}

impl ReferenceModel {
    fn apply(&mut self, step: &Step) -> Result<Vec<bool>, Error> {
        let mut added = Vec::new();
        let collection = self.0.get_mut(step.collection);
        match (step.operation.clone(), collection) {
            (Operation::CreateCollection(_), Some(_)) => return Err(Error::CollectionExists),
            (Operation::CreateCollection(risks), None) => {
                drop(self.0.insert(step.collection, (risks, vec![])))
            }
            (_, None) => return Err(Error::CollectionNotFound),
            (Operation::UpdateCollection(update), Some((risks, _))) => {
                risks.verify = update.verify.or(risks.verify);
                risks.identify = update.identify.or(risks.identify);
            }
            (Operation::DeleteCollection, _) if step.collection == DEFAULT_COLLECTION => {
                return Err(Error::DefaultCollectionProtected);
            }
            (Operation::DeleteCollection, _) => drop(self.0.remove(step.collection)),
            (operation, Some((_, expected_subjects))) => {
                let position = expected_subjects
                    .iter()
                    .position(|expected_subject| expected_subject.id == step.subject_id);
                if position.is_none() && matches!(operation, Operation::Enroll(..)) {
                    expected_subjects.push(ExpectedSubject {
                        id: step.subject_id.clone(),
                        metadata: Metadata::new(),
                        photo_seeds: Vec::new(),
                    });
                }
                let position = position.unwrap_or(expected_subjects.len().saturating_sub(1));
                let expected_subject = expected_subjects
                    .get_mut(position)
                    .filter(|expected_subject| expected_subject.id == step.subject_id);
                let ExpectedSubject { metadata, photo_seeds: photos, .. } =
                    expected_subject.ok_or(Error::SubjectNotFound)?;
                match operation {
                    Operation::Enroll(set, seeds) => {
                        metadata.extend(set);
                        for seed in seeds {
                            added.push(!photos.contains(&seed));
                            photos.extend((!photos.contains(&seed)).then_some(seed));
                        }
                    }
                    Operation::EditMetadata(set, removed_keys) => {
                        metadata.retain(|key, _| !removed_keys.contains(key));
                        metadata.extend(set);
                    }
                    Operation::DeletePhoto(seed) => {
                        let position = photos.iter().position(|&other| other == seed);
                        photos.remove(position.ok_or(Error::PhotoNotFound)?);
                    }
                    _ => drop(expected_subjects.remove(position)),
                }
            }
        }
        Ok(added)
    }

    async fn assert_matches_gallery(&self, gallery: &Gallery, rng: &mut Rng) {
        let collections = gallery.list_collections().unwrap();
        assert_eq!(collections.len(), self.0.len());
        for (collection, (&name, (risks, expected_subjects))) in collections.iter().zip(&self.0) {
            let photo_count: usize = expected_subjects
                .iter()
                .map(|expected_subject| expected_subject.photo_seeds.len())
                .sum();
            assert_eq!((&*collection.name, collection.risks), (name, *risks));
            assert_eq!(collection.subject_count, expected_subjects.len() as u64);
            assert_eq!(collection.photo_count, photo_count as u64);

            let listed = list_all_subjects(gallery, name, rng.usize(1..6)).await;
            assert_eq!(listed.len(), expected_subjects.len());
            for (subject, expected_subject) in listed.iter().zip(expected_subjects) {
                check_subject(gallery, name, subject, expected_subject).await;
            }
            check_search(gallery, name, expected_subjects, rng);
        }
    }
}

async fn list_all_subjects(gallery: &Gallery, collection: &str, page_size: usize) -> Vec<Subject> {
    let (mut subjects, mut token) = (Vec::new(), String::new());
    loop {
        let page =
            gallery.list_subjects(collection, &ALL_SUBJECTS, &token, page_size).await.unwrap();
        subjects.extend(page.subjects);
        token = page.next_page_token;
        if token.is_empty() {
            assert_eq!(page.total_count, subjects.len() as u64);
            return subjects;
        }
    }
}

async fn check_subject(
    gallery: &Gallery,
    collection: &str,
    subject: &Subject,
    expected_subject: &ExpectedSubject,
) {
    let ExpectedSubject { id, metadata, photo_seeds: seeds } = expected_subject;
    assert_eq!((&subject.id, &subject.metadata), (id, metadata));
    assert_eq!(&gallery.get_subject(collection, id).await.unwrap(), subject);
    let templates = gallery.get_view(collection).unwrap().get_templates(id).unwrap();
    assert_eq!([subject.photos.len(), templates.len()], [seeds.len(); 2]);
    for ((stored, (spectrum, template)), &seed) in subject.photos.iter().zip(templates).zip(seeds) {
        let expected_photo = generate_photo(seed);
        assert_eq!(stored.id, expected_photo.id);
        assert_eq!([stored.spectrum, spectrum], [expected_photo.spectrum; 2]);
        assert!((template.compute_score(&expected_photo.template) - 1.0).abs() < 2e-5);
        let crop = gallery.get_crop(collection, id, &expected_photo.id).await;
        assert_eq!(crop.unwrap(), expected_photo.crop);
    }
}

fn check_search(
    gallery: &Gallery,
    collection: &str,
    expected_subjects: &[ExpectedSubject],
    rng: &mut Rng,
) {
    let view = gallery.get_view(collection).unwrap();
    let probe = generate_template(rng, DIMENSION);
    for spectrum in Spectrum::ALL {
        let compute_best_score = |expected_subject: &ExpectedSubject| {
            let photos = expected_subject.photo_seeds.iter().copied().map(generate_photo);
            let scores = photos.filter(|photo| photo.spectrum == spectrum);
            let scores = scores.map(|photo| photo.template.compute_score(&probe));
            Some((expected_subject.id.clone(), scores.reduce(f32::max)?))
        };
        let expected: BTreeMap<_, _> =
            expected_subjects.iter().filter_map(compute_best_score).collect();
        let candidates = &view.search_top_k(&probe, 101)[spectrum];
        assert_eq!(candidates.len(), expected.len());
        assert!(candidates.is_sorted_by(|a, b| a.score >= b.score));
        for candidate in candidates {
            assert!((candidate.score - expected[&candidate.subject_id]).abs() < 2e-5);
        }
        assert_eq!(view.sample_templates(spectrum, 100).len(), expected.len());
    }
}

on_both_databases!(gallery_matches_reference_model_across_restarts);

async fn gallery_matches_reference_model_across_restarts(mut database: TestDatabase) {
    for seed in 0..3 {
        database.drop_gallery().await;
        if seed == 2 {
            database.write_key_file(&[1]);
        }
        let (mut gallery, mut rng) = (database.open().await, Rng::with_seed(seed));
        let mut model = ReferenceModel([(DEFAULT_COLLECTION, Default::default())].into());
        for round in 1..=60 {
            let mut burst: Vec<_> = (0..rng.u8(1..12)).map(|_| generate_step(&mut rng)).collect();
            // Other writes join the queue in the order in which they are first polled.
            burst.sort_by_key(|step| matches!(step.operation, Operation::DeleteCollection));
            burst.dedup_by(|a, b| {
                matches!(
                    (&a.operation, &b.operation),
                    (Operation::DeleteCollection, Operation::DeleteCollection)
                )
            });
            let outcomes = join_all(burst.iter().map(|step| step.run(&gallery))).await;
            for (step, outcome) in burst.iter().zip(outcomes) {
                if !matches!(outcome, Err(Error::ConcurrentErasure)) {
                    let (outcome, expected) = (format!("{outcome:?}"), model.apply(step));
                    assert_eq!(outcome, format!("{expected:?}"), "seed {seed}, {step:?}");
                }
            }
            if round % 15 == 0 {
                gallery.close().await;
                gallery = database.open().await;
            }
            if round % 3 == 0 {
                model.assert_matches_gallery(&gallery, &mut rng).await;
            }
        }
        gallery.close().await;
    }
}
