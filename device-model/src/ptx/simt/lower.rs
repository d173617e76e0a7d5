//! Turns a decoded function into [`SimtCode`].
//!
//! Each operation becomes a step, and the operations of an atomic one become one step. What a block
//! computes from constants is a constant in its later steps. Steps whose results nothing reads are
//! then dropped. A block's cost stays as it was.

use std::collections::BTreeMap;

use fixedbitset::FixedBitSet;
use micsim_ptx::Type;

use super::code::{Block, End, Rank, SimtCode};
use super::idioms::{relative_shuffle, swapped_addresses};
use super::live_slots::{step_back, step_back_if_needed, visit_slots_of_end};
use super::order::running_order;
use super::queries::WithQueries;
use super::registers::{Slot, is_integer};
use super::step::{Kind, Step};
use super::{first_lane, reductions};
use crate::ptx::arithmetic::{evaluate, extend};
use crate::ptx::code::{
    BasicBlock, BlockId, FunctionCode, Input, LaneField, LaneMode, Liveness, Op, Operation,
    PARAMETERS, PackedCounts, Stop, Terminator, U32, U64, WarpOp,
};
use crate::ptx::program::Program;

/// `None` if the function is too large, or takes a predicate, which no compiler's code does.
pub(super) fn lower(decoded: &FunctionCode, program: &Program) -> Option<SimtCode> {
    let with_queries = WithQueries::new(decoded, program);
    let function = &*with_queries.code;
    let parameters = &function.registers[PARAMETERS as usize..][..function.parameters as usize];
    if parameters.contains(&Type::Predicate) {
        return None;
    }
    let mut types = function.registers.clone();
    types.resize(decoded.frame_extent, U64);
    types.extend(&with_queries.registers);
    types.extend([U64; LaneField::COUNT]);
    let mut lowering = Lowering {
        function,
        first_inlined: decoded.blocks.len() as BlockId,
        guards: &with_queries.guards,
        swapped: swapped_addresses(function),
        constants: BTreeMap::new(),
        folded: BTreeMap::new(),
        code: SimtCode {
            variant: function.variant,
            blocks: Vec::new(),
            ranks: vec![Rank::MAX; function.blocks.len()],
            types,
            registers: function.registers.len() as Slot,
            first_field: function.frame_extent as Slot,
            constants: Vec::new(),
            special_registers: Vec::new(),
            has_result: decoded
                .blocks
                .iter()
                .flat_map(|block| &block.ops)
                .any(sets_result),
            has_member_masks: program.abi.has_member_masks(),
            step_count: 0,
        },
    };
    let mut blocks =
        Vec::from_iter((0..function.blocks.len()).map(|id| Some(lowering.block(id as BlockId))));
    let mut code = lowering.code;
    let liveness = Liveness::new(function, code.first_constant() as usize, |id, visit| {
        let block = blocks[id].as_ref().expect("every block has been lowered");
        block.steps.iter().for_each(|step| step.visit_slots(visit));
        visit_slots_of_end(&code, block, visit);
    })?;
    let order = running_order(function, &liveness);
    for (rank, &id) in (0..).zip(&order) {
        code.ranks[id as usize] = rank;
    }
    for mut block in order
        .into_iter()
        .filter_map(|id| blocks[id as usize].take())
    {
        let live = &liveness.at_end[block.id as usize];
        finish_block(&code, &mut block, live);
        code.blocks.push(block);
    }
    reductions::find_all(&mut code);
    first_lane::analyse(&mut code);
    Some(code)
}

fn sets_result(op: &Op) -> bool {
    matches!(
        op,
        Op::WriteField {
            field: LaneField::Result,
            ..
        }
    )
}

