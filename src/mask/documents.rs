//! Finds the JSON documents in a text.

use std::ops::Range;

use serde::de::IgnoredAny;

/// The places of the documents, if the text is nothing but JSON objects, arrays and strings, as JSON Lines is.
pub(super) fn whole(text: &str) -> Option<Vec<Range<usize>>> {
    let mut documents = Vec::new();
    let mut rest = text.trim_start_matches('\u{feff}').trim_start();
    while !rest.is_empty() {
        if !rest.starts_with(['{', '[', '"']) {
            return None;
        }
        let start = text.len() - rest.len();
        let length = length_of_document(rest).ok()?;
        documents.push(start..start + length);
        rest = rest[length..].trim_start();
    }
    Some(documents)
}

/// The places of the objects and arrays that stand among other text, as in a Markdown code block.
///
/// The search goes on where a document turns out to be broken. So no byte is read twice, and the complete parts of a
/// document that was cut off are not taken for documents of their own.
pub(super) fn among_text(text: &str) -> Vec<Range<usize>> {
    let mut documents = Vec::new();
    let mut offset = 0;
    while let Some(found) = memchr::memchr2(b'{', b'[', &text.as_bytes()[offset..]) {
        let start = offset + found;
        offset = start + 1;
        // A list of numbers, such as `[1]`, is more often a footnote, and has no field.
        if !text[offset..].trim_start().starts_with(['"', '{', '[']) {
            continue;
        }
        match length_of_document(&text[start..]) {
            Ok(length) => {
                offset = start + length;
                documents.push(start..offset);
            }
            Err(valid_length) => offset = (start + valid_length).clamp(offset, text.len()),
        }
    }
    documents
}

/// The document that has the byte at `offset`.
pub(super) fn at(documents: &[Range<usize>], offset: usize) -> Option<&Range<usize>> {
    let next = documents.partition_point(|document| document.end <= offset);
    documents.get(next).filter(|document| document.contains(&offset))
}

/// The length of the JSON value that `text` starts with. The error is the length up to where it is broken.
fn length_of_document(text: &str) -> Result<usize, usize> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    match values.next() {
        Some(Ok(_)) => Ok(values.byte_offset()),
        Some(Err(error)) => {
            let lines_before = text.split_inclusive('\n').take(error.line().saturating_sub(1));
            Err(lines_before.map(str::len).sum::<usize>() + error.column().saturating_sub(1))
        }
        None => Err(0),
    }
}
