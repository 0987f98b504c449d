//! Checks that each line of an audit log follows the one before it in its chain, and which lines a signature vouches for.
//!
//! A process that has the key signs a start before its first line, and a checkpoint vouches only for the lines since the
//! signed line before it. So the lines that a process finds in the log when it starts are never vouched for.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::files::{AuditFiles, Place};
use super::verdict::{Topic, Verdict};
use crate::telemetry::{AuditEvent, ChainHead, ChainId, ChainLink, VerifyingKey};

const MAX_CHAINS: usize = 100_000;
const WITHOUT_KEY: &str =
    "without --key no signature is checked, so a chain that was rewritten from some line to its end passes";

/// Which findings fail a log. One that does not is still noted.
#[derive(Clone, Copy)]
pub(crate) struct Strictness {
    pub allows_unchained: bool,
    pub allows_missing_start: bool,
    /// Whether lines may come from a process without the key.
    pub allows_unsigned: bool,
    /// Whether to pass what honest gateways leave unproved: torn lines, an end without a stop, and lines before any chain.
    pub allows_unproved: bool,
}

struct Verifier<'a> {
    files: &'a AuditFiles,
    keys: &'a [VerifyingKey],
    strictness: Strictness,
    chains: HashMap<ChainId, Chain>,
    /// The torn lines that were just read. The line after them shows whether a gateway found them there.
    torn: Option<Span>,
    /// The unchained lines before the first chained one.
    early_unchained: Option<Span>,
    verdict: Verdict,
}

struct Chain {
    head: ChainHead,
    first: Place,
    last: Place,
    /// Whether a process with the key has started and not stopped.
    is_signing: bool,
    has_checkpoint: bool,
    /// The lines since the last signed one.
    unsigned: Option<Span>,
}

#[derive(Clone, Copy)]
struct Span {
    first: Place,
    last: Place,
    lines: usize,
}

/// Without `keys`, signatures are not checked.
pub(crate) fn verify(files: &AuditFiles, keys: &[VerifyingKey], strictness: Strictness) -> Result<Verdict, String> {
    let verdict = Verdict::default();
    let mut verifier =
        Verifier { files, keys, strictness, chains: HashMap::new(), torn: None, early_unchained: None, verdict };
    files.read(|place, line| verifier.read(place, line))?;
    Ok(verifier.finish())
}

impl Span {
    fn extend(span: &mut Option<Self>, place: Place) {
        let span = span.get_or_insert(Self { first: place, last: place, lines: 0 });
        span.last = place;
        span.lines += 1;
    }
}

