//! The cost model for kernels: from counted or declared work to time.
//!
//! [`DeviceSpec::estimate`] is the way in. A PTX kernel has a profile, which [`counted`] prices.
//! This file prices [`Work`] alone, which is all that a Rust kernel or a scenario declares.
//!
//! That is a roofline model. Arithmetic, instruction issue and memory traffic proceed in parallel, so
//! a kernel takes as long as the slowest of the three, plus the fixed cost of a launch. On a
//! device, each time also depends on how much of the hardware the launch occupies.
//!
//! For example, 10^9 flops take 10 ms on 10 cores with a peak of 100 Gflop/s. With only 5 teams,
//! half of the cores are idle, and the same flops take 20 ms.

mod caches;
mod counted;
mod estimate;
mod estimator;
mod host;
#[cfg(test)]
mod tests;

use self::counted::{Pricing, largest};
pub use self::estimate::{Bound, Estimate, Terms};
pub use self::estimator::Estimator;
use super::{DeviceSpec, HostSpec, KernelModel};
use crate::profile::KernelProfile;
use crate::units::{Duration, FlopRate};
use crate::work::{Geometry, Model, Work};

/// The lanes in a warp. In GCC's code for an accelerator, each thread is one warp.
const WARP_LANES: u32 = 32;
/// The most threads in a team that GCC's device runtime has room for.
const MAX_OPENMP_THREADS: u32 = 32;
/// The most lanes in a team.
const MAX_TEAM_LANES: u32 = 1024;
/// The most OpenACC workers in a team if their vectors are longer than a warp. Each such worker
/// needs one of the team's hardware barriers.
const MAX_WIDE_WORKERS: u32 = 15;

/// The time that a kernel needs of each resource. The resources work in parallel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Roofline {
    /// Floating-point operations.
    pub arithmetic: Duration,
    /// Issuing instructions.
    pub issuing: Duration,
    /// Memory traffic.
    pub memory: Duration,
}

impl Roofline {
    /// From the seconds of arithmetic, issuing and memory traffic at full efficiency.
    fn new(seconds: [f64; 3], efficiency: f64) -> Self {
        let [arithmetic, issuing, memory] =
            seconds.map(|seconds| Duration::from_secs(seconds / efficiency));
        Self {
            arithmetic,
            issuing,
            memory,
        }
    }

    /// The longest of the three times, which is the time of the kernel without its launch.
    pub fn time(&self) -> Duration {
        self.arithmetic.max(self.issuing).max(self.memory)
    }
}

/// How much of a device one launch keeps busy.
struct Occupancy {
    /// The effective number of busy cores. With 11 teams on 10 cores, one core runs two teams, so
    /// the launch is as fast as on 5.5 evenly loaded cores.
    busy_cores: f64,
    /// The threads that run at once on the busiest core.
    resident_threads: f64,
    /// The fraction of a core's full issue rate that those threads reach.
    issue_fraction: f64,
}

impl DeviceSpec {
    /// Fills in the dimensions that a launch left at zero, and applies OpenMP's limit on threads.
    #[doc(hidden)]
    pub fn resolve(&self, asked: Geometry) -> Geometry {
        let lanes = nonzero_or(asked.lanes, WARP_LANES);
        let threads = match asked.model {
            // OpenMP's number is only an upper limit, and a core runs no more threads than it has.
            Model::OpenMp => nonzero_or(asked.threads, self.threads)
                .min(self.threads_per_core)
                .min(MAX_OPENMP_THREADS),
            Model::OpenAcc => nonzero_or(asked.threads, self.threads.min(max_workers(lanes))),
        };
        Geometry {
            model: asked.model,
            teams: nonzero_or(asked.teams, self.teams),
            threads,
            lanes,
        }
    }

    /// The price of a launch that did `work`. Without a profile, it is that of the roofline.
    #[doc(hidden)]
    pub fn estimate(&self, work: &Work, profile: Option<&KernelProfile>) -> Estimate {
        match profile {
            Some(profile) if self.kernel.model != KernelModel::Roofline => {
                Pricing::new(self, profile).estimate()
            }
            _ => self.roofline_estimate(work),
        }
    }

    fn roofline_estimate(&self, work: &Work) -> Estimate {
        let roofline = self.roofline(work);
        let terms = Terms {
            memory: roofline.memory.secs(),
            arithmetic: roofline.arithmetic.secs(),
            issue: roofline.issuing.secs(),
            fixed: self.launch.secs(),
            ..Terms::default()
        };
        let peak = if work.flops_f32 > work.flops_f64 {
            "device.peak_f32"
        } else {
            "device.peak_f64"
        };
        // The time if the kernel had enough threads to saturate the memory.
        let saturated = self.memory_bandwidth.time_for(work.bytes()).secs() / work.efficiency;
        let of_memory = if terms.memory <= saturated * 1.01 {
            (Bound::MemoryBandwidth, "device.memory_bandwidth")
        } else if self.lane_bandwidth < self.core_bandwidth {
            (Bound::Latency, "device.lane_bandwidth")
        } else {
            (Bound::MemoryBandwidth, "device.core_bandwidth")
        };
        let (longest, (bound, figure)) = largest([
            (terms.arithmetic, (Bound::Arithmetic, peak)),
            (terms.issue, (Bound::Issue, "device.clock")),
            (terms.memory, of_memory),
        ]);
        let occupancy = self.occupancy(work);
        let resident = occupancy.busy_cores * occupancy.resident_threads;
        Estimate {
            time: self.launch + roofline.time(),
            bound: if longest > terms.fixed {
                bound
            } else {
                Bound::Launch
            },
            figure,
            terms,
            occupancy: resident / (f64::from(self.cores) * f64::from(self.threads_per_core)),
            memory_bytes: work.bytes() as f64,
            l2_bytes: work.bytes() as f64,
        }
    }

