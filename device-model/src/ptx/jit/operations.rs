//! Compiles what [`evaluate`](crate::ptx::arithmetic::evaluate) defines, to the same bits.
//!
//! Most operations are one Cranelift instruction. Where the host's instruction differs from a GPU's
//! (shifts by the width or more, division by zero, the minimum of a NaN), a `select` corrects it.
//! So nothing here branches or traps.

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::types::{F32, F64, I8, I16, I32, I64};
use cranelift_codegen::ir::{self, InstBuilder, InstructionData, MemFlagsData, Value};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::FunctionBuilder;
use micsim_ptx::Type;

use super::backend::{BuilderExt, signature};
use crate::ptx::arithmetic::{elementary, extend};
use crate::ptx::code::{Elementary, Operation, Rounding, U32, U64, UNORDERED};
use crate::ptx::maths::MathsFunction;

/// The Cranelift type that holds a PTX type. A predicate is a byte that is 0 or 1.
pub(in crate::ptx) fn machine_type(ty: Type) -> ir::Type {
    match (ty, ty.bits()) {
        (Type::Float(_), 32) => F32,
        (Type::Float(_), 64) => F64,
        (_, 64) => I64,
        (_, 32) => I32,
        (_, 16) => I16,
        _ => I8,
    }
}

pub(in crate::ptx) fn constant(b: &mut FunctionBuilder, ty: Type, bits: u64) -> Value {
    match machine_type(ty) {
        F32 => b.ins().f32const(Ieee32::with_bits(bits as u32)),
        F64 => b.ins().f64const(Ieee64::with_bits(bits)),
        integer => b
            .ins()
            .iconst(integer, extend(Type::Bits(ty.bits()), bits) as i64),
    }
}

/// The bits of a value of type `from` as a value of type `to`: truncated, or extended with the sign
/// if `from` is signed and else with zeros.
pub(in crate::ptx) fn reinterpret(
    b: &mut FunctionBuilder,
    mut value: Value,
    from: Type,
    to: Type,
) -> Value {
    let (have, want) = (machine_type(from), machine_type(to));
    if have != want {
        if have.is_float() {
            value = bitcast(b, value, have.as_int());
        }
        value = match want.bits().cmp(&have.bits()) {
            std::cmp::Ordering::Less => b.ins().ireduce(want.as_int(), value),
            std::cmp::Ordering::Equal => value,
            _ if is_signed(from) => b.ins().sextend(want.as_int(), value),
            _ => b.ins().uextend(want.as_int(), value),
        };
        if want.is_float() {
            value = bitcast(b, value, want);
        }
    }
    if to == Type::Predicate && from != to {
        b.ins().band_imm_u(value, 1)
    } else {
        value
    }
}

/// The bits of a floating-point number as an integer, or the other way round.
///
/// A move between the two kinds of register takes as long as an addition. So bits that have only been
/// masked since they were a number, as a maths library does to split one, stay in the number's register.
fn bitcast(b: &mut FunctionBuilder, value: Value, to: ir::Type) -> Value {
    let definition = |b: &FunctionBuilder, value| {
        (b.func.dfg.value_def(value).inst()).map(|inst| b.func.dfg.insts[inst])
    };
    let cast_from = |b: &FunctionBuilder, value| match definition(b, value)? {
        InstructionData::LoadNoOffset {
            opcode: ir::Opcode::Bitcast,
            arg,
            ..
        } => Some(arg).filter(|&arg| b.func.dfg.value_type(arg) == to),
        _ => None,
    };
    if let Some(original) = cast_from(b, value) {
        return original;
    }
    if let Some(InstructionData::Binary {
        opcode: ir::Opcode::Band,
        args: [bits, mask],
    }) = definition(b, value)
        && let (Some(number), Some(mask)) = (cast_from(b, bits), constant_bits(b, mask))
        && to.is_float()
    {
        let mask = constant(b, Type::Float(to.bits() as u8), mask);
        return b.ins().band(number, mask);
    }
    b.ins().bitcast(to, MemFlagsData::new(), value)
}

fn is_signed(ty: Type) -> bool {
    matches!(ty, Type::Signed(_))
}

/// The bits of `value`, if it is a constant.
fn constant_bits(b: &FunctionBuilder, value: Value) -> Option<u64> {
    match b.func.dfg.insts[b.func.dfg.value_def(value).inst()?] {
        InstructionData::UnaryImm { imm, .. } => Some(imm.bits() as u64),
        _ => None,
    }
}

/// The opposite of a predicate. A comparison is inverted, so that it can still fuse with a branch.
pub(super) fn negate(b: &mut FunctionBuilder, predicate: Value) -> Value {
    let definition = b.func.dfg.value_def(predicate).inst();
    match definition.map(|inst| b.func.dfg.insts[inst]) {
        Some(InstructionData::IntCompare {
            cond, args: [x, y], ..
        }) => b.ins().icmp(cond.complement(), x, y),
        Some(InstructionData::FloatCompare {
            cond, args: [x, y], ..
        }) => b.ins().fcmp(cond.complement(), x, y),
        _ => b.ins().icmp_imm_u(IntCC::Equal, predicate, 0),
    }
}

