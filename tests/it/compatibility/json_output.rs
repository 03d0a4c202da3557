//! The keys of `--json` output, reports and `watch` events.

use std::process::Command;

use serde_json::{Value, json};

use super::harness::installation::{Installation, run_command};
use super::harness::json::{assert_json_includes, collect_key_paths};
use super::harness::pins::{Names, assert_released_names_exist};
use super::harness::resources::{create_blank_image, read_face};

#[test]
fn client_commands_keep_their_json_keys() {
    let mut installation = Installation::new();
    let old_key = "11".repeat(32);
    installation.write_file("gallery.key", &old_key);
    installation.set_variable("NIRMATCH_ENCRYPTION_KEY_FILE", "gallery.key");
    installation.write_file("probe.pgm", read_face(0, 1));
    installation.write_file("staff/ada/1.pgm", read_face(0, 0));
    installation.write_file("staff/ada/notes.txt", "ignored");
    installation.write_file("staff/blank/1.pgm", create_blank_image());
    installation.write_file("staff/bo/1.pgm", read_face(1, 0));
    installation.write_file("duplicate.pgm", read_face(1, 0));
    installation.write_file("duplicate.csv", "id,photo\nduplicate,duplicate.pgm\n");
    let server = installation.start_server();

    let mut actual = Names::new();
    let mut record_keys = |arguments: &str, exit_code| {
        let output = installation.run_json(arguments, exit_code);
        actual.insert(arguments.into(), collect_key_paths(&output));
    };
    record_keys("setup", 0);
    record_keys("health", 0);
    record_keys("enroll staff", 1);
    record_keys("enroll duplicate.csv", 0);
    record_keys("identify probe.pgm --top-k 2", 0);
    record_keys("identify probe.pgm --each-face", 0);
    record_keys("verify ada probe.pgm", 0);
    record_keys("subjects set ada name=Ada --expires 1y", 0);
    record_keys("subjects show ada", 0);
    record_keys("subjects list", 0);
    record_keys("subjects export ada", 0);
    record_keys("subjects suspend ada", 0);
    record_keys("subjects resume ada", 0);
    record_keys("collections create guests --retention 1y", 0);
    record_keys("collections set guests --verify-risk 1e-5", 0);
    record_keys("collections list", 0);
    record_keys("keys create desk --role enroll", 0);
    record_keys("keys revoke desk", 0);
    record_keys("keys list", 0);
    record_keys("audit", 0);
    record_keys("info", 0);
    record_keys("backup gallery.backup", 0);
    server.stop();
    record_keys("restore gallery.backup", 0);
    installation.write_file("gallery.key", format!("{}\n{old_key}", "22".repeat(32)));
    record_keys("rotate-key", 0);
    assert_released_names_exist("client-json.txt", &actual);
}

#[test]
fn eval_and_calibrate_keep_their_json_keys_and_csv_columns() {
    let installation = install_labeled_faces(12, 2);
    installation.write_file("nir/s0/blank.pgm", create_blank_image());
    installation.write_file("nir/non-mated/0.pgm", read_face(12, 0));
    installation.write_file("distractors/distractor.pgm", read_face(13, 0));

    let mut actual = Names::new();
    let eval = "eval --gallery visible --probes nir --distractors distractors --out report --csv";
    let calibrate = "calibrate --visible visible --nir nir --out calibration.json";
    for (section, arguments, file_name) in
        [("eval", eval, "report/report.json"), ("calibrate", calibrate, "calibration.json")]
    {
        let key_paths = collect_key_paths(&installation.run_json(arguments, 0));
        actual.insert(section.into(), key_paths);
        let key_paths = collect_key_paths(&installation.read_json(file_name));
        actual.insert(file_name.into(), key_paths);
    }
    for name in ["scores", "cmc", "roc", "distractors"] {
        let file_name = format!("report/{name}.csv");
        let mut reader = csv::Reader::from_path(installation.get_path(&file_name)).unwrap();
        let columns = reader.headers().unwrap().iter().map(String::from);
        actual.insert(file_name, columns.collect());
    }
    assert_released_names_exist("evaluation-json.txt", &actual);
}

#[test]
#[cfg(feature = "train")]
#[ignore = "needs a long wait"]
fn trainer_reports_keep_their_json_keys() {
    let installation = install_labeled_faces(20, 4);
    let mut actual = Names::new();
    for (name, flags) in [("adapt", "--steps 1 --batch 4 --force"), ("ensemble", "--subspaces 12")]
    {
        let arguments = format!("{name} --visible visible --nir nir --out {name} {flags}");
        let executable = env!("CARGO_BIN_EXE_nirmatch-train");
        run_command(&mut installation.create_command(executable, &arguments), 0);
        for file_name in ["report.json", "bundle.json"] {
            let path = format!("{name}/{file_name}");
            let key_paths = collect_key_paths(&installation.read_json(&path));
            actual.insert(path, key_paths);
        }
    }
    let path = "ensemble/ensemble.json";
    actual.insert(path.into(), collect_key_paths(&installation.read_json(path)));
    assert_released_names_exist("trainer-json.txt", &actual);
}

/// `watch` prints the same document that it posts to a webhook.
#[test]
#[ignore = "needs ffmpeg"]
fn watch_event_keeps_its_json_keys() {
    let installation = Installation::new();
    installation.write_file("ada.pgm", read_face(0, 0));
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.args("-loglevel error -loop 1 -i ada.pgm -t 1 -c:v ffv1 video.mkv".split(' '));
    run_command(ffmpeg.current_dir(installation.get_path("")), 0);
    let _server = installation.start_server();
    installation.run("enroll --id ada ada.pgm", 0);

    let stdout = installation.run("watch video.mkv --name front --json", 0);
    let event: Value = serde_json::from_str(stdout.lines().next().unwrap()).unwrap();
    let expected = json!({
        "camera": "front", "decision": "match", "subject_id": "ada", "reason": null,
    });
    assert_json_includes(&event, &expected, "event");
    assert!(event["id"].is_string(), "{event}");
    assert!(event["time"].is_string(), "{event}");
    assert!(event["offset_seconds"].is_number(), "{event}");
}

/// Writes `image_count` images of each subject, alternately into `visible/` and `nir/`.
fn install_labeled_faces(subject_count: usize, image_count: usize) -> Installation {
    let installation = Installation::new();
    for subject_index in 0..subject_count {
        for image_index in 0..image_count {
            let directory = ["visible", "nir"][image_index % 2];
            let name = format!("{directory}/s{subject_index}/{image_index}.pgm");
            installation.write_file(name, read_face(subject_index, image_index));
        }
    }
    installation
}
