//! The state that compiled code and Rust share, and the Rust functions that compiled code calls.
//!
//! Compiled code holds the address of one [`JitContext`] as a constant, and reaches its fields by
//! their offsets. It calls the `extern "C"` methods here through the [stubs](super::stubs).
#![expect(unsafe_code)]

use std::mem::offset_of;
use std::ptr::{NonNull, null_mut};

use micsim_sim_core::Access;

use super::descriptor::AccessDescriptor;
use super::ranges::{LoopPlan, MAX_LOOP_STORES, split_silent_stores};
use crate::memory::{LocalExtent, Memory};
use crate::ptx::access::{AccessBuffer, MemoryAccess, locate, locate_overhanging};
use crate::ptx::code::FunctionCode;
use crate::ptx::warp::{MAX_DIRECT_EXTENT, Warp};

// The statuses that compiled code returns. At a `ret` it returns the address of its frame instead,
// by which a compiled caller knows that its own call has ended, and not that of another lane.

/// The running lane stands at a stop, which the scheduler must handle.
pub(super) const STOPPED: i64 = 0;
/// The last stop has been handled, and the scheduler picks the next lane.
pub(super) const STOP_HANDLED: i64 = 1;
/// An access failed its check. The context's `arguments` describe the access.
pub(super) const FAULTED: i64 = 2;

/// The most [streams](super::streams) of a counted loop.
pub(super) const MAX_STREAMS: usize = 64;

/// How many observed accesses compiled code logs before Rust moves them to the [`AccessBuffer`].
pub(super) const ACCESS_LOG_CAPACITY: usize = 256;

/// What compiled code takes as constant, though it changes when the memory or the frames grow. All
/// code is then discarded.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Sizes {
    /// See [`Memory::covered`].
    pub(super) covered: u64,
    /// The words from one lane's frames to the next lane's.
    pub(super) share: usize,
    /// The address of [`Memory::host_shifts`], if kernels follow the host's pointers.
    pub(super) host_shifts: Option<i64>,
    /// Whether the memory is a replica.
    pub(super) is_replica: bool,
}

/// What compiled code needs to call a variant directly.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct CallTarget {
    pub(super) code: Option<NonNull<u8>>,
    /// A call with fewer arguments is left to the scheduler. `u64::MAX` leaves it every call.
    pub(super) min_arguments: u64,
}

impl CallTarget {
    pub(super) const ABSENT: Self = Self {
        code: None,
        min_arguments: u64::MAX,
    };

    pub(super) fn new(address: NonNull<u8>, code: &FunctionCode) -> Self {
        let min_arguments = if code.frame_extent <= MAX_DIRECT_EXTENT {
            code.parameters.into()
        } else {
            u64::MAX
        };
        Self {
            code: Some(address),
            min_arguments,
        }
    }
}

/// The pointers are valid while [`Jit::run`](super::Jit::run) lasts, and only then are the methods
/// called.
#[repr(C)]
pub(super) struct JitContext {
    /// [`Memory::own_start`] plus `minus_base`, so that adding a device address gives its host pointer.
    pub(super) region: *mut u8,
    /// The start of the line table.
    pub(super) table: *mut u8,
    /// What turns an address on the device into an offset in the region.
    pub(super) minus_base: u64,
    /// [`Memory::shared_start`] plus `minus_base`.
    pub(super) shared: *mut u8,
    pub(super) stubs: Stubs,
    /// The stores to local memory that the memory has not been told of.
    pub(super) local_stores: LocalExtent,
    /// The line table's epoch. A line whose mark is at least this is live and in the cache.
    pub(super) epoch: u32,
    /// The host's stack pointer below which compiled code makes no direct calls.
    pub(super) stack_limit: usize,
    pub(super) warp: *mut Warp,
    pub(super) frames: *mut u64,
    /// The bytes read and written that missed the cache, and are not yet in the memory's traffic.
    pub(super) missed: [u64; 2],
    pub(super) memory: *mut Memory,
    pub(super) accesses: *mut AccessBuffer,
    /// A stub's arguments. Passing them in registers would constrain the hot code around the call.
    pub(super) arguments: [u64; 2],
    /// A stub's result.
    pub(super) result: u64,
    /// The first address and the stride of each stream of a loop whose ranges are to be checked.
    pub(super) streams: [[u64; 2]; MAX_STREAMS],
    /// The number of entries in `access_log`.
    pub(super) logged: usize,
    /// The address and the [`AccessDescriptor`] of each observed access.
    pub(super) access_log: [[u64; 2]; ACCESS_LOG_CAPACITY],
    /// The ranges of the last loop that was checked in advance. They precede `access_log`.
    loop_ranges: Vec<MemoryAccess>,
    /// The number of entries in `silent_loop_stores`.
    pub(super) loop_stores: usize,
    /// For each store of that loop, trip by trip, whether it was silent, if the probe asks.
    pub(super) silent_loop_stores: [bool; MAX_LOOP_STORES],
}

