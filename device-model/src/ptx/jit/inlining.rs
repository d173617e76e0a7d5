//! Puts the functions that a loop often calls into the loop, before the loop's function is compiled.
//!
//! Each inlined call is an [`Activation`], with its own copy of the callee's blocks and registers. A
//! register keeps the word that it would have in the callee's frame. So a lane can still stop anywhere:
//! compiled code then [writes the frames](super::stops) that the calls would have made, and each function
//! goes on by itself until it returns.

use std::ops::Range;

use fixedbitset::FixedBitSet;
use micsim_ptx::Type;

use crate::ptx::code::{
    BasicBlock, BlockId, Callee, FunctionCode, Input, LOCALS, LaneField, LaneMode, Liveness, Op,
    Operation, PARAMETERS, PackedCounts, Position, Register, Stop, Terminator, U64,
};
use crate::ptx::program::Program;
use crate::ptx::warp::MAX_DIRECT_EXTENT;

/// The most instructions that a function may have with all that is inlined.
const MAX_LENGTH: usize = 4000;

/// A call that the interpreter has seen is taken to be worth as much as interpreting this many
/// instructions, since compiled code will make it many more times.
const WORTH_OF_CALL: u64 = 1024;

/// The compiled function has a call in a loop if it makes the call this many times for each of its own.
/// The number is low in tests, so that even small programs have inlined calls.
const CALLS_IN_LOOP: u64 = if cfg!(test) { 1 } else { 16 };

/// What decides which calls are inlined.
pub(super) struct Profile<'a> {
    pub(super) program: &'a Program,
    /// For a variant, how often the interpreter has left each block for its first successor, and for its
    /// second. Empty if it has never run the variant.
    pub(super) branches: &'a dyn Fn(usize) -> &'a [[u32; 2]],
    /// Compiling an instruction takes as long as interpreting this many.
    pub(super) cost_of_compiling: u64,
}

/// The compiled function itself, or one inlined call.
pub(super) struct Activation {
    variant: usize,
    pub(super) is_library: bool,
    /// The copy of the function's block 0. Those of its other blocks follow.
    pub(super) first_block: BlockId,
    /// Where the function's frame lies, from the start of the compiled function's.
    pub(super) words: Range<Register>,
    /// Where its local variables lie, from the start of the compiled function's.
    pub(super) locals: Range<u64>,
    /// The block that makes the call. Absent for the compiled function itself.
    pub(super) call: Option<BlockId>,
    /// The block after the call, and the operation with which that fetched the result.
    pub(super) returns_to: BlockId,
    pub(super) fetch_result: Option<Op>,
}

/// A function with the calls that are inlined. Its own blocks and registers keep their numbers.
pub(super) struct InlinedCode {
    pub(super) code: FunctionCode,
    /// How often the interpreter has left each block for its first successor, and for its second.
    pub(super) branches: Vec<[u32; 2]>,
    /// The word of each register, from the start of the compiled function's frame.
    pub(super) slots: Vec<Register>,
    /// In the order of their blocks.
    activations: Vec<Activation>,
    /// The blocks whose jump stands for a call or a return.
    former_stops: FixedBitSet,
}

impl InlinedCode {
    pub(super) fn new(code: &FunctionCode, profile: &Profile, may_inline: bool) -> Self {
        let registers = code.registers.len() as Register;
        let mut inlined = Self {
            code: code.clone(),
            branches: (profile.branches)(code.variant).to_vec(),
            slots: (0..registers).collect(),
            activations: vec![Activation {
                variant: code.variant,
                is_library: profile.program.is_library(code.variant / LaneMode::COUNT),
                first_block: 0,
                words: 0..registers,
                locals: 0..code.locals,
                call: None,
                returns_to: 0,
                fetch_result: None,
            }],
            former_stops: FixedBitSet::new(),
        };
        inlined.branches.resize(code.blocks.len(), [0; 2]);
        // In lockstep, a call's arguments and its result are not in the blocks next to its stop.
        if may_inline && code.mode != LaneMode::Lockstep && !moves_stack_pointer(code) {
            let mut id = 0;
            while id < inlined.code.blocks.len() as BlockId {
                inlined.inline_call(id, profile);
                id += 1;
            }
        }
        inlined
    }

