//! Collection deletion: the `force` field, and keys scoped to the collection.

use tonic::Code;

use super::*;

async fn delete_lab_collection(client: &mut Client, force: bool) -> Result<(), Status> {
    let request = pb::DeleteCollectionRequest { collection: "lab".into(), force };
    client.delete_collection(request).await.map(drop)
}

async fn count_subjects(client: &mut Client, collection: &str) -> Result<u64, Status> {
    let request = pb::ListSubjectsRequest { collection: collection.into(), ..Default::default() };
    Ok(client.list_subjects(request).await?.into_inner().total_size)
}

#[tokio::test]
async fn deleting_non_empty_collection_requires_force() {
    let server = Server::start().await;
    let mut client = server.client();
    create_collection(&mut client, "lab").await.unwrap();
    let request = pb::EnrollRequest {
        collection: "lab".into(),
        ..build_enroll_request("ada", [load_face(1, 0)])
    };
    client.enroll(request).await.unwrap();

    assert_status_code(delete_lab_collection(&mut client, false).await, Code::FailedPrecondition);
    assert_eq!(count_subjects(&mut client, "lab").await.unwrap(), 1);
    delete_lab_collection(&mut client, true).await.unwrap();
    assert_status_code(count_subjects(&mut client, "lab").await, Code::NotFound);
}

#[tokio::test]
async fn scoped_key_cannot_access_recreated_collection() {
    let server = Server::start().await;
    let mut admin = server.client();
    create_collection(&mut admin, "lab").await.unwrap();
    let mut lab_client =
        create_api_key(&server, build_scoped_key_request(pb::Role::Enrol, &["lab"])).await.client;
    let mut two_collection_client =
        create_api_key(&server, build_scoped_key_request(pb::Role::Enrol, &["lab", "default"]))
            .await
            .client;
    let (sender, frames) = open_request_stream();
    let frame = pb::WatchRequest {
        collection: "lab".into(),
        image: Some(build_blank_image()),
        ..Default::default()
    };
    sender.send(frame.clone()).unwrap();
    let mut responses = two_collection_client.watch(frames).await.unwrap().into_inner();
    responses.message().await.unwrap();

    delete_lab_collection(&mut admin, false).await.unwrap();
    create_collection(&mut admin, "lab").await.unwrap();
    assert_status_code(count_subjects(&mut lab_client, "lab").await, Code::Unauthenticated);
    assert_status_code(
        count_subjects(&mut two_collection_client, "lab").await,
        Code::PermissionDenied,
    );
    count_subjects(&mut two_collection_client, "default").await.unwrap();
    sender.send(pb::WatchRequest { image: Some(load_face(1, 0)), time_ms: 100, ..frame }).unwrap();
    assert_status_code(responses.message().await, Code::PermissionDenied);
}
