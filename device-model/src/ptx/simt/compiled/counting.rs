//! Compiles the counting of instructions and flops.
//!
//! A block adds its cost to a variable. Only when the running lanes change is that added to the
//! count of each of them.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I16, I16X8, I64};
use cranelift_codegen::ir::{InstBuilder, Value};

use super::context::Context;
use super::translate::Translator;
use crate::ptx::code::PackedCounts;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::simt::code::Block;
use crate::ptx::warp::LANES;

impl Translator<'_, '_> {
    pub(super) fn add_to_context(&mut self, offset: usize, amount: Value) {
        let sum = self.b.get(I64, self.context, offset);
        let sum = self.b.ins().iadd(sum, amount);
        self.b.set(self.context, offset, sum);
    }

    fn width(&mut self) -> Value {
        let lanes = self.b.use_var(self.lanes);
        let width = self.b.ins().popcnt(lanes);
        self.b.ins().uextend(I64, width)
    }

    pub(super) fn count_block(&mut self, block: &Block) {
        let counts = self.b.use_var(self.counters.counts);
        let counts = self.b.ins().iadd_imm_u(counts, block.cost.0 as i64);
        self.b.def_var(self.counters.counts, counts);
        if block.redundant_flops.0 != 0 {
            let lanes = self.b.use_var(self.lanes);
            let has_first_lane = self.b.ins().band_imm_u(lanes, 1);
            let [flops, none] = [self.b.word(block.redundant_flops.0 as i64), self.b.word(0)];
            let flops = self.b.ins().select(has_first_lane, flops, none);
            self.add_to_context(offset_of!(Context, counts), flops);
        }
    }

    pub(super) fn count_synchronisation(&mut self) {
        let width = self.width();
        self.add_to_context(offset_of!(Context, synchronised), width);
    }

    fn issues(&mut self) -> Value {
        let counts = self.b.use_var(self.counters.counts);
        let instructions = self
            .b
            .ins()
            .band_imm_u(counts, PackedCounts::INSTRUCTIONS as i64);
        let earlier = self.b.use_var(self.counters.issues);
        self.b.ins().iadd(earlier, instructions)
    }

    pub(super) fn has_used_up_issues(&mut self) -> Value {
        let issues = self.issues();
        let limit = self
            .b
            .get(I64, self.context, offset_of!(Context, max_issues));
        self.b
            .ins()
            .icmp(IntCC::UnsignedGreaterThanOrEqual, issues, limit)
    }

    pub(super) fn save_issues(&mut self) {
        let issues = self.issues();
        self.b
            .set(self.context, offset_of!(Context, issues), issues);
    }

    /// Moves the counts of the running lanes to the context, before those lanes change.
    pub(super) fn flush_counts(&mut self) {
        let (counts, lanes) = (
            self.b.use_var(self.counters.counts),
            self.b.use_var(self.lanes),
        );
        let (issues, width, none) = (self.issues(), self.width(), self.b.word(0));
        self.b.def_var(self.counters.issues, issues);
        self.b.def_var(self.counters.counts, none);
        let of_all = self.b.ins().imul(counts, width);
        self.add_to_context(offset_of!(Context, counts), of_all);

        // Each vector holds the instructions of eight lanes.
        let instructions = self.b.ins().ireduce(I16, counts);
        let instructions = self.b.ins().splat(I16X8, instructions);
        for first in (0..LANES).step_by(8) {
            let half = self.b.ins().ushr_imm_u(lanes, (first / 16 * 16) as i64);
            let half = self.b.ins().ireduce(I16, half);
            let half = self.b.ins().splat(I16X8, half);
            let bits: [u16; 8] = std::array::from_fn(|index| 1 << (first % 16 + index));
            let bits = self.vector(I16X8, bytemuck::cast(bits));
            let own_bits = self.b.ins().band(half, bits);
            let is_running = self.b.ins().icmp(IntCC::Equal, own_bits, bits);
            let added = self.b.ins().band(instructions, is_running);
            let offset = offset_of!(Context, instructions) + first * size_of::<u16>();
            let sums = self.b.get(I16X8, self.context, offset);
            let sums = self.b.ins().iadd(sums, added);
            self.b.set(self.context, offset, sums);
        }
    }
}
