// SPDX-License-Identifier: MIT OR Apache-2.0

//! Each contestant's runtime, set up with nothing that the row does not use.
//!
//! The main future runs as a spawned task, which is quicker to wake than the
//! one that `block_on` polls.

use async_executor::{LocalExecutor, StaticLocalExecutor};
use futures_lite::future::block_on;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::runtime::Builder;
use zerocopy::FromBytes;

use crate::Result;
use crate::message::Message;

/// With default settings. The carriers take the CPU and the class of the calling thread.
pub fn on_vsched<T: Send + 'static>(main: impl Future<Output = Result<T>> + Send) -> Result<T> {
    vsched::run(main)?
}

/// The same in a spawned task, which has no name and so keeps no accounts.
pub fn on_vsched_task<T: Send + 'static>(
    main: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    on_vsched(async { vsched::spawn(main).await.expect("the task ends well") })
}

pub fn spawn_green<T: Send + 'static>(
    task: impl FnOnce() -> T + Send + 'static,
) -> vsched::JoinHandle<T> {
    // SAFETY: The rows' tasks use no thread-locals and no locks.
    unsafe { vsched::green::spawn(task) }
}

/// A kind of task that waits by blocking.
pub trait Blocks: 'static {
    fn spawn<T: Send + 'static>(task: impl FnOnce() -> T + Send + 'static)
    -> vsched::JoinHandle<T>;
}

pub enum Thread {}
pub enum Green {}

impl Blocks for Thread {
    fn spawn<T: Send + 'static>(
        task: impl FnOnce() -> T + Send + 'static,
    ) -> vsched::JoinHandle<T> {
        vsched::thread::spawn(task)
    }
}

impl Blocks for Green {
    fn spawn<T: Send + 'static>(
        task: impl FnOnce() -> T + Send + 'static,
    ) -> vsched::JoinHandle<T> {
        spawn_green(task)
    }
}

/// The drivers that tokio polls between tasks.
pub enum Drivers {
    None,
    Io,
    Time,
}

pub fn on_tokio<T: Send + 'static>(
    drivers: Drivers,
    main: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let mut builder = Builder::new_current_thread();
    let builder = match drivers {
        Drivers::None => &mut builder,
        Drivers::Io => builder.enable_io(),
        Drivers::Time => builder.enable_time(),
    };
    let runtime = builder.build()?;
    runtime.block_on(runtime.spawn(main))?
}

/// tokio's multi-thread runtime, with a worker for each CPU of the calling thread.
pub fn tokio_workers() -> Result<tokio::runtime::Runtime> {
    #[cfg(feature = "workers")]
    return Ok(Builder::new_multi_thread().build()?);
    #[cfg(not(feature = "workers"))]
    Err("this row needs the feature `workers`: run `make bench SMP=2`".into())
}

pub fn on_tokio_workers<T: Send + 'static>(
    main: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let runtime = tokio_workers()?;
    runtime.block_on(runtime.spawn(main))?
}

/// smol's executor, without the reactor that the `smol` crate adds.
pub fn on_smol<T: 'static, F: Future<Output = T> + 'static>(
    main: impl FnOnce(&'static LocalExecutor<'static>) -> F,
) -> T {
    let executor = Box::leak(Box::new(LocalExecutor::new()));
    block_on(executor.run(executor.spawn(main(executor))))
}

/// The variant that is never dropped, and so keeps no list of its tasks.
pub fn on_static_smol<T: 'static, F: Future<Output = T> + 'static>(
    main: impl FnOnce(&'static StaticLocalExecutor) -> F,
) -> T {
    let executor = LocalExecutor::new().leak();
    block_on(executor.run(executor.spawn(main(executor))))
}

pub fn on_may<T: Send + 'static>(main: impl FnOnce() -> T + Send + 'static) -> T {
    may::config().set_workers(1).set_worker_pin(false);
    join_may(spawn_may(main))
}

pub fn spawn_may<T: Send + 'static>(
    task: impl FnOnce() -> T + Send + 'static,
) -> may::coroutine::JoinHandle<T> {
    // SAFETY: The rows' tasks use no thread-locals and little stack.
    unsafe { may::coroutine::spawn(task) }
}

pub fn join_may<T>(task: may::coroutine::JoinHandle<T>) -> T {
    task.join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Reads the one message in flight. With room to spare the read is short, which
/// tells tokio that the socket is drained and saves it a read that would fail.
pub async fn tokio_receive(socket: &mut (impl AsyncRead + Unpin)) -> Result<Message> {
    let mut buffer = [0; 2 * size_of::<Message>()];
    let length = socket.read(&mut buffer).await?;
    Message::read_from_bytes(&buffer[..length]).map_err(|_| "a message was cut".into())
}
