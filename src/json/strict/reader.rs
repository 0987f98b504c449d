//! Reads JSON text into a tree, strictly.

use serde::de::{DeserializeSeed, Error};
use serde_json::Value;

use super::numbers::has_oversized_integer;
use super::visitor::{MAX_DEPTH, Rounded, Strict, Tally};

/// Reads the pieces of one document, whose values count together against the bound on their number.
#[derive(Default)]
pub(crate) struct StrictReader(Tally);

impl StrictReader {
    /// Refuses a key given twice, nesting past the bound, and an integer that would be rounded. `depth` is how many
    /// objects and arrays are around the piece.
    pub(crate) fn read(&self, piece: &[u8], depth: usize) -> Result<Value, serde_json::Error> {
        let text = simdutf8::basic::from_utf8(piece).map_err(serde_json::Error::custom)?;
        let mut reader = serde_json::Deserializer::from_str(text);
        let value = Strict::new(&self.0, depth).deserialize(&mut reader)?;
        reader.end()?;
        if self.0.past_64_bits.take() && has_oversized_integer(text) {
            return Err(serde_json::Error::custom("an integer does not fit in 64 bits; send it as a string"));
        }
        Ok(value)
    }

    /// Like [`Self::read`], for a piece that is known to be well-formed and whose tree is not needed.
    pub(crate) fn check(&self, piece: &[u8], depth: usize) -> Result<(), serde_json::Error> {
        let is_plain_string = piece.starts_with(b"\"") && !piece.contains(&b'\\');
        if is_plain_string || piece == b"{}" && depth < MAX_DEPTH { Ok(()) } else { self.read(piece, depth).map(drop) }
    }
}

/// Reads a whole document as [`StrictReader::read`] does.
pub(crate) fn parse(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    StrictReader::default().read(bytes, 0)
}

/// Like [`parse`], but rounds huge integers. For what is only looked at, such as a schema's bounds.
pub(crate) fn parse_rounding(bytes: &[u8]) -> Result<Value, serde_json::Error> {
    serde_json::from_str(str::from_utf8(bytes).map_err(serde_json::Error::custom)?).map(|Rounded(value)| value)
}
