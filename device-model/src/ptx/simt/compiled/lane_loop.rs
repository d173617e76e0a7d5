//! Compiles the loop in which each running lane does the steps of a segment that differ by lane.
//!
//! A value that only later steps of the loop read stays in one of the host's registers.

use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use cranelift_frontend::Variable;
use micsim_ptx::Type;

use super::operands::{Operand, Source, words_offset};
use super::translate::{Lanes, Translator};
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
    pub(super) fn is_store(&self) -> bool {
        matches!(self.step.kind, Kind::Store(_))
    }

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
    /// Emits the loop for `lanes`. If its steps suit vector instructions, those take all lanes that they can.
    pub(super) fn lane_loop(&mut self, lane_loop: &LaneLoop, lanes: Lanes) {
        let has_effect = |step: &LaneStep| step.is_store() || step.is_scattered();
        if lane_loop.outputs.is_empty() && !lane_loop.steps.iter().any(has_effect) {
            return;
        }
        // The lanes in which each predicate holds.
        let none = self.b.ins().iconst(I32, 0);
        let holds = Vec::from_iter(lane_loop.predicates().map(|_| self.b.declare_var(I32)));
        holds.iter().for_each(|&holds| self.b.def_var(holds, none));
        match (lane_loop.suits_vectors(), lanes) {
            (false, _) => self.scalar_loop(lane_loop, lanes, &holds),
            (true, Lanes::Constant(lanes)) => match self.vectors_of_pairs(lane_loop, lanes, &holds)
            {
                0 => {}
                rest => self.scalar_loop(lane_loop, Lanes::Constant(rest), &holds),
            },
            (true, Lanes::Computed(lanes)) => {
                let rest = self.vectors_of_lowest(lane_loop, lanes, &holds);
                self.only_if(rest, |this| {
                    this.scalar_loop(lane_loop, Lanes::Computed(rest), &holds)
                });
            }
        }
        for (&(slot, _), holds) in lane_loop.predicates().zip(holds) {
            let holds = self.b.use_var(holds);
            self.store_predicate(slot, holds, lanes);
        }
    }

    /// Adds the lanes in `bits` to those in which each predicate `holds`.
    pub(super) fn add_to_predicates(&mut self, holds: &[Variable], bits: Vec<Value>) {
        for (&holds, bits) in holds.iter().zip(bits) {
            let so_far = self.b.use_var(holds);
            let so_far = self.b.ins().bor(so_far, bits);
            self.b.def_var(holds, so_far);
        }
    }

    fn scalar_loop(&mut self, lane_loop: &LaneLoop, lanes: Lanes, holds: &[Variable]) {
        let has_checks = lane_loop.steps.iter().any(LaneStep::is_scattered);
        self.loop_check_values = has_checks.then(|| self.check_values());
        self.for_each_lane(lanes, |this, lane| {
            let bits = this.run_lane(lane_loop, lane);
            this.add_to_predicates(holds, bits);
        });
        self.loop_check_values = None;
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
