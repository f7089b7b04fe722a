// SPDX-License-Identifier: MIT OR Apache-2.0

//! What every task has, whatever its kind and its type.

use super::extras::Extras;
use super::state::{self, State};
use super::{Kind, waker};
use crate::carrier::{Carrier, Section};
use crate::runtime::Member;
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicPtr, AtomicU16, Ordering::*};
use std::task::Waker;
use vsched_vdso::lane::Task as Node;
use vsched_vdso::node::Ptr;

/// The start of a task's memory. Its future, and later its result, follows.
#[repr(C)]
pub(super) struct Header {
    pub(super) node: Node,
    pub(super) state: State,
    pub(super) vtable: &'static Vtable,
    /// Kept alive by the task's memory.
    pub(super) member: NonNull<Member>,
    /// The handle writes it while `JOINER` is clear.
    pub(super) joiner: UnsafeCell<Option<Waker>>,
    pub(super) extras: AtomicPtr<Extras>,
    /// Its priority, loans aside.
    pub(super) base: AtomicU16,
    pub(super) kind: Kind,
    /// The lane whose slab it came from.
    pub(super) origin: u8,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Header>() <= 96);

/// What depends on the type of a task's future.
pub(super) struct Vtable {
    pub(super) poll: unsafe fn(RawTask) -> Turn,
    pub(super) drop_result: unsafe fn(RawTask),
    /// Moves the result to a `Result<T, JoinError>`.
    pub(super) take_result: unsafe fn(RawTask, *mut ()),
    pub(super) free: unsafe fn(RawTask),
    /// The bytes that it takes, with the header.
    pub(super) size: usize,
}

/// How a task's turn has ended.
pub(crate) enum Turn {
    Pending,
    /// Its result has taken the place of its future.
    Ended,
}

/// A task that something else keeps alive: a reference, its handle, or its being active.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct RawTask(pub(super) NonNull<Header>);

// SAFETY: The state word says who may touch each part, and the future and its result are `Send`.
unsafe impl Send for RawTask {}
// SAFETY: As above.
unsafe impl Sync for RawTask {}

impl RawTask {
    /// Every node in this library's lanes is the start of a task.
    #[inline]
    pub(crate) fn from_node(node: Ptr<Node>) -> Self {
        Self(node.as_raw().cast())
    }

    /// # Safety
    ///
    /// `address` must be 0, or that of a live task.
    #[inline]
    pub(crate) unsafe fn from_address(address: u64) -> Option<Self> {
        NonNull::new(address as *mut Header).map(Self)
    }

    /// The task that the calling code is part of.
    #[inline]
    pub(crate) fn current() -> Option<Self> {
        Carrier::current()?.task()
    }

    #[inline]
    pub(crate) fn address(self) -> *const () {
        self.0.as_ptr().cast()
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: The task is alive.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(crate) fn node(self) -> Ptr<Node> {
        // SAFETY: The task is alive, and only the core touches the node's cells.
        unsafe { Ptr::new(self.0.cast()) }
    }

    #[inline]
    pub(crate) fn member(&self) -> &Member {
        // SAFETY: The task's memory keeps it alive.
        unsafe { self.header().member.as_ref() }
    }

    #[inline]
    pub(crate) fn kind(self) -> Kind {
        self.header().kind
    }

    #[inline]
    pub(super) fn is(self, flag: u64) -> bool {
        self.header().state.load() & flag != 0
    }

    #[inline]
    pub(crate) fn is_pinned(self) -> bool {
        self.is(state::PINNED)
    }

    #[inline]
    pub(crate) fn has_ended(self) -> bool {
        self.is(state::COMPLETE)
    }

    /// Returns whether this is the first time.
    pub(crate) fn mark_displaced(self) -> bool {
        self.header().state.set(state::DISPLACED) & state::DISPLACED == 0
    }

    /// Lets only `carrier` run it, or any if that is 0. It must not be queued.
    #[inline]
    pub(crate) fn bind(self, carrier: u32) {
        self.node().value.carrier.store(carrier as u16, Relaxed);
    }

    #[inline]
    pub(crate) fn wake(self) {
        self.wake_in(&Section::enter());
    }

    #[inline]
    pub(crate) fn wake_in(self, section: &Section) {
        // A waker that was parked between these two would keep the task from everyone.
        match self.header().state.wake() & (state::ACTIVE | state::ACCOUNTED) {
            0 => self.member().schedule(section, self),
            state::ACCOUNTED => self.schedule_accounted(section),
            _ => {}
        }
    }

    #[inline(never)]
    fn schedule_accounted(self, section: &Section) {
        if let Some(account) = self.account() {
            account.wake(section.carrier_of(self.member()));
        }
        self.member().schedule(section, self);
    }

    pub(crate) fn abort(self) {
        self.header().state.set(state::ABORTED);
        self.wake();
    }

    /// Its turn begins. Returns `None` for most tasks, and for one that has an account or a new
    /// affinity, whether it has the latter.
    #[inline]
    pub(crate) fn begin(self) -> Option<bool> {
        let news = self.header().state.begin() & (state::REPINNED | state::ACCOUNTED);
        (news != 0).then_some(news & state::REPINNED != 0)
    }

    /// Its turn ends. Unless this returns false, it may be woken and freed at once.
    #[inline]
    pub(crate) fn try_sleep(self) -> bool {
        self.header().state.try_sleep()
    }

    /// # Safety
    ///
    /// The caller must have picked it.
    #[inline]
    pub(crate) unsafe fn poll(self) -> Turn {
        // SAFETY: The caller has the only access to its future.
        unsafe { (self.header().vtable.poll)(self) }
    }

    /// Passes its result on, and lets go of it.
    ///
    /// # Safety
    ///
    /// `me` must be open, and its poll of this task must have returned [`Turn::Ended`].
    #[inline]
    pub(crate) unsafe fn complete(self, me: &Carrier, section: &Section) {
        let header = self.header();
        if self.node().carrier() != 0 {
            me.post.release();
        }
        // The panic hook has reported a panic in any of this, and there is nobody else to tell.
        let as_task = |work: &dyn Fn()| me.as_task(|| drop(catch_unwind(AssertUnwindSafe(work))));
        let earlier = header.state.set(state::COMPLETE);
        if earlier & state::HANDLE == 0 {
            // SAFETY: With no handle, the result is ours.
            as_task(&|| unsafe { (header.vtable.drop_result)(self) });
        } else if earlier & state::JOINER != 0 {
            // SAFETY: Once the task is complete, the handle cannot take its waker back.
            let Some(joiner) = (unsafe { &*header.joiner.get() }) else {
                unreachable!()
            };
            // A joiner of ours is queued from here, where a more urgent one preempts nothing.
            match waker::task_of(joiner) {
                Some(task) => task.wake_in(section),
                None => as_task(&|| joiner.wake_by_ref()),
            }
        }
        me.shared().task.store(0, Relaxed);
        // SAFETY: This is the runtime's share.
        unsafe { self.release(state::OWNED) };
    }

    /// # Safety
    ///
    /// The caller must own `share` of it, and not use it afterwards.
    #[inline]
    pub(super) unsafe fn release(self, share: u64) {
        if self.header().state.release(share) {
            // SAFETY: That was the last share.
            unsafe { self.destroy() };
        }
    }

    /// # Safety
    ///
    /// Nothing else may refer to it.
    #[inline(never)]
    unsafe fn destroy(self) {
        let header = self.header();
        // SAFETY: The task is ours alone, and its result is gone.
        unsafe {
            let joiner = (*header.joiner.get()).take();
            (header.vtable.free)(self);
            drop(joiner);
        }
    }
}
