//! False match rates of score fusion, on simulated templates with known statistics.

use nirmatch::decision::{
    AuxiliaryTemplateSource, CohortStatistics, DEFAULT_SHORTLIST_SIZE, Decision,
    InMemoryReferences, Matcher, Probe, Reference, ReferenceSource, Reranker, RiskTargets,
    ScoreDistribution, ScoreModel,
};
use nirmatch::types::matcher_kind::MatcherKind;
use nirmatch::types::spectrum::{BySpectrum, Spectrum};
use nirmatch::types::template::{Candidate, Template};

use crate::support::pipeline::{
    ENSEMBLE_SHAPE, build_ensemble_calibration, build_nir_observation, generate_noise,
};

const AUXILIARY_DIMENSION: usize = ENSEMBLE_SHAPE[0] * ENSEMBLE_SHAPE[1];
const RISK: f64 = 0.1;

/// Generates templates whose auxiliary templates share `camera_component`.
struct TemplateSimulator {
    rng: fastrand::Rng,
    camera_component: Vec<f32>,
}

impl TemplateSimulator {
    fn new(camera_weight: f32) -> Self {
        let mut rng = fastrand::Rng::with_seed(5);
        let camera_component = generate_noise(&mut rng, AUXILIARY_DIMENSION)
            .iter()
            .map(|value| value * camera_weight)
            .collect();
        Self { rng, camera_component }
    }

    fn generate_template(&mut self) -> Template {
        let identity = generate_noise(&mut self.rng, AUXILIARY_DIMENSION);
        let auxiliary =
            identity.iter().zip(&self.camera_component).map(|(identity, camera)| identity + camera);
        Template::new_normalized(generate_noise(&mut self.rng, 100))
            .with_auxiliary_template(Template::new_normalized(auxiliary.collect()))
    }

    fn generate_gallery(&mut self, subject_count: usize) -> InMemoryReferences {
        let build_subject =
            |index: usize| (index.to_string(), vec![(Spectrum::Visible, self.generate_template())]);
        InMemoryReferences((0..subject_count).map(build_subject).collect())
    }
}

/// Builds a score model that is exact for independent random templates.
fn build_score_model(matcher_kind: MatcherKind, shortlist_size: usize) -> ScoreModel {
    let build_distribution = |dimension: usize| ScoreDistribution {
        mean: 0.0,
        std_dev: (dimension as f64).sqrt().recip(),
    };
    let reranker = Reranker {
        matcher_kind,
        weight: 0.5,
        ensemble_calibration: build_ensemble_calibration(
            "",
            build_distribution(AUXILIARY_DIMENSION),
        ),
        background_templates: Vec::new(),
        shortlist_size,
    };
    let calibration = build_ensemble_calibration("", build_distribution(100)).calibration;
    ScoreModel {
        reranker: matcher_kind.uses_reranking().then_some(reranker),
        ..ScoreModel::new(calibration, matcher_kind)
    }
}

#[test]
fn shared_camera_component_does_not_raise_fused_fmr() {
    let model = build_score_model(MatcherKind::Fused, DEFAULT_SHORTLIST_SIZE);
    let matcher = Matcher::new(&model, &CohortStatistics::default());
    let risks = RiskTargets { verify: RISK, identify: RISK };
    for (camera_weight, subject_count) in [(0.0, 100), (1.0, 100), (1.0, 12), (1.0, 3), (1.0, 1)] {
        let mut simulator = TemplateSimulator::new(camera_weight);
        let gallery = simulator.generate_gallery(subject_count);
        let mut false_match_counts = [0; 2];
        for _ in 0..200 {
            let impostor = build_nir_observation(simulator.generate_template());
            let probe = Probe::new([&impostor]);
            let identified = matcher.identify(&gallery, &probe, risks, 0);
            let results = [identified, matcher.verify_in_gallery(&gallery, "0", &probe, RISK)];
            for (count, result) in false_match_counts.iter_mut().zip(results) {
                *count += usize::from(matches!(result.unwrap().decision, Decision::Match(_)));
            }
        }
        // The expected count is 20, with a standard deviation of 4.
        assert!(
            false_match_counts.iter().all(|&count| count <= 30),
            "{camera_weight}, {subject_count}: {false_match_counts:?}"
        );
    }
}

#[test]
fn ensemble_matcher_applies_same_camera_margin() {
    let reranker = build_score_model(MatcherKind::Fused, DEFAULT_SHORTLIST_SIZE).reranker.unwrap();
    let model = ScoreModel::new(reranker.ensemble_calibration.calibration, MatcherKind::FeNn);
    let mut simulator = TemplateSimulator::new(1.0);
    let mut generate_face = || simulator.generate_template().auxiliary_template().unwrap().clone();
    for subject_count in [1, 2, 5, 40] {
        let build_subject =
            |index: usize| (index.to_string(), vec![(Spectrum::Nir, generate_face())]);
        let gallery = InMemoryReferences((0..subject_count).map(build_subject).collect());
        let matcher = Matcher::new(&model, &CohortStatistics::from_references(&gallery, &model));
        let is_accepted = |face| {
            let Ok(result) = matcher.verify_in_gallery(
                &gallery,
                "0",
                &Probe::new([&build_nir_observation(face)]),
                1e-4,
            );
            matches!(result.decision, Decision::Match(_))
        };
        assert!(is_accepted(gallery.0["0"][0].1.clone()));
        assert!((0..100).all(|_| !is_accepted(generate_face())), "{subject_count} subjects");
    }
}

