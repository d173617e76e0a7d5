//! Compiles the loop in which each running lane does the steps of a segment that differ by lane.
//!
//! A value that only later steps of the loop read stays in one of the host's registers.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{Block, BlockArg, InstBuilder, Value};
use micsim_ptx::Type;

use super::operands::{Operand, Source, words_offset};
use super::translate::Translator;
use crate::ptx::code::U64;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::jit::operations::{compute, machine_type, reinterpret};
use crate::ptx::simt::registers::Slot;
use crate::ptx::simt::step::{Kind, Step};

/// A computation or an access.
pub(super) struct LaneStep<'a> {
    pub(super) step: &'a Step,
    pub(super) from: [Operand; 3],
    /// The type of the register that the step writes.
    pub(super) ty: Type,
    /// For an access to adjacent elements that have been checked, the host's pointer to lane 0's element.
    pub(super) pointer: Option<Value>,
    /// Whether this is an access that is likely to be to local memory.
    pub(super) seems_local: bool,
}

#[derive(Default)]
pub(super) struct LaneLoop<'a> {
    pub(super) steps: Vec<LaneStep<'a>>,
    /// The registers that get a word for each lane, or a bit if they are predicates.
    pub(super) outputs: Vec<(Slot, Operand)>,
    /// Where the code goes if an access of one lane faults.
    pub(super) fallback: Option<Block>,
}

impl LaneStep<'_> {
    /// Whether this is an access that each lane has to check.
    pub(super) fn is_scattered(&self) -> bool {
        self.pointer.is_none() && !matches!(self.step.kind, Kind::Compute(_))
    }
}

impl LaneLoop<'_> {
    /// The outputs that are predicates.
    pub(super) fn predicates(&self) -> impl Iterator<Item = &(Slot, Operand)> {
        self.outputs
            .iter()
            .filter(|(_, operand)| operand.ty == Type::Predicate)
    }
}

impl Translator<'_, '_> {
    /// Emits the loop for `lanes`, with a second one of vector instructions if its steps suit those.
    pub(super) fn lane_loop(&mut self, lane_loop: &LaneLoop, lanes: Value) {
        let has_effect =
            |step: &LaneStep| matches!(step.step.kind, Kind::Store(_)) || step.is_scattered();
        if lane_loop.outputs.is_empty() && !lane_loop.steps.iter().any(has_effect) {
            return;
        }
        // The parameters of `after` are the lanes in which each predicate holds.
        let after = self.b.create_block();
        let holds = Vec::from_iter(
            lane_loop
                .predicates()
                .map(|_| self.b.append_block_param(after, I32)),
        );
        if lane_loop.suits_vectors() {
            let some_lanes = self.b.create_block();
            let needs_each_lane = self.needs_each_lane(lane_loop, lanes);
            self.b.branch_if(needs_each_lane, some_lanes);
            self.vector_loop(lane_loop, lanes, after);
            self.b.seal_block(some_lanes);
            self.b.switch_to_block(some_lanes);
        }
        self.scalar_loop(lane_loop, lanes, after);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
        for (&(slot, _), holds) in lane_loop.predicates().zip(holds) {
            self.store_predicate(slot, holds, lanes);
        }
    }

    /// Not zero if a loop must leave alone all but its `lanes`, or has too few of them for vectors.
    fn needs_each_lane(&mut self, lane_loop: &LaneLoop, lanes: Value) -> Value {
        let stores = |step: &LaneStep| matches!(step.step.kind, Kind::Store(_));
        if lane_loop.steps.iter().any(stores) {
            return self.b.ins().bnot(lanes);
        }
        let outputs = lane_loop
            .outputs
            .iter()
            .filter(|(_, it)| it.ty != Type::Predicate);
        let needing = self.lanes_that_need(&Vec::from_iter(outputs.map(|&(slot, _)| slot)));
        let are_few = (self.b.ins()).icmp_imm_u(IntCC::UnsignedLessThanOrEqual, lanes, 0xf);
        let are_few = self.b.ins().uextend(I32, are_few);
        self.b.ins().bor(needing, are_few)
    }

    /// Emits a loop over each stretch of adjacent `lanes`, of which there is at least one. `emit` is given
    /// the stretch's first lane and the one after its last.
    pub(super) fn for_each_stretch(
        &mut self,
        lanes: Value,
        emit: impl FnOnce(&mut Self, [Value; 2]),
    ) {
        let [stretch, after] = [(); 2].map(|()| self.b.next_block());
        let lanes = self.b.ins().uextend(I64, lanes);
        self.b.ins().jump(stretch, &[lanes.into()]);

        // Adding its lowest lane to a set clears the lowest stretch, and sets the lane after it.
        let rest = self.b.append_block_param(stretch, I64);
        self.b.switch_to_block(stretch);
        let negated = self.b.ins().ineg(rest);
        let lowest = self.b.ins().band(rest, negated);
        let carried = self.b.ins().iadd(rest, lowest);
        let ends = [rest, carried].map(|set| self.b.ins().ctz(set));
        emit(self, ends);
        let left = self.b.ins().band(rest, carried);
        self.b.ins().brif(left, stretch, &[left.into()], after, &[]);
        self.b.seal_block(stretch);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }

