//! Each `MatcherKind` through the server and through `nirmatch eval`.

use std::fs;
use std::path::Path;

use nirmatch::client::Client;
use nirmatch::decision::{CohortStatistics, InMemoryReferences, Matcher, Probe, RiskTargets};
use nirmatch::model::Bundle;
use nirmatch::model_loader::load_score_model;
use nirmatch::pb;
use nirmatch::types::matcher_kind::MatcherKind;
use nirmatch::types::spectrum::Spectrum;
use nirmatch::vision::{DetectionMode, InputImage};
use tempfile::TempDir;

use super::write_ensemble_bundle;
use crate::support::pipeline::build_pipeline;
use crate::support::requests::{
    build_identify_request, build_verify_request, delete_subject, enroll_subject, load_face,
};
use crate::support::server::Server;
use crate::support::{eval_cli, fixtures};

const ENROLLED_SUBJECTS: [u32; 5] = [10, 11, 12, 16, 18];
const IMPOSTOR: u32 = 26;

fn with_spectrum(spectrum: pb::Spectrum, image: pb::Image) -> pb::Image {
    pb::Image { spectrum: spectrum.into(), ..image }
}

fn load_nir_face(subject: u32, index: usize) -> pb::Image {
    with_spectrum(pb::Spectrum::Nir, load_face(subject, index))
}

async fn enroll_subjects(client: &mut Client, subjects: &[u32]) {
    for &subject in subjects {
        let photo = with_spectrum(pb::Spectrum::Visible, load_face(subject, 0));
        enroll_subject(client, &subject.to_string(), [photo]).await;
    }
}

async fn verify_subject(client: &mut Client, subject: u32, image: pb::Image) -> pb::VerifyResponse {
    let request = build_verify_request(&subject.to_string(), image);
    client.verify(request).await.unwrap().into_inner()
}

/// Returns each candidate's subject id and score, sorted by id.
async fn get_server_scores(client: &mut Client, frames: &[pb::Image]) -> Vec<(String, f32)> {
    let request = pb::IdentifyRequest { top_k: 10, ..build_identify_request(frames.to_vec()) };
    let candidates = client.identify(request).await.unwrap().into_inner().candidates;
    let mut scores: Vec<_> =
        candidates.into_iter().map(|candidate| (candidate.subject_id, candidate.score)).collect();
    scores.sort_by(|a, b| a.0.cmp(&b.0));
    scores
}

/// Computes the scores of [`get_server_scores`] in process, from unquantized in-memory templates.
fn compute_expected_scores(
    models: &Path,
    matcher_kind: MatcherKind,
    frames: &[pb::Image],
) -> Vec<f32> {
    let bundle = Bundle::open(models).unwrap().with_matcher(Some(matcher_kind)).unwrap();
    let model = load_score_model(&bundle, None).unwrap();
    let mut extractor = build_pipeline(&bundle).create_extractor().unwrap();
    let build_input = |file: &pb::Image, spectrum| InputImage {
        spectrum: Some(spectrum),
        ..InputImage::from_encoded(file.data.clone())
    };
    let subjects = ENROLLED_SUBJECTS.map(|subject| {
        let photo =
            extractor.extract_reference(&build_input(&load_face(subject, 0), Spectrum::Visible));
        (subject.to_string(), vec![(Spectrum::Visible, photo.unwrap().unwrap().template)])
    });
    let extract_observations = |file| {
        extractor
            .extract_probe(&build_input(file, Spectrum::Nir), DetectionMode::Primary)
            .unwrap()
            .observations
    };
    let (references, observations) = (
        InMemoryReferences(subjects.into()),
        frames.iter().flat_map(extract_observations).collect::<Vec<_>>(),
    );
    let matcher = Matcher::new(&model, &CohortStatistics::from_references(&references, &model));
    let mut candidates = matcher
        .identify(&references, &Probe::new(&observations), RiskTargets::default(), 10)
        .unwrap()
        .candidates;
    candidates.sort_by(|a, b| a.subject_id.cmp(&b.subject_id));
    candidates.iter().map(|candidate| candidate.score).collect()
}

fn are_scores_close(actual: &[(String, f32)], expected: &[f32]) -> bool {
    let is_close = |(actual, expected): (&(_, f32), &f32)| (actual.1 - expected).abs() < 0.003;
    actual.len() == expected.len() && actual.iter().zip(expected).all(is_close)
}

