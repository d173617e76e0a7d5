//! Sets of lanes in compiled code, and loops over them.
//!
//! In the version of a block for its [usual lanes](super::plan::Plan::usual_lanes) the running lanes are a
//! constant. The methods here then emit straight code, or loops with constant bounds.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};

use super::translate::Translator;
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::warp::{LANES, lanes_in};

/// A set of lanes, as a bit for each.
#[derive(Clone, Copy)]
pub(super) enum Lanes {
    Constant(u32),
    /// A number of 32 bits.
    Computed(Value),
}

/// Each stretch of adjacent `lanes`, as its first lane and the one after its last.
pub(super) fn stretches(lanes: u32) -> impl Iterator<Item = [usize; 2]> {
    let (firsts, lasts) = (lanes & !(lanes << 1), lanes & !(lanes >> 1));
    (lanes_in(firsts).zip(lanes_in(lasts))).map(|(first, last)| [first, last + 1])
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

    /// Emits `emit` for each of the [`stretches`] of `lanes`, of which there is at least one.
    pub(super) fn for_each_stretch(
        &mut self,
        lanes: Lanes,
        emit: impl FnOnce(&mut Self, [Value; 2]),
    ) {
        if let Lanes::Constant(lanes) = lanes
            && let [only] = Vec::from_iter(stretches(lanes))[..]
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
            && lanes.is_power_of_two()
        {
            let only = self.b.word(lanes.ilog2().into());
            return emit(self, only);
        }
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
}
