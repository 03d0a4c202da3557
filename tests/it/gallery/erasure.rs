//! Erased data is removed from every file and cannot be restored by a concurrent write.

use std::path::PathBuf;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use nirmatch::gallery::{CollectionSettings, Enrollment, Error, Gallery};
use tokio_util::sync::CancellationToken;

use super::canaries::{
    self, CanaryField, assert_canaries_on_disk, build_canary_enrollment, build_canary_id,
};
use super::{
    ALL_SUBJECTS, DEFAULT_COLLECTION, TestDatabase, build_enrollment, build_metadata_change,
    build_space, connect_sqlite, count_subjects, open_gallery, open_temporary_gallery,
};
use crate::support::server::wait_until;

const CLIENT_COUNT: usize = 16;
const SUBJECT_COUNT: usize = 3200;

fn is_retained(index: usize) -> bool {
    index.is_multiple_of(5)
}

/// Enrolls this client's subjects, and erases four in five of them `ERASURE_LAG` indices later.
async fn enroll_then_erase_subjects(gallery: Gallery, directory: PathBuf, client_index: usize) {
    const ERASURE_LAG: usize = 50 * CLIENT_COUNT;
    for index in (client_index..SUBJECT_COUNT + ERASURE_LAG).step_by(CLIENT_COUNT) {
        if index < SUBJECT_COUNT {
            let enrolled =
                gallery.enroll(build_canary_enrollment(&gallery, DEFAULT_COLLECTION, index));
            enrolled.await.unwrap();
        }
        let Some(erased_index) =
            index.checked_sub(ERASURE_LAG).filter(|&erased_index| !is_retained(erased_index))
        else {
            continue;
        };
        let erased_id = build_canary_id(erased_index);
        if erased_index % 3 == 0 {
            let note = [(
                "more".into(),
                canaries::build_canary(erased_index, CanaryField::Metadata).repeat(50),
            )];
            let edited = gallery.update_subject(
                DEFAULT_COLLECTION,
                &erased_id,
                build_metadata_change(note.into(), vec![]),
            );
            edited.await.unwrap();
        }
        gallery.delete_subject(DEFAULT_COLLECTION, &erased_id).await.unwrap();
        assert!(gallery.get_view(DEFAULT_COLLECTION).unwrap().get_templates(&erased_id).is_none());
        if erased_index % 101 == 0 {
            assert!(
                canaries::find_canaries(&directory)
                    .iter()
                    .all(|&(canary_index, _)| canary_index != erased_index)
            );
        }
    }
}

