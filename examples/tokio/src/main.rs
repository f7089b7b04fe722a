// SPDX-License-Identifier: MIT OR Apache-2.0

//! tokio-util's `DelayQueue`, which panics without tokio's runtime, used in two ways beside vsched.

use std::error::Error;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::time::DelayQueue;
use vsched::{Builder, Priority};

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    // First, since a thread that a task starts inherits that task's one CPU.
    let tokio = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;

    vsched::run(async {
        // tokio's channels need no runtime, so they join the two.
        let (sender, mut receiver) = mpsc::channel(1);
        let printer = Builder::new()
            .priority(Priority::new(10))
            .spawn(async move {
                while let Some(line) = receiver.recv().await {
                    println!("{line}");
                }
            })?;

        // On tokio's threads, outside vsched's order. A task of either can await one of the other.
        tokio.spawn(remind(sender.clone())).await??;

        // In a vsched task, at its priority. tokio's thread only wakes it.
        let inside = with_tokio(tokio.handle().clone(), remind(sender));
        Builder::new().name("reminder").spawn(inside)?.await??;

        Ok(printer.await?)
    })?
}

/// Lets `future` use tokio's timers, sockets and `spawn`, whoever polls it.
async fn with_tokio<F: Future>(tokio: Handle, future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|context| {
        // For each poll anew: a coroutine changes threads, and the guard is a thread's.
        let _guard = tokio.enter();
        future.as_mut().poll(context)
    })
    .await
}

/// Sends each reminder when it is due, and says which runtime ran it.
async fn remind(lines: mpsc::Sender<String>) -> Result<(), mpsc::error::SendError<String>> {
    let (mut queue, start) = (DelayQueue::new(), Instant::now());
    for (reminder, delay_ms) in [("third", 30), ("first", 10), ("second", 20)] {
        queue.insert_at(reminder, start + Duration::from_millis(delay_ms));
    }
    while let Some(due) = poll_fn(|context| queue.poll_expired(context)).await {
        let runtime = vsched::task::try_current().map_or("tokio", |_| "vsched");
        lines
            .send(format!("{} on {runtime}", due.get_ref()))
            .await?;
    }
    Ok(())
}
