//! Translates a planned function into Cranelift's IR: its blocks, and the ways between them.
//!
//! The code has a variable for the running lanes, and one for the lanes that wait at each block where
//! any can. After a block, the lanes at the lowest rank run next. All registers stay in memory, so
//! the code can be entered at any block, and left at any block's start or end.
//!
//! A block has up to two *versions*: one in which the running lanes are a constant, its
//! [usual lanes](Plan::usual_lanes), and one for any lanes.

use std::collections::BTreeMap;
use std::mem::offset_of;
use std::ptr::NonNull;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{self, InstBuilder, JumpTableData, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::{FunctionBuilder, Variable};

use super::context::{self, Context, Status};
use super::plan::{Method, Plan};
use super::segments::{self, Segment, list};
use super::{CompiledBlock, Entry};
use crate::ptx::code::{LaneField, Stop, U64};
use crate::ptx::jit::backend::{Backend, BuilderExt, signature};
use crate::ptx::simt::code::{End, Rank, Reduction};
use crate::ptx::simt::observations::{Form, FormList, Forms};
use crate::ptx::simt::registers::Slot;
use crate::ptx::warp::BarrierArrival;

/// A set of lanes, as a bit for each.
#[derive(Clone, Copy)]
pub(super) enum Lanes {
    Constant(u32),
    /// A number of 32 bits.
    Computed(Value),
}

/// Compiles a function, which takes its [`Context`] and its registers and returns a [`Status`].
pub(super) fn compile(
    (backend, stub): (&mut Backend, i64),
    plan: &Plan,
    waiting_places: &[Rank],
) -> Option<(NonNull<u8>, Vec<CompiledBlock>, Vec<Segment>)> {
    let convention = backend.convention();
    let (mut blocks, mut segments) = (Vec::new(), Vec::new());
    let address = backend.define(
        signature(convention, &[I64, I64], &[I32]),
        |b, parameters| {
            let mut translator = Translator::new(b, plan, convention, parameters, waiting_places);
            translator.stub = stub;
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
        let [none, so_far] = [
            b.word(0),
            b.get(I64, context, offset_of!(Context, warp.issues)),
        ];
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
    /// The address of the [stub](super::callbacks).
    pub(super) stub: i64,
    /// The pointer to the [`Context`].
    pub(super) context: Value,
    /// The pointer to the first register.
    pub(super) registers: Value,
    /// The running lanes.
    pub(super) lanes: Variable,
    /// The same, where the code that is being emitted knows them.
    pub(super) constant_lanes: Option<u32>,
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
    /// The code of each block's version for its usual lanes.
    usual_versions: BTreeMap<Rank, ir::Block>,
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
        let lanes = variable(Some(offset_of!(Context, warp.lanes)));
        let waiting = waiting_places
            .iter()
            .map(|&rank| (rank, variable(None)))
            .collect();
        let reached = (0..).zip(&plan.forms).filter(|(_, forms)| forms.is_some());
        let arrivals = reached.map(|(rank, _)| (rank, b.create_block())).collect();
        let ranks = (0..plan.forms.len() as Rank).filter(|&rank| plan.usual_lanes(rank).is_some());
        let usual_versions = ranks.map(|rank| (rank, b.create_block())).collect();
        let exit = b.cold_block();
        b.append_block_param(exit, I32);
        b.append_block_param(exit, I32);
        Self {
            counters: Counters::new(b, context),
            b,
            plan,
            convention,
            stub: 0,
            constant_lanes: None,
            usual_versions,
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
        let rank = self
            .b
            .get(I32, self.context, offset_of!(Context, warp.rank));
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
        self.constant_lanes = None;
        self.save_running_lanes(rank);
        let places = self.b.get(I64, self.context, offset_of!(Context, waiting));
        for (index, &waiting) in self.waiting.values().enumerate() {
            let lanes = self.b.use_var(waiting);
            self.b.set(places, index * size_of::<u32>(), lanes);
        }
        self.b.ins().return_(&[status]);
    }

    /// Tells the context of the running lanes, their counts and their block.
    fn save_running_lanes(&mut self, rank: Value) {
        self.flush_counts();
        self.save_issues();
        let lanes = self.running_bits();
        self.b
            .set(self.context, offset_of!(Context, warp.rank), rank);
        self.b
            .set(self.context, offset_of!(Context, warp.lanes), lanes);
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
            return CompiledBlock::default();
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
            (Some(reduction), _) if reduction.is_loop => Entry::Closed,
            (Some(_), Some(_)) => Entry::WholeWarp,
            _ if serves_any => Entry::Open,
            (_, Some(usual)) => Entry::Only(usual),
            (_, None) => Entry::Closed,
        };
        CompiledBlock { entry, at_end }
    }

    /// Emits a version of a block, which starts with `forms`. Returns the forms after its steps.
    fn version(&mut self, rank: Rank, mut forms: Forms) -> FormList {
        let block = &self.plan.code.blocks[rank as usize];
        let max_rank = self
            .b
            .get(I32, self.context, offset_of!(Context, warp.max_rank));
        let yields =
            self.b
                .ins()
                .icmp_imm_u(IntCC::UnsignedLessThanOrEqual, max_rank, i64::from(rank));
        self.rarely(yields, |this| this.leave(rank, Status::AtStart));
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
        let synchronising = self.synchronising_lanes();
        let missing = self.b.ins().bnot(synchronising);
        self.rarely(missing, |this| this.leave(rank, Status::AtStart));
        for &rank in &reduction.blocks {
            self.count_block(&self.plan.code.blocks[rank as usize]);
        }
        self.count_synchronisations(reduction.shuffles);
        self.reduce(reduction, &forms);
        reduction.apply(self.plan.code, &mut forms);
        self.expand_for(reduction.next, &forms, Lanes::Constant(u32::MAX));
        self.jump_to(reduction.next);
    }

    /// Has the running lanes start a block, whose forms they have.
    fn jump_to(&mut self, rank: Rank) {
        let usual = self.plan.usual_lanes(rank);
        let target = match usual.is_some() && usual == self.constant_lanes {
            true => self.usual_versions[&rank],
            false => self.arrivals[&rank],
        };
        self.b.ins().jump(target, &[]);
    }

    fn synchronising_lanes(&mut self) -> Value {
        (self.b).get(I32, self.context, offset_of!(Context, warp.synchronising))
    }

    /// Returns `status` from the stop of a block, with the registers ready for the `next`. No lanes may wait.
    fn pause(&mut self, [rank, next]: [Rank; 2], forms: &Forms, status: Status) {
        let running = self.running();
        self.expand_for(next, forms, running);
        let [rank, next, status] =
            [rank, next, status as u32].map(|number| self.b.ins().iconst(I32, i64::from(number)));
        self.save_running_lanes(rank);
        (self.b).set(self.context, offset_of!(Context, next_rank), next);
        self.b.ins().return_(&[status]);
    }

    /// Makes the arrival of the running lanes at a barrier, whose operands they all share.
    fn arrive(&mut self, waits: bool) {
        let [number, expected, vote] = LaneField::BARRIER_OPERANDS.map(|field| {
            let operand = self.stored(self.plan.code.field(field), Form::UNIFORM);
            self.value_at(operand, U64, None)
        });
        let (lanes, vote) = (self.running_bits(), self.b.ins().band_imm_u(vote, 1));
        let all_if_true = self.b.ins().bmask(I32, vote);
        let votes = self.b.ins().band(lanes, all_if_true);
        let waits = self.b.ins().iconst(I8, i64::from(waits));
        let arrival = self.b.get(I64, self.context, offset_of!(Context, arrival));
        for (offset, value) in [
            (offset_of!(BarrierArrival, lanes), lanes),
            (offset_of!(BarrierArrival, waits), waits),
            (offset_of!(BarrierArrival, number), number),
            (offset_of!(BarrierArrival, expected), expected),
            (offset_of!(BarrierArrival, votes), votes),
        ] {
            self.b.set(arrival, offset, value);
        }
    }

    /// The lanes, other than the running ones, that may need their values in any of `slots`.
    pub(super) fn lanes_that_need(&mut self, slots: &[Slot]) -> Value {
        let mut lanes = self
            .b
            .get(I32, self.context, offset_of!(Context, warp.bystanders));
        for place in &self.plan.waiting[self.rank as usize] {
            let is_needed =
                |&slot| (self.plan).is_needed_by_waiting_lanes(slot, [self.rank, *place]);
            if slots.iter().any(is_needed) {
                let waiting = self.b.use_var(self.waiting[place]);
                lanes = self.b.ins().bor(lanes, waiting);
            }
        }
        lanes
    }

    /// Makes `lanes` the running ones, leaves none waiting at the block `rank`, and starts that block.
    fn take_turn(&mut self, rank: Rank, lanes: Value) {
        let none = self.b.ins().iconst(I32, 0);
        self.b.def_var(self.waiting[&rank], none);
        self.forget_countdowns(|_| true);
        self.set_running(Lanes::Computed(lanes));
        self.jump_to(rank);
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
            // A fault within the loop over the lanes has left only some of them running.
            let lanes = self.b.use_var(self.lanes);
            let index = self.b.word(self.segments.len() as i64);
            let status = self.call_back(context::interpret, &[index, lanes]);
            let status = self.b.ins().ireduce(I32, status);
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
                this.rarely(waiting, |this| this.leave(rank, Status::AtEnd));
                this.pause([rank, next], &forms, Status::Paused);
            });
        } else if let Stop::WarpSync(_) | Stop::Barrier { .. } = stop {
            let (lanes, all) = (self.running_bits(), self.synchronising_lanes());
            let mut must_wait = self.b.ins().bxor(lanes, all);
            if let Some(lacks_source) = self.lacks_source(block, &forms) {
                must_wait = self.b.ins().bor(must_wait, lacks_source);
            }
            self.rarely(must_wait, |this| this.leave(rank, Status::AtEnd));
            self.count_synchronisations(1);
            if let Stop::Barrier { waits } = stop {
                self.arrive(waits);
                return self.pause([rank, next], &forms, Status::Arrived);
            }
            if block.synchronisation.is_some() {
                let steps = block.steps.len()..block.steps.len() + 1;
                let live = &self.plan.code.blocks[next as usize].live_at_start;
                self.segment(Segment::new(self.plan, rank, steps, &mut forms, live));
            }
            let running = self.running();
            self.expand_for(next, &forms, running);
            return self.jump_to(next);
        }
        self.go(rank, next, &forms);
    }

    fn branch(&mut self, rank: Rank, predicate: u32, [taken, otherwise]: [Rank; 2], forms: &Forms) {
        let lanes = self.running_bits();
        let holds = self.stored_predicate(predicate);
        let holds = self.b.ins().band(holds, lanes);
        let fails = self.b.ins().bxor(holds, lanes);
        let way = self.b.create_block();
        let none_holds = self.b.ins().icmp_imm_u(IntCC::Equal, holds, 0);
        self.on_way(none_holds, way, |this| this.go(rank, otherwise, forms));
        let is_one_lane = self.constant_lanes.is_some_and(u32::is_power_of_two);
        let may_part = self.plan.form(forms, predicate) == Form::Varying && !is_one_lane;
        if may_part && self.plan.parts(rank, predicate, forms) && taken != otherwise {
            let mut ways = [(taken, holds), (otherwise, fails)];
            ways.sort_by_key(|&(rank, _)| rank);
            let way = self.b.create_block();
            self.on_way(fails, way, |this| this.part(rank, ways, forms));
        } else if may_part {
            self.rarely(fails, |this| this.leave(rank, Status::AtEnd));
        }
        self.go(rank, taken, forms);
    }

    /// Sends the running lanes two `ways`, each to a block. Those of the first run, and the others wait.
    fn part(&mut self, rank: Rank, ways: [(Rank, Value); 2], forms: &Forms) {
        let [(first, running), (second, waiting)] = ways;
        self.flush_counts();
        self.wait_at(second, waiting);
        let go_on = |this: &mut Self, running: Lanes, waiting: Lanes| {
            this.expand_for(second, forms, waiting);
            this.set_running(running);
            this.go(rank, first, forms);
        };
        if let Some((all, usual)) = self.constant_lanes.zip(self.plan.usual_lanes(first))
            && usual & !all == 0
            && usual != all
        {
            let are_usual = self
                .b
                .ins()
                .icmp_imm_u(IntCC::Equal, running, i64::from(usual));
            let way = self.b.create_block();
            self.on_way(are_usual, way, |this| {
                go_on(this, Lanes::Constant(usual), Lanes::Constant(all ^ usual))
            });
        }
        go_on(self, Lanes::Computed(running), Lanes::Computed(waiting));
    }

    /// Takes the running lanes from one block to the next, and goes on with whichever come first. Lanes that
    /// wait at that block join them.
    fn go(&mut self, from: Rank, to: Rank, forms: &Forms) {
        let running = self.running();
        self.expand_for(to, forms, running);
        for &place in self.plan.waiting[from as usize].range(..=to) {
            let (waiting, way) = (self.b.use_var(self.waiting[&place]), self.b.create_block());
            self.on_way(waiting, way, |this| {
                this.flush_counts();
                let lanes = this.bits_of(running);
                let next = match place == to {
                    true => this.b.ins().bor(lanes, waiting),
                    false => {
                        this.wait_at(to, lanes);
                        waiting
                    }
                };
                this.take_turn(place, next);
            });
        }
        self.jump_to(to);
    }
}
