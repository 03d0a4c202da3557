//! The data directory: locking, permissions, format version and size.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::future::try_join_all;
use nirmatch::gallery::{Error, Gallery};
use sqlx::Connection;

use super::{
    DEFAULT_COLLECTION, build_metadata_change, build_space, connect_sqlite, count_subjects,
    enroll_range, open_gallery, open_temporary_gallery,
};

fn read_permission_bits(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

async fn query_integer(directory: &Path, query: &'static str) -> i64 {
    let mut connection = connect_sqlite(directory).await;
    let value = sqlx::query_scalar(query).fetch_one(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    value
}

#[tokio::test]
async fn second_open_fails_until_first_closes() {
    let (directory, first) = open_temporary_gallery().await;
    let second = Gallery::open(directory.path(), build_space("a")).await;
    assert!(matches!(second, Err(Error::DirectoryLocked(_))));
    enroll_range(&first, DEFAULT_COLLECTION, 0..1).await;

    first.close().await;
    assert!(!first.is_healthy());
    assert!(matches!(first.get_subject(DEFAULT_COLLECTION, "0").await, Err(Error::Closed)));
    assert!(matches!(first.delete_subject(DEFAULT_COLLECTION, "0").await, Err(Error::Closed)));
    open_gallery(directory.path()).await.get_subject(DEFAULT_COLLECTION, "0").await.unwrap();
}

#[tokio::test]
async fn files_are_private_in_directory_with_special_characters() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("new/dätä ?mode=memory#%41");
    open_gallery(&directory).await.close().await;
    fs::set_permissions(directory.join("gallery.db"), Permissions::from_mode(0o644)).unwrap();
    let gallery = open_gallery(&directory).await;
    enroll_range(&gallery, DEFAULT_COLLECTION, 0..1).await;

    assert_eq!(read_permission_bits(&directory), 0o700);
    let files = fs::read_dir(&directory).unwrap();
    let modes: Vec<_> = files.map(|file| read_permission_bits(&file.unwrap().path())).collect();
    assert_eq!(modes, [0o600; 5]);
}

#[tokio::test]
async fn unsupported_database_file_is_rejected_unmodified() {
    let (directory, gallery) = open_temporary_gallery().await;
    gallery.close().await;
    let mut connection = connect_sqlite(directory.path()).await;
    sqlx::raw_sql("PRAGMA user_version = 99").execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
    let file = directory.path().join("gallery.db");
    let newer_format_bytes = fs::read(&file).unwrap();

    for (bytes, cause) in [(newer_format_bytes, "format 99"), (vec![7; 5000], "not a database")] {
        fs::write(&file, &bytes).unwrap();
        let error = Gallery::open(directory.path(), build_space("a")).await.err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(fs::read(&file).unwrap(), bytes);
    }
}

#[tokio::test]
async fn subject_churn_keeps_storage_bounded() {
    let (directory, gallery) = open_temporary_gallery().await;
    let mut page_counts = Vec::new();
    for round in 0..8 {
        let indices = 400 * round..400 * (round + 1);
        enroll_range(&gallery, DEFAULT_COLLECTION, indices.clone()).await;
        let ids: Vec<_> = indices.map(|index| index.to_string()).collect();
        let erasures = ids.iter().map(|id| gallery.delete_subject(DEFAULT_COLLECTION, id));
        try_join_all(erasures).await.unwrap();
        page_counts.push(query_integer(directory.path(), "PRAGMA page_count").await);
    }
    assert!(page_counts[7] < page_counts[0] * 13 / 10, "{page_counts:?}");
    assert!(query_integer(directory.path(), "SELECT max(position) FROM changes").await > 9000);
    assert!(query_integer(directory.path(), "SELECT count(*) FROM changes").await < 5000);
}

#[tokio::test]
async fn stale_index_rejects_reads_until_synced() {
    let (directory, gallery) = open_temporary_gallery().await;
    enroll_range(&gallery, DEFAULT_COLLECTION, 0..2).await;
    let mut connection = connect_sqlite(directory.path()).await;
    let mut execute_sql = async |sql| sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
    execute_sql("ALTER TABLE template_cells RENAME TO saved").await;
    let note = [("a".to_owned(), "b".to_owned())].into();
    let edited =
        gallery.update_subject(DEFAULT_COLLECTION, "0", build_metadata_change(note, vec![])).await;
    assert!(matches!(edited, Err(Error::Database(_))));
    assert!(!gallery.is_healthy());
    assert!(matches!(gallery.list_collections(), Err(Error::StaleIndex)));
    assert!(matches!(gallery.get_view(DEFAULT_COLLECTION), Err(Error::StaleIndex)));

    execute_sql("ALTER TABLE saved RENAME TO template_cells").await;
    gallery.delete_subject(DEFAULT_COLLECTION, "1").await.unwrap();
    assert!(gallery.is_healthy());
    assert_eq!(count_subjects(&gallery), 1);
}

#[tokio::test]
async fn truncated_database_is_rejected_without_losing_wal() {
    let (directory, gallery) = open_temporary_gallery().await;
    enroll_range(&gallery, DEFAULT_COLLECTION, 0..50).await;
    gallery.close().await;
    let [database, wal] = ["gallery.db", "gallery.db-wal"].map(|name| directory.path().join(name));
    let bytes = fs::read(&database).unwrap();
    for length in [bytes.len() / 2, 100, 1, 0] {
        fs::write(&database, &bytes[..length]).unwrap();
        assert!(Gallery::open(directory.path(), build_space("a")).await.is_err(), "{length}");
        assert_eq!(fs::read(&database).unwrap(), bytes[..length]);
    }

    fs::write(&wal, "committed writes").unwrap();
    for is_deleted in [false, true] {
        if is_deleted {
            fs::remove_file(&database).unwrap();
        }
        let result = Gallery::open(directory.path(), build_space("a")).await;
        assert!(matches!(result, Err(Error::TruncatedDatabase(_))));
        assert_eq!(fs::read(&wal).unwrap(), b"committed writes");
    }
}

#[tokio::test]
async fn interrupted_creation_is_retried() {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("gallery.db.new"), [7; 5000]).unwrap();
    assert_eq!(count_subjects(&open_gallery(directory.path()).await), 0);
}
