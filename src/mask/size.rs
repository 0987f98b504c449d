//! Cuts the text of a result down to a size.

use bytes::Bytes;
use serde_json::json;

use super::blob::{self, Blob};
use super::obstacle::Obstacle;
use crate::json::{self, RawObject};
use crate::mcp::Reply;
use crate::mcp::result::text_block;

/// Leaves `limit` bytes of text, counted over all blocks, and adds `note` as a last one. False if nothing was cut.
///
/// Structured content cannot be cut without breaking its schema.
pub(crate) fn cut_to_size(reply: &mut Reply, limit: usize, note: &str) -> Result<bool, Obstacle> {
    let is_too_large = |structured: Option<&Bytes>| structured.is_some_and(|json| json.len() > limit);
    let mut room = Room { left: limit, has_cut: false };
    match reply {
        Reply::Result(result) if result.size() <= limit => {}
        Reply::Result(result) if is_too_large(result.raw("structuredContent")) => {
            return Err(Obstacle::TooLarge(limit));
        }
        Reply::Result(result) => {
            for key in ["content", "contents", "messages"] {
                room.cut_list(result, key, note)?;
            }
        }
        Reply::Error(error) if is_too_large(error.data.as_ref()) => return Err(Obstacle::TooLarge(limit)),
        Reply::Error(error) => {
            if let Some(kept) = room.cut_text(&error.message) {
                error.message = format!("{kept}\n{note}");
            }
        }
    }
    Ok(room.has_cut)
}

struct Room {
    left: usize,
    has_cut: bool,
}

/// What became of a block.
enum Cut {
    Whole,
    Part(Bytes),
    Nothing,
}

impl Room {
    fn cut_list(&mut self, result: &mut RawObject, key: &str, note: &str) -> Result<(), Obstacle> {
        let mut kept = Vec::new();
        let mut first_cut = None;
        for block in result.items(key).unwrap_or_default() {
            match self.cut_block(&block, 0)? {
                Cut::Whole => {
                    kept.push(block);
                    continue;
                }
                Cut::Part(part) => kept.push(part),
                Cut::Nothing => {}
            }
            first_cut.get_or_insert(block);
        }
        let Some(first_cut) = first_cut else { return Ok(()) };
        kept.push(match key {
            "contents" => {
                let uri = RawObject::text_in(&first_cut, "uri");
                json!({ "uri": uri, "mimeType": "text/plain", "text": note }).to_string().into()
            }
            "messages" => json!({ "role": "user", "content": { "type": "text", "text": note } }).to_string().into(),
            _ => text_block(note),
        });
        result.set_items(key, &kept);
        Ok(())
    }

    /// A prompt's message holds a block, which may hold a resource's contents.
    fn cut_block(&mut self, block: &Bytes, depth: usize) -> Result<Cut, Obstacle> {
        let mut block = RawObject::parse(block).map_err(|_| Obstacle::UnreadableJson)?;
        let string = |key| json::decode_string(str::from_utf8(block.raw(key)?).ok()?);
        let inner = ["content", "resource"].into_iter().find_map(|key| Some((key, block.raw(key)?.clone())));
        let (key, kept) = if let Some(text) = string("text") {
            ("text", self.cut_text(&text).map(str::to_owned))
        } else if let Some(Blob::Text(text)) = string("blob").map(|encoded| blob::decode(&encoded)) {
            ("blob", self.cut_text(&text).map(blob::encode))
        } else if let Some((key, inner)) = inner.filter(|_| depth < 2) {
            return Ok(match self.cut_block(&inner, depth + 1)? {
                Cut::Part(part) => {
                    block.set_raw(key, part);
                    Cut::Part(block.to_bytes())
                }
                other => other,
            });
        } else {
            return Ok(Cut::Whole);
        };
        Ok(match kept {
            None => Cut::Whole,
            Some(kept) if kept.is_empty() => Cut::Nothing,
            Some(kept) => {
                block.set(key, kept);
                Cut::Part(block.to_bytes())
            }
        })
    }

    /// The beginning of `text` for which there is room. `None` if that is all of it.
    fn cut_text<'t>(&mut self, text: &'t str) -> Option<&'t str> {
        if text.len() <= self.left {
            self.left -= text.len();
            return None;
        }
        self.has_cut = true;
        Some(&text[..text.floor_char_boundary(std::mem::take(&mut self.left))])
    }
}
