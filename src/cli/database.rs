//! Settings for the commands that open the database without a server.

use super::Error;
use crate::config::{Config, ConfigSources};

/// Loads the settings, and trusts only the root certificate that `database_url` specifies, if any.
/// Must be called before the command opens any connection.
pub fn load_database_config(sources: &ConfigSources) -> Result<Config, Error> {
    let config = Config::load(sources)?;
    if let Some(url) = &config.gallery.database_url {
        // SAFETY: no connection exists yet, so no thread resolves a name.
        unsafe { url.distrust_system_roots() };
    }
    Ok(config)
}
