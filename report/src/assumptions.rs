//! How much of a run's time rests on machine figures that are only assumed.
//!
//! A machine file gives a source for each figure, and a source that starts with "assumed" marks a
//! guess. A guess matters only if the run leans on it. So [`FigureUsage`] counts what the run does, and
//! afterwards estimates the time that each figure accounts for: 1,000 launches at a `device.launch`
//! of 5 us account for 5 ms. The estimate feeds only a note in the report, never a simulated time.

use std::collections::BTreeMap;

use micsim_sim_core::wire::Entry;
use micsim_sim_core::{
    Activity, DeviceId, Direction, Duration, Estimate, Event, Machine, MemoryKind, Observer,
    OperationInfo, Work,
};

/// The words by which the note on assumed figures is known. The list of the figures follows them.
pub const RESTS_ON_ASSUMED_FIGURES: &str = "rests on assumed figures";
/// Assumed figures get a note when together they account for this share of the time.
const NOTED_SHARE: f64 = 0.05;
/// A figure that accounts for a smaller share is not counted.
const MIN_SHARE: f64 = 0.01;
/// The note names this many figures.
const MAX_NAMED: usize = 4;

/// The copies in one direction with one kind of host memory.
#[derive(Clone, Copy, Default)]
struct CopyCounts {
    awaited: u64,
    queued: u64,
    /// The bytes of all the copies, awaited or queued.
    bytes: u64,
    queued_bytes: u64,
}

/// Time by a figure's dotted key, such as `link.h2d.bandwidth`.
#[derive(Default)]
struct FigureTimes(BTreeMap<String, Duration>);

impl FigureTimes {
    fn add(&mut self, key: impl Into<String>, time: Duration) {
        *self.0.entry(key.into()).or_default() += time;
    }
}

/// An observer that counts what a run does, to estimate which assumed figures its time rests on.
pub struct FigureUsage {
    /// The machine, whose `sources` hold only the assumed figures.
    machine: Machine,
    /// The time of kernels and of copies on a device, by the key of the figure that limits them.
    work_times: BTreeMap<&'static str, Duration>,
    entry_calls: [u64; Entry::ALL.len()],
    copies: BTreeMap<(Direction, MemoryKind), CopyCounts>,
    awaited_launches: u64,
    allocated_bytes: u64,
}

impl FigureUsage {
    /// Creates empty counts for a run on `machine`.
    pub fn new(machine: &Machine) -> Self {
        let mut machine = machine.clone();
        let sources = &mut machine.sources;
        sources.retain(|_, source| source.starts_with("assumed"));
        Self {
            machine,
            work_times: BTreeMap::new(),
            entry_calls: Default::default(),
            copies: BTreeMap::new(),
            awaited_launches: 0,
            allocated_bytes: 0,
        }
    }

    /// Sets all the counts back to zero.
    pub fn clear(&mut self) {
        *self = Self::new(&self.machine);
    }

    /// Returns the key of each assumed figure with its share of the run's `time`, greatest first.
    /// The list is empty if together they account for less than 5%.
    pub fn assumed(&self, time: Duration) -> Vec<(String, f64)> {
        let mut shares = Vec::new();
        for (key, spent) in self.times_by_figure().0 {
            let share = spent.secs() / time.secs();
            let is_assumed = self.machine.sources.contains_key(&key);
            if is_assumed && spent > Duration::ZERO && share >= MIN_SHARE {
                shares.push((key, share));
            }
        }
        shares.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        if total_share(&shares) < NOTED_SHARE {
            shares.clear();
        }
        shares
    }

    /// The report's note on the assumed figures, if they matter to a run of this `time`.
    pub(crate) fn note(&self, time: Duration) -> Option<String> {
        let assumed = self.assumed(time);
        if assumed.is_empty() {
            return None;
        }
        let percent = 100.0 * total_share(&assumed).min(1.0);
        let named = assumed.iter().take(MAX_NAMED);
        let mut keys = Vec::from_iter(named.map(|(key, _)| key.as_str())).join(", ");
        if assumed.len() > MAX_NAMED {
            keys += " and others";
        }
        Some(format!(
            "up to {percent:.0}% of this time {RESTS_ON_ASSUMED_FIGURES}: {keys}."
        ))
    }

