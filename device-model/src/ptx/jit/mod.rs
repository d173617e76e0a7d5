//! The fast engine: compiles a function with Cranelift once it has run long enough to repay that.
//!
//! Compiled code starts and ends where the interpreter does: at a stop, with the lane's state in
//! its frame. To save time it handles the commonest stops itself, exactly as the scheduler would.
//!
//! | Module | Its part |
//! |---|---|
//! | [`translate`] | Drives the compilation of a function, block by block |
//! | [`registers`], [`values`] | Keep PTX registers out of the frame between stops |
//! | [`operations`], [`accesses`] | Compile arithmetic, and loads and stores with their checks |
//! | [`stops`], [`lanes`] | Compile stops, direct calls, and the switch to a warp's next lane |
//! | [`inlining`] | Puts the functions that a loop calls into the loop |
//! | [`loop_path`], [`loop_analysis`], [`op_role`], [`trials`], [`streams`] | Find counted loops, and how their values change |
//! | [`loops`], [`dry_run`], [`trips`], [`bands`], [`ranges`] | Check the accesses of many trips at once |
//! | [`unchecked`], [`vector_loop`] | Compile the trips that have been checked that way |
//! | [`context`], [`descriptor`], [`stubs`] | Let compiled code call back into Rust |
//! | [`backend`] | Owns Cranelift and the executable memory |

mod accesses;
pub(super) mod backend;
mod bands;
mod context;
mod descriptor;
mod dry_run;
mod inlining;
mod lanes;
mod loop_analysis;
mod loop_path;
mod loops;
mod op_role;
pub(super) mod operations;
mod ranges;
mod registers;
mod stops;
mod streams;
pub(super) mod stubs;
mod translate;
mod trials;
mod trips;
mod unchecked;
mod values;
mod vector_loop;

use std::ptr::NonNull;

use micsim_sim_core::Engine;

use super::access::BadAccess;
use super::code::{FunctionCode, LINK, LaneMode, PLAIN_LINKS, POSITION, Position};
use super::engine::{EngineExit, EngineState};
use super::probe::{AccessScope, Subscription};
use super::program::Program;
use super::warp::Lane;
use crate::memory::Memory;
use crate::memory::lines::LINE;
use backend::Backend;
use context::{CallTarget, JitContext, Sizes, Stubs};
use inlining::{InlinedCode, Profile};
use ranges::LoopPlan;
use translate::CompileEnvironment;

/// Compiling an instruction takes about as long as interpreting this many.
const COST_OF_COMPILING: u64 = match (cfg!(test), cfg!(debug_assertions)) {
    // Low in tests, so that even small programs pass from one engine to the other.
    (true, _) => 20,
    (false, true) => 20_000,
    (false, false) => 1500,
};

/// The fixed cost of compiling a function, and that of entering the interpreter, in instructions.
const OVERHEAD: u64 = 8;

/// The bytes of the host's stack that compiled functions may use for calling each other.
const NATIVE_STACK: usize = 128 << 10;

/// A function misses the modelled cache often if it does so once in this many instructions.
const INSTRUCTIONS_PER_MISS: u64 = 64;

/// What the interpreter has run of a function.
#[derive(Clone, Default)]
struct Hotness {
    instructions: u64,
    /// The memory traffic of those.
    bytes: u64,
    /// How often each block has been left for its first successor, and for its second.
    branches: Vec<[u32; 2]>,
    /// Whether compiling has been tried, so that a failure is not repeated.
    is_tried: bool,
}

impl Hotness {
    fn branches(&mut self, code: &FunctionCode) -> &mut [[u32; 2]] {
        self.branches.resize(code.blocks.len(), [0; 2]);
        &mut self.branches
    }
}

