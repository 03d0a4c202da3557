//! The contents of the data directory after a kill, an erasure and a full disk.

use std::cell::{Cell, RefCell};
use std::fs;
use std::ops::Range;

use futures_util::future::join_all;
use nirmatch::pb;
use nirmatch::pb::bulk_enroll_response::Result as ItemResult;
use tonic::Code;

use crate::support::requests::*;
use crate::support::server::{Server, wait_until};

/// Builds an Enroll request whose id and metadata can be searched for on disk.
fn build_canary_request(id: &str, image: pb::Image) -> pb::EnrollRequest {
    pb::EnrollRequest {
        metadata: build_metadata(&[("note", &format!("note on {id}"))]),
        ..build_enroll_request(id, [image])
    }
}

fn is_text_on_disk(server: &Server, text: &str) -> bool {
    // A file may be deleted between listing and reading.
    let mut files = server.list_data_files().into_iter().flat_map(fs::read);
    files.any(|bytes| bytes.windows(text.len()).any(|window| window == text.as_bytes()))
}

#[tokio::test]
async fn acknowledged_writes_survive_kill() {
    let mut server = Server::start().await;
    let mut client = server.client();
    enroll_subject(&mut client, "ada", [load_face(1, 0)]).await;
    enroll_subject(&mut client, "bo", [load_face(2, 0)]).await;
    delete_subject(&mut client, "bo").await.unwrap();

    // Kill the server while writes are in flight.
    let acknowledged = RefCell::new(Vec::new());
    let writers = (0..4).map(async |writer| {
        for index in 0.. {
            let request = build_canary_request(&format!("{writer}-{index}"), load_face(3, 0));
            match client.clone().enroll(request).await {
                Ok(response) => acknowledged.borrow_mut().extend(response.into_inner().subject),
                Err(_) => break,
            }
        }
    });
    let kill_server = async {
        let has_enough_writes = async || (acknowledged.borrow().len() >= 12).then_some(());
        wait_until("some writes", has_enough_writes).await;
        server.kill();
    };
    tokio::join!(join_all(writers), kill_server);

    server.restart().await;
    let mut client = server.client();
    for expected in acknowledged.into_inner() {
        let actual = get_subject(&mut client, &expected.subject_id).await;
        assert_eq!(actual.unwrap(), expected);
    }
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await.unwrap(), "ada");
    assert_eq!(identify_subject_id(&mut client, load_face(2, 0)).await, None);
}

#[tokio::test]
async fn erasure_under_load_leaves_no_data_on_disk() {
    let server = Server::start().await;
    let retained_request = build_canary_request("keeper", load_face(1, 0));
    server.client().enroll(retained_request).await.unwrap();

    let is_done = Cell::new(false);
    let erasure_tasks = (0..3).map(async |task_index| {
        let mut client = server.client();
        for index in 0..12 {
            let id = format!("leaver-{task_index}-{index:02}");
            let request = build_canary_request(&id, make_image_variant(2, task_index * 12 + index));
            let enrolled = client.enroll(request).await.unwrap().into_inner();
            delete_subject(&mut client, &id).await.unwrap();
            assert!(!is_text_on_disk(&server, &id), "{id}");
            assert!(!is_text_on_disk(&server, &enrolled.outcomes[0].photo_id), "{id}");
        }
    });
    let erasure_tasks = async {
        join_all(erasure_tasks).await;
        is_done.set(true);
    };
    let load = async {
        let mut client = server.client();
        while !is_done.get() {
            assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await.unwrap(), "keeper");
            let page = client.list_subjects(pb::ListSubjectsRequest::default());
            page.await.unwrap();
        }
    };
    tokio::join!(erasure_tasks, load);
    assert!(is_text_on_disk(&server, "note on keeper"), "the scan missed a stored canary");
    assert!(!is_text_on_disk(&server, "leaver-"));
}