impl Default for JitContext {
    fn default() -> Self {
        Self {
            region: null_mut(),
            table: null_mut(),
            minus_base: 0,
            stubs: Stubs::default(),
            shared: null_mut(),
            local_stores: LocalExtent::default(),
            epoch: 0,
            stack_limit: 0,
            warp: null_mut(),
            frames: null_mut(),
            missed: [0; 2],
            memory: null_mut(),
            accesses: null_mut(),
            arguments: [0; 2],
            result: 0,
            streams: [[0; 2]; MAX_STREAMS],
            logged: 0,
            access_log: [[0; 2]; ACCESS_LOG_CAPACITY],
            loop_ranges: Vec::new(),
            loop_stores: 0,
            silent_loop_stores: [false; MAX_LOOP_STORES],
        }
    }
}

/// The stubs' addresses. Each takes its arguments from the [`JitContext`], and leaves its result
/// there.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Stubs {
    /// [`JitContext::locate`].
    pub(super) locate: i64,
    /// [`JitContext::check_ranges`].
    pub(super) check_ranges: i64,
    /// Appends an access to the context's log. 0 if no probe observes accesses.
    pub(super) log_access: i64,
}

impl JitContext {
    /// Where the bytes of one direction that have missed the cache are counted.
    pub(super) fn offset_of_missed(access: Access) -> usize {
        offset_of!(Self, missed) + access as usize * size_of::<u64>()
    }

    /// The access whose address and [`AccessDescriptor`] are in `arguments`.
    pub(super) fn access_in_arguments(&self) -> MemoryAccess {
        AccessDescriptor(self.arguments[1]).at(self.arguments[0])
    }

    /// Checks the access in `arguments`. The result is its host pointer, or 0 if it is bad.
    pub(super) extern "C" fn locate(&mut self) {
        // SAFETY: the pointers are valid during a run, and the compiled code that shares them
        // waits for this call.
        let (memory, warp) = unsafe { (&mut *self.memory, &mut *self.warp) };
        let access = self.access_in_arguments();
        let may_overhang = AccessDescriptor(self.arguments[1]).may_overhang();
        let offset = locate(memory, warp.lane(), &access)
            .or_else(|| may_overhang.then(|| locate_overhanging(memory, &access))?);
        self.result = offset.map_or(0, |offset| memory.pointer(offset) as u64);
    }

    /// Moves the logged accesses to the buffer that the scheduler gives to the probe.
    pub(super) extern "C" fn drain_access_log(&mut self) {
        // SAFETY: as in `locate`.
        let accesses = unsafe { &mut *self.accesses };
        if !self.loop_ranges.is_empty() {
            let silent = &self.silent_loop_stores[..std::mem::take(&mut self.loop_stores)];
            split_silent_stores(&self.loop_ranges, silent, accesses);
            self.loop_ranges.clear();
        }
        let access_log = &self.access_log[..std::mem::take(&mut self.logged)];
        accesses.pending.extend(
            access_log
                .iter()
                .map(|&[addr, descriptor]| AccessDescriptor(descriptor).at(addr)),
        );
    }

    /// Runs [`LoopPlan::check_ranges`]. The arguments are the number of trips and the address of the
    /// plan. The result is 1 if the trips need no more checks, and else 0.
    pub(super) extern "C" fn check_ranges(&mut self) {
        // The accesses before the loop must come before its ranges.
        if self.logged > 0 || !self.loop_ranges.is_empty() {
            self.drain_access_log();
        }
        let [trips, plan] = self.arguments;
        // SAFETY: the JIT keeps each plan for as long as the code that names it.
        let plan = unsafe { &*(plan as *const LoopPlan) };
        // SAFETY: as in `locate`.
        let (memory, accesses, warp) = unsafe { (&mut *self.memory, &*self.accesses, &*self.warp) };
        let ranges = accesses.observed.map(|_| &mut self.loop_ranges);
        self.result = plan
            .check_ranges(&self.streams, trips, memory, ranges)
            .into();
        for range in &mut self.loop_ranges {
            range.lane = warp.running() as u8;
        }
    }
}
