//! The `ErrorInfo` reasons and domain, and the HTTP status code of each reason.

use std::fs;
use std::path::Path;

use serde_json::json;
use tonic::transport::Channel;
use tonic_prost::ProstCodec;
use tonic_types::StatusExt;

use super::harness::http::{Response, format_authorization, send_request};
use super::harness::installation::Installation;
use super::harness::json::assert_json_includes;
use super::harness::resources::{create_blank_image, get_repository_path, read_face};

const IDENTIFY: &str = "POST /v1/collections/default/identify";

#[test]
fn invalid_requests_keep_their_reasons() {
    let installation = Installation::new();
    let server = installation.start_server();
    let subjects = "/v1/collections/default/subjects";
    server.send_request(&format!("POST {subjects}/ada/photos"), &read_face(0, 0));

    let unknown_id = "0".repeat(32);
    let groups = Vec::from_iter((0..257).map(|index| format!("terms.add_groups=g{index}")));
    #[rustfmt::skip]
    let cases = [
        ("GET /v1/unknown".into(), 404, "UNKNOWN_ROUTE"),
        ("PUT /v1/info".into(), 405, "WRONG_METHOD"),
        ("GET /v1/collections/unknown/subjects".into(), 404, "COLLECTION_NOT_FOUND"),
        (format!("GET {subjects}/unknown"), 404, "SUBJECT_NOT_FOUND"),
        (format!("GET {subjects}/ada/photos/{unknown_id}"), 404, "PHOTO_NOT_FOUND"),
        (format!("DELETE /v1/keys/{}", &unknown_id[..16]), 404, "KEY_NOT_FOUND"),
        ("POST /v1/collections?collection=default".into(), 409, "COLLECTION_EXISTS"),
        (format!("PATCH {subjects}/ada?{}", groups.join("&")), 400, "TOO_MANY_GROUPS"),
    ];
    for (request, status_code, reason) in cases {
        assert_error(&server.send_request(&request, &[]), status_code, reason);
    }

    let blank_image = create_blank_image();
    let response = server.send_request(&format!("POST {subjects}/bo/photos"), &blank_image);
    assert_error(&response, 400, "NO_USABLE_PHOTO");
    assert_error(&server.send_request(IDENTIFY, b"text"), 400, "BAD_IMAGE");

    let response = server.send_request(&format!("{IDENTIFY}?top_k=1000000"), &blank_image);
    assert_error(&response, 400, "INVALID_FIELD");
    let error = &response.parse_json()["error"];
    let expected = json!({ "status": "INVALID_ARGUMENT", "fields": [{ "field": "top_k" }] });
    assert_json_includes(error, &expected, "error");
    assert!(error["fields"][0]["problem"].is_string(), "{error}");

    // Without subjects, so that no check of the collection's content takes precedence.
    server.send_request(&format!("DELETE {subjects}/ada"), &[]);
    let response = server.send_request("DELETE /v1/collections/default", &[]);
    assert_error(&response, 400, "DEFAULT_COLLECTION");
}

#[test]
fn invalid_bodies_keep_their_reasons() {
    let mut installation = Installation::new();
    installation.set_variable("NIRMATCH_IDLE_SECONDS", "2");
    let server = installation.start_server();
    let authorization = format_authorization(&server.admin_key);
    #[rustfmt::skip]
    let cases: [(&[&str], &str, u16, &str); 5] = [
        (&["Content-Type: application/json"], "{", 400, "BAD_BODY"),
        (&["Content-Encoding: gzip"], "data", 415, "COMPRESSED_BODY"),
        (&["Content-Length: 1000000000", "Expect: 100-continue"], "", 413, "MESSAGE_TOO_LARGE"),
        (&["Content-Length: 9"], "", 408, "BODY_STALLED"),
        (&["Content-Length: 9", "grpc-timeout: 20m"], "", 504, "DEADLINE_PASSED"),
    ];
    for (headers, body, status_code, reason) in cases {
        let headers = [&[authorization.as_str()], headers].concat();
        let response = send_request(&server.address, IDENTIFY, &headers, body.as_bytes());
        assert_error(&response, status_code, reason);
    }
}

