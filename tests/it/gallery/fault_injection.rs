//! Process kills and full disks. Each test re-executes itself as a child process that gets the
//! fault.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use futures_util::future::join_all;
use nirmatch::gallery::{Error, Gallery, SubjectChange};

use super::canaries::{self, assert_canaries_on_disk, build_canary_enrollment, build_canary_id};
use super::{DEFAULT_COLLECTION, open_gallery};

const CHILD_DIRECTORY_VARIABLE: &str = "GALLERY_TEST_DIRECTORY";

/// Returns the data directory if this process is the child.
fn get_child_directory() -> Option<PathBuf> {
    env::var_os(CHILD_DIRECTORY_VARIABLE).map(PathBuf::from)
}

/// Builds a command that runs the current test in a child process through `launcher`.
fn build_child_command(launcher: &[&str], directory: &Path) -> Command {
    let mut command = Command::new(launcher[0]);
    command.args(&launcher[1..]).arg(env::current_exe().unwrap());
    command.arg(thread::current().name().unwrap());
    command.args(["--exact", "--include-ignored", "--nocapture"]);
    command.env(CHILD_DIRECTORY_VARIABLE, directory);
    command
}

fn assert_child_passes(launcher: &[&str]) {
    let directory = tempfile::tempdir().unwrap();
    let output = build_child_command(launcher, directory.path()).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stdout.contains(" 1 passed"), "{stdout}{stderr}");
}

async fn write_until_killed(gallery: &Gallery, client_index: usize) {
    for index in (client_index..10_000).step_by(8) {
        gallery.enroll(build_canary_enrollment(gallery, DEFAULT_COLLECTION, index)).await.unwrap();
        if index % 3 == 0 {
            println!("\nkept {index}");
        } else {
            gallery.delete_subject(DEFAULT_COLLECTION, &build_canary_id(index)).await.unwrap();
            println!("\nerased {index}");
        }
    }
}

#[tokio::test]
async fn acknowledged_writes_are_atomic_and_survive_kill() {
    if let Some(directory) = get_child_directory() {
        let gallery = open_gallery(&directory).await;
        join_all((0..8).map(|client_index| write_until_killed(&gallery, client_index))).await;
        return;
    }
    for line_count in [30, 77, 150, 211, 400] {
        let directory = tempfile::tempdir().unwrap();
        let mut command = build_child_command(&["env"], directory.path());
        let mut writer = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut output = BufReader::new(writer.stdout.take().unwrap()).lines();
        let mut output_lines: Vec<_> = output.by_ref().take(line_count).collect();
        thread::sleep(std::time::Duration::from_micros(10 * line_count as u64));
        writer.kill().unwrap();
        writer.wait().unwrap();
        output_lines.extend(output);
        let parse_indices = |prefix| -> BTreeSet<usize> {
            let suffixes =
                output_lines.iter().flatten().filter_map(|line| line.strip_prefix(prefix));
            suffixes.map(|index| index.parse().unwrap()).collect()
        };
        let (kept, erased) = (parse_indices("kept "), parse_indices("erased "));
        assert!(!kept.is_empty() && !erased.is_empty());
        let on_disk = canaries::find_canaries(directory.path());
        assert!(on_disk.iter().all(|(index, _)| !erased.contains(index)));

        let view = open_gallery(directory.path()).await.get_view(DEFAULT_COLLECTION).unwrap();
        let is_intact = |&index: &usize| {
            view.get_templates(&build_canary_id(index))
                .is_some_and(|templates| templates.len() == 1)
        };
        let present: BTreeSet<_> = (0..10_000).filter(is_intact).collect();
        assert!(kept.is_subset(&present) && erased.is_disjoint(&present));
        assert_canaries_on_disk(directory.path(), present);
    }
}

/// Enrolls batches of eight until a whole batch fails with `DiskFull`. Returns the enrolled
/// indices.
async fn enroll_until_disk_full(gallery: &Gallery) -> Vec<usize> {
    let mut enrolled = Vec::new();
    for batch_start in (0..10_000).step_by(8) {
        let previous_count = enrolled.len();
        let enroll =
            |index| gallery.enroll(build_canary_enrollment(gallery, DEFAULT_COLLECTION, index));
        for (index, outcome) in
            (batch_start..).zip(join_all((batch_start..batch_start + 8).map(enroll)).await)
        {
            match outcome {
                Ok(_) => enrolled.push(index),
                Err(Error::DiskFull) => {}
                Err(other) => panic!("{other}"),
            }
        }
        if enrolled.len() == previous_count {
            assert!(previous_count > 20 && gallery.is_healthy());
            return enrolled;
        }
    }
    panic!("the disk never filled");
}

