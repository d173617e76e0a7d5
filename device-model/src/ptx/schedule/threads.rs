//! The threads that work on a wave beside the launch's own.
//!
//! They sleep between waves. In a virtual machine Linux often wakes such a thread on its waker's processor,
//! and leaves the two sharing it while another is idle. So they are kept off the launch's processor.

use rustix::thread::{CpuSet, Pid, gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};

pub(super) struct Threads {
    pool: rayon::ThreadPool,
    ids: Vec<Pid>,
    /// The processors that the simulator may use.
    allowed: CpuSet,
    /// The one of those that the threads may not use at present.
    avoided: Option<usize>,
}

impl Threads {
    /// Starts so many threads, unless the system refuses.
    pub(super) fn start(count: usize) -> Option<Self> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(count);
        let named = builder.thread_name(|index| format!("teams-{index}"));
        let pool = named.build().ok()?;
        Some(Self {
            ids: pool.broadcast(|_| gettid()),
            pool,
            allowed: sched_getaffinity(None).unwrap_or_default(),
            avoided: None,
        })
    }

    /// Runs `start` on the calling thread, and waits for what it spawns.
    pub(super) fn scope<'scope>(&mut self, start: impl FnOnce(&rayon::Scope<'scope>)) {
        self.avoid(sched_getcpu());
        self.pool.in_place_scope(start);
    }

    fn avoid(&mut self, processor: usize) {
        if self.avoided.replace(processor) == Some(processor) || processor >= CpuSet::MAX_CPU {
            return;
        }
        let mut others = self.allowed;
        others.unset(processor);
        for &id in &self.ids {
            // That fails if there is no other processor, and the thread then stays where it is.
            let _ = sched_setaffinity(Some(id), &others);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threads_keep_off_the_processor_of_their_caller_if_there_is_another() {
        let mut threads = Threads::start(1).unwrap();
        let allowed = threads.allowed;
        for processor in (0..CpuSet::MAX_CPU).filter(|&it| allowed.is_set(it)) {
            threads.avoid(processor);
            let own = threads.pool.install(|| sched_getaffinity(None).unwrap());
            assert_eq!(own.is_set(processor), allowed.count() == 1);
            assert_eq!(own.count(), (allowed.count() - 1).max(1));
        }
    }
}
