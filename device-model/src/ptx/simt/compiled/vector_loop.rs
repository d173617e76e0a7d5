//! Compiles a [loop over the lanes](super::lane_loop) to vector instructions.
//!
//! A vector has 128 bits, the most that Cranelift has, and holds the words of two lanes. A value of
//! 32 bits is the low half of its word, and whatever is computed in the high half is ignored. A
//! predicate is a word of all ones or all zeros.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, F64X2, I8X16, I32, I32X4, I64, I64X2};
use cranelift_codegen::ir::{self, ConstantData, Endianness, InstBuilder, MemFlagsData, Value};
use cranelift_frontend::Variable;
use micsim_ptx::Type;

use super::lane_loop::{LaneLoop, LaneStep};
use super::lane_sets::only_stretch;
use super::operands::{Operand, Source, words_offset};
use super::translate::Translator;
use crate::ptx::code::{EQUAL, GREATER, LESS, Operation, U32, U64, UNORDERED};
use crate::ptx::jit::backend::BuilderExt;
use crate::ptx::jit::operations::compute;
use crate::ptx::simt::registers::is_integer;
use crate::ptx::simt::step::Kind;
use crate::ptx::warp::LANES;

/// The vector that holds values of type `ty`.
pub(super) fn vector_type(ty: Type) -> ir::Type {
    match (ty, ty.bits()) {
        (Type::Float(_), 32) => F32X4,
        (Type::Float(_), _) => F64X2,
        (_, 32) => I32X4,
        _ => I64X2,
    }
}

impl LaneStep<'_> {
    fn suits_vectors(&self) -> bool {
        use Operation::*;
        let ty = self.step.ty;
        let operation = match self.step.kind {
            Kind::Compute(operation) => operation,
            _ if self.is_scattered() => return false,
            Kind::Load(_) => return ty.bits() >= 32 && converts(ty, self.ty),
            _ => return ty.bits() >= 32 && self.from[1].ty.bits() >= ty.bits(),
        };
        let is_readable = |(operand, ty): (&Operand, Type)| {
            matches!(operand.source, Source::Constant(_)) || converts(operand.ty, ty)
        };
        let is_supported = match (operation, ty) {
            (Move | And | Or | Xor, Type::Predicate) => true,
            _ if ty.bits() < 32 => false,
            // Cranelift has no vector instruction for "ordered and unequal", or for its opposite.
            (Compare(outcomes), Type::Float(_)) => {
                ![LESS | GREATER, EQUAL | UNORDERED].contains(&outcomes)
            }
            (
                Move | Select | Add | Subtract | Multiply | Negate | Minimum | Maximum | Compare(_),
                _,
            ) => true,
            (Divide | FusedMultiplyAdd | SquareRoot | Absolute, Type::Float(_)) => true,
            (And | Or | Xor, _) => true,
            (Convert(to), _) => is_integer(ty) && is_integer(to) && to.bits() >= 32,
            (ShiftLeft | ShiftRight, _) => {
                matches!(self.from[1].source, Source::Constant(amount) if amount < ty.bits().into())
            }
            _ => false,
        };
        is_supported
            && converts(operation.result_type(ty), self.ty)
            && (self.from.iter().zip(operation.operand_types(ty))).all(is_readable)
    }
}

/// Whether [`Translator::converted`] can make a value of one type into one of another.
fn converts(from: Type, to: Type) -> bool {
    match [from, to] {
        [Type::Predicate, _] | [_, Type::Predicate] => from == to,
        _ => from.bits() >= 32 || from.bits() >= to.bits(),
    }
}

impl LaneLoop<'_> {
    pub(super) fn suits_vectors(&self) -> bool {
        self.steps.iter().all(LaneStep::suits_vectors)
    }

    /// The most lanes in one trip of the loop. A short body is repeated, to spare the trips' branches.
    fn lanes_in_trip(&self) -> usize {
        match self.steps.len() + self.outputs.len() {
            0..=4 => 16,
            5..=12 => 8,
            _ => 4,
        }
    }
}

/// The lanes that one trip of the loop computes, and two of them.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    /// The trip's first lane.
    pub(super) first: Value,
    /// How many lanes of the trip come before the two.
    pub(super) skipped: usize,
}

impl Translator<'_, '_> {
    pub(super) fn vector(&mut self, ty: ir::Type, bytes: [u8; 16]) -> Value {
        let constant = self
            .b
            .func
            .dfg
            .constants
            .insert(ConstantData::from(&bytes[..]));
        self.b.ins().vconst(ty, constant)
    }

