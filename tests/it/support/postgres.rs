//! A per-test PostgreSQL server that listens on a Unix socket in a temporary directory.

use std::fs::{self, File, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;

use super::server::{Server, ServerBuilder, wait_until};

pub const PASSWORD: &str = "correct-horse-battery";

/// The user and group id of `nobody`. PostgreSQL does not run as root.
const NOBODY_ID: u32 = 65534;

/// Without TCP, the port only determines the socket's file name.
const DEFAULT_PORT: u16 = 5432;

/// A PostgreSQL process. Dropping it stops the process and removes its files.
pub struct Postgres {
    directory: TempDir,
    process: Option<Child>,
    port: Option<u16>,
    is_tls_enabled: bool,
}

impl Postgres {
    /// Creates an empty database and waits until it accepts connections.
    pub async fn new() -> Self {
        let directory = TempDir::new().unwrap();
        if fs::metadata(&directory).unwrap().uid() == 0 {
            chown(&directory, Some(NOBODY_ID), Some(NOBODY_ID)).unwrap();
        }
        fs::write(directory.path().join("password"), PASSWORD).unwrap();
        let mut postgres = Self { directory, process: None, port: None, is_tls_enabled: false };
        let mut initdb = postgres.build_command("initdb");
        initdb.args(["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=password"]);
        let status = initdb.args(["--username=tester", "--pwfile=password", "data"]).status();
        assert!(status.unwrap().success(), "{}", postgres.read_log());
        postgres.start().await;
        postgres
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Returns the path of the gallery's encryption key file, creating it on first use.
    pub fn ensure_key_file(&self) -> PathBuf {
        let file = self.directory().join("gallery.key");
        if !file.exists() {
            fs::write(&file, "5a".repeat(32)).unwrap();
        }
        file
    }

    /// Returns a builder for a nirmatch server that uses this database.
    pub fn replica_builder(&self) -> ServerBuilder {
        Server::builder()
            .env("NIRMATCH_DATABASE_URL", self.url())
            .env("NIRMATCH_ENCRYPTION_KEY_FILE", self.ensure_key_file())
            .env("NIRMATCH_WORKERS", "1")
            .env("NIRMATCH_LOG", "trace")
    }

    pub fn url(&self) -> String {
        self.url_for_socket_directory(self.directory())
    }

    /// Returns the database URL for a socket in `directory`.
    pub fn url_for_socket_directory(&self, directory: &Path) -> String {
        self.url_for_host(&directory.to_str().unwrap().replace('/', "%2F"))
    }

    pub fn url_for_host(&self, host: &str) -> String {
        let port = self.port();
        format!("postgres://tester:{PASSWORD}@{host}:{port}/postgres")
    }

    /// Returns the socket path that a client derives from `directory`.
    pub fn get_socket_path(&self, directory: &Path) -> PathBuf {
        directory.join(format!(".s.PGSQL.{}", self.port()))
    }

    fn port(&self) -> u16 {
        self.port.unwrap_or(DEFAULT_PORT)
    }

    /// Restarts PostgreSQL to also listen on a free port of 127.0.0.1. `identity`, a PEM
    /// certificate and its key, enables TLS.
    pub async fn listen_on_tcp(&mut self, identity: Option<[String; 2]>) {
        self.crash();
        self.is_tls_enabled = identity.is_some();
        let files = ["data/server.crt", "data/server.key"].map(|name| self.directory().join(name));
        let owner = fs::metadata(self.directory()).unwrap().uid();
        for (file, pem) in files.iter().zip(identity.into_iter().flatten()) {
            fs::write(file, pem).unwrap();
            fs::set_permissions(file, Permissions::from_mode(0o600)).unwrap();
            chown(file, Some(owner), None).unwrap();
        }
        // PostgreSQL does not accept port 0. It exits if another process binds this port first.
        let free_address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
        self.port = Some(free_address.unwrap().port());
        self.start().await;
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url()).await.unwrap()
    }

    pub async fn execute_sql(&self, sql: &str) {
        let script = sqlx::raw_sql(AssertSqlSafe(sql.to_owned()));
        script.execute(&mut self.connect().await).await.unwrap();
    }

    pub async fn start(&mut self) {
        let mut command = self.build_command("postgres");
        command.args(["-D", "data", "-h", self.port.map_or("", |_| "127.0.0.1")]);
        command.args([format!("--port={}", self.port()), format!("--ssl={}", self.is_tls_enabled)]);
        // PostgreSQL does not exit while an unauthenticated client is idle, as is any client on the
        // thread that blocks in `crash`.
        command.arg("--authentication_timeout=5s");
        // Without fsync, writes survive a process crash but not a machine crash.
        command.args(["--fsync=off", "-k"]);
        self.process = Some(command.arg(self.directory.path()).spawn().unwrap());
        wait_until("PostgreSQL to start", async || {
            let exit_status = self.process.as_mut().unwrap().try_wait().unwrap();
            assert_eq!(exit_status, None, "{}", self.read_log());
            PgConnection::connect(&self.url()).await.ok()
        })
        .await;
    }

    /// Takes the base backup that [`Self::switch_to_standby`] starts from.
    pub fn create_standby(&self) {
        let mut command = self.build_command("pg_basebackup");
        command.args([
            "--no-sync",
            "--checkpoint=fast",
            "--pgdata=standby",
            "--dbname",
            &self.url(),
        ]);
        assert!(command.status().unwrap().success(), "{}", self.read_log());
        File::create(self.directory().join("standby/standby.signal")).unwrap();
    }

    /// Replaces the server at this address with the standby, which has received no later write.
    pub async fn switch_to_standby(&mut self) {
        self.crash();
        fs::remove_dir_all(self.directory().join("data")).unwrap();
        fs::rename(self.directory().join("standby"), self.directory().join("data")).unwrap();
        self.start().await;
    }

    /// Stops PostgreSQL immediately, so that the next start must replay the write-ahead log.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            if process.try_wait().unwrap().is_none() {
                // SAFETY: the call takes no pointer, and the pid is this child's as it is unreaped.
                unsafe { libc::kill(process.id() as libc::pid_t, libc::SIGQUIT) };
            }
            process.wait().unwrap();
        }
    }

    fn read_log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap()
    }

    /// Debian installs the server's programs outside `PATH`, in one directory per version.
    fn build_command(&self, name: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
        let candidates = versions.map(|version| version.unwrap().path().join("bin").join(name));
        let candidates = candidates.filter(|program| program.exists()).max();
        let mut command = Command::new(candidates.unwrap_or(name.into()));
        let log = self.directory.path().join("log");
        let log = File::options().append(true).create(true).open(log).unwrap();
        command.current_dir(&self.directory);
        command.stdout(log.try_clone().unwrap()).stderr(log);
        if fs::metadata(&self.directory).unwrap().uid() == NOBODY_ID {
            command.uid(NOBODY_ID).gid(NOBODY_ID);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
