//! Uniform local binary patterns (LBP) with eight neighbors.

use std::f32::consts::FRAC_1_SQRT_2;

use super::{PATCH_GRID, PATCH_STRIDE};
use crate::vision::{EYE_ALIGNED_SIZE, PixelBuffer};

/// One bin for each of the 58 patterns with at most two bit transitions, and one for all others.
pub(super) const BIN_COUNT: usize = 59;
/// The factor that converts stored values to a descriptor of unit norm.
pub(super) const QUANTIZATION_STEP: f32 = 1.0 / 255.0;
/// The distance to the neighbors, in pixels. At 1, a sharp photo shows mostly sensor noise.
const RADIUS: usize = 2;

/// Bins are ordered by the length of the pattern's run of ones, then by its rotation.
const PATTERN_TO_BIN: [u8; 256] = {
    let mut bins = [BIN_COUNT as u8 - 1; 256];
    (bins[0], bins[255]) = (0, BIN_COUNT as u8 - 2);
    let mut index = 0;
    while index < 56 {
        let run = (1u8 << (index / 8 + 1)) - 1;
        bins[run.rotate_right(index % 8) as usize] = index as u8 + 1;
        index += 1;
    }
    bins
};

/// Returns the bin of each pixel of the grayscale image `gray`, which is padded with zeros.
pub fn compute_lbp_bins(gray: &PixelBuffer) -> Vec<u8> {
    let (width, stride) = (gray.width(), gray.width() + 2 * RADIUS);
    let mut padded = vec![0.0; stride * (gray.height() + 2 * RADIUS)];
    let padded_rows = padded[RADIUS * stride..].chunks_exact_mut(stride);
    for (padded_row, row) in padded_rows.zip(gray.data().chunks_exact(width)) {
        for (value, &sample) in padded_row[RADIUS..].iter_mut().zip(row) {
            *value = f32::from(sample);
        }
    }

    // A diagonal neighbor is interpolated bilinearly from the pixels at offsets 1 and 2 on each axis.
    let t = RADIUS as f32 * FRAC_1_SQRT_2 - 1.0;
    let weights = [(1.0 - t) * (1.0 - t), t * (1.0 - t), t * t];
    let mut bins = Vec::with_capacity(gray.data().len());
    for y in 0..gray.height() {
        let rows: [&[f32]; 5] = std::array::from_fn(|dy| &padded[(y + dy) * stride..][..stride]);
        for x in 0..width {
            let [a, b, c, d, e] = rows.map(|row| &row[x..x + 5]);
            let center = c[2];
            // Differences are interpolated, so that a flat area gives exactly zero.
            let diagonal = |near: &[f32], far: &[f32], [inner, outer]: [usize; 2]| {
                weights[0] * (near[inner] - center)
                    + weights[1] * (near[outer] + far[inner] - 2.0 * center)
                    + weights[2] * (far[outer] - center)
                    >= 0.0
            };
            let pattern = u8::from(c[4] >= center)
                | u8::from(diagonal(b, a, [3, 4])) << 1
                | u8::from(a[2] >= center) << 2
                | u8::from(diagonal(b, a, [1, 0])) << 3
                | u8::from(c[0] >= center) << 4
                | u8::from(diagonal(d, e, [1, 0])) << 5
                | u8::from(e[2] >= center) << 6
                | u8::from(diagonal(d, e, [3, 4])) << 7;
            bins.push(PATTERN_TO_BIN[usize::from(pattern)]);
        }
    }
    bins
}

/// Appends each patch's histogram to `values`. It stores the square root of each frequency (the
/// Hellinger mapping), which gives the descriptor unit norm, like a HOG descriptor.
pub(super) fn append_descriptors(face: &PixelBuffer, values: &mut Vec<u8>) {
    let [columns, rows] = PATCH_GRID.map(|patch_count| patch_count + 1);
    let mut cells = vec![[0u8; BIN_COUNT]; columns * rows];
    let bins = compute_lbp_bins(face);
    let bin_rows = bins.chunks_exact(EYE_ALIGNED_SIZE[0]);
    for (y, row) in bin_rows.take(rows * PATCH_STRIDE).enumerate() {
        let cell_row = &mut cells[y / PATCH_STRIDE * columns..];
        for (cell, bins) in cell_row.iter_mut().zip(row.chunks_exact(PATCH_STRIDE)) {
            bins.iter().for_each(|&bin| cell[usize::from(bin)] += 1);
        }
    }

    const PATCH_PIXELS: usize = 4 * PATCH_STRIDE * PATCH_STRIDE;
    let square_roots: [u8; PATCH_PIXELS + 1] = std::array::from_fn(|count| {
        ((count as f32 / PATCH_PIXELS as f32).sqrt() / QUANTIZATION_STEP).round() as u8
    });
    for y in 0..PATCH_GRID[1] {
        for x in 0..PATCH_GRID[0] {
            let patch = &cells[y * columns + x..];
            let [a, b, c, d] = [0, 1, columns, columns + 1].map(|offset| &patch[offset]);
            values.extend((0..BIN_COUNT).map(|bin| {
                square_roots[usize::from(a[bin] + b[bin]) + usize::from(c[bin] + d[bin])]
            }));
        }
    }
}
