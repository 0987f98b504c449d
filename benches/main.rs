//! toolgate beside nginx and haproxy. `benches/run` starts it, and docs/performance.md has the method.

mod agents;
mod identities;
mod load;
mod proxy;
mod relay;
mod report;
mod scenarios;
mod upstream;
mod wire;

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use agents::Pattern;
use identities::Identities;
use load::Load;
use proxy::{Kind, Proxy};
use report::Row;
use scenarios::Work;
use upstream::Upstream;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

struct Bench {
    identities: Arc<Identities>,
    /// Other builds of toolgate that take their turns too.
    others: Vec<Kind>,
    /// Only toolgate runs, for `deploy/build` to record a profile.
    is_training: bool,
    rounds: usize,
    span: Duration,
}

/// A proxy that is warm, with its load, and the same load without a proxy.
struct Contestant {
    row: Row,
    work: Work,
    proxy: Proxy,
    load: Arc<Load>,
    direct: Option<Arc<Load>>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (flags, wanted): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with("--"));
    let has = |flag: &str| flags.iter().any(|given| given == flag);
    if has("--serve-stdio") {
        return upstream::serve_stdio();
    } else if has("--relay") {
        return tokio::spawn(relay::serve(wanted[0].parse().unwrap(), wanted[1].parse().unwrap())).await.unwrap();
    }
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|part| name.contains(part));
    let is_training = has("--train");
    let quick = is_training || has("--quick");
    let select = |group: Vec<(&'static str, Work)>| {
        let wanted = group.into_iter().filter(|(name, _)| is_wanted(name));
        Vec::from_iter(wanted.map(|(name, work)| (name, if quick { work.scaled_down() } else { work })))
    };
    let groups = Vec::from_iter(scenarios::groups().into_iter().map(select));
    let agents = select(scenarios::agents());
    let callers = groups.iter().flatten().chain(&agents).map(|(_, work)| work.callers).max();
    let identities = Arc::new(Identities::new(callers.unwrap_or(0)));
    let (rounds, span) = if quick { (1, Duration::from_millis(100)) } else { (21, Duration::from_millis(500)) };
    let paths = flags.iter().filter_map(|flag| flag.strip_prefix("--beside="));
    let others = paths.map(|path| Kind::OtherBuild(path.to_owned().leak())).collect();
    let bench = Bench { identities, others, is_training, rounds, span };

    let mut all = Vec::new();
    for group in groups.iter().filter(|group| !group.is_empty()) {
        let mut rows = bench.contest(group).await;
        report::compare(&mut rows);
        report::print(&rows);
        all.extend(rows);
    }
    if !agents.is_empty() {
        let proxies = bench.proxies(&[Kind::Nginx, Kind::Toolgate]);
        let pattern = if quick { Pattern::QUICK } else { Pattern::FULL };
        report::print(&agents::contest(&agents, &proxies, &pattern, &bench.identities).await);
    }
    if is_wanted("check") {
        bench.check(if quick { 100 } else { 10_000 }).await;
    }
    if has("--chart") {
        std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/performance.svg"), report::chart(&all)).unwrap();
    }
}

impl Bench {
    /// The proxies that take part in a scenario, given those that are `usual` for it.
    fn proxies(&self, usual: &[Kind]) -> Vec<Kind> {
        if self.is_training { vec![Kind::Toolgate] } else { [usual, &self.others].concat() }
    }

    async fn contest(&self, group: &[(&'static str, Work)]) -> Vec<Row> {
        let mut contestants = Vec::new();
        for (scenario, work) in group {
            let port = Upstream::start(work, &self.identities).await.port;
            let all = [Kind::Nginx, Kind::Haproxy, Kind::Hyper, Kind::Toolgate, Kind::PinnedToolgate];
            for proxy in self.proxies(if work.compared { &all } else { &[Kind::Toolgate] }) {
                contestants.push(self.enter(Row::new(scenario, proxy), work, port).await);
            }
        }
        for round in 0..self.rounds {
            let mut turns = Vec::from_iter(&mut contestants);
            if round % 2 == 1 {
                turns.reverse();
            }
            for contestant in turns {
                contestant.round(self.span).await;
            }
        }
        contestants.iter_mut().for_each(|it| it.row.note(report::PEAK, it.proxy.memory("VmHWM")));
        contestants.into_iter().map(|contestant| contestant.row).collect()
    }

    async fn enter(&self, mut row: Row, work: &Work, upstream: u16) -> Contestant {
        let proxy = Proxy::start(row.proxy, work, upstream, &self.identities);
        row.note(report::START, proxy.start_up.as_secs_f64() * 1000.0);
        tokio::time::sleep(self.span).await;
        row.note(report::IDLE, proxy.memory("VmRSS"));
        let load = Load::new(proxy.port, work, &self.identities).await;
        load.saturate(work.connections, self.span, work.callers.max(work.records)).await;
        if work.records > 0 {
            row.note(report::FILE, proxy.store_size());
        }
        let direct = if work.paced { Some(Load::new(upstream, work, &self.identities).await) } else { None };
        Contestant { row, work: *work, proxy, load, direct }
    }

    /// Times `toolgate check` against a lock file.
    async fn check(&self, rules: usize) {
        let work = Work { rules, tools: rules / 10, ..Work::default() };
        let proxy =
            Proxy::start(Kind::Toolgate, &work, Upstream::start(&work, &self.identities).await.port, &self.identities);
        let time = move |command| {
            let started = Instant::now();
            let status =
                Command::new(proxy::toolgate()).arg(command).current_dir(proxy.folder()).stdout(Stdio::null()).status();
            assert!(status.unwrap().success());
            started.elapsed()
        };
        let [_, times @ ..] =
            tokio::task::spawn_blocking(|| ["pin", "check", "check", "check"].map(time)).await.unwrap();
        println!("\n`toolgate check` of {rules} rules over {} tools: {times:.2?}", work.tools);
    }
}

impl Contestant {
    async fn round(&mut self, span: Duration) {
        let (trips, cpu, started) = (self.proxy.round_trips(), self.proxy.cpu(), Instant::now());
        let calls = self.load.saturate(self.work.connections, span, 1).await as f64;
        let seconds = started.elapsed().as_secs_f64();
        self.row.note(report::RATE, calls / seconds);
        if self.work.lists {
            // One connection asks for one list after another.
            self.row.note(report::LIST, seconds * 1000.0 / calls);
        }
        // The audit log's last batch belongs to this round, and so does the console's, which can wait for 4.5 s.
        tokio::time::sleep(Duration::from_millis(if self.work.console { 5000 } else { 30 })).await;
        self.row.note(report::CPU, (self.proxy.cpu() - cpu).as_secs_f64() * 1e6 / calls);
        if let Some((before, after)) = trips.zip(self.proxy.round_trips()) {
            self.row.note(report::TRIPS, (after - before) / calls);
        }
        if let Some(direct) = &self.direct {
            let _awake = ["0", "1"].map(proxy::keep_awake);
            let (without, with) = (direct.pace(span).await, self.load.pace(span).await);
            self.row.note_added_latency(&with, &without);
        }
    }
}
