// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the two ends of an [`mpsc`](super) channel share.

use super::error::{TryRecvError, TrySendError};
use crate::sync::WaitQueue;
use crate::sync::gate::{Gate, Refusal, Resource, State};
use crate::sync::wake::{Registration, wake_after};
use std::collections::VecDeque;
use std::mem;
use std::task::{Context, Poll, Waker};

/// A bounded channel starts with room for all its messages, up to this many bytes.
const MAX_PREALLOCATED: usize = 64 << 10;

pub(super) const UNBOUNDED: usize = usize::MAX;

pub(super) struct Channel<T> {
    /// It closes when the receiver does.
    pub(super) gate: Gate<Buffer<T>>,
    /// Those that wait for that.
    closing: WaitQueue,
}

/// Senders claim its slots.
pub(super) struct Buffer<T> {
    messages: VecDeque<T>,
    capacity: usize,
    /// The slots that are neither filled nor reserved.
    free: usize,
    senders: usize,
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
    /// After closing, the receiver waits for reserved slots to be used or given back.
    type Leftover = WakeOnDrop;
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
        WakeOnDrop(self.receiver.take())
    }
}

impl<T> Buffer<T> {
    /// Fills a slot that has been taken, and returns whom to wake.
    #[inline]
    fn push(&mut self, message: T) -> Option<Waker> {
        self.messages.push_back(message);
        self.receiver.take()
    }
}

impl<T> State<Buffer<T>> {
    #[inline]
    fn pop(&mut self) -> Result<T, TryRecvError> {
        let buffer = &mut self.resource;
        if let Some(message) = buffer.messages.pop_front() {
            buffer.free += 1;
            Ok(message)
        } else if buffer.senders == 0 || self.is_closed && buffer.free == buffer.capacity {
            Err(TryRecvError::Disconnected)
        } else {
            Err(TryRecvError::Empty)
        }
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
            receiver: None,
        };
        Self {
            gate: Gate::new(buffer),
            closing: WaitQueue::new(),
        }
    }

    #[inline]
    pub(super) fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        wake_after(&self.gate.0, |state| match state.try_take(&()) {
            Ok(()) => (Ok(()), state.resource.push(message)),
            Err(refusal) => (Err(TrySendError::new(refusal, message)), None),
        })
    }

    /// Fills a slot that the caller has taken from the gate.
    pub(super) fn send_reserved(&self, message: T) {
        wake_after(&self.gate.0, |state| ((), state.resource.push(message)));
    }

    #[inline]
    pub(super) fn try_recv(&self) -> Result<T, TryRecvError> {
        self.gate.change(State::pop)
    }

    #[inline]
    pub(super) fn poll_recv(&self, context: &mut Context<'_>) -> Poll<Option<T>> {
        let mut registration = Registration::new(context.waker());
        self.gate.change(|state| match state.pop() {
            Err(TryRecvError::Empty) => {
                registration.store(&mut state.resource.receiver);
                Poll::Pending
            }
            result => Poll::Ready(result.ok()),
        })
    }

    pub(super) fn add_sender(&self) {
        self.gate.0.lock().resource.senders += 1;
    }

    pub(super) fn remove_sender(&self) {
        wake_after(&self.gate.0, |state| {
            let buffer = &mut state.resource;
            buffer.senders -= 1;
            ((), buffer.receiver.take_if(|_| buffer.senders == 0))
        });
    }

    pub(super) fn close(&self) {
        self.gate.change(|state| state.is_closed = true);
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
