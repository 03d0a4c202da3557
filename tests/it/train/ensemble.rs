//! Training of the feature ensemble.

use std::fs;

use nirmatch::train::ensemble::LdaProjection;
use nirmatch::types::template::{dot, l2_norm};
use serde_json::{Value, json};

use super::{IMAGE_FLAGS, assert_train_fails, create_training_directory, run_train};
use crate::support::python::run_python_with_json;
use crate::support::{eval_cli, fixtures};

fn get_mean(report: &Value, key: &str) -> f64 {
    report[key]["mean"].as_f64().unwrap()
}

#[test]
#[ignore = "needs Python with SciPy and scikit-learn"]
fn lda_matches_scikit_learn_with_scipy() {
    const SCRIPT: &str = "
import numpy as np
from scipy.linalg import eigh
from sklearn.decomposition import PCA
subjects = np.array(given['subjects'])
images = np.array(given['images']).reshape(len(subjects), -1)
pca = PCA(16, svd_solver='full').fit(images)
points = pca.transform(images)
means = np.array([points[subjects == subject].mean(0) for subject in np.unique(subjects)])
within, between = points - means[subjects], means - means.mean(0)
vectors = eigh(between.T @ between, within.T @ within)[1][:, ::-1]
result = (vectors[:, :len(means) - 1].T @ pca.components_).tolist()";
    let mut rng = fastrand::Rng::with_seed(4);
    let mut generate_noise = |amplitude: f32| {
        let amplitudes = (0..300).map(|index| amplitude * 0.9f32.powi(index) + 0.002);
        amplitudes.map(|amplitude| amplitude * (rng.f32() - 0.5)).collect::<Vec<_>>()
    };
    let (mut images, mut subjects) = (Vec::new(), Vec::new());
    for subject in 0..8 {
        let identity = generate_noise(1.0);
        for _ in 0..6 + subject {
            images.extend(
                generate_noise(0.6)
                    .iter()
                    .zip(&identity)
                    .map(|(noise, identity)| 0.3 + noise + identity),
            );
            subjects.push(subject);
        }
    }
    let input = json!({ "images": images, "subjects": subjects });
    let expected: Vec<Vec<f32>> = run_python_with_json(SCRIPT, &input);
    let actual = LdaProjection::fit(images, &subjects, 16, &mut rng).unwrap().directions;
    assert_eq!(actual.len(), 7);
    for (actual, expected) in actual.iter().zip(&expected) {
        let cosine = dot(actual, expected) / (l2_norm(actual) * l2_norm(expected));
        assert!(cosine.abs() > 0.9999, "{cosine}");
        assert!((l2_norm(actual) / l2_norm(expected) - 1.0).abs() < 0.002);
    }
}

#[test]
fn trained_ensemble_generalizes_to_unseen_subjects() {
    let temp_dir = create_training_directory();
    let directory = temp_dir.path();
    let report =
        run_train(directory, &format!("ensemble {IMAGE_FLAGS} --subspaces 12 --out bundle"));
    assert_eq!((&report["people"], &report["dimension"]), (&json!(20), &json!(12 * 19)));
    let trials = report["trials"].as_array().unwrap();
    let ensemble_only = trials.iter().find(|trial| trial["matcher"] == "nnsr").unwrap();
    // Chance-level rank-1 accuracy is 0.1.
    assert!(ensemble_only["rank_1"].as_f64().unwrap() > 0.5, "{report}");
    // The networks already accept nearly all of these faces, so the fusion weight is 0.
    assert_eq!(report["weight"], 0.0);

    run_train(directory, &format!("ensemble {IMAGE_FLAGS} --subspaces 12 --out again"));
    for file in ["ensemble.bin", "ensemble.json", "cohort.bin"] {
        let [first, second] =
            ["bundle", "again"].map(|name| fs::read(directory.join(name).join(file)));
        assert!(first.unwrap() == second.unwrap(), "{file} differs");
    }
    let eval = "eval --gallery day --probes night --models bundle";
    assert_eq!(eval_cli::run_and_parse_json(directory, eval)["run"]["matcher"], "networks");
    let evaluation = eval_cli::run_and_parse_json(directory, &format!("{eval} --matcher nnsr"));
    assert!(get_mean(&evaluation["figures"], "rank_1") > 0.9, "{evaluation}");

    fs::remove_dir_all(directory.join("night/p00")).unwrap();
    assert_train_fails(
        directory,
        &format!("ensemble {IMAGE_FLAGS} --out few"),
        "19 people have a usable",
    );
}

