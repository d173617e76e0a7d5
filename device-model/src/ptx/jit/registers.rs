//! Decides where a function's registers are: in its frame, or *held* in Cranelift's variables.
//!
//! At a stop the frame must be up to date, but loading and storing every register around each stop
//! would cost more than the code between. So a register is loaded from the frame where it is first
//! used, or before an innermost loop that uses it. A register that has changed is *dirty*. If it is
//! still needed, it is written back at the next stop, or before a loop that does not change it.
//!
//! From the function's [`Liveness`], two dataflow passes find the sets: dirtiness, and then holding.

use fixedbitset::FixedBitSet;

use crate::ptx::code::{BasicBlock, BlockId, FunctionCode, Liveness, Stop, Terminator};

/// Sets of registers, one of each kind for each block.
pub(super) struct RegisterPlacement {
    /// The blocks that can be reached, each before its successors except at a [`Stop::Loop`].
    pub(super) reverse_postorder: Vec<BlockId>,
    pub(super) predecessors: Vec<Vec<usize>>,
    /// The registers that are needed at the block's start.
    pub(super) live: Vec<FixedBitSet>,
    /// The registers that may be newer than the frame at the block's start.
    pub(super) dirty_at_start: Vec<FixedBitSet>,
    /// The registers that are in variables at the block's start.
    pub(super) held: Vec<FixedBitSet>,
    /// The registers that are needed after the block, and may be newer than the frame there.
    pub(super) dirty_at_end: Vec<FixedBitSet>,
    /// The registers that the block reads before it writes them.
    pub(super) used: Vec<FixedBitSet>,
    /// The head of the block's loop, if that has neither another loop nor a stop inside.
    pub(super) inner_loop: Vec<Option<BlockId>>,
}

/// Whether `block` ends in a stop, beyond which no register stays held. A [`Stop::Loop`] rarely
/// stops, so it does not count and a loop keeps its registers. When a loop does stop, the cold path
/// that `close_loop` in `stops.rs` builds saves the dirty registers.
pub(super) fn ends_in_full_stop(block: &BasicBlock) -> bool {
    !matches!(
        block.end,
        Terminator::Jump(_) | Terminator::Branch(..) | Terminator::Pause(Stop::Loop, _)
    )
}

/// Whether `block` is the back edge of a loop.
pub(super) fn is_latch(block: &BasicBlock) -> bool {
    matches!(block.end, Terminator::Pause(Stop::Loop, _))
}

impl RegisterPlacement {
    /// `None` if the function is too large to compile.
    pub(super) fn new(code: &FunctionCode) -> Option<Self> {
        let Liveness {
            reverse_postorder,
            predecessors,
            used,
            written,
            at_start: live,
            at_end: needed_after,
        } = Liveness::of(code)?;
        let sets = || vec![FixedBitSet::with_capacity(code.registers.len()); code.blocks.len()];
        let mut placement = Self {
            reverse_postorder,
            predecessors: Vec::new(),
            live,
            dirty_at_start: sets(),
            held: sets(),
            dirty_at_end: sets(),
            used,
            inner_loop: vec![None; code.blocks.len()],
        };
        placement.find_dirty(code, &written, &needed_after, &predecessors);
        // A dirty register has no other home than its variable.
        placement.held.clone_from(&placement.dirty_at_start);
        placement.find_held(code, &written, &predecessors);
        placement.predecessors = predecessors;
        Some(placement)
    }

    /// The heads of the inner loops.
    pub(super) fn inner_heads(&self) -> impl Iterator<Item = BlockId> {
        let heads = (0..).zip(&self.inner_loop);
        heads.filter_map(|(id, &head)| head.filter(|&head| head == id))
    }

    /// The dirty registers to write back on the way into a loop that does not change them.
    pub(super) fn saved_on_edge(&self, from: BlockId, to: BlockId) -> FixedBitSet {
        let mut saved = &self.dirty_at_end[from as usize] & &self.live[to as usize];
        saved.difference_with(&self.dirty_at_start[to as usize]);
        saved
    }

    /// Fills in `dirty_at_start` and `dirty_at_end`. Dirtiness flows along every edge but those
    /// that leave a stop, and those that enter a loop from outside.
    fn find_dirty(
        &mut self,
        code: &FunctionCode,
        written: &[FixedBitSet],
        needed_after: &[FixedBitSet],
        predecessors: &[Vec<usize>],
    ) {
        let is_head = |id: usize| {
            predecessors[id]
                .iter()
                .any(|&before| is_latch(&code.blocks[before]))
        };
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for id in self.reverse_postorder.iter().map(|&id| id as usize) {
                let block = &code.blocks[id];
                let dirty_at_end = &(&self.dirty_at_start[id] | &written[id]) & &needed_after[id];
                for next in block.end.successors().iter().map(|&next| next as usize) {
                    if is_latch(block) || !(ends_in_full_stop(block) || is_head(next)) {
                        let arriving = &dirty_at_end & &self.live[next];
                        changed |= !arriving.is_subset(&self.dirty_at_start[next]);
                        self.dirty_at_start[next].union_with(&arriving);
                    }
                }
                self.dirty_at_end[id] = dirty_at_end;
            }
        }
    }

    /// Adds to `held` what an innermost loop uses, and what all predecessors have loaded anyway.
    fn find_held(
        &mut self,
        code: &FunctionCode,
        written: &[FixedBitSet],
        predecessors: &[Vec<usize>],
    ) {
        for id in self.reverse_postorder.iter().map(|&id| id as usize) {
            let mut latches = predecessors[id].clone();
            latches.retain(|&before| is_latch(&code.blocks[before]));
            let follows_stop = predecessors[id]
                .iter()
                .any(|&before| ends_in_full_stop(&code.blocks[before]));
            let mut wanted = self.live[id].clone();
            if !latches.is_empty() {
                let mut used = FixedBitSet::with_capacity(code.registers.len());
                for member in inner_loop(code, id, &latches, predecessors).ones() {
                    used.union_with(&self.used[member]);
                    self.inner_loop[member] = Some(id as BlockId);
                }
                wanted &= used;
            } else if id == 0 || follows_stop {
                wanted.clear();
            } else {
                for &before in &predecessors[id] {
                    let loaded = &self.held[before] | &self.used[before];
                    wanted &= &loaded | &written[before];
                }
            }
            self.held[id].union_with(&wanted);
        }
    }
}

/// The blocks of the loop at `head` other than its latches, found by walking back from those. Empty
/// for a loop that has another loop or a stop inside.
fn inner_loop(
    code: &FunctionCode,
    head: usize,
    latches: &[usize],
    predecessors: &[Vec<usize>],
) -> FixedBitSet {
    let mut members = FixedBitSet::with_capacity(code.blocks.len());
    members.insert(head);
    let before_latches = latches.iter().flat_map(|&latch| &predecessors[latch]);
    let mut waiting = Vec::from_iter(before_latches.copied());
    while let Some(id) = waiting.pop() {
        if matches!(code.blocks[id].end, Terminator::Pause(..)) {
            return FixedBitSet::new();
        } else if !members.put(id) {
            waiting.extend(&predecessors[id]);
        }
    }
    members
}
