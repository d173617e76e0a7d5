//! Which words of the host's data one thread of a [wave](super::wave) has read, and which written.

use std::ops::Range;

use micsim_sim_core::{Access, DeviceFault};

use super::region::Region;

/// The bytes that one bit stands for. Threads that share such a word conflict, even in different bytes.
pub(crate) const WORD: usize = 4;

const BITS: usize = u64::BITS as usize;

/// For reads and for writes, a bit for each word of the memory. Compiled code sets bits too,
/// except where it finds those of all neighbouring words set.
pub(super) struct Touched([Region; 2]);

impl Touched {
    /// The bits for a memory of `len` bytes.
    pub(super) fn new(len: usize) -> Result<Self, DeviceFault> {
        let bytes = len / WORD / 8;
        Ok(Self([Region::new(bytes)?, Region::new(bytes)?]))
    }

    pub(super) fn starts(&mut self) -> [*mut u8; 2] {
        self.0.each_mut().map(|bits| bits.as_mut_ptr())
    }

    /// Sets the bits for a range of offsets, which is not empty.
    #[inline]
    pub(super) fn insert(&mut self, offsets: Range<usize>, access: Access) {
        let bits: &mut [u64] = bytemuck::cast_slice_mut(&mut self.0[access as usize]);
        let [first, last] = [offsets.start, offsets.end - 1].map(|offset| offset / WORD);
        let [from_first, to_last] = [
            u64::MAX << (first % BITS),
            u64::MAX >> (BITS - 1 - last % BITS),
        ];
        match &mut bits[first / BITS..=last / BITS] {
            [only] => *only |= from_first & to_last,
            [head, between @ .., tail] => {
                *head |= from_first;
                between.fill(u64::MAX);
                *tail |= to_last;
            }
            [] => {}
        }
    }

    /// Clears the bits for a range of offsets that starts and ends on a multiple of 256.
    pub(super) fn remove(&mut self, offsets: Range<usize>, access: Access) {
        self.0[access as usize][offsets.start / WORD / 8..offsets.end / WORD / 8].fill(0);
    }

    /// Clears both bits of each word in a short range of offsets.
    pub(super) fn remove_words(&mut self, offsets: Range<usize>) {
        for word in offsets.start / WORD..offsets.end.div_ceil(WORD) {
            for byte in self.0.iter_mut().filter_map(|bits| bits.get_mut(word / 8)) {
                *byte &= !(1 << (word % 8));
            }
        }
    }

    /// Gives the memory of all bits back to the system. They must be clear.
    pub(super) fn release(&mut self) {
        self.0
            .iter_mut()
            .for_each(|bits| bits.release(0..usize::MAX));
    }
}

/// The words among `offsets` that one of `threads` has written and another has touched, in order.
/// The range starts and ends on a multiple of 256.
pub(super) fn shared_words<'a>(
    threads: impl Iterator<Item = &'a Touched>,
    offsets: Range<usize>,
) -> impl Iterator<Item = Range<usize>> {
    let indices = offsets.start / WORD / BITS..offsets.end / WORD / BITS;
    // For each 64 words: those that the threads so far have touched, written, and shared.
    let mut so_far = vec![[0; 3]; indices.len()];
    for Touched(bits) in threads {
        let [reads, writes] = bits
            .each_ref()
            .map(|bits| &bytemuck::cast_slice::<u8, u64>(bits)[indices.clone()]);
        for (([touched, written, shared], read), write) in so_far.iter_mut().zip(reads).zip(writes)
        {
            *shared |= write & *touched | read & *written;
            *touched |= read | write;
            *written |= write;
        }
    }
    let with_shared = indices.zip(so_far).filter(|(_, [.., shared])| *shared != 0);
    with_shared.flat_map(|(index, [.., shared])| {
        let words = (0..BITS).filter(move |bit| shared >> bit & 1 == 1);
        words
            .map(move |bit| (index * BITS + bit) * WORD)
            .map(|start| start..start + WORD)
    })
}
