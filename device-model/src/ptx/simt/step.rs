//! A step: one operation for all running lanes.

use micsim_ptx::Type;

use super::registers::{Slot, is_integer, narrowed};
use crate::ptx::arithmetic::extend;
use crate::ptx::code::{Address, EQUAL, Operation, UNEQUAL};
use crate::ptx::warp::LANES;

#[derive(Debug)]
pub(super) enum Kind {
    Compute(Operation),
    /// The first operand is the base of the address.
    Load(Address),
    /// Stores the second operand.
    Store(Address),
    /// Steps of the first three kinds, all of which each lane runs before the next lane begins.
    Atomic(Box<[Step]>),
    /// Gives each lane the value that its source lane has in the second of each pair of slots, in
    /// the first. The first operand is the source lane, or with an operation a distance: see
    /// [`source_lane`](super::shuffles::source_lane).
    Shuffle(Option<Operation>, Box<[[Slot; 2]]>),
    /// The set of the lanes whose operand is 1.
    Vote,
    /// Whether the lanes may run an inlined [query](super::queries): all 32 run, and nothing observes them.
    MayInline,
}

#[derive(Debug)]
pub(super) struct Step {
    pub(super) kind: Kind,
    /// The type of the first operand, or of the value in memory.
    pub(super) ty: Type,
    /// A step that takes fewer operands has a constant for the others.
    pub(super) from: [Slot; 3],
    /// Meaningless for a store, an atomic operation or a shuffle.
    pub(super) to: Slot,
    /// The step's number in its function.
    pub(super) number: usize,
}

/// What is known of an operand that grows by equal steps from lane to lane.
#[derive(Clone, Copy)]
pub(super) struct Progression {
    pub(super) stride: u64,
    /// The value of all lanes, if the stride is 0 and the value is known.
    pub(super) value: Option<u64>,
}

/// What the uniform operand of an operation on bits must do to the *differing bits* of the other, for the
/// result to have a formula. Those reach from the stride's lowest bit to the highest in which the values of
/// the first and the last lane differ. Compilers use such operations on a thread's number: Clang adds it
/// with `or`, and finds the lane with `and` and the warp with a shift.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BitCondition {
    /// The operand has none of them, and the stride stays.
    Clear,
    /// The operand has them all, and the stride stays.
    Set,
    /// The operand shifts them all out, and the result is uniform.
    ShiftedOut,
}

impl BitCondition {
    /// The condition for operands with these `strides`, if the operation has one.
    pub(super) fn of(operation: Operation, ty: Type, strides: [u64; 2]) -> Option<Self> {
        let ([stride, 0] | [0, stride]) = strides else {
            return None;
        };
        // A value with so small a stride wraps around at most once, which changes its highest bit.
        let span = (stride as i64).unsigned_abs().saturating_mul(LANES as u64);
        match operation {
            _ if stride == 0 || span >> (ty.bits() - 1) != 0 => None,
            Operation::Or | Operation::Xor => Some(Self::Clear),
            Operation::And => Some(Self::Set),
            Operation::ShiftRight if strides[1] == 0 => Some(Self::ShiftedOut),
            _ => None,
        }
    }

    /// Whether the condition holds for the `uniform` operand. The other has `ends` in the first and the
    /// last lane.
    pub(super) fn holds(self, ty: Type, uniform: u64, ends: [u64; 2], stride: u64) -> bool {
        let changed = extend(Type::Bits(ty.bits()), ends[0] ^ ends[1]);
        let differing = u64::MAX.unbounded_shr(changed.leading_zeros()) & Self::bits_from(stride);
        match self {
            Self::Clear => differing & uniform == 0,
            Self::Set => differing & !uniform == 0,
            // A signed shift keeps the highest bit.
            Self::ShiftedOut => changed >> (uniform as u32).min(u32::from(ty.bits()) - 1) == 0,
        }
    }

    /// The bits from the lowest of `stride` upwards.
    pub(super) fn bits_from(stride: u64) -> u64 {
        stride | stride.wrapping_neg()
    }
}

impl Step {
    /// Calls `visit` with each slot that the step reads, and then with each that it writes, for
    /// which the flag is set. An atomic operation does so for each of its steps.
    pub(super) fn visit_slots(&self, visit: &mut dyn FnMut(Slot, bool)) {
        self.from.iter().for_each(|&slot| visit(slot, false));
        match &self.kind {
            Kind::Compute(_) | Kind::Load(_) | Kind::Vote | Kind::MayInline => visit(self.to, true),
            Kind::Store(_) => {}
            Kind::Atomic(steps) => steps.iter().for_each(|step| step.visit_slots(visit)),
            Kind::Shuffle(_, pairs) => {
                pairs.iter().for_each(|&[_, from]| visit(from, false));
                pairs.iter().for_each(|&[to, _]| visit(to, true));
            }
        }
    }

    /// The stride of the result of `operation`, given those of its operands, if it has one. Where the
    /// step [widens](Self::widens), that holds only if the value does not wrap around among the lanes.
    /// An operation on bits must also meet its [`BitCondition`].
    pub(super) fn stride_of_result(
        &self,
        operation: Operation,
        operands: [Progression; 3],
        types: &[Type],
    ) -> Option<u64> {
        let [a, b, c] = operands;
        if a.stride | b.stride | c.stride == 0 {
            return Some(0);
        }
        let is_wide_enough = |slot: Slot| types[slot as usize].bits() >= self.ty.bits();
        if !is_integer(self.ty) || !is_wide_enough(self.from[0]) || !is_wide_enough(self.from[1]) {
            return None;
        }
        let stride = match (operation, a.value, b.value) {
            (Operation::Compare(EQUAL | UNEQUAL), ..) => {
                return (narrowed(self.ty, a.stride ^ b.stride) == 0).then_some(0);
            }
            (Operation::Move | Operation::Convert(_), ..) => a.stride,
            (Operation::Add, ..) => a.stride.wrapping_add(b.stride),
            (Operation::Subtract, ..) => a.stride.wrapping_sub(b.stride),
            (Operation::Negate, ..) => a.stride.wrapping_neg(),
            (Operation::Multiply, _, Some(factor)) => a.stride.wrapping_mul(factor),
            (Operation::Multiply, Some(factor), _) => b.stride.wrapping_mul(factor),
            (Operation::ShiftLeft, _, Some(amount)) => a.stride.unbounded_shl(amount as u32),
            (Operation::Select, ..) if a.stride == b.stride => a.stride,
            _ => match BitCondition::of(operation, self.ty, [a.stride, b.stride])? {
                BitCondition::ShiftedOut => 0,
                _ => a.stride | b.stride,
            },
        };
        let widths = [
            self.ty,
            operation.result_type(self.ty),
            types[self.to as usize],
        ];
        let narrowest = widths.into_iter().min_by_key(|ty| ty.bits())?;
        widths
            .into_iter()
            .all(is_integer)
            .then(|| narrowed(narrowest, stride))
    }

    /// See [`Address::may_overhang`].
    pub(super) fn may_overhang(&self) -> bool {
        matches!(self.kind, Kind::Load(at) | Kind::Store(at) if at.may_overhang)
    }

    /// Whether the result of `operation` is extended to more bits than it was computed in.
    pub(super) fn widens(&self, operation: Operation, types: &[Type]) -> bool {
        let computed = self.ty.bits().min(operation.result_type(self.ty).bits());
        types[self.to as usize].bits() > computed
    }
}
