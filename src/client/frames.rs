//! Reads the frames of one probe.

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::Error;
use crate::dataset::{read_image, read_image_file};
use crate::limits::MAX_IMAGES_PER_REQUEST;

/// Reads the frames at `paths`, where `-` is standard input.
pub fn read_frames(paths: &[PathBuf]) -> Result<Vec<Bytes>, Error> {
    if paths.len() > MAX_IMAGES_PER_REQUEST {
        return Err(Error::TooManyFrames(paths.len()));
    }
    let frames = paths.iter().map(|path| {
        let frame =
            if path == Path::new("-") { read_image(io::stdin()) } else { read_image_file(path) };
        frame.map_err(Error::map_read_error(path))
    });
    frames.collect()
}
