//! Which addresses a connection may be made to, where someone else has chosen the URL.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::Uri;
use serde::{Deserialize, Serialize};

use super::address;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Network {
    Public,
    Private,
    Loopback,
    /// Link-local and reserved addresses. A cloud's metadata service is among them.
    Special,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reach {
    Anywhere,
    Only(Network),
    /// What a server in this network may point to: its own kind of network, and those that are further away.
    From(Network),
}

impl Network {
    pub(crate) fn of(ip: IpAddr) -> Self {
        match ip.to_canonical() {
            IpAddr::V4(ip) => Self::of_ipv4(ip),
            IpAddr::V6(ip) => Self::of_ipv6(ip),
        }
    }

    /// `None` for a name that has to be resolved first.
    pub(crate) fn written_in(url: &Uri) -> Option<Self> {
        let by_address = address::host(url).parse().ok().map(Self::of);
        by_address.or_else(|| address::is_loopback(url).then_some(Self::Loopback))
    }

    /// A host counts as public unless all its addresses are in one other network.
    pub(crate) async fn of_host(url: &Uri) -> Self {
        if let Some(network) = Self::written_in(url) {
            return network;
        }
        let addresses = tokio::net::lookup_host((address::host(url), address::port(url))).await;
        let mut networks = addresses.into_iter().flatten().map(|address| Self::of(address.ip()));
        networks.next().filter(|first| networks.all(|other| other == *first)).unwrap_or(Self::Public)
    }

    fn of_ipv4(ip: Ipv4Addr) -> Self {
        match ip.octets() {
            [127 | 0, ..] => Self::Loopback,
            // Link-local, the IETF's own, multicast and reserved; and two clouds' platform addresses outside those.
            [169, 254, ..] | [192, 0, 0, _] | [224..=255, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] => {
                Self::Special
            }
            // RFC 1918, carrier-grade NAT, and the range for benchmarks.
            [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] | [198, 18..=19, ..] => Self::Private,
            _ => Self::Public,
        }
    }

    fn of_ipv6(ip: Ipv6Addr) -> Self {
        let embedded = |high: u16, low: u16| Self::of_ipv4(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
        match ip.segments() {
            [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Self::Loopback,
            // NAT64 and 6to4 lead to the IPv4 address inside.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            // AWS has its metadata service here.
            [0xfd00, 0xec2, ..] => Self::Special,
            [0xfc00..=0xfdff, ..] => Self::Private,
            [0x2000..=0x3fff, ..] => Self::Public,
            _ => Self::Special,
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Public => "a public",
            Self::Private => "a private",
            Self::Loopback => "a loopback",
            Self::Special => "a link-local or reserved",
        }
    }
}

impl Reach {
    /// The error says what the address is.
    pub(crate) fn check(self, network: Network) -> Result<(), String> {
        let is_allowed = match self {
            Self::Anywhere => true,
            Self::Only(own) => network == own,
            Self::From(own) => {
                network == own || network == Network::Public || (own, network) == (Network::Loopback, Network::Private)
            }
        };
        if is_allowed {
            Ok(())
        } else {
            Err(format!("it is {} address, and the server's own is not", network.describe()))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_judged_however_it_is_written() {
        for (network, addresses) in [
            (Network::Loopback, &["127.0.0.1", "0.0.0.0", "::1", "::", "::ffff:127.0.0.2", "64:ff9b::7f00:1"][..]),
            (Network::Private, &["10.0.0.1", "172.31.0.1", "192.168.0.1", "100.64.0.1", "fd12::1", "2002:a00:1::"]),
            (Network::Special, &["169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "224.0.0.1", "ff02::1", "::10.0.0.1"]),
            (Network::Public, &["203.0.113.1", "172.32.0.1", "2001:db8::1", "64:ff9b::cb00:7101"]),
        ] {
            for address in addresses {
                assert_eq!(Network::of(address.parse().unwrap()), network, "{address}");
            }
        }
    }

    #[test]
    fn a_server_cannot_point_closer_to_the_gateway_than_it_is() {
        use Network::*;
        for (own, allowed) in
            [(Public, &[Public][..]), (Private, &[Public, Private]), (Loopback, &[Public, Private, Loopback])]
        {
            for target in [Public, Private, Loopback, Special] {
                assert_eq!(Reach::From(own).check(target).is_ok(), allowed.contains(&target), "{own:?} to {target:?}");
            }
        }
    }

    #[test]
    fn a_url_is_judged_by_the_address_written_in_it() {
        for (url, network) in [
            ("https://[::1]:8443/a", Some(Network::Loopback)),
            ("https://localhost/a", Some(Network::Loopback)),
            ("https://[fe80::1]/a", Some(Network::Special)),
            ("https://203.0.113.1@10.0.0.1/a", Some(Network::Private)),
            ("https://10.0.0.1.example.com/a", None),
        ] {
            assert_eq!(Network::written_in(&url.parse().unwrap()), network, "{url}");
        }
    }
}
