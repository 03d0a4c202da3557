//! Classification of host names.

use std::net::IpAddr;

/// Whether `host` is `localhost` or a loopback address, with or without IPv6 brackets. It does no DNS
/// lookup.
pub(crate) fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
