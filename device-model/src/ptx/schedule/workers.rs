//! Runs the [batches](super::batches) of a large launch on several threads, in waves.
//!
//! A [wave](crate::memory::wave) that proves independent has left the memory as one thread would
//! have, and its counts are added in the order of its teams. Any other is undone. So all that is
//! decided here changes only how long the simulation takes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;

use micsim_ptx::FunctionId;
use micsim_sim_core::{Engine, Work};
use rangemap::RangeSet;

use super::Scheduler;
use super::division::Division;
use super::threads::Threads;
use super::worker::{Assignment, BatchCounts, Deputies, Worker};
use crate::memory::Memory;
use crate::memory::lines::LINE;
use crate::memory::stint::Conflict;
use crate::memory::wave::{Expectation, MAX_THREADS, Wave, WaveFailure};
use crate::ptx::probe::{Probe, Subscription};
use crate::ptx::warp::LANES;

/// About how long some work takes to simulate, in scalar instructions. The constants here have this unit.
fn effort_of(work: &Work) -> u64 {
    const LANES_FOR_ONE: u64 = 8;
    work.issues + (work.instructions - work.issues.min(work.instructions)) / LANES_FOR_ONE
}

/// Each worker compiles the code anew. That is repaid only after an image's large launches have taken so
/// much effort.
const WARM_UP: u64 = if cfg!(test) { 1 } else { 128 << 20 };

/// A wave grows until each thread has about so much effort, or so many bytes to write.
const EFFORT_OF_THREAD: u64 = 256 << 20;
const WRITES_OF_THREAD: u64 = 4 << 20;

/// The effort of copying a byte so that its write can be undone, and that of a launch's waves, which also
/// move its data between the processors' caches. A launch stays on one thread unless the others gain more.
const EFFORT_OF_WRITE: u64 = if cfg!(test) { 0 } else { 6 };
const EFFORT_OF_WAVE: u64 = if cfg!(test) { 1 } else { 32 << 20 };

/// The least effort of a stint, which must repay its guesses and its clear line table.
const LEAST_OF_STINT: u64 = if cfg!(test) { 1 } else { 4 << 20 };
/// The same for a stint that waits for its turn, and is therefore a single batch.
const LEAST_OF_WAITING_STINT: u64 = if cfg!(test) { 1 } else { 1 << 18 };

/// The most bytes that are ordered, and that all stints buffer.
const MAX_ORDERED: usize = 256;
const MAX_BUFFERED: usize = 256 * LINE;

/// After so many waves of a launch have been undone, its other batches run on one thread.
const MAX_UNDONE: u32 = 5;
/// Each launch in a row that ends on one thread makes the wait for the kernel's next try so many times as long.
const BACKOFF: u64 = 16;

/// What earlier waves have shown of a kernel.
#[derive(Default)]
struct KernelHistory {
    /// See [`Expectation`], for this and the next field.
    ordered: Range<usize>,
    buffered: RangeSet<usize>,
    /// How many batches of a wave each thread is given, less one.
    further_batches: usize,
    /// How many launches in a row have ended on one thread.
    failures: u32,
    /// How many launches are still to run on one thread from their start.
    skips: u64,
}

impl KernelHistory {
    /// Has later waves avoid `conflict`. Returns false if it is too large for that.
    fn allow_for(&mut self, conflict: Conflict) -> bool {
        let bytes_of = |set: &RangeSet<usize>| set.iter().map(Range::len).sum::<usize>();
        let lines = match conflict {
            Conflict::InPlace(lines) => lines,
            Conflict::Stale(bytes) => {
                let (new, known) = (
                    bytes.start / 8 * 8..bytes.end.next_multiple_of(8),
                    &self.ordered,
                );
                let both = known.start.min(new.start)..known.end.max(new.end);
                self.ordered = if both.len() <= MAX_ORDERED { both } else { new };
                let Range { start, end } = self.ordered;
                RangeSet::from_iter(std::iter::once(
                    start / LINE * LINE..end.next_multiple_of(LINE),
                ))
            }
        };
        self.buffered.extend(lines);
        let fits = bytes_of(&self.buffered) <= MAX_BUFFERED;
        if !fits {
            (self.ordered, self.buffered) = Default::default();
        }
        fits
    }
}

