//! The decoded form of a function, which both engines run.
//!
//! A function is a graph of [`BasicBlock`]s, each a list of simple [`Op`]s. An engine runs it from
//! one [`Stop`] to the next. At a stop all its state lies in its [frame], so either engine can
//! resume what the other left.
//!
//! A function is decoded once for each [`LaneMode`] in which it is called, since the mode decides
//! where its lanes must stop. Each such decoding is a *variant* of the function.

mod counts;
mod frame;
mod liveness;
mod operation;

use micsim_ptx::{FunctionId, Type};

use super::sites::Site;
pub(super) use counts::PackedCounts;
pub(super) use frame::{LINK, LOCALS, PARAMETERS, PLAIN_LINKS, POSITION, Position, Register};
pub(super) use liveness::Liveness;
pub(super) use operation::{
    EQUAL, Elementary, GREATER, LESS, Operation, Rounding, UNEQUAL, UNORDERED,
};

/// An index into [`FunctionCode::blocks`].
pub(super) type BlockId = u32;

/// The first of the addresses through which each lane reaches its own local memory. The addresses
/// are the same for all lanes, and no device's memory lies there.
pub(super) const LOCAL_WINDOW: u64 = 0xffff_f800_0000_0000;

pub(super) const U32: Type = Type::Unsigned(32);
pub(super) const U64: Type = Type::Unsigned(64);

/// How the lanes of a warp run a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LaneMode {
    /// All lanes would do the same, so lane 0 runs for its whole warp: OpenMP outside `simd`.
    Uniform,
    /// All lanes run, and each waits for the others before it stores: OpenMP's `simd`.
    Lockstep,
    /// Each lane is a thread: OpenACC, and Clang's OpenMP.
    Independent,
}

impl LaneMode {
    pub(super) const COUNT: usize = 3;
    pub(super) const SHORT_QUANTUM: u64 = 1 << 11;

    /// The number of instructions, a power of two, after which a lane lets others run. The lanes of
    /// a warp share cache lines, so they take short turns.
    pub(super) const fn quantum(self) -> u64 {
        match self {
            Self::Uniform => 1 << 14,
            Self::Independent => 1 << 13,
            Self::Lockstep => Self::SHORT_QUANTUM,
        }
    }

    /// The quantum in a turn that a probe follows. A sample is cut only between turns, so a warp's must be short.
    pub(super) const fn followed_quantum(self) -> u64 {
        match self {
            Self::Uniform => self.quantum(),
            Self::Independent | Self::Lockstep => Self::SHORT_QUANTUM,
        }
    }

    /// The number of the variant of `function` in this mode. Variants are numbered densely.
    pub(super) fn variant(self, function: FunctionId) -> usize {
        function * Self::COUNT + self as usize
    }
}

/// One variant of a function.
#[derive(Clone, Debug)]
pub(super) struct FunctionCode {
    pub(super) variant: usize,
    pub(super) mode: LaneMode,
    /// The type of each word of a frame.
    pub(super) registers: Vec<Type>,
    /// The number of parameters, which are the registers from [`PARAMETERS`] on.
    pub(super) parameters: u32,
    /// How many words from the start of its frame the function writes: its own registers, and the
    /// arguments that it puts in a callee's frame.
    pub(super) frame_extent: usize,
    /// The bytes from the function's [`LOCALS`] to a callee's.
    pub(super) locals: u64,
    /// Block 0 is empty, and ends in [`Stop::Start`].
    pub(super) blocks: Vec<BasicBlock>,
    /// The number of PTX instructions from which the function was decoded.
    pub(super) length: usize,
    /// The message of each [`Stop::Unsupported`].
    pub(super) unsupported_messages: Vec<String>,
    /// The registers of each [`WarpOp::Exchange`].
    pub(super) exchanges: Vec<Vec<Register>>,
}

/// Operations that always run together, and what follows them.
#[derive(Clone, Debug)]
pub(super) struct BasicBlock {
    /// What one run of the block adds to its lane's counts.
    pub(super) cost: PackedCounts,
    /// Whether all lanes only repeat here what one would do, so that only lane 0's flops count.
    pub(super) redundant: bool,
    pub(super) ops: Vec<Op>,
    pub(super) end: Terminator,
    /// The line of the instruction that ends the block.
    pub(super) site: Site,
}

