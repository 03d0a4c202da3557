//! Test images, request builders and gRPC client helpers.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;

use futures_util::stream::{Stream, poll_fn};
use nirmatch::client::Client;
use nirmatch::pb;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tonic::client::Grpc;
use tonic::{Code, Request, Status};
use tonic_prost::ProstCodec;
use tonic_types::StatusExt;

use super::fixtures;
use super::server::Server;

/// Returns the path of an intact ORL photo. `subject_number` is 1-based, and `photo_index` 0-based.
pub fn get_face_path(subject_number: u32, photo_index: usize) -> PathBuf {
    let directory = fixtures::faces_dir().join(format!("s{subject_number}"));
    let paths = (1..=10).map(|file_number| directory.join(format!("{file_number}.pgm")));
    let path = paths.filter(|path| path.exists()).nth(photo_index);
    path.expect("photo_index exceeds the subject's count of intact photos")
}

/// Loads the photo at [`get_face_path`] as a request image.
pub fn load_face(subject_number: u32, photo_index: usize) -> pb::Image {
    build_image(fs::read(get_face_path(subject_number, photo_index)).unwrap())
}

/// Returns the subject's first photo with `variant` added to its last pixel: the same face with a
/// different photo id.
pub fn make_image_variant(subject_number: u32, variant: u8) -> pb::Image {
    let mut data = load_face(subject_number, 0).data.to_vec();
    let corner = data.last_mut().unwrap();
    *corner = corner.wrapping_add(variant);
    build_image(data)
}

pub fn build_image(data: impl Into<bytes::Bytes>) -> pb::Image {
    pb::Image { data: data.into(), ..Default::default() }
}

/// Builds a valid image that contains no face.
pub fn build_blank_image() -> pb::Image {
    build_image([b"P5 64 64 255\n".as_slice(), &[128; 64 * 64]].concat())
}

/// Pads a PGM file with zeros to `size_bytes`, which does not change its pixels.
pub fn pad_image(pgm: pb::Image, size_bytes: usize) -> pb::Image {
    let mut data = pgm.data.to_vec();
    data.resize(size_bytes, 0);
    build_image(data)
}

/// Builds an Enroll request for the default collection.
pub fn build_enroll_request(
    subject_id: &str,
    images: impl IntoIterator<Item = pb::Image>,
) -> pb::EnrollRequest {
    pb::EnrollRequest {
        subject_id: subject_id.to_owned(),
        images: images.into_iter().collect(),
        ..Default::default()
    }
}

pub fn build_bulk_item(request: pb::EnrollRequest) -> pb::BulkEnrollRequest {
    pb::BulkEnrollRequest { item: Some(request) }
}

pub fn build_metadata(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()
}

/// Builds an Identify request for the default collection.
pub fn build_identify_request(images: impl IntoIterator<Item = pb::Image>) -> pb::IdentifyRequest {
    pb::IdentifyRequest { images: images.into_iter().collect(), ..Default::default() }
}

/// Builds a Verify request for the default collection.
pub fn build_verify_request(subject_id: &str, image: pb::Image) -> pb::VerifyRequest {
    pb::VerifyRequest {
        subject_id: subject_id.to_owned(),
        images: vec![image],
        ..Default::default()
    }
}

/// Enrolls a subject in the default collection. Panics on failure.
pub async fn enroll_subject(
    client: &mut Client,
    subject_id: &str,
    images: impl IntoIterator<Item = pb::Image>,
) -> pb::EnrollResponse {
    let response = client.enroll(build_enroll_request(subject_id, images)).await;
    response.unwrap().into_inner()
}

/// Calls Identify on the default collection and returns the matched subject's id, if any.
pub async fn identify_subject_id(client: &mut Client, image: pb::Image) -> Option<String> {
    let response = client.identify(build_identify_request([image])).await.unwrap().into_inner();
    response.r#match.map(|candidate| candidate.subject_id)
}

/// Calls GetSubject on the default collection.
pub async fn get_subject(client: &mut Client, subject_id: &str) -> Result<pb::Subject, Status> {
    let request = pb::GetSubjectRequest { subject_id: subject_id.to_owned(), ..Default::default() };
    let response = client.get_subject(request).await?;
    Ok(response.into_inner().subject.unwrap())
}

/// Calls DeleteSubject on the default collection.
pub async fn delete_subject(client: &mut Client, subject_id: &str) -> Result<(), Status> {
    let request =
        pb::DeleteSubjectRequest { subject_id: subject_id.to_owned(), ..Default::default() };
    client.delete_subject(request).await.map(drop)
}

/// Sends `message` to the unary or streaming method at `path`, and returns the first response.
pub async fn call_method<RequestMessage, ResponseMessage>(
    server: &Server,
    path: &str,
    authorization: Option<&str>,
    message: RequestMessage,
) -> Result<ResponseMessage, Status>
where
    RequestMessage: prost::Message + 'static,
    ResponseMessage: prost::Message + Default + 'static,
{
    let mut request = Request::new(futures_util::stream::iter([message]));
    if let Some(authorization) = authorization {
        let authorization = authorization.parse().unwrap();
        request.metadata_mut().insert("authorization", authorization);
    }
    let mut grpc = Grpc::new(server.channel());
    grpc.ready().await.unwrap();
    let responses = grpc.streaming(request, path.parse().unwrap(), ProstCodec::default());
    Ok(responses.await?.into_inner().message().await?.unwrap())
}

/// Creates a request stream that stays open until its sender is dropped.
pub fn open_request_stream<T>() -> (UnboundedSender<T>, impl Stream<Item = T>) {
    let (sender, mut receiver) = unbounded_channel();
    (sender, poll_fn(move |context| receiver.poll_recv(context)))
}

/// Asserts that `result` is an error with `code` and a non-empty `ErrorInfo` reason.
#[track_caller]
pub fn assert_status_code<T: Debug>(result: Result<T, Status>, code: Code) -> Status {
    let status = result.unwrap_err();
    assert_eq!(status.code(), code, "{status}");
    let info = status.get_details_error_info();
    assert!(info.is_some_and(|info| !info.reason.is_empty()), "{status}");
    status
}

/// Asserts that `result` is `InvalidArgument` and that its first violation starts with `field`.
#[track_caller]
pub fn assert_invalid_field<T: Debug>(result: Result<T, Status>, field: &str) {
    let status = assert_status_code(result, Code::InvalidArgument);
    let violations = status.get_details_bad_request().unwrap().field_violations;
    assert!(violations[0].field.starts_with(field), "{violations:?}");
}
