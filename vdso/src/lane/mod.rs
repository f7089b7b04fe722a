// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One member's ready tasks on one CPU.
//!
//! # Who touches what
//!
//! 1. The lane's lock guards its `Ready` queue, the links and `place` of the tasks in it, and the
//!    shared `key`, `next` and bitmap. The baton guards nothing.
//! 2. A task that is in no queue belongs to whoever may wake it or runs it.
//! 3. A carrier's `key` and `task` change under the lock of its lane, so a waker that holds that
//!    lock sees either the task that the holder has picked, or that it has yet to pick.

mod balance;
mod pick;
mod ready;
mod wake;

use crate::kernel::Kernel;
use crate::key::Key;
use crate::lock::RawLock;
use crate::node::{Node, Ptr};
use crate::policy::{self, Clocks, NICE_BIAS, Policy};
use crate::sync::{AtomicU8, AtomicU16, Ordering::Relaxed};
use core::cell::Cell;
use core::ptr::NonNull;
use ready::Ready;
use vsched_uapi::*;

pub use pick::Pick;

/// `struct vsched_task`.
pub type Task = Node<Key, TaskInfo>;

/// The fields of `struct vsched_task` that are not opaque.
#[repr(C)]
pub struct TaskInfo {
    /// Below [`VSCHED_PRIORITIES`].
    pub priority: AtomicU16,
    /// The only carrier that may run it, or 0.
    pub carrier: AtomicU16,
    /// One of `ready`'s places while it is queued; then the carrier that picked it.
    place: AtomicU16,
    /// The lane that it was last queued in.
    pub cpu: AtomicU8,
    /// Its nice value plus [`NICE_BIAS`].
    pub nice: AtomicU8,
}

impl Task {
    /// A task that has never run.
    #[inline]
    pub const fn with_priority(priority: u16) -> Self {
        let info = TaskInfo {
            priority: AtomicU16::new(priority),
            carrier: AtomicU16::new(0),
            place: AtomicU16::new(0),
            cpu: AtomicU8::new(0),
            nice: AtomicU8::new(NICE_BIAS),
        };
        Self::new(Key::NONE, info)
    }

    /// The same task, for the lane on `cpu`, which then queues it sooner.
    #[inline]
    pub const fn on_cpu(mut self, cpu: u32) -> Self {
        self.value.cpu = AtomicU8::new(cpu as u8);
        self
    }

    /// Its priority.
    #[inline]
    pub fn priority(&self) -> u32 {
        u32::from(self.value.priority.load(Relaxed)) % VSCHED_PRIORITIES
    }

    /// Its priority if it has no flag, and otherwise a number that is no priority.
    #[inline]
    fn raw_priority(&self) -> usize {
        self.value.priority.load(Relaxed) as i16 as usize
    }

    /// The carrier that it is bound to, or 0.
    #[inline]
    pub fn carrier(&self) -> u32 {
        self.value.carrier.load(Relaxed) as i16 as u32
    }
}

/// `struct vsched_local`.
#[repr(C)]
pub struct Lane {
    lock: RawLock,
    policy: Policy,
    handle: i32,
    cpu: u32,
    cpus: u32,
    /// The priority that last got a starved lane's share.
    shared_last: Cell<u32>,
    shared: Ptr<vsched_lane>,
    queue: Ptr<vsched_queue>,
    hints: Ptr<vsched_hints>,
    clocks: Ptr<Clocks>,
    all_hints: NonNull<vsched_hints>,
    carriers: NonNull<vsched_carrier>,
    ready: Ready,
}

#[cfg(not(loom))]
const _: () = {
    assert!(size_of::<Lane>() <= size_of::<vsched_local>());
    assert!(size_of::<Task>() == size_of::<vsched_task>());
};

