//! The L2 and L1 metrics, from scores to decisions, on synthetic embeddings.

use fastrand::Rng;
use nirmatch::decision::calibration::fit::{SubjectSamples, fit_calibration};
use nirmatch::decision::{
    Calibration, CalibrationKey, CohortStatistics, Decision, InMemoryReferences, Matcher, Probe,
    RiskTargets, ScoreModel,
};
use nirmatch::gallery::{Enrollment, Gallery, NewPhoto};
use nirmatch::types::face::Face;
use nirmatch::types::geometry::Rect;
use nirmatch::types::matcher_kind::MatcherKind;
use nirmatch::types::observation::{Embedding, FaceObservation};
use nirmatch::types::spectrum::{BySpectrum, Spectrum};
use nirmatch::types::template::{self, EmbeddingSpace, Metric, Template};

const COLLECTION: &str = "default";
const DIMENSION: usize = 128;
const FACE: Face = Face {
    rect: Rect { center: [0.0; 2], size: [0.0; 2] },
    landmarks: [[0.0; 2]; 5],
    confidence: 1.0,
};

/// Returns `base` plus a random vector whose L2 norm is about `norm`.
fn perturb_vector(base: &[f32], norm: f32, rng: &mut Rng) -> Vec<f32> {
    let amplitude = norm * (6.0 / DIMENSION as f32).sqrt();
    base.iter().map(|value| value + amplitude * (rng.f32() - rng.f32())).collect()
}

fn generate_vector(norm: f32, rng: &mut Rng) -> Vec<f32> {
    perturb_vector(&[0.0; DIMENSION], norm, rng)
}

fn compute_distance(metric: Metric, a: &[f32], b: &[f32]) -> f64 {
    let differences = a.iter().zip(b).map(|(a, b)| f64::from(a - b).abs());
    match metric {
        Metric::L1 => differences.sum(),
        _ => differences.map(|difference| difference * difference).sum(),
    }
}

#[test]
fn distance_score_decreases_monotonically_like_cosine() {
    let mut rng = Rng::with_seed(1);
    let (face, step) = (generate_vector(1.0, &mut rng), generate_vector(1.0, &mut rng));
    let unit_templates =
        [face.clone(), perturb_vector(&face, 1.5, &mut rng)].map(Template::new_normalized);
    for (metric, tolerance) in [(Metric::L2, 1e-6), (Metric::L1, 0.06)] {
        let compute_score = |a: &[f32], b: &[f32]| {
            Template::new(a.into(), metric).compute_score(&Template::new(b.into(), metric))
        };
        let score_at_distance = |power| {
            let shifted = face.iter().zip(&step);
            let shifted: Vec<_> = shifted.map(|(a, b)| a + b * 1.1_f32.powi(power)).collect();
            compute_score(&face, &shifted)
        };
        let scores: Vec<_> = (-50..60).map(score_at_distance).collect();
        assert!(scores.is_sorted_by(|a, b| a > b), "{scores:?}");
        assert!(scores[0] < 1.0 && scores[scores.len() - 1] > -1.0);
        assert_eq!(compute_score(&face, &face), 1.0);
        let cosine = unit_templates[0].compute_score(&unit_templates[1]);
        assert!(
            (compute_score(unit_templates[0].values(), unit_templates[1].values()) - cosine).abs()
                < tolerance
        );
    }
    let names = Metric::ALL.map(|metric| metric.to_string());
    assert_eq!(names, ["cosine", "l2", "l1"]);
}

#[tokio::test]
async fn reopened_index_ranks_by_unnormalized_distance() {
    for metric in [Metric::L2, Metric::L1] {
        let (directory, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(2));
        let space = EmbeddingSpace { id: "a".into(), dimension: DIMENSION, metric };
        let faces: Vec<_> =
            (0..70).map(|_| generate_vector(0.5 + 2.0 * rng.f32(), &mut rng)).collect();
        let gallery = Gallery::open(directory.path(), space.clone()).await.unwrap();
        for (index, face) in faces.iter().enumerate() {
            let photo = NewPhoto {
                auxiliary_template: None,
                id: "photo".into(),
                spectrum: Spectrum::Visible,
                crop: Vec::new(),
                template: Template::new(face.clone(), metric),
            };
            let enrollment = Enrollment {
                terms: Default::default(),
                arrival_time: gallery.mark_arrival(),
                collection: COLLECTION.into(),
                subject_id: index.to_string(),
                metadata: Default::default(),
                photos: vec![photo],
            };
            gallery.enroll(enrollment).await.unwrap();
        }
        gallery.delete_subject(COLLECTION, "0").await.unwrap();
        gallery.close().await;

        let gallery = Gallery::open(directory.path(), space).await.unwrap();
        let view = gallery.get_view(COLLECTION).unwrap();
        let probe = perturb_vector(&faces[0], 0.5, &mut rng);
        let mut expected: Vec<_> = (1..faces.len()).collect();
        let distance_to_probe = |&index: &usize| compute_distance(metric, &probe, &faces[index]);
        expected.sort_by(|a, b| distance_to_probe(a).total_cmp(&distance_to_probe(b)));
        let probe = Template::new(probe, metric);
        let candidates = view.search_top_k(&probe, 100).visible;
        let actual = candidates.iter().map(|candidate| candidate.subject_id.parse().unwrap());
        assert_eq!(actual.collect::<Vec<usize>>(), expected);
        let best = view.get_templates(&candidates[0].subject_id).unwrap();
        assert_eq!(best[0].1.compute_score(&probe), candidates[0].score);
    }
}

