// SPDX-License-Identifier: GPL-2.0

//! From a Linux thread to its carrier.
//!
//! Every context switch on the machine looks here, so a look-up takes no lock, and for most threads
//! ends at an empty bucket. An entry stays in its bucket until the module is unloaded, and is used
//! again once its carrier is gone.

use super::carrier::Carrier;
use super::sys::Thread;
use core::ptr::{from_ref, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering::*};
use kernel::prelude::*;

const BUCKET_BITS: u32 = 12;

struct Entry {
    carrier: AtomicPtr<Carrier>,
    /// Fixed before the entry is added.
    next: AtomicPtr<Entry>,
}

static BUCKETS: [AtomicPtr<Entry>; 1 << BUCKET_BITS] =
    [const { AtomicPtr::new(null_mut()) }; 1 << BUCKET_BITS];

#[inline]
fn bucket(thread: usize) -> &'static AtomicPtr<Entry> {
    // A `task_struct` is larger than 1 KB, so neighbours differ above those bits.
    &BUCKETS[(thread >> 10) % BUCKETS.len()]
}

#[inline]
fn entries(thread: usize) -> impl Iterator<Item = &'static Entry> {
    // SAFETY: Entries are freed only when nothing can run any more.
    let follow = |link: &AtomicPtr<Entry>| unsafe { link.load(Acquire).as_ref() };
    core::iter::successors(follow(bucket(thread)), move |entry| follow(&entry.next))
}

/// The carrier that `thread` is.
///
/// # Safety
///
/// The caller must hold off RCU for as long as it uses the result.
#[inline]
pub(crate) unsafe fn find<'a>(thread: Thread) -> Option<&'a Carrier> {
    // SAFETY: A carrier is freed a grace period after its removal.
    let carrier = |entry: &Entry| unsafe { entry.carrier.load(Acquire).as_ref() };
    entries(thread.id())
        .filter_map(carrier)
        .find(|carrier| carrier.thread() == thread.id())
}

/// Makes `carrier` known as `thread`'s, until [`remove`].
pub(crate) fn insert(thread: usize, carrier: &Carrier) -> Result {
    let carrier = from_ref(carrier).cast_mut();
    let claim = |entry: &Entry| {
        entry
            .carrier
            .compare_exchange(null_mut(), carrier, Release, Relaxed)
    };
    if entries(thread).any(|entry| claim(entry).is_ok()) {
        return Ok(());
    }
    let entry = Entry {
        carrier: AtomicPtr::new(carrier),
        next: AtomicPtr::default(),
    };
    // It outlives the member, so it is not charged to the member's cgroup.
    let entry = &*KBox::leak(KBox::new(entry, GFP_KERNEL)?);
    let _ = bucket(thread).fetch_update(AcqRel, Acquire, |first| {
        entry.next.store(first, Relaxed);
        Some(from_ref(entry).cast_mut())
    });
    Ok(())
}

/// Undoes [`insert`], if that has not been done.
pub(crate) fn remove(thread: usize, carrier: &Carrier) {
    let carrier = from_ref(carrier).cast_mut();
    for entry in entries(thread) {
        let _ = entry
            .carrier
            .compare_exchange(carrier, null_mut(), Relaxed, Relaxed);
    }
}

/// # Safety
///
/// Nothing else in this file may run, now or later.
pub(crate) unsafe fn free_all() {
    for bucket in &BUCKETS {
        let mut next = bucket.load(Relaxed);
        while !next.is_null() {
            // SAFETY: `insert` leaked it, and the caller vouches that it is unused.
            next = unsafe { KBox::from_raw(next) }.next.load(Relaxed);
        }
    }
}
