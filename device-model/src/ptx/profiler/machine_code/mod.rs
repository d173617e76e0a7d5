//! What a function becomes once the driver has compiled its PTX to machine code.
//!
//! The driver drops moves, folds address arithmetic into loads, predicates short branches, unrolls
//! short loops, and expands divisions into sequences. [`CompiledFunction::new`] guesses the outcome
//! for each operation: how many instructions of which class it takes, and how long a chain of
//! dependent steps. The counts are those of NVIDIA's cores since Pascal.

mod costs;

use micsim_ptx::Type;

use super::control_flow;
use crate::ptx::code::{
    BasicBlock, BlockId, FunctionCode, Input, LaneField, Op, Operation, PARAMETERS, Register, Stop,
    Terminator, WarpOp,
};
use crate::ptx::sites::Site;

/// How many trips of a short loop the driver puts into one.
pub(super) const UNROLLING: u32 = 4;

/// The classes of [`Operations`](micsim_sim_core::profile::Operations).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unit {
    Integer,
    F32,
    F64,
    Division,
    SquareRoot,
    Special,
    Memory,
}

impl Unit {
    pub(super) const COUNT: usize = Self::Memory as usize + 1;
}

/// The classes of [`Chain`](micsim_sim_core::profile::Chain).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Delay {
    Integer,
    Branch,
    F32,
    F64,
    InCore,
    FromL2,
}

impl Delay {
    pub(super) const COUNT: usize = Self::FromL2 as usize + 1;
}

/// What an access does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestKind {
    Load,
    Store,
    Atomic,
    /// One that keeps a maximum or a minimum is an `Atomic`, since its losers seldom try again.
    CompareAndSwap,
}

/// One instruction that accesses memory.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) kind: RequestKind,
    /// The bytes of each lane.
    pub(super) size: u64,
    /// Which of the addresses that the block adds to a path is this instruction's.
    pub(super) address: usize,
    pub(super) site: Site,
}

#[derive(Clone, Copy)]
pub(super) enum Effect {
    /// The result is ready this many dependent steps after the operands.
    Compute(Delay, u32),
    Access(Request),
}

/// One operation, as the flow of data sees it. Registers may lie in a callee's frame.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub(super) effect: Effect,
    pub(super) to: Option<Register>,
    pub(super) from: [Option<Register>; 3],
}

/// What the end of a block does to the order of instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// The driver schedules this block and the next as one.
    Seamless,
    /// No later load starts before a predicated store, even if no lane stores.
    Fence,
    /// No later instruction starts before the branch on this predicate, or the call.
    Branch(Option<Register>),
    /// The same, but only in one of [`UNROLLING`] trips, unless the predicate was just loaded.
    UnrolledBranch(Register),
    Shuffle,
    Barrier,
}

pub(super) struct CompiledBlock {
    pub(super) steps: Vec<Step>,
    /// The PTX instructions from which the block was made.
    pub(super) length: u32,
    /// The block's instructions, indexed by [`Unit`].
    pub(super) instructions: [f32; Unit::COUNT],
    /// The block's divisions, square roots and approximated functions.
    pub(super) slow_operations: f32,
    /// How many addresses the block adds to a path.
    pub(super) addresses: usize,
    pub(super) ending: Ending,
    /// Where lanes that part at the end of this block meet again, unless only at the return.
    pub(super) meeting: Option<BlockId>,
    /// Whether the lanes only repeat here what one would do.
    pub(super) redundant: bool,
    /// Whether lanes come here when their compare-and-swap has left memory as it was.
    pub(super) follows_idle_swap: bool,
    pub(super) site: Site,
}

pub(super) struct CompiledFunction {
    pub(super) blocks: Vec<CompiledBlock>,
    /// The words of a frame that the steps name.
    pub(super) frame_extent: usize,
    /// The 32-bit registers that a lane needs for the function's values.
    pub(super) live_words: u32,
    /// Whether the function belongs to the compiler's device runtime.
    pub(super) is_runtime: bool,
}

/// The register that stands for [`LaneField::Result`]. No operation names the frame's first word.
pub(super) const RESULT: Register = 0;

