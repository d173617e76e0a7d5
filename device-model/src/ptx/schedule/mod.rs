//! The scheduler, which decides what runs when. An engine only runs a lane to its next stop.
//!
//! There are four levels, from the outside in:
//!
//! - The teams of a launch run one after another, or [as if they did](batches).
//! - A team runs in *rounds*, in which each warp that is ready has one [turn].
//! - A *turn* ends when the warp blocks at a barrier, spins on a lock or has used up its quantum.
//! - Within a turn, a *sweep* runs each lane that can run to its next stop, in ascending order. Where
//!   many lanes stand in the same function, they run [together] instead.
//!
//! None of this depends on the engine, so neither do results and counts. This file has the two
//! outer levels. The other files add methods to [`Scheduler`], each for one topic.

mod barriers;
mod batches;
mod builtins;
mod calls;
mod compiled_rounds;
mod counting;
mod division;
mod frames;
mod livelock;
mod replaying;
mod reporting;
mod runtime_sync;
mod threads;
mod together;
mod turn;
mod warp_ops;
mod worker;
mod workers;

use micsim_ptx::FunctionId;
use micsim_sim_core::{DeviceAddr, DeviceFault, Engine, Geometry, Work};

use super::abi::{TeamLayout, TeamStart};
use super::access::{AccessBuffer, BadAccess};
use super::code::{LOCAL_WINDOW, LaneField};
use super::jit::Jit;
use super::probe::Subscription;
use super::program::Program;
use super::replay::{Recorder, Replays};
use super::simt::{Simt, SimtWarp, Streams};
use super::sites::Site;
use super::warp::{BARRIERS, LANES, Lane, Warp, WarpState};
use super::{Services, Settings};
use crate::memory::Memory;
use barriers::Barrier;
use frames::Frames;
use livelock::{LivelockTimer, StateHistory};
pub(super) use workers::Workers;

/// The storage that is kept from launch to launch, so that a launch allocates nothing.
pub(super) struct LaunchBuffers {
    /// For the largest team so far.
    frames: Frames,
    warps: Vec<Warp>,
    simt: Simt,
    simt_warps: Vec<SimtWarp>,
    accesses: AccessBuffer,
    first_frame: Vec<u64>,
}

impl LaunchBuffers {
    pub(super) fn new(program: &Program, engine: Engine) -> Result<Self, DeviceFault> {
        Ok(Self {
            frames: Frames::new(LANES)?,
            warps: Vec::new(),
            simt: Simt::new(program, engine),
            simt_warps: Vec::new(),
            accesses: AccessBuffer::default(),
            first_frame: Vec::new(),
        })
    }
}

/// A fault, and the user's line at which it happened.
pub(super) struct KernelFault {
    pub(super) cause: DeviceFault,
    pub(super) site: Site,
}

impl KernelFault {
    fn of_access(bad: &BadAccess, memory: &Memory) -> Box<Self> {
        Box::new(Self {
            cause: bad.fault(memory),
            site: bad.0.site,
        })
    }
}

impl From<DeviceFault> for Box<KernelFault> {
    fn from(cause: DeviceFault) -> Self {
        let site = Site::UNKNOWN;
        Box::new(KernelFault { cause, site })
    }
}

/// The fault is boxed, so that the results on the scheduler's hot paths are one word wide.
type KernelResult<T = ()> = Result<T, Box<KernelFault>>;

/// What a launch borrows from its image and its device.
pub(super) struct Launch<'a> {
    pub(super) program: &'a Program,
    pub(super) jit: Option<&'a mut Jit>,
    pub(super) settings: &'a Settings,
    /// What the probe of `services` asks for.
    pub(super) subscription: Subscription,
    pub(super) memory: &'a mut Memory,
    pub(super) services: &'a mut dyn Services,
    pub(super) geometry: Geometry,
}

