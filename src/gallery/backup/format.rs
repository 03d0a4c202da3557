//! The backup file format: a signature, a header block, and blocks of records.
//!
//! A block is its kind, its length, the bitwise complement of the length, its contents, and a
//! SHA-256 over the previous block's digest and those fields. The header holds the format version
//! and, if the file is encrypted, the file key wrapped by the operator's key. Later versions must
//! keep this framing, so that a newer file is distinguishable from a corrupt one.

use std::io::{ErrorKind, Read};

use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use super::RestoreError;
use crate::gallery::cipher::{Cipher, KeyFile, fill_random_bytes};

const SIGNATURE: &[u8; 16] = b"nirmatch backup\n";
const FORMAT_VERSION: u32 = 1;
const FILE_KEY_AAD: &[u8] = b"nirmatch backup key";

/// Block kinds.
const HEADER_BLOCK: u8 = 0;
const DATA_BLOCK: u8 = 1;
const FINAL_BLOCK: u8 = 2;

/// The running SHA-256 that links each block to its predecessors.
#[derive(Default)]
struct HashChain([u8; 32]);

impl HashChain {
    /// The AAD of an encrypted block. It prevents reordering, omission and truncation.
    fn build_aad(&self, kind: u8) -> Vec<u8> {
        [&self.0[..], &[kind]].concat()
    }

    fn append_block(&mut self, prefix: &[u8], contents: &[u8]) -> &[u8; 32] {
        let digest = Sha256::new().chain_update(self.0).chain_update(prefix);
        self.0 = digest.chain_update(contents).finalize().into();
        &self.0
    }
}

fn encode_block_prefix(kind: u8, length: u32) -> Vec<u8> {
    [&[kind][..], &length.to_le_bytes(), &(!length).to_le_bytes()].concat()
}

pub struct BackupWriter {
    chain: HashChain,
    cipher: Option<Cipher>,
    /// Encoded bytes that have not been returned yet.
    pending_bytes: Vec<u8>,
}

impl BackupWriter {
    pub fn new(keys: Option<&KeyFile>) -> Self {
        Self::with_format_version(FORMAT_VERSION, keys)
    }

    fn with_format_version(format: u32, keys: Option<&KeyFile>) -> Self {
        let mut header = format.to_le_bytes().to_vec();
        let cipher = keys.map(|keys| {
            let mut key = Zeroizing::new([0; Cipher::KEY_BYTES]);
            fill_random_bytes(&mut *key);
            keys.primary_key().seal(FILE_KEY_AAD, &*key, &mut header);
            Cipher::new(&*key).expect("the key has KEY_BYTES bytes")
        });
        let mut writer =
            Self { chain: HashChain::default(), cipher, pending_bytes: SIGNATURE.to_vec() };
        writer.write_frame(HEADER_BLOCK, &header);
        writer
    }

    /// Returns the bytes to append to the file for `records`.
    pub fn encode_block(&mut self, records: &[u8], is_last: bool) -> Vec<u8> {
        let kind = if is_last { FINAL_BLOCK } else { DATA_BLOCK };
        let sealed = self.cipher.as_ref().map(|cipher| {
            let mut sealed = Vec::new();
            cipher.seal(&self.chain.build_aad(kind), records, &mut sealed);
            sealed
        });
        self.write_frame(kind, sealed.as_deref().unwrap_or(records));
        std::mem::take(&mut self.pending_bytes)
    }

    fn write_frame(&mut self, kind: u8, contents: &[u8]) {
        let length = contents.len().try_into().expect("a block is smaller than 4 GiB");
        let prefix = encode_block_prefix(kind, length);
        for bytes in [&prefix, contents, self.chain.append_block(&prefix, contents)] {
            self.pending_bytes.extend(bytes);
        }
    }
}

pub struct BackupReader<R> {
    source: R,
    chain: HashChain,
    cipher: Option<Cipher>,
    has_read_final_block: bool,
}

