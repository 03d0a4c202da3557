//! Wall clock skew, simulated with libfaketime.

use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use crate::support::cli::{CliRunner, assert_contains_all};
use crate::support::postgres::Postgres;
use crate::support::server::{Server, ServerBuilder, wait_until};

/// Longer than the interval at which the server erases expired subjects.
const ERASURE_DELAY: Duration = Duration::from_millis(2500);

/// Shifts the server's wall clock by `offset`, such as `+400d`.
fn shift_clock(builder: ServerBuilder, offset: &str) -> ServerBuilder {
    let library =
        format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(Path::new(&library).exists(), "this test needs {library}");
    builder
        .env("LD_PRELOAD", library)
        .env("FAKETIME", offset)
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
}

/// A server that is restarted with different clocks on one gallery.
struct ClockFixture {
    directory: TempDir,
    server: Option<Server>,
}

impl ClockFixture {
    /// `ada` is enrolled under a retention of 365 days, with the clock shifted by `offset`.
    async fn create(offset: &str) -> Self {
        let mut fixture = Self { directory: TempDir::new().unwrap(), server: None };
        let cli = fixture.restart(offset).await;
        cli.run("collections set default --retention 365d", 0);
        cli.run("enroll --id ada ada.pgm", 0);
        fixture
    }

    /// Returns once a server that erases by the wall clock would have done so.
    async fn restart(&mut self, offset: &str) -> CliRunner {
        if let Some(mut server) = self.server.take() {
            server.stop().await;
        }
        let builder = shift_clock(Server::builder(), offset);
        self.server = Some(builder.env("NIRMATCH_DATA_DIR", self.directory.path()).spawn());
        let cli = CliRunner::new(self.directory.path().to_owned());
        wait_until("the server to be ready", async || {
            cli.build_command("health").output().unwrap().status.success().then_some(())
        })
        .await;
        tokio::time::sleep(ERASURE_DELAY).await;
        cli
    }
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn forward_jump_erases_only_after_confirmation() {
    let mut fixture = ClockFixture::create("+0d").await;
    let cli = fixture.restart("+400d").await;
    cli.run("identify ada.pgm", 1);
    assert_contains_all(cli.run("info", 0), &["clock skew"]);
    assert_contains_all(
        cli.run("collections set default --retention never", 2),
        &["confirm-clock"],
    );

    let cli = fixture.restart("+0d").await;
    cli.run("identify ada.pgm", 0);
    assert_contains_all(cli.run("audit", 0), &["enrol"]);

    let cli = fixture.restart("+400d").await;
    cli.run("confirm-clock", 0);
    wait_until("the erasure", async || {
        (cli.run_json("subjects", 0)["subjects"] == serde_json::json!([])).then_some(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs libfaketime"]
async fn enrollment_with_slow_clock_is_not_lost() {
    let mut fixture = ClockFixture::create("+0d").await;
    fixture.restart("-400d").await.run("enroll --id bo bo.pgm", 0);
    fixture.restart("+0d").await.run("identify bo.pgm", 0);

    // A gallery that was created with the clock behind has no earlier time to compare with.
    let mut fixture = ClockFixture::create("-400d").await;
    let cli = fixture.restart("+0d").await;
    cli.run("identify ada.pgm", 1);
    cli.run("collections set default --retention never --force", 0);
    cli.run("identify ada.pgm", 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and libfaketime"]
async fn replicas_use_database_clock() {
    let postgres = Postgres::new().await;
    let accurate = postgres.replica_builder().start().await;
    let cli = CliRunner::new(accurate.data_dir());
    cli.run("collections set default --retention 365d", 0);
    cli.run("enroll --id ada ada.pgm", 0);

    let shifted = shift_clock(postgres.replica_builder(), "+400d").start().await;
    tokio::time::sleep(ERASURE_DELAY).await;
    CliRunner::new(shifted.data_dir()).run("identify ada.pgm", 0);
}
