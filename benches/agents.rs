//! Callers that pause between calls, as agents do. This shows what a constant load hides: the cost of a gateway that has
//! been idle, and of the connections that it has to open.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;

use crate::identities::Identities;
use crate::load::Load;
use crate::proxy::{self, Kind, Proxy};
use crate::report::{self, Row};
use crate::scenarios::Work;
use crate::upstream::Upstream;

#[derive(Clone)]
pub struct Pattern {
    /// Each pause is drawn evenly from this range.
    pub pause: Range<Duration>,
    pub span: Duration,
}

impl Pattern {
    /// It lasts longer than toolgate reuses a connection, so the connections that replace old ones are counted too.
    pub const FULL: Self =
        Self { pause: Duration::from_secs(2)..Duration::from_secs(10), span: Duration::from_secs(150) };
    pub const QUICK: Self = Self { pause: Duration::ZERO..Duration::from_millis(10), span: Duration::from_millis(100) };
}

/// The load is light, so all scenarios and proxies run at the same time, each with an upstream of its own.
pub async fn contest(
    scenarios: &[(&'static str, Work)],
    proxies: &[Kind],
    pattern: &Pattern,
    identities: &Arc<Identities>,
) -> Vec<Row> {
    let mut contestants = Vec::new();
    for (scenario, work) in scenarios {
        for &kind in proxies {
            contestants.push(Contestant::enter(Row::new(scenario, kind), work, identities).await);
        }
    }
    let _awake = ["0", "1"].map(proxy::keep_awake);
    let runs = contestants.into_iter().enumerate().map(|(place, contestant)| {
        let pattern = pattern.clone();
        async move { (place, contestant.run(&pattern, place as u64).await) }
    });
    let mut rows = JoinSet::from_iter(runs).join_all().await;
    rows.sort_by_key(|(place, _)| *place);
    rows.into_iter().map(|(_, row)| row).collect()
}

struct Contestant {
    row: Row,
    upstream: Upstream,
    proxy: Proxy,
    load: Arc<Load>,
    /// The same callers without a proxy. Each keeps a TLS connection to a second upstream.
    direct: Arc<Load>,
}

impl Contestant {
    async fn enter(row: Row, work: &Work, identities: &Arc<Identities>) -> Self {
        let upstream = Upstream::start(work, identities).await;
        let proxy = Proxy::start(row.proxy, work, upstream.port, identities);
        let load = Load::new(proxy.port, work, identities).await;
        let direct_port = Upstream::start(work, identities).await.port;
        let direct = Load::new(direct_port, &Work { tls: true, ..*work }, identities).await;
        Self { row, upstream, proxy, load, direct }
    }

    async fn run(mut self, pattern: &Pattern, seed: u64) -> Row {
        self.load.call_once_each(pattern, seed).await;
        let connections = self.upstream.connections();
        let cpu = self.proxy.cpu();
        let (with, without) =
            tokio::join!(self.load.call_with_pauses(pattern, seed), self.direct.call_with_pauses(pattern, !seed));
        let calls = with.len() as f64;
        self.row.note(report::CALLS, calls);
        self.row.note(report::CPU, (self.proxy.cpu() - cpu).as_secs_f64() * 1e6 / calls);
        self.row.note(report::OPENED, 100.0 * (self.upstream.connections() - connections) as f64 / calls);
        self.row.note_added_latency(&with, &without);
        self.row
    }
}
