//! Everything that the server waits for: new connections, requests, and the end of the program.
//!
//! Each thread that is in a call has a connection, and most of them wait for a reply. `epoll`
//! reports only the connections that are ready, so the others cost nothing.
//!
//! After a request or a reply the server spins before it sleeps, as long as that pays. It then
//! looks in turn at `epoll` and at the mailboxes that it has opened.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use micsim_shim::{Request, ShimCommand};
use micsim_sim_core::transport::Backoff;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use crate::connection::Listener;
use crate::poll::NO_WAIT;
use crate::real_time;
use crate::shared_connection::SharedConnection;

/// The keys of the two files that are not connections. A connection's key is its descriptor.
const NEW_CONNECTION: u64 = u64::MAX;
const PROGRAM_ENDED: u64 = u64::MAX - 1;
/// How long the server spins. That outlasts the wake-up of a thread on an idle virtual core.
const SPIN_TIME: Duration = Duration::from_micros(300);

pub(crate) struct Sockets {
    epoll: OwnedFd,
    listener: Listener,
    /// By key.
    connections: BTreeMap<u64, Arc<SharedConnection>>,
    /// The connections whose next request may come, or has come, to the mailbox.
    listened_to: Vec<Arc<SharedConnection>>,
    /// Room for the result of a wait.
    events: Vec<Event>,
    spin: Spin,
    backoff: Backoff,
}

/// Whether the server spins. One spin can go on through several waits that time out.
#[derive(Clone, Copy)]
enum Spin {
    /// A request has come or a reply has gone, so the next wait may begin a spin.
    Due,
    /// It does until this real time.
    Until(Duration),
    Over,
}

/// What needs the server's attention.
#[derive(Default)]
pub(crate) struct ReadySockets {
    pub(crate) new_connection: bool,
    pub(crate) program_ended: bool,
    /// The connections that have a request, or have hung up.
    pub(crate) connections: Vec<Arc<SharedConnection>>,
}

impl ReadySockets {
    fn is_empty(&self) -> bool {
        !self.new_connection && !self.program_ended && self.connections.is_empty()
    }
}

