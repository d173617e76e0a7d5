//! Describes an operation, such as a copy or a launch: its id, its device and queue, and the
//! hardware that it holds.
//!
//! The runtime fills in an [`OperationInfo`] when the host issues the operation. The timeline
//! charges time to that description, and events pass it on to observers.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use crate::demangle::demangled;
use crate::{Direction, SourcePlace};

/// The host, or one of the machine's cards.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceId {
    /// The host itself, as a device that shares its memory.
    Host,
    /// The card with this number, from 0.
    Card(usize),
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("the host"),
            Self::Card(number) => write!(f, "device {number}"),
        }
    }
}

/// One of a device's in-order queues. Any number will do: a queue exists from its first use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue(pub u32);

/// What kind of host memory a copy uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MemoryKind {
    /// Ordinary memory, which is copied through a pinned staging area.
    #[default]
    Pageable,
    /// Memory that a DMA engine can reach.
    Pinned,
    /// Unified memory whose pages move as they are touched.
    Faulted,
    /// Unified memory whose pages are moved ahead of their use.
    Prefetched,
    /// Pinned memory that a kernel reads or writes in place, across the link.
    Mapped,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pageable => "pageable",
            Self::Pinned => "pinned",
            Self::Faulted => "faulted",
            Self::Prefetched => "prefetched",
            Self::Mapped => "mapped",
        })
    }
}

/// What time is spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Activity {
    /// Starting a device, or loading or unloading an image.
    Startup,
    /// Allocating or freeing.
    Alloc,
    /// A copy across the link, with its messages and staging.
    Copy(Direction),
    /// A copy within a device, or between two.
    DeviceCopy,
    /// A kernel on a card, with its messages.
    Kernel,
    /// The host's own work.
    Host,
    /// A rank's wait in an MPI function.
    Mpi,
    /// An MPI message or collective on its way.
    Message {
        /// Whether it crosses the network.
        between_nodes: bool,
    },
}

/// A piece of hardware that only a fixed number of operations can hold at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Resource {
    /// A DMA engine. On a link that is not duplex, both directions use those of `H2d`.
    Dma(Direction),
    /// The host thread that copies to or from pinned memory.
    Staging(Direction),
    /// The device's cores, which run one kernel at a time.
    Cores,
    /// A node's way into the network. The node's number stands in place of a card's.
    Network,
}

/// Which of a card's resources an operation holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourceSlot {
    /// The card's number.
    pub card: usize,
    /// The kind of resource.
    pub resource: Resource,
    /// Which resource of that kind, where the card has several.
    pub index: u32,
}

/// A kernel as reports name it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelName {
    /// The kernel's name in the image.
    pub name: String,
    /// The name that people are shown, which is `name` demangled.
    pub display_name: String,
    /// The kernel's source line, if the image has debug information.
    pub place: Option<SourcePlace>,
}

impl Ord for KernelName {
    /// Each launch is looked up by its kernel's name, which is most often the very value that the table has.
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        if std::ptr::eq(self, other) {
            return Ordering::Equal;
        }
        (&self.name, &self.display_name, &self.place).cmp(&(
            &other.name,
            &other.display_name,
            &other.place,
        ))
    }
}

impl PartialOrd for KernelName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl KernelName {
    /// The kernel `name`, from `place`.
    pub fn new(name: impl Into<String>, place: Option<SourcePlace>) -> Self {
        let name = name.into();
        Self {
            display_name: demangled(&name).into(),
            name,
            place,
        }
    }
}

/// Identifies one operation of a run: a copy, a launch, an allocation, or a stretch of host work.
///
/// Ids rise in the order of issue. The events about an operation carry its id, from the directive
/// that asked for the operation to its slices on the timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct OperationId(u64);

impl OperationId {
    /// The id of the operation that is issued after this one.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// The host thread that issues an operation. Outside a user's program it is always the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Issuer {
    /// The process's number, from 0. The ranks of an MPI job are numbered in their order.
    pub process: u32,
    /// The thread's number in its process, from 0 in the order in which threads were first served.
    pub thread: u32,
    /// The process's rank, if an MPI launcher has started it.
    pub rank: Option<u32>,
}

/// The operation that time is charged to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperationInfo {
    /// The operation's id.
    pub id: OperationId,
    /// The device that the operation is for.
    pub device: DeviceId,
    /// The operation's queue, or `None` if the host awaits the operation.
    pub queue: Option<Queue>,
    /// What the operation's time counts as.
    pub activity: Activity,
    /// The number of bytes copied or allocated.
    pub bytes: u64,
    /// For a copy, whether the host memory is pinned or pageable.
    pub memory: MemoryKind,
    /// For a launch, the kernel.
    pub kernel: Option<Arc<KernelName>>,
    /// The thread that issued the operation.
    pub issuer: Issuer,
}

impl OperationInfo {
    /// An awaited operation with no bytes and no kernel.
    pub fn new(id: OperationId, device: DeviceId, activity: Activity) -> Self {
        Self {
            id,
            device,
            queue: None,
            activity,
            bytes: 0,
            memory: MemoryKind::default(),
            kernel: None,
            issuer: Issuer::default(),
        }
    }
}

/// Who spends a slice of time on an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Agent {
    /// The host's thread: its own work, issuing an operation, or noticing its end.
    Host,
    /// The operation's queue, or the host that awaits the operation, while no resource is held.
    /// This is the time of messages and of the entries' own work.
    Pipeline,
    /// The queue or the awaiting host, while the operation holds this resource.
    Resource(ResourceSlot),
}
