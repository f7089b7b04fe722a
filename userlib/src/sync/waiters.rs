// SPDX-License-Identifier: MIT OR Apache-2.0

//! The queue of waiters that everything in [`sync`](super) is built on.
//!
//! A [`Waiter`] is part of a pinned future, so waiting allocates nothing. While its status is
//! `Queued` it belongs to whoever holds the lock around its [`Waiters`]. Storing any other status
//! gives it back to its future, which may then free it without taking the lock.

use crate::Priority;
use crate::task::RawTask;
use std::cell::Cell;
use std::marker::PhantomPinned;
use std::mem;
use std::pin::Pin;
use std::sync::atomic::{AtomicU8, Ordering::*};
use std::task::Waker;
use vsched_vdso::heap::{Heap, Rank};
use vsched_vdso::node::{Node, Ptr};

#[derive(Clone, Copy, Eq, PartialEq)]
#[repr(u8)]
pub(super) enum Status {
    Idle,
    Queued,
    /// It was given something that others wait for too, and must use that or pass it on.
    Chosen,
    /// It was woken with nothing to pass on.
    Dismissed,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Place {
    priority: Priority,
    ticket: u64,
}

impl Rank for Place {
    #[inline]
    fn before(self, other: Self) -> bool {
        self < other
    }
}

struct Slot<C> {
    status: AtomicU8,
    waker: Cell<Option<Waker>>,
    claim: C,
}

type Link<C> = Ptr<Node<Place, Slot<C>>>;

/// One wait. Its claim, a `C`, says what it waits for.
pub(super) struct Waiter<C>(Node<Place, Slot<C>>, PhantomPinned);

// SAFETY: Its cells are used only through `Waiters`, which is borrowed mutably for that.
unsafe impl<C: Send + Sync> Send for Waiter<C> {}
// SAFETY: As above.
unsafe impl<C: Sync> Sync for Waiter<C> {}

impl<C> Waiter<C> {
    #[inline]
    pub(super) const fn new(claim: C) -> Self {
        let place = Place {
            priority: Priority::MOST_URGENT,
            ticket: 0,
        };
        let slot = Slot {
            status: AtomicU8::new(Status::Idle as u8),
            waker: Cell::new(None),
            claim,
        };
        Self(Node::new(place, slot), PhantomPinned)
    }

    #[inline]
    pub(super) fn claim(&self) -> &C {
        &self.0.value.claim
    }

    #[inline]
    pub(super) fn claim_mut(&mut self) -> &mut C {
        &mut self.0.value.claim
    }

    #[inline]
    pub(super) fn status(&self) -> Status {
        // SAFETY: Only a `Status` is ever stored.
        unsafe { mem::transmute(self.0.value.status.load(Acquire)) }
    }

    /// Records that its future has acted on being chosen or dismissed.
    #[inline]
    pub(super) fn reset(&self) {
        self.0.value.status.store(Status::Idle as u8, Relaxed);
    }

