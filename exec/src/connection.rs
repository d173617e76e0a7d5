//! The server's end of the shim's socket, and through it the program's memory.
//!
//! The server cannot address the program's memory, so it commands the shim to copy bytes between
//! that memory and the *window*, a file that both sides have open. A long copy takes a command for each
//! piece, and both sides copy at once. The shim obeys commands only while it waits for the
//! reply to a request. `micsim_shim` describes the messages, and `spinning` decides which of them
//! bypass the socket.
//!
//! The socket is abstract and the window is an anonymous file, so nothing is left behind however
//! the run ends.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use micsim_shim::{Mailboxes, MemoryRange, PIECE_BYTES, Request, ShimCommand, WINDOW_BYTES};
use micsim_sim_core::{Access, HostAddr};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::mappings::Mappings;
use crate::spinning::Spinning;
use crate::window::Window;

/// Why the server could not reach the program's memory.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub(crate) enum ProgramError {
    /// The program has no such memory, or may not write to it. The text is "read" or "write".
    #[error("invalid host address: the program cannot {0} that memory")]
    BadAddress(&'static str),
    /// The program has ended, or no longer follows the protocol.
    #[error("the program has gone: {0}")]
    Gone(#[from] io::Error),
}

/// The socket to which the shim connects.
pub(crate) struct Listener(UnixListener);

impl Listener {
    /// Listens under a name that the kernel chooses.
    pub(crate) fn new() -> io::Result<Self> {
        let socket = rustix::net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )?;
        rustix::net::bind(&socket, &SocketAddrUnix::new_unnamed())?;
        rustix::net::listen(&socket, 1024)?;
        Ok(Self(socket.into()))
    }

    pub(crate) fn name(&self) -> io::Result<String> {
        let address = self.0.local_addr()?;
        let name = address.as_abstract_name().unwrap_or_default();
        Ok(String::from_utf8_lossy(name).into_owned())
    }

    /// The next connection, unless it is another user's or has already ended.
    pub(crate) fn accept(&self) -> io::Result<Option<Connection>> {
        let (socket, _) = self.0.accept()?;
        let peer = rustix::net::sockopt::socket_peercred(&socket)?;
        if peer.uid != rustix::process::geteuid() {
            return Ok(None);
        }
        let window = Window::new()?;
        let greeting = ShimCommand::Window(window.descriptor() as u64);
        let mut connection = Connection {
            socket: Arc::new(socket),
            window,
            pid: peer.pid,
            mappings: Mappings::of(peer.pid),
            spinning: Spinning::default(),
            attached: Default::default(),
        };
        Ok(connection.send(greeting).is_ok().then_some(connection))
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The pieces in which a range passes through the window. Neighbours have different places there.
fn pieces(mut rest: MemoryRange) -> impl Iterator<Item = MemoryRange> {
    std::iter::from_fn(move || {
        let bytes = rest.bytes.min(PIECE_BYTES - rest.address % PIECE_BYTES);
        let piece = MemoryRange { bytes, ..rest };
        (rest.address, rest.bytes) = (rest.address.wrapping_add(bytes), rest.bytes - bytes);
        (bytes > 0).then_some(piece)
    })
}

/// A connection to one of the program's processes, on which one request at a time is served.
pub(crate) struct Connection {
    pub(crate) socket: Arc<UnixStream>,
    pub(crate) pid: rustix::process::Pid,
    mappings: Mappings,
    window: Window,
    spinning: Spinning,
    /// The ranges of the program's memory that came with the request. They lie end to end in the
    /// window, until a command overwrites it.
    attached: [MemoryRange; 3],
}

impl Connection {
    /// Reads the next request, which borrows its symbol from `bytes`.
    pub(crate) fn receive<'a>(
        &mut self,
        bytes: &'a mut [u8; Request::BYTES],
    ) -> io::Result<Request<'a>> {
        self.receive_bytes(bytes)?;
        let request = Request::decode(bytes).ok_or(io::ErrorKind::InvalidData)?;
        self.attached = request.attached;
        self.spinning
            .request_came(self.window.mailboxes(), request.caller);
        Ok(request)
    }

    fn receive_bytes(&mut self, into: &mut [u8]) -> io::Result<()> {
        if self.spinning.take(self.window.mailboxes(), into) {
            return Ok(());
        }
        (&*self.socket).read_exact(into)
    }

    pub(crate) fn mailboxes(&self) -> &Mailboxes {
        self.window.mailboxes()
    }

    /// Has the shim sleep until the next command, if it is spinning for that.
    pub(crate) fn send_to_sleep(&mut self) {
        self.spinning.stop_spin(self.window.mailboxes());
    }

    /// About how long the shim has spun since this was last asked.
    pub(crate) fn take_time_spun(&mut self) -> Duration {
        self.spinning.take_time_spun()
    }

    /// The log of host computing, of this many `bytes`, that came with the request.
    pub(crate) fn host_log(&self, bytes: u64) -> io::Result<Vec<u8>> {
        self.window.host_log(bytes)
    }

    /// Sends a command, and returns whether the shim was spinning for it.
    fn deliver(&mut self, command: ShimCommand) -> io::Result<bool> {
        self.spinning.spin_ends();
        let bytes = command.encode();
        if self.mailboxes().to_shim.post(&bytes) {
            return Ok(true);
        }
        (&*self.socket).write_all(&bytes).map(|()| false)
    }

    /// Sends a command that has no answer. The shim's next message will take the socket.
    pub(crate) fn send(&mut self, command: ShimCommand) -> io::Result<()> {
        self.deliver(command).map(drop)
    }

    /// Sends the command that ends a request, and returns whether the server listens for the next
    /// request. If it does, it must close its mailbox before it sleeps.
    pub(crate) fn reply(&mut self, command: ShimCommand) -> io::Result<bool> {
        let listens = self.spinning.listen(self.window.mailboxes());
        let by_mailbox = self.deliver(command)?;
        self.spinning.reply_went(by_mailbox);
        Ok(listens)
    }

    /// Sends a command, and waits for the shim's answer.
    pub(crate) fn ask(&mut self, command: ShimCommand) -> io::Result<u64> {
        self.start_asking(command)?;
        let answer = self.answer()?;
        self.spinning.stop_unwanted_spin(self.window.mailboxes());
        Ok(answer)
    }

    fn start_asking(&mut self, command: ShimCommand) -> io::Result<()> {
        self.spinning.listen(self.window.mailboxes());
        self.send(command)
    }

    fn answer(&mut self) -> io::Result<u64> {
        self.mailboxes().to_server.spin();
        let mut answer = [0; 8];
        self.receive_bytes(&mut answer)?;
        Ok(u64::from_le_bytes(answer))
    }

    /// Puts bytes at the start of the window for the next command, and returns how many fit.
    pub(crate) fn fill_window(&mut self, bytes: &[u8]) -> u64 {
        self.attached = Default::default();
        self.window.write(0, bytes)
    }

    /// Like [`Self::ask`], for a command whose operand is the length of a text in the window.
    pub(crate) fn ask_with_text(
        &mut self,
        command: fn(u64) -> ShimCommand,
        text: &[u8],
    ) -> io::Result<u64> {
        let length = self.fill_window(text);
        self.ask(command(length))
    }

    /// Sends a command whose answer is the length of what it has put into the window, and returns
    /// that. The ranges that came with the request must then be read again.
    pub(crate) fn ask_for_words(&mut self, command: ShimCommand) -> io::Result<Vec<u64>> {
        let bytes = self.ask(command)?.min(WINDOW_BYTES);
        let mut words = vec![0; bytes as usize / size_of::<u64>()];
        if bytes > 0 {
            self.attached = Default::default();
        }
        self.window.read(0, bytemuck::cast_slice_mut(&mut words));
        Ok(words)
    }

    /// Where `wanted` lies in the window, if it came with the request.
    fn attached_offset(&self, wanted: MemoryRange) -> Option<u64> {
        let mut range_start = 0;
        for range in self.attached {
            let offset = wanted.address.wrapping_sub(range.address);
            if offset <= range.bytes && wanted.bytes <= range.bytes - offset {
                return Some(range_start + offset);
            }
            range_start += range.bytes;
        }
        None
    }

    /// Fills `into` as far as the program's memory can be read. Returns the number of bytes read.
    fn read_some(&mut self, from: HostAddr, into: &mut [u8]) -> io::Result<usize> {
        let wanted = MemoryRange {
            address: from.word(),
            bytes: into.len() as u64,
        };
        if let Some(offset) = self.attached_offset(wanted) {
            self.window.read(offset, into);
            return Ok(into.len());
        }
        self.attached = Default::default();
        // The piece that has reached the window and not yet `into`, and the bytes that have done both.
        let (mut arrived, mut done) = (MemoryRange::default(), 0);
        let mut take = |window: &Window, piece: MemoryRange| {
            window.read(
                piece.window_offset(),
                &mut into[done..][..piece.bytes as usize],
            );
            done += piece.bytes as usize;
        };
        let is_accessible = self.mappings.allow(wanted, Access::Read);
        for piece in pieces(wanted) {
            self.start_asking(ShimCommand::Read(piece, is_accessible))?;
            take(&self.window, arrived);
            let bytes = self.answer()?.min(piece.bytes);
            arrived = MemoryRange { bytes, ..piece };
            if bytes < piece.bytes {
                break;
            }
        }
        self.spinning.stop_unwanted_spin(self.window.mailboxes());
        take(&self.window, arrived);
        Ok(done)
    }

    pub(crate) fn read(&mut self, from: HostAddr, into: &mut [u8]) -> Result<(), ProgramError> {
        let is_whole = self.read_some(from, into)? == into.len();
        is_whole
            .then_some(())
            .ok_or(ProgramError::BadAddress("read"))
    }

    pub(crate) fn write(&mut self, to: HostAddr, from: &[u8]) -> Result<(), ProgramError> {
        let whole = MemoryRange {
            address: to.word(),
            bytes: from.len() as u64,
        };
        // The bytes of the piece that the shim is copying, if it is.
        let (mut unanswered, mut is_whole) = (None, true);
        let is_accessible = self.mappings.allow(whole, Access::Write);
        for piece in pieces(whole).map(Some).chain([None]) {
            if let Some(piece) = piece {
                let start = piece.address.wrapping_sub(whole.address) as usize;
                self.attached = Default::default();
                (self.window).write(
                    piece.window_offset(),
                    &from[start..][..piece.bytes as usize],
                );
            }
            if let Some(bytes) = unanswered {
                is_whole = self.answer()? == bytes;
            }
            let Some(piece) = piece.filter(|_| is_whole) else {
                break;
            };
            self.start_asking(ShimCommand::Write(piece, is_accessible))?;
            unanswered = Some(piece.bytes);
        }
        self.spinning.stop_unwanted_spin(self.window.mailboxes());
        is_whole
            .then_some(())
            .ok_or(ProgramError::BadAddress("write"))
    }

    /// Reads an array. The vector grows as the array is read, so an absurd `count` fails on a bad
    /// address before it has cost any memory.
    pub(crate) fn read_array<T: bytemuck::Pod>(
        &mut self,
        from: HostAddr,
        count: u64,
    ) -> Result<Vec<T>, ProgramError> {
        let mut values = Vec::new();
        while (values.len() as u64) < count {
            let done = values.len();
            let more = (count - done as u64).min(WINDOW_BYTES / size_of::<T>() as u64) as usize;
            values.resize(done + more, T::zeroed());
            self.read(
                from.wrapping_add((done * size_of::<T>()) as u64),
                bytemuck::cast_slice_mut(&mut values[done..]),
            )?;
        }
        Ok(values)
    }

    pub(crate) fn read_value<T: bytemuck::Pod>(
        &mut self,
        from: HostAddr,
    ) -> Result<T, ProgramError> {
        let mut value = T::zeroed();
        self.read(from, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    pub(crate) fn read_c_string(&mut self, from: HostAddr) -> Result<String, ProgramError> {
        let mut text = Vec::new();
        let mut piece = [0; 256];
        loop {
            let length = self.read_some(from.wrapping_add(text.len() as u64), &mut piece)?;
            let end = piece[..length].iter().position(|byte| *byte == 0);
            text.extend(&piece[..end.unwrap_or(length)]);
            match end {
                Some(_) => return Ok(String::from_utf8_lossy(&text).into_owned()),
                None if length == 0 => return Err(ProgramError::BadAddress("read")),
                None => {}
            }
        }
    }

    /// Copies `bytes` into a new block from the program's `malloc`, and returns its address.
    pub(crate) fn copy_to_heap(&mut self, bytes: &[u8]) -> Result<HostAddr, ProgramError> {
        let block = HostAddr::new(self.ask(ShimCommand::Allocate(bytes.len() as u64))?);
        self.write(block, bytes)?;
        Ok(block)
    }
}
