//! Translates a planned function into Cranelift's IR, block by block.
//!
//! The code has a variable for the running lanes, and a stack slot for the lanes that wait at each block where
//! any can. After a block, the lanes at the lowest rank run next. All registers stay in memory, so
//! the code can be left at any block's start or end. It is entered only at the plan's [entries](Plan::entries).
//!
//! A block has up to two *versions*: one in which the running lanes are a constant, its
//! [usual lanes](Plan::usual_lanes), and one for any lanes.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::offset_of;
use std::ptr::NonNull;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{
    self, InstBuilder, JumpTableData, StackSlot, StackSlotData, StackSlotKind, Value,
};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, Variable};

use super::context::{self, Context, Status};
use super::plan::{Method, Plan};
use super::segments::{self, Segment, list};
use super::{CompiledBlock, Entry};
use crate::ptx::jit::backend::{Backend, BuilderExt, signature};
use crate::ptx::simt::code::{Rank, Reduction};
use crate::ptx::simt::observations::{FormList, Forms};
use crate::ptx::simt::registers::Slot;

/// A set of lanes, as a bit for each.
#[derive(Clone, Copy)]
pub(super) enum Lanes {
    Constant(u32),
    /// A number of 32 bits.
    Computed(Value),
}

/// Compiles a function, which takes its [`Context`] and returns a [`Status`].
pub(super) fn compile(
    (backend, stub): (&mut Backend, i64),
    plan: &Plan,
    waiting_places: &[Rank],
) -> Option<(NonNull<u8>, Vec<CompiledBlock>, Vec<Segment>)> {
    let convention = backend.convention();
    let (mut blocks, mut segments) = (Vec::new(), Vec::new());
    let address = backend.define(signature(convention, &[I64], &[I32]), |b, parameters| {
        let mut translator =
            Translator::new(b, plan, (convention, stub), parameters[0], waiting_places);
        translator.declare_countdowns();
        translator.dispatch();
        blocks.extend((0..plan.code.blocks.len()).map(|rank| translator.block(rank as Rank)));
        translator.finish();
        segments = translator.segments;
    })?;
    Some((address, blocks, segments))
}

/// What the code knows of one [test that ends a vector loop](super::countdowns).
#[derive(Clone, Copy)]
pub(super) struct Countdown {
    /// The step's number, and the register with the bounds.
    pub(super) step: usize,
    pub(super) bounds: Slot,
    /// The base of the formula when the lanes were last compared, and the least distance from a bound then.
    /// That is 0 if nothing is known.
    pub(super) base: Variable,
    pub(super) distance: Variable,
}

/// The fields of the [`Context`] that the [checks of accesses](super::accesses) read.
pub(super) type CheckValues = [Value; 4];

/// The bases of formulas, and the predicates, that the last segment has stored. The code also has those in
/// variables, which spares the next segment the wait for a store and a load.
#[derive(Default)]
pub(super) struct RecentBases {
    pub(super) variables: BTreeMap<Slot, Variable>,
    /// The slots whose variables hold what memory does, in the code that is being emitted.
    pub(super) here: BTreeSet<Slot>,
    /// The same on all ways so far to each later block.
    pub(super) at_blocks: BTreeMap<Rank, BTreeSet<Slot>>,
}

/// The state of translating one function. Its sibling files add the methods for steps.
pub(super) struct Translator<'a, 'f> {
    pub(super) b: &'a mut FunctionBuilder<'f>,
    pub(super) plan: &'a Plan<'a>,
    pub(super) convention: CallConv,
    /// The address of the [stub](super::callbacks).
    pub(super) stub: i64,
    /// The pointer to the [`Context`].
    pub(super) context: Value,
    /// The pointer to the first register. Each block loads it anew, or else Cranelift would do so at each use.
    pub(super) registers: Value,
    pub(super) recent: RecentBases,
    /// The running lanes.
    pub(super) lanes: Variable,
    /// The same, where the code that is being emitted knows them.
    pub(super) constant_lanes: Option<u32>,
    /// The packed [counts](super::counting) of each running lane, since the running lanes last changed.
    pub(super) counts: Variable,
    /// Present within a loop over the lanes that checks accesses.
    pub(super) loop_check_values: Option<CheckValues>,
    pub(super) countdowns: Vec<Countdown>,
    /// The block that is being translated.
    pub(super) rank: Rank,
    /// The lanes that wait at each block where any can. As variables they would crowd the loops over the lanes
    /// out of the host's registers.
    pub(super) waiting: BTreeMap<Rank, StackSlot>,
    /// The code at which lanes arrive at each block that they can reach.
    pub(super) arrivals: BTreeMap<Rank, ir::Block>,
    /// The code of each block's version for its usual lanes.
    pub(super) usual_versions: BTreeMap<Rank, ir::Block>,
    /// The code that returns. It takes the rank of the running lanes, and the status.
    exit: ir::Block,
    segments: Vec<Segment>,
}

