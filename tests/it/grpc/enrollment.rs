//! Enroll and BulkEnroll.

use futures_util::{TryStreamExt, stream};
use nirmatch::pb::bulk_enroll_response::Result as ItemResult;
use nirmatch::pb::{self, PhotoStatus, Reason};
use tonic::Code;

use crate::support::requests::*;
use crate::support::server::Server;

fn collect_statuses(outcomes: &[pb::PhotoOutcome]) -> Vec<(PhotoStatus, Reason)> {
    let status = |outcome: &pb::PhotoOutcome| (outcome.status(), outcome.reason());
    outcomes.iter().map(status).collect()
}

async fn run_bulk_enroll(
    server: &Server,
    items: impl Into<Vec<pb::BulkEnrollRequest>>,
) -> Vec<pb::BulkEnrollResponse> {
    let responses = server.client().bulk_enroll(stream::iter(items.into())).await;
    responses.unwrap().into_inner().try_collect().await.unwrap()
}

#[tokio::test]
async fn enroll_reports_idempotent_outcome_per_photo() {
    let server = Server::start().await;
    let mut client = server.client();
    let images = [load_face(1, 0), build_blank_image(), build_image("no image"), load_face(1, 0)];
    let first = enroll_subject(&mut client, "ada", images.clone()).await;
    let expected = [
        (PhotoStatus::Added, Reason::Unspecified),
        (PhotoStatus::Refused, Reason::NoFace),
        (PhotoStatus::Refused, Reason::BadImage),
        (PhotoStatus::Unchanged, Reason::Unspecified),
    ];
    assert_eq!(collect_statuses(&first.outcomes), expected);
    assert_eq!(first.outcomes[0].face.as_ref().unwrap().landmarks.len(), 5);
    assert!(!first.outcomes[1].explanation.is_empty());
    let photos = &first.subject.as_ref().unwrap().photos;
    assert_eq!(photos.len(), 1);
    assert_eq!(photos[0].photo_id, first.outcomes[0].photo_id);

    let retry = enroll_subject(&mut client, "ada", images).await;
    assert_eq!(retry.outcomes[0].status(), PhotoStatus::Unchanged);
    assert_eq!(retry.outcomes[0].face, None);
    assert_eq!(retry.subject, first.subject);

    let extended = enroll_subject(&mut client, "ada", [make_image_variant(1, 1)]).await;
    assert_eq!(extended.subject.unwrap().photos.len(), 2);
}

#[tokio::test]
async fn failed_enrollment_stores_nothing() {
    let server = Server::start().await;
    let mut client = server.client();
    for images in
        [vec![], vec![build_blank_image()], vec![build_image("no image")], vec![build_image("")]]
    {
        assert_invalid_field(client.enroll(build_enroll_request("ada", images)).await, "images");
    }
    for id in ["", " ada", "ada\n", &"a".repeat(257)] {
        let request = build_enroll_request(id, [load_face(1, 0)]);
        assert_invalid_field(client.enroll(request).await, "subject_id");
    }
    let oversized_request = pb::EnrollRequest {
        metadata: build_metadata(&[("notes", &"x".repeat(16 << 10))]),
        ..build_enroll_request("ada", [load_face(1, 0)])
    };
    assert_invalid_field(client.enroll(oversized_request).await, "metadata");

    let page = client.list_subjects(pb::ListSubjectsRequest::default());
    assert_eq!(page.await.unwrap().get_ref().total_size, 0);
}

#[tokio::test]
async fn duplicate_subject_is_reported() {
    let server = Server::start().await;
    let mut client = server.client();
    let first = enroll_subject(&mut client, "ada", [load_face(1, 0)]).await;
    assert_eq!(first.outcomes[0].also_enrolled_as, None);
    let second = enroll_subject(&mut client, "lovelace", [make_image_variant(1, 1)]).await;
    let duplicate = second.outcomes[0].also_enrolled_as.as_ref().unwrap();
    assert_eq!(duplicate.subject_id, "ada");
    let retry = enroll_subject(&mut client, "ada", [load_face(1, 0)]).await;
    let duplicate = retry.outcomes[0].also_enrolled_as.as_ref().unwrap();
    assert_eq!(duplicate.subject_id, "lovelace");
}

#[tokio::test]
async fn repeated_photo_updates_metadata_without_admitting_impostor() {
    let server = Server::start().await;
    let mut client = server.client();
    enroll_subject(&mut client, "ada", [load_face(1, 0)]).await;
    let request = pb::EnrollRequest {
        metadata: build_metadata(&[("team", "lab")]),
        ..build_enroll_request("ada", [load_face(2, 0), load_face(1, 0), make_image_variant(1, 1)])
    };
    let response = client.enroll(request).await.unwrap().into_inner();
    let expected = [
        (PhotoStatus::Refused, Reason::DifferentPeople),
        (PhotoStatus::Unchanged, Reason::Unspecified),
        (PhotoStatus::Added, Reason::Unspecified),
    ];
    assert_eq!(collect_statuses(&response.outcomes), expected);
    assert_eq!(response.subject.unwrap().metadata["team"], "lab");
}

