// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the cases share.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use vsched::{ErrorKind, JoinHandle, Result, Runtime};
use vsched_tests::harness::Peer;
use vsched_tests::kinds::at;
use vsched_tests::parties::until;
use vsched_tests::scene::{self, Word};

pub const NAME: &str = "name";
pub const LARGE: usize = 1 << 20;
/// How far a case has come.
pub const STAGE: Word = Word(0);
pub const COUNTER: Word = Word(1);

/// Runs `future` on every CPU.
pub fn run<F: Future<Output: Send + 'static> + Send>(future: F) -> F::Output {
    vsched::run(future).unwrap()
}

pub fn spawn_at<F: Future<Output: Send + 'static> + Send + 'static>(
    priority: u16,
    future: F,
) -> JoinHandle<F::Output> {
    at(priority).spawn(future).unwrap()
}

pub fn start(role: &str) -> Peer {
    Peer::start(role, [""; 0])
}

pub async fn reach(wanted: u64) {
    until(|| STAGE.get() >= wanted).await;
}

pub fn spin_to(wanted: u64) {
    scene::spin_until(|| STAGE.get() >= wanted);
}

/// Polls `future` once, and drops it.
pub async fn abandon(future: impl Future) {
    let mut future = pin!(future);
    assert!(poll_fn(|context| Poll::Ready(future.as_mut().poll(context).is_pending())).await);
}

#[track_caller]
pub fn kind<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("it succeeded").kind()
}

/// Runs `work` in the kind of task, or the plain thread, that `kind` names.
pub fn blocking(kind: &str, work: impl FnOnce() + Send + 'static) {
    let runtime = Runtime::new().unwrap();
    let _entered = runtime.enter();
    match kind {
        "coroutine" => vsched::spawn(async { work() }).join().unwrap(),
        "thread" => vsched::thread::spawn(work).join().unwrap(),
        // SAFETY: No work here holds a thread-local or a lock of the OS.
        "green" => unsafe { vsched::green::spawn(work) }.join().unwrap(),
        _ => work(),
    }
}

pub const KINDS: [&str; 4] = ["coroutine", "thread", "green", "plain"];
