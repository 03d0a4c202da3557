//! Collections: lifecycle, risk settings and isolation.

use nirmatch::client::Client;
use nirmatch::pb::{self, Decision, Reason};
use tonic::Code;

use crate::support::requests::*;
use crate::support::server::Server;

fn build_create_request(name: &str, verify_risk: Option<f64>) -> pb::CreateCollectionRequest {
    pb::CreateCollectionRequest {
        collection: name.to_owned(),
        verify_risk,
        identify_risk: None,
        ..Default::default()
    }
}

fn build_delete_request(name: &str) -> pb::DeleteCollectionRequest {
    let collection = name.to_owned();
    pb::DeleteCollectionRequest { collection, force: true }
}

fn build_lab_enroll_request() -> pb::EnrollRequest {
    pb::EnrollRequest {
        collection: "lab".into(),
        ..build_enroll_request("ada", [load_face(1, 0), make_image_variant(1, 1)])
    }
}

fn build_lab_identify_request() -> pb::IdentifyRequest {
    pb::IdentifyRequest { collection: "lab".into(), ..build_identify_request([load_face(1, 0)]) }
}

/// Formats each collection as its name, subject count and photo count.
async fn summarize_collections(client: &mut Client) -> Vec<String> {
    let response = client.list_collections(pb::ListCollectionsRequest {}).await;
    let format_summary = |collection: &pb::Collection| {
        format!("{} {} {}", collection.name, collection.subject_count, collection.photo_count)
    };
    response.unwrap().get_ref().collections.iter().map(format_summary).collect()
}

#[tokio::test]
async fn collection_isolates_its_subjects_until_deleted() {
    let server = Server::start().await;
    let mut client = server.client();
    client.create_collection(build_create_request("lab", None)).await.unwrap();
    client.enroll(build_lab_enroll_request()).await.unwrap();
    assert_eq!(summarize_collections(&mut client).await, ["default 0 0", "lab 1 2"]);

    let lab_response = client.identify(build_lab_identify_request()).await.unwrap().into_inner();
    assert_eq!(lab_response.decision(), Decision::Match);
    let default_response =
        client.identify(build_identify_request([load_face(1, 0)])).await.unwrap();
    assert_eq!(default_response.get_ref().decision(), Decision::NoMatch);
    assert_eq!(default_response.get_ref().reason(), Reason::EmptyGallery);
    assert_status_code(get_subject(&mut client, "ada").await, Code::NotFound);

    client.delete_collection(build_delete_request("lab")).await.unwrap();
    assert_status_code(client.identify(build_lab_identify_request()).await, Code::NotFound);
    assert_status_code(client.enroll(build_lab_enroll_request()).await, Code::NotFound);
    assert_status_code(client.delete_collection(build_delete_request("lab")).await, Code::NotFound);
    client.create_collection(build_create_request("lab", None)).await.unwrap();
    assert_eq!(summarize_collections(&mut client).await, ["default 0 0", "lab 0 0"]);
}

#[tokio::test]
async fn partial_risk_update_applies_to_next_probe() {
    let server = Server::start().await;
    let mut client = server.client();
    let get_risks = |collection: Option<pb::Collection>| {
        collection.map(|collection| (collection.verify_risk, collection.identify_risk))
    };
    let created = client.create_collection(build_create_request("lab", Some(1e-5))).await;
    let created = created.unwrap().into_inner().collection;
    assert_eq!(get_risks(created), Some((1e-5, 0.01)));
    client.enroll(build_lab_enroll_request()).await.unwrap();
    let before = client.identify(build_lab_identify_request()).await.unwrap().into_inner();

    let build_update = |name: &str, risk| pb::UpdateCollectionRequest {
        collection: name.to_owned(),
        verify_risk: None,
        identify_risk: Some(risk),
        ..Default::default()
    };
    let updated = client.update_collection(build_update("lab", 1e-7)).await;
    let updated = updated.unwrap().into_inner().collection;
    assert_eq!(get_risks(updated), Some((1e-5, 1e-7)));
    let after = client.identify(build_lab_identify_request()).await.unwrap().into_inner();
    assert!(after.risk == 1e-7 && after.threshold > before.threshold);

    let out_of_range_result = client.update_collection(build_update("lab", 1.0)).await;
    assert_invalid_field(out_of_range_result, "identify_risk");
    let unknown_collection_result = client.update_collection(build_update("shed", 0.01)).await;
    assert_status_code(unknown_collection_result, Code::NotFound);
}

#[tokio::test]
async fn invalid_or_default_collection_requests_are_rejected() {
    let server = Server::start().await;
    let mut client = server.client();
    for name in ["../lab", ".lab", "a b", "läb", &"a".repeat(65)] {
        assert_invalid_field(
            client.create_collection(build_create_request(name, None)).await,
            "collection",
        );
    }
    let excessive_risk_result =
        client.create_collection(build_create_request("lab", Some(0.6))).await;
    assert_invalid_field(excessive_risk_result, "verify_risk");
    for name in ["", "default"] {
        let created = client.create_collection(build_create_request(name, None)).await;
        assert_status_code(created, Code::AlreadyExists);
        let deleted = client.delete_collection(build_delete_request(name)).await;
        assert_status_code(deleted, Code::FailedPrecondition);
    }
    assert_eq!(summarize_collections(&mut client).await, ["default 0 0"]);
}