/// Emits `operation` on operands of type `ty`, and returns the result.
pub(in crate::ptx) fn compute(
    b: &mut FunctionBuilder,
    convention: CallConv,
    operation: Operation,
    ty: Type,
    operands: [Value; 3],
) -> Value {
    let [x, y, z] = operands;
    match (operation, ty) {
        (Operation::Move, _) => x,
        (Operation::Select, _) => b.ins().select(z, x, y),
        (Operation::Elementary(function), _) => call_elementary(b, convention, function, x),
        (Operation::Maths(function), _) => call_maths(b, convention, function, ty, [x, y]),
        (_, Type::Float(_)) => floating_point(b, operation, ty, operands),
        _ => integer(b, operation, ty, x, y),
    }
}

fn integer(b: &mut FunctionBuilder, operation: Operation, ty: Type, x: Value, y: Value) -> Value {
    let signed = is_signed(ty);
    match operation {
        Operation::Add => b.ins().iadd(x, y),
        Operation::Subtract => b.ins().isub(x, y),
        Operation::Multiply => b.ins().imul(x, y),
        Operation::MultiplyHigh if signed => b.ins().smulhi(x, y),
        Operation::MultiplyHigh => b.ins().umulhi(x, y),
        Operation::Divide | Operation::Remainder => {
            divide(b, operation == Operation::Divide, ty, x, y)
        }
        Operation::Minimum if signed => b.ins().smin(x, y),
        Operation::Minimum => b.ins().umin(x, y),
        Operation::Maximum if signed => b.ins().smax(x, y),
        Operation::Maximum => b.ins().umax(x, y),
        Operation::Negate => b.ins().ineg(x),
        Operation::Absolute => b.ins().iabs(x),
        Operation::And => b.ins().band(x, y),
        Operation::Or => b.ins().bor(x, y),
        Operation::Xor => b.ins().bxor(x, y),
        Operation::ShiftLeft | Operation::ShiftRight => shift(b, operation, ty, x, y),
        Operation::LeadingZeros | Operation::CountOnes => {
            let count = if operation == Operation::CountOnes {
                b.ins().popcnt(x)
            } else {
                b.ins().clz(x)
            };
            reinterpret(b, count, ty, U32)
        }
        Operation::ReverseBits => b.ins().bitrev(x),
        Operation::Compare(outcomes) => {
            let relation = signed_relation(outcomes);
            let relation = if signed {
                relation
            } else {
                relation.unsigned()
            };
            b.ins().icmp(relation, x, y)
        }
        Operation::Convert(to @ Type::Float(_)) => {
            let wide = reinterpret(b, x, ty, U64);
            match signed || ty.bits() < 64 {
                true => b.ins().fcvt_from_sint(machine_type(to), wide),
                false => b.ins().fcvt_from_uint(machine_type(to), wide),
            }
        }
        Operation::Convert(to) => reinterpret(b, x, ty, to),
        _ => unreachable!("the decoder gives {operation:?} no integers"),
    }
}

/// Cranelift takes a shift's amount modulo the width, whereas PTX clamps it to the width.
fn shift(
    b: &mut FunctionBuilder,
    operation: Operation,
    ty: Type,
    x: Value,
    amount: Value,
) -> Value {
    let most = u64::from(ty.bits()) - 1;
    let is_small = constant_bits(b, amount).is_some_and(|amount| amount <= most);
    let most = constant(b, U32, most);
    if operation == Operation::ShiftRight && is_signed(ty) {
        let amount = if is_small {
            amount
        } else {
            b.ins().umin(amount, most)
        };
        return b.ins().sshr(x, amount);
    }
    let shifted = if operation == Operation::ShiftLeft {
        b.ins().ishl(x, amount)
    } else {
        b.ins().ushr(x, amount)
    };
    if is_small {
        return shifted;
    }
    let too_far = b.ins().icmp(IntCC::UnsignedGreaterThan, amount, most);
    let zero = constant(b, ty, 0);
    b.ins().select(too_far, zero, shifted)
}

/// Emits a quotient or a remainder. The host would trap on a divisor of 0, and on the lowest signed
/// number over -1. So those divisors are replaced by 1, and the right result is selected after.
fn divide(b: &mut FunctionBuilder, quotient: bool, ty: Type, x: Value, y: Value) -> Value {
    let plain = |b: &mut FunctionBuilder, y| match (quotient, is_signed(ty)) {
        (true, true) => b.ins().sdiv(x, y),
        (true, false) => b.ins().udiv(x, y),
        (false, true) => b.ins().srem(x, y),
        (false, false) => b.ins().urem(x, y),
    };
    if constant_bits(b, y).is_some_and(|y| ![0, u64::MAX].contains(&extend(ty, y))) {
        return plain(b, y);
    }
    let [one, ones] = [1, u64::MAX].map(|bits| constant(b, ty, bits));
    let mut divisor = b.ins().select(y, y, one);
    let negates = b.ins().icmp(IntCC::Equal, y, ones);
    if is_signed(ty) {
        divisor = b.ins().select(negates, one, divisor);
    }
    let mut result = plain(b, divisor);
    if is_signed(ty) && quotient {
        let negated = b.ins().ineg(x);
        result = b.ins().select(negates, negated, result);
    }
    b.ins().select(y, result, if quotient { ones } else { x })
}

