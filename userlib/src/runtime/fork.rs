// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a forked child has of its parent's runtimes: nothing that works.

use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

static FORKS: AtomicU32 = AtomicU32::new(0);

/// Tells a process from the children that it forks.
pub(crate) struct Generation(u32);

impl Generation {
    pub(crate) fn current() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            assert_eq!(
                // SAFETY: The handler is async-signal-safe.
                unsafe { libc::pthread_atfork(None, None, Some(in_child)) },
                0
            )
        });
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub(crate) fn has_passed(&self) -> bool {
        self.0 != FORKS.load(Relaxed)
    }
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    crate::carrier::disown();
}
