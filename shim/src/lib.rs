//! The shim that `micsim exec` preloads into a user's program, and the messages that the shim
//! exchanges with the server in the `micsim-exec` crate.
//!
//! The shim is libgomp's plugin for nvptx devices, and CUDA's driver for LLVM's libomptarget. It
//! also interposes on both runtimes' map calls and on the clocks. It decides nothing: it sends each
//! call as a [`Request`] with the raw arguments, and obeys the [`ShimCommand`]s with which the
//! server replies. Only the server knows what the arguments mean in each version of a runtime.
//!
//! This crate is compiled twice. The build script compiles it with `--cfg shim` and no dependencies
//! into the shared library. Cargo then compiles it as an ordinary crate, which gives the server the
//! message types and, in [`LIBRARY`], the bytes of that library.

mod driver_messages;
mod host_log;
mod mailbox;
mod message;
pub mod mpi;
mod settings;
// Only the build script's compilation exports the shim's symbols. Cargo's only checks the code.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[cfg_attr(not(shim), allow(dead_code))]
#[allow(unsafe_code)]
mod shim;
mod start_order;
#[cfg(not(shim))]
mod tool_source;

pub use driver_messages::{CONTEXT_ARGUMENT, LEVEL_ARGUMENT, Substitution};
pub use host_log::{HOST_LOG_BYTES, HOST_LOG_OFFSET, HostLogEntry};
pub use mailbox::{MAILBOXES_BYTES, MAILBOXES_OFFSET, Mailbox, Mailboxes};
pub use message::WatchState;
pub use message::{
    CallPhase, MemoryRange, PIECE_BYTES, Request, ShimCommand, WINDOW_BYTES, own_symbol,
};
pub use settings::{Clock, ShimSettings};
pub use start_order::{START_ORDER_BYTES, StartOrder};
#[cfg(not(shim))]
pub use tool_source::TOOL_SOURCE;

/// The shim as a shared library.
#[cfg(not(shim))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/shim.so"));

/// The shared library that is named as CUDA's driver, and gets its functions from the shim.
#[cfg(not(shim))]
pub static STAND_IN_DRIVER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stand_in_driver.so"));
