//! The vocabulary and the models that micsim's host side and device side share.
//!
//! The host runtime and the device model never import each other, so whatever both need is here.
//! Neither side's state is.
//!
//! | Topic | Start at |
//! |---|---|
//! | Units and addresses | [`Duration`], [`Bytes`], [`HostAddr`], [`DeviceAddr`], [`ByteSet`] |
//! | Hardware and the cost of a kernel | [`Machine`], [`Work`], [`Roofline`], [`profile`], [`Estimate`] |
//! | The cost of a program's own host code | [`HostCounts`], [`HostSpec::thread_time`] |
//! | The cost of a transfer, and when things happen | [`link`], [`timeline`] |
//! | Messages between the two sides | [`wire`], [`transport`], [`tables`], [`shared_memory`] |
//! | Device code | [`Image`], [`Kernel`], [`DeviceFault`] |
//! | Operations, and events about them | [`OperationInfo`], [`event`], [`movement`], [`Footprint`] |
//! | The settings of a run | [`Options`], [`FaultPlan`], [`Rng`] |
//! | Reading users' files | [`Source`], [`InputError`] |

#![forbid(unsafe_code)]

mod address;
mod byte_set;
mod demangle;
pub mod event;
mod fault;
mod fault_plan;
mod footprint;
mod host_counts;
mod host_step;
mod host_work;
mod image;
mod input;
mod job;
mod kernel;
pub mod launch_shape;
pub mod link;
mod machine;
pub mod movement;
pub mod notation;
mod operation;
mod options;
pub mod profile;
mod progress;
mod race;
mod range_index;
mod rng;
pub mod shared_memory;
pub mod source_context;
mod source_place;
pub mod tables;
pub mod timeline;
pub mod transport;
mod units;
mod value_flow;
pub mod wire;
mod work;

pub use address::{DeviceAddr, DeviceRange, HostAddr, HostRange};
pub use byte_set::ByteSet;
pub use demangle::demangled;
pub use event::{Event, Observer, Observers};
pub use fault::{Access, DeviceFault};
pub use fault_plan::{Fault, FaultKind, FaultPlan, Trigger};
pub use footprint::{AccessExtent, ArgumentPointer, Footprint, LineAccesses, TeamExtent};
pub use host_counts::{HostCounts, MissCounts, StretchCounts};
pub use host_work::{HostProfile, HostTime};
pub use image::{Image, Linkage, PtxSource, Variable};
pub use input::{InputError, Source, unknown_name};
pub use kernel::{Allocator, Kernel, KernelServices, Routine};
pub use machine::{
    Bound, CodeSpec, CollectivePattern, DeviceSpec, Direction, DirectionSpec, Estimate, Estimator,
    HostSpec, KernelModel, KernelSpec, LinkSpec, Machine, NetworkSpec, Protocol, Roofline, Terms,
};
pub use operation::{
    Activity, Agent, DeviceId, Issuer, KernelName, MemoryKind, OperationId, OperationInfo, Queue,
    Resource, ResourceSlot,
};
pub use options::{Interrupt, Options, Schedule};
pub use progress::{Progress, ProgressReading};
pub use race::{KernelRace, KernelThread, RaceKind, RacingAccess};
pub use range_index::RangeIndex;
pub use rng::Rng;
pub use source_place::{SourcePlace, read_source, read_source_bytes};
pub use transport::Transport;
pub use units::{Bandwidth, Bytes, Duration, FlopRate, Frequency, Moment, UnitError};
pub use value_flow::{AddressPairs, LoadUse, ValueFlow, ValueUse};
pub use work::{Engine, Geometry, Model, Work};
