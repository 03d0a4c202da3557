//! The files that a client command leaves on disk when it is killed.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command};

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, copy};
use tokio::net::{TcpListener, TcpStream};

use crate::support::cli::{CliRunner, run_and_assert_exit_code};
use crate::support::requests::{enroll_subject, load_face};
use crate::support::server::{
    Server, build_nirmatch_command, command_with_clean_env, limit_resource,
};

/// More than the protocol's preamble, and less than the backup of one subject.
const FORWARDED_BYTES: u64 = 2000;

async fn start_server_with_subject() -> Server {
    let server = Server::start().await;
    enroll_subject(&mut server.client(), "ada", [load_face(1, 0)]).await;
    server
}

fn list_directory(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Starts `backup` through a proxy that stalls in the middle of the response. Returns the process,
/// and the proxy's connections to it and to the server.
async fn start_stalled_backup(
    server: &Server,
    mut command: Command,
    directory: &Path,
) -> (Child, [TcpStream; 2]) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    command.args(["backup", "monday", "--force", "--server", &address]);
    let child = command
        .env("NIRMATCH_KEY", server.read_admin_key())
        .current_dir(directory)
        .spawn()
        .unwrap();
    let mut downstream = listener.accept().await.unwrap().0;
    let mut upstream = TcpStream::connect(server.read_address()).await.unwrap();
    let (mut from_client, mut to_client) = downstream.split();
    let (from_server, mut to_server) = upstream.split();
    let mut from_server = from_server.take(FORWARDED_BYTES);
    tokio::select! {
        result = copy(&mut from_client, &mut to_server) => panic!("the client disconnected: {result:?}"),
        result = copy(&mut from_server, &mut to_client) => assert_eq!(result.unwrap(), FORWARDED_BYTES),
    }
    (child, [downstream, upstream])
}

#[tokio::test]
async fn killed_backup_leaves_only_previous_file() {
    let server = start_server_with_subject().await;
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("monday");
    fs::write(&path, "previous").unwrap();
    for signal in [libc::SIGHUP, libc::SIGKILL] {
        let mut command = build_nirmatch_command();
        // SAFETY: `signal` is async-signal-safe. Under `nohup` the child would inherit SIG_IGN.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        let (mut child, _sockets) = start_stalled_backup(&server, command, directory.path()).await;
        // SAFETY: the call takes no pointer, and the pid is this child's as it is unreaped.
        assert_eq!(unsafe { libc::kill(child.id() as libc::pid_t, signal) }, 0);
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(list_directory(directory.path()), ["monday"]);
        assert_eq!(fs::read_to_string(&path).unwrap(), "previous");
    }
}

#[tokio::test]
async fn killed_export_leaves_no_file() {
    let server = start_server_with_subject().await;
    let cli = CliRunner::new(server.data_dir());
    let mut command = cli.build_command("subjects export ada --out export");
    // The kernel kills the process at the write that exceeds this size.
    limit_resource(&mut command, libc::RLIMIT_FSIZE, 100);
    assert_eq!(command.output().unwrap().status.signal(), Some(libc::SIGXFSZ));
    assert_eq!(list_directory(&cli.working_directory.path().join("export")), [""; 0]);
}

#[tokio::test]
#[ignore = "needs root"]
async fn non_dumpable_unprivileged_backup_links_output_file() {
    const NOBODY: u32 = 65534;
    let server = start_server_with_subject().await;
    let directory = TempDir::new().unwrap();
    fs::set_permissions(&directory, Permissions::from_mode(0o777)).unwrap();
    // The build directory may be private. A copy by this process could fail to execute with ETXTBSY.
    let program = directory.path().join("nirmatch");
    run_and_assert_exit_code(
        Command::new("install").arg(env!("CARGO_BIN_EXE_nirmatch")).arg(&program),
        0,
    );
    let build_command = || {
        let mut command = command_with_clean_env(program.to_str().unwrap());
        command
            .uid(NOBODY)
            .gid(NOBODY)
            .current_dir(&directory)
            .env("NIRMATCH_KEY", server.read_admin_key());
        command
    };

    let (mut child, _sockets) =
        start_stalled_backup(&server, build_command(), directory.path()).await;
    // The files in /proc of a process that is not dumpable belong to root.
    let owner = fs::metadata(format!("/proc/{}/status", child.id())).unwrap().uid();
    let mut entries = list_directory(directory.path());
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!((owner, entries.len()), (0, 1));

    // The second run replaces the file of the first.
    for _ in 0..2 {
        run_and_assert_exit_code(
            build_command().args([
                "backup",
                "monday",
                "--force",
                "--server",
                &server.read_address(),
            ]),
            0,
        );
    }
    entries = list_directory(directory.path());
    entries.sort();
    assert_eq!(entries, ["monday", "nirmatch"]);
}

#[test]
fn compose_recipe_replaces_backup_only_on_success() {
    let mut lines = include_str!("../../../../docs/deployment.md").lines();
    lines.find(|line| line.contains("To back up"));
    let block = lines.skip_while(|line| *line != "```sh").skip(1);
    let recipe = block.take_while(|line| *line != "```").collect::<Vec<_>>().join("\n");
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("monday.backup");
    fs::write(&path, "previous").unwrap();
    for (exit_code, expected) in [(2, "previous"), (0, "next")] {
        let script = format!("docker() {{ printf next; return {exit_code}; }}\n{recipe}");
        run_and_assert_exit_code(
            Command::new("sh").args(["-c", &script]).current_dir(&directory),
            exit_code,
        );
        assert_eq!(list_directory(directory.path()), ["monday.backup"]);
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
    }
}
