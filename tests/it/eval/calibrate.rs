//! Calibration fitting on synthetic templates with known error rates, and `nirmatch calibrate`.

use std::fs;

use nirmatch::decision::calibration::fit::{
    CalibrationFit, FitError, FitSource, SubjectSamples, fit_calibration,
};
use nirmatch::decision::{Calibration, CalibrationKey, ScoreDistribution, ScoreModel};
use nirmatch::model_loader::load_score_model;
use nirmatch::types::matcher_kind::MatcherKind;
use nirmatch::types::observation::Embedding;
use nirmatch::types::spectrum::{BySpectrum, Spectrum};
use nirmatch::types::template::Template;
use tempfile::TempDir;

use crate::support::eval_cli::{
    COMPLETE_SUBJECTS, assert_command_fails, copy_face, run_and_get_stdout, run_and_parse_json,
    write_image_list,
};
use crate::support::fixtures;

fn build_subject(id: usize, template: Template, norm: f32) -> SubjectSamples {
    let mut subject = SubjectSamples { id: id.to_string(), ..SubjectSamples::default() };
    subject.references.visible.push(template.clone());
    subject.probes.visible.push(Embedding { template, norm });
    subject
}

/// Generates `count` subjects with one visible image each and the given `mean_cosine` between them.
fn generate_population(count: usize, mean_cosine: f32, seed: u64) -> Vec<SubjectSamples> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let generate_subject = |id| {
        let identity = Template::new_normalized((1..128).map(|_| rng.f32() - 0.5).collect());
        let identity = identity.values().iter().map(|x| x * (1.0 - mean_cosine).sqrt());
        let face = Template::new_normalized(identity.chain([mean_cosine.sqrt()]).collect());
        build_subject(id, face, 12.5)
    };
    (0..count).map(generate_subject).collect()
}

fn fit_from_base(subjects: &[SubjectSamples], base: &Calibration) -> CalibrationFit {
    let base = ScoreModel::new(base.clone(), MatcherKind::Networks);
    fit_calibration(subjects, CalibrationKey::default(), Some(&base), "test".into()).unwrap()
}

fn get_visible_distribution(fit: &CalibrationFit) -> ScoreDistribution {
    fit.calibration.impostors.visible.visible.scores
}

#[test]
fn fit_holds_fmr_on_unseen_subjects() {
    let base = Calibration::builtin();
    let fitted = fit_from_base(&generate_population(200, 0.3, 1), &base);
    let threshold =
        get_visible_distribution(&fitted).value_at(fitted.calibration.tail.z_score_at(0.01));
    let others = generate_population(400, 0.3, 2);
    let faces: Vec<_> = others.iter().map(|subject| &subject.references.visible[0]).collect();
    let scores = faces[..200].iter().flat_map(|a| faces[200..].iter().map(|b| a.compute_score(b)));
    let false_match_count =
        scores.filter(|&score| ScoreDistribution::fisher_z(score) > threshold).count();
    assert!((40..=400).contains(&false_match_count), "{false_match_count} of 40,000");

    let pair_fit = &fitted.spectrum_pairs[0];
    assert_eq!((pair_fit.subject_count, pair_fit.pair_count), (200, 19_900));
    assert!((pair_fit.min_measured_fmr.unwrap() * 19_900.0 - 30.0).abs() < 2.0);
    assert!(pair_fit.after.verify > pair_fit.before.unwrap().verify + 0.1);
    assert!(!fitted.tail_refitted);
    assert!(fitted.spectrum_pairs[1..].iter().all(|pair| pair.source == FitSource::Kept));
    assert_eq!(fitted.calibration.impostors.nir, base.impostors.nir);
}

#[test]
fn only_large_sample_lowers_base_threshold() {
    let builtin = Calibration::builtin();
    let mut base = fit_from_base(&generate_population(300, 0.2, 0), &builtin).calibration;
    base.impostors.visible.visible.scores = base.impostors.visible.visible.reference_scores;
    for seed in 1..60 {
        let pair_fit = &fit_from_base(&generate_population(12, 0.2, seed), &base).spectrum_pairs[0];
        assert!(pair_fit.after.verify >= pair_fit.before.unwrap().verify, "{seed}");
    }
    let pair_fit = &fit_from_base(&generate_population(200, 0.05, 1), &base).spectrum_pairs[0];
    assert!(pair_fit.after.verify < pair_fit.before.unwrap().verify - 0.05);
}

#[test]
fn fit_drops_duplicate_subject_but_keeps_lookalike_cluster() {
    let base = Calibration::builtin();
    let mut subjects = generate_population(60, 0.2, 3);
    let clean = get_visible_distribution(&fit_from_base(&subjects, &base));
    let build_duplicate = |id| {
        build_subject(id, generate_population(60, 0.2, 3)[7].references.visible[0].clone(), 12.5)
    };

    subjects.push(build_duplicate(60));
    let duplicated = fit_from_base(&subjects, &base);
    assert_eq!(duplicated.duplicates, [["7", "60"]]);
    assert!((get_visible_distribution(&duplicated).std_dev - clean.std_dev).abs() < 0.005);

    subjects.extend((61..65).map(build_duplicate));
    let clustered = fit_from_base(&subjects, &base);
    assert!(clustered.duplicates.is_empty());
    assert!(get_visible_distribution(&clustered).std_dev > 2.0 * clean.std_dev);
}

