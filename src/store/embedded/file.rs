//! Opens the store file. A file that is damaged, in use or of another format is left unmodified.

use std::path::Path;

use redb::{Builder, Database, DatabaseError, ReadableDatabase, TableDefinition};

use super::locked_file::LockedFile;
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
    // Opening for writing modifies the file's header, so the file is first checked read-only. That is
    // impossible only for a file that was not closed cleanly, whose header is already marked as open.
    let needs_check = match builder(true).open_read_only_with_backend(file.clone()) {
        Ok(database) => {
            check_database(&database)?;
            false
        }
        Err(DatabaseError::RepairAborted) => true,
        Err(error) => return Err(describe_error(&error)),
    };
    // This would make a new database in an empty file, but the check above has refused such a file.
    let database = builder(needs_check).create_with_backend(file.clone()).map_err(|error| describe_error(&error))?;
    check_database(&database)?;
    Ok(database)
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

fn describe_error(error: &DatabaseError) -> String {
    match error {
        DatabaseError::Storage(redb::StorageError::Io(error)) if error.raw_os_error().is_some() => error.to_string(),
        error => format!(
            "it is damaged, or not a toolgate store ({error}); restore it, or move it away and lose its write records"
        ),
    }
}
