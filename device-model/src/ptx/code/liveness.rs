//! Which registers of a function hold a value that may still be read.
//!
//! Both fast engines keep registers outside the frame, and move only the live ones in and out.

use fixedbitset::FixedBitSet;

use super::{BlockId, FunctionCode, LOCALS, Register, Terminator};

/// The largest product of blocks and registers, which bounds the memory for analysing a function.
const MAX_BITS: usize = 1 << 27;

/// Sets of registers, one of each kind for each block.
pub(in crate::ptx) struct Liveness {
    /// The blocks that can be reached, each before its successors except at a loop's back edge.
    pub(in crate::ptx) reverse_postorder: Vec<BlockId>,
    /// The blocks that can be reached and lead to the block.
    pub(in crate::ptx) predecessors: Vec<Vec<usize>>,
    /// The registers that the block reads before it writes them.
    pub(in crate::ptx) used: Vec<FixedBitSet>,
    pub(in crate::ptx) written: Vec<FixedBitSet>,
    /// The registers that are needed at the block's start.
    pub(in crate::ptx) at_start: Vec<FixedBitSet>,
    /// The registers that are needed after the block.
    pub(in crate::ptx) at_end: Vec<FixedBitSet>,
}

impl Liveness {
    /// `None` if the function is too large to analyse.
    pub(in crate::ptx) fn of(code: &FunctionCode) -> Option<Self> {
        Self::new(code, code.registers.len(), |id, visit| {
            for op in &code.blocks[id].ops {
                op.read().for_each(|register| visit(register, false));
                op.written()
                    .into_iter()
                    .for_each(|register| visit(register, true));
            }
            if let Terminator::Branch(predicate, _) = code.blocks[id].end {
                visit(predicate, false);
            }
        })
    }

    /// The liveness of so many `registers` in the graph of `code`. `visit_block` passes on each
    /// register that a block reads or writes, in their order, with whether it writes.
    pub(in crate::ptx) fn new(
        code: &FunctionCode,
        registers: usize,
        visit_block: impl Fn(usize, &mut dyn FnMut(Register, bool)),
    ) -> Option<Self> {
        if code.blocks.len() * registers > MAX_BITS {
            return None;
        }
        let sets = || vec![FixedBitSet::with_capacity(registers); code.blocks.len()];
        let mut liveness = Self {
            reverse_postorder: reverse_postorder(code),
            predecessors: vec![Vec::new(); code.blocks.len()],
            used: sets(),
            written: sets(),
            at_start: sets(),
            at_end: sets(),
        };
        for id in liveness.reverse_postorder.iter().map(|&id| id as usize) {
            let (used, written) = (&mut liveness.used[id], &mut liveness.written[id]);
            visit_block(id, &mut |register, writes| match register as usize {
                other if other >= registers => {}
                register if writes => written.insert(register),
                register => used.set(register, used[register] || !written[register]),
            });
            for &next in code.blocks[id].end.successors() {
                liveness.predecessors[next as usize].push(id);
            }
        }
        liveness.propagate(code);
        Some(liveness)
    }

    /// Fills in `at_start` and `at_end`, by following each use back to the writes before it.
    fn propagate(&mut self, code: &FunctionCode) {
        // A call reads the stack pointer from the frame, though no operation does.
        if self.written.iter().any(|set| set[LOCALS as usize]) {
            for set in &mut self.at_end {
                set.insert(LOCALS as usize);
            }
        }
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for id in self.reverse_postorder.iter().rev().map(|&id| id as usize) {
                for &next in code.blocks[id].end.successors() {
                    self.at_end[id].union_with(&self.at_start[next as usize]);
                }
                let mut live = self.at_end[id].clone();
                live.difference_with(&self.written[id]);
                live.union_with(&self.used[id]);
                changed |= live != self.at_start[id];
                self.at_start[id] = live;
            }
        }
    }
}

/// The reverse of the order in which a depth-first search from block 0 leaves the blocks.
fn reverse_postorder(code: &FunctionCode) -> Vec<BlockId> {
    let mut postorder = Vec::new();
    let mut seen = FixedBitSet::with_capacity(code.blocks.len());
    // Each block on the search's path, with the index of its next edge.
    let mut path = vec![(0, 0)];
    while let Some((block, edge)) = path.pop() {
        let Some(&next) = code.blocks[block as usize].end.successors().get(edge) else {
            postorder.push(block);
            continue;
        };
        path.push((block, edge + 1));
        if !seen.put(next as usize) {
            path.push((next, 0));
        }
    }
    postorder.reverse();
    postorder
}