    /// The time that each figure accounts for, as if no work overlapped.
    fn times_by_figure(&self) -> FigureTimes {
        let mut times = FigureTimes::default();
        for (key, time) in &self.work_times {
            times.add(*key, *time);
        }
        self.add_entry_times(&mut times);
        self.add_copy_times(&mut times);
        self.add_opposed_times(&mut times);
        times
    }

    /// Adds the costs of calling the protocol's entries, start-up aside.
    fn add_entry_times(&self, times: &mut FigureTimes) {
        let Machine { device, link, .. } = &self.machine;
        let calls = |entry: Entry| self.entry_calls[entry as usize];
        let start_up = calls(Entry::InitProc) + calls(Entry::TableP1) + calls(Entry::TableP2);
        let offloads = self.entry_calls.iter().sum::<u64>() - start_up;
        // A two-phase copy is two offloads, which the host issues as one operation.
        let issued = offloads - calls(Entry::Host2TgtP2) - calls(Entry::Tgt2HostP2);
        let allocating = device.alloc_bandwidth.time_for(self.allocated_bytes);
        times.add("device.alloc", device.alloc * calls(Entry::Alloc));
        times.add("device.alloc_bandwidth", allocating);
        times.add("device.free", device.free * calls(Entry::Free));
        times.add("device.launch", device.launch * calls(Entry::Run));
        times.add("device.wait", device.wait * self.awaited_launches);
        times.add("link.issue", link.issue * issued);
        times.add("link.dispatch", link.dispatch * offloads);
        times.add("link.h2d.latency", link.h2d.latency * offloads);
        times.add("link.d2h.latency", link.d2h.latency * offloads);
    }

    fn add_copy_times(&self, times: &mut FigureTimes) {
        let Machine { device, link, .. } = &self.machine;
        for (&(direction, memory), copies) in &self.copies {
            for (figure, time) in self.copy_terms(direction, memory, copies) {
                times.add(format!("link.{direction}.{figure}"), time);
            }
            if link.has_two_phases(memory) {
                let on_device = device.copy_bandwidth.time_for(copies.bytes);
                times.add("device.copy_bandwidth", on_device);
            } else if memory != MemoryKind::Mapped {
                // A kernel's own accesses to mapped memory are not issued by the host.
                times.add("link.issue", link.issue * copies.queued);
            }
        }
    }

    /// Adds the most that copies can lose to traffic in the other direction. Queued copies can meet
    /// for as long as the less busy direction has any.
    fn add_opposed_times(&self, times: &mut FigureTimes) {
        let link = &self.machine.link;
        if !link.duplex {
            return;
        }
        let [up, down] = Direction::BOTH.map(|direction| self.queued_time(direction));
        let overlap = up.min(down);
        for direction in Direction::BOTH {
            let lost = overlap.scaled(1.0 / link.direction(direction).opposed - 1.0);
            times.add(format!("link.{direction}.opposed"), lost);
        }
    }

    /// Splits the time of `copies` among the figures of their direction, by each figure's name.
    fn copy_terms(
        &self,
        direction: Direction,
        memory: MemoryKind,
        copies: &CopyCounts,
    ) -> Vec<(&str, Duration)> {
        let link = &self.machine.link;
        let spec = link.direction(direction);
        let count = copies.awaited + copies.queued;
        let bytes = copies.bytes;
        let wire = spec.bandwidth.time_for(bytes);
        let staging = [
            ("staging_latency", spec.staging_latency * count),
            ("staging_bandwidth", spec.staging_bandwidth.time_for(bytes)),
        ];
        // An awaited DMA is measured as a whole, and `wait` is what the other fixed costs leave of
        // that measurement. So all its fixed costs are as certain as `wait` is.
        let awaited_dma = link.issue + spec.latency + spec.setup + spec.wait;
        let dma = [
            ("wait", awaited_dma * copies.awaited),
            ("latency", spec.latency * copies.queued),
            ("setup", spec.setup * copies.queued),
        ];
        let mut terms = vec![("bandwidth", wire)];
        match memory {
            _ if link.has_two_phases(memory) => {
                terms.extend(staging);
                terms.push(("wait", spec.wait * copies.awaited));
            }
            MemoryKind::Faulted => {
                let faults = (bytes as f64 / spec.fault_batch.0 as f64).max(count as f64);
                terms.push(("fault", spec.fault.scaled(faults)));
            }
            MemoryKind::Mapped => terms = vec![("zero_copy", wire.scaled(1.0 / spec.zero_copy))],
            MemoryKind::Pageable => {
                terms.extend(staging);
                terms.extend(dma);
            }
            MemoryKind::Prefetched => {
                terms.push(("prefetch", spec.prefetch * count));
                terms.push(("remap_bandwidth", spec.remap_bandwidth.time_for(bytes)));
                terms.extend(dma);
            }
            _ => terms.extend(dma),
        }
        terms
    }

