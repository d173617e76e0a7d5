//! The settings of a run that are not properties of the simulated hardware.
//!
//! A [`Machine`](crate::Machine) says what is simulated. [`Options`] say how: the seed, the faults
//! to inject, the PTX engine and so on. Both the host runtime and each device get a copy.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::fault_plan::FaultPlan;
use crate::progress::Progress;
use crate::transport::Transport;
use crate::work::Engine;

/// When queued commands change memory. The choice does not affect simulated times.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// The seed picks one of the orders that queues and waits allow. A program that lacks a wait
    /// then gives wrong results for some seeds.
    #[default]
    Seeded,
    /// Each command takes effect inside the call that queues it.
    InOrder,
}

/// A flag with which another thread can stop a PTX kernel that runs for too long. Clones share the
/// flag.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Stops the running kernel, and every later one.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Lets kernels run again.
    pub fn lower(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    /// Whether kernels are to stop.
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// The settings of a run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Decides the contents of uninitialized memory, the order of queued work and of host threads,
    /// and random faults.
    pub seed: u64,
    /// Where the devices' code runs.
    pub transport: Transport,
    /// How devices execute PTX.
    pub engine: Engine,
    /// The most threads on which a device runs the teams of a large PTX kernel, or `None` for one on
    /// each core. Results and simulated times are the same.
    pub jobs: Option<NonZeroUsize>,
    /// When the effects of queued work happen.
    pub schedule: Schedule,
    /// If set, host buffers hold no data and copies carry no payload, which saves real time and
    /// memory. Simulated times are the same.
    pub timing_only: bool,
    /// If set, each launch of a PTX kernel records the bytes that it accessed, as a
    /// [`Footprint`](crate::Footprint). Simulated times are the same.
    pub watch: bool,
    /// If set together with `watch`, devices also look inside each launch for the checker: for
    /// races between its threads, and for what becomes of loaded values. Simulated times are the same.
    pub check_kernels: bool,
    /// The faults to inject.
    pub faults: FaultPlan,
    /// Lets another thread stop PTX kernels.
    pub interrupt: Interrupt,
    /// Lets another thread see how far the run has got.
    pub progress: Option<Progress>,
}

impl Options {
    /// The same options with this seed.
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The same options with this transport.
    pub fn with_transport(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    /// The same options with this schedule.
    pub fn with_schedule(self, schedule: Schedule) -> Self {
        Self { schedule, ..self }
    }

    /// The same options with these faults.
    pub fn with_faults(self, faults: FaultPlan) -> Self {
        Self { faults, ..self }
    }
}
