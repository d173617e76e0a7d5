//! One thread's part in a [wave](crate::memory::wave): it runs batches on its replica of the memory.
//!
//! A worker cannot print, read the clock or call the host, since those depend on the order of teams.
//! It then abandons the wave, as it does after any fault, and the launch's own thread runs the
//! batches again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use micsim_sim_core::{DeviceFault, Duration, Geometry, Work};

use super::division::Division;
use super::{Kernel, Launch, LaunchBuffers, Scheduler};
use crate::memory::Memory;
use crate::memory::wave::Wave;
use crate::ptx::jit::Jit;
use crate::ptx::path::PathPiece;
use crate::ptx::probe::{Deputy, Probe, Subscription, TeamCounts};
use crate::ptx::program::Program;
use crate::ptx::simt::Streams;
use crate::ptx::{Services, Settings};

/// A team that has read what a later one wrote may never end. So a batch is given up once it has had
/// this many times the rounds of the longest so far.
const PATIENCE: u64 = 64;

/// What a worker keeps from launch to launch, besides its replica.
pub(super) struct Worker {
    buffers: LaunchBuffers,
    jit: Option<Jit>,
}

/// The probes that follow teams of some batches, by the batches' numbers.
pub(super) type Deputies = BTreeMap<usize, Box<dyn Deputy>>;

/// What all workers of a wave share.
pub(super) struct Assignment<'a> {
    pub(super) program: &'a Program,
    pub(super) settings: &'a Settings,
    pub(super) geometry: Geometry,
    pub(super) kernel: &'a Kernel,
    /// See [`Scheduler::streams`].
    pub(super) streams: Streams,
    pub(super) division: Division,
    /// The batches of each stint of the wave.
    pub(super) stints: &'a [Range<usize>],
    pub(super) deputies: Mutex<Deputies>,
    /// The number of the next stint that no worker has taken.
    pub(super) next: AtomicUsize,
    /// The most rounds that a batch of the launch has had so far.
    pub(super) most_rounds: u64,
}

/// What a batch has counted.
#[derive(Default)]
pub(super) struct BatchCounts {
    /// The batch's number in its launch.
    pub(super) batch: usize,
    /// The instructions, the flops and the memory traffic.
    pub(super) work: Work,
    /// The issues of each warp of each team.
    pub(super) issues: Vec<u64>,
    pub(super) heap_calls: u64,
    pub(super) rounds: u64,
    pub(super) deputy: Option<Box<dyn Deputy>>,
}

impl Probe for BatchCounts {
    fn subscription(&self) -> Subscription {
        Subscription::default()
    }

    fn team_counted(&mut self, team: u32, counts: &TeamCounts) {
        self.issues.extend(counts.warp_issues);
        if let Some(deputy) = &mut self.deputy {
            deputy.team_counted(team, counts);
        }
    }

    fn follows_team(&mut self, team: u32, warps: usize) -> bool {
        (self.deputy.as_mut()).is_some_and(|deputy| deputy.follows_team(team, warps))
    }

    fn follows_turn(&mut self, warp: usize, issues: u64) -> bool {
        (self.deputy.as_mut()).is_some_and(|deputy| deputy.follows_turn(warp, issues))
    }

    fn path(&mut self, piece: PathPiece) {
        if let Some(deputy) = &mut self.deputy {
            deputy.path(piece);
        }
    }

    fn heap_called(&mut self) {
        self.heap_calls += 1;
    }
}

struct WorkerServices<'a> {
    wave: &'a Wave,
    counts: BatchCounts,
    max_rounds: u64,
    /// The launch's own services, on the launch's own thread.
    launch: Option<&'a mut dyn Services>,
}

impl Services for WorkerServices<'_> {
    fn print(&mut self, _: &[u8]) {
        self.wave.abandon();
    }

    fn clock(&mut self, _: &Work) -> Duration {
        self.wave.abandon();
        Duration::ZERO
    }

    fn call_host(&mut self, _: u64, _: &[u8], _: &mut Memory) -> Result<u64, DeviceFault> {
        Err(DeviceFault::Interrupted)
    }

    fn interrupted(&mut self) -> bool {
        self.counts.rounds += 1;
        let is_interrupted = self
            .launch
            .as_mut()
            .is_some_and(|launch| launch.interrupted());
        is_interrupted || self.wave.is_abandoned() || self.counts.rounds > self.max_rounds
    }

    fn probe(&mut self) -> Option<&mut dyn Probe> {
        Some(&mut self.counts)
    }
}

impl Worker {
    pub(super) fn new(program: &Program, settings: &Settings) -> Result<Self, DeviceFault> {
        Ok(Self {
            buffers: LaunchBuffers::new(program, settings.engine)?,
            jit: Jit::new(program, settings.engine, Subscription::default()),
        })
    }

    /// Runs stints of a wave for as long as any are left. `launch` is for the launch's own thread.
    pub(super) fn run<'a>(
        &mut self,
        assignment: &Assignment,
        wave: &'a Wave,
        replica: &mut Memory,
        launch: Option<&'a mut dyn Services>,
    ) -> Vec<BatchCounts> {
        // Threads that wait for this one's batch must not wait for ever if it panics.
        let mut guard = AbandonOnDrop(Some(wave));
        let mut services = WorkerServices {
            wave,
            counts: BatchCounts::default(),
            max_rounds: assignment.most_rounds.saturating_mul(PATIENCE),
            launch,
        };
        let mut finished = Vec::new();
        loop {
            let stint = assignment.next.fetch_add(1, Ordering::Relaxed);
            let Some(batches) = assignment.stints.get(stint) else {
                guard.0 = None;
                return finished;
            };
            replica.begin_stint(stint);
            for batch in batches.clone() {
                let work = self.run_batch(assignment, batch, replica, &mut services);
                let Some(work) = work.filter(|_| replica.is_unchanged() && !wave.is_abandoned())
                else {
                    return finished;
                };
                replica.continue_stint();
                let counts = std::mem::take(&mut services.counts);
                finished.push(BatchCounts {
                    batch,
                    work,
                    ..counts
                });
            }
            replica.finish_stint();
        }
    }

    fn run_batch(
        &mut self,
        assignment: &Assignment,
        batch: usize,
        replica: &mut Memory,
        services: &mut WorkerServices,
    ) -> Option<Work> {
        services.counts.deputy = (assignment
            .deputies
            .lock()
            .unwrap_or_else(PoisonError::into_inner))
        .remove(&batch);
        let launch = Launch {
            program: assignment.program,
            jit: self.jit.as_mut(),
            settings: assignment.settings,
            subscription: Subscription::default(),
            memory: replica,
            services,
            geometry: assignment.geometry,
        };
        let mut scheduler = Scheduler::new(launch, &mut self.buffers, assignment.kernel).ok()?;
        scheduler.streams = assignment.streams;
        let teams = assignment.division.teams_of(batch);
        scheduler.run_batch(teams).ok()?;
        Some(scheduler.work_so_far())
    }
}

struct AbandonOnDrop<'a>(Option<&'a Wave>);

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        self.0.inspect(|wave| wave.abandon());
    }
}
