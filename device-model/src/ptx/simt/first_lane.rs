//! Finds the values that only lane 0 needs.
//!
//! In GCC's OpenACC, lane 0 runs the serial code and the other lanes branch around it. They get what they need of
//! its results by a shuffle. Until then their copies of those registers are live, but never matter. Compiled code
//! lets them share lane 0's formula, where it would otherwise have to keep a word for each lane.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;

use super::code::{Block, End, Rank, SimtCode};
use super::live_slots::{step_back, step_back_if_needed, visit_slots_of_end};
use super::registers::Slot;
use super::step::{Kind, Step};
use crate::ptx::code::{LaneField, Operation, Stop, UNEQUAL};

/// Sets [`Block::is_serial`] and [`Block::first_lane_only`].
pub(super) fn analyse(code: &mut SimtCode) {
    let Some(predicate) = predicate_of_other_lanes(code) else {
        return;
    };
    let successors = Vec::from_iter(code.blocks.iter().map(|block| match block.end {
        End::Branch(tested, [taken, _]) if tested == predicate => vec![taken],
        End::Branch(_, ways) => ways.to_vec(),
        End::Stop(Stop::Return | Stop::Exit | Stop::Trap | Stop::Unsupported(_), _) => Vec::new(),
        End::Jump(next) | End::Stop(_, next) => vec![next],
    }));
    let (mut reached, mut unvisited) = (BTreeSet::<Rank>::new(), vec![0]);
    while let Some(rank) = unvisited.pop() {
        if reached.insert(rank) {
            unvisited.extend(&successors[rank as usize]);
        }
    }

    // The slots that the other lanes need at the start of each block.
    let none = FixedBitSet::with_capacity(code.first_constant() as usize);
    let mut needed = vec![none.clone(); code.blocks.len()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for rank in reached.iter().rev().map(|&rank| rank as usize) {
            let mut slots = none.clone();
            for &next in &successors[rank] {
                slots.union_with(&needed[next as usize]);
            }
            step_back_through(code, &code.blocks[rank], &mut slots);
            changed |= slots != needed[rank];
            needed[rank] = slots;
        }
    }
    for ((rank, block), needed) in (0..).zip(&mut code.blocks).zip(needed) {
        block.is_serial = !reached.contains(&rank);
        block.first_lane_only = block.live_at_start.difference(&needed).collect();
    }
}

/// The predicate that the function sets once, before any branch, to `%tid.x != 0`. That holds in all lanes but
/// lane 0 of a warp on this engine.
fn predicate_of_other_lanes(code: &SimtCode) -> Option<Slot> {
    // Where a shuffle names its members, lane 0 need not be among them.
    if code.has_member_masks {
        return None;
    }
    let mut thread_numbers = BTreeSet::from([code.field(LaneField::ThreadX)]);
    let mut rank = 0;
    while let End::Jump(next) | End::Stop(_, next) = code.blocks[rank as usize].end {
        let block = &code.blocks[next as usize];
        if next <= rank {
            break;
        }
        for step in block.steps.iter().chain(&block.synchronisation) {
            let takes_number = thread_numbers.contains(&step.from[0]) && step.ty.bits() >= 32;
            step.visit_slots(&mut |slot, writes| _ = writes && thread_numbers.remove(&slot));
            match step.kind {
                Kind::Compute(Operation::Move)
                    if takes_number && code.types[step.to as usize].bits() >= 32 =>
                {
                    thread_numbers.insert(step.to);
                }
                Kind::Compute(Operation::Compare(UNEQUAL))
                    if takes_number && code.constant(step.from[1]) == Some(0) =>
                {
                    return (count_writes(code, step.to) == 1).then_some(step.to);
                }
                _ => {}
            }
        }
        rank = next;
    }
    None
}

fn count_writes(code: &SimtCode, written: Slot) -> usize {
    let mut count = 0;
    for block in &code.blocks {
        for step in block.steps.iter().chain(&block.synchronisation) {
            step.visit_slots(&mut |slot, writes| count += usize::from(writes && slot == written));
        }
    }
    count
}

/// Turns the slots that the other lanes need after a block into those that they need before it.
fn step_back_through(code: &SimtCode, block: &Block, needed: &mut FixedBitSet) {
    let broadcast = broadcast_of_first_lane(code, block);
    step_back(needed, |visit| {
        visit_slots_of_end(code, block, &mut |slot, writes| {
            let is_replaced = broadcast.iter().any(|&[_, from]| from == slot);
            if writes || !is_replaced {
                visit(slot, writes);
            }
        });
    });
    for step in block.steps.iter().rev() {
        step_back_if_needed(needed, step);
    }
}

/// The pairs of the shuffle that ends a block, if all lanes take them from lane 0.
fn broadcast_of_first_lane<'a>(code: &SimtCode, block: &'a Block) -> &'a [[Slot; 2]] {
    let Some(Step {
        kind: Kind::Shuffle(None, pairs),
        from: [source, ..],
        ..
    }) = &block.synchronisation
    else {
        return &[];
    };
    let sets_source = block.steps.iter().rfind(|step| step.to == *source);
    let names_first_lane = sets_source.is_some_and(|step| {
        matches!(step.kind, Kind::Compute(Operation::Move))
            && code.constant(step.from[0]) == Some(0)
    });
    if names_first_lane { pairs } else { &[] }
}
