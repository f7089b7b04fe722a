// SPDX-License-Identifier: MIT OR Apache-2.0

//! All that can wait and wake: each kind of task, and plain threads.

use crate::kinds::{KINDS, at, start};
use crate::scene::MS;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake};
use vsched::task::{self, Kind};

/// A kind of task, or `None` for a plain thread.
pub type Party = Option<Kind>;

/// Each party.
pub fn parties() -> impl Iterator<Item = Party> {
    KINDS.into_iter().map(Some).chain([None])
}

/// Each pairing of parties.
pub fn party_pairs() -> impl Iterator<Item = (Party, Party)> {
    parties().flat_map(|first| parties().map(move |second| (first, second)))
}

/// Starts `body` now, and returns a future of its output.
pub fn launch<T: Send + 'static>(
    party: Party,
    body: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let (sender, output) = futures_channel::oneshot::channel();
    let body = async move { drop(sender.send(body.await)) };
    match party {
        Some(kind) => drop(start(kind, at(vsched::Priority::DEFAULT.get()), body)),
        None => drop(std::thread::spawn(|| vsched::block_on(body))),
    }
    async move { (output.await).unwrap_or_else(|_| panic!("{party:?} panicked")) }
}

/// Whether the caller should use the blocking forms.
pub fn blocks() -> bool {
    task::try_current().is_none_or(|task| task.kind() != Kind::Coroutine)
}

/// Lets all other work run until `condition` holds. The case's timeout bounds the wait.
pub async fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        vsched::time::sleep(MS).await;
    }
}

/// Shares `value` for the rest of the case.
pub fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// A waker of no runtime, for polling by hand. It counts its wakes.
#[derive(Default)]
pub struct Probe(AtomicUsize);

impl Probe {
    /// One that has not been woken.
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Polls `future` with this as its waker.
    pub fn poll<F: Future>(self: &Arc<Self>, future: &mut Pin<Box<F>>) -> Poll<F::Output> {
        let waker = self.clone().into();
        future.as_mut().poll(&mut Context::from_waker(&waker))
    }

    /// Polls `future`, which must have to wait, and returns it.
    #[track_caller]
    pub fn pending<F: Future>(self: &Arc<Self>, future: F) -> Pin<Box<F>> {
        let mut future = Box::pin(future);
        assert!(self.poll(&mut future).is_pending(), "it did not wait");
        future
    }

    /// How often it has been woken.
    pub fn wakes(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Wake for Probe {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}
