//! Finds counted loops: loops of which it can be known on entry how many trips take their
//! [usual path](super::loop_path).
//!
//! In `for (i = 0; i < n; i++) y[i] += x[j[i]]`, the counter and the addresses of `y[i]` and `j[i]`
//! are *affine*: they change by the same step in each trip. So two trips' values predict them all,
//! and those accesses can be checked as ranges before the loop runs. The access to
//! `x` is not affine, and keeps its check. [`loops`](super::loops) emits the code.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use micsim_ptx::Type;

use super::context::MAX_STREAMS;
use super::loop_path::{Cycles, PathBlock};
use super::op_role::OpRole;
use super::registers::RegisterPlacement;
use super::streams::Streams;
use super::trials::Trials;
use crate::ptx::code::{
    BlockId, EQUAL, FunctionCode, GREATER, Input, LESS, Op, Operation, Register, Terminator, U32,
};

/// How a value changes from trip to trip. Later variants are less predictable.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evolution {
    Invariant,
    /// The value changes by equal steps, and wraps around at its width.
    Affine,
    Unknown,
}

/// The evolution of each register that a loop writes.
type Evolutions = BTreeMap<Register, Evolution>;

/// What decides a guard.
#[derive(Clone, Copy)]
pub(super) enum Condition {
    /// The [`OpRole::Test`] with this index among the path's operations.
    Test(usize),
    /// A predicate that is the same in each trip.
    Invariant(Register),
}

pub(super) struct CountedLoop {
    pub(super) head: BlockId,
    pub(super) path: Vec<PathBlock>,
    /// The role of each operation of those blocks.
    pub(super) roles: Vec<OpRole>,
    /// The condition of each guard on the path.
    pub(super) conditions: Vec<Condition>,
    /// Whether some values are predictable only if those of the first trip fit the later ones.
    pub(super) carries_values: bool,
    /// The registers whose values at the end of any trip follow from those after the first two, each with
    /// whether it changes from trip to trip.
    pub(super) predicted: BTreeMap<Register, bool>,
    /// For each guard, the outcomes of comparing its two integers on which a trip keeps to the path.
    pub(super) guards: Vec<u8>,
    /// Each guard's two integers, and then the integers that are widened. None of them may wrap around in
    /// the trips that are checked together.
    pub(super) integers: Vec<Integer>,
    pub(super) streams: Streams,
    /// For a loop with exits, the trips that it has usually made before taking one.
    pub(super) trips_until_exit: Option<u64>,
}

/// An integer that changes by equal steps.
#[derive(Clone, Copy)]
pub(super) struct Integer {
    pub(super) ty: Type,
    /// The step, if that seems to be a constant.
    pub(super) step: Option<i64>,
}

/// An operation on a path, and whether it is [conditional](PathBlock::is_conditional).
type PathOp<'a> = (&'a Op, bool);

fn ops_of<'a>(code: &'a FunctionCode, path: &[PathBlock]) -> Vec<PathOp<'a>> {
    let of_block = |block: &PathBlock| {
        let is_conditional = block.is_conditional;
        let ops = code.blocks[block.id as usize].ops.iter();
        ops.map(move |op| (op, is_conditional))
    };
    path.iter().flat_map(of_block).collect()
}

