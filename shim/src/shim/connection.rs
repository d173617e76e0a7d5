//! Sends a request to the server, and obeys the server's commands until the request has ended.
//!
//! A request has a connection to itself, so threads never wait for each other here. Connections are
//! opened as needed and kept in a small pool. How many are needed depends on real time, so none takes
//! memory from the program's heap, whose state decides what counted code executes.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr};
use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::mem::ManuallyDrop;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::channel::{Channel, MappedMailboxes};
use super::window::Window;
use super::{c, exit_with_error, mappers, settings, unified, watch};
use crate::message::{PIECE_BYTES, Request, ShimCommand, own_symbol};

/// The pool of idle connections. No thread waits for a slot's lock, because a `fork` may leave it held.
static IDLE_CONNECTIONS: [Mutex<Option<Connection>>; 32] = [const { Mutex::new(None) }; 32];
static HAS_CONNECTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The operating system's id of this thread, or 0 until it is first needed.
    static THREAD_ID: Cell<u64> = const { Cell::new(0) };
    static EXCHANGING: Cell<bool> = const { Cell::new(false) };
    /// During a reverse offload, the launch's connection, since the server then listens to no
    /// other. The cell has no destructor, because libgomp calls the plugin after destructors have
    /// run.
    static REVERSE_OFFLOAD_CONNECTION: Cell<Option<ManuallyDrop<Connection>>> =
        const { Cell::new(None) };
    /// The queue whose callback this thread is running, or 0.
    pub(super) static CALLBACK_QUEUE: Cell<u64> = const { Cell::new(0) };
}

/// Whether this process has ever sent the server a request.
pub(super) fn has_connected() -> bool {
    HAS_CONNECTED.load(Ordering::Relaxed)
}

/// Whether this thread is in the middle of a request, as it can be in a signal handler.
pub(super) fn is_exchanging() -> bool {
    EXCHANGING.get()
}

/// What a sender adds to the steps of a request.
pub(super) trait Sender {
    /// Completes `request`, whose attached memory is in the `window` already.
    fn prepare(&self, _request: &mut Request, _window: &File) {}

    /// The request is on its way to the server.
    fn sent(&self) {}

    /// Runs a `region` on the host, for a kernel that the request has launched.
    fn run_reverse_offload(&self, region: &dyn Fn()) {
        region();
    }
}

/// A sender that adds nothing.
struct PlainSender;

impl Sender for PlainSender {}

/// Ends the program through libgomp, with a message of the server's.
pub(super) fn end_program(text: &CStr) -> ! {
    print_through_libgomp(c"GOMP_PLUGIN_fatal", text);
    process::abort()
}

/// Sends a request. Returns its result, or the message for [`end_program`]. libgomp calls the
/// plugin again as it exits, so the connection is back in the pool by then.
pub(super) fn send(mut request: Request, sender: &dyn Sender) -> Result<u64, CString> {
    if THREAD_ID.get() == 0 {
        THREAD_ID.set(c::thread_id());
    }
    request.thread = THREAD_ID.get();
    request.callback_queue = CALLBACK_QUEUE.get();
    exchange(request, sender).unwrap_or_else(|error| exit_without_server(&error))
}

/// Sends a request that has no reply.
pub(super) fn notify(request: &Request) {
    let sent = Connection::take().and_then(|connection| {
        connection.channel().notify(&request.encode())?;
        connection.return_to_pool();
        Ok(())
    });
    sent.unwrap_or_else(|error| exit_without_server(&error));
}

fn exit_without_server(error: &io::Error) -> ! {
    exit_with_error(format_args!(
        "the program has lost the simulator: {error}. The simulator has ended, or the program has \
         closed its descriptors or is in a namespace of its own."
    ))
}

/// Runs a request to its end, through any reverse offloads.
fn exchange(mut request: Request, sender: &dyn Sender) -> io::Result<Result<u64, CString>> {
    let mut next_sender = sender;
    let of_the_launch = REVERSE_OFFLOAD_CONNECTION.take();
    let is_in_reverse_offload = of_the_launch.is_some();
    let mut connection = match of_the_launch {
        Some(connection) => ManuallyDrop::into_inner(connection),
        None => Connection::take()?,
    };
    let outcome = loop {
        EXCHANGING.set(true);
        request.watch = watch::set_watching(false);
        let end = connection.exchange(&mut request, next_sender);
        watch::set_watching(true);
        EXCHANGING.set(false);
        match end? {
            RequestEnd::Return(result) => break Ok(result),
            RequestEnd::Fatal(text) => break Err(text),
            RequestEnd::ReverseOffload(operands) => {
                connection = run_reverse_offload(connection, operands, sender)?;
                request.symbol = own_symbol::RESUME;
                request.attached = Default::default();
                next_sender = &PlainSender;
            }
        }
    };
    if is_in_reverse_offload {
        REVERSE_OFFLOAD_CONNECTION.set(Some(ManuallyDrop::new(connection)));
    } else {
        connection.return_to_pool();
    }
    Ok(outcome)
}

