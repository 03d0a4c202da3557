//! Resampling: antialiased downscaling and bicubic warps.

use std::f32::consts::FRAC_PI_2;

use fast_image_resize::images::{TypedImage, TypedImageRef};
use fast_image_resize::pixels::{U8, U8x3};
use fast_image_resize::{FilterType, PixelTrait, ResizeAlg, ResizeOptions, Resizer};

use super::PixelBuffer;
use super::bicubic::warp_bicubic;
use crate::types::geometry::{Rect, SimilarityTransform};

/// Above this many source pixels per output pixel, a bicubic warp aliases and needs a prefilter.
const MAX_UNFILTERED_SCALE: f32 = 1.4;

/// A resampled region of an image, with the transform back to the image's coordinates.
pub(super) struct ResampledRegion {
    pub pixels: PixelBuffer,
    pub to_source: SimilarityTransform,
}

impl ResampledRegion {
    pub fn rotate_90(&self, clockwise: bool) -> Self {
        let pixels = self.pixels.rotate_90(clockwise);
        let angle = if clockwise { -FRAC_PI_2 } else { FRAC_PI_2 };
        let (from, to) = (pixels.bounds().center, self.pixels.bounds().center);
        let to_source = SimilarityTransform::new(1.0, angle, from, to).then(&self.to_source);
        Self { pixels, to_source }
    }
}

impl PixelBuffer {
    /// The rectangle that covers every pixel.
    pub(super) fn bounds(&self) -> Rect {
        let size = [self.width() as f32, self.height() as f32];
        let center = size.map(|length| (length - 1.0) / 2.0);
        Rect { center, size }
    }

    /// Crops to `region` and downscales by `factor`. Returns `None` if no whole pixel remains.
    pub(super) fn resample_region(
        &self,
        region: Rect,
        factor: f32,
        filter: FilterType,
    ) -> Option<ResampledRegion> {
        let (source_size, step) = ([self.width(), self.height()], f64::from(factor));
        let origin = region.min().map(|edge| (edge + 0.5).floor().max(0.0));
        let extent = [0, 1].map(|axis| {
            let end = f64::from((region.max()[axis] + 0.5).ceil());
            end.min(source_size[axis] as f64) - f64::from(origin[axis])
        });
        let size = extent.map(|length| (length / step) as u32);
        if size.contains(&0) {
            return None;
        }
        let [width, height] = [0, 1].map(|axis| (f64::from(size[axis]) * step).min(extent[axis]));
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(filter)).crop(
            origin[0].into(),
            origin[1].into(),
            width,
            height,
        );
        let pixels = match self.channels() {
            1 => self.resize_pixels::<U8>(size, &options),
            _ => self.resize_pixels::<U8x3>(size, &options),
        };
        let to_source = SimilarityTransform::from_downscale(factor, origin);
        Some(ResampledRegion { pixels, to_source })
    }

    fn resize_pixels<P: PixelTrait>(&self, size: [u32; 2], options: &ResizeOptions) -> Self {
        let [width, height] = size;
        let mut data = vec![0; width as usize * height as usize * self.channels()];
        let source =
            TypedImageRef::<P>::from_buffer(self.width() as u32, self.height() as u32, self.data())
                .expect("the source buffer matches its dimensions");
        let mut target = TypedImage::<P>::from_buffer(width, height, &mut data)
            .expect("the target buffer matches its dimensions");
        Resizer::new()
            .resize_typed(&source, &mut target, options)
            .expect("the region is within the source");
        Self::new(width as usize, height as usize, data)
    }

    /// Samples a square of `size` pixels at the positions given by `to_source`, with a black border.
    pub(super) fn warp(&self, to_source: &SimilarityTransform, size: usize) -> Self {
        let scale = to_source.scale();
        if scale > MAX_UNFILTERED_SCALE {
            let mut bounds = to_source.bounding_rect(size as f32);
            bounds.size = bounds.size.map(|length| length + 6.0 * scale);
            if let Some(region) = self.resample_region(bounds, scale, FilterType::CatmullRom) {
                let to_region = to_source.then(&region.to_source.inverse());
                return region.pixels.warp(&to_region, size);
            }
        }
        warp_bicubic(self, to_source, size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pixel holds the sum of its coordinates.
    fn make_ramp_image() -> PixelBuffer {
        let data = (0..120).flat_map(|y| (0..120).map(move |x| x + y));
        PixelBuffer::new(120, 120, data.collect())
    }

    #[test]
    fn warp_samples_transformed_positions_at_any_scale() {
        for scale in [0.4, 1.0, 3.0] {
            let to_source = SimilarityTransform::new(scale, 0.5, [8.0, 8.0], [60.0, 55.0]);
            let warped = make_ramp_image().warp(&to_source, 16);
            for (index, &value) in warped.data().iter().enumerate() {
                let [x, y] = to_source.apply([(index % 16) as f32, (index / 16) as f32]);
                assert!((f32::from(value) - (x + y)).abs() < 1.5, "scale {scale}");
            }
        }
    }

    #[test]
    fn warp_outside_source_is_black() {
        let to_source = SimilarityTransform::new(2.0, 0.0, [0.0; 2], [500.0, -500.0]);
        assert_eq!(make_ramp_image().warp(&to_source, 4).data(), [0; 16]);
    }
}
