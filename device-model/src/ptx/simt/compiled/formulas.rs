//! Compiles the steps of a [segment](super::segments), and itself those that work on formulas.
//!
//! The other steps are collected as [`LaneStep`]s, for the one loop that ends the segment.

use std::collections::BTreeMap;
use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{self, InstBuilder, Value};
use micsim_ptx::Type;

use super::lane_loop::{LaneLoop, LaneStep};
use super::plan::Method;
use super::segments::Segment;
use super::translate::Translator;
use crate::ptx::code::{EQUAL, GREATER, LESS, Operation, U64};
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::jit::operations::{compute, constant, machine_type, reinterpret};
use crate::ptx::simt::code::Rank;
use crate::ptx::simt::observations::{Form, Forms};
use crate::ptx::simt::registers::{Register, Slot};
use crate::ptx::simt::step::{Kind, Step};
use crate::ptx::warp::LANES;

/// Where the lanes' values of a register are, at some point of a segment.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Constant(u64),
    /// The base of a formula, and its stride. A predicate's base is 0 or 1.
    Formula(Value, u64),
    /// The lanes in which a predicate holds.
    Lanes(Value),
    /// The words that this register has when the segment starts.
    Words(Slot),
    /// The result of the loop's step with this index.
    Result(usize),
}

/// A register's value, with the register's type.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) source: Source,
    pub(super) ty: Type,
}

impl Operand {
    pub(super) fn stride(self) -> u64 {
        match self.source {
            Source::Formula(_, stride) => stride,
            _ => 0,
        }
    }
}

pub(super) fn words_offset(slot: Slot) -> usize {
    slot as usize * size_of::<Register>() + offset_of!(Register, words)
}

fn base_offset(slot: Slot) -> usize {
    slot as usize * size_of::<Register>() + offset_of!(Register, formula.base)
}

impl Translator<'_, '_> {
    pub(super) fn stored_predicate(&mut self, slot: Slot) -> Value {
        self.b.get(I32, self.registers, base_offset(slot))
    }

    /// Sets a predicate for `lanes` to whether they are in `holds`.
    pub(super) fn store_predicate(&mut self, slot: Slot, holds: Value, lanes: Value) {
        let old = self.stored_predicate(slot);
        let new = self.b.ins().bitselect(lanes, holds, old);
        self.b.set(self.registers, base_offset(slot), new);
    }

    pub(super) fn store_base(&mut self, slot: Slot, base: Value) {
        self.b.set(self.registers, base_offset(slot), base);
    }

    /// A register as it lies in memory, in `form`.
    pub(super) fn stored(&mut self, slot: Slot, form: Form) -> Operand {
        let ty = self.plan.code.types[slot as usize];
        let source = match (self.plan.code.constant(slot), form, ty) {
            (Some(word), ..) => Source::Constant(word),
            (_, Form::Varying, Type::Predicate) => Source::Lanes(self.stored_predicate(slot)),
            (_, Form::Varying, _) => Source::Words(slot),
            (_, Form::Affine(_), Type::Predicate) => {
                let (holds, lanes) = (self.stored_predicate(slot), self.b.use_var(self.lanes));
                let holds = self.b.ins().band(holds, lanes);
                Source::Formula(self.b.ins().icmp_imm_u(IntCC::NotEqual, holds, 0), 0)
            }
            (_, Form::Affine(stride), _) => Source::Formula(
                self.b
                    .get(machine_type(ty), self.registers, base_offset(slot)),
                stride,
            ),
        };
        Operand { source, ty }
    }

    /// The lowest and the highest running lane, as 64-bit numbers.
    pub(super) fn end_lanes(&mut self) -> [Value; 2] {
        let lanes = self.b.use_var(self.lanes);
        let leading = self.b.ins().clz(lanes);
        let ends = [
            self.b.ins().ctz(lanes),
            self.b.ins().bxor_imm_u(leading, LANES as i64 - 1),
        ];
        ends.map(|lane| self.b.ins().uextend(I64, lane))
    }

