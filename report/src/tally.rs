//! Adds a run's events up into a [`Report`].
//!
//! Every system has a [`Tally`] among its observers. The tally keeps only sums, by category of
//! work, by card and by kernel, so its memory does not grow with the length of the run.

use std::collections::BTreeMap;
use std::sync::Arc;

use micsim_check::KernelLog;
use micsim_sim_core::wire::Entry;
use micsim_sim_core::{
    DeviceId, Duration, Event, KernelName, Machine, Observer, OperationInfo, Work,
};

use crate::assumptions::FigureUsage;
use crate::category::{CATEGORIES, Category};
use crate::explanation::{LEAST_SHARE, explain};
use crate::host_functions::HostFunctionTotals;
use crate::kernel_limits::KernelLimits;
use crate::paging::PagingTally;
use crate::report::{Busy, DeviceReport, KernelReport, Report, Status, Traffic};
use crate::time_range::PartUsage;

#[derive(Clone, Copy, Default)]
struct CategoryTotal {
    time: Duration,
    /// Stays zero unless the category is one of copies.
    traffic: Traffic,
}

/// A total for each of [`CATEGORIES`].
#[derive(Clone, Default)]
struct CategoryTotals([CategoryTotal; CATEGORIES.len()]);

#[derive(Clone, Default)]
struct CardTotals {
    categories: CategoryTotals,
    allocated_bytes: u64,
    peak_bytes: u64,
}

#[derive(Default)]
struct KernelTotals {
    launches: u64,
    time: Duration,
    flops: u64,
    bytes: u64,
    instructions: u64,
    limits: KernelLimits,
}

/// The observer that adds events up into a [`Report`].
pub struct Tally {
    /// The totals over the host and all cards.
    whole_run: CategoryTotals,
    cards: Vec<CardTotals>,
    kernels: BTreeMap<Arc<KernelName>, KernelTotals>,
    kernel_log: KernelLog,
    paging: PagingTally,
    host_functions: HostFunctionTotals,
    entry_calls: [u64; Entry::ALL.len()],
    usage: FigureUsage,
    parts: PartUsage,
}

impl Tally {
    /// Creates an empty tally for the cards of `machine`.
    pub fn new(machine: &Machine) -> Self {
        let cards = vec![CardTotals::default(); machine.device.count as usize];
        Self {
            whole_run: CategoryTotals::default(),
            cards,
            kernels: BTreeMap::new(),
            kernel_log: KernelLog::default(),
            paging: PagingTally::new(machine.link.page),
            host_functions: HostFunctionTotals::default(),
            entry_calls: Default::default(),
            usage: FigureUsage::new(machine),
            parts: PartUsage::new(machine),
        }
    }

    /// Builds the report of a run on `machine` that has taken `startup` and then `time`. The caller
    /// adds what events do not carry: the status, the strategy, the digest and the findings.
    pub fn report(
        &self,
        machine: &Machine,
        seed: u64,
        startup: Duration,
        time: Duration,
    ) -> Report {
        let whole_run = self.whole_run.report(0);
        let devices = self
            .cards
            .iter()
            .map(|card| card.categories.report(card.peak_bytes));
        let kernels = self.kernel_reports(machine);
        let entry_names = Entry::ALL.map(Entry::short_name);
        let breakdown = self.parts.breakdown(time);
        let mut machine = machine.clone();
        machine.sources.clear();
        Report {
            format: 1,
            status: Status::Ok,
            error: None,
            environment_failed: false,
            program_status: None,
            host_time: None,
            host_only: false,
            machine,
            params: BTreeMap::new(),
            strategy: None,
            knobs: BTreeMap::new(),
            seed,
            startup_s: startup.secs(),
            time_s: time.secs(),
            time_range_s: breakdown.range().map(|end| Duration::from_secs(end).secs()),
            breakdown,
            busy_s: whole_run.busy_s,
            h2d: whole_run.h2d,
            d2h: whole_run.d2h,
            d2d: whole_run.d2d,
            paging: self.paging.report(),
            devices: devices.collect(),
            ranks: Vec::new(),
            kernels,
            host_functions: self.host_functions.report(),
            variables: Vec::new(),
            directives: Vec::new(),
            entries: entry_names.into_iter().zip(self.entry_calls).collect(),
            digest: None,
            checked: None,
            findings: Vec::new(),
            notes: self.usage.note(time).into_iter().collect(),
        }
    }

