//! The description of a machine: a host, its devices and the link to each.
//!
//! A [`Machine`] is a set of *figures*, such as `link.h2d.bandwidth`, from which all simulated
//! times are computed. The structs here mirror the tables of a machine file, and their comments are
//! the descriptions in its JSON Schema. `file` and `presets` load a machine, `limits` validates it,
//! and `cost` turns a kernel's work into time.
//!
//! # Adding a key
//!
//! Saved machine files must keep opening, so every new key needs a default.
//!
//! 1. Add the field to its struct here, without `#[serde(default)]`, and its range to `limits.rs`.
//! 2. Add the default to `defaults.toml`. A file that lacks the key gets that value, with a source
//!    that starts with `assumed`. The test `every_key_added_since_format_1_has_a_default` fails
//!    until this is done.
//! 3. Give each file in `presets/` a value and a source for the key.
//! 4. Describe the key in `docs/machines.md`, and run
//!    `micsim machines --schema > schemas/machine.schema.json`.

mod code_spec;
mod cost;
mod defaults;
mod document;
mod file;
mod kernel_spec;
mod limits;
mod network;
mod presets;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::code_spec::CodeSpec;
pub use self::cost::{Bound, Estimate, Estimator, Roofline, Terms};
pub use self::kernel_spec::{KernelModel, KernelSpec};
pub use self::network::{CollectivePattern, NetworkSpec};
use crate::units::{Bandwidth, Bytes, Duration, FlopRate, Frequency};

/// Everything that simulated time depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Machine {
    /// The version of the file format.
    pub format: u32,
    /// The machine's name in reports.
    pub name: String,
    /// A one-line description of the hardware.
    #[serde(default)]
    pub description: String,
    /// The host.
    pub host: HostSpec,
    /// Each of the devices.
    pub device: DeviceSpec,
    /// The link that each device has to the host.
    pub link: LinkSpec,
    /// The nodes of an MPI job, and the network between them.
    pub network: NetworkSpec,
    /// Where values come from, by dotted key. A text that starts with `assumed` marks a guess.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, String>,
}

/// The host's processors and memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HostSpec {
    /// The cores, which are also the threads of a parallel region that does not specify them.
    pub cores: u32,
    /// The double-precision rate of all cores together.
    pub peak_f64: FlopRate,
    /// The single-precision rate of all cores together.
    pub peak_f32: FlopRate,
    /// The memory bandwidth of all cores together.
    pub memory_bandwidth: Bandwidth,
    /// The time to read a clock or to test a queue. Without this cost, a polling loop would never
    /// end.
    pub poll: Duration,
    /// The figures that price a program's own host code.
    pub code: CodeSpec,
}

/// One accelerator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DeviceSpec {
    /// How many devices the machine has.
    pub count: u32,
    /// The memory capacity of each device.
    pub memory: Bytes,
    /// Cores, or streaming multiprocessors. A team runs on one.
    pub cores: u32,
    /// The hardware threads, or resident warps, of a core.
    pub threads_per_core: u32,
    /// The threads that a core needs to issue at its full rate.
    pub threads_to_saturate: u32,
    /// How many threads a core issues an instruction for in one cycle.
    pub issue_width: u32,
    /// The vector lanes that a core executes in one cycle.
    pub lanes: u32,
    /// The cores' clock.
    pub clock: Frequency,
    /// The double-precision rate of all cores together.
    pub peak_f64: FlopRate,
    /// The single-precision rate of all cores together.
    pub peak_f32: FlopRate,
    /// The memory bandwidth of all cores together.
    pub memory_bandwidth: Bandwidth,
    /// The memory bandwidth that one core can draw.
    pub core_bandwidth: Bandwidth,
    /// The memory bandwidth that one active lane can draw, as limited by the memory's latency.
    pub lane_bandwidth: Bandwidth,
    /// The rate of a copy within the device's memory.
    pub copy_bandwidth: Bandwidth,
    /// The cache of one core.
    pub cache: Bytes,
    /// The number of teams in a launch that does not specify it.
    pub teams: u32,
    /// The number of threads in each team, in a launch that does not specify it.
    pub threads: u32,
    /// The time that an empty kernel holds the cores.
    pub launch: Duration,
    /// The time until a waiting host notices that a kernel has ended.
    pub wait: Duration,
    /// The fixed cost of an allocation.
    pub alloc: Duration,
    /// The rate at which an allocation gets its pages.
    pub alloc_bandwidth: Bandwidth,
    /// The cost of a free.
    pub free: Duration,
    /// The time to start the device.
    pub startup: Duration,
    /// The fixed cost of loading an image.
    pub image_load: Duration,
    /// The figures that price a counted kernel.
    pub kernel: KernelSpec,
}

