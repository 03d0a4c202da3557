//! Alignment to the five reference landmarks that ArcFace-style networks are trained on.

use super::PixelBuffer;
use crate::types::face::Face;
use crate::types::geometry::{Point, SimilarityTransform};

/// The width and height of an aligned face, which is the recognizers' input size.
pub const ALIGNED_FACE_SIZE: usize = crate::model::CROP_SIZE;

/// ArcFace's landmark positions in an aligned face.
const REFERENCE_LANDMARKS: [Point; 5] = [
    [38.2946, 51.6963],
    [73.5318, 51.5014],
    [56.0252, 71.7366],
    [41.5493, 92.3655],
    [70.7299, 92.2041],
];
/// The field of view of the analysis crop, to which the quality measures and the spectrum classifier
/// are tuned. It is independent of the recognizer.
pub const ANALYSIS_SCALE: f32 = 1.05;
/// The inter-eye distance in the analysis crop, in pixels.
pub(super) const ALIGNED_EYE_DISTANCE: f32 =
    (REFERENCE_LANDMARKS[1][0] - REFERENCE_LANDMARKS[0][0]) / ANALYSIS_SCALE;

/// Returns the analysis crop of the face at `landmarks`.
pub fn align_face(pixels: &PixelBuffer, landmarks: &[Point; 5]) -> PixelBuffer {
    align_face_at_scale(pixels, landmarks, ANALYSIS_SCALE)
}

/// Warps the face at `landmarks` to an upright square of [`ALIGNED_FACE_SIZE`] pixels, whose field of
/// view is `scale` times ArcFace's.
pub fn align_face_at_scale(
    pixels: &PixelBuffer,
    landmarks: &[Point; 5],
    scale: f32,
) -> PixelBuffer {
    pixels.warp(&fit_transform(landmarks, scale), ALIGNED_FACE_SIZE)
}

/// Fits the transform from analysis crop coordinates to the coordinates of `landmarks`.
pub(super) fn fit_aligned_to_source(landmarks: &[Point; 5]) -> SimilarityTransform {
    fit_transform(landmarks, ANALYSIS_SCALE)
}

fn fit_transform(landmarks: &[Point; 5], scale: f32) -> SimilarityTransform {
    let nose = REFERENCE_LANDMARKS[2];
    SimilarityTransform::new(scale, 0.0, nose, nose)
        .then(&SimilarityTransform::fit(landmarks, &REFERENCE_LANDMARKS).inverse())
}

impl Face {
    /// The inter-eye distance in pixels that the face would have in a frontal pose.
    pub fn eye_distance(&self) -> f32 {
        ALIGNED_EYE_DISTANCE * fit_aligned_to_source(&self.landmarks).scale()
    }
}
