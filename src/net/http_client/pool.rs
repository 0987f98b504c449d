//! Keeps idle connections for reuse.

use std::sync::{Arc, Weak};
use std::time::Duration;

use http::Uri;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::connection::Connection;

/// A request written just as the server closes an idle connection has an unknown outcome. Node and uvicorn
/// close after 5 s and gunicorn after 2 s, so a write takes no connection that has been idle for that long.
const WRITE_IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
/// A read that meets a closed connection is sent again, so it can take the risk.
const READ_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// How many connections are kept that only a read could use. The others that a burst opened are closed.
const MAX_KEPT_FOR_READS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RequestKind {
    /// Sending it twice does no harm.
    Read,
    Write,
}

#[derive(Default)]
pub(super) struct ConnectionPool {
    idle: Mutex<IdleConnections>,
    freed: Notify,
}

#[derive(Default)]
struct IdleConnections {
    /// From the longest idle to the most recently used.
    connections: Vec<IdleConnection>,
    /// Whether the task that closes expired connections is running.
    has_sweeper: bool,
}

struct IdleConnection {
    connection: Box<Connection>,
    since: Instant,
}

impl IdleConnection {
    fn can_take(&self, kind: RequestKind, now: Instant) -> bool {
        let timeout = match kind {
            RequestKind::Read => READ_IDLE_TIMEOUT,
            RequestKind::Write => WRITE_IDLE_TIMEOUT,
        };
        let idle_for = now.duration_since(self.since);
        idle_for < timeout && !self.connection.has_expired(idle_for, now) && self.connection.sender.is_ready()
    }
}

impl ConnectionPool {
    /// Takes the most recently used connection that suits the request, and leaves all others in the pool.
    ///
    /// It prefers the connections of this thread. To use another thread's means waking that thread and being woken by it,
    /// but that still costs far less than a new connection.
    pub(super) fn take(&self, url: &Uri, kind: RequestKind) -> Option<Box<Connection>> {
        let connections = &mut self.idle.lock().connections;
        let now = Instant::now();
        let thread = std::thread::current().id();
        let suits = |idle: &IdleConnection| idle.can_take(kind, now) && idle.connection.has_origin_of(url);
        let own = connections.iter().rposition(|idle| idle.connection.thread == thread && suits(idle));
        let latest = own.or_else(|| connections.iter().rposition(suits))?;
        Some(connections.remove(latest).connection)
    }

    pub(super) async fn wait_for(&self, url: &Uri, kind: RequestKind) -> Box<Connection> {
        loop {
            self.freed.notified().await;
            if let Some(connection) = self.take(url, kind) {
                return connection;
            }
        }
    }

    /// The connection becomes idle when its response is complete. If the response breaks or is dropped, it closes.
    pub(super) fn release(self: &Arc<Self>, mut connection: Box<Connection>) {
        if connection.sender.is_ready() {
            return self.put(connection);
        }
        let pool = self.clone();
        tokio::spawn(async move {
            if connection.sender.ready().await.is_ok() {
                pool.put(connection);
            }
        });
    }

    #[cfg(test)]
    pub(super) fn idle_count(&self) -> usize {
        self.idle.lock().connections.len()
    }

    fn put(self: &Arc<Self>, connection: Box<Connection>) {
        let mut idle = self.idle.lock();
        let now = Instant::now();
        if connection.has_expired(Duration::ZERO, now) {
            return;
        }
        idle.connections.push(IdleConnection { connection, since: now });
        if !idle.has_sweeper {
            idle.has_sweeper = true;
            tokio::spawn(Self::sweep(Arc::downgrade(self)));
        }
        self.freed.notify_one();
    }

    async fn sweep(pool: Weak<Self>) {
        loop {
            tokio::time::sleep(WRITE_IDLE_TIMEOUT).await;
            let Some(pool) = pool.upgrade() else { return };
            let mut idle = pool.idle.lock();
            let now = Instant::now();
            idle.connections.retain(|idle| idle.can_take(RequestKind::Read, now));
            let only_for_reads = idle.connections.partition_point(|idle| now - idle.since >= WRITE_IDLE_TIMEOUT);
            idle.connections.drain(..only_for_reads.saturating_sub(MAX_KEPT_FOR_READS));
            if idle.connections.is_empty() {
                idle.has_sweeper = false;
                return;
            }
        }
    }
}
