//! Refinement of a proposal: confirms the face, finds its in-plane rotation and its landmarks.
//!
//! The detector is trained on upright faces. It reports a rotated face as an upright one, with lower
//! confidence and distorted landmarks, so the true angle is the one that maximizes its confidence.

use std::f32::consts::{FRAC_PI_2, PI};

use super::yunet::{detect_single_scale, is_same_face};
use crate::model::{Error, Network};
use crate::types::face::Face;
use crate::types::geometry::SimilarityTransform;
use crate::vision::PixelBuffer;
use crate::vision::align::fit_aligned_to_source;
use crate::vision::region_statistics::PooledRegion;

pub(super) const MIN_PROPOSAL_CONFIDENCE: f32 = 0.25;
/// The confidence at which a refined face is accepted.
pub(super) const MIN_FACE_CONFIDENCE: f32 = 0.6;
/// The same for a sideways or inverted face or a weak proposal, which give more false positives.
const MIN_STRICT_FACE_CONFIDENCE: f32 = 0.8;
/// A real face gives a weak proposal only if it is small, and its first refinement then reaches this.
const MIN_ROTATION_SEARCH_CONFIDENCE: f32 = 0.55;
/// A darker face is scaled to twice this brightness, regardless of any light source beside it.
const MIN_PATCH_BRIGHTNESS: f32 = 40.0;
/// The roll beyond which the landmarks no longer indicate the rotation.
const MAX_ROLL_RADIANS: f32 = 0.6;
/// Rotations to try, each with the initial confidence that rules out a face at that rotation.
const ROTATION_TRIALS: [(&[f32], f32); 3] = [
    (&[PI], 0.91),
    (&[MAX_ROLL_RADIANS, -MAX_ROLL_RADIANS], 0.88),
    (&[FRAC_PI_2, -FRAC_PI_2], 0.88),
];
/// The landmarks show about a third of the true roll.
const ROLL_GAIN: f32 = 3.0;
/// The largest roll that the landmarks show on an upright face.
const ROLL_TOLERANCE: f32 = 0.07;
/// The side, in pixels, of the patch that is passed to the detector, and of the face within it.
const PATCH_SIZE: usize = 128;
const PATCH_FACE_SIZE: f32 = 80.0;

/// A detection in a patch that was rotated by `angle`.
#[derive(Clone, Copy)]
struct Refinement {
    face: Face,
    angle: f32,
}

/// Refines `proposal`, which was detected at rotation `angle`. Returns `None` for a false positive.
pub(super) fn refine_detection(
    detector: &mut Network,
    pixels: &PixelBuffer,
    proposal: &Face,
    angle: f32,
) -> Result<Option<Face>, Error> {
    let Some(mut best) = detect_in_patch(detector, pixels, proposal, angle)? else {
        return Ok(None);
    };
    let initial = best.face;
    let is_sideways = |angle: f32| angle.cos() < 0.3;
    let is_weak = proposal.confidence < MIN_FACE_CONFIDENCE || is_sideways(angle);
    if is_weak && initial.confidence < MIN_ROTATION_SEARCH_CONFIDENCE {
        return Ok(None);
    }
    for (rotations, skip_confidence) in ROTATION_TRIALS {
        if initial.confidence >= skip_confidence {
            continue;
        }
        for rotation in rotations {
            let min_confidence = if rotation.abs() > MAX_ROLL_RADIANS {
                MIN_STRICT_FACE_CONFIDENCE
            } else {
                MIN_PROPOSAL_CONFIDENCE
            };
            // The more likely rotations come first, so a later one must win by a margin.
            let min_confidence = min_confidence.max(best.face.confidence + 0.015);
            best = detect_in_patch(detector, pixels, &initial, angle + rotation)?
                .filter(|trial| trial.face.confidence > min_confidence)
                .unwrap_or(best);
        }
    }

    // Correct the residual roll while confidence rises. Also detect again if the size was wrong.
    let mut is_resized = (best.face.rect.area() / proposal.rect.area()).ln().abs() > 0.5;
    for _ in 0..2 {
        let roll = (fit_aligned_to_source(&best.face.landmarks).angle() - best.angle).sin();
        if roll.abs() < ROLL_TOLERANCE && !std::mem::take(&mut is_resized) {
            break;
        }
        let rotation = if roll.abs() < ROLL_TOLERANCE {
            0.0
        } else {
            (ROLL_GAIN * roll).clamp(-MAX_ROLL_RADIANS, MAX_ROLL_RADIANS)
        };
        match detect_in_patch(detector, pixels, &best.face, best.angle + rotation)? {
            Some(trial) if trial.face.confidence > best.face.confidence => best = trial,
            _ => break,
        }
    }
    let min_confidence = if is_weak || is_sideways(best.angle) {
        MIN_STRICT_FACE_CONFIDENCE
    } else {
        MIN_FACE_CONFIDENCE
    };
    Ok((best.face.confidence >= min_confidence).then_some(best.face))
}

/// Runs the detector on a patch that is centered on `prior` and rotated by `angle`.
fn detect_in_patch(
    detector: &mut Network,
    pixels: &PixelBuffer,
    prior: &Face,
    angle: f32,
) -> Result<Option<Refinement>, Error> {
    let scale = prior.rect.area().sqrt() / PATCH_FACE_SIZE;
    let patch_center = [PATCH_SIZE as f32 / 2.0; 2];
    let to_source = SimilarityTransform::new(scale, angle, patch_center, prior.rect.center);
    let mut patch = pixels.warp(&to_source, PATCH_SIZE);
    let center_region = [(); 2].map(|()| PATCH_SIZE * 3 / 8..PATCH_SIZE * 5 / 8);
    let brightness = PooledRegion::new(&patch, 0, center_region, 8).mean();
    let brightness = brightness.max(4.0);
    if brightness < MIN_PATCH_BRIGHTNESS {
        patch = patch.apply_lut(|sample| {
            (f32::from(sample) * 2.0 * MIN_PATCH_BRIGHTNESS / brightness) as u8
        });
    }
    Ok(detect_single_scale(detector, &patch, MIN_PROPOSAL_CONFIDENCE)?
        .iter()
        .map(|face| face.apply_transform(&to_source))
        .find(|face| is_same_face(face, prior) && face.eye_distance().is_finite())
        .map(|face| Refinement { face, angle }))
}
