//! The audit lines that wait to be written, and each caller's share of the room for them.
//!
//! Room is checked when a request is let in. From then on its lines are never dropped, so a caller can pass its share
//! by the lines of the requests that it has in flight. That excess counts against nobody else.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::crypto::digest::Digest;

/// The bytes that all owners' shares may add up to.
const CAPACITY: usize = 32 << 20;
/// The bytes that one owner may have waiting.
const SHARE: usize = 4 << 20;
/// While fewer bytes than this are waiting, a line is kept even if its owner is past their share.
const PLENTY_OF_ROOM_BELOW: usize = CAPACITY / 2;

/// Whose share a line counts against.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum LineOwner {
    /// A caller, by identity.
    Caller(Digest),
    /// All requests without a valid credential together.
    Unauthenticated,
    Operator,
}

pub(super) struct Line {
    pub owner: LineOwner,
    pub text: Box<[u8]>,
}

/// The counts include the lines that have been taken and not yet released.
#[derive(Default)]
pub(super) struct Backlog {
    lines: VecDeque<Line>,
    bytes: usize,
    bytes_by_owner: HashMap<LineOwner, usize>,
    /// The sum of each owner's bytes, up to their share.
    bytes_within_shares: usize,
    bytes_ever_written: u64,
}

impl Backlog {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn bytes_ever_written(&self) -> u64 {
        self.bytes_ever_written
    }

    pub(super) fn bytes_ever_queued(&self) -> u64 {
        self.bytes_ever_written + self.bytes as u64
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes_within_shares >= CAPACITY
    }

    pub(super) fn has_used_share(&self, owner: LineOwner) -> bool {
        self.bytes_of(owner) >= SHARE
    }

    /// Whether to keep a line that was not promised room.
    pub(super) fn can_spare_room(&self, owner: LineOwner) -> bool {
        self.bytes < PLENTY_OF_ROOM_BELOW || !(self.is_full() || self.has_used_share(owner))
    }

    pub(super) fn push(&mut self, line: Line) {
        self.set_bytes_of(line.owner, self.bytes_of(line.owner) + line.text.len());
        self.lines.push_back(line);
    }

    /// Takes the oldest lines, until they have `bytes` bytes or there are no more.
    pub(super) fn take(&mut self, bytes: usize) -> Vec<Line> {
        let (mut taken, mut size) = (Vec::new(), 0);
        while size < bytes
            && let Some(line) = self.lines.pop_front()
        {
            size += line.text.len();
            taken.push(line);
        }
        taken
    }

    /// Frees the room of lines that have been written.
    pub(super) fn release(&mut self, lines: &[Line]) {
        for line in lines {
            self.set_bytes_of(line.owner, self.bytes_of(line.owner) - line.text.len());
            self.bytes_ever_written += line.text.len() as u64;
        }
    }

    fn bytes_of(&self, owner: LineOwner) -> usize {
        self.bytes_by_owner.get(&owner).copied().unwrap_or(0)
    }

    fn set_bytes_of(&mut self, owner: LineOwner, new: usize) {
        let old = if new == 0 { self.bytes_by_owner.remove(&owner) } else { self.bytes_by_owner.insert(owner, new) };
        let old = old.unwrap_or(0);
        self.bytes = self.bytes - old + new;
        self.bytes_within_shares = self.bytes_within_shares - old.min(SHARE) + new.min(SHARE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: LineOwner = LineOwner::Caller([0; 32]);

    fn line(owner: LineOwner, bytes: usize) -> Line {
        Line { owner, text: vec![0; bytes].into() }
    }

    #[test]
    fn what_one_owner_has_past_their_share_takes_no_room_from_others() {
        for greedy in [LineOwner::Caller([1; 32]), LineOwner::Unauthenticated] {
            let mut backlog = Backlog::default();
            backlog.push(line(greedy, SHARE));
            assert!(backlog.has_used_share(greedy) && backlog.can_spare_room(greedy));
            backlog.push(line(greedy, CAPACITY));
            assert!(!backlog.can_spare_room(greedy));
            assert!(!backlog.is_full() && !backlog.has_used_share(QUIET) && backlog.can_spare_room(QUIET));
        }
    }

    #[test]
    fn many_shares_fill_the_backlog_until_their_lines_are_released() {
        let mut backlog = Backlog::default();
        for caller in 1..=CAPACITY / SHARE {
            assert!(!backlog.is_full());
            backlog.push(line(LineOwner::Caller([caller as u8; 32]), SHARE));
        }
        let taken = backlog.take(usize::MAX);
        assert!(backlog.is_full() && !backlog.can_spare_room(QUIET));
        backlog.release(&taken);
        assert_eq!((backlog.bytes, backlog.bytes_within_shares, backlog.bytes_by_owner.len()), (0, 0, 0));
    }
}
