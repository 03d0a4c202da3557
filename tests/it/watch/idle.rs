//! Skipping of the frames of an empty view.

use tempfile::TempDir;

use super::video_fixtures::{FRAMES_PER_SECOND, Video, VideoSubject, start_server_with_subjects};
use super::{WatchProcess, list_subject_ids};
use crate::support::http_client::http_get;
use crate::support::server::Server;

/// Reads from the server's metrics how many images it has searched for faces.
async fn count_searched_frames(server: &Server) -> usize {
    let authorization = format!("Bearer {}", server.read_admin_key());
    let headers = [("authorization", authorization.as_str())];
    let (_, metrics) = http_get(&server.read_address(), "/metrics", &headers).await;
    let (_, rest) = metrics.split_once("_count{stage=\"detect\"} ").unwrap();
    rest.lines().next().unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs ffmpeg"]
async fn empty_noisy_view_is_skipped_without_delaying_dim_face() {
    let subject = VideoSubject::from_orl(1);
    let server = start_server_with_subjects(std::slice::from_ref(&subject)).await;
    let mut video = Video::default();
    // The arrival is between two refreshes.
    let arrival_seconds = video.append_noise(122).duration_seconds();
    video.append_subject(&subject.with_gain(0.25), 2);
    let directory = TempDir::new().unwrap();
    video.write(&directory.path().join("door.mkv"));

    let mut watcher = WatchProcess::start(&server, directory.path().into(), &["door.mkv"]).await;
    assert_eq!(watcher.wait_for_exit().await, 0);
    let events = watcher.read_events();
    assert_eq!(list_subject_ids(&events), [Some("1")]);
    assert_eq!(events[0]["offset_seconds"], arrival_seconds);
    let (searched_count, frame_count) =
        (count_searched_frames(&server).await, 124 * FRAMES_PER_SECOND);
    assert!(searched_count < frame_count / 5, "{searched_count} of {frame_count} frames");
}
