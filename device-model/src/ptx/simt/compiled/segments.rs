//! Cuts the steps of a block into segments, each of which is compiled as a whole.
//!
//! A segment first computes its formulas and makes all its checks, then runs one loop over the lanes
//! for all its other steps, and last stores its formulas. So when a check fails no register has
//! changed, and the interpreter can run the whole segment instead. A check within the loop fails
//! only where the interpreter's does, which then reports a fault for one of the lanes that are left.
//!
//! The loop has each lane run all its steps before the next lane begins. That must not show, so a
//! segment has no access after a store that is part of its loop, and no load after any store. A store follows
//! loads only if both are to adjacent elements, and the code then checks that no lane stores what another loads.

use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::plan::{Method, Plan};
use crate::ptx::simt::code::{Block, Rank};
use crate::ptx::simt::live_slots::step_back;
use crate::ptx::simt::observations::{FormList, Forms};
use crate::ptx::simt::registers::Slot;
use crate::ptx::simt::step::{Kind, Step};

pub(super) struct Segment {
    pub(super) rank: Rank,
    /// Indices into the block's steps, which its shuffle or vote follows as one more.
    pub(super) steps: Range<usize>,
    pub(super) methods: Vec<Method>,
    /// The registers that the steps read before they write them.
    pub(super) inputs: FormList,
    /// All registers that the steps write.
    pub(super) written: Box<[Slot]>,
    /// Those of them that are needed afterwards.
    pub(super) outputs: FormList,
    /// The other registers that are needed afterwards.
    pub(super) untouched: FormList,
}

impl Block {
    /// The steps of a [`Segment`].
    pub(super) fn steps_in(&self, range: &Range<usize>) -> &[Step] {
        self.steps
            .get(range.clone())
            .unwrap_or(self.synchronisation.as_slice())
    }
}

/// The forms of the `live` registers.
pub(super) fn list(plan: &Plan, forms: &Forms, live: &FixedBitSet) -> FormList {
    let slots = live.ones().map(|slot| slot as Slot);
    slots.map(|slot| (slot, plan.form(forms, slot))).collect()
}

impl Method {
    /// Whether a step with this method is a segment of its own.
    fn stands_alone(self) -> bool {
        matches!(self, Self::Interpreted | Self::Atomic)
    }
}

/// What the steps of the segment that is being formed rule out.
#[derive(Default)]
struct Contents {
    is_closed: bool,
    has_load: bool,
    /// Whether the loop has a load that is not of adjacent elements.
    has_scattered_load: bool,
    has_store: bool,
    has_store_in_loop: bool,
    /// The registers that the loop over the lanes writes.
    in_loop: Vec<Slot>,
}

impl Contents {
    /// `overlaps` says whether the block has been seen to store what another lane has just loaded.
    fn admits(&self, step: &Step, method: Method, overlaps: bool) -> bool {
        match (&step.kind, method) {
            _ if self.is_closed || method.stands_alone() => false,
            (_, Method::Logic) => !step.from.iter().any(|slot| self.in_loop.contains(slot)),
            (Kind::Load(_), _) => !self.has_store,
            (Kind::Store(_), Method::Common) if self.in_loop.contains(&step.from[1]) => false,
            (Kind::Store(_), Method::Adjacent) if !overlaps && !self.has_scattered_load => {
                !self.has_store_in_loop
            }
            (Kind::Store(_), _) => !self.has_load && !self.has_store_in_loop,
            _ => true,
        }
    }

    fn add(&mut self, step: &Step, method: Method) {
        let is_store = matches!(step.kind, Kind::Store(_));
        let is_in_loop = matches!(
            method,
            Method::EachLane | Method::Adjacent | Method::Scattered | Method::Local
        );
        self.is_closed |= method.stands_alone();
        let is_load = matches!(step.kind, Kind::Load(_));
        self.has_load |= is_load;
        self.has_scattered_load |= is_load && is_in_loop && method != Method::Adjacent;
        self.has_store |= is_store;
        self.has_store_in_loop |= is_store && is_in_loop;
        if !is_store && is_in_loop {
            self.in_loop.push(step.to);
        }
    }
}

/// The segments of a block's steps. `forms` are those at its start, and become those at its end.
pub(super) fn of_block(plan: &Plan, rank: Rank, forms: &mut Forms) -> Vec<Segment> {
    let block = &plan.code.blocks[rank as usize];
    let mut starts = Vec::new();
    let mut contents = Contents {
        is_closed: true,
        ..Contents::default()
    };
    let mut trial = forms.clone();
    for (index, step) in block.steps.iter().enumerate() {
        let method = plan.apply(step, &mut trial);
        if !contents.admits(step, method, plan.overlaps(rank)) {
            starts.push(index);
            contents = Contents::default();
        }
        contents.add(step, method);
    }
    let mut live = block.live_at_end.clone();
    let mut ranges = Vec::new();
    let mut end = block.steps.len();
    for start in starts.into_iter().rev() {
        ranges.push((start..end, live.clone()));
        for step in block.steps[start..end].iter().rev() {
            step_back(&mut live, |visit| step.visit_slots(visit));
        }
        end = start;
    }
    let in_order = ranges.into_iter().rev();
    in_order
        .map(|(steps, live)| Segment::new(plan, rank, steps, forms, &live))
        .collect()
}

impl Segment {
    /// `forms` are those before the steps, and become those after, where `live` are needed.
    pub(super) fn new(
        plan: &Plan,
        rank: Rank,
        steps: Range<usize>,
        forms: &mut Forms,
        live: &FixedBitSet,
    ) -> Self {
        let (mut inputs, mut written, mut methods) = (Forms::new(), Vec::new(), Vec::new());
        for step in plan.code.blocks[rank as usize].steps_in(&steps) {
            step.visit_slots(&mut |slot, writes| match written.contains(&slot) {
                false if writes => written.push(slot),
                false if plan.code.constant(slot).is_none() => {
                    inputs.insert(slot, plan.form(forms, slot));
                }
                _ => {}
            });
            methods.push(plan.apply(step, forms));
        }
        let needed = list(plan, forms, live);
        let (outputs, untouched): (Vec<_>, Vec<_>) =
            needed.iter().partition(|(slot, _)| written.contains(slot));
        Self {
            rank,
            steps,
            methods,
            inputs: inputs.into_iter().collect(),
            written: written.into(),
            outputs: outputs.into(),
            untouched: untouched.into(),
        }
    }
}
