// SPDX-License-Identifier: MIT OR Apache-2.0

//! Saying that something has happened: a channel that only counts, and so is never full.

use super::board::Token;
use super::debug_by_name;
use super::hub::{Hub, Inbox, found};
use super::link::Link;
use super::protocol::Protocol;
use crate::{Result, block_on};
use std::future::poll_fn;

fn protocol(name: &str) -> Protocol {
    Protocol {
        name: name.into(),
        description: "an event".into(),
        strides: [0, 0],
    }
}

/// The end that waits to be notified. A notifier leaves as a [`Receiver`](super::Receiver)'s senders do.
pub struct Event {
    inbox: Inbox,
}

debug_by_name!(Event, inbox);

impl Event {
    /// Takes `name` in the domain.
    pub fn bind(name: &str) -> Result<Self> {
        let inbox = Inbox::new(Hub::bind(protocol(name), 1)?);
        Ok(Self { inbox })
    }

    /// Waits until a notifier has notified, and returns how often it has. None is lost.
    pub async fn wait(&mut self) -> Result<u64> {
        let token = poll_fn(|context| self.inbox.poll(Some(context))).await?;
        Ok(self.take(token))
    }

    /// The blocking form of [`Self::wait`].
    pub fn blocking_wait(&mut self) -> Result<u64> {
        block_on(self.wait())
    }

    /// Like [`Self::wait`], and 0 if it would wait.
    pub fn try_wait(&mut self) -> Result<u64> {
        Ok(found(self.inbox.poll(None))?.map_or(0, |token| self.take(token)))
    }

    fn take(&mut self, token: Token) -> u64 {
        self.inbox.end_turn();
        let cursor = &mut self.inbox.hub.link_mut(token).incoming.cursor;
        let count = cursor.available().unwrap_or(0);
        // A notifier never waits for room.
        cursor.pass(count);
        count
    }
}

/// The end that notifies an [`Event`].
pub struct Notifier {
    link: Link,
}

debug_by_name!(Notifier, link);

impl Notifier {
    /// Waits until an [`Event`] has bound `name`.
    pub async fn connect(name: &str) -> Result<Self> {
        let link = Link::connect(protocol(name)).await?;
        Ok(Self { link })
    }

    /// The blocking form of [`Self::connect`].
    pub fn blocking_connect(name: &str) -> Result<Self> {
        block_on(Self::connect(name))
    }

    /// Wakes the event's waiter, or its next one. It never waits, and fails if the event is gone.
    pub fn notify(&mut self) -> Result<()> {
        found(self.link.poll_room(None))?.ok_or_else(|| self.link.corrupt())?;
        if self.link.outgoing.cursor.advance(1) {
            self.link.wake_peer();
        }
        Ok(())
    }
}
