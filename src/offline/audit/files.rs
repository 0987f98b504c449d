//! The files of an audit log, in the order in which they were written.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::telemetry::{ChainId, ChainLink};
use crate::text::{LineReader, RawLine};

const READ_BUFFER_BYTES: usize = 256 << 10;
/// How many lines at the start of each file are read to put the files in order.
const LINES_FOR_ORDER: usize = 200;

pub(crate) struct AuditFiles(Vec<PathBuf>);

/// A line of one of the files. Places compare in reading order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub file: usize,
    /// The first line is 1.
    pub line: u64,
}

/// What the first lines of a file say about its age.
#[derive(Default)]
struct Beginning {
    /// A gateway writes times in UTC and at one length, so their texts sort as the times do.
    time: Option<String>,
    first_seqs: HashMap<ChainId, u64>,
}

impl AuditFiles {
    /// A pipe can be read only once, so with one among them the files keep the order that they are given in.
    pub(crate) fn in_order(paths: Vec<PathBuf>) -> Self {
        if paths.len() < 2 || !paths.iter().all(|path| path.is_file()) {
            return Self(paths);
        }
        let mut by_time = Vec::from_iter(paths.into_iter().map(|path| (Beginning::of(&path), path)));
        by_time.sort_by(|(one, _), (other, _)| one.time.cmp(&other.time));
        // A clock can be set back, so a chain that two files share has the last word.
        let mut ordered: Vec<(Beginning, PathBuf)> = Vec::new();
        for (beginning, path) in by_time {
            let later = ordered.iter().position(|(other, _)| beginning.is_before(other));
            ordered.insert(later.unwrap_or(ordered.len()), (beginning, path));
        }
        Self(ordered.into_iter().map(|(_, path)| path).collect())
    }

    /// Calls `visit` for each line that is not blank. A line that is too long to read is given as an empty one.
    pub(super) fn read<E: From<String>>(&self, mut visit: impl FnMut(Place, &[u8]) -> Result<(), E>) -> Result<(), E> {
        for (file, path) in self.0.iter().enumerate() {
            let failure = |error: io::Error| format!("{}: {error}", path.display());
            let mut lines = open(path).map_err(failure)?;
            for line in 1.. {
                match lines.next_line().map_err(failure)? {
                    None => break,
                    Some(RawLine::Text(text)) if text.trim_ascii().is_empty() => {}
                    Some(RawLine::Text(text)) => visit(Place { file, line }, text)?,
                    Some(RawLine::TooLong) => visit(Place { file, line }, b"")?,
                }
            }
        }
        Ok(())
    }

    pub(super) fn name(&self, place: Place) -> String {
        self.0[place.file].display().to_string()
    }

    /// Names `place` in a message about the line at `subject`.
    pub(super) fn refer_to(&self, place: Place, subject: Place) -> String {
        if place.file == subject.file {
            format!("line {}", place.line)
        } else {
            format!("line {} of {}", place.line, self.name(place))
        }
    }
}

impl Beginning {
    /// A file that cannot be read has an empty beginning. The error shows when it is read in earnest.
    fn of(path: &Path) -> Self {
        #[derive(Deserialize)]
        struct Timed {
            time: String,
        }
        let mut beginning = Self::default();
        let Ok(mut lines) = open(path) else { return beginning };
        for _ in 0..LINES_FOR_ORDER {
            let Ok(Some(RawLine::Text(text))) = lines.next_line() else { break };
            if beginning.time.is_none() {
                beginning.time = serde_json::from_slice(text).ok().map(|line: Timed| line.time);
            }
            if let Some(link) = ChainLink::of(text) {
                beginning.first_seqs.entry(link.chain).or_insert(link.seq);
            }
        }
        beginning
    }

    fn is_before(&self, other: &Self) -> bool {
        self.first_seqs.iter().any(|(chain, seq)| other.first_seqs.get(chain).is_some_and(|theirs| seq < theirs))
    }
}

/// `-` is standard input.
fn open(path: &Path) -> io::Result<LineReader<impl BufRead + use<>>> {
    let source: Box<dyn io::Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut source = BufReader::with_capacity(READ_BUFFER_BYTES, source);
    match source.fill_buf()? {
        [0x1f, 0x8b, ..] => {
            Err(io::Error::other("it is compressed; unpack it, or pipe it in with `zcat -f` and name `-`"))
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Err(io::Error::other("it is UTF-16 text; convert it back to UTF-8")),
        _ => Ok(LineReader::new(source)),
    }
}
