//! The simulated accelerator of micsim: its memory, its protocol entries and its PTX engines.
//!
//! A [`DeviceModel`] is the far end of a link. It receives requests from the host runtime, which it
//! knows only through the wire format of `micsim-sim-core`, and performs their effects. It reports
//! what a kernel did; the host's timeline decides when each operation happens.
//!
//! A request passes through these modules, each of which uses only later ones:
//!
//! | Module | Job |
//! |---|---|
//! | `services` | Checks a request, and dispatches on its service |
//! | `entries` | The eleven offload entries, which read their arguments through `call` |
//! | `launch` | Runs a Rust or a PTX kernel |
//! | `device` | The state of one device |
//! | `library` | Loaded images and their symbol tables |
//! | `ptx` | The interpreter and the compiler for PTX |
//! | `memory` | Allocation, bounds checks and the count of memory traffic |

mod call;
mod device;
mod entries;
mod hash;
mod launch;
mod library;
mod memory;
mod ptx;
mod services;

pub use device::DeviceModel;
