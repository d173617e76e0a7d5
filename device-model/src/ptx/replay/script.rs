//! What is left of a team once all that is the same in each launch has been worked out.

use std::ops::Range;

use micsim_ptx::Type;
use micsim_sim_core::{Access, DeviceAddr, Work};

use crate::memory::Memory;
use crate::memory::lines::LINE;
use crate::ptx::arithmetic::{evaluate, extend};
use crate::ptx::code::Operation;

/// An index into [`Script::values`].
pub(super) type ValueId = usize;

/// The value that is the address of the launch's arguments.
pub(super) const ARGUMENT_BLOCK: ValueId = 0;

pub(super) enum Step {
    Compute {
        operation: Operation,
        ty: Type,
        to: ValueId,
        from: [ValueId; 3],
    },
    /// A load or a store at `base + offset`, which must lie at the offset `lowest` of the memory or above.
    Access {
        access: Access,
        ty: Type,
        value: ValueId,
        base: ValueId,
        offset: i64,
        lowest: usize,
    },
    /// The script holds only if a value is this word.
    Expect(ValueId, u64),
}

/// Bytes at some offsets of the memory below the host's data.
#[derive(Default)]
pub(super) struct Contents {
    runs: Vec<Range<usize>>,
    /// Those of all runs, end to end.
    bytes: Vec<u8>,
}

impl Contents {
    /// Adds a byte above all earlier ones.
    pub(super) fn push(&mut self, offset: usize, byte: u8) {
        match self.runs.last_mut().filter(|run| run.end == offset) {
            Some(run) => run.end += 1,
            None => self.runs.push(offset..offset + 1),
        }
        self.bytes.push(byte);
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let mut rest = &self.bytes[..];
        (self.runs.iter()).filter_map(move |run| Some((run.start, rest.split_off(..run.len())?)))
    }
}

/// What a team counts, apart from its memory traffic.
#[derive(Default)]
pub(in crate::ptx) struct ScriptCounts {
    /// The instructions and the flops.
    pub(in crate::ptx) work: Work,
    /// The issues of each warp.
    pub(in crate::ptx) issues: Vec<u64>,
    pub(in crate::ptx) heap_calls: u64,
}

#[derive(Default)]
pub(in crate::ptx) struct Script {
    /// See [`Memory::scratch_layout`].
    pub(super) scratch_layout: u64,
    /// What the team reads of stacks, shared variables and the libraries' variables before it writes there.
    pub(super) found: Contents,
    pub(super) steps: Vec<Step>,
    /// The constants of the steps, and room for their results.
    pub(super) values: Vec<u64>,
    /// What the team leaves in that memory: constants, and values with their offsets and sizes.
    pub(super) left: Contents,
    pub(super) left_values: Vec<(usize, usize, ValueId)>,
    pub(in crate::ptx) counts: ScriptCounts,
    /// The offset, the size and the earlier contents of each store of the present run.
    undo_log: Vec<(usize, usize, u64)>,
}

impl Script {
    /// Whether the modelled cache of `cache` bytes has room for all that the script can access. The cache
    /// is then not emptied between any of the team's turns.
    pub(in crate::ptx) fn fits_cache(&self, memory: &Memory, cache: u64) -> bool {
        memory.cached_bytes() + (self.steps.len() * LINE) as u64 <= cache
    }

    /// Does to `memory` what the team would, and returns true, unless the team would take another way. The
    /// lines that have been counted by then are among those that the team will access.
    pub(in crate::ptx) fn run(&mut self, argument_block: DeviceAddr, memory: &mut Memory) -> bool {
        let is_there =
            |(offset, bytes): (usize, &[u8])| memory.own_bytes(offset, bytes.len()) == bytes;
        if !self.found.iter().all(is_there) || self.scratch_layout != memory.scratch_layout() {
            return false;
        }
        self.values[ARGUMENT_BLOCK] = argument_block.word();
        self.undo_log.clear();
        if self.run_steps(memory).is_none() {
            for &(offset, size, word) in self.undo_log.iter().rev() {
                memory.write(offset, size, word);
            }
            return false;
        }
        for (offset, bytes) in self.left.iter() {
            memory.own_bytes(offset, bytes.len()).copy_from_slice(bytes);
        }
        for &(offset, size, value) in &self.left_values {
            memory.write(offset, size, self.values[value]);
        }
        true
    }

    fn run_steps(&mut self, memory: &mut Memory) -> Option<()> {
        let values = &mut self.values;
        for step in &self.steps {
            match *step {
                Step::Compute {
                    operation,
                    ty,
                    to,
                    from,
                } => {
                    values[to] = evaluate(operation, ty, from.map(|from| values[from]));
                }
                Step::Access {
                    access,
                    ty,
                    value,
                    base,
                    offset,
                    lowest,
                } => {
                    let (addr, size) =
                        (values[base].wrapping_add_signed(offset), ty.size() as usize);
                    let offset = memory
                        .access(addr, size, access)
                        .filter(|&it| it >= lowest)?;
                    let word = memory.read(offset);
                    if access == Access::Read {
                        values[value] = extend(ty, word);
                    } else {
                        self.undo_log.push((offset, size, word));
                        memory.write(offset, size, values[value]);
                    }
                }
                Step::Expect(value, word) => (values[value] == word).then_some(())?,
            }
        }
        Some(())
    }
}