/// Simulates embeddings as `common_component` + an offset of norm `subject_spread` + noise.
struct EmbeddingSimulator {
    metric: Metric,
    common_component: Vec<f32>,
    subject_spread: f32,
    rng: Rng,
}

impl EmbeddingSimulator {
    fn generate_subject(&mut self) -> Vec<f32> {
        perturb_vector(&self.common_component, self.subject_spread, &mut self.rng)
    }

    fn generate_embedding(&mut self, subject: &[f32]) -> Embedding {
        let values = perturb_vector(subject, 0.7 * self.subject_spread, &mut self.rng);
        Embedding { norm: template::l2_norm(&values), template: Template::new(values, self.metric) }
    }

    fn generate_frames(&mut self, subject: &[f32], count: usize) -> Vec<FaceObservation> {
        let generate_frame = |_| FaceObservation {
            is_spectrum_ambiguous: false,
            face: FACE,
            spectrum: Spectrum::Nir,
            brightness: 100.0,
            embedding: Ok(self.generate_embedding(subject)),
        };
        (0..count).map(generate_frame).collect()
    }

    fn fit_calibration(&mut self) -> Calibration {
        let generate_samples = |id: usize| {
            let face = self.generate_subject();
            SubjectSamples {
                id: id.to_string(),
                references: BySpectrum::from_fn(|_| vec![self.generate_embedding(&face).template]),
                probes: BySpectrum::from_fn(|_| vec![self.generate_embedding(&face)]),
            }
        };
        let subjects: Vec<_> = (0..80).map(generate_samples).collect();
        let fitted = fit_calibration(&subjects, CalibrationKey::default(), None, String::new());
        fitted.unwrap().calibration
    }
}

#[test]
fn fpir_holds_at_any_embedding_scale() {
    let shapes = [(0.2, 0.8), (1.0, 0.15), (3.0, 10.0)];
    for (metric, (common, subject_spread)) in
        Metric::ALL.iter().flat_map(|&metric| shapes.map(|shape| (metric, shape)))
    {
        let mut rng = Rng::with_seed(3);
        let mut simulator = EmbeddingSimulator {
            metric,
            common_component: generate_vector(common, &mut rng),
            subject_spread,
            rng,
        };
        let model = ScoreModel::new(simulator.fit_calibration(), MatcherKind::Networks);
        let subjects: Vec<_> = (0..20).map(|_| simulator.generate_subject()).collect();
        let build_references = |(id, face): (usize, &Vec<f32>)| {
            let photo = (Spectrum::Visible, simulator.generate_embedding(face).template);
            (id.to_string(), vec![photo])
        };
        let references =
            InMemoryReferences(subjects.iter().enumerate().map(build_references).collect());
        let matcher = Matcher::new(&model, &CohortStatistics::from_references(&references, &model));
        let risks = RiskTargets { verify: 0.01, identify: 0.05 };
        let identify_subject = |frames: &[FaceObservation]| match matcher
            .identify(&references, &Probe::new(frames), risks, 0)
            .unwrap()
            .decision
        {
            Decision::Match(candidate) => Some(candidate.subject_id),
            _ => None,
        };
        for count in [1, 5] {
            let case = format!("{metric}, {common} in common, {count} frames");
            for (id, face) in subjects.iter().enumerate() {
                let frames = simulator.generate_frames(face, count);
                assert_eq!(identify_subject(&frames), Some(id.to_string()), "{case}");
            }
            let identify_impostor = |_| {
                let face = simulator.generate_subject();
                identify_subject(&simulator.generate_frames(&face, count))
            };
            let false_positive_count = (0..200).filter_map(identify_impostor).count();
            assert!(
                false_positive_count <= 20,
                "{false_positive_count} of 200 impostors matched with {case}"
            );
        }

        let new_references = [0, 1]
            .map(|id| (Spectrum::Visible, simulator.generate_embedding(&subjects[id]).template));
        assert_eq!(
            matcher.check_reference_consistency(&references.0["0"], &new_references),
            [true, false]
        );
    }
}
