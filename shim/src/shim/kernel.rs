//! System calls that the shim makes without the C library.
//!
//! The Valgrind tool hands the C library's blocking calls to the shim, and the shim hides that
//! library's clocks. Neither happens to a call from here. Nor does one change `errno`.

use std::arch::asm;

use super::c::PAGE_BYTES;
use crate::message::MemoryRange;

pub(super) const POLLIN: u16 = 1;
pub(super) const POLLOUT: u16 = 4;
pub(super) const POPULATE_READ: u64 = 22;
pub(super) const POPULATE_WRITE: u64 = 23;

const POLL: u64 = 7;
const LSEEK: u64 = 8;
const MMAP: u64 = 9;
const MUNMAP: u64 = 11;
const SCHED_YIELD: u64 = 24;
const MADVISE: u64 = 28;
const CLOCK_GETTIME: u64 = 228;
const TGKILL: u64 = 234;

/// Makes a system call, and returns its result or its negated error number.
///
/// # Safety
/// The call must be sound with these arguments, and must not switch stacks.
pub(super) unsafe fn system_call(number: u64, arguments: [u64; 6]) -> u64 {
    let result;
    // SAFETY: these are the registers that Linux reads and changes; the caller vouches for the rest.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

fn address_of<T>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).expose_provenance() as u64
}

pub(super) fn yield_processor() {
    // SAFETY: the call takes no argument.
    unsafe { system_call(SCHED_YIELD, [0; 6]) };
}

/// What one of the operating system's clocks really shows.
pub(super) fn real_nanoseconds(clock: i32) -> u64 {
    let mut time = [0_u64; 2];
    // SAFETY: the call writes one `timespec`, which is two words.
    unsafe {
        system_call(
            CLOCK_GETTIME,
            [clock as u64, address_of(&mut time), 0, 0, 0, 0],
        )
    };
    time[0] * 1_000_000_000 + time[1]
}

/// Whether this process has a thread with the operating system's `id`.
pub(super) fn thread_exists(id: u64) -> bool {
    // SAFETY: the signal 0 is never delivered.
    unsafe { system_call(TGKILL, [std::process::id().into(), id, 0, 0, 0, 0]) == 0 }
}

/// Whether the transfer that `events` names would not block on `file`.
pub(super) fn is_ready(file: u64, events: u16) -> bool {
    let mut entry = [file as u32, events.into()];
    // SAFETY: the call reads and writes one `pollfd`, which is these eight bytes.
    unsafe { system_call(POLL, [address_of(&mut entry), 1, 0, 0, 0, 0]) == 1 }
}

/// Whether `file` is one with a position, and so no pipe or socket.
pub(super) fn is_seekable(file: u64) -> bool {
    const FROM_PRESENT_POSITION: u64 = 1;
    // SAFETY: moving by 0 bytes changes nothing.
    unsafe { system_call(LSEEK, [file, 0, FROM_PRESENT_POSITION, 0, 0, 0]) as i64 >= 0 }
}

/// Maps `bytes` of `file` from `offset` on for reading and writing, at the `preferred` address if
/// that is free. Returns the address.
pub(super) fn map_shared(file: u64, offset: u64, bytes: usize, preferred: u64) -> Option<usize> {
    const READ_AND_WRITE: u64 = 3;
    const SHARED: u64 = 1;
    let arguments = [
        preferred,
        bytes as u64,
        READ_AND_WRITE,
        SHARED,
        file,
        offset,
    ];
    // SAFETY: without `MAP_FIXED` the call replaces no mapping.
    usize::try_from(unsafe { system_call(MMAP, arguments) } as i64).ok()
}

/// Removes a mapping.
///
/// # Safety
/// Nothing may use the memory afterwards.
pub(super) unsafe fn unmap(address: usize, bytes: usize) {
    // SAFETY: the caller vouches for the range.
    unsafe { system_call(MUNMAP, [address as u64, bytes as u64, 0, 0, 0, 0]) };
}

