// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The atomics, in one place so that a model checker can swap them.

pub use core::hint::spin_loop;
pub use core::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering, compiler_fence, fence,
};
