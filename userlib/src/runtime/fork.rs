// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a forked child has of its parent's runtimes: nothing that works, and nothing in its way.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use std::time::Duration;
use std::{io, thread};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Counts our threads that are starting or ending, and the forks under way. Each waits for the other.
static GATE: AtomicU64 = AtomicU64::new(0);
const PASSAGE: u64 = 1;
const FORK: u64 = 1 << 32;

/// The other side may be waiting for us, in the program's own fork handler or in `dlopen`.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_micros(100);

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
        ENDING.with(|ending| ending.set(Some(Passage::enter())));
        output
    })
}

/// Holds off forks.
struct Passage;

impl Passage {
    fn enter() -> Self {
        count_in(PASSAGE, |gate| gate < FORK);
        Self
    }
}

impl Drop for Passage {
    fn drop(&mut self) {
        GATE.fetch_sub(PASSAGE, Release);
    }
}

fn count_in(unit: u64, is_clear: fn(u64) -> bool) {
    let counted = |gate| is_clear(gate).then_some(gate + unit);
    for _ in 0..PATIENCE.as_micros() / PAUSE.as_micros() {
        if GATE.try_update(Acquire, Relaxed, counted).is_ok() {
            return;
        }
        thread::sleep(PAUSE);
    }
    GATE.fetch_add(unit, Acquire);
}

fn hook() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        // SAFETY: The handlers are async-signal-safe.
        let status = unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
        assert_eq!(status, 0);
    });
}

extern "C" fn before() {
    count_in(FORK, |gate| gate.is_multiple_of(FORK));
}

extern "C" fn in_parent() {
    GATE.fetch_sub(FORK, Release);
}

extern "C" fn in_child() {
    GATE.store(0, Relaxed);
    FORKS.fetch_add(1, Relaxed);
    crate::carrier::disown();
}
