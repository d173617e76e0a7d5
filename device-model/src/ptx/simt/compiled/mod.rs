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
//! | [`translate`], [`counting`] | Compile the ways from block to block, and the lanes' counts |
//! | [`operands`], [`lane_sets`] | Find a register's value within a stretch, and the lanes that run it |
//! | [`formulas`], [`countdowns`], [`accesses`], [`shuffles`], [`reductions`] | Compile what is done once for all lanes |
//! | [`lane_loop`], [`vector_loop`], [`local_memory`] | Compile what is done for each lane |
//! | [`context`], [`callbacks`] | Let compiled code call the interpreter |

mod accesses;
mod callbacks;
mod context;
mod countdowns;
mod counting;
mod formulas;
mod lane_loop;
mod lane_sets;
mod local_memory;
mod operands;
mod plan;
mod reductions;
mod segments;
mod shuffles;
mod translate;
mod vector_loop;

use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;

use micsim_sim_core::Engine;

use super::calls::{Activation, Group, Limits, Progress};
use super::code::{Rank, SimtCode};
use super::counting::{Counts, LaneInstructions};
use super::observations::{FormList, Observations, describe, describe_also};
use super::registers::Register;
use super::warp_memory::WarpMemory;
use crate::memory::LocalExtent;
use crate::memory::lines::LINE;
use crate::ptx::access::BadAccess;
use crate::ptx::code::PackedCounts;
use crate::ptx::jit::backend::Backend;
use crate::ptx::warp::BarrierArrival;
use context::{Context, MAX_WAITING_PLACES, Status, conform};
use plan::Plan;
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

/// The most instructions in the visited blocks of a function. The counts of a run of compiled code
/// then fit one [`PackedCounts`].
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
    /// How often the function has been compiled. Each time doubles the wait for the next.
    versions: u32,
}

struct MachineCode {
    address: NonNull<u8>,
    /// The [`WarpMemory::is_observed`] for which the code was compiled.
    is_observed: bool,
    blocks: Vec<CompiledBlock>,
    /// The forms of the live registers at the start of each block. A call that has paused may still need
    /// them when the function has been compiled again.
    forms: Arc<[FormList]>,
    segments: Vec<Segment>,
    /// The blocks at which lanes may wait, in the order of [`Context::waiting`].
    waiting_places: Vec<Rank>,
    waiting: Box<[u32; MAX_WAITING_PLACES]>,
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
        let is_observed = memory.is_observed;
        if (function.latest.as_ref()).is_some_and(|latest| latest.is_observed != is_observed) {
            function.latest = None;
            observations.has_news = true;
        }
        let cost = || (observations.visited_steps + OVERHEAD) * self.cost_of_compiling + 1;
        if observations.has_news && observations.interpreted >> function.versions >= cost() {
            (observations.has_news, observations.interpreted) = (false, 0);
            function.versions = (function.versions + 1).min(u64::BITS - 1);
            function.latest = self.compile(Plan::new(code, observations, memory), is_observed);
        }
    }

    /// That fails for a huge function, or where the system forbids executable memory.
    #[cold]
    fn compile(&mut self, plan: Plan, is_observed: bool) -> Option<MachineCode> {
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
            is_observed,
            forms: forms.collect(),
            blocks,
            segments,
            waiting_places,
            waiting: Box::new([0; MAX_WAITING_PLACES]),
        })
    }
}

impl Activation {
    /// Readies the registers of `group` for compiled code that starts its blocks with `forms`, if that can
    /// be done.
    #[inline(always)]
    fn conform(&mut self, forms: &Arc<[FormList]>, group: Group) -> bool {
        if self.undescribed == Some(group) && Arc::ptr_eq(&self.compiled_forms, forms) {
            self.undescribed = None;
            return true;
        }
        self.describe_and_conform(forms, group)
    }

    #[inline(never)]
    fn describe_and_conform(&mut self, forms: &[FormList], group: Group) -> bool {
        self.describe_registers();
        let (forms, lanes) = (&forms[group.rank as usize], group.lanes);
        let sets = [lanes, self.lanes & !lanes];
        if !conform(&mut self.registers, &self.code.types, forms, sets) {
            return false;
        }
        // Compiled code may change any formula, so lanes that stay behind must have words.
        let block_of = |group: &Group| &self.code.blocks[group.rank as usize];
        let ready = (self.ready.0.iter()).map(|it| (it.lanes, &block_of(it).live_at_start));
        let stopped = (self.stopped.0.iter()).map(|it| (it.lanes, &block_of(it).live_at_end));
        for (lanes, live) in ready.chain(stopped) {
            live.ones()
                .for_each(|slot| self.registers[slot].expand(lanes));
        }
        true
    }
}

