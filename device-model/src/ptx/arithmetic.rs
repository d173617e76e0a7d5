//! What each [`Operation`] computes.
//!
//! The interpreter calls [`evaluate`], and compiled code must give the same bits. Operands and
//! results are 64-bit words: an integer is extended with its sign or with zeros, and a
//! floating-point number is its bits. No operation can fail, since none traps on a GPU.

use std::array;
use std::cmp::Ordering;

use micsim_ptx::Type;

use super::code::{EQUAL, Elementary, GREATER, LESS, Operation, Rounding, U32, U64, UNORDERED};

/// The low bits of `word` that `ty` has, sign-extended or zero-extended to 64.
#[inline]
pub(super) fn extend(ty: Type, word: u64) -> u64 {
    let unused_bits = 64 - u32::from(ty.bits());
    match ty {
        Type::Signed(_) => ((word << unused_bits) as i64 >> unused_bits) as u64,
        _ => word << unused_bits >> unused_bits,
    }
}

/// The result of `operation` on operands of type `ty`, widened to 64 bits.
#[inline(always)]
pub(super) fn evaluate(operation: Operation, ty: Type, operands: [u64; 3]) -> u64 {
    // Each common type gets a copy in which all tests of the type, and all extensions, are settled.
    match ty {
        Type::Unsigned(64) | Type::Bits(64) => evaluate_as(operation, U64, operands),
        Type::Unsigned(32) | Type::Bits(32) => evaluate_as(operation, U32, operands),
        Type::Signed(64) => evaluate_as(operation, Type::Signed(64), operands),
        Type::Signed(32) => evaluate_as(operation, Type::Signed(32), operands),
        Type::Float(64) => evaluate_as(operation, Type::Float(64), operands),
        Type::Float(_) => evaluate_as(operation, Type::Float(32), operands),
        _ => evaluate_narrow(operation, ty, operands[0], operands[1], operands[2]),
    }
}

/// [`evaluate`] for the elements at each index of the `operands`.
pub(super) fn evaluate_all<const N: usize>(
    operation: Operation,
    ty: Type,
    [a, b, c]: [&[u64; N]; 3],
) -> [u64; N] {
    // Each common operation gets a loop in which all tests of the operation and the type are settled.
    macro_rules! settled_for {
        ($($types:pat => $ty:expr, $($operation:ident)*;)*) => {
            match (ty, operation) {
                $($(($types, Operation::$operation) => {
                    array::from_fn(|at| evaluate_as(Operation::$operation, $ty, [a[at], b[at], c[at]]))
                })*)*
                _ => array::from_fn(|at| evaluate(operation, ty, [a[at], b[at], c[at]])),
            }
        };
    }
    settled_for! {
        Type::Unsigned(64) | Type::Bits(64) | Type::Signed(64) => U64, Move Add Subtract Multiply ShiftLeft;
        Type::Unsigned(32) | Type::Bits(32) => U32, Move Add Subtract Multiply;
        Type::Signed(32) => Type::Signed(32), Move Add Subtract Multiply;
        Type::Float(64) => Type::Float(64), Move Add Subtract Multiply FusedMultiplyAdd;
        Type::Float(32) => Type::Float(32), Move Add Subtract Multiply FusedMultiplyAdd;
    }
}

#[inline(never)]
fn evaluate_narrow(operation: Operation, ty: Type, a: u64, b: u64, c: u64) -> u64 {
    evaluate_as(operation, ty, [a, b, c])
}

#[inline(always)]
fn evaluate_as(operation: Operation, ty: Type, [a, b, c]: [u64; 3]) -> u64 {
    match (operation, ty) {
        (Operation::Move, _) => extend(ty, a),
        (Operation::Select, _) => extend(ty, if c & 1 == 1 { a } else { b }),
        (_, Type::Float(32)) => {
            evaluate_f32(operation, [a, b, c].map(|bits| f32::from_bits(bits as u32)))
        }
        (_, Type::Float(_)) => evaluate_f64(operation, [a, b, c].map(f64::from_bits)),
        (Operation::ShiftLeft | Operation::ShiftRight, _) => {
            extend(ty, shift(operation, ty, extend(ty, a), b as u32))
        }
        _ => integer(operation, ty, extend(ty, a), extend(ty, b)),
    }
}

/// 1 if `order` is in the set `outcomes` of an [`Operation::Compare`], and else 0.
#[inline]
fn outcome_is_among(outcomes: u8, order: Option<Ordering>) -> u64 {
    let outcome = match order {
        Some(Ordering::Less) => LESS,
        Some(Ordering::Equal) => EQUAL,
        Some(Ordering::Greater) => GREATER,
        None => UNORDERED,
    };
    u64::from(outcomes & outcome != 0)
}

/// A shift by the width or more moves every bit out.
#[inline(always)]
fn shift(operation: Operation, ty: Type, a: u64, amount: u32) -> u64 {
    match (operation, ty) {
        (Operation::ShiftLeft, _) => a.unbounded_shl(amount),
        (_, Type::Signed(_)) => (a as i64).unbounded_shr(amount) as u64,
        _ => a.unbounded_shr(amount),
    }
}

