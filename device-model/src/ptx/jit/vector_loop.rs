//! Compiles the first trips of an [unchecked copy](super::unchecked) to vector instructions.
//!
//! A vector has 128 bits, the most that Cranelift has, and holds the values of two or four consecutive
//! trips. That suits a loop without branches whose trips pass no register on, and which goes through
//! adjacent elements of one size. Each operation is the same as in one trip, so no result changes.

use std::collections::BTreeMap;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self, Endianness, InstBuilder, MemFlagsData, Value};
use micsim_ptx::Type;

use super::backend::{BuilderExt, VECTOR};
use super::loop_analysis::CountedLoop;
use super::op_role::OpRole;
use super::operations::{compute, machine_type};
use super::translate::Translator;
use super::trips::MIN_TRIPS;
use super::unchecked::Body;
use crate::ptx::code::{Input, Op, Operation, Register};

/// The vector that holds values of type `ty`.
fn vector_type(ty: Type) -> ir::Type {
    let lanes = (VECTOR as u64 / ty.size()) as u32;
    (machine_type(ty).by(lanes)).expect("Cranelift has all vectors of 128 bits")
}

/// Whether the host has a vector instruction for an operation.
fn has_vector_form(operation: Operation, ty: Type) -> bool {
    use Operation::*;
    match operation {
        Move | Add | Subtract | Multiply | Negate | Minimum | Maximum | And | Or | Xor => true,
        Divide | FusedMultiplyAdd | SquareRoot | Absolute => matches!(ty, Type::Float(_)),
        _ => false,
    }
}

impl Translator<'_, '_> {
    /// Emits a loop that makes all but the last few of `trips`, if vectors suit them. Returns the number
    /// of trips that have been made, which may be 0. The invariant registers must be in `values`.
    pub(super) fn vector_loop(
        &mut self,
        counted: &CountedLoop,
        body: &Body,
        trips: Value,
        streams: &[[Value; 2]],
    ) -> Value {
        let none = self.b.word(0);
        const {
            assert!(
                MIN_TRIPS > VECTOR as u64 / 4,
                "the first vector must be full"
            )
        };
        let Some(size) = self.element_size(counted, body) else {
            return none;
        };
        let [head, after] = [(); 2].map(|()| self.b.create_block());
        let all_bytes = self.b.ins().imul_imm_u(trips, size as i64);
        let interferes = self.trips_interfere(counted, streams, all_bytes);
        let end = self.b.ins().iadd_imm_s(all_bytes, -1);
        let end = self.b.ins().band_imm_s(end, -(VECTOR as i64));
        (self.b.ins()).brif(interferes, after, &[none.into()], head, &[none.into()]);

        let offset = self.b.append_block_param(head, ir::types::I64);
        self.b.switch_to_block(head);
        self.vector_trip(counted, body, streams, offset);
        let next = self.b.ins().iadd_imm_u(offset, VECTOR as i64);
        let goes_on = self.b.ins().icmp(IntCC::UnsignedLessThan, next, end);
        (self.b.ins()).brif(goes_on, head, &[next.into()], after, &[end.into()]);

        let bytes = self.b.append_block_param(after, ir::types::I64);
        self.b.switch_to_block(after);
        self.b.ins().ushr_imm_u(bytes, i64::from(size.ilog2()))
    }

    /// The bytes of the loop's elements, if vectors suit the loop.
    fn element_size(&self, counted: &CountedLoop, body: &Body) -> Option<u64> {
        let streams = &counted.streams;
        let size = u64::from(streams.accesses.first()?.descriptor.at(0).size);
        let fits = |ty: Type| u64::from(ty.bits()) == 8 * size;
        let holds = |register: Register| fits(self.code.registers[register as usize]);
        let mut kept = counted.ops(self.code).filter(|(op, _)| body.keeps(op));
        // With no register passed on, the inductions that are kept are all invariant.
        let are_ops_suited = kept.all(|(op, role)| match (*op, role) {
            (_, OpRole::Induction) => true,
            (
                Op::Compute {
                    operation, ty, to, ..
                },
                OpRole::None,
            ) => has_vector_form(operation, ty) && fits(ty) && holds(to),
            (Op::Load { ty, to, .. }, OpRole::StridedAccess) => fits(ty) && holds(to),
            (Op::Store { ty, .. }, OpRole::StridedAccess) => fits(ty),
            _ => false,
        });
        let are_adjacent =
            streams
                .accesses
                .iter()
                .all(|access| match streams.strides[access.stream] {
                    Some(0) => !access.descriptor.at(0).kind.writes(),
                    stride => stride == Some(size as i64),
                });
        let is_straight =
            (counted.path.iter()).all(|it| !it.is_conditional && it.stays_if.is_none());
        let is_suited = size >= 4
            && are_ops_suited
            && are_adjacent
            && is_straight
            && body.carried.is_empty()
            && !self.environment.subscription.silent_stores;
        is_suited.then_some(size)
    }