/// Has libgomp run a region on the host. The region's requests use `connection` meanwhile.
fn run_reverse_offload(
    connection: Connection,
    [function, count, addresses, sizes, kinds, device]: [u64; 6],
    sender: &dyn Sender,
) -> io::Result<Connection> {
    REVERSE_OFFLOAD_CONNECTION.set(Some(ManuallyDrop::new(connection)));
    let run_on_host = c::function(c::require(c"GOMP_PLUGIN_target_rev"));
    // SAFETY: these are the function's arguments, from the device's libgomp. The nulls are libgomp
    // 13's two functions for copying and their argument. Later versions take one queue instead.
    sender.run_reverse_offload(&|| unsafe {
        run_on_host(
            function, count, addresses, sizes, kinds, device, 0_u64, 0_u64, 0_u64,
        );
    });
    let connection = REVERSE_OFFLOAD_CONNECTION
        .take()
        .ok_or(io::ErrorKind::NotConnected)?;
    Ok(ManuallyDrop::into_inner(connection))
}

/// Prints `text` with `printer`, which is `GOMP_PLUGIN_error` or `GOMP_PLUGIN_fatal`.
fn print_through_libgomp(printer: &CStr, text: &CStr) {
    // SAFETY: both functions take a format and its arguments, and both strings end in NUL.
    unsafe { c::function(c::require(printer))(c"%s".as_ptr() as u64, text.as_ptr()) };
}

/// A connection for one request of a process that does not use the devices. It stays out of the
/// pool, and does not count for [`has_connected`].
pub(super) struct SingleUseConnection(Connection);

impl SingleUseConnection {
    pub(super) fn open() -> Option<Self> {
        Connection::open().ok().map(Self)
    }

    /// Sends `request`, and returns its result unless the server has gone.
    pub(super) fn send(mut self, mut request: Request) -> Option<u64> {
        match self.0.exchange(&mut request, &PlainSender) {
            Ok(RequestEnd::Return(result)) => Some(result),
            _ => None,
        }
    }
}

/// The commands that end a request.
enum RequestEnd {
    Return(u64),
    Fatal(CString),
    ReverseOffload([u64; 6]),
}

struct Connection {
    socket: UnixStream,
    window: Window,
    mailboxes: Option<MappedMailboxes>,
}

impl Connection {
    /// A connection from the pool, or else a new one.
    fn take() -> io::Result<Self> {
        /// Runs in a forked child. The server tells processes apart by their connections.
        extern "C" fn drop_inherited_connections() {
            THREAD_ID.set(0);
            while Connection::take_idle().is_some() {}
        }
        if let Some(connection) = Self::take_idle() {
            return Ok(connection);
        }
        if !HAS_CONNECTED.swap(true, Ordering::Relaxed) {
            c::pthread_atfork(None, None, Some(drop_inherited_connections));
        }
        Self::open()
    }

    fn take_idle() -> Option<Self> {
        (IDLE_CONNECTIONS.iter()).find_map(|slot| slot.try_lock().ok()?.take())
    }

    /// Puts the connection into a free slot of the pool, or closes it if the pool is full.
    fn return_to_pool(self) {
        let mut slots = IDLE_CONNECTIONS
            .iter()
            .filter_map(|slot| slot.try_lock().ok());
        if let Some(mut free) = slots.find(|slot| slot.is_none()) {
            *free = Some(self);
        }
    }

    fn open() -> io::Result<Self> {
        let settings = settings()
            .ok_or_else(|| io::Error::other("MICSIM_SERVER is not in its environment"))?;
        let mut socket =
            UnixStream::connect_addr(&SocketAddr::from_abstract_name(&settings.socket)?)?;
        let mut greeting = [0; ShimCommand::BYTES];
        socket.read_exact(&mut greeting)?;
        let Some(ShimCommand::Window(descriptor)) = ShimCommand::decode(&greeting) else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let mut text = Cursor::new([0; 64]);
        write!(text, "/proc/{}/fd/{descriptor}", settings.server)?;
        let path = OsStr::from_bytes(&text.get_ref()[..text.position() as usize]);
        let window = File::options().read(true).write(true).open(path)?;
        Ok(Self {
            socket,
            mailboxes: MappedMailboxes::new(&window),
            window: Window::new(window),
        })
    }

