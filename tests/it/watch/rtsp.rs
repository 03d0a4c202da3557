//! An RTSP camera as the source.

use tempfile::TempDir;

use super::camera::{CameraOptions, MockCamera};
use super::mocks::MockWebhook;
use super::video_fixtures::{
    Video, VideoSubject, load_rap3df_subjects, start_server_with_subjects,
};
use super::{WatchProcess, read_arguments};

async fn start_camera(subject: &VideoSubject) -> MockCamera {
    MockCamera::start(Video::default().append_subject(subject, 20), CameraOptions::default()).await
}

#[tokio::test]
#[ignore = "needs ../shared and ffmpeg"]
async fn watch_reconnects_without_leaking_secrets() {
    let ((subjects, _), directory) = (load_rap3df_subjects(), TempDir::new().unwrap());
    let mut server = start_server_with_subjects(&subjects[..1]).await;
    let camera = start_camera(&subjects[0]).await;
    let webhook = MockWebhook::start(|_| Some(200)).await;
    let webhook_flag = format!("--webhook={}", webhook.url());
    let args = [
        &*camera.url(),
        "--json",
        "--max-age=100",
        "--webhook-events=match,no_match,low_quality",
        &webhook_flag,
    ];
    let mut watcher = WatchProcess::start(&server, directory.path().into(), &args).await;
    let count_matches = |watcher: &WatchProcess| {
        let events = watcher.read_events().into_iter();
        events.filter(|event| event["subject_id"] == *subjects[0].id).count()
    };
    let has_no_secret = |text: &str| !text.contains("ter@2") && !text.contains("hook-secret");

    watcher.wait_until("a match", |watcher| count_matches(watcher) > 0).await;
    let has_reconnected =
        |watcher: &WatchProcess| watcher.read_log().matches("is sending frames").count() > 1;
    watcher.wait_until("reconnection to the camera", has_reconnected).await;
    let shows_ffmpeg = |watcher: &WatchProcess| {
        let arguments = read_arguments(watcher.child.id());
        assert!(has_no_secret(&arguments), "{arguments}");
        arguments.contains("mjpeg")
    };
    watcher.wait_until("ffmpeg's arguments", shows_ffmpeg).await;

    server.kill();
    let previous_count = count_matches(&watcher);
    server.restart().await;
    watcher
        .wait_until("a match after the restart", |watcher| count_matches(watcher) > previous_count)
        .await;

    watcher.send_signal(libc::SIGTERM);
    assert_eq!(watcher.wait_for_exit().await, 0);
    assert_eq!(webhook.posts(), watcher.read_events());
    let output = format!("{}{:?}", watcher.read_log(), watcher.read_events());
    assert!(has_no_secret(&output), "{output}");
}

#[tokio::test]
#[ignore = "needs ../shared and ffmpeg"]
async fn wrong_password_error_omits_password() {
    let ((subjects, _), directory) = (load_rap3df_subjects(), TempDir::new().unwrap());
    let server = start_server_with_subjects(&[]).await;
    let camera = start_camera(&subjects[0]).await;
    let url = camera.url().replace(MockCamera::ENCODED_PASSWORD, "hunter3");
    let mut watcher = WatchProcess::start(&server, directory.path().into(), &[url]).await;
    let has_auth_error =
        |watcher: &WatchProcess| watcher.read_log().contains("rejected the user name or password");
    watcher.wait_until("the authentication error", has_auth_error).await;
    assert!(!watcher.read_log().contains("hunter3"));
}
