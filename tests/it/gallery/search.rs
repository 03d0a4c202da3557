//! Index search compared with brute force, and the other queries of a collection view.

use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use futures_util::future::try_join_all;
use nirmatch::gallery::{CollectionSettings, Gallery, NewPhoto};
use nirmatch::types::spectrum::Spectrum;
use nirmatch::types::template::{EmbeddingSpace, Template};

use super::{
    DEFAULT_COLLECTION, build_enrollment, build_metadata_change, build_space, enroll_range,
    generate_photo, generate_template, open_gallery, open_temporary_gallery,
};

/// Returns `base` plus a random vector of `noise_scale` times its norm, renormalized.
fn perturb_template(base: &Template, noise_scale: f32, rng: &mut Rng) -> Template {
    let noise = generate_template(rng, base.values().len());
    let pairs = base.values().iter().zip(noise.values());
    Template::new_normalized(
        pairs.map(|(value, noise_value)| value + noise_scale * noise_value).collect(),
    )
}

async fn enroll_templates(gallery: &Gallery, subjects: &[Vec<Template>]) {
    let new_photo = |(index, template): (usize, &Template)| NewPhoto {
        id: index.to_string(),
        spectrum: Spectrum::Visible,
        crop: Vec::new(),
        template: template.clone(),
        auxiliary_template: None,
    };
    let enrollments = subjects.iter().enumerate().map(|(index, templates)| {
        let photos = templates.iter().enumerate().map(new_photo).collect();
        gallery.enroll(build_enrollment(gallery, DEFAULT_COLLECTION, &index.to_string(), photos))
    });
    try_join_all(enrollments).await.unwrap();
}

#[tokio::test]
async fn search_matches_brute_force() {
    for (dimension, subject_count) in [(128, 3000), (3, 50), (320, 300)] {
        let (directory, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(7));
        let space = EmbeddingSpace { dimension, ..build_space("a") };
        let gallery = Gallery::open(directory.path(), space).await.unwrap();
        // All templates share a common component, and mated templates share a larger one.
        let common = generate_template(&mut rng, dimension);
        let mut generate_subject = |index| {
            let face = perturb_template(&common, 2.0, &mut rng);
            (0..=index % 3).map(|_| perturb_template(&face, 0.5, &mut rng)).collect()
        };
        let subjects: Vec<Vec<_>> = (0..subject_count).map(&mut generate_subject).collect();
        enroll_templates(&gallery, &subjects).await;

        let view = gallery.get_view(DEFAULT_COLLECTION).unwrap();
        for (index, k) in (0..24).zip([2, 1, 10, 101].into_iter().cycle()) {
            let probe_base = [&common, &subjects[subject_count - 1 - index][0]][index / 12];
            let probe = perturb_template(probe_base, 1.5, &mut rng);
            let compute_best_score = |photos: &Vec<_>| {
                photos.iter().map(|template| probe.compute_score(template)).fold(-1.0, f32::max)
            };
            let scores: Vec<_> = subjects.iter().map(compute_best_score).collect();
            let mut ranked = scores.clone();
            ranked.sort_by(|a, b| b.total_cmp(a));

            let candidates = view.search_top_k(&probe, k).visible;
            assert_eq!(candidates.len(), k.min(subject_count));
            for (candidate, expected_score) in candidates.iter().zip(ranked) {
                let subject_score = scores[candidate.subject_id.parse::<usize>().unwrap()];
                assert!(
                    (candidate.score - expected_score)
                        .abs()
                        .max((candidate.score - subject_score).abs())
                        < 3e-5
                );
            }
        }
    }
}