    /// Emits a loop over `lanes`, of which there is at least one.
    pub(super) fn for_each_lane(&mut self, lanes: Value, emit: impl FnOnce(&mut Self, Value)) {
        self.for_each_stretch(lanes, |this, [first, end]| {
            let [body, done] = [(); 2].map(|()| this.b.next_block());
            this.b.ins().jump(body, &[first.into()]);
            let lane = this.b.append_block_param(body, I64);
            this.b.switch_to_block(body);
            emit(this, lane);
            let next = this.b.ins().iadd_imm_u(lane, 1);
            let is_done = this.b.ins().icmp(IntCC::Equal, next, end);
            this.b.ins().brif(is_done, done, &[], body, &[next.into()]);
            this.b.seal_block(body);
            this.b.seal_block(done);
            this.b.switch_to_block(done);
        });
    }

    /// Emits a loop over `lanes`, which goes on to `after` with the lanes in which each predicate holds.
    fn scalar_loop(&mut self, lane_loop: &LaneLoop, lanes: Value, after: Block) {
        let none = self.b.ins().iconst(I32, 0);
        let holds = Vec::from_iter(lane_loop.predicates().map(|_| self.b.declare_var(I32)));
        holds.iter().for_each(|&holds| self.b.def_var(holds, none));
        let has_checks = lane_loop.steps.iter().any(LaneStep::is_scattered);
        self.loop_check_values = has_checks.then(|| self.check_values());
        self.for_each_lane(lanes, |this, lane| {
            for (&holds, bit) in holds.iter().zip(this.run_lane(lane_loop, lane)) {
                let so_far = this.b.use_var(holds);
                let so_far = this.b.ins().bor(so_far, bit);
                this.b.def_var(holds, so_far);
            }
        });
        self.loop_check_values = None;
        let holds = Vec::from_iter(
            holds
                .iter()
                .map(|&holds| BlockArg::from(self.b.use_var(holds))),
        );
        self.b.ins().jump(after, &holds);
    }

    /// Emits the steps and the outputs of one lane. Returns the lane's bit of each predicate.
    fn run_lane(&mut self, lane_loop: &LaneLoop, lane: Value) -> Vec<Value> {
        let mut results: Vec<Value> = Vec::new();
        let read =
            |this: &mut Self, results: &[Value], operand: Operand, ty: Type| match operand.source {
                Source::Result(index) => reinterpret(this.b, results[index], operand.ty, ty),
                _ => this.value_at(operand, ty, Some(lane)),
            };
        for &LaneStep {
            step,
            from,
            ty,
            pointer,
            seems_local,
        } in &lane_loop.steps
        {
            let element = match (pointer, &step.kind, lane_loop.fallback) {
                (Some(first), ..) => Some(self.element(first, lane, step.ty.size())),
                (None, Kind::Load(at) | Kind::Store(at), Some(fallback)) => {
                    let base = read(self, &results, from[0], U64);
                    let addr = self.b.ins().iadd_imm_s(base, at.offset);
                    Some(self.check_lane(step, (addr, seems_local), lane, fallback))
                }
                _ => None,
            };
            let result = match (&step.kind, element) {
                (&Kind::Compute(operation), _) => {
                    let types = operation.operand_types(step.ty);
                    let operands =
                        [0, 1, 2].map(|index| read(self, &results, from[index], types[index]));
                    let result = compute(self.b, self.convention, operation, step.ty, operands);
                    reinterpret(self.b, result, operation.result_type(step.ty), ty)
                }
                (Kind::Load(_), Some(element)) => {
                    let value = self.b.get(machine_type(step.ty), element, 0);
                    reinterpret(self.b, value, step.ty, ty)
                }
                (Kind::Store(_), Some(element)) => {
                    let value = read(self, &results, from[1], step.ty);
                    self.b.set(element, 0, value);
                    value
                }
                _ => unreachable!("a loop has only computations and checked accesses"),
            };
            results.push(result);
        }
        let word = self.element(self.registers, lane, 8);
        let mut bits = Vec::new();
        for &(slot, operand) in &lane_loop.outputs {
            let value = read(self, &results, operand, operand.ty);
            if operand.ty == Type::Predicate {
                let bit = self.b.ins().uextend(I32, value);
                bits.push(self.b.ins().ishl(bit, lane));
            } else {
                self.b.set(word, words_offset(slot), value);
            }
        }
        bits
    }
}