/// Gives a block the ranks of its successors and its live slots, and drops its needless steps.
/// `live` are the slots that are needed once its stop has been handled.
fn finish_block(code: &SimtCode, block: &mut Block, live: &FixedBitSet) {
    let rank = |id: Rank| code.ranks[id as usize];
    block.end = match block.end {
        End::Jump(next) => End::Jump(rank(next)),
        End::Branch(predicate, ways) => End::Branch(predicate, ways.map(rank)),
        End::Stop(stop, next) => End::Stop(stop, rank(next)),
    };
    let mut live = live.clone();
    step_back(&mut live, |visit| visit_slots_of_end(code, block, visit));
    block.live_at_end = live.clone();
    block.steps.reverse();
    block
        .steps
        .retain(|step| step_back_if_needed(&mut live, step));
    block.steps.reverse();
    block.live_at_start = live;
}

struct Lowering<'a> {
    function: &'a FunctionCode,
    /// The first block that [`WithQueries`] has added, and its guards.
    first_inlined: BlockId,
    guards: &'a [(BlockId, Slot)],
    /// See [`swapped_addresses`].
    swapped: Vec<(Input, i64)>,
    /// The slot of each constant.
    constants: BTreeMap<u64, Slot>,
    /// The integer registers to which the present block has given a constant, as `mul.wide` does when it
    /// widens its factor. A product has a known stride only if a factor is a constant.
    folded: BTreeMap<Slot, u64>,
    code: SimtCode,
}