/// What all teams of a launch run.
struct Kernel {
    function: FunctionId,
    layout: TeamLayout,
    /// See [`TeamStart`], for this and the next field.
    argument_block: DeviceAddr,
    argument_words: Vec<u64>,
}

impl Launch<'_> {
    /// Runs all teams of the kernel `function`, and returns the work that they did.
    pub(super) fn run(
        mut self,
        buffers: &mut LaunchBuffers,
        (workers, replays): (&mut Workers, &mut Replays),
        function: FunctionId,
        argument_block: DeviceAddr,
    ) -> KernelResult<Work> {
        let layout = (self.program.abi).team_layout(self.geometry, self.program.has_tasks)?;
        self.memory.allocate_locals(layout.warps() * LANES)?;
        self.memory.map_live_blocks()?;
        self.memory.allocate_stacks(layout.warps());
        let kernel = Kernel {
            function,
            layout,
            argument_block,
            argument_words: self.argument_words(function, layout, argument_block)?,
        };
        Scheduler::new(self, buffers, &kernel)?.run_launch(workers, replays)
    }

    /// A word of `block` for each of the kernel's parameters, if the ABI passes them so.
    fn argument_words(
        &mut self,
        kernel: FunctionId,
        layout: TeamLayout,
        block: DeviceAddr,
    ) -> Result<Vec<u64>, DeviceFault> {
        if !self.program.abi.unpacks_argument_block() {
            return Ok(Vec::new());
        }
        let variant = self.program.variant(kernel, layout.mode)?;
        Ok(match self.program.code(variant).parameters {
            0 => Vec::new(),
            count => bytemuck::pod_collect_to_vec(self.memory.bytes(block, 8 * u64::from(count))?),
        })
    }
}

/// A launch that is running.
struct Scheduler<'a, 'w> {
    launch: Launch<'a>,
    kernel: &'w Kernel,
    /// The kernel's own.
    layout: TeamLayout,
    /// The words of each lane's first frame, from the address of its local variables on.
    first_frame: &'w mut Vec<u64>,
    /// The number of the running team, to which the frames, warps and barriers belong.
    team: u32,
    frames: &'w mut Frames,
    warps: &'w mut [Warp],
    simt: &'w mut Simt,
    /// What the SIMT engine keeps for each of `warps`.
    simt_warps: &'w mut [SimtWarp],
    /// What the warps of the launch's first team have found there.
    streams: Streams,
    barriers: [Barrier; BARRIERS],
    unfinished_warps: usize,
    /// The warps, as a bit for each, whose lanes from 1 on have run on the SIMT engine alone. Those lanes are as
    /// good as new, and serve the next fork or team too.
    untouched_warps: u32,
    accesses: &'w mut AccessBuffer,
    /// The blocks that will be freed after this round, each with the warp that has asked for that.
    pending_frees: Vec<(usize, u64)>,
    /// Present while the team is being checked for a [livelock].
    history: Option<StateHistory>,
    /// Whether the probe may want to follow turns of the running team.
    follows_team: bool,
    /// The running lane's path since its last stop. Present while the probe follows the turn.
    path: Option<Vec<u64>>,
    /// Present while the team is being recorded, for as long as that may give a script.
    recorder: Option<Box<Recorder>>,
    /// The work so far, but with only the finished teams' issues, and without memory traffic.
    work: Work,
    /// The issues of each finished team's busiest warp, summed.
    busiest_warp_issues: u64,
    /// The issues of the last team that has finished.
    last_team_issues: u64,
    /// The rounds that all teams have had.
    rounds: u64,
}

