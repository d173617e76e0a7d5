//! The SIMT engine: runs the lanes of a warp together, one operation at a time, as a GPU does.
//!
//! The [interpreter](super::interpreter) and the [JIT](super::jit) run one lane at a time, which
//! repeats for each lane what is the same in all. So where many lanes stand in the same function,
//! the scheduler *gathers* their registers from their frames and hands the warp to this engine. The
//! warp stays here from turn to turn, through branches, calls, shuffles and barriers. It *leaves*
//! for anything rarer, or once too few of its lanes run together: each lane then runs to its next
//! stop, and its registers are *scattered* to its frames.
//!
//! Lanes that run together access memory in another order than lanes that run in turn. So this
//! engine serves whichever [`Engine`] is chosen, which only decides whether its code is compiled,
//! and when a warp comes and leaves depends only on what its own lanes and the launch's first team
//! have done, and on whether its team is sampled.
//!
//! | Module | Its part |
//! |---|---|
//! | [`code`], [`step`], [`lower`], [`queries`], [`live_slots`], [`idioms`], [`reductions`], [`first_lane`], [`order`] | The form in which a function runs here |
//! | [`registers`] | Keep a register as a formula, or as a word for each lane |
//! | [`arithmetic`], [`shuffles`], [`accesses`] | Interpret one step for many lanes |
//! | [`warp_memory`], [`private`] | Check and report accesses, and hold back some stores |
//! | [`group`], [`counting`] | Run lanes that stand at the same block, until they part or stop |
//! | [`functions`], [`observations`], [`compiled`] | Compile a hot function for what the interpreter has seen |
//! | [`calls`], [`control`] | Choose the lanes that run next, and handle their stops |
//! | [`pace`], [`own_streams`], [`transfer`] | Decide when to gather and scatter, and do so |

mod accesses;
mod arithmetic;
mod calls;
mod code;
#[cfg_attr(not(feature = "jit"), path = "not_compiled.rs")]
mod compiled;
mod control;
mod counting;
mod first_lane;
mod functions;
mod group;
mod idioms;
mod live_slots;
mod lower;
mod observations;
mod order;
mod own_streams;
mod pace;
mod private;
mod queries;
mod reductions;
mod registers;
mod shuffles;
mod step;
mod transfer;
mod warp_memory;

use micsim_sim_core::{Engine, Work};

use super::access::AccessBuffer;
use super::code::LaneField;
use super::program::Program;
use super::sites::Site;
use super::warp::{BarrierArrival, LANES, Warp};
use crate::memory::{Memory, WARPS};
use calls::{Activation, Group, Progress};
use counting::LaneInstructions;
use functions::Functions;
use pace::Pace;
pub(super) use pace::Streams;
use private::{PlacedArray, PrivateWords};
use registers::Register;
pub(super) use transfer::{FirstCall, LaneFrames};

/// With fewer lanes than this, compiled code for one lane at a time is faster.
pub(super) const MIN_LANES: u32 = 8;

/// What the engine keeps for an image.
pub(super) struct Simt {
    functions: Functions,
    arrays: Vec<PlacedArray>,
    /// The path of each lane in the last run, if a probe follows the warp.
    pub(super) paths: [Vec<u64>; LANES],
    /// The instructions on those paths.
    pub(super) instructions: [u64; LANES],
    /// The arrival at a barrier with which the last run has [ended](SimtExit::Barrier).
    pub(super) arrival: BarrierArrival,
    /// The private words of each warp of a team.
    private: Box<[PrivateWords; WARPS]>,
}

/// What the scheduler lends to the engine for one run.
pub(super) struct SimtState<'a> {
    pub(super) program: &'a Program,
    /// The warp's number in its team.
    pub(super) index: usize,
    pub(super) warp: &'a mut Warp,
    pub(super) memory: &'a mut Memory,
    pub(super) accesses: &'a mut AccessBuffer,
    /// The launch's counts, to which the run adds.
    pub(super) work: &'a mut Work,
    /// Whether a probe follows the warp's paths.
    pub(super) is_followed: bool,
    /// Whether the lanes' counts of instructions must be up to date after any run.
    pub(super) wants_counts: bool,
    /// Whether a probe hears where lanes synchronise.
    pub(super) reports_syncs: bool,
    /// Whether the warp must leave at once.
    pub(super) must_leave: bool,
}