impl Verifier<'_> {
    fn read(&mut self, place: Place, line: &[u8]) -> Result<(), String> {
        let link = ChainLink::of(line);
        if self.torn.is_some_and(|torn| torn.last.file != place.file) {
            self.settle_torn_lines(true);
        }
        if link.is_none() && is_torn(line) {
            Span::extend(&mut self.torn, place);
            return Ok(());
        }
        self.settle_torn_lines(link.as_ref().is_some_and(|link| link.is_after_torn_line));
        let Some(link) = link else {
            self.read_unchained(place, line);
            return Ok(());
        };

        self.verdict.lines += 1;
        let mut chain = match self.chains.remove(&link.chain) {
            Some(chain) => {
                self.check_link(&chain, place, &link);
                chain
            }
            None if self.chains.len() < MAX_CHAINS => self.begin_chain(place, &link),
            None => return Err(format!("the files have more than {MAX_CHAINS} chains; verify fewer at a time")),
        };
        // The chain goes on from a line that does not fit, so that one edit does not hide the others.
        chain.head = link.head();
        chain.last = place;
        match self.signed_event(place, line, &link) {
            Some(event) => self.read_signed(&mut chain, event),
            None => Span::extend(&mut chain.unsigned, place),
        }
        self.chains.insert(link.chain, chain);
        Ok(())
    }

    fn read_unchained(&mut self, place: Place, line: &[u8]) {
        self.verdict.unchained += 1;
        if has_chain_fields(line) {
            let message = "it was reformatted or changed: it has a chain's fields, but not as a gateway writes them";
            return self.remark(true, Topic::Damage, place, message);
        }
        let is_object = line.starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(line).is_ok();
        if is_object && self.chains.is_empty() {
            return Span::extend(&mut self.early_unchained, place);
        }
        let message = if is_object {
            "it is in no chain: it was added or changed, or an earlier version wrote it (see --allow-unchained)"
        } else {
            "it is not an audit line: it was added or changed"
        };
        self.remark(!self.strictness.allows_unchained, Topic::Damage, place, message);
    }

    /// `is_explained` says that the torn lines end their file, or that the next line's writer found them there.
    fn settle_torn_lines(&mut self, is_explained: bool) {
        let Some(torn) = self.torn.take() else { return };
        self.verdict.torn += torn.lines;
        if is_explained {
            let message = "it is cut short, as a crash or a full disk leaves a line, and is no part of a chain";
            self.remark(!self.strictness.allows_unproved, Topic::Damage, torn.first, message);
        } else {
            let message = "it is cut short, and no gateway found it so: it was added or changed";
            self.remark(!self.strictness.allows_unchained, Topic::Damage, torn.first, message);
        }
    }

    fn begin_chain(&mut self, place: Place, link: &ChainLink) -> Chain {
        let head = ChainHead::before_first_line(link.chain);
        let lacks_start = link.seq > head.next_seq();
        if lacks_start {
            let message = format!(
                "its chain begins here with seq {}: the lines before it were removed or moved, or their file was not \
                 given (see --allow-missing-start)",
                link.seq
            );
            self.remark(!self.strictness.allows_missing_start, Topic::Damage, place, message);
        } else if (link.seq, link.prev) != (head.next_seq(), head.hash) {
            self.remark(true, Topic::Damage, place, "it was changed: no chain begins with this seq and prev");
        }
        Chain { head, first: place, last: place, is_signing: lacks_start, has_checkpoint: false, unsigned: None }
    }

    fn check_link(&mut self, chain: &Chain, place: Place, link: &ChainLink) {
        let (seq, expected) = (link.seq, chain.head.next_seq());
        let follows_head = link.prev == chain.head.hash;
        if seq == expected {
            if !follows_head {
                let next = self.files.refer_to(place, chain.last);
                let message = format!("it was changed, or the prev of {next} was: the two do not match");
                self.remark(true, Topic::Damage, chain.last, message);
            }
            return;
        }
        let cause = if follows_head {
            "it was changed"
        } else if seq > expected {
            "lines before it were removed, or it was moved"
        } else {
            "it was added or moved"
        };
        let before = self.files.refer_to(chain.last, place);
        self.remark(true, Topic::Damage, place, format!("{cause}: it has seq {seq}, but {expected} follows {before}"));
    }

    /// `None` unless the line has a signature that is right, or that there is no key to check.
    fn signed_event(&mut self, place: Place, line: &[u8], link: &ChainLink) -> Option<AuditEvent> {
        #[derive(Deserialize)]
        struct Signed {
            event: AuditEvent,
        }
        if !link.has_signature() {
            return None;
        }
        if !self.keys.is_empty() && !self.keys.iter().any(|key| link.is_signed_by(key)) {
            let message = "its signature is wrong: it was changed, its chain was rewritten, or another key signed it";
            self.remark(true, Topic::Damage, place, message);
            return None;
        }
        serde_json::from_slice(line).ok().map(|signed: Signed| signed.event)
    }

    fn read_signed(&mut self, chain: &mut Chain, event: AuditEvent) {
        if event == AuditEvent::Start {
            self.report_unsigned_lines(chain);
        } else {
            chain.unsigned = None;
            chain.has_checkpoint = true;
            self.verdict.checkpoints += 1;
        }
        chain.is_signing = event != AuditEvent::Stop;
    }

    /// For the lines since the chain's last signed line, once it is clear that no checkpoint will vouch for them.
    fn report_unsigned_lines(&mut self, chain: &mut Chain) {
        let Some(span) = chain.unsigned.take() else { return };
        self.verdict.unsigned += span.lines;
        let lines = self.describe(span);
        if chain.is_signing {
            let message = format!(
                "no checkpoint vouches for {lines}, after the last checkpoint of a gateway that has crashed or still runs"
            );
            self.remark(!self.strictness.allows_unproved, Topic::Signatures, span.first, message);
        } else if !self.keys.is_empty() || chain.has_checkpoint {
            let message = format!(
                "no checkpoint vouches for {lines}, added while no gateway with the key ran (see --allow-unsigned)"
            );
            let fails = !self.keys.is_empty() && !self.strictness.allows_unsigned;
            self.remark(fails, Topic::Signatures, span.first, message);
        }
    }

    fn finish(mut self) -> Verdict {
        self.settle_torn_lines(true);
        if let Some(span) = self.early_unchained {
            let message = format!("nothing can be proved of {}, written before any chain began", self.describe(span));
            self.remark(!self.strictness.allows_unproved, Topic::Damage, span.first, message);
        }
        self.verdict.chains = self.chains.len();
        for mut chain in std::mem::take(&mut self.chains).into_values() {
            self.finish_chain(&mut chain);
        }
        let mut verdict = self.verdict;
        verdict.signatures_checked = !self.keys.is_empty();
        if self.keys.is_empty() {
            verdict.unsigned = verdict.lines;
            verdict.caveat = Some(WITHOUT_KEY);
        }
        verdict.ok = verdict.problems.count == 0 && (self.keys.is_empty() || verdict.checkpoints > 0);
        verdict
    }

    fn finish_chain(&mut self, chain: &mut Chain) {
        if !self.keys.is_empty() && !chain.has_checkpoint {
            let message = "the chain that begins here has no checkpoint, so anyone could have written it \
                           (see --allow-unsigned)";
            self.remark(!self.strictness.allows_unsigned, Topic::Signatures, chain.first, message);
        }
        if chain.is_signing && chain.has_checkpoint && chain.unsigned.is_none() {
            let message =
                "its chain ends here without a stop: the gateway still runs or has crashed, or the end was cut off";
            self.remark(!self.strictness.allows_unproved, Topic::Signatures, chain.last, message);
        }
        self.report_unsigned_lines(chain);
    }

    fn describe(&self, span: Span) -> String {
        match span.lines {
            1 => "1 line here".to_owned(),
            lines => format!("the {lines} lines from here to {}", self.files.refer_to(span.last, span.first)),
        }
    }

    fn remark(&mut self, fails: bool, topic: Topic, place: Place, message: impl Into<String>) {
        let remarks = if fails { &mut self.verdict.problems } else { &mut self.verdict.notes };
        remarks.add(self.files, topic, place, message);
    }
}