/// The threads of one image, and what they keep.
#[derive(Default)]
pub(in crate::ptx) struct Workers {
    /// For all workers but the first, which is the launch's own thread.
    pool: Option<Threads>,
    workers: Vec<Worker>,
    replicas: Vec<Memory>,
    kernels: BTreeMap<FunctionId, KernelHistory>,
    /// The effort of all large launches, going by their first teams.
    effort: u64,
    /// How many batches have run in waves that were kept.
    pub(in crate::ptx) shared_batches: usize,
}

/// The waves of one launch.
pub(super) struct Waves<'a> {
    workers: &'a mut Workers,
    division: Division,
    /// Going by the first team.
    effort_of_batch: u64,
    /// 1 once the rest of the launch is to run on its own thread.
    threads: usize,
    /// The batches before this one are to run on the launch's own thread.
    next_shared: usize,
    /// Whether the device's memory may have changed since the replicas were refreshed.
    is_stale: bool,
    /// Where teams are likely to write, going by the first team and by undone waves.
    written: RangeSet<usize>,
    undone: u32,
    most_rounds: u64,
}

impl Workers {
    /// Called after the launch's first team.
    pub(super) fn for_launch(
        &mut self,
        scheduler: &mut Scheduler,
        division: Division,
    ) -> Waves<'_> {
        let first_team = scheduler.work_so_far();
        let launch = &scheduler.launch;
        let of_team = effort_of(&first_team);
        let [of_batch, of_launch] = [
            division.teams_of(0).len() as u64,
            launch.geometry.teams.into(),
        ]
        .map(|teams| of_team.saturating_mul(teams));
        self.effort = self.effort.saturating_add(of_launch);
        let history = self.kernels.entry(scheduler.kernel.function).or_default();
        let is_skipped = history.skips > 0;
        history.skips = history.skips.saturating_sub(1);
        let threads = launch.settings.jobs.min(MAX_THREADS);
        let repays = self.effort >= WARM_UP
            && of_launch >= EFFORT_OF_WAVE
            && of_team.saturating_mul(threads as u64 - 1)
                >= EFFORT_OF_WRITE * first_team.bytes_written
            && (history.ordered.is_empty() || of_batch >= LEAST_OF_WAITING_STINT);
        let is_worthwhile = (repays || launch.settings.engine == Engine::EagerJit)
            && !is_skipped
            && launch.subscription == Subscription::default();
        let is_shared = is_worthwhile
            && threads > 1
            && launch.memory.can_be_replicated()
            && self.prepare(scheduler, threads).is_some();
        Waves {
            written: match is_shared {
                true => launch.memory.likely_writes(),
                false => RangeSet::new(),
            },
            workers: self,
            effort_of_batch: of_batch.max(1),
            division,
            threads: if is_shared { threads } else { 1 },
            next_shared: 0,
            is_stale: true,
            undone: 0,
            most_rounds: scheduler
                .rounds
                .saturating_mul(division.teams_of(0).len() as u64),
        }
    }

    /// Starts the threads and makes their replicas, unless the system refuses.
    fn prepare(&mut self, scheduler: &Scheduler, threads: usize) -> Option<()> {
        let (launch, lanes) = (&scheduler.launch, scheduler.warps.len() * LANES);
        if self.pool.is_none() {
            self.pool = Some(Threads::start(threads - 1)?);
        }
        while self.workers.len() < threads {
            self.workers
                .push(Worker::new(launch.program, launch.settings).ok()?);
        }
        self.replicas
            .retain(|replica| replica.suits(launch.memory, lanes));
        while self.replicas.len() < threads {
            self.replicas.push(launch.memory.replica(lanes).ok()?);
        }
        Some(())
    }
}

