//! The members at the end of an audit line that tie it to the line before it.
//!
//! They are written and read as bytes, in a fixed order, because hashes and signatures are over the line's bytes.

use std::io::Write;

use super::audit_keys::{Signature, SigningKey, VerifyingKey};
use crate::crypto::digest::{self, Digest};
use crate::crypto::random;

pub(crate) type ChainId = [u8; 8];

const AFTER_TORN_LINE: &str = r#","after_torn_line":true"#;
const CHAIN: &str = r#","chain":""#;
const SEQ: &str = r#"","seq":"#;
const PREV: &str = r#","prev":""#;
const SIGNATURE: &str = r#","signature":""#;

/// The last line of a chain.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ChainHead {
    pub chain: ChainId,
    /// It is 0 before the first line.
    pub seq: u64,
    /// The SHA-256 of the line without its ending. It is all zeros before the first line.
    pub hash: Digest,
}

/// What a line says of its place in a chain.
pub(crate) struct ChainLink<'a> {
    pub chain: ChainId,
    pub seq: u64,
    pub prev: Digest,
    /// The writer found an unfinished line at the end of the file, and ended it before it wrote this one.
    pub is_after_torn_line: bool,
    signature: Option<Signature>,
    /// The line up to its signature, or else up to its closing brace.
    signed_part: &'a [u8],
    line: &'a [u8],
}

impl ChainHead {
    pub(super) fn of_new_chain() -> Self {
        Self::before_first_line(random::bytes())
    }

    pub(crate) fn before_first_line(chain: ChainId) -> Self {
        Self { chain, seq: 0, hash: Digest::default() }
    }

    pub(crate) fn next_seq(&self) -> u64 {
        self.seq.saturating_add(1)
    }

    /// Adds `entry`, a line with a JSON object, to `text` as the next line of the chain. Returns the new head.
    pub(super) fn append(
        &self,
        text: &mut Vec<u8>,
        entry: &[u8],
        is_after_torn_line: bool,
        key: Option<&SigningKey>,
    ) -> Self {
        let start = text.len();
        text.extend_from_slice(entry.strip_suffix(b"}\n").unwrap_or(entry));
        if is_after_torn_line {
            text.extend_from_slice(AFTER_TORN_LINE.as_bytes());
        }
        let seq = self.next_seq();
        let chain = const_hex::const_encode::<_, false>(&self.chain);
        let prev = const_hex::const_encode::<_, false>(&self.hash);
        // A write to memory cannot fail.
        let _ = write!(text, "{CHAIN}{}{SEQ}{seq}{PREV}{}\"", chain.as_str(), prev.as_str());
        if let Some(key) = key {
            let signature = const_hex::encode(key.sign(&text[start..]));
            let _ = write!(text, "{SIGNATURE}{signature}\"");
        }
        text.push(b'}');
        let hash = digest::sha256(&text[start..]);
        text.push(b'\n');
        Self { chain: self.chain, seq, hash }
    }
}

impl<'a> ChainLink<'a> {
    /// `None` if `line`, which is without its ending, does not end as a chained line does.
    pub(crate) fn of(line: &'a [u8]) -> Option<Self> {
        let members = line.strip_suffix(b"}")?;
        let (signed_part, signature) = match members.strip_suffix(b"\"").and_then(|text| strip_hex(text, SIGNATURE)) {
            Some((rest, signature)) => (rest, Some(signature)),
            None => (members, None),
        };
        let (rest, prev) = strip_hex(signed_part.strip_suffix(b"\"")?, PREV)?;
        let (rest, digits) = rest.split_at(rest.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
        let seq = str::from_utf8(digits).ok()?.parse().ok()?;
        let (rest, chain) = strip_hex(rest.strip_suffix(SEQ.as_bytes())?, CHAIN)?;
        let is_after_torn_line = rest.ends_with(AFTER_TORN_LINE.as_bytes());
        Some(Self { chain, seq, prev, is_after_torn_line, signature, signed_part, line })
    }

    /// The head of the chain once it has this line.
    pub(crate) fn head(&self) -> ChainHead {
        ChainHead { chain: self.chain, seq: self.seq, hash: digest::sha256(self.line) }
    }

    pub(crate) fn has_signature(&self) -> bool {
        self.signature.is_some()
    }

    pub(crate) fn is_signed_by(&self, key: &VerifyingKey) -> bool {
        self.signature.is_some_and(|signature| key.accepts(self.signed_part, &signature))
    }
}

/// Takes `lead` and `N` bytes in lower-case hex off the end of `text`.
fn strip_hex<'a, const N: usize>(text: &'a [u8], lead: &str) -> Option<(&'a [u8], [u8; N])> {
    let (rest, hex) = text.split_at(text.len().checked_sub(2 * N)?);
    let rest = rest.strip_suffix(lead.as_bytes()).filter(|_| !hex.iter().any(u8::is_ascii_uppercase))?;
    Some((rest, const_hex::decode_to_array(hex).ok()?))
}
