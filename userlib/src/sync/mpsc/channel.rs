// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the two ends of an [`mpsc`](super) channel share.

use super::error::{TryRecvError, TrySendError};
use super::signal::Signal;
use crate::lock::Locked;
use crate::sync::WaitQueue;
use crate::sync::gate::{Gate, Refusal, Resource, State};
use crate::sync::wake::{Registration, pending_on_channel, wake, with_waker};
use crate::task::{RawTask, clone_waker, task_of};
use std::collections::VecDeque;
use std::mem;
use std::task::{Poll, Waker};

/// A bounded channel starts with room for all its messages, up to this many bytes.
const MAX_PREALLOCATED: usize = 64 << 10;

pub(super) const UNBOUNDED: usize = usize::MAX;

pub(super) struct Channel<T> {
    /// It closes when the receiver does.
    pub(super) gate: Gate<Buffer<T>>,
    /// Those that wait for that.
    closing: WaitQueue,
    signal: Signal,
}

/// Senders claim its slots.
pub(super) struct Buffer<T> {
    messages: VecDeque<T>,
    capacity: usize,
    /// The slots that are neither filled nor reserved.
    free: usize,
    senders: usize,
    /// The channel is closed, and ends when no slot is in use.
    is_draining: bool,
    /// A task's waker stays here when it is woken, for its next wait.
    receiver: Option<Waker>,
}

