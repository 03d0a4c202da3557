//! Face quality assessment. Low-quality faces of different subjects match each other, so enrollment
//! is strict; a probe only has to be recognizable.

use super::PixelBuffer;
use super::region_statistics::{FACE_REGION, PooledRegion, Region, rms};
use super::tone_mapping::compute_red_blue_contrast;
use crate::types::face::{Face, QualityFailure};

const EYE_REGIONS: [Region; 2] = [[32..46, 46..60], [66..80, 46..60]];
const FOREHEAD_REGION: Region = [44..68, 34..50];
const UPPER_FACE_REGION: Region = [30..82, 40..62];
const CHEEK_REGION: Region = [34..78, 64..78];
const MOUTH_REGION: Region = [44..68, 82..100];

const LAPLACIAN_KERNEL: [[f32; 3]; 3] = [[0.0, -1.0, 0.0], [-1.0, 4.0, -1.0], [0.0, -1.0, 0.0]];
/// Immerkær's noise estimation kernel, which cancels edges and shading.
const NOISE_KERNEL: [[f32; 3]; 3] = [[1.0, -2.0, 1.0], [-2.0, 4.0, -2.0], [1.0, -2.0, 1.0]];
/// The median absolute response of [`NOISE_KERNEL`] to Gaussian noise of unit variance.
const UNIT_NOISE_MEDIAN_RESPONSE: f32 = 4.05;

/// Quality measures. They depend on the analysis crop alone, not on the rest of the frame.
#[derive(Clone, Copy, Debug)]
pub struct FaceQuality {
    /// The detector's confidence.
    pub confidence: f32,
    /// The inter-eye distance in the full-size image, in pixels.
    pub eye_distance: f32,
    /// The mean intensity, from 0 to 255.
    pub brightness: f32,
    /// The fraction of the face that is clipped to white.
    pub clipped_fraction: f32,
    /// The ratio of fine to coarse Laplacian RMS: about 0.65 in a typical photo, 0.3 without detail.
    pub sharpness: f32,
    /// The ratio of the noise's standard deviation to the face's.
    pub noise: f32,
    /// Whether the mouth or both eyes appear occluded.
    pub is_occluded: bool,
}

/// The limits on [`FaceQuality`] for enrollment or for probes.
#[derive(Clone, Copy, Debug)]
pub struct QualityThresholds {
    limits: FaceQuality,
}

impl QualityThresholds {
    pub const ENROLLMENT: Self = Self {
        limits: FaceQuality {
            confidence: 0.89,
            eye_distance: 16.0,
            brightness: 10.0,
            clipped_fraction: 0.25,
            sharpness: 0.41,
            noise: 0.25,
            is_occluded: false,
        },
    };

    pub const PROBE: Self = Self {
        limits: FaceQuality {
            confidence: 0.0,
            eye_distance: 10.0,
            brightness: 5.0,
            clipped_fraction: 0.6,
            sharpness: 0.35,
            noise: 0.8,
            is_occluded: true,
        },
    };

    /// Returns the first check that `face` fails. Causes are checked before their symptoms.
    pub fn check_quality(&self, face: &FaceQuality) -> Result<(), QualityFailure> {
        use QualityFailure::*;
        let limits = &self.limits;
        let checks = [
            (face.eye_distance < limits.eye_distance, TooSmall),
            (face.brightness < limits.brightness, TooDark),
            (face.clipped_fraction > limits.clipped_fraction, Overexposed),
            (face.noise > limits.noise, Noisy),
            (face.sharpness < limits.sharpness, Blurred),
            (face.is_occluded && !limits.is_occluded, Indistinct),
            (face.confidence < limits.confidence, Indistinct),
        ];
        checks
            .into_iter()
            .try_for_each(|(has_failed, failure)| if has_failed { Err(failure) } else { Ok(()) })
    }
}

impl FaceQuality {
    /// Measures `aligned`, the analysis crop of `face`, which is in full-size image coordinates.
    pub fn measure_face(face: &Face, aligned: &PixelBuffer) -> Self {
        let gray = aligned.to_gray();
        let [pixels, fine, coarse] =
            [1, 2, 4].map(|cell_size| PooledRegion::new(&gray, 0, FACE_REGION, cell_size));
        let contrast = coarse.std_dev().max(0.1);
        let [fine_detail, coarse_detail] =
            [&fine, &coarse].map(|region| rms(region.apply_kernel(LAPLACIAN_KERNEL)));

        let mut noise = pixels.apply_kernel(NOISE_KERNEL);
        let median_index = noise.len() / 2;
        let (_, median, _) =
            noise.select_nth_unstable_by(median_index, |a, b| a.abs().total_cmp(&b.abs()));
        let clipped = pixels.values.iter().filter(|&&value| value >= 248.0);
        Self {
            confidence: face.confidence,
            eye_distance: face.eye_distance(),
            brightness: coarse.mean(),
            clipped_fraction: clipped.count() as f32 / pixels.values.len() as f32,
            sharpness: fine_detail / coarse_detail.max(0.1),
            noise: median.abs() / UNIT_NOISE_MEDIAN_RESPONSE / contrast,
            is_occluded: is_occluded(aligned, &gray, contrast),
        }
    }
}

/// Detects masks and sunglasses. Both lack the vertical gradients of lips and eyelids, lenses are
/// much darker than cheeks, and a mask differs in color from the forehead or is uniformly brighter
/// than the upper face. Each threshold is at the extreme of unoccluded faces.
fn is_occluded(aligned: &PixelBuffer, gray: &PixelBuffer, contrast: f32) -> bool {
    let pool = |region| PooledRegion::new(gray, 0, region, 2);
    let cheek_brightness = pool(CHEEK_REGION).mean();
    let forehead_redness = compute_red_blue_contrast(aligned, FOREHEAD_REGION);
    let mouth = pool(MOUTH_REGION);
    let is_mouth_white = mouth.std_dev() < 0.1 * mouth.mean()
        && mouth.mean() - mouth.std_dev() > 1.15 * pool(UPPER_FACE_REGION).mean();
    is_mouth_white
        || EYE_REGIONS.map(pool).iter().all(|eye| {
            eye.vertical_gradient_rms() < 0.12 * contrast || eye.mean() < 0.15 * cheek_brightness
        })
        || mouth.vertical_gradient_rms() < 0.09 * contrast
        || (forehead_redness > 0.1
            && compute_red_blue_contrast(aligned, MOUTH_REGION) < 0.1 * forehead_redness)
}
