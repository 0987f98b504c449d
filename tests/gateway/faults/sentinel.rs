//! The failovers of three Redis nodes under three sentinels.

use crate::support::*;

/// Has the sentinels promote a replica. The old primary takes writes for some seconds more, and then loses them.
pub(super) async fn hand_over(set: &SentinelSet) {
    let old = primary_with(set, 2, None).await;
    set.fail_over();
    primary_with(set, 2, Some(old)).await;
}

/// Kills the primary. It comes back once the other two nodes work together.
pub(super) async fn kill_primary(set: &mut SentinelSet) {
    let old = primary_with(set, 2, None).await;
    set.nodes[old].kill();
    primary_with(set, 1, Some(old)).await;
    set.nodes[old].restart();
    primary_with(set, 2, Some(old)).await;
}

/// Waits until all sentinels name one primary other than `old`, and so many replicas have its data. A long run spends
/// much of its time here, so this looks less often than [`SentinelSet::settle`].
async fn primary_with(set: &SentinelSet, replicas: usize, old: Option<usize>) -> usize {
    until("the Sentinel set to settle", async || {
        let views = set.sentinels.each_ref().map(|sentinel| sentinel.ask("INFO sentinel"));
        let is_named =
            |node: &Redis| views.iter().all(|it| it.contains(&format!("ok,address=127.0.0.1:{},", node.port)));
        let primary = set.nodes.iter().position(is_named).filter(|primary| Some(*primary) != old);
        let online = |primary: &usize| set.nodes[*primary].ask("INFO replication").matches("state=online").count();
        let settled = primary.filter(|primary| online(primary) == replicas);
        sleep(if settled.is_some() { 0 } else { 200 }).await;
        settled
    })
    .await
}
