// SPDX-License-Identifier: MIT OR Apache-2.0

//! One test body for every kind of task. Threads and green threads use the blocking forms.

use std::time::Duration;
use vsched::task::{self, Kind};
use vsched::{Builder, JoinError, JoinHandle, Policy, Priority, Runtime, RuntimeBuilder};

/// The kinds that can run any test code.
pub const KINDS: [Kind; 3] = [Kind::Coroutine, Kind::Thread, Kind::Green];

/// Every pairing of [`KINDS`].
pub fn pairings() -> impl Iterator<Item = (Kind, Kind)> {
    KINDS
        .into_iter()
        .flat_map(|first| KINDS.map(|second| (first, second)))
}

/// One CPU, on which nothing but the program decides the order, however slow the machine is.
pub fn in_strict_order() -> RuntimeBuilder {
    let builder = Runtime::builder()
        .cpus([0])
        .policy(Policy::Fifo)
        .starved_share(0);
    builder.grace(Duration::from_secs(1))
}

/// Runs `future` as the main task of a runtime [`in_strict_order`].
pub fn in_order<F: Future<Output: Send + 'static> + Send>(future: F) -> F::Output {
    in_strict_order().build().unwrap().run(future)
}

/// Like [`in_order`], with the main task at `priority`.
pub fn in_order_at<F: Future<Output: Send + 'static> + Send>(
    priority: u16,
    future: F,
) -> F::Output {
    in_order(async move {
        task::current().set_priority(Priority::new(priority));
        future.await
    })
}

/// A builder for a task of `priority`.
pub fn at(priority: u16) -> Builder {
    Builder::new().priority(Priority::new(priority))
}

/// Starts `body` as a task of `kind`.
pub fn start<T: Send + 'static>(
    kind: Kind,
    builder: Builder,
    body: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let handle = match kind {
        Kind::Thread => builder.spawn_thread(|| vsched::block_on(body)),
        // SAFETY: A `Send` future holds no lock guard or thread-local borrow while it waits.
        Kind::Green => unsafe { builder.spawn_green(|| vsched::block_on(body)) },
        _ => builder.spawn(body),
    };
    handle.expect("cannot spawn")
}

/// Yields in the way of the calling task's kind.
pub async fn yield_now() {
    match task::current().kind() {
        Kind::Thread => vsched::thread::yield_now(),
        Kind::Green => vsched::green::yield_now(),
        _ => vsched::yield_now().await,
    }
}

/// Joins in the way of the calling task's kind.
pub async fn join<T>(handle: JoinHandle<T>) -> Result<T, JoinError> {
    match task::current().kind() {
        Kind::Coroutine => handle.await,
        _ => handle.join(),
    }
}