    /// The time that the bytes of the queued copies in `direction` spend on the wire.
    fn queued_time(&self, direction: Direction) -> Duration {
        let bandwidth = self.machine.link.direction(direction).bandwidth;
        let mut time = Duration::ZERO;
        for ((copy_direction, _), copies) in &self.copies {
            if *copy_direction == direction {
                time += bandwidth.time_for(copies.queued_bytes);
            }
        }
        time
    }

    /// Returns the key of the figure that limits the host as it does `work`, and the host's time.
    fn limiting_host_figure(&self, work: &Work) -> (&'static str, Duration) {
        let roofline = self.machine.host.roofline(work);
        let time = roofline.time();
        let key = match (time == roofline.arithmetic, work.flops_f32 > work.flops_f64) {
            (true, true) => "host.peak_f32",
            (true, false) => "host.peak_f64",
            (false, _) => "host.memory_bandwidth",
        };
        (key, time)
    }

    fn count_copy(&mut self, operation: &OperationInfo) {
        let Activity::Copy(direction) = operation.activity else {
            let time = self.machine.device.copy_bandwidth.time_for(operation.bytes);
            *self.work_times.entry("device.copy_bandwidth").or_default() += time;
            return;
        };
        let key = (direction, operation.memory);
        let copies = self.copies.entry(key).or_default();
        copies.bytes = copies.bytes.saturating_add(operation.bytes);
        if operation.queue.is_some() {
            copies.queued += 1;
            copies.queued_bytes = copies.queued_bytes.saturating_add(operation.bytes);
        } else {
            copies.awaited += 1;
        }
    }

    /// Puts `time` of an MPI message down to the network's figure that weighs more for its `bytes`.
    fn count_message(&mut self, between_nodes: bool, bytes: u64, time: Duration) {
        let (latency, bandwidth) = self.machine.network.figures(between_nodes);
        let key = match (between_nodes, bandwidth.time_for(bytes) > latency) {
            (true, true) => "network.bandwidth",
            (true, false) => "network.latency",
            (false, true) => "network.local_bandwidth",
            (false, false) => "network.local_latency",
        };
        *self.work_times.entry(key).or_default() += time;
    }

    fn count_launch(
        &mut self,
        operation: &OperationInfo,
        work: &Work,
        estimate: Option<&Estimate>,
    ) {
        if operation.device != DeviceId::Host && operation.queue.is_none() {
            self.awaited_launches += 1;
        }
        if work.flops() > 0 || work.bytes() > 0 || work.issues > 0 {
            let (key, time) = match estimate {
                Some(estimate) => (estimate.figure, estimate.time - self.machine.device.launch),
                None => self.limiting_host_figure(work),
            };
            *self.work_times.entry(key).or_default() += time;
        }
    }
}

fn total_share(shares: &[(String, f64)]) -> f64 {
    shares.iter().map(|(_, share)| share).sum()
}

impl Observer for FigureUsage {
    #[inline]
    fn observe(&mut self, event: &Event<'_>) {
        match *event {
            Event::Offload { entry, .. } => self.entry_calls[entry as usize] += 1,
            Event::Allocated { block, .. } => {
                self.allocated_bytes = self.allocated_bytes.saturating_add(block.len);
            }
            Event::Busy {
                operation,
                start,
                end,
                ..
            } => {
                if let Activity::Message { between_nodes } = operation.activity {
                    self.count_message(between_nodes, operation.bytes, end - start);
                }
            }
            Event::Copied { operation } => self.count_copy(operation),
            Event::Launched {
                operation,
                work,
                estimate,
                ..
            } => self.count_launch(operation, work, estimate),
            _ => {}
        }
    }
}
