//! A corrupt stored value affects only its own subject or photo.

use nirmatch::gallery::{
    AuditEvent, AuditFilter, CollectionSettings, Error, Gallery, RiskOverrides, SubjectChange,
};
use sqlx::{AssertSqlSafe, Connection};

use super::api_keys::build_match_permissions;
use super::backup::{create_backup, restore_and_activate};
use super::canaries::{self, build_canary_enrollment, build_canary_id};
use super::{ALL_SUBJECTS, DEFAULT_COLLECTION, TestDatabase, connect_sqlite, count_subjects};
use crate::support::server::wait_until;

on_both_databases!(
    corrupt_cells_are_isolated,
    invalid_rows_fail_closed,
    id_corrupted_while_open_is_deleted_by_listed_id,
    subject_with_only_corrupt_photos_can_be_reenrolled,
);

/// The cell table, the owning table and its column. Subject `n` has the corrupt cell of element `n`.
const CORRUPT_CELLS: [[&str; 3]; 6] = [
    ["id_cells", "subjects", "id_cell"],
    ["id_cells", "subjects", "terms_cell"],
    ["detail_cells", "subjects", "metadata_cell"],
    ["detail_cells", "photos", "id_cell"],
    ["crop_cells", "photos", "crop_cell"],
    ["template_cells", "templates", "cell"],
];
const INTACT_SUBJECT: usize = CORRUPT_CELLS.len();

/// Flips one bit of the value in the cell that `key_query` selects.
async fn flip_bit(database: &TestDatabase, table: &str, key_query: &str) {
    const BYTE_INDEX: usize = 5;
    if database.postgres.is_some() {
        let flipped = format!("set_byte(data, {BYTE_INDEX}, get_byte(data, {BYTE_INDEX}) # 1)");
        return database
            .execute_sql(&format!("UPDATE {table} SET data = {flipped} WHERE key = ({key_query})"))
            .await;
    }
    let mut connection = connect_sqlite(&database.data_dir()).await;
    let select = AssertSqlSafe(format!("SELECT data FROM {table} WHERE key = ({key_query})"));
    let mut cell: Vec<u8> = sqlx::query_scalar(select).fetch_one(&mut connection).await.unwrap();
    cell[BYTE_INDEX] ^= 1;
    let update = AssertSqlSafe(format!("UPDATE {table} SET data = $1 WHERE key = ({key_query})"));
    sqlx::query(update).bind(cell).execute(&mut connection).await.unwrap();
    connection.close().await.unwrap();
}

async fn enroll_canary_subject(gallery: &Gallery, index: usize) -> Vec<bool> {
    gallery
        .enroll(build_canary_enrollment(gallery, DEFAULT_COLLECTION, index))
        .await
        .unwrap()
        .is_photo_added
}

/// Re-embeds photos without a valid template, as the server does, and returns the matchable
/// subjects.
async fn list_matchable_subjects(gallery: &Gallery) -> Vec<usize> {
    for (key, crop) in gallery.list_photos_without_template(9).await.unwrap() {
        assert_eq!(crop, canaries::build_canary_photo(5).crop);
        gallery.add_templates(vec![(key, canaries::build_canary_template(5), None)]).await.unwrap();
    }
    let candidates = gallery
        .get_view(DEFAULT_COLLECTION)
        .unwrap()
        .search_top_k(&canaries::build_canary_template(0), 9)
        .visible;
    assert!(candidates.iter().all(|candidate| !candidate.subject_id.starts_with("corrupt-")));
    let is_candidate = |index: &usize| {
        candidates.iter().any(|candidate| candidate.subject_id == build_canary_id(*index))
    };
    (0..=INTACT_SUBJECT).filter(is_candidate).collect()
}