    pub(super) fn activation_of(&self, id: BlockId) -> &Activation {
        &self.activations[self.activations.partition_point(|it| it.first_block <= id) - 1]
    }

    /// The number of the compiled function's own blocks.
    pub(super) fn own_blocks(&self) -> BlockId {
        (self.activations.get(1)).map_or(self.code.blocks.len() as BlockId, |it| it.first_block)
    }

    /// Where a frame stands that has stopped at the end of the block `id`.
    pub(super) fn position(&self, id: BlockId) -> Position {
        let activation = self.activation_of(id);
        Position {
            variant: activation.variant,
            block: id - activation.first_block,
        }
    }

    /// Whether the block's jump stands for the call or the return of an inlined function.
    pub(super) fn stands_for_stop(&self, id: BlockId) -> bool {
        self.former_stops.contains(id as usize)
    }

    /// Whether this code goes on after a stop at the end of the block `id`. In an inlined function it only
    /// does after a call.
    pub(super) fn is_resumed(&self, id: BlockId) -> bool {
        let is_own = id < self.own_blocks();
        match self.code.blocks[id as usize].end {
            Terminator::Pause(Stop::Call(_), _) => true,
            Terminator::Pause(..) => is_own,
            _ => is_own && self.stands_for_stop(id),
        }
    }

    /// Inlines the call that ends the block `id`, if there is one that repays that.
    fn inline_call(&mut self, id: BlockId, profile: &Profile) -> Option<()> {
        let Terminator::Pause(Stop::Call(call), returns_to) = self.code.blocks[id as usize].end
        else {
            return None;
        };
        let Callee::Function(function) = call.callee else {
            return None;
        };
        let variant = self.code.mode.variant(function);
        let branches = Some((profile.branches)(variant)).filter(|it| !it.is_empty())?;
        let (callee, caller) = (profile.program.code(variant), self.activation_of(id));
        let calls = u64::from(self.branches[id as usize][0]);
        let mut callers =
            std::iter::successors(Some(caller), |it| Some(self.activation_of(it.call?)));
        let repays = calls > 0
            && calls * WORTH_OF_CALL >= callee.length as u64 * profile.cost_of_compiling
            && self.code.length + callee.length <= MAX_LENGTH
            && callers.all(|caller| caller.variant != variant)
            && (caller.call.is_some() || calls >= CALLS_IN_LOOP * u64::from(self.branches[0][0]));
        let fits = call.arguments == callee.parameters
            && caller.words.end as usize + callee.frame_extent <= MAX_DIRECT_EXTENT;
        let liveness = (repays && fits).then(|| Liveness::of(callee))??;
        if !can_be_inlined(callee, &liveness) {
            return None;
        }
        let mut activation = Activation {
            variant,
            is_library: profile.program.is_library(function),
            first_block: self.code.blocks.len() as BlockId,
            words: caller.words.end..caller.words.end + callee.registers.len() as Register,
            locals: caller.locals.end..caller.locals.end + callee.locals,
            call: Some(id),
            returns_to,
            fetch_result: None,
        };
        let after = &mut self.code.blocks[returns_to as usize].ops;
        if let [
            Op::ReadField {
                field: LaneField::Result,
                ..
            },
            ..,
        ] = after[..]
        {
            activation.fetch_result = Some(after.remove(0));
        }
        let first_register = self.copy(callee, &activation);
        self.enter(id, callee, &liveness, (&activation, first_register));
        self.leave(&activation);
        self.branches.extend(branches);
        self.branches.resize(self.code.blocks.len(), [0; 2]);
        self.activations.push(activation);
        Some(())
    }

