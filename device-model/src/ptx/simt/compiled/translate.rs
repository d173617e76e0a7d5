//! Translates a planned function into Cranelift's IR: its blocks, and the ways between them.
//!
//! The code has a variable for the running lanes, and one for the lanes that wait at each block where
//! any can. After a block, the lanes at the lowest rank run next. All registers stay in memory, so
//! the code can be entered at any block, and left at any block's start or end.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ptr::NonNull;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{self, InstBuilder, JumpTableData, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, Variable};

use super::context::{Context, Status};
use super::plan::{Method, Plan};
use super::segments::{self, Segment, list};
use super::{CompiledBlock, Entry};
use crate::ptx::code::Stop;
use crate::ptx::jit::backend::{Backend, BuilderExt, signature};
use crate::ptx::simt::code::{End, Rank, Reduction};
use crate::ptx::simt::observations::{Form, Forms};
use crate::ptx::simt::registers::Slot;

/// Compiles a function, which takes its [`Context`] and its registers and returns a [`Status`].
pub(super) fn compile(
    backend: &mut Backend,
    plan: &Plan,
    waiting_places: &[Rank],
) -> Option<(NonNull<u8>, Vec<CompiledBlock>, Vec<Segment>)> {
    let convention = backend.convention();
    // A plain call would have Cranelift keep the values of the loop around it on the stack.
    let stub = backend.define(
        signature(CallConv::PreserveAll, &[I64], &[]),
        |b, context| {
            let method = b.word(Context::check_lane as *const () as i64);
            b.call_at(method, signature(convention, &[I64], &[]), context);
            b.ins().return_(&[]);
        },
    )?;
    let (mut blocks, mut segments) = (Vec::new(), Vec::new());
    let address = backend.define(
        signature(convention, &[I64, I64], &[I32]),
        |b, parameters| {
            let mut translator = Translator::new(b, plan, convention, parameters, waiting_places);
            translator.check_lane_stub = stub.as_ptr() as i64;
            translator.declare_countdowns();
            translator.dispatch();
            blocks.extend((0..plan.code.blocks.len()).map(|rank| translator.block(rank as Rank)));
            translator.finish();
            segments = translator.segments;
        },
    )?;
    Some((address, blocks, segments))
}

/// The variables for [counting](super::counting).
pub(super) struct Counters {
    /// The packed counts of each running lane, since the running lanes last changed.
    pub(super) counts: Variable,
    /// The instructions that the warp has issued in its quantum, without those.
    pub(super) issues: Variable,
}

impl Counters {
    fn new(b: &mut FunctionBuilder, context: Value) -> Self {
        let [counts, issues] = [b.declare_var(I64), b.declare_var(I64)];
        let [none, so_far] = [b.word(0), b.get(I64, context, offset_of!(Context, issues))];
        b.def_var(counts, none);
        b.def_var(issues, so_far);
        Self { counts, issues }
    }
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
pub(super) type CheckValues = [Value; 6];

/// The state of translating one function. Its sibling files add the methods for steps.
pub(super) struct Translator<'a, 'f> {
    pub(super) b: &'a mut FunctionBuilder<'f>,
    pub(super) plan: &'a Plan<'a>,
    pub(super) convention: CallConv,
    /// The address of code that calls [`Context::check_lane`], and preserves all registers.
    pub(super) check_lane_stub: i64,
    /// The pointer to the [`Context`].
    pub(super) context: Value,
    /// The pointer to the first register.
    pub(super) registers: Value,
    /// The running lanes.
    pub(super) lanes: Variable,
    pub(super) counters: Counters,
    /// Present within a loop over the lanes that checks accesses.
    pub(super) loop_check_values: Option<CheckValues>,
    pub(super) countdowns: Vec<Countdown>,
    /// The block that is being translated.
    rank: Rank,
    /// The lanes that wait at each block where any can.
    waiting: BTreeMap<Rank, Variable>,
    /// The code at which lanes arrive at each block that they can reach.
    arrivals: BTreeMap<Rank, ir::Block>,
    /// The code that returns. It takes the rank of the running lanes, and the status.
    exit: ir::Block,
    segments: Vec<Segment>,
}

impl<'a, 'f> Translator<'a, 'f> {
    fn new(
        b: &'a mut FunctionBuilder<'f>,
        plan: &'a Plan,
        convention: CallConv,
        parameters: &[Value],
        waiting_places: &[Rank],
    ) -> Self {
        let context = parameters[0];
        let mut variable = |offset: Option<usize>| {
            let variable = b.declare_var(I32);
            let value = match offset {
                Some(offset) => b.get(I32, context, offset),
                None => b.ins().iconst(I32, 0),
            };
            b.def_var(variable, value);
            variable
        };
        let lanes = variable(Some(offset_of!(Context, lanes)));
        let waiting = waiting_places
            .iter()
            .map(|&rank| (rank, variable(None)))
            .collect();
        let reached = (0..).zip(&plan.forms).filter(|(_, forms)| forms.is_some());
        let arrivals = reached.map(|(rank, _)| (rank, b.create_block())).collect();
        let exit = b.cold_block();
        b.append_block_param(exit, I32);
        b.append_block_param(exit, I32);
        Self {
            counters: Counters::new(b, context),
            b,
            plan,
            convention,
            check_lane_stub: 0,
            loop_check_values: None,
            countdowns: Vec::new(),
            rank: 0,
            context,
            registers: parameters[1],
            lanes,
            waiting,
            arrivals,
            exit,
            segments: Vec::new(),
        }
    }