impl CountedLoop {
    /// The loop as a counted one, if it is one and has a strided access. `observed` says whether a
    /// probe is told of accesses.
    pub(super) fn find(cycles: &Cycles, observed: bool) -> Option<Self> {
        let mut unpredictable = BTreeSet::new();
        let counted = loop {
            match Self::along(cycles, cycles.usual_path(&unpredictable)?) {
                Ok(counted) => break counted,
                Err(guard) => unpredictable.insert(guard),
            };
        };
        let streams = &counted.streams;
        if !(1..=MAX_STREAMS).contains(&streams.strides.len()) {
            return None;
        }
        // The checked copy repeats the trip that takes an exit, so that trip must not have stored yet. And
        // only compiled code can check a range without counting it.
        if let Some(last) = (counted.path.iter()).rposition(|block| block.stays_if.is_some()) {
            let mut before = ops_of(cycles.code, &counted.path[..=last]).into_iter();
            if observed
                || streams.bands().is_none()
                || before.any(|(op, _)| matches!(op, Op::Store { .. }))
            {
                return None;
            }
        }
        // A probe must see a store in its order with the accesses that no range describes.
        let ops = ops_of(cycles.code, &counted.path)
            .into_iter()
            .map(|(op, _)| op);
        let accesses =
            Vec::from_iter(ops.filter(|op| matches!(op, Op::Load { .. } | Op::Store { .. })));
        let has_stores = accesses.iter().any(|op| matches!(op, Op::Store { .. }));
        let hides_order = observed && has_stores && accesses.len() > streams.accesses.len();
        (!hides_order).then_some(counted)
    }

    /// Follows the values along `path`. Fails with the first guard that they do not predict.
    fn along(cycles: &Cycles, path: Vec<PathBlock>) -> Result<Self, BlockId> {
        let code = cycles.code;
        let ops = ops_of(code, &path);
        let mut evolutions = evolutions_at_start(code, &ops);
        let (at_end, carries_values) = add_carried_values(cycles, &ops, &mut evolutions);
        let predicted = (at_end.into_iter())
            .filter(|&(_, evolution)| evolution != Evolution::Unknown)
            .map(|(register, evolution)| (register, evolution == Evolution::Affine));
        let (mut roles, mut conditions) = (Vec::new(), Vec::new());
        // The index of the test that each predicate holds the result of.
        let mut tests = BTreeMap::new();
        for block in &path {
            for op in &code.blocks[block.id as usize].ops {
                let role = follow(code, (op, block.is_conditional), &mut evolutions);
                if let Some(register) = op.written() {
                    tests.insert(register, (role == OpRole::Test).then_some(roles.len()));
                }
                roles.push(role);
            }
            if let Terminator::Branch(predicate, _) = code.blocks[block.id as usize].end
                && block.expected.is_some()
            {
                conditions.push(match (tests.get(&predicate), evolutions.get(&predicate)) {
                    (Some(&Some(test)), _) => Condition::Test(test),
                    (_, None | Some(Evolution::Invariant)) => Condition::Invariant(predicate),
                    _ => return Err(block.id),
                });
            }
        }
        let steps = Vec::from_iter(ops.iter().map(|&(op, _)| op).zip(roles.iter().copied()));
        let trials = Trials::new(code, &steps);
        let (guards, integers) = integers_of(&path, &conditions, &steps, &trials);
        let until_exits = (path.iter())
            .filter_map(|block| Some(cycles.trips_until_exit(block.id, block.stays_if?)));
        Ok(Self {
            head: cycles.head,
            trips_until_exit: until_exits.min(),
            streams: Streams::new(&steps, &trials),
            predicted: predicted.collect(),
            path,
            roles,
            conditions,
            carries_values,
            guards,
            integers,
        })
    }

    /// The operations of the path, with their roles.
    pub(super) fn ops<'a>(&self, code: &'a FunctionCode) -> impl Iterator<Item = (&'a Op, OpRole)> {
        let ops = ops_of(code, &self.path).into_iter().map(|(op, _)| op);
        ops.zip(self.roles.iter().copied())
    }
}

