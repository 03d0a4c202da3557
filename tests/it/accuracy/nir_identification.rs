//! Identification of RAP3DF's NIR frames against one visible reference per subject.

use futures_util::stream;
use nirmatch::pb;

use super::datasets::{
    LabeledImage, load_rap3df_list, load_subjects, select_calibration_subjects, select_held_out,
};
use super::test_collection::{LabeledResponse, TestCollection};
use super::{
    MAX_FPIR_PERCENT, TargetChecker, compute_percentage, configure_server, start_measurement,
};
use crate::support::images::Degradation;
use crate::support::server::Server;

type Predicate = fn(&LabeledResponse) -> bool;
type RateFunction = fn(&[LabeledResponse], Predicate) -> f64;

/// Returns rank-1 accuracy and TAR at an FMR of 0.1%, in percent. A failure to acquire is a miss.
fn compute_closed_set_rates(results: &[LabeledResponse]) -> [f64; 2] {
    let mut non_mated_scores: Vec<_> =
        results.iter().flat_map(|result| result.filter_scores(false)).collect();
    non_mated_scores.sort_by(|a, b| b.total_cmp(a));
    let threshold = non_mated_scores[non_mated_scores.len() / 1000];
    let is_rank_1 = |result: &LabeledResponse| {
        result.response.candidates.first().is_some_and(|best| best.subject_id == result.subject_id)
    };
    let is_verified =
        |result: &LabeledResponse| result.filter_scores(true).any(|score| score > threshold);
    [
        compute_percentage(results.iter().map(is_rank_1)),
        compute_percentage(results.iter().map(is_verified)),
    ]
}

/// Lists every combination of three frames of one subject.
fn list_frame_triples(frames: &[LabeledImage]) -> Vec<[LabeledImage; 3]> {
    let mut triples = Vec::new();
    for subject_frames in frames.chunk_by(|a, b| a.subject_id == b.subject_id) {
        for c in 0..subject_frames.len() {
            for b in 0..c {
                triples
                    .extend((0..b).map(|a| [a, b, c].map(|frame| subject_frames[frame].clone())));
            }
        }
    }
    triples
}

/// Returns the percentage of `results` that satisfy `predicate`, weighting subjects equally.
fn compute_macro_average(results: &[LabeledResponse], predicate: Predicate) -> f64 {
    let subjects = results.chunk_by(|a, b| a.subject_id == b.subject_id);
    let rates: Vec<_> = subjects
        .map(|subject_results| compute_percentage(subject_results.iter().map(predicate)))
        .collect();
    rates.iter().sum::<f64>() / rates.len() as f64
}

/// Checks TPIR and the misidentification rate, for all subjects and for those outside the
/// calibration. `min_tpir_percent` is for one frame, then for three.
async fn check_open_set_rates(
    checker: &mut TargetChecker,
    description: &str,
    collection: &TestCollection,
    min_tpir_percent: [f64; 2],
) {
    let frames = load_rap3df_list("probes.txt");
    let (held_out, triples) = (select_held_out(&frames), list_frame_triples(&frames));
    let single_results = collection.identify_each(&frames).await;
    let triple_results = collection.identify(triples.iter().map(|frames| &frames[..])).await;
    let probe_kinds: [(_, _, RateFunction); 2] = [
        ("one frame", single_results, |results, predicate| {
            compute_percentage(results.iter().map(predicate))
        }),
        ("three frames", triple_results, compute_macro_average),
    ];
    for ((name, mut results, compute_rate), min_tpir) in
        probe_kinds.into_iter().zip(min_tpir_percent)
    {
        let wrong_rate =
            compute_rate(&results, |result| result.is_match() && !result.is_true_match());
        checker.check(format!("{description}: misidentified, {name}"), wrong_rate, ..=0.5);
        let tpir = compute_rate(&results, LabeledResponse::is_true_match);
        checker.check(format!("{description}: TPIR, {name}"), tpir, min_tpir..);
        results.retain(|result| held_out.iter().any(|frame| frame.subject_id == result.subject_id));
        let tpir = compute_rate(&results, LabeledResponse::is_true_match);
        checker.check(format!("{description}: held-out TPIR, {name}"), tpir, min_tpir..);
    }
}

async fn create_rap3df_collection(server: &Server) -> TestCollection {
    let collection = TestCollection::new(server, "rap3df").await;
    assert_eq!(
        compute_percentage(collection.enroll(&load_rap3df_list("gallery.txt")).await),
        100.0
    );
    collection
}

