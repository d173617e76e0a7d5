//! Gives every thread of every process a clock, and serves the earliest.
//!
//! The operating system runs the program's threads in any order, so the order in which requests
//! arrive means nothing. The scheduler holds each request, and takes these steps over and over:
//!
//! 1. It sends the replies that are due, one at a time in each process.
//! 2. It waits until every process is at rest (`sleep`), and so can ask for nothing more.
//! 3. It serves one request that is due: that of the lowest rank, and of the oldest thread there.
//! 4. If none is due, it moves the simulated time on to the next moment at which anything happens.
//!
//! A request is served in a *turn* of the runtime, in which no wait blocks. The reply is due when
//! the thread's waits would be over, so one thread's copy or kernel never delays another thread. A
//! thread that has the run to itself needs no turn: its waits simply move the time on.
//!
//! The time stands still while a thread runs. So a thread's clock is the moment of its last reply,
//! or of the reply to the thread that woke it, plus what it is charged for its computing.

mod computing;
mod held;
mod ranks;
mod rest;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use micsim_shim::{CallPhase, Request, ShimCommand, own_symbol};
use rustix::process::Pid;

use self::held::{HeldThread, RequestKind, Stage};
use crate::front_end::FrontEnd;
use crate::host_watch;
use crate::launcher::Launches;
use crate::mpi::MpiRequest;
use crate::process::Process;
use crate::session::Session;
use crate::shared_connection::SharedConnection;
use crate::sockets::Sockets;
use crate::watchdog::Watchdog;

/// What the scheduler needs before it can take another step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Needs {
    /// Only a request or a process's end can change anything.
    ARequest,
    /// A process may fall asleep, or the patience with one run out, so the server must ask again.
    AnotherLook,
}

pub(crate) struct Scheduler<'a, 'r> {
    pub(crate) session: &'a mut Session<'r>,
    front_end: &'a mut dyn FrontEnd,
    /// By process id. A process is known for as long as it has a connection.
    processes: BTreeMap<i32, Process>,
    launches: Launches,
    held: Vec<HeldThread>,
    /// The real time since which an MPI job has seemed to be deadlocked.
    standstill_since: Option<Duration>,
}

impl<'a, 'r> Scheduler<'a, 'r> {
    pub(crate) fn new(session: &'a mut Session<'r>, front_end: &'a mut dyn FrontEnd) -> Self {
        Self {
            session,
            front_end,
            processes: BTreeMap::new(),
            launches: Launches::default(),
            held: Vec::new(),
            standstill_since: None,
        }
    }

    pub(crate) fn connection_opens(&mut self, pid: Pid) {
        let process = self.processes.entry(pid.as_raw_pid()).or_insert_with(|| {
            self.session.silent_namespaces.reached_from(pid);
            let (number, rank) = self.launches.arrive(pid);
            Process::new(pid, number, rank)
        });
        process.connections += 1;
    }

    /// Drops the connection's request. A process ends with its last connection.
    pub(crate) fn connection_closes(&mut self, connection: &Arc<SharedConnection>) {
        self.held
            .retain(|held| !Arc::ptr_eq(&held.connection, connection));
        if let Entry::Occupied(mut process) = self.processes.entry(connection.pid.as_raw_pid()) {
            process.get_mut().connections -= 1;
            if process.get().connections == 0 {
                let process = process.remove();
                self.end_process(process);
            }
        }
    }

    pub(crate) fn end_all_processes(&mut self) {
        while let Some((_, process)) = self.processes.pop_first() {
            self.end_process(process);
        }
    }

    fn end_process(&mut self, mut process: Process) {
        for (thread, last_time) in process.busy_until.clone() {
            self.session.emit(process.thread_acts(thread, last_time));
        }
        let process = &process;
        if let Some(rank) = process.rank {
            self.launches.leave(rank);
        }
        self.front_end.process_ends(self.session, process);
        self.session.process_ends(process);
    }

    /// Holds a request that has just arrived.
    pub(crate) fn hold(
        &mut self,
        connection: &Arc<SharedConnection>,
        request: &Request,
    ) -> io::Result<()> {
        let process = self.processes.get_mut(&connection.pid.as_raw_pid());
        let process = process.ok_or(io::ErrorKind::NotFound)?;
        if request.symbol == own_symbol::IDLE {
            process.sleep.set_said_idle(true);
            return Ok(());
        }
        self.session.host.remarks.requests += 1;
        process.sleep.request_came();
        let kind = match request.symbol {
            own_symbol::NEXT_COMPLETION => RequestKind::Completion,
            own_symbol::CLOCK => RequestKind::Clock,
            _ if request.phase == CallPhase::Mpi => {
                RequestKind::Mpi(MpiRequest::decode(request, &mut connection.lock())?)
            }
            _ => RequestKind::Offload,
        };
        if matches!(kind, RequestKind::Offload | RequestKind::Mpi(_)) {
            process.active_threads.insert(request.thread);
        }
        let is_back_from = process.absent_threads.remove(&request.thread);
        let is_overtaken = process.overtaken_threads.contains_key(&request.thread);
        let stage = if self.session.charges_computing || is_overtaken {
            Stage::Charge
        } else {
            Stage::Serve
        };
        self.held.push(HeldThread {
            connection: connection.clone(),
            thread: request.thread,
            order: (process.number, process.creation_order(request.thread)),
            kind,
            takes_turns: request.takes_turns,
            request: request.encode(),
            stage,
            due: self.session.runtime.resumption(),
            served_from: self.session.runtime.now(),
            passed_over: 0,
        });
        if let Some(function) = is_back_from {
            self.expect_ranks_back_from(&function);
        }
        self.standstill_since = None;
        Ok(())
    }

