//! The calibration of a feature ensemble, measured on held-out subjects.

use serde::{Deserialize, Serialize};

use super::tail::interpolate_linear;
use super::{Calibration, CalibrationError};
use crate::types::spectrum::{BySpectrum, Spectrum};
use crate::types::versioned_json;

/// The maximum number of interior knots of a fitted [`QuantileMap`].
const KNOT_COUNT: usize = 40;

/// The parameters that put the ensemble's scores and the networks' scores on one scale.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EnsembleCalibration {
    /// The format version: [`Calibration::VERSION`].
    pub version: u32,
    /// The number of subspaces and their dimension.
    pub shape: [usize; 2],
    /// The impostor statistics of the cosine similarity between ensemble templates.
    pub calibration: Calibration,
    /// Maps summed sparse coefficients to that cosine similarity.
    #[serde(rename = "curve")]
    pub quantile_map: QuantileMap,
    /// The correlation between the networks' and the ensemble's impostor scores, indexed by probe
    /// spectrum, then reference spectrum.
    pub correlation: BySpectrum<BySpectrum<f64>>,
}

impl EnsembleCalibration {
    pub fn parse(json: &str) -> Result<Self, CalibrationError> {
        let mut parsed: Self = versioned_json::parse(json, Calibration::VERSION)?;
        parsed.calibration = parsed.calibration.validate()?;
        let is_in_range = Spectrum::ALL.into_iter().all(|probe| {
            let correlations = Spectrum::ALL.map(|reference| parsed.correlation[probe][reference]);
            correlations.iter().all(|value| (0.0..1.0).contains(value))
        });
        if !is_in_range || parsed.shape.contains(&0) {
            return Err(CalibrationError::Invalid(
                "the ensemble's `shape` must be positive, and each `correlation` in [0, 1)".into(),
            ));
        }
        Ok(parsed)
    }
}

/// Quantile mapping from a sum of sparse coefficients to the cosine similarity of equal rank.
///
/// The sums are mostly near zero with a heavy tail, so a mean and standard deviation do not describe
/// them. Mapped to cosines, they can be averaged with cosines and share their calibration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Vec<[f64; 2]>")]
pub struct QuantileMap(Vec<[f64; 2]>);

impl TryFrom<Vec<[f64; 2]>> for QuantileMap {
    type Error = &'static str;

    fn try_from(knots: Vec<[f64; 2]>) -> Result<Self, Self::Error> {
        if knots.len() < 2 || !knots.is_sorted_by(is_increasing) {
            return Err("`curve` must have at least 2 strictly increasing knots");
        }
        Ok(Self(knots))
    }
}

fn is_increasing(from: &[f64; 2], to: &[f64; 2]) -> bool {
    from[0] < to[0] && from[1] < to[1]
}

impl QuantileMap {
    /// Fits the map to `comparisons` of `[coefficient, cosine]`. They must include mated comparisons,
    /// because non-mated ones rarely reach the upper range.
    pub fn fit(comparisons: &[[f32; 2]]) -> Self {
        let [coefficients, cosines] = [0, 1].map(|axis| {
            let mut values: Vec<_> = comparisons.iter().map(|pair| f64::from(pair[axis])).collect();
            values.sort_by(f64::total_cmp);
            values
        });
        let (mut knots, last_knot) = (vec![[-1.0; 2]], [1.0; 2]);
        for step in 1..=KNOT_COUNT {
            // Knots are denser in the upper range, where the thresholds lie.
            let quantile = 1.0 - (1.0 - step as f64 / (KNOT_COUNT + 2) as f64).powi(2);
            let rank = (quantile * comparisons.len() as f64) as usize;
            if rank < comparisons.len()
                && let knot = [coefficients[rank], cosines[rank]]
                && is_increasing(&knots[knots.len() - 1], &knot)
                && is_increasing(&knot, &last_knot)
            {
                knots.push(knot);
            }
        }
        knots.push(last_knot);
        Self(knots)
    }

    pub(in crate::decision) fn to_cosine(&self, coefficient: f32) -> f32 {
        let points = self.0.iter().map(|&[x, y]| (x, y));
        interpolate_linear(points, coefficient.into()).clamp(-1.0, 1.0) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantile_map_inverts_monotonic_function() {
        let to_coefficient = |cosine: f32| cosine.max(0.0).powi(2);
        let cosines = (0..1000).map(|index| index as f32 / 1000.0 - 0.3);
        let pairs: Vec<_> = cosines.map(|cosine| [to_coefficient(cosine), cosine]).collect();
        let map = QuantileMap::fit(&pairs);
        assert_eq!(QuantileMap::try_from(map.0.clone()).as_ref(), Ok(&map));
        for cosine in [0.2, 0.45, 0.69, 1.0] {
            assert!((map.to_cosine(to_coefficient(cosine)) - cosine).abs() < 0.01);
        }
        assert!(map.to_cosine(-0.01) < map.to_cosine(0.0));
    }
}
