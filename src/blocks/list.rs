//! The block list as a value: who is blocked, who was, and how two copies of it are merged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::auth::{API_KEY_ISSUER, Auth, CERTIFICATE_ISSUER};
use crate::text::{quoted, truncate};

const DAY_MS: u64 = 24 * 3600 * 1000;
/// How long a lifted block is remembered. This is longer than any approval or console session lasts.
const LIFTED_KEEP_MS: u64 = 62 * DAY_MS;
/// Every gateway reads the whole list twice a second.
const MAX_LIST_BYTES: usize = 1 << 20;
/// The audit line has the whole note.
const MAX_NOTE_BYTES: usize = 1000;

/// An issuer under both of its names. A block applies while either is unchanged, so renaming an issuer does not lift it,
/// and neither does moving the provider to another address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Issuer {
    /// As policies name it.
    pub name: String,
    /// The provider's own identifier, which is the `iss` of its tokens.
    pub id: String,
}

/// Whom a block is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Target {
    pub subject: String,
    /// `None` covers the subject under every issuer.
    pub issuer: Option<Issuer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Block {
    #[serde(flatten)]
    pub target: Target,
    pub is_lifted: bool,
    /// When the block was made or lifted, in Unix milliseconds. It grows with each change, whatever the clocks say.
    pub changed_at: u64,
    /// The operator who made the block. Like the note, it is dropped when the block is lifted.
    pub by: Option<String>,
    pub by_issuer: Option<String>,
    pub note: Option<String>,
}

/// Who makes a block, as the audit log names them.
#[derive(Clone, Copy)]
pub(crate) struct Operator<'a> {
    pub issuer: &'a str,
    pub subject: &'a str,
}

/// The blocks of each subject, one for each target.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct BlockList(BTreeMap<String, Vec<Block>>);

impl Issuer {
    /// Every issuer that a caller can have under this config.
    pub(crate) fn all(auth: &Auth) -> Vec<Self> {
        let providers = auth.issuer_settings().map(|settings| (settings.name, settings.issuer));
        let built_in = [API_KEY_ISSUER, CERTIFICATE_ISSUER].map(|name| (name, name));
        providers.chain(built_in).map(|(name, id)| Self { name: name.to_owned(), id: id.to_owned() }).collect()
    }

    pub(crate) fn check_exists(name: &str, auth: &Auth) -> Result<(), String> {
        let known = auth.issuers();
        if known.contains(&name) {
            return Ok(());
        }
        Err(format!("there is no issuer {}; the config has {}", quoted(name), known.join(", ")))
    }

    /// A name that the config does not have stands for itself.
    pub(crate) fn named(name: &str, all: &[Self]) -> Self {
        let known = all.iter().find(|issuer| issuer.name == name).cloned();
        known.unwrap_or_else(|| Self { name: name.to_owned(), id: name.to_owned() })
    }

    fn is(&self, other: &Self) -> bool {
        self.name == other.name || self.id == other.id
    }
}

impl Target {
    /// A block under a mistyped issuer would stop nobody, so the issuer must be one that the config has.
    pub(crate) fn to_block(subject: &str, issuer: Option<&str>, auth: &Auth) -> Result<Self, String> {
        if subject.is_empty() {
            return Err("the subject is empty".to_owned());
        }
        if let Some(name) = issuer {
            Issuer::check_exists(name, auth)?;
        }
        Ok(Self::new(subject, issuer, auth))
    }

    /// The issuer may be one that has been removed from the config.
    pub(crate) fn new(subject: &str, issuer: Option<&str>, auth: &Auth) -> Self {
        Self { subject: subject.to_owned(), issuer: issuer.map(|name| Issuer::named(name, &Issuer::all(auth))) }
    }

    pub(crate) fn issuer_name(&self) -> Option<&str> {
        self.issuer.as_ref().map(|issuer| issuer.name.as_str())
    }

    pub(crate) fn covers(&self, issuer: &Issuer) -> bool {
        self.issuer.as_ref().is_none_or(|own| own.is(issuer))
    }
}

impl Block {
    fn was_lifted_before(&self, time: u64) -> bool {
        self.is_lifted && self.changed_at < time
    }

    /// Of two changes at the same time, the block wins.
    fn is_newer_than(&self, other: &Self) -> bool {
        (self.changed_at, !self.is_lifted) > (other.changed_at, !other.is_lifted)
    }
}

impl BlockList {
    pub(super) fn decode(content: Option<&str>) -> Result<Self, String> {
        let blocks: Vec<Block> = serde_json::from_str(content.unwrap_or("[]"))
            .map_err(|error| format!("the block list in the store cannot be read: {error}"))?;
        let mut list = Self::default();
        for block in blocks {
            list.put(block);
        }
        Ok(list)
    }

    pub(super) fn encode(&self) -> String {
        serde_json::to_string(&Vec::from_iter(self.all())).expect("blocks are plain data")
    }

    /// The blocks that have not been lifted, in the order of their subjects.
    pub(crate) fn in_force(&self) -> impl Iterator<Item = &Block> {
        self.all().filter(|block| !block.is_lifted)
    }

    /// Also the lifted ones.
    pub(super) fn of_subject(&self, subject: &str) -> &[Block] {
        self.0.get(subject).map_or(&[], Vec::as_slice)
    }