#[tokio::test]
async fn server_scores_match_library_for_each_matcher() {
    let models = TempDir::new().unwrap();
    write_ensemble_bundle(models.path(), 0.7);
    let frames = [load_nir_face(11, 1), load_nir_face(11, 2)];
    let mut previous_scores =
        vec![compute_expected_scores(models.path(), MatcherKind::Networks, &frames)];
    for matcher_kind in [
        MatcherKind::FeNn,
        MatcherKind::FeSr,
        MatcherKind::Nnsr,
        MatcherKind::Fused,
        MatcherKind::Sum,
    ] {
        let builder = Server::builder().env("NIRMATCH_MODELS", models.path());
        let server = builder.args(["--matcher", &matcher_kind.to_string()]).start().await;
        let client = &mut server.client();

        let info = client.get_info(pb::GetInfoRequest {}).await.unwrap();
        assert_eq!(info.get_ref().matcher, matcher_kind.to_string());

        enroll_subjects(client, &ENROLLED_SUBJECTS[..1]).await;
        let (mated, non_mated) = (
            verify_subject(client, 10, load_nir_face(10, 0)).await,
            verify_subject(client, 10, load_nir_face(IMPOSTOR, 0)).await,
        );
        let decisions = [mated.decision(), non_mated.decision()];
        assert_eq!(
            decisions,
            [pb::Decision::Match, pb::Decision::NoMatch],
            "{matcher_kind}: {mated:?} {non_mated:?}"
        );

        enroll_subjects(client, &ENROLLED_SUBJECTS[1..]).await;
        for (subject, expected_id) in [(12, Some("12")), (IMPOSTOR, None)] {
            let response = client
                .identify(build_identify_request([load_nir_face(subject, 0)]))
                .await
                .unwrap()
                .into_inner();
            assert_eq!(
                response.r#match.as_ref().map(|candidate| &*candidate.subject_id),
                expected_id,
                "{matcher_kind}: {response:?}"
            );
        }
        let (actual, expected) = (
            get_server_scores(client, &frames).await,
            compute_expected_scores(models.path(), matcher_kind, &frames),
        );
        assert!(
            are_scores_close(&actual, &expected),
            "{matcher_kind}: {actual:?} for {expected:?}"
        );
        assert!(
            !previous_scores.iter().any(|other| are_scores_close(&actual, other)),
            "{matcher_kind} has the same scores as an earlier matcher"
        );
        previous_scores.push(expected);
    }
}

#[tokio::test]
async fn bundle_change_adds_auxiliary_templates_to_gallery() {
    let models = TempDir::new().unwrap();
    write_ensemble_bundle(models.path(), 0.0);
    let mut server = Server::builder().env("NIRMATCH_MODELS", models.path()).start().await;
    enroll_subjects(&mut server.client(), &ENROLLED_SUBJECTS).await;
    let (frames, visible_frames) =
        ([load_nir_face(11, 1)], [with_spectrum(pb::Spectrum::Visible, load_face(11, 1))]);
    let actual = get_server_scores(&mut server.client(), &frames).await;
    assert!(are_scores_close(
        &actual,
        &compute_expected_scores(&fixtures::models_dir(), MatcherKind::Networks, &frames)
    ));
    let visible_scores = get_server_scores(&mut server.client(), &visible_frames).await;

    write_ensemble_bundle(models.path(), 0.7);
    server.restart().await;
    let client = &mut server.client();
    let fused = compute_expected_scores(models.path(), MatcherKind::Fused, &frames);
    assert!(
        are_scores_close(&get_server_scores(client, &frames).await, &fused)
            && !are_scores_close(&actual, &fused)
    );
    assert_eq!(get_server_scores(client, &visible_frames).await, visible_scores);

    delete_subject(client, "11").await.unwrap();
    assert!(get_server_scores(client, &frames).await.iter().all(|candidate| candidate.0 != "11"));
}

#[test]
fn zero_weight_ensemble_keeps_embedding_space() {
    let models = TempDir::new().unwrap();
    write_ensemble_bundle(models.path(), 0.0);
    let [zero_weight, builtin] = [models.path(), &fixtures::models_dir()]
        .map(|directory| build_pipeline(&Bundle::open(directory).unwrap()));
    assert_eq!(zero_weight.space(), builtin.space());
    let photo = zero_weight
        .create_extractor()
        .unwrap()
        .extract_reference(&InputImage::from_encoded(load_face(10, 0).data));
    assert!(photo.unwrap().unwrap().template.auxiliary_template().is_none());
}

#[test]
fn eval_runs_matcher_only_with_valid_ensemble_files() {
    let temp_dir = TempDir::new().unwrap();
    let (directory, models) = (temp_dir.path(), temp_dir.path().join("models"));
    fs::create_dir(&models).unwrap();
    write_ensemble_bundle(&models, 0.3);
    eval_cli::write_image_list(directory.join("gallery"), &eval_cli::COMPLETE_SUBJECTS[..6], 1..2);
    eval_cli::write_image_list(directory.join("probes"), &eval_cli::COMPLETE_SUBJECTS[..7], 2..4);
    eval_cli::write_image_list(directory.join("others"), &eval_cli::COMPLETE_SUBJECTS[7..], 1..2);
    let eval =
        "eval --gallery gallery --probes probes --gallery-spectrum visible --probe-spectrum nir";
    for (flag, matcher_kind) in [("", "fused"), (" --matcher fe-sr", "fe-sr")] {
        let report = eval_cli::run_and_parse_json(
            directory,
            &format!("{eval} --models models --frames 2 --distractors others{flag}"),
        );
        assert_eq!(report["run"]["matcher"], matcher_kind);
        assert!(report["figures"]["rank_1"]["mean"].as_f64().unwrap() > 0.5, "{report}");
        assert_eq!(report["distractors"][0]["rank_1"], report["figures"]["rank_1"]);
        assert_eq!(report["decisions"][0]["figures"]["wrong_person"]["mean"], 0.0);
    }

    eval_cli::assert_command_fails(
        directory,
        &format!("{eval} --matcher nnsr"),
        "nirmatch-train ensemble",
    );
    eval_cli::assert_command_fails(
        directory,
        &format!("{eval} --matcher best"),
        "expected networks, fe-nn",
    );
    for file in ["cohort.bin", "ensemble.bin"] {
        let original = fs::read(models.join(file)).unwrap();
        fs::write(models.join(file), &original[..original.len() - 1]).unwrap();
        eval_cli::assert_command_fails(
            directory,
            &format!("{eval} --models models"),
            "copy the bundle again",
        );
        fs::write(models.join(file), original).unwrap();
    }
}