/// How payloads cross the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Protocol {
    /// GCC's protocol for the Xeon Phi. Each copy takes two offloads, and both sides copy the data
    /// through a message or a buffer.
    Intelmic,
    /// One DMA from source to destination, as Intel's compiler and CUDA do it.
    Direct,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Intelmic => "intelmic",
            Self::Direct => "direct",
        })
    }
}

/// The link between the host and one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct LinkSpec {
    /// How payloads cross the link.
    pub protocol: Protocol,
    /// Whether opposite copies can run at once. If not, both directions share the engines of `h2d`.
    pub duplex: bool,
    /// How many consecutive cards share the bandwidth of one link, as they do behind a switch.
    pub cards: u32,
    /// The host's time to issue one operation, awaited or queued.
    pub issue: Duration,
    /// The device's time to decode an offload and find its entry.
    pub dispatch: Duration,
    /// How long the host waits for a reply before it sends again.
    pub timeout: Duration,
    /// How often the host sends a request again before it treats the device as lost.
    pub retries: u32,
    /// Pageable memory is staged in pieces of this size, each while the one before it is on the
    /// link.
    pub staging_piece: Bytes,
    /// The largest copy whose host memory fits in the host's cache. A larger one is staged at the
    /// share `staging_uncached` of `staging_bandwidth`.
    pub staging_cache: Bytes,
    /// Whether all host memory is treated as pinned, to ask what pinning would gain.
    pub all_pinned: bool,
    /// The page size of unified memory, which is the least that migrates.
    pub page: Bytes,
    /// Whether each side of a program that uses unified memory can access pages that are on the
    /// other, so that no access faults.
    pub coherent: bool,
    /// Over a coherent link, so many launches use a page in place before the next one moves it to
    /// the card. The count starts again when the host touches the page.
    pub migrate_after: u32,
    /// From the host to the device.
    pub h2d: DirectionSpec,
    /// From the device to the host.
    pub d2h: DirectionSpec,
}

/// One direction of a link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DirectionSpec {
    /// The rate of a large copy from pinned memory. Copies in flight together share it.
    pub bandwidth: Bandwidth,
    /// The time that a message or copy takes before its first byte.
    pub latency: Duration,
    /// What a copy takes beyond `latency`, to set its DMA engine up.
    pub setup: Duration,
    /// The time until a waiting host notices that a copy has ended.
    pub wait: Duration,
    /// How many copies can be in flight at once.
    pub engines: u32,
    /// The fraction of `bandwidth` that is left while data flows the other way, above 0 and at most
    /// 1.
    pub opposed: f64,
    /// The bytes that a copy moves before it reaches `bandwidth`.
    pub ramp: Bytes,
    /// The extra time that a copy takes for its first `ramp` bytes. A shorter copy takes a
    /// proportional part.
    pub ramp_loss: Duration,
    /// The rate of the host's extra copy, between pageable memory or a message and pinned memory.
    pub staging_bandwidth: Bandwidth,
    /// The fixed cost of the host's extra copy.
    pub staging_latency: Duration,
    /// The fraction of `staging_bandwidth` that a copy larger than `link.staging_cache` reaches,
    /// above 0 and at most 1.
    pub staging_uncached: f64,
    /// The part of `wait` that an awaited copy of pageable memory does not pay. A driver can return
    /// from an upload once it has staged the data, before the DMA has been confirmed.
    pub staging_shortcut: Duration,
    /// The time from a page fault in unified memory until its page has arrived.
    pub fault: Duration,
    /// The bytes that one fault brings along when memory is touched in order.
    pub fault_batch: Bytes,
    /// What a prefetch of unified memory costs beyond a copy, whatever its size.
    pub prefetch: Duration,
    /// The rate at which a prefetch rewrites the page tables.
    pub remap_bandwidth: Bandwidth,
    /// The fraction of `bandwidth` that a kernel reaches when it accesses host memory directly,
    /// above 0 and at most 1.
    pub zero_copy: f64,
}

/// Which way data crosses a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// From the host to the device.
    H2d,
    /// From the device to the host.
    D2h,
}

impl Direction {
    /// Both directions.
    pub const BOTH: [Self; 2] = [Self::H2d, Self::D2h];

    /// The other direction.
    pub fn opposite(self) -> Self {
        match self {
            Self::H2d => Self::D2h,
            Self::D2h => Self::H2d,
        }
    }
}

impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::H2d => "h2d",
            Self::D2h => "d2h",
        })
    }
}

impl LinkSpec {
    /// The figures of one direction.
    pub fn direction(&self, direction: Direction) -> &DirectionSpec {
        match direction {
            Direction::H2d => &self.h2d,
            Direction::D2h => &self.d2h,
        }
    }

    /// The figures of one direction, for changing them.
    pub fn direction_mut(&mut self, direction: Direction) -> &mut DirectionSpec {
        match direction {
            Direction::H2d => &mut self.h2d,
            Direction::D2h => &mut self.d2h,
        }
    }
}
