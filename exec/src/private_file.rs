//! Files that have no name on any disk. The program opens them through the simulator's folder in `/proc`.

use std::fs::File;
use std::io;

use rustix::fs::{MemfdFlags, Mode};

/// A file in memory that only this user can open.
pub(crate) fn private_file(name: &str) -> io::Result<File> {
    let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    // Under `vm.memfd_noexec` the file has no bits for execution, and may get none. The loader
    // needs none to map a library.
    let mode = Mode::from_raw_mode(rustix::fs::fstat(&file)?.st_mode);
    rustix::fs::fchmod(&file, mode & Mode::RWXU)?;
    Ok(file.into())
}
