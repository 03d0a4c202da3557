//! Restores that merge another gallery's backup into a gallery with subjects.

use std::time::Duration;

use nirmatch::gallery::{CollectionSettings, RestoreError, RestoreMode, RiskOverrides};

use super::backup::{create_backup, restore_with_mode};
use super::{DEFAULT_COLLECTION, TestDatabase, count_subjects, enroll_range};

const MERGE: RestoreMode = RestoreMode { merge: true, activate: false, dry_run: false };

/// Creates a gallery whose default collection has `settings` and the subjects `seeds`. Returns it,
/// closed, with its backup.
async fn create_gallery(
    settings: CollectionSettings,
    seeds: std::ops::Range<u64>,
) -> (TestDatabase, Vec<u8>) {
    let database = TestDatabase::sqlite();
    let gallery = database.open().await;
    gallery.update_collection(DEFAULT_COLLECTION, settings, false).await.unwrap();
    enroll_range(&gallery, DEFAULT_COLLECTION, seeds).await;
    let file = create_backup(&gallery).await;
    gallery.close().await;
    (database, file)
}

#[tokio::test]
async fn merge_never_raises_risk_above_default() {
    let risks = RiskOverrides { verify: Some(0.1), identify: Some(1e-6) };
    let (_, file) = create_gallery(CollectionSettings { risks, retention: None }, 0..1).await;

    for (seeds, expected) in [(1..2, RiskOverrides { verify: None, ..risks }), (1..1, risks)] {
        let (target, _) = create_gallery(CollectionSettings::default(), seeds).await;
        restore_with_mode(&target, &file, MERGE).await.unwrap();
        assert_eq!(target.open().await.get_view(DEFAULT_COLLECTION).unwrap().risks(), expected);
    }
}

#[tokio::test]
async fn merge_rejects_subjects_under_different_retention() {
    let unlimited = CollectionSettings::default();
    let one_day = CollectionSettings { retention: Some(Duration::from_secs(86_400)), ..unlimited };
    for (source_settings, target_settings) in [(one_day, unlimited), (unlimited, one_day)] {
        let (target, _) = create_gallery(target_settings, 0..1).await;
        let (_, file) = create_gallery(source_settings, 1..2).await;
        let result = restore_with_mode(&target, &file, MERGE).await;
        assert!(matches!(result, Err(RestoreError::RetentionMismatch { .. })), "{result:?}");

        for (settings, seeds) in [(source_settings, 2..2), (target_settings, 2..3)] {
            let (_, file) = create_gallery(settings, seeds).await;
            restore_with_mode(&target, &file, MERGE).await.unwrap();
        }
        assert_eq!(count_subjects(&target.open().await), 2);
    }
}

#[tokio::test]
async fn gallery_recognizes_own_backup_after_merge() {
    let (target, own_file) = create_gallery(CollectionSettings::default(), 0..1).await;
    let (_, other_file) = create_gallery(CollectionSettings::default(), 1..2).await;
    restore_with_mode(&target, &other_file, MERGE).await.unwrap();

    let report = restore_with_mode(&target, &own_file, RestoreMode::default()).await.unwrap();
    assert!(report.is_same_gallery);
    let result = restore_with_mode(&target, &other_file, RestoreMode::default()).await;
    assert!(matches!(result, Err(RestoreError::GalleryMismatch)));
}
