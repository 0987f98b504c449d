//! Opens the store file. A file that is damaged, in use or of another format is left unmodified.

use std::path::Path;

use redb::{
    BackendError, Builder, Database, DatabaseError, ReadableDatabase, StorageBackend, TableDefinition, WriteTransaction,
};

use super::header;
use super::locked_file::LockedFile;
use super::overlay::Overlay;
use crate::store::record::{FORMAT, check_format};

const METADATA: TableDefinition<&str, u32> = TableDefinition::new("toolgate");
const CACHE_BYTES: usize = 8 << 20;

pub(super) fn lock_or_create(path: &Path) -> Result<LockedFile, String> {
    if !path.try_exists().map_err(|error| error.to_string())? {
        create(path).map_err(|error| format!("it cannot be created: {error}"))?;
    }
    LockedFile::open(path)
}

pub(super) fn open(file: &LockedFile) -> Result<Database, String> {
    take_newer_commit(file)?;
    // Opening for writing modifies the file's header, so the file is first checked without that.
    let needs_check = match builder(true).open_read_only_with_backend(file.clone()) {
        Ok(database) => {
            check_database(&database)?;
            false
        }
        // The file was not closed cleanly.
        Err(DatabaseError::RepairAborted) => {
            check_database(&open_without_writing(file)?)?;
            true
        }
        Err(error) => return Err(describe_error(&error)),
    };
    // This would make a new database in an empty file, but the check above has refused such a file.
    builder(needs_check).create_with_backend(file.clone()).map_err(|error| describe_error(&error))
}

/// Opens a file that this process has had open, after a failure.
pub(super) fn reopen(file: &LockedFile) -> Result<Database, DatabaseError> {
    builder(true).create_with_backend(file.clone())
}

/// Checks and repairs the database in memory. What is committed to it is not stored.
pub(super) fn open_without_writing(file: &LockedFile) -> Result<Database, String> {
    let overlay = Overlay::new(file).map_err(|error| error.to_string())?;
    builder(true).create_with_backend(overlay).map_err(|error| describe_error(&error))
}

pub(super) fn begin_write(database: &Database) -> Result<WriteTransaction, redb::Error> {
    let mut transaction = database.begin_write()?;
    // After a crash, redb takes damage in a commit of one phase for a commit that never completed, and silently goes back
    // to the one before. A commit of two phases is known to have completed, so damage in it is an error.
    transaction.set_two_phase_commit(true);
    Ok(transaction)
}

/// Makes the newer of the file's two commits the current one, if it is whole.
///
/// A crash between the two phases of a commit leaves the older one current, and so does damage to one bit. The two
/// cannot be told apart. Going back loses a claim in the second case, and going forward is safe in both: it is as if
/// the crash had come just after the commit.
fn take_newer_commit(file: &LockedFile) -> Result<(), String> {
    let Some(header) = header::with_newer_commit(file.header()) else { return Ok(()) };
    let to_string = |error: BackendError| error.to_string();
    let overlay = Overlay::new(file).map_err(to_string)?;
    overlay.write(0, &header).map_err(to_string)?;
    match builder(true).create_with_backend(overlay) {
        Ok(database) => check_database(&database)?,
        Err(error) if is_system_error(&error) => return Err(describe_error(&error)),
        // The crash came before all of the commit had been written.
        Err(_) => return Ok(()),
    }
    tracing::warn!(file = ?file.path, "the store file's last commit is whole but not marked as current; it is kept");
    file.write(0, &header).and_then(|()| file.sync_data()).map_err(to_string)
}

/// Creates the file atomically, so an empty file at this path is known to have lost its records.
fn create(path: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().ok_or("it has no folder")?;
    std::fs::create_dir_all(folder)?;
    let new = tempfile::NamedTempFile::new_in(folder)?;
    let database = builder(false).create(new.path())?;
    let transaction = database.begin_write()?;
    transaction.open_table(METADATA)?.insert("format", FORMAT)?;
    transaction.commit()?;
    drop(database);
    new.persist_noclobber(&path)?;
    Ok(std::fs::File::open(folder)?.sync_all()?)
}

fn builder(check_integrity: bool) -> Builder {
    let mut builder = Builder::new();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(check_integrity);
    builder
}

fn check_database(database: &impl ReadableDatabase) -> Result<(), String> {
    let table = database.begin_read().ok().and_then(|transaction| transaction.open_table(METADATA).ok());
    let format = table.and_then(|table| table.get_owned("format").ok()?).ok_or("it is not a toolgate store")?;
    check_format(format.value()).map_err(|error| error.cause)
}

/// Whether the error is the operating system's, and so says nothing of what the file holds.
fn is_system_error(error: &DatabaseError) -> bool {
    matches!(error, DatabaseError::Storage(redb::StorageError::Io(error)) if error.raw_os_error().is_some())
}

fn describe_error(error: &DatabaseError) -> String {
    if is_system_error(error) {
        return error.to_string();
    }
    format!("it is damaged, or not a toolgate store ({error}); restore it, or move it away and lose its write records")
}
