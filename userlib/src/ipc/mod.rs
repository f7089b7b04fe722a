// SPDX-License-Identifier: MIT OR Apache-2.0

//! Messages between the members of a domain, through memory that only the two ends share.
//!
//! | To | One end binds a name | Any number connect to it |
//! | --- | --- | --- |
//! | pass messages one way | [`Receiver`] | [`Sender`] |
//! | call and reply | [`Server`] | [`Client`] |
//! | say that something happened | [`Event`] | [`Notifier`] |
//! | learn a task's exit code | [`publish`] | [`join`] |
//!
//! Either side may start first. Both must name the same [`Message`] types. Each end belongs to one
//! task at a time, of any kind: for another, connect again. All futures here are cancel-safe.

mod board;
mod call;
mod channel;
mod event;
mod half;
mod hub;
mod line;
mod link;
mod message;
mod protocol;
mod publish;
mod queue;
mod ring;

use std::pin::Pin;
use std::task::{Context, Poll};

pub use call::{Client, Request, Server};
pub use channel::{Receiver, Sender};
pub use event::{Event, Notifier};
pub use message::{Bytes, Draft, Message, View};
pub use publish::{Published, blocking_join, join, publish};

/// Like `poll_fn`, but sure to be inlined, however many places await it.
#[inline(always)]
fn inline_poll_fn<T>(poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> impl Future<Output = T> {
    struct Inline<F>(F);

    // The closure is never pinned.
    impl<F> Unpin for Inline<F> {}

    impl<T, F: FnMut(&mut Context<'_>) -> Poll<T>> Future for Inline<F> {
        type Output = T;

        #[inline(always)]
        fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
            (self.get_mut().0)(context)
        }
    }

    Inline(poll)
}

/// Writes `Debug` for ends whose field `$field` knows their name.
macro_rules! debug_by_name {
    ($type:ident $(<$($parameter:ident),*>)?, $field:ident) => {
        impl $(<$($parameter),*>)? std::fmt::Debug for $type $(<$($parameter),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($type)).field(&self.$field.name()).finish()
            }
        }
    };
}
use debug_by_name;
