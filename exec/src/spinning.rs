//! Decides when the server and the shim spin at a connection's mailboxes, and when they sleep on
//! its socket. `micsim_shim::Mailbox` describes how a message takes one way or the other.
//!
//! The shim spins only after it has found the server's mailbox open, so both decisions are made here:
//!
//! - The server *listens*, with its mailbox open, as long as it finds the shim still spinning when
//!   it takes the shim's message. That shows that each side has a core, and that the program's calls
//!   follow each other closely.
//! - The shim spins through a request as long as the replies to that place in the program have come
//!   in time. Otherwise the server closes the shim's mailbox at once, which leaves the core to a
//!   long kernel.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use micsim_shim::Mailboxes;
use micsim_sim_core::transport::Backoff;

use crate::real_time;

/// No spin of the shim's takes longer than this.
const LONGEST_SPIN: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Spinning {
    listening: Backoff,
    /// Whether the server has opened its mailbox for the next message.
    is_listening: bool,
    /// By the return address of a request's call.
    waiting_for_reply: BTreeMap<u64, Backoff>,
    /// That address, if the shim spins through the request that is being served.
    spins_through: Option<u64>,
    /// The real time since which the shim has been spinning for the next command.
    spins_since: Option<Duration>,
    /// The shim's time in spins, which is no computing of the program's.
    time_spun: Duration,
}

impl Spinning {
    /// Moves the shim's next message to `into` if it is in the mailbox, and returns whether it was.
    pub(crate) fn take(&mut self, mailboxes: &Mailboxes, into: &mut [u8]) -> bool {
        let has_mail = mailboxes.to_server.take(into);
        let still_spins = has_mail && mailboxes.to_shim.is_open();
        if mem::take(&mut self.is_listening) {
            self.listening.record(still_spins);
        }
        self.spins_since = still_spins.then(real_time::now);
        if has_mail && !still_spins {
            self.time_spun += LONGEST_SPIN;
        }
        has_mail
    }

    /// Stops the shim's spinning if its request, for a call from `caller`, is likely to take long.
    pub(crate) fn request_came(&mut self, mailboxes: &Mailboxes, caller: u64) {
        let spins = mailboxes.to_shim.is_open()
            && (self.waiting_for_reply.entry(caller).or_default()).should_spin();
        self.spins_through = spins.then_some(caller);
        self.stop_unwanted_spin(mailboxes);
    }

    /// Has the shim sleep, unless it is to spin through its request.
    pub(crate) fn stop_unwanted_spin(&mut self, mailboxes: &Mailboxes) {
        if self.spins_through.is_none() {
            self.stop_spin(mailboxes);
        }
    }

    /// Has the shim sleep until the next command.
    pub(crate) fn stop_spin(&mut self, mailboxes: &Mailboxes) {
        mailboxes.to_shim.close();
        self.spin_ends();
    }

    /// Records that the shim's spin, if it is in one, is over.
    pub(crate) fn spin_ends(&mut self) {
        if let Some(since) = self.spins_since.take() {
            self.time_spun += LONGEST_SPIN.min(real_time::now() - since);
        }
    }

    /// Listens for the message after the one that is about to be sent, if that is likely to pay.
    /// Returns whether the server listens.
    pub(crate) fn listen(&mut self, mailboxes: &Mailboxes) -> bool {
        self.is_listening = self.listening.should_spin();
        if self.is_listening {
            mailboxes.to_server.open();
        }
        self.is_listening
    }

    /// Records whether the reply has found the shim still spinning.
    pub(crate) fn reply_went(&mut self, by_mailbox: bool) {
        if let Some(caller) = self.spins_through.take() {
            let backoff = self.waiting_for_reply.entry(caller).or_default();
            backoff.record(by_mailbox);
        }
    }

    /// About how long the shim has spun since this was last asked.
    pub(crate) fn take_time_spun(&mut self) -> Duration {
        mem::take(&mut self.time_spun)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server's decisions, and a shim that is played step by step.
    #[derive(Default)]
    struct Dialogue {
        spinning: Spinning,
        mailboxes: Mailboxes,
    }

    /// The moment at which the shim's spin would fail.
    #[derive(Clone, Copy, PartialEq, Eq)]
    enum GivesUp {
        Never,
        BeforeTheServerRuns,
        BeforeTheReply,
    }

    impl Dialogue {
        /// Plays one request and its reply. Returns whether the shim spun until the moment at which it `gives_up`.
        fn call(&mut self, caller: u64, gives_up: GivesUp) -> bool {
            let Mailboxes { to_server, to_shim } = &self.mailboxes;
            to_shim.open();
            let is_posted = to_server.post(&[1; 8]);
            if !is_posted || gives_up == GivesUp::BeforeTheServerRuns {
                to_shim.close();
            }
            assert_eq!(self.spinning.take(&self.mailboxes, &mut [0; 8]), is_posted);
            self.spinning.request_came(&self.mailboxes, caller);
            let has_spun =
                is_posted && (to_shim.is_open() || gives_up == GivesUp::BeforeTheServerRuns);
            if gives_up == GivesUp::BeforeTheReply {
                to_shim.close();
            }
            self.spinning.listen(&self.mailboxes);
            self.spinning.reply_went(to_shim.post(&[2; 8]));
            to_shim.take(&mut [0; 8]);
            has_spun
        }
    }

    #[test]
    fn the_shim_spins_through_short_calls_and_not_through_the_long_ones_between_them() {
        let mut dialogue = Dialogue::default();
        let (mut long, mut short) = (0, 0);
        for _ in 0..1000 {
            long += u32::from(dialogue.call(1, GivesUp::BeforeTheReply));
            short += u32::from(dialogue.call(2, GivesUp::Never));
        }
        assert!(long < 15, "{long}");
        assert_eq!(short, 1000);
    }

    #[test]
    fn spinning_stops_where_both_sides_share_a_core() {
        let mut dialogue = Dialogue::default();
        let spins = (0..10_000).filter(|_| dialogue.call(1, GivesUp::BeforeTheServerRuns));
        let spins = spins.count() as u32;
        assert!((1..20).contains(&spins), "{spins}");
        assert_eq!(dialogue.spinning.take_time_spun(), spins * LONGEST_SPIN);
    }
}
