// SPDX-License-Identifier: MIT OR Apache-2.0

//! Another member that keeps CPU 0 busy, with no system call and no yield.

use crate::harness::{Peer, shared};
use crate::kinds::{at, in_strict_order};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

// The last of the shared words.
const SPINS: usize = 1022;
const STOP: usize = 1023;

/// A member that spins at priority 100, in strict order. The program must list the role [`spinner`].
pub struct Spinner(Peer);

impl Spinner {
    /// Starts it, and waits until it spins.
    pub fn start() -> Self {
        let this = Self(Peer::start("spinner", [0; 0]));
        this.await_progress();
        this
    }

    /// Returns once it has run again.
    pub fn await_progress(&self) {
        let before = shared().words[SPINS].load(SeqCst);
        while shared().words[SPINS].load(SeqCst) == before {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Has it log `spinner` and end.
    pub fn stop(self) {
        shared().words[STOP].store(1, SeqCst);
        self.0.join();
    }
}

/// The role that [`Spinner`] starts.
pub fn spinner(_: &[String]) {
    let runtime = in_strict_order().build().unwrap();
    let spin = at(100).runtime(runtime.handle()).spawn(async {
        while shared().words[STOP].load(SeqCst) == 0 {
            shared().words[SPINS].fetch_add(1, SeqCst);
        }
        shared().log.push_label("spinner");
    });
    spin.unwrap().join().unwrap();
}
