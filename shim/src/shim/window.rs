//! Copies between the program's memory and a connection's window.
//!
//! A bad address must give a short count, and not a crash. So the kernel either makes the copy, or first
//! shows the shim or the server that the whole range is accessible. The shim then copies through a mapping, which is faster.

use std::arch::asm;
use std::fs::File;
use std::os::fd::AsRawFd;

use super::{c, kernel, valgrind};
use crate::message::{MemoryRange, WINDOW_BYTES};

/// Where windows are mapped if there is room, one for each descriptor. That is far from the program's own
/// mappings, whose addresses then do not depend on when connections are opened.
const PREFERRED_ADDRESS: u64 = 0x2b00_0000_0000;

pub(super) struct Window {
    pub(super) file: File,
    /// The address of the mapping. There is none under Valgrind, which would run the copy slowly.
    mapping: Option<u64>,
}

impl Window {
    pub(super) fn new(file: File) -> Self {
        let descriptor = file.as_raw_fd() as u64;
        let preferred = PREFERRED_ADDRESS + descriptor * WINDOW_BYTES;
        let map = || kernel::map_shared(descriptor, 0, WINDOW_BYTES as usize, preferred);
        let mapping = (!valgrind::is_running()).then(map).flatten();
        Self {
            file,
            mapping: mapping.map(|address| address as u64),
        }
    }

    /// The address of so many `bytes` from `offset` on, if they are mapped.
    fn address_of(&self, offset: u64, bytes: u64) -> Option<u64> {
        let fits = offset.checked_add(bytes)? <= WINDOW_BYTES;
        self.mapping.filter(|_| fits).map(|start| start + offset)
    }

    /// Copies as much of a range as can be read to `offset` in the window, and says how much that is.
    ///
    /// # Safety
    /// The whole range must be readable if it `is_readable`.
    pub(super) unsafe fn fill(&self, range: MemoryRange, offset: u64, is_readable: bool) -> u64 {
        match self.address_of(offset, range.bytes) {
            _ if range.bytes == 0 => 0,
            Some(to) if is_readable || kernel::populate(range, kernel::POPULATE_READ) => {
                // SAFETY: the range is readable. The window is mapped, and its file cannot shrink.
                unsafe { copy(range.address, to, range.bytes) };
                range.bytes
            }
            _ => c::copy_to_file(&self.file, range, offset),
        }
    }

    /// Fills as much of a range as can be written from its place in the window, and says how much that is.
    ///
    /// # Safety
    /// Overwriting the range must break no invariant of the code that owns that memory. All of it must be writable
    /// if it `is_writable`.
    pub(super) unsafe fn copy_to(&self, range: MemoryRange, is_writable: bool) -> u64 {
        match self.address_of(range.window_offset(), range.bytes) {
            Some(from) if is_writable || kernel::populate(range, kernel::POPULATE_WRITE) => {
                // SAFETY: the window is mapped, the range is writable, and the caller vouches for its contents.
                unsafe { copy(from, range.address, range.bytes) };
                range.bytes
            }
            // SAFETY: the caller vouches for the range's contents.
            _ => unsafe { c::copy_from_file(&self.file, range) },
        }
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some(address) = self.mapping {
            // SAFETY: `new` made this mapping, and only the methods above use it.
            unsafe { kernel::unmap(address as usize, WINDOW_BYTES as usize) };
        }
    }
}

/// Copies bytes without `memcpy`, which AddressSanitizer replaces with a function that checks them.
///
/// # Safety
/// The bytes at `from` must be readable, and those at `to` free to be overwritten.
unsafe fn copy(from: u64, to: u64, bytes: u64) {
    // SAFETY: the instruction touches only the two ranges, for which the caller vouches.
    unsafe {
        asm!(
            "rep movsb",
            inout("rsi") from => _, inout("rdi") to => _, inout("rcx") bytes => _,
            options(nostack, preserves_flags),
        );
    }
}
