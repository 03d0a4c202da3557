//! The override of enrollment's check that a photo shows the subject.

use super::*;
use crate::support::cli::{CliRunner, assert_contains_all};

#[tokio::test]
async fn skipping_identity_check_is_explicit_and_audited() {
    let server = Server::start().await;
    let cli = CliRunner::new(server.data_dir());
    cli.run("enroll --id ada ada.pgm", 0);
    assert_contains_all(cli.run("enroll --id ada bo.pgm", 1), &["does not match"]);
    assert_contains_all(cli.run("enroll --skip-identity-check .", 2), &["--id"]);
    // The quality checks still apply.
    cli.run("enroll --id ada --skip-identity-check wall.pgm", 1);
    cli.run("enroll --id ada --skip-identity-check bo.pgm", 0);

    assert_eq!(get_subject(&mut server.client(), "ada").await.unwrap().photos.len(), 2);
    let entries = list_audit_entries(&mut server.client()).await;
    let overrides = entries.iter().filter(|entry| entry.detail == "identity check skipped");
    assert_eq!(overrides.map(|entry| &entry.subject_id).collect::<Vec<_>>(), ["ada"]);
}