impl Waves<'_> {
    fn history(&mut self, scheduler: &Scheduler) -> &mut KernelHistory {
        self.workers
            .kernels
            .entry(scheduler.kernel.function)
            .or_default()
    }

    /// Runs a wave from the batch `first` on, and returns how many batches that has finished. With
    /// none, the scheduler is to run that batch itself.
    pub(super) fn run(&mut self, scheduler: &mut Scheduler, first: usize) -> usize {
        while self.threads > 1 && first >= self.next_shared {
            let (batches, deputies) = self.plan_wave(scheduler, first);
            if batches < 2 {
                break;
            }
            match self.run_wave(scheduler, first..first + batches, deputies) {
                Ok(counts) => {
                    self.keep(scheduler, first, counts);
                    return batches;
                }
                Err(end) => self.learn_from(scheduler, end, first + batches),
            }
        }
        self.is_stale = true;
        0
    }

    /// How many batches the next wave has, and their deputies. The wave takes in a rest of the launch that is too
    /// short for a wave of its own. It ends before a team that the probe plans to follow, and has no deputy for.
    fn plan_wave(&mut self, scheduler: &mut Scheduler, first: usize) -> (usize, Deputies) {
        let left = self.division.batches() - first;
        let wanted = self.threads * (1 + self.history(scheduler).further_batches);
        let length = if left < wanted + self.threads {
            left
        } else {
            wanted
        };
        let (last_team, mut deputies) = (scheduler.last_team_issues, Deputies::new());
        let Some(probe) = scheduler.launch.services.probe() else {
            return (length, deputies);
        };
        let next_team = self.division.teams_of(first).start;
        for batch in first..first + length {
            let teams = self.division.teams_of(batch);
            let is_followed = |&team: &u32| {
                probe.would_follow_team(team, (team == next_team).then_some(last_team))
            };
            let mut followed = teams.clone().filter(is_followed).peekable();
            if followed.peek().is_some() {
                match probe.deputy(teams.start, batch == first) {
                    Some(deputy) if followed.all(|team| deputy.would_follow_team(team, None)) => {
                        deputies.insert(batch, deputy)
                    }
                    _ => return (batch - first, deputies),
                };
            }
        }
        (length, deputies)
    }

    /// Divides `batches` into stints, which get shorter so that the threads end together. Stints that wait
    /// for each other's ends must be short throughout.
    fn stints(&self, mut batches: Range<usize>, wait: bool) -> Vec<Range<usize>> {
        let least = LEAST_OF_STINT.div_ceil(self.effort_of_batch) as usize;
        let least = least.min(batches.len().div_ceil(self.threads));
        let next = || {
            let wanted = if wait {
                1
            } else {
                least.max(batches.len() / (2 * self.threads))
            };
            let stint = batches.start..batches.end.min(batches.start + wanted);
            batches.start = stint.end;
            (!stint.is_empty()).then_some(stint)
        };
        std::iter::from_fn(next).collect()
    }

    /// Returns the counts of the batches in their order, if the wave is kept.
    fn run_wave(
        &mut self,
        scheduler: &mut Scheduler,
        batches: Range<usize>,
        deputies: Deputies,
    ) -> Result<Vec<BatchCounts>, WaveFailure> {
        let expected = Expectation {
            ordered: self.history(scheduler).ordered.clone(),
            buffered: self.history(scheduler).buffered.clone(),
            written: self.written.clone(),
        };
        let stints = self.stints(batches, !expected.ordered.is_empty());
        let Workers {
            pool,
            workers,
            replicas,
            ..
        } = &mut *self.workers;
        let (launch, threads) = (&mut scheduler.launch, self.threads.min(stints.len()));
        if std::mem::take(&mut self.is_stale) {
            replicas
                .iter_mut()
                .for_each(|replica| replica.refresh(launch.memory));
        }
        let assignment = &Assignment {
            program: launch.program,
            settings: launch.settings,
            geometry: launch.geometry,
            kernel: scheduler.kernel,
            streams: scheduler.streams,
            division: self.division,
            stints: &stints,
            deputies: deputies.into(),
            next: AtomicUsize::new(0),
            most_rounds: self.most_rounds,
        };
        let last_team = scheduler.last_team_issues;
        let mut counts = Vec::new();
        let mut replicas = Vec::from_iter(&mut replicas[..threads]);
        let end = Wave::run(
            launch.memory,
            &mut replicas,
            stints.len(),
            expected,
            |wave, replicas| {
                let mut finished = Vec::from_iter((0..threads).map(|_| Vec::new()));
                let mut parts = workers.iter_mut().zip(replicas).zip(&mut finished);
                let (Some(pool), Some(((own, own_replica), own_finished))) = (pool, parts.next())
                else {
                    return false;
                };
                pool.scope(|scope| {
                    for ((worker, replica), finished) in parts {
                        scope.spawn(move |_| {
                            *finished = worker.run(assignment, wave, replica, None)
                        });
                    }
                    *own_finished =
                        own.run(assignment, wave, own_replica, Some(&mut *launch.services));
                });
                counts = Vec::from_iter(finished.into_iter().flatten());
                counts.sort_by_key(|counts| counts.batch);
                let probe = launch.services.probe();
                probe.is_none_or(|probe| {
                    !has_missed_team(probe, assignment.division, &counts, last_team)
                })
            },
        );
        end.map(|()| counts)
    }

    /// Counts the batches of a wave as if the scheduler had run them, and sizes the next wave.
    fn keep(&mut self, scheduler: &mut Scheduler, first: usize, mut counts: Vec<BatchCounts>) {
        let (mut effort, mut writes) = (0, 0);
        for batch in &mut counts {
            scheduler.count_batch(self.division.teams_of(batch.batch), batch);
            self.most_rounds = self.most_rounds.max(batch.rounds);
            effort = effort.max(effort_of(&batch.work));
            writes = writes.max(batch.work.bytes_written);
        }
        self.workers.shared_batches += counts.len();
        let affordable = (EFFORT_OF_THREAD / effort.max(1)).min(WRITES_OF_THREAD / writes.max(1));
        let is_last = first + counts.len() == self.division.batches();
        let history = self.history(scheduler);
        history.further_batches = (4 * history.further_batches + 3).min(affordable as usize);
        if is_last {
            history.failures = 0;
        }
    }

    /// Decides how to go on after a wave that ended before the batch `end` has been undone.
    fn learn_from(&mut self, scheduler: &Scheduler, failure: WaveFailure, end: usize) {
        self.is_stale = true;
        self.undone += 1;
        let mut gives_up = self.undone >= MAX_UNDONE;
        let history = self.history(scheduler);
        history.further_batches = 0;
        match failure {
            WaveFailure::Conflict(conflict) => {
                if let Conflict::InPlace(lines) = &conflict {
                    self.written
                        .extend(scheduler.launch.memory.blocks_of(lines));
                }
                gives_up |= !self.history(scheduler).allow_for(conflict);
            }
            WaveFailure::Abandoned => {
                self.next_shared = end;
                self.most_rounds = self.most_rounds.saturating_mul(4);
            }
        }
        if gives_up {
            let history = self.history(scheduler);
            history.failures += 1;
            history.skips = BACKOFF.saturating_pow(history.failures) - 1;
            self.threads = 1;
        }
    }
}

