// SPDX-License-Identifier: MIT OR Apache-2.0

//! Something scarce, and the queue for it: the core of mutexes, semaphores and channels.
//!
//! What is freed goes straight to the first waiter, so nobody who is less urgent can take it
//! before that one runs.

use super::waiters::{Status, Waiter, Waiters, priority_of};
use super::wake::{wake, wake_each};
use crate::Priority;
use crate::ledger::{Wait, note_wait};
use crate::lock::{Lock, Locked};
use crate::task::{RawTask, clone_waker, defer_preemption};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// What a [`Gate`] guards. These run under its lock.
pub(super) trait Resource {
    /// What one caller asks for.
    type Claim;
    /// What giving back leaves to be dropped outside the lock.
    type Leftover;
    /// A way round the gate, which is used without its lock.
    type Bypass;
    /// What tools say that its waiters wait for.
    const WAIT: u32 = vsched_uapi::VSCHED_WAIT_LOCK;

    fn has_enough(&self, claim: &Self::Claim) -> bool;

    fn take(&mut self, claim: &Self::Claim);

    fn give_back(&mut self, claim: &Self::Claim) -> Self::Leftover;

    /// Learns, after each change, how urgent the first waiter is.
    #[inline]
    fn note_demand(&mut self, _first: Option<Priority>) {}

    /// Before a change: closes the bypass, and learns what has gone through it.
    #[inline]
    fn close_bypass(&mut self, _: &Self::Bypass) {}

    /// After a change that leaves no waiter: may open it again.
    #[inline]
    fn open_bypass(&self, _: &Self::Bypass) {}
}

pub(super) enum Refusal {
    Busy,
    Closed,
}

pub(super) struct Gate<R: Resource>(pub(super) Lock<State<R>>, pub(super) R::Bypass);

pub(super) struct State<R: Resource> {
    pub(super) resource: R,
    /// Every claim is refused, those that wait included.
    pub(super) is_closed: bool,
    waiters: Waiters<R::Claim>,
}

impl<R: Resource> State<R> {
    /// Takes what `claim` asks for, unless somebody waits who is at least as urgent as the caller.
    #[inline(always)]
    pub(super) fn try_take(&mut self, claim: &R::Claim) -> Result<(), Refusal> {
        if self.is_closed {
            return Err(Refusal::Closed);
        }
        let is_ahead = |(first, _)| first <= priority_of(RawTask::current());
        if !self.resource.has_enough(claim) || self.waiters.first().is_some_and(is_ahead) {
            return Err(Refusal::Busy);
        }
        self.resource.take(claim);
        Ok(())
    }

    fn can_serve(&self) -> bool {
        let first = self.waiters.first();
        first.is_some_and(|(_, claim)| self.is_closed || self.resource.has_enough(claim))
    }

    /// Ends the first wait, if it can end, and returns its waker.
    fn serve(&mut self) -> Option<Waker> {
        let waker = match self.waiters.first() {
            Some(_) if self.is_closed => self.waiters.pop(Status::Dismissed),
            Some((_, claim)) if self.resource.has_enough(claim) => {
                self.resource.take(claim);
                self.waiters.pop(Status::Chosen)
            }
            _ => None,
        };
        let first = self.waiters.first().map(|(priority, _)| priority);
        self.resource.note_demand(first);
        waker
    }
}

impl<R: Resource> Gate<R> {
    pub(super) const fn new(resource: R, bypass: R::Bypass) -> Self {
        let state = State {
            resource,
            is_closed: false,
            waiters: Waiters::new(),
        };
        Self(Lock::new(state), bypass)
    }

    /// Runs `work` under the lock, and then ends every wait that can now end.
    #[inline(always)]
    pub(super) fn change<T>(&self, work: impl FnOnce(&mut State<R>) -> T) -> T {
        let mut state = self.0.lock();
        state.resource.close_bypass(&self.1);
        let result = work(&mut state);
        self.finish_change(state);
        result
    }