#[tokio::test]
async fn identical_templates_tie_and_zero_template_scores_zero() {
    let (_directory, gallery) = open_temporary_gallery().await;
    let (face, zero_template) =
        (generate_photo(1).template, Template::new_normalized(vec![0.0; 128]));
    let subjects = [&zero_template, &face, &face].map(|template| vec![template.clone()]);
    enroll_templates(&gallery, &subjects).await;
    let view = gallery.get_view(DEFAULT_COLLECTION).unwrap();
    let search_scores = |probe| -> Vec<_> {
        let candidates = view.search_top_k(probe, 5).visible;
        candidates.iter().map(|candidate| candidate.score).collect()
    };
    let verification_score = face.compute_score(&view.get_templates("1").unwrap()[0].1);
    assert_eq!(search_scores(&face), [verification_score, verification_score, 0.0]);
    assert_eq!(search_scores(&zero_template), [0.0; 3]);
    assert_eq!(view.search_top_k(&face, 0).visible, []);
}

#[tokio::test]
async fn concurrent_search_excludes_only_erased_subjects() {
    let (_directory, gallery) = open_temporary_gallery().await;
    enroll_range(&gallery, DEFAULT_COLLECTION, 0..40).await;
    let view = gallery.get_view(DEFAULT_COLLECTION).unwrap();
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let searcher = std::thread::spawn({
        let (view, probe) = (view.clone(), generate_photo(8).template);
        move || {
            while !IS_DONE.load(Ordering::Relaxed) {
                assert_eq!(view.search_top_k(&probe, 2).visible[0].subject_id, "8");
                std::thread::yield_now();
            }
        }
    });
    for index in (100..300).step_by(4) {
        let (id, new_photo) = (index.to_string(), generate_photo(index));
        let find_best_id =
            || view.search_top_k(&new_photo.template, 2).visible.remove(0).subject_id;
        enroll_range(&gallery, DEFAULT_COLLECTION, index..index + 1).await;
        assert_eq!(find_best_id(), id);
        gallery.delete_subject(DEFAULT_COLLECTION, &id).await.unwrap();
        assert_ne!(find_best_id(), id);

        let extra = build_enrollment(&gallery, DEFAULT_COLLECTION, "8", vec![new_photo.clone()]);
        gallery.enroll(extra).await.unwrap();
        gallery.delete_photo(DEFAULT_COLLECTION, "8", &new_photo.id).await.unwrap();
    }
    IS_DONE.store(true, Ordering::Relaxed);
    searcher.join().unwrap();
}

#[tokio::test]
async fn revision_increases_with_each_template_change() {
    let (_directory, gallery) = open_temporary_gallery().await;
    let get_revision = || gallery.get_view("staff").unwrap().revision();
    let mut revisions = Vec::new();
    for _ in 0..2 {
        gallery.create_collection("staff", CollectionSettings::default()).await.unwrap();
        revisions.push(get_revision());
        enroll_range(&gallery, "staff", 0..2).await;
        revisions.push(get_revision());
        let note = [("a".to_owned(), "b".to_owned())].into();
        gallery.update_subject("staff", "0", build_metadata_change(note, vec![])).await.unwrap();
        assert_eq!(Some(&get_revision()), revisions.last());
        gallery.delete_subject("staff", "0").await.unwrap();
        revisions.push(get_revision());
        gallery.delete_collection("staff", true).await.unwrap();
    }
    assert!(revisions.is_sorted_by(|a, b| a < b), "{revisions:?}");
}

#[tokio::test]
async fn uniform_sample_is_stable_across_restart() {
    let (directory, gallery) = open_temporary_gallery().await;
    enroll_range(&gallery, DEFAULT_COLLECTION, 0..400).await;
    let view = gallery.get_view(DEFAULT_COLLECTION).unwrap();
    assert_eq!((view.count_photos().visible, view.count_photos().nir), (300, 100));
    let sample = view.sample_templates(Spectrum::Nir, 40);
    let mut quartile_counts = [0; 4];
    for template in &sample {
        let candidate = view.search_top_k(template, 1).nir.remove(0);
        assert!(candidate.score > 0.999);
        quartile_counts[candidate.subject_id.parse::<usize>().unwrap() / 100] += 1;
    }
    assert!(quartile_counts.iter().all(|count| (7..=13).contains(count)), "{quartile_counts:?}");

    gallery.close().await;
    let view = open_gallery(directory.path()).await.get_view(DEFAULT_COLLECTION).unwrap();
    assert_eq!(view.sample_templates(Spectrum::Nir, 40), sample);
}
