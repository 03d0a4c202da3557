//! The identity check for a photo that is added to an existing subject.

use super::datasets::{LabeledImage, load_subjects};
use super::test_collection::TestCollection;
use super::{compute_percentage, start_measurement};

/// The number of each London subject's most similar other subjects that are tried.
const LOOKALIKE_COUNT: usize = 2;

test_each_preset!(identity_check_separates_subjects);
async fn identity_check_separates_subjects(preset: &str) {
    let (server, mut checker) = start_measurement(preset).await;
    let [neutral, smiling] =
        ["london/neutral", "london/smiling"].map(|dataset| load_subjects(dataset).concat());
    let london = TestCollection::new(&server, "london").await;
    london.enroll(&neutral).await;
    // Each attempt has its own collection, because a small one has the lowest threshold.
    let mut accepted_count = 0;
    for (probe, result) in smiling.iter().zip(london.identify_each(&smiling).await) {
        let others = result.response.candidates.iter();
        for other in
            others.filter(|other| other.subject_id != probe.subject_id).take(LOOKALIKE_COUNT)
        {
            let name = format!("{}-{}", probe.subject_id, other.subject_id);
            let owner = neutral.iter().find(|photo| photo.subject_id == other.subject_id).unwrap();
            let photos =
                [owner.clone(), LabeledImage { image: probe.image.clone(), ..owner.clone() }];
            let accepted = TestCollection::new(&server, &name).await.enroll(&photos).await;
            accepted_count += u32::from(accepted[1]);
        }
    }
    let pair_count = neutral.len() * (neutral.len() - 1);
    let accept_rate = 100.0 * f64::from(accepted_count) / pair_count as f64;
    checker.check("London: another subject's photo accepted", accept_rate, ..=0.1);

    let collection = TestCollection::new(&server, "many").await;
    let outcomes = collection.enroll_with_reasons(&load_subjects("lfw/many").concat()).await;
    let usable = outcomes.into_iter().filter_map(|outcome| match outcome {
        Ok(()) => Some(true),
        Err(reason) => (reason == nirmatch::pb::Reason::DifferentPeople).then_some(false),
    });
    checker.check("lfw/many: usable photos accepted", compute_percentage(usable), 97.0..);
    checker.finish();
}
