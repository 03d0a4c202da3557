//! A working directory and settings in which to run commands and a server.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde_json::Value;
use tempfile::TempDir;

use super::http::{self, Response};
use super::resources::fetch_models;

pub const NIRMATCH: &str = env!("CARGO_BIN_EXE_nirmatch");

/// Converts a hang into a failure.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Creates a command that inherits no `NIRMATCH_*` variable.
pub fn create_isolated_command(executable: &str) -> Command {
    let mut command = Command::new(executable);
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"NIRMATCH_") {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

/// Runs `command`, asserts its exit code and returns its standard output.
#[track_caller]
pub fn run_command(command: &mut Command, expected_exit_code: i32) -> String {
    let output = command.output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(expected_exit_code), "{command:?}\n{stdout}{stderr}");
    stdout
}

pub struct Installation {
    directory: TempDir,
    variables: Vec<(String, OsString)>,
}

impl Installation {
    /// Uses an empty working directory.
    pub fn new() -> Self {
        Self::from_directory(TempDir::new().unwrap())
    }

    /// The data directory is `data` in the working directory `directory`.
    pub fn from_directory(directory: TempDir) -> Self {
        let models_directory = fetch_models();
        let mut installation = Self { directory, variables: Vec::new() };
        installation
            .set_variable("NIRMATCH_CACHE_DIR", models_directory.with_file_name("cache"))
            .set_variable("NIRMATCH_MODELS", models_directory)
            .set_variable("NIRMATCH_DATA_DIR", "data")
            .set_variable("NIRMATCH_LISTEN", "127.0.0.1:0")
            .set_variable("NIRMATCH_DEVICE", "cpu")
            .set_variable("NIRMATCH_WORKERS", "1")
            // The default period would delete the fixtures' audit entries after 90 days.
            .set_variable("NIRMATCH_AUDIT_DAYS", "36500");
        installation
    }

    pub fn set_variable(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.variables.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn get_path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn read_text(&self, name: &str) -> String {
        fs::read_to_string(self.get_path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read_text(name)).unwrap()
    }

    pub fn write_file(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.get_path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// `arguments` is split at whitespace.
    pub fn create_command(&self, executable: &str, arguments: &str) -> Command {
        let mut command = create_isolated_command(executable);
        command.args(arguments.split_whitespace());
        command.current_dir(&self.directory);
        command.envs(self.variables.iter().cloned());
        command
    }

    /// Runs `nirmatch` and returns its standard output.
    #[track_caller]
    pub fn run(&self, arguments: &str, expected_exit_code: i32) -> String {
        run_command(&mut self.create_command(NIRMATCH, arguments), expected_exit_code)
    }

    /// Runs `nirmatch` with `--json` and parses its standard output.
    #[track_caller]
    pub fn run_json(&self, arguments: &str, expected_exit_code: i32) -> Value {
        let stdout = self.run(&format!("{arguments} --json"), expected_exit_code);
        serde_json::from_str(&stdout).unwrap()
    }

    /// Restores a backup into the configured store, which is empty, for immediate use.
    #[track_caller]
    pub fn restore_backup(&self, backup_name: &str) -> Value {
        self.run_json(&format!("restore {backup_name} --activate"), 0)
    }

    /// Starts `nirmatch serve` and waits until it is ready.
    pub fn start_server(&self) -> Server {
        // Downloads ONNX Runtime on first use, which must not count against `WAIT_TIMEOUT`.
        self.run("setup", 0);
        let log_path = self.get_path("server.log");
        let mut command = self.create_command(NIRMATCH, "serve");
        command.stderr(File::create(&log_path).unwrap());
        let mut server = Server {
            process: command.spawn().unwrap(),
            log_path,
            address: String::new(),
            admin_key: String::new(),
        };
        let start_time = Instant::now();
        let mut health = self.create_command(NIRMATCH, "health");
        while !health.output().unwrap().status.success() {
            assert_eq!(server.process.try_wait().unwrap(), None, "serve exited");
            assert!(
                start_time.elapsed() < WAIT_TIMEOUT,
                "the server is not ready after {WAIT_TIMEOUT:?}"
            );
            thread::sleep(Duration::from_millis(100));
        }
        server.address = self.read_text("data/address").trim().into();
        server.admin_key = self.read_text("data/admin.key").trim().into();
        server
    }
}

/// A server process that is killed on drop.
pub struct Server {
    process: Child,
    log_path: PathBuf,
    pub address: String,
    pub admin_key: String,
}

impl Server {
    /// Sends an HTTP request with the admin key. `method_and_path` is like `GET /v1/info`.
    pub fn send_request(&self, method_and_path: &str, body: &[u8]) -> Response {
        let authorization = http::format_authorization(&self.admin_key);
        http::send_request(&self.address, method_and_path, &[&authorization], body)
    }

    pub fn read_log(&self) -> String {
        fs::read_to_string(&self.log_path).unwrap()
    }

    /// Sends SIGTERM and asserts a clean exit.
    pub fn stop(mut self) {
        let process_id = self.process.id().try_into().unwrap();
        // SAFETY: `kill` takes no pointer, and `process_id` belongs to an unreaped child.
        assert_eq!(unsafe { libc::kill(process_id, libc::SIGTERM) }, 0);
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
        if thread::panicking() {
            eprintln!("Server log:\n{}", self.read_log());
        }
    }
}
