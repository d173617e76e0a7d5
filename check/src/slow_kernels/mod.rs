//! Finds out why kernels are slow, for `--explain` and for the checker's warnings on speed.
//!
//! A [`KernelLog`] keeps each kernel's total time and the counts of its longest launch. `causes`
//! then tries each known cause of slowness on that launch: it changes the counts as the remedy
//! would, and has the cost model price them again. A cause is reported only if its remedy makes the
//! model's time clearly shorter, so nothing is blamed that another limit hides.

mod causes;

use std::collections::BTreeMap;
use std::sync::Arc;

use micsim_sim_core::profile::KernelProfile;
use micsim_sim_core::{DeviceSpec, Duration, Estimate, Event, KernelName, Work};

pub use self::causes::Cause;
use crate::diagnostic::{Diagnostic, Diagnostics, Location};

/// A kernel gets warnings only if it takes this share of the whole run.
const LEAST_KERNEL_SHARE: f64 = 0.05;
/// A cause gets a warning only if its remedy would save this share of the whole run.
const LEAST_SAVED_SHARE: f64 = 0.02;

/// The launches of one kernel on the cards.
pub struct KernelRecord {
    /// How often the kernel was launched.
    pub launches: u64,
    /// The time of all those launches.
    pub time: Duration,
    /// The work of the longest launch.
    pub work: Work,
    /// The counts of the longest launch, unless its work was declared.
    pub profile: Option<Arc<KernelProfile>>,
    /// The price of the longest launch.
    pub estimate: Estimate,
}

impl KernelRecord {
    /// What slows the longest launch on `device`, in the order in which to mend it.
    pub fn causes(&self, device: &DeviceSpec) -> Vec<Cause> {
        match &self.profile {
            Some(profile) => causes::find(device, &self.work, profile, &self.estimate),
            None => Vec::new(),
        }
    }

    /// The time of all launches if each gained as much from the remedy as the longest one does.
    pub fn time_without(&self, cause: &Cause) -> Duration {
        self.time.scaled(cause.remaining_share)
    }
}

/// A [`KernelRecord`] for each kernel that has run on a card.
#[derive(Default)]
pub struct KernelLog(BTreeMap<Arc<KernelName>, KernelRecord>);

impl KernelLog {
    /// Takes note of `event` if it is a launch on a card.
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) {
        let Event::Launched {
            operation,
            work,
            profile,
            estimate: Some(estimate),
            time,
        } = *event
        else {
            return;
        };
        let Some(name) = &operation.kernel else {
            return;
        };
        let this_launch = |launches, time| KernelRecord {
            launches,
            time,
            work: *work,
            profile: profile.cloned(),
            estimate: *estimate,
        };
        let Some(record) = self.0.get_mut(name) else {
            self.0.insert(name.clone(), this_launch(1, time));
            return;
        };
        record.launches += 1;
        record.time += time;
        if estimate.time > record.estimate.time {
            *record = this_launch(record.launches, record.time);
        }
    }

    /// The record of the kernel `name`.
    pub fn get(&self, name: &KernelName) -> Option<&KernelRecord> {
        self.0.get(name)
    }

    /// Adds a warning for each cause that has a kind of finding and costs a real share of the run.
    pub(crate) fn report(
        &self,
        device: &DeviceSpec,
        run_time: Duration,
        diagnostics: &mut Diagnostics,
    ) {
        let least_time = run_time.scaled(LEAST_KERNEL_SHARE);
        let least_saving = run_time.scaled(LEAST_SAVED_SHARE);
        for (name, record) in self.0.iter().filter(|(_, record)| record.time > least_time) {
            for cause in record.causes(device) {
                let saving = record.time - record.time_without(&cause);
                let Some(kind) = cause.kind.filter(|_| saving > least_saving) else {
                    continue;
                };
                let location = match cause.place.or_else(|| name.place.clone()) {
                    Some(place) => Location::Line(place, Default::default()),
                    None => Location::Described(format!("kernel `{}`", name.display_name)),
                };
                let warning = Diagnostic::warning(kind, location, cause.description)
                    .count(record.launches)
                    .saving(saving)
                    .related_line(name.place.as_ref(), "in this kernel")
                    .help(cause.remedy);
                diagnostics.add(warning);
            }
        }
    }
}