    /// The same bits as a vector of type `ty`.
    pub(super) fn cast(&mut self, vector: Value, ty: ir::Type) -> Value {
        if self.b.func.dfg.value_type(vector) == ty {
            return vector;
        }
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        self.b.ins().bitcast(ty, flags, vector)
    }

    /// The four 32-bit parts of `vector` that `parts` names.
    pub(super) fn rearranged(&mut self, vector: Value, parts: [u8; 4]) -> Value {
        self.picked([vector; 2], parts)
    }

    /// Four of the eight 32-bit parts of two vectors.
    pub(super) fn picked(&mut self, vectors: [Value; 2], parts: [u8; 4]) -> Value {
        let bytes: [u8; 16] = std::array::from_fn(|byte| 4 * parts[byte / 4] + byte as u8 % 4);
        let bytes = self
            .b
            .func
            .dfg
            .immediates
            .push(ConstantData::from(&bytes[..]));
        let [low, high] = vectors.map(|vector| self.cast(vector, I8X16));
        self.b.ins().shuffle(low, high, bytes)
    }

    /// Does for two lanes what [`reinterpret`](crate::ptx::jit::operations::reinterpret) does for one.
    fn converted(&mut self, vector: Value, from: Type, to: Type) -> Value {
        if from.bits() != 32 || to.bits() != 64 {
            return self.cast(vector, vector_type(to));
        }
        let words = if let Type::Signed(_) = from {
            let halves = self.rearranged(vector, [0, 2, 0, 2]);
            let halves = self.cast(halves, I32X4);
            self.b.ins().swiden_low(halves)
        } else {
            let low_halves = self.vector(I64X2, bytemuck::cast([u64::from(u32::MAX); 2]));
            let words = self.cast(vector, I64X2);
            self.b.ins().band(words, low_halves)
        };
        self.cast(words, vector_type(to))
    }

    /// Emits the loop for the pairs among constant `lanes`, if those are adjacent. Returns the other lanes.
    pub(super) fn vectors_of_pairs(
        &mut self,
        lane_loop: &LaneLoop,
        lanes: u32,
        holds: &[Variable],
    ) -> u32 {
        let pairs = (lanes & lanes >> 1 & 0x5555_5555) * 3;
        let Some([first, end]) = only_stretch(pairs) else {
            return lanes;
        };
        let divides =
            |count: &usize| (end - first).is_multiple_of(*count) && count.is_multiple_of(2);
        let lanes_in_trip = (2..=lane_loop.lanes_in_trip()).rfind(divides).unwrap_or(2);
        let ends = [first, end].map(|lane| self.b.word(lane as i64));
        match end - first == lanes_in_trip {
            true => self.run_trip(lane_loop, ends[0], lanes_in_trip, holds),
            false => self.vector_loop(lane_loop, ends, lanes_in_trip, holds),
        }
        lanes ^ pairs
    }

    /// Emits the loop for the lowest of `lanes`, and returns the others. The loop also computes lanes that do not
    /// run, and so ends before the first whose words or elements must stay as they are.
    pub(super) fn vectors_of_lowest(
        &mut self,
        lane_loop: &LaneLoop,
        lanes: Value,
        holds: &[Variable],
    ) -> Value {
        let kept = if lane_loop.steps.iter().any(LaneStep::is_store) {
            self.b.ins().bnot(lanes)
        } else {
            let outputs = lane_loop.outputs.iter();
            let words = outputs.filter(|(_, operand)| operand.ty != Type::Predicate);
            let needing = self.lanes_that_need(&Vec::from_iter(words.map(|&(slot, _)| slot)));
            self.b.ins().band_not(needing, lanes)
        };
        let lanes_in_trip = lane_loop.lanes_in_trip().min(8);
        let (first_kept, leading) = (self.b.ins().ctz(kept), self.b.ins().clz(lanes));
        // One or two lanes in a last trip are faster alone.
        let last_lane = self.b.ins().bxor_imm_u(leading, LANES as i64 - 1);
        let mut wanted = self.b.ins().iadd_imm_u(last_lane, lanes_in_trip as i64 - 2);
        // Further trips that only compute cost less than a loop whose end the host cannot predict.
        if lanes_in_trip == 8 && lane_loop.steps.iter().all(|step| step.pointer.is_none()) {
            let (beyond_first_trip, all) = (
                self.b.ins().ushr_imm_u(lanes, 8),
                self.b.ins().iconst(I32, LANES as i64),
            );
            wanted = self.b.ins().select(beyond_first_trip, all, wanted);
        }
        let end = self.b.ins().umin(first_kept, wanted);
        let end = self.b.ins().band_imm_s(end, -(lanes_in_trip as i64));
        let ends = [self.b.word(0), self.b.ins().uextend(I64, end)];
        self.only_if(end, |this| {
            this.vector_loop(lane_loop, ends, lanes_in_trip, holds)
        });
        let all = self.b.word(-1);
        let from_end = self.b.ins().ishl(all, end);
        let from_end = self.b.ins().ireduce(I32, from_end);
        self.b.ins().band(lanes, from_end)
    }

