//! What the threads share that run batches of a launch's teams at the same time.
//!
//! A *wave* is some consecutive batches. Its threads work on the host's data in place, each through
//! a [replica](super::replica) of the memory that notes which words it has touched. If no thread
//! wrote a word that another touched, the data is as if the batches had run in order. Otherwise the
//! wave is undone, from the copies that were made before each first write.
//!
//! Noting each word costs as much as the access itself. So outside the blocks that the launch is
//! [expected](Expectation) to write, a thread's first access to a chunk counts as reading all of it.
//!
//! Teams do share the variable of a reduction. So a wave has one *ordered* range of offsets, which a
//! batch accesses only once all earlier batches have finished.
#![expect(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use rangemap::RangeSet;

use super::Memory;
use super::lines::CHUNK;

/// The most threads in a wave.
pub(crate) const MAX_THREADS: usize = u64::BITS as usize;

/// The copies of a wave may take this many bytes, or half of what the host has allocated.
const LEAST_ROOM_FOR_COPIES: usize = 64 << 20;

/// What a wave is expected to do, in offsets of the memory. A wrong guess only has the wave undone.
#[derive(Clone, Default)]
pub(crate) struct Expectation {
    /// Where batches share words.
    pub(crate) ordered: Range<usize>,
    /// The blocks that batches write.
    pub(crate) written: RangeSet<usize>,
}

/// How the threads of a wave have used one chunk of the host's data.
#[derive(Default)]
pub(super) struct ChunkUse {
    /// The threads that have accessed the chunk, as a bit for each.
    pub(super) threads: u64,
    /// The parts of the chunk that may have been written, by their offsets. Each is set once the part
    /// has been copied.
    written: Vec<(usize, Arc<OnceLock<()>>)>,
}

/// What a wave's threads take turns at.
pub(super) struct Ledger {
    memory: NonNull<Memory>,
    pub(super) chunks: BTreeMap<usize, ChunkUse>,
}

impl Ledger {
    /// The device's memory. No thread may keep a reference to the host's data in it.
    pub(super) fn memory(&mut self) -> &mut Memory {
        // SAFETY: the wave has the memory's only borrow, which `Wave::run` holds until the threads
        // have ended, and the lock on the ledger lends it to one thread at a time.
        unsafe { self.memory.as_mut() }
    }
}

impl ChunkUse {
    /// What is set once the part of the chunk that starts at `offset` has been copied.
    pub(super) fn copied(&mut self, offset: usize) -> Arc<OnceLock<()>> {
        let known = self.written.iter().position(|&(start, _)| start == offset);
        let index = known.unwrap_or_else(|| {
            self.written.push((offset, Arc::default()));
            self.written.len() - 1
        });
        self.written[index].1.clone()
    }
}

pub(crate) struct Wave {
    ledger: Mutex<Ledger>,
    /// The first byte of the device's memory, and how many are mapped.
    pub(super) bytes: NonNull<[u8]>,
    pub(super) expected: Expectation,
    /// Whether each batch has finished.
    finished: Box<[AtomicBool]>,
    is_abandoned: AtomicBool,
    pub(super) room_for_copies: AtomicIsize,
}

// SAFETY: the memory is reached only under the ledger's lock. Threads access `bytes` without one. If
// two of them race there, that is found before any result is used, and the wave is undone.
unsafe impl Send for Wave {}
// SAFETY: as for `Send`.
unsafe impl Sync for Wave {}

/// What has come of a wave.
pub(crate) enum WaveEnd {
    /// The memory is as if the batches had run in order.
    Independent,
    /// Batches have shared words outside the ordered range. This range of offsets spans them.
    Conflict(Range<usize>),
    /// A batch has written to these blocks, unexpectedly, in a chunk that another thread used.
    Unexpected(RangeSet<usize>),
    /// A thread has given up.
    Abandoned,
}

