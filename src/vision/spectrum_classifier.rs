//! Distinguishes a visible-light face from an NIR face, which may have a color cast.

use std::ops::Range;

use super::PixelBuffer;
use super::region_statistics::FACE_REGION;
use crate::types::spectrum::Spectrum;
use crate::types::template::dot;

/// The side, in pixels, of the cells over which color is averaged.
const CELL_SIZE: usize = 4;
/// From this intensity a channel may be clipped, which would give a color cast a second hue.
const MIN_CLIPPED_INTENSITY: u8 = 250;
/// With fewer unclipped cells, the color statistics are unreliable.
const MIN_CELL_COUNT: usize = 40;
/// In visible light, lips, eyes and skin differ in chroma by over 2.5% of the face's brightness.
const MIN_CHROMA_VARIATION: f32 = 0.022;
/// In skin of any tone, red exceeds green by at least this fraction of the brightness.
const MIN_RED_MINUS_GREEN: f32 = 0.03;
/// Skin is never purple, which is how a camera without an IR-cut filter renders it.
const MAX_BLUE_MINUS_GREEN: f32 = 0.12;

/// Blotchy sensor noise under a color cast can exceed [`MIN_CHROMA_VARIATION`]. It rarely reaches this
/// variation, or, being asymmetric, this variation between the two sides of the face.
const MIN_DISTINCT_CHROMA_VARIATION: f32 = 0.045;
const MIN_SYMMETRIC_CHROMA_VARIATION: f32 = 0.03;
/// In skin under most light, green exceeds blue by this fraction of red minus green. In a pink cast
/// it does not.
const MIN_SKIN_YELLOWNESS: f32 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpectrumClassification {
    pub spectrum: Spectrum,
    /// True for every face without distinct natural color: gray may be daylight, and faint color may
    /// be noise.
    pub is_ambiguous: bool,
}

/// The mean color of an unclipped cell.
struct ColorCell {
    position: [usize; 2],
    brightness: f32,
    /// Red minus green, and blue minus green.
    chroma: [f32; 2],
}

/// Classifies an aligned face. A face without natural color may be NIR and is classified as NIR,
/// which has the stricter thresholds.
pub fn classify_spectrum(aligned: &PixelBuffer) -> SpectrumClassification {
    let colorless = SpectrumClassification { spectrum: Spectrum::Nir, is_ambiguous: true };
    if aligned.channels() != 3 {
        return colorless;
    }
    let cells = collect_unclipped_cells(aligned);
    if cells.len() < MIN_CELL_COUNT {
        return colorless;
    }
    let brightness = mean(cells.iter().map(|cell| cell.brightness));
    let [red, blue] = [0, 1].map(|axis| mean(cells.iter().map(|cell| cell.chroma[axis])));
    if red <= MIN_RED_MINUS_GREEN * brightness || blue >= MAX_BLUE_MINUS_GREEN * brightness {
        return colorless;
    }
    let [variation, symmetric_variation] =
        compute_chroma_variation(&cells, brightness).map(|variation| variation / brightness);
    let is_distinct = variation > MIN_DISTINCT_CHROMA_VARIATION
        || symmetric_variation > MIN_SYMMETRIC_CHROMA_VARIATION;
    if variation > MIN_CHROMA_VARIATION && (is_distinct || -blue > MIN_SKIN_YELLOWNESS * red) {
        SpectrumClassification { spectrum: Spectrum::Visible, is_ambiguous: !is_distinct }
    } else {
        colorless
    }
}

fn collect_unclipped_cells(aligned: &PixelBuffer) -> Vec<ColorCell> {
    let pixels = aligned.data().as_chunks::<3>().0;
    let [columns, rows] = FACE_REGION.map(|range| range.step_by(CELL_SIZE));
    rows.flat_map(|y| columns.clone().map(move |x| [x, y]))
        .filter_map(|position @ [x, y]| {
            let rows = (y..y + CELL_SIZE).map(|y| &pixels[y * aligned.width() + x..][..CELL_SIZE]);
            let mut sums = [0.0; 3];
            for pixel in rows.flatten() {
                if pixel.iter().any(|&sample| sample >= MIN_CLIPPED_INTENSITY) {
                    return None;
                }
                sums = [0, 1, 2].map(|channel| sums[channel] + f32::from(pixel[channel]));
            }
            let [red, green, blue] = sums.map(|sum| sum / (CELL_SIZE * CELL_SIZE) as f32);
            Some(ColorCell {
                position,
                brightness: (red + green + blue) / 3.0,
                chroma: [red - green, blue - green],
            })
        })
        .collect()
}

/// Returns the RMS chroma variation that neither a color cast nor noise explains.
///
/// Under a cast, chroma is a function of brightness, so a quadratic in brightness is regressed out
/// (by Gram-Schmidt). Noise is independent between distant cells, so the results are the roots of the
/// residuals' covariance at a horizontal lag of two cells, and between mirrored cells.
fn compute_chroma_variation(cells: &[ColorCell], brightness: f32) -> [f32; 2] {
    let mut basis: Vec<Vec<f32>> = Vec::new();
    for power in 0..3 {
        let monomial = cells.iter().map(|cell| (cell.brightness - brightness).powi(power));
        basis.push(subtract_projections(&basis, monomial.collect()));
    }
    let residuals = [0, 1].map(|axis| {
        subtract_projections(&basis, cells.iter().map(|cell| cell.chroma[axis]).collect())
    });
    let Range { start: left, end: right } = FACE_REGION[0];
    let compute_covariance = |find_partner_column: &dyn Fn(usize) -> usize| {
        let products = cells.iter().enumerate().filter_map(|(i, cell)| {
            let [x, y] = cell.position;
            let partner = [find_partner_column(x), y];
            let row_length = (right - left) / CELL_SIZE;
            let j = (i..cells.len()).take(row_length).find(|&j| cells[j].position == partner)?;
            (partner[0] >= x + 2 * CELL_SIZE)
                .then(|| residuals.iter().map(|chroma| chroma[i] * chroma[j]).sum())
        });
        mean(products).max(0.0).sqrt()
    };
    [
        compute_covariance(&|x| x + 2 * CELL_SIZE),
        compute_covariance(&|x| left + right - CELL_SIZE - x),
    ]
}

/// Subtracts from `values` their projection onto each vector of the orthogonal `basis`.
fn subtract_projections(basis: &[Vec<f32>], mut values: Vec<f32>) -> Vec<f32> {
    for vector in basis {
        let coefficient = dot(&values, vector) / dot(vector, vector).max(1e-3);
        for (value, component) in values.iter_mut().zip(vector) {
            *value -= coefficient * component;
        }
    }
    values
}

fn mean(values: impl Iterator<Item = f32>) -> f32 {
    let (sum, count) = values.fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / f32::max(count, 1.0)
}
