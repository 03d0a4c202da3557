//! Idle timeouts and per-address limits on connections and unauthenticated calls.

use nirmatch::pb;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tonic::Code;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::support::http_client::http_get_over;
use crate::support::requests::*;
use crate::support::server::{Server, wait_until};

#[tokio::test]
async fn client_reconnects_after_idle_timeout() {
    let server = Server::builder().env("NIRMATCH_IDLE_SECONDS", "1");
    let server = server.start().await;
    let mut idle_socket = TcpStream::connect(server.read_address()).await.unwrap();
    // Any call may race with the idle timeout of its connection, so retry.
    wait_until("an idle stream to time out", async || {
        let (_frame_sender, frames) = open_request_stream::<pb::IdentifyStreamRequest>();
        let status = server.client().identify_stream(frames).await.unwrap_err();
        (status.code() == Code::DeadlineExceeded).then_some(())
    })
    .await;
    idle_socket.read_to_end(&mut Vec::new()).await.unwrap();

    let mut health = HealthClient::new(server.channel());
    let watch = async || health.watch(HealthCheckRequest::default()).await.ok();
    let mut unauthenticated_stream = wait_until("a call without a key", watch).await.into_inner();
    while let Ok(Some(_)) = unauthenticated_stream.message().await {}
    wait_until("the client to connect again", async || server.check_health().await).await;
}

#[tokio::test]
async fn one_address_is_limited_to_half_of_connections() {
    let server = Server::builder().env("NIRMATCH_CONNECTIONS", "8");
    let server = server.start().await;
    let connect = async || TcpStream::connect(server.read_address()).await.unwrap();
    // The `Server` fixture's channel holds the fourth connection.
    let held_sockets = [connect().await, connect().await, connect().await];
    assert_eq!(http_get_over(connect().await, "/livez", &[]).await, None);
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;

    drop(held_sockets);
    let check_liveness = async || http_get_over(connect().await, "/livez", &[]).await;
    assert_eq!(wait_until("a connection permit", check_liveness).await.0, 200);
}

#[tokio::test]
async fn unauthenticated_calls_are_limited_per_address() {
    let server = Server::start().await;
    let mut health = HealthClient::new(server.channel());
    let mut held_streams = Vec::new();
    for _ in 0..512 {
        held_streams.push(health.watch(HealthCheckRequest::default()).await.unwrap());
    }
    let over_limit_result = health.watch(HealthCheckRequest::default()).await;
    assert_status_code(over_limit_result, Code::ResourceExhausted);
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
}
