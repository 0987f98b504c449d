//! Keeps the ports of runs in different processes apart.
//!
//! A port looks free while its server is down for a fault, so another run could take it.

use std::net::TcpListener;
use std::sync::LazyLock;

use crate::support::free_port;

/// More ports than a run needs.
const BLOCK: u16 = 50;

/// Skips to a block of ports whose first one is free, and holds that one until the process ends. [`free_port`] counts
/// upwards, so it then gives the rest of the block, which every other run skips.
pub(super) fn reserve_block() {
    static FIRST: LazyLock<TcpListener> = LazyLock::new(|| {
        let mut starts = std::iter::repeat_with(free_port).filter(|port| port.is_multiple_of(BLOCK));
        starts.find_map(|port| TcpListener::bind(("127.0.0.1", port)).ok()).unwrap()
    });
    LazyLock::force(&FIRST);
}
