//! Finds what a warp has to wait for, by following its values from operation to operation.
//!
//! A warp issues in order, but the driver schedules the instructions between two *fences* freely. A
//! fence is a branch, a call or a barrier, and for loads also a store that they may alias. So within
//! such a stretch only the flow of data counts, and it gives two things:
//!
//! - The *waits* for loads of arrays. Loads that do not depend on each other share a wait. Waits
//!   are numbered, and each value knows the last one that must be over before it is ready.
//! - The longest *chain* of other dependent operations.

use micsim_sim_core::profile::NOMINAL_WAIT;

use super::machine_code::{Delay, RESULT};
use crate::ptx::code::Register;

/// The nominal cycles of a step of each [`Delay`]. They only decide which chain is the longest.
const STEP_CYCLES: [u64; Delay::COUNT] = [3, 16, 4, 8, 30, 200];

/// When a value is ready.
#[derive(Clone, Copy, Default)]
pub(super) struct Ready {
    /// The nominal cycles of the longest chain that leads to the value.
    cycles: u64,
    /// The number of that chain's last [`Link`], from 1, or 0 for an empty chain.
    link: u32,
    /// The number of the last wait that the value needs, or 0.
    pub(super) wait: u32,
}

impl Ready {
    /// When both are ready.
    #[inline]
    fn and(self, other: Self) -> Self {
        let longer = if other.cycles > self.cycles {
            other
        } else {
            self
        };
        Self {
            wait: self.wait.max(other.wait),
            ..longer
        }
    }
}

/// Some steps at the end of a chain.
struct Link {
    /// See [`Ready::link`].
    previous: u32,
    delay: Delay,
    steps: u32,
}

/// The state of one warp.
#[derive(Default)]
pub(super) struct Dataflow {
    /// The registers of all frames. A frame's [`RESULT`] is that of the first frame.
    values: Vec<Ready>,
    /// Where the running function's registers start in `values`.
    frame: usize,
    /// Nothing starts before this, which is the last fence.
    fence: Ready,
    /// When the latest instruction so far starts.
    latest: Ready,
    links: Vec<Link>,
}

impl Dataflow {
    /// Goes on in the function whose frame has `extent` words from `frame` on.
    #[inline]
    pub(super) fn enter(&mut self, frame: usize, extent: usize) {
        self.frame = frame;
        if self.values.len() < frame + extent {
            self.values.resize(frame + extent, Ready::default());
        }
    }

    fn index(&self, register: Register) -> usize {
        if register == RESULT {
            0
        } else {
            self.frame + register as usize
        }
    }

    /// When an instruction with these operands could start.
    #[inline]
    pub(super) fn operands(&self, from: &[Option<Register>]) -> Ready {
        let values = from.iter().flatten();
        values.fold(self.fence, |ready, &register| {
            ready.and(self.values[self.index(register)])
        })
    }

    /// When so many steps of a `delay` are over that begin at `start`.
    #[inline]
    pub(super) fn after(&mut self, start: Ready, delay: Delay, steps: u32) -> Ready {
        let previous = start.link;
        self.links.push(Link {
            previous,
            delay,
            steps,
        });
        Ready {
            cycles: start.cycles + STEP_CYCLES[delay as usize] * u64::from(steps),
            link: self.links.len() as u32,
            ..start
        }
    }

    /// Starts an instruction with these operands, and returns when that is.
    #[inline]
    pub(super) fn start(&mut self, from: &[Option<Register>]) -> Ready {
        let start = self.operands(from);
        self.latest = self.latest.and(start);
        start
    }

    #[inline]
    pub(super) fn write(&mut self, to: Option<Register>, ready: Ready) {
        if let Some(register) = to {
            let index = self.index(register);
            self.values[index] = ready;
        }
    }

    /// Whether `register` depends on a load that was issued since the last fence.
    pub(super) fn awaits_load(&self, register: Register) -> bool {
        self.values[self.index(register)].wait > self.fence.wait
    }

    /// Keeps later instructions from starting before any earlier one.
    #[inline]
    pub(super) fn fence(&mut self) {
        self.fence = self.latest;
    }

    /// A fence that takes the time of a branch on `predicate`.
    #[inline]
    pub(super) fn branch(&mut self, predicate: Option<Register>) {
        self.start(&[predicate]);
        self.latest = self.after(self.latest, Delay::Branch, 1);
        self.fence();
    }

    /// The steps of the longest chain that leads to the latest instruction, indexed by [`Delay`].
    pub(super) fn longest_chain(&self) -> [u32; Delay::COUNT] {
        let mut steps = [0; Delay::COUNT];
        let mut number = self.latest.link;
        while let Some(link) = self.links.get((number as usize).wrapping_sub(1)) {
            steps[link.delay as usize] += link.steps;
            number = link.previous;
        }
        steps
    }

    /// The nominal cycles for which the warp has waited so far.
    #[inline]
    pub(super) fn cycles(&self) -> u64 {
        self.latest.cycles + u64::from(self.latest.wait) * NOMINAL_WAIT
    }
}