impl CompiledFunction {
    /// Runs compiled code from the start of the block of `group`, which becomes the lanes that ran
    /// last. Lanes that were left waiting on the way become ready.
    #[expect(unsafe_code)]
    #[inline(always)]
    pub(super) fn run(
        &mut self,
        call: &mut Activation,
        observations: &mut Observations,
        warp_memory: &mut WarpMemory,
        (counts, instructions, arrival): (&mut Counts, &mut LaneInstructions, &mut BarrierArrival),
        (group, limits): (&mut Group, Limits),
    ) -> Result<Progress, Box<BadAccess>> {
        let lanes = group.lanes;
        let may_enter =
            |compiled: &&mut MachineCode| match compiled.blocks[group.rank as usize].entry {
                Entry::Closed => false,
                Entry::WholeWarp => lanes & limits.synchronising == u32::MAX,
                Entry::Only(usual) => lanes == usual,
                Entry::Open => true,
            };
        let Some(compiled) = self.latest.as_mut().filter(may_enter) else {
            return Ok(Progress::None);
        };
        if !call.conform(&compiled.forms, *group) {
            return Ok(Progress::Declined);
        }
        let memory = &mut *warp_memory.memory;
        let registers = &raw mut *call.registers;
        let mut context = Context {
            instructions,
            counts: PackedCounts::default(),
            issues: counts.issues,
            synchronised: 0,
            ran: counts.lanes,
            rank: group.rank,
            lanes,
            bystanders: call.lanes & !lanes,
            max_rank: limits.rank,
            synchronising: limits.synchronising,
            max_issues: limits.issues,
            waiting: &raw mut *compiled.waiting,
            base: memory.span().start.word(),
            region: memory.own_start(),
            shared: memory.shared_start(),
            table: memory.table_start(),
            covered: (memory.covered() - 16 * LINE) as u64,
            epoch: memory.traffic().epoch.into(),
            missed: [0; 2],
            next_rank: 0,
            arrival,
            callback: MaybeUninit::uninit(),
            arguments: [0; 3],
            private: &raw mut *warp_memory.private,
            lane_states: warp_memory.lanes.as_ptr(),
            local_stores: LocalExtent::default(),
            registers,
            code: &call.code,
            segments: &compiled.segments,
            call_lanes: call.lanes,
            observations,
            memory: warp_memory,
            fault: None,
        };
        type Function = unsafe extern "C" fn(*mut Context, *mut Register) -> Status;
        // SAFETY: the code was compiled with this signature, for this function's registers, and lives
        // as long as the compiler. It reaches memory only at offsets that the line table passes.
        let status = unsafe {
            std::mem::transmute::<NonNull<u8>, Function>(compiled.address)(
                &raw mut context,
                registers.cast(),
            )
        };

        let memory = &mut *context.memory.memory;
        memory.note_local_stores(context.local_stores);
        for (total, bytes) in memory.traffic().bytes.iter_mut().zip(context.missed) {
            *total += bytes;
        }
        counts.lanes = context.ran;
        counts.add_to_work(context.counts, 1);
        counts.issues = context.issues;
        counts.synchronised += context.synchronised;
        if let Some(fault) = context.fault {
            return Err(fault);
        }
        *group = Group {
            rank: context.rank,
            lanes: context.lanes,
        };
        let progress = match status {
            Status::Paused => Progress::ToPause,
            Status::Arrived => Progress::ToBarrier,
            _ => return Ok(compiled.describe(call, *group, status)),
        };
        let next = Group {
            rank: context.next_rank,
            lanes: group.lanes,
        };
        (call.last_stop, call.undescribed) = (group.rank, Some(next));
        call.ready.add(next);
        if !Arc::ptr_eq(&call.compiled_forms, &compiled.forms) {
            call.compiled_forms = compiled.forms.clone();
        }
        Ok(progress)
    }
}

impl MachineCode {
    /// Writes down the forms of a `group` that the code has left with `status`, and readies the lanes that wait.
    #[inline(never)]
    fn describe(&self, call: &mut Activation, group: Group, status: Status) -> Progress {
        let rank = group.rank as usize;
        let (forms, progress) = match status {
            Status::AtStart => (&self.forms[rank][..], Progress::ToStart),
            Status::AtEnd => (&self.blocks[rank].at_end[..], Progress::ToEnd),
            _ => (&[][..], Progress::ToEnd),
        };
        for &(slot, form) in forms {
            describe(&mut call.registers[slot as usize], form, group.lanes);
        }
        for (&rank, &lanes) in self.waiting_places.iter().zip(&*self.waiting) {
            if lanes != 0 {
                for &(slot, form) in self.forms[rank as usize].iter() {
                    describe_also(&mut call.registers[slot as usize], form, lanes);
                }
                call.ready.add(Group { rank, lanes });
            }
        }
        progress
    }
}