/// How a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Terminator {
    Jump(BlockId),
    /// Goes to the first block if the predicate holds, and else to the second.
    Branch(Register, [BlockId; 2]),
    /// The scheduler takes over, and later resumes the lane at this block.
    Pause(Stop, BlockId),
    /// The scheduler takes over, and the frame never runs again.
    Finish(Stop),
}

impl Terminator {
    pub(super) fn successors(&self) -> &[BlockId] {
        match self {
            Self::Jump(next) | Self::Pause(_, next) => std::slice::from_ref(next),
            Self::Branch(_, both) => both,
            Self::Finish(_) => &[],
        }
    }

    pub(super) fn successors_mut(&mut self) -> &mut [BlockId] {
        match self {
            Self::Jump(next) | Self::Pause(_, next) => std::slice::from_mut(next),
            Self::Branch(_, both) => both,
            Self::Finish(_) => &mut [],
        }
    }
}

/// Why a lane returns control to the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// The function has not begun.
    Start,
    /// The back edge of a loop. Every cycle of blocks has one, so no lane can run for ever. The
    /// lane stops here only if it has used up its quantum.
    Loop,
    /// An atomic exchange or compare-and-swap changed nothing, so the lane is probably waiting for
    /// a lock and lets others run. A lane that has been handed a piece of shared work does so too.
    Spin,
    /// The lane is about to store in [`LaneMode::Lockstep`], and lets the other lanes load first.
    Store,
    /// The lane waits for the other lanes of its warp, and then all perform the operation.
    WarpSync(WarpOp),
    /// The lane arrives at the barrier [`LaneField::Target`], which waits for [`LaneField::Count`]
    /// lanes, or with 0 for all. The result is the number of lanes whose contribution is 1.
    Barrier {
        /// False for `bar.arrive`, after which the warp goes on at once.
        waits: bool,
    },
    Call(Call),
    Return,
    /// The thread ends.
    Exit,
    Trap,
    /// An unsupported instruction. The number indexes [`FunctionCode::unsupported_messages`].
    Unsupported(u32),
}

/// What the lanes of a warp do once all of them wait at a [`Stop::WarpSync`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WarpOp {
    /// Nothing. The wait only orders the lanes' accesses.
    SyncOnly,
    /// Each lane gets the contribution of the lane [`LaneField::Target`].
    Shuffle,
    /// Several shuffles at once: each lane gets a list of registers of the lane
    /// [`LaneField::Target`]. The number is an index into [`FunctionCode::exchanges`].
    Exchange(u32),
    /// Each lane gets a word with a bit for every lane whose contribution is 1.
    Vote,
    /// Lane 0 makes the call alone, and each lane gets the result.
    UniformCall(Call),
}

/// A call whose arguments have been put in place by [`Op::SetArgument`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call {
    pub(super) callee: Callee,
    /// The number of arguments.
    pub(super) arguments: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Callee {
    Function(FunctionId),
    /// The function whose address is in [`LaneField::Target`].
    Pointer,
    Builtin(Builtin),
}

/// A function that the simulator supplies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Builtin {
    Printf,
    Malloc,
    Free,
    /// Reading `%clock` or `%clock64`.
    Clock,
    /// Reading `%globaltimer`, which counts nanoseconds.
    Timer,
    Exit,
    /// Running a region on the host.
    ReverseOffload,
}

/// A word that a lane keeps outside its frames: an operand or the result of a stop, or one of PTX's
/// special registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LaneField {
    /// The result of the last call, warp operation or barrier.
    Result,
    /// The value or vote that the lane brings to a warp operation or barrier.
    Contribution,
    /// A shuffle's source lane, a barrier's number, or an indirect call's pointer.
    Target,
    /// The number of lanes that a barrier waits for, or the member mask of a warp operation.
    Count,
    /// `%laneid`.
    Lane,
    /// `%tid.x`.
    ThreadX,
    /// `%tid.y`.
    ThreadY,
    /// `%ntid.x`.
    ThreadsX,
    /// `%ntid.y`.
    ThreadsY,
    /// `%ctaid.x`.
    Team,
    /// `%nctaid.x`.
    Teams,
}

impl LaneField {
    pub(super) const COUNT: usize = Self::Teams as usize + 1;