/// The compiled functions of one image in one memory.
pub(super) struct Jit {
    /// Boxed, like `call_targets` and the plans, because compiled code holds their addresses.
    context: Box<JitContext>,
    /// How to call each variant.
    call_targets: Box<[CallTarget]>,
    /// The plans of each compiled function's counted loops.
    plans: Vec<Box<[LoopPlan]>>,
    /// What the interpreter has run of each variant.
    hotness: Vec<Hotness>,
    /// [`COST_OF_COMPILING`], or 0 to compile every function at its first call.
    cost_of_compiling: u64,
    /// What compiled code is instrumented for.
    subscription: Subscription,
    /// What all compiled code was compiled for.
    sizes: Sizes,
    /// Made when the first function is compiled.
    backend: Option<Backend>,
}

impl Jit {
    /// A JIT that has compiled nothing yet, or `None` if `engine` is the interpreter.
    pub(super) fn new(
        program: &Program,
        engine: Engine,
        subscription: Subscription,
    ) -> Option<Self> {
        let cost_of_compiling = match engine {
            Engine::Interpreter => return None,
            Engine::EagerJit => 0,
            _ => COST_OF_COMPILING,
        };
        let variants = program.image.functions().len() * LaneMode::COUNT;
        Some(Self {
            context: Box::default(),
            call_targets: vec![CallTarget::ABSENT; variants].into(),
            plans: Vec::new(),
            hotness: vec![Hotness::default(); variants],
            cost_of_compiling,
            subscription,
            sizes: Sizes::default(),
            backend: None,
        })
    }

    /// Notes that the interpreter has run `instructions` of a variant, with `bytes` of traffic.
    pub(super) fn record_interpreted(&mut self, variant: usize, instructions: u64, bytes: u64) {
        let hotness = &mut self.hotness[variant];
        hotness.instructions += instructions + OVERHEAD;
        hotness.bytes += bytes;
    }

    /// Where the interpreter counts the branches of a function, unless that has been compiled.
    pub(super) fn branches(&mut self, code: &FunctionCode) -> Option<&mut [[u32; 2]]> {
        let hotness = &mut self.hotness[code.variant];
        (!hotness.is_tried).then(|| hotness.branches(code))
    }

    /// Whether a variant has compiled code. Compiles the variant first if it has become hot.
    /// `share` is the words of each lane's frames.
    #[inline]
    pub(super) fn is_ready(
        &mut self,
        program: &Program,
        variant: usize,
        memory: &Memory,
        share: usize,
    ) -> bool {
        let sizes = Sizes {
            covered: memory.covered() as u64,
            share,
            host_shifts: memory.host_shifts().map(|shifts| shifts.as_ptr() as i64),
            is_replica: memory.is_replica(),
        };
        if sizes != self.sizes {
            self.discard_code();
            self.sizes = sizes;
        }
        self.call_targets[variant].code.is_some()
            || self.compile_if_hot(program, program.code(variant), memory)
    }

    /// Every lane stands at a stop, so the interpreter can resume what compiled code has left.
    #[cold]
    fn discard_code(&mut self) {
        self.call_targets.fill(CallTarget::ABSENT);
        self.hotness.fill(Hotness::default());
        self.backend = None;
        self.plans.clear();
    }

    fn compile_if_hot(&mut self, program: &Program, code: &FunctionCode, memory: &Memory) -> bool {
        let cost = (code.length as u64 + OVERHEAD) * self.cost_of_compiling;
        let hotness = &mut self.hotness[code.variant];
        hotness.instructions >= cost
            && !std::mem::replace(&mut hotness.is_tried, true)
            && self.compile(program, code, memory).is_some()
    }

