//! Carries the messages of one connection: through its mailboxes while the server spins for them,
//! and else over its socket.
//!
//! The server decides when spinning pays. The shim spins for a command only after it has found the
//! server's mailbox open, and only until the server closes the shim's.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::ptr::{self, NonNull};

use super::{idle, kernel, valgrind};
use crate::mailbox::{MAILBOXES_BYTES, MAILBOXES_OFFSET, Mailboxes};
use crate::message::ShimCommand;

/// Where the mailboxes are mapped if there is room, a page for each descriptor. That is far from
/// the program's own mappings, whose addresses then do not depend on when connections are opened.
const PREFERRED_ADDRESS: u64 = 0x2a00_0000_0000;
/// The same near the end of the 64 GiB that Valgrind gives a program.
const PREFERRED_UNDER_VALGRIND: u64 = 0xf_f000_0000;

/// A mapping of a connection's mailboxes.
pub(super) struct MappedMailboxes(NonNull<Mailboxes>);

// SAFETY: the mapping belongs to the whole process, and holds only atomics.
unsafe impl Send for MappedMailboxes {}

impl MappedMailboxes {
    /// Maps the mailboxes in a connection's `file`.
    pub(super) fn new(file: &File) -> Option<Self> {
        let first = if valgrind::is_running() {
            PREFERRED_UNDER_VALGRIND
        } else {
            PREFERRED_ADDRESS
        };
        let descriptor = file.as_raw_fd() as u64;
        let preferred = first + descriptor * MAILBOXES_BYTES as u64;
        let address = kernel::map_shared(descriptor, MAILBOXES_OFFSET, MAILBOXES_BYTES, preferred)?;
        NonNull::new(ptr::with_exposed_provenance_mut(address)).map(Self)
    }

    fn get(&self) -> &Mailboxes {
        // SAFETY: the page is mapped until `self` is dropped, and the server has sealed the file
        // against shrinking. Mailboxes consist of atomics, for which any bytes are valid.
        unsafe { self.0.as_ref() }
    }
}

impl Drop for MappedMailboxes {
    fn drop(&mut self) {
        // SAFETY: `new` made this mapping, and no reference to it outlives `self`.
        unsafe { kernel::unmap(self.0.addr().get(), MAILBOXES_BYTES) };
    }
}

/// The two ways that a connection's messages can take.
#[derive(Clone, Copy)]
pub(super) struct Channel<'a> {
    pub(super) socket: &'a UnixStream,
    pub(super) mailboxes: Option<&'a MappedMailboxes>,
}

impl Channel<'_> {
    /// Sends a request or an answer, which [`Self::receive`] must follow.
    pub(super) fn send(mut self, message: &[u8]) -> io::Result<()> {
        if let Some(Mailboxes { to_server, to_shim }) = self.mailboxes.map(MappedMailboxes::get) {
            to_shim.open();
            if to_server.post(message) {
                return Ok(());
            }
            to_shim.close();
        }
        self.socket.write_all(message)
    }

    /// Sends a request that has no reply. It takes the socket, and so does the next, which must not overtake it.
    pub(super) fn notify(mut self, message: &[u8]) -> io::Result<()> {
        if let Some(mailboxes) = self.mailboxes {
            mailboxes.get().to_server.close();
        }
        self.socket.write_all(message)
    }

    /// Waits for the next command to the thread with this id.
    pub(super) fn receive(mut self, thread: u64) -> io::Result<ShimCommand> {
        let mut bytes = [0; ShimCommand::BYTES];
        let has_mail = self.mailboxes.is_some_and(|mailboxes| {
            mailboxes.get().to_shim.spin();
            mailboxes.get().to_shim.take(&mut bytes)
        });
        if !has_mail {
            idle::wait_for(self.socket, thread);
            self.socket.read_exact(&mut bytes)?;
        }
        ShimCommand::decode(&bytes).ok_or(io::ErrorKind::InvalidData.into())
    }
}