    /// How long `work` holds the cores by its roofline, the launch included.
    pub fn kernel_time(&self, work: &Work) -> Duration {
        self.launch + self.roofline(work).time()
    }

    /// How long each of the device's resources would take over `work`, if the others were free.
    pub fn roofline(&self, work: &Work) -> Roofline {
        let occupancy = self.occupancy(work);
        let seconds = [
            self.arithmetic_seconds(work, &occupancy),
            self.issuing_seconds(work, &occupancy),
            self.memory_seconds(work, &occupancy),
        ];
        Roofline::new(seconds, work.efficiency)
    }

    fn occupancy(&self, work: &Work) -> Occupancy {
        let teams = nonzero_or(work.teams, self.cores);
        let threads = nonzero_or(work.threads, self.threads_per_core);
        // Teams do not move between cores, so the core with the most teams sets the pace.
        let teams_per_core = teams.div_ceil(self.cores);
        let resident_threads = threads
            .saturating_mul(teams_per_core)
            .min(self.threads_per_core);
        let resident_threads = f64::from(resident_threads);
        Occupancy {
            busy_cores: f64::from(teams) / f64::from(teams_per_core),
            resident_threads,
            issue_fraction: (resident_threads / f64::from(self.threads_to_saturate)).min(1.0),
        }
    }

    /// The time at the peak rates, stretched by the cores and the issue slots that stay idle.
    fn arithmetic_seconds(&self, work: &Work, occupancy: &Occupancy) -> f64 {
        let at_peak = seconds_at_peak(work, self.peak_f64, self.peak_f32);
        at_peak * f64::from(self.cores) / (occupancy.busy_cores * occupancy.issue_fraction)
    }

    /// The time that the busiest core needs to issue its instructions. That core has at least an
    /// even share of them, and at least those of the busiest team.
    fn issuing_seconds(&self, work: &Work, occupancy: &Occupancy) -> f64 {
        let busiest_team_share = work.busiest_team_issues as f64 / work.issues.max(1) as f64;
        let busiest_core_share = busiest_team_share.max(1.0 / occupancy.busy_cores);
        let cycles_per_second = self.clock.per_second() * occupancy.issue_fraction;
        self.issue_cycles(work) * busiest_core_share / cycles_per_second
    }

    /// The time of the memory traffic, at the lowest of three limits on bandwidth: that of the
    /// active lanes, that of the busy cores, and that of the memory itself.
    fn memory_seconds(&self, work: &Work, occupancy: &Occupancy) -> f64 {
        let lanes_per_core = occupancy.resident_threads * active_lanes(work);
        let lane_limit = lanes_per_core * self.lane_bandwidth.per_second();
        let per_core = self.core_bandwidth.per_second().min(lane_limit);
        let core_limit = occupancy.busy_cores * per_core;
        work.bytes() as f64 / self.memory_bandwidth.per_second().min(core_limit)
    }

    /// The cycles that one core would need to issue all of `work`.
    ///
    /// An issue for one lane takes one slot, of which a cycle has `issue_width`. An issue for a
    /// whole warp takes as many cycles as the core's `lanes` need for it, and at least a slot. The
    /// cost of a partly active warp is interpolated between the two.
    fn issue_cycles(&self, work: &Work) -> f64 {
        let slot = 1.0 / f64::from(self.issue_width);
        let whole_warp = slot.max(f64::from(WARP_LANES) / f64::from(self.lanes));
        let further_lanes = work.instructions.saturating_sub(work.issues) as f64;
        work.issues as f64 * slot + further_lanes * (whole_warp - slot) / f64::from(WARP_LANES - 1)
    }
}

impl HostSpec {
    /// How long `work` takes on all the host's cores.
    pub fn kernel_time(&self, work: &Work) -> Duration {
        self.roofline(work).time()
    }

    /// How long each of the host's resources would take over `work`, if the others were free.
    pub fn roofline(&self, work: &Work) -> Roofline {
        let memory = work.bytes() as f64 / self.memory_bandwidth.per_second();
        Roofline::new(
            [
                seconds_at_peak(work, self.peak_f64, self.peak_f32),
                0.0,
                memory,
            ],
            work.efficiency,
        )
    }
}

/// Estimates how many lanes of a warp are active, averaged over the lanes' instructions, on the
/// assumption that each issue is either for one lane or for all.
///
/// An average over issues would give more weight to the runtime's scalar code, which moves no data,
/// and would so slow down a vector loop. Declared work has no instruction count, and uses all
/// lanes.
fn active_lanes(work: &Work) -> f64 {
    let all = f64::from(WARP_LANES);
    if work.instructions == 0 {
        return all;
    }
    let issues_per_instruction = work.issues as f64 / work.instructions as f64;
    (1.0 + all * (1.0 - issues_per_instruction)).clamp(1.0, all)
}

/// The most OpenACC workers that fit in a team, if each has a vector of `lanes`.
fn max_workers(lanes: u32) -> u32 {
    let workers = (MAX_TEAM_LANES / lanes).max(1);
    if lanes > WARP_LANES {
        workers.min(MAX_WIDE_WORKERS)
    } else {
        workers
    }
}

fn nonzero_or(value: u32, default: u32) -> u32 {
    if value == 0 { default } else { value }
}

fn seconds_at_peak(work: &Work, peak_f64: FlopRate, peak_f32: FlopRate) -> f64 {
    work.flops_f64 as f64 / peak_f64.per_second() + work.flops_f32 as f64 / peak_f32.per_second()
}
