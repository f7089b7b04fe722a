// SPDX-License-Identifier: MIT OR Apache-2.0

//! What every task has, whatever its kind and its type.

use super::extras::Extras;
use super::state::{self, State};
use super::{Kind, slab, statics, waker};
use crate::carrier::{Carrier, Section};
use crate::runtime::{Lane, Member};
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
    /// The lane whose slab it came from, of a member that the task's memory keeps alive.
    pub(super) origin: NonNull<Lane>,
    /// The handle writes it while `DELIVERY` is clear.
    pub(super) joiner: UnsafeCell<Option<Waker>>,
    pub(super) extras: AtomicPtr<Extras>,
    /// Its priority, loans aside.
    pub(super) base: AtomicU16,
    pub(super) kind: Kind,
    /// The bytes of its slot, or 0 if it is static.
    pub(super) size: u16,
    /// The number of its account in the ledger, or 0.
    pub(super) account: AtomicU16,
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Header>() <= 96);

/// What depends on the type of a task's future.
pub(super) struct Vtable {
    pub(super) poll: unsafe fn(RawTask) -> Turn,
    /// Drops the future, and stores an error that says so.
    pub(super) cancel: unsafe fn(RawTask) -> Turn,
    pub(super) drop_result: unsafe fn(RawTask),
}

/// What sets a task's turn apart from that of a plain coroutine.
#[derive(Clone, Copy, Default)]
pub(crate) struct Care(u64);

impl Care {
    const ALL: u64 = state::REPINNED | state::ACCOUNTED | state::ABORTED | state::GREEN;

    #[inline]
    pub(crate) fn is_only_green(self) -> bool {
        self.0 & Self::ALL & !state::REPINNED == state::GREEN
    }

    #[inline]
    pub(crate) fn is_repinned(self) -> bool {
        self.0 & state::REPINNED != 0
    }

    #[inline]
    pub(crate) fn is_aborted(self) -> bool {
        self.0 & state::ABORTED != 0
    }
}

/// How a task's turn has ended.
#[derive(Clone, Copy)]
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
    pub(super) fn origin(&self) -> &Lane {
        // SAFETY: The task's memory keeps it alive.
        unsafe { self.header().origin.as_ref() }
    }

    #[inline]
    pub(crate) fn member(&self) -> &Member {
        self.origin().member()
    }

    /// What follows its header.
    #[inline]
    pub(crate) fn rest<T>(self) -> *mut T {
        self.0.as_ptr().wrapping_add(1).cast()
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

    #[inline(always)]
    pub(crate) fn wake_in(self, section: &Section) {
        // A waker that was parked between these two would keep the task from everyone.
        match self.header().state.wake() & (state::AWAKE | state::ACCOUNTED) {
            0 => match section.carrier() {
                Some(me) if std::ptr::eq(me.lane(), self.origin()) => me.schedule(section, self),
                _ => self.schedule_slowly(),
            },
            state::ACCOUNTED => self.schedule_slowly(),
            _ => {}
        }
    }

    #[inline(never)]
    fn schedule_slowly(self) {
        // One of its own, so that the caller's can stay in a register.
        let section = &Section::enter();
        if let Some(account) = self.account() {
            account.wake(section.carrier_of(self.member()));
        }
        self.member().schedule(section, self);
    }

    pub(crate) fn abort(self) {
        self.header().state.set(state::ABORTED);
        self.wake();
    }

    /// Its turn begins. Returns `None` for most tasks.
    #[inline(always)]
    pub(crate) fn begin(self) -> Option<Care> {
        let state = &self.header().state;
        // A wake that this misses leaves its mark for `try_sleep`.
        let mut word = state.peek();
        if word & (Care::ALL | state::NOTIFIED) == 0 {
            return None;
        }
        // A green thread takes its own news, and only after a wait: a yield must leave it.
        if word & state::GREEN == 0 && word & (state::NOTIFIED | state::REPINNED) != 0 {
            word = state.take_news();
        }
        (word & Care::ALL != 0).then_some(Care(word))
    }

    #[inline(always)]
    pub(crate) fn needs_only_green(self) -> bool {
        Care(self.header().state.peek()).is_only_green()
    }

    /// Like [`Self::poll`], for a task that has been aborted.
    ///
    /// # Safety
    ///
    /// The caller must have picked it, and it must not be a green thread.
    pub(crate) unsafe fn cancel(self) -> Turn {
        // SAFETY: The caller has the only access to its future.
        unsafe { (self.header().vtable.cancel)(self) }
    }

    /// Its turn ends. Unless this returns false, it may be woken and freed at once.
    #[inline]
    pub(crate) fn try_sleep(self) -> bool {
        vsched_vdso::race::window();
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
    #[inline(always)]
    pub(crate) unsafe fn complete(self, me: &Carrier, section: &Section) {
        if self.node().carrier() != 0 {
            me.post.release();
        }
        // What runs from here on cannot wait as this task.
        me.shared().task.store(0, Relaxed);
        if self.header().state.complete() & state::DELIVERY != 0 {
            // SAFETY: We have just completed it, and so have that share.
            unsafe { self.deliver(me, section) };
        }
    }

    /// Wakes its joiner, or drops its result if it has no handle.
    ///
    /// # Safety
    ///
    /// The caller must just have completed it. This gives up its `DELIVERY`.
    #[inline(never)]
    unsafe fn deliver(self, me: &Carrier, section: &Section) {
        // The panic hook has reported a panic in any of this, and there is nobody else to tell.
        let as_task = |work: &dyn Fn()| {
            let work = || drop(catch_unwind(AssertUnwindSafe(work)));
            // Nothing may run on top of it, as it would outside a section on a carrier that nests.
            if me.post.role.nests() {
                work()
            } else {
                me.as_task(work)
            }
        };
        // SAFETY: Once the task is complete, the handle cannot take its waker back.
        match unsafe { &*self.header().joiner.get() } {
            // A joiner of ours is queued from here, where a more urgent one preempts nothing.
            Some(joiner) => match waker::task_of(joiner) {
                Some(task) => task.wake_in(section),
                None => as_task(&|| joiner.wake_by_ref()),
            },
            // SAFETY: It has no handle, so the result is ours.
            None => as_task(&|| unsafe { (self.header().vtable.drop_result)(self) }),
        }
        // SAFETY: The caller has passed us that share.
        unsafe { self.release(state::DELIVERY) };
    }

    /// # Safety
    ///
    /// The caller must own `share` of it, and not use it afterwards.
    #[inline(always)]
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
            if (*header.joiner.get()).is_none() && header.extras.load(Relaxed).is_null() {
                slab::free(self);
            } else {
                self.destroy_all();
            }
        }
    }

    /// # Safety
    ///
    /// As above.
    #[inline(never)]
    unsafe fn destroy_all(self) {
        let header = self.header();
        // SAFETY: The task is ours alone. Only a static task's extras are not boxed.
        unsafe {
            let _joiner = (*header.joiner.get()).take();
            if header.size == 0 {
                return statics::free(self);
            }
            let extras = header.extras.load(Relaxed);
            if !extras.is_null() {
                drop(Box::from_raw(extras));
            }
            slab::free(self);
        }
    }
}