impl Wave {
    /// Runs a wave of so many `batches` on `memory`. `run` gets the `replicas`, each of which a thread
    /// may use until `run` returns. The wave is undone unless it is independent and `run` returns true.
    pub(crate) fn run(
        memory: &mut Memory,
        replicas: &mut [&mut Memory],
        batches: usize,
        expected: Expectation,
        run: impl FnOnce(&Self, &mut [&mut Memory]) -> bool,
    ) -> WaveEnd {
        let wave = Arc::new(Self {
            bytes: NonNull::from(&mut memory.region[..]),
            expected,
            finished: std::iter::repeat_with(AtomicBool::default)
                .take(batches)
                .collect(),
            is_abandoned: AtomicBool::new(false),
            room_for_copies: AtomicIsize::new(LEAST_ROOM_FOR_COPIES.max(memory.used / 2) as isize),
            ledger: Mutex::new(Ledger {
                memory: NonNull::from(&mut *memory),
                chunks: BTreeMap::new(),
            }),
        });
        for (thread, replica) in replicas.iter_mut().enumerate() {
            replica.join_wave(wave.clone(), thread);
        }
        let is_accepted = run(&wave, replicas);
        let unexpected = wave.unexpected_writes();
        let end = match wave.conflict(replicas) {
            _ if !unexpected.is_empty() => WaveEnd::Unexpected(unexpected),
            Some(offsets) => WaveEnd::Conflict(offsets),
            None if is_accepted && !wave.is_abandoned() => WaveEnd::Independent,
            None => WaveEnd::Abandoned,
        };
        for replica in replicas {
            let undone = (!matches!(end, WaveEnd::Independent)).then_some(&mut memory.region[..]);
            replica.leave_wave(undone);
        }
        end
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has all threads give up as soon as they can.
    pub(crate) fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }

    pub(crate) fn finish_batch(&self, batch: usize) {
        self.finished[batch].store(true, Ordering::Release);
    }

    /// Waits until all batches before this one have finished, or the wave is abandoned.
    pub(super) fn await_batches_before(&self, batch: usize) {
        for finished in &self.finished[..batch] {
            while !finished.load(Ordering::Acquire) && !self.is_abandoned() {
                std::thread::yield_now();
            }
        }
    }

    /// Whether no batch is expected to write in these chunks.
    pub(super) fn only_reads(&self, chunks: Range<usize>) -> bool {
        let offsets = chunks.start * CHUNK..chunks.end * CHUNK;
        let Expectation { ordered, written } = &self.expected;
        let is_ordered = ordered.start < offsets.end && offsets.start < ordered.end;
        !is_ordered && !written.overlaps(&offsets)
    }

    /// The blocks with a write in a chunk that several threads have used, and taken to be only read.
    fn unexpected_writes(&self) -> RangeSet<usize> {
        let mut ledger = self.ledger();
        let shared = (ledger.chunks.iter()).filter(|(chunk, used)| {
            !used.threads.is_power_of_two() && self.only_reads(**chunk..**chunk + 1)
        });
        let written = Vec::from_iter(
            shared
                .flat_map(|(_, used)| &used.written)
                .map(|part| part.0),
        );
        let memory = ledger.memory();
        let block_at = |offset| memory.block_around(offset..offset + 1);
        written.into_iter().filter_map(block_at).collect()
    }

    /// The offsets that span all words which one thread wrote and another touched, out of order.
    fn conflict(&self, replicas: &[&mut Memory]) -> Option<Range<usize>> {
        let mut span: Option<Range<usize>> = None;
        for (&chunk, used) in &self.ledger().chunks {
            if used.threads.is_power_of_two() || used.written.is_empty() {
                continue;
            }
            let threads = (0..replicas.len()).filter(|thread| used.threads >> thread & 1 == 1);
            let touched = threads.filter_map(|thread| replicas[thread].touched());
            for word in super::touched::shared_words(touched, chunk * CHUNK..(chunk + 1) * CHUNK) {
                if !self.expected.ordered.contains(&word.start) {
                    span = Some(span.map_or(word.start, |span| span.start)..word.end);
                }
            }
        }
        span
    }
}
