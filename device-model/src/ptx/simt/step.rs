//! A step: one operation for all running lanes.

use micsim_ptx::Type;

use super::registers::{Slot, is_integer, narrowed};
use crate::ptx::code::{Address, EQUAL, Operation, UNEQUAL};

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

impl Step {
    /// Calls `visit` with each slot that the step reads, and then with each that it writes, for
    /// which the flag is set. An atomic operation does so for each of its steps.
    pub(super) fn visit_slots(&self, visit: &mut dyn FnMut(Slot, bool)) {
        self.from.iter().for_each(|&slot| visit(slot, false));
        match &self.kind {
            Kind::Compute(_) | Kind::Load(_) | Kind::Vote => visit(self.to, true),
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
            _ => return None,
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

    /// Whether the result of `operation` is extended to more bits than it was computed in.
    pub(super) fn widens(&self, operation: Operation, types: &[Type]) -> bool {
        let computed = self.ty.bits().min(operation.result_type(self.ty).bits());
        types[self.to as usize].bits() > computed
    }
}