/// Whether `probe` would have followed a team of a wave that no deputy has, because of the team before it. The team
/// before the wave has had so many `issues`.
fn has_missed_team(
    probe: &dyn Probe,
    division: Division,
    wave: &[BatchCounts],
    mut issues: u64,
) -> bool {
    wave.iter().any(|counts| {
        let teams = division.teams_of(counts.batch);
        let of_teams = counts.issues.chunks(counts.issues.len() / teams.len());
        teams.zip(of_teams).any(|(team, of_warps)| {
            let before = std::mem::replace(&mut issues, of_warps.iter().sum());
            let has_deputy =
                (counts.deputy.as_ref()).is_some_and(|it| it.would_follow_team(team, None));
            !has_deputy && probe.would_follow_team(team, Some(before))
        })
    })
}

impl Scheduler<'_, '_> {
    /// Counts a batch that a worker has run, and tells the probe of its `teams`.
    fn count_batch(&mut self, teams: Range<u32>, counts: &mut BatchCounts) {
        self.count_elsewhere(&counts.work, counts.heap_calls);
        self.launch
            .memory
            .add_traffic([counts.work.bytes_read, counts.work.bytes_written]);
        for (team, issues) in teams.zip(counts.issues.chunks(self.warps.len())) {
            self.team = team;
            self.set_issues(issues);
            if let Some((probe, deputy)) = self
                .launch
                .services
                .probe()
                .zip(counts.deputy.as_deref_mut())
            {
                probe.hear_from(deputy, team);
            }
            self.finish_team();
        }
    }
}
