//! The code that runs inside the user's process.
//!
//! `exports` defines the symbols that the runtimes and the program call. Their handlers are in
//! `plugin`, `llvm`, `mappers`, `runtime_calls`, `mpi` and `namespaces`, and `clocks` has the clock
//! functions. All send their requests with `host_time::forward`, which adds the program's own
//! computing, over a `connection`. Beyond reading its settings and what `start` does, the shim does
//! nothing until one of its symbols is called, so it is harmless in the `make` or `sh` that starts
//! the program.

mod c;
mod call;
mod channel;
mod clocks;
mod connection;
mod crash;
mod exports;
mod heap;
mod host_time;
mod idle;
mod kernel;
mod llvm;
mod mappers;
mod mpi;
mod namespaces;
mod plugin;
mod profiling;
mod runtime_calls;
mod start;
mod unified;
mod valgrind;
mod watch;
mod window;

use std::env;
use std::sync::OnceLock;

use crate::settings::ShimSettings;

/// The server's settings, or `None` where only `LD_PRELOAD` was passed on to this process.
fn settings() -> Option<&'static ShimSettings> {
    static SETTINGS: OnceLock<Option<ShimSettings>> = OnceLock::new();
    SETTINGS
        .get_or_init(|| ShimSettings::parse(&env::var(ShimSettings::VARIABLE).ok()?))
        .as_ref()
}

/// Reads the settings at start-up, before the program can change its environment.
#[cfg_attr(shim, used, unsafe(link_section = ".init_array"))]
static START: extern "C" fn() = {
    extern "C" fn start() {
        settings();
        start::ask_server();
    }
    start
};

/// Reports the last of the program's computing, after the program's own exit handlers.
#[cfg_attr(shim, used, unsafe(link_section = ".fini_array"))]
static END: extern "C" fn() = {
    extern "C" fn end() {
        host_time::report();
    }
    end
};

/// Ends a program that cannot go on, and skips its exit handlers, which would call the shim again.
fn exit_with_error(reason: std::fmt::Arguments) -> ! {
    eprintln!("micsim: {reason}");
    c::_exit(1)
}