impl<'a, 'f> Translator<'a, 'f> {
    fn new(
        b: &'a mut FunctionBuilder<'f>,
        plan: &'a Plan,
        (convention, stub): (CallConv, i64),
        context: Value,
        waiting_places: &[Rank],
    ) -> Self {
        let [lanes, counts] = [b.declare_var(I32), b.declare_var(I64)];
        let running = b.get(I32, context, offset_of!(Context, warp.lanes));
        let [no_lanes, no_counts] = [b.ins().iconst(I32, 0), b.word(0)];
        b.def_var(lanes, running);
        b.def_var(counts, no_counts);
        let mut empty_place = || {
            let place = StackSlotData::new(StackSlotKind::ExplicitSlot, I32.bytes(), 2);
            let place = b.create_sized_stack_slot(place);
            b.ins().stack_store(I64, no_lanes, place, 0);
            place
        };
        let waiting = BTreeMap::from_iter(waiting_places.iter().map(|&rank| (rank, empty_place())));
        let reached = (0..).zip(&plan.forms).filter(|(_, forms)| forms.is_some());
        let arrivals = reached.map(|(rank, _)| (rank, b.create_block())).collect();
        let ranks = (0..plan.forms.len() as Rank).filter(|&rank| plan.usual_lanes(rank).is_some());
        let usual_versions = ranks.map(|rank| (rank, b.create_block())).collect();
        let exit = b.cold_block();
        b.append_block_param(exit, I32);
        b.append_block_param(exit, I32);
        Self {
            counts,
            registers: b.get(I64, context, offset_of!(Context, warp.registers)),
            recent: RecentBases::default(),
            b,
            plan,
            convention,
            stub,
            constant_lanes: None,
            usual_versions,
            loop_check_values: None,
            countdowns: Vec::new(),
            rank: 0,
            context,
            lanes,
            waiting,
            arrivals,
            exit,
            segments: Vec::new(),
        }
    }

    /// Emits the jump to the block at which the lanes start.
    fn dispatch(&mut self) {
        let rank = self
            .b
            .get(I32, self.context, offset_of!(Context, warp.rank));
        let entries = &self.plan.entries;
        let &last = entries.last().expect("a compiled function has an entry");
        let mut call = |rank| {
            let entry = entries.get(&rank).unwrap_or(&last);
            self.b.func.dfg.block_call(self.arrivals[entry], &[])
        };
        let targets = Vec::from_iter((0..=last).map(&mut call));
        let table = JumpTableData::new(call(last), &targets);
        let table = self.b.create_jump_table(table);
        self.b.ins().br_table(rank, table);
    }

    /// Emits the code that returns.
    fn finish(&mut self) {
        self.b.switch_to_block(self.exit);
        let &[rank, status] = self.b.block_params(self.exit) else {
            unreachable!("the exit has two parameters")
        };
        self.constant_lanes = None;
        self.save_running_lanes(rank);
        let places = self.b.get(I64, self.context, offset_of!(Context, waiting));
        for (index, place) in Vec::from_iter(self.waiting.keys().copied())
            .into_iter()
            .enumerate()
        {
            let lanes = self.waiting_at(place);
            self.b.set(places, index * size_of::<u32>(), lanes);
        }
        self.b.ins().return_(&[status]);
    }

    /// Tells the context of the running lanes, their counts and their block.
    pub(super) fn save_running_lanes(&mut self, rank: Value) {
        self.flush_counts();
        let lanes = self.running_bits();
        self.b
            .set(self.context, offset_of!(Context, warp.rank), rank);
        self.b
            .set(self.context, offset_of!(Context, warp.lanes), lanes);
    }

    pub(super) fn leave(&mut self, rank: Rank, status: Status) {
        let status = self.b.ins().iconst(I32, status as i64);
        self.leave_with(rank, status);
    }

    fn leave_with(&mut self, rank: Rank, status: Value) {
        let rank = self.b.ins().iconst(I32, i64::from(rank));
        self.b.ins().jump(self.exit, &[rank.into(), status.into()]);
    }

    /// Runs `emit` on a rare way that is taken if `condition` is not zero, and that it must end.
    pub(super) fn rarely(&mut self, condition: Value, emit: impl FnOnce(&mut Self)) {
        let rare = self.b.cold_block();
        self.on_way(condition, rare, emit);
    }

    pub(super) fn on_way(
        &mut self,
        condition: Value,
        way: ir::Block,
        emit: impl FnOnce(&mut Self),
    ) {
        let next = self.b.next_block();
        self.b.ins().brif(condition, way, &[], next, &[]);
        self.b.seal_block(way);
        self.b.seal_block(next);
        self.b.switch_to_block(way);
        let constant_lanes = self.constant_lanes;
        emit(self);
        self.constant_lanes = constant_lanes;
        self.b.switch_to_block(next);
    }

    /// Emits code that runs only if `condition` is not zero.
    pub(super) fn only_if(&mut self, condition: Value, emit: impl FnOnce(&mut Self)) {
        let [way, after] = [(); 2].map(|()| self.b.next_block());
        self.b.ins().brif(condition, way, &[], after, &[]);
        self.b.seal_block(way);
        self.b.switch_to_block(way);
        emit(self);
        self.b.ins().jump(after, &[]);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }

