//! Envelope encryption at rest. Cells are encrypted with a data key, which the database stores
//! wrapped by the operator's key.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::RwLock;
use zeroize::Zeroizing;

use super::{ChangeTarget, Transaction, WriteBatch};
use crate::gallery::Error;
use crate::gallery::cipher::{Cipher, KeyFile, fill_random_bytes};

/// A generation and its wrapped key.
type WrappedKey = (i64, Vec<u8>);

/// A generation and its key.
type UnwrappedKey = (u32, Zeroizing<Vec<u8>>);

/// The data keys of one database snapshot.
#[derive(Default)]
pub struct Keyring {
    wrapped_keys: Vec<WrappedKey>,
    ciphers: BTreeMap<u32, Cipher>,
}

impl Keyring {
    /// The generation and key for new cells, or `None` if the gallery is not encrypted.
    pub fn current_key(&self) -> Option<(u32, &Cipher)> {
        let (&generation, key) = self.ciphers.last_key_value()?;
        Some((generation, key))
    }

    /// 0 if the gallery is not encrypted.
    pub fn current_generation(&self) -> u32 {
        self.current_key().map_or(0, |(generation, _)| generation)
    }

    pub fn get_cipher(&self, generation: u32) -> Option<&Cipher> {
        self.ciphers.get(&generation)
    }

    /// Once every cell is encrypted, a plaintext cell can only be a forgery.
    pub fn allows_plaintext(&self) -> bool {
        self.wrapped_keys.first().is_none_or(|oldest| oldest.0 == 0)
    }

    /// Whether some cells may not be encrypted with the newest key yet.
    pub fn is_rotating(&self) -> bool {
        self.wrapped_keys.len() > 1
    }
}

/// The operator's key file, and a cache of the data keys unwrapped with it.
pub struct KeyProvider {
    key_file_path: Option<PathBuf>,
    cached_keyring: RwLock<Arc<Keyring>>,
}

impl KeyProvider {
    /// Fails if `file` holds no key.
    pub fn new(file: Option<PathBuf>) -> Result<Self, Error> {
        file.as_deref().map(KeyFile::read).transpose()?;
        Ok(Self { key_file_path: file, cached_keyring: RwLock::default() })
    }

    pub fn has_key(&self) -> bool {
        self.key_file_path.is_some()
    }

    /// Re-reads the file, so that a running replica finds the new key after a rotation.
    pub fn read_key_file(&self) -> Result<KeyFile, Error> {
        KeyFile::read(self.key_file_path.as_deref().ok_or(Error::EncryptionKeyMissing)?)
    }

    fn unwrap_keys(&self, stored: &[WrappedKey]) -> Result<Vec<UnwrappedKey>, Error> {
        let unwrap = |(generation, wrapped): &WrappedKey| {
            let key = self.read_key_file()?.open(&build_data_key_aad(*generation), wrapped)?;
            Ok((*generation as u32, Zeroizing::new(key)))
        };
        stored.iter().filter(|(generation, _)| *generation > 0).map(unwrap).collect()
    }
}

fn build_data_key_aad(generation: i64) -> Vec<u8> {
    format!("nirmatch data key {generation}").into_bytes()
}

impl Transaction {
    /// Loads the data keys that are visible to this transaction.
    pub(super) async fn refresh_keyring(&mut self) -> Result<(), Error> {
        let rows = sqlx::query_as("SELECT generation, wrapped FROM data_keys ORDER BY generation");
        let stored: Vec<WrappedKey> = rows.fetch_all(self.connection()).await?;
        self.keyring = self.key_provider.cached_keyring.read().clone();
        if self.keyring.wrapped_keys != stored {
            let mut keys = BTreeMap::new();
            for (generation, key) in self.key_provider.unwrap_keys(&stored)? {
                let key = Cipher::new(&key).ok_or(Error::Corrupt("data key"))?;
                keys.insert(generation, key);
            }
            self.keyring = Arc::new(Keyring { wrapped_keys: stored, ciphers: keys });
            *self.key_provider.cached_keyring.write() = self.keyring.clone();
        }
        Ok(())
    }

    /// Whether the operator's primary key wraps the newest data key.
    pub(super) fn is_wrapped_by_primary_key(&self) -> Result<bool, Error> {
        let file = self.key_provider.read_key_file()?;
        Ok(self.keyring.wrapped_keys.last().is_some_and(|(generation, wrapped)| {
            let key = file.primary_key().open(&build_data_key_aad(*generation), wrapped);
            key.map(Zeroizing::new).is_some()
        }))
    }
}

impl WriteBatch {
    /// Adds a data key for new cells, and rewraps all data keys with the operator's primary key.
    pub(super) async fn add_data_key(&mut self) -> Result<(), Error> {
        let mut keys = self.key_provider.unwrap_keys(&self.keyring.wrapped_keys)?;
        let mut new_key = Zeroizing::new(vec![0; Cipher::KEY_BYTES]);
        fill_random_bytes(&mut new_key);
        keys.push((self.keyring.current_generation() + 1, new_key));

        let file = self.key_provider.read_key_file()?;
        let plaintext_marker = self.keyring.allows_plaintext().then(|| (0, Vec::new()));
        let mut rows: Vec<WrappedKey> = plaintext_marker.into_iter().collect();
        for (generation, key) in keys {
            let (generation, mut wrapped) = (i64::from(generation), Vec::new());
            file.primary_key().seal(&build_data_key_aad(generation), &key, &mut wrapped);
            rows.push((generation, wrapped));
        }
        self.delete_data_keys_before(u32::MAX).await?;
        for (generation, wrapped) in rows {
            let insert = sqlx::query("INSERT INTO data_keys (generation, wrapped) VALUES ($1, $2)");
            let insert = insert.bind(generation).bind(wrapped);
            insert.execute(self.connection()).await?;
        }
        Ok(())
    }

    /// Deletes the data keys from before `generation`.
    pub(super) async fn delete_data_keys_before(&mut self, generation: u32) -> Result<(), Error> {
        let delete = sqlx::query("DELETE FROM data_keys WHERE generation < $1");
        let delete = delete.bind(i64::from(generation));
        delete.execute(self.connection()).await?;
        self.log_change(ChangeTarget::Gallery);
        Ok(())
    }
}