/// Where a team stands in its rounds, as the scheduler lends that to [compiled code](compiled). Each `u32` has a bit
/// for each warp.
#[cfg_attr(not(feature = "jit"), expect(dead_code))]
pub(super) struct Rounds {
    /// The warp whose turn it is.
    pub(super) turn: usize,
    pub(super) unfinished: u32,
    /// The lanes of those, as a barrier counts them.
    pub(super) lanes: u64,
    /// The warps that wait. They all do so at one barrier, which has this number and expects so many lanes.
    pub(super) blocked: u32,
    pub(super) barrier: u64,
    pub(super) expected: u64,
    /// How many rounds have ended, and how many may.
    pub(super) ended: u64,
    pub(super) most: u64,
    /// The bytes of the modelled cache.
    pub(super) cache: u64,
}

/// Why the engine returned to the scheduler, unless it was for a fault. It fits one of the host's registers.
#[derive(Clone, Copy)]
pub(super) enum SimtExit {
    /// The probe is due a batch of accesses. The turn goes on.
    BatchFull,
    /// These lanes have synchronised, and the probe must hear of that. The turn goes on.
    Synchronised(u32),
    TurnOver,
    /// The lanes have made their [arrival](Simt::arrival) at a barrier.
    Barrier,
    /// Lane 0 is to make a call for all lanes, on another engine.
    UniformCall,
    /// All lanes have returned from the call in which they came here, and are no longer active.
    Ended,
    /// Each lane stands at a stop that has not been handled, and must be scattered.
    Left {
        ends_turn: bool,
    },
}

/// What the engine keeps for one warp of the running team.
pub(super) struct SimtWarp {
    /// The calls that the lanes are in, from the one in which they were gathered. Empty while the
    /// warp is not here.
    #[expect(clippy::vec_box, reason = "a call moves between this stack and a pool")]
    calls: Vec<Box<Activation>>,
    /// The lanes that the others wait for when they synchronise.
    alive: u32,
    /// Whether a lane that returns from the first of `calls` is no longer waited for.
    ends_on_return: bool,
    /// Whether the lanes are those of a `simd` region.
    is_lockstep: bool,
    /// The special registers, by their [`LaneField`].
    special_registers: Box<[Register]>,
    /// Whether lane 0 is making a [uniform call](SimtExit::UniformCall).
    is_parked: bool,
    /// The result of the last barrier or uniform call, until the lanes have taken it.
    result: Option<u64>,
    /// The group with which compiled code has begun the warp's next run, and how far it has come.
    unfinished_run: Option<(Group, Progress)>,
    /// Whether the lanes have begun the kernel or a fork here, and so have no frames for that yet.
    lacks_frames: bool,
    /// What the lanes have run here, and has not been added to their own counts.
    instructions: LaneInstructions,
    pace: Pace,
}

impl Default for SimtWarp {
    fn default() -> Self {
        Self {
            calls: Vec::new(),
            alive: 0,
            ends_on_return: false,
            is_lockstep: false,
            special_registers: vec![Register::default(); LaneField::COUNT].into(),
            is_parked: false,
            result: None,
            unfinished_run: None,
            lacks_frames: false,
            instructions: LaneInstructions::default(),
            pace: Pace::default(),
        }
    }
}

impl SimtWarp {
    /// Whether the warp's next step is this engine's.
    #[inline]
    pub(super) fn is_running(&self) -> bool {
        !self.calls.is_empty() && !self.is_parked
    }

