//! Sets of lanes in compiled code, and loops over them.
//!
//! In the version of a block for its [usual lanes](super::plan::Plan::usual_lanes) the running lanes are a
//! constant. The methods here then emit straight code, or loops with constant bounds.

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
        let only_stretch = match lanes {
            Lanes::Constant(lanes) => only_stretch(lanes),
            Lanes::Computed(_) => None,
        };
        let start = match only_stretch {
            Some([only, end]) if end == only + 1 => {
                let only = self.b.word(only as i64);
                return emit(self, only);
            }
            Some([first, _]) => self.b.word(first as i64),
            None => {
                let lanes = self.bits_of(lanes);
                self.b.ins().uextend(I64, lanes)
            }
        };
        // The loop counts the lanes of one stretch, and else takes the lowest off the set.
        let [body, done] = [(); 2].map(|()| self.b.next_block());
        self.b.ins().jump(body, &[start.into()]);
        let state = self.b.append_block_param(body, I64);
        self.b.switch_to_block(body);
        let (next, goes_on) = if let Some([_, end]) = only_stretch {
            emit(self, state);
            let next = self.b.ins().iadd_imm_u(state, 1);
            (
                next,
                (self.b.ins()).icmp_imm_u(IntCC::NotEqual, next, end as i64),
            )
        } else {
            let lowest = self.b.ins().ctz(state);
            emit(self, lowest);
            let below = self.b.ins().iadd_imm_s(state, -1);
            let rest = self.b.ins().band(state, below);
            (rest, rest)
        };
        self.b.ins().brif(goes_on, body, &[next.into()], done, &[]);
        self.b.seal_block(body);
        self.b.seal_block(done);
        self.b.switch_to_block(done);
    }
}
