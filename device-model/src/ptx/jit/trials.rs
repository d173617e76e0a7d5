//! Guesses which steps and distances in a [counted loop](super::loop_analysis) are constants.
//!
//! The loop's first trips are tried on two arbitrary sets of inputs, and what comes out the same for both
//! is taken for a constant. That finds more than following the operations would, such as the step of a
//! widened index. A guess can be wrong, so compiled code tests it.

use micsim_ptx::Type;

use super::op_role::OpRole;
use crate::hash::mix;
use crate::ptx::arithmetic::{evaluate, extend};
use crate::ptx::code::{FunctionCode, Op};

/// The first two operands of each operation in one trip. That of an access is its address.
type Operands = Vec<[u64; 2]>;

/// For each set of inputs, the second and the third trip.
pub(super) struct Trials([[Operands; 2]; 2]);

impl Trials {
    /// Tries the loop whose path has these operations.
    pub(super) fn new(code: &FunctionCode, ops: &[(&Op, OpRole)]) -> Self {
        Self([1, 2].map(|seed| {
            // The inputs are small, so that nothing wraps around.
            let input = |register| 64 + mix(mix(0, seed), register) % 941;
            let mut frame = Vec::from_iter((0..code.registers.len() as u64).map(input));
            let [_, second, third] = [(); 3].map(|()| try_trip(ops, &mut frame));
            [second, third]
        }))
    }

    /// By how much an operand of type `ty` of the operation number `index` grows in a trip.
    pub(super) fn step(&self, index: usize, operand: usize, ty: Type) -> Option<i64> {
        self.constant(|[now, next]| {
            let step = next[index][operand].wrapping_sub(now[index][operand]);
            extend(Type::Signed(ty.bits()), step)
        })
    }

    /// The bytes from the address of one access to that of another, by the numbers of their operations.
    pub(super) fn distance(&self, from: usize, to: usize) -> Option<i64> {
        self.constant(|[now, _]| now[to][0].wrapping_sub(now[from][0]))
    }

    /// What `of` gives, if that is the same for both sets of inputs.
    fn constant(&self, of: impl Fn(&[Operands; 2]) -> u64) -> Option<i64> {
        let [one, other] = self.0.each_ref().map(of);
        (one == other).then_some(one as i64)
    }
}

/// Computes the inductions of one trip in `frame`.
fn try_trip(ops: &[(&Op, OpRole)], frame: &mut [u64]) -> Operands {
    let try_op = |&(op, role): &(&Op, OpRole)| {
        let mut words = op.inputs().map(|input| input.word_in(frame));
        match (*op, role) {
            (Op::Load { at, .. } | Op::Store { at, .. }, _) => {
                words[0] = words[0].wrapping_add_signed(at.offset)
            }
            (
                Op::Compute {
                    operation, ty, to, ..
                },
                OpRole::Induction | OpRole::WideningInduction,
            ) => frame[to as usize] = evaluate(operation, ty, words),
            _ => {}
        }
        [words[0], words[1]]
    };
    ops.iter().map(try_op).collect()
}
