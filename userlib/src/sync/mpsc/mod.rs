// SPDX-License-Identifier: MIT OR Apache-2.0

//! Channels with many senders and one receiver.
//!
//! Messages arrive in the order that they were sent. When a bounded channel is full, each slot that
//! comes free goes to the most urgent sender.

pub mod error;

mod channel;
mod signal;

use super::gate::Acquire;
use super::wake::with_waker;
use crate::block_on;
use crate::task::RawTask;
use channel::{Buffer, Channel, UNBOUNDED};
use error::{SendError, TryRecvError, TrySendError};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

/// A channel that holds up to `capacity` messages.
///
/// If they take at most 64 KB, their memory is allocated now and sending allocates nothing.
///
/// # Panics
///
/// If `capacity` is 0.
#[track_caller]
pub fn channel<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    assert!(capacity != 0, "a channel's capacity must be at least 1");
    let channel = Arc::new(Channel::new(capacity));
    (Sender(channel.clone()), Receiver(channel, None))
}

/// A channel that grows as needed, so that senders never wait.
pub fn unbounded_channel<T>() -> (UnboundedSender<T>, UnboundedReceiver<T>) {
    let (sender, receiver) = channel(UNBOUNDED);
    (UnboundedSender(sender), receiver)
}

/// A sending end of a [`channel()`]. Clone it for more.
pub struct Sender<T>(Arc<Channel<T>>);

impl<T> Sender<T> {
    /// Waits for a free slot, and sends `message`.
    ///
    /// If this is dropped first, the message is dropped unsent. [`reserve`](Self::reserve) avoids
    /// that.
    #[inline]
    pub fn send(&self, message: T) -> impl Future<Output = Result<(), SendError<T>>> {
        Sending {
            channel: &self.0,
            message: Some(message),
            slot: None,
        }
    }

    /// The blocking form of [`send`](Self::send).
    #[inline]
    pub fn blocking_send(&self, message: T) -> Result<(), SendError<T>> {
        self.try_send(message)
            .or_else(|refused| block_on(self.send(refused.into_inner())))
    }

    /// Sends `message` if that needs no wait.
    #[inline(always)]
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.0.try_send(message)
    }

    /// Waits for a free slot, and keeps it for the caller.
    pub async fn reserve(&self) -> Result<Permit<'_, T>, SendError<()>> {
        let is_taken = self.0.gate.acquire(()).await;
        is_taken.then(|| Permit(self)).ok_or(SendError(()))
    }

    /// Keeps a slot for the caller if that needs no wait.
    pub fn try_reserve(&self) -> Result<Permit<'_, T>, TrySendError<()>> {
        match self.0.gate.try_acquire(&()) {
            Ok(()) => Ok(Permit(self)),
            Err(refusal) => Err(TrySendError::new(refusal, ())),
        }
    }

    /// Waits until the receiver closes the channel or goes.
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Whether the receiver has closed the channel or gone.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// How many slots are free.
    pub fn capacity(&self) -> usize {
        self.0.free()
    }

    /// How many slots there are.
    pub fn max_capacity(&self) -> usize {
        self.0.capacity()
    }

    /// Whether both send to the same receiver.
    pub fn same_channel(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        self.0.add_sender();
        Self(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.0.remove_sender();
    }
}

/// A slot in a channel. Dropping it frees the slot.
#[must_use = "the slot is freed when this is dropped"]
pub struct Permit<'a, T>(&'a Sender<T>);

impl<T> Permit<'_, T> {
    /// Sends `message`, even if the receiver has closed the channel since.
    pub fn send(self, message: T) {
        let sender = self.0;
        mem::forget(self);
        sender.0.send_reserved(message);
    }
}

impl<T> Drop for Permit<'_, T> {
    fn drop(&mut self) {
        self.0.0.gate.release(&());
    }
}

/// A sending end of an [`unbounded_channel`]. Clone it for more.
pub struct UnboundedSender<T>(Sender<T>);

impl<T> UnboundedSender<T> {
    /// Sends `message`. It never waits.
    #[inline]
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        let sent = self.0.try_send(message);
        sent.map_err(|refused| SendError(refused.into_inner()))
    }

    /// Waits until the receiver closes the channel or goes.
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    /// Whether the receiver has closed the channel or gone.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Whether both send to the same receiver.
    pub fn same_channel(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

impl<T> Clone for UnboundedSender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// The receiving end of a channel. Dropping it closes the channel, and drops what is unread.
pub struct Receiver<T>(Arc<Channel<T>>, Option<RawTask>);

/// The receiving end of an [`unbounded_channel`].
pub type UnboundedReceiver<T> = Receiver<T>;

impl<T> Receiver<T> {
    /// Waits for the next message. Gives `None` once the channel is empty and none can come.
    #[inline]
    pub fn recv(&mut self) -> impl Future<Output = Option<T>> {
        Recv(self)
    }

    /// The blocking form of [`recv`](Self::recv).
    #[inline]
    pub fn blocking_recv(&mut self) -> Option<T> {
        self.try_recv().ok().or_else(|| block_on(self.recv()))
    }

    /// The next message, if there is one now.
    #[inline]
    pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
        self.0.try_recv()
    }

    /// [`recv`](Self::recv), for code that polls by hand. Only the latest waker is kept.
    #[inline(always)]
    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_recv(&mut self.1, context.waker())
    }

    /// Refuses further messages. Those sent or reserved so far can still be received.
    pub fn close(&mut self) {
        self.0.close();
    }

    /// Whether it has been closed, or every sender has gone.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// How many messages are unread.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether no message is unread.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.0.remove_receiver();
    }
}

pin_project_lite::pin_project! {
    /// Unlike an `async fn`, this is sure to have its quick path inlined.
    struct Sending<'a, T> {
        channel: &'a Channel<T>,
        message: Option<T>,
        #[pin]
        slot: Option<Acquire<'a, Buffer<T>>>,
    }
}

impl<T> Sending<'_, T> {
    fn wait(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<(), SendError<T>>> {
        let mut this = self.project();
        if this.slot.is_none() {
            this.slot.set(Some(this.channel.gate.acquire(())));
        }
        let slot = this
            .slot
            .as_mut()
            .as_pin_mut()
            .expect("it has just been set");
        let is_taken = std::task::ready!(slot.poll(context));
        this.slot.set(None);
        let message = this
            .message
            .take()
            .expect("a send was polled after it had ended");
        if !is_taken {
            return Poll::Ready(Err(SendError(message)));
        }
        this.channel.send_reserved(message);
        Poll::Ready(Ok(()))
    }
}

impl<T> Future for Sending<'_, T> {
    type Output = Result<(), SendError<T>>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        if let Some(message) = this.message.take_if(|_| this.slot.is_none()) {
            let Err(refused) = this.channel.try_send(message) else {
                return Poll::Ready(Ok(()));
            };
            *this.message = Some(refused.into_inner());
        }
        with_waker(context.waker(), |waker| {
            self.wait(&mut Context::from_waker(waker))
        })
    }
}

/// Unlike `poll_fn`, this is sure to be inlined.
struct Recv<'a, T>(&'a mut Receiver<T>);

impl<T> Future for Recv<'_, T> {
    type Output = Option<T>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_recv(context)
    }
}

opaque_debug!(Sender<T>, Permit<'_, T>, UnboundedSender<T>, Receiver<T>);
