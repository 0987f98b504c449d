//! The address of a client that may be behind proxies.

use std::net::{IpAddr, SocketAddr};

use http::HeaderMap;
use http::request::Parts;
use ipnet::IpNet;

/// Parses an address, or a range such as `10.0.0.0/8`.
pub(crate) fn address_range(text: &str) -> Result<IpNet, String> {
    let single = || text.parse().map(|address: IpAddr| address.to_canonical().into());
    text.parse().or_else(|_| single()).map_err(|_| "must be an IP address, or a range such as 10.0.0.0/8".to_owned())
}

/// The address of a request's client. The listener puts the peer's `SocketAddr` in each request's extensions.
pub(crate) fn client_address(request: &Parts, trusted_proxies: &[IpNet]) -> Option<IpAddr> {
    let peer = request.extensions.get::<SocketAddr>()?;
    Some(nearest_untrusted(peer.ip(), &request.headers, trusted_proxies))
}

/// The nearest address that is not a trusted proxy. Each proxy adds its own peer to the end of `X-Forwarded-For`, so an
/// entry is believed only if a trusted proxy added it. What stands before that entry is the client's own claim.
fn nearest_untrusted(peer: IpAddr, headers: &HeaderMap, trusted_proxies: &[IpNet]) -> IpAddr {
    let values = headers.get_all("x-forwarded-for").into_iter().rev();
    let mut entries = values.flat_map(|value| value.as_bytes().rsplit(|byte| *byte == b','));
    let mut address = peer.to_canonical();
    while trusted_proxies.iter().any(|range| range.contains(&address))
        && let Some(earlier) = entries.next().and_then(parse_entry)
    {
        address = earlier.to_canonical();
    }
    address
}

/// Some proxies add the port.
fn parse_entry(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?.trim();
    let with_port = text.parse().map(|address: SocketAddr| address.ip());
    with_port.or_else(|_| text.trim_matches(['[', ']']).parse()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_entries_that_a_trusted_proxy_added_are_believed() {
        let trusted = ["10.0.0.0/8", "::1"].map(|range| address_range(range).unwrap());
        for (peer, values, client) in [
            ("192.0.2.1", &["198.51.100.1"][..], "192.0.2.1"),
            ("10.0.0.1", &[], "10.0.0.1"),
            ("10.0.0.1", &["198.51.100.1, 192.0.2.1, 10.0.0.2"], "192.0.2.1"),
            ("::ffff:10.0.0.1", &["198.51.100.1", "192.0.2.1:4711"], "192.0.2.1"),
            ("::1", &["[2001:db8::1]:4711"], "2001:db8::1"),
            ("10.0.0.1", &["192.0.2.1, unknown, 10.0.0.2"], "10.0.0.2"),
        ] {
            let mut headers = HeaderMap::new();
            for value in values {
                headers.append("x-forwarded-for", value.parse().unwrap());
            }
            assert_eq!(nearest_untrusted(peer.parse().unwrap(), &headers, &trusted).to_string(), client);
        }
    }
}
