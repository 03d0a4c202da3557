//! False positives among a minority of subjects who share a look with the probes.

use image::{DynamicImage, Rgb};

use super::datasets::{LabeledImage, load_subjects};
use super::test_collection::{LabeledResponse, TestCollection};
use super::{MAX_FPIR_PERCENT, compute_percentage, start_measurement};
use crate::support::images::encode_png;

const CLEAN_SUBJECT_COUNT: usize = 200;
const ALTERED_SUBJECT_COUNT: usize = 70;
/// The target is 0.01%, which is 3 of the pairs with an altered reference.
const MAX_FMR_PERCENT: f64 = 0.03;

/// Maps a pixel, given its offset from the point between the eyes of an LFW photo.
type Look = fn(i32, i32, Rgb<u8>) -> Rgb<u8>;

const DARK: Rgb<u8> = Rgb([25, 25, 35]);
const LOOKS: [(&str, Look); 4] = [
    ("shadow", |x, _, pixel| if x < 0 { Rgb(pixel.0.map(|sample| sample / 8)) } else { pixel }),
    ("glasses", |x, y, pixel| {
        let distance = ((x.abs() - 22).abs() - 5).max(y.abs());
        if (11..16).contains(&distance) { DARK } else { pixel }
    }),
    ("cap", |x, y, pixel| if y < -7 && x.abs() < 60 { DARK } else { pixel }),
    ("beard", |x, y, pixel| {
        let is_inside = |center_y: i32, [width, height]: [i32; 2]| {
            (x * height).pow(2) + ((y - center_y) * width).pow(2) < (width * height).pow(2)
        };
        let is_covered = is_inside(58, [44, 26]) && !is_inside(48, [18, 6]);
        if is_covered { Rgb(pixel.0.map(|sample| sample / 4)) } else { pixel }
    }),
];

fn apply_look(samples: &[LabeledImage], look: Look) -> Vec<LabeledImage> {
    let draw = |pixels: DynamicImage| {
        let mut pixels = pixels.into_rgb8();
        for (x, y, pixel) in pixels.enumerate_pixels_mut() {
            *pixel = look(x as i32 - 125, y as i32 - 113, *pixel);
        }
        encode_png(pixels)
    };
    samples.iter().map(|sample| sample.transform(draw)).collect()
}

test_each_preset!(risks_hold_for_shared_looks);
async fn risks_hold_for_shared_looks(preset: &str) {
    let (server, mut checker) = start_measurement(preset).await;
    let samples = load_subjects("lfw/single").concat();
    // These subjects are outside the calibration.
    let (clean, others) = samples[300..1000].split_at(CLEAN_SUBJECT_COUNT);
    let (to_alter, non_mated) = others.split_at(ALTERED_SUBJECT_COUNT);
    let collection = TestCollection::new(&server, "looks").await;
    collection.enroll(clean).await;
    for (name, look) in LOOKS {
        let altered = apply_look(to_alter, look);
        let accepted = collection.enroll(&altered).await;
        let enrolled: Vec<_> = altered.iter().zip(&accepted).filter(|(_, flag)| **flag).collect();
        checker.check(format!("{name}: accepted"), compute_percentage(accepted.clone()), 20.0..);

        let probes = apply_look(non_mated, look);
        let results = collection.identify_each(&probes).await;
        let fpir = compute_percentage(results.iter().map(LabeledResponse::is_match));
        checker.check(format!("{name}: FPIR"), fpir, ..=MAX_FPIR_PERCENT);
        // An upper bound: it counts all false matches, and only the pairs that share the look.
        let match_count = collection.count_false_matches(&probes, &results).await;
        let fmr = 100.0 * match_count as f64 / (probes.len() * enrolled.len()) as f64;
        checker.check(format!("{name}: FMR"), fmr, ..=MAX_FMR_PERCENT);
        for (sample, _) in enrolled {
            collection.erase(&sample.subject_id).await;
        }
    }
    checker.finish();
}
