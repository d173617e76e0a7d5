//! Chooses which lanes of a warp run next, and handles their stops.
//!
//! The group at the [lowest rank](super::order) of the innermost call runs, until it parts, stops
//! or reaches other lanes. Lanes that stop at a shuffle, a barrier or a return wait until no lane of
//! the call is ready. If all that are alive then wait at the same instruction, they perform it here.

use micsim_sim_core::{DeviceAddr, Work};

use super::calls::{Activation, Group, Limits, Progress};
use super::code::{Rank, must_part};
use super::counting::Counts;
use super::functions::Functions;
use super::group::{GroupEnd, GroupRun};
use super::own_streams::has_own_streams;
use super::pace::Streams;
use super::shuffles::votes;
use super::warp_memory::WarpMemory;
use super::{Rounds, Simt, SimtExit, SimtState, SimtWarp};
use crate::memory::Memory;
use crate::ptx::access::{AccessBuffer, BadAccess};
use crate::ptx::code::{Call, Callee, LaneField, Position, Stop, U64, WarpOp};
use crate::ptx::program::Program;
use crate::ptx::sites::Site;
use crate::ptx::warp::{BarrierArrival, LANES, Warp, lanes_in};

/// The deepest frame of a call, in words. That is far from where a lane's frames overflow.
const MAX_DEPTH: usize = 1 << 14;

/// While a probe hears of accesses, a loop stops after so many issues to see if a batch is full.
const ISSUES_BETWEEN_BATCHES: u64 = 256;
/// The accesses after which the probe gets a batch.
const BATCH: usize = 512;

/// Why a run ends.
#[derive(Clone, Copy)]
enum Ending {
    Exit(SimtExit),
    TurnOver,
    Leave,
}

/// What follows from a stop: `None` if the run goes on.
type Outcome = Result<Option<Ending>, Box<BadAccess>>;

/// One run of one warp.
struct Run<'a> {
    warp: &'a mut SimtWarp,
    functions: &'a mut Functions,
    program: &'a Program,
    memory: WarpMemory<'a>,
    counts: Counts,
    arrival: &'a mut BarrierArrival,
    /// The lanes that the scheduler takes to be active, which include those that have ended here.
    active: u32,
    reports_syncs: bool,
}

impl Simt {
    /// Runs a warp that [is running](SimtWarp::is_running), until the scheduler is needed.
    pub(in crate::ptx) fn run(
        &mut self,
        warp: &mut SimtWarp,
        state: SimtState,
    ) -> Result<SimtExit, Box<BadAccess>> {
        let is_translated = state.memory.host_shifts().is_some();
        let is_lane_by_lane = is_translated || state.accesses.wants_single_accesses;
        let is_observed = is_lane_by_lane || state.is_followed || state.accesses.observed.is_some();
        let mut run = Run {
            functions: &mut self.functions,
            program: state.program,
            memory: WarpMemory {
                memory: state.memory,
                lanes: &state.warp.lanes,
                private: &mut self.private[state.index],
                arrays: if warp.is_lockstep { &self.arrays } else { &[] },
                accesses: state.accesses,
                paths: state.is_followed.then_some(&mut self.paths),
                is_observed,
                is_lane_by_lane,
                caller: Site::UNKNOWN,
            },
            counts: Counts {
                issues: warp.pace.issues,
                ..Counts::default()
            },
            arrival: &mut self.arrival,
            active: state.warp.active,
            reports_syncs: state.reports_syncs,
            warp,
        };
        if is_observed {
            run.memory.release_private_words();
        }
        let exit = run.until_exit(state.must_leave);
        if let Ok(SimtExit::UniformCall | SimtExit::Ended) = exit {
            run.memory.private.keep_only_first_lane();
        }
        if !matches!(exit, Ok(SimtExit::TurnOver)) {
            run.memory.release_private_words();
        }
        run.counts.add_to(state.work);
        if state.wants_counts {
            self.instructions = warp.hand_over_counts(state.warp);
        }
        exit
    }