    fn block(&mut self, rank: Rank) -> CompiledBlock {
        let plan = self.plan;
        let Some(forms) = &plan.forms[rank as usize] else {
            return CompiledBlock {
                is_limit: plan.is_limit(rank),
                ..CompiledBlock::default()
            };
        };
        let (usual, serves_any) = (plan.usual_lanes(rank), plan.serves_any_lanes(rank));
        (self.rank, self.constant_lanes) = (rank, None);
        self.b.switch_to_block(self.arrivals[&rank]);
        let mut at_end = FormList::default();
        if let Some(usual) = usual {
            let lanes = self.running_bits();
            let are_others = self
                .b
                .ins()
                .icmp_imm_u(IntCC::NotEqual, lanes, i64::from(usual));
            let (version, others) = match serves_any {
                true => (self.usual_versions[&rank], self.b.create_block()),
                false => (self.usual_versions[&rank], self.b.cold_block()),
            };
            self.b.ins().brif(are_others, others, &[], version, &[]);
            self.b.seal_block(others);
            self.b.switch_to_block(version);
            self.set_running(Lanes::Constant(usual));
            at_end = self.version(rank, forms.clone());
            self.b.switch_to_block(others);
            self.constant_lanes = None;
        }
        match serves_any {
            true => at_end = self.version(rank, forms.clone()),
            false => self.leave(rank, Status::AtStart),
        }
        let entry = match (plan.reduction(rank), usual) {
            _ if !plan.entries.contains(&rank) => Entry::Closed,
            (Some(reduction), _) if reduction.is_loop => Entry::Closed,
            (Some(_), Some(_)) => Entry::WholeWarp,
            _ if serves_any => Entry::Open,
            (_, Some(usual)) => Entry::Only(usual),
            (_, None) => Entry::Closed,
        };
        CompiledBlock {
            entry,
            is_limit: plan.is_limit(rank),
            at_end,
        }
    }

    /// Emits a version of a block, which starts with `forms`. Returns the forms after its steps.
    fn version(&mut self, rank: Rank, mut forms: Forms) -> FormList {
        let block = &self.plan.code.blocks[rank as usize];
        self.registers = (self.b).get(I64, self.context, offset_of!(Context, warp.registers));
        self.recent.here = (self.recent.at_blocks.get(&rank).cloned()).unwrap_or_default();
        self.forget_countdowns_in(rank, &forms);
        if let Some(reduction) = self.plan.reduction(rank) {
            self.reduction(rank, reduction, forms);
            return FormList::default();
        }
        if block.retries && self.constant_lanes.is_none() {
            let lanes = self.running_bits();
            let below = self.b.ins().iadd_imm_s(lanes, -1);
            let further_lanes = self.b.ins().band(lanes, below);
            self.rarely(further_lanes, |this| this.leave(rank, Status::AtStart));
        }
        self.count_block(block);
        for segment in segments::of_block(self.plan, rank, &mut forms) {
            self.segment(segment);
        }
        let at_end = list(self.plan, &forms, &block.live_at_end);
        self.end(rank, forms);
        at_end
    }

    /// Translates the reduction that starts at a block, for a whole warp.
    fn reduction(&mut self, rank: Rank, reduction: &Reduction, mut forms: Forms) {
        let lacks_lanes = self.lacks_lanes();
        self.rarely(lacks_lanes, |this| this.leave(rank, Status::AtStart));
        for &rank in &reduction.blocks {
            self.count_block(&self.plan.code.blocks[rank as usize]);
        }
        self.count_synchronisations(reduction.shuffles);
        self.reduce(reduction, &forms);
        reduction.apply(self.plan.code, &mut forms);
        self.expand_for(reduction.next, &forms, Lanes::Constant(u32::MAX));
        self.jump_to(reduction.next);
    }

    /// Emits a segment, and the call of the interpreter for when one of its checks fails.
    pub(super) fn segment(&mut self, segment: Segment) {
        let after = self.b.create_block();
        let is_interpreted = segment.methods == [Method::Interpreted];
        let fallback = if is_interpreted {
            self.b.create_block()
        } else {
            self.b.cold_block()
        };
        let (has_checks, next) = match segment.methods[0] {
            Method::Interpreted => (true, fallback),
            Method::Broadcast | Method::Shift => (self.shuffle(&segment, fallback), after),
            _ => (self.steps(&segment, fallback), after),
        };
        self.b.ins().jump(next, &[]);
        (self.recent.here).retain(|slot| segment.written.contains(slot));
        if has_checks {
            self.b.seal_block(fallback);
            self.b.switch_to_block(fallback);
            // A fault within the loop over the lanes has left only some of them running.
            let lanes = self.b.use_var(self.lanes);
            let index = self.b.word(self.segments.len() as i64);
            let status = self.call_back(context::interpret, &[index, lanes]);
            let status = self.b.ins().ireduce(I32, status);
            const { assert!(Status::Conforming as u32 == 0) };
            self.rarely(status, |this| this.leave_with(segment.rank, status));
            self.reload_recent();
            self.b.ins().jump(after, &[]);
            self.segments.push(segment);
        }
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }
}