    fn channel(&self) -> Channel<'_> {
        Channel {
            socket: &self.socket,
            mailboxes: self.mailboxes.as_ref(),
        }
    }

    /// Sends `request` with its attached memory, and obeys commands until one ends the request.
    fn exchange(&mut self, request: &mut Request, sender: &dyn Sender) -> io::Result<RequestEnd> {
        let mut used = 0;
        for range in &mut request.attached {
            if range.bytes > PIECE_BYTES {
                range.bytes = 0;
            }
            // SAFETY: the range is not claimed to be readable.
            range.bytes = unsafe { self.window.fill(*range, used, false) };
            used += range.bytes;
        }
        sender.prepare(request, &self.window.file);
        let channel = self.channel();
        channel.send(&request.encode())?;
        sender.sent();
        loop {
            let answer = match channel.receive(request.thread)? {
                ShimCommand::Return(result) => return Ok(RequestEnd::Return(result)),
                ShimCommand::Fatal(text) => return Ok(RequestEnd::Fatal(self.c_string(text)?)),
                ShimCommand::ReverseOffload(arguments) => {
                    return Ok(RequestEnd::ReverseOffload(arguments));
                }
                command => self.execute(command)?,
            };
            channel.send(&answer.to_le_bytes())?;
        }
    }

    /// Carries out a command that does not end the request, and returns the answer to it.
    fn execute(&self, command: ShimCommand) -> io::Result<u64> {
        Ok(match command {
            ShimCommand::Read(range, is_readable) => {
                // SAFETY: the server sets the flag only if the kernel has told it so.
                unsafe { self.window.fill(range, range.window_offset(), is_readable) }
            }
            ShimCommand::Write(range, is_writable) => {
                // SAFETY: the server writes only where libgomp asked it to, or to a block that
                // `Allocate` returned. It sets the flag only if the kernel has told it so.
                unsafe { self.window.copy_to(range, is_writable) }
            }
            ShimCommand::WriteChanges(pages) => {
                // SAFETY: the server names only pages that the process may write, and the changes
                // are those that the program's own kernel has made.
                unsafe { unified::write_changes(&self.window.file, pages)? };
                0
            }
            ShimCommand::Watch(operands) => watch::obey(operands, &self.window.file),
            ShimCommand::ObserveCalls => {
                unified::observe_calls();
                0
            }
            // SAFETY: the server passes a mapper and an item of the directive that is being reported.
            ShimCommand::RunMapper(operands) => unsafe { mappers::run(operands) },
            ShimCommand::Allocate(bytes) => c::malloc(bytes as usize) as u64,
            ShimCommand::Print(text) => {
                let text = self.text(text)?;
                // C's own stream keeps the text in order with the host's output.
                // SAFETY: the pointer and the length are a vector's.
                unsafe {
                    c::fwrite(text.as_ptr(), 1, text.len(), c::stdout);
                    c::fflush(c::stdout) as u64
                }
            }
            ShimCommand::PrintError(text) => {
                print_through_libgomp(c"GOMP_PLUGIN_error", &self.c_string(text)?);
                0
            }
            ShimCommand::Debug(text) => {
                let text = self.c_string(text)?;
                // SAFETY: the function takes a kind, a format and its arguments, and both strings
                // end in NUL.
                unsafe {
                    c::function(c::require(c"GOMP_PLUGIN_debug"))(0, c"%s".as_ptr(), text.as_ptr())
                }
            }
            ShimCommand::Frame(depth) => c::return_addresses()
                .get(depth as usize)
                .copied()
                .unwrap_or(0),
            ShimCommand::AddressOf(name) => {
                c::find(&self.c_string(name)?).map_or(0, |found| found.addr().get() as u64)
            }
            // SAFETY: the function takes the number of an axis, which it checks.
            ShimCommand::DefaultDimension(axis) => unsafe {
                c::function(c::require(c"GOMP_PLUGIN_acc_default_dim"))(axis)
            },
            ShimCommand::Window(_)
            | ShimCommand::Return(_)
            | ShimCommand::Fatal(_)
            | ShimCommand::ReverseOffload(_) => {
                return Err(io::ErrorKind::InvalidData.into());
            }
        })
    }

    /// The first `bytes` bytes of the window.
    fn text(&self, bytes: u64) -> io::Result<Vec<u8>> {
        let mut text = vec![0; bytes as usize];
        self.window.file.read_exact_at(&mut text, 0)?;
        Ok(text)
    }

    /// Like [`Self::text`], with any NUL bytes left out.
    fn c_string(&self, bytes: u64) -> io::Result<CString> {
        let mut text = self.text(bytes)?;
        text.retain(|byte| *byte != 0);
        Ok(CString::new(text)?)
    }
}
