//! Connections between two requests.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use http::Uri;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::dial::Connection;

/// A request written just as the server closes an idle connection has an unknown outcome. Node and
/// uvicorn close after 5 s and gunicorn after 2 s, so no connection that has rested that long is used.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct Pool {
    idle: Mutex<Idle>,
    freed: Notify,
}

#[derive(Default)]
struct Idle {
    /// Each with the start of its rest, the latest last.
    connections: Vec<(Box<Connection>, Instant)>,
    is_swept: bool,
}

impl Pool {
    pub(super) fn take(&self, url: &Uri) -> Option<Box<Connection>> {
        let connections = &mut self.idle.lock().connections;
        let latest = connections.iter().rposition(|(it, _)| it.sender.is_ready() && it.leads_to(url))?;
        let (connection, since) = connections.remove(latest);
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

    /// It rests from when its response has arrived whole. If that breaks off or is dropped, it closes.
    pub(super) fn give_back(self: &Arc<Self>, mut connection: Box<Connection>) {
        if connection.sender.is_ready() {
            return self.put(connection);
        }
        let pool = self.clone();
        tokio::spawn(async move { connection.sender.ready().await.map(|()| pool.put(connection)) });
    }

    fn put(self: &Arc<Self>, connection: Box<Connection>) {
        let mut idle = self.idle.lock();
        idle.connections.push((connection, Instant::now()));
        if !std::mem::replace(&mut idle.is_swept, true) {
            tokio::spawn(Self::sweep(Arc::downgrade(self)));
        }
        self.freed.notify_one();
    }

    async fn sweep(pool: Weak<Self>) {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT).await;
            let Some(pool) = pool.upgrade() else { return };
            let mut idle = pool.idle.lock();
            idle.connections.retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
            if idle.connections.is_empty() {
                idle.is_swept = false;
                return;
            }
        }
    }
}
