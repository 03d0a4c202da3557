//! When a gallery's cohort statistics must be recomputed.

use nirmatch::decision::{CohortStatistics, ScoreModelParams};

use super::*;

#[tokio::test]
async fn cohort_fingerprint_changes_rarely_in_large_gallery() {
    let (_directory, gallery) = open_temporary_gallery().await;
    let view = gallery.get_view(DEFAULT_COLLECTION).unwrap();
    let count_fingerprint_changes = async |indices: std::ops::Range<u64>| {
        let mut count = 0;
        for index in indices {
            let before = CohortStatistics::compute_fingerprint(&view, ScoreModelParams::NETWORK);
            enroll_range(&gallery, DEFAULT_COLLECTION, index..index + 1).await;
            count += usize::from(
                CohortStatistics::compute_fingerprint(&view, ScoreModelParams::NETWORK) != before,
            );
        }
        count
    };
    assert_eq!(count_fingerprint_changes(0..20).await, 20);
    enroll_range(&gallery, DEFAULT_COLLECTION, 20..4000).await;
    // The sample holds 400 of the 4,000, so about ten of these enter it.
    assert!(count_fingerprint_changes(4000..4100).await < 25);
}
