//! Prices one launch after another. Programs repeat a launch many times, so the last price is kept.

use std::sync::Arc;

use super::Estimate;
use crate::machine::DeviceSpec;
use crate::profile::KernelProfile;
use crate::work::Work;

/// [`DeviceSpec::estimate`] for the launches on one device.
#[doc(hidden)]
pub struct Estimator {
    device: DeviceSpec,
    last: Option<(Work, Option<Arc<KernelProfile>>, Estimate)>,
}

impl Estimator {
    /// The estimator for `device`.
    pub fn new(device: DeviceSpec) -> Self {
        Self { device, last: None }
    }

    /// The price of a launch that did `work`.
    #[inline]
    pub fn estimate(&mut self, work: &Work, profile: Option<&Arc<KernelProfile>>) -> &Estimate {
        let is_repeat = self
            .last
            .as_ref()
            .is_some_and(|(last_work, last_profile, _)| {
                last_work == work
                    && last_profile.as_ref().map(Arc::as_ptr) == profile.map(Arc::as_ptr)
            });
        if !is_repeat {
            self.last = None;
        }
        let (.., estimate) = self.last.get_or_insert_with(|| {
            let estimate = self.device.estimate(work, profile.map(Arc::as_ref));
            (*work, profile.cloned(), estimate)
        });
        estimate
    }
}
