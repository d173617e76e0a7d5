//! Recognises the decoder's code for compare-and-swap loops and for the source lanes of shuffles.

use super::registers::Slot;
use crate::ptx::code::{
    BasicBlock, BlockId, FunctionCode, GREATER, Input, LaneField, Op, Operation, Stop, Terminator,
    U32, WarpOp,
};
use crate::ptx::warp::LANES;

/// The operands of the exchanges and compare-and-swaps that a lane repeats until they succeed.
pub(super) fn swapped_addresses(function: &FunctionCode) -> Vec<(Input, i64)> {
    let spins = |&id: &BlockId| {
        matches!(
            function.blocks[id as usize].end,
            Terminator::Pause(Stop::Spin, _)
        )
    };
    let mut addresses = Vec::new();
    for block in &function.blocks {
        let last_store = block.ops.iter().rev().find_map(|op| match op {
            Op::Store { at, .. } => Some(at),
            _ => None,
        });
        if let Some(at) = last_store.filter(|at| at.is_atomic)
            && block.end.successors().iter().any(spins)
        {
            addresses.push((at.base, at.offset));
        }
    }
    addresses
}

/// A shuffle whose source lane lies at some distance from each lane's own.
#[derive(Clone, Copy)]
pub(super) struct RelativeShuffle {
    /// See [`source_lane`](super::shuffles::source_lane).
    pub(super) operation: Operation,
    pub(super) distance: Input,
    /// The index of the operation that gives the source lane, and its register.
    pub(super) select: usize,
    pub(super) to: Slot,
}

/// Recognises the operations with which the decoder finds the source lanes of a block's shuffle.
/// The shuffle's step then takes the distance, which unlike the source is the same in all lanes.
pub(super) fn relative_shuffle(block: &BasicBlock) -> Option<RelativeShuffle> {
    let Terminator::Pause(Stop::WarpSync(WarpOp::Shuffle | WarpOp::Exchange(_)), _) = block.end
    else {
        return None;
    };
    let sets_target = |op: &Op| {
        matches!(
            op,
            Op::WriteField {
                field: LaneField::Target,
                ..
            }
        )
    };
    let Op::WriteField {
        from: Input::Register(to),
        ..
    } = *block.ops.iter().rfind(|op| sets_target(op))?
    else {
        return None;
    };
    let select = block.ops.iter().rposition(|op| op.written() == Some(to))?;
    let ops = &block.ops[..=select];
    let &[
        Op::ReadField {
            field: LaneField::Lane,
            to: own,
        },
        Op::Compute {
            operation,
            to: other,
            from: [_, distance, _],
            ..
        },
        Op::Compute { to: outside, .. },
        _,
    ] = ops.last_chunk()?
    else {
        return None;
    };
    let [none, last] = [0, LANES as u64 - 1].map(Input::Constant);
    let [own_lane, other_lane, is_outside] = [own, other, outside].map(Input::Register);
    let expected = [
        (operation, other, [own_lane, distance, none]),
        (
            Operation::Compare(GREATER),
            outside,
            [other_lane, last, none],
        ),
        (Operation::Select, to, [own_lane, other_lane, is_outside]),
    ];
    let expected = expected.map(|(operation, to, from)| Op::Compute {
        operation,
        ty: U32,
        to,
        from,
    });
    let shuffle = RelativeShuffle {
        operation,
        distance,
        select,
        to,
    };
    ops.ends_with(&expected).then_some(shuffle)
}
