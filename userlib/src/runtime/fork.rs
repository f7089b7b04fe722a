// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a forked child has of its parent's runtimes: nothing that works, and nothing in its way.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::*};
use std::time::Duration;
use std::{io, thread};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// How many of our threads are starting or ending, or else `FORKING`.
static GATE: AtomicU32 = AtomicU32::new(0);
const FORKING: u32 = u32::MAX;

/// Tells a process from the children that it forks.
pub(crate) struct Generation(u32);

impl Generation {
    pub(crate) fn current() -> Self {
        hook();
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub(crate) fn has_passed(&self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

/// Starts a thread that neither starts nor ends during a fork.
///
/// `std` holds a global lock at both moments, and a child that inherited it could start no thread.
pub(crate) fn spawn<T: Send + 'static>(
    builder: thread::Builder,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<thread::JoinHandle<T>> {
    thread_local!(static ENDING: Cell<Option<Passage>> = const { Cell::new(None) });
    hook();
    let starting = Passage::enter();
    builder.spawn(move || {
        drop(starting);
        let output = body();
        // Dropped after `std`'s clean-up, and as the newest thread-local, before any of the user's.
        ENDING.set(Some(Passage::enter()));
        output
    })
}

/// Holds off forks.
struct Passage;

impl Passage {
    fn enter() -> Self {
        change_gate(|count| (count != FORKING).then(|| count + 1));
        Self
    }
}

impl Drop for Passage {
    fn drop(&mut self) {
        GATE.fetch_sub(1, Release);
    }
}

fn change_gate(change: fn(u32) -> Option<u32>) {
    while GATE.try_update(Acquire, Relaxed, change).is_err() {
        thread::sleep(Duration::from_micros(100));
    }
}

fn hook() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        // SAFETY: The handlers are async-signal-safe.
        let status = unsafe { libc::pthread_atfork(Some(close), Some(open), Some(in_child)) };
        assert_eq!(status, 0);
    });
}

extern "C" fn close() {
    change_gate(|count| (count == 0).then_some(FORKING));
}

extern "C" fn open() {
    GATE.store(0, Release);
}

extern "C" fn in_child() {
    open();
    FORKS.fetch_add(1, Relaxed);
    crate::carrier::disown();
}