    /// Whether a trip may store what another in the same vector accesses, or store what all trips load.
    /// Each access moves on by `all_bytes` over all trips, or not at all.
    fn trips_interfere(
        &mut self,
        counted: &CountedLoop,
        streams: &[[Value; 2]],
        all_bytes: Value,
    ) -> Value {
        let accesses = &counted.streams.accesses;
        let mut interferes = self.b.ins().iconst(ir::types::I8, 0);
        for store in accesses
            .iter()
            .filter(|it| it.descriptor.at(0).kind.writes())
        {
            for other in accesses {
                let apart = (self.b.ins()).isub(streams[other.stream][0], streams[store.stream][0]);
                let apart =
                    (self.b.ins()).iadd_imm_s(apart, i64::from(other.distance - store.distance));
                let meets = if counted.streams.strides[other.stream] == Some(0) {
                    self.b.ins().icmp(IntCC::UnsignedLessThan, apart, all_bytes)
                } else {
                    let apart = self.b.ins().iabs(apart);
                    let between = self.b.ins().iadd_imm_s(apart, -1);
                    (self.b.ins()).icmp_imm_u(IntCC::UnsignedLessThan, between, VECTOR as i64 - 1)
                };
                interferes = self.b.ins().bor(interferes, meets);
            }
        }
        interferes
    }

    /// Emits the operations of the trips whose elements start `offset` bytes into their streams.
    fn vector_trip(
        &mut self,
        counted: &CountedLoop,
        body: &Body,
        streams: &[[Value; 2]],
        offset: Value,
    ) {
        let unaligned = MemFlagsData::new().with_notrap();
        let mut accesses = counted.streams.accesses.iter();
        let mut next_access = || accesses.next().expect("each strided access has a stream");
        let mut vectors = BTreeMap::new();
        for (op, role) in counted.ops(self.code).filter(|(op, _)| body.keeps(op)) {
            match *op {
                Op::Compute { to, .. } if role == OpRole::Induction => {
                    vectors.remove(&to);
                    self.op(op, None);
                }
                Op::Compute {
                    operation,
                    ty,
                    to,
                    from,
                } => {
                    let operands = from.map(|input| self.read_vector(&vectors, input, ty));
                    vectors.insert(to, self.compute_vector(operation, ty, operands));
                }
                Op::Load { ty, to, .. } => {
                    let access = next_access();
                    let [start, _] = streams[access.stream];
                    let vector = if counted.streams.strides[access.stream] == Some(0) {
                        let value = (self.b.ins()).load(
                            machine_type(ty),
                            unaligned,
                            start,
                            access.distance,
                        );
                        self.b.ins().splat(vector_type(ty), value)
                    } else {
                        let pointer = self.b.ins().iadd(start, offset);
                        (self.b.ins()).load(vector_type(ty), unaligned, pointer, access.distance)
                    };
                    vectors.insert(to, vector);
                }
                Op::Store { ty, from, .. } => {
                    let (access, vector) = (next_access(), self.read_vector(&vectors, from, ty));
                    let pointer = self.b.ins().iadd(streams[access.stream][0], offset);
                    (self.b.ins()).store(unaligned, vector, pointer, access.distance);
                }
                _ => unreachable!("vectors do not suit {op:?}"),
            }
        }
    }

    /// An operand as a vector of `ty`. One that is not among `vectors` is the same in all trips.
    fn read_vector(
        &mut self,
        vectors: &BTreeMap<Register, Value>,
        input: Input,
        ty: Type,
    ) -> Value {
        if let Input::Register(register) = input
            && let Some(&vector) = vectors.get(&register)
        {
            return self.cast_vector(vector, ty);
        }
        let value = self.read(input, ty);
        self.b.ins().splat(vector_type(ty), value)
    }

    fn cast_vector(&mut self, vector: Value, ty: Type) -> Value {
        if self.b.func.dfg.value_type(vector) == vector_type(ty) {
            return vector;
        }
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        self.b.ins().bitcast(vector_type(ty), flags, vector)
    }

    fn compute_vector(&mut self, operation: Operation, ty: Type, operands: [Value; 3]) -> Value {
        let [x, y, _] = operands;
        let extreme = match (operation, ty) {
            (Operation::Minimum, Type::Float(_)) => self.b.ins().fmin(x, y),
            (Operation::Maximum, Type::Float(_)) => self.b.ins().fmax(x, y),
            _ => return compute(self.b, self.convention, operation, ty, operands),
        };
        // Cranelift gives NaN if either operand is one, whereas PTX gives the other operand.
        [(y, x), (x, y)]
            .into_iter()
            .fold(extreme, |result, (one, other)| {
                let is_nan = self.b.ins().fcmp(FloatCC::Unordered, one, one);
                let is_nan = self.cast_vector(is_nan, ty);
                self.b.ins().bitselect(is_nan, other, result)
            })
    }
}
