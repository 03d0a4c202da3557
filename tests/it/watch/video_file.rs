//! Video files as the source. No frame is dropped, so the events are deterministic.

use std::fs;
use std::ops::Range;

use serde_json::Value;
use tempfile::TempDir;

use super::WatchProcess;
use super::mocks::MockWebhook;
use super::video_fixtures::{Video, load_rap3df_subjects, start_server_with_subjects};
use crate::support::server::Server;

/// Unescaped, ffmpeg would parse this name as an option or a protocol.
const VIDEO_FILE_NAME: &str = "-i concat:it's.mkv";

fn save_video(video: &Video) -> TempDir {
    let directory = TempDir::new().unwrap();
    video.write(&directory.path().join(VIDEO_FILE_NAME));
    directory
}

async fn watch_until_exit(
    server: &Server,
    directory: &TempDir,
    flags: &[&str],
) -> (i32, WatchProcess) {
    let args = [flags, &["--", VIDEO_FILE_NAME]].concat();
    let mut watcher = WatchProcess::start(server, directory.path().into(), &args).await;
    (watcher.wait_for_exit().await, watcher)
}

async fn collect_events(server: &Server, directory: &TempDir, flags: &[&str]) -> Vec<Value> {
    let (exit_code, watcher) = watch_until_exit(server, directory, flags).await;
    assert_eq!(exit_code, 0);
    watcher.read_events()
}

/// Lists the `subject_id` of each event whose offset is within `seconds`.
fn list_subject_ids_in_range(events: &[Value], seconds: Range<f64>) -> Vec<Option<&str>> {
    let is_in_range = |event: &&Value| seconds.contains(&event["offset_seconds"].as_f64().unwrap());
    let events = events.iter().filter(is_in_range);
    events.map(|event| event["subject_id"].as_str()).collect()
}

#[tokio::test]
#[ignore = "needs ../shared and ffmpeg"]
async fn each_presence_interval_gives_one_event() {
    let (subjects, impostors) = load_rap3df_subjects();
    let (mut video, mut intervals) = (Video::default(), Vec::new());
    for (enrolled, impostor) in subjects.iter().zip(&impostors) {
        for (subject, expected_id) in [(enrolled, Some(&*enrolled.id)), (impostor, None)] {
            let start = video.duration_seconds();
            let end = video.append_subject(subject, 4).append_gap().duration_seconds();
            intervals.push((expected_id, start..end));
        }
    }
    let events =
        collect_events(&start_server_with_subjects(&subjects).await, &save_video(&video), &[])
            .await;
    let mut match_count = 0;
    for (expected_id, span) in intervals {
        let [matched] = list_subject_ids_in_range(&events, span.clone())[..] else {
            panic!("expected exactly one event in {span:?}");
        };
        assert!(matched.is_none() || matched == expected_id, "misidentification in {span:?}");
        match_count += usize::from(matched.is_some());
    }
    println!("{match_count} of {} subjects matched", impostors.len());
    assert!(100 * match_count >= 75 * impostors.len());
}

#[tokio::test]
#[ignore = "needs ../shared and ffmpeg"]
async fn enrolled_subject_matches_after_long_impostor_presence() {
    let (subjects, impostors) = load_rap3df_subjects();
    let (mut video, mut intervals) = (Video::default(), Vec::new());
    for (enrolled, impostor) in subjects.iter().zip(&impostors) {
        let start = video.duration_seconds();
        let switch_time = video.append_subject(impostor, 40).duration_seconds();
        let end = video.append_subject(enrolled, 4).append_gap().duration_seconds();
        intervals.push((&*enrolled.id, start..switch_time, switch_time..end));
    }
    let events =
        collect_events(&start_server_with_subjects(&subjects).await, &save_video(&video), &[])
            .await;
    let (mut false_positive_count, mut match_count) = (0, 0);
    for (id, impostor_span, enrolled_span) in intervals {
        let impostor_events = list_subject_ids_in_range(&events, impostor_span);
        assert!(!impostor_events.is_empty(), "no event while the impostor was present");
        false_positive_count += usize::from(impostor_events != [None]);
        let enrolled_events = list_subject_ids_in_range(&events, enrolled_span);
        assert!(enrolled_events.is_empty() || enrolled_events == [Some(id)], "{enrolled_events:?}");
        match_count += enrolled_events.len();
    }
    let pair_count = impostors.len();
    println!(
        "of {pair_count}: {false_positive_count} impostors matched, and {match_count} enrolled subjects after them"
    );
    // At an FPIR of 1%, the probability of more than one false positive in 39 is 6%.
    assert!(false_positive_count <= 1);
    assert!(100 * match_count >= 60 * pair_count);
}

