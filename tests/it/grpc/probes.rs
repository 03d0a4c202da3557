//! The fields and statuses of Identify, Verify and their streams.

use futures_util::stream;
use nirmatch::pb::{self, Decision, Reason};
use tonic::Code;

use crate::support::requests::*;
use crate::support::server::Server;

async fn start_server_with_two_subjects() -> Server {
    let server = Server::start().await;
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0), make_image_variant(1, 1)]).await;
    enroll_subject(&mut server.client(), "bo", [load_face(2, 0)]).await;
    server
}

fn build_identify_frame(image: pb::Image) -> pb::IdentifyStreamRequest {
    pb::IdentifyStreamRequest { image: Some(image), ..Default::default() }
}

#[tokio::test]
async fn identify_returns_candidates_only_on_request() {
    let server = start_server_with_two_subjects().await;
    let identify = async |request| {
        let response = server.client().identify(request).await;
        response.unwrap().into_inner()
    };
    let mated = identify(build_identify_request([build_blank_image(), load_face(1, 0)])).await;
    assert_eq!(mated.decision(), Decision::Match);
    let best_match = mated.r#match.unwrap();
    assert_eq!(best_match.subject_id, "ada");
    assert!(best_match.score >= mated.threshold.unwrap());
    assert!(mated.false_match_probability.unwrap() <= mated.risk);
    assert_eq!(mated.candidates, []);
    let used: Vec<_> = mated.frames.iter().map(|frame| frame.used).collect();
    assert_eq!(used, [false, true]);
    assert!(mated.frames[1].face.as_ref().unwrap().r#box.unwrap().width > 40.0);

    let non_mated = pb::IdentifyRequest { top_k: 5, ..build_identify_request([load_face(3, 0)]) };
    let non_mated = identify(non_mated).await;
    assert_eq!(non_mated.decision(), Decision::NoMatch);
    assert_eq!(non_mated.reason(), Reason::BelowThreshold);
    assert_eq!(non_mated.r#match, None);
    let [first, second] = &non_mated.candidates[..] else {
        panic!("expected one candidate per subject, got {:?}", non_mated.candidates);
    };
    assert!(first.score >= second.score && first.subject_id != second.subject_id);

    let faceless = identify(build_identify_request([build_blank_image()])).await;
    assert_eq!((faceless.decision(), faceless.threshold), (Decision::NoFace, None));
}

#[tokio::test]
async fn verify_max_risk_can_only_lower_risk() {
    let server = start_server_with_two_subjects().await;
    let verify = async |id, max_risk| {
        let request = pb::VerifyRequest { max_risk, ..build_verify_request(id, load_face(1, 0)) };
        server.client().verify(request).await.unwrap().into_inner()
    };
    let (genuine, impostor) = (verify("ada", None).await, verify("bo", None).await);
    assert_eq!(genuine.decision(), Decision::Match);
    assert_eq!(impostor.decision(), Decision::NoMatch);
    assert!(genuine.score > impostor.score);
    assert_eq!(genuine.risk, 1e-4);

    assert_eq!(verify("ada", Some(0.1)).await.threshold, genuine.threshold);
    let strict = verify("ada", Some(1e-6)).await;
    assert!(strict.risk == 1e-6 && strict.threshold > genuine.threshold);
}

#[tokio::test]
async fn invalid_probe_error_names_field() {
    let server = start_server_with_two_subjects().await;
    let mut client = server.client();
    type Mutation = fn(&mut pb::IdentifyRequest);
    let cases: [(Mutation, &str); 7] = [
        (|probe| probe.images.clear(), "images"),
        (|probe| probe.images[1] = build_image("no image"), "images[1]"),
        (|probe| probe.images[0].spectrum = 9, "spectrum"),
        (|probe| probe.top_k = 101, "top_k"),
        (|probe| probe.max_risk = Some(0.0), "max_risk"),
        (|probe| probe.max_risk = Some(f64::NAN), "max_risk"),
        (|probe| probe.each_face = true, "each_face"),
    ];
    for (mutate, field) in cases {
        let mut request = build_identify_request([load_face(1, 0), load_face(1, 0)]);
        mutate(&mut request);
        assert_invalid_field(client.identify(request).await, field);
    }
    assert_status_code(
        client.verify(build_verify_request("cy", load_face(1, 0))).await,
        Code::NotFound,
    );
    assert_status_code(
        client.verify(build_verify_request("cy", build_blank_image())).await,
        Code::NotFound,
    );
}

#[tokio::test]
async fn stream_responds_at_first_match_or_end() {
    let server = start_server_with_two_subjects().await;
    let mut client = server.client();

    let (frame_sender, frames) = open_request_stream();
    frame_sender.send(build_identify_frame(build_blank_image())).unwrap();
    frame_sender.send(build_identify_frame(load_face(2, 0))).unwrap();
    let early_response = client.identify_stream(frames).await.unwrap().into_inner();
    let early_response = early_response.result.unwrap();
    assert_eq!(early_response.r#match.unwrap().subject_id, "bo");
    assert_eq!(early_response.frames.len(), 2);

    let unbounded_response =
        client.identify_stream(stream::repeat(build_identify_frame(build_blank_image()))).await;
    let unbounded_response = unbounded_response.unwrap().into_inner().result.unwrap();
    assert_eq!(unbounded_response.decision(), Decision::NoFace);
    assert_eq!(unbounded_response.frames.len(), 256);

    assert_invalid_field(client.identify_stream(stream::empty()).await, "image");

    for (id, expected) in [("ada", Decision::Match), ("bo", Decision::NoMatch)] {
        let frames = [(id, build_blank_image()), ("", load_face(1, 0))].map(|(id, image)| {
            pb::VerifyStreamRequest {
                subject_id: id.to_owned(),
                image: Some(image),
                ..Default::default()
            }
        });
        let response = client.verify_stream(stream::iter(frames)).await.unwrap();
        assert_eq!(response.into_inner().result.unwrap().decision(), expected);
    }
}
