//! Events carry their capture time, and none is emitted later than `--max-age` after it.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tokio::time::sleep;

use super::camera::{CameraOptions, MockCamera};
use super::mocks::MockWebhook;
use super::video_fixtures::{Video, VideoSubject, start_server_with_subjects};
use super::{WatchProcess, list_subject_ids};
use crate::support::server::Server;

const DEFAULT_MAX_AGE: Duration = Duration::from_secs(5);
/// Longer than any wait in a test.
const VIDEO_SECONDS: usize = 150;

/// Starts a server with subjects 1 and 10, and a real-time camera that shows subject 1 for
/// `first_seconds` and then subject 10.
async fn start_server_and_camera(first_seconds: usize) -> (Server, MockCamera) {
    let subjects = [1, 10].map(VideoSubject::from_orl);
    let mut video = Video::default();
    if first_seconds > 0 {
        video.append_subject(&subjects[0], first_seconds).append_gap();
    }
    video.append_subject(&subjects[1], VIDEO_SECONDS);
    let options = CameraOptions { is_real_time: true, ..Default::default() };
    let camera = MockCamera::start(&video, options).await;
    (start_server_with_subjects(&subjects).await, camera)
}

fn parse_time(event: &Value) -> SystemTime {
    let time: prost_types::Timestamp = event["time"].as_str().unwrap().parse().unwrap();
    time.try_into().unwrap()
}

#[tokio::test]
#[ignore = "needs ffmpeg"]
async fn match_delayed_by_server_stall_is_dropped() {
    let (mut server, camera) = start_server_and_camera(8).await;
    let webhook = MockWebhook::start(|_| Some(200)).await;
    let args = [&*camera.url(), "--json", "--webhook", &webhook.url()];
    let mut watcher = WatchProcess::start_with(&server, &args, |_| {}).await;
    server.send_signal(libc::SIGSTOP);
    camera.start_clock();
    sleep(Duration::from_secs(17)).await;
    server.send_signal(libc::SIGCONT);
    let has_event =
        |watcher: &WatchProcess| !watcher.read_events().is_empty() && !webhook.posts().is_empty();
    watcher.wait_until("an event", has_event).await;
    assert_eq!(list_subject_ids(&watcher.read_events())[0], Some("10"));
    assert_eq!(list_subject_ids(&webhook.posts())[0], Some("10"));
}

#[tokio::test]
#[ignore = "needs ffmpeg"]
async fn frames_buffered_while_suspended_are_dropped() {
    let subject = VideoSubject::from_orl(1);
    let options = CameraOptions { is_real_time: true, ..Default::default() };
    let camera = MockCamera::start(Video::default().append_subject(&subject, 4), options).await;
    let server = start_server_with_subjects(&[subject]).await;
    let mut watcher = WatchProcess::start_with(&server, &[camera.url()], |_| {}).await;
    let is_playing = |_: &WatchProcess| camera.requests().concat().contains("PLAY ");
    watcher.wait_until("ffmpeg to play", is_playing).await;
    watcher.send_signal(libc::SIGSTOP);
    camera.start_clock();
    sleep(Duration::from_secs(12)).await;
    watcher.send_signal(libc::SIGCONT);
    watcher.wait_for_log("is sending frames").await;
    // Time for a buffered frame to reach the server. On SIGTERM, its result is still awaited.
    sleep(Duration::from_secs(3)).await;
    watcher.send_signal(libc::SIGTERM);
    assert_eq!(watcher.wait_for_exit().await, 0);
    assert_eq!(watcher.read_events().len(), 0);
}

#[tokio::test]
#[ignore = "needs ffmpeg"]
async fn expired_match_is_repeated_with_new_capture_time() {
    let (mut server, camera) = start_server_and_camera(0).await;
    let mut strict = WatchProcess::start_with(&server, &[camera.url()], |_| {}).await;
    let args = [&*camera.url(), "--max-age", "100"];
    let mut lenient = WatchProcess::start_with(&server, &args, |_| {}).await;
    server.send_signal(libc::SIGSTOP);
    camera.start_clock();
    for watcher in [&mut strict, &mut lenient] {
        watcher.wait_for_log("is sending frames").await;
    }
    sleep(Duration::from_secs(9)).await;
    let resume_time = SystemTime::now();
    server.send_signal(libc::SIGCONT);

    for watcher in [&mut strict, &mut lenient] {
        let has_event = |watcher: &WatchProcess| !watcher.read_events().is_empty();
        watcher.wait_until("a match", has_event).await;
        assert_eq!(watcher.read_events()[0]["subject_id"], "10");
    }
    // `time` is rounded down to a second.
    let oldest_time = resume_time - DEFAULT_MAX_AGE - Duration::from_secs(1);
    assert!(parse_time(&strict.read_events()[0]) >= oldest_time);
    assert!(parse_time(&lenient.read_events()[0]) < oldest_time);
}

#[tokio::test]
#[ignore = "needs ffmpeg"]
async fn webhook_retries_end_at_max_age() {
    let (server, camera) = start_server_and_camera(0).await;
    let webhook = MockWebhook::start(|_| Some(503)).await;
    let args = [&*camera.url(), "--webhook", &webhook.url()];
    let mut watcher = WatchProcess::start_with(&server, &args, |_| {}).await;
    camera.start_clock();
    watcher.wait_for_log("was dropped: the webhook").await;
    // Attempts start no earlier than 0, 0.2, 0.6, 1.4, 3 and 6.2 seconds after the capture.
    let posts = webhook.posts();
    let attempt_count = posts.iter().filter(|&post| *post == posts[0]).count();
    assert!(attempt_count <= 5, "{attempt_count} attempts");
}

#[tokio::test]
#[ignore = "needs ffmpeg"]
async fn event_does_not_wait_for_full_stdout() {
    let (server, camera) = start_server_and_camera(0).await;
    let (_reader, mut writer) = UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    while writer.write(&[b'\n'; 1024]).is_ok() {}
    writer.set_nonblocking(false).unwrap();
    let mut watcher = WatchProcess::start_with(&server, &[camera.url()], |command| {
        command.stdout(OwnedFd::from(writer));
    })
    .await;
    camera.start_clock();
    watcher.wait_for_log("standard output was not writable").await;
}
