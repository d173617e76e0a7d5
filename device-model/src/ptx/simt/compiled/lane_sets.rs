//! Sets of lanes in compiled code, and loops over them.
//!
//! In the version of a block for its [usual lanes](super::plan::Plan::usual_lanes) the running lanes are a
//! constant. The methods here then emit straight code, or loops with constant bounds.
//!
//! A loop ends on a test of order. Cranelift would move a test for equality to the loop's old state, and that costs each
//! trip a further register, a move and a jump.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};

use super::translate::{Lanes, Translator};
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::warp::LANES;

/// The first of `lanes` and the one after their last, if there are any and they are adjacent.
pub(super) fn only_stretch(lanes: u32) -> Option<[usize; 2]> {
    let (first, end) = (lanes.trailing_zeros(), lanes.checked_ilog2()? + 1);
    (lanes.count_ones() == end - first).then_some([first as usize, end as usize])
}

impl Translator<'_, '_> {
    pub(super) fn running(&mut self) -> Lanes {
        match self.constant_lanes {
            Some(lanes) => Lanes::Constant(lanes),
            None => Lanes::Computed(self.b.use_var(self.lanes)),
        }
    }

    pub(super) fn set_running(&mut self, lanes: Lanes) {
        let bits = self.bits_of(lanes);
        self.b.def_var(self.lanes, bits);
        self.constant_lanes = match lanes {
            Lanes::Constant(lanes) => Some(lanes),
            Lanes::Computed(_) => None,
        };
    }

    pub(super) fn bits_of(&mut self, lanes: Lanes) -> Value {
        match lanes {
            Lanes::Constant(lanes) => self.b.ins().iconst(I32, i64::from(lanes)),
            Lanes::Computed(bits) => bits,
        }
    }

    pub(super) fn running_bits(&mut self) -> Value {
        let running = self.running();
        self.bits_of(running)
    }

    /// The number of running lanes, as a 64-bit number.
    pub(super) fn width(&mut self) -> Value {
        match self.running() {
            Lanes::Constant(lanes) => self.b.word(lanes.count_ones().into()),
            Lanes::Computed(bits) => {
                let width = self.b.ins().popcnt(bits);
                self.b.ins().uextend(I64, width)
            }
        }
    }

    /// The lowest and the highest running lane, as 64-bit numbers.
    pub(super) fn end_lanes(&mut self) -> [Value; 2] {
        match self.running() {
            Lanes::Constant(lanes) => {
                [lanes.trailing_zeros(), lanes.ilog2()].map(|lane| self.b.word(lane.into()))
            }
            Lanes::Computed(bits) => {
                let leading = self.b.ins().clz(bits);
                let ends = [
                    self.b.ins().ctz(bits),
                    self.b.ins().bxor_imm_u(leading, LANES as i64 - 1),
                ];
                ends.map(|lane| self.b.ins().uextend(I64, lane))
            }
        }
    }

    /// Emits `emit` for each stretch of adjacent `lanes`, of which there is at least one. `emit` is given the
    /// stretch's first lane and the one after its last.
    pub(super) fn for_each_stretch(
        &mut self,
        lanes: Lanes,
        emit: impl FnOnce(&mut Self, [Value; 2]),
    ) {
        if let Lanes::Constant(lanes) = lanes
            && let Some(only) = only_stretch(lanes)
        {
            let ends = only.map(|lane| self.b.word(lane as i64));
            return emit(self, ends);
        }
        let [stretch, after] = [(); 2].map(|()| self.b.next_block());
        let lanes = self.bits_of(lanes);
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

    /// Emits `emit` for each of `lanes`, of which there is at least one.
    pub(super) fn for_each_lane(&mut self, lanes: Lanes, emit: impl FnOnce(&mut Self, Value)) {
        if let Lanes::Constant(lanes) = lanes
            && let Some(only) = only_stretch(lanes)
        {
            let ends = only.map(|lane| self.b.word(lane as i64));
            return match lanes.is_power_of_two() {
                true => emit(self, ends[0]),
                false => self.counted_loop(ends, 1, emit),
            };
        }
        let [body, after] = [(); 2].map(|()| self.b.next_block());
        let lanes = self.bits_of(lanes);
        let lanes = self.b.ins().uextend(I64, lanes);
        self.b.ins().jump(body, &[lanes.into()]);
        let left = self.b.append_block_param(body, I64);
        self.b.switch_to_block(body);
        let lowest = self.b.ins().ctz(left);
        emit(self, lowest);
        let below = self.b.ins().iadd_imm_s(left, -1);
        let rest = self.b.ins().band(left, below);
        let goes_on = self.b.ins().icmp_imm_s(IntCC::SignedGreaterThan, rest, 0);
        self.b.ins().brif(goes_on, body, &[rest.into()], after, &[]);
        self.b.seal_block(body);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }

    /// Emits a loop that gives `emit` the lane `first`, and each that lies `step` further and below `end`.
    pub(super) fn counted_loop(
        &mut self,
        [first, end]: [Value; 2],
        step: usize,
        emit: impl FnOnce(&mut Self, Value),
    ) {
        let [body, after] = [(); 2].map(|()| self.b.next_block());
        self.b.ins().jump(body, &[first.into()]);
        let lane = self.b.append_block_param(body, I64);
        self.b.switch_to_block(body);
        emit(self, lane);
        let next = self.b.ins().iadd_imm_u(lane, step as i64);
        let goes_on = self.b.ins().icmp(IntCC::UnsignedLessThan, next, end);
        self.b.ins().brif(goes_on, body, &[next.into()], after, &[]);
        self.b.seal_block(body);
        self.b.seal_block(after);
        self.b.switch_to_block(after);
    }
}