test_each_preset!(small_gallery_meets_targets);
async fn small_gallery_meets_targets(preset: &str) {
    let (server, mut checker) = start_measurement(preset).await;
    let (collection, frames) =
        (create_rap3df_collection(&server).await, load_rap3df_list("probes.txt"));
    let [rank_1, tar] = compute_closed_set_rates(&collection.identify_each(&frames).await);
    checker.check("rank-1", rank_1, 93.0..);
    checker.check("TAR at 0.1% FMR", tar, 84.0..);

    let float_server = configure_server(preset).env("NIRMATCH_PRECISION", "float").start().await;
    let float_results = create_rap3df_collection(&float_server).await.identify_each(&frames).await;
    let [float_rank_1, float_tar] = compute_closed_set_rates(&float_results);
    checker.check("rank-1 in float", float_rank_1, ..=rank_1 + 1.0);
    checker.check("TAR at 0.1% FMR in float", float_tar, ..=tar + 1.0);
    let float_tpir = compute_percentage(float_results.iter().map(LabeledResponse::is_true_match));
    checker.check("79 subjects: TPIR in float, one frame", float_tpir, 65.0..);
    check_open_set_rates(&mut checker, "79 subjects", &collection, [65.0, 90.0]).await;

    // Pair each frame with a frame of a different subject, as it is and too dim to be fused.
    for (name, gain) in [("frames", 1.0), ("a frame and a dim frame", 0.25)] {
        let build_pair = |index: usize| {
            let other = frames[(index + 40) % frames.len()].degrade(Degradation::Gain(gain));
            [frames[index].clone(), other]
        };
        let pairs: Vec<_> = (0..frames.len()).map(build_pair).collect();
        let results = collection.identify(pairs.iter().map(|pair| &pair[..])).await;
        // A frame that fails another quality check has no identity to compare.
        let is_compared =
            |frame: &pb::FrameOutcome| frame.used || frame.reason() == pb::Reason::TooDark;
        let compared =
            results.iter().filter(|result| result.response.frames.iter().all(is_compared));
        let match_rate = compute_percentage(compared.map(LabeledResponse::is_match));
        checker.check(format!("{name} of two subjects: match rate"), match_rate, ..=1.0);
    }
    checker.finish();
}

test_each_preset!(large_gallery_meets_targets);
async fn large_gallery_meets_targets(preset: &str) {
    let (server, mut checker) = start_measurement(preset).await;
    let collection = TestCollection::new(&server, "large").await;
    let gallery = load_rap3df_list("gallery.txt");
    let distractors = ["lfw/single", "lfw/many", "london/neutral"].map(load_subjects).concat();
    let distractors = distractors.iter().map(|subject_images| subject_images[0].clone());
    let photos: Vec<_> = distractors.chain(select_calibration_subjects(&gallery)).collect();
    let mut accepted = collection.enroll(&photos).await;

    let non_mated = select_held_out(&load_rap3df_list("probes.txt"));
    let fpir = collection.measure_fpir_percent(&non_mated).await;
    checker.check("held-out subjects absent: FPIR, one frame", fpir, ..=MAX_FPIR_PERCENT);
    let triples = list_frame_triples(&non_mated);
    let results = collection.identify(triples.iter().map(|frames| &frames[..])).await;
    let fpir = compute_macro_average(&results, LabeledResponse::is_match);
    // A subject's triples share their outcome, so 40 subjects resolve only 2.5%.
    checker.check("held-out subjects absent: FPIR, three frames", fpir, ..=2.5);

    accepted.extend(collection.enroll(&select_held_out(&gallery)).await);
    let subject_count = accepted.into_iter().filter(|&is_accepted| is_accepted).count();
    let min_tpir_percent = match preset {
        "edgeface-base" => [87.0, 97.0],
        "edgeface-s" => [72.0, 92.0],
        _ => [50.0, 80.0],
    };
    let description = format!("{subject_count} subjects");
    check_open_set_rates(&mut checker, &description, &collection, min_tpir_percent).await;
    checker.finish();
}

test_each_preset!(stream_matches_only_enrolled_subjects);
async fn stream_matches_only_enrolled_subjects(preset: &str) {
    let (server, mut checker) = start_measurement(preset).await;
    let (collection, gallery) = (
        TestCollection::new(&server, "half").await,
        select_held_out(&load_rap3df_list("gallery.txt")),
    );
    collection.enroll(&gallery).await;
    let (mut true_matches, mut false_positives) = (Vec::new(), Vec::new());
    for subject_frames in
        load_rap3df_list("probes.txt").chunk_by(|a, b| a.subject_id == b.subject_id)
    {
        let frames =
            subject_frames.iter().cycle().take(24).map(|frame| pb::IdentifyStreamRequest {
                collection: collection.name.clone(),
                image: Some(frame.image.clone()),
                ..Default::default()
            });
        let response =
            server.client().identify_stream(stream::iter(frames.collect::<Vec<_>>())).await;
        let result = LabeledResponse {
            subject_id: subject_frames[0].subject_id.clone(),
            response: response.unwrap().into_inner().result.unwrap(),
        };
        if gallery.iter().any(|photo| photo.subject_id == result.subject_id) {
            true_matches.push(result.is_true_match());
        } else {
            false_positives.push(result.is_match());
        }
    }
    checker.check("streams: TPIR", compute_percentage(true_matches), 85.0..);
    checker.check("streams: FPIR", compute_percentage(false_positives), ..=MAX_FPIR_PERCENT);
    checker.finish();
}
