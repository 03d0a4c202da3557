//! Skin color statistics, and tone mapping toward the networks' training distribution.

use super::PixelBuffer;
use super::region_statistics::{FACE_REGION, PooledRegion, Region};
use crate::types::face::SKIN_TINT_RGB;
use crate::types::recognizer_spec::ToneMapping;
use crate::types::spectrum::Spectrum;
use crate::util::simd::dispatch_simd;

/// A darker face is scaled up to this brightness.
const MIN_FACE_BRIGHTNESS: f32 = 80.0;
/// The mean red intensity of a face in visible-light photos.
const MEAN_FACE_RED: f32 = 160.0;

/// Returns `(red - blue) / (red + blue)` for `region` of an aligned face, or zero for grayscale.
pub(super) fn compute_red_blue_contrast(aligned: &PixelBuffer, region: Region) -> f32 {
    let [red, blue] = [0, aligned.channels() - 1]
        .map(|channel| PooledRegion::new(aligned, channel, region.clone(), 2).mean());
    (red - blue) / (red + blue).max(1.0)
}

/// Maps an aligned face toward the tones of the recognizers' training photos.
///
/// An NIR face is gray and often washed out, but its contrast is not stretched, which would amplify
/// noise and shadows.
pub fn apply_tone_mapping(
    aligned: PixelBuffer,
    spectrum: Spectrum,
    mapping: ToneMapping,
) -> PixelBuffer {
    if mapping == ToneMapping::None {
        return aligned;
    }
    let gray = aligned.to_gray();
    let brightness = PooledRegion::new(&gray, 0, FACE_REGION, 4).mean();
    let brightness = brightness.clamp(1.0, 250.0);
    let gain = (MIN_FACE_BRIGHTNESS / brightness).max(1.0);
    let apply_gain = |intensity: u8| (f32::from(intensity) * gain / 255.0).min(1.0);
    if spectrum == Spectrum::Visible || mapping == ToneMapping::Brighten {
        return aligned.apply_lut(|intensity| quantize_intensity(apply_gain(intensity)));
    }
    let gamma = (MEAN_FACE_RED / 255.0).ln() / (brightness * gain / 255.0).ln();
    let table: [[u8; 3]; 256] = std::array::from_fn(|intensity| {
        let red = apply_gain(intensity as u8).powf(gamma);
        SKIN_TINT_RGB.map(|tint| quantize_intensity(red * tint))
    });
    let pixels = gray.data().iter().map(|&sample| table[usize::from(sample)]);
    let data = pixels.collect::<Vec<_>>().into_flattened();
    PixelBuffer::new(aligned.width(), aligned.height(), data)
}

/// Whether `image` has enough skin-colored pixels (red > green >= blue) for a face.
pub(super) fn has_skin_color(image: &PixelBuffer) -> bool {
    if image.channels() == 1 {
        return false;
    }
    let pixels = image.data().as_chunks::<3>().0;
    let mut skin_pixel_count = 0;
    dispatch_simd(
        #[inline(always)]
        || {
            let is_skin = pixels.iter().map(|&[red, green, blue]| {
                u32::from((red > green.saturating_add(green / 16 + 2)) & (green >= blue))
            });
            skin_pixel_count = is_skin.sum();
        },
    );
    // The smallest face that the detector finds has about this many pixels.
    skin_pixel_count >= 50_u32
}

/// Rounds an `intensity` from 0 to 1 to 8 bits.
pub(super) fn quantize_intensity(intensity: f32) -> u8 {
    (intensity * 255.0 + 0.5) as u8
}
