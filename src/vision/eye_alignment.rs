//! The alignment of Klare and Jain: by the eyes alone, cropped inside the hairline.

use fast_image_resize::FilterType;

use super::PixelBuffer;
use super::crop::MAX_CROP_EYE_DISTANCE;
use crate::types::geometry::{Point, SimilarityTransform};

/// The width and height of an eye-aligned face.
pub const EYE_ALIGNED_SIZE: [usize; 2] = [200, 250];

/// The eye positions in an eye-aligned face, which then spans the lower forehead to the chin.
const EYE_POSITIONS: [Point; 2] = [[49.5, 70.0], [49.5 + MAX_CROP_EYE_DISTANCE, 70.0]];

/// Warps the face at `landmarks` to a grayscale image of [`EYE_ALIGNED_SIZE`], with a black border.
pub fn align_by_eyes(pixels: &PixelBuffer, landmarks: &[Point; 5]) -> PixelBuffer {
    let [width, height] = EYE_ALIGNED_SIZE;
    let to_source = SimilarityTransform::fit(&EYE_POSITIONS, &landmarks[..2]);
    let downscale = to_source.scale().max(1.0);
    let mut bounds = to_source.bounding_rect(height as f32);
    bounds.size = bounds.size.map(|length| length + 6.0 * downscale);
    let Some(region) = pixels.resample_region(bounds, downscale, FilterType::CatmullRom) else {
        return PixelBuffer::new(width, height, vec![0; width * height]);
    };
    let to_region = to_source.then(&region.to_source.inverse());
    let square = region.pixels.to_gray().warp(&to_region, height);
    let rows = square.data().chunks_exact(height).map(|row| &row[..width]);
    PixelBuffer::new(width, height, rows.collect::<Vec<_>>().concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eyes_map_to_reference_positions_at_any_scale() {
        for [left, right] in [[[200.0, 210.0], [230.0, 200.0]], [[100.0, 90.0], [300.0, 150.0_f32]]]
        {
            let radius = (right[0] - left[0]) / 12.0;
            let data = (0..500 * 500).map(|index| {
                let (x, y) = ((index % 500) as f32, (index / 500) as f32);
                let distances = [left, right].map(|eye| (eye[0] - x).hypot(eye[1] - y));
                255 * u8::from(distances[0].min(distances[1]) <= radius)
            });
            let pixels = PixelBuffer::new(500, 500, data.collect());
            let aligned = align_by_eyes(&pixels, &[left, right, [0.0; 2], [0.0; 2], [0.0; 2]]);
            assert_eq!([aligned.width(), aligned.height()], EYE_ALIGNED_SIZE);
            let is_bright = |x: usize, y: usize| aligned.data()[y * aligned.width() + x] > 127;
            assert!(is_bright(50, 70) && is_bright(150, 70));
            assert!(!is_bright(100, 70) && !is_bright(50, 85) && !is_bright(150, 55));
        }
    }
}
