// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The header's scalar types.

#[cfg(all(loom, feature = "model"))]
use crate::model::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
#[cfg(not(all(loom, feature = "model")))]
use core::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

pub(crate) type __u8 = u8;
pub(crate) type __u32 = u32;
pub(crate) type __u64 = u64;
pub(crate) type vsched_atomic8 = AtomicU8;
pub(crate) type vsched_atomic16 = AtomicU16;
pub(crate) type vsched_atomic32 = AtomicU32;
pub(crate) type vsched_atomic64 = AtomicU64;
