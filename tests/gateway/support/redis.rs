//! Real `redis-server` processes. The store's own tests use this file too.
#![allow(dead_code, reason = "each of its two users needs only a part")]

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub(crate) struct Redis {
    pub(crate) port: u16,
    pub(crate) folder: tempfile::TempDir,
    is_sentinel: bool,
    child: Option<Child>,
}

/// A port below the range that the kernel hands out, so that it is still free after a restart.
pub(crate) fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let start = (std::process::id() % 40) as u16 * 500;
    let mut ports = std::iter::repeat_with(|| 11_000 + (start + NEXT.fetch_add(1, Relaxed)) % 20_000);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

pub(crate) fn wait_for(what: &str, mut check: impl FnMut() -> bool) {
    let started = Instant::now();
    while !check() {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

impl Redis {
    /// `config` is added to a configuration without persistence. `PORT` in it is the server's port.
    pub(crate) fn start(config: &str) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().unwrap());
        let is_sentinel = config.starts_with("sentinel");
        let usual = if is_sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0\n" };
        let config = format!("bind 127.0.0.1\nport {port}\n{usual}{}\n", config.replace("PORT", &port.to_string()));
        std::fs::write(folder.path().join("redis.conf"), config).unwrap();
        let mut redis = Self { port, folder, is_sentinel, child: None };
        redis.restart();
        redis
    }

    pub(crate) fn durable() -> Self {
        Self::start("appendonly yes\nappendfsync always")
    }

    pub(crate) fn replica(&self) -> Self {
        let replica = Self::start(&format!("replicaof 127.0.0.1 {}", self.port));
        wait_for("the replica", || replica.ask("INFO replication").contains("master_link_status:up"));
        replica
    }

    /// Three primaries that share the slots.
    pub(crate) fn cluster() -> [Self; 3] {
        let buses = [(); 3].map(|()| free_port());
        let nodes = buses.map(|bus| Self::start(&format!("cluster-enabled yes\ncluster-port {bus}")));
        for (node, slots) in nodes.iter().zip(["0 5000", "5001 10000", "10001 16383"]) {
            node.ask(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            node.ask(&format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[0].port, buses[0]));
        }
        wait_for("the cluster", || nodes.iter().all(|node| node.ask("CLUSTER INFO").contains("cluster_state:ok")));
        nodes
    }

    /// Three sentinels that watch this primary under the name `main`, and know its replica.
    pub(crate) fn sentinels(&self) -> [Self; 3] {
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000",
            self.port
        );
        let sentinels = [(); 3].map(|()| Self::start(&config));
        let is_ready = |it: &Self| it.ask("INFO sentinel").contains("slaves=1,sentinels=3");
        wait_for("the sentinels", || sentinels.iter().all(is_ready));
        sentinels
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub(crate) fn connection(&self) -> redis::Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// The answer in its debug form.
    pub(crate) fn ask(&self, command: &str) -> String {
        let words: Vec<_> = command.split(' ').collect();
        format!("{:?}", redis::cmd(words[0]).arg(&words[1..]).query::<redis::Value>(&mut self.connection()))
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        let mut command = Command::new("redis-server");
        command.arg("redis.conf").args(self.is_sentinel.then_some("--sentinel")).current_dir(self.folder.path());
        self.child =
            Some(command.stdout(Stdio::null()).spawn().expect("redis-server is missing; tests/run installs it"));
        wait_for("Redis", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}
