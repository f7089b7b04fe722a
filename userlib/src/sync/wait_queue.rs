// SPDX-License-Identifier: MIT OR Apache-2.0

//! Waiting to be notified.

use super::waiters::{Status, Waiter, Waiters, priority_of};
use super::wake::{wake_after, wake_each};
use crate::block_on;
use crate::ledger;
use crate::lock::Lock;
use crate::task::{RawTask, Task, clone_waker};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};
use std::{fmt, ptr};

/// Where tasks of every kind, and plain threads, wait until they are notified.
///
/// The most urgent waiter is first, and among equals the earliest. A plain thread counts as
/// [`Priority::DEFAULT`](crate::Priority::DEFAULT). The queue allocates nothing.
///
/// A notification that finds no waiter is not kept. To lose none, change the state and then
/// notify on one side, and use [`wait_until`](Self::wait_until) on the other.
///
/// ```
/// use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
/// use vsched::sync::WaitQueue;
///
/// static QUEUE: WaitQueue = WaitQueue::new();
/// static READY: AtomicBool = AtomicBool::new(false);
///
/// let waiter = std::thread::spawn(|| QUEUE.blocking_wait_until(|| READY.load(Relaxed)));
/// READY.store(true, Relaxed);
/// QUEUE.notify_one();
/// waiter.join().unwrap();
/// ```
pub struct WaitQueue(Lock<Waiters<Claim>>);

struct Claim {
    /// The address of the task that last polled the wait.
    task: AtomicPtr<()>,
    /// Where it has been requeued to. It changes under the locks of both queues, and nests in them.
    moved_to: Lock<Option<Arc<WaitQueue>>>,
}

impl WaitQueue {
    /// An empty queue.
    pub const fn new() -> Self {
        Self(Lock::new(Waiters::new()))
    }

    /// Waits for a notification, from when it is first polled or [enabled](Wait::enable).
    ///
    /// It never ends without one. If it is dropped after [`notify_one`](Self::notify_one) has
    /// chosen it, the next waiter is notified instead.
    #[inline]
    pub fn wait(&self) -> Wait<'_> {
        let claim = Claim {
            task: AtomicPtr::default(),
            moved_to: Lock::new(None),
        };
        Wait {
            home: self,
            waiter: Waiter::new(claim),
        }
    }

    /// Waits until `condition` holds. It is tested at once, and again after each notification.
    ///
    /// No lock is held while it runs, and it may be tested more often than that.
    #[inline]
    pub async fn wait_until(&self, mut condition: impl FnMut() -> bool) {
        let mut wait = pin!(self.wait());
        poll_fn(|context| wait.as_mut().poll_until(context, &mut condition)).await
    }

    /// The blocking form of [`wait`](Self::wait).
    #[inline]
    pub fn blocking_wait(&self) {
        block_on(self.wait())
    }

    /// The blocking form of [`wait_until`](Self::wait_until).
    #[inline]
    pub fn blocking_wait_until(&self, mut condition: impl FnMut() -> bool) {
        let mut wait = pin!(self.wait());
        block_on(poll_fn(|context| {
            wait.as_mut().poll_until(context, &mut condition)
        }))
    }

    /// Wakes the first waiter. Returns whether there was one.
    #[inline]
    pub fn notify_one(&self) -> bool {
        wake_after(&self.0, |waiters| {
            let waker = waiters.pop(Status::Chosen);
            (waker.is_some(), waker)
        })
    }

    /// Wakes all that wait now, in order. Returns how many there were.
    pub fn notify_all(&self) -> usize {
        let count = self.0.lock().dismiss_all();
        if count != 0 {
            wake_each(&self.0, Waiters::pop_leaving);
        }
        count
    }

    /// Ends one wait of `task`, wherever it is in the queue. Returns whether there was one.
    ///
    /// This alone searches the queue, and so takes longer the more waiters there are.
    pub fn notify_task(&self, task: &Task) -> bool {
        wake_after(&self.0, |waiters| {
            let waker =
                waiters.dismiss(|claim| ptr::eq(claim.task.load(Relaxed), task.0.address()));
            (waker.is_some(), waker)
        })
    }

    /// Moves the first `count` waiters, unwoken, behind their equals in `target`.
    ///
    /// Returns how many it moved. They keep `target` alive. One that is in
    /// [`wait_until`](Self::wait_until) comes back here if it is notified and must wait again.
    pub fn requeue(&self, count: usize, target: &Arc<Self>) -> usize {
        if ptr::eq(self, &**target) {
            return 0;
        }
        (0..count.min(self.len()))
            .take_while(|_| self.requeue_first(target))
            .count()
    }

    fn requeue_first(&self, target: &Arc<Self>) -> bool {
        // The queue at the lower address is locked first.
        let (mut from, mut to) = if ptr::from_ref(self) < Arc::as_ptr(target) {
            (self.0.lock(), target.0.lock())
        } else {
            let to = target.0.lock();
            (self.0.lock(), to)
        };
        let Some((_, claim)) = from.first() else {
            return false;
        };
        // What this drops is a reference to `self`, and so not the last.
        *claim.moved_to.lock() = Some(target.clone());
        from.move_first(&mut to);
        true
    }

    /// How many wait.
    pub fn len(&self) -> usize {
        self.0.lock().len()
    }

    /// Whether none waits.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Default for WaitQueue {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for WaitQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WaitQueue")
            .field("len", &self.len())
            .finish()
    }
}