    /// Takes all the steps that can be taken without hearing from the program.
    pub(crate) fn run(&mut self, sockets: &mut Sockets, watchdog: &Watchdog) -> Needs {
        loop {
            self.send_due_replies(sockets);
            let next = self.earliest_request();
            if next.is_none() && self.held.iter().all(|held| self.is_idle_helper(held)) {
                return Needs::ARequest;
            }
            if !self.all_are_at_rest(sockets) {
                return Needs::AnotherLook;
            }
            // A process that has only now come to rest may have a reply due.
            if self.held.iter().any(|held| self.is_reply_due(held)) {
                continue;
            }
            if let Some(index) = next {
                let held = self.held.swap_remove(index);
                self.pass_over_completions();
                let socket = held.connection.socket.clone();
                if watchdog.guard(&socket, || self.advance(held)).is_err() {
                    // The server closes the connection when it finds it hung up.
                    let _ = socket.shutdown(Shutdown::Both);
                }
            } else if !self.move_time_on() && !self.end_standstill(sockets) {
                return Needs::AnotherLook;
            }
        }
    }

    fn is_reply_due(&self, held: &HeldThread) -> bool {
        let Session { runtime, mpi, .. } = &*self.session;
        held.has_reply()
            && runtime.has_come(held.due)
            && !matches!(&held.kind, RequestKind::Mpi(request) if !mpi.can_reply(runtime, request))
    }

    /// Sends each process that is at rest the first of its replies that are due.
    fn send_due_replies(&mut self, sockets: &mut Sockets) {
        let due = self.held.iter().filter(|held| self.is_reply_due(held));
        let mut due: Vec<_> = due.map(|held| (held.order, held.pid())).collect();
        due.sort_unstable();
        due.dedup_by_key(|(_, pid)| *pid);
        for (order, pid) in due {
            let is_it = |held: &HeldThread| held.order == order && self.is_reply_due(held);
            if let Some(index) = self.held.iter().position(is_it)
                && self.is_at_rest(pid, sockets)
            {
                let held = self.held.swap_remove(index);
                self.reply(held, sockets);
            }
        }
    }

    fn reply(&mut self, held: HeldThread, sockets: &mut Sockets) {
        if let Some(process) = self.processes.get_mut(&held.pid()) {
            process.sleep.reply_went();
            if matches!(held.kind, RequestKind::Offload) {
                let time = self.session.runtime.run_time();
                process.busy_until.insert(held.thread, time);
            }
            if let RequestKind::Mpi(request) = &held.kind {
                let issuer = process.issuer(held.thread);
                self.session
                    .runtime
                    .report_mpi_wait(issuer, &request.function, held.served_from);
                self.session.mpi.reply_goes(request);
            }
            if held.takes_turns {
                process.sleep.set_said_idle(false);
            }
        }
        if let Stage::Reply { command, closed } = held.stage {
            self.session.queues.recycle(closed);
            sockets.reply(&held.connection, command);
            self.session.host.remarks.time_spun += held.connection.lock().take_time_spun();
        }
    }

    /// The index of the request that is to be served next, if any can be served at this moment.
    fn earliest_request(&self) -> Option<usize> {
        let candidates = self.held.iter().enumerate();
        let servable = candidates.filter(|(_, held)| self.can_be_served(held));
        let (index, _) = servable.min_by_key(|(_, held)| held.priority())?;
        Some(index)
    }

    fn can_be_served(&self, held: &HeldThread) -> bool {
        if held.has_reply() || !self.session.runtime.has_come(held.due) {
            return false;
        }
        let process = &self.processes[&held.pid()];
        if process
            .rank
            .is_some_and(|rank| self.launches.is_gathering(rank))
        {
            return false;
        }
        match (&held.stage, &held.kind) {
            (Stage::Charge, _) | (_, RequestKind::Offload | RequestKind::Clock) => true,
            (_, RequestKind::Mpi(request)) => {
                self.session
                    .mpi
                    .can_serve(self.session.runtime, process.number, request)
            }
            (_, RequestKind::Completion) => self.front_end.has_ended_task(self.session, process),
        }
    }

