//! The data directory: private files, an exclusive lock, and disk space reserved for erasures.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use super::Error;

const DATABASE_FILE: &str = "gallery.db";
const STAGING_DATABASE_FILE: &str = "gallery.db.new";
const WAL_FILE: &str = "gallery.db-wal";
const LOCK_FILE: &str = "gallery.lock";
const RESERVE_FILE: &str = "gallery.reserve";

/// The smallest page that SQLite supports. It treats some shorter files as empty databases.
const MIN_DATABASE_BYTES: u64 = 512;

/// Enough to checkpoint the write-ahead log and then erase a subject with many photos.
const MAX_RESERVE_BYTES: u64 = 16 << 20;
const RESERVE_STEP_BYTES: u64 = 256 << 10;

/// A data directory that this process has locked until the value is dropped.
pub struct DataDirectory {
    path: PathBuf,
    lock_file: File,
    reserve_file: File,
    reserved_bytes: u64,
    target_reserve_bytes: u64,
}

impl DataDirectory {
    /// Creates the directory and its files if they are missing, and locks it.
    pub fn lock_directory(path: &Path) -> Result<Self, Error> {
        let path = create_private_directory(path).map_err(Error::from_io(path))?;
        let open = |name| {
            let file = path.join(name);
            open_private_file(&file).map_err(Error::from_io(&file))
        };
        let lock_file = open(LOCK_FILE)?;
        lock_file.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::DirectoryLocked(path.clone()),
            TryLockError::Error(cause) => Error::from_io(&path)(cause),
        })?;
        let reserve_file = open(RESERVE_FILE)?;
        // On a very small disk, the reserve must leave space for the gallery.
        let disk_bytes = fstatvfs(&reserve_file)
            .map_or(u64::MAX, |stats| stats.f_blocks.saturating_mul(stats.f_frsize));
        Ok(Self {
            path,
            lock_file,
            reserve_file,
            reserved_bytes: 0,
            target_reserve_bytes: MAX_RESERVE_BYTES.min(disk_bytes / 2),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether a SQLite gallery was ever opened in `data_dir`.
    pub(crate) fn has_gallery(data_dir: &Path) -> bool {
        data_dir.join(DATABASE_FILE).exists()
    }

    /// Creates the empty file in which a new gallery is initialized. `gallery.db` appears only when it
    /// is complete, so an empty `gallery.db` always indicates data loss.
    pub(super) fn create_staging_database(data_dir: &Path) -> Result<PathBuf, Error> {
        // SQLite would replay the log of the missing database into the new one.
        if fs::metadata(data_dir.join(WAL_FILE)).is_ok_and(|log| log.len() > 0) {
            return Err(Error::TruncatedDatabase(data_dir.join(DATABASE_FILE)));
        }
        let path = data_dir.join(STAGING_DATABASE_FILE);
        let created = open_private_file(&path).and_then(|file| file.set_len(0));
        created.map_err(Error::from_io(&path))?;
        Ok(path)
    }

    /// Durably renames the file from [`Self::create_staging_database`] to `gallery.db`.
    pub(super) fn publish_staging_database(data_dir: &Path) -> Result<(), Error> {
        let path = data_dir.join(STAGING_DATABASE_FILE);
        File::open(&path)
            .and_then(|file| file.sync_all())
            .and_then(|()| fs::rename(&path, data_dir.join(DATABASE_FILE)))
            .and_then(|()| File::open(data_dir)?.sync_all())
            .map_err(Error::from_io(data_dir))
    }

    /// Returns the path of `gallery.db`, after checking its size and making it private.
    pub(super) fn check_database(data_dir: &Path) -> Result<PathBuf, Error> {
        let path = data_dir.join(DATABASE_FILE);
        // SQLite gives its other files the database's permissions.
        let metadata = open_private_file(&path).and_then(|file| file.metadata());
        // This must precede the first connection, which deletes the log of an empty database.
        if metadata.map_err(Error::from_io(&path))?.len() < MIN_DATABASE_BYTES {
            return Err(Error::TruncatedDatabase(path));
        }
        Ok(path)
    }

    /// Grows the reserve as far as free space allows, before other writes can consume it.
    pub(crate) fn allocate_reserve(&mut self) {
        let mode = FallocateFlags::empty();
        while self.reserved_bytes < self.target_reserve_bytes
            && fallocate(&self.reserve_file, mode, self.reserved_bytes, RESERVE_STEP_BYTES).is_ok()
        {
            self.reserved_bytes += RESERVE_STEP_BYTES;
        }
    }

    pub(crate) fn release_reserve(&mut self) {
        self.reserved_bytes = 0;
        // Some file systems make freed blocks available only after a sync.
        let freed = self.reserve_file.set_len(0);
        if let Err(error) = freed.and_then(|()| self.reserve_file.sync_all()) {
            tracing::warn!(%error, "cannot release the disk space reserved for erasures");
        }
    }
}

impl Drop for DataDirectory {
    fn drop(&mut self) {
        // Closing does not release the lock while a forked child process shares the descriptor.
        self.lock_file.unlock().ok();
    }
}

fn create_private_directory(path: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    // A non-empty directory may be shared on purpose, and a mounted volume may reject `chmod`. The
    // files are private in either case.
    if fs::read_dir(path)?.next().is_none() {
        fs::set_permissions(path, Permissions::from_mode(0o700)).ok();
    }
    path.canonicalize()
}

fn open_private_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let file = options.write(true).create(true).mode(0o600).open(path)?;
    // A copied file may have lost its permissions.
    if file.metadata()?.permissions().mode() & 0o077 != 0 {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok(file)
}