#[test]
fn rejected_keys_keep_their_reasons() {
    let installation = Installation::new();
    let server = installation.start_server();
    let send_with_key = |key: &str, request: &str, body: &[u8]| {
        send_request(&server.address, request, &[&format_authorization(key)], body)
    };
    let create_key = |arguments| {
        let output = installation.run_json(&format!("keys create {arguments} --role match"), 0);
        output["secret"].as_str().unwrap().to_owned()
    };
    let (match_key, limited_key) = (create_key("match"), create_key("limited --rate 1"));
    assert!(match_key.starts_with("nm_"));

    let response = send_request(&server.address, "GET /v1/info", &[], &[]);
    assert_error(&response, 401, "NO_KEY");
    assert_error(&send_with_key("wrong", "GET /v1/info", &[]), 401, "WRONG_KEY");
    assert_error(&send_with_key(&match_key, "GET /v1/keys", &[]), 403, "DENIED");

    let verify = "POST /v1/collections/default/subjects/unknown/verify";
    let (face, blank_image) = (read_face(0, 0), create_blank_image());
    for (key, request, body, reason) in [
        (limited_key.as_str(), IDENTIFY, blank_image.as_slice(), "RATE_LIMIT"),
        (&match_key, verify, &face, "TOO_MANY_FAILURES"),
        ("wrong", "GET /v1/info", &[], "TOO_MANY_WRONG_KEYS"),
    ] {
        let mut responses = (0..200).map(|_| send_with_key(key, request, body));
        let response = responses.find(|response| response.status_code == 429);
        assert_error(&response.expect(reason), 429, reason);
    }
}

#[tokio::test]
async fn grpc_error_keeps_its_domain_and_reason() {
    #[derive(prost::Message)]
    struct IdentifyRequest {
        #[prost(message, repeated, tag = "2")]
        images: Vec<()>,
    }
    let installation = Installation::new();
    let server = installation.start_server();
    let endpoint = Channel::from_shared(format!("http://{}", server.address)).unwrap();
    let mut client = tonic::client::Grpc::new(endpoint.connect().await.unwrap());
    client.ready().await.unwrap();
    let mut request = tonic::Request::new(IdentifyRequest { images: vec![(); 70_000] });
    let authorization = format!("Bearer {}", server.admin_key).parse().unwrap();
    request.metadata_mut().insert("authorization", authorization);
    let path = "/nirmatch.v1.FaceMatcher/Identify".parse().unwrap();
    let codec = ProstCodec::<IdentifyRequest, ()>::default();
    let result = client.unary(request, path, codec).await;
    let details = result.unwrap_err().get_details_error_info().unwrap();
    assert_eq!([details.domain, details.reason], ["nirmatch", "TOO_MANY_VALUES"]);
}

/// These reasons need a race, an overload, a fault or a very large gallery, so only their spelling
/// is checked.
#[test]
fn remaining_reasons_are_string_literals_in_the_source() {
    let source = read_rust_sources(&get_repository_path("src"));
    for reason in [
        "BACKUP_OVERTAKEN",
        "DISK_FULL",
        "ERASED",
        "GALLERY_UNAVAILABLE",
        "INTERNAL",
        "MEMORY_FULL",
        "QUEUE_FULL",
        "STARTING",
        "STOPPING",
        "TOO_MANY_CALLS",
        "TOO_MANY_KEYS",
        "TOO_MANY_PHOTOS",
    ] {
        assert!(source.contains(&format!("\"{reason}\"")), "{reason}");
    }
}

#[track_caller]
fn assert_error(response: &Response, status_code: u16, reason: &str) {
    let body = response.parse_json();
    let expected = json!({ "error": { "reason": reason, "code": status_code } });
    assert_json_includes(&body, &expected, reason);
    assert_eq!(response.status_code, status_code, "{body}");
    assert!(body["error"]["message"].is_string(), "{body}");
}

/// Concatenates all `.rs` files under `path`.
fn read_rust_sources(path: &Path) -> String {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        let sources = entries.map(|entry| read_rust_sources(&entry.unwrap().path()));
        sources.collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        fs::read_to_string(path).unwrap()
    } else {
        String::new()
    }
}
