//! Sizes, overload and deadlines.

use std::io::Cursor;
use std::time::Duration;

use futures_util::future::join_all;
use hyper_util::rt::TokioExecutor;
use image::imageops::FilterType;
use nirmatch::client::BearerInterceptor;
use nirmatch::pb;
use nirmatch::pb::face_matcher_client::FaceMatcherClient;
use tonic::service::interceptor::InterceptedService;
use tonic::{Code, Request};
use tonic_types::StatusExt;

use crate::support::requests::*;
use crate::support::server::Server;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn photo_may_exceed_default_grpc_message_limit() {
    let small = image::open(get_face_path(1, 0)).unwrap().to_rgb8();
    let large = image::imageops::resize(&small, 92 * 12, 112 * 12, FilterType::CatmullRom);
    let mut file = Cursor::new(Vec::new());
    large.write_to(&mut file, image::ImageFormat::Bmp).unwrap();
    let photo = build_image(file.into_inner());
    assert!(photo.data.len() > 4 * MIB);

    let server = Server::start().await;
    enroll_subject(&mut server.client(), "ada", [photo.clone()]).await;
    assert_eq!(identify_subject_id(&mut server.client(), photo).await.unwrap(), "ada");
}

#[tokio::test]
async fn server_keeps_serving_after_oversized_requests() {
    let server = Server::start().await;
    let mut client = server.client();
    let build_padded_image = |size_bytes| pad_image(build_blank_image(), size_bytes);
    client.identify(build_identify_request(vec![build_blank_image(); 16])).await.unwrap();
    assert_invalid_field(
        client.identify(build_identify_request(vec![build_blank_image(); 17])).await,
        "images",
    );
    client.identify(build_identify_request([build_padded_image(32 * MIB)])).await.unwrap();
    assert_invalid_field(
        client.identify(build_identify_request([build_padded_image(32 * MIB + 1)])).await,
        "images",
    );
    let too_many_pixels = build_image("P5 20000 20000 255\n");
    assert_invalid_field(
        client.identify(build_identify_request([too_many_pixels])).await,
        "images",
    );
    let oversized_message_result =
        client.identify(build_identify_request(vec![build_padded_image(22 * MIB); 3])).await;
    assert_status_code(oversized_message_result, Code::ResourceExhausted);
    enroll_subject(&mut client, "ada", [load_face(1, 0)]).await;
}

#[tokio::test]
async fn request_with_too_many_values_is_rejected() {
    let server = Server::start().await;
    let mut client = server.client();
    let get_reason = |status: tonic::Status| status.get_details_error_info().unwrap().reason;
    let empty_images = vec![pb::Image::default(); 70_000];
    let rejection =
        client.identify(build_identify_request(empty_images.clone())).await.unwrap_err();
    assert_eq!(get_reason(rejection), "TOO_MANY_VALUES");
    let items =
        futures_util::stream::iter([build_bulk_item(build_enroll_request("ada", empty_images))]);
    let mut responses = client.bulk_enroll(items).await.unwrap().into_inner();
    assert_eq!(get_reason(responses.message().await.unwrap_err()), "TOO_MANY_VALUES");
}

#[tokio::test]
async fn full_queue_rejects_with_retry_info() {
    let server = Server::builder().env("NIRMATCH_QUEUE", "2");
    let server = server.args(["--workers", "1"]).start().await;
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
    let request = build_identify_request(vec![load_face(1, 0); 8]);
    let calls = (0..40).map(async |_| server.client().identify(request.clone()).await);
    let (accepted, rejected): (Vec<_>, Vec<_>) =
        join_all(calls).await.into_iter().partition(Result::is_ok);
    assert!(accepted.len() >= 2 && !rejected.is_empty());
    for result in rejected {
        let status = assert_status_code(result, Code::ResourceExhausted);
        assert!(status.get_details_retry_info().is_some());
    }
    assert!(identify_subject_id(&mut server.client(), load_face(1, 0)).await.is_some());
}

#[tokio::test]
async fn requests_exceeding_memory_quota_are_rejected() {
    let server = Server::builder().env("NIRMATCH_REQUEST_MEMORY_MIB", "64");
    let server = server.start().await;
    let request = build_identify_request(vec![pad_image(build_blank_image(), 20 * MIB); 2]);
    let calls = (0..3).map(async |_| server.client().identify(request.clone()).await);
    let rejected = join_all(calls).await.into_iter().find(Result::is_err);
    let status = assert_status_code(rejected.unwrap(), Code::ResourceExhausted);
    assert!(status.get_details_retry_info().is_some());
    // Memory is released, including that of rejected calls.
    server.client().identify(request).await.unwrap();
}

#[tokio::test]
async fn default_queue_accepts_32_concurrent_calls() {
    let server = Server::start().await;
    let calls = (0..32)
        .map(async |_| server.client().identify(build_identify_request([load_face(1, 0)])).await);
    for result in join_all(calls).await {
        result.unwrap();
    }
}

#[tokio::test]
async fn server_enforces_call_deadline() {
    let server = Server::start().await;
    // tonic's channel enforces a deadline itself, which would hide a server that does not.
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .http2_only(true)
        .build_http();
    let http =
        InterceptedService::new(http, BearerInterceptor::new(&server.read_admin_key()).unwrap());
    let origin = format!("http://{}", server.read_address()).parse().unwrap();
    let mut client = FaceMatcherClient::with_origin(http, origin);
    let deadline = Duration::from_millis(50);

    let (_frame_sender, frames) = open_request_stream::<pb::IdentifyStreamRequest>();
    let mut request = Request::new(frames);
    request.set_timeout(deadline);
    assert_status_code(client.identify_stream(request).await, Code::DeadlineExceeded);

    let (_item_sender, items) = open_request_stream::<pb::BulkEnrollRequest>();
    let mut request = Request::new(items);
    request.set_timeout(deadline);
    let responses = async { client.bulk_enroll(request).await?.get_mut().message().await };
    assert_status_code(responses.await, Code::DeadlineExceeded);
}
