//! What a verification has found.

use std::fmt;

use serde::Serialize;

use super::files::{AuditFiles, Place};

const MAX_LISTED_REMARKS: usize = 20;

#[derive(Default, Serialize)]
pub(crate) struct Verdict {
    pub ok: bool,
    pub signatures_checked: bool,
    /// What `ok` does not mean, if no signature was checked.
    pub caveat: Option<&'static str>,
    /// The lines that are in a chain.
    pub lines: usize,
    pub chains: usize,
    pub checkpoints: usize,
    /// The chained lines that no checkpoint vouches for. Without a key, that is all of them.
    pub unsigned: usize,
    pub unchained: usize,
    pub torn: usize,
    /// Each of these fails the log.
    pub problems: Remarks,
    /// What an auditor should know of a log, though an honest gateway can leave it so.
    pub notes: Remarks,
}

/// Counts all remarks, and keeps those about the earliest lines.
#[derive(Default, Serialize)]
pub(crate) struct Remarks {
    pub count: usize,
    pub first: Vec<Remark>,
}

#[derive(Serialize)]
pub(crate) struct Remark {
    #[serde(skip)]
    order: (Topic, Place),
    file: String,
    line: u64,
    message: String,
}

/// Remarks are listed in this order, since a damaged line often leaves other lines without a signature.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Damage,
    Signatures,
}

impl Remarks {
    pub(super) fn add(&mut self, files: &AuditFiles, topic: Topic, place: Place, message: impl Into<String>) {
        self.count += 1;
        let order = (topic, place);
        let index = self.first.partition_point(|remark| remark.order <= order);
        if index < MAX_LISTED_REMARKS {
            self.first
                .insert(index, Remark { order, file: files.name(place), line: place.line, message: message.into() });
            self.first.truncate(MAX_LISTED_REMARKS);
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}, line {}: {}", self.file, self.line, self.message)
    }
}
