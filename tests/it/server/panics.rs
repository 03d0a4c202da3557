//! Panic handling in the real router, which runs in-process so that a panic can be injected.

use std::time::Duration;

use nirmatch::api::{self, AdminKey};
use nirmatch::pb;
use nirmatch::service::ServiceHandle;
use pb::face_matcher_client::FaceMatcherClient;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::Channel;
use tonic::{Code, Request};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::support::http_client::http_get;
use crate::support::requests::assert_status_code;

/// Panics wherever a warning is logged, such as the one for an invalid API key.
struct PanicOnWarning;

impl<S: Subscriber> Layer<S> for PanicOnWarning {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        assert_ne!(*event.metadata().level(), Level::WARN);
    }
}

#[tokio::test]
async fn panic_fails_only_one_call() {
    // The server's tasks all run on this thread.
    let _subscriber_guard =
        tracing::subscriber::set_default(tracing_subscriber::registry().with(PanicOnWarning));
    let directory = tempfile::tempdir().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let settings = api::Settings {
        admin_key: AdminKey::load_or_create(directory.path(), None).unwrap(),
        tls: None,
        request_memory_bytes: nirmatch::limits::MAX_MESSAGE_BYTES,
        max_connections: 64,
        idle_timeout: Duration::from_secs(300),
        drain_timeout: Duration::from_secs(1),
    };
    let (service, _initializer) = ServiceHandle::pending();
    let listeners = api::Listeners { main: listener, monitor: None };
    tokio::spawn(api::serve(listeners, settings, service, CancellationToken::new()));

    let channel = Channel::from_shared(format!("http://{address}")).unwrap();
    let mut client = FaceMatcherClient::new(channel.connect().await.unwrap());
    let mut request = Request::new(pb::GetInfoRequest {});
    request.metadata_mut().insert("authorization", "wrong".parse().unwrap());
    let failure = assert_status_code(client.get_info(request).await, Code::Internal);
    assert!(failure.metadata().contains_key("x-request-id"));
    assert_status_code(client.get_info(pb::GetInfoRequest {}).await, Code::Unauthenticated);

    for path in ["/v1/info", "/metrics"] {
        assert_eq!(http_get(&address, path, &[("authorization", "wrong")]).await.0, 500);
        assert_eq!(http_get(&address, path, &[]).await.0, 401);
    }
}
