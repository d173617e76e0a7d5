//! A kernel's accesses to memory: how one is described, where it lands, and why it can fail.
//!
//! The interpreter and the builtins check every access with [`locate`]. Compiled code has the
//! common cases of that check inline, and calls [`locate`] for the others.

use micsim_sim_core::shared_memory::HOST_PAGE;
use micsim_sim_core::{Access, DeviceAddr, DeviceFault, DeviceRange, HostAddr};

use super::code::LOCAL_WINDOW;
use super::sites::Site;
use super::warp::Lane;
use crate::memory::{LOCAL, LocalExtent, Memory};

/// What an access does. An atomic operation is an `AtomicRead` and then an `AtomicWrite`, even if
/// it leaves the value as it was.
///
/// Compiled code relies on the lowest bit being set for a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u8)]
pub(crate) enum AccessKind {
    Read = 0,
    Write = 1,
    AtomicRead = 2,
    AtomicWrite = 3,
}

impl AccessKind {
    #[inline]
    pub(super) fn new(direction: Access, is_atomic: bool) -> Self {
        match (direction, is_atomic) {
            (Access::Read, false) => Self::Read,
            (Access::Write, false) => Self::Write,
            (Access::Read, true) => Self::AtomicRead,
            (Access::Write, true) => Self::AtomicWrite,
        }
    }

    #[inline]
    pub(crate) fn writes(self) -> bool {
        self as u8 & 1 == 1
    }

    #[inline]
    pub(crate) fn direction(self) -> Access {
        if self.writes() {
            Access::Write
        } else {
            Access::Read
        }
    }
}

/// `count` accesses of `size` bytes by one instruction, `stride` bytes apart, the first at `addr`.
///
/// `count` is above 1 only where many trips of a loop, or many lanes, have been checked at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct MemoryAccess {
    pub(crate) addr: u64,
    /// The stride may be zero or negative.
    pub(crate) stride: i64,
    /// The user's instruction. For library code, the call that led there.
    pub(crate) site: Site,
    pub(crate) count: u16,
    pub(crate) size: u8,
    pub(crate) kind: AccessKind,
    /// The lane's number in its warp. Where one lane stands for a whole OpenMP thread, that is 0.
    pub(crate) lane: u8,
    /// Whether each access is made by the lane after that of the last. Otherwise `lane` makes them all.
    pub(crate) is_across_lanes: bool,
    /// Whether these are *silent* stores, which write the value that memory holds already. False
    /// unless the probe [asks](super::probe::Subscription::silent_stores).
    pub(crate) is_silent: bool,
}

impl MemoryAccess {
    #[inline]
    pub(super) fn single(addr: u64, size: u8, kind: AccessKind, site: Site) -> Self {
        Self {
            addr,
            stride: 0,
            site,
            count: 1,
            size,
            kind,
            lane: 0,
            is_across_lanes: false,
            is_silent: false,
        }
    }

    /// The address of the access number `index`, from 0.
    #[inline]
    pub(super) fn address_of(&self, index: usize) -> u64 {
        self.addr
            .wrapping_add_signed(self.stride.wrapping_mul(index as i64))
    }

    /// The access number `index` alone.
    #[inline]
    pub(super) fn part(&self, index: usize) -> Self {
        Self {
            addr: self.address_of(index),
            stride: 0,
            count: 1,
            lane: self.lane + index as u8 * u8::from(self.is_across_lanes),
            is_across_lanes: false,
            ..*self
        }
    }

    /// Each of the accesses alone.
    #[inline]
    pub(super) fn parts(&self) -> impl Iterator<Item = Self> {
        (0..usize::from(self.count)).map(|index| self.part(index))
    }

    pub(super) fn starts_in(&self, range: DeviceRange) -> bool {
        self.addr.wrapping_sub(range.start.word()) < range.len
    }
}

/// The accesses that the probe has subscribed to, and has not yet been given.
#[derive(Default)]
pub(super) struct AccessBuffer {
    /// The addresses at which accesses are observed, if any are.
    pub(super) observed: Option<DeviceRange>,
    /// Whether the probe asks which stores are silent.
    pub(super) marks_silent_stores: bool,
    /// Whether the probe asks for each access alone.
    pub(super) wants_single_accesses: bool,
    pub(super) pending: Vec<MemoryAccess>,
}

impl AccessBuffer {
    /// Keeps `access` for the probe, if its address is observed.
    #[inline]
    pub(super) fn record(&mut self, access: MemoryAccess) {
        if self.observed.is_some_and(|range| access.starts_in(range)) {
            self.pending.push(access);
        }
    }
}

/// Whether `addr` leads each lane to its own local memory.
#[inline]
pub(super) fn is_local(addr: u64) -> bool {
    addr.wrapping_sub(LOCAL_WINDOW) < LOCAL as u64
}

/// Checks a single access and counts its traffic. Returns its offset in the region of `memory`, or
/// `None` if the address is misaligned or not live.
#[inline]
pub(super) fn locate(memory: &mut Memory, lane: &Lane, access: &MemoryAccess) -> Option<usize> {
    let size = usize::from(access.size);
    let local_offset = access.addr.wrapping_sub(LOCAL_WINDOW) as usize;
    if local_offset < LOCAL {
        let is_aligned = local_offset & (size - 1) == 0;
        if access.kind.writes() {
            let (lowest, highest) = (local_offset as u64, local_offset as u64);
            memory.note_local_stores(LocalExtent { lowest, highest });
        }
        is_aligned.then_some(lane.local + local_offset)
    } else {
        memory.access(access.addr, size, access.kind.direction())
    }
}

/// [`locate`] for an access that it has rejected, but which may overhang its block. The access
/// passes if it is aligned and its first byte is live. The rest then lies in the block's padding.
#[cold]
pub(super) fn locate_overhanging(memory: &mut Memory, access: &MemoryAccess) -> Option<usize> {
    let is_aligned = access.addr.is_multiple_of(access.size.into());
    is_aligned.then(|| memory.access_in_place(access.addr, 1, access.kind.direction()))?
}

/// An access that [`locate`] rejected.
pub(super) struct BadAccess(pub(super) MemoryAccess);

impl BadAccess {
    /// Works out from the address what went wrong.
    pub(super) fn fault(&self, memory: &Memory) -> DeviceFault {
        let Self(bad) = self;
        let addr = DeviceAddr::new(bad.addr);
        let access = bad.kind.direction();
        let len = u64::from(bad.size);
        let is_near_local_memory = bad.addr.abs_diff(LOCAL_WINDOW) < 1 << 40;
        // The stacks come first in a device's memory, so a huge frame lies below all of it.
        let is_below_stacks = memory.stack_span().start.word().wrapping_sub(bad.addr) < 1 << 36;
        let is_near_stack =
            is_near_local_memory || is_below_stacks || bad.starts_in(memory.stack_span());
        if let Some(host_addr) = memory.untranslate(bad.addr)
            && bad.addr % len == 0
        {
            let addr = HostAddr::new(host_addr);
            match host_addr {
                ..HOST_PAGE => DeviceFault::ForeignAccess { access, addr },
                _ => DeviceFault::BadHostAccess(access),
            }
        } else if !is_near_stack && !bad.starts_in(memory.span()) {
            let addr = HostAddr::new(bad.addr);
            DeviceFault::ForeignAccess { access, addr }
        } else if bad.addr % len != 0 {
            DeviceFault::Misaligned { addr, align: len }
        } else if is_near_stack {
            DeviceFault::StackOverflow
        } else {
            let range = DeviceRange::new(addr, len);
            DeviceFault::BadAccess { access, range }
        }
    }
}