    /// The fields that a [`Stop::Barrier`] reads.
    pub(super) const BARRIER_OPERANDS: [Self; 3] = [Self::Target, Self::Count, Self::Contribution];

    /// The fields that stand for PTX's special registers, and never change.
    pub(super) const SPECIAL_REGISTERS: [Self; 7] = [
        Self::Lane,
        Self::ThreadX,
        Self::ThreadY,
        Self::ThreadsX,
        Self::ThreadsY,
        Self::Team,
        Self::Teams,
    ];
}

/// An operand that an operation reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    Register(Register),
    Constant(u64),
}

impl Input {
    /// The operand's value, given the registers in a `frame`.
    #[inline(always)]
    pub(super) fn word_in(self, frame: &[u64]) -> u64 {
        match self {
            Self::Register(register) => frame[register as usize],
            Self::Constant(word) => word,
        }
    }
}

/// The memory operand of a load or store: `base + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub(super) base: Input,
    pub(super) offset: i64,
    /// Whether the address derives from a local variable. This only decides which check compiled
    /// code tries first, so a wrong guess is slow but harmless.
    pub(super) seems_local: bool,
    /// Whether the access is one half of an atomic operation.
    pub(super) is_atomic: bool,
    /// Whether the access may reach beyond the end of a block, if it starts inside. See
    /// [`WordRoutine`](super::abi::WordRoutine), whose work LLVM does inline.
    pub(super) may_overhang: bool,
    pub(super) site: Site,
}

/// One operation of a block. Where a register is wider than the operation's type, a read takes its
/// low bits, and a write extends the value with its sign or with zeros, as the type says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Op {
    /// `ty` is the type of the first operand. Operands that the operation does not take are zero.
    Compute {
        operation: Operation,
        ty: Type,
        to: Register,
        from: [Input; 3],
    },
    Load {
        ty: Type,
        to: Register,
        at: Address,
    },
    Store {
        ty: Type,
        from: Input,
        at: Address,
    },
    ReadField {
        field: LaneField,
        to: Register,
    },
    WriteField {
        field: LaneField,
        ty: Type,
        from: Input,
    },
    /// Sets an argument of the next call, in what will be the callee's frame.
    SetArgument {
        index: u32,
        ty: Type,
        from: Input,
    },
}

impl Op {
    /// The register that the operation writes, if any.
    pub(super) fn written(&self) -> Option<Register> {
        match *self {
            Self::Compute { to, .. } | Self::Load { to, .. } | Self::ReadField { to, .. } => {
                Some(to)
            }
            Self::Store { .. } | Self::WriteField { .. } | Self::SetArgument { .. } => None,
        }
    }

    /// The operands, of which the base of an address is the first. Those that are not taken are zero.
    pub(super) fn inputs(&self) -> [Input; 3] {
        let none = Input::Constant(0);
        match *self {
            Self::Compute { from, .. } => from,
            Self::Load { at, .. } => [at.base, none, none],
            Self::Store { from, at, .. } => [at.base, from, none],
            Self::ReadField { .. } => [none; 3],
            Self::WriteField { from, .. } | Self::SetArgument { from, .. } => [from, none, none],
        }
    }

    /// Adds `first` to the number of each register that the operation names.
    pub(super) fn renumber(&mut self, first: Register) {
        let (written, read) = match self {
            Self::Compute { to, from, .. } => (Some(to), Vec::from_iter(from)),
            Self::Load { to, at, .. } => (Some(to), vec![&mut at.base]),
            Self::Store { from, at, .. } => (None, vec![from, &mut at.base]),
            Self::ReadField { to, .. } => (Some(to), Vec::new()),
            Self::WriteField { from, .. } | Self::SetArgument { from, .. } => (None, vec![from]),
        };
        let read = read.into_iter().filter_map(|input| match input {
            Input::Register(register) => Some(register),
            Input::Constant(_) => None,
        });
        read.chain(written).for_each(|register| *register += first);
    }

    /// The registers that the operation reads.
    pub(super) fn read(&self) -> impl Iterator<Item = Register> + use<> {
        self.inputs().into_iter().filter_map(|value| match value {
            Input::Register(register) => Some(register),
            Input::Constant(_) => None,
        })
    }
}
