//! Reads hand-written text files, up to a size limit.

use std::io::{self, Read};
use std::path::Path;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads a UTF-8 file without its byte-order mark.
pub(crate) fn read_file(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 16 MiB"));
    }
    let text = String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
