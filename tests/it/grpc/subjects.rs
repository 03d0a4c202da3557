//! Reading, editing and erasing subjects.

use nirmatch::pb;
use tonic::Code;

use crate::support::requests::*;
use crate::support::server::Server;

#[tokio::test]
async fn pagination_lists_each_subject_once_despite_deletions() {
    let server = Server::start().await;
    let mut client = server.client();
    for id in ["e", "d", "c", "b", "a"] {
        enroll_subject(&mut client, id, [load_face(1, 0)]).await;
    }
    let fetch_page = async |token: &str| {
        let request = pb::ListSubjectsRequest {
            page_size: 2,
            page_token: token.to_owned(),
            ..Default::default()
        };
        let response = server.client().list_subjects(request).await;
        response.map(tonic::Response::into_inner)
    };
    let join_ids = |listing: &pb::ListSubjectsResponse| -> String {
        listing.subjects.iter().map(|subject| &*subject.subject_id).collect()
    };

    let first = fetch_page("").await.unwrap();
    assert_eq!((&*join_ids(&first), first.total_size), ("ed", 5));
    delete_subject(&mut client, "d").await.unwrap();
    let second = fetch_page(&first.next_page_token).await.unwrap();
    assert_eq!((&*join_ids(&second), second.total_size), ("cb", 4));
    let last = fetch_page(&second.next_page_token).await.unwrap();
    assert_eq!((&*join_ids(&last), &*last.next_page_token), ("a", ""));
    assert_invalid_field(fetch_page("not a token").await, "page_token");
}

#[tokio::test]
async fn merged_metadata_is_stored_verbatim() {
    let server = Server::start().await;
    let mut client = server.client();
    let id = "Zoë O'Neil\"; DROP TABLE subjects; -- ../%";
    for pairs in [[("desk", "1"), ("team", "a")], [("desk", "2"), ("név", "二\n")]] {
        let request = pb::EnrollRequest {
            metadata: build_metadata(&pairs),
            ..build_enroll_request(id, [load_face(1, 0)])
        };
        client.enroll(request).await.unwrap();
    }
    let build_update = |id: &str, pairs: &[(&str, &str)]| pb::UpdateSubjectRequest {
        subject_id: id.to_owned(),
        metadata: build_metadata(pairs),
        remove_keys: vec!["team".into(), "absent".into()],
        ..Default::default()
    };
    let large_value = "x".repeat(9 << 10);
    let updated = client.update_subject(build_update(id, &[("cv", &large_value)])).await;
    let updated = updated.unwrap().into_inner().subject.unwrap();
    let expected = build_metadata(&[("cv", &large_value), ("desk", "2"), ("név", "二\n")]);
    assert_eq!((&*updated.subject_id, &updated.metadata), (id, &expected));
    assert!(updated.create_time.is_some());

    // Each of the two entries is within the limit, and together they are not.
    let overflow = client.update_subject(build_update(id, &[("notes", &large_value)])).await;
    assert_invalid_field(overflow, "metadata");
    assert_status_code(client.update_subject(build_update("bo", &[])).await, Code::NotFound);
    assert_eq!(get_subject(&mut client, id).await.unwrap(), updated);
}

#[tokio::test]
async fn subject_without_photos_exists_but_never_matches() {
    let server = Server::start().await;
    let mut client = server.client();
    let enrolled =
        enroll_subject(&mut client, "ada", [load_face(1, 0), make_image_variant(1, 1)]).await;
    let delete_photo = async |index: usize| {
        let request = pb::DeletePhotoRequest {
            subject_id: "ada".into(),
            photo_id: enrolled.outcomes[index].photo_id.clone(),
            ..Default::default()
        };
        let response = server.client().delete_photo(request).await?;
        Ok(response.into_inner().subject.unwrap().photos)
    };
    let remaining_photos = delete_photo(0).await.unwrap();
    assert_eq!(remaining_photos, enrolled.subject.as_ref().unwrap().photos[1..]);
    assert_status_code(delete_photo(0).await, Code::NotFound);
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await.unwrap(), "ada");

    assert_eq!(delete_photo(1).await.unwrap(), []);
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await, None);
    assert_eq!(get_subject(&mut client, "ada").await.unwrap().photos, []);
}

#[tokio::test]
async fn erased_subject_id_is_immediately_reusable() {
    let server = Server::start().await;
    let mut client = server.client();
    enroll_subject(&mut client, "ada", [load_face(1, 0)]).await;
    delete_subject(&mut client, "ada").await.unwrap();
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await, None);
    assert_status_code(get_subject(&mut client, "ada").await, Code::NotFound);
    assert_status_code(delete_subject(&mut client, "ada").await, Code::NotFound);

    enroll_subject(&mut client, "ada", [load_face(2, 0)]).await;
    assert_eq!(identify_subject_id(&mut client, load_face(2, 0)).await.unwrap(), "ada");
    assert_eq!(identify_subject_id(&mut client, load_face(1, 0)).await, None);
}
