//! The threads that serve client connections: one for each core, each with a runtime of its own.
//!
//! A call is four tasks that wake one another. A runtime that shares tasks between threads moves them and their data from
//! core to core, which costs a small call a third more. Here all the tasks of a connection stay on one thread.

use std::io;
use std::thread;

use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::process::single_threaded_runtime;

/// Dropping this stops the threads, together with every task that a connection has started.
pub(super) struct Workers {
    workers: Vec<Worker>,
    _stop: DropGuard,
}

struct Worker {
    runtime: Handle,
    connections: TaskTracker,
}

impl Workers {
    pub(super) fn start() -> io::Result<Self> {
        let stop = CancellationToken::new();
        let count = thread::available_parallelism().map_or(1, usize::from);
        let workers = (0..count).map(|_| Worker::start(stop.clone())).collect::<io::Result<_>>()?;
        Ok(Self { workers, _stop: stop.drop_guard() })
    }

    pub(super) fn open_connections(&self) -> usize {
        self.workers.iter().map(|worker| worker.connections.len()).sum()
    }

    /// Runs `serve` on the worker that has the fewest connections.
    pub(super) fn assign<F>(&self, stream: TcpStream, serve: impl FnOnce(TcpStream) -> F) -> io::Result<()>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let worker = self.workers.iter().min_by_key(|worker| worker.connections.len()).expect("there is a worker");
        // The socket leaves this runtime's poller, and joins the worker's.
        let stream = stream.into_std()?;
        let _context = worker.runtime.enter();
        worker.connections.spawn(serve(TcpStream::from_std(stream)?));
        Ok(())
    }

    pub(super) async fn all_connections_closed(&self) {
        for worker in &self.workers {
            worker.connections.close();
            worker.connections.wait().await;
        }
    }
}

impl Worker {
    fn start(stop: CancellationToken) -> io::Result<Self> {
        let runtime = single_threaded_runtime()?;
        let handle = runtime.handle().clone();
        thread::Builder::new().name("worker".into()).spawn(move || {
            runtime.block_on(stop.cancelled());
            runtime.shutdown_background();
        })?;
        Ok(Self { runtime: handle, connections: TaskTracker::new() })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use tokio::io::AsyncReadExt;
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn connections_are_spread_evenly_and_counted_until_they_close() {
        let workers = Workers::start().unwrap();
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (sender, threads) = std::sync::mpsc::channel();
        let mut clients = Vec::new();
        for _ in 0..2 * workers.workers.len() {
            clients.push(TcpStream::connect(socket.local_addr().unwrap()).await.unwrap());
            let sender = sender.clone();
            let serve = async move |mut stream: TcpStream| {
                assert!(stream.read_u8().await.is_err());
                sender.send(thread::current().id()).unwrap();
            };
            workers.assign(socket.accept().await.unwrap().0, serve).unwrap();
        }
        assert_eq!(workers.open_connections(), clients.len());

        drop(clients);
        workers.all_connections_closed().await;
        let mut counts = HashMap::new();
        for thread in threads.try_iter() {
            *counts.entry(thread).or_insert(0) += 1;
        }
        assert_eq!(Vec::from_iter(counts.into_values()), vec![2; workers.workers.len()]);
    }
}
