//! One inference of the YuNet detector: preprocessing, output decoding and non-maximum suppression.

use crate::model::{self, Network, Outputs};
use crate::types::face::Face;
use crate::types::geometry::Rect;
use crate::vision::PixelBuffer;
use crate::vision::tone_mapping::{has_skin_color, quantize_intensity};

/// Each of YuNet's strides, with the names of its class, objectness, box and landmark outputs.
const HEADS: [(usize, [&str; 4]); 3] = [
    (8, ["cls_8", "obj_8", "bbox_8", "kps_8"]),
    (16, ["cls_16", "obj_16", "bbox_16", "kps_16"]),
    (32, ["cls_32", "obj_32", "bbox_32", "kps_32"]),
];
/// Boxes with a higher [`Rect::overlap_ratio`] are the same face.
const NMS_OVERLAP_THRESHOLD: f32 = 0.5;
/// A suppressed detection with this fraction of the best confidence votes on the landmarks.
const MIN_VOTE_CONFIDENCE_RATIO: f32 = 0.9;
/// An image with darker highlights is scaled so that they reach this intensity.
const MIN_HIGHLIGHT_INTENSITY: u8 = 128;

pub(super) fn is_same_face(a: &Face, b: &Face) -> bool {
    a.rect.overlap_ratio(&b.rect) > NMS_OVERLAP_THRESHOLD
}

/// Returns the faces of at least `min_confidence`, in order of decreasing confidence.
pub(super) fn detect_single_scale(
    detector: &mut Network,
    pixels: &PixelBuffer,
    min_confidence: f32,
) -> Result<Vec<Face>, model::Error> {
    let [width, height] = [pixels.width(), pixels.height()].map(|size| size.next_multiple_of(32));
    let outputs = run_detector(detector, pixels, [width, height])?;

    let mut detections = Vec::new();
    for (stride, [class, objectness, rect, landmarks]) in HEADS {
        let scores = outputs.get(class)?.iter().zip(outputs.get(objectness)?);
        let rects = outputs.get(rect)?.as_chunks::<4>().0;
        let landmarks = outputs.get(landmarks)?.as_chunks::<10>().0;
        let columns = width / stride;
        for (cell, ((class, objectness), (rect, offsets))) in
            scores.zip(rects.iter().zip(landmarks)).enumerate()
        {
            if class * objectness >= min_confidence * min_confidence {
                let to_point = |x: f32, y: f32| {
                    [x + (cell % columns) as f32, y + (cell / columns) as f32]
                        .map(|coordinate| coordinate * stride as f32)
                };
                detections.push(Face {
                    rect: Rect {
                        center: to_point(rect[0], rect[1]),
                        size: [rect[2], rect[3]].map(|log_size| log_size.exp() * stride as f32),
                    },
                    landmarks: std::array::from_fn(|i| {
                        to_point(offsets[2 * i], offsets[2 * i + 1])
                    }),
                    confidence: (class * objectness).sqrt().min(1.0),
                });
            }
        }
    }
    Ok(suppress_non_maxima(detections))
}

/// Preprocesses `pixels`, pads them to `size` and runs the detector.
///
/// YuNet was trained on visible-light photos, so a dim image is brightened, and an NIR image gets a
/// skin tint and more highlight contrast. That lowers the minimum NIR face from 22 to 14 pixels.
fn run_detector(
    detector: &mut Network,
    pixels: &PixelBuffer,
    size @ [width, height]: [usize; 2],
) -> Result<Outputs, model::Error> {
    let highlight = pixels.compute_quantile(0.999, MIN_HIGHLIGHT_INTENSITY);
    let gain = f32::from(MIN_HIGHLIGHT_INTENSITY) / f32::from(highlight.max(8));
    let apply_gain = |intensity: u8| (f32::from(intensity) * gain / 255.0).min(1.0);
    let mut tensor = Vec::new();
    if has_skin_color(pixels) {
        let pixels = pixels.apply_lut(|intensity| quantize_intensity(apply_gain(intensity)));
        pixels.append_planes(&mut tensor, [2, 1, 0], size);
        detector.run(&tensor, [1, 3, height, width])
    } else {
        let pixels = pixels.to_gray().apply_lut(|intensity| {
            let x = apply_gain(intensity);
            quantize_intensity(x - x * x + x * x * x)
        });
        pixels.append_planes(&mut tensor, [0], size);
        detector.run_gray(&tensor, [height, width])
    }
}

/// Non-maximum suppression with landmark voting: landmarks are averaged over the detections that
/// are nearly as confident as the best, because one cell's landmarks jitter with its grid position.
fn suppress_non_maxima(mut detections: Vec<Face>) -> Vec<Face> {
    detections.sort_by(|a, b| b.confidence.total_cmp(&a.confidence));
    let mut faces: Vec<(Face, f32)> = Vec::new();
    for other in detections {
        let overlapping = faces.iter_mut().find(|(face, _)| is_same_face(face, &other));
        match overlapping {
            None => faces.push((other, 1.0)),
            Some((face, votes))
                if other.confidence > MIN_VOTE_CONFIDENCE_RATIO * face.confidence =>
            {
                *votes += 1.0;
                let means = face.landmarks.as_flattened_mut().iter_mut();
                for (mean, vote) in means.zip(other.landmarks.as_flattened()) {
                    *mean += (vote - *mean) / *votes;
                }
            }
            Some(_) => {}
        }
    }
    faces.into_iter().map(|(face, _)| face).collect()
}
