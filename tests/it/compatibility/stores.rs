//! Opens each store in an archive that the release wrote. Both archives have the same layout.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::RELEASED_SPACE_ID;
use super::harness::installation::{Installation, Server};
use super::harness::json::assert_json_includes;
use super::harness::resources::{Database, extract_archive, read_face};

/// One of the two galleries in an archive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gallery {
    Plain,
    Encrypted,
}

impl Gallery {
    /// The prefix of the gallery's files in the archive.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Encrypted => "encrypted",
        }
    }
}

/// How the gallery reaches the store that the server opens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    DataDirectory,
    PostgresDump,
    BackupIntoSqlite,
    BackupIntoPostgres,
}

/// Opens `gallery` from `source` and checks its subjects and audit log, and that no photo is
/// re-embedded. `check_content` makes the checks that are specific to the archive.
///
/// Everything is checked again after a write and a restart, because the first start may migrate
/// the store.
pub fn check_store(
    archive_path: &Path,
    gallery: Gallery,
    source: Source,
    check_content: fn(&Installation, Gallery),
) {
    let mut installation = Installation::from_directory(extract_archive(archive_path));
    let _database = prepare_store(&mut installation, gallery, source);
    for is_first_start in [true, false] {
        let server = installation.start_server();
        assert_no_photo_was_embedded(&server);
        if source == Source::DataDirectory {
            let released_key = installation.read_text("released-admin.key");
            assert_eq!(server.admin_key, released_key.trim());
        }
        assert_eq!(installation.run_json("info", 0)["space"], RELEASED_SPACE_ID);
        assert_output_is_unchanged(&installation, gallery, "subjects", "subjects");
        assert_audit_log_is_retained(&installation, gallery);
        check_content(&installation, gallery);
        if is_first_start {
            installation.write_file("added.pgm", read_face(0, 0));
            installation.run("enroll --id added added.pgm", 0);
            installation.run("verify added added.pgm", 0);
            installation.run("subjects delete added", 0);
        }
        server.stop();
    }
}

/// Compares the output of `nirmatch ARGUMENTS --json` with the archive's `GALLERY-LISTING.json`.
#[track_caller]
pub fn assert_output_is_unchanged(
    installation: &Installation,
    gallery: Gallery,
    arguments: &str,
    listing: &str,
) {
    let expected = installation.read_json(&format!("{}-{listing}.json", gallery.name()));
    assert_json_includes(&installation.run_json(arguments, 0), &expected, listing);
}

/// Returns the PostgreSQL server, if `source` needs one.
fn prepare_store(
    installation: &mut Installation,
    gallery: Gallery,
    source: Source,
) -> Option<Database> {
    let name = gallery.name();
    let uses_postgres = matches!(source, Source::PostgresDump | Source::BackupIntoPostgres);
    let database = uses_postgres.then(Database::start);
    if let Some(database) = &database {
        installation.set_variable("NIRMATCH_DATABASE_URL", database.url());
    }
    if uses_postgres || gallery == Gallery::Encrypted {
        installation.set_variable("NIRMATCH_ENCRYPTION_KEY_FILE", "test-encryption.key");
    }
    match source {
        Source::DataDirectory => {
            let admin_key = installation.read_text(&format!("{name}/admin.key"));
            installation.write_file("released-admin.key", admin_key);
            fs::rename(installation.get_path(name), installation.get_path("data")).unwrap();
        }
        Source::PostgresDump => {
            let dump_path = installation.get_path(format!("{name}-postgres.sql"));
            database.as_ref().unwrap().load_dump(&dump_path);
        }
        Source::BackupIntoSqlite | Source::BackupIntoPostgres => {
            installation.restore_backup(&format!("{name}.backup"));
        }
    }
    database
}

/// Re-embedding is the only worker job before the first request, and each job records its wait in
/// the `queue` stage.
fn assert_no_photo_was_embedded(server: &Server) {
    let metrics = server.send_request("GET /metrics", &[]).to_text();
    assert!(metrics.contains("\nnirmatch_ready 1\n"), "{metrics}");
    let prefix = "nirmatch_stage_seconds_count{stage=\"queue\"} ";
    let job_count = metrics.lines().find_map(|line| line.strip_prefix(prefix));
    assert_eq!(job_count.unwrap_or("0"), "0", "worker jobs during startup");
}

/// The released entries must be the oldest ones, in their order. Newer entries are permitted.
fn assert_audit_log_is_retained(installation: &Installation, gallery: Gallery) {
    let released_log = installation.read_json(&format!("{}-audit.json", gallery.name()));
    let released_entries = &released_log["entries"];
    let log = installation.run_json("audit --limit 1000", 0);
    let entries = log["entries"].as_array().unwrap();
    let added_count = (entries.len()).saturating_sub(released_entries.as_array().unwrap().len());
    let oldest_entries = Value::from(&entries[added_count..]);
    assert_json_includes(&oldest_entries, released_entries, "audit");
}