    fn pass_over_completions(&mut self) {
        for index in 0..self.held.len() {
            if self.held[index].awaits_completion() && self.can_be_served(&self.held[index]) {
                self.held[index].passed_over += 1;
            }
        }
    }

    /// Whether `held` is a completion thread that has nothing to do.
    fn is_idle_helper(&self, held: &HeldThread) -> bool {
        held.awaits_completion() && !self.can_be_served(held)
    }

    /// Moves the time on to the next event, and returns whether there was one.
    fn move_time_on(&mut self) -> bool {
        let runtime = &mut self.session.runtime;
        let now = runtime.now();
        let due = self.held.iter().map(|held| held.due.at);
        let next_due = due.filter(|at| *at > now).min();
        let next_job_event = runtime.next_job_event();
        let Some(next) = next_due.into_iter().chain(next_job_event).min() else {
            return false;
        };
        runtime.advance_to(next);
        if next_job_event == Some(next) {
            self.session.mpi.job_moves();
        }
        self.account_for(now, next - now);
        true
    }

    /// Carries out the stage of a request that has been taken off the list, and holds it for the
    /// next. An error means that its connection is broken.
    fn advance(&mut self, mut held: HeldThread) -> io::Result<()> {
        let is_alone = self.is_alone(&held);
        let process = self.processes.get_mut(&held.pid());
        let process = process.ok_or(io::ErrorKind::NotFound)?;
        let request = Request::decode(&held.request).ok_or(io::ErrorKind::InvalidData)?;
        let session = &mut *self.session;
        let (now, run_time) = (session.runtime.now(), session.runtime.run_time());
        let clock = process.overtaken_threads.remove(&held.thread);
        let clock = clock.unwrap_or(now);

        let acts_at = run_time - (now - clock).min(run_time);
        session.emit(process.thread_acts(held.thread, acts_at));
        let issuer = process.issuer(held.thread);
        let takes_a_turn = !is_alone || clock < now;
        if takes_a_turn {
            session.runtime.begin_turn(issuer, clock);
        } else {
            session.runtime.set_issuer(issuer);
        }
        let next_stage = match (&held.stage, &mut held.kind) {
            (Stage::Charge, _) => computing::charge(session, process, &held.connection, &request)
                .map(|()| Stage::Serve),
            (_, RequestKind::Mpi(call)) => {
                let has_missing_ranks = process
                    .rank
                    .is_some_and(|rank| self.launches.is_given_up(rank));
                let (connection, thread) = (&held.connection, held.thread);
                let served = host_watch::take_accesses(session, process, connection, &request)
                    .and_then(|()| {
                        ranks::serve_mpi(
                            session,
                            process,
                            connection,
                            thread,
                            call,
                            has_missing_ranks,
                        )
                    });
                served.map(|command| Stage::Reply {
                    command,
                    closed: Vec::new(),
                })
            }
            _ => serve(self.front_end, session, process, &held.connection, &request),
        };
        let due = if takes_a_turn {
            session.runtime.end_turn()
        } else {
            session.runtime.resumption()
        };
        // A rank that was overtaken has missed its moment. Other threads are noted as they offload.
        session.host_ordered |= due.at < now && process.has_fellow_ranks();

        if matches!(held.stage, Stage::Charge) {
            session.mpi.process_computes(process.number, due.at - clock);
            held.served_from = due.at.max(now);
            let computed_until = acts_at + (due.at - clock);
            process.busy_until.insert(held.thread, computed_until);
        }
        let time_alone = session.runtime.run_time() - run_time;

        held.stage = next_stage?;
        held.due = due;
        self.held.push(held);
        self.account_for(now, time_alone);
        Ok(())
    }

    /// Whether no other thread could act before the reply to `held`, which is not on the list.
    fn is_alone(&self, held: &HeldThread) -> bool {
        let can_wait = |other: &HeldThread| {
            let process = &self.processes[&other.pid()];
            let is_unordered = other.awaits_completion() && !self.orders_threads_of(process);
            is_unordered || self.is_idle_helper(other)
        };
        !self.processes[&held.pid()].has_fellow_ranks() && self.held.iter().all(can_wait)
    }
}

/// Serves a `request`, after what the host's own code has done before it.
fn serve(
    front_end: &mut dyn FrontEnd,
    session: &mut Session,
    process: &mut Process,
    connection: &Arc<SharedConnection>,
    request: &Request,
) -> io::Result<Stage> {
    host_watch::take_accesses(session, process, connection, request)?;
    if request.symbol == own_symbol::HOST_WORK {
        return Ok(Stage::Reply {
            command: ShimCommand::Return(0),
            closed: Vec::new(),
        });
    }
    session.has_served_a_request = true;
    session.mpi.process_acts(process.number);
    let served = front_end.serve(session, process, connection, request);
    let closed = session.queues.take_just_closed();
    let command = served?;
    host_watch::watch_named_memory(session, process, connection)?;
    Ok(Stage::Reply { command, closed })
}
