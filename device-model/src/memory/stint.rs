//! What a *stint* has accessed, and whether the stints of a [wave](super::wave) have run as if in order.
//!
//! A stint is some consecutive batches that one thread runs. It works on most lines of the host's data
//! *in place*, and the line table shows afterwards which those were, at no cost to compiled code.
//!
//! That cannot tell true sharing from two teams whose elements meet inside a line. So the later of
//! them *buffers* that line: it works on a copy, and notes each byte that it reads or writes. Once the wave
//! has ended, what the stint read is compared with the memory, and what it wrote is put there.

use std::collections::BTreeMap;
use std::ops::Range;

use micsim_sim_core::Access;
use rangemap::RangeSet;

use super::lines::{CHUNK, COLD, ENTRY, LINE};
use super::working_set::WorkingSet;

/// For each line of a chunk, a bit that says whether it was read, and then one for written.
type ChunkBits = [u64; CHUNK / LINE * ENTRY / 64];

/// The bits of a [`ChunkBits`] word that stand for reads.
const READS: u64 = 0x5555_5555_5555_5555;

/// A line of which a stint has its own copy.
#[derive(Clone)]
pub(super) struct BufferedLine {
    /// The line's offset in the memory.
    pub(super) start: usize,
    /// What the stint found there, and what it has made of that.
    pub(super) found: [u8; LINE],
    pub(super) left: [u8; LINE],
    /// A bit for each byte that was read before any write, and for each that was written.
    pub(super) read: u64,
    pub(super) written: u64,
}

#[derive(Default)]
pub(crate) struct Stint {
    /// The stint's number in its wave, and its thread's.
    pub(super) number: usize,
    pub(super) thread: usize,
    /// The lines that were accessed in place, by the numbers of their chunks.
    pub(super) in_place: Vec<(usize, ChunkBits)>,
    /// The same for the last lines of blocks that fill them only in part.
    pub(super) tails: Vec<(Range<usize>, Access)>,
    pub(super) buffered: Vec<BufferedLine>,
    /// The parts of buffered lines that have counted as traffic.
    pub(super) buffered_traffic: Vec<(Range<usize>, Access)>,
}

/// Why a wave has not left the memory as one thread would have.
pub(crate) enum Conflict {
    /// A stint has accessed these lines in place, and another has written them.
    InPlace(RangeSet<usize>),
    /// A stint has read bytes in this range before an earlier one had written them.
    Stale(Range<usize>),
}

/// The bits for a chunk's `marks` in a line table that was clear when the stint began.
pub(super) fn accessed_lines(marks: &[u8]) -> ChunkBits {
    let mut bits = ChunkBits::default();
    let cold = wide::u8x16::splat(COLD);
    for (index, &marks) in marks.as_chunks::<16>().0.iter().enumerate() {
        let unused = wide::u8x16::from(marks)
            .max(cold)
            .simd_eq(cold)
            .to_bitmask();
        bits[index / 4] |= u64::from(!unused as u16) << (index % 4 * 16);
    }
    bits
}

/// The chunk of a line, and the bits for one access to it.
fn bits_of_line(start: usize, access: Access) -> (usize, ChunkBits) {
    let (mut bits, bit) = (
        ChunkBits::default(),
        start % CHUNK / LINE * ENTRY + access as usize,
    );
    bits[bit / 64] = 1 << (bit % 64);
    (start / CHUNK, bits)
}

/// The lines of a chunk whose bits for reads are set in `bits`, as ranges of offsets.
fn lines_of(chunk: usize, bits: ChunkBits) -> impl Iterator<Item = Range<usize>> {
    bits.into_iter().enumerate().flat_map(move |(index, word)| {
        let (start, mut rest) = (chunk * CHUNK + index * 32 * LINE, (word & READS) * 3);
        std::iter::from_fn(move || {
            let first = (rest != 0).then_some(rest.trailing_zeros())?;
            let end = first + (rest >> first).trailing_ones();
            rest &= u64::MAX.unbounded_shl(end);
            Some(start + first as usize / ENTRY * LINE..start + end as usize / ENTRY * LINE)
        })
    })
}

/// The lines that one of two sets of accesses writes and the other touches, in the bits for reads.
fn clashes(a: &ChunkBits, b: &ChunkBits) -> ChunkBits {
    std::array::from_fn(|index| {
        let (a, b) = (a[index], b[index]);
        (a >> 1 & (b | b >> 1) | b >> 1 & a) & READS
    })
}

impl Stint {
    fn all_in_place(&self) -> impl Iterator<Item = (usize, ChunkBits)> {
        let tails = (self.tails.iter()).map(|(bytes, access)| bits_of_line(bytes.start, *access));
        self.in_place.iter().copied().chain(tails)
    }