    /// Emits a loop from one lane up to another, which is a whole number of trips further.
    fn vector_loop(
        &mut self,
        lane_loop: &LaneLoop,
        ends: [Value; 2],
        lanes_in_trip: usize,
        holds: &[Variable],
    ) {
        self.counted_loop(ends, lanes_in_trip, |this, first| {
            this.run_trip(lane_loop, first, lanes_in_trip, holds)
        });
    }

    /// Emits the steps and the outputs of so many `lanes` from `first` on.
    fn run_trip(&mut self, lane_loop: &LaneLoop, first: Value, lanes: usize, holds: &[Variable]) {
        let mut bits_of_trip = vec![self.b.ins().iconst(I32, 0); holds.len()];
        for skipped in (0..lanes).step_by(2) {
            let own_bits = self.run_pair(lane_loop, Pair { first, skipped });
            for (bits, own) in bits_of_trip.iter_mut().zip(own_bits) {
                let own = self.b.ins().ishl_imm_u(own, skipped as i64);
                *bits = self.b.ins().bor(*bits, own);
            }
        }
        for bits in &mut bits_of_trip {
            *bits = self.b.ins().ishl(*bits, first);
        }
        self.add_to_predicates(holds, bits_of_trip);
    }

    /// The values of two lanes in an operand, as a vector for the type `ty`.
    pub(super) fn vector_of(
        &mut self,
        operand: Operand,
        ty: Type,
        pair: Pair,
        results: &[Value],
    ) -> Value {
        let vector = match operand.source {
            Source::Result(index) => self.converted(results[index], operand.ty, ty),
            Source::Words(slot) => {
                let word = self.element(self.registers, pair.first, 8);
                let words =
                    (self.b).get(vector_type(ty), word, words_offset(slot) + 8 * pair.skipped);
                self.converted(words, operand.ty, ty)
            }
            Source::Lanes(holds) => {
                let lowered = self.b.ins().ushr(holds, pair.first);
                let lowered = self.b.ins().uextend(I64, lowered);
                let lowered = self.b.ins().splat(I64X2, lowered);
                let bits = self.vector(
                    I64X2,
                    bytemuck::cast([1_u64 << pair.skipped, 2 << pair.skipped]),
                );
                let own_bits = self.b.ins().band(lowered, bits);
                self.b.ins().icmp(IntCC::Equal, own_bits, bits)
            }
            Source::Constant(_) | Source::Formula(..) if ty == Type::Predicate => {
                let holds = self.value_at(operand, ty, None);
                let word = self.b.ins().bmask(I64, holds);
                self.b.ins().splat(I64X2, word)
            }
            Source::Constant(_) | Source::Formula(_, 0) if matches!(ty, Type::Float(_)) => {
                let value = self.value_at(operand, ty, None);
                self.b.ins().splat(vector_type(ty), value)
            }
            Source::Constant(_) | Source::Formula(..) => {
                let word = self.value_at(operand, U64, Some(pair.first));
                let words = self.b.ins().splat(I64X2, word);
                let distances =
                    [0, 1].map(|lane| operand.stride().wrapping_mul(pair.skipped as u64 + lane));
                match operand.stride() {
                    0 => words,
                    _ => {
                        let distances = self.vector(I64X2, bytemuck::cast(distances));
                        let words = self.b.ins().iadd(words, distances);
                        self.converted(words, operand.ty, ty)
                    }
                }
            }
        };
        self.cast(vector, vector_type(ty))
    }

