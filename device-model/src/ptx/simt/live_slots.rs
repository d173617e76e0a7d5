//! Follows backwards through a block which slots hold a value that is still needed.

use fixedbitset::FixedBitSet;

use super::code::{Block, End, SimtCode};
use super::registers::Slot;
use super::step::{Kind, Step};
use crate::ptx::code::{Callee, LOCALS, LaneField, PARAMETERS, Stop, WarpOp};

/// Does for the end of a block what [`visit_slots`](super::step::Step::visit_slots) does for a step. What any callee or later
/// block may read without its being written counts as read.
pub(super) fn visit_slots_of_end(
    code: &SimtCode,
    block: &Block,
    visit: &mut dyn FnMut(Slot, bool),
) {
    let special_registers = code
        .special_registers
        .iter()
        .map(|&field| code.field(field));
    special_registers
        .chain([LOCALS])
        .for_each(|slot| visit(slot, false));
    let stop = match block.end {
        End::Jump(_) => return,
        End::Branch(predicate, _) => return visit(predicate, false),
        End::Stop(stop, _) => stop,
    };
    let mut read = |fields: &[LaneField]| {
        fields
            .iter()
            .for_each(|&field| visit(code.field(field), false))
    };
    match stop {
        Stop::Return if code.has_result => return read(&[LaneField::Result]),
        Stop::Barrier { .. } => read(&LaneField::BARRIER_OPERANDS),
        Stop::Call(call) | Stop::WarpSync(WarpOp::UniformCall(call)) => {
            read(if call.callee == Callee::Pointer {
                &[LaneField::Target]
            } else {
                &[]
            });
            let first = code.registers + PARAMETERS;
            (first..first + call.arguments).for_each(|slot| visit(slot, false));
        }
        Stop::WarpSync(_) => read(if code.has_member_masks {
            &[LaneField::Count]
        } else {
            &[]
        }),
        _ => return,
    }
    match &block.synchronisation {
        Some(step) => step.visit_slots(visit),
        None => visit(code.field(LaneField::Result), true),
    }
}

/// Turns the slots that are `live` after some reads and writes into those that are live before them.
pub(super) fn step_back(
    live: &mut FixedBitSet,
    visit_slots: impl FnOnce(&mut dyn FnMut(Slot, bool)),
) {
    let mut uses = Vec::new();
    visit_slots(&mut |slot, writes| uses.push((slot as usize, writes)));
    for (slot, writes) in uses.into_iter().rev() {
        if slot < live.len() {
            live.set(slot, !writes);
        }
    }
}

/// Does that for one step, unless it only computes a value that is not needed. Returns whether it has.
pub(super) fn step_back_if_needed(live: &mut FixedBitSet, step: &Step) -> bool {
    let is_needed = !matches!(step.kind, Kind::Compute(_)) || live[step.to as usize];
    if is_needed {
        step_back(live, |visit| step.visit_slots(visit));
    }
    is_needed
}
