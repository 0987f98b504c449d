//! The circuits of one upstream, in a table of bounded size.
//!
//! Each circuit counts for the caller whose failures made it. When the table is full, whoever has the most circuits
//! loses their least recently used one, so a caller who fails at many tools pushes out only their own.

use std::collections::HashMap;
use std::hash::Hash;

use lru::LruCache;

use crate::crypto::digest::Digest;

pub(super) const MAX_CIRCUITS: usize = 16_384;

/// A caller's identity, or `None` for the upstream's own circuit and for those that several callers have failed at.
type Owner = Option<Digest>;

pub(super) struct CircuitTable<Scope, Circuit> {
    circuits: LruCache<Scope, (Owner, Circuit)>,
    counts: HashMap<Owner, usize>,
}

impl<Scope: Clone + Eq + Hash, Circuit> CircuitTable<Scope, Circuit> {
    pub(super) fn new() -> Self {
        Self { circuits: LruCache::unbounded(), counts: HashMap::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.circuits.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Scope, &Circuit)> {
        self.circuits.iter().map(|(scope, (_, circuit))| (scope, circuit))
    }

    pub(super) fn peek(&self, scope: &Scope) -> Option<&Circuit> {
        self.circuits.peek(scope).map(|(_, circuit)| circuit)
    }

    pub(super) fn get_mut(&mut self, scope: &Scope) -> Option<&mut Circuit> {
        self.circuits.get_mut(scope).map(|(_, circuit)| circuit)
    }

    pub(super) fn pop(&mut self, scope: &Scope) -> Option<(Owner, Circuit)> {
        let (owner, circuit) = self.circuits.pop(scope)?;
        match self.counts.get_mut(&owner) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.counts.remove(&owner),
        }
        Some((owner, circuit))
    }

    /// The circuit in which to count a failure of `caller`, or one that is nobody's own. `new` makes it if there is none.
    pub(super) fn for_failure(&mut self, scope: Scope, caller: Owner, new: impl FnOnce() -> Circuit) -> &mut Circuit {
        let (owner, circuit) = match self.pop(&scope) {
            Some((owner, circuit)) => (if owner == caller { owner } else { None }, circuit),
            None => (caller, new()),
        };
        *self.counts.entry(owner).or_default() += 1;
        if self.circuits.len() >= MAX_CIRCUITS {
            self.evict();
        }
        &mut self.circuits.get_or_insert_mut(scope, || (owner, circuit)).1
    }

    fn evict(&mut self) {
        let most = self.counts.values().max();
        let oldest = self.circuits.iter().rev().find(|(_, (owner, _))| self.counts.get(owner) == most);
        if let Some(scope) = oldest.map(|(scope, _)| scope.clone()) {
            self.pop(&scope);
        }
    }
}