    fn all_buffered(&self) -> impl Iterator<Item = (usize, ChunkBits)> {
        let access = |line: &BufferedLine| {
            if line.written == 0 {
                Access::Read
            } else {
                Access::Write
            }
        };
        (self.buffered.iter()).map(move |line| bits_of_line(line.start, access(line)))
    }
}

/// Checks `stints`, which are in their order. If they agree with that order, this puts their buffered
/// writes into the `memory`. Only chunks for which `is_written` holds can have a conflict.
pub(super) fn commit(
    stints: &[Stint],
    memory: &mut [u8],
    is_written: impl Fn(usize) -> bool,
) -> Result<(), Conflict> {
    let lines = lines_in_conflict(stints, is_written);
    if !lines.is_empty() {
        return Err(Conflict::InPlace(lines));
    }
    let mut changed = BTreeMap::<usize, [u8; LINE]>::new();
    for line in stints.iter().flat_map(|stint| &stint.buffered) {
        let in_memory = || std::array::from_fn(|index| memory[line.start + index]);
        let now = changed.entry(line.start).or_insert_with(in_memory);
        let is_stale =
            |index: &usize| line.read >> index & 1 == 1 && now[*index] != line.found[*index];
        if (0..LINE).any(|index| is_stale(&index)) {
            let [first, last] = [(0..LINE).find(is_stale), (0..LINE).rfind(is_stale)];
            let [first, last] = [first, last].map(|end| line.start + end.unwrap_or(0));
            return Err(Conflict::Stale(first..last + 1));
        }
        for index in (0..LINE).filter(|index| line.written >> index & 1 == 1) {
            now[index] = line.left[index];
        }
    }
    for (start, bytes) in changed {
        memory[start..start + LINE].copy_from_slice(&bytes);
    }
    Ok(())
}

/// The lines whose accesses in place may have come out of order with another stint's accesses.
fn lines_in_conflict(stints: &[Stint], is_written: impl Fn(usize) -> bool) -> RangeSet<usize> {
    // Each stint's accesses to each chunk, with its thread if it made them in place. The sort keeps their order.
    let mut accesses = Vec::new();
    for stint in stints {
        let in_place = stint.all_in_place().map(|bits| (Some(stint.thread), bits));
        let all = in_place.chain(stint.all_buffered().map(|bits| (None, bits)));
        accesses.extend(all.filter(|(_, (chunk, _))| is_written(*chunk)));
    }
    accesses.sort_by_key(|&(_, (chunk, _))| chunk);
    let mut lines = RangeSet::new();
    for of_chunk in accesses
        .chunk_by(|a, b| a.1.0 == b.1.0)
        .filter(|all| all.len() > 1)
    {
        // What each thread's earlier stints did in place, and under `None` in buffers.
        let mut earlier = BTreeMap::<Option<usize>, ChunkBits>::new();
        for &(owner, (chunk, bits)) in of_chunk {
            for (_, others) in
                (earlier.iter()).filter(|(other, _)| owner.is_some() && **other != owner)
            {
                lines.extend(lines_of(chunk, clashes(&bits, others)));
            }
            add_bits(earlier.entry(owner).or_default(), &bits);
        }
    }
    lines
}

fn add_bits(all: &mut ChunkBits, new: &ChunkBits) {
    all.iter_mut().zip(new).for_each(|(all, new)| *all |= new);
}

/// Adds all that `stints` have accessed to a working set.
pub(super) fn add_to_working_set(stints: &[Stint], working_set: &mut WorkingSet) {
    if working_set.limit().is_none() {
        return;
    }
    for stint in stints {
        for (bytes, access) in stint.tails.iter().chain(&stint.buffered_traffic) {
            working_set.insert(bytes.clone(), *access as usize);
        }
    }
    let mut of_all = Vec::from_iter(stints.iter().flat_map(|stint| &stint.in_place));
    of_all.sort_by_key(|&(chunk, _)| chunk);
    for direction in 0..ENTRY {
        let of_chunk = |accesses: &[&(usize, ChunkBits)]| {
            let mut all = ChunkBits::default();
            accesses
                .iter()
                .for_each(|(_, bits)| add_bits(&mut all, bits));
            lines_of(accesses[0].0, all.map(|word| word >> direction))
        };
        let mut runs = of_all
            .chunk_by(|a, b| a.0 == b.0)
            .flat_map(of_chunk)
            .peekable();
        let limit = working_set.limit().unwrap_or(0) as usize;
        while let Some(mut run) = runs.next().filter(|_| working_set.limit().is_some()) {
            while let Some(next) = runs.next_if(|next| next.start == run.end && run.len() <= limit)
            {
                run.end = next.end;
            }
            working_set.insert(run, direction);
        }
    }
}