    /// The value that a `lane` has in an operand that is no [`Source::Result`], as a `ty`. Without a
    /// lane, that is the base of a formula.
    pub(super) fn value_at(&mut self, operand: Operand, ty: Type, lane: Option<Value>) -> Value {
        let value = match (operand.source, lane) {
            (Source::Constant(word), _) => return constant(self.b, ty, word),
            (Source::Formula(base, 0), _) | (Source::Formula(base, _), None) => base,
            (Source::Formula(base, stride), Some(lane)) => {
                let distance = self.b.ins().imul_imm_s(lane, stride as i64);
                let distance = reinterpret(self.b, distance, U64, operand.ty);
                self.b.ins().iadd(base, distance)
            }
            (Source::Lanes(holds), Some(lane)) => {
                let lowered = self.b.ins().ushr(holds, lane);
                reinterpret(self.b, lowered, Type::Bits(32), Type::Predicate)
            }
            (Source::Words(slot), Some(lane)) => {
                let word = self.element(self.registers, lane, 8);
                self.b
                    .get(machine_type(operand.ty), word, words_offset(slot))
            }
            _ => unreachable!("only a formula has a value outside the loop over the lanes"),
        };
        reinterpret(self.b, value, operand.ty, ty)
    }

    /// The address of a lane's element of `size` bytes in the array at `first`.
    pub(super) fn element(&mut self, first: Value, lane: Value, size: u64) -> Value {
        let distance = self.b.ins().ishl_imm_u(lane, i64::from(size.ilog2()));
        self.b.ins().iadd(first, distance)
    }

    /// Emits a segment's steps. Returns whether any goes to `fallback` when a check fails.
    pub(super) fn steps(&mut self, segment: &Segment, fallback: ir::Block) -> bool {
        let code = self.plan.code;
        let mut operands = BTreeMap::new();
        for &(slot, form) in &segment.inputs {
            operands.insert(slot, self.stored(slot, form));
        }
        let mut lane_loop = LaneLoop::default();
        let mut has_checks = false;
        for (step, &method) in code.blocks[segment.rank as usize]
            .steps_in(&segment.steps)
            .iter()
            .zip(&segment.methods)
        {
            let from = step.from.map(|slot| {
                operands
                    .get(&slot)
                    .copied()
                    .unwrap_or_else(|| self.stored(slot, Form::UNIFORM))
            });
            let ty = code.types[step.to as usize];
            let mut defer = |pointer| {
                lane_loop.steps.push(LaneStep {
                    step,
                    from,
                    ty,
                    pointer,
                });
                Some(Source::Result(lane_loop.steps.len() - 1))
            };
            has_checks |= match (method, &step.kind) {
                (Method::Formula(stride), &Kind::Compute(operation)) => {
                    stride != 0 && step.widens(operation, &code.types)
                }
                _ => method != Method::EachLane,
            };
            let result = match (method, &step.kind) {
                (Method::Formula(stride), &Kind::Compute(operation)) => Some(Source::Formula(
                    self.formula(step, operation, from, stride, fallback),
                    stride,
                )),
                (Method::Crossing, &Kind::Compute(Operation::Compare(outcomes))) => Some(
                    Source::Lanes(self.crossing(step.ty, outcomes, from, fallback)),
                ),
                (Method::EachLane, _) => defer(None),
                (Method::Adjacent, _) => defer(Some(self.check_adjacent(step, from[0], fallback))),
                _ => self
                    .access_once(step, method, from, fallback)
                    .map(|value| Source::Formula(reinterpret(self.b, value, step.ty, ty), 0)),
            };
            if let Some(source) = result.filter(|_| !matches!(step.kind, Kind::Store(_))) {
                operands.insert(step.to, Operand { source, ty });
            }
        }
        let lanes = self.b.use_var(self.lanes);
        let outputs = Vec::from_iter(
            segment
                .outputs
                .iter()
                .map(|&(slot, _)| (slot, operands[&slot])),
        );
        let is_in_loop =
            |(_, operand): &(Slot, Operand)| matches!(operand.source, Source::Result(_));
        lane_loop.outputs = outputs.iter().copied().filter(is_in_loop).collect();
        self.lane_loop(&lane_loop, lanes);
        for (slot, operand) in outputs {
            match (operand.source, operand.ty) {
                (Source::Lanes(holds), _) => self.store_predicate(slot, holds, lanes),
                (Source::Formula(holds, _), Type::Predicate) => {
                    let holds = self.b.ins().bmask(I32, holds);
                    self.store_predicate(slot, holds, lanes);
                }
                (Source::Formula(base, _), _) => self.store_base(slot, base),
                _ => {}
            }
        }
        has_checks
    }

