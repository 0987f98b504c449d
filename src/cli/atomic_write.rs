//! Writes the files that a running gateway reads.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Creates or replaces a file. A running gateway sees the old contents or the new, never a part of them.
pub(crate) fn write_atomically(path: &Path, text: &str) -> Result<(), String> {
    let write = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(folder)?;
        let permissions = path.metadata().map_or(PermissionsExt::from_mode(0o644), |old| old.permissions());
        let mut new = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        new.write_all(text.as_bytes())?;
        new.persist(&path).map_err(|error| error.error)?;
        std::io::Result::Ok(())
    };
    write().map_err(|error| format!("cannot write {}: {error}", path.display()))
}
