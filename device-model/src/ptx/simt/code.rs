//! A function in the form that the SIMT engine runs, which [`lower`](super::lower) makes.
//!
//! The blocks are those of the decoded function, numbered in their [running order](super::order).
//! Every operand is a [`Slot`]: the words of the frame come first, then the lane's fields, and then
//! the function's constants.

use fixedbitset::FixedBitSet;
use micsim_ptx::Type;

use super::registers::Slot;
use super::step::{Kind, Step};
use crate::ptx::code::{BlockId, LaneField, Operation, PackedCounts, Stop};

/// An index into [`SimtCode::blocks`]. The lanes at the lowest rank run first.
pub(super) type Rank = u32;

pub(super) struct SimtCode {
    pub(super) variant: usize,
    pub(super) blocks: Vec<Block>,
    /// The rank of each decoded block that can be reached.
    pub(super) ranks: Vec<Rank>,
    /// The type of each slot.
    pub(super) types: Vec<Type>,
    /// The number of the function's own registers, which the arguments of its calls follow.
    pub(super) registers: Slot,
    /// The slot of the first [`LaneField`].
    pub(super) first_field: Slot,
    /// The value of each slot after the fields.
    pub(super) constants: Vec<u64>,
    /// The special registers that the function reads.
    pub(super) special_registers: Vec<LaneField>,
    /// Whether the function returns a value.
    pub(super) has_result: bool,
    /// See [`KernelAbi::has_member_masks`](crate::ptx::abi::KernelAbi::has_member_masks).
    pub(super) has_member_masks: bool,
    /// The steps have numbers below this.
    pub(super) step_count: usize,
}

impl SimtCode {
    #[inline]
    pub(super) fn field(&self, field: LaneField) -> Slot {
        self.first_field + field as Slot
    }

    /// The field of a slot, if it is one that holds an operand or the result of a stop.
    pub(super) fn operand_field(&self, slot: Slot) -> Option<LaneField> {
        let operands = [
            LaneField::Result,
            LaneField::Contribution,
            LaneField::Target,
            LaneField::Count,
        ];
        operands
            .into_iter()
            .find(|&field| self.field(field) == slot)
    }

    /// Whether a block needs the result of the stop before it.
    #[inline]
    pub(super) fn needs_result(&self, rank: Rank) -> bool {
        self.blocks[rank as usize].live_at_start[self.field(LaneField::Result) as usize]
    }

    pub(super) fn first_constant(&self) -> Slot {
        self.first_field + LaneField::COUNT as Slot
    }

    pub(super) fn constant(&self, slot: Slot) -> Option<u64> {
        Some(self.constants[slot.checked_sub(self.first_constant())? as usize])
    }
}

pub(super) struct Block {
    /// The block's number in the decoded function.
    pub(super) id: BlockId,
    /// What each lane counts.
    pub(super) cost: PackedCounts,
    /// The flops that only lane 0 counts.
    pub(super) redundant_flops: PackedCounts,
    /// Whether the block belongs to an inlined [query](super::queries), and so not to the decoded function. Its cost
    /// adds to the issues of all lanes, but to the instructions and flops only once.
    pub(super) is_inlined: bool,
    /// Whether the block is part of a compare-and-swap loop. Lanes that entered one together would
    /// make each other fail and try again, so they take it one after another.
    pub(super) retries: bool,
    pub(super) steps: Vec<Step>,
    pub(super) end: End,
    /// The shuffle or vote at which the block ends, if it does.
    pub(super) synchronisation: Option<Step>,
    /// The slots, other than constants, that are needed at the block's start.
    pub(super) live_at_start: FixedBitSet,
    /// The same after the last of `steps`.
    pub(super) live_at_end: FixedBitSet,
    /// Whether [only lane 0](super::first_lane) can reach the block.
    pub(super) is_serial: bool,
    /// Those of `live_at_start` whose values do not matter in any other lane.
    pub(super) first_lane_only: FixedBitSet,
    /// The reduction that starts with the block, if one does.
    pub(super) reduction: Option<Box<Reduction>>,
    /// Whether the block is a later part of a reduction. No turn ends at a back edge there.
    pub(super) is_inside_reduction: bool,
}

/// What a whole warp computes in a [run of blocks](super::reductions) that only shuffle and combine.
#[derive(Clone, Default)]
pub(super) struct Reduction {
    /// The blocks in the order in which they run, and the one that follows.
    pub(super) blocks: Vec<Rank>,
    pub(super) next: Rank,
    /// Whether the blocks come back to the first. The outputs then hold only for lanes that enter the loop.
    pub(super) is_loop: bool,
    pub(super) shuffles: u32,
    pub(super) terms: Vec<Term>,
    pub(super) outputs: Vec<(Slot, Value)>,
}

/// An index into [`Reduction::terms`].
pub(super) type TermId = usize;

/// A word for each lane.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Term {
    /// A register as the reduction finds it.
    Input(Slot),
    /// The word of the lane that [`source_lane`](super::shuffles::source_lane) gives for a distance.
    Shuffled(Operation, usize, TermId),
    /// The result of a commutative operation.
    Combined(Operation, Type, [TermId; 2]),
}

#[derive(Clone, Copy)]
pub(super) enum Value {
    Constant(u64),
    Term(TermId),
}

impl Block {
    /// How the field [`LaneField::Target`] gives a lane's source at the block's shuffle. See
    /// [`source_lane`](super::shuffles::source_lane).
    pub(super) fn source_operation(&self) -> Option<Operation> {
        match self.synchronisation.as_ref()?.kind {
            Kind::Shuffle(operation, _) => operation,
            _ => None,
        }
    }
}

/// A [`Terminator`](crate::ptx::code::Terminator) that names blocks by their ranks.
#[derive(Clone, Copy)]
pub(super) enum End {
    Jump(Rank),
    Branch(Slot, [Rank; 2]),
    /// A stop, and the block that follows it. After a stop that ends the frame, that is the same block.
    Stop(Stop, Rank),
}

impl End {
    pub(super) fn successors(&self) -> &[Rank] {
        match self {
            Self::Jump(next) | Self::Stop(_, next) => std::slice::from_ref(next),
            Self::Branch(_, ways) => ways,
        }
    }
}

/// Whether `lanes` must run `block` one after another.
#[inline]
pub(super) fn must_part(block: &Block, lanes: u32) -> bool {
    block.retries && lanes & (lanes - 1) != 0
}
