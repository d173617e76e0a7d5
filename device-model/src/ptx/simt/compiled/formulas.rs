//! Compiles the steps of a [segment](super::segments), and itself those that work on formulas.
//!
//! The other steps are collected as [`LaneStep`]s, for the one loop that ends the segment.

use std::collections::BTreeMap;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{self, InstBuilder, Value};
use micsim_ptx::Type;

use super::lane_loop::{LaneLoop, LaneStep};
use super::operands::{Operand, Source};
use super::plan::Method;
use super::segments::Segment;
use super::translate::{Lanes, Translator};
use crate::ptx::code::{EQUAL, GREATER, LESS, Operation, U32, U64};
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::jit::operations::{compute, constant, reinterpret};
use crate::ptx::simt::code::Rank;
use crate::ptx::simt::observations::{Form, Forms};
use crate::ptx::simt::registers::Slot;
use crate::ptx::simt::step::{BitCondition, Kind, Step};
use crate::ptx::warp::LANES;

fn bit_condition(step: &Step, operation: Operation, from: [Operand; 3]) -> Option<BitCondition> {
    BitCondition::of(operation, step.ty, [from[0].stride(), from[1].stride()])
}

impl Translator<'_, '_> {
    /// Emits a segment's steps. Returns whether any goes to `fallback` when a check fails.
    pub(super) fn steps(&mut self, segment: &Segment, fallback: ir::Block) -> bool {
        let code = self.plan.code;
        let mut operands = BTreeMap::new();
        for &(slot, form) in segment.inputs.iter() {
            operands.insert(slot, self.stored(slot, form));
        }
        let mut lane_loop = LaneLoop {
            fallback: Some(fallback),
            ..LaneLoop::default()
        };
        let mut has_checks = false;
        let steps = code.blocks[segment.rank as usize].steps_in(&segment.steps);
        let parts = steps
            .iter()
            .zip(&segment.methods)
            .flat_map(|(step, &method)| {
                let parts = match &step.kind {
                    Kind::Atomic(parts) => parts,
                    _ => std::slice::from_ref(step),
                };
                parts.iter().map(move |part| (part, method))
            });
        for (step, method) in parts {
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
                    seems_local: method == Method::Local,
                });
                Some(Source::Result(lane_loop.steps.len() - 1))
            };
            has_checks |= match (method, &step.kind) {
                (Method::Formula(stride), &Kind::Compute(operation)) => {
                    stride != 0 && step.widens(operation, &code.types)
                        || bit_condition(step, operation, from).is_some()
                }
                (_, Kind::MayInline) => false,
                _ => !matches!(
                    method,
                    Method::EachLane | Method::Logic | Method::Countdown(_)
                ),
            };
            let result = match (method, &step.kind) {
                (Method::Formula(stride), &Kind::Compute(operation)) => Some(Source::Formula(
                    self.formula(step, operation, from, stride, fallback),
                    stride,
                )),
                (_, Kind::MayInline) => Some(Source::Formula(self.may_inline(), 0)),
                (Method::Crossing, &Kind::Compute(Operation::Compare(outcomes))) => Some(
                    Source::Lanes(self.crossing(step.ty, outcomes, from, fallback)),
                ),
                (Method::Countdown(_), &Kind::Compute(Operation::Compare(outcomes))) => {
                    Some(Source::Lanes(self.countdown(step, outcomes, from)))
                }
                (Method::Logic, &Kind::Compute(operation)) => {
                    Some(Source::Lanes(self.logic(operation, from)))
                }
                (Method::EachLane | Method::Scattered | Method::Local | Method::Atomic, _) => {
                    defer(None)
                }
                (Method::Adjacent, _) => defer(Some(self.check_adjacent(step, from[0], fallback))),
                _ => self
                    .access_once(step, method, from, fallback)
                    .map(|value| Source::Formula(reinterpret(self.b, value, step.ty, ty), 0)),
            };
            if let Some(source) = result.filter(|_| !matches!(step.kind, Kind::Store(_))) {
                operands.insert(step.to, Operand { source, ty });
            }
        }
        let lanes = self.running();
        let outputs = Vec::from_iter(
            segment
                .outputs
                .iter()
                .map(|&(slot, _)| (slot, operands[&slot])),
        );
        let is_in_loop =
            |(_, operand): &(Slot, Operand)| matches!(operand.source, Source::Result(_));
        lane_loop.outputs = outputs.iter().copied().filter(is_in_loop).collect();
        self.check_overlaps(segment.rank, &lane_loop.steps, fallback);
        if segment.methods.contains(&Method::Local) {
            self.release_local_words();
        }
        self.lane_loop(&lane_loop, lanes);
        for (slot, operand) in outputs {
            match (operand.source, operand.ty) {
                (Source::Lanes(holds), _) => self.store_predicate(slot, holds, lanes),
                (Source::Formula(holds, _), Type::Predicate) => {
                    let (holds, mut lanes) = (self.b.ins().bmask(I32, holds), lanes);
                    // Lanes that do not need the predicate share lane 0's, as they do a formula.
                    if code.blocks[segment.rank as usize].is_serial {
                        let needing = self.lanes_that_need(&[slot]);
                        lanes = Lanes::Computed(self.b.ins().bnot(needing));
                    }
                    self.store_predicate(slot, holds, lanes);
                }
                (Source::Formula(base, _), _) => self.store_base(slot, base),
                _ => {}
            }
        }
        has_checks
    }

    /// The result of [`Kind::MayInline`].
    fn may_inline(&mut self) -> Value {
        let lanes = match self.plan.conditions.is_observed {
            true => self.bits_of(Lanes::Constant(0)),
            false => self.running_bits(),
        };
        self.b.ins().icmp_imm_s(IntCC::Equal, lanes, -1)
    }

    /// The lanes in which the result of an operation on predicates holds.
    fn logic(&mut self, operation: Operation, from: [Operand; 3]) -> Value {
        let sets = from.map(|operand| match operand.source {
            Source::Lanes(holds) => holds,
            _ => {
                let holds = self.value_at(operand, Type::Predicate, None);
                self.b.ins().bmask(I32, holds)
            }
        });
        compute(self.b, self.convention, operation, U32, sets)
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

    /// The base of a step's result. A value that is widened must not wrap around among the lanes, and
    /// an operation on bits must meet its condition.
    fn formula(
        &mut self,
        step: &Step,
        operation: Operation,
        from: [Operand; 3],
        stride: u64,
        fallback: ir::Block,
    ) -> Value {
        let types = &self.plan.code.types;
        let condition = bit_condition(step, operation, from);
        if let Some(condition) = condition {
            let violation = self.violation(condition, step.ty, from);
            self.b.branch_if(violation, fallback);
        } else if stride == 0 || !step.widens(operation, types) {
            return self.result_at(step, operation, from, None);
        }
        if stride == 0 {
            let [first, _] = self.end_lanes();
            return self.result_at(step, operation, from, Some(first));
        }
        let [first, last] = self.end_lanes();
        let base_by = |this: &mut Self, lane| {
            let result = this.result_at(step, operation, from, Some(lane));
            let distance = this.b.ins().imul_imm_s(lane, stride as i64);
            let distance = reinterpret(this.b, distance, U64, types[step.to as usize]);
            this.b.ins().isub(result, distance)
        };
        let by_first = base_by(self, first);
        if step.widens(operation, types) {
            let by_last = base_by(self, last);
            let wraps = self.b.ins().icmp(IntCC::NotEqual, by_first, by_last);
            self.b.branch_if(wraps, fallback);
        }
        by_first
    }

    /// A value that is zero where [`BitCondition::holds`] is true.
    fn violation(&mut self, condition: BitCondition, ty: Type, [a, b, _]: [Operand; 3]) -> Value {
        let [varying, uniform] = if b.stride() == 0 { [a, b] } else { [b, a] };
        let bits = Type::Bits(ty.bits());
        let [first, last] = self
            .end_lanes()
            .map(|lane| self.value_at(varying, bits, Some(lane)));
        let changed = self.b.ins().bxor(first, last);
        let changed = reinterpret(self.b, changed, bits, U64);
        if condition == BitCondition::ShiftedOut {
            let amount = self.value_at(uniform, U32, None);
            let highest = self.b.ins().iconst(I32, i64::from(ty.bits()) - 1);
            let amount = self.b.ins().umin(amount, highest);
            return self.b.ins().ushr(changed, amount);
        }
        // With one lane nothing has changed, and the shift below would be by 64.
        let (leading, all) = (self.b.ins().clz(changed), self.b.word(-1));
        let up_to_highest = self.b.ins().ushr(all, leading);
        let up_to_highest = self.b.ins().select(changed, up_to_highest, changed);
        let from_lowest = BitCondition::bits_from(varying.stride());
        let differing = self.b.ins().band_imm_s(up_to_highest, from_lowest as i64);
        let uniform = self.value_at(uniform, bits, None);
        let uniform = reinterpret(self.b, uniform, bits, U64);
        match condition {
            BitCondition::Set => self.b.ins().band_not(differing, uniform),
            _ => self.b.ins().band(differing, uniform),
        }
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
            ends[0]
        });
        let holds_at_first = compare(self, outcomes, [a, b]);
        let approach = from[0].stride().wrapping_sub(from[1].stride()) as i64;
        if approach == 0 {
            return self.b.ins().bmask(I32, holds_at_first);
        }
        let (gap, before_meeting) = match approach > 0 {
            true => (self.b.ins().isub(b, a), LESS),
            false => (self.b.ins().isub(a, b), GREATER),
        };
        let holds_before = outcomes & before_meeting != 0;
        let changes_on_meeting = holds_before != (outcomes & EQUAL != 0);
        // All of this means something only if the outcome has not changed before lane 0.
        let room = (self.b.ins()).iadd_imm_s(gap, -i64::from(changes_on_meeting));
        let last_unchanged = (self.b.ins()).ushr_imm_u(room, i64::from(approach.abs().ilog2()));
        let last_lane = constant(self.b, ty, LANES as u64 - 1);
        let last_unchanged = self.b.ins().umin(last_unchanged, last_lane);
        let above_first = self.b.ins().iconst(I32, i64::from(u32::MAX - 1));
        let changed = self.b.ins().ishl(above_first, last_unchanged);
        let [none, all] = [0, u32::MAX].map(|lanes| self.bits_of(Lanes::Constant(lanes)));
        match holds_before {
            true => {
                let unchanged = self.b.ins().bnot(changed);
                self.b.ins().select(holds_at_first, unchanged, none)
            }
            false => self.b.ins().select(holds_at_first, all, changed),
        }
    }

    /// Turns into words the formulas of `lanes` that the block `next` takes to be varying.
    pub(super) fn expand_for(&mut self, next: Rank, forms: &Forms, lanes: Lanes) {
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