async fn corrupt_cells_are_isolated(mut database: TestDatabase) {
    let gallery = database.open().await;
    for index in 0..=INTACT_SUBJECT {
        enroll_canary_subject(&gallery, index).await;
    }
    gallery.close().await;
    for (index, [table, owner, column]) in CORRUPT_CELLS.into_iter().enumerate() {
        let key_query =
            format!("SELECT {column} FROM {owner} ORDER BY {column} LIMIT 1 OFFSET {index}");
        flip_bit(&database, table, &key_query).await;
    }

    let gallery = database.open().await;
    let backup = create_backup(&gallery).await;
    let entries =
        gallery.audit_log().list_entries(&AuditFilter::default(), "", 99).await.unwrap().entries;
    for index in 1..=INTACT_SUBJECT {
        let is_reported =
            entries.iter().any(|entry| entry.subject_id == Some(build_canary_id(index)));
        assert_eq!(is_reported, index != INTACT_SUBJECT, "{index}");
    }
    gallery.close().await;
    database.write_key_file(&[1]);
    database.open().await.close().await;
    database.write_key_file(&[2, 1]);
    assert!(Gallery::rotate_key(&database.data_dir(), &database.options).await.unwrap());
    database.write_key_file(&[2]);

    let mut target = TestDatabase::sqlite();
    target.write_key_file(&[1]);
    restore_and_activate(&target, &backup).await.unwrap();
    assert_eq!(list_matchable_subjects(&target.open().await).await, [2, 3, 4, 5, 6]);

    let gallery = database.open().await;
    assert_eq!(list_matchable_subjects(&gallery).await, [2, 3, 4, 5, 6]);
    let subjects =
        gallery.list_subjects(DEFAULT_COLLECTION, &ALL_SUBJECTS, "", 9).await.unwrap().subjects;
    let corrupt_flags: Vec<_> = subjects.iter().map(|subject| subject.corrupt).collect();
    assert_eq!(corrupt_flags, [true, true, true, true, false, false, false]);
    for subject in &subjects {
        gallery.export_subject(DEFAULT_COLLECTION, &subject.id).await.unwrap();
    }
    let crop = gallery
        .get_crop(DEFAULT_COLLECTION, &build_canary_id(4), &canaries::build_canary_photo(4).id)
        .await;
    assert!(matches!(crop, Err(Error::CorruptCrop)));

    gallery.delete_subject(DEFAULT_COLLECTION, &subjects[0].id).await.unwrap();
    gallery
        .delete_photo(DEFAULT_COLLECTION, &build_canary_id(3), &subjects[3].photos[0].id)
        .await
        .unwrap();
    for (index, is_added) in [true, false, false, true, true].into_iter().enumerate() {
        assert_eq!(enroll_canary_subject(&gallery, index).await, [is_added], "{index}");
    }
    // The lost terms may have held a suspension, so only an operator lifts it.
    assert_eq!(list_matchable_subjects(&gallery).await, [0, 2, 3, 4, 5, 6]);
    let mut resumption = SubjectChange::default();
    resumption.terms.suspended = Some(false);
    gallery.update_subject(DEFAULT_COLLECTION, &build_canary_id(1), resumption).await.unwrap();
    gallery.close().await;

    let gallery = database.open().await;
    assert_eq!(gallery.count_photos_without_template(), 0);
    assert_eq!(list_matchable_subjects(&gallery).await.len(), 7);
    let subjects =
        gallery.list_subjects(DEFAULT_COLLECTION, &ALL_SUBJECTS, "", 9).await.unwrap().subjects;
    assert!(subjects.iter().all(|subject| !subject.corrupt));
    gallery
        .get_crop(DEFAULT_COLLECTION, &build_canary_id(4), &canaries::build_canary_photo(4).id)
        .await
        .unwrap();
}

async fn invalid_rows_fail_closed(database: TestDatabase) {
    let gallery = database.open().await;
    enroll_canary_subject(&gallery, 0).await;
    gallery.api_keys().create([1; 32], build_match_permissions()).await.unwrap();
    gallery.close().await;
    database
        .execute_sql(
            "DELETE FROM id_cells WHERE key IN (SELECT terms_cell FROM subjects);
         UPDATE api_keys SET allows = '{';
         UPDATE collections SET verify_risk = 1, retention = -1",
        )
        .await;

    let gallery = database.open().await;
    let view = gallery.get_view(DEFAULT_COLLECTION).unwrap();
    assert!(view.is_excluded(&build_canary_id(0)));
    assert_eq!(view.risks().verify, Some(*RiskOverrides::RANGE.start()));
    assert_eq!(
        gallery.get_subject(DEFAULT_COLLECTION, &build_canary_id(0)).await.unwrap().retained_until,
        None
    );
    assert_eq!(gallery.api_keys().find(&[1; 32]).unwrap(), None);
    gallery
        .update_collection(DEFAULT_COLLECTION, CollectionSettings::default(), false)
        .await
        .unwrap();
}

