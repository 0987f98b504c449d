//! What is measured.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Work {
    /// nginx and haproxy do it too.
    pub compared: bool,
    /// Latency at a fixed rate is measured too.
    pub paced: bool,
    pub connections: usize,
    /// The client speaks 2025-11-25.
    pub handshake: bool,
    /// The server refuses the client's generation, and speaks the other.
    pub translated: bool,
    /// If this is not 0, the client uses a merged endpoint of this many upstreams, and calls a tool of the last.
    pub members: usize,
    /// Each request lists the tools, whose schemas are then of a realistic size.
    pub lists: bool,
    /// Bytes of text.
    pub arguments: usize,
    pub result: usize,
    pub sse: bool,
    /// The client uses TLS.
    pub tls: bool,
    pub upstream_tls: bool,
    /// How long the upstream takes over a call.
    pub delay: Duration,
    pub stdio: bool,
    /// The gateway has a console, and so stores its activity.
    pub console: bool,
    pub content: Content,
    pub filter: Filter,
    pub labels: Labels,
    pub rules: usize,
    /// Of each upstream.
    pub tools: usize,
    pub callers: usize,
    /// With a store, each call is a keyed write.
    pub store: Store,
    /// How many are made before measuring.
    pub records: usize,
}

/// What the text of a result is.
#[derive(Clone, Copy)]
pub enum Content {
    Prose,
    /// JSON records with a value to mask in each.
    RecordsToMask,
    Random,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    Unused,
    /// The policy has a filter, which does not name the tool that is called.
    OnAnotherTool,
    SixKinds,
    /// The six kinds, a field and a pattern.
    Everything,
}

/// With any but the first, each call is a read whatever the store.
#[derive(Clone, Copy, PartialEq)]
pub enum Labels {
    Unused,
    /// The policy has a label, a lookup and a rule that reads both. None of them names the tool that is called.
    OnAnotherTool,
    Labelled,
    /// A rule on the call reads `seen`.
    Seen,
    LabelledAndSeen,
    /// A rule on the call reads a lookup, which is not cached.
    Lookup,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Unused,
    Embedded,
    /// With this many of a shared rate limit and a budget.
    Redis(usize),
}

impl Default for Work {
    fn default() -> Self {
        Self {
            compared: false,
            paced: false,
            connections: 32,
            handshake: false,
            translated: false,
            members: 0,
            lists: false,
            arguments: 10,
            result: 100,
            sse: false,
            tls: false,
            upstream_tls: false,
            delay: Duration::ZERO,
            stdio: false,
            console: false,
            content: Content::Prose,
            filter: Filter::Unused,
            labels: Labels::Unused,
            rules: 1,
            tools: 1,
            callers: 1000,
            store: Store::Unused,
            records: 0,
        }
    }
}

impl Work {
    pub fn upstream_scheme(&self) -> &'static str {
        if self.upstream_tls { "https" } else { "http" }
    }

    /// The same work, small enough to prove that it runs.
    pub fn scaled_down(self) -> Self {
        let [rules, records, members] = [self.rules, self.records, self.members].map(|count| count.min(10));
        Self { callers: 10, rules, records, members, delay: self.delay / 100, ..self }
    }

    pub fn is_write(&self) -> bool {
        self.store != Store::Unused && self.labels == Labels::Unused
    }
}

/// The scenarios whose callers [pause between calls](crate::agents).
pub fn agents() -> Vec<(&'static str, Work)> {
    let agents = Work { callers: 200, upstream_tls: true, ..Work::default() };
    vec![
        ("agents, 2026-07-28", agents),
        ("agents, 2025-11-25", Work { handshake: true, ..agents }),
        ("agents, a tool that takes 300 ms", Work { delay: Duration::from_millis(300), ..agents }),
    ]
}

