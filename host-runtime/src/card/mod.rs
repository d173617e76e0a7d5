//! The host's driver for one simulated card, which plays the part of GCC's intelmic plugin.
//!
//! A [`Card`] turns each operation into the messages of the offload protocol, sends them to the
//! device's end of the link, and adds to the operation's job the stages of time that they take. It
//! never moves a clock: the runtime puts the finished job on the timeline.
//!
//! This file has the card's life cycle. `operations` and `images` say which messages each operation
//! needs, `messages` sends one, `handler` serves the device while a request is under way, `retries`
//! gets a message through a faulty link, and `faults` decides which faults strike.

mod faults;
mod handler;
mod images;
mod messages;
mod operations;
mod retries;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use micsim_sim_core::link::StageBuilder;
use micsim_sim_core::shared_memory::PageAccess;
use micsim_sim_core::timeline::Job;
use micsim_sim_core::transport::{Connection, Endpoint};
use micsim_sim_core::wire::{Control, Entry, Request, Service};
use micsim_sim_core::{
    Bytes, DeviceAddr, DeviceFault, DeviceId, DeviceRange, Duration, Estimator, Event, Footprint,
    KernelName, Machine, Moment, Observers, Options,
};

use self::faults::FaultInjector;
use self::images::LoadedImage;
use self::messages::EntryCall;
use crate::device::Properties;
use crate::error::{Error, Loss, Operation, Result};
use crate::host::Modules;

/// Makes the device's end of the card with a given number. This crate cannot import the device
/// model, so whoever makes a runtime supplies this function.
pub type MakeEndpoint = Box<dyn FnMut(usize) -> io::Result<Box<dyn Endpoint>> + Send>;

/// What a card needs to know about the operation that it is working on.
pub(crate) struct OperationContext<'a> {
    /// What errors call the operation.
    pub(crate) operation: Operation,
    /// Collects the stages of the operation's messages.
    pub(crate) job: &'a mut Job,
    pub(crate) observers: &'a mut Observers,
    /// The host's images and functions, which the card may refer to or call.
    pub(crate) modules: &'a Modules,
    /// The in-order pipeline that carries the operation: that of its queue or of its host thread.
    pub(crate) pipeline: u64,
    /// When the host issued the operation.
    pub(crate) issued: Moment,
    /// The same moment on the clock that leaves start-up out, by which faults are scheduled.
    pub(crate) run_time: Duration,
    pub(crate) progress: Option<&'a micsim_sim_core::Progress>,
}

/// A card starts at its first use, and is lost when it is shut down, dies or cannot be reached.
/// Only a card that was shut down can go back to `NotStarted`.
enum CardState {
    NotStarted,
    Running(Box<dyn Connection>),
    Lost(Loss),
}

/// Counts the changes of a card that make its mapping table out of date. The table keeps the epoch
/// that it last saw, and catches up when the card's is different.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Epoch {
    /// How often the card has lost all that it held.
    pub(crate) losses: u64,
    /// How often an image has been loaded or unloaded.
    image_changes: u64,
}

/// What the host knows of one card, and its connection to that card.
pub(crate) struct Card {
    pub(crate) epoch: Epoch,
    /// The memory accesses of the last launch, until they are taken.
    pub(crate) footprint: Option<Arc<Footprint>>,
    /// The pages of the host's memory that the last launch touched, until they are taken.
    pub(crate) page_accesses: Vec<PageAccess>,
    number: usize,
    machine: Arc<Machine>,
    estimator: Estimator,
    state: CardState,
    faults: FaultInjector,
    /// How many offloads have been sent. Each carries its number.
    offloads: u32,
    /// The size of each block that the host has allocated.
    blocks: BTreeMap<DeviceAddr, u64>,
    /// The sum of the sizes in `blocks`.
    allocated: u64,
    images: Vec<LoadedImage>,
    /// The names of the loaded images' kernels, by address.
    kernels: BTreeMap<DeviceAddr, Arc<KernelName>>,
}

impl Card {
    pub(crate) fn new(number: usize, machine: Arc<Machine>, options: &Options) -> Self {
        Self {
            number,
            estimator: Estimator::new(machine.device.clone()),
            machine,
            state: CardState::NotStarted,
            faults: FaultInjector::new(number, options),
            offloads: 0,
            blocks: BTreeMap::new(),
            allocated: 0,
            images: Vec::new(),
            epoch: Epoch::default(),
            footprint: None,
            page_accesses: Vec::new(),
            kernels: BTreeMap::new(),
        }
    }