async fn assert_subjects_stored(gallery: &Gallery, subject_indices: &[usize]) {
    assert_eq!(gallery.list_collections().unwrap()[0].subject_count, subject_indices.len() as u64);
    for &index in subject_indices {
        let photo = canaries::build_canary_photo(index);
        let crop = gallery.get_crop(DEFAULT_COLLECTION, &build_canary_id(index), &photo.id).await;
        assert_eq!(crop.unwrap(), photo.crop);
    }
}

async fn assert_recovers(gallery: Gallery, directory: &Path, mut subject_indices: Vec<usize>) {
    let enrollment = build_canary_enrollment(&gallery, DEFAULT_COLLECTION, 10_000);
    gallery.enroll(enrollment).await.unwrap();
    subject_indices.push(10_000);
    gallery.close().await;
    assert_subjects_stored(&open_gallery(directory).await, &subject_indices).await;
    assert_canaries_on_disk(directory, subject_indices);
}

/// Makes any write beyond offset `max_bytes` fail.
fn limit_file_size(max_bytes: libc::rlim_t) {
    let limit = libc::rlimit { rlim_cur: max_bytes, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: ignoring a signal runs no handler, and `limit` outlives the call.
    let status = unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        libc::setrlimit(libc::RLIMIT_FSIZE, &limit)
    };
    assert_eq!(status, 0);
}

#[tokio::test]
async fn failed_disk_writes_lose_no_data() {
    let Some(directory) = get_child_directory() else {
        return assert_child_passes(&["env"]);
    };
    limit_file_size(3 << 20);
    let gallery = open_gallery(&directory).await;
    let subject_indices = enroll_until_disk_full(&gallery).await;
    assert_subjects_stored(&gallery, &subject_indices).await;
    gallery.close().await;
    let gallery = open_gallery(&directory).await;
    assert_subjects_stored(&gallery, &subject_indices).await;

    limit_file_size(libc::RLIM_INFINITY);
    assert_recovers(gallery, &directory, subject_indices).await;
}

#[tokio::test]
#[ignore = "needs Linux user namespaces, to mount a small disk"]
async fn restrictions_succeed_on_full_disk() {
    let Some(disk) = get_child_directory() else {
        let script = format!(
            r#"mount -t tmpfs -o size=28m none "${CHILD_DIRECTORY_VARIABLE}" && exec "$@""#
        );
        return assert_child_passes(&["unshare", "-Urm", "sh", "-c", &script, "sh"]);
    };
    let (directory, other_files) = (disk.join("data"), ["a", "b", "c"].map(|name| disk.join(name)));
    let fill_disk = |file| assert!(fs::write(file, vec![1; 28 << 20]).is_err());
    fs::write(&other_files[0], vec![1; 4 << 20]).unwrap();
    let gallery = open_gallery(&directory).await;
    let mut subject_indices = enroll_until_disk_full(&gallery).await;
    fill_disk(&other_files[1]);
    for &index in &subject_indices[..10] {
        let mut suspension = SubjectChange::default();
        suspension.terms.suspended = Some(true);
        gallery
            .update_subject(DEFAULT_COLLECTION, &build_canary_id(index), suspension)
            .await
            .unwrap();
        assert!(gallery.get_view(DEFAULT_COLLECTION).unwrap().is_excluded(&build_canary_id(index)));
    }
    for index in subject_indices.split_off(subject_indices.len() - 10) {
        gallery.delete_subject(DEFAULT_COLLECTION, &build_canary_id(index)).await.unwrap();
    }
    assert_canaries_on_disk(&directory, subject_indices.iter().copied());

    gallery.close().await;
    fill_disk(&other_files[2]);
    let gallery = open_gallery(&directory).await;
    gallery
        .delete_subject(DEFAULT_COLLECTION, &build_canary_id(subject_indices.remove(0)))
        .await
        .unwrap();
    assert_canaries_on_disk(&directory, subject_indices.iter().copied());

    other_files.iter().for_each(|path| fs::remove_file(path).unwrap());
    assert_recovers(gallery, &directory, subject_indices).await;
}