    /// Emits the jump to the block at which the lanes start.
    fn dispatch(&mut self) {
        let rank = self.b.get(I32, self.context, offset_of!(Context, rank));
        let (&last, &any) = self
            .arrivals
            .last_key_value()
            .expect("a compiled function has been visited");
        let mut call = |rank| {
            self.b
                .func
                .dfg
                .block_call(*self.arrivals.get(&rank).unwrap_or(&any), &[])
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
        self.flush_counts();
        self.save_issues();
        let lanes = self.b.use_var(self.lanes);
        self.b.set(self.context, offset_of!(Context, rank), rank);
        self.b.set(self.context, offset_of!(Context, lanes), lanes);
        let places = self.b.get(I64, self.context, offset_of!(Context, waiting));
        for (index, &waiting) in self.waiting.values().enumerate() {
            let lanes = self.b.use_var(waiting);
            self.b.set(places, index * size_of::<u32>(), lanes);
        }
        self.b.ins().return_(&[status]);
    }

    fn leave(&mut self, rank: Rank, status: Status) {
        let status = self.b.ins().iconst(I32, status as i64);
        self.leave_with(rank, status);
    }

    fn leave_with(&mut self, rank: Rank, status: Value) {
        let rank = self.b.ins().iconst(I32, i64::from(rank));
        self.b.ins().jump(self.exit, &[rank.into(), status.into()]);
    }

    /// Runs `emit` on a rare way that is taken if `condition` is not zero, and that it must end.
    fn rarely(&mut self, condition: Value, emit: impl FnOnce(&mut Self)) {
        let rare = self.b.cold_block();
        self.on_way(condition, rare, emit);
    }

    fn on_way(&mut self, condition: Value, way: ir::Block, emit: impl FnOnce(&mut Self)) {
        let next = self.b.create_block();
        self.b.ins().brif(condition, way, &[], next, &[]);
        self.b.seal_block(way);
        self.b.seal_block(next);
        self.b.switch_to_block(way);
        emit(self);
        self.b.switch_to_block(next);
    }

    fn block(&mut self, rank: Rank) -> CompiledBlock {
        let block = &self.plan.code.blocks[rank as usize];
        let Some(mut forms) = self.plan.forms[rank as usize].clone() else {
            return CompiledBlock::default();
        };
        let mut compiled = CompiledBlock {
            entry: match self.plan.reduction(rank) {
                _ if !self.plan.is_compiled(rank) => Entry::Closed,
                Some(reduction) if reduction.is_loop => Entry::Closed,
                Some(_) => Entry::WholeWarp,
                None => Entry::Open,
            },
            at_start: list(self.plan, &forms, &block.live_at_start),
            at_end: Default::default(),
        };
        self.rank = rank;
        self.b.switch_to_block(self.arrivals[&rank]);
        self.join_waiting_lanes(rank);
        if !self.plan.is_compiled(rank) {
            self.leave(rank, Status::AtStart);
            return compiled;
        }
        let max_rank = self.b.get(I32, self.context, offset_of!(Context, max_rank));
        let yields =
            self.b
                .ins()
                .icmp_imm_u(IntCC::UnsignedLessThanOrEqual, max_rank, i64::from(rank));
        self.rarely(yields, |this| this.leave(rank, Status::AtStart));
        self.forget_countdowns_in(rank, &forms);
        if let Some(reduction) = self.plan.reduction(rank) {
            self.reduction(rank, reduction, forms);
            return compiled;
        }
        if block.retries {
            let lanes = self.b.use_var(self.lanes);
            let below = self.b.ins().iadd_imm_s(lanes, -1);
            let further_lanes = self.b.ins().band(lanes, below);
            self.rarely(further_lanes, |this| this.leave(rank, Status::AtStart));
        }
        self.count_block(block);
        for segment in segments::of_block(self.plan, rank, &mut forms) {
            self.segment(segment);
        }
        compiled.at_end = list(self.plan, &forms, &block.live_at_end);
        self.end(rank, forms);
        compiled
    }

    /// Translates the reduction that starts at a block. Any but a whole warp leaves it to the interpreter.
    fn reduction(&mut self, rank: Rank, reduction: &Reduction, mut forms: Forms) {
        let (lanes, all) = (self.b.use_var(self.lanes), self.synchronising_lanes());
        let both = self.b.ins().band(lanes, all);
        let missing = self.b.ins().bnot(both);
        self.rarely(missing, |this| this.leave(rank, Status::AtStart));
        for &rank in &reduction.blocks {
            self.count_block(&self.plan.code.blocks[rank as usize]);
        }
        self.count_synchronisations(reduction.shuffles);
        self.reduce(reduction, &forms);
        reduction.apply(&mut forms);
        self.expand_for(reduction.next, &forms, lanes);
        self.b.ins().jump(self.arrivals[&reduction.next], &[]);
    }

    fn synchronising_lanes(&mut self) -> Value {
        (self.b).get(I32, self.context, offset_of!(Context, synchronising))
    }

    /// Leaves at the stop of a block with the registers ready for the `next`, unless `is_unready` is not
    /// zero.
    fn pause(&mut self, [rank, next]: [Rank; 2], forms: &Forms, is_unready: Value) {
        self.rarely(is_unready, |this| this.leave(rank, Status::AtEnd));
        let lanes = self.b.use_var(self.lanes);
        self.expand_for(next, forms, lanes);
        self.leave(rank, Status::Paused);
    }

    /// The lanes, other than the running ones, that may need their values in any of `slots`.
    pub(super) fn lanes_that_need(&mut self, slots: &[Slot]) -> Value {
        let mut lanes = self
            .b
            .get(I32, self.context, offset_of!(Context, bystanders));
        for place in &self.plan.waiting[self.rank as usize] {
            let live = &self.plan.code.blocks[*place as usize].live_at_start;
            if slots.iter().any(|&slot| live[slot as usize]) {
                let waiting = self.b.use_var(self.waiting[place]);
                lanes = self.b.ins().bor(lanes, waiting);
            }
        }
        lanes
    }

    /// Adds the lanes that wait at a block to the running ones.
    fn join_waiting_lanes(&mut self, rank: Rank) {
        let Some(&waiting) = self.waiting.get(&rank) else {
            return;
        };
        let (joining, joined) = (self.b.use_var(waiting), self.b.create_block());
        let way = self.b.create_block();
        self.on_way(joining, way, |this| {
            this.flush_counts();
            let lanes = this.b.use_var(this.lanes);
            let lanes = this.b.ins().bor(lanes, joining);
            this.take_turn(rank, lanes);
            this.b.ins().jump(joined, &[]);
        });
        self.b.ins().jump(joined, &[]);
        self.b.seal_block(joined);
        self.b.switch_to_block(joined);
    }

    /// Makes `lanes` the running ones, and leaves none waiting at the block `rank`.
    fn take_turn(&mut self, rank: Rank, lanes: Value) {
        let none = self.b.ins().iconst(I32, 0);
        self.b.def_var(self.waiting[&rank], none);
        self.forget_countdowns(|_| true);
        self.b.def_var(self.lanes, lanes);
    }

    fn wait_at(&mut self, rank: Rank, lanes: Value) {
        let waiting = self.b.use_var(self.waiting[&rank]);
        let waiting = self.b.ins().bor(waiting, lanes);
        self.b.def_var(self.waiting[&rank], waiting);
    }

    /// Emits a segment, and the call of the interpreter for when one of its checks fails.
    fn segment(&mut self, segment: Segment) {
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
        if has_checks {
            self.b.seal_block(fallback);
            self.b.switch_to_block(fallback);
            let function = self.b.word(Context::interpret as *const () as i64);
            let index = self.b.ins().iconst(I32, self.segments.len() as i64);
            let arguments = [self.context, index, self.b.use_var(self.lanes)];
            let signature = signature(self.convention, &[I64, I32, I32], &[I32]);
            let status = self
                .b
                .call_at(function, signature, &arguments)
                .expect("the signature has a result");
            const { assert!(Status::Conforming as u32 == 0) };
            self.rarely(status, |this| this.leave_with(segment.rank, status));
            self.b.ins().jump(after, &[]);
            self.segments.push(segment);
        }
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }

    /// Translates the end of a block, at which the registers have `forms`.
    fn end(&mut self, rank: Rank, mut forms: Forms) {
        let block = &self.plan.code.blocks[rank as usize];
        let (stop, next) = match (block.end, self.plan.after_stop(block, &forms)) {
            (End::Jump(next), _) => return self.go(rank, next, &forms),
            (End::Branch(predicate, ways), _) => return self.branch(rank, predicate, ways, &forms),
            (End::Stop(stop, _), Some(next)) => (stop, next),
            (End::Stop(..), None) => return self.leave(rank, Status::AtEnd),
        };
        if stop == Stop::Loop && !block.is_inside_reduction {
            let is_used_up = self.has_used_up_issues();
            self.rarely(is_used_up, |this| {
                let mut waiting = this.b.ins().iconst(I32, 0);
                for place in &this.plan.waiting[rank as usize] {
                    let lanes = this.b.use_var(this.waiting[place]);
                    waiting = this.b.ins().bor(waiting, lanes);
                }
                this.pause([rank, next], &forms, waiting);
            });
        } else if let Stop::WarpSync(_) | Stop::Barrier { .. } = stop {
            let (lanes, all) = (self.b.use_var(self.lanes), self.synchronising_lanes());
            let mut must_wait = self.b.ins().bxor(lanes, all);
            if let Stop::Barrier { .. } = stop {
                return self.pause([rank, next], &forms, must_wait);
            }
            if let Some(lacks_source) = self.lacks_source(block, &forms) {
                must_wait = self.b.ins().bor(must_wait, lacks_source);
            }
            self.rarely(must_wait, |this| this.leave(rank, Status::AtEnd));
            self.count_synchronisations(1);
            if block.synchronisation.is_some() {
                let steps = block.steps.len()..block.steps.len() + 1;
                let live = &self.plan.code.blocks[next as usize].live_at_start;
                self.segment(Segment::new(self.plan, rank, steps, &mut forms, live));
            }
            let lanes = self.b.use_var(self.lanes);
            self.expand_for(next, &forms, lanes);
            self.b.ins().jump(self.arrivals[&next], &[]);
            return;
        }
        self.go(rank, next, &forms);
    }

    fn branch(&mut self, rank: Rank, predicate: u32, [taken, otherwise]: [Rank; 2], forms: &Forms) {
        let lanes = self.b.use_var(self.lanes);
        let holds = self.stored_predicate(predicate);
        let holds = self.b.ins().band(holds, lanes);
        let fails = self.b.ins().bxor(holds, lanes);
        let way = self.b.create_block();
        let none_holds = self.b.ins().icmp_imm_u(IntCC::Equal, holds, 0);
        self.on_way(none_holds, way, |this| this.go(rank, otherwise, forms));
        if self.plan.parts(rank, predicate, forms) && taken != otherwise {
            let mut ways = [(taken, holds), (otherwise, fails)];
            ways.sort_by_key(|&(rank, _)| rank);
            let [(first, running), (second, waiting)] = ways;
            let way = self.b.create_block();
            self.on_way(fails, way, |this| {
                this.flush_counts();
                this.expand_for(second, forms, waiting);
                this.wait_at(second, waiting);
                this.b.def_var(this.lanes, running);
                this.go(rank, first, forms);
            });
        } else if self.plan.form(forms, predicate) == Form::Varying {
            self.rarely(fails, |this| this.leave(rank, Status::AtEnd));
        }
        self.go(rank, taken, forms);
    }

    /// Takes the running lanes from one block to the next, and goes on with whichever come first.
    fn go(&mut self, from: Rank, to: Rank, forms: &Forms) {
        let lanes = self.b.use_var(self.lanes);
        self.expand_for(to, forms, lanes);
        for &earlier in self.plan.waiting[from as usize].range(..to) {
            let (waiting, way) = (
                self.b.use_var(self.waiting[&earlier]),
                self.b.create_block(),
            );
            self.on_way(waiting, way, |this| {
                this.flush_counts();
                this.wait_at(to, lanes);
                this.take_turn(earlier, waiting);
                this.b.ins().jump(this.arrivals[&earlier], &[]);
            });
        }
        self.b.ins().jump(self.arrivals[&to], &[]);
    }
}