/// Whether the line comes from a chained one. A log shipper may have put text around it, or put it inside its own JSON.
fn has_chain_fields(line: &[u8]) -> bool {
    static PREV: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""prev\\*"[ \t]*:[ \t]*\\*"[0-9a-fA-F]{64}"#).expect("a valid regex"));
    let fields: HashMap<String, IgnoredAny> = serde_json::from_slice(line).unwrap_or_default();
    // The arguments in an earlier version's line can hold anything, so only that line's own fields count.
    let is_audit_line = fields.contains_key("request_id");
    ["chain", "seq", "prev"].iter().any(|name| fields.contains_key(*name)) || (!is_audit_line && PREV.is_match(line))
}

/// Whether the line is the beginning of a JSON object and no more, so that no program reads a record from it.
fn is_torn(line: &[u8]) -> bool {
    // After a power failure, a file can end in zeros.
    let text = &line[..line.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
    if text.is_empty() {
        return !line.is_empty();
    }
    let ends_early = |text: &[u8]| serde_json::from_slice::<IgnoredAny>(text).is_err_and(|error| error.is_eof());
    // A number that ends at its point or its sign is reported as invalid, and not as unfinished.
    text.starts_with(b"{") && (ends_early(text) || ends_early(&[text, b"0"].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_torn_wherever_it_is_cut_and_never_once_it_holds_a_record() {
        let line = r#"{"a":"é\u001b\"","b":[-1.5e-7,true,null],"c":{}}"#.as_bytes();
        for length in 1..line.len() {
            assert!(is_torn(&line[..length]), "{length}");
            assert!(is_torn(&[&line[..length], b"\0\0"].concat()), "{length}");
        }
        for rest in ["", " {", "\0"] {
            assert!(!is_torn(&[line, rest.as_bytes()].concat()));
        }
    }
}
