//! The log in which a request tells the server what the host has computed since the last reply.
//!
//! The log is a list of [`HostLogEntry`]s, which the shim puts into the window's file at
//! [`HOST_LOG_OFFSET`]. Each entry is four little-endian words, and a reading follows its entry. For
//! example, a counted program that has run a parallel region of two threads sends:
//!
//! ```text
//! Counted { thread: 0, .. }  PhaseEnd { woken: 1 }                             the serial code
//! Counted { thread: 0, .. }  Counted { thread: 1, .. }  PhaseEnd { woken: 1 }  the region
//! ```

use crate::mailbox::{MAILBOXES_BYTES, MAILBOXES_OFFSET};
use crate::message::{get_words, put_words};

/// Where the log lies in the window's file: past the bytes that commands use, and the mailboxes.
pub const HOST_LOG_OFFSET: u64 = MAILBOXES_OFFSET + MAILBOXES_BYTES as u64;
/// The most bytes that one request's log has.
pub const HOST_LOG_BYTES: usize = 1 << 20;

/// One fact about the host's computing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostLogEntry<'a> {
    /// A thread has computed, in the phase that the next `PhaseEnd` ends.
    Counted {
        /// Tells the threads of a phase apart. A thread may have several entries in one phase.
        thread: u64,
        /// The Valgrind tool's counts.
        reading: &'a [u8],
    },
    /// Ends a phase: a stretch in which threads computed side by side.
    PhaseEnd {
        /// How many sleeping threads were woken at the end of the phase.
        woken: u64,
    },
    /// A thread has waited in the kernel while others ran, so real time decided their order.
    OrderedByRealTime,
    /// The processor time of one parallel region, or of a part of one.
    MeasuredRegion {
        /// The time of all threads together.
        nanoseconds: u64,
        /// The size of the region's team.
        threads: u64,
    },
    /// Processor time outside any parallel region.
    Measured {
        /// The time of the thread that makes the request.
        own_nanoseconds: u64,
        /// The time of all other threads together.
        other_nanoseconds: u64,
        /// How many other threads there were, not counting those of parallel regions.
        other_threads: u64,
    },
}

impl<'a> HostLogEntry<'a> {
    /// The size of an entry without its reading.
    pub const HEAD_BYTES: usize = 8 * 4;

    /// Writes the entry at the start of `room`, which must be large enough, and returns its size.
    pub fn encode(&self, room: &mut [u8]) -> usize {
        let (head, tail): ([u64; 4], &[u8]) = match *self {
            Self::Counted { thread, reading } => ([0, thread, reading.len() as u64, 0], reading),
            Self::PhaseEnd { woken } => ([1, woken, 0, 0], &[]),
            Self::OrderedByRealTime => ([2, 0, 0, 0], &[]),
            Self::MeasuredRegion {
                nanoseconds,
                threads,
            } => ([3, nanoseconds, threads, 0], &[]),
            Self::Measured {
                own_nanoseconds,
                other_nanoseconds,
                other_threads,
            } => ([4, own_nanoseconds, other_nanoseconds, other_threads], &[]),
        };
        put_words(room, head.into_iter());
        room[Self::HEAD_BYTES..][..tail.len()].copy_from_slice(tail);
        Self::HEAD_BYTES + tail.len()
    }

    /// Takes the first entry off `log`, unless the log is empty or malformed.
    pub fn take(log: &mut &'a [u8]) -> Option<Self> {
        let [tag, first, second, third] = get_words(log.split_off(..Self::HEAD_BYTES)?);
        Some(match tag {
            0 => Self::Counted {
                thread: first,
                reading: log.split_off(..second as usize)?,
            },
            1 => Self::PhaseEnd { woken: first },
            2 => Self::OrderedByRealTime,
            3 => Self::MeasuredRegion {
                nanoseconds: first,
                threads: second,
            },
            4 => Self::Measured {
                own_nanoseconds: first,
                other_nanoseconds: second,
                other_threads: third,
            },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_survive_encoding_and_one_that_is_cut_short_is_refused() {
        let entries = [
            HostLogEntry::PhaseEnd { woken: 43 },
            HostLogEntry::OrderedByRealTime,
            HostLogEntry::MeasuredRegion {
                nanoseconds: 1,
                threads: 2,
            },
            HostLogEntry::Measured {
                own_nanoseconds: 3,
                other_nanoseconds: 4,
                other_threads: 5,
            },
            HostLogEntry::Counted {
                thread: 6,
                reading: b"counts",
            },
        ];
        let mut bytes = [0; 256];
        let mut length = 0;
        for entry in &entries {
            length += entry.encode(&mut bytes[length..]);
        }
        let decode = |length| {
            let mut log = &bytes[..length];
            Vec::from_iter(std::iter::from_fn(|| HostLogEntry::take(&mut log)))
        };
        assert_eq!(decode(length), entries);
        assert_eq!(decode(length - 1), entries[..4]);
    }
}
