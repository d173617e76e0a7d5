//! Compiles the test that ends a vector loop in which each lane has a bound of its own.
//!
//! GCC has each lane compare its pointer for equality with its own last one, which follows no formula. So
//! the code notes how far the nearest lane is from its bound, and compares the lanes again only once the
//! pointer has moved that far.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, Value};

use super::operands::{Operand, Source};
use super::plan::Method;
use super::translate::{Countdown, Translator};
use crate::ptx::code::EQUAL;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::jit::operations::{constant, machine_type};
use crate::ptx::simt::code::Rank;
use crate::ptx::simt::observations::{Form, Forms};
use crate::ptx::simt::registers::Slot;
use crate::ptx::simt::step::Step;

impl Translator<'_, '_> {
    /// Declares the variables for all tests of the function, at its start.
    pub(super) fn declare_countdowns(&mut self) {
        let plan = self.plan;
        for (rank, block) in (0..)
            .zip(&plan.code.blocks)
            .filter(|&(rank, _)| plan.is_compiled(rank))
        {
            let mut forms = plan.forms[rank as usize].clone().unwrap_or_default();
            for step in &block.steps {
                if let Method::Countdown(bounds) = plan.apply(step, &mut forms) {
                    let [base, distance] =
                        [(); 2].map(|()| self.b.declare_var(machine_type(step.ty)));
                    let none = constant(self.b, step.ty, 0);
                    self.b.def_var(base, none);
                    self.b.def_var(distance, none);
                    self.countdowns.push(Countdown {
                        step: step.number,
                        bounds,
                        base,
                        distance,
                    });
                }
            }
        }
    }

    /// Forgets what is known of the bounds for which `may_change` holds.
    pub(super) fn forget_countdowns(&mut self, may_change: impl Fn(Slot) -> bool) {
        for countdown in self.countdowns.iter().filter(|it| may_change(it.bounds)) {
            let none = constant(self.b, self.plan.code.types[countdown.bounds as usize], 0);
            self.b.def_var(countdown.distance, none);
        }
    }

    /// Does that for the bounds that a block may write, or that it does not find as words among its `forms`.
    pub(super) fn forget_countdowns_in(&mut self, rank: Rank, forms: &Forms) {
        let plan = self.plan;
        let mut written = Vec::new();
        plan.visit_written(rank, |slot| written.push(slot));
        self.forget_countdowns(|slot| {
            written.contains(&slot) || forms.get(&slot) != Some(&Form::Varying)
        });
    }

    /// The lanes for which a test holds whose operands are equal or unequal, as `outcomes` says.
    pub(super) fn countdown(&mut self, step: &Step, outcomes: u8, from: [Operand; 3]) -> Value {
        let countdown = self.countdowns.iter().find(|it| it.step == step.number);
        let Countdown { base, distance, .. } = *countdown.expect("every test has been declared");
        let (bounds, formula) = match from[0].source {
            Source::Words(_) => (from[0], from[1]),
            _ => (from[1], from[0]),
        };
        let (equal, none) = (self.b.declare_var(I32), self.b.ins().iconst(I32, 0));
        self.b.def_var(equal, none);
        let [now, then] = [self.value_at(formula, step.ty, None), self.b.use_var(base)];
        let moved = self.b.ins().isub(now, then);
        let [moved, nearest] = [self.b.ins().iabs(moved), self.b.use_var(distance)];
        let is_short_of_all = self.b.ins().icmp(IntCC::UnsignedLessThan, moved, nearest);
        let [compare, after] = [self.b.cold_block(), self.b.create_block()];
        self.b.ins().brif(is_short_of_all, after, &[], compare, &[]);

        self.b.seal_block(compare);
        self.b.switch_to_block(compare);
        let (farthest, lanes) = (constant(self.b, step.ty, u64::MAX), self.running());
        self.b.def_var(base, now);
        self.b.def_var(distance, farthest);
        self.for_each_lane(lanes, |this, lane| {
            let [bound, value] =
                [bounds, formula].map(|operand| this.value_at(operand, step.ty, Some(lane)));
            let left = this.b.ins().isub(bound, value);
            let [left, nearest] = [this.b.ins().iabs(left), this.b.use_var(distance)];
            let nearest = this.b.ins().umin(left, nearest);
            this.b.def_var(distance, nearest);
            let is_equal = this.b.ins().icmp_imm_u(IntCC::Equal, left, 0);
            let bit = this.b.ins().uextend(I32, is_equal);
            let [bit, so_far] = [this.b.ins().ishl(bit, lane), this.b.use_var(equal)];
            let so_far = this.b.ins().bor(so_far, bit);
            this.b.def_var(equal, so_far);
        });
        self.b.ins().jump(after, &[]);

        self.b.seal_block(after);
        self.b.switch_to_block(after);
        let equal = self.b.use_var(equal);
        if outcomes == EQUAL {
            equal
        } else {
            self.b.ins().bnot(equal)
        }
    }
}