    /// Compiles a variant. That fails for a huge function, or where the system forbids executable
    /// memory, and the interpreter then carries on.
    #[cold]
    fn compile(&mut self, program: &Program, code: &FunctionCode, memory: &Memory) -> Option<()> {
        let observed = self.subscription.scope.addresses(memory);
        let context = &raw mut *self.context as i64;
        if self.backend.is_none() {
            let mut backend = Backend::new()?;
            self.context.stubs = Stubs::new(
                &mut backend,
                context,
                memory.span(),
                self.sizes,
                observed.is_some(),
            )?;
            self.context.minus_base = memory.span().start.word().wrapping_neg();
            self.backend = Some(backend);
        }
        let hotness = &self.hotness[code.variant];
        let environment = CompileEnvironment {
            context,
            call_targets: self.call_targets.as_ptr() as i64,
            sizes: self.sizes,
            observed,
            subscription: self.subscription,
            functions: program.layout.functions,
            misses_often: hotness.bytes / LINE as u64 * INSTRUCTIONS_PER_MISS
                > hotness.instructions,
        };
        let profile = Profile {
            program,
            branches: &|variant| &self.hotness[variant].branches,
            cost_of_compiling: self.cost_of_compiling,
        };
        // A probe hears of a library's accesses and locks from the scheduler, which needs the frames for that.
        let may_inline = observed.is_none() && !self.subscription.synchronisation;
        let inlined = InlinedCode::new(code, &profile, may_inline);
        let (address, plans) = translate::compile(self.backend.as_mut()?, &inlined, &environment)?;
        self.plans.push(plans);
        self.call_targets[code.variant] = CallTarget::new(address, code);
        Some(())
    }

    /// Runs the warp's running lane, which stands in `variant`. The variant must be
    /// [ready](Self::is_ready).
    #[inline]
    pub(super) fn run(
        &mut self,
        variant: usize,
        state: EngineState,
    ) -> Result<EngineExit, BadAccess> {
        let memory = state.memory;
        let context = &mut *self.context;
        // The address of a local variable stands for the host's stack pointer.
        context.stack_limit = (&raw const variant as usize).saturating_sub(NATIVE_STACK);
        context.epoch = memory.traffic().epoch.into();
        context.region = (memory.own_start()).wrapping_add(context.minus_base as usize);
        context.shared = (memory.shared_start()).wrapping_add(context.minus_base as usize);
        context.table = memory.table_start();
        context.warp = state.warp;
        context.frames = state.frames.as_mut_ptr();
        context.memory = &raw mut *memory;
        context.accesses = state.accesses;
        let status = self.resume(variant);
        memory.note_local_stores(std::mem::take(&mut self.context.local_stores));
        let missed = std::mem::take(&mut self.context.missed);
        for (total, bytes) in memory.traffic().bytes.iter_mut().zip(missed) {
            *total += bytes;
        }
        if self.subscription.scope != AccessScope::Nothing {
            self.context.drain_access_log();
        }
        match status {
            context::FAULTED => Err(BadAccess(self.context.access_in_arguments())),
            context::STOP_HANDLED => Ok(EngineExit::StopHandled),
            _ => Ok(EngineExit::AtStop),
        }
    }

    /// Calls the compiled code of the running lane's top frame, and returns its status.
    ///
    /// A stop unwinds the host's stack, so a function that was resumed after one returns here and
    /// not to its compiled caller. The loop then pops the frame and resumes the caller.
    #[inline]
    #[expect(unsafe_code)]
    fn resume(&mut self, mut variant: usize) -> i64 {
        type Function = unsafe extern "C" fn(*mut Lane, *mut u64) -> i64;
        let (warp, frames) = (self.context.warp, self.context.frames);
        while let Some(code) = self.call_targets[variant].code {
            // SAFETY: `code` was compiled with this signature, for this context, and lives as long
            // as the backend. The context points to what `run` was lent. The code keeps within
            // frames whose extent was checked when they were entered, and within the offsets of
            // the region that the line table passes.
            unsafe {
                let lane = (*warp).lane();
                let frame = frames.add(lane.frame);
                let status = std::mem::transmute::<NonNull<u8>, Function>(code)(lane, frame);
                if status <= context::FAULTED {
                    return status;
                }
                let link = *(status as *const u64).add(LINK as usize);
                if link >= PLAIN_LINKS {
                    return context::STOPPED;
                }
                let lane = (*warp).lane();
                lane.frame -= link as usize;
                variant = Position::from_word(*frames.add(lane.frame + POSITION as usize)).variant;
            }
        }
        context::STOP_HANDLED
    }
}

// SAFETY: the JIT's pointers lead to what the JIT owns, or are set anew before each use.
#[expect(unsafe_code)]
unsafe impl Send for Jit {}
