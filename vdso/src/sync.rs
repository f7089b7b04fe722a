// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The atomics, in one place so that a model checker can swap them.

pub use core::hint::spin_loop;
#[cfg(not(all(loom, test)))]
pub use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};
pub use core::sync::atomic::{Ordering, compiler_fence};
#[cfg(all(loom, test))]
pub use {
    loom::sync::atomic::fence,
    vsched_uapi::model::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64},
};
