//! Works out the form of each register at each block, and from that how each step is compiled.
//!
//! Forms flow forwards from what has been [observed](crate::ptx::simt::observations), through the
//! blocks that have been visited. A register's formula has one home for all lanes, so lanes that
//! wait at a block cannot keep theirs while others write the register. The analysis therefore also
//! finds where lanes may wait while each block runs, and makes such registers varying there.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use fixedbitset::FixedBitSet;
use micsim_ptx::Type;

use crate::ptx::code::{EQUAL, LaneField, Operation, Stop, UNEQUAL, WarpOp};
use crate::ptx::simt::code::{Block, End, Rank, Reduction, SimtCode, must_part};
use crate::ptx::simt::observations::{Form, Forms, Observations, widen};
use crate::ptx::simt::private::PlacedArray;
use crate::ptx::simt::registers::{Slot, is_integer};
use crate::ptx::simt::step::{Kind, Progression, Step};
use crate::ptx::simt::warp_memory::WarpMemory;

/// The most accesses of a function that remember their last address.
pub(super) const REMEMBERING_ACCESSES: usize = 12;

/// How a step is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Once, on the bases of formulas. The result has this stride.
    Formula(u64),
    /// A comparison of the order of two formulas, from the lane at which they cross.
    Crossing,
    /// A test of a formula for equality with the bounds in this register, which [seldom](super::countdowns)
    /// needs a loop over the lanes.
    Countdown(Slot),
    /// An operation on predicates, once on their sets of lanes.
    Logic,
    /// In a loop over the running lanes.
    EachLane,
    /// One access, to an address that all lanes have.
    Common,
    /// One check of adjacent elements, which a loop over the lanes then accesses.
    Adjacent,
    /// A check and an access for each lane, in a loop over them.
    Scattered,
    /// The same for addresses that are likely to lie in [local memory](super::local_memory).
    Local,
    /// All parts of an atomic operation for each lane, in a loop over them that does nothing else.
    Atomic,
    /// One access to a [private word](crate::ptx::simt::private) whose copies lie so far apart.
    Private(u64),
    /// A shuffle in which all lanes name the same source.
    Broadcast,
    /// A shuffle in which all lanes name the same distance.
    Shift,
    /// As a call of the interpreter.
    Interpreted,
}

/// What compiled code takes for granted of the memory. The code is dropped when that changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Conditions {
    /// Whether each access must go through the interpreter.
    pub(super) is_observed: bool,
    /// How many bytes the line table covers.
    pub(super) covered: usize,
}

impl Conditions {
    #[inline]
    pub(super) fn of(memory: &WarpMemory) -> Self {
        Self {
            is_observed: memory.is_observed,
            covered: memory.memory.covered(),
        }
    }
}

