// SPDX-License-Identifier: MIT OR Apache-2.0

//! Joining a domain, and leaving it.

mod builder;
mod cpus;
pub(crate) mod fork;
mod handle;
mod lane;
mod member;
mod route;
mod shutdown;

use crate::task::block_thread_on;
use crate::unwind::abort_on_unwind;
use crate::{Builder, JoinError, JoinHandle, Result};
use shutdown::Patience;
use std::mem::{self, ManuallyDrop};
use std::panic::resume_unwind;
use std::pin::{Pin, pin};
use std::time::Duration;

pub use builder::RuntimeBuilder;
pub(crate) use cpus::CpuRequest;
pub(crate) use handle::with_member;
pub use handle::{EnterGuard, Handle, Stats};
pub(crate) use lane::Lane;
pub(crate) use member::{Member, shut_down};
pub use shutdown::ShutdownError;

/// Joins the default domain, runs `future` as a coroutine, and then shuts down.
///
/// It fails if it cannot join. A panic of the future goes on in the caller.
pub fn run<F: Future<Output: Send + 'static> + Send>(future: F) -> Result<F::Output> {
    Ok(Runtime::new()?.run(future))
}

/// What the main task returned. Its panic goes on in the caller.
#[track_caller]
pub(crate) fn main_output<T>(result: Result<T, JoinError>) -> T {
    match result.map_err(JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(payload)) => resume_unwind(payload),
        Err(Err(error)) => panic!("the main task has no result: {error}"),
    }
}

/// This process's membership of a domain, and the threads that run its tasks.
///
/// Dropping it aborts its tasks, and waits until they have ended or a second passes in which none
/// does. A forked child must not return from the task that forked it. There, all that belongs to
/// the parent's runtime fails or does nothing, and a new runtime works.
///
/// Linux gives a thread or a process the affinity of whoever starts it, which for a task is one
/// CPU. `fork` widens it again, but `posix_spawn` and `std::thread::spawn` do not. So start a wide
/// thread pool outside any task, and give a wide `Command` a `pre_exec` hook, which makes it fork.
#[derive(Debug)]
pub struct Runtime(Handle);

impl Runtime {
    /// Joins the default domain, on every CPU that the calling thread may use.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Settings for another domain, other CPUs or another policy.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// Its handle, which any thread may keep.
    pub fn handle(&self) -> &Handle {
        &self.0
    }

    /// Runs `future` as a coroutine named `main`, at the default priority, and waits for it.
    ///
    /// # Panics
    ///
    /// If the future panics or is aborted, or in a forked child.
    #[track_caller]
    pub fn run<F: Future<Output: Send + 'static> + Send>(&self, future: F) -> F::Output {
        type Erased<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

        // SAFETY: We wait below until the task has ended, by when its future is dropped.
        let future = unsafe {
            mem::transmute::<Erased<'_, _>, Erased<'static, F::Output>>(Box::pin(future))
        };
        let builder = Builder::new()
            .runtime(&self.0)
            .name("main")
            .priority(crate::Priority::DEFAULT);
        let task = crate::task::started(builder.spawn(future));
        // Unwinding past the task would free what it borrows.
        main_output(abort_on_unwind(|| block_thread_on(pin!(task))))
    }

    /// See [`Handle::spawn`].
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.0.spawn(future)
    }

    /// See [`Handle::block_on`].
    pub fn block_on<F: IntoFuture>(&self, future: F) -> F::Output {
        self.0.block_on(future)
    }

    /// See [`Handle::enter`].
    pub fn enter(&self) -> EnterGuard {
        self.0.enter()
    }

    /// Aborts its tasks, waits at most `timeout` for them, and leaves the domain.
    pub fn shutdown_timeout(self, timeout: Duration) -> Result<(), ShutdownError> {
        let this = ManuallyDrop::new(self);
        let result = this.shut_down(Patience::Until(crate::time::after(timeout)));
        // SAFETY: `this` is not used or dropped again.
        drop(unsafe { std::ptr::read(&this.0) });
        result
    }

    fn shut_down(&self, patience: Patience) -> Result<(), ShutdownError> {
        if self.0.member().host.is_inherited() {
            // Inherited tasks point to the member, and its locks may be held for good.
            mem::forget(self.0.clone());
            return Ok(());
        }
        self.0.0.shut_down(patience)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let _ = self.shut_down(Patience::WhileProgress(Duration::from_secs(1)));
    }
}
