//! Makes the uniform calls that only ask for a value, without the scheduler.
//!
//! Each of GCC's loops starts by asking for the number of threads and for the thread's own. Handing the warp
//! to the scheduler for that would take as long as a short loop does. So the [interpreter](Interpreter) runs a
//! *query* in place: a function that has no parameters, stores, loops or calls.

use std::collections::BTreeMap;

use micsim_ptx::FunctionId;

use super::warp_memory::WarpMemory;
use crate::ptx::code::{
    FunctionCode, LaneMode, Op, POSITION, PackedCounts, Position, Stop, Terminator,
};
use crate::ptx::interpreter::Interpreter;
use crate::ptx::program::Program;
use crate::ptx::warp::Lane;

#[derive(Default)]
pub(super) struct Queries {
    /// For each function that has been called, its variant if it is a query.
    variants: BTreeMap<FunctionId, Option<usize>>,
    frame: Vec<u64>,
}

fn is_query(code: &FunctionCode) -> bool {
    let only_reads = code.blocks.iter().all(|block| {
        let stays_here = matches!(
            block.end,
            Terminator::Jump(_)
                | Terminator::Branch(..)
                | Terminator::Pause(Stop::Start, _)
                | Terminator::Finish(_)
        );
        stays_here && !block.ops.iter().any(|op| matches!(op, Op::Store { .. }))
    });
    only_reads && code.mode == LaneMode::Uniform && code.parameters == 0 && code.locals == 0
}

impl Queries {
    /// Has lane 0 run `function`, and returns a copy of that lane with the result and the counts. Returns `None`
    /// if the function is no query or does not return, and the scheduler must then make the call.
    pub(super) fn ask(
        &mut self,
        program: &Program,
        function: FunctionId,
        memory: &mut WarpMemory,
    ) -> Option<Lane> {
        let find = || {
            let variant = program.variant(function, LaneMode::Uniform).ok();
            variant.filter(|&variant| is_query(program.code(variant)))
        };
        let variant = (*self.variants.entry(function).or_insert_with(find))?;
        let code = program.code(variant);
        memory
            .private
            .write_back_first_lane(memory.memory, memory.lanes);
        self.frame
            .resize(self.frame.len().max(code.frame_extent), 0);
        self.frame[POSITION as usize] = Position { variant, block: 0 }.word();
        let mut lane = Lane {
            counts: PackedCounts::default(),
            ..memory.lanes[0]
        };
        let interpreter = Interpreter {
            code,
            frame: &mut self.frame,
            frame_offset: 0,
            lane: &mut lane,
            memory: memory.memory,
            accesses: memory.accesses,
            path: None,
            recorder: None,
            memory_changes: None,
            branches: None,
            quantum: 0,
        };
        interpreter.run().ok()?;
        let end = program
            .block(Position::from_word(self.frame[POSITION as usize]))
            .end;
        (end == Terminator::Finish(Stop::Return)).then_some(lane)
    }
}
