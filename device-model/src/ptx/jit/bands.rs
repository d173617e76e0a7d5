//! Compiles the check of a [`Band`] over many trips, against the [line table](crate::memory::lines).
//!
//! The band's lines are adjacent, so their marks are too, and one vector holds those of eight lines. All
//! must be wholly allocated but the last. A guard follows each block, so they are then in one block.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I8X16, I32, I64};
use cranelift_codegen::ir::{Block, ConstantData, InstBuilder, MemFlagsData, Value};

use super::backend::{BuilderExt, VECTOR};
use super::context::JitContext;
use super::streams::Band;
use super::stubs::{check_bounds, entry_of};
use super::translate::Translator;
use crate::memory::lines::{COLD, ENTRY, LINE};

impl Translator<'_, '_> {
    /// Counts the lines of a band whose stream starts at `addr`, over so many `trips`. Goes to `unknown`
    /// unless the table shows that all accesses are valid. Some lines may have been counted by then.
    pub(super) fn count_band(&mut self, band: Band, addr: Value, trips: Value, unknown: Block) {
        let cold = self.b.ins().iconst(I32, i64::from(COLD));
        self.scan(
            band,
            [addr, trips, cold],
            unknown,
            |this, pointer, marks, own| {
                let epoch = this.check_values().epoch;
                let cached = this.only(own, epoch);
                let raised = this.b.ins().umax(marks, cached);
                let missed = this.b.ins().icmp(IntCC::Equal, raised, marks);
                let missed = this.b.ins().vhigh_bits(I32, missed);
                let missed = this.b.ins().bxor_imm_u(missed, (1 << VECTOR) - 1);
                let missed = this.b.ins().popcnt(missed);
                let bytes = this.b.ins().imul_imm_u(missed, LINE as i64);
                (this.b.ins()).store(MemFlagsData::new().with_notrap(), raised, pointer, 0);
                Some(this.b.ins().uextend(I64, bytes))
            },
        );
    }

    /// Goes to `otherwise` unless the band's accesses are valid, and no mark of a whole line is below `floor`.
    pub(super) fn require_marks(
        &mut self,
        band: Band,
        addr: Value,
        trips: Value,
        floor: Value,
        otherwise: Block,
    ) {
        self.scan(band, [addr, trips, floor], otherwise, |_, _, _, _| None);
    }