    /// Blocking a caller again replaces the note.
    pub(crate) fn block(&mut self, target: &Target, by: Operator, note: Option<&str>, now: u64) -> Result<(), String> {
        self.forget_old(now);
        let changed_at = self.find(target).map_or(now, |earlier| now.max(earlier.changed_at + 1));
        let (by, by_issuer) = (Some(by.subject.to_owned()), Some(by.issuer.to_owned()));
        let note = note.map(|note| truncate(note, MAX_NOTE_BYTES).into_owned());
        self.put(Block { target: target.clone(), is_lifted: false, changed_at, by, by_issuer, note });
        if self.encode().len() > MAX_LIST_BYTES {
            return Err("the block list is full; unblock callers whose credentials have been revoked".to_owned());
        }
        Ok(())
    }

    /// Without an issuer, this lifts all of the subject's blocks.
    pub(crate) fn unblock(&mut self, target: &Target, now: u64) -> Result<(), String> {
        let subject = quoted(&target.subject);
        let blocks = self.0.get_mut(&target.subject).into_iter().flatten();
        let is_meant = |block: &Block| target.issuer.as_ref().is_none_or(|issuer| block.target.covers(issuer));
        let blocks = Vec::from_iter(blocks.filter(|block| !block.is_lifted && is_meant(block)));
        if blocks.is_empty() {
            let place = if target.issuer.is_some() { " under this issuer" } else { "" };
            return Err(format!("{subject} is not blocked{place}"));
        }
        if target.issuer.is_some() && blocks.iter().any(|block| block.target.issuer.is_none()) {
            return Err(format!("{subject} is blocked under every issuer, so unblock them without naming one"));
        }
        for block in blocks {
            (block.is_lifted, block.by, block.by_issuer, block.note) = (true, None, None, None);
            block.changed_at = now.max(block.changed_at + 1);
        }
        Ok(())
    }

    /// Takes over each change of `other` that this list lacks, and returns how many there were.
    pub(super) fn merge(&mut self, other: &Self, now: u64) -> usize {
        let mut taken = 0;
        for block in other.all() {
            let is_missing = match self.find(&block.target) {
                Some(own) => block.is_newer_than(own),
                None => !block.was_lifted_before(now.saturating_sub(LIFTED_KEEP_MS)),
            };
            if is_missing {
                self.put(block.clone());
                taken += 1;
            }
        }
        taken
    }

    /// It waits a day longer than [`Self::merge`] does, so that a gateway with a slow clock puts nothing back.
    pub(super) fn forget_old(&mut self, now: u64) {
        self.0.retain(|_, blocks| {
            blocks.retain(|block| !block.was_lifted_before(now.saturating_sub(LIFTED_KEEP_MS + DAY_MS)));
            !blocks.is_empty()
        });
    }

    fn all(&self) -> impl Iterator<Item = &Block> {
        self.0.values().flatten()
    }

    fn find(&self, target: &Target) -> Option<&Block> {
        self.of_subject(&target.subject).iter().find(|block| block.target == *target)
    }

    fn put(&mut self, block: Block) {
        let blocks = self.0.entry(block.target.subject.clone()).or_default();
        blocks.retain(|other| other.target != block.target);
        blocks.push(block);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPERATOR: Operator = Operator { issuer: "operator", subject: "root" };

    fn target(subject: &str, issuer: Option<&str>) -> Target {
        Target { subject: subject.to_owned(), issuer: issuer.map(|name| Issuer::named(name, &[])) }
    }

    #[test]
    fn the_later_change_wins_a_merge_in_either_order_even_if_its_clock_was_behind() {
        let mut blocked = BlockList::default();
        blocked.block(&target("a", None), OPERATOR, None, 1000).unwrap();
        let mut lifted = blocked.clone();
        lifted.unblock(&target("a", None), 5).unwrap();
        let mut again = lifted.clone();
        again.block(&target("a", None), OPERATOR, None, 1).unwrap();
        for (older, newer) in [(&BlockList::default(), &blocked), (&blocked, &lifted), (&lifted, &again)] {
            let (mut behind, mut ahead) = (older.clone(), newer.clone());
            assert_eq!((behind.merge(newer, 2000), ahead.merge(older, 2000)), (1, 0));
            assert_eq!((&behind, &ahead), (newer, newer));
        }
    }

    #[test]
    fn a_lifted_block_is_kept_for_62_days_and_one_in_force_for_ever() {
        let mut list = BlockList::default();
        for subject in ["kept", "lifted"] {
            list.block(&target(subject, None), OPERATOR, None, 0).unwrap();
        }
        list.unblock(&target("lifted", None), DAY_MS).unwrap();
        list.forget_old(63 * DAY_MS);
        let before = list.clone();
        assert_eq!(list.of_subject("lifted").len(), 1);
        list.forget_old(9000 * DAY_MS);
        assert_eq!(list.merge(&before, 9000 * DAY_MS), 0);
        assert_eq!((list.of_subject("kept").len(), list.of_subject("lifted").len()), (1, 0));
    }

    #[test]
    fn a_full_list_takes_no_block_and_still_lifts_one() {
        let mut list = BlockList::default();
        let long = |number: usize| target(&format!("{number}{}", "x".repeat(100_000)), None);
        let count = (0..20).take_while(|number| list.block(&long(*number), OPERATOR, None, 0).is_ok()).count();
        assert_eq!(count, 10);
        list.unblock(&long(0), 1).unwrap();
    }

    #[test]
    fn unblocking_under_one_issuer_leaves_the_others() {
        let mut list = BlockList::default();
        for issuer in ["one", "two"] {
            list.block(&target("a", Some(issuer)), OPERATOR, None, 0).unwrap();
        }
        list.unblock(&target("a", Some("one")), 1).unwrap();
        assert_eq!(Vec::from_iter(list.in_force().map(|block| block.target.issuer_name())), [Some("two")]);
        list.unblock(&target("a", None), 2).unwrap();
        assert_eq!(list.in_force().count(), 0);
    }
}
