//! False positive rates.

use futures_util::{StreamExt, stream};
use nirmatch::pb;

use super::datasets::{
    LabeledImage, load_rap3df_list, load_subjects, select_calibration_subjects, select_held_out,
};
use super::test_collection::{LabeledResponse, TestCollection};
use super::{MAX_FPIR_PERCENT, TargetChecker, compute_percentage, start_measurement};
use crate::support::images::Degradation;
use crate::support::server::Server;

/// Number of random splits of the 70 London subjects into gallery and non-mated probes.
const SPLIT_COUNT: u8 = 8;
/// The built-in calibration was fitted on the subjects of `lfw/single` from this index on.
pub const CALIBRATION_START_INDEX: usize = 1500;

test_each_preset!(fpir_holds_as_gallery_grows);
async fn fpir_holds_as_gallery_grows(preset: &str) {
    let (server, mut checker) = start_measurement(preset).await;
    let (single_image_samples, multi_image_subjects) =
        (load_subjects("lfw/single").concat(), load_subjects("lfw/many"));
    let (collection, nir_probes) = (
        TestCollection::new(&server, "lfw").await,
        select_held_out(&load_rap3df_list("probes.txt")),
    );
    let mut accepted = Vec::new();
    for gallery_size in [1, 10, 100, 1000] {
        accepted
            .extend(collection.enroll(&single_image_samples[accepted.len()..gallery_size]).await);
        let visible_fpir = collection
            .measure_fpir_percent(&single_image_samples[1000..CALIBRATION_START_INDEX])
            .await;
        checker.check(
            format!("{gallery_size} subjects: LFW FPIR"),
            visible_fpir,
            ..=MAX_FPIR_PERCENT,
        );
        checker.check(
            format!("{gallery_size} subjects: NIR FPIR"),
            collection.measure_fpir_percent(&nir_probes).await,
            ..=MAX_FPIR_PERCENT,
        );
    }
    accepted.extend(collection.enroll(&single_image_samples[1000..CALIBRATION_START_INDEX]).await);
    checker.check("LFW photos accepted", compute_percentage(accepted), 90.0..);
    let multi_image_fpir = collection.measure_fpir_percent(&multi_image_subjects.concat()).await;
    checker.check("1500 subjects: lfw/many FPIR", multi_image_fpir, ..=MAX_FPIR_PERCENT);

    // Enroll each subject's first accepted photo, and use the later photos as probes.
    let mut mated_probes = Vec::new();
    for subject_images in &multi_image_subjects {
        let mut subject_images = subject_images.iter();
        while !collection.enroll(&[subject_images.next().unwrap().clone()]).await[0] {}
        mated_probes.extend(subject_images.cloned());
    }
    checker.check(
        "1575 subjects: TPIR",
        compute_percentage(
            collection
                .identify_each(&mated_probes)
                .await
                .iter()
                .map(LabeledResponse::is_true_match),
        ),
        95.0..,
    );
    checker.check(
        "1575 subjects: LFW FPIR",
        collection.measure_fpir_percent(&single_image_samples[CALIBRATION_START_INDEX..]).await,
        ..=MAX_FPIR_PERCENT,
    );
    checker.check(
        "1575 subjects: NIR FPIR",
        collection.measure_fpir_percent(&load_rap3df_list("probes.txt")).await,
        ..=MAX_FPIR_PERCENT,
    );
    checker.finish();
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn degraded_images_do_not_raise_fpir() {
    use Degradation::{Blur, Gain, Noise};
    let (server, mut checker) = (Server::start().await, TargetChecker::default());
    let single_image_samples = load_subjects("lfw/single").concat();
    let collection = TestCollection::new(&server, "poor").await;
    collection.enroll(&single_image_samples[..500]).await;
    // From just inside the enrollment quality thresholds to far outside, 5% of the gallery per
    // step.
    let degradations =
        [[1.5, 3.0, 5.0].map(Blur), [1.5, 2.5, 4.0].map(Gain), [10.0, 25.0, 45.0].map(Noise)];
    for (degradation, photos) in
        degradations.into_iter().flatten().zip(single_image_samples[500..].chunks(27))
    {
        let degrade_all = |samples: &[LabeledImage]| {
            samples.iter().map(|sample| sample.degrade(degradation)).collect::<Vec<_>>()
        };
        checker.check(
            format!("{degradation:?}: accepted"),
            compute_percentage(collection.enroll(&degrade_all(photos)).await),
            ..,
        );
        checker.check(
            format!("{degradation:?}: FPIR"),
            collection
                .measure_fpir_percent(&degrade_all(
                    &single_image_samples[1100..CALIBRATION_START_INDEX],
                ))
                .await,
            ..=MAX_FPIR_PERCENT,
        );
    }
    checker.finish();
}

test_each_preset!(nir_references_do_not_raise_fpir);
async fn nir_references_do_not_raise_fpir(preset: &str) {
    let (server, mut checker) = start_measurement(preset).await;
    check_nir_reference_fpir(&server, &mut checker).await;
    checker.finish();
}

/// Enrolls half of RAP3DF from NIR frames, and probes with the other half.
pub async fn check_nir_reference_fpir(server: &Server, checker: &mut TargetChecker) {
    let probes = load_rap3df_list("probes.txt");
    let frames = select_calibration_subjects(&load_subjects("rap3df/nir").concat());
    let mut frontal = frames.clone();
    frontal.retain(|sample| probes.iter().all(|probe| probe.image != sample.image));
    for (name, frames) in [("one", frontal), ("all", frames)] {
        let collection = TestCollection::new(server, name).await;
        collection.enroll(&frames).await;
        let fpir = collection.measure_fpir_percent(&select_held_out(&probes)).await;
        checker.check(
            format!("NIR references, {name} per subject: FPIR"),
            fpir,
            ..=MAX_FPIR_PERCENT,
        );
    }
}

test_each_preset!(fpir_holds_for_single_camera_population);
async fn fpir_holds_for_single_camera_population(preset: &str) {
    let (server, mut checker) = start_measurement(preset).await;
    let (neutral, smiling) =
        (load_subjects("london/neutral").concat(), load_subjects("london/smiling").concat());
    let collection = TestCollection::new(&server, "london").await;
    collection.enroll(&neutral).await;
    let mut order: Vec<_> = (0..neutral.len()).collect();
    let mut rng = fastrand::Rng::with_seed(1);
    for gallery_size in [1, 10, 35] {
        let mut fpir = 0.0;
        for split in 0..SPLIT_COUNT {
            rng.shuffle(&mut order);
            let select_samples = |samples: &[LabeledImage], indexes: &[usize]| {
                indexes.iter().map(|&index| samples[index].clone()).collect::<Vec<_>>()
            };
            let split_collection =
                TestCollection::new(&server, &format!("{gallery_size}-{split}")).await;
            split_collection.enroll(&select_samples(&neutral, &order[..gallery_size])).await;
            fpir += split_collection
                .measure_fpir_percent(&select_samples(&smiling, &order[gallery_size..]))
                .await
                / f64::from(SPLIT_COUNT);
        }
        checker.check(format!("{gallery_size} London subjects: FPIR"), fpir, ..=MAX_FPIR_PERCENT);
    }
    let results = collection.identify_each(&smiling).await;
    checker.check(
        "London: TPIR",
        compute_percentage(results.iter().map(LabeledResponse::is_true_match)),
        95.0..,
    );
    checker.finish();
}

test_each_preset!(verify_fmr_holds_within_one_population);
async fn verify_fmr_holds_within_one_population(preset: &str) {
    let (server, mut checker) = start_measurement(preset).await;
    let [neutral, smiling] =
        ["london/neutral", "london/smiling"].map(|dataset| load_subjects(dataset).concat());
    let gray = smiling.iter().map(LabeledImage::to_grayscale).collect();
    let mut rap3df_visible = load_subjects("rap3df/visible").concat();
    let rap3df_gallery = load_rap3df_list("gallery.txt");
    rap3df_visible.retain(|probe| rap3df_gallery.iter().all(|photo| photo.image != probe.image));
    // The target FMR of 0.01% is 0.25 London pairs, and one pair is accepted in both directions. It
    // is 2.6 RAP3DF comparisons.
    let datasets = [
        ("london", &neutral, smiling, 0.05, 95.0),
        ("gray-london", &neutral, gray, 0.05, 95.0),
        ("rap3df-visible", &rap3df_gallery, rap3df_visible, 0.02, 90.0),
        ("rap3df-nir", &rap3df_gallery, load_rap3df_list("probes.txt"), 0.01, 55.0),
    ];
    for (name, photos, probes, max_fmr_percent, min_tar_percent) in datasets {
        let collection = TestCollection::new(&server, name).await;
        collection.enroll(photos).await;
        let results = collection.identify_each(&probes).await;
        let false_match_count = collection.count_false_matches(&probes, &results).await;
        let fmr = 100.0 * false_match_count as f64 / (probes.len() * (photos.len() - 1)) as f64;
        checker.check(format!("{name}, all enrolled: FMR"), fmr, ..=max_fmr_percent);
        let verify = async |probe: &LabeledImage| {
            collection.verify(probe, &probe.subject_id).await.decision() == pb::Decision::Match
        };
        let accepts: Vec<_> = stream::iter(&probes).map(verify).buffered(8).collect().await;
        checker.check(
            format!("{name}, all enrolled: TAR"),
            compute_percentage(accepts),
            min_tar_percent..,
        );

        // Without a cohort, all pairs of one kind have the same threshold.
        let single = TestCollection::new(&server, &format!("{name}-1")).await;
        single.enroll(&photos[..1]).await;
        let threshold = single.verify(&probes[0], &photos[0].subject_id).await.threshold.unwrap();
        let scores = results.iter().flat_map(|result| result.filter_scores(false));
        let fmr = compute_percentage(scores.map(|score| score >= threshold));
        checker.check(format!("{name}, one enrolled: FMR"), fmr, ..=max_fmr_percent);
    }
    checker.finish();
}
