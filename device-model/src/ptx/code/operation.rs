//! The pure operations to which the decoder reduces PTX's arithmetic instructions.
//!
//! This file has their types and their flops. The interpreter and the JIT each implement them.

use micsim_ptx::Type;

use super::U32;
use crate::ptx::maths::MathsFunction;

/// What an [`Op::Compute`](super::Op::Compute) computes. [`evaluate`](crate::ptx::arithmetic::evaluate) defines each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum Operation {
    Move,
    Add,
    Subtract,
    Multiply,
    MultiplyHigh,
    Divide,
    Remainder,
    Minimum,
    Maximum,
    Negate,
    Absolute,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    LeadingZeros,
    CountOnes,
    ReverseBits,
    FusedMultiplyAdd,
    SquareRoot,
    /// The second operand with the sign of the first.
    CopySign,
    /// Whether the comparison's outcome is in this set of [`LESS`], [`EQUAL`], [`GREATER`] and
    /// [`UNORDERED`]. So `<=` is `Compare(LESS | EQUAL)`.
    Compare(u8),
    /// The first operand if the third holds, and else the second.
    Select,
    /// The operand's value in this type.
    Convert(Type),
    Round(Rounding),
    Elementary(Elementary),
    /// A function of the maths library, of one or two operands.
    Maths(MathsFunction),
}

pub(in crate::ptx) const LESS: u8 = 1;
pub(in crate::ptx) const EQUAL: u8 = 2;
pub(in crate::ptx) const GREATER: u8 = 4;
pub(in crate::ptx) const UNORDERED: u8 = 8;
pub(in crate::ptx) const UNEQUAL: u8 = LESS | GREATER;

/// The direction in which a floating-point number is rounded to a whole one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::ptx) enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

/// A function that a GPU approximates in one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub(in crate::ptx) enum Elementary {
    Sin,
    Cos,
    Exp2,
    Log2,
    Tanh,
}

impl Operation {
    /// The types of the three operands, given that of the first.
    #[inline]
    pub(in crate::ptx) fn operand_types(self, ty: Type) -> [Type; 3] {
        match self {
            Self::ShiftLeft | Self::ShiftRight => [ty, U32, ty],
            Self::Select => [ty, ty, Type::Predicate],
            _ => [ty; 3],
        }
    }

    #[inline]
    pub(in crate::ptx) fn result_type(self, ty: Type) -> Type {
        match self {
            Self::Compare(_) => Type::Predicate,
            Self::LeadingZeros | Self::CountOnes => U32,
            Self::Convert(to) => to,
            _ => ty,
        }
    }

    /// How many floating-point operations this counts as, on operands of type `ty`.
    pub(in crate::ptx) fn flops(self, ty: Type) -> u64 {
        match (self, ty) {
            (Self::FusedMultiplyAdd, _) => 2,
            (Self::Maths(function), _) => function.cost(ty).flops.into(),
            (Self::SquareRoot | Self::Elementary(_), _) => 1,
            (Self::Add | Self::Subtract | Self::Multiply | Self::Divide, Type::Float(_)) => 1,
            _ => 0,
        }
    }
}
