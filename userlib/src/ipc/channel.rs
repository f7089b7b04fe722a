// SPDX-License-Identifier: MIT OR Apache-2.0

//! A bounded channel from any number of senders to one receiver.

use super::board::Token;
use super::half::stride;
use super::hub::{Hub, Inbox, found};
use super::link::Link;
use super::message::{Draft, Message, View, describe};
use super::protocol::Protocol;
use super::{debug_by_name, inline_poll_fn};
use crate::{Error, Result, block_on};
use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::{Context, Poll};

/// [`block_on`] out of line, so that a message which need not wait saves no registers for it.
#[inline(never)]
fn block_apart<F: Future>(start: impl FnOnce() -> F) -> F::Output {
    block_on(start())
}

fn protocol<T: Message>(name: &str) -> Protocol {
    Protocol {
        name: name.into(),
        description: format!("a channel of {}", describe::<T>()),
        strides: [stride::<T>(), 0],
    }
}

/// The end of a channel that sends. Its messages arrive in order, and none is dropped.
pub struct Sender<T> {
    link: Link,
    message: PhantomData<fn(T)>,
}

debug_by_name!(Sender<T>, link);

impl<T: Message> Sender<T> {
    /// Waits until a [`Receiver`] has bound `name`. It fails if that has another type.
    pub async fn connect(name: &str) -> Result<Self> {
        let link = Link::connect(protocol::<T>(name)).await?;
        Ok(Self {
            link,
            message: PhantomData,
        })
    }

    /// The blocking form of [`Self::connect`].
    pub fn blocking_connect(name: &str) -> Result<Self> {
        block_on(Self::connect(name))
    }

    /// Sends `message`, once there is room. It fails if the receiver is gone.
    #[inline]
    pub fn send(&mut self, message: &T::Data) -> impl Future<Output = Result<()>> {
        inline_poll_fn(
            #[inline(always)]
            |context| {
                std::task::ready!(self.link.poll_room(Some(context)))?;
                Poll::Ready(self.push(|draft| T::write(message, draft)))
            },
        )
    }

    /// The blocking form of [`Self::send`].
    #[inline]
    pub fn blocking_send(&mut self, message: &T::Data) -> Result<()> {
        self.blocking_send_with(|draft| T::write(message, draft))
    }

    /// Sends `message` if there is room now, and returns whether there was.
    #[inline]
    pub fn try_send(&mut self, message: &T::Data) -> Result<bool> {
        let room = found(self.link.poll_room(None))?;
        room.map_or(Ok(false), |()| {
            self.push(|draft| T::write(message, draft)).map(|()| true)
        })
    }

    /// Like [`Self::send`], for a message that `write` makes in place. If that fails, none is sent.
    #[inline]
    pub async fn send_with(
        &mut self,
        write: impl FnOnce(&mut Draft<'_>) -> Result<()>,
    ) -> Result<()> {
        poll_fn(|context| self.link.poll_room(Some(context))).await?;
        self.push(write)
    }

    /// The blocking form of [`Self::send_with`].
    #[inline]
    pub fn blocking_send_with(
        &mut self,
        write: impl FnOnce(&mut Draft<'_>) -> Result<()>,
    ) -> Result<()> {
        match found(self.link.poll_room(None))? {
            Some(()) => self.push(write),
            None => block_apart(|| self.send_with(write)),
        }
    }

    #[inline(always)]
    fn push(&mut self, write: impl FnOnce(&mut Draft<'_>) -> Result<()>) -> Result<()> {
        self.link.outgoing.fill::<T>(write)?;
        if self.link.outgoing.step() {
            self.link.wake_peer();
        }
        Ok(())
    }
}

/// The end of a channel that receives. Its senders take turns.
///
/// Once a sender's messages have been read, receiving fails with
/// [`PeerGone`](crate::ErrorKind::PeerGone) if that sender died, or was the last to be dropped. One
/// that overwrites the channel's memory is cut off with [`Corrupt`](crate::ErrorKind::Corrupt).
/// After either, the receiver goes on with other senders and new ones.
pub struct Receiver<T> {
    inbox: Inbox,
    message: PhantomData<fn() -> T>,
}

debug_by_name!(Receiver<T>, inbox);

impl<T: Message> Receiver<T> {
    /// Takes `name` in the domain. Each sender may have `capacity` messages unread.
    pub fn bind(name: &str, capacity: usize) -> Result<Self> {
        if capacity == 0 {
            return Err(Error::invalid("a channel's capacity is at least 1"));
        }
        let inbox = Inbox::new(Hub::bind(protocol::<T>(name), capacity)?);
        Ok(Self {
            inbox,
            message: PhantomData,
        })
    }

    /// Waits for the next message.
    #[inline]
    pub fn recv(&mut self) -> impl Future<Output = Result<T::Owned>> {
        inline_poll_fn(
            #[inline(always)]
            |context| self.poll_recv(context),
        )
    }

    /// [`Self::recv`] for use in a future or a stream.
    #[inline(always)]
    pub fn poll_recv(&mut self, context: &mut Context<'_>) -> Poll<Result<T::Owned>> {
        let token = std::task::ready!(self.inbox.poll(Some(context)))?;
        Poll::Ready(self.pop(token, T::read)?)
    }

    /// The blocking form of [`Self::recv`].
    #[inline]
    pub fn blocking_recv(&mut self) -> Result<T::Owned> {
        self.blocking_recv_with(T::read)?
    }

    /// The next message, if there is one now.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<T::Owned>> {
        let token = found(self.inbox.poll(None))?;
        token.map(|token| self.pop(token, T::read)?).transpose()
    }

    /// Like [`Self::recv`], and has `read` look at the message in place.
    #[inline]
    pub async fn recv_with<R>(&mut self, read: impl FnOnce(View<'_>) -> R) -> Result<R> {
        let token = poll_fn(|context| self.inbox.poll(Some(context))).await?;
        self.pop(token, read)
    }

    /// The blocking form of [`Self::recv_with`].
    #[inline]
    pub fn blocking_recv_with<R>(&mut self, read: impl FnOnce(View<'_>) -> R) -> Result<R> {
        match found(self.inbox.poll(None))? {
            Some(token) => self.pop(token, read),
            None => block_apart(|| self.recv_with(read)),
        }
    }

    #[inline(always)]
    fn pop<R>(&mut self, token: Token, read: impl FnOnce(View<'_>) -> R) -> Result<R> {
        let link = self.inbox.hub.link_mut(token);
        let Ok(Some(view)) = link.incoming.view::<T>() else {
            return Err(self.inbox.expel());
        };
        let result = read(view);
        if link.incoming.step() {
            link.wake_peer();
        }
        Ok(result)
    }
}
