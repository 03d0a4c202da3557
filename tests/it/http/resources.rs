//! REST operations on collections, subjects and photos.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tonic::Code;

use super::*;
use crate::support::requests::*;

#[tokio::test]
async fn rest_routes_cover_subject_lifecycle() {
    let server = Server::start().await;
    let http = HttpClient::with_admin_key(&server);
    let staff = json!({ "collection": "staff", "verifyRisk": 0.001 });
    http.send_json("POST", "/v1/collections", staff.clone()).await.expect_ok();
    let duplicate = http.send_json("POST", "/v1/collections", staff).await;
    duplicate.expect_error(409, "COLLECTION_EXISTS");
    let changed = http.send("PATCH", "/v1/collections/staff", &[], "retention=86400s");
    assert_eq!(changed.await.expect_ok()["collection"]["retention"], "86400s");

    let subjects_path = "/v1/collections/staff/subjects";
    assert_eq!(http.send_empty("GET", subjects_path).await.expect_ok()["subjects"], json!([]));
    let ada = format!("{subjects_path}/ada");
    let (photos, verify) = (format!("{ada}/photos"), format!("{ada}/verify"));
    let enrolled = http.post(&photos, "image/*", load_face(1, 0).data).await.expect_ok();
    let result = http.post(&verify, "image/*", load_face(1, 1).data).await.expect_ok();
    assert_eq!(result["decision"], "DECISION_MATCH");
    assert_eq!(result["risk"], 0.001);
    let change = json!({ "metadata": { "desk": "7" } });
    http.send_json("PATCH", &ada, change).await.expect_ok();
    let read = http.send_empty("GET", &ada).await;
    assert_eq!(read.expect_ok()["subject"]["metadata"]["desk"], "7");
    assert_eq!(read.headers["cache-control"], "no-store");

    let photo = format!("{photos}/{}", enrolled["outcomes"][0]["photoId"].as_str().unwrap());
    assert!(http.send_empty("GET", &photo).await.expect_ok()["crop"]["jpeg"].is_string());
    let crop = http.send("GET", &photo, &[("accept", "image/jpeg")], "").await;
    assert_eq!(crop.headers["content-type"], "image/jpeg");
    image::load_from_memory_with_format(&crop.body, image::ImageFormat::Jpeg).unwrap();
    http.send_empty("DELETE", &photo).await.expect_ok();
    http.send_empty("GET", &photo).await.expect_error(404, "PHOTO_NOT_FOUND");

    assert_eq!(http.send_empty("DELETE", &ada).await.expect_ok(), json!({}));
    http.send_empty("GET", &ada).await.expect_error(404, "SUBJECT_NOT_FOUND");
    http.send_empty("DELETE", "/v1/collections/staff").await.expect_ok();
    http.send_empty("GET", subjects_path).await.expect_error(404, "COLLECTION_NOT_FOUND");
    http.send_empty("DELETE", DEFAULT_COLLECTION_PATH)
        .await
        .expect_error(400, "DEFAULT_COLLECTION");
}

#[tokio::test]
async fn subject_id_round_trips_through_percent_encoding() {
    let server = Server::start().await;
    let http = HttpClient::with_admin_key(&server);
    for id in ["a/b", "a/photos", "..", "a.b", "50%2F", "a+b c?d#e&f=g", "李明 🙂"] {
        let encoded = utf8_percent_encode(id, NON_ALPHANUMERIC);
        let photos = format!("{DEFAULT_COLLECTION_PATH}/subjects/{encoded}/photos");
        http.post(&photos, "image/*", load_face(1, 0).data).await.expect_ok();
        assert_eq!(get_subject(&mut server.client(), id).await.unwrap().subject_id, id);
        let query_path = format!("{DEFAULT_COLLECTION_PATH}/subjects/-?subject_id={encoded}");
        http.send_empty("DELETE", &query_path).await.expect_ok();
        assert_status_code(get_subject(&mut server.client(), id).await, Code::NotFound);
    }
    // An empty `subject_id` parameter must not enroll a subject with the id "-".
    let photos = format!("{DEFAULT_COLLECTION_PATH}/subjects/-/photos?subject_id=");
    let empty_id = http.post(&photos, "image/*", load_face(1, 0).data).await;
    empty_id.expect_error(400, "INVALID_FIELD");
    let dash = http.post(&format!("{photos}-"), "image/*", load_face(1, 0).data).await;
    assert_eq!(dash.expect_ok()["subject"]["subjectId"], "-");
    let invalid_utf8 =
        http.send_empty("GET", &format!("{DEFAULT_COLLECTION_PATH}/subjects/%FF")).await;
    invalid_utf8.expect_error(400, "INVALID_FIELD");
}

/// Clients normalize `subjects/..` to the first path, and an empty id gives the second.
#[tokio::test]
async fn delete_without_id_deletes_nothing() {
    let server = Server::start().await;
    let http = HttpClient::with_admin_key(&server);
    http.send_empty("POST", "/v1/collections?collection=staff").await.expect_ok();
    for path in ["/v1/collections/staff/", "/v1/collections/staff/subjects/"] {
        http.send_empty("DELETE", path).await.expect_error(404, "UNKNOWN_ROUTE");
    }
    let response = http.send_empty("DELETE", "/v1/collections/staff/subjects").await;
    response.expect_error(405, "WRONG_METHOD");
    assert_eq!(response.headers["allow"], "GET,HEAD");
    http.send_empty("GET", "/v1/collections/staff/subjects").await.expect_ok();
}

#[tokio::test]
async fn unknown_grpc_service_returns_unimplemented() {
    let server = Server::start().await;
    let grpc = [("content-type", "application/grpc")];
    let response =
        HttpClient::with_admin_key(&server).send("POST", "/other.Service/Call", &grpc, "").await;
    assert_eq!(Code::from_bytes(response.headers["grpc-status"].as_bytes()), Code::Unimplemented);
}
