//! Runs the real binary as a server on a free port, with a temporary data directory.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nirmatch::client::{BearerInterceptor, Client, ConnectionOptions};
use nirmatch::resources::Resource;
use tempfile::TempDir;
use tonic::transport::Channel;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::fixtures;

/// Turns a hang into a failure, so it is far longer than any expected wait.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

pub fn build_nirmatch_command() -> Command {
    command_with_clean_env(env!("CARGO_BIN_EXE_nirmatch"))
}

/// Builds a command for `program` with no `NIRMATCH_*` variables and a null standard input.
pub fn command_with_clean_env(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"NIRMATCH_") {
            command.env_remove(name);
        }
    }
    command.stdin(Stdio::null());
    command
}

/// Sets both the soft and the hard limit of `resource` for the process that `command` starts.
pub fn limit_resource(command: &mut Command, resource: Resource, value: u64) {
    let limit = libc::rlimit { rlim_cur: value, rlim_max: value };
    // SAFETY: `setrlimit` is a plain system call, which reads a live `rlimit` and keeps no pointer.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(resource, &limit) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
}

/// Polls `condition` until it returns `Some`. Panics after [`WAIT_TIMEOUT`].
pub async fn wait_until<T>(description: &str, mut condition: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = condition().await {
            return value;
        }
        assert!(
            start.elapsed() < WAIT_TIMEOUT,
            "timed out after {WAIT_TIMEOUT:?} waiting for {description}"
        );
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Extra arguments and environment for `nirmatch serve`. Either overrides the test defaults.
#[derive(Default)]
pub struct ServerBuilder {
    args: Vec<OsString>,
    environment: Vec<(OsString, OsString)>,
    rlimits: Vec<(Resource, u64)>,
}

impl ServerBuilder {
    pub fn args<S: Into<OsString>>(mut self, args: impl IntoIterator<Item = S>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.environment.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn rlimit(mut self, resource: Resource, value: u64) -> Self {
        self.rlimits.push((resource, value));
        self
    }

    /// Starts the server and waits until it is serving.
    pub async fn start(self) -> Server {
        let mut server = self.spawn();
        server.wait_until_ready().await;
        server
    }

    /// Asserts that startup fails with exit code 2, and returns the server's log.
    pub async fn expect_startup_failure(self) -> String {
        let mut server = self.spawn();
        assert_eq!(server.wait_for_exit().await.code(), Some(2));
        assert!(!server.data_dir().join("address").exists());
        server.read_log()
    }

    /// Starts the server without waiting for it.
    pub fn spawn(self) -> Server {
        // Download the runtime first, so that the download does not count against `WAIT_TIMEOUT`.
        fixtures::build_provisioner().provision_library(&mut |_| {}).unwrap();
        let directory = TempDir::new().unwrap();
        Server {
            child: self.spawn_process(directory.path()),
            builder: self,
            directory,
            channel: None,
        }
    }

    fn spawn_process(&self, directory: &Path) -> Child {
        let provisioner = fixtures::build_provisioner();
        let log = File::options().append(true).create(true).open(directory.join("log"));
        let mut command = build_nirmatch_command();
        for &(resource, value) in &self.rlimits {
            limit_resource(&mut command, resource, value);
        }
        command
            .arg("serve")
            .env("NIRMATCH_LISTEN", "127.0.0.1:0")
            .env("NIRMATCH_DATA_DIR", directory.join("data"))
            .env("NIRMATCH_CACHE_DIR", provisioner.cache_dir)
            .env("NIRMATCH_MODELS", fixtures::models_dir())
            .env("NIRMATCH_DEVICE", "cpu")
            .env("NIRMATCH_WORKERS", "2")
            .args(&self.args)
            .envs(self.environment.iter().cloned())
            .stderr(log.unwrap())
            .spawn()
            .unwrap()
    }
}

/// A server process. Dropping it kills it, removes its files, and prints its log if the test
/// failed.
pub struct Server {
    builder: ServerBuilder,
    child: Child,
    directory: TempDir,
    channel: Option<Channel>,
}

impl Server {
    /// Starts a server with the default settings and waits until it is serving.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// Returns a gRPC client that sends the admin key.
    pub fn client(&self) -> Client {
        BearerInterceptor::new(&self.read_admin_key()).unwrap().into_client(self.channel())
    }

    /// Returns a channel that sends no API key.
    pub fn channel(&self) -> Channel {
        self.channel.clone().expect("the server is listening")
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn list_data_files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.data_dir()).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    pub fn read_admin_key(&self) -> String {
        self.read_file_line("admin.key").expect("the key is written")
    }

    /// Returns the listen address as `host:port`.
    pub fn read_address(&self) -> String {
        self.read_file_line("address").expect("the server is listening")
    }

    /// Returns the server's standard error, accumulated over all restarts.
    pub fn read_log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }

    pub fn pid(&self) -> libc::pid_t {
        self.child.id().try_into().unwrap()
    }

    /// Returns the health service's status, or `None` if the check fails.
    pub async fn check_health(&self) -> Option<ServingStatus> {
        let mut health = HealthClient::new(self.channel.clone()?);
        let response = health.check(HealthCheckRequest::default()).await.ok()?;
        Some(response.get_ref().status())
    }

    /// Sends a signal such as `libc::SIGTERM`.
    pub fn send_signal(&mut self, signal: libc::c_int) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the server has exited");
        // SAFETY: the call takes no pointer, and the pid is still this child's as it is unreaped.
        assert_eq!(unsafe { libc::kill(self.pid(), signal) }, 0);
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("the server to exit", async || self.child.try_wait().unwrap()).await
    }

    /// Sends SIGTERM and asserts a successful exit.
    pub async fn stop(&mut self) {
        self.send_signal(libc::SIGTERM);
        assert!(self.wait_for_exit().await.success());
    }

    /// Sends SIGKILL, unless the server has exited.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Kills the server if it is running, and starts it again on the same data directory. The port
    /// changes, so existing clients become invalid.
    pub async fn restart(&mut self) {
        self.respawn();
        self.wait_until_ready().await;
    }

    /// Like [`Self::restart`], but does not wait for the server.
    pub fn respawn(&mut self) {
        self.kill();
        // A killed server leaves a stale address file, and another test may have bound that port.
        let _ = fs::remove_file(self.data_dir().join("address"));
        self.child = self.builder.spawn_process(self.directory.path());
    }

    /// Waits until the server is listening, which precedes readiness.
    pub async fn wait_until_listening(&mut self) {
        wait_until("the server to listen", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the server has exited");
            self.read_file_line("address")
        })
        .await;
        let target =
            ConnectionOptions { data_dir: self.data_dir(), ..ConnectionOptions::default() };
        self.channel = Some(target.open_channel().await.unwrap());
    }

    async fn wait_until_ready(&mut self) {
        self.wait_until_listening().await;
        wait_until("the server to be ready", async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the server has exited");
            (self.check_health().await? == ServingStatus::Serving).then_some(())
        })
        .await;
    }

    fn read_file_line(&self, file_name: &str) -> Option<String> {
        let text = fs::read_to_string(self.data_dir().join(file_name)).ok()?;
        Some(text.strip_suffix('\n')?.to_owned())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("Server log:\n{}", self.read_log());
        }
    }
}
