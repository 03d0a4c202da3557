//! Looks up an API key by id or name.

use super::{Client, Error};
use crate::pb;

/// Returns the id of the listed key that `id_or_name` identifies. Ids take precedence, because a
/// key's name can equal another key's id. Names are compared only for keys that pass `filter`.
pub async fn resolve_key_id(
    client: &mut Client,
    id_or_name: &str,
    filter: impl Fn(&pb::Key) -> bool,
) -> Result<Option<String>, Error> {
    let response = client.list_keys(pb::ListKeysRequest {}).await?;
    let keys = response.into_inner().keys;
    if keys.iter().any(|key| key.key_id == id_or_name) {
        return Ok(Some(id_or_name.to_owned()));
    }
    let mut matching_keys = keys.into_iter().filter(|key| key.name == id_or_name && filter(key));
    match (matching_keys.next(), matching_keys.next()) {
        (key, None) => Ok(key.map(|key| key.key_id)),
        _ => Err(Error::AmbiguousKeyName),
    }
}
