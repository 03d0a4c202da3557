//! API keys, limits and auditing apply to HTTP as they do to gRPC.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::*;
use crate::support::requests::*;
use crate::support::server::wait_until;

const MIB: usize = 1 << 20;

/// An Identify request on a raw socket, so that the test controls when the body is sent.
struct RawUpload(BufReader<TcpStream>);

impl RawUpload {
    async fn open(client: &HttpClient, headers: &str) -> Self {
        let HttpClient { address, key } = client;
        let mut upload = Self(BufReader::new(TcpStream::connect(address).await.unwrap()));
        let start =
            format!("POST {IDENTIFY_PATH} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {key}");
        upload.send(format!("{start}\r\n{headers}\r\n\r\n")).await;
        upload
    }

    /// Declares a body of `byte_count` bytes with `Expect: 100-continue`, as curl does.
    async fn open_with_expect_continue(client: &HttpClient, byte_count: usize) -> Self {
        let headers = format!("Content-Length: {byte_count}\r\nExpect: 100-continue");
        Self::open(client, &headers).await
    }

    async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).await.unwrap();
    }

    async fn send_chunk(&mut self, bytes: &[u8]) {
        let size = format!("{:x}\r\n", bytes.len());
        self.send([size.as_bytes(), bytes, b"\r\n"].concat()).await;
    }

    /// Reads the status code of the next response.
    async fn read_status(&mut self) -> u16 {
        loop {
            let mut line = String::new();
            assert_ne!(self.0.read_line(&mut line).await.unwrap(), 0);
            if let Some(status) = line.strip_prefix("HTTP/1.1 ") {
                return status[..3].parse().unwrap();
            }
        }
    }
}

#[tokio::test]
async fn continue_is_sent_only_after_admission_checks() {
    let server = Server::start().await;
    let (http, frame) = (HttpClient::with_admin_key(&server), build_blank_image().data);
    assert_eq!(
        RawUpload::open_with_expect_continue(&http.with_key("wrong"), MIB)
            .await
            .read_status()
            .await,
        401
    );
    assert_eq!(
        RawUpload::open_with_expect_continue(&http, 64 * MIB + 1).await.read_status().await,
        413
    );
    let mut upload = RawUpload::open_with_expect_continue(&http, frame.len()).await;
    assert_eq!(upload.read_status().await, 100);
    upload.send(frame).await;
    assert_eq!(upload.read_status().await, 200);
}

#[tokio::test]
async fn rejection_reaches_client_that_sends_body_first() {
    let server = Server::start().await;
    let unauthenticated = HttpClient::with_admin_key(&server).with_key("wrong");
    let mut upload =
        RawUpload::open(&unauthenticated, &format!("Content-Length: {}", 16 * MIB)).await;
    upload.send(vec![0; 16 * MIB]).await;
    assert_eq!(upload.read_status().await, 401);
}

#[tokio::test]
async fn chunked_body_is_limited_to_max_size() {
    let server = Server::start().await;
    let open_chunked = async || {
        RawUpload::open(&HttpClient::with_admin_key(&server), "Transfer-Encoding: chunked").await
    };
    let mut upload = open_chunked().await;
    for chunk in build_blank_image().data.chunks(1000).chain([b"".as_slice()]) {
        upload.send_chunk(chunk).await;
    }
    assert_eq!(upload.read_status().await, 200);

    let mut upload = open_chunked().await;
    upload.send_chunk(&vec![0; 64 * MIB + 1]).await;
    assert_eq!(upload.read_status().await, 413);
}

#[tokio::test]
async fn upload_reserves_shared_request_memory_once() {
    let server = Server::builder().env("NIRMATCH_REQUEST_MEMORY_MIB", "64");
    let server = server.start().await;
    let (http, large) =
        (HttpClient::with_admin_key(&server), pad_image(build_blank_image(), 20 * MIB));
    let mut pending_upload = RawUpload::open_with_expect_continue(&http, 60 * MIB).await;
    assert_eq!(pending_upload.read_status().await, 100);
    let rejected = http.post(IDENTIFY_PATH, "image/*", large.data.clone()).await;
    rejected.expect_error(429, "MEMORY_FULL");
    assert_eq!(rejected.headers["retry-after"], "1");
    let grpc_result = server.client().identify(build_identify_request([large.clone()])).await;
    assert_status_code(grpc_result, tonic::Code::ResourceExhausted);

    drop(pending_upload);
    let large_body = Bytes::from(build_multipart_body(&[("name=\"images\"", &*large.data); 2]));
    wait_until("request memory to be released", async || {
        (http.post(IDENTIFY_PATH, MULTIPART_CONTENT_TYPE, large_body.clone()).await.status == 200)
            .then_some(())
    })
    .await;
}

