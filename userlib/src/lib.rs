// SPDX-License-Identifier: MIT OR Apache-2.0

//! Threads and coroutines of several processes, in one priority order.
//!
//! Each process joins a *domain* of the `vsched.ko` kernel module. On each CPU, the most urgent
//! ready task of any of them runs, and preempts the others at once.
//!
//! ```
//! use vsched::{Builder, Priority};
//!
//! vsched::run(async {
//!     let a = vsched::spawn(async { vsched::yield_now().await; 1 });
//!     let b = vsched::thread::spawn(move || a.join().unwrap() + 1);
//!     let c = Builder::new().name("control").priority(Priority::new(10))
//!         .spawn(async move { b.await.unwrap() })
//!         .unwrap();
//!     assert_eq!(c.await.unwrap(), 2);
//! })?;
//! # Ok::<(), vsched::Error>(())
//! ```
//!
//! | Kind of task | Started by | Use it for |
//! | --- | --- | --- |
//! | coroutine | [`spawn`] | most work: it holds no stack while it waits |
//! | thread | [`thread::spawn`] | any blocking code |
//! | green thread | [`green::spawn`] | many blocking tasks that switch often |
//! | nested task | [`nested::spawn`] | the quickest preemption, for code that is async-signal-safe |
//!
//! Each gives a [`JoinHandle`], which any other can `.await` or `join`. A [`Builder`] sets a task's
//! name, priority and CPUs, and a [`RuntimeBuilder`] picks the domain and its policy.
//!
//! Without the module, one process can still run [standalone](RuntimeBuilder::standalone).
//!
//! The runtime takes `SIGURG`, and passes those that are not its own to any earlier handler.

#[cfg(feature = "macros")]
#[doc(hidden)]
pub mod entry;
pub mod green;
pub mod io;
pub mod ipc;
pub mod irq;
pub mod nested;
pub mod net;
pub mod probe;
pub mod sync;
pub mod task;
pub mod thread;
pub mod time;

mod carrier;
mod error;
mod host;
mod ledger;
mod lock;
mod pages;
mod priority;
mod runtime;
mod source;
mod unwind;

pub use error::{Error, ErrorKind, Result};
pub use priority::Priority;
pub use runtime::{EnterGuard, Handle, Runtime, RuntimeBuilder, ShutdownError, Stats, run};
pub use task::{Builder, JoinError, JoinHandle, block_on, spawn, spawn_blocking, yield_now};
pub use vsched_vdso::policy::Policy;

/// Runs an `async fn main` on a new runtime.
///
/// The function runs as a [thread](mod@thread) named `main`, so neither its future nor its error need be
/// `Send`. [`spawn`] what switches often: only coroutines do that with no system call. If the
/// runtime cannot start, the program prints why and exits with 1.
///
/// Each argument calls the [`RuntimeBuilder`] method of its name.
///
/// ```
/// #[vsched::main(domain = "robot", policy = vsched::Policy::Fifo)]
/// async fn main() -> Result<(), Box<dyn std::error::Error>> {
///     assert_eq!(vsched::spawn(async { 1 + 1 }).await?, 2);
///     Ok(())
/// }
/// ```
#[cfg(feature = "macros")]
pub use vsched_macros::main;

/// Runs an `async fn` as a test, on a runtime of its own.
///
/// It is [`main`](macro@main) with a new domain and one CPU, unless the arguments name others. Where
/// there is no module, add `standalone` or set `VSCHED=standalone`.
///
/// ```
/// #[vsched::test(standalone)]
/// async fn adds() {
///     assert_eq!(vsched::spawn(async { 1 + 1 }).await.unwrap(), 2);
/// }
/// ```
#[cfg(feature = "macros")]
pub use vsched_macros::test;
