//! JPEG decoding. It calls zune-jpeg directly for DCT downscaling, which `image` does not expose.

use std::borrow::Cow;

use image::metadata::Orientation;
use image::{DynamicImage, GrayImage, RgbImage};
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;
use zune_jpeg::{JpegDecoder, JpegScale};

use super::{ImageError, PixelBuffer};

/// The end-of-image marker.
const EOI_MARKER: [u8; 2] = [0xff, 0xd9];
const TRUNCATED_MESSAGE: &str = "the file is truncated";

/// A JPEG file whose headers have been parsed.
pub(super) struct JpegImage<'a> {
    data: &'a [u8],
    pub size: [usize; 2],
    orientation: Orientation,
    pub peak_bytes_per_pixel: usize,
    is_gray: bool,
    has_eoi_marker: bool,
}

impl<'a> JpegImage<'a> {
    pub fn open(data: &'a [u8]) -> Result<Self, ImageError> {
        let mut decoder =
            JpegDecoder::new_with_options(ZCursor::new(data), build_decoder_options());
        decoder.decode_headers().map_err(to_image_error)?;
        let (width, height) = decoder.dimensions().expect("the headers were decoded");
        let components = decoder.input_colorspace().map_or(3, |c| c.num_components());
        let is_multi_scan = decoder.buffers_all_coefficients() != Some(false);
        let coefficient_bytes = if is_multi_scan { 2 * components } else { 0 };
        let scan_offset = decoder.inner_reader().position().unwrap_or(0) as usize;
        let mut markers = data.get(scan_offset..).unwrap_or_default().windows(2);
        let has_eoi_marker = markers.rfind(|marker| marker == &EOI_MARKER).is_some();
        // The marker is the only evidence that a progressive file has all of its scans.
        if is_multi_scan && !has_eoi_marker {
            return Err(to_image_error(TRUNCATED_MESSAGE));
        }
        let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
        Ok(Self {
            has_eoi_marker,
            data,
            size: [width, height],
            orientation: orientation.unwrap_or(Orientation::NoTransforms),
            // The pixels count twice, because applying the orientation copies them.
            peak_bytes_per_pixel: 2 * components + coefficient_bytes,
            is_gray: components == 1,
        })
    }

    /// Decodes at `1 / downscale` of the full size. `downscale` is 1, 2, 4 or 8.
    pub fn decode(&self, downscale: usize) -> Result<PixelBuffer, ImageError> {
        let scale = match downscale {
            1 => None,
            2 => Some(JpegScale::Half),
            4 => Some(JpegScale::Quarter),
            _ => Some(JpegScale::Eighth),
        };
        let color_space = if self.is_gray { ColorSpace::Luma } else { ColorSpace::RGB };
        // Some cameras omit the EOI marker. Strict mode distinguishes their frames from a truncated
        // file, which lenient mode would pad with gray.
        let mut data = Cow::from(self.data);
        if !self.has_eoi_marker {
            data = [self.data, &EOI_MARKER].concat().into();
        }
        let options = build_decoder_options()
            .jpeg_set_out_colorspace(color_space)
            .jpeg_set_scale(scale)
            .set_strict_mode(!self.has_eoi_marker);
        let mut decoder = JpegDecoder::new_with_options(ZCursor::new(&data[..]), options);
        let pixels = match decoder.decode() {
            Ok(pixels) => pixels,
            Err(error) if self.has_eoi_marker => return Err(to_image_error(error)),
            Err(_) => return Err(to_image_error(TRUNCATED_MESSAGE)),
        };
        let (width, height) = decoder.output_dimensions().expect("the image was decoded");
        let (width, height) = (width as u32, height as u32);
        let image = if self.is_gray {
            GrayImage::from_raw(width, height, pixels).map(DynamicImage::from)
        } else {
            RgbImage::from_raw(width, height, pixels).map(DynamicImage::from)
        };
        let mut image = image.ok_or_else(|| to_image_error("the pixel data is incomplete"))?;
        image.apply_orientation(self.orientation);
        Ok(image.into())
    }
}

/// Lenient, because cameras pad and mislabel their frames. The caller limits the pixel count.
fn build_decoder_options() -> DecoderOptions {
    DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
}

fn to_image_error(error: impl ToString) -> ImageError {
    ImageError::Undecodable {
        format: "JPEG",
        cause: error.to_string().trim().trim_matches('"').into(),
    }
}
