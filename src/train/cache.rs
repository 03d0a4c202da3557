//! The on-disk cache of face crops, frozen-layer outputs, results and checkpoints. Each entry is a
//! file named after a hash of its inputs.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use sha2::{Digest, Sha256};

use super::Error;
use crate::eval;
use crate::util::atomic_file::AtomicFile;

/// Hashed into every RNG seed. Changing it changes the result of every seeded run, so it does not
/// follow the crate version.
const SEED_DOMAIN: &str = "0.1.0";

fn hash_inputs(domain: &str, kind: &str, inputs: impl Serialize) -> [u8; 16] {
    let json = serde_json::to_vec(&(domain, kind, inputs));
    let hash = Sha256::digest(json.expect("all map keys are strings"));
    *hash.first_chunk().expect("SHA-256 has 32 bytes")
}

/// Derives the RNG seed for use number `index` of the named `stream`.
pub(super) fn derive_seed(seed: u64, stream: &str, index: usize) -> u64 {
    u128::from_le_bytes(hash_inputs(SEED_DOMAIN, stream, (seed, index))) as u64
}

/// A hash of the crate version and the inputs of a cache entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) struct CacheKey([u8; 16]);

impl CacheKey {
    /// `kind` separates the types of entry, such as "face".
    pub fn new(kind: &str, inputs: impl Serialize) -> Self {
        Self(hash_inputs(env!("CARGO_PKG_VERSION"), kind, inputs))
    }
}

/// A training cache. It contains face images, so only its owner can read it.
pub struct TrainingCache {
    directory: PathBuf,
    _lock: File,
}

impl TrainingCache {
    const DIRECTORY_NAME: &str = "nirmatch-work";

    /// Opens or creates the cache in `parent` and locks it exclusively.
    pub fn open(parent: &Path) -> Result<Self, Error> {
        let directory = parent.join(Self::DIRECTORY_NAME);
        let to_error = eval::Error::for_file(&directory);
        create_private_directory(&directory)?;
        let lock = File::create(directory.join("lock")).map_err(to_error)?;
        lock.try_lock().map_err(|_| Error::CacheLocked(directory.clone()))?;
        Ok(Self { directory, _lock: lock })
    }

    pub fn remove(self) -> Result<(), Error> {
        Ok(fs::remove_dir_all(&self.directory).map_err(eval::Error::for_file(&self.directory))?)
    }

    fn entry_path(&self, key: CacheKey) -> PathBuf {
        let name = hex::encode(key.0);
        self.directory.join(&name[..2]).join(&name[2..])
    }

    /// Reads an entry. A file truncated by a power failure counts as missing.
    pub(super) fn get(&self, key: CacheKey) -> Result<Option<Vec<u8>>, Error> {
        let path = self.entry_path(key);
        let mut bytes = match fs::read(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(eval::Error::for_file(&path))?,
        };
        let length = bytes.len().saturating_sub(size_of::<u64>());
        let is_complete = bytes[length..] == encode_trailer(length);
        bytes.truncate(length);
        Ok(is_complete.then_some(bytes))
    }

    /// Replaces an entry atomically, syncing it to disk first if `sync` is set.
    pub(super) fn put(&self, key: CacheKey, bytes: &[u8], sync: bool) -> Result<(), Error> {
        let path = self.entry_path(key);
        let write = || {
            let directory = path.parent().expect("an entry has a parent directory");
            fs::create_dir_all(directory)?;
            let mut file = AtomicFile::create(&path, 0o600)?;
            file.write_all(bytes)?;
            file.write_all(&encode_trailer(bytes.len()))?;
            if sync {
                file.sync_all()?;
            }
            file.persist()
        };
        Ok(write().map_err(eval::Error::for_file(&path))?)
    }

    /// Reads an entry, or stores and returns the result of `compute` if it is missing.
    pub(super) fn get_or_compute(
        &self,
        key: CacheKey,
        compute: impl FnOnce() -> Result<Vec<u8>, Error>,
    ) -> Result<Vec<u8>, Error> {
        if let Some(bytes) = self.get(key)? {
            return Ok(bytes);
        }
        let bytes = compute()?;
        self.put(key, &bytes, false)?;
        Ok(bytes)
    }

    /// [`Self::get_or_compute`] for `f32` values.
    pub(super) fn get_or_compute_floats(
        &self,
        key: CacheKey,
        compute: impl FnOnce() -> Result<Vec<f32>, Error>,
    ) -> Result<Vec<f32>, Error> {
        let bytes = self.get_or_compute(key, || Ok(bytemuck::cast_slice(&compute()?).into()))?;
        Ok(decode_floats(&bytes))
    }

    /// Deletes an entry, if it exists.
    pub(super) fn remove_entry(&self, key: CacheKey) {
        let _ = fs::remove_file(self.entry_path(key));
    }

    pub(super) fn corrupt_entry_error(&self, key: CacheKey) -> Error {
        Error::CorruptCacheFile(self.entry_path(key))
    }
}

/// Creates `directory` with mode 0700, unless it exists.
pub(super) fn create_private_directory(directory: &Path) -> Result<(), eval::Error> {
    let result = DirBuilder::new().recursive(true).mode(0o700).create(directory);
    result.map_err(eval::Error::for_file(directory))
}

/// Decodes native-endian `f32` values.
pub(super) fn decode_floats(bytes: &[u8]) -> Vec<f32> {
    let words = bytes.as_chunks().0.iter();
    words.map(|&word| f32::from_ne_bytes(word)).collect()
}

/// Encodes the payload length, inverted so that a zero-filled file is never valid.
fn encode_trailer(length: usize) -> [u8; 8] {
    (!(length as u64)).to_le_bytes()
}

#[cfg(test)]
mod tests {
    #[test]
    fn seed_matches_first_release() {
        assert_eq!(super::derive_seed(7, "faces", 3), 16_366_159_088_862_348_543);
    }
}
