//! Reads and writes at offsets that the [line table](super::lines) has passed, or in local memory.
#![expect(unsafe_code)]

use super::Memory;

impl Memory {
    /// Bytes that are not the host's data, or any bytes of a memory that is no replica.
    #[inline]
    pub(crate) fn own_bytes(&mut self, offset: usize, len: usize) -> &mut [u8] {
        &mut self.region[self.origin.wrapping_add(offset)..][..len]
    }

    /// Where the offset 0 of [`own_bytes`](Self::own_bytes) lies in the host's memory.
    #[inline]
    #[cfg(feature = "jit")]
    pub(crate) fn own_start(&mut self) -> *mut u8 {
        self.region.as_mut_ptr().wrapping_add(self.origin)
    }

    /// Where an offset lies in the host's memory, with eight bytes mapped. That holds for any offset
    /// that has been checked, since a gap follows every block.
    #[inline]
    pub(crate) fn pointer(&mut self, offset: usize) -> *mut u8 {
        let shared = self
            .replica
            .as_ref()
            .and_then(|replica| replica.shared_pointer(offset));
        shared.unwrap_or_else(|| self.own_bytes(offset, 8).as_mut_ptr())
    }

    /// The eight bytes at an offset that has been checked.
    #[inline]
    pub(crate) fn read(&mut self, offset: usize) -> u64 {
        // SAFETY: eight bytes are mapped at the pointer. See `Wave` for other threads' accesses.
        u64::from_le(unsafe { self.pointer(offset).cast::<u64>().read_unaligned() })
    }

    /// Writes the low `size` bytes of `word` at an offset that has been checked.
    #[inline]
    pub(crate) fn write(&mut self, offset: usize, size: usize, word: u64) {
        let pointer = self.pointer(offset);
        // SAFETY: as in `read`.
        unsafe {
            match size {
                8 => pointer.cast::<u64>().write_unaligned(word.to_le()),
                4 => pointer.cast::<u32>().write_unaligned((word as u32).to_le()),
                2 => pointer.cast::<u16>().write_unaligned((word as u16).to_le()),
                _ => pointer.write(word as u8),
            }
        }
    }
}
