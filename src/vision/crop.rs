//! The part of a photo that enrollment stores: the face with a margin, and its landmarks.
//!
//! Format version 1: the byte 1; the spectrum, 0 for visible and 1 for NIR; the five landmarks as
//! ten little-endian `f32` (x, y); then a JPEG file.

use fast_image_resize::FilterType;
use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;

use super::align::{ALIGNED_EYE_DISTANCE, fit_aligned_to_source};
use super::{
    ALIGNED_FACE_SIZE, Error, InputDecoder, InputImage, PixelBuffer, align_face_at_scale,
    apply_tone_mapping,
};
use crate::types::face::Face;
use crate::types::geometry::Point;
use crate::types::recognizer_spec::RecognizerSpec;
use crate::types::spectrum::Spectrum;

/// A face with a larger inter-eye distance, in pixels, is downscaled to this one.
pub(super) const MAX_CROP_EYE_DISTANCE: f32 = 100.0;
/// The crop's size relative to the analysis crop: 3.7 inter-eye distances, enough for any matcher.
const CROP_SCALE: f32 = 1.1;
const FORMAT_VERSION: u8 = 1;
const JPEG_QUALITY: u8 = 95;

/// A decoded face crop.
pub struct Crop {
    /// The face with a margin, not rotated.
    pub pixels: PixelBuffer,
    /// In the coordinates of `pixels`.
    pub landmarks: [Point; 5],
}

impl Crop {
    /// Crops `face` from `pixels`. Returns `None` if it lies outside them.
    pub fn from_face(pixels: &PixelBuffer, face: &Face) -> Option<Self> {
        let mut bounds =
            fit_aligned_to_source(&face.landmarks).bounding_rect(ALIGNED_FACE_SIZE as f32);
        bounds.size = bounds.size.map(|length| length * CROP_SCALE);
        let downscale = (face.eye_distance() / MAX_CROP_EYE_DISTANCE).max(1.0);
        let region = pixels.resample_region(bounds, downscale, FilterType::CatmullRom)?;
        Some(Self {
            landmarks: face.apply_transform(&region.to_source.inverse()).landmarks,
            pixels: region.pixels,
        })
    }

    /// Aligns and tone-maps the face as `spec` requires for `spectrum`.
    pub fn preprocess_face(&self, spec: &RecognizerSpec, spectrum: Spectrum) -> PixelBuffer {
        let aligned = align_face_at_scale(&self.pixels, &self.landmarks, spec.alignment_scale);
        apply_tone_mapping(aligned, spectrum, spec.tone_mapping)
    }

    /// The number of crop pixels per pixel of the analysis crop.
    pub fn scale(&self) -> f32 {
        fit_aligned_to_source(&self.landmarks).scale()
    }

    /// Simulates a distant camera by downscaling to `eye_distance` pixels. Never upscales.
    pub fn downscale_to_eye_distance(self, eye_distance: f32) -> Self {
        let factor = ALIGNED_EYE_DISTANCE * self.scale() / eye_distance;
        let (pixels, bounds) = (&self.pixels, self.pixels.bounds());
        if factor > 1.0
            && let Some(region) = pixels.resample_region(bounds, factor, FilterType::Bilinear)
        {
            let to_region = region.to_source.inverse();
            return Self {
                landmarks: self.landmarks.map(|point| to_region.apply(point)),
                pixels: region.pixels,
            };
        }
        self
    }

    /// Serializes the crop in the storage format.
    pub fn encode(&self, spectrum: Spectrum) -> Vec<u8> {
        let mut bytes = vec![FORMAT_VERSION, u8::from(spectrum == Spectrum::Nir)];
        for coordinate in self.landmarks.as_flattened() {
            bytes.extend(coordinate.to_le_bytes());
        }
        let color_type = match self.pixels.channels() {
            1 => ExtendedColorType::L8,
            _ => ExtendedColorType::Rgb8,
        };
        let (width, height) = (self.pixels.width() as u32, self.pixels.height() as u32);
        JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY)
            .encode(self.pixels.data(), width, height, color_type)
            .expect("a crop is within JPEG's size limits");
        bytes
    }

    /// The inverse of [`Self::encode`].
    pub fn decode(bytes: &[u8]) -> Result<(Self, Spectrum), Error> {
        let encoded = EncodedCrop::from_bytes(bytes)?;
        let image = InputImage::from_encoded(encoded.jpeg);
        let pixels = InputDecoder::open(&image).and_then(|decoder| decoder.decode());
        let crop = Self {
            pixels: pixels.map_err(|error| Error::InvalidCrop(error.to_string()))?,
            landmarks: encoded.landmarks,
        };
        Ok((crop, encoded.spectrum))
    }
}

/// A stored crop with its header parsed and its JPEG still encoded.
pub struct EncodedCrop {
    pub jpeg: Vec<u8>,
    pub landmarks: [Point; 5],
    pub spectrum: Spectrum,
}

impl EncodedCrop {
    /// Parses the output of [`Crop::encode`].
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let Some(([FORMAT_VERSION, spectrum @ (0 | 1), coordinates @ ..], jpeg)) =
            bytes.split_first_chunk::<42>()
        else {
            let cause = format!("the header is corrupt, or its version is not {FORMAT_VERSION}");
            return Err(Error::InvalidCrop(cause));
        };
        let coordinates = coordinates.as_chunks().0;
        Ok(Self {
            jpeg: jpeg.to_vec(),
            landmarks: std::array::from_fn(|index| {
                [0, 1].map(|axis| f32::from_le_bytes(coordinates[2 * index + axis]))
            }),
            spectrum: Spectrum::ALL[usize::from(*spectrum)],
        })
    }
}
