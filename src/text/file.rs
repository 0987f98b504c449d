//! Reads hand-written text files, up to a size limit.

use std::io::{self, Read};
use std::path::Path;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads a UTF-8 file without its byte-order mark.
pub(crate) fn read_file(path: &Path) -> io::Result<String> {
    let text = read_text(path, "save it as UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Reads a file of keys or certificates. Where files were joined, a byte-order mark or a missing line ending would hide
/// the next section from a PEM parser, so both are put right.
pub(crate) fn read_pem(path: &Path) -> io::Result<String> {
    let text = read_text(path, "a key or a certificate must be PEM, so convert it if it is DER")?;
    Ok(text.replace('\u{feff}', "").replace("----------BEGIN ", "-----\n-----BEGIN "))
}

/// `advice` is for a file that is not UTF-8.
fn read_text(path: &Path, advice: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 16 MiB"));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other(format!("it is not UTF-8 text; {advice}")))
}
