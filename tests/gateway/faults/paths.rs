//! The ways that a write can take. Its key fixes the server's side, and each call picks the client's side anew.

use std::fmt;

use fastrand::Rng;

/// The merged endpoint, of which every upstream is a member.
pub(super) const MERGED: &str = "all";
/// The first two speak only 2026-07-28, and the last only 2025-11-25.
pub(super) const UPSTREAMS: [&str; 3] = ["http", "stdio", "old"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Path {
    pub is_old_client: bool,
    pub is_old_server: bool,
    pub is_merged: bool,
    /// The server asks a question before the write ends.
    pub asks: bool,
}

/// What a client does when it is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reaction {
    Answer,
    AnswerTwice,
    /// It makes the call again, without the answer.
    Repeat,
    /// It does not come back for this key.
    Leave,
}

/// Every tenth key costs 1 of a budget that runs out.
pub(super) fn cost(key: usize) -> u64 {
    key.is_multiple_of(10).into()
}

/// Whether `idempotency.verify` looks the key up. For the other half it finds nothing, so they wait for a person.
pub(super) fn is_verified(key: usize) -> bool {
    key % 4 < 2
}

pub(super) fn upstream(key: usize) -> &'static str {
    match key % 5 {
        1 | 2 => "old",
        3 => "stdio",
        _ => "http",
    }
}

fn asks(key: usize) -> bool {
    key.is_multiple_of(3)
}

/// Whether the write has had its effect by the time that it asks.
pub(super) fn asks_half_way(key: usize) -> bool {
    asks(key) && upstream(key) == "old"
}

impl Path {
    pub(super) fn pick(key: usize, random: &mut Rng) -> Self {
        let is_old_server = upstream(key) == "old";
        Self { is_old_client: random.bool(), is_old_server, is_merged: random.bool(), asks: asks(key) }
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..16).map(|bits| {
            let [is_old_client, is_old_server, is_merged, asks] = [8, 4, 2, 1].map(|bit| bits & bit != 0);
            Self { is_old_client, is_old_server, is_merged, asks }
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [client, server] = [self.is_old_client, self.is_old_server].map(generation);
        let merged = if self.is_merged { ", merged" } else { "" };
        let asks = if self.asks { ", asked" } else { "" };
        write!(formatter, "{client} to {server}{merged}{asks}")
    }
}

pub(super) fn generation(is_old: bool) -> &'static str {
    if is_old { "old" } else { "new" }
}

impl Reaction {
    pub(super) const ALL: [Self; 4] = [Self::Answer, Self::AnswerTwice, Self::Repeat, Self::Leave];

    pub(super) fn pick(random: &mut Rng) -> Self {
        match random.u32(..10) {
            0..4 => Self::Answer,
            4..6 => Self::AnswerTwice,
            6..8 => Self::Repeat,
            _ => Self::Leave,
        }
    }
}
