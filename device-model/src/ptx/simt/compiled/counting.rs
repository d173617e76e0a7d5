//! Compiles the counting of instructions and flops.
//!
//! A block adds its cost to a variable. Only when the running lanes change is that added to the
//! count of each of them.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, Value};

use super::context::Context;
use super::translate::{Lanes, Translator};
use crate::ptx::code::PackedCounts;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::simt::code::Block;

impl Translator<'_, '_> {
    pub(super) fn add_to_context(&mut self, offset: usize, amount: Value) {
        let sum = self.b.get(I64, self.context, offset);
        let sum = self.b.ins().iadd(sum, amount);
        self.b.set(self.context, offset, sum);
    }

    pub(super) fn count_block(&mut self, block: &Block) {
        let counts = self.b.use_var(self.counts);
        let counts = self.b.ins().iadd_imm_u(counts, block.cost.0 as i64);
        self.b.def_var(self.counts, counts);
        if block.is_inlined && block.cost.0 != 0 {
            let (one, width) = (self.b.word(1), self.width());
            let minus_others = self.b.ins().isub(one, width);
            let excess = self.b.ins().imul_imm_u(minus_others, block.cost.0 as i64);
            self.add_to_context(offset_of!(Context, warp.counts), excess);
        }
        let may_have_first_lane = self.constant_lanes.is_none_or(|lanes| lanes & 1 == 1);
        if block.redundant_flops.0 != 0 && may_have_first_lane {
            let lanes = self.running_bits();
            let has_first_lane = self.b.ins().band_imm_u(lanes, 1);
            let [flops, none] = [self.b.word(block.redundant_flops.0 as i64), self.b.word(0)];
            let flops = self.b.ins().select(has_first_lane, flops, none);
            self.add_to_context(offset_of!(Context, warp.counts), flops);
        }
    }

    /// Counts so many shuffles or votes of the running lanes.
    pub(super) fn count_synchronisations(&mut self, count: u32) {
        let width = self.width();
        let passes = self.b.ins().imul_imm_u(width, i64::from(count));
        self.add_to_context(offset_of!(Context, warp.synchronised), passes);
    }

    fn issues(&mut self) -> Value {
        let counts = self.b.use_var(self.counts);
        let instructions = self
            .b
            .ins()
            .band_imm_u(counts, PackedCounts::INSTRUCTIONS as i64);
        let earlier = (self.b).get(I64, self.context, offset_of!(Context, warp.issues));
        self.b.ins().iadd(earlier, instructions)
    }

    pub(super) fn has_used_up_issues(&mut self) -> Value {
        let issues = self.issues();
        let limit = self
            .b
            .get(I64, self.context, offset_of!(Context, warp.max_issues));
        self.b
            .ins()
            .icmp(IntCC::UnsignedGreaterThanOrEqual, issues, limit)
    }

    /// Moves the counts of the running lanes to the context, before those lanes change.
    pub(super) fn flush_counts(&mut self) {
        let (counts, lanes) = (self.b.use_var(self.counts), self.running());
        let (width, none) = (self.width(), self.b.word(0));
        self.b.def_var(self.counts, none);
        let of_all = self.b.ins().imul(counts, width);
        self.add_to_context(offset_of!(Context, warp.counts), of_all);

        let instructions = (self.b.ins()).band_imm_u(counts, PackedCounts::INSTRUCTIONS as i64);
        self.add_to_context(offset_of!(Context, warp.issues), instructions);
        self.add_to_lanes(lanes, instructions);
    }

    /// Does what [`LaneInstructions::add`](crate::ptx::simt::counting::LaneInstructions::add) does.
    fn add_to_lanes(&mut self, lanes: Lanes, instructions: Value) {
        let differences = self
            .b
            .get(I64, self.context, offset_of!(Context, warp.instructions));
        self.for_each_stretch(lanes, |this, [first, end]| {
            let [first, end] = [first, end].map(|lane| this.element(differences, lane, 8));
            let below = this.b.get(I64, first, 0);
            let raised = this.b.ins().iadd(below, instructions);
            this.b.set(first, 0, raised);
            let above = this.b.get(I64, end, 0);
            let lowered = this.b.ins().isub(above, instructions);
            this.b.set(end, 0, lowered);
        });
    }
}
