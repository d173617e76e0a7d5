//! Compiles a hot function of the SIMT engine with Cranelift, for what its interpreter has seen.
//!
//! The code knows the form of each register. A formula costs one scalar instruction, and all other
//! steps of a stretch share one loop over the running lanes, which uses vector instructions where it
//! can. The code parts and joins lanes exactly as the interpreter would, and leaves to the
//! interpreter all that it was not compiled for, which has the function compiled again in time.
//!
//! | Module | Its part |
//! |---|---|
//! | [`plan`], [`segments`] | Find the forms, and the stretches of steps that share a loop |
//! | [`translate`], [`block_ends`], [`counting`] | Compile the blocks, the ways between them, and the lanes' counts |
//! | [`operands`], [`lane_sets`] | Find a register's value within a stretch, and the lanes that run it |
//! | [`formulas`], [`countdowns`], [`accesses`], [`private_words`], [`overlaps`], [`prefetch`], [`shuffles`], [`reductions`] | Compile what is done once for all lanes |
//! | [`lane_loop`], [`vector_loop`], [`local_memory`] | Compile what is done for each lane |
//! | [`context`], [`callbacks`] | Let compiled code call the interpreter |
//! | [`entry`], [`rounds`] | Run compiled code for one warp, or for a team from barrier to barrier |

mod accesses;
mod block_ends;
mod callbacks;
mod context;
mod countdowns;
mod counting;
mod entry;
mod formulas;
mod lane_loop;
mod lane_sets;
mod local_memory;
mod operands;
mod overlaps;
mod plan;
mod prefetch;
mod private_words;
mod reductions;
mod rounds;
mod segments;
mod shuffles;
mod translate;
mod vector_loop;

use std::ptr::NonNull;
use std::sync::Arc;

use micsim_sim_core::Engine;

use super::code::{Rank, SimtCode};
use super::observations::{FormList, Observations};
use super::warp_memory::WarpMemory;
use crate::ptx::jit::backend::Backend;
use context::MAX_WAITING_PLACES;
use plan::{Conditions, Plan};
use segments::Segment;

/// Compiling a step takes about as long as interpreting this many.
const COST_OF_COMPILING: u64 = match (cfg!(test), cfg!(debug_assertions)) {
    // Low in tests, so that even small programs pass from the interpreter to compiled code.
    (true, _) => 4,
    (false, true) => 2000,
    (false, false) => 200,
};

/// The fixed cost of compiling a function, in steps.
const OVERHEAD: u64 = 8;

/// At least one in so many of the steps that repay compiling must not have been followed.
const UNFOLLOWED_SHARE: u64 = 16;

/// The most instructions in the visited blocks of a function. The counts of a run of compiled code
/// then fit one [`PackedCounts`](crate::ptx::code::PackedCounts).
const MAX_INSTRUCTIONS: u64 = 1 << 14;

pub(super) struct Compiler {
    /// [`COST_OF_COMPILING`], or 0 to compile a function whenever anything new has been seen.
    cost_of_compiling: u64,
    /// Made when the first function is compiled, with the address of the [stub](callbacks).
    backend: Option<(Backend, i64)>,
}

/// The latest machine code of a function, if it has any.
#[derive(Default)]
pub(super) struct CompiledFunction {
    latest: Option<MachineCode>,
    /// See [`Context::waiting`](context::Context::waiting).
    waiting: WaitingLanes,
    /// How often the function has been compiled. Each time doubles the wait for the next.
    versions: u32,
}

struct WaitingLanes([u32; MAX_WAITING_PLACES]);

impl Default for WaitingLanes {
    fn default() -> Self {
        Self([0; MAX_WAITING_PLACES])
    }
}

struct MachineCode {
    address: NonNull<u8>,
    conditions: Conditions,
    blocks: Vec<CompiledBlock>,
    /// The forms of the live registers at the start of each block. A call that has paused may still need
    /// them when the function has been compiled again.
    forms: Arc<[FormList]>,
    segments: Vec<Segment>,
    /// The blocks at which lanes may wait, in the order of [`Context::waiting`](context::Context::waiting).
    waiting_places: Vec<Rank>,
}

// SAFETY: the address leads to code that never changes, and that holds no pointer to any state.
#[expect(unsafe_code)]
unsafe impl Send for MachineCode {}

// SAFETY: nothing else refers to the backend's state, and its code is as that of `MachineCode`.
#[expect(unsafe_code)]
unsafe impl Send for Compiler {}

/// Which groups may enter compiled code at a block.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Entry {
    #[default]
    Closed,
    /// All lanes, if they may synchronise.
    WholeWarp,
    Only(u32),
    Open,
}

#[derive(Default)]
struct CompiledBlock {
    entry: Entry,
    /// Whether the code can run with this block as its limit.
    is_limit: bool,
    /// The forms of the live registers after the block's steps.
    at_end: FormList,
}

impl Compiler {
    /// `None` if `engine` is the interpreter.
    pub(super) fn new(engine: Engine) -> Option<Self> {
        let cost_of_compiling = match engine {
            Engine::Interpreter => return None,
            Engine::EagerJit => 0,
            _ => COST_OF_COMPILING,
        };
        Some(Self {
            cost_of_compiling,
            backend: None,
        })
    }

    /// Compiles a function if the interpreter has run it for long enough, and has seen something new.
    #[inline]
    pub(super) fn update(
        &mut self,
        function: &mut CompiledFunction,
        code: &SimtCode,
        observations: &mut Observations,
        memory: &WarpMemory,
    ) {
        let conditions = Conditions::of(memory);
        if (function.latest.as_ref()).is_some_and(|latest| latest.conditions != conditions) {
            function.latest = None;
            observations.has_news = true;
        }
        let cost = || (observations.visited_steps + OVERHEAD) * self.cost_of_compiling + 1;
        if observations.has_news
            && observations.interpreted >> function.versions >= cost()
            && observations.unfollowed >= cost() / UNFOLLOWED_SHARE
        {
            (observations.has_news, observations.interpreted) = (false, 0);
            function.versions = (function.versions + 1).min(u64::BITS - 1);
            function.latest = self.compile(Plan::new(code, observations, memory));
        }
    }

    /// That fails for a huge function, or where the system forbids executable memory.
    #[cold]
    fn compile(&mut self, plan: Plan) -> Option<MachineCode> {
        let blocks = (0..)
            .zip(&plan.code.blocks)
            .filter(|&(rank, _)| plan.is_visited(rank));
        let costs = blocks.map(|(_, block)| block.cost.instructions());
        let mut waiting_places = Vec::from_iter(plan.waiting.iter().flatten().copied());
        waiting_places.sort_unstable();
        waiting_places.dedup();
        if costs.sum::<u64>() > MAX_INSTRUCTIONS || waiting_places.len() > MAX_WAITING_PLACES {
            return None;
        }
        if self.backend.is_none() {
            let mut backend = Backend::new()?;
            let stub = callbacks::define_stub(&mut backend)?;
            self.backend = Some((backend, stub));
        }
        let (backend, stub) = self.backend.as_mut()?;
        let (address, blocks, segments) =
            translate::compile((backend, *stub), &plan, &waiting_places)?;
        let starts = plan.forms.iter().zip(&plan.code.blocks);
        let forms = starts.map(|(forms, block)| match forms {
            Some(forms) => segments::list(&plan, forms, &block.live_at_start),
            None => FormList::default(),
        });
        Some(MachineCode {
            address,
            conditions: plan.conditions,
            forms: forms.collect(),
            blocks,
            segments,
            waiting_places,
        })
    }
}
