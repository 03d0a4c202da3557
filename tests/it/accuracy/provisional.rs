//! The error rates in NIR of a calibration that was fitted to visible-light photos alone.

use std::fs;

use nirmatch::pb;
use tempfile::TempDir;

use super::datasets::{
    list_sorted_paths, load_rap3df_list, select_calibration_subjects, select_held_out,
};
use super::false_positives::{CALIBRATION_START_INDEX, check_nir_reference_fpir};
use super::test_collection::{LabeledResponse, TestCollection};
use super::{MAX_FPIR_PERCENT, TargetChecker, compute_percentage, configure_server};
use crate::support::cli::run_and_assert_exit_code;
use crate::support::eval_cli::configure_command;
use crate::support::fixtures::{get_preset_directory, get_shared_data_path};
use crate::support::server::build_nirmatch_command;

const CALIBRATION_SUBJECT_COUNT: usize = 200;

test_each_preset!(provisional_calibration_holds_risks);
async fn provisional_calibration_holds_risks(preset: &str) {
    let directory = TempDir::new().unwrap();
    let subjects = list_sorted_paths(&get_shared_data_path("lfw/single"));
    let subjects = &subjects[CALIBRATION_START_INDEX..][..CALIBRATION_SUBJECT_COUNT];
    let photos = subjects.iter().flat_map(|subject| list_sorted_paths(subject));
    let paths = photos.map(|path| format!("{}\n", path.display()));
    fs::write(directory.path().join("photos.txt"), paths.collect::<String>()).unwrap();
    let arguments = "calibrate --provisional --visible photos.txt --out calibration.json";
    let mut command = configure_command(directory.path(), build_nirmatch_command(), arguments);
    run_and_assert_exit_code(command.env("NIRMATCH_MODELS", get_preset_directory(preset)), 0);

    let calibration = directory.path().join("calibration.json");
    let server = configure_server(preset).env("NIRMATCH_CALIBRATION", calibration).start().await;
    let info = server.client().get_info(pb::GetInfoRequest {}).await.unwrap().into_inner();
    assert!(info.provisional_calibration);

    let mut checker = TargetChecker::default();
    let (gallery, probes) = (load_rap3df_list("gallery.txt"), load_rap3df_list("probes.txt"));
    let collection = TestCollection::new(&server, "rap3df").await;
    collection.enroll(&select_calibration_subjects(&gallery)).await;
    let fpir = collection.measure_fpir_percent(&select_held_out(&probes)).await;
    checker.check("39 subjects: FPIR", fpir, ..=MAX_FPIR_PERCENT);
    collection.enroll(&select_held_out(&gallery)).await;
    let results = collection.identify_each(&probes).await;
    let tpir = compute_percentage(results.iter().map(LabeledResponse::is_true_match));
    checker.check("79 subjects: TPIR", tpir, 50.0..);
    let match_count = collection.count_false_matches(&probes, &results).await;
    let fmr = 100.0 * match_count as f64 / (probes.len() * (gallery.len() - 1)) as f64;
    checker.check("79 subjects: FMR", fmr, ..=0.01);
    check_nir_reference_fpir(&server, &mut checker).await;
    checker.finish();
}
