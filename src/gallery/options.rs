//! Gallery storage options.

use std::path::PathBuf;
use std::time::Duration;

use super::DatabaseUrl;

/// How to open a gallery. The default is SQLite in the data directory, without encryption.
#[derive(Clone, Debug, PartialEq)]
pub struct GalleryOptions {
    /// The PostgreSQL database that holds the gallery, which other servers may share.
    pub database_url: Option<DatabaseUrl>,
    /// How long a server that cannot reach that database keeps serving from memory.
    pub max_lag: Duration,
    /// The file of keys that personal data is encrypted under. PostgreSQL needs one.
    pub encryption_key_file: Option<PathBuf>,
    /// Replaces the stored retention period of the audit log. Zero disables the log.
    pub audit_retention: Option<Duration>,
}

impl Default for GalleryOptions {
    fn default() -> Self {
        Self {
            database_url: None,
            max_lag: Duration::from_secs(5),
            encryption_key_file: None,
            audit_retention: None,
        }
    }
}