/// An operation on integers that have been extended to 64 bits.
#[inline(always)]
fn integer(operation: Operation, ty: Type, a: u64, b: u64) -> u64 {
    let signed = matches!(ty, Type::Signed(_));
    let wide = |word: u64| {
        if signed {
            i128::from(word as i64)
        } else {
            i128::from(word)
        }
    };
    let unused_bits = 64 - u32::from(ty.bits());
    let result = match operation {
        Operation::Add => a.wrapping_add(b),
        Operation::Subtract => a.wrapping_sub(b),
        Operation::Multiply => a.wrapping_mul(b),
        Operation::MultiplyHigh => (wide(a).wrapping_mul(wide(b)) >> ty.bits()) as u64,
        // A GPU does not trap on a division by zero.
        Operation::Divide if b == 0 => u64::MAX,
        Operation::Remainder if b == 0 => a,
        Operation::Divide if signed => (a as i64).wrapping_div(b as i64) as u64,
        Operation::Remainder if signed => (a as i64).wrapping_rem(b as i64) as u64,
        Operation::Divide => a / b,
        Operation::Remainder => a % b,
        Operation::Minimum => wide(a).min(wide(b)) as u64,
        Operation::Maximum => wide(a).max(wide(b)) as u64,
        Operation::Negate => a.wrapping_neg(),
        Operation::Absolute => (a as i64).unsigned_abs(),
        Operation::And => a & b,
        Operation::Or => a | b,
        Operation::Xor => a ^ b,
        Operation::ReverseBits => a.reverse_bits() >> unused_bits,
        // The results of these have other types.
        Operation::LeadingZeros => {
            return (a << unused_bits)
                .leading_zeros()
                .min(ty.bits().into())
                .into();
        }
        Operation::CountOnes => return (a << unused_bits).count_ones().into(),
        Operation::Compare(outcomes) => {
            let order = if signed {
                (a as i64).cmp(&(b as i64))
            } else {
                a.cmp(&b)
            };
            return outcome_is_among(outcomes, Some(order));
        }
        Operation::Convert(to) => return convert_integer(a, signed, to),
        _ => unreachable!("the decoder gives {operation:?} no integers"),
    };
    extend(ty, result)
}

/// Converts an integer that has been extended to 64 bits.
#[inline]
fn convert_integer(word: u64, signed: bool, to: Type) -> u64 {
    match (to, signed) {
        (Type::Float(32), true) => (word as i64 as f32).to_bits().into(),
        (Type::Float(32), false) => (word as f32).to_bits().into(),
        (Type::Float(_), true) => (word as i64 as f64).to_bits(),
        (Type::Float(_), false) => (word as f64).to_bits(),
        _ => extend(to, word),
    }
}

/// Converts a floating-point number. Towards an integer, a value out of range saturates, and NaN
/// gives 0.
fn convert(value: f64, to: Type) -> u64 {
    match to {
        Type::Float(32) => (value as f32).to_bits().into(),
        Type::Float(_) => value.to_bits(),
        Type::Signed(32) => value as i32 as u64,
        Type::Signed(_) => value as i64 as u64,
        Type::Unsigned(32) => (value as u32).into(),
        _ => value as u64,
    }
}

/// Uses the `libm` crate and not the system's library, so that every host gives the same bits.
pub(super) fn elementary(function: Elementary, x: f64) -> f64 {
    match function {
        Elementary::Sin => libm::sin(x),
        Elementary::Cos => libm::cos(x),
        Elementary::Exp2 => libm::exp2(x),
        Elementary::Log2 => libm::log2(x),
        Elementary::Tanh => libm::tanh(x),
    }
}

/// Defines the same floating-point operations for one precision.
macro_rules! floating_point {
    ($name:ident, $float:ty, $maths:ident) => {
        #[inline(always)]
        fn $name(operation: Operation, [a, b, c]: [$float; 3]) -> u64 {
            let result = match operation {
                Operation::Add => a + b,
                Operation::Subtract => a - b,
                Operation::Multiply => a * b,
                Operation::Divide => a / b,
                Operation::Minimum | Operation::Maximum if a.is_nan() => b,
                Operation::Minimum | Operation::Maximum if b.is_nan() => a,
                Operation::Minimum => std::cmp::min_by(a, b, <$float>::total_cmp),
                Operation::Maximum => std::cmp::max_by(a, b, <$float>::total_cmp),
                Operation::Negate => -a,
                Operation::Absolute => a.abs(),
                Operation::FusedMultiplyAdd => a.mul_add(b, c),
                Operation::SquareRoot => a.sqrt(),
                Operation::CopySign => b.copysign(a),
                Operation::Round(Rounding::Nearest) => a.round_ties_even(),
                Operation::Round(Rounding::Zero) => a.trunc(),
                Operation::Round(Rounding::Down) => a.floor(),
                Operation::Round(Rounding::Up) => a.ceil(),
                Operation::Elementary(function) => elementary(function, a.into()) as $float,
                Operation::Maths(function) => function.$maths(a, b),
                Operation::Compare(outcomes) => {
                    return outcome_is_among(outcomes, a.partial_cmp(&b))
                }
                Operation::Convert(to) => return extend(to, convert(a.into(), to)),
                _ => unreachable!("the decoder gives {operation:?} no floats"),
            };
            result.to_bits().into()
        }
    };
}

floating_point!(evaluate_f32, f32, of_singles);
floating_point!(evaluate_f64, f64, of_doubles);