/// Wakes the receiver when it is dropped.
pub(super) struct WakeOnDrop(Option<Waker>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

impl<T> Resource for Buffer<T> {
    type Claim = ();
    type Leftover = WakeOnDrop;
    type Bypass = ();
    const WAIT: u32 = vsched_uapi::VSCHED_WAIT_CHANNEL;

    #[inline]
    fn has_enough(&self, (): &()) -> bool {
        self.free != 0
    }

    #[inline]
    fn take(&mut self, (): &()) {
        self.free -= 1;
    }

    fn give_back(&mut self, (): &()) -> WakeOnDrop {
        self.free += 1;
        WakeOnDrop(self.is_draining.then(|| self.receiver_waker()).flatten())
    }
}

impl<T> Buffer<T> {
    #[inline]
    fn receiver_waker(&mut self) -> Option<Waker> {
        match &self.receiver {
            Some(waker) if task_of(waker).is_some() => Some(clone_waker(waker)),
            _ => self.receiver.take(),
        }
    }

    #[inline]
    fn pop(&mut self) -> Result<T, TryRecvError> {
        if let Some(message) = self.messages.pop_front() {
            self.free += 1;
            Ok(message)
        } else if self.senders == 0 || self.is_draining && self.free == self.capacity {
            Err(TryRecvError::Disconnected)
        } else {
            Err(TryRecvError::Empty)
        }
    }

    /// Whether the receiver has nothing to learn until a sender acts.
    #[inline]
    fn is_quiet(&self) -> bool {
        self.messages.is_empty() && self.senders != 0 && !self.is_draining
    }
}

impl<T> Channel<T> {
    /// It has one sender.
    pub(super) fn new(capacity: usize) -> Self {
        let preallocated = match capacity {
            UNBOUNDED => 0,
            _ => capacity
                .min(MAX_PREALLOCATED / size_of::<T>().max(1))
                .max(1),
        };
        let buffer = Buffer {
            messages: VecDeque::with_capacity(preallocated),
            capacity,
            free: capacity,
            senders: 1,
            is_draining: false,
            receiver: None,
        };
        Self {
            gate: Gate::new(buffer, ()),
            closing: WaitQueue::new(),
            signal: Signal::new(),
        }
    }

    #[inline(always)]
    pub(super) fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        let mut state = self.gate.0.lock();
        match state.try_take(&()) {
            Ok(()) => self.fill(state, message),
            Err(refusal) => return Err(TrySendError::new(refusal, message)),
        }
        Ok(())
    }

    /// Fills a slot that the caller has taken from the gate.
    pub(super) fn send_reserved(&self, message: T) {
        self.fill(self.gate.0.lock(), message);
    }

    #[inline(always)]
    fn fill(&self, mut state: Locked<'_, State<Buffer<T>>>, message: T) {
        state.resource.messages.push_back(message);
        self.tell_receiver(state);
    }

    #[inline(always)]
    fn tell_receiver(&self, state: Locked<'_, State<Buffer<T>>>) {
        if !self.signal.raise() {
            return;
        }
        // The lock keeps the waker, and so saves a task of ours the counting of a reference.
        match state.resource.receiver.as_ref().and_then(task_of) {
            Some(task) => task.wake_in(state.section()),
            None => Self::wake_foreign(state),
        }
    }

    #[inline(never)]
    fn wake_foreign(mut state: Locked<'_, State<Buffer<T>>>) {
        let waker = state.resource.receiver.take();
        wake(state.unlock(), waker);
    }

    #[inline]
    pub(super) fn try_recv(&self) -> Result<T, TryRecvError> {
        self.gate.change(|state| state.resource.pop())
    }

    /// `known` is the receiver's record of the task, if any, whose waker is in the buffer.
    #[inline(always)]
    pub(super) fn poll_recv(&self, known: &mut Option<RawTask>, waker: &Waker) -> Poll<Option<T>> {
        if known.is_none() || task_of(waker) != *known {
            return with_waker(waker, |waker| self.poll_with_new_waker(known, waker));
        }
        if self.signal.try_wait() {
            return pending_on_channel();
        }
        let mut state = self.gate.0.lock();
        let poll = self.pop_or_wait(&mut state);
        self.gate.finish_change(state);
        poll
    }

    fn poll_with_new_waker(&self, known: &mut Option<RawTask>, waker: &Waker) -> Poll<Option<T>> {
        let mut registration = Registration::new(waker);
        self.gate.change(|state| {
            registration.store(&mut state.resource.receiver);
            *known = task_of(waker);
            self.pop_or_wait(state)
        })
    }

    #[inline(always)]
    fn pop_or_wait(&self, state: &mut State<Buffer<T>>) -> Poll<Option<T>> {
        match state.resource.pop() {
            Ok(message) => {
                self.signal.rest(!state.resource.is_quiet());
                Poll::Ready(Some(message))
            }
            Err(TryRecvError::Empty) => {
                self.signal.wait(!state.resource.is_quiet());
                pending_on_channel()
            }
            Err(TryRecvError::Disconnected) => {
                self.signal.rest(true);
                Poll::Ready(None)
            }
        }
    }

    pub(super) fn add_sender(&self) {
        self.gate.0.lock().resource.senders += 1;
    }

    pub(super) fn remove_sender(&self) {
        let mut state = self.gate.0.lock();
        state.resource.senders -= 1;
        if state.resource.senders == 0 {
            self.tell_receiver(state);
        }
    }

    pub(super) fn close(&self) {
        self.gate.change(|state| {
            state.is_closed = true;
            state.resource.is_draining = true;
        });
        self.tell_receiver(self.gate.0.lock());
        self.closing.notify_all();
    }

    pub(super) fn remove_receiver(&self) {
        self.close();
        let mut state = self.gate.0.lock();
        let buffer = &mut state.resource;
        let unread = (mem::take(&mut buffer.messages), buffer.receiver.take());
        drop(state);
        drop(unread);
    }

    pub(super) async fn closed(&self) {
        self.closing.wait_until(|| self.is_closed()).await;
    }

    /// Whether nothing more can be sent, but into a reserved slot.
    pub(super) fn is_closed(&self) -> bool {
        let state = self.gate.0.lock();
        state.is_closed || state.resource.senders == 0
    }

    pub(super) fn len(&self) -> usize {
        self.gate.0.lock().resource.messages.len()
    }

    pub(super) fn free(&self) -> usize {
        self.gate.0.lock().resource.free
    }

    pub(super) fn capacity(&self) -> usize {
        self.gate.0.lock().resource.capacity
    }
}

impl<T> TrySendError<T> {
    #[inline]
    pub(super) fn new(refusal: Refusal, message: T) -> Self {
        match refusal {
            Refusal::Busy => Self::Full(message),
            Refusal::Closed => Self::Closed(message),
        }
    }
}
