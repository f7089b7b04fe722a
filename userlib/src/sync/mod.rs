// SPDX-License-Identifier: MIT OR Apache-2.0

//! Waiting for other tasks of this process, of any kind, and for plain threads.
//!
//! Everything here serves the most urgent waiter first, and among equals the earliest. Each wait
//! has an async form and a `blocking_` form, which any code but a nested task may call. Dropping
//! a future loses no lock, permit or notification, and no message that has been sent.
//!
//! None of it needs a runtime, apart from timeouts.

/// Implements `Debug` for handles that carry a `T`, without asking it of `T`.
macro_rules! opaque_debug {
    ($($name:ident<$($parameter:tt),*>),*) => {$(
        impl<T> std::fmt::Debug for $name<$($parameter),*> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

pub mod mpsc;
pub mod oneshot;

mod condvar;
mod gate;
mod latch;
mod mutex;
mod poll_set;
mod semaphore;
mod wait_queue;
mod waiters;
mod wake;

pub use condvar::Condvar;
pub use mutex::{Mutex, MutexGuard, OwnedMutexGuard, TryLockError};
pub use poll_set::PollSet;
pub use semaphore::{
    AcquireError, OwnedSemaphorePermit, Permit, Semaphore, SemaphorePermit, TryAcquireError,
};
pub use wait_queue::{Wait, WaitQueue};