    /// Emits the steps and the outputs of two lanes. Returns their two bits of each predicate.
    fn run_pair(&mut self, lane_loop: &LaneLoop, pair: Pair) -> Vec<Value> {
        let unaligned = MemFlagsData::new().with_notrap();
        let mut results: Vec<Value> = Vec::new();
        for &LaneStep {
            step,
            from,
            ty,
            pointer,
            ..
        } in &lane_loop.steps
        {
            let size = step.ty.size();
            let element = pointer.map(|first| self.element(first, pair.first, size));
            let offset = (pair.skipped as u64 * size) as i32;
            let result = match (&step.kind, element, size) {
                (
                    &Kind::Compute(operation @ (Operation::ShiftLeft | Operation::ShiftRight)),
                    ..,
                ) => {
                    let vector = self.vector_of(from[0], step.ty, pair, &results);
                    let amount = self.value_at(from[1], U32, None);
                    compute(
                        self.b,
                        self.convention,
                        operation,
                        step.ty,
                        [vector, amount, amount],
                    )
                }
                (&Kind::Compute(operation), ..) => {
                    let types = operation.operand_types(step.ty);
                    let operands = [0, 1, 2]
                        .map(|index| self.vector_of(from[index], types[index], pair, &results));
                    self.compute_vectors(operation, step.ty, operands)
                }
                (Kind::Load(_), Some(element), 8) => {
                    self.b
                        .ins()
                        .load(vector_type(step.ty), unaligned, element, offset)
                }
                (Kind::Load(_), Some(element), _) => {
                    self.b.ins().uload32x2(unaligned, element, offset)
                }
                (Kind::Store(_), Some(element), _) => {
                    let mut value = self.vector_of(from[1], step.ty, pair, &results);
                    if size == 4 {
                        let halves = self.rearranged(value, [0, 2, 0, 2]);
                        let halves = self.cast(halves, F64X2);
                        value = self.b.ins().extractlane(halves, 0);
                    }
                    self.b.ins().store(unaligned, value, element, offset);
                    value
                }
                _ => unreachable!("a loop has only computations and checked accesses"),
            };
            results.push(match step.kind {
                Kind::Compute(operation) => {
                    self.converted(result, operation.result_type(step.ty), ty)
                }
                Kind::Load(_) => self.converted(result, step.ty, ty),
                _ => result,
            });
        }
        let word = self.element(self.registers, pair.first, 8);
        let mut bits = Vec::new();
        for &(slot, operand) in &lane_loop.outputs {
            let value = self.vector_of(operand, operand.ty, pair, &results);
            if operand.ty == Type::Predicate {
                bits.push(self.b.ins().vhigh_bits(I32, value));
            } else {
                self.b
                    .set(word, words_offset(slot) + 8 * pair.skipped, value);
            }
        }
        bits
    }

    pub(super) fn compute_vectors(
        &mut self,
        operation: Operation,
        ty: Type,
        operands: [Value; 3],
    ) -> Value {
        let [x, y, z] = operands;
        let choose = |this: &mut Self, mask: Value, chosen: Value, other: Value| {
            let mask = this.cast(mask, vector_type(ty));
            this.b.ins().bitselect(mask, chosen, other)
        };
        match operation {
            Operation::Select => choose(self, z, x, y),
            // Cranelift would build the mask anew for each vector.
            Operation::Absolute => {
                let magnitudes = [u64::MAX >> (65 - ty.bits()); 2];
                let magnitudes = self.vector(vector_type(ty), bytemuck::cast(magnitudes));
                self.b.ins().band(x, magnitudes)
            }
            Operation::Convert(to) => self.converted(x, ty, to),
            Operation::Minimum | Operation::Maximum if !is_integer(ty) => {
                let extreme = match operation {
                    Operation::Minimum => self.b.ins().fmin(x, y),
                    _ => self.b.ins().fmax(x, y),
                };
                // Cranelift gives NaN if either operand is one, whereas PTX gives the other operand.
                let [x_is_nan, y_is_nan] =
                    [x, y].map(|it| self.b.ins().fcmp(FloatCC::Unordered, it, it));
                let result = choose(self, y_is_nan, x, extreme);
                choose(self, x_is_nan, y, result)
            }
            Operation::Compare(_) if ty.bits() == 32 => {
                let halves = compute(self.b, self.convention, operation, ty, operands);
                self.rearranged(halves, [0, 0, 2, 2])
            }
            _ => compute(self.b, self.convention, operation, ty, operands),
        }
    }
}