    pub(crate) fn properties(&self) -> Properties {
        let memory = self.machine.device.memory;
        Properties {
            name: self.machine.name.clone(),
            vendor: "micsim".into(),
            driver: concat!("micsim ", env!("CARGO_PKG_VERSION")).into(),
            memory,
            free_memory: Bytes(memory.0.saturating_sub(self.allocated)),
            shares_memory: false,
        }
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(self.state, CardState::Running(_))
    }

    pub(crate) fn is_unstarted(&self) -> bool {
        matches!(self.state, CardState::NotStarted)
    }

    /// Lets a card that was shut down start again. A dead card stays dead.
    pub(crate) fn allow_restart(&mut self) {
        if matches!(self.state, CardState::Lost(Loss::Ended)) {
            self.state = CardState::NotStarted;
        }
    }

    /// Fails, in the name of `operation`, if the card has been lost.
    pub(crate) fn ensure_not_lost(&self, operation: Operation) -> Result<()> {
        match &self.state {
            CardState::Lost(cause) => Err(Error::Lost {
                device: self.id(),
                operation,
                cause: cause.clone(),
            }),
            _ => Ok(()),
        }
    }

    /// Starts the card over `connection`, with the steps of GCC's plugin: create the process,
    /// initialise its server, and call the `init_proc` entry.
    pub(crate) fn start(
        &mut self,
        context: &mut OperationContext<'_>,
        connection: io::Result<Box<dyn Connection>>,
    ) -> Result<()> {
        match connection {
            Ok(connection) => self.state = CardState::Running(connection),
            Err(error) => {
                let cause = Loss::NotStarted(error.to_string());
                return Err(self.mark_lost(context.operation, cause, context.observers));
            }
        }
        self.stages(context).delay(self.machine.device.startup);
        for control in [
            Control::ProcessCreate,
            Control::GetFunctionHandles,
            Control::PipelineCreate,
        ] {
            self.emit_control(control, context.observers);
        }
        let words = [self.number as u32, self.machine.device.count, 0, 0];
        let misc = words.into_iter().flat_map(u32::to_le_bytes).collect();
        let request = Request::new(Service::Init, misc, Vec::new(), false);
        self.control(context, Control::ServerInit, request)?;
        self.offload(context, EntryCall::new(Entry::InitProc, &[], &[]))?;
        Ok(())
    }

    /// Shuts the card down, if it is running.
    pub(crate) fn end(&mut self, observers: &mut Observers) {
        if self.is_running() {
            self.emit_control(Control::ProcessDestroy, observers);
            self.mark_lost(Operation::Init, Loss::Ended, observers);
        }
    }

    /// Reports a control step that sends no message in the simulation.
    fn emit_control(&self, control: Control, observers: &mut Observers) {
        observers.emit(Event::Control {
            card: self.number,
            control,
            misc: 0,
            returned: 0,
        });
    }

    /// Loses the card if the fault plan kills it before `run_time`. The runtime calls this after
    /// each wait, because a card can die while no message is being sent.
    pub(crate) fn ensure_alive_at(
        &mut self,
        operation: Operation,
        run_time: Duration,
        observers: &mut Observers,
    ) -> Result<()> {
        if self.is_running() && self.faults.is_dead_by(run_time) {
            return Err(self.mark_lost(operation, Loss::Died, observers));
        }
        Ok(())
    }

    /// Drops the connection, which ends the device's thread, and forgets what the device held.
    /// Returns the error for `operation`.
    fn mark_lost(&mut self, operation: Operation, cause: Loss, observers: &mut Observers) -> Error {
        self.state = CardState::Lost(cause.clone());
        for (start, len) in std::mem::take(&mut self.blocks) {
            observers.emit(Event::Freed {
                card: self.number,
                block: DeviceRange::new(start, len),
            });
        }
        self.epoch.losses += 1;
        self.allocated = 0;
        self.images.clear();
        self.kernels.clear();
        Error::Lost {
            device: self.id(),
            operation,
            cause,
        }
    }

    fn id(&self) -> DeviceId {
        DeviceId::Card(self.number)
    }

    /// The error for a `fault` that this card has reported.
    fn device_error(&self, context: &OperationContext<'_>, fault: DeviceFault) -> Error {
        Error::Device {
            device: self.id(),
            operation: context.operation,
            fault,
        }
    }

    /// A builder that adds stages on this card's link to the current operation.
    fn stages<'a>(&'a self, context: &'a mut OperationContext<'_>) -> StageBuilder<'a> {
        self.stage_builder(context.job)
    }

    /// A builder that adds stages on this card's link to `job`.
    pub(crate) fn stage_builder<'a>(&'a self, job: &'a mut Job) -> StageBuilder<'a> {
        let slowdown = self.faults.slowdown;
        StageBuilder::new(&self.machine, self.number, slowdown, &mut job.stages)
    }
}
