// SPDX-License-Identifier: MIT OR Apache-2.0

//! Stretches that a panic must not cut short.

/// Runs `work`, and ends the process if it unwinds.
#[inline(always)]
pub(crate) fn abort_on_unwind<R>(work: impl FnOnce() -> R) -> R {
    struct Abort;

    impl Drop for Abort {
        fn drop(&mut self) {
            std::process::abort();
        }
    }

    let abort = Abort;
    let result = work();
    std::mem::forget(abort);
    result
}
