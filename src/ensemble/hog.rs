//! Histograms of oriented gradients (HOG), with the layout and normalization of SIFT.

use std::f32::consts::TAU;

use super::{PATCH_GRID, PATCH_STRIDE};
use crate::types::template::l2_norm;
use crate::vision::{EYE_ALIGNED_SIZE, PixelBuffer};

const ORIENTATION_COUNT: usize = 8;
/// The number of cells along one side of a patch.
const CELLS_PER_SIDE: usize = 4;
/// The side of a cell, in pixels.
const CELL_SIZE: usize = 2 * PATCH_STRIDE / CELLS_PER_SIDE;
pub(super) const BIN_COUNT: usize = CELLS_PER_SIDE * CELLS_PER_SIDE * ORIENTATION_COUNT;
/// Normalized values are clipped to this (L2-Hys), so that one strong edge does not dominate.
const CLIP_THRESHOLD: f32 = 0.2;
/// The factor that converts stored values to a descriptor of unit norm.
pub(super) const QUANTIZATION_STEP: f32 = 1.0 / 512.0;
/// Includes a padding cell at each end, which receives votes from the border pixels.
const CELLS_PER_ROW: usize = EYE_ALIGNED_SIZE[0] / CELL_SIZE + 2;

type CellHistogram = [f32; ORIENTATION_COUNT];

/// Appends each patch's descriptor to `values`. Overlapping patches share their cells, so SIFT's
/// Gaussian window is applied per cell, not per pixel.
pub(super) fn append_descriptors(face: &PixelBuffer, values: &mut Vec<u8>) {
    let cells = compute_cell_histograms(face);
    let gaussian: [f32; CELLS_PER_SIDE] = std::array::from_fn(|index| {
        let offset = (index as f32 + 0.5) / (CELLS_PER_SIDE as f32 / 2.0) - 1.0;
        (-offset * offset / 2.0).exp()
    });
    let mut patch = [0.0; BIN_COUNT];
    for y in 0..PATCH_GRID[1] {
        for x in 0..PATCH_GRID[0] {
            let first_cell = (y * CELLS_PER_ROW + x) * PATCH_STRIDE / CELL_SIZE + CELLS_PER_ROW + 1;
            for (index, bins) in patch.as_chunks_mut().0.iter_mut().enumerate() {
                let (row, column) = (index / CELLS_PER_SIDE, index % CELLS_PER_SIDE);
                let weight = gaussian[row] * gaussian[column];
                *bins = cells[first_cell + row * CELLS_PER_ROW + column].map(|sum| sum * weight);
            }
            let limit = CLIP_THRESHOLD * l2_norm(&patch);
            patch.iter_mut().for_each(|value| *value = value.min(limit));
            let scale = 1.0 / (l2_norm(&patch).max(1e-6) * QUANTIZATION_STEP);
            values.extend(patch.iter().map(|value| (value * scale + 0.5) as u8));
        }
    }
}

/// Accumulates gradient magnitudes by trilinear interpolation, over two orientations and four cells.
fn compute_cell_histograms(face: &PixelBuffer) -> Vec<CellHistogram> {
    let [width, height] = EYE_ALIGNED_SIZE;
    let get_row = |y: usize| &face.data()[y.min(height - 1) * width..][..width];
    // The two cells nearest to a coordinate, with their interpolation weights.
    let nearest_cells = |coordinate: usize| {
        let shifted = coordinate + CELL_SIZE / 2;
        let weight = ((shifted % CELL_SIZE) as f32 + 0.5) / CELL_SIZE as f32;
        let cell = shifted / CELL_SIZE;
        [(cell, 1.0 - weight), (cell + 1, weight)]
    };
    let mut cells = vec![[0.0; ORIENTATION_COUNT]; CELLS_PER_ROW * (height / CELL_SIZE + 2)];
    for y in 0..height {
        let (above, row, below) = (get_row(y.saturating_sub(1)), get_row(y), get_row(y + 1));
        let mut row_votes = [[0.0; ORIENTATION_COUNT]; CELLS_PER_ROW];
        for x in 0..width {
            let dx = f32::from(row[(x + 1).min(width - 1)]) - f32::from(row[x.saturating_sub(1)]);
            let dy = f32::from(below[x]) - f32::from(above[x]);
            let orientation = (dy.atan2(dx) / TAU + 1.0) * ORIENTATION_COUNT as f32;
            let (bin, magnitude) = (orientation as usize, (dx * dx + dy * dy).sqrt());
            let next_bin_vote = magnitude * (orientation - bin as f32);
            for (cell, weight) in nearest_cells(x) {
                row_votes[cell][bin % ORIENTATION_COUNT] += weight * (magnitude - next_bin_vote);
                row_votes[cell][(bin + 1) % ORIENTATION_COUNT] += weight * next_bin_vote;
            }
        }
        for (cell_row, weight) in nearest_cells(y) {
            let sums = cells[cell_row * CELLS_PER_ROW..][..CELLS_PER_ROW].as_flattened_mut();
            for (sum, vote) in sums.iter_mut().zip(row_votes.as_flattened()) {
                *sum += weight * vote;
            }
        }
    }
    cells
}