#[test]
fn reproduce_reports_klare_jain_table() {
    let temp_dir = create_training_directory();
    let directory = temp_dir.path();
    // Add four test subjects, so that 20 remain for training.
    let extra_subjects = (1..=40).rev().map(|subject| format!("s{subject}"));
    let has_all_photos =
        |subject: &String| (5..=8).all(|number| eval_cli::get_orl_path(subject, number).exists());
    for subject in extra_subjects.filter(has_all_photos).take(4) {
        for (number, subdirectory) in (5..=8).zip(["day", "night", "day", "night"]) {
            eval_cli::copy_face(
                &subject,
                number,
                directory.join(format!("{subdirectory}/{subject}/{number}.pgm")),
            );
        }
    }
    let flags = "--subspaces 4 --splits 2 --test-people 4 --out table";
    let table =
        run_train(directory, &format!("reproduce --paper klare-jain {IMAGE_FLAGS} {flags}"));
    let lines = table["lines"].as_array().unwrap();
    assert_eq!(lines.len(), 8);
    for line in lines {
        let [splits, cmc] = ["splits", "cmc"].map(|key| line[key].as_array().unwrap());
        assert_eq!((splits.len(), cmc.len()), (2, 4));
        assert!(cmc[0].as_f64().unwrap() > 0.4 && cmc[3] == 1.0, "{line}");
    }
    let page = fs::read_to_string(directory.join("table/report.html")).unwrap();
    assert!(page.contains("FE-NN, LBP alone") && page.contains("93.45"));
    assert!(directory.join("table/cmc.svg").exists());
}

#[test]
#[ignore = "needs ../shared/data"]
fn each_matcher_holds_target_rates_on_held_out_rap3df() {
    let (temp_dir, data) = (tempfile::tempdir().unwrap(), fixtures::get_shared_data_path("rap3df"));
    let directory = temp_dir.path();
    let subjects = fs::read_dir(data.join("nir")).unwrap().map(|entry| entry.unwrap().file_name());
    let subjects: std::collections::BTreeSet<_> = subjects.collect();
    for (subdirectory, spectrum) in [("day", "visible"), ("night", "nir")] {
        fs::create_dir(directory.join(subdirectory)).unwrap();
        for subject in subjects.iter().step_by(2) {
            std::os::unix::fs::symlink(
                data.join(spectrum).join(subject),
                directory.join(subdirectory).join(subject),
            )
            .unwrap();
        }
    }
    for list in ["gallery.txt", "probes.txt"] {
        let text = fs::read_to_string(data.join(list)).unwrap();
        let is_untrained =
            |line: &&str| !directory.join("day").join(line.split('/').nth(1).unwrap()).exists();
        let paths = text
            .lines()
            .filter(is_untrained)
            .map(|line| format!("{}\n", data.join(line).display()));
        fs::write(directory.join(list), paths.collect::<String>()).unwrap();
    }
    run_train(directory, &format!("ensemble {IMAGE_FLAGS} --out bundle"));

    let eval = "eval --gallery gallery.txt --probes probes.txt --models bundle --frames 3 --identify-risk 10% --verify-risk 1%";
    let reports = ["networks", "fused", "sum", "nnsr", "fe-sr", "fe-nn"].map(|matcher| {
        let report =
            eval_cli::run_and_parse_json(directory, &format!("{eval} --matcher {matcher}"));
        let decisions: Vec<_> =
            (0..2).map(|index| &report["decisions"][index]["figures"]).collect();
        let fpirs = decisions.iter().map(|checker| get_mean(checker, "left_out_named"));
        assert!(fpirs.fold(0.0, f64::max) <= 0.1, "{matcher}: {decisions:?}");
        assert!(get_mean(decisions[0], "verify_false_match") <= 0.01, "{matcher}: {decisions:?}");
        [get_mean(&report["figures"], "rank_1"), get_mean(decisions[0], "right_match")]
    });
    assert!((0..2).all(|index| reports[1][index] >= reports[0][index]), "{reports:?}");
}
