// SPDX-License-Identifier: GPL-2.0

//! One priority order for the threads and coroutines of several processes.
//!
//! The decisions are made by [`vsched_vdso::arbiter`]. This module gives it Linux to run on, and
//! keeps members apart.
//!
//! # Lock order
//!
//! 1. `mmap_lock`, held when unmapping ends a membership
//! 2. the mutexes of a member, one at a time
//! 3. the mutex of the domain registry, of the roll of members, of the quotas, or of a domain's directory
//! 4. the lock of a wait queue whose wake-up fires a source
//! 5. the raw lock of a run queue, one at a time
//! 6. `pi_lock` and the hrtimer base's lock

#[path = "kmod"]
mod kmod {
    pub(crate) mod bell; // from one end of a link to the other, without a lock
    pub(crate) mod carrier; // a thread that runs tasks, and its hand-off
    pub(crate) mod device; // /dev/vsched and its ioctls
    pub(crate) mod domain; // who shares run queues, and who may join them
    pub(crate) mod kernel_task; // a future that the kernel runs as a member
    pub(crate) mod kernel_timer; // sleeping in such a future
    pub(crate) mod latency; // the one that operators start, to measure a priority
    pub(crate) mod linger; // the hand-off that stays runnable
    pub(crate) mod link; // two members that meet at a name, and share memory
    pub(crate) mod mapping; // the vDSO and the shared pages in a member's address space
    pub(crate) mod member; // one process in a domain
    pub(crate) mod observer; // finding members, for tools that read their pages
    pub(crate) mod pages; // memory that is shared with members
    pub(crate) mod probes; // seeing carriers block, move and exit
    pub(crate) mod quota; // how many watches each user has
    pub(crate) mod raw_lock; // a spinlock for the scheduler's context
    pub(crate) mod run_queue; // an arbiter, with its lock, timer and interrupts
    pub(crate) mod source; // waking a member's tasks from the kernel
    pub(crate) mod sys; // what the `kernel` crate lacks
    pub(crate) mod threads; // from a Linux thread to its carrier
    pub(crate) mod watch; // a file whose wake-ups fire a source
}

use kernel::miscdevice::{MiscDeviceOptions, MiscDeviceRegistration};
use kernel::prelude::*;
use kmod::{device::Session, domain, observer, probes, quota, sys, threads};

module! {
    type: Vsched,
    name: "vsched",
    authors: ["The vsched developers"],
    description: "One priority order for the tasks of several processes",
    license: "GPL",
}

#[pin_data(PinnedDrop)]
struct Vsched {
    #[pin]
    device: MiscDeviceRegistration<Session>,
}

impl kernel::InPlaceModule for Vsched {
    fn init(_module: &'static ThisModule) -> impl PinInit<Self, Error> {
        // SAFETY: The module is initialised once, and nothing can reach the locks before the device
        // is registered.
        unsafe {
            domain::REGISTRY.init();
            observer::ROLL.init();
            probes::USERS.init();
            quota::TICKETS.init();
        }
        try_pin_init!(Self {
            device <- MiscDeviceRegistration::register(MiscDeviceOptions { name: c"vsched" }),
        })
    }
}

#[pinned_drop]
impl PinnedDrop for Vsched {
    fn drop(self: Pin<&mut Self>) {
        // Every file is closed, so every domain has ended and the probes are off.
        sys::wait_for_rcu();
        *domain::REGISTRY.lock() = KVec::new();
        *quota::TICKETS.lock() = KVec::new();
        *observer::ROLL.lock() = observer::Roll::new();
        // SAFETY: No probe is running any more, and no thread can enrol.
        unsafe { threads::free_all() };
    }
}