#[tokio::test]
async fn revoking_key_releases_its_request_memory() {
    let server = Server::builder().env("NIRMATCH_REQUEST_MEMORY_MIB", "64");
    let server = server.start().await;
    let admin = HttpClient::with_admin_key(&server);
    let match_client = admin.create_key(json!({ "role": "ROLE_MATCH" })).await;
    let mut pending_upload = RawUpload::open_with_expect_continue(&match_client, 64 * MIB).await;
    assert_eq!(pending_upload.read_status().await, 100);
    let send_probe = async || admin.post(IDENTIFY_PATH, "image/*", build_blank_image().data).await;
    send_probe().await.expect_error(429, "MEMORY_FULL");

    let keys = admin.send_empty("GET", "/v1/keys").await.expect_ok();
    let path = format!("/v1/keys/{}", keys["keys"][0]["keyId"].as_str().unwrap());
    admin.send_empty("DELETE", &path).await.expect_ok();
    assert_eq!(pending_upload.read_status().await, 401);
    send_probe().await.expect_ok();
}

#[tokio::test]
async fn per_key_memory_quota_leaves_memory_for_other_keys() {
    let server = Server::builder().env("NIRMATCH_REQUEST_MEMORY_MIB", "64");
    let server = server.start().await;
    let admin = HttpClient::with_admin_key(&server);
    let create_client = async || admin.create_key(json!({ "role": "ROLE_MATCH" })).await;
    let (first_client, second_client) = (create_client().await, create_client().await);
    let mut pending_upload = RawUpload::open_with_expect_continue(&first_client, 32 * MIB).await;
    assert_eq!(pending_upload.read_status().await, 100);
    assert_eq!(
        RawUpload::open_with_expect_continue(&first_client, MIB).await.read_status().await,
        429
    );
    second_client.post(IDENTIFY_PATH, "image/*", build_blank_image().data).await.expect_ok();
}

#[tokio::test]
async fn idle_upload_times_out() {
    let server = Server::builder().env("NIRMATCH_IDLE_SECONDS", "1");
    let server = server.start().await;
    let mut upload =
        RawUpload::open(&HttpClient::with_admin_key(&server), "Content-Length: 9").await;
    assert_eq!(upload.read_status().await, 408);
}

#[tokio::test]
async fn grpc_timeout_header_covers_upload() {
    let server = Server::start().await;
    let headers = "Content-Length: 9\r\ngrpc-timeout: 20m";
    assert_eq!(
        RawUpload::open(&HttpClient::with_admin_key(&server), headers).await.read_status().await,
        504
    );
}

#[tokio::test]
async fn match_key_restrictions_apply_over_http() {
    let server = Server::start().await;
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
    let admin = HttpClient::with_admin_key(&server);
    let permissions = json!({ "role": "ROLE_MATCH", "collections": ["default"] });
    let match_client = admin.create_key(permissions).await;
    assert_eq!(
        match_client.send_empty("GET", &format!("{DEFAULT_COLLECTION_PATH}/subjects")).await.status,
        403
    );
    let other_collection =
        match_client.post("/v1/collections/lab/identify", "image/*", load_face(1, 1).data);
    assert_eq!(other_collection.await.status, 403);
    let (path, id) = (format!("{IDENTIFY_PATH}?top_k=5"), [("x-request-id", "gate-7")]);
    let response = match_client.send("POST", &path, &id, load_face(1, 1).data).await;
    assert_eq!(response.expect_ok()["match"], json!({ "subjectId": "ada", "score": 0.0 }));
    assert_eq!(response.expect_ok()["candidates"], json!([]));
    assert_eq!(response.headers["x-request-id"], "gate-7");

    let audit = "/v1/audit?subject_id=ada";
    let entries = wait_until("the probe's audit entry", async || {
        let entries = admin.send_empty("GET", audit).await.expect_ok()["entries"].take();
        (entries[0]["action"] == "ACTION_IDENTIFY").then_some(entries)
    });
    assert_eq!(entries.await[1]["action"], "ACTION_ENROL");

    let permissions = json!({ "role": "ROLE_MATCH", "ratePerMinute": 1 });
    let rate_limited = admin.create_key(permissions).await;
    rate_limited.post(IDENTIFY_PATH, "image/*", build_blank_image().data).await.expect_ok();
    let second = rate_limited.post(IDENTIFY_PATH, "image/*", build_blank_image().data).await;
    assert_eq!(second.status, 429);
    assert!(second.headers.contains_key("retry-after"));
}

#[tokio::test]
async fn logs_omit_request_content() {
    let mut server = Server::builder().env("NIRMATCH_LOG", "trace").start().await;
    let http = HttpClient::with_admin_key(&server);
    let path = format!("{DEFAULT_COLLECTION_PATH}/subjects/zebediah/photos?metadata.name=zebediah");
    http.post(&path, "image/*", load_face(1, 0).data).await.expect_ok();
    let invalid_body = json!({ "metadata": { "zebediah": ["zebediah"] } });
    http.send_json("POST", &path, invalid_body).await.expect_error(400, "INVALID_FIELD");
    assert_eq!(http.send_empty("GET", "/v1/zebediah").await.status, 404);
    server.stop().await;
    assert!(!server.read_log().contains("zebediah") && !server.read_log().contains(&http.key));
}