impl<R: Read> BackupReader<R> {
    /// Reads the header, and validates the format version and the key.
    pub fn new(source: R, keys: Option<&KeyFile>) -> Result<Self, RestoreError> {
        let mut reader =
            Self { source, chain: HashChain::default(), cipher: None, has_read_final_block: false };
        if !SIGNATURE.starts_with(&reader.read_at_most(SIGNATURE.len() as u32)?) {
            return Err(RestoreError::NotABackup);
        }
        let (kind, header) = reader.read_frame()?;
        let (HEADER_BLOCK, Some((&format, wrapped))) = (kind, header.split_first_chunk()) else {
            return Err(RestoreError::Corrupt);
        };
        let (found, known) = (u32::from_le_bytes(format), FORMAT_VERSION);
        if found > known {
            return Err(RestoreError::UnsupportedVersion { found, known });
        }
        if !wrapped.is_empty() {
            let key = keys.ok_or(RestoreError::KeyMissing)?.open(FILE_KEY_AAD, wrapped);
            let key = Zeroizing::new(key.map_err(|_| RestoreError::WrongKey)?);
            reader.cipher = Some(Cipher::new(&key).ok_or(RestoreError::Corrupt)?);
        }
        Ok(reader)
    }

    /// Returns the next block's records, or `None` at the end of a complete file.
    pub fn read_block(&mut self) -> Result<Option<Vec<u8>>, RestoreError> {
        if self.has_read_final_block {
            let is_eof = self.read_at_most(1)?.is_empty();
            return is_eof.then_some(None).ok_or(RestoreError::Corrupt);
        }
        let previous_chain = HashChain(self.chain.0);
        let (kind, contents) = self.read_frame()?;
        self.has_read_final_block = kind == FINAL_BLOCK;
        let records = match (kind, &self.cipher) {
            (DATA_BLOCK | FINAL_BLOCK, None) => Some(contents),
            (DATA_BLOCK | FINAL_BLOCK, Some(cipher)) => {
                cipher.open(&previous_chain.build_aad(kind), &contents)
            }
            _ => None,
        };
        records.map(Some).ok_or(RestoreError::Corrupt)
    }

    fn read_frame(&mut self) -> Result<(u8, Vec<u8>), RestoreError> {
        let found @ [kind, a, b, c, d, ..] = self.read_array::<9>()?;
        let length = u32::from_le_bytes([a, b, c, d]);
        if encode_block_prefix(kind, length) != found {
            return Err(RestoreError::Corrupt);
        }
        let contents = self.read_at_most(length)?;
        if self.read_array()? != *self.chain.append_block(&found, &contents) {
            return Err(RestoreError::Corrupt);
        }
        Ok((kind, contents))
    }

    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], RestoreError> {
        let mut bytes = [0; N];
        match self.source.read_exact(&mut bytes) {
            Ok(()) => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(RestoreError::Truncated),
            Err(error) => Err(RestoreError::Read(error)),
        }
    }

    /// Allocates only for the bytes that exist, because `length` is untrusted.
    fn read_at_most(&mut self, length: u32) -> Result<Vec<u8>, RestoreError> {
        let mut bytes = Vec::new();
        let read = self.source.by_ref().take(length.into()).read_to_end(&mut bytes);
        read.map(|_| bytes).map_err(RestoreError::Read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_all_blocks(file: &[u8], keys: Option<&KeyFile>) -> Result<Vec<Vec<u8>>, RestoreError> {
        let mut reader = BackupReader::new(file, keys)?;
        std::iter::from_fn(|| reader.read_block().transpose()).collect()
    }

    #[test]
    fn newer_format_version_is_rejected() {
        let file =
            BackupWriter::with_format_version(FORMAT_VERSION + 1, None).encode_block(b"", true);
        let read = read_all_blocks(&file, None);
        assert!(matches!(read, Err(RestoreError::UnsupportedVersion { found: 2, .. })));
    }

    #[test]
    fn truncated_encrypted_file_with_valid_checksums_is_rejected() {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, "ab".repeat(32)).unwrap();
        let keys = KeyFile::read(path.path()).unwrap();
        let mut writer = BackupWriter::new(Some(&keys));
        let file = [writer.encode_block(b"one", false), writer.encode_block(b"two", true)].concat();
        assert_eq!(read_all_blocks(&file, Some(&keys)).unwrap(), [b"one", b"two"]);

        let mut original = BackupReader::new(&file[..], Some(&keys)).unwrap();
        let mut forger = BackupWriter {
            chain: HashChain(original.chain.0),
            cipher: None,
            pending_bytes: file[..file.len() - original.source.len()].to_vec(),
        };
        let forged = forger.encode_block(&original.read_frame().unwrap().1, true);
        let read = read_all_blocks(&forged, Some(&keys));
        assert!(matches!(read, Err(RestoreError::Corrupt)));
    }
}