    /// Runs `rounds` of a team that nothing observes, for as far as compiled code can do that alone.
    pub(in crate::ptx) fn run_rounds(
        &mut self,
        (warps, states): (&mut [SimtWarp], &[Warp]),
        (memory, accesses): (&mut Memory, &mut AccessBuffer),
        rounds: &mut Rounds,
        work: &mut Work,
    ) -> Result<(), Box<BadAccess>> {
        let Some(call) = warps[rounds.turn].calls.last() else {
            return Ok(());
        };
        // The warps share one set of private words, which is empty whenever the turn passes on.
        let is_alike = |index: usize| {
            let has_caller = |other: &Activation| other.caller == call.caller;
            self.private[index].is_empty()
                && warps[index].calls.last().is_some_and(|it| has_caller(it))
        };
        if !lanes_in(rounds.unfinished).all(is_alike) {
            return Ok(());
        }
        let first = rounds.turn;
        let memory = WarpMemory {
            memory,
            lanes: &states[first].lanes,
            private: &mut self.private[first],
            arrays: &[],
            accesses,
            paths: None,
            is_observed: false,
            is_lane_by_lane: false,
            caller: call.caller,
        };
        let function = self.functions.of(call, &memory);
        let result = function.compiled.run_rounds(
            (&function.code, &mut function.observations),
            (warps, states),
            (memory, &mut self.arrival),
            rounds,
            work,
        );
        if !self.private[first].is_empty() {
            self.private.swap(first, rounds.turn);
        }
        result
    }
}

impl SimtWarp {
    /// The innermost call.
    pub(super) fn top(&mut self) -> &mut Activation {
        self.calls.last_mut().expect("the warp has been gathered")
    }

    /// The lanes that wait for the others at a shuffle, a vote or a barrier.
    fn synchronising_lanes(&self) -> u32 {
        let mut lanes = 0;
        for call in &self.calls {
            for group in &call.stopped.0 {
                if call.stop_at(group.rank).0 != Stop::Return {
                    lanes |= group.lanes;
                }
            }
        }
        lanes
    }
}

impl<'a> Run<'a> {
    fn until_exit(&mut self, must_leave: bool) -> Result<SimtExit, Box<BadAccess>> {
        self.fetch_result();
        let mut ending = match self.warp.unfinished_run.take() {
            Some((group, progress)) => self.advance(group, Some(progress))?,
            None => must_leave.then_some(Ending::Leave),
        };
        while ending.is_none() {
            ending = match self.warp.top().ready.0.pop() {
                Some(group) => self.advance(group, None)?,
                None => self.release_stopped()?,
            };
        }
        if matches!(ending, Some(Ending::Leave)) {
            self.run_to_stops()?;
        }
        self.warp.pace.add(&self.counts);
        match ending {
            Some(Ending::Exit(exit)) => Ok(exit),
            Some(Ending::TurnOver) => {
                let runnable = self.warp.alive & !self.warp.synchronising_lanes();
                if self.warp.pace.stays_after_turn(runnable) && !self.has_own_streams() {
                    return Ok(SimtExit::TurnOver);
                }
                self.run_to_stops()?;
                self.warp.pace.end_stay(true);
                Ok(SimtExit::Left { ends_turn: true })
            }
            _ => {
                self.warp.pace.end_stay(false);
                let ends_turn = self.warp.pace.renews_quantum();
                Ok(match self.warp.alive {
                    0 => SimtExit::Ended,
                    _ => SimtExit::Left { ends_turn },
                })
            }
        }
    }

    /// Whether the lanes whose turn has just ended at a back edge had better run one at a time.
    fn has_own_streams(&mut self) -> bool {
        if !self.warp.pace.looks_for_streams() {
            return false;
        }
        let call = self.warp.top();
        let Position { variant, block } = call.position(call.last_stop);
        let head = call.stop_at(call.last_stop).1;
        let group = call.ready.0.last().filter(|group| group.rank == head);
        let mut lanes = lanes_in(group.map_or(0, |group| group.lanes));
        let (Some(first), Some(second)) = (lanes.next(), lanes.next()) else {
            return false;
        };
        call.describe_registers();
        let has_streams = has_own_streams(self.program.code(variant), block, |lane, slot| {
            call.registers[slot as usize]
                .value(call.code.types[slot as usize], [first, second][lane])
        });
        self.warp.pace.note_look(if has_streams {
            Streams::Present
        } else {
            Streams::Absent
        });
        has_streams
    }

