// SPDX-License-Identifier: MIT OR Apache-2.0

//! Waiting for any file that `poll(2)` can wait for.
//!
//! There is no reactor thread. The kernel's own wake-up of the file publishes the priority of the
//! task that waits, so that task preempts less urgent work in any member.

mod blocking;
mod file;
mod ready;

pub use blocking::Blocking;
pub(crate) use blocking::blocking_forms;
pub use file::Async;
#[doc(no_inline)]
pub use futures_io::{AsyncRead, AsyncWrite};
pub use ready::{Interest, Ready};
