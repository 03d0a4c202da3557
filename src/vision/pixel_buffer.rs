//! Decoded pixels.

use image::DynamicImage;

use super::alpha::{AlphaMode, flatten_alpha};
use crate::types::recognizer_spec::InputNormalization;
use crate::util::simd::dispatch_simd;

/// 8-bit grayscale or RGB pixels, in row-major order without padding. Never empty.
#[derive(Clone)]
pub struct PixelBuffer {
    width: usize,
    height: usize,
    channels: usize,
    data: Vec<u8>,
}

impl PixelBuffer {
    /// Wraps grayscale or RGB pixels, inferring the channel count from the length of `data`.
    ///
    /// # Panics
    /// If `data` has neither one nor three samples per pixel.
    pub fn new(width: usize, height: usize, data: Vec<u8>) -> Self {
        let channels = data.len() / (width * height);
        assert!(matches!(channels, 1 | 3) && data.len() == width * height * channels);
        Self { width, height, channels, data }
    }

    /// Converts `image` to 8 bits. Its alpha channel, if any, is interpreted by `alpha_mode`.
    pub(super) fn from_image(image: DynamicImage, alpha_mode: AlphaMode) -> Self {
        let (width, height) = (image.width() as usize, image.height() as usize);
        let color = image.color();
        let is_16_bit = color.bytes_per_pixel() == 2 * color.channel_count();
        let data = match (color.has_color(), color.has_alpha(), is_16_bit) {
            (false, false, false) => image.into_luma8().into_raw(),
            (true, false, false) => image.into_rgb8().into_raw(),
            (false, false, true) => convert_to_8_bit(&image.into_luma16()),
            (true, false, true) => convert_to_8_bit(&image.into_rgb16()),
            (false, true, false) => {
                flatten_alpha::<u8, 2, 1>(image.into_luma_alpha8().into_raw(), alpha_mode)
            }
            (true, true, false) => {
                flatten_alpha::<u8, 4, 3>(image.into_rgba8().into_raw(), alpha_mode)
            }
            (false, true, true) => {
                flatten_alpha::<u16, 2, 1>(image.into_luma_alpha16().into_raw(), alpha_mode)
            }
            (true, true, true) => {
                flatten_alpha::<u16, 4, 3>(image.into_rgba16().into_raw(), alpha_mode)
            }
        };
        Self::new(width, height, data)
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn height(&self) -> usize {
        self.height
    }

    /// The number of samples per pixel: 1 or 3.
    pub fn channels(&self) -> usize {
        self.channels
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    /// Converts to luma with the BT.601 weights, as JPEG does.
    pub fn to_gray(&self) -> Self {
        self.mix_channels([77, 150, 29])
    }

    /// Extracts the red channel, which is the closest of the three to NIR.
    pub fn to_red_channel(&self) -> Self {
        self.mix_channels([256, 0, 0])
    }

    /// `weights` must sum to 256.
    fn mix_channels(&self, weights: [u16; 3]) -> Self {
        if self.channels == 1 {
            return self.clone();
        }
        let mut data = vec![0; self.width * self.height];
        dispatch_simd(
            #[inline(always)]
            || {
                for (intensity, pixel) in data.iter_mut().zip(self.data.as_chunks::<3>().0) {
                    let term = |channel: usize| weights[channel] * u16::from(pixel[channel]);
                    *intensity = ((term(0) + term(1) + term(2) + 128) >> 8) as u8;
                }
            },
        );
        Self::new(self.width, self.height, data)
    }

    pub fn flip_horizontal(&self) -> Self {
        let rows = self.data.chunks_exact(self.width * self.channels);
        let pixels = rows.flat_map(|row| row.chunks_exact(self.channels).rev());
        Self::new(self.width, self.height, pixels.flatten().copied().collect())
    }

    pub(super) fn rotate_90(&self, clockwise: bool) -> Self {
        let data = match self.channels {
            1 => self.rotate_pixels::<1>(clockwise),
            _ => self.rotate_pixels::<3>(clockwise),
        };
        Self::new(self.height, self.width, data)
    }

    fn rotate_pixels<const CHANNELS: usize>(&self, clockwise: bool) -> Vec<u8> {
        let rows = self.data.as_chunks::<CHANNELS>().0.chunks_exact(self.width);
        let mut rotated = Vec::with_capacity(self.width * self.height);
        for x in 0..self.width {
            if clockwise {
                rotated.extend(rows.clone().rev().map(|row| row[x]));
            } else {
                rotated.extend(rows.clone().map(|row| row[self.width - 1 - x]));
            }
        }
        rotated.into_flattened()
    }

    /// Maps each sample through a lookup table of `tone_curve`.
    pub(super) fn apply_lut(&self, tone_curve: impl Fn(u8) -> u8) -> Self {
        let table: [u8; 256] = std::array::from_fn(|intensity| tone_curve(intensity as u8));
        let data = self.data.iter().map(|&sample| table[usize::from(sample)]);
        Self::new(self.width, self.height, data.collect())
    }

    /// Returns the `fraction` quantile of the samples, capped at `max_intensity`.
    pub(super) fn compute_quantile(&self, fraction: f32, max_intensity: u8) -> u8 {
        let rank = (self.data.len() as f32 * fraction) as usize;
        // Most images reach the cap within a short prefix, which avoids building the histogram.
        let mut bright = self.data.iter().filter(|&&sample| sample >= max_intensity);
        if bright.nth(self.data.len().saturating_sub(rank)).is_some() {
            return max_intensity;
        }
        let mut histogram = [0usize; 256];
        for &sample in &self.data {
            histogram[usize::from(sample)] += 1;
        }
        let mut cumulative_count = 0;
        let quantile = histogram.iter().position(|count| {
            cumulative_count += count;
            cumulative_count >= rank
        });
        quantile.map_or(max_intensity, |intensity| intensity as u8)
    }

    /// Appends the image to `tensor` in CHW layout: one plane of `width` by `height` for each of
    /// `channels`, zero-padded on the right and bottom. A grayscale image fills every plane.
    pub fn append_planes<const N: usize>(
        &self,
        tensor: &mut Vec<f32>,
        channels: [usize; N],
        [width, height]: [usize; 2],
    ) {
        tensor.reserve(N * width * height);
        for channel in channels {
            let end = tensor.len() + width * height;
            for row in self.data.chunks_exact(self.width * self.channels) {
                if self.channels == 1 {
                    tensor.extend(row.iter().map(|&sample| f32::from(sample)));
                } else {
                    let pixels = row.as_chunks::<3>().0.iter();
                    tensor.extend(pixels.map(|pixel| f32::from(pixel[channel])));
                }
                tensor.resize(tensor.len() + width - self.width, 0.0);
            }
            tensor.resize(end, 0.0);
        }
    }

    /// Appends this aligned face to a recognizer's input `tensor`.
    pub fn append_recognizer_input(&self, tensor: &mut Vec<f32>, input: InputNormalization) {
        let start = tensor.len();
        self.append_planes(tensor, input.source_channels(), [self.width, self.height]);
        for value in &mut tensor[start..] {
            *value = input.normalize_intensity(*value);
        }
    }
}

/// Composites straight alpha over white, unless it is zero everywhere.
impl From<DynamicImage> for PixelBuffer {
    fn from(image: DynamicImage) -> Self {
        Self::from_image(image, AlphaMode::Straight)
    }
}

/// Keeps the top 8 of the bits in use, because cameras store 10 or 12 bits in the low end of 16. A
/// few outliers far above all other samples are stuck pixels or specular highlights, and are clipped.
pub(super) fn convert_to_8_bit(samples: &[u16]) -> Vec<u8> {
    // The number of samples of each bit length.
    let mut counts = [0; 17];
    for sample in samples {
        counts[16 - sample.leading_zeros() as usize] += 1;
    }
    let max_outliers = (samples.len() / 10_000).max(16);
    let bit_depth = (8..16_usize).find(|&bits| {
        counts[bits + 1] == 0 && counts[bits + 1..].iter().sum::<usize>() <= max_outliers
    });
    let shift = bit_depth.unwrap_or(16) - 8;
    samples.iter().map(|sample| (sample >> shift).min(255) as u8).collect()
}