impl Lowering<'_> {
    /// A block that still names its successors by their numbers, and has no live slots.
    fn block(&mut self, id: BlockId) -> Block {
        let block = &self.function.blocks[id as usize];
        let shuffle = relative_shuffle(block);
        let mut steps = Vec::new();
        let mut index = 0;
        self.folded.clear();
        while let Some(op) = block.ops.get(index) {
            let rest = &block.ops[index..];
            let is_store = |op: &Op| matches!(op, Op::Store { .. });
            let atomic = match op {
                Op::Load { at, .. } if at.is_atomic => rest.iter().position(is_store),
                _ => None,
            };
            steps.push(match (atomic, shuffle) {
                (Some(last), _) => {
                    let parts = rest[..=last].iter().map(|op| self.operation(op)).collect();
                    self.step(Kind::Atomic(parts), U64, 0, &[])
                }
                (None, Some(shuffle)) if shuffle.select == index => self.step(
                    Kind::Compute(Operation::Move),
                    U32,
                    shuffle.to,
                    &[shuffle.distance],
                ),
                _ => self.operation(op),
            });
            index += 1 + atomic.unwrap_or(0);
        }
        if let Some(&(_, predicate)) = self.guards.iter().find(|&&(guard, _)| guard == id) {
            steps.push(self.step(Kind::MayInline, Type::Predicate, predicate, &[]));
        }
        let cost = match block.redundant {
            true => block.cost.instructions(),
            false => block.cost.0,
        };
        Block {
            id,
            cost: PackedCounts(cost),
            redundant_flops: PackedCounts(block.cost.0 - cost),
            is_inlined: id >= self.first_inlined,
            retries: self.retries(block),
            steps,
            end: match block.end {
                Terminator::Jump(next) => End::Jump(next),
                Terminator::Branch(predicate, ways) => End::Branch(predicate, ways),
                Terminator::Pause(stop, next) => End::Stop(stop, next),
                Terminator::Finish(stop) => End::Stop(stop, id),
            },
            synchronisation: self.synchronisation(block, shuffle.map(|shuffle| shuffle.operation)),
            live_at_start: FixedBitSet::new(),
            live_at_end: FixedBitSet::new(),
            is_serial: false,
            first_lane_only: FixedBitSet::new(),
            reduction: None,
            is_inside_reduction: false,
        }
    }

    /// See [`Block::retries`]. Lanes in lockstep do make each other fail.
    fn retries(&self, block: &BasicBlock) -> bool {
        let reads_swapped = |op: &Op| match op {
            Op::Load { at, .. } => self.swapped.contains(&(at.base, at.offset)),
            _ => false,
        };
        self.function.mode == LaneMode::Independent && block.ops.iter().any(reads_swapped)
    }

    /// The step for the shuffle or vote that ends `block`, if one does.
    fn synchronisation(
        &mut self,
        block: &BasicBlock,
        operation: Option<Operation>,
    ) -> Option<Step> {
        let [result, contribution, target] = [
            LaneField::Result,
            LaneField::Contribution,
            LaneField::Target,
        ]
        .map(|field| self.code.field(field));
        let Terminator::Pause(Stop::WarpSync(synchronisation), _) = block.end else {
            return None;
        };
        let pairs = match synchronisation {
            WarpOp::Vote => {
                return Some(self.step(Kind::Vote, U32, result, &[Input::Register(contribution)]));
            }
            WarpOp::Shuffle => [[result, contribution]].into(),
            WarpOp::Exchange(exchange) => {
                let slots = self.function.exchanges[exchange as usize].iter();
                slots.map(|&slot| [slot; 2]).collect()
            }
            WarpOp::SyncOnly | WarpOp::UniformCall(_) => return None,
        };
        Some(self.step(
            Kind::Shuffle(operation, pairs),
            U64,
            0,
            &[Input::Register(target)],
        ))
    }

    fn operation(&mut self, op: &Op) -> Step {
        let (ty, to, from) = match *op {
            Op::Compute {
                operation,
                ty,
                to,
                from,
            } => return self.step(Kind::Compute(operation), ty, to, &from),
            Op::Load { ty, to, at } => return self.step(Kind::Load(at), ty, to, &[at.base]),
            Op::Store { ty, from, at } => {
                return self.step(Kind::Store(at), ty, 0, &[at.base, from]);
            }
            Op::ReadField { field, to } => {
                let read = &mut self.code.special_registers;
                if LaneField::SPECIAL_REGISTERS.contains(&field) && !read.contains(&field) {
                    read.push(field);
                }
                (U64, to, Input::Register(self.code.field(field)))
            }
            Op::WriteField { field, ty, from } => (ty, self.code.field(field), from),
            Op::SetArgument { index, ty, from } => {
                (ty, self.code.registers + PARAMETERS + index, from)
            }
        };
        self.step(Kind::Compute(Operation::Move), ty, to, &[from])
    }

    fn step(&mut self, kind: Kind, ty: Type, to: Slot, from: &[Input]) -> Step {
        let from = [0, 1, 2].map(|index| {
            let input = from.get(index).copied().unwrap_or(Input::Constant(0));
            match (input, &kind) {
                (Input::Register(register), Kind::Compute(_)) => {
                    let folded = self.folded.get(&register);
                    self.slot(folded.map_or(input, |&word| Input::Constant(word)))
                }
                _ => self.slot(input),
            }
        });
        let step = Step {
            kind,
            ty,
            from,
            to,
            number: self.code.step_count,
        };
        self.code.step_count += 1;
        self.fold(&step);
        step
    }

    /// Notes whether what `step` writes is a constant.
    fn fold(&mut self, step: &Step) {
        step.visit_slots(&mut |slot, writes| {
            if writes {
                self.folded.remove(&slot);
            }
        });
        if let Kind::Compute(operation) = step.kind
            && let [Some(a), Some(b), Some(c)] = step.from.map(|slot| self.code.constant(slot))
            && let ty = self.code.types[step.to as usize]
            && is_integer(ty)
        {
            let word = extend(ty, evaluate(operation, step.ty, [a, b, c]));
            self.folded.insert(step.to, word);
        }
    }

    fn slot(&mut self, input: Input) -> Slot {
        match input {
            Input::Register(register) => register,
            Input::Constant(word) => *self.constants.entry(word).or_insert_with(|| {
                self.code.constants.push(word);
                self.code.types.push(U64);
                self.code.types.len() as Slot - 1
            }),
        }
    }
}
