//! Reads image files up to the server's size limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bytes::Bytes;

use crate::limits::MAX_IMAGE_BYTES;

pub fn read_image_file(path: &Path) -> io::Result<Bytes> {
    read_image(File::open(path)?)
}

/// Reads `source` to its end. Fails if it exceeds [`MAX_IMAGE_BYTES`].
pub fn read_image(source: impl Read) -> io::Result<Bytes> {
    let mut data = Vec::new();
    source.take(MAX_IMAGE_BYTES as u64 + 1).read_to_end(&mut data)?;
    if data.len() > MAX_IMAGE_BYTES {
        let message = format!("image exceeds {} MiB; downscale it", MAX_IMAGE_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(data.into())
}
