//! The commands for keys, terms, retention, exports and the audit log.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::*;
use crate::support::cli::{CliRunner, assert_contains_all, run_and_assert_exit_code};
use crate::support::server::wait_until;

#[tokio::test]
async fn match_key_lifecycle_through_cli() {
    let server = Server::start().await;
    let cli = CliRunner::new(server.data_dir());
    cli.run("enroll --id ada ada.pgm --group lab", 0);
    cli.run("enroll --id bo bo.pgm", 0);
    let create_arguments = "keys create lab-door --role match --group lab --verify-only -c default";
    let secret = cli.run(create_arguments, 0);
    assert_eq!(secret.lines().count(), 1);
    cli.write_file("door.key", secret);

    let verify_output = cli.run("verify ada ada.pgm --key-file door.key", 0);
    assert!(!verify_output.contains("score"), "{verify_output}");
    cli.run("verify bo bo.pgm --key-file door.key", 1);
    let empty_key_command = &mut cli.build_command("verify bo bo.pgm");
    assert_contains_all(
        run_and_assert_exit_code(empty_key_command.env("NIRMATCH_KEY", ""), 2),
        &["key"],
    );
    cli.run("verify bo bo.pgm --group lab", 1);
    assert_contains_all(cli.run("identify ada.pgm --key-file door.key", 2), &["may not identify"]);
    assert_contains_all(cli.run("info --key-file door.key", 0), &["lab-door (match)"]);
    assert_contains_all(cli.run("keys", 0), &["lab-door", "verify only", "6000/min"]);
    cli.run("keys create typo --role match --group=", 2);

    assert_contains_all(cli.run("audit --key-id lab-door", 0), &["denied"]);
    assert_contains_all(cli.run("audit --key-id lab-dor", 2), &["no key"]);
    let same_name_key = cli.run_json("keys create lab-door --role enrol --rate 0", 0);
    assert_contains_all(cli.run("keys revoke lab-door", 2), &["several keys"]);
    cli.run(&format!("keys revoke {}", same_name_key["key"]["key_id"].as_str().unwrap()), 0);
    let key_id = cli.run_json("keys revoke lab-door", 0)["key"]["key_id"].clone();
    assert_contains_all(cli.run("verify ada ada.pgm --key-file door.key", 2), &["revoked"]);

    let count_audit_entries = |flags: &str| {
        cli.run_json(&format!("audit {flags}"), 0)["entries"].as_array().unwrap().len()
    };
    assert_eq!(count_audit_entries(&format!("--key-id {}", key_id.as_str().unwrap())), 3);
    assert_eq!(count_audit_entries("--subject bo --since 1h"), 3);
    assert_eq!(count_audit_entries("--limit 2"), 2);
    assert_eq!(count_audit_entries("--since 2999-01-01"), 0);
    assert_contains_all(cli.run("audit", 0), &["lab-door", "revoke key", "denied", "no match: "]);
}

#[tokio::test]
async fn export_reflects_terms_set_through_cli() {
    let server = Server::start().await;
    let cli = CliRunner::new(server.data_dir());
    cli.run("enroll --id ada ada.pgm --group lab --consent form-7 --expires 2999-06-30", 0);
    assert_contains_all(
        cli.run("subjects show ada", 0),
        &["form-7", "lab", "2999-06-30T00:00:00Z"],
    );
    let edited = cli.run_json("subjects set ada --group desk --leave lab --expires never", 0);
    assert_eq!(edited["subject"]["groups"], json!(["desk"]));
    assert_eq!(edited["subject"]["expire_time"], Value::Null);
    cli.run("subjects set ada", 2);
    assert_contains_all(cli.run("subjects set ada --expires 2001-01-01", 2), &["has passed"]);
    assert_contains_all(cli.run("subjects list --group desk --search AD", 0), &["ada"]);
    assert_contains_all(cli.run("subjects suspend ada", 0), &["suspended"]);
    cli.run("identify ada.pgm", 1);
    cli.run("subjects resume ada", 0);
    cli.run("identify ada.pgm", 0);

    assert_eq!(cli.run_json("subjects export ada", 0)["subject"]["consent"], "form-7");
    cli.run("subjects export ada --out ada", 0);
    cli.run("identify ada/photo-1.jpg", 0);
    let file_metadata =
        fs::metadata(cli.working_directory.path().join("ada/subject.json")).unwrap();
    assert_eq!(file_metadata.permissions().mode() & 0o777, 0o600);
    assert_contains_all(cli.run("subjects export ada --out ada", 2), &["new directory"]);
}

#[tokio::test]
async fn retention_that_erases_immediately_requires_force() {
    let server = start_server_with_two_subjects().await;
    let cli = CliRunner::new(server.data_dir());
    assert_contains_all(cli.run("collections create guests --retention 90d", 0), &["90d"]);
    assert_contains_all(cli.run("collections set guests --retention never", 0), &["never"]);
    assert_contains_all(cli.run("collections set default --retention 6m", 2), &["such as 90d"]);

    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    assert_contains_all(
        cli.run("collections set default --retention 1s", 2),
        &["2 subjects", "--force"],
    );
    get_subject(&mut server.client(), "ada").await.unwrap();
    cli.run("collections set default --retention 1s --force", 0);
    wait_until("the erasure", async || get_subject(&mut server.client(), "ada").await.err()).await;
}
