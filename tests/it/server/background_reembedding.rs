//! `nirmatch reembed` beside a running server.

use std::ffi::OsString;
use std::fs;
use std::process::{Command, Stdio};

use nirmatch::model::download::YUNET_FILE;
use nirmatch::types::template::Metric;
use serde_json::Value;
use tempfile::TempDir;

use super::reembedding::link_models;
use crate::support::cli::{assert_contains_all, run_and_assert_exit_code};
use crate::support::eval_cli::configure_command;
use crate::support::postgres::Postgres;
use crate::support::requests::{
    delete_subject, enroll_subject, identify_subject_id, load_face, make_image_variant,
};
use crate::support::server::{Server, build_nirmatch_command};
use crate::support::{fixtures, graphs};

fn run_for_summary(command: &mut Command) -> Value {
    serde_json::from_str(&run_and_assert_exit_code(command, 0)).unwrap()
}

/// `settings` are the environment variables that select the database.
async fn assert_restart_embeds_only_new_photos(mut settings: Vec<(&str, OsString)>) {
    let temp_dir = TempDir::new().unwrap();
    let directory = temp_dir.path();
    link_models(directory, &fixtures::models_dir(), None);
    settings.push(("NIRMATCH_MODELS", directory.join("models").into()));
    settings.push(("NIRMATCH_CALIBRATION", directory.join("calibration").into()));
    let builder =
        settings.iter().fold(Server::builder(), |builder, (name, value)| builder.env(name, value));
    let mut server = builder.start().await;
    for subject in 1..=3 {
        let photos = (0..12).map(|variant| make_image_variant(subject, variant));
        enroll_subject(&mut server.client(), &subject.to_string(), photos).await;
    }

    let bundle = directory.join("negated");
    fs::create_dir(&bundle).unwrap();
    let (detector, recognizer) =
        (fixtures::read_builtin_model(YUNET_FILE), fixtures::build_scaled_sface(|_| -1.0));
    graphs::create_bundle(&bundle, &detector, &recognizer, None, Metric::Cosine).unwrap();
    link_models(directory, &bundle, None);
    let mut command = configure_command(directory, build_nirmatch_command(), "reembed --json");
    command.envs(settings).env("NIRMATCH_DATA_DIR", server.data_dir());

    // The server matches, enrolls and erases throughout.
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    let mut client = server.client();
    while child.try_wait().unwrap().is_none() {
        enroll_subject(&mut client, "visitor", [load_face(10, 0)]).await;
        assert_eq!(identify_subject_id(&mut client, load_face(2, 0)).await.as_deref(), Some("2"));
        delete_subject(&mut client, "visitor").await.unwrap();
    }
    assert!(child.wait().unwrap().success());
    command.stdout(Stdio::piped());
    enroll_subject(&mut client, "early", [load_face(11, 0)]).await;
    assert_eq!(run_for_summary(&mut command)["embedded_photos"], 1);

    enroll_subject(&mut client, "late", [load_face(12, 0)]).await;
    server.stop().await;
    server.restart().await;
    assert_contains_all(server.read_log(), &["embedded the stored photos done=1\n"]);
    for (subject_number, expected_id) in [(2, Some("2")), (11, Some("early")), (10, None)] {
        let actual_id =
            identify_subject_id(&mut server.client(), load_face(subject_number, 0)).await;
        assert_eq!(actual_id.as_deref(), expected_id);
    }
}

#[tokio::test]
async fn reembed_runs_beside_encrypted_sqlite_server() {
    let directory = TempDir::new().unwrap();
    let key_file = directory.path().join("key");
    fs::write(&key_file, "ab".repeat(32)).unwrap();
    assert_restart_embeds_only_new_photos(vec![("NIRMATCH_ENCRYPTION_KEY_FILE", key_file.into())])
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn reembed_runs_beside_postgres_replica() {
    let postgres = Postgres::new().await;
    assert_restart_embeds_only_new_photos(vec![
        ("NIRMATCH_DATABASE_URL", postgres.url().into()),
        ("NIRMATCH_ENCRYPTION_KEY_FILE", postgres.ensure_key_file().into()),
    ])
    .await;
}

#[test]
fn reembed_does_not_create_gallery() {
    let directory = TempDir::new().unwrap();
    let mut command =
        configure_command(directory.path(), build_nirmatch_command(), "reembed --data-dir .");
    assert_contains_all(run_and_assert_exit_code(&mut command, 2), &["holds no gallery"]);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}
