//! Three Redis nodes under three sentinels, and their failovers.

use crate::support::*;

pub(super) struct Sentinel {
    nodes: [Redis; 3],
    sentinels: [Redis; 3],
}

impl Sentinel {
    pub(super) async fn start() -> Self {
        let primary = Redis::start("");
        let config = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000",
            primary.port
        );
        let nodes = [primary.replica(), primary.replica(), primary];
        let sentinels = [(); 3].map(|()| Redis::start(&config));
        let is_ready = |it: &Redis| it.ask("INFO sentinel").contains("slaves=2,sentinels=3");
        eventually("the sentinels", async || sentinels.iter().all(is_ready)).await;
        Self { nodes, sentinels }
    }

    pub(super) fn urls(&self) -> [String; 3] {
        self.sentinels.each_ref().map(Redis::url)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = &Redis> {
        self.nodes.iter()
    }

    /// Has the sentinels promote a replica. The old primary takes writes for some seconds more, and then loses them.
    pub(super) async fn hand_over(&mut self) {
        let old = self.primary_with(2, None).await;
        eventually("a failover", async || self.sentinels[0].ask("SENTINEL FAILOVER main").starts_with("Ok")).await;
        self.primary_with(2, Some(old)).await;
    }

    /// Kills the primary. It comes back, without its data, once the other two nodes work together.
    pub(super) async fn kill_primary(&mut self) {
        let old = self.primary_with(2, None).await;
        self.nodes[old].kill();
        self.primary_with(1, Some(old)).await;
        self.nodes[old].restart();
        self.primary_with(2, Some(old)).await;
    }

    /// Waits until all sentinels name one primary other than `old`, and so many replicas have its data.
    async fn primary_with(&self, replicas: usize, old: Option<usize>) -> usize {
        until("the Sentinel set to settle", async || {
            let views = self.sentinels.each_ref().map(|sentinel| sentinel.ask("INFO sentinel"));
            let is_named =
                |node: &Redis| views.iter().all(|it| it.contains(&format!("ok,address=127.0.0.1:{},", node.port)));
            let primary = self.nodes.iter().position(is_named).filter(|primary| Some(*primary) != old);
            let online = |primary: &usize| self.nodes[*primary].ask("INFO replication").matches("state=online").count();
            let settled = primary.filter(|primary| online(primary) == replicas);
            // Each look opens four connections.
            sleep(if settled.is_some() { 0 } else { 200 }).await;
            settled
        })
        .await
    }
}
