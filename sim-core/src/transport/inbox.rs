//! Receiving from a channel, with a spin before the sleep as long as [`Backoff`] finds that it pays.

use crossbeam_channel::{Receiver, TryRecvError, select};

use super::{Backoff, Disconnected};

/// How often one spin polls the channel, which takes a few hundred microseconds. A spin must
/// outlast the wake-up of a thread on an idle virtual core. Otherwise two sides that have both gone
/// to sleep never find each other spinning again.
const SPINS: u32 = 20_000;

/// The receiving end of a channel, with the state of its back-off.
pub(super) struct Inbox<T> {
    receiver: Receiver<T>,
    backoff: Backoff,
}

impl<T> Inbox<T> {
    pub(super) fn new(receiver: Receiver<T>) -> Self {
        Self {
            receiver,
            backoff: Backoff::default(),
        }
    }

    /// Blocks until the next message arrives, or the sender has gone.
    pub(super) fn receive(&mut self) -> Result<T, Disconnected> {
        if self.backoff.should_spin()
            && let Some(outcome) = self.spin()
        {
            return outcome;
        }
        // If both sides share a core, yielding hands the core over more cheaply than sleeping.
        std::thread::yield_now();
        // With a second arm, `select!` sleeps at once. A plain `recv` would spin and yield first.
        select! {
            recv(self.receiver) -> message => message.or(Err(Disconnected)),
            recv(crossbeam_channel::never::<()>()) -> _ => Err(Disconnected),
        }
    }

    /// Polls the channel for a while. Returns `None`, and backs off, if nothing arrives.
    fn spin(&mut self) -> Option<Result<T, Disconnected>> {
        for spins in 0..SPINS {
            match self.receiver.try_recv() {
                Err(TryRecvError::Empty) => std::hint::spin_loop(),
                // A message that was already there says nothing of whether spinning pays.
                outcome => {
                    if spins > 0 {
                        self.backoff.record(true);
                    }
                    return Some(outcome.or(Err(Disconnected)));
                }
            }
        }
        self.backoff.record(false);
        None
    }
}
