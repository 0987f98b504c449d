//! Chains audit lines and appends them to the output. A write that fails or stops halfway leaves the chain whole.

use std::io;
use std::path::PathBuf;

use super::audit_bookmark::Bookmark;
use super::audit_chain::ChainHead;
use super::audit_keys::SigningKey;
use super::audit_output::{AuditOutput, OutputEnd};

/// A line that has no place in the chain yet.
#[derive(Clone, Copy)]
pub(super) struct NewLine<'a> {
    pub text: &'a [u8],
    pub is_signed: bool,
}

pub(super) struct Appender {
    output: AuditOutput,
    key: Option<SigningKey>,
    bookmark: Option<Bookmark>,
    /// The last line that is in the output as a whole.
    head: ChainHead,
    /// The next line must end a torn line first.
    is_after_torn_line: bool,
    /// Set while the output has only the beginning of the next line.
    partial: Option<PartialLine>,
    text: Vec<u8>,
}

struct PartialLine {
    written: usize,
    /// The line's own head, if all of it is written except for its ending.
    complete_as: Option<ChainHead>,
}

impl Appender {
    pub(super) fn open(path: Option<PathBuf>, key: Option<SigningKey>) -> io::Result<Self> {
        let output = AuditOutput::open(path.clone())?;
        let (bookmark, head) = match path.as_deref().filter(|path| path.is_file()).map(Bookmark::take) {
            Some(Ok((bookmark, head))) => (Some(bookmark), head),
            Some(Err(error)) => {
                tracing::warn!(%error, "no bookmark can be kept beside the audit log, so each start begins a new chain");
                (None, ChainHead::of_new_chain())
            }
            None => (None, ChainHead::of_new_chain()),
        };
        Ok(Self { output, key, bookmark, head, is_after_torn_line: false, partial: None, text: Vec::new() })
    }

    pub(super) fn can_sign(&self) -> bool {
        self.key.is_some()
    }

    /// Makes one write, and returns how many of `lines` are now in the output. The next call must begin with the others.
    pub(super) fn append(&mut self, lines: &[NewLine]) -> io::Result<usize> {
        let end = self.output.prepare()?;
        let mut done = 0;
        if end != OutputEnd::OwnWrite {
            // The rest of a partial line would not follow its beginning, so the line is written again as a whole.
            if let Some(head) = self.partial.take().and_then(|partial| partial.complete_as) {
                self.head = head;
                done = 1;
            }
            self.is_after_torn_line = end == OutputEnd::TornLine;
        }
        let ends = self.chain(&lines[done..]);
        let already_written = self.partial.as_ref().map_or(0, |partial| partial.written);
        let written = match self.output.write(&self.text[already_written..]) {
            Ok(written) => already_written + written,
            Err(error) if done == 0 => return Err(error),
            Err(_) => 0,
        };

        self.partial = None;
        let mut start = 0;
        for (end, head) in ends {
            if written < end {
                let complete_as = (written + 1 == end).then_some(head);
                self.partial = (written > start).then(|| PartialLine { written: written - start, complete_as });
                break;
            }
            self.head = head;
            self.is_after_torn_line = false;
            start = end;
            done += 1;
        }
        if let Some(Err(error)) = self.bookmark.as_ref().map(|bookmark| bookmark.save(&self.head)) {
            // The next start still finds the head in the log, unless that has been rotated.
            tracing::debug!(%error, "the audit log's bookmark cannot be written");
        }
        Ok(done)
    }

    /// Makes the text of one write, and returns where each of its lines ends and the head that it gives. The same lines
    /// always give the same text, so a partial write can be continued.
    fn chain(&mut self, lines: &[NewLine]) -> Vec<(usize, ChainHead)> {
        self.text.clear();
        if self.is_after_torn_line {
            self.text.push(b'\n');
        }
        let mut ends = Vec::with_capacity(lines.len());
        let mut head = self.head;
        for line in lines {
            let start = self.text.len();
            let key = self.key.as_ref().filter(|_| line.is_signed);
            head = head.append(&mut self.text, line.text, self.is_after_torn_line && ends.is_empty(), key);
            if self.text.len() > self.output.write_limit() && !ends.is_empty() {
                self.text.truncate(start);
                break;
            }
            ends.push((self.text.len(), head));
        }
        ends
    }
}