    fn kernel_reports(&self, machine: &Machine) -> Vec<KernelReport> {
        let all_kernels: Duration = self.kernels.values().map(|totals| totals.time).sum();
        let mut reports = Vec::new();
        for (name, totals) in &self.kernels {
            let record = self.kernel_log.get(name);
            let if_main = record.filter(|record| record.time >= all_kernels.scaled(LEAST_SHARE));
            let explanation = if_main.map(|record| explain(name, record, &machine.device));
            reports.push(totals.report(name, explanation));
        }
        reports
    }

    /// Applies `change` to the total of the operation's category, for the run and for its card.
    fn update_totals(&mut self, operation: &OperationInfo, change: impl Fn(&mut CategoryTotal)) {
        let Some(category) = Category::index_of(operation.activity) else {
            return;
        };
        change(&mut self.whole_run.0[category]);
        if let DeviceId::Card(card) = operation.device {
            change(&mut self.cards[card].categories.0[category]);
        }
    }
}

impl Observer for Tally {
    fn observe(&mut self, event: &Event<'_>) {
        self.usage.observe(event);
        self.parts.observe(event);
        self.kernel_log.observe(event);
        match *event {
            Event::Busy {
                operation,
                start,
                end,
                ..
            } => self.update_totals(operation, |total| total.time += end - start),
            Event::Copied { operation } => self.update_totals(operation, |total| {
                total.traffic.bytes = total.traffic.bytes.saturating_add(operation.bytes);
                total.traffic.copies += 1;
            }),
            Event::Paged(traffic) => self.paging.add(traffic),
            Event::Offload { entry, .. } => self.entry_calls[entry as usize] += 1,
            Event::Launched {
                operation,
                work,
                profile,
                estimate,
                time,
            } => {
                if let Some(name) = &operation.kernel {
                    let totals = match self.kernels.get_mut(name) {
                        Some(totals) => totals,
                        None => self.kernels.entry(name.clone()).or_default(),
                    };
                    totals.add_launch(work, time);
                    if let Some(estimate) = estimate {
                        totals.limits.add_launch(estimate, profile.map(Arc::as_ref));
                    }
                }
            }
            Event::HostComputed { functions, .. } => self.host_functions.add(functions),
            Event::Allocated { card, block } => {
                let card = &mut self.cards[card];
                card.allocated_bytes += block.len;
                card.peak_bytes = card.peak_bytes.max(card.allocated_bytes);
            }
            Event::Freed { card, block } => self.cards[card].allocated_bytes -= block.len,
            _ => {}
        }
    }
}

impl CategoryTotals {
    fn report(&self, peak_bytes: u64) -> DeviceReport {
        let [alloc, h2d, d2h, d2d, kernel, host, mpi] = self.0.map(|total| total.time.secs());
        let busy_s = Busy {
            alloc,
            h2d,
            d2h,
            d2d,
            kernel,
            host,
            mpi,
        };
        let [_, h2d, d2h, d2d, ..] = self.0.map(|total| total.traffic);
        DeviceReport {
            busy_s,
            h2d,
            d2h,
            d2d,
            peak_bytes,
        }
    }
}

impl KernelTotals {
    fn add_launch(&mut self, work: &Work, time: Duration) {
        self.launches += 1;
        self.time += time;
        self.flops = self.flops.saturating_add(work.flops());
        self.bytes = self.bytes.saturating_add(work.bytes());
        self.instructions = self.instructions.saturating_add(work.instructions);
    }

    fn report(&self, kernel: &KernelName, explanation: Option<String>) -> KernelReport {
        let [occupancy, lane_use, sector_use] = self.limits.shares();
        KernelReport {
            name: kernel.name.clone(),
            display_name: kernel.display_name.clone(),
            launches: self.launches,
            time_s: self.time.secs(),
            flops: self.flops,
            bytes: self.bytes,
            instructions: self.instructions,
            bound: self.limits.bound(),
            occupancy,
            lane_use,
            sector_use,
            explanation,
            file: kernel.place.as_ref().map(|place| place.file.clone()),
            line: kernel.place.as_ref().map(|place| place.line),
        }
    }
}
