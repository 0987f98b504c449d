//! A Redis Cluster of three primaries with a replica each, and its failovers.

use crate::support::*;

const SLOTS: [&str; 3] = ["0 5000", "5001 10000", "10001 16383"];

pub(super) struct Cluster {
    /// Either node of a pair may be its primary.
    pairs: Vec<[Redis; 2]>,
}

fn is_primary(node: &Redis) -> bool {
    node.ask("INFO replication").contains("role:master")
}

impl Cluster {
    pub(super) async fn start() -> Self {
        let settings = "cluster-enabled yes\ncluster-node-timeout 2000\ncluster-replica-validity-factor 0\n\
                        cluster-allow-replica-migration no";
        let (mut pairs, mut addresses) = (Vec::new(), Vec::new());
        for slots in SLOTS {
            let pair = [free_port(), free_port()].map(|bus| {
                let node = Redis::start(&format!("{settings}\ncluster-port {bus}"));
                for address in &addresses {
                    node.ask(&format!("CLUSTER MEET 127.0.0.1 {address}"));
                }
                addresses.push(format!("{} {bus}", node.port));
                node
            });
            pair[0].ask(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            pairs.push(pair);
        }
        for [primary, replica] in &pairs {
            let command = format!("CLUSTER REPLICATE {}", primary.cluster_id());
            eventually("the nodes to meet", async || replica.ask(&command).starts_with("Ok")).await;
        }
        let cluster = Self { pairs };
        cluster.settle().await;
        cluster
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &Redis> {
        self.pairs.iter().flatten()
    }

    /// Has a replica take over from its primary, which runs on.
    pub(super) async fn hand_over(&mut self, random: &mut fastrand::Rng) {
        let (_, replica) = self.any_pair(random).await;
        // Redis gives a failover up after five seconds.
        let mut asked = None::<std::time::Instant>;
        eventually("the replica to take over", async || {
            if asked.is_none_or(|at| at.elapsed().as_secs() > 5) {
                replica.ask("CLUSTER FAILOVER");
                asked = Some(std::time::Instant::now());
            }
            is_primary(replica)
        })
        .await;
        self.settle().await;
    }

    /// Kills a primary. It comes back, without its data, once its replica has been promoted.
    pub(super) async fn kill_primary(&mut self, random: &mut fastrand::Rng) {
        let (primary, replica) = self.any_pair(random).await;
        primary.kill();
        eventually("the replica to be promoted", async || is_primary(replica)).await;
        primary.restart();
        self.settle().await;
    }

    /// A primary and its replica.
    async fn any_pair(&mut self, random: &mut fastrand::Rng) -> (&mut Redis, &mut Redis) {
        self.settle().await;
        let [first, second] = &mut self.pairs[random.usize(..SLOTS.len())];
        if is_primary(first) { (first, second) } else { (second, first) }
    }

    /// Waits until each replica has its primary's data, and every node knows every other's role.
    async fn settle(&self) {
        let is_in_step = |pair: &[Redis; 2]| pair.iter().any(|it| it.ask("INFO replication").contains("state=online"));
        eventually("the Cluster to settle", async || {
            let is_settled = self.pairs.iter().all(is_in_step) && self.agrees_on_roles().unwrap_or(false);
            // Each look opens two dozen connections.
            sleep(if is_settled { 0 } else { 200 }).await;
            is_settled
        })
        .await;
    }

    /// Fails while a node is loading its primary's data.
    fn agrees_on_roles(&self) -> redis::RedisResult<bool> {
        let ask = |node: &Redis, what| redis::cmd("CLUSTER").arg(what).query::<String>(&mut node.connection());
        let replicas = self.nodes().filter(|node| !is_primary(node)).map(|node| ask(node, "MYID"));
        let replicas = replicas.collect::<Result<Vec<_>, _>>()?;
        for node in self.nodes() {
            let view = ask(node, "NODES")?;
            let is_replica = |id: &String| view.lines().any(|line| line.starts_with(id) && line.contains("slave"));
            if !replicas.iter().all(is_replica) || view.contains("fail") || !ask(node, "INFO")?.contains("state:ok") {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