/// The [`guards`](CountedLoop::guards) and the [`integers`](CountedLoop::integers) of a loop.
fn integers_of(
    path: &[PathBlock],
    conditions: &[Condition],
    ops: &[(&Op, OpRole)],
    trials: &Trials,
) -> (Vec<u8>, Vec<Integer>) {
    let (mut guards, mut integers) = (Vec::new(), Vec::new());
    let operand = |index, side, ty| Integer {
        ty,
        step: trials.step(index, side, ty),
    };
    let expectations = path.iter().filter_map(|block| block.expected);
    for (condition, expected) in conditions.iter().zip(expectations) {
        let (outcomes, sides) = match condition {
            &Condition::Test(test) => match *ops[test].0 {
                Op::Compute {
                    operation: Operation::Compare(outcomes),
                    ty,
                    ..
                } => (outcomes, [0, 1].map(|side| operand(test, side, ty))),
                _ => unreachable!("a test is a comparison"),
            },
            // The predicate is compared with 0.
            Condition::Invariant(_) => (
                GREATER,
                [Integer {
                    ty: U32,
                    step: Some(0),
                }; 2],
            ),
        };
        let opposite = !outcomes & (LESS | EQUAL | GREATER);
        guards.push(if expected { outcomes } else { opposite });
        integers.extend(sides);
    }
    for (index, step) in ops.iter().enumerate() {
        if let &(&Op::Compute { ty, .. }, OpRole::WideningInduction) = step {
            integers.push(operand(index, 0, ty));
        }
    }
    (guards, integers)
}

/// The registers that an inner loop computes from what it loads, as it does `x + j[i]`. What it loads from
/// an address that it does not change is left out, since that is mostly the start of an array.
pub(super) fn gathered_registers(
    code: &FunctionCode,
    placement: &RegisterPlacement,
) -> FixedBitSet {
    let [mut changing, mut gathered] =
        [(); 2].map(|()| FixedBitSet::with_capacity(code.registers.len()));
    let in_loops = (placement.reverse_postorder.iter())
        .filter(|&&id| placement.inner_loop[id as usize].is_some());
    let ops = in_loops.flat_map(|&id| &code.blocks[id as usize].ops);
    changing.extend(ops.clone().filter_map(Op::written).map(|it| it as usize));
    for op in ops {
        let sources = if let Op::Load { .. } = op {
            &changing
        } else {
            &gathered
        };
        if op.read().any(|register| sources[register as usize]) {
            gathered.extend(op.written().map(|it| it as usize));
        }
    }
    gathered
}

fn is_integer(ty: Type) -> bool {
    matches!(ty, Type::Bits(_) | Type::Signed(_) | Type::Unsigned(_))
}

/// How each register that the loop writes changes, as seen at the start of a trip. A register is
/// affine if it ends the trip as its own starting value plus something invariant.
fn evolutions_at_start(code: &FunctionCode, ops: &[PathOp]) -> Evolutions {
    let mut bases = Bases::new();
    for register in ops.iter().filter_map(|(op, _)| op.written()) {
        bases.insert(register, Some(register));
    }
    for &(op, is_conditional) in ops {
        if let Some(register) = op.written() {
            let base = base_of_result(code, op, &bases).filter(|_| !is_conditional);
            bases.insert(register, base);
        }
    }
    let mut evolutions = BTreeMap::new();
    for (register, base) in bases {
        let evolution = if base == Some(register) {
            Evolution::Affine
        } else {
            Evolution::Unknown
        };
        evolutions.insert(register, evolution);
    }
    evolutions
}

/// Adds to `at_start` the registers that a trip may read as the one before has left them, if those values
/// are predictable. The first trip may find others there. Returns the evolutions at the end of a trip
/// that hold whatever it finds, and whether there are any such registers.
fn add_carried_values(
    cycles: &Cycles,
    ops: &[PathOp],
    at_start: &mut Evolutions,
) -> (Evolutions, bool) {
    let (mut at_end, mut carries_values) = (at_start.clone(), false);
    for &op in ops {
        follow(cycles.code, op, &mut at_end);
    }
    let live = &cycles.placement.live[cycles.head as usize];
    for (register, evolution) in at_start {
        if live[*register as usize] && *evolution == Evolution::Unknown {
            *evolution = at_end[register];
            carries_values |= *evolution != Evolution::Unknown;
        }
    }
    (at_end, carries_values)
}

