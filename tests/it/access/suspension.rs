//! A suspended subject cannot match under a second id.

use super::*;

#[tokio::test]
async fn suspended_subject_photo_is_rejected_under_second_id() {
    let server = start_server_with_two_subjects().await;
    let mut client = server.client();
    update_terms(&mut client, "ada", build_suspension_change(true)).await.unwrap();
    for image in [load_face(1, 0), load_face(1, 1)] {
        assert_invalid_field(
            client.enroll(build_enroll_request("alias", [image])).await,
            "images[0]",
        );
        assert_status_code(get_subject(&mut client, "alias").await, tonic::Code::NotFound);
    }

    let response = enroll_subject(&mut client, "cy", [load_face(1, 0), load_face(3, 0)]).await;
    let rejected = &response.outcomes[0];
    assert_eq!(rejected.reason(), pb::Reason::SuspendedDuplicate);
    assert_eq!(rejected.also_enrolled_as.as_ref().unwrap().subject_id, "ada");
    assert_eq!(identify_subject_id(&mut client, load_face(3, 0)).await.unwrap(), "cy");
}

#[tokio::test]
async fn suspended_subject_blocks_match_of_earlier_duplicate() {
    let server = start_server_with_two_subjects().await;
    let mut client = server.client();
    enroll_subject(&mut client, "alias", [load_face(1, 1)]).await;
    update_terms(&mut client, "alias", build_group_addition("lab")).await.unwrap();
    update_terms(&mut client, "ada", build_suspension_change(true)).await.unwrap();
    let group_key_request =
        pb::CreateKeyRequest { group: "lab".into(), ..build_key_request(pb::Role::Match) };
    let mut match_client = create_api_key(&server, group_key_request).await.client;

    // The first probe scores best against the suspended subject, and the second against the duplicate.
    for image in [load_face(1, 0), load_face(1, 1)] {
        let response = verify_subject(&mut client, "alias", image.clone()).await.unwrap();
        assert_eq!(response.reason(), pb::Reason::SuspendedDuplicate);
        assert_eq!(identify_subject_id(&mut client, image.clone()).await, None);
        let response =
            match_client.identify(build_identify_request([image])).await.unwrap().into_inner();
        assert_eq!(response.reason(), pb::Reason::NotRecognised);
    }
    assert_eq!(identify_subject_id(&mut client, load_face(2, 0)).await.unwrap(), "bo");

    delete_subject(&mut client, "ada").await.unwrap();
    assert_eq!(identify_subject_id(&mut match_client, load_face(1, 1)).await.unwrap(), "alias");
}