pin_project_lite::pin_project! {
    /// The future of [`WaitQueue::wait`]. Polled after it has ended, it waits again.
    #[must_use = "it waits only if it is awaited"]
    pub struct Wait<'a> {
        home: &'a WaitQueue,
        #[pin]
        waiter: Waiter<Claim>,
    }

    impl PinnedDrop for Wait<'_> {
        fn drop(this: Pin<&mut Self>) {
            this.as_ref().cancel();
        }
    }
}

impl Wait<'_> {
    /// Joins the queue now, so that a notification between this and the first poll is not missed.
    #[inline]
    pub fn enable(self: Pin<&mut Self>) {
        if self.waiter.status() == Status::Idle {
            self.join(Waker::noop());
        }
    }

    #[inline]
    fn poll_until(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        condition: &mut impl FnMut() -> bool,
    ) -> Poll<()> {
        if self.waiter.status() != Status::Idle {
            ready!(self.as_mut().poll(context));
        }
        if !condition() {
            self.join(context.waker());
            // Whoever made it true just now may have found the queue empty.
            if !condition() {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// It must be idle.
    #[inline]
    fn join(self: Pin<&mut Self>, waker: &Waker) {
        let mut this = self.project();
        // SAFETY: No queue refers to an idle waiter, and this moves no pinned part of it.
        let claim = unsafe { this.waiter.as_mut().get_unchecked_mut() }.claim_mut();
        *claim.moved_to.get_mut() = None;
        let (priority, waker) = (claim.note_caller(), clone_waker(waker));
        // SAFETY: It is idle, and `cancel` takes it out.
        unsafe {
            this.home
                .0
                .lock()
                .push(this.waiter.as_ref(), priority, waker)
        };
    }

    /// Its task may have another waker or priority. Returns whether it is still queued.
    #[inline(never)]
    fn renew(self: Pin<&Self>, waker: &Waker) -> bool {
        let (waiter, waker) = (self.project_ref().waiter, waker.clone());
        let priority = waiter.claim().note_caller();
        let (is_queued, _unused) = self.in_its_queue(|waiters| match waiter.status() {
            // SAFETY: It is queued, and this is where.
            Status::Queued => (true, unsafe { waiters.renew(waiter, priority, waker) }),
            _ => (false, Some(waker)),
        });
        is_queued
    }

    #[inline]
    fn cancel(self: Pin<&Self>) {
        if self.waiter.status() != Status::Idle {
            self.withdraw();
        }
    }

    #[inline(never)]
    fn withdraw(self: Pin<&Self>) {
        let waiter = self.project_ref().waiter;
        let _waker = self.in_its_queue(|waiters| {
            // SAFETY: It is queued, and this is where.
            (waiter.status() == Status::Queued).then(|| unsafe { waiters.remove(waiter) })
        });
        if waiter.status() == Status::Chosen {
            self.moved_to().as_deref().unwrap_or(self.home).notify_one();
        }
    }

    /// Runs `work` under the lock of the queue that it was last put in.
    fn in_its_queue<R>(&self, work: impl FnOnce(&mut Waiters<Claim>) -> R) -> R {
        let address = |queue: &Option<Arc<WaitQueue>>| queue.as_ref().map(Arc::as_ptr);
        loop {
            let moved_to = self.moved_to();
            let mut waiters = moved_to.as_deref().unwrap_or(self.home).0.lock();
            if address(&self.waiter.claim().moved_to.lock()) == address(&moved_to) {
                return work(&mut waiters);
            }
        }
    }

    fn moved_to(&self) -> Option<Arc<WaitQueue>> {
        self.waiter.claim().moved_to.lock().clone()
    }
}

impl Claim {
    /// Returns the caller's priority.
    #[inline]
    fn note_caller(&self) -> crate::Priority {
        let task = RawTask::current();
        let address = task.map_or(ptr::null(), RawTask::address);
        self.task.store(address.cast_mut(), Relaxed);
        ledger::note_wait(|| ledger::Wait::Other(vsched_uapi::VSCHED_WAIT_NOTICE));
        priority_of(task)
    }
}

impl Future for Wait<'_> {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        match self.waiter.status() {
            Status::Idle => self.join(context.waker()),
            Status::Queued if self.as_ref().renew(context.waker()) => {}
            _ => {
                self.waiter.reset();
                return Poll::Ready(());
            }
        }
        Poll::Pending
    }
}

impl fmt::Debug for Wait<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wait").finish_non_exhaustive()
    }
}
