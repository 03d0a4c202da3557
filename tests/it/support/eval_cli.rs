//! Runs the commands that load the models in-process (`eval`, `calibrate`) on lists of ORL faces.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

use super::{fixtures, server};

/// The ORL subjects with all ten photos intact.
pub const COMPLETE_SUBJECTS: [&str; 12] =
    ["s10", "s11", "s12", "s16", "s18", "s22", "s26", "s27", "s34", "s35", "s40", "s5"];

/// Returns the path of an ORL photo. `photo_number` is 1-based.
pub fn get_orl_path(subject: &str, photo_number: usize) -> PathBuf {
    fixtures::faces_dir().join(format!("{subject}/{photo_number}.pgm"))
}

/// Writes an image list with the given photos of each of `subjects`, one path per line.
pub fn write_image_list(path: impl AsRef<Path>, subjects: &[&str], photo_numbers: Range<usize>) {
    let paths = subjects.iter().flat_map(|subject| {
        photo_numbers.clone().map(|photo_number| get_orl_path(subject, photo_number))
    });
    let lines: String = paths.map(|path| format!("{}\n", path.display())).collect();
    fs::write(path, lines).unwrap();
}

/// Copies an ORL photo to `destination`, creating its parent directories.
pub fn copy_face(subject: &str, photo_number: usize, destination: impl AsRef<Path>) {
    fs::create_dir_all(destination.as_ref().parent().unwrap()).unwrap();
    fs::copy(get_orl_path(subject, photo_number), destination).unwrap();
}

/// Runs `nirmatch` in `directory` with the whitespace-separated `arguments`.
pub fn run_cli(directory: &Path, arguments: &str) -> Output {
    configure_command(directory, server::build_nirmatch_command(), arguments).output().unwrap()
}

/// Configures `command` to run in `directory` with `arguments` and the test models.
pub fn configure_command(directory: &Path, mut command: Command, arguments: &str) -> Command {
    let provisioner = fixtures::build_provisioner();
    command
        .current_dir(directory)
        .args(arguments.split_whitespace())
        .env("NIRMATCH_CACHE_DIR", provisioner.cache_dir)
        .env("NIRMATCH_MODELS", fixtures::models_dir())
        .env("NIRMATCH_DEVICE", "cpu");
    command
}

/// Asserts that the command succeeds, and returns its standard output.
pub fn run_and_get_stdout(directory: &Path, arguments: &str) -> String {
    let output = run_cli(directory, arguments);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{arguments}: {stderr}");
    String::from_utf8(output.stdout).unwrap()
}

/// Asserts that the command succeeds with `--json`, and parses its standard output.
pub fn run_and_parse_json(directory: &Path, arguments: &str) -> Value {
    serde_json::from_str(&run_and_get_stdout(directory, &format!("{arguments} --json"))).unwrap()
}

/// Asserts that the command exits with code 2 and prints `expected_message` to standard error.
pub fn assert_command_fails(directory: &Path, arguments: &str, expected_message: &str) {
    let output = run_cli(directory, arguments);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{arguments}: {stderr}");
    assert!(stderr.contains(expected_message), "{arguments}: {stderr}");
}
