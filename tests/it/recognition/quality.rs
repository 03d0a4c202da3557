//! Quality checks at enrollment and on probes, and the reference consistency check.

use image::{DynamicImage, GrayImage};
use nirmatch::pb::{Decision, PhotoStatus, Reason};
use tonic::{Code, Status};
use tonic_types::StatusExt;

use super::{identify_images, start_server_with_gallery};
use crate::support::images::{Degradation, compose_frame, encode_png, load_orl_image, scale_image};
use crate::support::requests::{
    assert_status_code, build_blank_image, build_enroll_request, enroll_subject, load_face,
    make_image_variant,
};
use crate::support::server::Server;

/// Returns the rejection reason of a single-photo enrollment.
pub fn get_rejection_reason(status: &Status) -> Reason {
    let violations = status.get_details_bad_request().unwrap().field_violations;
    Reason::from_str_name(&violations[0].description).unwrap()
}

fn occlude_face(face: &GrayImage, top: i64, height: u32, intensity: u8) -> DynamicImage {
    compose_frame(
        (92, 112),
        0,
        &[(face, 0, 0), (&compose_frame((72, height), intensity, &[]), 10, top)],
    )
    .into()
}

#[tokio::test]
async fn enrollment_rejects_low_quality_photo_with_reason() {
    let server = Server::start().await;
    let face = load_orl_image(1, 0);
    let cases = [
        (scale_image(&face, 0.42).into(), Reason::TooSmall),
        (Degradation::Blur(2.5).apply_to(face.clone()), Reason::Blurred),
        (Degradation::Noise(18.0).apply_to(face.clone()), Reason::Noisy),
        (Degradation::Gain(1.7).apply_to(face.clone()), Reason::Overexposed),
        (Degradation::Gain(0.05).apply_to(face.clone()), Reason::TooDark),
        (occlude_face(&face, 72, 36, 200), Reason::Indistinct),
        (occlude_face(&face, 42, 20, 15), Reason::Indistinct),
    ];
    for (photo, expected) in cases {
        let result = server.client().enroll(build_enroll_request("ada", [encode_png(photo)])).await;
        assert_eq!(
            get_rejection_reason(&assert_status_code(result, Code::InvalidArgument)),
            expected
        );
    }
}

#[tokio::test]
async fn unusable_probe_gets_distinct_decision() {
    let server = start_server_with_gallery().await;
    let face = load_orl_image(1, 0);
    let cases = [
        (encode_png(scale_image(&face, 0.26)), Decision::LowQuality, Reason::TooSmall),
        (
            encode_png(Degradation::Blur(3.0).apply_to(face.clone())),
            Decision::LowQuality,
            Reason::Blurred,
        ),
        (
            encode_png(Degradation::Gain(0.03).apply_to(face.clone())),
            Decision::LowQuality,
            Reason::TooDark,
        ),
        (build_blank_image(), Decision::NoFace, Reason::NoFace),
        (encode_png(compose_frame((1, 1), 9, &[])), Decision::NoFace, Reason::NoFace),
        (encode_png(compose_frame((30_000, 2), 9, &[])), Decision::NoFace, Reason::NoFace),
    ];
    for (image, decision, reason) in cases {
        let response = identify_images(&mut server.client(), [image]).await;
        assert_eq!((response.decision(), response.reason()), (decision, reason));
        assert!(
            response.r#match.is_none()
                && !response.explanation.is_empty()
                && !response.frames[0].used
        );
    }
}

#[tokio::test]
async fn enrollment_rejects_photo_of_different_subject() {
    let server = Server::start().await;
    // In a first enrollment the majority of photos defines the subject, in any order.
    let response = enroll_subject(
        &mut server.client(),
        "ada",
        [load_face(10, 0), load_face(1, 0), make_image_variant(1, 1)],
    )
    .await;
    let statuses: Vec<_> = response.outcomes.iter().map(|photo| photo.status()).collect();
    assert_eq!(statuses, [PhotoStatus::Refused, PhotoStatus::Added, PhotoStatus::Added]);

    let response = enroll_subject(
        &mut server.client(),
        "bo",
        [load_face(12, 0), load_face(13, 0), load_face(13, 0)],
    )
    .await;
    assert_eq!(
        response.outcomes[0].status(),
        PhotoStatus::Added,
        "identical files count once toward the majority"
    );

    let later = server.client().enroll(build_enroll_request("ada", [load_face(11, 0)])).await;
    assert_eq!(
        get_rejection_reason(&assert_status_code(later, Code::InvalidArgument)),
        Reason::DifferentPeople
    );
    enroll_subject(&mut server.client(), "ada", [load_face(1, 3)]).await;
}
