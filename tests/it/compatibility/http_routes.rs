//! The HTTP routes and the keys of their responses.

use sha2::{Digest, Sha256};

use super::harness::installation::Installation;
use super::harness::json::collect_key_paths;
use super::harness::pins::{Names, assert_released_names_exist};
use super::harness::resources::read_face;

#[test]
fn routes_keep_their_paths_and_response_keys() {
    let installation = Installation::new();
    let server = installation.start_server();
    let photo = read_face(0, 0);
    let photo_id = hex::encode(&Sha256::digest(&photo)[..16]);
    let key = installation.run_json("keys create revoked --role match", 0);

    let mut actual = Names::new();
    let mut record_keys = |route: &str, query: &str, body: &[u8]| {
        let target = route
            .replace("{collection}", "guests")
            .replace("{subject_id}", "ada")
            .replace("{photo_id}", &photo_id)
            .replace("{key_id}", key["key"]["key_id"].as_str().unwrap());
        let response = server.send_request(&format!("{target}{query}"), body);
        assert_eq!(response.status_code, 200, "{route}: {}", response.to_text());
        actual.insert(route.into(), collect_key_paths(&response.parse_json()));
    };
    let collection = "/v1/collections/{collection}";
    let subject = format!("{collection}/subjects/{{subject_id}}");
    record_keys("POST /v1/collections", "?collection=guests", &[]);
    record_keys(&format!("PATCH {collection}"), "?retention=86400s", &[]);
    record_keys("GET /v1/collections", "", &[]);
    record_keys(&format!("POST {subject}/photos"), "", &photo);
    record_keys(&format!("POST {subject}/verify"), "", &photo);
    record_keys(&format!("POST {collection}/identify"), "?top_k=1", &photo);
    record_keys(&format!("PATCH {subject}"), "?metadata.name=Ada", &[]);
    record_keys(&format!("GET {collection}/subjects"), "", &[]);
    record_keys(&format!("GET {subject}"), "", &[]);
    record_keys(&format!("GET {subject}/export"), "", &[]);
    record_keys(&format!("GET {subject}/photos/{{photo_id}}"), "", &[]);
    record_keys(&format!("DELETE {subject}/photos/{{photo_id}}"), "", &[]);
    record_keys(&format!("DELETE {subject}"), "", &[]);
    record_keys(&format!("DELETE {collection}"), "", &[]);
    record_keys("POST /v1/keys", "?name=desk&role=enrol", &[]);
    record_keys("DELETE /v1/keys/{key_id}", "", &[]);
    record_keys("GET /v1/keys", "", &[]);
    record_keys("GET /v1/audit", "", &[]);
    record_keys("GET /v1/info", "", &[]);
    assert_released_names_exist("http-routes.txt", &actual);

    for path in ["/livez", "/readyz", "/metrics", "/v1/openapi.json"] {
        let response = server.send_request(&format!("GET {path}"), &[]);
        assert_eq!(response.status_code, 200, "{path}");
    }
}
