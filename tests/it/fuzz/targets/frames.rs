//! Fuzz targets for raw frames and stored crops, from decoding to embedding.

use std::fs;

use nirmatch::embed::FeatureExtractor;
use nirmatch::model::Bundle;
use nirmatch::vision::{DetectionMode, InputImage, RawLayout, SampleSize};

use super::FuzzTarget;
use crate::support::{fixtures, pipeline};

/// Width and height of an ORL image.
const FACE_SIZE: [u32; 2] = [92, 112];
/// Larger frames would run the same code paths more slowly.
const MAX_FRAME_BYTES: usize = 1 << 20;

fn build_extractor() -> FeatureExtractor {
    let bundle = Bundle::open(fixtures::models_dir()).unwrap();
    pipeline::build_pipeline(&bundle).create_extractor().unwrap()
}

fn read_photo() -> Vec<u8> {
    fs::read(fixtures::faces_dir().join("s10/1.pgm")).unwrap()
}

/// The input is width, height, stride and flags (`u32` each), then pixels. Those pixels and an ORL
/// face's are repeated to fill the frame.
pub fn build_frame_target() -> FuzzTarget {
    let (mut extractor, mut face) = (build_extractor(), read_photo());
    face.drain(..face.len() - (FACE_SIZE[0] * FACE_SIZE[1]) as usize);
    let run = move |input: &[u8]| {
        let Some((header, pixels)) = input.split_first_chunk::<16>() else {
            return false;
        };
        let [width, height, stride, flags] = bytemuck::cast(*header);
        let sample_size = [SampleSize::Bits8, SampleSize::Bits16][flags as usize & 1];
        let row_bytes = (width as usize * sample_size as usize).max(stride as usize);
        let length = row_bytes.saturating_mul(height as usize).min(MAX_FRAME_BYTES);
        let mut data = [pixels, &face].concat();
        data = data.repeat(length.div_ceil(data.len()));
        data.truncate(length.saturating_sub(flags as usize >> 3 & 3));
        let layout = RawLayout { width, height, stride, sample_size };
        let image = InputImage { raw_layout: Some(layout), ..InputImage::from_encoded(data) };
        match flags >> 1 & 3 {
            0 => extractor.extract_probe(&image, DetectionMode::Primary).is_ok(),
            1 => extractor.extract_probe(&image, DetectionMode::All).is_ok(),
            _ => extractor.extract_reference(&image).is_ok(),
        }
    };
    let [width, height] = FACE_SIZE;
    let seed_headers = [
        [width, height, 0, 0],
        [width - 2, 2 * height, width, 2],
        [width, height, 0, 4],
        [1, 3000, 4, 1],
        [3000, 13, 0, 0],
    ];
    FuzzTarget {
        seed_inputs: seed_headers.map(|header| bytemuck::bytes_of(&header).to_vec()).into(),
        run: Box::new(run),
    }
}

/// The input is a whole stored crop, as in a backup, or only its header with the landmarks.
pub fn build_crop_target() -> FuzzTarget {
    const CROP_HEADER_BYTES: usize = 42;
    let mut extractor = build_extractor();
    let reference = extractor.extract_reference(&InputImage::from_encoded(read_photo()));
    let seed_crop = reference.unwrap().unwrap().crop;
    let cases = vec![seed_crop.clone(), seed_crop[..CROP_HEADER_BYTES].to_vec()];
    FuzzTarget::with_cases(cases, move |case, input| {
        let rest = [&[], &seed_crop[CROP_HEADER_BYTES..]][case];
        extractor.embed_crop(&[input, rest].concat()).is_ok()
    })
}
