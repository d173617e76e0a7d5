//! An anonymous mapping that takes real memory only where it is touched, and that can grow.
//!
//! A simulated device may have far more memory than the computer that runs it, and a batch system
//! may limit even the address space of a process. So a [`Region`] starts small, reserves no swap
//! space, lets the operating system supply pages on first use, and can give pages back.

use std::ops::{Deref, DerefMut, Range};

use memmap2::{Advice, MmapMut, MmapOptions, RemapOptions, UncheckedAdvice};
use micsim_sim_core::{Bytes, DeviceFault};

/// The granularity of [`Region::release`]: a multiple of the page size of every system.
const PAGE: usize = 64 << 10;

/// A slice of bytes that are zero until they are written.
pub(crate) struct Region(MmapMut);

fn refused(bytes: usize) -> DeviceFault {
    DeviceFault::HostOutOfMemory(Bytes(bytes as u64))
}

impl Region {
    /// A region of `len` bytes, which is not 0.
    pub(crate) fn new(len: usize) -> Result<Self, DeviceFault> {
        let mapping = MmapOptions::new().len(len).no_reserve_swap().map_anon();
        let mut region = Self(mapping.map_err(|_| refused(len))?);
        region.expect_sparse_use(0..len);
        // Advice on a part splits the mapping, and `grow` must join the parts again. Linux joins
        // only parts that share their bookkeeping of pages, which the first write sets up.
        region[0] = 0;
        std::hint::black_box(&mut region);
        Ok(region)
    }

    /// Makes the region at least `len` bytes long. It may move, and it then expects sparse use.
    #[expect(unsafe_code)]
    pub(crate) fn grow(&mut self, len: usize) -> Result<(), DeviceFault> {
        if len <= self.len() {
            return Ok(());
        }
        let more = len - self.len();
        self.expect_sparse_use(0..self.len());
        // SAFETY: the mapping is anonymous, so all of the new length can be accessed, and
        // `&mut self` shows that nothing borrows the old addresses.
        unsafe { self.0.remap(len, RemapOptions::new().may_move(true)) }.map_err(|_| refused(more))
    }

    /// Asks for large pages, which make dense use faster and sparse use wasteful.
    pub(super) fn expect_dense_use(&self, range: Range<usize>) {
        self.advise(Advice::HugePage, range);
    }

    pub(super) fn expect_sparse_use(&self, range: Range<usize>) {
        self.advise(Advice::NoHugePage, range);
    }

    fn advise(&self, advice: Advice, range: Range<usize>) {
        let range = range.start..range.end.min(self.len());
        if !range.is_empty() {
            // A system without large pages refuses, and that changes no result.
            let _ = self.0.advise_range(advice, range.start, range.len());
        }
    }

    /// Zeroes `range`, and takes no memory for the whole pages in it.
    pub(super) fn zero(&mut self, range: Range<usize>) {
        let pages_start = range.start.next_multiple_of(PAGE).min(range.end);
        let pages_end = (range.end / PAGE * PAGE).max(pages_start);
        self[range.start..pages_start].fill(0);
        self[pages_end..range.end].fill(0);
        self.release(range);
    }

    /// Gives the whole pages in `range` back to the system. They read as zero afterwards.
    #[expect(unsafe_code)]
    pub(super) fn release(&mut self, range: Range<usize>) {
        let pages = range.start.next_multiple_of(PAGE)..range.end.min(self.len()) / PAGE * PAGE;
        if !pages.is_empty() {
            // SAFETY: the pages lie in this private mapping, and `&mut self` shows that nothing
            // borrows them. A refusal only leaves them resident.
            let _ = unsafe {
                self.0
                    .unchecked_advise_range(UncheckedAdvice::DontNeed, pages.start, pages.len())
            };
        }
    }
}

impl Deref for Region {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Region {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
