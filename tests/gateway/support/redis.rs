//! Real `redis-server` processes. The store's own tests use this file too.
#![allow(dead_code, reason = "each of its two users needs only a part")]

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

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
    // The probe does not listen. A process that another test is starting holds a copy of it for a moment, and a
    // listening copy would keep the port taken.
    let is_free = |port: &u16| {
        let probe = tokio::net::TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        probe.bind(([127, 0, 0, 1], *port).into()).is_ok()
    };
    ports.find(is_free).unwrap()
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
        wait_for("the replica", || replica.is_replicating());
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

    /// A new replica of this Cluster node.
    pub(crate) fn cluster_replica(&self) -> Self {
        let bus = free_port();
        let replica = Self::start(&format!("cluster-enabled yes\ncluster-port {bus}"));
        self.ask(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", replica.port));
        let replicate = redis::cmd("CLUSTER").arg("REPLICATE").arg(self.cluster_id()).clone();
        wait_for("the primary to be known", || replicate.exec(&mut replica.connection()).is_ok());
        wait_for("the replica", || replica.is_replicating() && replica.ask("CLUSTER INFO").contains("state:ok"));
        replica
    }

    pub(crate) fn cluster_id(&self) -> String {
        redis::cmd("CLUSTER").arg("MYID").query(&mut self.connection()).unwrap()
    }

    pub(crate) fn is_replicating(&self) -> bool {
        self.ask("INFO replication").contains("master_link_status:up")
    }

    /// Three sentinels that watch this primary under the name `main`, and know its replica.
    pub(crate) fn sentinels(&self) -> [Self; 3] {
        self.sentinels_that_know(1)
    }

    fn sentinels_that_know(&self, replicas: usize) -> [Self; 3] {
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000",
            self.port
        );
        let sentinels = [(); 3].map(|()| Self::start(&config));
        let is_ready = |it: &Self| it.ask("INFO sentinel").contains(&format!("slaves={replicas},sentinels=3"));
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

    /// Makes the server hang: its connections stay open, and nothing is answered.
    pub(crate) fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub(crate) fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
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

/// Three nodes with append-only files, and three sentinels that watch them under the name `main`. Its methods block.
/// Kill and restart a node with [`Redis::kill`] and [`Redis::restart`]: the sentinels give it its role back.
pub(crate) struct SentinelSet {
    pub(crate) nodes: [Redis; 3],
    pub(crate) sentinels: [Redis; 3],
}

impl SentinelSet {
    pub(crate) fn start() -> Self {
        let durable = "appendonly yes\nappendfsync always";
        let primary = Redis::start(durable);
        let [first, second] =
            [(); 2].map(|()| Redis::start(&format!("{durable}\nreplicaof 127.0.0.1 {}", primary.port)));
        wait_for("the replicas", || first.is_replicating() && second.is_replicating());
        let sentinels = primary.sentinels_that_know(2);
        Self { nodes: [primary, first, second], sentinels }
    }

    /// The value of `store.redis` for this set.
    pub(crate) fn settings(&self) -> serde_json::Value {
        let urls = self.sentinels.each_ref().map(Redis::url);
        serde_json::json!({ "sentinel": { "master": "main", "urls": urls }, "wait_replicas": "all" })
    }

    /// The index of the primary in `nodes`, once the running sentinels agree on a node that is running.
    pub(crate) fn primary(&self) -> usize {
        let mut primary = None;
        wait_for("the sentinels to agree", || {
            let answers = Vec::from_iter(running(&self.sentinels).map(|it| it.ask("INFO sentinel")));
            let is_named = |node: &Redis| answers.iter().all(|it| it.contains(&format!("127.0.0.1:{},", node.port)));
            primary = self.nodes.iter().position(|node| node.child.is_some() && is_named(node));
            primary.is_some()
        });
        primary.unwrap()
    }

    /// Makes a planned failover, and returns the new primary's index. The old primary takes writes for some more seconds.
    pub(crate) fn fail_over(&self) -> usize {
        let (old, sentinel) = (self.primary(), running(&self.sentinels).next().unwrap());
        wait_for("a new primary", || {
            // It is refused until a replica is fit, and a failover that was started can be given up.
            let _ = redis::cmd("SENTINEL").arg("FAILOVER").arg("main").exec(&mut sentinel.connection());
            wait_for("the failover to end", || !sentinel.ask("SENTINEL MASTER main").contains("failover_in_progress"));
            self.primary() != old
        });
        self.primary()
    }

    /// Waits until every other running node replicates from the primary.
    pub(crate) fn settle(&self) {
        wait_for("the replicas to follow the primary", || {
            let replicas = self.nodes[self.primary()].ask("INFO replication").matches("state=online").count();
            replicas + 1 == running(&self.nodes).count()
        });
    }
}

fn running(servers: &[Redis]) -> impl Iterator<Item = &Redis> {
    servers.iter().filter(|server| server.child.is_some())
}
