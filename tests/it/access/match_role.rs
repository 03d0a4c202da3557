//! Redaction of responses for keys with the match role.

use futures_util::{TryStreamExt, stream};
use tonic::Code;

use super::*;

#[tokio::test]
async fn match_role_response_omits_scores() {
    let server = start_server_with_two_subjects().await;
    enroll_subject(&mut server.client(), "bo's twin", [make_image_variant(2, 1)]).await;
    let mut match_client = create_api_key(&server, build_key_request(pb::Role::Match)).await.client;

    let assert_redacted = |response: &pb::IdentifyResponse| {
        assert!(response.candidates.is_empty());
        assert_eq!((response.threshold, response.false_match_probability), (None, None));
    };
    let build_request_with_candidates = |images: &[pb::Image]| pb::IdentifyRequest {
        top_k: 5,
        each_face: images.len() == 1,
        ..build_identify_request(images.to_vec())
    };
    let expected_match = Some(pb::Candidate { subject_id: "ada".into(), score: 0.0 });
    let unary = match_client
        .identify(build_request_with_candidates(&[load_face(1, 0)]))
        .await
        .unwrap()
        .into_inner();
    let frame =
        pb::IdentifyStreamRequest { image: Some(load_face(1, 0)), top_k: 5, ..Default::default() };
    let streamed = match_client.identify_stream(stream::iter([frame])).await.unwrap();
    for response in [&unary, &unary.faces[0], &streamed.into_inner().result.unwrap()] {
        assert_eq!(response.r#match, expected_match);
        assert_redacted(response);
    }
    let verified = verify_subject(&mut match_client, "ada", load_face(1, 0)).await.unwrap();
    assert_eq!((verified.decision(), verified.score), (pb::Decision::Match, 0.0));
    assert_eq!((verified.threshold, verified.false_match_probability), (None, None));

    for (images, reason) in [
        (vec![load_face(3, 0)], pb::Reason::BelowThreshold),
        (vec![load_face(2, 0)], pb::Reason::Tie),
        (vec![load_face(1, 0), load_face(2, 0)], pb::Reason::DifferentPeople),
    ] {
        let admin_response =
            server.client().identify(build_request_with_candidates(&images)).await.unwrap();
        assert_eq!(admin_response.get_ref().reason(), reason);
        let redacted_response = match_client
            .identify(build_request_with_candidates(&images))
            .await
            .unwrap()
            .into_inner();
        assert_eq!(redacted_response.reason(), pb::Reason::NotRecognised);
        assert_eq!(redacted_response.explanation, "the person was not recognised");
        assert_redacted(&redacted_response);
    }

    let request_with_risk =
        pb::VerifyRequest { max_risk: Some(1e-9), ..build_verify_request("ada", load_face(1, 0)) };
    assert_status_code(match_client.verify(request_with_risk).await, Code::PermissionDenied);
    let request_with_risk = pb::IdentifyStreamRequest {
        image: Some(load_face(1, 0)),
        max_risk: Some(1e-9),
        ..Default::default()
    };
    assert_status_code(
        match_client.identify_stream(stream::iter([request_with_risk])).await,
        Code::PermissionDenied,
    );

    let info = match_client.get_info(pb::GetInfoRequest {}).await.unwrap().into_inner();
    assert_eq!(info.caller.unwrap().role(), pb::Role::Match);
    assert_eq!((info.subject_count, &*info.model, info.latency), (0, "", None));
}

#[tokio::test]
async fn match_role_response_hides_enrollment_status() {
    let server = start_server_with_two_subjects().await;
    let mut admin = server.client();
    for id in ["suspended", "elsewhere"] {
        enroll_subject(&mut admin, id, [load_face(1, 0)]).await;
    }
    for id in ["ada", "bo", "suspended"] {
        update_terms(&mut admin, id, build_group_addition("lab")).await.unwrap();
    }
    update_terms(&mut admin, "suspended", build_suspension_change(true)).await.unwrap();
    let group_key_request =
        pb::CreateKeyRequest { group: "lab".into(), ..build_key_request(pb::Role::Match) };
    let mut match_client = create_api_key(&server, group_key_request).await.client;

    for image in [load_face(1, 0), build_blank_image()] {
        let mut responses = Vec::new();
        for id in ["bo", "unknown", "suspended", "elsewhere"] {
            let frames = stream::iter(vec![build_verify_frame(id, image.clone()); 3]);
            let streamed = match_client.verify_stream(frames).await.unwrap().into_inner();
            assert_eq!(streamed.result.as_ref().unwrap().frames.len(), 3);
            responses.push((
                verify_subject(&mut match_client, id, image.clone()).await.unwrap(),
                streamed,
            ));
        }
        assert!(
            responses.iter().all(|response_pair| *response_pair == responses[0]),
            "{responses:?}"
        );
        assert_ne!(responses[0].0.decision(), pb::Decision::Match);
    }
    // The suspended duplicate would veto the match.
    delete_subject(&mut admin, "suspended").await.unwrap();
    assert_eq!(identify_subject_id(&mut match_client, load_face(1, 0)).await.unwrap(), "ada");

    for (group, code) in [("lab", Code::Ok), ("office", Code::PermissionDenied)] {
        let request = pb::IdentifyRequest {
            group: group.into(),
            ..build_identify_request([load_face(1, 0)])
        };
        let response = match_client.identify(request).await;
        assert_eq!(response.map_or_else(|status| status.code(), |_| Code::Ok), code);
    }
}

/// Verify of a subject without an eligible reference runs against a decoy, here always `ada`'s
/// photo.
#[tokio::test]
async fn timing_decoy_never_matches() {
    let server = Server::start().await;
    let mut admin = server.client();
    enroll_subject(&mut admin, "ada", [load_face(1, 0)]).await;
    let mut match_client = create_api_key(&server, build_key_request(pb::Role::Match)).await.client;
    for (id, suspended, expected_detail) in [("bo", false, "no photo"), ("ada", true, "suspended")]
    {
        update_terms(&mut admin, "ada", build_suspension_change(suspended)).await.unwrap();
        let response = verify_subject(&mut match_client, id, load_face(1, 0)).await.unwrap();
        assert_eq!(response.decision(), pb::Decision::NoMatch);
        let entry = list_audit_entries(&mut admin).await.pop().unwrap();
        assert!(entry.detail.contains(expected_detail), "{entry:?}");
    }
}

#[tokio::test]
async fn audit_log_records_reason_redacted_from_watch() {
    let server = start_server_with_two_subjects().await;
    let mut match_client = create_api_key(&server, build_key_request(pb::Role::Match)).await.client;
    let frame = pb::WatchRequest { image: Some(load_face(3, 0)), ..Default::default() };
    let responses = match_client.watch(stream::iter([frame])).await.unwrap().into_inner();
    let mut responses: Vec<_> = responses.try_collect().await.unwrap();
    let event = responses.pop().unwrap().event.unwrap();
    assert_eq!(event.reason(), pb::Reason::NotRecognised);
    let entry = list_audit_entries(&mut server.client()).await.pop().unwrap();
    assert!(entry.detail.contains("below the threshold"), "{entry:?}");
}
