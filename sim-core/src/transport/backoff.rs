//! Decides whether a thread that waits for another should spin before it sleeps.
//!
//! Waking a sleeping thread takes many times as long as simulating an offload. Spinning avoids that,
//! but pays only if the wait is short and the other thread has a core of its own; otherwise it takes
//! a core from threads that have work. So after spins that fail in a row, the next 0, 1, 3, 7, ...
//! waits do not spin. Each spin that succeeds takes one step back. None of this affects simulated time.

/// The most waits in a row that do not spin.
const MOST_SKIPS: u32 = 4096;

/// What the earlier spins of one kind of wait have shown.
#[derive(Debug, Default)]
pub struct Backoff {
    /// How many waits are to skip spinning after the next spin that fails.
    next_skips: u32,
    skips_left: u32,
}

impl Backoff {
    /// Whether the wait that now begins should spin.
    pub fn should_spin(&mut self) -> bool {
        let should = self.skips_left == 0;
        self.skips_left = self.skips_left.saturating_sub(1);
        should
    }

    /// Records whether a spin has ended with what it waited for.
    pub fn record(&mut self, has_succeeded: bool) {
        if has_succeeded {
            self.next_skips /= 2;
        } else {
            self.skips_left = self.next_skips;
            self.next_skips = MOST_SKIPS.min(2 * self.next_skips + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of so many `waits` spin, if the spin with each number succeeds as `succeeds` says.
    fn spins(backoff: &mut Backoff, waits: u32, succeeds: impl Fn(u32) -> bool) -> u32 {
        let mut spins = 0;
        for _ in 0..waits {
            if backoff.should_spin() {
                backoff.record(succeeds(spins));
                spins += 1;
            }
        }
        spins
    }

    #[test]
    fn spins_that_mostly_fail_become_rare() {
        assert!(spins(&mut Backoff::default(), 100_000, |_| false) < 40);
        assert!(spins(&mut Backoff::default(), 100_000, |spin| spin % 5 == 0) < 60);
    }

    #[test]
    fn a_failure_now_and_then_skips_no_spin() {
        assert_eq!(
            spins(&mut Backoff::default(), 100, |spin| spin % 5 != 0),
            100
        );
    }

    #[test]
    fn spinning_comes_back_when_it_pays_again() {
        let mut backoff = Backoff::default();
        spins(&mut backoff, 100_000, |_| false);
        spins(&mut backoff, MOST_SKIPS + 20, |_| true);
        assert_eq!(spins(&mut backoff, 100, |spin| spin % 5 != 0), 100);
    }
}
