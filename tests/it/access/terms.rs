//! Groups, suspension, consent, expiry and retention.

use std::time::{Duration, SystemTime};

use tonic::Code;

use tonic_types::StatusExt;

use super::*;
use crate::support::server::wait_until;

fn build_expiry_change(time: SystemTime) -> pb::TermsChange {
    pb::TermsChange { expire_time: Some(time.into()), ..Default::default() }
}

async fn wait_for_erasure(client: &mut Client, id: &str) {
    let get_error = async || get_subject(client, id).await.err();
    assert_eq!(wait_until("the erasure", get_error).await.code(), Code::NotFound);
}

#[tokio::test]
async fn group_filter_restricts_probes_and_listing() {
    let server = start_server_with_two_subjects().await;
    let mut client = server.client();
    let request = pb::EnrollRequest {
        terms: Some(build_group_addition("lab")),
        ..build_enroll_request("Cy", [load_face(3, 0)])
    };
    let enrolled = client.enroll(request).await.unwrap().into_inner();
    assert_eq!(enrolled.subject.unwrap().groups, ["lab"]);

    for (subject_number, id, decision) in
        [(3, "Cy", pb::Decision::Match), (1, "ada", pb::Decision::NoMatch)]
    {
        let request = pb::IdentifyRequest {
            group: "lab".into(),
            top_k: 5,
            ..build_identify_request([load_face(subject_number, 0)])
        };
        let response = client.identify(request).await.unwrap().into_inner();
        assert_eq!((response.decision(), response.candidates.len()), (decision, 1));
        let request = pb::VerifyRequest {
            group: "lab".into(),
            ..build_verify_request(id, load_face(subject_number, 0))
        };
        assert_eq!(client.verify(request).await.unwrap().get_ref().decision(), decision);
    }

    for (query, group, expected_id) in [("", "lab", "Cy"), ("cY", "", "Cy"), ("d", "", "ada")] {
        let request = pb::ListSubjectsRequest {
            query: query.into(),
            group: group.into(),
            ..Default::default()
        };
        let page = client.list_subjects(request).await.unwrap().into_inner();
        assert_eq!((page.total_size, &*page.subjects[0].subject_id), (1, expected_id));
    }
}

#[tokio::test]
async fn suspended_subject_never_matches_but_new_photos_are_validated() {
    let server = start_server_with_two_subjects().await;
    let mut client = server.client();
    assert!(
        update_terms(&mut client, "ada", build_suspension_change(true)).await.unwrap().suspended
    );
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await, None);
    let response = verify_subject(&mut client, "ada", load_face(1, 0)).await.unwrap();
    assert_eq!(
        (response.decision(), response.reason()),
        (pb::Decision::NoMatch, pb::Reason::NotAllowed)
    );

    assert_invalid_field(
        client.enroll(build_enroll_request("ada", [load_face(3, 0)])).await,
        "images[0]",
    );
    let second_enrollment = enroll_subject(&mut client, "ada", [make_image_variant(1, 1)]).await;
    assert!(second_enrollment.subject.unwrap().suspended);

    update_terms(&mut client, "ada", build_suspension_change(false)).await.unwrap();
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await.unwrap(), "ada");
}

#[tokio::test]
async fn expired_subject_is_erased_by_expiry_or_retention() {
    let server = start_server_with_two_subjects().await;
    let mut client = server.client();
    // Under load, the expiry time may have passed when the request arrives, so retry.
    let expiry_time = wait_until("an expiry to be accepted", async || {
        let expiry_time = SystemTime::now() + Duration::from_millis(500);
        update_terms(&mut client, "ada", build_expiry_change(expiry_time))
            .await
            .ok()
            .map(|_| expiry_time)
    });
    let expiry_time = expiry_time.await;
    tokio::time::sleep(expiry_time.duration_since(SystemTime::now()).unwrap_or_default()).await;
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await, None);
    wait_for_erasure(&mut client, "ada").await;
    let expiry_entry = list_audit_entries(&mut client)
        .await
        .into_iter()
        .find(|entry| entry.action() == pb::Action::Expire);
    assert!(expiry_entry.unwrap().subject_erased);

    let build_retention_request = |seconds| pb::UpdateCollectionRequest {
        retention: Some(prost_types::Duration { seconds, nanos: 0 }),
        ..Default::default()
    };
    assert_invalid_field(client.update_collection(build_retention_request(-1)).await, "retention");
    client.update_collection(build_retention_request(86_400)).await.unwrap();
    let bo = get_subject(&mut client, "bo").await.unwrap();
    assert_eq!(bo.erase_time.unwrap().seconds, bo.create_time.unwrap().seconds + 86_400);
    let cleared = client.update_collection(build_retention_request(0)).await.unwrap();
    assert_eq!(cleared.into_inner().collection.unwrap().retention, None);
    assert_eq!(identify_subject_id(&mut client, load_face(2, 0)).await.unwrap(), "bo");
    let status = assert_status_code(
        client.update_collection(build_retention_request(1)).await,
        Code::FailedPrecondition,
    );
    assert_eq!(status.get_details_error_info().unwrap().reason, "FORCE_REQUIRED");
    assert_eq!(get_subject(&mut client, "bo").await.unwrap().erase_time, None);
    let forced_request = pb::UpdateCollectionRequest { force: true, ..build_retention_request(1) };
    client.update_collection(forced_request).await.unwrap();
    wait_for_erasure(&mut client, "bo").await;
}

#[tokio::test]
async fn invalid_terms_leave_subject_unchanged() {
    let server = start_server_with_two_subjects().await;
    let mut client = server.client();
    let before = get_subject(&mut client, "ada").await.unwrap();
    let expiry_tomorrow = build_expiry_change(SystemTime::now() + Duration::from_secs(86_400));
    let out_of_range_time = prost_types::Timestamp { seconds: i64::MAX, nanos: i32::MAX };
    for (field, terms) in [
        ("terms.expire_time", build_expiry_change(SystemTime::UNIX_EPOCH)),
        ("terms.expire_time", pb::TermsChange { clear_expire_time: true, ..expiry_tomorrow }),
        (
            "terms.expire_time",
            pb::TermsChange { expire_time: Some(out_of_range_time), ..build_group_addition("lab") },
        ),
        ("terms.add_groups", build_group_addition("")),
        (
            "terms.remove_groups",
            pb::TermsChange { remove_groups: vec!["lab".into()], ..build_group_addition("lab") },
        ),
        (
            "terms.consent",
            pb::TermsChange { consent: Some("x".repeat(1025)), ..build_group_addition("lab") },
        ),
    ] {
        assert_invalid_field(update_terms(&mut client, "ada", terms.clone()).await, field);
        let request = pb::EnrollRequest {
            terms: Some(terms),
            ..build_enroll_request("ada", [make_image_variant(1, 1)])
        };
        assert_invalid_field(client.enroll(request).await, field);
    }
    assert_eq!(get_subject(&mut client, "ada").await.unwrap(), before);
}
