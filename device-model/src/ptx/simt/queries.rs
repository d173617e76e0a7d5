//! Inlines the uniform calls that only ask for a value.
//!
//! Each of GCC's loops starts by asking for the number of threads and for the thread's own. Handing the warp to the
//! scheduler for such a call would take as long as a short loop does. So a *query*, which is a function without
//! parameters, stores, loops or calls, is copied into its caller. All lanes run the copy, and only one counts its work.
//!
//! A *guard* chooses between the copy and the call, which a probe must still see.

use std::borrow::Cow;
use std::cell::LazyCell;

use fixedbitset::FixedBitSet;
use micsim_ptx::Type;

use crate::ptx::code::{
    BasicBlock, BlockId, Call, Callee, FunctionCode, LaneField, LaneMode, Liveness, Op,
    PackedCounts, Register, Stop, Terminator, WarpOp,
};
use crate::ptx::program::Program;

/// A function with its queries inlined. The blocks that are added come last, and their registers follow the frame.
pub(super) struct WithQueries<'a> {
    pub(super) code: Cow<'a, FunctionCode>,
    /// The types of the added registers.
    pub(super) registers: Vec<Type>,
    /// Each guard's block, and the predicate that it must set if the copy may run.
    pub(super) guards: Vec<(BlockId, Register)>,
}

impl<'a> WithQueries<'a> {
    pub(super) fn new(caller: &'a FunctionCode, program: &Program) -> Self {
        let mut inlined = Self {
            code: Cow::Borrowed(caller),
            registers: Vec::new(),
            guards: Vec::new(),
        };
        // At a call the lanes wait for their busiest. The copy has the same issues only while all have run the same.
        let after_simd = LazyCell::new(|| blocks_after_simd(caller));
        for (id, block) in (0..).zip(&caller.blocks) {
            if let Terminator::Pause(Stop::WarpSync(WarpOp::UniformCall(call)), after) = block.end
                && !after_simd[id as usize]
                && block.ops.is_empty()
                && block.cost == PackedCounts::default()
                && let Some(query) = query_of(call, program)
            {
                inlined.add(query, id, after);
            }
        }
        inlined
    }

    /// Puts a guard before the block `call`, and a copy of `query` that goes on to the block `after`.
    fn add(&mut self, query: &FunctionCode, call: BlockId, after: BlockId) {
        let code = self.code.to_mut();
        let (guard, may_inline) = (code.blocks.len() as BlockId, code.frame_extent as Register);
        let (first_block, first_register) = (guard + 1, may_inline + 1);
        let edges = code
            .blocks
            .iter_mut()
            .flat_map(|it| it.end.successors_mut());
        edges
            .filter(|next| **next == call)
            .for_each(|next| *next = guard);
        code.blocks.push(BasicBlock {
            end: Terminator::Branch(may_inline, [first_block, call]),
            ..code.blocks[call as usize].clone()
        });
        code.blocks
            .extend(query.blocks.iter().cloned().map(|mut block| {
                block
                    .ops
                    .iter_mut()
                    .for_each(|op| op.renumber(first_register));
                block.end = match block.end {
                    Terminator::Branch(predicate, ways) => Terminator::Branch(
                        first_register + predicate,
                        ways.map(|way| first_block + way),
                    ),
                    Terminator::Jump(next) | Terminator::Pause(_, next) => {
                        Terminator::Jump(first_block + next)
                    }
                    Terminator::Finish(_) => Terminator::Jump(after),
                };
                block
            }));
        code.frame_extent += 1 + query.registers.len();
        self.registers.push(Type::Predicate);
        self.registers.extend(&query.registers);
        self.guards.push((guard, may_inline));
    }
}

/// The blocks inside `simd` regions, and all that can be reached from there.
fn blocks_after_simd(code: &FunctionCode) -> FixedBitSet {
    let mut unvisited =
        Vec::from_iter((0..code.blocks.len()).filter(|&id| !code.blocks[id].redundant));
    let mut reached = FixedBitSet::with_capacity(code.blocks.len());
    while let Some(id) = unvisited.pop() {
        if !reached.put(id) {
            unvisited.extend(
                code.blocks[id]
                    .end
                    .successors()
                    .iter()
                    .map(|&next| next as usize),
            );
        }
    }
    reached
}

/// The function that a call runs, if that is a query which gives all lanes the same.
fn query_of(call: Call, program: &Program) -> Option<&FunctionCode> {
    let (Callee::Function(function), 0) = (call.callee, call.arguments) else {
        return None;
    };
    let code = program.code(program.variant(function, LaneMode::Uniform).ok()?);
    if code.mode != LaneMode::Uniform {
        return None;
    }
    let liveness = Liveness::of(code)?;
    let only_reads = |&id: &BlockId| {
        let block = &code.blocks[id as usize];
        let is_excluded = |op: &Op| {
            matches!(
                op,
                Op::Store { .. }
                    | Op::ReadField {
                        field: LaneField::Lane | LaneField::ThreadX,
                        ..
                    }
            )
        };
        let stays = match block.end {
            Terminator::Jump(_) | Terminator::Branch(..) => true,
            Terminator::Pause(stop, _) | Terminator::Finish(stop) => {
                matches!(stop, Stop::Start | Stop::Return)
            }
        };
        stays && !block.ops.iter().any(is_excluded)
    };
    let has_no_inputs = liveness.at_start[0].is_clear();
    (has_no_inputs && liveness.reverse_postorder.iter().all(only_reads)).then_some(code)
}