fn floating_point(
    b: &mut FunctionBuilder,
    operation: Operation,
    ty: Type,
    [x, y, z]: [Value; 3],
) -> Value {
    match operation {
        Operation::Add => b.ins().fadd(x, y),
        Operation::Subtract => b.ins().fsub(x, y),
        Operation::Multiply => b.ins().fmul(x, y),
        Operation::Divide => b.ins().fdiv(x, y),
        Operation::Minimum | Operation::Maximum => {
            let extreme = if operation == Operation::Minimum {
                b.ins().fmin(x, y)
            } else {
                b.ins().fmax(x, y)
            };
            // Cranelift gives NaN if either operand is one, whereas PTX gives the other operand.
            let y_is_nan = b.ins().fcmp(FloatCC::Unordered, y, y);
            let result = b.ins().select(y_is_nan, x, extreme);
            let x_is_nan = b.ins().fcmp(FloatCC::Unordered, x, x);
            b.ins().select(x_is_nan, y, result)
        }
        Operation::Negate => b.ins().fneg(x),
        Operation::Absolute => b.ins().fabs(x),
        Operation::FusedMultiplyAdd => b.ins().fma(x, y, z),
        Operation::SquareRoot => b.ins().sqrt(x),
        Operation::CopySign => b.ins().fcopysign(y, x),
        Operation::Round(Rounding::Nearest) => b.ins().nearest(x),
        Operation::Round(Rounding::Zero) => b.ins().trunc(x),
        Operation::Round(Rounding::Down) => b.ins().floor(x),
        Operation::Round(Rounding::Up) => b.ins().ceil(x),
        Operation::Compare(outcomes) => b.ins().fcmp(float_relation(outcomes), x, y),
        Operation::Convert(to) if to == ty => x,
        Operation::Convert(Type::Float(32)) => b.ins().fdemote(F32, x),
        Operation::Convert(Type::Float(_)) => b.ins().fpromote(F64, x),
        Operation::Convert(to @ Type::Signed(_)) => b.ins().fcvt_to_sint_sat(machine_type(to), x),
        Operation::Convert(to) => b.ins().fcvt_to_uint_sat(machine_type(to), x),
        _ => unreachable!("the decoder gives {operation:?} no floats"),
    }
}

/// The condition for a set of outcomes, whose bits (less 1, equal 2, greater 4) index the table.
fn signed_relation(outcomes: u8) -> IntCC {
    use IntCC::*;
    let relations = [
        SignedLessThan,
        Equal,
        SignedLessThanOrEqual,
        SignedGreaterThan,
        NotEqual,
        SignedGreaterThanOrEqual,
    ];
    relations[usize::from(outcomes) - 1]
}

/// The same for floating point. A set with [`UNORDERED`] is the complement of one without.
fn float_relation(outcomes: u8) -> FloatCC {
    use FloatCC::*;
    let ordered = [
        LessThan,
        Equal,
        LessThanOrEqual,
        GreaterThan,
        OrderedNotEqual,
        GreaterThanOrEqual,
        Ordered,
    ];
    match outcomes & UNORDERED {
        0 => ordered[usize::from(outcomes) - 1],
        _ => ordered[usize::from(!outcomes % UNORDERED) - 1].complement(),
    }
}

/// Calls the interpreter's implementation, so that both engines give the same bits.
fn call_elementary(
    b: &mut FunctionBuilder,
    convention: CallConv,
    function: Elementary,
    x: Value,
) -> Value {
    extern "C" fn single(function: Elementary, x: f32) -> f32 {
        elementary(function, x.into()) as f32
    }
    let address = b.word(single as *const () as i64);
    let function = b.ins().iconst(I32, function as i64);
    b.call_at(
        address,
        signature(convention, &[I32, F32], &[F32]),
        &[function, x],
    )
    .expect("the signature has a result")
}

/// Likewise for a function of the maths library.
fn call_maths(
    b: &mut FunctionBuilder,
    convention: CallConv,
    function: MathsFunction,
    ty: Type,
    [x, y]: [Value; 2],
) -> Value {
    extern "C" fn single(function: MathsFunction, x: f32, y: f32) -> f32 {
        function.of_singles(x, y)
    }
    extern "C" fn double(function: MathsFunction, x: f64, y: f64) -> f64 {
        function.of_doubles(x, y)
    }
    let float = machine_type(ty);
    let address = b.word(match float {
        F32 => single as *const () as i64,
        _ => double as *const () as i64,
    });
    let function = b.ins().iconst(I32, i64::from(function.index));
    b.call_at(
        address,
        signature(convention, &[I32, float, float], &[float]),
        &[function, x, y],
    )
    .expect("the signature has a result")
}