impl Sockets {
    pub(crate) fn new(listener: Listener) -> io::Result<Self> {
        let sockets = Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            listener,
            connections: BTreeMap::new(),
            listened_to: Vec::new(),
            events: Vec::new(),
            spin: Spin::Over,
            backoff: Backoff::default(),
        };
        sockets.watch(&sockets.listener, NEW_CONNECTION)?;
        Ok(sockets)
    }

    /// Also waits for `program`, which becomes readable when the program has ended.
    pub(crate) fn watch_for_the_end(&self, program: impl AsFd) -> io::Result<()> {
        self.watch(program, PROGRAM_ENDED)
    }

    fn watch(&self, file: impl AsFd, key: u64) -> io::Result<()> {
        let key = EventData::new_u64(key);
        Ok(epoll::add(&self.epoll, file, key, EventFlags::IN)?)
    }

    pub(crate) fn connections(&self) -> impl Iterator<Item = &Arc<SharedConnection>> {
        self.connections.values()
    }

    /// The next connection, unless it is another user's or has already ended.
    pub(crate) fn accept(&mut self) -> io::Result<Option<Arc<SharedConnection>>> {
        let Some(connection) = self.listener.accept()?.map(SharedConnection::new) else {
            return Ok(None);
        };
        let key = key_of(&connection);
        self.watch(&connection.socket, key)?;
        self.connections.insert(key, connection.clone());
        Ok(Some(connection))
    }

    pub(crate) fn remove(&mut self, connection: &SharedConnection) -> io::Result<()> {
        self.connections.remove(&key_of(connection));
        self.stop_listening_to(connection);
        Ok(epoll::delete(&self.epoll, &connection.socket)?)
    }

    /// Ends the request on `connection`, whose next request may then come to its mailbox.
    pub(crate) fn reply(&mut self, connection: &Arc<SharedConnection>, command: ShimCommand) {
        self.spin = Spin::Due;
        self.stop_listening_to(connection);
        // A connection that fails here has hung up, which the next wait will find.
        if connection.lock().reply(command).unwrap_or(false) {
            self.listened_to.push(connection.clone());
        }
    }

    fn stop_listening_to(&mut self, connection: &SharedConnection) {
        self.listened_to
            .retain(|other| key_of(other) != key_of(connection));
    }

    /// Waits until something needs attention, or until `timeout` has passed.
    pub(crate) fn wait(&mut self, timeout: Option<&Timespec>) -> io::Result<ReadySockets> {
        self.send_held_threads_to_sleep();
        let ready = match self.spin(timeout)? {
            Some(ready) => ready,
            None => self.sleep(timeout)?,
        };
        if !ready.is_empty() {
            self.spin = Spin::Due;
        }
        Ok(ready)
    }

    /// A thread whose request has been taken, and still has no reply, is waiting for other threads.
    /// They may need its core, and the scheduler may need to see it asleep.
    fn send_held_threads_to_sleep(&mut self) {
        self.listened_to.retain(|connection| {
            let mut connection = connection.lock();
            let mailbox = &connection.mailboxes().to_server;
            let is_held = !mailbox.is_open() && !mailbox.is_full();
            if is_held {
                connection.send_to_sleep();
            }
            !is_held
        });
    }

    /// Waits without sleeping. Returns `None` if the spin is over before the wait is.
    fn spin(&mut self, timeout: Option<&Timespec>) -> io::Result<Option<ReadySockets>> {
        let start = real_time::now();
        let end = match self.spin {
            Spin::Until(end) => end,
            Spin::Due if self.backoff.should_spin() => start + SPIN_TIME,
            Spin::Due | Spin::Over => {
                self.spin = Spin::Over;
                return Ok(None);
            }
        };
        self.spin = Spin::Until(end);
        let timeout = timeout.and_then(|timeout| Duration::try_from(*timeout).ok());
        // What is already there says nothing of whether spinning pays.
        let mut ready = self.look()?;
        while ready.is_empty() {
            let now = real_time::now();
            if now >= end {
                self.backoff.record(false);
                self.spin = Spin::Over;
                return Ok(None);
            }
            if timeout.is_some_and(|timeout| now - start >= timeout) {
                break;
            }
            ready = self.look()?;
            if !ready.is_empty() {
                self.backoff.record(true);
            }
        }
        Ok(Some(ready))
    }

    /// Closes the mailboxes, and waits for the sockets unless one of the mailboxes has a request.
    fn sleep(&mut self, timeout: Option<&Timespec>) -> io::Result<ReadySockets> {
        self.listened_to
            .retain(|connection| connection.lock().mailboxes().to_server.close());
        if self.listened_to.is_empty() {
            self.wait_for_sockets(timeout)
        } else {
            self.look()
        }
    }

    /// What needs attention at this moment.
    fn look(&mut self) -> io::Result<ReadySockets> {
        let mut with_mail = self.listened_to.clone();
        with_mail.retain(|connection| connection.lock().mailboxes().to_server.is_full());
        let mut ready = self.wait_for_sockets(Some(&NO_WAIT))?;
        for connection in &ready.connections {
            // A thread that has posted a request sends nothing more, so if its socket is ready too,
            // the program has closed that. Such a request is dropped: on the socket it would fail.
            let locked = connection.lock();
            locked.mailboxes().to_server.take(&mut [0; Request::BYTES]);
            with_mail.retain(|other| !Arc::ptr_eq(other, connection));
        }
        ready.connections.append(&mut with_mail);
        Ok(ready)
    }

    fn wait_for_sockets(&mut self, timeout: Option<&Timespec>) -> io::Result<ReadySockets> {
        // The timeout of `epoll_wait` is in whole milliseconds, so `poll` does the waiting.
        let mut file = [PollFd::new(&self.epoll, PollFlags::IN)];
        let mut ready = ReadySockets::default();
        let is_timed = timeout.is_some_and(|timeout| *timeout != NO_WAIT);
        if is_timed && retry_on_intr(|| poll(&mut file, timeout))? == 0 {
            return Ok(ready);
        }
        self.events.clear();
        self.events.reserve(2 + self.connections.len());
        let timeout = timeout.and(Some(&NO_WAIT));
        retry_on_intr(|| epoll::wait(&self.epoll, spare_capacity(&mut self.events), timeout))?;
        for event in &self.events {
            match event.data.u64() {
                NEW_CONNECTION => ready.new_connection = true,
                PROGRAM_ENDED => ready.program_ended = true,
                key => ready.connections.push(self.connections[&key].clone()),
            }
        }
        Ok(ready)
    }

    /// Whether no request and no new connection is waiting to be read.
    pub(crate) fn are_silent(&mut self) -> bool {
        self.look()
            .is_ok_and(|ready| !ready.new_connection && ready.connections.is_empty())
    }
}

fn key_of(connection: &SharedConnection) -> u64 {
    connection.socket.as_raw_fd() as u64
}