    #[inline]
    fn link(self: Pin<&Self>) -> Link<C> {
        // SAFETY: It is pinned, and `Waiters::push` has it taken out before it is dropped.
        unsafe { Ptr::new((&self.0).into()) }
    }
}

/// Waiters by priority, and among equals by arrival.
pub(super) struct Waiters<C> {
    waiting: Heap<Place, Slot<C>>,
    /// How many are in `waiting`.
    len: usize,
    /// Those that [`Self::dismiss_all`] has set aside, until each is woken.
    leaving: Heap<Place, Slot<C>>,
    /// A waiter with a lower ticket is in `leaving`.
    first_ticket: u64,
    next_ticket: u64,
}

// SAFETY: It owns the waiters' cells, and shares their claims.
unsafe impl<C: Sync> Send for Waiters<C> {}

impl<C> Waiters<C> {
    pub(super) const fn new() -> Self {
        Self {
            waiting: Heap::new(),
            len: 0,
            leaving: Heap::new(),
            first_ticket: 0,
            next_ticket: 0,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The priority and the claim of the waiter whose turn is next.
    #[inline]
    pub(super) fn first(&self) -> Option<(Priority, &C)> {
        // SAFETY: It stays queued, and so alive, while we are borrowed.
        let node = unsafe { self.waiting.top()?.as_raw().as_ref() };
        Some((node.key.get().priority, &node.value.claim))
    }

    /// # Safety
    ///
    /// `waiter` must not be queued now, nor when it is dropped.
    #[inline]
    pub(super) unsafe fn push(
        &mut self,
        waiter: Pin<&Waiter<C>>,
        priority: Priority,
        waker: Waker,
    ) {
        let node = waiter.link();
        // It has none: a waker leaves the queue with its waiter.
        mem::forget(node.value.waker.replace(Some(waker)));
        node.value.status.store(Status::Queued as u8, Relaxed);
        self.append(node, priority);
    }

    /// Gives `waiter` a new priority and waker, and returns the old waker. It keeps its seniority.
    ///
    /// # Safety
    ///
    /// `waiter` must be queued here.
    pub(super) unsafe fn renew(
        &mut self,
        waiter: Pin<&Waiter<C>>,
        priority: Priority,
        waker: Waker,
    ) -> Option<Waker> {
        let node = waiter.link();
        let place = node.key.get();
        if place.priority != priority && !self.is_leaving(node) {
            self.waiting.remove(node);
            node.key.set(Place { priority, ..place });
            self.waiting.push(node);
        }
        node.value.waker.replace(Some(waker))
    }

    /// Takes `waiter` out, and returns its waker.
    ///
    /// # Safety
    ///
    /// `waiter` must be queued here.
    pub(super) unsafe fn remove(&mut self, waiter: Pin<&Waiter<C>>) -> Option<Waker> {
        let node = waiter.link();
        if self.is_leaving(node) {
            self.leaving.remove(node);
        } else {
            self.unlink(node);
        }
        give_back(node, Status::Idle)
    }

    /// Takes out the first waiter, gives it `status`, and returns its waker.
    #[inline]
    pub(super) fn pop(&mut self, status: Status) -> Option<Waker> {
        let node = self.waiting.top()?;
        self.unlink(node);
        give_back(node, status)
    }

    /// Dismisses one waiter whose claim `matches`, and returns its waker.
    pub(super) fn dismiss(&mut self, matches: impl Fn(&C) -> bool) -> Option<Waker> {
        let node = self.waiting.find(|slot| matches(&slot.claim))?;
        self.unlink(node);
        give_back(node, Status::Dismissed)
    }

    /// Sets every waiter aside for [`Self::pop_leaving`], apart from any that come later.
    pub(super) fn dismiss_all(&mut self) -> usize {
        self.leaving.append(&self.waiting);
        self.first_ticket = self.next_ticket;
        mem::take(&mut self.len)
    }

    pub(super) fn pop_leaving(&mut self) -> Option<Waker> {
        let node = self.leaving.top()?;
        self.leaving.remove(node);
        give_back(node, Status::Dismissed)
    }

    /// Moves the first waiter, if there is one, behind its equals in `other`.
    pub(super) fn move_first(&mut self, other: &mut Self) {
        if let Some(node) = self.waiting.top() {
            self.unlink(node);
            other.append(node, node.key.get().priority);
        }
    }

    #[inline]
    fn append(&mut self, node: Link<C>, priority: Priority) {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        self.len += 1;
        node.key.set(Place { priority, ticket });
        self.waiting.push(node);
    }

    #[inline]
    fn unlink(&mut self, node: Link<C>) {
        self.len -= 1;
        self.waiting.remove(node);
    }

    fn is_leaving(&self, node: Link<C>) -> bool {
        node.key.get().ticket < self.first_ticket
    }
}

/// The last use of `node` by the queue.
#[inline]
fn give_back<C>(node: Link<C>, status: Status) -> Option<Waker> {
    let waker = node.value.waker.take();
    node.value.status.store(status as u8, Release);
    waker
}

/// The priority at which `task`, or a plain thread, waits.
#[inline]
pub(super) fn priority_of(task: Option<RawTask>) -> Priority {
    task.map_or(Priority::DEFAULT, |task| {
        Priority::from_raw(task.node().priority())
    })
}
