//! Adds up how long each resource of a run worked for each part of the model.

use micsim_sim_core::{
    Activity, Bound, DeviceId, Direction, Duration, Event, LinkSpec, Machine, MemoryKind,
    OperationInfo,
};

use super::errors::ModelPart;
use super::{PartSeconds, TimeBreakdown};

/// A copy of this size spends about half of its time on fixed costs.
const HALF_FIXED_BYTES: f64 = 65536.0;

/// The work of one card's resources, which can overlap.
#[derive(Clone, Default)]
struct CardUsage {
    allocator: PartSeconds,
    uploads: PartSeconds,
    downloads: PartSeconds,
    cores: PartSeconds,
}

/// The observer's part of a [`TimeBreakdown`].
pub(crate) struct PartUsage {
    link: LinkSpec,
    launch: Duration,
    cards: Vec<CardUsage>,
    host: PartSeconds,
}

impl PartUsage {
    pub(crate) fn new(machine: &Machine) -> Self {
        Self {
            link: machine.link.clone(),
            launch: machine.device.launch,
            cards: Vec::new(),
            host: PartSeconds::default(),
        }
    }

    /// A slice of a launch or of the host's work does not say what priced it. It is first counted
    /// for a default part, from which the event that tells the price then moves its time.
    #[inline]
    pub(crate) fn observe(&mut self, event: &Event<'_>) {
        match *event {
            Event::Busy {
                operation,
                start,
                end,
                ..
            } => self.add_slice(operation, (end - start).secs()),
            Event::Launched {
                operation,
                profile,
                estimate,
                time,
                ..
            } => match (operation.device, estimate) {
                (DeviceId::Card(card), Some(estimate)) => {
                    let part = match profile {
                        // What the start of a device runtime costs has not been measured.
                        Some(_) if estimate.bound == Bound::Launch => return,
                        Some(_) => ModelPart::CountedKernels,
                        None => ModelPart::DeclaredKernels,
                    };
                    let time = estimate.time - self.launch;
                    reassign(
                        &mut self.card(card).cores,
                        ModelPart::FixedCosts,
                        part,
                        time,
                    );
                }
                _ => self.reassign_on_host(ModelPart::DeclaredHostKernels, time),
            },
            _ => {}
        }
    }

    /// The breakdown of a run that has taken `time`. Cards work side by side, so the busiest
    /// stands for all.
    pub(crate) fn breakdown(&self, time: Duration) -> TimeBreakdown {
        let resources_of =
            |card: &CardUsage| [card.allocator, card.uploads, card.downloads, card.cores];
        let busy = |resources: &[PartSeconds; 4]| resources.iter().flatten().sum::<f64>();
        let cards = self.cards.iter().map(resources_of);
        let busiest = cards.max_by(|a, b| busy(a).total_cmp(&busy(b)));
        let mut resources = Vec::from(busiest.unwrap_or_default());
        resources.push(self.host);
        // A run that has failed may have launches whose slices never came.
        for seconds in resources.iter_mut().flatten() {
            *seconds = seconds.max(0.0);
        }
        TimeBreakdown::new(time.secs(), resources)
    }

    fn card(&mut self, card: usize) -> &mut CardUsage {
        if self.cards.len() <= card {
            self.cards.resize(card + 1, CardUsage::default());
        }
        &mut self.cards[card]
    }

    fn reassign_on_host(&mut self, part: ModelPart, time: Duration) {
        reassign(&mut self.host, ModelPart::Stated, part, time);
    }

    fn add_slice(&mut self, operation: &OperationInfo, seconds: f64) {
        const FIXED: usize = ModelPart::FixedCosts as usize;
        match (operation.activity, operation.device) {
            (Activity::Host, _) => self.host[ModelPart::Stated as usize] += seconds,
            (Activity::Alloc, DeviceId::Card(card)) => self.card(card).allocator[FIXED] += seconds,
            (Activity::Kernel, DeviceId::Card(card)) => self.card(card).cores[FIXED] += seconds,
            (Activity::DeviceCopy, DeviceId::Card(card)) => {
                add_copy(
                    &mut self.card(card).cores,
                    ModelPart::DeclaredKernels,
                    operation,
                    seconds,
                );
            }
            (Activity::Copy(direction), DeviceId::Card(card)) => {
                let part = self.part_of_copy(operation.memory);
                let engine = match direction {
                    Direction::H2d => &mut self.card(card).uploads,
                    Direction::D2h => &mut self.card(card).downloads,
                };
                add_copy(engine, part, operation, seconds);
            }
            _ => {}
        }
    }

    fn part_of_copy(&self, memory: MemoryKind) -> ModelPart {
        match memory {
            _ if self.link.has_two_phases(memory) => ModelPart::TwoPhaseCopies,
            MemoryKind::Pinned => ModelPart::PinnedCopies,
            MemoryKind::Pageable => ModelPart::PageableCopies,
            MemoryKind::Prefetched => ModelPart::Prefetches,
            _ => ModelPart::DemandPaging,
        }
    }
}

/// Shares the `seconds` of a slice of `copy` between the fixed costs and the copy's own `part`.
fn add_copy(resource: &mut PartSeconds, part: ModelPart, copy: &OperationInfo, seconds: f64) {
    let fixed = seconds * HALF_FIXED_BYTES / (HALF_FIXED_BYTES + copy.bytes as f64);
    resource[ModelPart::FixedCosts as usize] += fixed;
    resource[part as usize] += seconds - fixed;
}

fn reassign(resource: &mut PartSeconds, from: ModelPart, to: ModelPart, time: Duration) {
    resource[from as usize] -= time.secs();
    resource[to as usize] += time.secs();
}
