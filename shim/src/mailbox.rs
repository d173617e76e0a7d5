//! Hands a message over in shared memory, to a receiver that is spinning for it.
//!
//! A message on the socket costs its receiver a wake-up, which takes many times as long as serving
//! a small request. So a receiver may *open* its mailbox and spin. The sender puts the message there
//! if it finds the mailbox open, and else writes it to the socket. A receiver whose spin has failed
//! closes the mailbox and sleeps on the socket, which also tells it if the other side has gone.
//! Filling and closing are one compare-and-swap each, so both sides agree on the way that a message takes.
//!
//! A side opens its mailbox only just before it sends what the other side is waiting for. No message
//! to it is then on the socket, so none is overtaken.
//!
//! The program can overwrite this memory. Any bytes are a valid mailbox, and a message from one is
//! decoded with the same checks as one from the socket.

use std::hint;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::message::{Request, WINDOW_BYTES};

/// Where a connection's [`Mailboxes`] lie in its shared-memory file.
pub const MAILBOXES_OFFSET: u64 = WINDOW_BYTES;
/// The room that they have there, which is one page.
pub const MAILBOXES_BYTES: usize = 4096;
const _: () = assert!(size_of::<Mailboxes>() <= MAILBOXES_BYTES);

/// How often one spin looks at the mailbox, which takes a few hundred microseconds. That outlasts a
/// small kernel, and the wake-up of the other side on an idle virtual core.
const SPINS: u32 = 15_000;

// A mailbox's states. Every other value means closed too.
const CLOSED: u64 = 0;
const OPEN: u64 = u64::from_le_bytes(*b"box open");
const FULL: u64 = u64::from_le_bytes(*b"box full");

/// The two mailboxes of a connection.
#[derive(Default)]
#[repr(C)]
pub struct Mailboxes {
    /// For requests, and answers to commands.
    pub to_server: Mailbox,
    /// For commands.
    pub to_shim: Mailbox,
}

/// Room for one message, whose length is a whole number of words and at most a request's.
#[repr(C, align(64))]
pub struct Mailbox {
    state: AtomicU64,
    words: [AtomicU64; Request::BYTES / 8],
}

impl Default for Mailbox {
    fn default() -> Self {
        Self {
            state: AtomicU64::new(CLOSED),
            words: [const { AtomicU64::new(0) }; _],
        }
    }
}

impl Mailbox {
    /// Has the next message come here, unless the mailbox is closed before that is sent.
    pub fn open(&self) {
        self.state.store(OPEN, Ordering::Release);
    }

    /// Whether the receiver is waiting for a message here.
    pub fn is_open(&self) -> bool {
        self.state.load(Ordering::Acquire) == OPEN
    }

    /// Whether a message is waiting to be taken.
    pub fn is_full(&self) -> bool {
        self.state.load(Ordering::Acquire) == FULL
    }

    /// Puts `message` here if the mailbox is open, and returns whether it was.
    pub fn post(&self, message: &[u8]) -> bool {
        if !self.is_open() {
            return false;
        }
        for (word, bytes) in self.words.iter().zip(message.as_chunks().0) {
            word.store(u64::from_le_bytes(*bytes), Ordering::Relaxed);
        }
        self.change_if_open(FULL) == OPEN
    }

    /// Waits for a short while, and no longer than the mailbox is open.
    pub fn spin(&self) {
        for _ in 0..SPINS {
            if !self.is_open() {
                return;
            }
            hint::spin_loop();
        }
    }

    /// Lets no more come here, and returns whether a message has come.
    pub fn close(&self) -> bool {
        self.change_if_open(CLOSED) == FULL
    }

    /// Closes the mailbox, and moves its message to `into`. Returns whether it had one.
    pub fn take(&self, into: &mut [u8]) -> bool {
        if !self.close() {
            return false;
        }
        for (word, bytes) in self.words.iter().zip(into.as_chunks_mut().0) {
            *bytes = word.load(Ordering::Relaxed).to_le_bytes();
        }
        self.state.store(CLOSED, Ordering::Release);
        true
    }

    /// Returns the earlier state.
    fn change_if_open(&self, state: u64) -> u64 {
        let (Ok(earlier) | Err(earlier)) =
            (self.state).compare_exchange(OPEN, state, Ordering::AcqRel, Ordering::Acquire);
        earlier
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    #[test]
    fn only_an_open_mailbox_takes_a_message_and_it_takes_one() {
        let mailbox = Mailbox::default();
        let message: [u8; Request::BYTES] = std::array::from_fn(|index| index as u8);
        let mut taken = [0; Request::BYTES];
        assert!(!mailbox.post(&message));
        mailbox.open();
        assert!(!mailbox.close());
        assert!(!mailbox.post(&message));
        mailbox.open();
        assert!(mailbox.post(&message));
        assert!(!mailbox.post(&[7; 8]));
        assert!(mailbox.close());
        assert!(mailbox.take(&mut taken));
        assert_eq!(taken, message);
        assert!(!mailbox.take(&mut taken));
    }

    /// The receiver gives up after waits of many lengths, so that its closing races with the posting.
    #[test]
    fn each_message_arrives_once_by_one_way_or_the_other() {
        const MESSAGES: u64 = 20_000;
        let mailbox = &Mailbox::default();
        let (socket, from_socket) = mpsc::channel();
        let asked = &AtomicU64::new(0);
        thread::scope(|scope| {
            scope.spawn(move || {
                for number in 1..=MESSAGES {
                    while asked.load(Ordering::Acquire) < number {
                        thread::yield_now();
                    }
                    if !mailbox.post(&number.to_le_bytes()) {
                        socket.send(number.to_le_bytes()).unwrap();
                    }
                }
            });
            let receive = |number| {
                mailbox.open();
                asked.store(number, Ordering::Release);
                (0..number % 40).for_each(|_| hint::spin_loop());
                let mut bytes = [0; 8];
                if !mailbox.take(&mut bytes) {
                    bytes = from_socket.recv().unwrap();
                }
                u64::from_le_bytes(bytes)
            };
            let received: Vec<u64> = (1..=MESSAGES).map(receive).collect();
            assert!(received.into_iter().eq(1..=MESSAGES));
        });
    }
}
