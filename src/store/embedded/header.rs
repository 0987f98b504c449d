//! What the gateway reads of redb's file header. The layout is that of redb's file format 3.
//!
//! The header has two slots, which hold the last two commits. One bit, which no checksum covers, says which is current.

pub(super) const SIZE: usize = 320;
const FLAGS: usize = 9;
const CURRENT_SLOT_FLAG: u8 = 1;
const TWO_PHASE_FLAG: u8 = 4;
/// Where each slot has the number of its commit.
const COMMIT_NUMBERS: [usize; 2] = [168, 296];

pub(super) type Header = [u8; SIZE];

/// The header with its other slot made current, if that has the newer commit and redb would pass over it.
pub(super) fn with_newer_commit(mut header: Header) -> Option<Header> {
    let number = |slot: u8| header[COMMIT_NUMBERS[usize::from(slot)]..].first_chunk().copied().map(u64::from_le_bytes);
    let current = header[FLAGS] & CURRENT_SLOT_FLAG;
    // After a commit of one phase, redb compares the slots itself.
    let is_passed_over = header[FLAGS] & TWO_PHASE_FLAG != 0 && number(current ^ 1) > number(current);
    header[FLAGS] ^= CURRENT_SLOT_FLAG;
    is_passed_over.then_some(header)
}
