//! Opens a TCP connection to whichever of a host's addresses answers first, as RFC 8305 describes.
//!
//! The connector in hyper-util races only IPv4 against IPv6. Within one family, every new connection would wait
//! seconds for an address that drops packets.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::Uri;
use rustix::io::Errno;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};

use super::address;
use super::reach::{Network, Reach};

/// How long an attempt runs before the next address is tried beside it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 16;
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);

/// The caller sets the timeout.
pub(super) async fn connect(url: &Uri, reach: Reach) -> io::Result<TcpStream> {
    let addresses = match tokio::net::lookup_host((address::host(url), address::port(url))).await {
        Ok(addresses) => alternate_families(addresses.collect()),
        // A resolver that has no file descriptor may report an unknown name. Opening a socket shows the real cause.
        Err(error) => return Err(TcpSocket::new_v4().err().filter(is_local_failure).unwrap_or(error)),
    };
    // These very addresses are dialled, so a name that resolves differently the next time gains nothing.
    for address in &addresses {
        reach.check(Network::of(address.ip())).map_err(io::Error::other)?;
    }
    let stream = connect_to_any(addresses).await?;
    // These fail only if the peer has closed the connection, which its first use reports.
    let _ = stream.set_nodelay(true);
    let _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(TCP_KEEPALIVE));
    Ok(stream)
}

/// Whether this machine has run out of file descriptors, memory or ports.
pub(super) fn is_local_failure(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM | Errno::ADDRNOTAVAIL)
    )
}

async fn connect_to_any(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure: Option<io::Error> = None;
    loop {
        attempts.extend(untried.next().map(TcpStream::connect));
        let finished = tokio::select! {
            finished = attempts.next() => finished,
            () = tokio::time::sleep(ATTEMPT_DELAY), if untried.len() > 0 => continue,
        };
        match finished {
            Some(Ok(stream)) => return Ok(stream),
            // Without IPv6, this machine has no local address for `::1`. A refusal from `127.0.0.1` says more.
            Some(Err(error)) => failure = failure.filter(|earlier| !is_local_failure(earlier)).or(Some(error)),
            None => return Err(failure.unwrap_or_else(|| io::Error::other("the host has no address"))),
        }
    }
}

/// Keeps the resolver's order within each family, and starts with the family that it prefers.
fn alternate_families(addresses: Vec<SocketAddr>) -> Vec<SocketAddr> {
    let prefers_ipv6 = addresses.first().is_some_and(SocketAddr::is_ipv6);
    let (preferred, other): (Vec<_>, Vec<_>) = addresses.into_iter().partition(|it| it.is_ipv6() == prefers_ipv6);
    let pairs = (0..MAX_ADDRESSES).flat_map(|index| [preferred.get(index), other.get(index)]);
    pairs.flatten().copied().take(MAX_ADDRESSES).collect()
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    fn bound_socket() -> TcpSocket {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        socket
    }

    #[tokio::test]
    async fn an_address_is_reached_behind_those_that_drop_packets_or_refuse() {
        let full = bound_socket().listen(0).unwrap();
        let dropping = full.local_addr().unwrap();
        let _filling_the_backlog = TcpStream::connect(dropping).await.unwrap();
        let refusing = bound_socket();
        let listening = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let good = listening.local_addr().unwrap();

        let connecting = connect_to_any(vec![dropping, refusing.local_addr().unwrap(), dropping, good]);
        let stream = tokio::time::timeout(Duration::from_secs(60), connecting).await.unwrap().unwrap();
        assert_eq!(stream.peer_addr().unwrap(), good);
    }

    #[tokio::test]
    async fn the_attempt_fails_when_every_address_has_failed() {
        let refusing = bound_socket();
        let error = connect_to_any(vec![refusing.local_addr().unwrap(); 2]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
        assert!(connect_to_any(Vec::new()).await.is_err());
    }

    #[test]
    fn the_families_take_turns() {
        let parse = |list: [&str; 4]| list.map(|address| address.parse::<SocketAddr>().unwrap()).to_vec();
        let resolved = parse(["[::1]:1", "[::1]:2", "[::1]:3", "127.0.0.1:4"]);
        assert_eq!(alternate_families(resolved), parse(["[::1]:1", "127.0.0.1:4", "[::1]:2", "[::1]:3"]));
    }

    #[tokio::test]
    async fn a_name_that_resolves_out_of_reach_is_not_dialled() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://localhost:{}", listener.local_addr().unwrap().port()).parse().unwrap();
        let error = connect(&url, Reach::From(Network::Public)).await.unwrap_err();
        assert!(error.to_string().contains("a loopback address"), "{error}");
        assert!(listener.accept().is_err());
        connect(&url, Reach::From(Network::Loopback)).await.unwrap();
    }
}