impl Lane {
    /// Sets up the lane of `attach`'s member on `cpu`.
    ///
    /// # Safety
    ///
    /// `lane` must be writable and zeroed, and `cpu` below `attach.cpus`. The arrays that `attach`
    /// names must outlive the lane.
    #[inline]
    pub unsafe fn init(lane: *mut Self, attach: &vsched_attach, handle: i32, cpu: u32) {
        /// # Safety
        ///
        /// `address` must be that of an array with more than `index` elements.
        unsafe fn element<T>(address: u64, index: u32) -> NonNull<T> {
            // SAFETY: The caller vouches for it.
            unsafe { NonNull::new_unchecked(address as *mut T).add(index as usize) }
        }

        // SAFETY: The caller vouches for the arrays. The fields that are left are valid as zeros,
        // and stay untouched so that an unused priority costs no memory.
        unsafe {
            (*lane).policy = Policy::from_raw(attach.settings.policy).unwrap_or_default();
            (*lane).handle = handle;
            (*lane).cpu = cpu;
            (*lane).cpus = attach.cpus;
            (*lane).shared = Ptr::new(element(attach.lanes, cpu));
            (*lane).queue = Ptr::new(element(attach.queues, cpu));
            let hints: Ptr<vsched_hints> = Ptr::new(element(attach.hints, cpu));
            (*lane).hints = hints;
            (*lane).clocks = Ptr::new(NonNull::from(&hints.clocks));
            (*lane).all_hints = element(attach.hints, 0);
            (*lane).carriers = element(attach.carriers, 0);
            (*lane)
                .ready
                .init((*lane).shared, (*lane).policy == Policy::Fair);
        }
    }

    /// Makes the hand-off call for `me`.
    #[inline]
    pub fn hand_off<K: Kernel>(&self, me: &vsched_carrier, timeout_ms: u32) -> i32 {
        K::hand_off(self.handle, me.id.load(Relaxed), timeout_ms)
    }

    /// Has the arbiter read this lane, and `carrier`'s key unless that is 0.
    #[inline]
    pub fn kick<K: Kernel>(&self, carrier: u32) -> i32 {
        K::kick(self.handle, self.cpu, carrier)
    }

    #[inline]
    fn locked<K: Kernel, R>(&self, work: impl FnOnce() -> R) -> R {
        self.lock.lock::<K>();
        let result = work();
        self.lock.unlock::<K>();
        result
    }

    #[inline]
    fn carrier(&self, id: u32) -> &vsched_carrier {
        let index = (id % VSCHED_MAX_CARRIERS) as usize;
        // SAFETY: The array has `VSCHED_MAX_CARRIERS` elements, and outlives the lane.
        unsafe { self.carriers.add(index).as_ref() }
    }

    /// The next place in the line of `priority`, which must be one.
    #[inline(always)]
    fn ticket(&self, priority: usize) -> Key {
        policy::take_ticket(
            // SAFETY: The callers pass a task's priority, or that of a ring that has tasks.
            unsafe { self.clocks.get_unchecked(priority) },
            priority as u32,
        )
    }

    #[inline]
    fn is_holder(&self, carrier: &vsched_carrier) -> bool {
        self.shared.holder.load(Relaxed) == carrier.id.load(Relaxed)
    }

    /// The key of the events that no carrier has taken yet.
    #[inline]
    fn event_key(&self) -> Key {
        match self.shared.events.load(crate::sync::Ordering::Acquire) {
            0 => Key::NONE,
            _ => Key::load(&self.shared.event_key),
        }
    }

    /// The best key of all that waits on this CPU.
    #[inline]
    fn best_waiting(&self) -> Key {
        let rival = Key::load(&self.queue.rival);
        rival
            .best(Key::load(&self.shared.key))
            .best(self.event_key())
    }
}

/// Whether `carrier`, given the baton, would get to a task with `key` that is bound to it.
///
/// The arbiter and the lane both go by this. If they disagreed, a spare would be woken for a task
/// that it neither takes nor holds back, again and again.
#[inline]
pub fn is_available(carrier: &vsched_carrier, key: Key) -> bool {
    carrier.state.load(Relaxed) != VSCHED_CARRIER_BLOCKED
        && (carrier.section.load(Relaxed) & VSCHED_SECTION_OPEN != 0
            || carrier.nests.load(Relaxed) != 0 && key.preempts(Key::load(&carrier.key)))
}
