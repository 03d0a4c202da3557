//! Encryption at rest: enabling it, wrong keys, key rotation and forged cells.

use std::fs;
use std::process::Stdio;

use futures_util::future::try_join_all;
use nirmatch::gallery::{Error, Gallery};
use sqlx::Connection;

use super::canaries::{self, assert_canaries_on_disk, build_canary_enrollment, build_canary_id};
use super::{DEFAULT_COLLECTION, TestDatabase, connect_sqlite};
use crate::support::server::{build_nirmatch_command, wait_until};

on_both_databases!(gallery_opens_only_with_current_key);

async fn enroll_canary_subjects(gallery: &Gallery, indices: std::ops::Range<usize>) {
    let enrollments = indices
        .map(|index| gallery.enroll(build_canary_enrollment(gallery, DEFAULT_COLLECTION, index)));
    try_join_all(enrollments).await.unwrap();
}

async fn assert_subjects_intact(database: &TestDatabase, subject_count: usize) {
    let gallery = database.open().await;
    assert_eq!(
        gallery.get_view(DEFAULT_COLLECTION).unwrap().count_photos().visible,
        subject_count as u64
    );
    for index in 0..subject_count {
        let expected = build_canary_enrollment(&gallery, DEFAULT_COLLECTION, index);
        let mut export =
            gallery.export_subject(DEFAULT_COLLECTION, &build_canary_id(index)).await.unwrap();
        let (subject, mut photo) = (export.subject, export.photos.remove(0));
        assert_eq!(
            (subject.metadata, Some(subject.terms.consent)),
            (expected.metadata, expected.terms.consent)
        );
        let (expected, stored) = (&expected.photos[0], photo.templates.remove(0));
        assert_eq!((&subject.photos[0].id, &photo.crop), (&expected.id, &expected.crop));
        assert_eq!(
            (&stored.template, &stored.auxiliary_template),
            (&expected.template, &expected.auxiliary_template)
        );
    }
    gallery.close().await;
}

async fn gallery_opens_only_with_current_key(mut database: TestDatabase) {
    let gallery = database.open().await;
    enroll_canary_subjects(&gallery, 0..70).await;
    gallery.close().await;
    database.write_key_file(&[1]);
    assert_subjects_intact(&database, 70).await;

    database.options.encryption_key_file = None;
    assert!(matches!(
        database.try_open("a").await,
        Err(Error::EncryptionKeyMissing | Error::PostgresRequiresEncryption)
    ));
    database.write_key_file(&[]);
    assert!(matches!(database.try_open("a").await, Err(Error::InvalidEncryptionKeyFile(_))));
    database.write_key_file(&[2]);
    assert!(matches!(database.try_open("a").await, Err(Error::WrongEncryptionKey(_))));

    database.write_key_file(&[2, 1]);
    for expects_rotation in [true, false] {
        let rotated = Gallery::rotate_key(&database.data_dir(), &database.options).await;
        assert_eq!(rotated.unwrap(), expects_rotation);
    }
    database.write_key_file(&[1]);
    assert!(matches!(database.try_open("a").await, Err(Error::WrongEncryptionKey(_))));
    database.write_key_file(&[2]);
    assert_subjects_intact(&database, 70).await;
}

#[tokio::test]
async fn moved_or_plaintext_cell_fails_authentication() {
    for forgery in [
        "UPDATE templates SET cell = (SELECT min(cell) FROM templates)",
        "UPDATE template_cells SET data = (SELECT data FROM plain)",
    ] {
        let mut database = TestDatabase::sqlite();
        let gallery = database.open().await;
        enroll_canary_subjects(&gallery, 0..2).await;
        gallery.close().await;
        database.execute_sql("CREATE TABLE plain AS SELECT data FROM template_cells LIMIT 1").await;
        database.write_key_file(&[1]);
        database.open().await.close().await;
        database.execute_sql(forgery).await;
        let view = database.open().await.get_view(DEFAULT_COLLECTION);
        assert!(matches!(view, Err(Error::TemplatesMissing)));
    }
}

#[tokio::test]
async fn enabling_encryption_leaves_no_plaintext() {
    let mut database = TestDatabase::sqlite();
    let gallery = database.open().await;
    enroll_canary_subjects(&gallery, 0..300).await;
    gallery.close().await;
    assert_canaries_on_disk(&database.data_dir(), 0..300);

    database.write_key_file(&[1]);
    let gallery = database.open().await;
    assert_canaries_on_disk(&database.data_dir(), []);
    enroll_canary_subjects(&gallery, 300..320).await;
    assert!(canaries::find_canaries(&database.data_dir()).is_empty());
}

#[tokio::test]
async fn killed_key_rotation_resumes_at_next_start() {
    let mut database = TestDatabase::sqlite();
    database.write_key_file(&[1]);
    let gallery = database.open().await;
    enroll_canary_subjects(&gallery, 0..600).await;
    gallery.close().await;

    database.write_key_file(&[2, 1]);
    let (data_dir, key_file) =
        (database.data_dir(), database.options.encryption_key_file.clone().unwrap());
    let build_rotate_command = || {
        let mut command = build_nirmatch_command();
        command.arg("rotate-key").arg("--data-dir").arg(&data_dir);
        command.arg("--encryption-key-file").arg(&key_file).arg("--json");
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        command
    };
    let (mut rotation, mut connection) =
        (build_rotate_command().spawn().unwrap(), connect_sqlite(&data_dir).await);
    wait_until("some cells to be re-encrypted", async || {
        let reencrypted_query = "SELECT 1 FROM crop_cells WHERE substr(data, 6, 1) = x'02' LIMIT 1";
        sqlx::query(reencrypted_query).fetch_optional(&mut connection).await.unwrap()
    })
    .await;
    rotation.kill().unwrap();
    rotation.wait().unwrap();
    connection.close().await.unwrap();

    database.write_key_file(&[2]);
    assert_subjects_intact(&database, 600).await;
    let stdout = build_rotate_command().output().unwrap().stdout;
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&stdout).unwrap()["rotated"], false);
    fs::remove_dir_all(&data_dir).unwrap();
    assert_eq!(build_rotate_command().output().unwrap().status.code(), Some(2));
}
