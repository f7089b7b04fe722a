// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a member keeps for each CPU.

use super::Member;
use crate::Result;
use crate::host::Host;
use crate::lock::Lock;
use crate::pages::Pages;
use crate::task::Slab;
use crate::time::Timers;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use vsched_uapi::{vsched_lane, vsched_local, vsched_queue};
use vsched_vdso::calls::Calls;
use vsched_vdso::lane::Lane as Core;

#[repr(C, align(64))]
pub(crate) struct Lane {
    pub(crate) cpu: u32,
    /// Whether it has carriers. Whoever adds work to it must look again afterwards.
    pub(super) is_open: AtomicBool,
    /// The spare carriers that wait with no time limit.
    pub(crate) reserve: AtomicU32,
    /// Its owner, once that has been made.
    pub(super) member: *const Member,
    pub(super) local: Pages,
    pub(super) shared: NonNull<vsched_lane>,
    pub(super) queue: NonNull<vsched_queue>,
    pub(crate) timers: Lock<Timers>,
    pub(crate) slab: Lock<Slab>,
}

// SAFETY: The pointers lead to atomics, and the core locks its own state.
unsafe impl Send for Lane {}
// SAFETY: As above.
unsafe impl Sync for Lane {}

/// The element `index` of the shared array at `address`.
pub(super) fn element<T>(address: u64, index: u32) -> NonNull<T> {
    let element = (address as *mut T).wrapping_add(index as usize);
    NonNull::new(element).expect("the host maps every array")
}

impl Lane {
    /// # Safety
    ///
    /// `cpu` must be one of `host`'s, `calls` must be its calls, and it must outlive the result.
    pub(super) unsafe fn new(host: &Host, calls: &Calls, cpu: u32) -> Result<Self> {
        let local = Pages::new(size_of::<vsched_local>())?;
        // SAFETY: The pages are new, and the caller vouches for the rest.
        unsafe { (calls.init)(local.start().as_ptr(), &host.attach, host.handle(), cpu) };
        Ok(Self {
            cpu,
            is_open: AtomicBool::new(false),
            reserve: AtomicU32::new(0),
            member: std::ptr::null(),
            local,
            shared: element(host.attach.lanes, cpu),
            queue: element(host.attach.queues, cpu),
            slab: Lock::new(Slab::new()),
            timers: Lock::new(Timers::new()?),
        })
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    #[inline]
    pub(crate) fn member(&self) -> &Member {
        // SAFETY: Lanes are reached only through the member that owns them.
        unsafe { &*self.member }
    }

    /// What the vDSO's calls take.
    #[inline]
    pub(crate) fn core(&self) -> &Core {
        // SAFETY: `new` set it up.
        unsafe { self.local.start().as_ref() }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &vsched_lane {
        // SAFETY: The host outlives the lane.
        unsafe { self.shared.as_ref() }
    }

    #[inline]
    pub(crate) fn queue(&self) -> &vsched_queue {
        // SAFETY: The host outlives the lane.
        unsafe { self.queue.as_ref() }
    }
}