    /// If the lanes have [started](Simt::start) here, the depth of the frames that they still lack.
    pub(super) fn missing_frame(&self) -> Option<usize> {
        let first = self.calls.first().filter(|_| self.lacks_frames)?;
        Some(first.depth)
    }

    /// Takes a chance to gather the warp, unless it is here or its last stays were too short.
    #[inline]
    pub(super) fn takes_chance(&mut self) -> bool {
        self.pace.takes_chance() && self.calls.is_empty()
    }

    /// What the warp has found in its team.
    pub(super) fn streams(&self) -> Streams {
        self.pace.found
    }

    /// Notes that a uniform call from the frame at `depth` has returned `result`.
    #[inline]
    pub(super) fn uniform_call_returned(&mut self, depth: usize, result: u64) {
        if self.calls.last().is_some_and(|call| call.depth == depth) {
            (self.is_parked, self.result) = (false, Some(result));
        }
    }

    /// Gives the result of a barrier to the lanes of a warp that [is running](Self::is_running).
    #[inline]
    pub(super) fn barrier_released(&mut self, result: u64) {
        self.result = Some(result);
    }

    /// Brings the lanes' counts of instructions up to date, and returns what that has added to each.
    pub(super) fn hand_over_counts(&mut self, warp: &mut Warp) -> [u64; LANES] {
        let added = self.instructions.take();
        for (lane, instructions) in warp.lanes.iter_mut().zip(added) {
            lane.instructions += instructions;
        }
        added
    }

    /// Takes out the lanes' counts of instructions, and returns the highest.
    pub(super) fn take_busiest_count(&mut self) -> u64 {
        self.instructions.take_highest()
    }

    /// Where the innermost frame starts among a lane's frames, and its variant.
    pub(super) fn innermost_frame(&mut self) -> (usize, usize) {
        let call = self.top();
        (call.depth, call.code.variant)
    }

    /// The user's line at which the lanes stand, while the warp [is running](Self::is_running).
    pub(super) fn user_site(&self, program: &Program) -> Option<Site> {
        let call = self.calls.last().filter(|_| !self.is_parked)?;
        Some(call.user_site(program))
    }
}

impl Simt {
    pub(super) fn new(program: &Program, engine: Engine) -> Self {
        Self {
            arrays: PlacedArray::all_of(program),
            functions: Functions::new(engine),
            paths: Default::default(),
            instructions: [0; LANES],
            arrival: BarrierArrival::default(),
            private: Box::default(),
        }
    }

    /// Gives the active lanes of the warp number `index` lane 0's elements of the per-lane arrays.
    pub(super) fn copy_first_lane(
        &mut self,
        together: &SimtWarp,
        (index, warp): (usize, &Warp),
        memory: &mut Memory,
    ) {
        for array in &self.arrays {
            let word = array.first_lanes_word(index, warp.active, memory);
            match together.is_running() {
                true => self.private[index].hold(word, memory, &warp.lanes),
                false => word.write_back(memory, &warp.lanes),
            }
        }
    }

    /// Ends the call of a warp that has [ended](SimtExit::Ended), and returns lane 0's result if that
    /// lane was in the call.
    pub(super) fn finish(&mut self, warp: &mut SimtWarp) -> Option<u64> {
        let call = warp.top();
        let result = (call.lanes & 1 == 1).then(|| call.field(LaneField::Result).word(0));
        self.functions.recycle(warp.calls.drain(..));
        result
    }

    /// Prepares the `warp` number `index` for a new team, which the profiler may sample. The `expected` streams are
    /// those that the launch's first team has found.
    #[inline]
    pub(super) fn restart(
        &mut self,
        index: usize,
        warp: &mut SimtWarp,
        is_sampled: bool,
        expected: Streams,
    ) {
        if !warp.calls.is_empty() {
            self.functions.recycle(warp.calls.drain(..));
            warp.instructions = LaneInstructions::default();
        }
        warp.is_parked = false;
        self.private[index].forget();
        warp.pace = Pace::new(is_sampled, expected);
    }
}
