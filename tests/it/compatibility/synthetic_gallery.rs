//! The committed galleries, whose crops are patterns and whose templates are random vectors.

use std::collections::BTreeSet;

use super::harness::installation::Installation;
use super::harness::json::assert_json_includes;
use super::harness::resources::{get_fixture_path, read_face};
use super::stores::{Gallery, Source, assert_output_is_unchanged, check_store};

#[test]
fn plain_data_directory_opens() {
    check_archive(Gallery::Plain, Source::DataDirectory);
}

#[test]
fn encrypted_data_directory_opens() {
    check_archive(Gallery::Encrypted, Source::DataDirectory);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_dump_opens() {
    check_archive(Gallery::Encrypted, Source::PostgresDump);
}

#[test]
fn plain_backup_restores_into_sqlite() {
    check_archive(Gallery::Plain, Source::BackupIntoSqlite);
}

#[test]
fn encrypted_backup_restores_into_sqlite() {
    check_archive(Gallery::Encrypted, Source::BackupIntoSqlite);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn plain_backup_restores_into_postgres() {
    check_archive(Gallery::Plain, Source::BackupIntoPostgres);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn encrypted_backup_restores_into_postgres() {
    check_archive(Gallery::Encrypted, Source::BackupIntoPostgres);
}

fn check_archive(gallery: Gallery, source: Source) {
    let archive_path = get_fixture_path("galleries.tar.gz");
    check_store(&archive_path, gallery, source, check_content);
}

fn check_content(installation: &Installation, gallery: Gallery) {
    for (arguments, listing) in [
        ("subjects --collection guests", "guests"),
        ("collections", "collections"),
        ("keys", "keys"),
    ] {
        assert_output_is_unchanged(installation, gallery, arguments, listing);
    }
    let name = gallery.name();

    // Crops, landmarks, templates of both spaces and attachments, bit for bit.
    let released_export = installation.read_json(&format!("{name}-export.json"));
    let export = installation.run_json("subjects export ada", 0);
    assert_json_includes(&export["photos"], &released_export["photos"], "photos");

    // No face matches a random template, but the candidates show which subjects are searched.
    installation.write_file("probe.pgm", read_face(1, 0));
    let result = installation.run_json("identify probe.pgm --top-k 10", 1);
    let candidates = result["candidates"].as_array().unwrap().iter();
    let candidate_ids = candidates.map(|candidate| candidate["subject_id"].as_str().unwrap());
    let expected_ids = BTreeSet::from(["ada", "bo", "Zoe\u{301}"]);
    assert_eq!(candidate_ids.collect::<BTreeSet<_>>(), expected_ids);

    let identify = format!("identify probe.pgm --key-file {name}-door.key");
    let result = installation.run_json(&identify, 1);
    assert_eq!(result["decision"], "DECISION_NO_MATCH");
    installation.run(&format!("{identify} --collection guests"), 2);
    installation.run(&format!("info --key-file {name}-revoked.key"), 2);
}
