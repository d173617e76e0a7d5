//! Finds how short the runs of adjacent lines are in which an array is first touched.
//!
//! Memory is fastest when it moves adjacent lines at about the same time. The lines of the sample
//! come here in ascending order, so each only has to be compared with the one before.

use micsim_sim_core::profile::{NOMINAL_WAIT, Scatter};

/// Adjacent lines are in one run if they are first touched within this many nominal cycles.
const SAME_TIME: u64 = 2 * NOMINAL_WAIT;

/// The highest line so far of one team or of the cluster, and when that line was first touched.
#[derive(Clone, Copy, Default)]
pub(super) struct LastLine(Option<(u64, u32)>);

/// The distinct lines, and the runs that they form.
#[derive(Clone, Copy, Default)]
pub(super) struct Runs {
    lines: f64,
    runs: f64,
}

impl Runs {
    /// Counts the `line` that is touched at `time`, unless it is the `last`.
    #[inline]
    pub(super) fn add(&mut self, line: u64, time: u32, last: &mut LastLine) {
        let continues_run = match last.0 {
            Some((before, _)) if before == line => return,
            Some((before, then)) => {
                before + 1 == line && u64::from(then.abs_diff(time)) <= SAME_TIME
            }
            None => false,
        };
        last.0 = Some((line, time));
        self.lines += 1.0;
        self.runs += f64::from(u8::from(!continues_run));
    }
}

/// The scatter of an array, from the runs of all `sampled_teams`, each `alone`, and those of the
/// cluster `together`. Among neighbours, only what the cluster adds to its first team counts.
pub(super) fn scatter(alone: Runs, sampled_teams: f64, together: Runs) -> Scatter {
    let share_alone = alone.runs / alone.lines.max(1.0);
    let further_lines = together.lines - alone.lines / sampled_teams;
    let further_runs = together.runs - alone.runs / sampled_teams;
    Scatter {
        alone: share_alone,
        among_neighbours: if further_lines >= 1.0 {
            (further_runs / further_lines).clamp(0.0, share_alone)
        } else {
            share_alone
        },
    }
}
