//! Interprets shuffles and votes: the steps in which the lanes of a warp read each other's registers.

use super::arithmetic::Execution;
use super::registers::{Register, Slot};
use super::step::Step;
use crate::ptx::code::{Operation, U32};
use crate::ptx::warp::{LANES, lanes_in};

/// The source of `lane` in a shuffle. Without an operation that is `operand`. With one it is the
/// operation on the lane's number and `operand`, or the lane itself where that gives no lane.
#[inline]
pub(super) fn source_lane(operation: Option<Operation>, operand: u64, lane: usize) -> usize {
    let (own, operand) = (lane as u32, operand as u32);
    let source = match operation {
        None => operand % LANES as u32,
        Some(Operation::Xor) => own ^ operand,
        Some(Operation::Add) => own.wrapping_add(operand),
        Some(_) => own.wrapping_sub(operand),
    };
    if (source as usize) < LANES {
        source as usize
    } else {
        lane
    }
}

/// An operand for which [`source_lane`] gives `source`.
pub(super) fn operand_for(operation: Option<Operation>, source: u64, lane: usize) -> u64 {
    match operation {
        None => source,
        Some(Operation::Xor) => source ^ lane as u64,
        Some(Operation::Add) => source.wrapping_sub(lane as u64),
        Some(_) => (lane as u64).wrapping_sub(source),
    }
}

/// Those of `lanes` whose contribution is 1.
#[inline]
pub(super) fn votes(contribution: &Register, lanes: u32) -> u32 {
    match contribution.common_value(U32, lanes) {
        Some(vote) => (vote as u32 & 1) * lanes,
        None => lanes_in(lanes)
            .map(|lane| (contribution.word(lane) as u32 & 1) << lane)
            .sum(),
    }
}

impl Execution<'_> {
    /// A lane whose source does not take part keeps its own value.
    pub(super) fn shuffle(
        &mut self,
        operation: Option<Operation>,
        operand: Slot,
        pairs: &[[Slot; 2]],
    ) {
        let mut sources = [0; LANES];
        for lane in lanes_in(self.lanes) {
            let source = source_lane(operation, self.value(operand, lane), lane);
            sources[lane] = if self.lanes >> source & 1 == 1 {
                source
            } else {
                lane
            };
        }
        for &[to, from] in pairs {
            let words = sources.map(|source| self.registers[from as usize].word(source));
            lanes_in(self.lanes).for_each(|lane| self.set_value(to, lane, words[lane]));
            self.registers[to as usize].fit(self.types[to as usize], [self.lanes, self.others]);
        }
    }

    pub(super) fn vote(&mut self, step: &Step) {
        let votes = votes(&self.registers[step.from[0] as usize], self.lanes);
        self.set_uniform(step.to, votes.into());
    }
}
