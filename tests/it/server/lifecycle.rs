//! Server startup, startup failures and graceful shutdown.

use std::net::{TcpListener, TcpStream};
use std::path::Path;

use futures_util::FutureExt;
use nirmatch::client::BearerInterceptor;
use nirmatch::pb;
use tempfile::TempDir;
use tokio::sync::mpsc::UnboundedSender;
use tonic::client::Grpc;
use tonic::service::interceptor::InterceptedService;
use tonic::{Code, Request, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_prost::ProstCodec;

use crate::support::cli::CliRunner;
use crate::support::fixtures;
use crate::support::http_client::http_get;
use crate::support::requests::*;
use crate::support::server::{Server, wait_until};

/// Spawns a server whose model download stalls, because the mock hub never responds.
async fn spawn_stalled_server() -> (Server, TcpListener, TempDir) {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let cache = TempDir::new().unwrap();
    let library = fixtures::build_provisioner().provision_library(&mut |_| {});
    let mut server = Server::builder()
        .env("HF_ENDPOINT", format!("http://{}", hub.local_addr().unwrap()))
        .env("NO_PROXY", "127.0.0.1")
        .env("NIRMATCH_MODELS", "")
        .env("NIRMATCH_CACHE_DIR", cache.path())
        .env("NIRMATCH_RUNTIME_LIBRARY", library.unwrap())
        .spawn();
    server.wait_until_listening().await;
    (server, hub, cache)
}

/// Starts an Enroll call that the server has accepted, but whose request body is not yet sent.
async fn start_pending_call(
    server: &Server,
) -> (UnboundedSender<pb::EnrollRequest>, impl Future<Output = Result<(), Status>> + use<>) {
    let (sender, body) = open_request_stream();
    let bearer = BearerInterceptor::new(&server.read_admin_key()).unwrap();
    let mut grpc = Grpc::new(InterceptedService::new(server.channel(), bearer));
    grpc.ready().await.unwrap();
    let mut call = Box::pin(async move {
        let path = "/nirmatch.v1.FaceMatcher/Enroll".parse().unwrap();
        let codec = ProstCodec::<_, pb::EnrollResponse>::default();
        grpc.client_streaming(Request::new(body), path, codec).await.map(drop)
    });
    // Calls on one connection arrive in order, so a later response proves that this call arrived.
    assert!((&mut call).now_or_never().is_none());
    server.check_health().await.unwrap();
    (sender, call)
}

async fn begin_shutdown(server: &mut Server, signal: libc::c_int) {
    server.send_signal(signal);
    let is_draining =
        async || (server.check_health().await != Some(ServingStatus::Serving)).then_some(());
    wait_until("the server to stop serving", is_draining).await;
}

#[tokio::test]
async fn starting_server_is_live_but_not_ready() {
    let (mut server, _hub, _cache) = spawn_stalled_server().await;
    assert_eq!(server.check_health().await, Some(ServingStatus::NotServing));
    assert_eq!(http_get(&server.read_address(), "/livez", &[]).await.0, 200);
    assert_eq!(http_get(&server.read_address(), "/readyz", &[]).await.0, 503);
    let cli = CliRunner::new(server.data_dir());
    cli.run("health", 1);
    cli.run("health --live", 0);
    let (body, pending_call) = start_pending_call(&server).await;
    body.send(build_enroll_request("ada", [load_face(1, 0)])).unwrap();
    drop(body);
    server.stop().await;
    assert_status_code(pending_call.await, Code::Unavailable);
}

#[tokio::test]
async fn startup_failure_reports_cause() {
    let misspelled_setting = Server::builder().env("NIRMATCH_WOKERS", "2");
    assert!(misspelled_setting.expect_startup_failure().await.contains("NIRMATCH_WOKERS"));

    let public_without_tls = Server::builder().args(["--listen", "0.0.0.0:0"]);
    assert!(public_without_tls.expect_startup_failure().await.contains("tls_by_proxy"));

    let bound_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = bound_listener.local_addr().unwrap().to_string();
    let port_in_use = Server::builder().args(["--listen", &address]);
    assert!(port_in_use.expect_startup_failure().await.contains(&address));

    let empty_directory = TempDir::new().unwrap();
    let missing_models = Server::builder().env("NIRMATCH_MODELS", empty_directory.path());
    assert!(missing_models.expect_startup_failure().await.contains(".onnx"));

    let missing_calibration = Server::builder()
        .args([Path::new("--calibration"), &empty_directory.path().join("site.json")]);
    assert!(missing_calibration.expect_startup_failure().await.contains("site.json"));
}

#[tokio::test]
async fn cuda_device_never_falls_back_to_cpu() {
    // The CPU runtime library makes CUDA unavailable even on a machine that has a GPU.
    let library = fixtures::build_provisioner().provision_library(&mut |_| {});
    let server = Server::builder()
        .args(["--device", "cuda"])
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("NIRMATCH_RUNTIME_LIBRARY", library.unwrap());
    assert!(server.expect_startup_failure().await.contains("CUDA"));
}

#[tokio::test]
async fn shutdown_drains_in_flight_calls() {
    for signal in [libc::SIGTERM, libc::SIGINT] {
        let mut server = Server::start().await;
        let (body, call) = start_pending_call(&server).await;
        begin_shutdown(&mut server, signal).await;

        body.send(build_enroll_request("ada", [load_face(1, 0)])).unwrap();
        drop(body);
        call.await.unwrap();
        assert!(server.wait_for_exit().await.success());
        assert!(!server.data_dir().join("address").exists());

        server.restart().await;
        assert_eq!(
            identify_subject_id(&mut server.client(), load_face(1, 0)).await.unwrap(),
            "ada"
        );
    }
}

#[tokio::test]
async fn pending_call_is_aborted_at_drain_timeout() {
    let server = Server::builder().env("NIRMATCH_DRAIN_SECONDS", "1");
    let mut server = server.start().await;
    let (_body, call) = start_pending_call(&server).await;
    server.stop().await;
    call.await.unwrap_err();
}

#[tokio::test]
async fn idle_clients_do_not_delay_shutdown() {
    let server = Server::builder().env("NIRMATCH_DRAIN_SECONDS", "3600");
    let mut server = server.start().await;
    let _idle_socket = TcpStream::connect(server.read_address()).unwrap();
    let mut health = HealthClient::new(server.channel());
    let _watch = health.watch(HealthCheckRequest::default()).await.unwrap();
    let (_item_sender, items) = open_request_stream();
    let mut responses = server.client().bulk_enroll(items).await.unwrap();

    server.stop().await;
    assert_status_code(responses.get_mut().message().await, Code::Unavailable);
}

#[tokio::test]
async fn second_signal_forces_immediate_exit() {
    let server = Server::builder().env("NIRMATCH_DRAIN_SECONDS", "3600");
    let mut server = server.start().await;
    let _call = start_pending_call(&server).await;
    begin_shutdown(&mut server, libc::SIGTERM).await;
    server.send_signal(libc::SIGINT);
    assert_eq!(server.wait_for_exit().await.code(), Some(2));
}