impl<'a, 'w> Scheduler<'a, 'w> {
    /// A scheduler that has counted nothing yet.
    fn new(
        launch: Launch<'a>,
        buffers: &'w mut LaunchBuffers,
        kernel: &'w Kernel,
    ) -> KernelResult<Self> {
        let warps = kernel.layout.warps();
        if buffers.warps.len() < warps {
            buffers.warps.resize(warps, Warp::default());
            buffers.simt_warps.resize_with(warps, SimtWarp::default);
        }
        if buffers.frames.lanes < warps * LANES {
            buffers.frames = Frames::new(warps * LANES)?;
        }
        buffers.accesses.pending.clear();
        buffers.accesses.observed = launch.subscription.scope.addresses(launch.memory);
        buffers.accesses.marks_silent_stores = launch.subscription.silent_stores;
        buffers.accesses.wants_single_accesses = launch.subscription.program_order;
        launch.memory.reset_traffic();
        Ok(Self {
            launch,
            kernel,
            layout: kernel.layout,
            first_frame: &mut buffers.first_frame,
            team: 0,
            frames: &mut buffers.frames,
            warps: &mut buffers.warps[..warps],
            simt: &mut buffers.simt,
            simt_warps: &mut buffers.simt_warps[..warps],
            accesses: &mut buffers.accesses,
            streams: Streams::Unknown,
            barriers: Default::default(),
            unfinished_warps: 0,
            untouched_warps: 0,
            pending_frees: Vec::new(),
            history: None,
            follows_team: false,
            path: None,
            recorder: None,
            work: Work::default(),
            busiest_warp_issues: 0,
            last_team_issues: 0,
            rounds: 0,
        })
    }

    /// Makes `team` the present one.
    fn begin_team(&mut self, team: u32) {
        self.team = team;
        self.ask_to_follow_team();
    }

    /// Puts every thread of the present team at the start of the kernel.
    fn start_team(&mut self) -> KernelResult {
        let (program, kernel) = (self.launch.program, self.kernel);
        let start = TeamStart {
            kernel: &program.image.functions()[kernel.function].name,
            layout: self.layout,
            team: self.team,
            argument_block: kernel.argument_block,
            argument_words: &kernel.argument_words,
            stacks: self.launch.memory.stack_span().start,
        };
        self.first_frame.clear();
        self.first_frame
            .push(LOCAL_WINDOW + self.layout.locals_offset);
        program.abi.kernel_arguments(&start, self.first_frame);
        let variant = program.variant(kernel.function, self.layout.mode)?;
        // The modes differ only if the entry function itself opens a `simd` region, which needs
        // all lanes (see `Program::mode_of`).
        if self.launch.program.code(variant).mode != self.layout.mode {
            let what = "an OpenMP kernel that reads `%laneid` itself";
            return Err(DeviceFault::Unsupported(what.into()).into());
        }
        self.make_room(0, variant)?;
        self.barriers = Default::default();
        self.unfinished_warps = self.warps.len();
        for warp in 0..self.warps.len() {
            let lanes = if self.layout.thread_is_warp() {
                1
            } else {
                self.lanes_in_warp(warp)
            };
            self.warps[warp].restart(lanes);
            self.simt.restart(
                warp,
                &mut self.simt_warps[warp],
                self.follows_team,
                self.streams,
            );
            self.warps[warp].lanes[0] = self.new_lane(warp, 0);
            if lanes > 1 {
                self.renew_other_lanes(warp);
            }
            if lanes == 1 || !self.start_together(warp, variant) {
                self.start_lanes(warp, variant)?;
            }
        }
        Ok(())
    }

    /// How many lanes a warp has. The last warp of a team may have fewer than the others.
    fn lanes_in_warp(&self, warp: usize) -> usize {
        LANES.min(self.layout.lanes() - warp * LANES)
    }

    fn is_untouched(&self, warp: usize) -> bool {
        self.untouched_warps >> warp & 1 == 1
    }

    /// Notes that a warp's lanes from 1 on get frames.
    fn touch_lanes(&mut self, warp: usize) {
        self.untouched_warps &= !(1 << warp);
    }