impl CompiledFunction {
    pub(super) fn new(code: &FunctionCode, is_runtime: bool) -> Self {
        let meetings = control_flow::meeting_points(&code.blocks);
        let predicated_up_to = |(block, meeting): (&BasicBlock, &Option<BlockId>)| match block.end {
            Terminator::Branch(_, ways) => {
                meeting.filter(|&meeting| control_flow::is_predicated(&code.blocks, ways, meeting))
            }
            _ => None,
        };
        let predicated = Vec::from_iter(code.blocks.iter().zip(&meetings).map(predicated_up_to));
        let mut unrolled = vec![false; code.blocks.len()];
        for latch in 0..code.blocks.len() as BlockId {
            let body = control_flow::unrollable_loop(&code.blocks, &predicated, latch);
            for id in body.into_iter().flatten() {
                unrolled[id as usize] = true;
            }
        }
        let constants = constant_registers(code);
        let blocks = code.blocks.iter().enumerate().map(|(id, block)| {
            let compiler = BlockCompiler {
                code,
                constants: &constants,
                is_unrolled: unrolled[id],
                is_predicated: predicated[id].is_some(),
                guards_store: predicated[id].is_some_and(|meeting| {
                    control_flow::guards_store(&code.blocks, block, meeting)
                }),
            };
            compiler.compile(block, meetings[id])
        });
        let words = code
            .registers
            .iter()
            .zip(&constants)
            .map(|(&ty, &is_constant)| match ty {
                _ if is_constant => 0,
                Type::Predicate => 0,
                _ => u32::from(ty.bits()).div_ceil(32),
            });
        Self {
            blocks: blocks.collect(),
            frame_extent: code.frame_extent,
            live_words: control_flow::live_words(&code.blocks, &words.collect::<Vec<_>>()),
            is_runtime,
        }
    }
}

/// Whether each register only ever gets one constant.
fn constant_registers(code: &FunctionCode) -> Vec<bool> {
    let mut constants = vec![None; code.registers.len()];
    for op in code.blocks.iter().flat_map(|block| &block.ops) {
        let is_constant = matches!(
            op,
            Op::Compute {
                operation: Operation::Move,
                from: [Input::Constant(_), ..],
                ..
            }
        );
        if let Some(to) = op.written() {
            constants[to as usize] = Some(is_constant && constants[to as usize].is_none());
        }
    }
    Vec::from_iter(constants.into_iter().map(|known| known == Some(true)))
}

fn register(input: Input) -> Option<Register> {
    match input {
        Input::Register(register) => Some(register),
        Input::Constant(_) => None,
    }
}

/// Whether `block` takes a maximum or a minimum.
fn takes_extreme(block: &BasicBlock) -> bool {
    block.ops.iter().any(|op| {
        matches!(
            op,
            Op::Compute {
                operation: Operation::Maximum | Operation::Minimum,
                ..
            }
        )
    })
}

/// A step that takes no instruction and no time.
fn renaming(to: Register, from: Option<Register>) -> Step {
    Step {
        effect: Effect::Compute(Delay::Integer, 0),
        to: Some(to),
        from: [from, None, None],
    }
}

struct BlockCompiler<'a> {
    code: &'a FunctionCode,
    constants: &'a [bool],
    is_unrolled: bool,
    /// Whether the block ends in a branch that becomes a predicate.
    is_predicated: bool,
    /// Whether that predicate guards a store.
    guards_store: bool,
}

