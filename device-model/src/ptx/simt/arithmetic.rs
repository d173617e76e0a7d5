//! Interprets a step, and in particular one that computes.
//!
//! [`evaluate`] gives every result. Where the operands' formulas show that the result has one too,
//! only the first lane is evaluated.

use micsim_ptx::Type;

use super::observations::Seen;
use super::registers::{Affine, Register, ends_of};
use super::step::{BitCondition, Kind, Progression, Step};
use super::warp_memory::WarpMemory;
use crate::ptx::access::BadAccess;
use crate::ptx::arithmetic::{evaluate, evaluate_all};
use crate::ptx::code::Operation;
use crate::ptx::warp::lanes_in;

/// From so many running lanes on, it is faster to compute all 32 than to take each in turn.
const LEAST_FOR_WHOLE_REGISTERS: u32 = 8;

/// Lanes that run steps together, with their registers.
pub(super) struct Execution<'a> {
    pub(super) registers: &'a mut [Register],
    /// The type of each register.
    pub(super) types: &'a [Type],
    /// The running lanes.
    pub(super) lanes: u32,
    /// The other lanes of the call, which keep their values.
    pub(super) others: u32,
}

impl Execution<'_> {
    #[inline]
    pub(super) fn run(&mut self, step: &Step, memory: &mut WarpMemory) -> Result<Seen, BadAccess> {
        match &step.kind {
            &Kind::Compute(operation) => return Ok(self.compute(step, operation)),
            Kind::Load(at) => return self.load(step, at, memory),
            Kind::Store(at) => return self.store(step, at, memory),
            Kind::Atomic(steps) => self.atomic(steps, memory)?,
            Kind::Shuffle(operation, pairs) => self.shuffle(*operation, step.from[0], pairs),
            Kind::Vote => self.vote(step),
            Kind::MayInline => self.set_uniform(
                step.to,
                (self.lanes == u32::MAX && !memory.is_observed).into(),
            ),
        }
        Ok(Seen::default())
    }

    #[inline]
    pub(super) fn set_uniform(&mut self, slot: u32, word: u64) {
        let (ty, sets) = (self.types[slot as usize], [self.lanes, self.others]);
        self.registers[slot as usize].set_uniform(ty, sets, word);
    }

    #[inline]
    pub(super) fn value(&self, slot: u32, lane: usize) -> u64 {
        self.registers[slot as usize].value(self.types[slot as usize], lane)
    }

    #[inline]
    pub(super) fn set_value(&mut self, slot: u32, lane: usize, word: u64) {
        self.registers[slot as usize].set_value(self.types[slot as usize], lane, word);
    }

    #[inline]
    pub(super) fn result_of_lane(&self, step: &Step, operation: Operation, lane: usize) -> u64 {
        let [a, b, c] = step.from;
        evaluate(
            operation,
            step.ty,
            [
                self.value(a, lane),
                self.value(b, lane),
                self.value(c, lane),
            ],
        )
    }

    fn progression(&self, slot: u32) -> Option<Progression> {
        let register = &self.registers[slot as usize];
        let Affine { base, stride } =
            register.known_formula(self.types[slot as usize], self.lanes)?;
        let value = (stride == 0).then_some(base);
        Some(Progression { stride, value })
    }

    /// The stride that the result may have, and whether the step meets its [`BitCondition`] if it has one.
    fn stride_of_result(&self, step: &Step, operation: Operation) -> Option<(u64, bool)> {
        let [a, b, c] = step.from;
        let operands = [
            self.progression(a)?,
            self.progression(b)?,
            self.progression(c)?,
        ];
        let stride = step.stride_of_result(operation, operands, self.types)?;
        let strides = [operands[0].stride, operands[1].stride];
        let holds = BitCondition::of(operation, step.ty, strides).is_none_or(|condition| {
            let [varying, uniform] = if strides[1] == 0 { [a, b] } else { [b, a] };
            let lanes = ends_of(self.lanes);
            let ends = lanes.map(|lane| self.value(varying, lane));
            let uniform = self.value(uniform, lanes[0]);
            condition.holds(step.ty, uniform, ends, strides[0] | strides[1])
        });
        Some((stride, holds))
    }

    /// Gives each running lane a result of its own.
    fn compute_each_lane(&mut self, step: &Step, operation: Operation) {
        let lanes = self.lanes;
        if lanes.count_ones() < LEAST_FOR_WHOLE_REGISTERS {
            return lanes_in(lanes).for_each(|lane| {
                self.set_value(step.to, lane, self.result_of_lane(step, operation, lane))
            });
        }
        let values = |slot: u32| self.registers[slot as usize].values(self.types[slot as usize]);
        let (a, b, c) = (
            values(step.from[0]),
            values(step.from[1]),
            values(step.from[2]),
        );
        let results = evaluate_all(operation, step.ty, [&a, &b, &c]);
        self.registers[step.to as usize].set_values(self.types[step.to as usize], lanes, &results);
    }

    fn compute(&mut self, step: &Step, operation: Operation) -> Seen {
        let [first, last] = ends_of(self.lanes);
        let stride = self.stride_of_result(step, operation);
        if let Some((stride, true)) = stride {
            let formula =
                Affine::through(first, self.result_of_lane(step, operation, first), stride);
            if stride == 0 {
                self.set_uniform(step.to, formula.base);
                return Seen::default();
            }
            if !step.widens(operation, self.types)
                || self.result_of_lane(step, operation, last) == formula.at(last)
            {
                self.registers[step.to as usize].set_affine([self.lanes, self.others], formula);
                return Seen::default();
            }
        }
        self.compute_each_lane(step, operation);
        Seen {
            irregular: stride.is_some(),
            ..Seen::default()
        }
    }
}