pub(super) struct Plan<'a> {
    pub(super) code: &'a SimtCode,
    observations: &'a Observations,
    pub(super) conditions: Conditions,
    /// Whether the memory is a replica.
    pub(super) is_replica: bool,
    /// The offsets in the memory that span all [`WarpMemory::arrays`], if there are any.
    pub(super) arrays: Option<Range<usize>>,
    /// The forms at the start of each block that lanes can reach in compiled code.
    pub(super) forms: Vec<Option<Forms>>,
    /// For each block, the blocks at which lanes may wait while it runs.
    pub(super) waiting: Vec<BTreeSet<Rank>>,
    /// The blocks at which the code can be entered. Any other is reached only from blocks of lower ranks.
    pub(super) entries: BTreeSet<Rank>,
    /// The registers that some block needs at its start. Lanes that are not running need no other predicate.
    pub(super) outlives_blocks: FixedBitSet,
    /// The numbers of the steps that [remember](REMEMBERING_ACCESSES) their last address.
    pub(super) remembering: Vec<usize>,
    /// How often the interpreter has run each step, and has written each register.
    runs: Vec<u64>,
    writes: Vec<u64>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(
        code: &'a SimtCode,
        observations: &'a Observations,
        memory: &WarpMemory,
    ) -> Self {
        let seeds = observations.blocks.iter();
        let mut outlives_blocks = FixedBitSet::with_capacity(code.types.len());
        for block in &code.blocks {
            outlives_blocks.union_with(&block.live_at_start);
        }
        let mut plan = Self {
            outlives_blocks,
            runs: vec![0; code.step_count],
            writes: Vec::new(),
            remembering: Vec::new(),
            code,
            observations,
            conditions: Conditions::of(memory),
            entries: BTreeSet::new(),
            arrays: (memory.arrays.iter().map(PlacedArray::extent))
                .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
                .map(|all| memory.memory.offset_of(all.start)..memory.memory.offset_of(all.end)),
            is_replica: memory.memory.is_replica(),
            forms: seeds
                .map(|seen| (seen.visits > 0).then(|| seen.forms.clone()))
                .collect(),
            waiting: vec![BTreeSet::new(); code.blocks.len()],
        };
        let mut writes = vec![0; code.types.len()];
        for ((rank, block), seen) in (0..).zip(&code.blocks).zip(&observations.blocks) {
            let visits = u64::from(seen.visits);
            block
                .steps
                .iter()
                .for_each(|step| plan.runs[step.number] = visits);
            plan.visit_written(rank, |slot| writes[slot as usize] += visits);
        }
        plan.writes = writes;
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for rank in 0..code.blocks.len() as Rank {
                changed |= plan.is_compiled(rank) && plan.propagate(rank);
            }
        }
        plan.remembering = plan.repeated_common_accesses();
        plan.entries = plan.find_entries();
        plan
    }

    /// The blocks at which the interpreter often has lanes: where they wait, and after the stops that it handles.
    fn find_entries(&self) -> BTreeSet<Rank> {
        let mut entries = BTreeSet::from_iter(self.waiting.iter().flatten().copied());
        for (rank, block) in (0..).zip(&self.code.blocks) {
            let passes_stop = |forms| self.after_stop(block, forms).is_some();
            let stays_in_code = match block.end {
                End::Jump(_) | End::Branch(..) => true,
                End::Stop(Stop::Store | Stop::WarpSync(_), _) => {
                    !self.conditions.is_observed
                        && self.forms_at_end(rank).as_ref().is_none_or(passes_stop)
                }
                End::Stop(..) => false,
            };
            let after_reduction = self.reduction(rank).map(|reduction| &reduction.next);
            let successors = block.end.successors().iter().chain(after_reduction);
            entries.extend(successors.filter(|&&next| !stays_in_code || next <= rank));
        }
        entries.retain(|&rank| self.forms[rank as usize].is_some());
        if entries.is_empty() {
            entries.extend((0..self.forms.len() as Rank).find(|&rank| self.is_visited(rank)));
        }
        entries
    }

    /// The forms after the steps of a block that lanes can reach.
    fn forms_at_end(&self, rank: Rank) -> Option<Forms> {
        let mut forms = self.forms[rank as usize].clone()?;
        for step in &self.code.blocks[rank as usize].steps {
            self.apply(step, &mut forms);
        }
        Some(forms)
    }

    /// See [`BlockObservations::is_limit`](crate::ptx::simt::observations::BlockObservations::is_limit).
    pub(super) fn is_limit(&self, rank: Rank) -> bool {
        self.observations.blocks[rank as usize].is_limit
    }

    /// The numbers of the commonest accesses that all lanes share, among those in loops without a barrier.
    fn repeated_common_accesses(&self) -> Vec<usize> {
        let blocks = &self.code.blocks;
        let has_barrier = |block: &Block| matches!(block.end, End::Stop(Stop::Barrier { .. }, _));
        let mut in_loops = BTreeSet::new();
        for (latch, block) in blocks.iter().enumerate() {
            if let End::Stop(Stop::Loop, head) = block.end
                && let Some(body) = blocks.get(head as usize..=latch)
                && !body.iter().any(has_barrier)
            {
                in_loops.extend(head..=latch as Rank);
            }
        }
        let mut accesses = Vec::new();
        for rank in in_loops.into_iter().filter(|&rank| self.is_compiled(rank)) {
            let mut forms = self.forms[rank as usize].clone().unwrap_or_default();
            let steps = blocks[rank as usize].steps.iter();
            let common = steps.filter(|step| self.apply(step, &mut forms) == Method::Common);
            accesses.extend(common.map(|step| step.number));
        }
        accesses.sort_by_key(|&number| Reverse(self.runs[number]));
        accesses.truncate(REMEMBERING_ACCESSES);
        accesses
    }

    pub(super) fn is_visited(&self, rank: Rank) -> bool {
        self.observations.blocks[rank as usize].visits > 0
    }

    pub(super) fn is_compiled(&self, rank: Rank) -> bool {
        self.is_visited(rank)
            && (self.conditions.is_observed || !self.code.blocks[rank as usize].is_inside_reduction)
    }

    /// The lanes for which a block has a version of its own, in which they are a constant.
    pub(super) fn usual_lanes(&self, rank: Rank) -> Option<u32> {
        let usual = match self.reduction(rank) {
            Some(_) => Some(u32::MAX),
            None => self.observations.blocks[rank as usize].lanes.usual(),
        };
        let block = &self.code.blocks[rank as usize];
        usual.filter(|&lanes| self.is_compiled(rank) && !must_part(block, lanes))
    }

    /// Whether a block has a version for any lanes. Without one, the interpreter runs all but the usual.
    pub(super) fn serves_any_lanes(&self, rank: Rank) -> bool {
        let is_contested = self.observations.blocks[rank as usize].lanes.is_contested;
        self.is_compiled(rank)
            && self.reduction(rank).is_none()
            && (is_contested || self.usual_lanes(rank).is_none())
    }

    /// Calls `visit` with each register that the code for a block may write.
    pub(super) fn visit_written(&self, rank: Rank, mut visit: impl FnMut(Slot)) {
        let block = &self.code.blocks[rank as usize];
        for step in block.steps.iter().chain(&block.synchronisation) {
            step.visit_slots(&mut |slot, writes| {
                if writes {
                    visit(slot);
                }
            });
        }
        let outputs = self.reduction(rank).into_iter().flat_map(|it| &it.outputs);
        outputs.for_each(|&(slot, _)| visit(slot));
    }

    /// The reduction that is compiled in place of a block and those that follow it.
    pub(super) fn reduction(&self, rank: Rank) -> Option<&'a Reduction> {
        let reduction = self.code.blocks[rank as usize].reduction.as_deref();
        reduction.filter(|_| !self.conditions.is_observed)
    }

    /// See [`BlockObservations::overlaps`](crate::ptx::simt::observations::BlockObservations::overlaps).
    pub(super) fn overlaps(&self, rank: Rank) -> bool {
        self.observations.blocks[rank as usize].overlaps
    }

    /// Whether lanes may part at the branch of a block, given the `forms` there.
    pub(super) fn parts(&self, rank: Rank, predicate: Slot, forms: &Forms) -> bool {
        self.observations.blocks[rank as usize].parts
            && self.form(forms, predicate) == Form::Varying
    }

    /// The block that compiled code goes on to after a block's stop, unless the interpreter takes over.
    pub(super) fn after_stop(&self, block: &Block, forms: &Forms) -> Option<Rank> {
        let members = self.code.field(LaneField::Count);
        match block.end {
            End::Stop(Stop::WarpSync(WarpOp::UniformCall(_)), _) => None,
            End::Stop(Stop::WarpSync(_), _)
                if self.code.has_member_masks && self.form(forms, members) != Form::UNIFORM =>
            {
                None
            }
            End::Stop(Stop::Barrier { .. }, next) => {
                let is_uniform = |field| self.form(forms, self.code.field(field)) == Form::UNIFORM;
                let is_plain = LaneField::BARRIER_OPERANDS.into_iter().all(is_uniform);
                (is_plain && !self.code.needs_result(next)).then_some(next)
            }
            End::Stop(Stop::Loop | Stop::Store | Stop::WarpSync(_), next) => Some(next),
            _ => None,
        }
    }

    pub(super) fn form(&self, forms: &Forms, slot: Slot) -> Form {
        match self.code.constant(slot) {
            Some(_) => Form::UNIFORM,
            None => forms.get(&slot).copied().unwrap_or(Form::Varying),
        }
    }

    /// Whether lanes that wait at the block `place` need their values of a register, while others run a block.
    pub(super) fn is_needed_by_waiting_lanes(
        &self,
        slot: Slot,
        [running, place]: [Rank; 2],
    ) -> bool {
        let [running, place] = [running, place].map(|rank| &self.code.blocks[rank as usize]);
        let slot = slot as usize;
        place.live_at_start[slot] && !(running.is_serial && place.first_lane_only[slot])
    }

    /// Passes the forms and the waiting lanes of a block on. Returns whether any block's have changed.
    fn propagate(&mut self, rank: Rank) -> bool {
        let block = &self.code.blocks[rank as usize];
        let mut forms = self.forms[rank as usize].clone().unwrap_or_default();
        if let Some(reduction) = self.reduction(rank) {
            reduction.apply(self.code, &mut forms);
            return self.reach(reduction.next, &forms, &BTreeSet::new());
        }
        let mut waiting = self.waiting[rank as usize].clone();
        let mut changed = false;
        for step in &block.steps {
            self.apply(step, &mut forms);
            step.visit_slots(&mut |slot, writes| {
                for &other in waiting.iter().filter(|_| writes) {
                    if self.is_needed_by_waiting_lanes(slot, [rank, other]) {
                        changed |= widen(
                            self.forms[other as usize].get_or_insert_default(),
                            slot,
                            Form::Varying,
                        );
                    }
                }
            });
        }
        let successors = match block.end {
            End::Jump(next) => vec![next],
            End::Branch(_, ways) => ways.to_vec(),
            End::Stop(..) => Vec::from_iter(self.after_stop(block, &forms)),
        };
        match block.end {
            End::Branch(predicate, [one, other]) if self.parts(rank, predicate, &forms) => {
                waiting.insert(one.max(other));
            }
            // Lanes synchronise only while none waits elsewhere.
            End::Stop(Stop::WarpSync(_) | Stop::Barrier { .. }, _) => waiting.clear(),
            _ => {}
        }
        if let Some(step) = &block.synchronisation {
            self.apply(step, &mut forms);
        }
        for next in successors {
            changed |= self.reach(next, &forms, &waiting);
        }
        changed
    }

    /// Notes that lanes with `forms` go to the block `next` while others are `waiting`.
    fn reach(&mut self, next: Rank, forms: &Forms, waiting: &BTreeSet<Rank>) -> bool {
        let mut changed = self.forms[next as usize].is_none();
        for slot in self.code.blocks[next as usize].live_at_start.ones() {
            let form = self.form(forms, slot as Slot);
            changed |= widen(
                self.forms[next as usize].get_or_insert_default(),
                slot as Slot,
                form,
            );
        }
        // Whichever block runs next, lanes may wait at all those of higher ranks.
        for &running in waiting.range(..next).chain([&next]) {
            for &other in waiting
                .iter()
                .chain([&next])
                .filter(|&&other| other > running)
            {
                changed |= self.waiting[running as usize].insert(other);
            }
        }
        changed
    }

    /// Chooses the method for a step, and gives its results their forms.
    pub(super) fn apply(&self, step: &Step, forms: &mut Forms) -> Method {
        let method = self.method(step, forms);
        let result = match (method, &step.kind) {
            (Method::Formula(stride), _) => Form::Affine(stride),
            (Method::Common | Method::Private(_) | Method::Broadcast, _) | (_, Kind::Vote) => {
                Form::UNIFORM
            }
            _ => Form::Varying,
        };
        step.visit_slots(&mut |slot, writes| {
            if writes {
                forms.insert(slot, result);
            }
        });
        method
    }

    fn method(&self, step: &Step, forms: &Forms) -> Method {
        let [first, second, _] = step.from.map(|slot| self.form(forms, slot));
        let seen = self.observations.steps[step.number];
        match &step.kind {
            &Kind::Compute(operation) => self.computation(step, operation, forms),
            Kind::Load(_) | Kind::Store(_) => match first {
                _ if self.conditions.is_observed || step.may_overhang() || seen.irregular => {
                    Method::Interpreted
                }
                _ if seen.local => Method::Local,
                Form::Affine(stride) if seen.private && second == Form::UNIFORM => {
                    Method::Private(stride)
                }
                _ if seen.private => Method::Interpreted,
                Form::UNIFORM => Method::Common,
                Form::Affine(stride) if stride == step.ty.size() => Method::Adjacent,
                _ => Method::Scattered,
            },
            Kind::Shuffle(None, _) if first == Form::UNIFORM => Method::Broadcast,
            Kind::Shuffle(Some(Operation::Xor | Operation::Add), _) if first == Form::UNIFORM => {
                Method::Shift
            }
            Kind::Atomic(parts)
                if !self.conditions.is_observed && !parts.iter().any(Step::may_overhang) =>
            {
                Method::Atomic
            }
            Kind::MayInline => Method::Formula(0),
            Kind::Atomic(_) | Kind::Shuffle(..) | Kind::Vote => Method::Interpreted,
        }
    }

    fn computation(&self, step: &Step, operation: Operation, forms: &Forms) -> Method {
        let progression = |slot: Slot| match self.form(forms, slot) {
            Form::Affine(stride) => Some(Progression {
                stride,
                value: self.code.constant(slot),
            }),
            Form::Varying => None,
        };
        let [Some(a), Some(b), Some(c)] = step.from.map(progression) else {
            if self.is_logic(step, operation) {
                return Method::Logic;
            }
            let bounds = self.bounds_of(step, operation, forms);
            return bounds.map_or(Method::EachLane, Method::Countdown);
        };
        let is_irregular = self.observations.steps[step.number].irregular;
        match step.stride_of_result(operation, [a, b, c], &self.code.types) {
            Some(stride) if a.stride | b.stride == 0 || !is_irregular => Method::Formula(stride),
            _ if self.can_cross(step, operation, [a.stride, b.stride]) => Method::Crossing,
            _ => Method::EachLane,
        }
    }

    fn is_logic(&self, step: &Step, operation: Operation) -> bool {
        let is_predicate = |&slot: &Slot| {
            self.code.types[slot as usize] == Type::Predicate || self.code.constant(slot).is_some()
        };
        matches!(
            operation,
            Operation::Move | Operation::And | Operation::Or | Operation::Xor
        ) && step.ty == Type::Predicate
            && step.from.iter().chain([&step.to]).all(is_predicate)
    }

    /// If a step tests a formula for equality with words that seldom change, the register of those.
    fn bounds_of(&self, step: &Step, operation: Operation, forms: &Forms) -> Option<Slot> {
        const RUNS_FOR_WRITE: u64 = 6;
        let [first, second, _] = step.from;
        let bounds = match [first, second].map(|slot| self.form(forms, slot)) {
            [Form::Varying, Form::Affine(_)] => first,
            [Form::Affine(_), Form::Varying] => second,
            _ => return None,
        };
        let has_width = |slot: Slot| self.code.types[slot as usize].bits() == step.ty.bits();
        let is_integer = |slot: Slot| is_integer(self.code.types[slot as usize]);
        let suits = matches!(operation, Operation::Compare(EQUAL | UNEQUAL))
            && [first, second]
                .into_iter()
                .all(|slot| has_width(slot) && is_integer(slot))
            && !matches!(step.ty, Type::Float(_))
            && self.code.types[step.to as usize] == Type::Predicate
            && self.runs[step.number] >= RUNS_FOR_WRITE * self.writes[bounds as usize];
        suits.then_some(bounds)
    }

    /// Whether a step compares the order of integers whose small strides differ by 0 or a power of two.
    fn can_cross(&self, step: &Step, operation: Operation, strides: [u64; 2]) -> bool {
        let is_order = matches!(operation, Operation::Compare(outcomes) if !matches!(outcomes, EQUAL | UNEQUAL));
        let has_width = |slot: &Slot| self.code.types[*slot as usize].bits() >= step.ty.bits();
        let [a, b] = strides.map(|stride| stride as i64);
        is_order
            && is_integer(step.ty)
            && step.ty.bits() >= 32
            && step.from[..2].iter().all(has_width)
            && self.code.types[step.to as usize] == Type::Predicate
            && a.unsigned_abs().max(b.unsigned_abs()) < 1 << 20
            && a.abs_diff(b).count_ones() <= 1
    }
}