impl BlockCompiler<'_> {
    fn compile(&self, block: &BasicBlock, meeting: Option<BlockId>) -> CompiledBlock {
        let mut compiled = CompiledBlock {
            length: block.cost.instructions() as u32,
            steps: Vec::new(),
            instructions: [0.0; Unit::COUNT],
            slow_operations: 0.0,
            addresses: 0,
            ending: Ending::Seamless,
            meeting,
            redundant: block.redundant,
            follows_idle_swap: matches!(block.end, Terminator::Pause(Stop::Spin, _)),
            site: block.site,
        };
        let mut ops = block.ops.iter().enumerate();
        while let Some((index, op)) = ops.next() {
            let step = match *op {
                Op::Compute { to, from, .. } => {
                    let cost = self.cost(op, block, index);
                    compiled.instructions[cost.unit as usize] += cost.instructions;
                    compiled.slow_operations += f32::from(u8::from(cost.steps > 4));
                    Step {
                        effect: Effect::Compute(cost.delay, cost.steps),
                        to: Some(to),
                        from: from.map(register),
                    }
                }
                Op::Load { ty, to, at } if at.is_atomic => {
                    // The decoder made a load, some operations and a store of the one instruction.
                    let mut step = compiled.request(RequestKind::Atomic, ty, at.base, at.site);
                    step.to = Some(to);
                    let inner = ops.by_ref().map(|(_, op)| op);
                    for op in inner.take_while(|op| !matches!(op, Op::Store { .. })) {
                        if let (
                            Op::Compute {
                                operation, from, ..
                            },
                            Effect::Access(request),
                        ) = (op, &mut step.effect)
                        {
                            if *operation == Operation::Select && !takes_extreme(block) {
                                request.kind = RequestKind::CompareAndSwap;
                            }
                            step.from[1] =
                                register(from[usize::from(*operation != Operation::Select)]);
                        }
                    }
                    compiled.addresses += 1;
                    step
                }
                Op::Load { ty, to, at } => match compiled.widen_vector(ty, at.site) {
                    Some(first) => renaming(to, first.to),
                    None => Step {
                        to: Some(to),
                        ..compiled.request(RequestKind::Load, ty, at.base, at.site)
                    },
                },
                Op::Store { ty, from, at } => {
                    if compiled.widen_vector(ty, at.site).is_some() {
                        continue;
                    }
                    let mut step = compiled.request(RequestKind::Store, ty, at.base, at.site);
                    step.from[1] = register(from);
                    step
                }
                Op::ReadField { field, to } => {
                    renaming(to, (field == LaneField::Result).then_some(RESULT))
                }
                Op::WriteField { field, from, .. } => match field {
                    LaneField::Result | LaneField::Contribution => renaming(RESULT, register(from)),
                    _ => continue,
                },
                Op::SetArgument { index, from, .. } => {
                    let parameter = self.code.registers.len() as Register + PARAMETERS + index;
                    renaming(parameter, register(from))
                }
            };
            compiled.steps.push(step);
        }
        let (ending, unit, instructions) = self.ending(block.end);
        compiled.ending = ending;
        compiled.instructions[unit as usize] += instructions;
        compiled
    }

    /// How a block ends, and the instructions that this takes.
    fn ending(&self, end: Terminator) -> (Ending, Unit, f32) {
        let (ending, instructions) = match end {
            Terminator::Branch(..) if self.guards_store => (Ending::Fence, 0.0),
            Terminator::Branch(..) if self.is_predicated => (Ending::Seamless, 0.0),
            Terminator::Branch(predicate, _) if self.is_unrolled => {
                (Ending::UnrolledBranch(predicate), 1.0 / UNROLLING as f32)
            }
            Terminator::Branch(predicate, _) => (Ending::Branch(Some(predicate)), 1.0),
            Terminator::Pause(Stop::Call(call) | Stop::WarpSync(WarpOp::UniformCall(call)), _) => {
                (Ending::Branch(None), 2.0 + call.arguments as f32)
            }
            Terminator::Finish(_) => (Ending::Branch(None), 1.0),
            Terminator::Pause(Stop::Barrier { .. }, _) => (Ending::Barrier, 1.0),
            Terminator::Pause(Stop::WarpSync(WarpOp::Shuffle | WarpOp::Vote), _) => {
                return (Ending::Shuffle, Unit::Memory, 1.0);
            }
            Terminator::Pause(Stop::WarpSync(WarpOp::Exchange(exchange)), _) => {
                let registers = self.code.exchanges[exchange as usize].iter();
                let bits = registers.map(|&register| self.code.registers[register as usize].bits());
                let words: f32 = bits.map(|bits| if bits > 32 { 2.0 } else { 1.0 }).sum();
                return (Ending::Shuffle, Unit::Memory, words);
            }
            Terminator::Jump(_) | Terminator::Pause(..) => (Ending::Seamless, 0.0),
        };
        (ending, Unit::Integer, instructions)
    }
}

impl CompiledBlock {
    /// Counts an instruction that accesses memory, and returns its step.
    fn request(&mut self, kind: RequestKind, ty: Type, base: Input, site: Site) -> Step {
        let request = Request {
            kind,
            size: ty.size(),
            address: self.addresses,
            site,
        };
        self.addresses += 1;
        self.instructions[Unit::Memory as usize] += 1.0;
        Step {
            effect: Effect::Access(request),
            to: None,
            from: [register(base), None, None],
        }
    }

    /// If an access at `site` is a further element of the last request's vector, adds the element to
    /// that request, and returns the request's step.
    fn widen_vector(&mut self, ty: Type, site: Site) -> Option<Step> {
        let mut steps = self.steps.iter_mut().rev();
        let step = steps.find(|step| matches!(step.effect, Effect::Access(_)))?;
        match &mut step.effect {
            Effect::Access(request) if request.site == site && site != Site::UNKNOWN => {
                request.size += ty.size();
                self.addresses += 1;
                Some(*step)
            }
            _ => None,
        }
    }
}
