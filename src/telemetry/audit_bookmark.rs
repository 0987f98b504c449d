//! A small file beside the audit log that holds the head of one chain, so that the chain goes on after a restart.
//!
//! The log alone would not do: it may have been rotated since, and its last line may be from a replica that still runs.
//! A process locks its bookmark, so two processes never continue one chain. Nothing in a bookmark is trusted: it decides
//! where a chain goes on, and not what a checkpoint vouches for.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::OFlags;

use super::audit_chain::{ChainHead, ChainLink};
use super::audit_output::ends_in_torn_line;
use crate::text::{LineReader, RawLine};

/// How many processes can continue their chains in one log.
const MAX_BOOKMARKS: usize = 64;
const MAX_BOOKMARK_BYTES: u64 = 256;
/// How much of the log's end is searched for lines that a crash has kept out of the bookmark.
const SEARCHED_BYTES: u64 = 16 << 20;

pub(super) struct Bookmark(File);

impl Bookmark {
    /// Takes the first bookmark of `log` that no process holds, and returns it with the head of its chain.
    pub(super) fn take(log: &Path) -> io::Result<(Self, ChainHead)> {
        let log = log.canonicalize()?;
        let mut bookmark = Self::lock(&log, 0);
        for number in 1..MAX_BOOKMARKS {
            bookmark = bookmark.or_else(|_| Self::lock(&log, number));
        }
        let bookmark = bookmark?;
        let head = match bookmark.read() {
            Some(saved) => head_in_log(&log, saved).unwrap_or(saved),
            None => ChainHead::of_new_chain(),
        };
        bookmark.save(&head)?;
        Ok((bookmark, head))
    }

    /// The text always has the same length, so it replaces all of the earlier one.
    pub(super) fn save(&self, head: &ChainHead) -> io::Result<()> {
        let text = format!("{} {:020} {}\n", const_hex::encode(head.chain), head.seq, const_hex::encode(head.hash));
        self.0.write_all_at(text.as_bytes(), 0)
    }

    /// The name starts with a dot, so that a pattern for the log's files does not match it.
    fn lock(log: &Path, number: usize) -> io::Result<Self> {
        let path = log.with_file_name(format!(".{}.chain-{number}", log.file_name().unwrap_or_default().display()));
        let mut options = File::options();
        // An operator's command may run as root, in a folder that the gateway's user can write to.
        options.custom_flags(OFlags::NOFOLLOW.bits().cast_signed());
        let file = options.read(true).write(true).create(true).truncate(false).mode(0o640).open(path)?;
        file.try_lock()?;
        Ok(Self(file))
    }

    fn read(&self) -> Option<ChainHead> {
        let text = io::read_to_string((&self.0).take(MAX_BOOKMARK_BYTES)).ok()?;
        let mut words = text.split_whitespace();
        Some(ChainHead {
            chain: const_hex::decode_to_array(words.next()?).ok()?,
            seq: words.next()?.parse().ok()?,
            hash: const_hex::decode_to_array(words.next()?).ok()?,
        })
    }
}

/// The chain's last line in the log, if a crash has left the log and the bookmark at different lines.
///
/// A log that is behind its bookmark and shows no crash has lost its end. The chain then goes on from the bookmark, so
/// that the gap stays visible.
fn head_in_log(log: &Path, saved: ChainHead) -> Option<ChainHead> {
    let mut file = File::open(log).ok()?;
    let length = file.metadata().ok()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(SEARCHED_BYTES))).ok()?;
    let mut lines = LineReader::new(BufReader::new(file.take(SEARCHED_BYTES)));
    let mut last = None;
    while let Some(RawLine::Text(line)) = lines.next_line().ok()? {
        if let Some(link) = ChainLink::of(line).filter(|link| link.chain == saved.chain) {
            last = Some(link.head());
        }
    }
    last.filter(|last| last.seq > saved.seq || ends_in_torn_line(log, length))
}