/// Gives what an operation writes its evolution, and returns the operation's role.
fn follow(
    code: &FunctionCode,
    (op, is_conditional): PathOp,
    evolutions: &mut Evolutions,
) -> OpRole {
    let (evolution, role) = match is_conditional {
        true => UNPREDICTABLE,
        false => classify(code, op, evolutions),
    };
    evolutions.extend(op.written().map(|register| (register, evolution)));
    role
}

/// For each register that the loop writes, its *base*: the register whose value at the start of the
/// trip it holds, plus something invariant. `None` if it holds anything else.
type Bases = BTreeMap<Register, Option<Register>>;

/// The base of what `op` writes, given those of the registers before it.
fn base_of_result(code: &FunctionCode, op: &Op, bases: &Bases) -> Option<Register> {
    let Op::Compute {
        operation,
        ty,
        to,
        from: [a, b, _],
    } = *op
    else {
        return None;
    };
    let has_width = |register: Register| code.registers[register as usize].bits() == ty.bits();
    if !is_integer(ty) || !has_width(to) {
        return None;
    }
    // An invariant operand has no entry.
    let entry = |input| match input {
        Input::Register(register) => bases.get(&register),
        Input::Constant(_) => None,
    };
    match (operation, entry(a), entry(b)) {
        (Operation::Move | Operation::Add | Operation::Subtract, Some(base), None)
        | (Operation::Add, None, Some(base)) => base.filter(|&base| has_width(base)),
        _ => None,
    }
}

/// The evolution of what `op` writes, and the role of `op`.
fn classify(code: &FunctionCode, op: &Op, evolutions: &Evolutions) -> (Evolution, OpRole) {
    let evolution_of = |input| match input {
        Input::Register(register) => *evolutions.get(&register).unwrap_or(&Evolution::Invariant),
        Input::Constant(_) => Evolution::Invariant,
    };
    match *op {
        Op::Compute { from, .. } if from.map(evolution_of) == [Evolution::Invariant; 3] => {
            (Evolution::Invariant, OpRole::Induction)
        }
        Op::Compute {
            operation,
            ty,
            to,
            from,
        } if is_integer(ty) => {
            let (a, b) = (evolution_of(from[0]), evolution_of(from[1]));
            // A result that goes into a wider register is extended, which hides its wrapping.
            let fills_register =
                code.registers[to as usize].bits() == operation.result_type(ty).bits();
            if a.max(b) == Evolution::Unknown {
                UNPREDICTABLE
            } else if matches!(operation, Operation::Compare(_)) {
                (Evolution::Unknown, OpRole::Test)
            } else if fills_register {
                evolution_of_result(operation, ty, a, b)
            } else {
                UNPREDICTABLE
            }
        }
        Op::Load { at, .. } | Op::Store { at, .. }
            if evolution_of(at.base) != Evolution::Unknown && !at.seems_local =>
        {
            (Evolution::Unknown, OpRole::StridedAccess)
        }
        _ => UNPREDICTABLE,
    }
}

const UNPREDICTABLE: (Evolution, OpRole) = (Evolution::Unknown, OpRole::None);

/// [`classify`] for an operation on integers whose operands are invariant or affine.
fn evolution_of_result(
    operation: Operation,
    ty: Type,
    a: Evolution,
    b: Evolution,
) -> (Evolution, OpRole) {
    match (operation, a, b) {
        (Operation::Convert(to), Evolution::Affine, _)
            if is_integer(to) && to.bits() > ty.bits() =>
        {
            (a, OpRole::WideningInduction)
        }
        (Operation::Convert(to), ..) if is_integer(to) => (a, OpRole::Induction),
        (Operation::Move | Operation::Add | Operation::Subtract | Operation::Negate, ..)
        | (Operation::Multiply | Operation::ShiftLeft, _, Evolution::Invariant)
        | (Operation::Multiply, Evolution::Invariant, _) => (a.max(b), OpRole::Induction),
        _ => UNPREDICTABLE,
    }
}
