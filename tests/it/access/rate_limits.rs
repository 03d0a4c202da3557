//! Rate limits and failure throttling. Quotas refill over time, so each test asserts only that a
//! rejection occurs, and no earlier than it should.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream;
use tonic::Code;
use tonic_types::StatusExt;

use super::*;
use crate::support::server::wait_until;

/// Repeats `call` until it is throttled with `reason`, and returns the count of preceding calls.
async fn count_calls_until_throttled<T>(
    reason: &str,
    mut call: impl AsyncFnMut() -> Result<T, Status>,
) -> usize {
    for call_count in 0..1000 {
        if let Err(status) = call().await
            && status.code() == Code::ResourceExhausted
        {
            assert_eq!(status.get_details_error_info().unwrap().reason, reason);
            let retry_delay = status.get_details_retry_info().unwrap().retry_delay;
            assert!(retry_delay.unwrap() <= Duration::from_secs(60));
            return call_count;
        }
    }
    panic!("no call was throttled with reason {reason}");
}

fn build_rate_limited_key_request(role: pb::Role, rate: u32) -> pb::CreateKeyRequest {
    pb::CreateKeyRequest { rate_per_minute: Some(rate), ..build_key_request(role) }
}

#[tokio::test]
async fn rate_limit_counts_images_per_key() {
    let server = Server::start().await;
    let create_limited_client = async || {
        create_api_key(&server, build_rate_limited_key_request(pb::Role::Match, 3)).await.client
    };

    let mut match_client = create_limited_client().await;
    let call_count = count_calls_until_throttled("RATE_LIMIT", async || {
        match_client.get_info(pb::GetInfoRequest {}).await
    });
    assert!(call_count.await >= 3);

    let mut match_client = create_limited_client().await;
    match_client.identify(build_identify_request(vec![build_blank_image(); 16])).await.unwrap();
    assert_status_code(
        match_client.identify(build_identify_request(vec![build_blank_image(); 3])).await,
        Code::ResourceExhausted,
    );

    let build_frames =
        |count| stream::iter(vec![build_verify_frame("ada", build_blank_image()); count]);
    create_limited_client().await.verify_stream(build_frames(3)).await.unwrap();
    assert_status_code(
        create_limited_client().await.verify_stream(build_frames(200)).await,
        Code::ResourceExhausted,
    );

    let info = server.client().get_info(pb::GetInfoRequest {}).await;
    assert_eq!(info.unwrap().into_inner().caller.unwrap().rate_per_minute, 0);
}

#[tokio::test]
async fn bulk_enroll_waits_for_admin_rate_limit() {
    let server = Server::builder().env("NIRMATCH_ADMIN_RATE_PER_MINUTE", "60");
    let server = server.start().await;
    let mut admin = server.client();
    let (item_sender, items) = open_request_stream();
    let mut responses = admin.bulk_enroll(items).await.unwrap().into_inner();
    count_calls_until_throttled("RATE_LIMIT", async || admin.get_info(pb::GetInfoRequest {}).await)
        .await;

    item_sender.send(build_bulk_item(build_enroll_request("ada", [load_face(1, 0)]))).unwrap();
    let result = responses.message().await.unwrap().unwrap().result;
    assert!(matches!(result, Some(pb::bulk_enroll_response::Result::Enrolled(_))));
}

#[tokio::test]
async fn authentication_throttle_exempts_valid_keys() {
    let server = start_server_with_two_subjects().await;
    let mut match_client = create_api_key(&server, build_key_request(pb::Role::Match)).await.client;
    let mut invalid_client =
        BearerInterceptor::new("nm_guess").unwrap().into_client(server.channel());
    let call_with_invalid_key = async || invalid_client.get_info(pb::GetInfoRequest {}).await;
    assert!(count_calls_until_throttled("TOO_MANY_WRONG_KEYS", call_with_invalid_key).await >= 60);

    assert_eq!(identify_subject_id(&mut match_client, load_face(1, 0)).await.unwrap(), "ada");
    get_subject(&mut server.client(), "ada").await.unwrap();
}

#[tokio::test]
async fn verify_failures_are_throttled_per_key_and_subject() {
    let server = start_server_with_two_subjects().await;
    let mut match_client = create_api_key(&server, build_key_request(pb::Role::Match)).await.client;
    let mut other_match_client =
        create_api_key(&server, build_key_request(pb::Role::Match)).await.client;
    // Matches and faceless frames do not count as failures, and a whole stream counts as one.
    for _ in 0..12 {
        verify_subject(&mut match_client, "ada", load_face(1, 0)).await.unwrap();
        verify_subject(&mut match_client, "ada", build_blank_image()).await.unwrap();
        verify_subject(&mut server.client(), "ada", load_face(3, 0)).await.unwrap();
    }
    let frames = stream::iter(vec![build_verify_frame("ada", load_face(3, 0)); 12]);
    match_client.verify_stream(frames).await.unwrap();

    for id in ["unknown", "ada"] {
        let attempt = async || verify_subject(&mut match_client, id, load_face(3, 0)).await;
        assert!(count_calls_until_throttled("TOO_MANY_FAILURES", attempt).await >= 9);
    }
    for (client, id, subject_number) in
        [(&mut match_client, "bo", 2), (&mut other_match_client, "ada", 1)]
    {
        let response = verify_subject(client, id, load_face(subject_number, 0)).await.unwrap();
        assert_eq!(response.decision(), pb::Decision::Match);
    }
    let entries = list_audit_entries(&mut server.client()).await;
    assert!(entries.iter().any(|entry| entry.subject_id == "ada" && entry.detail == "throttled"));
}

#[tokio::test]
async fn one_key_cannot_fill_probe_queue() {
    let server = Server::builder().env("NIRMATCH_QUEUE", "4");
    let server = server.args(["--workers", "1"]).start().await;
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
    let flood_client =
        create_api_key(&server, build_rate_limited_key_request(pb::Role::Match, 0)).await.client;
    let mut other_client = create_api_key(&server, build_key_request(pb::Role::Match)).await.client;

    let (request, was_rejected) =
        (build_identify_request(vec![load_face(2, 0); 4]), Cell::new(false));
    let send_probes = async |_| {
        loop {
            let response = flood_client.clone().identify(request.clone()).await;
            was_rejected.set(was_rejected.get() || response.is_err());
        }
    };
    let other_probes = async {
        wait_until("the flood to be rejected", async || was_rejected.get().then_some(())).await;
        for _ in 0..10 {
            assert_eq!(
                identify_subject_id(&mut other_client, load_face(1, 0)).await.unwrap(),
                "ada"
            );
        }
    };
    tokio::select! {
        _ = join_all((0..8).map(send_probes)) => unreachable!(),
        () = other_probes => {}
    }
}