    /// Takes over the result of a barrier or a uniform call, which is the same for all lanes.
    #[inline]
    fn fetch_result(&mut self) {
        let Some(result) = self.warp.result.take() else {
            return;
        };
        let lanes = self.warp.alive;
        let call = self.warp.top();
        // Compiled code pauses only at a barrier whose result is not needed.
        if call.undescribed.is_none() && call.code.needs_result(call.stop_at(call.last_stop).1) {
            let others = call.lanes & !lanes;
            call.field(LaneField::Result)
                .set_uniform(U64, [lanes, others], result);
        }
    }

    /// What runs groups of the call at `level` of the stack.
    #[inline(always)]
    fn groups_of(&mut self, level: usize) -> GroupRun<'_, 'a> {
        let call = &mut self.warp.calls[level];
        self.memory.caller = call.caller;
        GroupRun {
            function: self.functions.of(call, &self.memory),
            call,
            memory: &mut self.memory,
            counts: &mut self.counts,
            instructions: &mut self.warp.instructions,
            arrival: self.arrival,
        }
    }

    /// Runs the first group of the innermost call, with which compiled code may have made `progress` already.
    fn advance(&mut self, group: Group, progress: Option<Progress>) -> Outcome {
        let call = self.warp.top();
        if progress.is_none() && must_part(&call.code.blocks[group.rank as usize], group.lanes) {
            call.ready.add(group);
            return Ok(Some(Ending::Leave));
        }
        let limits = Limits {
            rank: call.ready.first_rank(),
            issues: match self.memory.accesses.observed {
                Some(_) => self
                    .warp
                    .pace
                    .quantum()
                    .min(self.counts.issues + ISSUES_BETWEEN_BATCHES),
                None => self.warp.pace.quantum(),
            },
            synchronising: if self.reports_syncs {
                0
            } else {
                self.warp.alive
            },
            is_leaving: false,
        };
        let end = self
            .groups_of(self.warp.calls.len() - 1)
            .run(group, limits, progress)?;
        match end {
            GroupEnd::Reached(group) => self.warp.top().ready.add(group),
            GroupEnd::Parted(groups) => {
                let ready = &mut self.warp.top().ready;
                groups.into_iter().for_each(|group| ready.add(group));
            }
            GroupEnd::Stopped(group) => return self.handle_stop(group),
            GroupEnd::Paused => return Ok(self.ending_if_due()),
            GroupEnd::Arrived => return Ok(Some(Ending::Exit(SimtExit::Barrier))),
        }
        Ok(None)
    }

    /// Ends the run at a back edge or a call, if the turn is over or the probe is due a batch.
    #[inline]
    fn ending_if_due(&self) -> Option<Ending> {
        if self.counts.issues >= self.warp.pace.quantum() {
            return Some(Ending::TurnOver);
        }
        (self.memory.accesses.pending.len() >= BATCH).then_some(Ending::Exit(SimtExit::BatchFull))
    }

    fn handle_stop(&mut self, group: Group) -> Outcome {
        let (alive, is_first_call) = (self.warp.alive, self.warp.calls.len() == 1);
        let call = self.warp.top();
        call.last_stop = group.rank;
        match call.stop_at(group.rank).0 {
            Stop::Loop => call.resume(group),
            Stop::Spin => {
                call.resume(group);
                return Ok(Some(Ending::TurnOver));
            }
            Stop::Barrier { waits } if group.lanes == alive => {
                return Ok(Some(self.arrive(group, waits)));
            }
            Stop::WarpSync(_) | Stop::Barrier { .. } => {
                call.stopped.add(group);
                return Ok(None);
            }
            Stop::Return => {
                call.stopped.add(group);
                if is_first_call && self.warp.ends_on_return {
                    self.warp.alive &= !group.lanes;
                }
                return Ok(None);
            }
            Stop::Call(callee) if self.call(callee, group.lanes).is_some() => {}
            _ => {
                self.warp.top().stopped.add(group);
                return Ok(Some(Ending::Leave));
            }
        }
        Ok(self.ending_if_due())
    }

    /// Starts a call for `lanes`, unless it is one for the scheduler.
    fn call(&mut self, Call { callee, arguments }: Call, lanes: u32) -> Option<()> {
        let caller = self.warp.calls.last_mut()?;
        let function = match callee {
            Callee::Function(function) => function,
            Callee::Pointer => {
                let pointer = caller.field(LaneField::Target).common_value(U64, lanes)?;
                self.program.layout.function_at(DeviceAddr::new(pointer))?
            }
            Callee::Builtin(_) => return None,
        };
        let mode = self.program.code(caller.code.variant).mode;
        let variant = self.program.variant(function, mode).ok()?;
        let functions = [caller.code.variant, variant].map(|variant| self.program.code(variant));
        if caller.depth + functions[0].frame_extent + functions[1].frame_extent > MAX_DEPTH {
            return None;
        }
        let mut callee = self.functions.activate(self.program, variant)?;
        callee.enter(caller, functions, arguments, lanes);
        callee.caller = caller.user_site(self.program);
        callee.set_special_registers(&self.warp.special_registers);
        self.warp.calls.push(callee);
        Some(())
    }