/// Keeps a read transaction open almost continuously, and asserts that no write is partly visible.
async fn list_subjects_forever(gallery: Gallery) {
    loop {
        let page = gallery.list_subjects(DEFAULT_COLLECTION, &ALL_SUBJECTS, "", 20).await.unwrap();
        assert!(page.subjects.iter().all(|subject| subject.photos.len() == 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn erasure_under_load_leaves_no_canaries() {
    let (directory, gallery) = open_temporary_gallery().await;
    let cancellation = CancellationToken::new();
    let build_reader =
        || cancellation.clone().run_until_cancelled_owned(list_subjects_forever(gallery.clone()));
    let readers = [build_reader(), build_reader()].map(tokio::spawn);
    let spawn_client = |client_index| {
        tokio::spawn(enroll_then_erase_subjects(
            gallery.clone(),
            directory.path().into(),
            client_index,
        ))
    };
    try_join_all((0..CLIENT_COUNT).map(spawn_client)).await.unwrap();
    cancellation.cancel();
    try_join_all(readers).await.unwrap();
    assert_canaries_on_disk(
        directory.path(),
        (0..SUBJECT_COUNT).filter(|&index| is_retained(index)),
    );
}

#[tokio::test]
async fn deleted_photo_and_replaced_metadata_leave_no_canaries() {
    let (directory, gallery) = open_temporary_gallery().await;
    let enrollment = Enrollment {
        metadata: canaries::build_canary_metadata(2),
        photos: vec![canaries::build_canary_photo(1), canaries::build_canary_photo(20)],
        ..build_canary_enrollment(&gallery, DEFAULT_COLLECTION, 1)
    };
    gallery.enroll(enrollment).await.unwrap();
    let (subject_id, photo_id) = (build_canary_id(1), canaries::build_canary_photo(20).id);
    gallery.delete_photo(DEFAULT_COLLECTION, &subject_id, &photo_id).await.unwrap();
    assert!(
        canaries::find_canaries(directory.path())
            .iter()
            .all(|&(canary_index, _)| canary_index != 20)
    );
    let edited = gallery.update_subject(
        DEFAULT_COLLECTION,
        &subject_id,
        build_metadata_change(canaries::build_canary_metadata(1), vec![]),
    );
    edited.await.unwrap();
    assert_canaries_on_disk(directory.path(), [1]);
}

async fn populate_staff_collection(gallery: &Gallery) {
    gallery.create_collection("staff", CollectionSettings::default()).await.unwrap();
    let select_collection = |index| {
        if index == 100 { DEFAULT_COLLECTION } else { "staff" }
    };
    let enroll =
        |index| gallery.enroll(build_canary_enrollment(gallery, select_collection(index), index));
    try_join_all((0..300).map(enroll)).await.unwrap();
}

#[tokio::test]
async fn deleted_collection_is_absent_from_existing_view() {
    let (directory, gallery) = open_temporary_gallery().await;
    populate_staff_collection(&gallery).await;
    let view = gallery.get_view("staff").unwrap();
    gallery.delete_collection("staff", true).await.unwrap();
    assert_canaries_on_disk(directory.path(), [100]);
    assert_eq!(view.search_top_k(&canaries::build_canary_template(1), 2).visible, []);
    assert!(view.get_templates(&build_canary_id(1)).is_none());
}

#[tokio::test]
async fn interrupted_collection_deletion_resumes_at_next_start() {
    let (directory, gallery) = open_temporary_gallery().await;
    populate_staff_collection(&gallery).await;
    let stop = async {
        while gallery.get_view("staff").is_ok() {
            tokio::task::yield_now().await;
        }
        gallery.close().await;
    };
    let (deleted, ()) = tokio::join!(gallery.delete_collection("staff", true), stop);
    assert!(matches!(deleted, Err(Error::Closed)));
    assert_eq!(open_gallery(directory.path()).await.list_collections().unwrap().len(), 1);
    assert_canaries_on_disk(directory.path(), [100]);
}

#[tokio::test]
#[ignore = "waits half a minute"]
async fn failed_collection_deletion_is_retried_without_restart() {
    let database = TestDatabase::sqlite();
    let gallery = database.open().await;
    populate_staff_collection(&gallery).await;
    database
        .execute_sql(
            "CREATE TRIGGER fault BEFORE DELETE ON subjects BEGIN SELECT RAISE(ABORT, 'no'); END",
        )
        .await;
    let error = gallery.delete_collection("staff", true).await.unwrap_err();
    assert_eq!(error.to_string(), "the gallery's database failed: no");
    assert!(gallery.get_view("staff").is_err());

    database.execute_sql("DROP TRIGGER fault").await;
    let mut connection = connect_sqlite(&database.data_dir()).await;
    wait_until("the collection to be purged", async || {
        let count_query = sqlx::query_scalar("SELECT count(*) FROM collections");
        (count_query.fetch_one(&mut connection).await.ok() == Some(1_i64)).then_some(())
    })
    .await;
    gallery.close().await;
    assert_canaries_on_disk(&database.data_dir(), [100]);
}

#[tokio::test]
async fn erasure_removes_templates_of_other_spaces() {
    let (directory, gallery) = open_temporary_gallery().await;
    gallery.enroll(build_canary_enrollment(&gallery, DEFAULT_COLLECTION, 1)).await.unwrap();
    gallery.close().await;
    let gallery = Gallery::open(directory.path(), build_space("b")).await.unwrap();
    let (key, _) = gallery.list_photos_without_template(9).await.unwrap()[0];
    let templates = vec![(
        key,
        canaries::build_canary_template(2),
        canaries::build_canary_photo(2).auxiliary_template,
    )];
    gallery.add_templates(templates.clone()).await.unwrap();
    assert!(canaries::find_canaries(directory.path()).contains(&(2, CanaryField::Template)));

    gallery.delete_subject(DEFAULT_COLLECTION, &build_canary_id(1)).await.unwrap();
    gallery.add_templates(templates).await.unwrap();
    assert_canaries_on_disk(directory.path(), []);
}

#[tokio::test]
async fn in_flight_enrollment_cannot_undo_erasure() {
    let (directory, gallery) = open_temporary_gallery().await;
    let assert_rejected = async |stale_enrollment| {
        assert!(matches!(gallery.enroll(stale_enrollment).await, Err(Error::ConcurrentErasure)))
    };
    let start_enrollment = |index| build_canary_enrollment(&gallery, DEFAULT_COLLECTION, index);
    let [first, second, unknown, unaffected] = [1, 2, 3, 4].map(start_enrollment);
    let other_photo = build_enrollment(
        &gallery,
        DEFAULT_COLLECTION,
        &build_canary_id(2),
        vec![canaries::build_canary_photo(5)],
    );
    gallery.enroll(first.clone()).await.unwrap();
    gallery.enroll(second.clone()).await.unwrap();

    gallery.delete_subject(DEFAULT_COLLECTION, &build_canary_id(1)).await.unwrap();
    assert_rejected(first).await;

    gallery
        .delete_photo(DEFAULT_COLLECTION, &build_canary_id(2), &second.photos[0].id)
        .await
        .unwrap();
    assert_rejected(second).await;
    gallery.enroll(other_photo).await.unwrap();
    gallery.delete_subject(DEFAULT_COLLECTION, &build_canary_id(2)).await.unwrap();

    let deletion_result = gallery.delete_subject(DEFAULT_COLLECTION, &build_canary_id(3)).await;
    assert!(matches!(deletion_result, Err(Error::SubjectNotFound)));
    assert_rejected(unknown).await;

    let create = || gallery.create_collection("staff", CollectionSettings::default());
    create().await.unwrap();
    let old_collection_enrollment = build_canary_enrollment(&gallery, "staff", 6);
    gallery.delete_collection("staff", true).await.unwrap();
    create().await.unwrap();
    assert_rejected(old_collection_enrollment).await;

    gallery.enroll(unaffected).await.unwrap();
    gallery.enroll(build_canary_enrollment(&gallery, DEFAULT_COLLECTION, 1)).await.unwrap();
    assert_canaries_on_disk(directory.path(), [1, 4]);
}

#[tokio::test]
async fn writes_complete_after_caller_cancels() {
    let (directory, gallery) = open_temporary_gallery().await;
    for index in 0..20 {
        let enrolled = gallery.enroll(build_canary_enrollment(&gallery, DEFAULT_COLLECTION, index));
        assert!(enrolled.now_or_never().is_none());
    }
    for index in 10..20 {
        let erased =
            gallery.delete_subject(DEFAULT_COLLECTION, &build_canary_id(index)).now_or_never();
        assert!(erased.is_none());
    }
    gallery.close().await;
    assert_eq!(count_subjects(&gallery), 10);
    assert_canaries_on_disk(directory.path(), 0..10);
}