    /// Goes through the marks of a band as [`require_marks`](Self::require_marks) does. `visit` gets the
    /// address of each vector that has passed, the vector, and a mask of the band's own marks in it. It
    /// returns the bytes of traffic to count, if any.
    fn scan(
        &mut self,
        band: Band,
        [addr, trips, floor]: [Value; 3],
        otherwise: Block,
        visit: impl Fn(&mut Self, Value, Value, Value) -> Option<Value>,
    ) {
        let [lowest, highest] = self.offsets_of_ends(band, addr, trips, otherwise);
        let table = self.check_values().table;
        let [first, last] = [lowest, highest].map(|offset| entry_of(self.b, table, offset));
        let [next, whole, rest, done] = [(); 4].map(|()| self.b.next_block());
        let [failed, partial] = [(); 2].map(|()| self.b.cold_block());
        let traffic = self.b.declare_var(I64);
        let (none, mut counts) = (self.b.word(0), false);
        self.b.def_var(traffic, none);
        let mut check = |this: &mut Self, pointer, own, otherwise| {
            let marks = (this.b.ins()).load(I8X16, MemFlagsData::new().with_notrap(), pointer, 0);
            let floors = this.only(own, floor);
            let lacking = this.b.ins().usub_sat(floors, marks);
            let is_lacking = this.b.ins().vany_true(lacking);
            this.b.branch_if(is_lacking, otherwise);
            if let Some(bytes) = visit(this, pointer, marks, own) {
                let total = this.b.use_var(traffic);
                let total = this.b.ins().iadd(total, bytes);
                this.b.def_var(traffic, total);
                counts = true;
            }
        };
        // The place of each own mark in a vector. The others have a place that no band reaches.
        let places = self.bytes(|place| match place % ENTRY == band.access as usize {
            true => place as u8,
            false => i8::MAX as u8,
        });
        let own_below = |this: &mut Self, end: Value| {
            let end = this.b.ins().ireduce(I8, end);
            let end = this.b.ins().splat(I8X16, end);
            this.b.ins().icmp(IntCC::SignedLessThan, places, end)
        };
        self.b.ins().jump(next, &[first.into()]);

        let pointer = self.b.append_block_param(next, I64);
        self.b.switch_to_block(next);
        let before_last = self.b.ins().isub(last, pointer);
        let is_far = (self.b.ins()).icmp_imm_u(
            IntCC::UnsignedGreaterThanOrEqual,
            before_last,
            VECTOR as i64,
        );
        let left = self.b.ins().iadd_imm_u(before_last, ENTRY as i64);
        self.b.ins().brif(is_far, whole, &[], rest, &[left.into()]);

        self.b.switch_to_block(whole);
        let own = self.bytes(|place| u8::MAX * u8::from(place % ENTRY == band.access as usize));
        check(self, pointer, own, failed);
        let further = self.b.ins().iadd_imm_u(pointer, VECTOR as i64);
        self.b.ins().jump(next, &[further.into()]);

        let end = self.b.append_block_param(rest, I64);
        self.b.switch_to_block(rest);
        let own = own_below(self, end);
        check(self, pointer, own, partial);
        self.b.ins().jump(done, &[]);

        // A line that ends a block has been counted if it has a mark, so the others are tried without it.
        self.b.switch_to_block(partial);
        let mark = (self.b.ins()).uload8(I64, MemFlagsData::trusted(), last, band.access as i32);
        let last_byte = self.b.ins().bor_imm_u(highest, band.size - 1);
        let last_byte = self.b.ins().band_imm_u(last_byte, LINE as i64 - 1);
        for (condition, a, b) in [
            (IntCC::Equal, end, before_last),
            (IntCC::UnsignedLessThanOrEqual, mark, last_byte),
        ] {
            let fails = self.b.ins().icmp(condition, a, b);
            self.b.branch_if(fails, failed);
        }
        let is_partial = (self.b.ins()).icmp_imm_u(IntCC::UnsignedLessThan, mark, i64::from(COLD));
        (self.b.ins()).brif(is_partial, rest, &[before_last.into()], failed, &[]);

        for block in [failed, done] {
            self.b.switch_to_block(block);
            if counts {
                let context = self.context_from_stack();
                let missed = JitContext::offset_of_missed(band.access);
                let (total, bytes) = (self.b.get(I64, context, missed), self.b.use_var(traffic));
                let total = self.b.ins().iadd(total, bytes);
                self.b.set(context, missed, total);
            }
            if block == failed {
                self.b.ins().jump(otherwise, &[]);
            }
        }
    }

    /// The offsets in the region of the band's lowest and highest access. Goes to `otherwise` unless they
    /// are aligned, and the table has a whole vector at each of their lines.
    fn offsets_of_ends(
        &mut self,
        band: Band,
        addr: Value,
        trips: Value,
        otherwise: Block,
    ) -> [Value; 2] {
        let minus_base = self.check_values().minus_base;
        let offset = self.b.ins().iadd(addr, minus_base);
        let steps = self.b.ins().iadd_imm_s(trips, -1);
        let travel = self.b.ins().imul_imm_s(steps, band.stride);
        let mut ends = band
            .distances
            .map(|distance| self.b.ins().iadd_imm_s(offset, distance));
        let moving = &mut ends[usize::from(band.stride > 0)];
        *moving = self.b.ins().iadd(*moving, travel);
        let beyond = (self.b.ins()).iadd_imm_u(ends[1], (VECTOR / ENTRY * LINE) as i64);
        let both = self.b.ins().bor(ends[0], beyond);
        check_bounds(
            self.b,
            both,
            self.environment.sizes.covered,
            band.size as u64,
            otherwise,
        );
        ends
    }

    /// A vector that has `mark` where `mask` is set, and else 0.
    fn only(&mut self, mask: Value, mark: Value) -> Value {
        let mark = self.b.ins().ireduce(I8, mark);
        let marks = self.b.ins().splat(I8X16, mark);
        self.b.ins().band(marks, mask)
    }

    /// The constant vector that has these bytes.
    fn bytes(&mut self, byte_at: impl Fn(usize) -> u8) -> Value {
        let bytes: [u8; VECTOR] = std::array::from_fn(byte_at);
        let constant = (self.b.func.dfg.constants).insert(ConstantData::from(&bytes[..]));
        self.b.ins().vconst(I8X16, constant)
    }
}
