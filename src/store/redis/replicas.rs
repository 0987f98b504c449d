//! How many replicas must acknowledge a claim under `wait_replicas: all`.
//!
//! A claim survives a failover if the promoted replica has it, so it waits for every replica that could be promoted.
//! That also fences off the old primary, which takes writes for seconds after a planned failover: the promoted replica
//! no longer acknowledges them, so none reaches the count. It holds as long as the count is never too low:
//!
//! - The count comes from the sentinels. To the old primary a promoted replica looks like a dead one, but they see it up.
//! - It rises on the word of one sentinel. It falls only while most name this primary and none knows of a failover.
//!   One stale or restarted sentinel thus cannot lower it, and a count from just before a failover includes the replica
//!   that is promoted, since sentinels promote only one that they see up.
//! - A replica that is resyncing is up, so it counts, and claims are refused until it has caught up.
//! - `WAIT` does not say who acknowledged. So every replica that does acknowledge counts, even if the sentinels miss
//!   it. Otherwise it could stand in for the promoted one.
//! - It is at least one. A primary that is cut off from all its replicas may already have been replaced.

use redis::InfoDict;

use super::address::Address;
use super::sentinel::{Details, Report, Survey};

/// A replica acknowledges once a second. One that has been silent for longer than this many seconds has stopped.
const MAX_LAG: u64 = 1;

/// The count for the claims at `primary` after a survey. `None` until most sentinels have once listed the replicas.
pub(crate) fn count(
    previous: Option<usize>,
    primary: &Address,
    survey: Option<&Survey>,
    acknowledging: usize,
) -> Option<usize> {
    let counted = match survey {
        Some(survey) => count_known(previous, primary, survey)?,
        None => previous?,
    };
    Some(counted.max(acknowledging).max(1))
}

fn count_known(previous: Option<usize>, primary: &Address, survey: &Survey) -> Option<usize> {
    let majority = survey.asked / 2 + 1;
    let all: Vec<&Details> = survey.reports.iter().filter_map(|report| report.details.as_ref()).collect();
    let names_primary = |report: &&Report| report.primary == *primary;
    let agreeing: Vec<&Details> = survey.reports.iter().filter(names_primary).flat_map(|it| &it.details).collect();
    let epoch = agreeing.iter().map(|details| details.epoch).max();
    let is_settled = agreeing.len() >= majority && all.iter().all(|it| !it.is_failing_over && Some(it.epoch) <= epoch);
    if !is_settled {
        let known = all.iter().map(|details| details.nodes.keys().filter(|node| *node != primary).count()).max();
        return if all.len() >= majority { previous.max(known) } else { Some(previous?).max(known) };
    }
    // A sentinel that does not list a node cannot promote it, so it need not agree that the node is down.
    let is_down = |node: &Address| {
        let opinions: Vec<bool> = agreeing.iter().filter_map(|details| details.nodes.get(node).copied()).collect();
        opinions.iter().filter(|is_down| **is_down).count() >= majority.min(opinions.len())
    };
    let up = |details: &&Details| details.nodes.keys().filter(|node| *node != primary && !is_down(node)).count();
    agreeing.iter().map(up).max()
}

/// How many replicas are acknowledging a primary's writes, by its `INFO replication`.
pub(crate) fn acknowledging(info: &InfoDict) -> usize {
    let is_acknowledging = |replica: &String| {
        let lag = replica.split(',').find_map(|field| field.strip_prefix("lag=")?.parse::<u64>().ok());
        replica.contains("state=online") && lag.is_some_and(|lag| lag <= MAX_LAG)
    };
    (0..).map_while(|index| info.get::<String>(&format!("slave{index}"))).filter(is_acknowledging).count()
}

/// Returns whether it has warned.
pub(crate) fn warn_if_too_few(wait_replicas: u8, replicas: usize) -> bool {
    let is_too_few = usize::from(wait_replicas) < replicas;
    if is_too_few {
        tracing::warn!(
            wait_replicas,
            replicas,
            "`wait_replicas` is lower than the number of Redis replicas, so a failover can make a write run twice; \
            raise it, or with Sentinel set it to `all`"
        );
    }
    is_too_few
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(port: u16) -> Address {
        Address::named_by(&redis::ConnectionAddr::Tcp("sentinel".to_owned(), 26379), "redis", port)
    }

    /// A report of nodes 1, 2 and so on. `nodes` has a letter for each: `u` for up, and `d` for down.
    fn report(primary: u16, epoch: u64, is_failing_over: bool, nodes: &str) -> Report {
        let nodes = (1..).map(node).zip(nodes.chars().map(|state| state == 'd')).collect();
        Report { primary: node(primary), details: Some(Details { epoch, is_failing_over, nodes }) }
    }

    fn calm(nodes: &str) -> Report {
        report(1, 5, false, nodes)
    }

    /// The count at node 1, which has one acknowledging replica.
    fn count_after(previous: Option<usize>, reports: impl Into<Vec<Report>>) -> Option<usize> {
        count(previous, &node(1), Some(&Survey { asked: 3, reports: reports.into() }), 1)
    }

    #[test]
    fn a_replica_counts_until_most_sentinels_report_it_down() {
        assert_eq!(count_after(None, ["uuu", "uuu", "uud"].map(calm)), Some(2));
        assert_eq!(count_after(Some(2), ["uuu", "uud"].map(calm)), Some(2));
        assert_eq!(count_after(Some(2), ["uuu", "uud", "uud"].map(calm)), Some(1));
        assert_eq!(count_after(Some(2), ["udd", "udd"].map(calm)), Some(1));
    }

    #[test]
    fn the_count_does_not_fall_during_a_failover_or_without_most_sentinels() {
        assert_eq!(count_after(Some(2), [calm("uud"), calm("uud"), report(1, 5, true, "uud")]), Some(2));
        assert_eq!(count_after(None, [calm("uud"), calm("uud"), report(2, 6, false, "uud")]), Some(2));
        assert_eq!(count_after(Some(2), [calm("u")]), Some(2));
        assert_eq!(count_after(None, [calm("uuu")]), None);
        assert_eq!(count(Some(2), &node(1), None, 1), Some(2));
    }

    #[test]
    fn a_stale_or_restarted_sentinel_neither_lowers_the_count_nor_holds_it_up() {
        assert_eq!(count_after(Some(2), ["u", "u", "uuu"].map(calm)), Some(2));
        assert_eq!(count_after(Some(2), ["u", "uud", "uuu"].map(calm)), Some(2));
        assert_eq!(count_after(Some(2), ["uu", "uu", "uud"].map(calm)), Some(1));
        assert_eq!(count_after(Some(2), [report(3, 4, false, "uuu"), calm("uud"), calm("uud")]), Some(1));
    }

    #[test]
    fn a_replica_that_acknowledges_counts_though_the_sentinels_report_it_down() {
        let replicas = "slave0:state=online,lag=0\r\nslave1:state=online,lag=9\r\nslave2:state=wait_bgsave,lag=0\r\n\
            slave3:state=online,lag=1\r\n";
        let survey = Survey { asked: 3, reports: ["uud", "uud"].map(calm).into() };
        assert_eq!(count(Some(1), &node(1), Some(&survey), acknowledging(&InfoDict::new(replicas))), Some(2));
    }
}
