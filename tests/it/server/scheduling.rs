//! Fair scheduling: probes and enrollments share the workers without starvation. Latency is
//! measured in `benches/`.

use std::cell::Cell;

use futures_util::future::join_all;
use futures_util::stream;
use nirmatch::pb::bulk_enroll_response::Result as ItemResult;
use tonic::Code;

use crate::support::requests::*;
use crate::support::server::{Server, wait_until};

/// Takes far longer to process than the few competing calls.
const FLOOD_REQUEST_COUNT: usize = 2000;

async fn start_single_worker_server() -> Server {
    let server = Server::builder().env("NIRMATCH_QUEUE", "8");
    server.args(["--workers", "1"]).start().await
}

#[tokio::test]
async fn bulk_enrollment_does_not_starve_unary_calls() {
    let server = start_single_worker_server().await;
    let photo = load_face(2, 0);
    let items = (0..FLOOD_REQUEST_COUNT).map(move |index| {
        build_bulk_item(build_enroll_request(&index.to_string(), [photo.clone()]))
    });
    let responses = server.client().bulk_enroll(stream::iter(items)).await;
    let mut responses = responses.unwrap().into_inner();
    let enrolled_count = Cell::new(0);
    let bulk = async {
        while let Some(response) = responses.message().await.unwrap() {
            assert!(matches!(response.result, Some(ItemResult::Enrolled(_))));
            enrolled_count.set(enrolled_count.get() + 1);
        }
    };
    let wait_for_progress = async || {
        let previous_count = enrolled_count.get();
        let has_advanced = async || (enrolled_count.get() > previous_count).then_some(());
        wait_until("the stream to advance", has_advanced).await;
    };
    let calls = async {
        wait_for_progress().await;
        enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
        for _ in 0..10 {
            let subject_id = identify_subject_id(&mut server.client(), load_face(1, 0)).await;
            assert_eq!(subject_id.unwrap(), "ada");
        }
        wait_for_progress().await;
    };
    tokio::select! {
        () = bulk => panic!("the calls waited for the whole stream"),
        () = calls => {}
    }
}

#[tokio::test]
async fn probe_overload_does_not_starve_enrollment() {
    let server = start_single_worker_server().await;
    let (request, accepted_count, was_rejected) =
        (build_identify_request([load_face(1, 0)]), Cell::new(0), Cell::new(false));
    let send_probes = async |_| {
        let mut client = server.client();
        while accepted_count.get() < FLOOD_REQUEST_COUNT {
            match client.identify(request.clone()).await {
                Ok(_) => accepted_count.set(accepted_count.get() + 1),
                result => {
                    assert_status_code(result, Code::ResourceExhausted);
                    was_rejected.set(true);
                }
            }
        }
    };
    let enrollment = async {
        wait_until("the queue to fill", async || was_rejected.get().then_some(())).await;
        enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
    };
    tokio::select! {
        _ = join_all((0..12).map(send_probes)) => panic!("the enrollment waited for every probe"),
        () = enrollment => {}
    }
}