#[tokio::test]
async fn subject_is_limited_to_100_photos() {
    let server = Server::start().await;
    let mut client = server.client();
    for batch in 0..10 {
        let variants = (0..10).map(|offset| make_image_variant(1, batch * 10 + offset));
        enroll_subject(&mut client, "ada", variants).await;
    }
    let over_limit_result =
        client.enroll(build_enroll_request("ada", [make_image_variant(1, 100)])).await;
    assert_status_code(over_limit_result, Code::FailedPrecondition);
    let retry = enroll_subject(&mut client, "ada", [make_image_variant(1, 99)]).await;
    assert_eq!(retry.subject.unwrap().photos.len(), 100);
}

#[tokio::test]
async fn bulk_responses_continue_in_order_after_failure() {
    // The stream has more items than the queue holds: they must wait rather than be rejected.
    let server = Server::builder().env("NIRMATCH_QUEUE", "2").start().await;
    let unknown_collection_request = pb::EnrollRequest {
        collection: "nowhere".into(),
        ..build_enroll_request("di", [load_face(3, 0)])
    };
    let items = [
        build_bulk_item(build_enroll_request(
            "ada",
            (0..8).map(|variant| make_image_variant(1, variant)),
        )),
        build_bulk_item(build_enroll_request("bo", [load_face(2, 0)])),
        build_bulk_item(build_enroll_request("cy", [build_blank_image()])),
        build_bulk_item(unknown_collection_request),
        pb::BulkEnrollRequest::default(),
        build_bulk_item(build_enroll_request("bo", [load_face(2, 0)])),
    ];
    let responses = run_bulk_enroll(&server, items).await;

    assert!(responses.iter().map(|response| response.index).eq(0..6));
    let results = responses.into_iter().map(|response| match response.result.unwrap() {
        ItemResult::Enrolled(enrolled) => (Code::Ok, collect_statuses(&enrolled.outcomes)),
        ItemResult::Failure(failure) => (failure.code.into(), collect_statuses(&failure.outcomes)),
    });
    let added = (PhotoStatus::Added, Reason::Unspecified);
    let expected = [
        (Code::Ok, vec![added; 8]),
        (Code::Ok, vec![added]),
        (Code::InvalidArgument, vec![(PhotoStatus::Refused, Reason::NoFace)]),
        (Code::NotFound, vec![]),
        (Code::InvalidArgument, vec![]),
        (Code::Ok, vec![(PhotoStatus::Unchanged, Reason::Unspecified)]),
    ];
    assert_eq!(results.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn duplicate_within_bulk_stream_is_reported() {
    let server = Server::start().await;
    let items =
        ["ada", "lovelace"].map(|id| build_bulk_item(build_enroll_request(id, [load_face(1, 0)])));
    let is_reported = run_bulk_enroll(&server, items).await.into_iter().any(|response| {
        matches!(response.result, Some(ItemResult::Enrolled(enrolled)) if enrolled.outcomes[0].also_enrolled_as.is_some())
    });
    assert!(is_reported);
}

#[tokio::test]
async fn bulk_stream_of_large_photos_waits_for_memory() {
    let server = Server::builder().env("NIRMATCH_REQUEST_MEMORY_MIB", "64");
    let server = server.args(["--workers", "4"]).start().await;
    // The workers are busy with the first items while the large ones arrive.
    let slow_items = vec![vec![load_face(1, 0); 16]; 4];
    let large_items = vec![vec![pad_image(load_face(2, 0), 12 << 20)]; 8];
    let items = slow_items.into_iter().chain(large_items).enumerate();
    let items: Vec<_> = items
        .map(|(id, images)| build_bulk_item(build_enroll_request(&id.to_string(), images)))
        .collect();
    let responses = run_bulk_enroll(&server, items).await;
    let is_enrolled = |response: &&pb::BulkEnrollResponse| {
        matches!(response.result, Some(ItemResult::Enrolled(_)))
    };
    assert_eq!(responses.iter().filter(is_enrolled).count(), 12);
}

#[tokio::test]
async fn pending_upload_cannot_undo_erasure() {
    let server = Server::start().await;
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;

    // In HTTP/2 a unary call is a stream of one message, so its body can be delayed.
    let bearer = nirmatch::client::BearerInterceptor::new(&server.read_admin_key()).unwrap();
    let channel = tonic::service::interceptor::InterceptedService::new(server.channel(), bearer);
    let mut grpc = tonic::client::Grpc::new(channel);
    grpc.ready().await.unwrap();
    let (request_sender, request_stream) = open_request_stream::<pb::EnrollRequest>();
    let path = "/nirmatch.v1.FaceMatcher/Enroll".parse().unwrap();
    let codec = tonic_prost::ProstCodec::<_, pb::EnrollResponse>::default();
    let call = grpc.client_streaming(tonic::Request::new(request_stream), path, codec);
    let concurrent_erasure = async move {
        // Once a later call on the same connection completes, the pending call has arrived.
        identify_subject_id(&mut server.client(), load_face(1, 0)).await.unwrap();
        delete_subject(&mut server.client(), "ada").await.unwrap();
        request_sender.send(build_enroll_request("ada", [load_face(1, 1)])).unwrap();
        server
    };
    let (result, server) = tokio::join!(call, concurrent_erasure);
    assert_status_code(result, Code::Aborted);
    assert_status_code(get_subject(&mut server.client(), "ada").await, Code::NotFound);
}
