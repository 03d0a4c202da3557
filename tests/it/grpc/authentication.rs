//! Authentication, unauthenticated services, and confidentiality of logs and files.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nirmatch::pb;
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tonic_reflection::pb::v1::{ServerReflectionRequest, ServerReflectionResponse};

use crate::support::requests::*;
use crate::support::server::Server;

const SERVICE: &str = "nirmatch.v1.FaceMatcher";

#[tokio::test]
async fn every_method_requires_api_key() {
    let server = Server::start().await;
    let key = server.read_admin_key();
    let invalid_headers = [
        format!("Bearer {}", &key[1..]),
        format!("Bearer {key}0"),
        format!("Basic {key}"),
        "Bearer ".to_owned(),
    ];
    let info_path = format!("/{SERVICE}/GetInfo");
    for header in &invalid_headers {
        let response = call_method::<(), ()>(&server, &info_path, Some(header), ()).await;
        assert_status_code(response, Code::Unauthenticated);
    }

    // The methods come from the proto, so that a new one cannot be left out.
    for method in pb::DESCRIPTOR_POOL.get_service_by_name(SERVICE).unwrap().methods() {
        let path = format!("/{SERVICE}/{}", method.name());
        for header in [None, Some(&*invalid_headers[0])] {
            let response = call_method::<(), ()>(&server, &path, header, ()).await;
            assert_status_code(response, Code::Unauthenticated);
        }
    }
}

#[tokio::test]
async fn health_and_reflection_require_no_key() {
    let server = Server::start().await;
    assert_eq!(server.check_health().await, Some(ServingStatus::Serving));
    let service = "no.such.Service".to_owned();
    let mut health = HealthClient::new(server.channel());
    let unknown = health.check(HealthCheckRequest { service }).await;
    assert_eq!(unknown.unwrap_err().code(), Code::NotFound);

    // The two versions of reflection have the same messages.
    for version in ["v1", "v1alpha"] {
        let path = format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        let query_reflection = async |message| {
            let request =
                ServerReflectionRequest { message_request: Some(message), ..Default::default() };
            let response: ServerReflectionResponse =
                call_method(&server, &path, None, request).await.unwrap();
            response.message_response.unwrap()
        };
        let list = query_reflection(MessageRequest::ListServices(String::new())).await;
        let MessageResponse::ListServicesResponse(list) = list else {
            panic!("{version}: {list:?}");
        };
        for name in [SERVICE, "grpc.health.v1.Health"] {
            assert!(list.service.iter().any(|entry| entry.name == name), "{list:?}");
        }
        let file = query_reflection(MessageRequest::FileContainingSymbol(SERVICE.into())).await;
        assert!(matches!(file, MessageResponse::FileDescriptorResponse(_)));
    }
}

#[tokio::test]
async fn get_info_reports_configuration() {
    let server = Server::builder().env("NIRMATCH_QUEUE", "40");
    let server = server.args(["--precision", "float"]).start().await;
    let info = server.client().get_info(pb::GetInfoRequest {}).await;
    let info = info.unwrap().into_inner();
    assert_eq!(info.version, env!("CARGO_PKG_VERSION"));
    assert_eq!((&*info.device, &*info.precision), ("cpu", "float"));
    assert_eq!((info.workers, info.queue), (2, 40));
    let text_fields = [info.model, info.space, info.runtime_version, info.calibration];
    assert!(text_fields.iter().all(|text| !text.is_empty()), "{text_fields:?}");
}

#[tokio::test]
async fn trace_log_omits_personal_data_and_keys() {
    let server = Server::builder().args(["--log", "trace"]);
    let mut server = server.env("RUST_LOG", "trace").start().await;
    let (mut client, key) = (server.client(), server.read_admin_key());
    let request = pb::EnrollRequest {
        metadata: build_metadata(&[("private-key", "private-value")]),
        ..build_enroll_request("private-id", [load_face(1, 0), build_blank_image()])
    };
    let enrolled = client.enroll(request).await.unwrap().into_inner();
    assert!(identify_subject_id(&mut client, load_face(1, 0)).await.is_some());
    enroll_subject(&mut client, "private-twin", [load_face(1, 0)]).await;
    let padded_id_result =
        client.enroll(build_enroll_request("private-id ", [load_face(1, 0)])).await;
    assert_invalid_field(padded_id_result, "subject_id");
    delete_subject(&mut client, "private-id").await.unwrap();
    assert_status_code(get_subject(&mut client, "private-id").await, Code::NotFound);
    let path = format!("/{SERVICE}/GetInfo");
    let invalid_key_result =
        call_method::<(), ()>(&server, &path, Some("Bearer private-guess"), ()).await;
    assert_status_code(invalid_key_result, Code::Unauthenticated);
    server.stop().await;

    let log = server.read_log();
    assert!(log.contains("INFO"), "{log}");
    for secret in ["private-", &key, &enrolled.outcomes[0].photo_id] {
        assert!(!log.contains(secret), "{secret} is in the log");
    }
}

#[tokio::test]
async fn private_data_files_keep_admin_key_across_restart() {
    let mut server = Server::start().await;
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
    let read_mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(read_mode(server.data_dir()), 0o700);
    for file in server.list_data_files() {
        assert_eq!(read_mode(file.clone()), 0o600, "{}", file.display());
    }

    let key = server.read_admin_key();
    assert!(key.len() >= 32);
    server.restart().await;
    assert_eq!(server.read_admin_key(), key);
    assert_ne!(Server::start().await.read_admin_key(), key);
}
