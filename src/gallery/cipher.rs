//! AES-256-GCM encryption and the operator's key file.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use zeroize::Zeroizing;

use super::Error;
use crate::util::text::strip_bom;

/// Fills `bytes` from the operating system's CSPRNG.
pub fn fill_random_bytes(bytes: &mut [u8]) {
    getrandom::fill(bytes).expect("the OS random source is available");
}

/// An AES-256-GCM key. An *envelope* is a random nonce, the ciphertext and the tag.
pub struct Cipher(LessSafeKey);

impl Cipher {
    pub const KEY_BYTES: usize = 32;

    /// Envelope size minus plaintext size.
    pub const OVERHEAD_BYTES: usize = NONCE_LEN + MAX_TAG_LEN;

    /// `None` if `key` has the wrong length.
    pub fn new(key: &[u8]) -> Option<Self> {
        let key = UnboundKey::new(&AES_256_GCM, key).ok()?;
        Some(Self(LessSafeKey::new(key)))
    }

    /// Encrypts `value`, authenticating `aad`, and appends the envelope to `out`.
    pub fn seal(&self, aad: &[u8], value: &[u8], out: &mut Vec<u8>) {
        let mut nonce = [0; NONCE_LEN];
        fill_random_bytes(&mut nonce);
        out.reserve(value.len() + Self::OVERHEAD_BYTES);
        out.extend(nonce);
        let start = out.len();
        out.extend(value);
        let (nonce, aad) = (Nonce::assume_unique_for_key(nonce), Aad::from(aad));
        let tag = self.0.seal_in_place_separate_tag(nonce, aad, &mut out[start..]);
        out.extend(tag.expect("a value is smaller than 64 GiB").as_ref());
    }

    /// Decrypts `envelope`. Returns `None` if authentication fails.
    pub fn open(&self, aad: &[u8], envelope: &[u8]) -> Option<Vec<u8>> {
        let (&nonce, sealed) = envelope.split_first_chunk()?;
        let (nonce, mut value) = (Nonce::assume_unique_for_key(nonce), sealed.to_vec());
        let opened = self.0.open_in_place(nonce, Aad::from(aad), &mut value);
        let length = opened.ok()?.len();
        value.truncate(length);
        Some(value)
    }
}

/// The operator's keys, one per line. The first encrypts; any may decrypt.
pub struct KeyFile {
    path: PathBuf,
    keys: Vec<Cipher>,
}

impl KeyFile {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = Zeroizing::new(std::fs::read(path).map_err(Error::from_io(path))?);
        let text = str::from_utf8(strip_bom(&bytes)).unwrap_or_default();
        let lines = text.lines().map(str::trim);
        let parse_key = |line: &str| {
            let key = (hex::decode(line).ok()).or_else(|| BASE64_STANDARD.decode(line).ok());
            Cipher::new(&Zeroizing::new(key?))
        };
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let path = path.to_owned();
        match lines.map(parse_key).collect::<Option<Vec<_>>>() {
            Some(keys) if !keys.is_empty() => Ok(Self { path, keys }),
            _ => Err(Error::InvalidEncryptionKeyFile(path)),
        }
    }

    pub fn primary_key(&self) -> &Cipher {
        &self.keys[0]
    }

    /// Decrypts `envelope` with the first key that authenticates it.
    pub fn open(&self, aad: &[u8], envelope: &[u8]) -> Result<Vec<u8>, Error> {
        let value = self.keys.iter().find_map(|key| key.open(aad, envelope));
        value.ok_or_else(|| Error::WrongEncryptionKey(self.path.clone()))
    }
}
