//! Keeps idle connections for reuse.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use http::Uri;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::dial::Connection;

/// A request written just as the server closes an idle connection has an unknown outcome. Node and
/// uvicorn close after 5 s and gunicorn after 2 s, so no connection that has been idle for that long is reused.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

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

impl ConnectionPool {
    pub(super) fn take(&self, url: &Uri) -> Option<Box<Connection>> {
        let connections = &mut self.idle.lock().connections;
        let latest = connections
            .iter()
            .rposition(|idle| idle.connection.sender.is_ready() && idle.connection.has_origin_of(url))?;
        let IdleConnection { connection, since } = connections.remove(latest);
        (since.elapsed() < IDLE_TIMEOUT).then_some(connection)
    }

    pub(super) async fn wait_for(&self, url: &Uri) -> Box<Connection> {
        loop {
            self.freed.notified().await;
            if let Some(connection) = self.take(url) {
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

    fn put(self: &Arc<Self>, connection: Box<Connection>) {
        let mut idle = self.idle.lock();
        idle.connections.push(IdleConnection { connection, since: Instant::now() });
        if !idle.has_sweeper {
            idle.has_sweeper = true;
            tokio::spawn(Self::sweep(Arc::downgrade(self)));
        }
        self.freed.notify_one();
    }

    async fn sweep(pool: Weak<Self>) {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT).await;
            let Some(pool) = pool.upgrade() else { return };
            let mut idle = pool.idle.lock();
            idle.connections.retain(|idle| idle.since.elapsed() < IDLE_TIMEOUT);
            if idle.connections.is_empty() {
                idle.has_sweeper = false;
                return;
            }
        }
    }
}