    /// The result of a step for one lane, or on the bases of its operands, in its register's type.
    fn result_at(
        &mut self,
        step: &Step,
        operation: Operation,
        from: [Operand; 3],
        lane: Option<Value>,
    ) -> Value {
        let types = operation.operand_types(step.ty);
        let operands = [0, 1, 2].map(|index| self.value_at(from[index], types[index], lane));
        let result = compute(self.b, self.convention, operation, step.ty, operands);
        reinterpret(
            self.b,
            result,
            operation.result_type(step.ty),
            self.plan.code.types[step.to as usize],
        )
    }

    /// The base of a step's result. A value that is widened must not wrap around among the lanes.
    fn formula(
        &mut self,
        step: &Step,
        operation: Operation,
        from: [Operand; 3],
        stride: u64,
        fallback: ir::Block,
    ) -> Value {
        let types = &self.plan.code.types;
        if stride == 0 || !step.widens(operation, types) {
            return self.result_at(step, operation, from, None);
        }
        let [by_first, by_last] = self.end_lanes().map(|lane| {
            let result = self.result_at(step, operation, from, Some(lane));
            let distance = self.b.ins().imul_imm_s(lane, stride as i64);
            let distance = reinterpret(self.b, distance, U64, types[step.to as usize]);
            self.b.ins().isub(result, distance)
        });
        let wraps = self.b.ins().icmp(IntCC::NotEqual, by_first, by_last);
        self.b.branch_if(wraps, fallback);
        by_first
    }

    /// The lanes for which the order of two formulas is among `outcomes`. Neither may wrap around.
    /// The outcome then changes at most once from lane 0 to lane 31.
    fn crossing(
        &mut self,
        ty: Type,
        outcomes: u8,
        from: [Operand; 3],
        fallback: ir::Block,
    ) -> Value {
        let last_lane = self.b.word(LANES as i64 - 1);
        let compare = |this: &mut Self, outcomes: u8, [a, b]: [Value; 2]| {
            compute(
                this.b,
                this.convention,
                Operation::Compare(outcomes),
                ty,
                [a, b, b],
            )
        };
        let [a, b] = [from[0], from[1]].map(|operand| {
            let ends = [None, Some(last_lane)].map(|lane| self.value_at(operand, ty, lane));
            if operand.stride() != 0 {
                let wraps = compare(
                    self,
                    if (operand.stride() as i64) < 0 {
                        LESS
                    } else {
                        GREATER
                    },
                    ends,
                );
                self.b.branch_if(wraps, fallback);
            }
            ends
        });
        let [at_first, at_last] = [0, 1].map(|end| {
            let holds = compare(self, outcomes, [a[end], b[end]]);
            self.b.ins().bmask(I32, holds)
        });
        let approach = from[0].stride().wrapping_sub(from[1].stride()) as i64;
        if approach == 0 {
            return at_first;
        }
        let (gap, before_meeting) = match approach > 0 {
            true => (self.b.ins().isub(b[0], a[0]), LESS),
            false => (self.b.ins().isub(a[0], b[0]), GREATER),
        };
        let changes_on_meeting = (outcomes & before_meeting == 0) != (outcomes & EQUAL == 0);
        let rounded = self
            .b
            .ins()
            .iadd_imm_s(gap, approach.abs() - i64::from(changes_on_meeting));
        let first_changed = self
            .b
            .ins()
            .ushr_imm_u(rounded, i64::from(approach.abs().ilog2()));
        let all = self.b.ins().iconst(I32, i64::from(u32::MAX));
        let changed = self.b.ins().ishl(all, first_changed);
        self.b.ins().bitselect(changed, at_last, at_first)
    }

    /// Turns into words the formulas of `lanes` that the block `next` takes to be varying.
    pub(super) fn expand_for(&mut self, next: Rank, forms: &Forms, lanes: Value) {
        let plan = self.plan;
        let mut lane_loop = LaneLoop::default();
        for slot in plan.code.blocks[next as usize].live_at_start.ones() {
            let [form, wanted] = [Some(forms), plan.forms[next as usize].as_ref()]
                .map(|forms| plan.form(forms.expect("lanes can reach the block"), slot as Slot));
            if form != wanted && plan.code.types[slot] != Type::Predicate {
                lane_loop
                    .outputs
                    .push((slot as Slot, self.stored(slot as Slot, form)));
            }
        }
        self.lane_loop(&lane_loop, lanes);
    }
}