#[tokio::test]
#[ignore = "needs ../shared and ffmpeg"]
async fn faces_outside_region_or_below_min_size_are_ignored() {
    let (subjects, _) = load_rap3df_subjects();
    let server = start_server_with_subjects(&subjects[..1]).await;
    let directory = save_video(Video::default().append_subject(&subjects[0], 3));
    for (flags, expected_count) in [
        (["--region", "0,0,55,100"], 1),
        (["--region", "55,0,45,100"], 0),
        (["--min-face", "20"], 1),
        (["--min-face", "150"], 0),
    ] {
        let events = collect_events(&server, &directory, &flags).await;
        assert_eq!(events.len(), expected_count, "{flags:?}");
    }

    let (exit_code, watcher) =
        watch_until_exit(&server, &directory, &["--collection", "none"]).await;
    assert!(exit_code == 2 && watcher.read_log().contains("NotFound"));
    fs::write(directory.path().join(VIDEO_FILE_NAME), "no video").unwrap();
    let (exit_code, watcher) = watch_until_exit(&server, &directory, &[]).await;
    assert!(exit_code == 2 && watcher.read_log().contains("cannot read the video"));
}

#[tokio::test]
#[ignore = "needs ../shared and ffmpeg"]
async fn webhook_delivery_does_not_block_frames() {
    let (subjects, impostors) = load_rap3df_subjects();
    let server = start_server_with_subjects(&subjects[..1]).await;
    let mut video = Video::default();
    video.append_subject(&subjects[0], 3).append_gap().append_subject(&impostors[0], 2);
    let directory = save_video(&video);

    let webhook = MockWebhook::start(|index| Some(if index == 0 { 503 } else { 204 })).await;
    let all_events = "--webhook-events=match,no_match";
    let flags = ["--webhook", &webhook.url(), all_events, "--name", "back\u{1b}door"];
    assert!(collect_events(&server, &directory, &flags).await.is_empty());
    let [failed_attempt, matched, unmatched] = &webhook.posts()[..] else {
        panic!("{:?}", webhook.posts());
    };
    assert_eq!(failed_attempt, matched);
    assert_ne!(matched["id"], unmatched["id"]);
    assert_eq!(matched["camera"], "back\u{1b}door");
    assert_eq!(matched["subject_id"], *subjects[0].id);
    assert_eq!(matched["decision"], "match");
    assert_eq!(unmatched["decision"], "no_match");

    let unresponsive = MockWebhook::start(|_| None).await;
    let args = ["--json", "--webhook", &unresponsive.url(), all_events, "--", VIDEO_FILE_NAME];
    let mut watcher = WatchProcess::start(&server, directory.path().into(), &args).await;
    watcher.wait_until("both events", |watcher| watcher.read_events().len() == 2).await;
    assert!(
        !watcher.read_log().contains("dropped"),
        "the second event waited for delivery of the first"
    );
    assert_eq!(watcher.wait_for_exit().await, 2);
    assert!(watcher.read_log().contains("failed to deliver 2 of the events"));
    assert!(
        !watcher.read_log().contains("hook-secret")
            && !watcher.read_log().contains(&subjects[0].id)
    );
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}