async fn id_corrupted_while_open_is_deleted_by_listed_id(database: TestDatabase) {
    let gallery = database.open().await;
    enroll_canary_subject(&gallery, 0).await;
    flip_bit(&database, "id_cells", "SELECT id_cell FROM subjects").await;

    let page = gallery.list_subjects(DEFAULT_COLLECTION, &ALL_SUBJECTS, "", 9).await.unwrap();
    assert!(page.subjects[0].corrupt);
    gallery.delete_subject(DEFAULT_COLLECTION, &page.subjects[0].id).await.unwrap();
    assert_eq!(count_subjects(&gallery), 0);
}

async fn subject_with_only_corrupt_photos_can_be_reenrolled(database: TestDatabase) {
    let gallery = database.open().await;
    enroll_canary_subject(&gallery, 0).await;
    gallery.close().await;
    flip_bit(&database, "crop_cells", "SELECT crop_cell FROM photos").await;

    // With another model, the corrupt crop leaves the subject without a template.
    let gallery = database.try_open("b").await.unwrap();
    let enrollment = build_canary_enrollment(&gallery, DEFAULT_COLLECTION, 0);
    let result = gallery.enroll_first_photos(enrollment.clone()).await;
    assert!(matches!(result, Err(Error::ConcurrentEnrollment)));
    let (key, _) = gallery.list_photos_without_template(1).await.unwrap().remove(0);
    gallery.skip_corrupt_photo(key).await.unwrap();

    gallery.enroll_first_photos(enrollment).await.unwrap();
    assert_eq!(list_matchable_subjects(&gallery).await, [0]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn running_replica_uses_id_that_restore_repaired() {
    let database = TestDatabase::postgres().await;
    let gallery = database.open().await;
    enroll_canary_subject(&gallery, 0).await;
    let backup = create_backup(&gallery).await;
    flip_bit(&database, "id_cells", "SELECT id_cell FROM subjects").await;
    let replica = database.open().await;
    assert!(list_matchable_subjects(&replica).await.is_empty());

    restore_and_activate(&database, &backup).await.unwrap();
    wait_until("the repaired id", async || {
        replica.get_view(DEFAULT_COLLECTION).ok()?.get_templates(&build_canary_id(0))
    })
    .await;
    assert_eq!(list_matchable_subjects(&replica).await, [0]);
}

/// PostgreSQL does not store invalid UTF-8.
#[tokio::test]
async fn invalid_utf8_affects_only_its_row() {
    let database = TestDatabase::sqlite();
    let gallery = database.open().await;
    for digest in [[1; 32], [2; 32]] {
        gallery.api_keys().create(digest, build_match_permissions()).await.unwrap();
    }
    gallery.audit_log().record(AuditEvent::default());
    gallery.close().await;
    database
        .execute_sql(
            "UPDATE api_keys SET allows = replace(allows, 'door', CAST(x'e46f6f72' AS TEXT))
             WHERE digest = (SELECT min(digest) FROM api_keys);
             UPDATE audit SET outcome = CAST(x'ed61746368' AS TEXT)",
        )
        .await;

    let target = TestDatabase::sqlite();
    let gallery = database.open().await;
    restore_and_activate(&target, &create_backup(&gallery).await).await.unwrap();
    for gallery in [gallery, target.open().await] {
        let is_active = [1, 2].map(|byte| gallery.api_keys().find(&[byte; 32]).unwrap().is_some());
        assert_eq!(is_active, [false, true]);
        let page = gallery.audit_log().list_entries(&AuditFilter::default(), "", 9).await.unwrap();
        assert_eq!(page.entries.last().unwrap().event.outcome, "\u{fffd}atch");
    }
}
