//! Page tokens, which encode a list id and the first key of the next page.

use super::Error;
use super::types::RowId;

/// One more than the page `size`: the extra row gives the first key of the next page.
pub fn compute_fetch_limit(size: usize) -> usize {
    size.clamp(1, i32::MAX as usize) + 1
}

/// The key in a token of `list`, or `None` for the first page.
pub fn parse_token(list: RowId, token: &str) -> Result<Option<RowId>, Error> {
    if token.is_empty() {
        return Ok(None);
    }
    let digits = token.strip_prefix(&format!("{list:x}-"));
    let key = digits.and_then(|key| RowId::from_str_radix(key, 16).ok());
    key.map(Some).ok_or(Error::InvalidPageToken)
}

/// If `rows` has `fetch_limit` elements, pops the last and returns its token; otherwise returns "".
pub fn pop_next_token<T>(
    list: RowId,
    rows: &mut Vec<T>,
    fetch_limit: usize,
    key: impl Fn(&T) -> RowId,
) -> String {
    let next = (rows.len() == fetch_limit).then(|| rows.pop()).flatten();
    next.map_or_else(String::new, |next| format!("{list:x}-{:x}", key(&next)))
}
