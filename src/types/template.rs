//! Face templates, their embedding spaces and their comparison.

use std::f32::consts::FRAC_PI_2;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// How two templates of one embedding space are compared. Every score is in [-1, 1], and higher
/// means more similar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Metric {
    /// The cosine similarity of two embeddings.
    Cosine,
    /// The Euclidean distance between two unnormalized embeddings.
    L2,
    /// The Manhattan distance between two unnormalized embeddings.
    L1,
}

impl Metric {
    pub const ALL: [Self; 3] = [Self::Cosine, Self::L2, Self::L1];

    fn compute_score(self, a: &[f32], b: &[f32]) -> f32 {
        match self {
            Self::Cosine => dot(a, b),
            Self::L2 => score_from_squared_distance(sum_terms(a, b, |a, b| (a - b) * (a - b))),
            // Scaled to equal the Euclidean distance when the differences are normally distributed.
            Self::L1 => {
                let distance = sum_terms(a, b, |a, b| (a - b).abs());
                score_from_squared_distance(distance * distance * FRAC_PI_2 / a.len() as f32)
            }
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Maps a squared distance to a score. Up to 2, it is the cosine between unit vectors at that
/// distance; beyond, it approaches -1 smoothly, so that every distance has a valid score.
pub fn score_from_squared_distance(squared_distance: f32) -> f32 {
    if squared_distance <= 2.0 {
        1.0 - squared_distance / 2.0
    } else {
        2.0 / squared_distance - 1.0
    }
}

/// The inverse of [`score_from_squared_distance`].
pub fn squared_distance_from_score(score: f32) -> f32 {
    if score >= 0.0 { 2.0 * (1.0 - score) } else { 2.0 / (1.0 + score) }
}

/// Identifies the model that produced a template. Templates of different spaces are never compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EmbeddingSpace {
    /// A hex hash of VisNet's float weights, the preprocessing and the augmentations.
    pub id: String,
    pub dimension: usize,
    pub metric: Metric,
}

/// A face's feature vector. `Debug` omits the values, to keep biometric data out of logs.
#[derive(Clone, PartialEq)]
pub struct Template {
    values: Box<[f32]>,
    metric: Metric,
    auxiliary_template: Option<Arc<Self>>,
}

impl Template {
    /// Wraps a network's raw output, normalizing it if `metric` is the cosine.
    pub fn new(values: Vec<f32>, metric: Metric) -> Self {
        match metric {
            Metric::Cosine => Self::new_normalized(values),
            Metric::L2 | Metric::L1 => Self::from_stored(values, metric),
        }
    }

    /// L2-normalizes `values` for the cosine metric. A zero vector stays zero and always scores zero.
    pub fn new_normalized(mut values: Vec<f32>) -> Self {
        let norm = l2_norm(&values).max(f32::MIN_POSITIVE);
        values.iter_mut().for_each(|value| *value /= norm);
        Self::from_stored(values, Metric::Cosine)
    }

    /// Restores a template, bit for bit, from its [`Self::values`].
    pub fn from_stored(values: Vec<f32>, metric: Metric) -> Self {
        Self { values: values.into(), metric, auxiliary_template: None }
    }

    pub fn with_auxiliary_template(mut self, template: Self) -> Self {
        self.auxiliary_template = Some(Arc::new(template));
        self
    }

    /// The feature ensemble's template of the same face, used for reranking and not for search.
    pub fn auxiliary_template(&self) -> Option<&Self> {
        self.auxiliary_template.as_deref()
    }

    pub fn values(&self) -> &[f32] {
        &self.values
    }

    pub fn is_finite(&self) -> bool {
        self.values.iter().all(|value| value.is_finite())
    }

    pub fn metric(&self) -> Metric {
        self.metric
    }

    /// Returns the similarity to `other`, which must be of the same embedding space.
    pub fn compute_score(&self, other: &Self) -> f32 {
        assert_eq!(self.metric, other.metric, "template metrics differ");
        self.score_values(&other.values)
    }

    /// Returns the similarity to the [`Self::values`] of another template.
    pub fn score_values(&self, other: &[f32]) -> f32 {
        self.metric.compute_score(&self.values, other)
    }
}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Template({} values)", self.values.len())
    }
}

/// A subject returned by a search.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub subject_id: String,
    /// The score of the subject's best reference.
    pub score: f32,
}

pub fn l2_norm(values: &[f32]) -> f32 {
    dot(values, values).sqrt()
}

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    sum_terms(a, b, |a, b| a * b)
}

/// Sums `term` over the element pairs in 16 fixed lanes, so that the loop vectorizes and the result
/// is identical on every machine.
#[inline(always)]
fn sum_terms(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f32 {
    assert_eq!(a.len(), b.len(), "vector lengths differ");
    let ((a, a_tail), (b, b_tail)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut lanes = [0.0; 16];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..16 {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    let tail = a_tail.iter().zip(b_tail).map(|(&a, &b)| term(a, b));
    lanes.into_iter().chain(tail).sum()
}
