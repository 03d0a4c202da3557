//! Match decisions: thresholds, ties, multi-frame probes and spectra.

use std::fs;

use futures_util::stream;
use nirmatch::model::Bundle;
use nirmatch::pb::{self, Decision, Reason, Spectrum};
use tempfile::TempDir;

use super::{identify_images, start_server_with_gallery};
use crate::support::fixtures::write_bundle_with_negated_nir;
use crate::support::images::{Degradation, encode_png, load_orl_image};
use crate::support::pipeline::build_calibration_json;
use crate::support::requests::{
    build_identify_request, enroll_subject, load_face, make_image_variant,
};
use crate::support::server::Server;

fn with_spectrum(spectrum: Spectrum, image: pb::Image) -> pb::Image {
    pb::Image { spectrum: spectrum.into(), ..image }
}

#[tokio::test]
async fn dim_frame_must_show_same_person() {
    let server = start_server_with_gallery().await;
    let identify_with_dim_frame = async |subject_number| {
        let dim_frame =
            encode_png(Degradation::Gain(0.2).apply_to(load_orl_image(subject_number, 1)));
        let response = identify_images(&mut server.client(), [load_face(1, 0), dim_frame]).await;
        assert!(!response.frames[1].used);
        (response.decision(), response.reason())
    };
    assert_eq!(identify_with_dim_frame(1).await.0, Decision::Match);
    for other_subject in [10, 16] {
        let expected = (Decision::NoMatch, Reason::DifferentPeople);
        assert_eq!(identify_with_dim_frame(other_subject).await, expected);
    }
}

#[tokio::test]
async fn threshold_depends_on_risk_gallery_size_spectrum() {
    let server = Server::start().await;
    let get_threshold = async |spectrum, max_risk| {
        let request = pb::IdentifyRequest {
            max_risk,
            ..build_identify_request([with_spectrum(spectrum, load_face(1, 0))])
        };
        server.client().identify(request).await.unwrap().get_ref().threshold.unwrap()
    };
    let as_visible = |image| [with_spectrum(Spectrum::Visible, image)];
    enroll_subject(&mut server.client(), "ada", as_visible(load_face(1, 0))).await;
    let single_subject_threshold = get_threshold(Spectrum::Visible, None).await;
    let request = pb::VerifyRequest {
        subject_id: "ada".into(),
        images: as_visible(load_face(1, 0)).into(),
        ..Default::default()
    };
    let verify = server.client().verify(request).await.unwrap().into_inner();
    assert_eq!(
        verify.threshold,
        Some(single_subject_threshold),
        "the Verify threshold is the lower bound for Identify"
    );

    // At this risk the calibration sets the threshold, not the visible same-camera margin.
    let strict_threshold = get_threshold(Spectrum::Visible, Some(1e-6)).await;
    assert!(get_threshold(Spectrum::Unspecified, Some(1e-6)).await >= strict_threshold);
    enroll_subject(&mut server.client(), "bo", as_visible(load_face(10, 0))).await;
    assert!(
        single_subject_threshold < strict_threshold
            && strict_threshold < get_threshold(Spectrum::Visible, Some(1e-6)).await
    );

    let nir_server = Server::start().await;
    enroll_subject(&mut nir_server.client(), "ada", [load_face(1, 0)]).await;
    let response = identify_images(&mut nir_server.client(), [load_face(1, 0)]).await;
    assert!(response.threshold.unwrap() > get_threshold(Spectrum::Nir, None).await + 0.05);
}

#[tokio::test]
async fn duplicate_enrollment_gives_tie() {
    let server = start_server_with_gallery().await;
    enroll_subject(&mut server.client(), "twin", [make_image_variant(1, 1)]).await;
    let response = identify_images(&mut server.client(), [load_face(1, 0)]).await;
    assert_eq!((response.decision(), response.reason()), (Decision::NoMatch, Reason::Tie));
    assert_eq!(response.r#match, None);
}

#[tokio::test]
async fn frames_of_different_subjects_are_not_fused() {
    let server = start_server_with_gallery().await;
    // The second subject is enrolled or not, and has fewer frames or the same number.
    for second_subject in [10, 11, 13, 14, 16] {
        let (first_frames, second_frames) = (
            [load_face(1, 0), load_face(1, 1), load_face(1, 2)],
            [load_face(second_subject, 0), load_face(second_subject, 1)],
        );
        for (first_count, second_count) in [(1, 1), (3, 1), (2, 2)] {
            let frames = [&first_frames[..first_count], &second_frames[..second_count]].concat();
            let response = identify_images(&mut server.client(), frames).await;
            assert_eq!(
                (response.decision(), response.reason()),
                (Decision::NoMatch, Reason::DifferentPeople),
                "{second_subject} {first_count} {second_count}"
            );
        }
    }
}

#[tokio::test]
async fn frame_fusion_skips_dark_frames() {
    let server = start_server_with_gallery().await;
    let get_score = async |frames: Vec<_>| {
        identify_images(&mut server.client(), frames).await.r#match.unwrap().score
    };
    let frames = [load_face(10, 1), load_face(10, 2), load_face(10, 3)];
    let mut mean = 0.0;
    for frame in &frames {
        mean += get_score(vec![frame.clone()]).await / 3.0;
    }
    let fused = get_score(frames.to_vec()).await;
    assert!(fused > mean);

    let dark_frame = encode_png(Degradation::Gain(0.15).apply_to(load_orl_image(10, 4)));
    let response =
        identify_images(&mut server.client(), [dark_frame].into_iter().chain(frames)).await;
    assert_eq!(response.frames[0].reason(), Reason::TooDark);
    assert_eq!(response.r#match.unwrap().score, fused);
}

#[tokio::test]
async fn stream_threshold_rises_with_frame_count() {
    let server = start_server_with_gallery().await;
    let mut previous =
        identify_images(&mut server.client(), [load_face(13, 0)]).await.threshold.unwrap();
    for count in [1, 4, 20] {
        let frame =
            pb::IdentifyStreamRequest { image: Some(load_face(13, 0)), ..Default::default() };
        let response = server.client().identify_stream(stream::iter(vec![frame; count])).await;
        let response = response.unwrap().into_inner().result.unwrap();
        assert_eq!((response.decision(), response.frames.len()), (Decision::NoMatch, count));
        assert!(response.threshold.unwrap() > previous);
        previous = response.threshold.unwrap();
    }
}

#[tokio::test]
async fn nir_probes_use_separately_calibrated_nir_net() {
    let directory = TempDir::new().unwrap();
    write_bundle_with_negated_nir(directory.path(), None);
    let with_bundle = || Server::builder().env("NIRMATCH_MODELS", directory.path());
    let mut uncalibrated = with_bundle().spawn();
    assert!(!uncalibrated.wait_for_exit().await.success());
    assert!(uncalibrated.read_log().contains("nirmatch calibrate"));

    let calibration = build_calibration_json(&Bundle::open(directory.path()).unwrap());
    let file = directory.path().join("site.json");
    fs::write(&file, calibration).unwrap();
    let server = with_bundle().env("NIRMATCH_CALIBRATION", file).start().await;
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
    for (spectrum, sign) in [(Spectrum::Visible, 1.0), (Spectrum::Nir, -1.0)] {
        let request = pb::IdentifyRequest {
            top_k: 1,
            ..build_identify_request([with_spectrum(spectrum, load_face(1, 0))])
        };
        let response = server.client().identify(request).await.unwrap().into_inner();
        assert!(response.candidates[0].score * sign > 0.8, "{response:?}");
    }
}