/// Has the pages of a range faulted in as by a read or a write, which `advice` chooses. Returns whether
/// all of them allow that access. The answer is always false before Linux 5.14.
pub(super) fn populate(range: MemoryRange, advice: u64) -> bool {
    let before = range.address % PAGE_BYTES as u64;
    let (start, bytes) = (range.address - before, range.bytes.saturating_add(before));
    // SAFETY: neither advice changes what the pages hold.
    unsafe { system_call(MADVISE, [start, bytes, advice, 0, 0, 0]) == 0 }
}

/// Whether the word at `address` can be read, which the kernel is asked without a fault.
pub(super) fn is_readable(address: usize) -> bool {
    const EFAULT: i64 = -14;
    let word = address as u64 & !3;
    let operation = u64::from(futex::CMP_REQUEUE | futex::PRIVATE);
    // SAFETY: the call compares the word with 0, with a check of its address, and then wakes and
    // moves no waiters. Unlike a call with an invalid argument, it draws no remark from Valgrind.
    unsafe { system_call(futex::SYSTEM_CALL, [word, operation, 0, 0, word, 0]) as i64 != EFAULT }
}

/// Linux's `futex`, with which a thread sleeps until another wakes it by the address of a word.
pub(super) mod futex {
    use std::sync::atomic::AtomicU32;

    use super::system_call;

    pub(in crate::shim) const SYSTEM_CALL: u64 = 202;
    pub(in crate::shim) const WAIT: u32 = 0;
    pub(in crate::shim) const WAKE: u32 = 1;
    pub(in crate::shim) const REQUEUE: u32 = 3;
    pub(in crate::shim) const CMP_REQUEUE: u32 = 4;
    pub(in crate::shim) const WAKE_OP: u32 = 5;
    pub(in crate::shim) const WAIT_BITSET: u32 = 9;
    pub(in crate::shim) const WAKE_BITSET: u32 = 10;
    /// The flag of a futex that no other process uses.
    pub(in crate::shim) const PRIVATE: u32 = 128;
    pub(in crate::shim) const COMMAND_MASK: u32 = PRIVATE - 1;

    /// Why a wait has ended without a wake-up: a negated error number.
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(in crate::shim) struct Error(i64);

    impl Error {
        /// `EAGAIN`.
        pub(in crate::shim) const VALUE_DIFFERS: Self = Self(-11);

        pub(in crate::shim) fn as_result(self) -> u64 {
            self.0 as u64
        }
    }

    /// The arguments of a wait that say when it ends.
    #[derive(Clone, Copy)]
    pub(in crate::shim) struct Timeout {
        /// Chooses the clock, and whether the time is absolute.
        pub(in crate::shim) operation: u32,
        /// The address of a `timespec`, or 0.
        pub(in crate::shim) time: u64,
    }

    impl Timeout {
        pub(in crate::shim) const NEVER: Self = Self {
            operation: WAIT,
            time: 0,
        };
    }

    /// Sleeps if `word` holds `expected`.
    pub(in crate::shim) fn wait(
        word: &AtomicU32,
        expected: u32,
        timeout: Timeout,
    ) -> Result<(), Error> {
        match call(word, timeout.operation, expected, timeout.time) {
            0 => Ok(()),
            error => Err(Error(error)),
        }
    }

    /// Wakes one thread that sleeps on `word`.
    pub(in crate::shim) fn wake(word: &AtomicU32) {
        call(word, WAKE, 1, 0);
    }

    fn call(word: &AtomicU32, operation: u32, value: u32, time: u64) -> i64 {
        const ANY_BITS: u64 = u32::MAX as u64;
        let word = word.as_ptr().expose_provenance() as u64;
        let operation = u64::from(operation | PRIVATE);
        let arguments = [word, operation, value.into(), time, 0, ANY_BITS];
        // SAFETY: waiting and waking only read memory, and the kernel checks the addresses.
        unsafe { system_call(SYSTEM_CALL, arguments) as i64 }
    }
}
