// SPDX-License-Identifier: MIT OR Apache-2.0

//! Ending in good order on Ctrl-C.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_COME: AtomicBool = AtomicBool::new(false);

/// From now on, the signals that ask a program to end only set a flag.
pub fn catch() {
    extern "C" fn note(_: c_int) {
        HAS_COME.store(true, Relaxed);
    }

    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: The handler is async-signal-safe.
        unsafe { libc::signal(signal, note as extern "C" fn(c_int) as usize) };
    }
}

pub fn has_come() -> bool {
    HAS_COME.load(Relaxed)
}
