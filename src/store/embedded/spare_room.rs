//! Room that is set aside inside the store file, so that running writes can be ended when the file cannot grow.
//!
//! It is a table of padding, which is deleted when a commit fails.

use redb::{Database, ReadableDatabase, TableDefinition};

use super::file::begin_write;

const PADDING: TableDefinition<u8, &[u8]> = TableDefinition::new("padding");
const PIECES: u8 = 8;
/// With its key and redb's page header, a piece takes 32 KiB.
const PIECE_BYTES: usize = 32_000;

type Result<T> = std::result::Result<T, redb::Error>;

/// Sets the room aside, unless that has been done.
pub(super) fn set_aside(database: &Database) -> Result<()> {
    if is_set_aside(database)? { Ok(()) } else { pad(database, PIECES) }
}

/// Sets the room aside again. It fails unless as much again is free for new writes.
pub(super) fn regain(database: &Database) -> Result<()> {
    pad(database, 2 * PIECES)?;
    let transaction = begin_write(database)?;
    transaction.open_table(PADDING)?.retain(|piece, _| piece < PIECES)?;
    Ok(transaction.commit()?)
}

pub(super) fn free(database: &Database) -> Result<()> {
    if is_set_aside(database)? {
        let transaction = begin_write(database)?;
        transaction.delete_table(PADDING)?;
        transaction.commit()?;
    }
    Ok(())
}

fn is_set_aside(database: &Database) -> Result<bool> {
    Ok(database.begin_read()?.open_table(PADDING).is_ok())
}

fn pad(database: &Database, pieces: u8) -> Result<()> {
    let transaction = begin_write(database)?;
    let mut table = transaction.open_table(PADDING)?;
    let padding = vec![0xff; PIECE_BYTES];
    for piece in 0..pieces {
        table.insert(piece, padding.as_slice())?;
    }
    drop(table);
    Ok(transaction.commit()?)
}
