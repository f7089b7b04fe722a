// SPDX-License-Identifier: MIT OR Apache-2.0

//! Waiting for other tasks of this process, of any kind, and for plain threads.

mod poll_set;
mod wait_queue;
mod waiters;

pub use poll_set::PollSet;
pub use wait_queue::{Wait, WaitQueue};
