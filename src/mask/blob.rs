//! The text inside a blob, which is bytes in Base64.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

/// Accepts what the clients' decoders do.
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

pub(super) enum Blob {
    Text(String),
    /// Text in an encoding such as Latin-1, as far as it can be read. It can be searched, but not written back.
    OtherEncoding(String),
    Utf16,
    Binary,
    NotBase64,
}

pub(super) fn decode(encoded: &str) -> Blob {
    let standard = encoded.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(|byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    let Ok(bytes) = BASE64.decode(Vec::from_iter(standard)) else { return Blob::NotBase64 };
    match String::from_utf8(bytes).map_err(|error| error.into_bytes()).as_mut() {
        Ok(text) => Blob::Text(std::mem::take(text)),
        Err(bytes) if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") => Blob::Utf16,
        // UTF-16 without a byte-order mark has single zeros.
        Err(bytes) if memchr::memmem::find(bytes, b"\0\0").is_some() => Blob::Binary,
        Err(bytes) => Blob::OtherEncoding(String::from_utf8_lossy(bytes).into_owned()),
    }
}

pub(super) fn encode(text: &str) -> String {
    BASE64.encode(text)
}