#[tokio::test]
async fn in_flight_enrollment_cannot_undo_erasure() {
    let server = Server::start().await;
    let mut client = server.client();
    let (item_sender, items) = open_request_stream();
    let mut responses = client.bulk_enroll(items).await.unwrap().into_inner();
    let send_item = |variants: Range<u8>| {
        let photos = variants.map(|variant| make_image_variant(1, variant));
        item_sender.send(build_bulk_item(build_enroll_request("leaver", photos))).unwrap();
    };
    let mut receive_code =
        async || match responses.message().await.unwrap().unwrap().result.unwrap() {
            ItemResult::Enrolled(_) => Code::Ok,
            ItemResult::Failure(failure) => failure.code.into(),
        };
    send_item(0..1);
    assert_eq!(receive_code().await, Code::Ok);

    // The first item races the erasure. The second follows it, as a buffered item would.
    send_item(1..17);
    delete_subject(&mut client, "leaver").await.unwrap();
    send_item(17..18);
    assert!(matches!(receive_code().await, Code::Ok | Code::Aborted));
    assert_eq!(receive_code().await, Code::Aborted);

    assert_status_code(get_subject(&mut client, "leaver").await, Code::NotFound);
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await, None);
    assert!(!is_text_on_disk(&server, "leaver"));
}

/// Limits the server's file size to `max_bytes`, to simulate a full disk.
#[cfg(target_os = "linux")]
fn limit_file_size(server: &Server, max_bytes: libc::rlim_t) {
    let limit = libc::rlimit { rlim_cur: max_bytes, rlim_max: libc::RLIM_INFINITY };
    let old_limit = std::ptr::null_mut();
    // SAFETY: `limit` outlives the call, and a null pointer declines the old limit.
    let result = unsafe { libc::prlimit(server.pid(), libc::RLIMIT_FSIZE, &limit, old_limit) };
    assert_eq!(result, 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn full_disk_rejects_write_without_data_loss() {
    let mut server = Server::start().await;
    let mut client = server.client();
    enroll_subject(&mut client, "ada", [load_face(1, 0)]).await;
    limit_file_size(&server, 512 << 10);

    let mut stored_ids = vec!["ada".to_owned()];
    let (rejected_id, failure) = wait_until("the disk to fill", async || {
        let id = stored_ids.len().to_string();
        let request = pb::EnrollRequest {
            metadata: build_metadata(&[("ballast", &"x".repeat(15 << 10))]),
            ..build_enroll_request(&id, [load_face(2, 0)])
        };
        match client.enroll(request).await {
            Ok(_) => stored_ids.push(id),
            failure => return Some((id, failure)),
        }
        None
    })
    .await;
    assert!(stored_ids.len() > 1, "the disk was full from the start");
    let status = assert_status_code(failure, Code::ResourceExhausted);
    assert!(status.message().contains("disk"), "{status}");
    assert_status_code(get_subject(&mut client, &rejected_id).await, Code::NotFound);
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await.unwrap(), "ada");

    limit_file_size(&server, libc::RLIM_INFINITY);
    enroll_subject(&mut client, "cy", [load_face(3, 0)]).await;
    stored_ids.push("cy".to_owned());

    server.restart().await;
    let request = pb::ListSubjectsRequest { page_size: 1000, ..Default::default() };
    let page = server.client().list_subjects(request).await.unwrap();
    let subjects = page.into_inner().subjects.into_iter();
    let ids: Vec<_> = subjects.map(|subject| subject.subject_id).collect();
    assert_eq!(ids, stored_ids);
}

#[tokio::test]
async fn second_server_on_same_directory_is_rejected() {
    let first = Server::start().await;
    let (address, key) = (first.read_address(), first.read_admin_key());
    let second = Server::builder().env("NIRMATCH_DATA_DIR", first.data_dir());
    let mut second = second.spawn();
    assert_eq!(second.wait_for_exit().await.code(), Some(2));
    assert!(second.read_log().contains("another"));
    assert_eq!((first.read_address(), first.read_admin_key()), (address, key));
    enroll_subject(&mut first.client(), "ada", [load_face(1, 0)]).await;
}
