//! Encodes, transforms and degrades clean photos to simulate camera output.

use std::io::Cursor;

use image::{
    DynamicImage, GenericImageView, GrayImage, ImageFormat, Luma, Rgb, RgbImage, imageops,
};
use nirmatch::pb;

use super::requests::{build_image, get_face_path};

/// Decodes an ORL photo: 92x112 pixels, with a face about 75 pixels wide.
pub fn load_orl_image(subject_number: u32, photo_index: usize) -> GrayImage {
    image::open(get_face_path(subject_number, photo_index)).unwrap().into_luma8()
}

pub fn encode_image(pixels: impl Into<DynamicImage>, format: ImageFormat) -> pb::Image {
    let mut data = Cursor::new(Vec::new());
    pixels.into().write_to(&mut data, format).unwrap();
    build_image(data.into_inner())
}

pub fn encode_png(pixels: impl Into<DynamicImage>) -> pb::Image {
    encode_image(pixels, ImageFormat::Png)
}

/// Builds a frame of uniform `intensity`, and pastes each face with its top left corner at (x, y).
pub fn compose_frame(
    size: (u32, u32),
    intensity: u8,
    faces: &[(&GrayImage, i64, i64)],
) -> GrayImage {
    let mut frame = GrayImage::from_pixel(size.0, size.1, Luma([intensity]));
    for &(face, x, y) in faces {
        imageops::replace(&mut frame, face, x, y);
    }
    frame
}

pub fn scale_image(pixels: &GrayImage, factor: f32) -> GrayImage {
    let [width, height] =
        [pixels.width(), pixels.height()].map(|length| (length as f32 * factor) as u32);
    imageops::resize(pixels, width, height, imageops::CatmullRom)
}

/// Rotates an image about its center.
pub fn rotate_image(pixels: &GrayImage, degrees: f32) -> GrayImage {
    let (sin, cos) = degrees.to_radians().sin_cos();
    let (center_x, center_y) = (pixels.width() as f32 / 2.0, pixels.height() as f32 / 2.0);
    GrayImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let (x, y) = (x as f32 - center_x, y as f32 - center_y);
        let (x, y) = (center_x + cos * x - sin * y, center_y + sin * x + cos * y);
        imageops::interpolate_bilinear(pixels, x, y).unwrap_or(Luma([0]))
    })
}

/// Converts a grayscale image to RGB with per-channel `gains`.
pub fn apply_color_cast(pixels: &GrayImage, gains: [f32; 3]) -> RgbImage {
    RgbImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        Rgb(gains.map(|gain| (f32::from(pixels[(x, y)][0]) * gain) as u8))
    })
}

/// A simulated image defect.
#[derive(Clone, Copy, Debug)]
pub enum Degradation {
    /// Gaussian blur with this standard deviation.
    Blur(f32),
    /// Multiplies each intensity by this factor.
    Gain(f32),
    /// Additive noise with this standard deviation.
    Noise(f32),
}

impl Degradation {
    pub fn apply_to(self, pixels: impl Into<DynamicImage>) -> DynamicImage {
        let pixels = pixels.into();
        let (width, height) = pixels.dimensions();
        let seed = pixels.as_bytes().iter().map(|&intensity| u64::from(intensity)).sum();
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut degrade_sample = |&intensity: &u8| match self {
            Self::Blur(_) => intensity,
            Self::Gain(gain) => (f32::from(intensity) * gain) as u8,
            // The sum of three uniform variables approximates a normal distribution (Irwin-Hall).
            Self::Noise(std_dev) => {
                let noise: f32 = (0..3).map(|_| 2.0 * rng.f32() - 1.0).sum();
                (f32::from(intensity) + std_dev * noise) as u8
            }
        };
        let data = pixels.as_bytes().iter().map(&mut degrade_sample).collect();
        match self {
            Self::Blur(std_dev) => pixels.fast_blur(std_dev),
            _ if pixels.color().has_color() => {
                RgbImage::from_raw(width, height, data).unwrap().into()
            }
            _ => GrayImage::from_raw(width, height, data).unwrap().into(),
        }
    }
}
