// SPDX-License-Identifier: MIT OR Apache-2.0

//! A channel for one message.

use super::wake::{Registration, pending_on_channel, wake_after};
use crate::block_on;
use crate::lock::Lock;
use error::{RecvError, TryRecvError};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

/// A channel for one message. Await the receiver to get it.
#[inline]
pub fn channel<T>() -> (Sender<T>, Receiver<T>) {
    let state = Arc::<Lock<State<T>>>::default();
    (
        Sender(Some(state.clone())),
        Receiver {
            state,
            is_done: false,
        },
    )
}

/// Each end has one owner, so neither needs a queue.
struct State<T> {
    message: Option<T>,
    /// Either end has finished with it.
    is_closed: bool,
    sender: Option<Waker>,
    receiver: Option<Waker>,
}

impl<T> Default for State<T> {
    fn default() -> Self {
        Self {
            message: None,
            is_closed: false,
            sender: None,
            receiver: None,
        }
    }
}

impl<T> State<T> {
    fn take(&mut self) -> Result<T, TryRecvError> {
        self.message.take().ok_or(match self.is_closed {
            true => TryRecvError::Closed,
            false => TryRecvError::Empty,
        })
    }
}

/// The sending end of a [`channel`].
pub struct Sender<T>(Option<Arc<Lock<State<T>>>>);

impl<T> Sender<T> {
    /// Sends `message`, or returns it if the receiver has closed or gone. It never waits.
    #[inline]
    pub fn send(mut self, message: T) -> Result<(), T> {
        self.finish(Some(message)).map_or(Ok(()), Err)
    }

    /// Whether the receiver has closed or gone.
    pub fn is_closed(&self) -> bool {
        self.0.as_ref().is_none_or(|state| state.lock().is_closed)
    }

    /// Waits until the receiver closes or goes.
    pub async fn closed(&mut self) {
        poll_fn(|context| self.poll_closed(context)).await;
    }

    /// [`closed`](Self::closed), for code that polls by hand.
    pub fn poll_closed(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let mut registration = Registration::new(context.waker());
        let open = self.0.as_ref().map(|state| state.lock());
        let Some(mut state) = open.filter(|state| !state.is_closed) else {
            return Poll::Ready(());
        };
        registration.store(&mut state.sender);
        pending_on_channel()
    }

    #[inline(never)]
    fn abandon(&mut self) {
        self.finish(None);
    }

    /// Returns `message` if it was not delivered.
    #[inline]
    fn finish(&mut self, message: Option<T>) -> Option<T> {
        wake_after(&*self.0.take()?, |state| {
            if state.is_closed {
                return (message, None);
            }
            state.is_closed = true;
            let none = std::mem::replace(&mut state.message, message);
            (none, state.receiver.take())
        })
    }
}

impl<T> Drop for Sender<T> {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some() {
            self.abandon();
        }
    }
}

/// The receiving end of a [`channel`]: a future of the message.
#[must_use = "it receives only if it is awaited"]
pub struct Receiver<T> {
    state: Arc<Lock<State<T>>>,
    /// It has seen the channel closed, and so need not close it.
    is_done: bool,
}

impl<T> Receiver<T> {
    /// The blocking form of awaiting it.
    pub fn blocking_recv(self) -> Result<T, RecvError> {
        block_on(self)
    }

    /// The message, if it has been sent.
    pub fn try_recv(&mut self) -> Result<T, TryRecvError> {
        self.state.lock().take()
    }

    /// Refuses the message, unless it has been sent already.
    #[inline(never)]
    pub fn close(&mut self) {
        let _waker = wake_after(&self.state, |state| {
            state.is_closed = true;
            (state.receiver.take(), state.sender.take())
        });
    }

    #[inline(never)]
    fn poll_shared(&mut self, waker: &Waker) -> Poll<Result<T, RecvError>> {
        let mut registration = Registration::new(waker);
        let mut state = self.state.lock();
        self.is_done = state.is_closed;
        match state.take() {
            Err(TryRecvError::Empty) => {
                registration.store(&mut state.receiver);
                pending_on_channel()
            }
            result => Poll::Ready(result.map_err(|_| RecvError(()))),
        }
    }
}

impl<T> Future for Receiver<T> {
    type Output = Result<T, RecvError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        // Once the sender has gone, there is nobody to lock out.
        let Some(state) = Arc::get_mut(&mut this.state) else {
            return this.poll_shared(context.waker());
        };
        this.is_done = true;
        Poll::Ready(state.get_mut().message.take().ok_or(RecvError(())))
    }
}

impl<T> Drop for Receiver<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_done {
            self.close();
        }
    }
}

opaque_debug!(Sender<T>, Receiver<T>);

/// Why no message was received.
pub mod error {
    use std::error::Error;
    use std::fmt;

    /// No message can come.
    #[derive(Clone, Debug, Eq, PartialEq)]
    pub struct RecvError(pub(super) ());

    impl fmt::Display for RecvError {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            TryRecvError::Closed.fmt(f)
        }
    }

    impl Error for RecvError {}

    /// Why there is no message now.
    #[derive(Clone, Debug, Eq, PartialEq)]
    pub enum TryRecvError {
        /// It has not been sent yet.
        Empty,
        /// None can come.
        Closed,
    }

    impl fmt::Display for TryRecvError {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(match self {
                Self::Empty => "the message has not been sent yet",
                Self::Closed => "the channel is closed, and holds no message",
            })
        }
    }

    impl Error for TryRecvError {}
}
