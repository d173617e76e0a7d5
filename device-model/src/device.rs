//! The state of one simulated device.
//!
//! The device is a state machine: it changes only while it serves a request, and its reply depends
//! only on the requests so far. The methods that serve requests are in `services`, `entries` and
//! `launch`.

use std::collections::BTreeMap;
use std::io;

use micsim_sim_core::tables::{SymbolRow, TableList};
use micsim_sim_core::wire::Entry;
use micsim_sim_core::{DeviceRange, DeviceSpec, Direction, Estimator, Machine, Moment, Options};

use crate::library::Libraries;
use crate::memory::Memory;
use crate::ptx::FootprintTracker;

/// A copy that its first phase has announced, and whose second phase will carry the data.
#[derive(Clone, Copy)]
pub(crate) struct PendingCopy {
    pub(crate) direction: Direction,
    pub(crate) range: DeviceRange,
}

/// A simulated accelerator. The host talks to it through its
/// [`Endpoint`](micsim_sim_core::transport::Endpoint) implementation.
pub struct DeviceModel {
    /// The device's index in its machine.
    pub(crate) number: usize,
    pub(crate) spec: DeviceSpec,
    pub(crate) estimator: Estimator,
    pub(crate) options: Options,
    pub(crate) memory: Memory,
    pub(crate) libraries: Libraries,
    /// Records the accesses of PTX kernels, if [`Options::watch`] is set.
    pub(crate) tracker: Option<FootprintTracker>,
    /// The entries by name. The address in each row is the entry's index in [`Entry::ALL`].
    pub(crate) entries: TableList,
    /// For each pipeline, the copy that is between its two phases.
    pub(crate) pending_copies: BTreeMap<u64, PendingCopy>,
    /// When the cores are next free, as far as the device can know without the host's timeline. A
    /// kernel's `omp_get_wtime` counts from here.
    pub(crate) clock: Moment,
    /// The rounds of turns after which a PTX kernel is interrupted.
    pub(crate) max_rounds: u64,
}

impl DeviceModel {
    /// The device with the index `number` in `machine`. Its memory is mapped as it is used.
    pub fn new(number: usize, machine: &Machine, options: &Options) -> io::Result<Self> {
        let rows = (0..)
            .zip(Entry::ALL)
            .map(|(index, entry)| SymbolRow::new(entry.name(), index));
        let mut entries = TableList::default();
        entries.add(rows.collect());
        let mut memory = Memory::new(number, machine.device.memory, options.seed)?;
        let mut tracker = None;
        if options.watch {
            memory.delay_reuse();
            tracker = Some(FootprintTracker::new(memory.host_span()).map_err(io::Error::other)?);
        }
        Ok(Self {
            number,
            spec: machine.device.clone(),
            estimator: Estimator::new(machine.device.clone()),
            options: options.clone(),
            tracker,
            memory,
            libraries: Libraries::new(number),
            entries,
            pending_copies: BTreeMap::new(),
            clock: Moment::START,
            max_rounds: u64::MAX,
        })
    }

    /// Interrupts each PTX kernel once its warps have had so many rounds of turns. Unlike
    /// [`Options::interrupt`], this stops a kernel at the same point in every run and on every engine.
    pub fn limit_rounds(&mut self, rounds: u64) {
        self.max_rounds = rounds;
        // Only on one thread do the rounds of all teams come in their order.
        self.options.jobs = Some(std::num::NonZeroUsize::MIN);
    }
}