/// The scenarios of a group take turns within each round, so that their ratios hold on a noisy machine.
pub fn groups() -> Vec<Vec<(&'static str, Work)>> {
    let read = Work::default();
    let (compared, large) = (Work { compared: true, ..read }, Work { connections: 8, ..read });
    let (sized, scaled) = (Work { compared: true, ..large }, Work { rules: 1000, tools: 100, ..read });
    let embedded = Work { store: Store::Embedded, connections: 64, ..read };
    let prose = Work { result: 64 << 10, ..large };
    let records = Work { content: Content::RecordsToMask, ..prose };
    let on_redis = |labels| Work { labels, store: Store::Redis(0), ..read };
    let old_read = Work { handshake: true, ..read };
    let list = Work { lists: true, members: 50, tools: 40, callers: 10, connections: 1, ..read };
    vec![
        vec![
            ("small read, 2026-07-28", Work { paced: true, ..compared }),
            ("small read, 2025-11-25", Work { paced: true, handshake: true, ..compared }),
            ("64 KiB as JSON", Work { result: 64 << 10, ..sized }),
            ("64 KiB as SSE", Work { result: 64 << 10, sse: true, ..sized }),
            ("1 MiB as JSON", Work { result: 1 << 20, ..sized }),
            ("1 MiB as SSE", Work { result: 1 << 20, sse: true, ..sized }),
        ],
        vec![
            ("plain read", read),
            ("plain read, with the console", Work { console: true, ..read }),
            ("Redis write", Work { store: Store::Redis(0), ..read }),
            ("Redis write, rate limit", Work { store: Store::Redis(1), ..read }),
            ("Redis write, rate limit and budget", Work { store: Store::Redis(2), ..read }),
            ("embedded write, 1 at a time", Work { connections: 1, ..embedded }),
            ("embedded write, 64 at once", embedded),
            ("unseen token", Work { callers: 20_000, ..read }),
            ("stdio upstream", Work { stdio: true, ..read }),
            ("TLS", Work { tls: true, ..read }),
        ],
        vec![
            ("labels: none", read),
            ("labels: all on another tool", Work { labels: Labels::OnAnotherTool, ..read }),
            ("labels: embedded, a label", Work { labels: Labels::Labelled, ..read }),
            ("labels: embedded, a rule on seen", Work { labels: Labels::Seen, ..read }),
            ("labels: a lookup", Work { labels: Labels::Lookup, ..read }),
            ("labels: Redis, all on another tool", on_redis(Labels::OnAnotherTool)),
            ("labels: Redis, a label", on_redis(Labels::Labelled)),
            ("labels: Redis, a rule on seen", on_redis(Labels::Seen)),
            ("labels: Redis, both", on_redis(Labels::LabelledAndSeen)),
        ],
        vec![
            ("endpoints: 2026-07-28 client, direct", read),
            ("endpoints: 2026-07-28 client, 50 upstreams merged", Work { members: 50, ..read }),
            ("endpoints: 2026-07-28 client, translated", Work { translated: true, ..read }),
        ],
        vec![
            ("endpoints: 2025-11-25 client, direct", old_read),
            ("endpoints: 2025-11-25 client, 50 upstreams merged", Work { members: 50, ..old_read }),
            ("endpoints: 2025-11-25 client, translated", Work { translated: true, ..old_read }),
        ],
        vec![
            ("endpoints: 2026-07-28 client, list of 2,000 tools", list),
            ("endpoints: 2025-11-25 client, list of 2,000 tools", Work { handshake: true, ..list }),
        ],
        vec![
            ("scale: 1,000 rules, 100 tools, 1,000 callers", scaled),
            ("scale: 10,000 rules", Work { rules: 10_000, ..scaled }),
            ("scale: 1,000 tools", Work { tools: 1000, ..scaled }),
            ("scale: 10,000 callers", Work { callers: 10_000, ..scaled }),
        ],
        vec![
            ("100,000 records", Work { records: 100_000, ..embedded }),
            (
                "100,000 records, results of 1.5 kB",
                Work { records: 100_000, result: 1500, content: Content::Random, ..embedded },
            ),
            ("1,000,000 records", Work { records: 1_000_000, ..embedded }),
        ],
        vec![
            ("size: 100 kB of arguments", Work { arguments: 100_000, ..large }),
            ("size: 1 MB of arguments", Work { arguments: 1_000_000, ..large }),
            ("size: 100 kB of result", Work { result: 100_000, ..large }),
            ("size: 1 MB of result", Work { result: 1_000_000, ..large }),
        ],
        vec![
            ("filters: 64 KiB of prose, unfiltered", prose),
            ("filters: 64 KiB of prose, a filter on another tool", Work { filter: Filter::OnAnotherTool, ..prose }),
            ("filters: 64 KiB of prose, six kinds", Work { filter: Filter::SixKinds, ..prose }),
            ("filters: 640 KiB of prose, six kinds", Work { filter: Filter::SixKinds, result: 640 << 10, ..prose }),
        ],
        vec![
            ("filters: 64 KiB of records, unfiltered", records),
            ("filters: 64 KiB of records, six kinds", Work { filter: Filter::SixKinds, ..records }),
            ("filters: 640 KiB of records, six kinds", Work { filter: Filter::SixKinds, result: 640 << 10, ..records }),
            ("filters: 64 KiB of records, also a field and a pattern", Work { filter: Filter::Everything, ..records }),
        ],
    ]
}