    /// Adds the blocks and registers of `callee`. Returns the number of the first register.
    fn copy(&mut self, callee: &FunctionCode, activation: &Activation) -> Register {
        let first_register = self.code.registers.len() as Register;
        self.code.length += callee.length;
        self.code.registers.extend(&callee.registers);
        self.slots.extend(activation.words.clone());
        for mut block in callee.blocks.iter().cloned() {
            (block.ops.iter_mut()).for_each(|op| op.renumber(first_register));
            if let Terminator::Branch(predicate, _) = &mut block.end {
                *predicate += first_register;
            }
            for next in block.end.successors_mut() {
                *next += activation.first_block;
            }
            self.code.blocks.push(block);
        }
        first_register
    }

    /// Makes the block `id` pass its arguments in registers, and jump to the copy of `callee`.
    fn enter(
        &mut self,
        id: BlockId,
        callee: &FunctionCode,
        liveness: &Liveness,
        (activation, first_register): (&Activation, Register),
    ) {
        for op in &mut self.code.blocks[id as usize].ops {
            if let Op::SetArgument { index, ty, from } = *op {
                *op = assign(first_register + PARAMETERS + index, ty, from);
            }
        }
        self.replace_stop(id, activation.first_block);
        let start = &mut self.code.blocks[activation.first_block as usize];
        start.end = Terminator::Jump(start.end.successors()[0]);
        for register in liveness.at_start[0].ones().map(|it| it as Register) {
            let to = first_register + register;
            if register == LOCALS {
                let offset = Input::Constant(activation.locals.start);
                start.ops.push(Op::Compute {
                    operation: Operation::Add,
                    ty: U64,
                    to,
                    from: [Input::Register(LOCALS), offset, Input::Constant(0)],
                });
            } else if register >= PARAMETERS + callee.parameters {
                // A register that is read before it is written is zero.
                start.ops.push(assign(to, U64, Input::Constant(0)));
            }
        }
    }

    /// Makes each return of the latest copy jump back, through a block that passes on the result.
    fn leave(&mut self, activation: &Activation) {
        for id in activation.first_block..self.code.blocks.len() as BlockId {
            let block = &self.code.blocks[id as usize];
            if block.end != Terminator::Finish(Stop::Return) {
                continue;
            }
            let fetch =
                activation
                    .fetch_result
                    .map(|fetch| match (fetch.written(), block.ops.last()) {
                        (
                            Some(to),
                            Some(&Op::WriteField {
                                field: LaneField::Result,
                                ty,
                                from,
                            }),
                        ) => assign(to, ty, from),
                        _ => fetch,
                    });
            self.code.blocks.push(BasicBlock {
                cost: PackedCounts::default(),
                redundant: false,
                ops: Vec::from_iter(fetch),
                end: Terminator::Jump(activation.returns_to),
                site: block.site,
            });
            self.replace_stop(id, self.code.blocks.len() as BlockId - 1);
        }
    }

    fn replace_stop(&mut self, id: BlockId, next: BlockId) {
        self.code.blocks[id as usize].end = Terminator::Jump(next);
        self.former_stops.grow_and_insert(id as usize);
    }
}

fn assign(to: Register, ty: Type, from: Input) -> Op {
    Op::Compute {
        operation: Operation::Move,
        ty,
        to,
        from: [from, Input::Constant(0), Input::Constant(0)],
    }
}

/// Whether the function uses `alloca`, so that its callees' local variables lie at no fixed distance.
fn moves_stack_pointer(code: &FunctionCode) -> bool {
    let mut ops = code.blocks.iter().flat_map(|block| &block.ops);
    ops.any(|op| op.written() == Some(LOCALS))
}

/// Whether a function can return, and never waits for other lanes.
fn can_be_inlined(code: &FunctionCode, liveness: &Liveness) -> bool {
    let mut ends = (liveness.reverse_postorder.iter()).map(|&id| code.blocks[id as usize].end);
    let waits = |end| {
        matches!(
            end,
            Terminator::Pause(
                Stop::Spin | Stop::Store | Stop::WarpSync(_) | Stop::Barrier { .. },
                _
            )
        )
    };
    !ends.clone().any(waits)
        && ends.any(|end| end == Terminator::Finish(Stop::Return))
        && !moves_stack_pointer(code)
}