#[test]
fn reranking_promotes_only_shortlisted_subjects() {
    let mut simulator = TemplateSimulator::new(0.0);
    let (gallery, probe_template) =
        (simulator.generate_gallery(150), simulator.generate_template());
    let rank_subjects = |matcher_kind, shortlist_size, face: &Template, count| {
        let (model, face) =
            (build_score_model(matcher_kind, shortlist_size), build_nir_observation(face.clone()));
        let matcher = Matcher::new(&model, &CohortStatistics::default());
        let Ok(result) =
            matcher.identify(&gallery, &Probe::new([&face]), RiskTargets::default(), count);
        assert!(result.candidates.is_sorted_by(|a, b| a.score >= b.score));
        result.candidates.into_iter().map(|candidate| candidate.subject_id).collect::<Vec<_>>()
    };
    let network_ranking = rank_subjects(MatcherKind::Networks, 0, &probe_template, 150);
    let probe_resembling = |rank: usize| {
        let auxiliary = gallery.0[&network_ranking[rank]][0].1.auxiliary_template().unwrap();
        probe_template.clone().with_auxiliary_template(auxiliary.clone())
    };

    let reranked = rank_subjects(
        MatcherKind::Fused,
        DEFAULT_SHORTLIST_SIZE,
        &probe_resembling(DEFAULT_SHORTLIST_SIZE - 1),
        150,
    );
    assert_eq!(reranked[0], network_ranking[DEFAULT_SHORTLIST_SIZE - 1]);
    assert_eq!(reranked[DEFAULT_SHORTLIST_SIZE..], network_ranking[DEFAULT_SHORTLIST_SIZE..]);
    assert_eq!(
        rank_subjects(
            MatcherKind::Fused,
            DEFAULT_SHORTLIST_SIZE,
            &probe_resembling(DEFAULT_SHORTLIST_SIZE - 1),
            3
        ),
        reranked[..3]
    );

    let outside_shortlist = probe_resembling(DEFAULT_SHORTLIST_SIZE);
    assert_eq!(
        rank_subjects(MatcherKind::Fused, DEFAULT_SHORTLIST_SIZE, &outside_shortlist, 150)
            [DEFAULT_SHORTLIST_SIZE],
        network_ranking[DEFAULT_SHORTLIST_SIZE]
    );
    assert_eq!(
        rank_subjects(MatcherKind::Fused, usize::MAX, &outside_shortlist, 1)[0],
        network_ranking[DEFAULT_SHORTLIST_SIZE]
    );
}

/// A gallery whose auxiliary templates cannot be read.
struct FailingGallery(InMemoryReferences);

impl ReferenceSource for FailingGallery {
    fn subject_count(&self) -> u64 {
        self.0.subject_count()
    }

    fn reference_count(&self) -> u64 {
        self.0.reference_count()
    }

    fn search_top_k(&self, probe: &Template, count: usize) -> BySpectrum<Vec<Candidate>> {
        self.0.search_top_k(probe, count)
    }

    fn get_references(&self, subject_id: &str) -> Vec<Reference> {
        self.0.get_references(subject_id)
    }

    fn sample_templates(&self, spectrum: Spectrum, count: usize) -> Vec<Template> {
        self.0.sample_templates(spectrum, count)
    }
}

impl AuxiliaryTemplateSource for FailingGallery {
    type Error = &'static str;

    fn get_auxiliary_templates(&self, _: &[&str]) -> Result<Vec<Vec<Reference>>, Self::Error> {
        Err("injected failure")
    }
}

#[test]
fn auxiliary_template_error_prevents_decision() {
    let gallery = FailingGallery(TemplateSimulator::new(0.0).generate_gallery(3));
    let face = build_nir_observation(gallery.get_references("0").remove(0).1);
    let probe = Probe::new([&face]);
    for (matcher_kind, expected) in
        [(MatcherKind::Networks, Ok(true)), (MatcherKind::Fused, Err("injected failure"))]
    {
        let model = build_score_model(matcher_kind, DEFAULT_SHORTLIST_SIZE);
        let matcher = Matcher::new(&model, &CohortStatistics::default());
        let identified = matcher.identify(&gallery, &probe, RiskTargets::default(), 0);
        for result in [identified, matcher.verify_in_gallery(&gallery, "0", &probe, RISK)] {
            let is_match = result.map(|result| matches!(result.decision, Decision::Match(_)));
            assert_eq!(is_match, expected, "{matcher_kind}");
        }
    }
}
