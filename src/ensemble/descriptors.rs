//! The 1,440 local descriptors of a face: one LBP and one HOG descriptor for each patch.

use std::ops::Range;

use super::{PATCH_GRID, hog, lbp};
use crate::vision::{EYE_ALIGNED_SIZE, PixelBuffer};

const PATCH_COUNT: usize = PATCH_GRID[0] * PATCH_GRID[1];

/// The descriptors of one face, quantized to 8 bits.
pub struct LocalDescriptors(Vec<u8>);

impl LocalDescriptors {
    /// The indices of the LBP descriptors, in row-major patch order.
    pub const LBP: Range<u32> = 0..PATCH_COUNT as u32;
    /// The indices of the HOG descriptors, in the same order.
    pub const HOG: Range<u32> = PATCH_COUNT as u32..2 * PATCH_COUNT as u32;
    pub const ALL: Range<u32> = Self::LBP.start..Self::HOG.end;

    /// Computes the descriptors of a face from [`crate::vision::align_by_eyes`].
    ///
    /// # Panics
    /// If `face` is not a grayscale image of [`EYE_ALIGNED_SIZE`].
    pub fn from_aligned_face(face: &PixelBuffer) -> Self {
        let shape = ([face.width(), face.height()], face.channels());
        assert_eq!(shape, (EYE_ALIGNED_SIZE, 1), "the face is not eye-aligned");
        let mut values = Vec::with_capacity(PATCH_COUNT * (lbp::BIN_COUNT + hog::BIN_COUNT));
        lbp::append_descriptors(face, &mut values);
        hog::append_descriptors(face, &mut values);
        Self(values)
    }

    /// Returns the total dimension of the descriptors at `indices`.
    pub fn count_values(indices: &[u32]) -> usize {
        let locations = indices.iter().map(|&index| locate_descriptor(index));
        locations.map(|(range, _)| range.len()).sum()
    }

    /// Concatenates the descriptors at `indices`, each of unit norm, at the start of `output`.
    pub fn gather_values(&self, indices: &[u32], mut output: &mut [f32]) {
        for &index in indices {
            let (range, step) = locate_descriptor(index);
            let (values, remainder) = output.split_at_mut(range.len());
            for (value, &quantized) in values.iter_mut().zip(&self.0[range]) {
                *value = f32::from(quantized) * step;
            }
            output = remainder;
        }
    }
}

/// Returns the byte range and the quantization step of the descriptor at `index`.
fn locate_descriptor(index: u32) -> (Range<usize>, f32) {
    let index = index as usize;
    let (start, bin_count, step) = if let Some(patch) = index.checked_sub(PATCH_COUNT) {
        let start = PATCH_COUNT * lbp::BIN_COUNT + patch * hog::BIN_COUNT;
        (start, hog::BIN_COUNT, hog::QUANTIZATION_STEP)
    } else {
        (index * lbp::BIN_COUNT, lbp::BIN_COUNT, lbp::QUANTIZATION_STEP)
    };
    (start..start + bin_count, step)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::template::l2_norm;

    /// Computes descriptor `index` of the image whose pixel at `(x, y)` is `intensity(x, y)`.
    fn compute_descriptor(mut intensity: impl FnMut(usize, usize) -> u8, index: u32) -> Vec<f32> {
        let [width, height] = EYE_ALIGNED_SIZE;
        let data = (0..width * height).map(|i| intensity(i % width, i / width));
        let face = PixelBuffer::new(width, height, data.collect());
        let mut values = vec![0.0; LocalDescriptors::count_values(&[index])];
        LocalDescriptors::from_aligned_face(&face).gather_values(&[index], &mut values);
        values
    }

    #[test]
    fn all_720_patches_have_unit_norm_descriptors() {
        assert_eq!(LocalDescriptors::LBP.len(), 720);
        assert_eq!(LocalDescriptors::HOG.len(), 720);
        let mut rng = fastrand::Rng::with_seed(1);
        for (index, bin_count) in [(0, 59), (719, 59), (720, 128), (1439, 128)] {
            let values = compute_descriptor(|_, _| rng.u8(..), index);
            assert_eq!(values.len(), bin_count);
            assert!((l2_norm(&values) - 1.0).abs() < 0.01);
        }
    }

    #[test]
    fn linear_ramp_fills_one_orientation_at_any_contrast() {
        let center = LocalDescriptors::HOG.start + 372;
        let rightward = compute_descriptor(|x, _| x as u8, center);
        let upward = compute_descriptor(|_, y| 255 - y as u8, center);
        for (values, orientation) in [(&rightward, 0), (&upward, 6)] {
            for (bin, &value) in values.iter().enumerate() {
                assert_eq!(value > 0.1, bin % 8 == orientation, "bin {bin}");
            }
        }
        let steeper = compute_descriptor(|x, _| (x.saturating_sub(75) * 2) as u8, center);
        assert_eq!(steeper, rightward);
    }

    #[test]
    fn descriptor_depends_only_on_its_patch() {
        // A bright square inside the patch in row 10 and column 5.
        let square = |x: usize, y: usize| {
            let is_inside = (46..50).contains(&x) && (86..90).contains(&y);
            if is_inside { 200 } else { 50 }
        };
        for indices in [LocalDescriptors::LBP, LocalDescriptors::HOG] {
            let is_affected = |row: u32, column: u32| {
                let index = indices.start + row * PATCH_GRID[0] as u32 + column;
                compute_descriptor(square, index) != compute_descriptor(|_, _| 50, index)
            };
            assert!(is_affected(10, 5) && !is_affected(10, 8) && !is_affected(7, 5));
        }
    }
}
