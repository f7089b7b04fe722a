// SPDX-License-Identifier: MIT OR Apache-2.0

//! How a receiver that has emptied its channel waits again, without taking the lock.

#[cfg(loom)]
use loom::sync::atomic::AtomicU32;
#[cfg(not(loom))]
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The receiver may find a message or the end, and so must look under the lock.
const NEWS: u32 = 1;
/// The receiver is to be woken.
const WAITING: u32 = 2;

/// All but [`Self::try_wait`] run under the channel's lock, which orders the messages.
pub(super) struct Signal(AtomicU32);

impl Signal {
    pub(super) fn new() -> Self {
        Self(AtomicU32::new(NEWS))
    }

    /// Something has changed. Returns whether the caller must wake the receiver.
    #[inline]
    pub(super) fn raise(&self) -> bool {
        // Only `try_wait` can race with this. If it comes first, it is woken all the same.
        let is_waiting = self.0.load(Relaxed) & WAITING != 0;
        if is_waiting {
            self.0.store(NEWS, Relaxed);
        }
        is_waiting || self.0.swap(NEWS, Relaxed) & WAITING != 0
    }

    /// The receiver has taken a message, and needs no wake.
    #[inline]
    pub(super) fn rest(&self, must_look_again: bool) {
        self.0
            .store(if must_look_again { NEWS } else { 0 }, Relaxed);
    }

    /// The receiver has found nothing.
    #[inline]
    pub(super) fn wait(&self, must_look_again: bool) {
        self.0
            .store(WAITING | if must_look_again { NEWS } else { 0 }, Relaxed);
    }

    /// Returns true if there is nothing to find, and the next change will wake the receiver.
    /// Otherwise it must look under the lock, and then [`Self::rest`] or [`Self::wait`].
    #[inline]
    pub(super) fn try_wait(&self) -> bool {
        self.0.swap(WAITING, Relaxed) & NEWS == 0
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use super::Signal;
    use loom::sync::{Arc, Mutex};
    use loom::thread;

    /// If a wake is lost, the receiver stays parked, and loom reports a deadlock.
    #[test]
    fn no_message_is_slept_through() {
        loom::model(|| {
            let channel = Arc::new((Mutex::new(0), Signal::new()));
            for _ in 0..2 {
                let (channel, receiver) = (channel.clone(), thread::current());
                thread::spawn(move || {
                    let mut messages = channel.0.lock().unwrap();
                    *messages += 1;
                    if channel.1.raise() {
                        receiver.unpark();
                    }
                });
            }
            let (messages, signal) = &*channel;
            let receive = || {
                let mut messages = messages.lock().unwrap();
                match *messages {
                    0 => signal.wait(false),
                    count => signal.rest(count > 1),
                }
                let is_there = *messages != 0;
                *messages -= u32::from(is_there);
                is_there
            };
            for _ in 0..2 {
                while signal.try_wait() || !receive() {
                    thread::park();
                }
            }
        });
    }
}
