//! What the threads share that run batches of a launch's teams at the same time.
//!
//! A *wave* is some consecutive [stints](super::stint). Its threads work on the host's data, each
//! through a [replica](super::replica) of the memory. If the stints prove to have run as if in order, the
//! wave is kept. Otherwise it is undone, from the copies that were made before each first write.
//!
//! Teams do share the variable of a reduction. So a wave has one *ordered* range of offsets, which a
//! stint accesses only once all earlier stints have finished.
#![expect(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering};
use std::sync::{Arc, Mutex, Once, PoisonError};

use rangemap::RangeSet;

use super::Memory;
use super::lines::CHUNK;
use super::stint::{self, Conflict};

/// The most threads in a wave.
pub(crate) const MAX_THREADS: usize = 64;

/// A wave is abandoned if it needs to copy more than this many bytes, and than half of what the host has allocated.
const LEAST_ROOM_FOR_COPIES: usize = 64 << 20;

/// What a wave is expected to do, in offsets of the memory. A wrong guess only has the wave undone.
#[derive(Clone, Default)]
pub(crate) struct Expectation {
    /// The bytes that stints pass on to each other. They start and end on a multiple of 8.
    pub(crate) ordered: Range<usize>,
    /// The lines that all stints buffer, among them those of `ordered`.
    pub(crate) buffered: RangeSet<usize>,
    /// Where stints write.
    pub(crate) written: RangeSet<usize>,
}

pub(crate) struct Wave {
    memory: Mutex<NonNull<Memory>>,
    /// The first byte of the device's memory, and how many are mapped.
    pub(super) bytes: NonNull<[u8]>,
    pub(super) expected: Expectation,
    /// For each chunk, what is complete once the chunk has been copied for its first write.
    pub(super) copied: Box<[Once]>,
    /// Whether each stint has finished.
    finished: Box<[AtomicBool]>,
    is_abandoned: AtomicBool,
    pub(super) room_for_copies: AtomicIsize,
}

// SAFETY: the memory is reached only under its lock. Threads access `bytes` without one. If two of them
// race there, that is found before any result is used, and the wave is undone. Rust leaves such a race
// undefined. It is assumed here to do what the machine's loads and stores do, as in compiled code.
unsafe impl Send for Wave {}
// SAFETY: as for `Send`.
unsafe impl Sync for Wave {}

/// Why a wave has been undone.
pub(crate) enum WaveFailure {
    Conflict(Conflict),
    /// A thread has given up.
    Abandoned,
}

impl Wave {
    /// Runs a wave of so many `stints` on `memory`. `run` gets the `replicas`, each of which a thread
    /// may use until `run` returns. The wave is kept only if `run` returns true.
    pub(crate) fn run(
        memory: &mut Memory,
        replicas: &mut [&mut Memory],
        stints: usize,
        expected: Expectation,
        run: impl FnOnce(&Self, &mut [&mut Memory]) -> bool,
    ) -> Result<(), WaveFailure> {
        let wave = Arc::new(Self {
            bytes: NonNull::from(&mut memory.region[..]),
            expected,
            copied: (0..memory.region.len().div_ceil(CHUNK))
                .map(|_| Once::new())
                .collect(),
            finished: (0..stints).map(|_| AtomicBool::new(false)).collect(),
            is_abandoned: AtomicBool::new(false),
            room_for_copies: AtomicIsize::new(LEAST_ROOM_FOR_COPIES.max(memory.used / 2) as isize),
            memory: Mutex::new(NonNull::from(&mut *memory)),
        });
        for (thread, replica) in replicas.iter_mut().enumerate() {
            replica.join_wave(wave.clone(), thread);
        }
        let is_accepted = run(&wave, replicas) && !wave.is_abandoned();
        let mut stints = Vec::from_iter(replicas.iter_mut().flat_map(|it| it.take_stints()));
        stints.sort_by_key(|stint| stint.number);
        let is_written = |chunk: usize| wave.copied[chunk].is_completed();
        let end = match is_accepted {
            true => stint::commit(&stints, &mut memory.region, is_written)
                .map_err(WaveFailure::Conflict),
            false => Err(WaveFailure::Abandoned),
        };
        if end.is_ok() {
            stint::add_to_working_set(&stints, &mut memory.lines.working_set);
        }
        for replica in replicas {
            replica.leave_wave(end.is_err().then_some(&mut memory.region[..]));
        }
        end
    }

    /// Lends the device's memory to one thread at a time, which may keep no reference to the host's data.
    pub(super) fn with_memory<T>(&self, using: impl FnOnce(&mut Memory) -> T) -> T {
        let mut memory = self.memory.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the wave has the memory's only borrow, which `Wave::run` holds until the threads
        // have ended, and the lock is held.
        using(unsafe { memory.as_mut() })
    }

    /// Gives the uninitialized bytes among `offsets` their pattern.
    pub(super) fn fill_uninitialized(&self, offsets: Range<usize>) {
        self.with_memory(|memory| {
            memory
                .uninitialized
                .fill_with(offsets, |uninitialized, part| {
                    assert!(part.end <= self.bytes.len());
                    // SAFETY: the bytes are mapped. Any other thread waits for the lock before it first
                    // accesses their chunk, and the slice has none of the bytes that others may be using.
                    let bytes = unsafe {
                        let start = self.bytes.cast::<u8>().add(part.start);
                        NonNull::slice_from_raw_parts(start, part.len()).as_mut()
                    };
                    uninitialized.write_pattern(part.start, bytes);
                });
        });
    }

    /// Copies the mapped bytes at `start`, of which other threads may be writing some.
    pub(super) fn read(&self, start: usize, into: &mut [u8]) {
        assert!(start + into.len() <= self.bytes.len());
        // SAFETY: the range is mapped, and `into` lies outside the device's memory. A byte that races with
        // a write may get any value, which is checked before a result depends on it.
        unsafe {
            (self.bytes.cast::<u8>().add(start).as_ptr())
                .copy_to_nonoverlapping(into.as_mut_ptr(), into.len())
        }
    }

    /// Has all threads give up as soon as they can.
    pub(crate) fn abandon(&self) {
        self.is_abandoned.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Ordering::Relaxed)
    }

    pub(super) fn finish_stint(&self, stint: usize) {
        self.finished[stint].store(true, Ordering::Release);
    }

    /// Waits until all stints before this one have finished, or the wave is abandoned.
    pub(super) fn await_stints_before(&self, stint: usize) {
        for finished in &self.finished[..stint] {
            while !finished.load(Ordering::Acquire) && !self.is_abandoned() {
                std::thread::yield_now();
            }
        }
    }
}
