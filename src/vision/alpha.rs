//! Removes an alpha channel, leaving what a viewer shows on a white background.
//!
//! The background is white because dim faces are brightened: on black, a face that is almost fully
//! transparent would be restored.

use image::Primitive;

use super::pixel_buffer::convert_to_8_bit;
use crate::util::simd::dispatch_simd;

/// How the color samples of a pixel relate to its alpha.
#[derive(Clone, Copy)]
pub(super) enum AlphaMode {
    /// They are independent of it.
    Straight,
    /// They are already multiplied by it.
    Premultiplied,
}

/// An 8-bit or 16-bit sample.
pub(super) trait Sample: Primitive + Ord + Into<u32> {
    /// Converts color samples to 8 bits.
    fn convert_to_8_bit(samples: Vec<Self>) -> Vec<u8>;
}

impl Sample for u8 {
    fn convert_to_8_bit(samples: Vec<Self>) -> Vec<u8> {
        samples
    }
}

impl Sample for u16 {
    fn convert_to_8_bit(samples: Vec<Self>) -> Vec<u8> {
        convert_to_8_bit(&samples)
    }
}

/// Converts pixels of `CHANNELS` samples, with alpha last, to 8-bit pixels of `COLORS` samples.
///
/// An alpha channel that is zero everywhere is ignored, as some cameras leave it unset.
pub(super) fn flatten_alpha<T: Sample, const CHANNELS: usize, const COLORS: usize>(
    samples: Vec<T>,
    mode: AlphaMode,
) -> Vec<u8> {
    let (transparent, opaque) = (T::DEFAULT_MIN_VALUE, T::DEFAULT_MAX_VALUE);
    let pixels = samples.as_chunks::<CHANNELS>().0;
    let mut colors = vec![transparent; pixels.len() * COLORS];
    // The alpha range is measured during the copy, so an opaque image takes a single pass.
    let mut alpha_range = (opaque, transparent);
    dispatch_simd(
        #[inline(always)]
        || {
            let (mut min_alpha, mut max_alpha) = (opaque, transparent);
            for (color, pixel) in colors.as_chunks_mut::<COLORS>().0.iter_mut().zip(pixels) {
                *color = std::array::from_fn(|channel| pixel[channel]);
                min_alpha = min_alpha.min(pixel[COLORS]);
                max_alpha = max_alpha.max(pixel[COLORS]);
            }
            alpha_range = (min_alpha, max_alpha);
        },
    );
    let (min_alpha, max_alpha) = alpha_range;
    if min_alpha == opaque || max_alpha == transparent {
        // The conversion can reuse this memory.
        drop(samples);
        return T::convert_to_8_bit(colors);
    }

    // Invisible samples must not count toward the bit depth of a 16-bit image.
    for (color, pixel) in colors.as_chunks_mut::<COLORS>().0.iter_mut().zip(pixels) {
        if pixel[COLORS] == transparent {
            color.fill(transparent);
        }
    }
    let mut colors = T::convert_to_8_bit(colors);
    let opaque: u32 = opaque.into();
    for (color, pixel) in colors.as_chunks_mut::<COLORS>().0.iter_mut().zip(pixels) {
        let alpha: u32 = pixel[COLORS].into();
        let weight = match mode {
            AlphaMode::Straight => alpha,
            AlphaMode::Premultiplied => opaque,
        };
        for intensity in color {
            let sum = u32::from(*intensity) * weight + 255 * (opaque - alpha);
            *intensity = ((sum + opaque / 2) / opaque).min(255) as u8;
        }
    }
    colors
}
