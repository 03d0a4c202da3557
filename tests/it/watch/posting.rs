//! Selection of the events that are posted to the webhook.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use super::camera::{CameraOptions, MockCamera};
use super::mocks::MockWebhook;
use super::video_fixtures::{Video, VideoSubject, start_server_with_subjects};
use super::{WatchProcess, list_subject_ids};
use crate::support::server::Server;

/// Starts a server with subject 1, and makes a video of that subject and then of an impostor.
async fn prepare_server_and_video() -> (Server, Video) {
    let [subject, impostor] = [1, 10].map(VideoSubject::from_orl);
    let mut video = Video::default();
    video.append_subject(&subject, 3).append_gap().append_subject(&impostor, 2);
    (start_server_with_subjects(&[subject]).await, video)
}

/// Watches to the end with `NIRMATCH_WEBHOOK` set. Returns the printed and the posted events.
async fn watch_recording(server: &Server, args: &[&str]) -> (Vec<Value>, Vec<Value>) {
    let webhook = MockWebhook::start(|_| Some(200)).await;
    let mut watcher = WatchProcess::start_with(server, args, |command| {
        command.env("NIRMATCH_WEBHOOK", webhook.url());
    })
    .await;
    assert_eq!(watcher.wait_for_exit().await, 0);
    (watcher.read_events(), webhook.posts())
}

#[tokio::test]
#[ignore = "needs ffmpeg"]
async fn file_posts_selected_decisions_only_on_request() {
    let (server, video) = prepare_server_and_video().await;
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("last-night.mp4");
    video.write(&path);
    let (matched, unmatched) = (Some("1"), None);
    let cases: [(&[&str], &[_], &[_]); 5] = [
        (&[], &[matched, unmatched], &[]),
        (&["--webhook-events=match"], &[matched, unmatched], &[]),
        (&["--post-recorded"], &[], &[matched]),
        (&["--post-recorded", "--json"], &[matched, unmatched], &[matched]),
        (&["--post-recorded", "--webhook-events=no_match,low_quality"], &[], &[unmatched]),
    ];
    for (flags, expected_printed, expected_posted) in cases {
        let args = [&[path.to_str().unwrap()], flags].concat();
        let (printed, posted) = watch_recording(&server, &args).await;
        assert_eq!(list_subject_ids(&printed), expected_printed, "{flags:?}");
        assert_eq!(list_subject_ids(&posted), expected_posted, "{flags:?}");
    }
}

#[tokio::test]
#[ignore = "needs ffmpeg"]
async fn pipe_is_treated_as_recording() {
    let (server, video) = prepare_server_and_video().await;
    let directory = TempDir::new().unwrap();
    let [path, pipe] = ["last-night.ts", "pipe"].map(|name| directory.path().join(name));
    video.write(&path);
    let status = std::process::Command::new("mkfifo").arg(&pipe).status();
    assert!(status.unwrap().success());
    let source = pipe.to_str().unwrap().to_owned();
    std::thread::spawn(move || fs::write(pipe, fs::read(path).unwrap()).unwrap());
    let (printed, posted) = watch_recording(&server, &[&source]).await;
    assert_eq!(list_subject_ids(&printed), [Some("1"), None]);
    assert_eq!(posted.len(), 0);
}

#[tokio::test]
#[ignore = "needs ffmpeg"]
async fn rtsp_stream_with_end_time_is_treated_as_recording() {
    let subject = VideoSubject::from_orl(1);
    let options = CameraOptions { range: Some("npt=0-20"), ..Default::default() };
    let recorder = MockCamera::start(Video::default().append_subject(&subject, 20), options).await;
    let server = start_server_with_subjects(&[subject]).await;
    let (printed, posted) = watch_recording(&server, &[&recorder.url()]).await;
    assert_eq!(printed[0]["subject_id"], "1");
    assert!(printed[0]["offset_seconds"].is_number());
    assert_eq!(posted.len(), 0);
    let (_, posted) = watch_recording(&server, &[&recorder.url(), "--post-recorded"]).await;
    assert_eq!(posted[0]["subject_id"], "1");
}

#[tokio::test]
#[ignore = "needs ffmpeg"]
async fn camera_posts_only_matches_by_default() {
    let server = start_server_with_subjects(&[VideoSubject::from_orl(1)]).await;
    let mut video = Video::default();
    video.append_subject(&VideoSubject::from_orl(10), 20);
    let camera = MockCamera::start(&video, CameraOptions::default()).await;
    let webhook = MockWebhook::start(|_| Some(200)).await;
    let args = [&*camera.url(), "--json", "--max-age=100", "--webhook", &webhook.url()];
    let mut watcher = WatchProcess::start_with(&server, &args, |_| {}).await;
    let has_event = |watcher: &WatchProcess| !watcher.read_events().is_empty();
    watcher.wait_until("an event", has_event).await;
    watcher.send_signal(libc::SIGTERM);
    assert_eq!(watcher.wait_for_exit().await, 0);
    assert_eq!(watcher.read_events()[0]["decision"], "no_match");
    assert_eq!(webhook.posts().len(), 0);
}
