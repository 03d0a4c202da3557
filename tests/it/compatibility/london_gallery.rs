//! The galleries of London photos in `../shared/compat`, which give real match decisions.
//!
//! The archive's subjects `guest` and `ada` expire in December 2076 and January 2077.

use std::fs;

use serde_json::json;

use super::RELEASED_SPACE_ID;
use super::harness::installation::Installation;
use super::harness::json::assert_json_includes;
use super::harness::resources::get_repository_path;
use super::stores::{Gallery, Source, check_store};

#[test]
#[ignore = "needs ../shared"]
fn plain_data_directory_opens() {
    check_archive(Gallery::Plain, Source::DataDirectory);
}

#[test]
#[ignore = "needs ../shared"]
fn encrypted_data_directory_opens() {
    check_archive(Gallery::Encrypted, Source::DataDirectory);
}

#[test]
#[ignore = "needs ../shared and PostgreSQL"]
fn postgres_dump_opens() {
    check_archive(Gallery::Encrypted, Source::PostgresDump);
}

#[test]
#[ignore = "needs ../shared"]
fn plain_backup_restores_into_sqlite() {
    check_archive(Gallery::Plain, Source::BackupIntoSqlite);
}

#[test]
#[ignore = "needs ../shared"]
fn encrypted_backup_restores_into_sqlite() {
    check_archive(Gallery::Encrypted, Source::BackupIntoSqlite);
}

#[test]
#[ignore = "needs ../shared and PostgreSQL"]
fn plain_backup_restores_into_postgres() {
    check_archive(Gallery::Plain, Source::BackupIntoPostgres);
}

#[test]
#[ignore = "needs ../shared and PostgreSQL"]
fn encrypted_backup_restores_into_postgres() {
    check_archive(Gallery::Encrypted, Source::BackupIntoPostgres);
}

fn check_archive(gallery: Gallery, source: Source) {
    let archive_path = get_repository_path("../shared/compat/b0ba589.tar.gz");
    check_store(&archive_path, gallery, source, |installation, gallery| {
        check_collections(installation);
        check_templates(installation);
        copy_probes(installation);
        check_decisions(installation);
        check_match_key(installation, gallery);
    });
}

fn check_collections(installation: &Installation) {
    let expected = json!([
        {
            "name": "default", "subject_count": "4", "photo_count": "5",
            "verify_risk": 0.0001, "identify_risk": 0.01,
        },
        {
            "name": "guests", "subject_count": "1", "photo_count": "1",
            "verify_risk": 0.0001, "identify_risk": 0.001, "retention": "1576800000s",
        },
    ]);
    let listing = installation.run_json("collections", 0);
    assert_json_includes(&listing["collections"], &expected, "collections");
}

fn check_templates(installation: &Installation) {
    let photo = json!({ "templates": [{ "space": RELEASED_SPACE_ID }] });
    let export = installation.run_json("subjects export bo", 0);
    assert_json_includes(&export["photos"], &json!([photo, photo]), "photos");
}

/// Copies the smiling photos of London 001 to 007 to `1.jpg` to `7.jpg`.
fn copy_probes(installation: &Installation) {
    for index in 1..=7 {
        let path = format!("../shared/data/london/smiling/{index:03}/smiling.jpg");
        let photo = fs::read(get_repository_path(&path)).unwrap();
        installation.write_file(format!("{index}.jpg"), photo);
    }
}

fn check_decisions(installation: &Installation) {
    for (probe, expected_subject_id) in [
        ("1.jpg", Some("ada")),
        ("2.jpg", Some("bo")),
        // Suspended.
        ("3.jpg", None),
        // Erased.
        ("4.jpg", None),
        ("5.jpg", Some("Zoe\u{301}")),
        ("6.jpg --collection guests", Some("guest")),
        ("6.jpg", None),
        // Never enrolled.
        ("7.jpg", None),
    ] {
        assert_identified_as(installation, probe, expected_subject_id);
    }
    installation.run("verify Zoe\u{301} 5.jpg", 0);
    installation.run("verify ada 2.jpg", 1);
    let result = installation.run_json("verify suspended 3.jpg", 1);
    assert_eq!(result["reason"], "REASON_NOT_ALLOWED");
    installation.run("subjects show erased", 2);
}

fn check_match_key(installation: &Installation, gallery: Gallery) {
    let expected = json!([{
        "name": "lab-door", "role": "ROLE_MATCH", "collections": ["default"], "group": "lab",
        "verify_only": false, "rate_per_minute": 6000,
    }]);
    assert_json_includes(&installation.run_json("keys", 0)["keys"], &expected, "keys");

    let key = format!("--key-file {}-door.key", gallery.name());
    assert_identified_as(installation, &format!("1.jpg {key}"), Some("ada"));
    // `bo` is not in the key's group.
    assert_identified_as(installation, &format!("2.jpg {key}"), None);
    installation.run(&format!("identify 6.jpg --collection guests {key}"), 2);
    installation.run(&format!("subjects {key}"), 2);
}

#[track_caller]
fn assert_identified_as(installation: &Installation, arguments: &str, subject_id: Option<&str>) {
    let (exit_code, decision) = match subject_id {
        Some(_) => (0, "DECISION_MATCH"),
        None => (1, "DECISION_NO_MATCH"),
    };
    let result = installation.run_json(&format!("identify {arguments}"), exit_code);
    assert_eq!(result["decision"], decision, "{arguments}");
    assert_eq!(result["match"]["subject_id"].as_str(), subject_id);
}
