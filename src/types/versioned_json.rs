//! Parsing of JSON files that have a format version.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::util::text::strip_bom;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the file has version {version}, expected 1 to {max_version}; upgrade nirmatch")]
    UnsupportedVersion { version: u32, max_version: u32 },
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// Checks the `version` key before the other keys, which a newer format may have changed.
pub fn parse<T: DeserializeOwned>(json: &str, max_version: u32) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let json = strip_bom(json.as_bytes());
    let Header { version } = serde_json::from_slice(json)?;
    if !(1..=max_version).contains(&version) {
        return Err(Error::UnsupportedVersion { version, max_version });
    }
    Ok(serde_json::from_slice(json)?)
}
