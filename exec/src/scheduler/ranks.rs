//! The scheduler's part in MPI: serving a rank's call, acting when all ranks wait, and keeping
//! account of where each rank's time goes.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration as RealDuration;

use micsim_shim::ShimCommand;
use micsim_shim::mpi::ABORT;
use micsim_sim_core::{Duration, HostAddr, Moment, SourcePlace};

use super::Scheduler;
use super::held::{HeldThread, RequestKind, Stage};
use crate::mpi::{BlockedThread, Deadlock, MpiHandler, MpiRequest};
use crate::process::{Occupation, Process};
use crate::real_time;
use crate::session::Session;
use crate::shared_connection::SharedConnection;
use crate::sockets::Sockets;

/// The real time for which a deadlock must last, if something unseen might still end it.
const PATIENCE_WITH_A_DEADLOCK: RealDuration = RealDuration::from_secs(10);
/// How long the other ranks wait for one that has entered the library. A call that needs no other
/// rank is back by then, as a rule.
const GRACE_ON_LEAVING: RealDuration = RealDuration::from_millis(2);
/// How long they wait for a rank when another has come back from the same function.
const GRACE_ON_RETURNING: RealDuration = RealDuration::from_millis(20);
/// How far up its stack a waiting thread's source line is looked for.
const DEEPEST_FRAME: u64 = 24;

/// Serves one MPI request, and returns its reply.
pub(super) fn serve_mpi(
    session: &mut Session,
    process: &mut Process,
    connection: &SharedConnection,
    thread: u64,
    request: &mut MpiRequest,
    has_missing_ranks: bool,
) -> io::Result<ShimCommand> {
    if !request.is_poll() {
        session.stop_polling();
    }
    let handler = MpiHandler {
        mpi: &mut session.mpi,
        runtime: session.runtime,
        process,
        connection: &mut connection.lock(),
        thread,
        has_missing_ranks,
    };
    let result = handler.serve(request)?.unwrap_or_else(|error| {
        session.failures.add_fatal(&error);
        ABORT
    });
    if process.absent_threads.contains_key(&thread) {
        process.sleep.expect_within(GRACE_ON_LEAVING);
    }
    Ok(ShimCommand::Return(result))
}

impl Scheduler<'_, '_> {
    /// A thread has come back from `function`, which may have released the others that are in it.
    pub(super) fn expect_ranks_back_from(&mut self, function: &str) {
        for process in self.processes.values_mut() {
            if process
                .absent_threads
                .values()
                .any(|other| other == function)
            {
                process.sleep.expect_within(GRACE_ON_RETURNING);
            }
        }
    }

    /// Acts when no thread is due and the timeline is empty. Returns whether a step is possible now.
    pub(super) fn end_standstill(&mut self, sockets: &mut Sockets) -> bool {
        self.launches.give_up_overdue();
        let mut may_poll = false;
        let mut waiting = BTreeSet::new();
        for held in &self.held {
            if let RequestKind::Mpi(request) = &held.kind {
                may_poll |= request.is_poll() && self.session.mpi.allow_futile_poll(held.process());
                waiting.insert(held.process());
            }
        }
        if may_poll {
            return true;
        }
        let Some(deadlock) = self.session.mpi.find_deadlock(&waiting) else {
            return false;
        };
        let now = real_time::now();
        let has_lasted = now - *self.standstill_since.get_or_insert(now);
        let is_deadlocked = deadlock.is_certain || has_lasted >= PATIENCE_WITH_A_DEADLOCK;
        if is_deadlocked {
            self.abort(&deadlock, sockets);
        }
        is_deadlocked
    }

    /// Makes a deadlock the run's error, and has its ranks end.
    fn abort(&mut self, deadlock: &Deadlock, sockets: &mut Sockets) {
        let is_stuck = |held: &mut HeldThread| {
            matches!(held.kind, RequestKind::Mpi(_)) && deadlock.processes.contains(&held.process())
        };
        let mut stuck: Vec<HeldThread> = self.held.extract_if(.., is_stuck).collect();
        stuck.sort_by_key(|held| held.order);
        let mut threads = Vec::new();
        for held in &stuck {
            if let (RequestKind::Mpi(request), Some(process)) =
                (&held.kind, self.processes.get_mut(&held.pid()))
            {
                let place = place_of_call(process, &held.connection);
                threads.push(BlockedThread {
                    process: process.number,
                    request,
                    place,
                });
            }
        }
        let message = self
            .session
            .mpi
            .describe(self.session.runtime, deadlock, &threads);
        self.session.failures.add_fatal(&message);
        for mut held in stuck {
            held.stage = Stage::Reply {
                command: ShimCommand::Return(ABORT),
                closed: Vec::new(),
            };
            self.reply(held, sockets);
        }
    }

    /// Adds `time`, which has just passed from the moment `start`, to what each rank was doing.
    pub(super) fn account_for(&mut self, start: Moment, time: Duration) {
        if time == Duration::ZERO
            || self
                .processes
                .values()
                .all(|process| process.rank.is_none())
        {
            return;
        }
        let mut occupations = BTreeMap::new();
        for held in &self.held {
            let occupation = match held.kind {
                RequestKind::Offload if held.has_reply() => Occupation::Offloading,
                RequestKind::Mpi(_) if held.due.at <= start => Occupation::Mpi,
                _ => continue,
            };
            let foremost = occupations.entry(held.pid()).or_insert(occupation);
            *foremost = occupation.max(*foremost);
        }
        for (pid, process) in &self.processes {
            let Some(rank) = process.rank else { continue };
            let is_absent = !process.absent_threads.is_empty();
            let otherwise = if is_absent {
                Occupation::Mpi
            } else {
                Occupation::Computing
            };
            let occupation = occupations.get(pid).copied().unwrap_or(otherwise);
            self.session
                .rank_times
                .entry(rank.number)
                .or_default()
                .add(occupation, time);
        }
    }
}

/// The program's line from which a thread has called MPI, perhaps through a language's bindings.
fn place_of_call(process: &mut Process, connection: &SharedConnection) -> Option<SourcePlace> {
    let mut connection = connection.lock();
    let frames =
        (0..DEEPEST_FRAME).map_while(|depth| connection.ask(ShimCommand::Frame(depth)).ok());
    let mut frames = frames.take_while(|frame| *frame != 0).map(HostAddr::new);
    let symbols = &mut process.symbols;
    frames.find_map(|frame| {
        symbols
            .line_of_call(frame)
            .filter(|_| !symbols.is_in_mpi(frame))
    })
}