#[test]
fn fit_weights_subjects_equally() {
    let base = Calibration::builtin();
    let mut subjects = generate_population(30, 0.3, 4);
    let single_image = get_visible_distribution(&fit_from_base(&subjects, &base));
    subjects[0].probes.visible = vec![subjects[0].probes.visible[0].clone(); 50];
    subjects[0].references.visible = vec![subjects[0].references.visible[0].clone(); 50];
    let repeated_images = get_visible_distribution(&fit_from_base(&subjects, &base));
    assert!(
        (single_image.mean - repeated_images.mean).abs()
            + (single_image.std_dev - repeated_images.std_dev).abs()
            < 1e-6
    );
}

#[test]
fn tail_refit_requires_enough_pairs() {
    let mut base = Calibration::builtin();
    base.tail = vec![1.5, 3.0, 4.5].try_into().unwrap();
    assert!(!fit_from_base(&generate_population(200, 0.1, 5), &base).tail_refitted);
    let fitted = fit_from_base(&generate_population(300, 0.1, 5), &base);
    assert!(fitted.tail_refitted);
    for (z_score, normal_quantile) in
        fitted.calibration.tail.z_scores().iter().zip([1.28, 2.33, 3.09])
    {
        assert!((z_score - normal_quantile).abs() < 0.15, "{z_score}");
    }
    let kept = &fitted.spectrum_pairs[3];
    assert!(kept.after.identify >= kept.before.unwrap().identify - 1e-6);
}

#[test]
fn fit_never_lowers_median_embedding_norm() {
    let base = Calibration::builtin();
    for (norm, expected) in [(8.0, base.median_embedding_norm.visible), (14.0, 14.0)] {
        let mut subjects = generate_population(12, 0.1, 6);
        subjects.iter_mut().for_each(|subject| subject.probes.visible[0].norm = norm);
        let median_norm = fit_from_base(&subjects, &base).calibration.median_embedding_norm;
        assert_eq!(median_norm, BySpectrum::from_fn(|_| expected));
    }
}

#[test]
fn fit_rejects_insufficient_data() {
    let base = ScoreModel::new(Calibration::builtin(), MatcherKind::Networks);
    let try_fit = |subjects: &[SubjectSamples], base_model| {
        fit_calibration(subjects, CalibrationKey::default(), base_model, "".into())
    };
    let too_few = try_fit(&generate_population(9, 0.1, 7), Some(&base));
    assert!(matches!(too_few, Err(FitError::TooFewSubjects(9))));
    let copies = vec![generate_population(1, 0.1, 7).remove(0); 12];
    assert!(matches!(try_fit(&copies, Some(&base)), Err(FitError::ZeroVariance)));
    // Visible-light images say nothing about a separate NIRNet.
    let mut key = CalibrationKey::default();
    key.network_digests.nir = "adapted".into();
    let without_base = fit_calibration(&generate_population(20, 0.1, 7), key, None, "".into());
    assert!(matches!(
        without_base,
        Err(FitError::Incomplete { reference_spectrum: Spectrum::Nir, .. })
    ));
}

#[test]
fn calibrate_writes_file_that_eval_loads() {
    let temp_dir = TempDir::new().unwrap();
    let directory = temp_dir.path();
    write_image_list(directory.join("all.txt"), &COMPLETE_SUBJECTS, 1..3);
    copy_face(COMPLETE_SUBJECTS[0], 1, directory.join("more/alias/1.pgm"));
    let text =
        run_and_get_stdout(directory, "calibrate --visible all.txt --visible more --out site.json");
    for expected_text in ["two labels", "alias", "extrapolated", "kept: from the base"] {
        assert!(text.contains(expected_text), "{text}");
    }

    write_image_list(directory.join("two.txt"), &COMPLETE_SUBJECTS[..2], 1..3);
    let report = run_and_parse_json(
        directory,
        "eval --gallery two.txt --probes two.txt --calibration site.json",
    );
    let source = report["run"]["calibration"].as_str().unwrap();
    assert!(source.contains("visible images of 13 people"), "{source}");

    let before = fs::read(directory.join("site.json")).unwrap();
    assert_command_fails(directory, "calibrate --nir two.txt --out site.json", "only 2 subjects");
    assert_eq!(fs::read(directory.join("site.json")).unwrap(), before);
    assert_command_fails(directory, "calibrate --nir all.txt --out more", "cannot use more");
}

#[test]
fn uncalibrated_networks_require_both_spectra() {
    let temp_dir = TempDir::new().unwrap();
    let directory = temp_dir.path();
    fixtures::write_bundle_with_negated_nir(directory, None);
    write_image_list(directory.join("all.txt"), &COMPLETE_SUBJECTS, 1..2);
    let command_line = "calibrate --models . --out new.json --visible all.txt";
    assert_command_fails(directory, command_line, "no calibration to fall back on");

    let result = run_and_parse_json(directory, &format!("{command_line} --nir all.txt"));
    assert!(result["pairs"][0]["before"].is_null());
    let bundle = nirmatch::model::Bundle::open(directory).unwrap();
    let text = fs::read_to_string(directory.join("new.json")).unwrap();
    let calibration = load_score_model(&bundle, Some(&text)).unwrap().calibration;
    assert!(calibration.impostors.visible.visible.scores.mean > 0.05);
    assert!(calibration.impostors.nir.visible.scores.mean < -0.05);
    assert!((10.0..15.0).contains(&calibration.median_embedding_norm.nir));
}

#[test]
#[ignore = "needs ../shared"]
fn calibrate_rejects_color_photos_as_nir() {
    let out = TempDir::new().unwrap();
    let command_line = format!("calibrate --nir neutral --out {}/c", out.path().display());
    assert_command_fails(&fixtures::get_shared_data_path("london"), &command_line, "are in color");
}
