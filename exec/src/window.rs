//! The memory that the server shares with the shim on one connection.
//!
//! It is an anonymous file, which holds the window, then the mailboxes, and then the log of the
//! host's computing. The server maps the first two. The program can write to them at any moment, so
//! the window's bytes are only ever copied, and never borrowed.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;

use memmap2::MmapRaw;
use micsim_shim::{
    HOST_LOG_BYTES, HOST_LOG_OFFSET, MAILBOXES_BYTES, MAILBOXES_OFFSET, Mailboxes, WINDOW_BYTES,
};
use rustix::fs::SealFlags;

use crate::private_file::private_file;

pub(crate) struct Window {
    file: File,
    mapping: MmapRaw,
}

#[allow(unsafe_code)]
impl Window {
    pub(crate) fn new() -> io::Result<Self> {
        let file = private_file("micsim-window")?;
        file.set_len(MAILBOXES_OFFSET + MAILBOXES_BYTES as u64)?;
        // An access to a mapped page that the program had cut off would end the simulator.
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        let mapping = MmapRaw::map_raw(&file)?;
        Ok(Self { file, mapping })
    }

    /// The descriptor by which the shim opens the file.
    pub(crate) fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// Fills `into` from `offset` on. It must end within the window.
    pub(crate) fn read(&self, offset: u64, into: &mut [u8]) {
        assert!(offset <= WINDOW_BYTES && into.len() as u64 <= WINDOW_BYTES - offset);
        // SAFETY: the range is within the mapping, whose file cannot shrink, and `into` is outside
        // it. If the program writes meanwhile, only the values of the copied bytes are affected.
        unsafe {
            let from = self.mapping.as_ptr().add(offset as usize);
            from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len());
        }
    }

    /// Puts as many of `bytes` as fit into the window from `offset` on, and returns their number.
    pub(crate) fn write(&mut self, offset: u64, bytes: &[u8]) -> u64 {
        assert!(offset <= WINDOW_BYTES);
        let length = bytes.len().min((WINDOW_BYTES - offset) as usize);
        // SAFETY: the range is within the mapping, whose file cannot shrink, and nothing borrows it.
        unsafe {
            let to = self.mapping.as_mut_ptr().add(offset as usize);
            to.copy_from_nonoverlapping(bytes.as_ptr(), length);
        }
        length as u64
    }

    pub(crate) fn mailboxes(&self) -> &Mailboxes {
        // SAFETY: the mapping has a whole page at this offset, and its file cannot shrink. Mailboxes
        // consist of atomics, for which any bytes are valid.
        unsafe { &*self.mapping.as_ptr().add(MAILBOXES_OFFSET as usize).cast() }
    }

    /// The log of host computing, of this many `bytes`.
    pub(crate) fn host_log(&self, bytes: u64) -> io::Result<Vec<u8>> {
        let mut log = vec![0; HOST_LOG_BYTES.min(bytes as usize)];
        self.file.read_exact_at(&mut log, HOST_LOG_OFFSET)?;
        Ok(log)
    }
}