    /// Goes on once no lane of the innermost call is ready.
    fn release_stopped(&mut self) -> Outcome {
        let (alive, is_first_call) = (self.warp.alive, self.warp.calls.len() == 1);
        let call = self.warp.top();
        let mut stopped = call.stopped.0.iter();
        match stopped.position(|group| call.stop_at(group.rank).0 != Stop::Return) {
            Some(index) if call.stopped.0[index].lanes == alive => {
                let group = call.stopped.0.remove(index);
                self.synchronise(group)
            }
            None if !is_first_call => {
                let mut callee = self.warp.calls.pop();
                if let Some(callee) = &mut callee {
                    self.warp.top().take_result(callee);
                }
                self.functions.recycle(callee);
                Ok(None)
            }
            _ => Ok(Some(Ending::Leave)),
        }
    }

    /// Has all lanes arrive at the barrier at which they stand. They go on once the scheduler runs them again.
    #[inline(always)]
    fn arrive(&mut self, group: Group, waits: bool) -> Ending {
        let (call, lanes) = (self.warp.top(), group.lanes);
        let first = lanes.trailing_zeros() as usize % LANES;
        *self.arrival = BarrierArrival {
            lanes,
            waits,
            number: call.field(LaneField::Target).word(first),
            expected: call.field(LaneField::Count).word(first),
            votes: votes(call.field(LaneField::Contribution), lanes),
        };
        call.resume(group);
        self.counts.synchronised += u64::from(lanes.count_ones());
        Ending::Exit(SimtExit::Barrier)
    }

    /// Performs the shuffle, vote, barrier or uniform call at which all lanes wait.
    fn synchronise(&mut self, group: Group) -> Outcome {
        let lanes = group.lanes;
        let call = self.warp.top();
        call.last_stop = group.rank;
        let exit = match call.stop_at(group.rank).0 {
            Stop::Barrier { waits } => return Ok(Some(self.arrive(group, waits))),
            Stop::WarpSync(WarpOp::UniformCall(_)) if lanes == self.active && lanes & 1 == 1 => {
                Some(SimtExit::UniformCall)
            }
            _ if self
                .groups_of(self.warp.calls.len() - 1)
                .synchronise(group)? =>
            {
                self.reports_syncs.then_some(SimtExit::Synchronised(lanes))
            }
            _ => {
                self.warp.top().stopped.add(group);
                return Ok(Some(Ending::Leave));
            }
        };
        self.warp.top().resume(group);
        Ok(exit.map(Ending::Exit))
    }

    /// Runs each lane that is ready to its next stop, where another engine can take it over.
    fn run_to_stops(&mut self) -> Result<(), Box<BadAccess>> {
        let limits = Limits {
            rank: Rank::MAX,
            issues: 0,
            synchronising: 0,
            is_leaving: true,
        };
        for level in (0..self.warp.calls.len()).rev() {
            while let Some(group) = self.warp.calls[level].ready.0.pop() {
                let end = self.groups_of(level).run(group, limits, None)?;
                let call = &mut self.warp.calls[level];
                match end {
                    GroupEnd::Stopped(group) => call.stopped.add(group),
                    GroupEnd::Parted([first, second]) => call.ready.0.extend([second, first]),
                    // The lanes must part here. The lowest goes on top, and so runs first.
                    GroupEnd::Reached(Group { rank, lanes }) => {
                        let start = call.ready.0.len();
                        let singles = lanes_in(lanes).map(|lane| Group {
                            rank,
                            lanes: 1 << lane,
                        });
                        call.ready.0.extend(singles);
                        call.ready.0[start..].reverse();
                    }
                    GroupEnd::Paused | GroupEnd::Arrived => {
                        unreachable!("lanes that are leaving run no compiled code")
                    }
                }
            }
        }
        Ok(())
    }
}
