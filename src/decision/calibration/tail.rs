//! The upper tail of the impostor distribution, which converts between z-scores and FMR.

use serde::{Deserialize, Serialize};

/// The z-scores that impostor scores exceed with probability 10⁻¹, 10⁻², 10⁻³ and so on.
///
/// All spectrum pairs share one shape, so plentiful data for one pair serves all of them. The
/// log-probability is interpolated linearly between the quantiles, and extrapolated with the last
/// slope. Measured tails become steeper further out, so the extrapolation is conservative.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<f64>")]
pub struct TailQuantiles(Vec<f64>);

impl TryFrom<Vec<f64>> for TailQuantiles {
    type Error = &'static str;

    fn try_from(z_scores: Vec<f64>) -> Result<Self, Self::Error> {
        if z_scores.len() >= 2 && z_scores[0] > 0.0 && z_scores.is_sorted_by(|a, b| a < b) {
            Ok(Self(z_scores))
        } else {
            Err("`tail` must have at least 2 positive, strictly increasing z-scores")
        }
    }
}

impl TailQuantiles {
    pub fn z_scores(&self) -> &[f64] {
        &self.0
    }

    /// The survival function: the probability that an impostor score exceeds `z_score`.
    pub fn probability_above(&self, z_score: f64) -> f64 {
        let points = self.knots().map(|(decades, z_score)| (z_score, decades));
        10f64.powf(-interpolate_linear(points, z_score).max(0.0))
    }

    /// The inverse of [`Self::probability_above`].
    pub fn z_score_at(&self, probability: f64) -> f64 {
        interpolate_linear(self.knots(), -probability.log10())
    }

    /// The points `(-log10(probability), z_score)`, from the mean, which has probability 1/2.
    fn knots(&self) -> impl Iterator<Item = (f64, f64)> {
        let measured = (1..).map(f64::from).zip(self.0.iter().copied());
        std::iter::once((std::f64::consts::LOG10_2, 0.0)).chain(measured)
    }
}

/// Interpolates linearly at `x` between `points`, sorted by x, and extrapolates beyond both ends.
pub(super) fn interpolate_linear(mut points: impl Iterator<Item = (f64, f64)>, x: f64) -> f64 {
    let mut segment = [(); 2].map(|()| points.next().expect("at least 2 points"));
    for next in points {
        if x > segment[1].0 {
            segment = [segment[1], next];
        }
    }
    let [(x0, y0), (x1, y1)] = segment;
    y0 + (y1 - y0) * (x - x0) / (x1 - x0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn z_score_at_inverts_probability_above() {
        let tail = TailQuantiles::try_from(vec![1.3, 2.4, 3.2]).unwrap();
        for (probability, z_score) in [(0.5, 0.0), (1e-2, 2.4), (1e-3, 3.2), (1e-5, 4.8)] {
            assert!((tail.z_score_at(probability) - z_score).abs() < 1e-9);
            assert!((tail.probability_above(z_score) / probability - 1.0).abs() < 1e-9);
        }
        assert_eq!(tail.probability_above(-5.0), 1.0);
        assert!(TailQuantiles::try_from(vec![1.3, 1.3]).is_err());
    }
}