    /// Unlocks `state`, and serves the waiters that now can be.
    #[inline(always)]
    pub(super) fn finish_change(&self, mut state: Locked<'_, State<R>>) {
        match state.waiters.first() {
            Some(_) => self.serve_waiters(state),
            None => {
                state.resource.note_demand(None);
                state.resource.open_bypass(&self.1);
            }
        }
    }

    #[inline(never)]
    fn serve_waiters(&self, mut state: Locked<'_, State<R>>) {
        let waker = state.serve();
        // The first to be woken must not keep us from waking the second.
        let batch = state.can_serve().then(defer_preemption);
        wake(state.unlock(), waker);
        if batch.is_some() {
            wake_each(&self.0, State::serve);
        }
    }

    #[inline(always)]
    pub(super) fn try_acquire(&self, claim: &R::Claim) -> Result<(), Refusal>
    where
        R: Resource<Bypass = ()>,
    {
        self.0.lock().try_take(claim)
    }

    /// Gives `true` once the caller has what `claim` asks for, or `false` if the gate closes.
    #[inline]
    pub(super) fn acquire(&self, claim: R::Claim) -> Acquire<'_, R> {
        Acquire {
            gate: self,
            waiter: Waiter::new(claim),
        }
    }

    #[inline(always)]
    pub(super) fn release(&self, claim: &R::Claim) {
        self.change(|state| state.resource.give_back(claim));
    }
}

pin_project_lite::pin_project! {
    pub(super) struct Acquire<'a, R: Resource> {
        gate: &'a Gate<R>,
        #[pin]
        waiter: Waiter<R::Claim>,
    }

    impl<R: Resource> PinnedDrop for Acquire<'_, R> {
        fn drop(this: Pin<&mut Self>) {
            if this.waiter.status() != Status::Idle {
                this.as_ref().withdraw();
            }
        }
    }
}

impl<R: Resource> Acquire<'_, R> {
    /// Joins the queue, or updates its waker and priority there, unless it need not wait.
    fn wait(self: Pin<&Self>, waker: Waker) -> Poll<bool> {
        let (waiter, priority) = (self.project_ref().waiter, priority_of(RawTask::current()));
        let (poll, _unused) = self.gate.change(|state| match waiter.status() {
            Status::Idle => match state.try_take(waiter.claim()) {
                Err(Refusal::Busy) => {
                    // SAFETY: It is idle, and `withdraw` takes it out.
                    unsafe { state.waiters.push(waiter, priority, waker) };
                    (Poll::Pending, None)
                }
                taken => (Poll::Ready(taken.is_ok()), Some(waker)),
            },
            // SAFETY: It is queued, and this is its only queue.
            Status::Queued => (Poll::Pending, unsafe {
                state.waiters.renew(waiter, priority, waker)
            }),
            _ => (self.outcome(), Some(waker)),
        });
        if poll.is_pending() {
            note_wait(|| Wait::Other(R::WAIT));
        }
        poll
    }

    #[inline]
    fn outcome(&self) -> Poll<bool> {
        match self.waiter.status() {
            Status::Idle | Status::Queued => Poll::Pending,
            status => {
                self.waiter.reset();
                Poll::Ready(status == Status::Chosen)
            }
        }
    }

    #[cold]
    fn withdraw(self: Pin<&Self>) {
        let waiter = self.project_ref().waiter;
        self.gate.change(|state| match waiter.status() {
            // SAFETY: It is queued, and this is its only queue.
            Status::Queued => (unsafe { state.waiters.remove(waiter) }, None),
            Status::Chosen => (None, Some(state.resource.give_back(waiter.claim()))),
            Status::Idle | Status::Dismissed => (None, None),
        });
    }
}

impl<R: Resource> Future for Acquire<'_, R> {
    type Output = bool;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<bool> {
        match self.outcome() {
            Poll::Pending => self.as_ref().wait(clone_waker(context.waker())),
            ready => ready,
        }
    }
}
