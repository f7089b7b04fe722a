// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The atomics, in one place so that a model checker can swap them.

#[cfg(not(all(loom, test)))]
pub use crate::arch::increment;
pub use core::hint::spin_loop;
#[cfg(not(all(loom, test)))]
pub use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};
pub use core::sync::atomic::{Ordering, compiler_fence};
#[cfg(all(loom, test))]
pub use {
    loom::sync::atomic::fence,
    vsched_uapi::model::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64},
};

/// The weakest that any processor's is.
#[cfg(all(loom, test))]
pub fn increment(word: &AtomicU64) -> u64 {
    let value = word.load(Ordering::Relaxed);
    word.store(value.wrapping_add(1), Ordering::Relaxed);
    value
}
