//! Random training augmentation, including the simulation of NIR from visible images.

use std::ops::Range;

use fastrand::Rng;

use crate::types::recognizer_spec::RecognizerSpec;
use crate::types::spectrum::Spectrum;
use crate::vision::{ALIGNED_FACE_SIZE, Crop, PixelBuffer};

/// Inter-eye distances to downscale to, equivalent to an aligned face of 40 to 112 pixels.
const EYE_DISTANCE_RANGE_PIXELS: Range<f32> = 12.0..34.0;
/// Maximum shift of all landmarks together, as a fraction of the face size.
const MAX_SHIFT_FRACTION: f32 = 0.035;
/// Maximum independent jitter of each landmark, as a fraction of the face size.
const MAX_JITTER_FRACTION: f32 = 0.03;

/// Returns a randomly augmented NIRNet input for `crop`.
pub(super) fn augment_face(
    crop: Crop,
    spectrum: Spectrum,
    spec: &RecognizerSpec,
    rng: &mut Rng,
) -> PixelBuffer {
    let mut crop = match spectrum {
        Spectrum::Visible => {
            let pixels = crop.pixels.to_red_channel();
            let crop = Crop { pixels, ..crop }
                .downscale_to_eye_distance(sample_uniform(EYE_DISTANCE_RANGE_PIXELS, rng));
            // Skin and hair reflectance differ less in NIR, which brightens dark regions.
            apply_random_lighting(crop, [0.3..1.1, 0.0..0.4, 0.0..0.6], rng)
        }
        Spectrum::Nir => {
            let pixels = crop.pixels.to_gray();
            let eye_distance = sample_uniform(
                EYE_DISTANCE_RANGE_PIXELS.start * 1.25..EYE_DISTANCE_RANGE_PIXELS.end * 1.5,
                rng,
            );
            apply_random_lighting(
                Crop { pixels, ..crop }.downscale_to_eye_distance(eye_distance),
                [0.7..1.5, -0.15..0.15, 0.0..0.2],
                rng,
            )
        }
    };
    let [max_shift, max_jitter] = [MAX_SHIFT_FRACTION, MAX_JITTER_FRACTION]
        .map(|fraction| fraction * crop.scale() * ALIGNED_FACE_SIZE as f32);
    let shift = [(); 2].map(|()| sample_uniform(-max_shift..max_shift, rng));
    for point in &mut crop.landmarks {
        *point = [0, 1]
            .map(|axis| point[axis] + shift[axis] + sample_uniform(-max_jitter..max_jitter, rng));
    }
    let face = crop.preprocess_face(spec, Spectrum::Nir);
    if rng.bool() { face.flip_horizontal() } else { face }
}

/// Applies noise and a gamma, black level and radial falloff drawn from `ranges` to a gray crop.
/// The falloff models an on-axis illuminator, which lights the center of the face most.
fn apply_random_lighting(crop: Crop, ranges: [Range<f32>; 3], rng: &mut Rng) -> Crop {
    let [gamma, black_level, falloff] = ranges.map(|range| sample_uniform(range, rng));
    let noise = sample_uniform(0.0..6.0, rng);
    let lut: [f32; 256] = std::array::from_fn(|intensity| {
        255.0 * (black_level + (1.0 - black_level) * (intensity as f32 / 255.0).powf(gamma))
    });
    let (pixels, [nose_x, nose_y]) = (&crop.pixels, crop.landmarks[2]);
    let radius = crop.scale() * ALIGNED_FACE_SIZE as f32 / 2.0;
    let intensities = pixels.data().iter().enumerate().map(|(index, &intensity)| {
        let (x, y) = ((index % pixels.width()) as f32, (index / pixels.width()) as f32);
        let squared_distance = ((x - nose_x).powi(2) + (y - nose_y).powi(2)) / radius.powi(2);
        let pixel_noise = noise * (rng.f32() - rng.f32());
        (lut[usize::from(intensity)] / (1.0 + falloff * squared_distance) + pixel_noise + 0.5) as u8
    });
    Crop {
        pixels: PixelBuffer::new(pixels.width(), pixels.height(), intensities.collect()),
        ..crop
    }
}

fn sample_uniform(range: Range<f32>, rng: &mut Rng) -> f32 {
    range.start + (range.end - range.start) * rng.f32()
}