    /// Makes the lanes of a warp from 1 on [new](Self::new_lane) ones.
    fn renew_other_lanes(&mut self, warp: usize) {
        let others = 1..self.lanes_in_warp(warp);
        if self.is_untouched(warp) {
            for lane in &mut self.warps[warp].lanes[others] {
                lane.set(LaneField::Team, self.team.into());
            }
            return;
        }
        for lane in others {
            self.warps[warp].lanes[lane] = self.new_lane(warp, lane);
        }
        self.untouched_warps |= 1 << warp;
    }

    /// A lane that has no frames yet, with its special registers set.
    #[inline]
    fn new_lane(&self, warp: usize, lane: usize) -> Lane {
        let thread = warp * LANES + lane;
        let TeamLayout { width, height, .. } = self.layout;
        let mut state = Lane {
            frame: thread * self.frames.share,
            frames_end: (thread + 1) * self.frames.share,
            local: self.launch.memory.local(thread),
            ..Lane::default()
        };
        // A division for each lane would take longer than all the rest.
        let row = match width.is_power_of_two() {
            true => thread as u32 >> width.trailing_zeros(),
            false => thread as u32 / width,
        };
        for (field, value) in [
            (LaneField::Lane, lane as u32),
            (LaneField::ThreadX, thread as u32 - row * width),
            (LaneField::ThreadY, row),
            (LaneField::ThreadsX, width),
            (LaneField::ThreadsY, height),
            (LaneField::Team, self.team),
            (LaneField::Teams, self.launch.geometry.teams),
        ] {
            state.set(field, value.into());
        }
        state
    }

    /// Runs rounds until all warps have finished, or cannot.
    fn run_team(&mut self) -> KernelResult {
        let mut timer = LivelockTimer::new(self.work.instructions);
        self.history = None;
        while let Some(last_warp) = self.run_round(&mut timer)? {
            self.rounds += 1;
            if self.launch.services.interrupted() {
                return Err(self.team_fault(last_warp, DeviceFault::Interrupted));
            }
            if self.is_livelocked(&mut timer) {
                return Err(self.team_fault(last_warp, DeviceFault::Deadlock(livelock::SPINNING)));
            }
        }
        match self
            .warps
            .iter()
            .position(|warp| warp.state != WarpState::Done)
        {
            Some(warp) => Err(self.team_fault(warp, DeviceFault::Deadlock(barriers::STRANDED))),
            None => Ok(()),
        }
    }

    /// Gives each warp that is ready a turn. Returns the last such warp, if there was one.
    fn run_round(&mut self, timer: &mut LivelockTimer) -> KernelResult<Option<usize>> {
        let mut last_warp = None;
        for warp in self.run_compiled_rounds(timer)?..self.warps.len() {
            match self.warps[warp].state {
                WarpState::Ready => {
                    self.ask_to_follow_turn(warp);
                    self.turn(warp)
                        .map_err(|fault| self.with_site(warp, fault))?;
                    self.launch
                        .memory
                        .evict_if_full(self.launch.settings.cache.0);
                }
                WarpState::Lagging => self.warps[warp].state = WarpState::Ready,
                WarpState::Blocked(_) | WarpState::Done => continue,
            }
            last_warp = Some(warp);
        }
        self.finish_frees()?;
        Ok(last_warp)
    }

    /// A fault of the whole team, at the line of `warp`, or else of the first warp that has one.
    fn team_fault(&self, warp: usize, cause: DeviceFault) -> Box<KernelFault> {
        let mut fault = self.with_site(warp, cause.into());
        for other in 0..self.warps.len() {
            fault = self.with_site(other, fault);
        }
        fault
    }

    /// Gives `fault` the line at which `warp` stands, unless the fault has a line already.
    fn with_site(&self, warp: usize, mut fault: Box<KernelFault>) -> Box<KernelFault> {
        if fault.site == Site::UNKNOWN && self.warps[warp].state != WarpState::Done {
            fault.site = self.user_site(warp, self.warps[warp].representative_lane());
        }
        fault
    }
}
