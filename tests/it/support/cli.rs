//! Runs the client commands as subprocesses.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

use super::requests::{build_blank_image, load_face};
use super::server::build_nirmatch_command;

/// A temporary working directory, and the data directory that commands use.
pub struct CliRunner {
    pub working_directory: TempDir,
    pub data_dir: PathBuf,
}

impl CliRunner {
    /// Creates a working directory with `ada.pgm`, `bo.pgm`, `cy.pgm` and the faceless `wall.pgm`.
    pub fn new(data_dir: PathBuf) -> Self {
        let directory = TempDir::new().unwrap();
        let cli = Self { working_directory: directory, data_dir };
        for (subject_number, name) in (1..).zip(["ada.pgm", "bo.pgm", "cy.pgm"]) {
            cli.write_file(name, load_face(subject_number, 0).data);
        }
        cli.write_file("wall.pgm", build_blank_image().data);
        cli
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.working_directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// `arguments` is split at spaces.
    pub fn build_command(&self, arguments: &str) -> Command {
        let mut command = build_nirmatch_command();
        command.args(arguments.split(' ')).current_dir(&self.working_directory);
        command.env("NIRMATCH_DATA_DIR", &self.data_dir);
        command
    }

    #[track_caller]
    pub fn run(&self, arguments: &str, expected_exit_code: i32) -> String {
        run_and_assert_exit_code(&mut self.build_command(arguments), expected_exit_code)
    }

    #[track_caller]
    pub fn run_json(&self, arguments: &str, expected_exit_code: i32) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"), expected_exit_code)).unwrap()
    }
}

/// Asserts the exit code. Returns standard error for code 2 (error), and standard output otherwise.
#[track_caller]
pub fn run_and_assert_exit_code(command: &mut Command, expected_exit_code: i32) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(status.code(), Some(expected_exit_code), "{command:?}\n{stdout}{stderr}");
    if expected_exit_code == 2 { stderr } else { stdout }
}

#[track_caller]
pub fn assert_contains_all(text: String, substrings: &[&str]) {
    for substring in substrings {
        assert!(text.contains(substring), "no {substring:?} in:\n{text}");
    }
}
