// SPDX-License-Identifier: MIT OR Apache-2.0

//! A task's `Waker` keeps the standard contract, so other crates' futures run unchanged.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Poll, Waker};
use std::thread;
use vsched::task::{self, Kind};
use vsched::{Builder, JoinHandle, Runtime};
use vsched_tests::cases;
use vsched_tests::harness;
use vsched_tests::kinds::{KINDS, at, in_order, pairings, start};
use vsched_tests::parties::{launch, leak, parties, party_pairs, until};

const TRIPS: u32 = 100;

fn main() {
    harness::main(cases![
        futures_channel_runs,
        async_channel_runs,
        tokio_channels_run,
        tokio_locks_run,
        by_value_and_by_reference_from_every_party,
        wakes_before_a_poll_merge,
        a_wake_during_a_poll_is_kept,
        after_completion_and_shutdown,
        across_cpus.cpus(2),
        across_runtimes,
    ]);
}

/// For every pairing, sends numbers over one `$channel` and has them come back over another.
macro_rules! echo {
    ($channel:expr, |$sender:ident, $number:ident| $send:expr, |$receiver:ident| $receive:expr) => {
        Runtime::new().unwrap().run(async {
            for (first, second) in party_pairs() {
                let ((ask, questions), (answer, answers)) = ($channel, $channel);
                let echo = launch(second, async move {
                    let ($sender, $receiver) = (&mut { answer }, &mut { questions });
                    while let Some($number) = $receive {
                        $send.unwrap();
                    }
                });
                let asker = launch(first, async move {
                    let ($sender, $receiver) = (&mut { ask }, &mut { answers });
                    for $number in 0..TRIPS {
                        $send.unwrap();
                        assert_eq!($receive, Some($number));
                    }
                });
                asker.await;
                echo.await;
            }
        })
    };
}

fn futures_channel_runs() {
    use futures_core::Stream;
    echo!(
        futures_channel::mpsc::unbounded(),
        |sender, number| sender.unbounded_send(number),
        |receiver| poll_fn(|context| std::pin::Pin::new(&mut *receiver).poll_next(context)).await
    );
}

fn async_channel_runs() {
    echo!(
        async_channel::bounded(1),
        |sender, number| sender.send(number).await,
        |receiver| receiver.recv().await.ok()
    );
}

fn tokio_channels_run() {
    echo!(
        tokio::sync::mpsc::channel(1),
        |sender, number| sender.send(number).await,
        |receiver| receiver.recv().await
    );
    echo!(
        tokio::sync::broadcast::channel(1),
        |sender, number| sender.send(number),
        |receiver| receiver.recv().await.ok()
    );
}

fn tokio_locks_run() {
    Runtime::new().unwrap().run(async {
        let count = leak(tokio::sync::Mutex::new(0));
        let barrier = leak(tokio::sync::Barrier::new(parties().count()));
        let add = || async {
            for _ in 0..TRIPS {
                barrier.wait().await;
                let mut count = count.lock().await;
                let seen = *count;
                vsched::yield_now().await;
                *count = seen + 1;
            }
        };
        for adder in Vec::from_iter(parties().map(|party| launch(party, add()))) {
            adder.await;
        }
        assert_eq!(*count.lock().await, 4 * TRIPS);
    });
}

/// A task that counts its polls, and ends at the last.
struct Sleeper {
    task: JoinHandle<usize>,
    waker: Waker,
    polls: Arc<AtomicUsize>,
}

impl Sleeper {
    /// Returns after its first poll. Its result is the CPU of its last.
    async fn start(kind: Kind, builder: Builder, last_poll: usize) -> Self {
        let (sender, waker) = futures_channel::oneshot::channel();
        let polls = Arc::new(AtomicUsize::new(0));
        let (mut sender, count) = (Some(sender), polls.clone());
        let body = poll_fn(move |context| {
            if count.fetch_add(1, SeqCst) + 1 == last_poll {
                return Poll::Ready(rustix::thread::sched_getcpu());
            }
            if let Some(sender) = sender.take() {
                assert!(context.waker().clone().will_wake(context.waker()));
                sender.send(context.waker().clone()).unwrap();
            }
            Poll::Pending
        });
        Self {
            task: start(kind, builder, body),
            waker: waker.await.unwrap(),
            polls,
        }
    }
}

fn by_value_and_by_reference_from_every_party() {
    Runtime::new().unwrap().run(async {
        for kind in KINDS {
            for party in parties() {
                let Sleeper { task, waker, polls } = Sleeper::start(kind, Builder::new(), 3).await;
                let waker = launch(party, async {
                    waker.wake_by_ref();
                    waker
                });
                until(|| polls.load(SeqCst) == 2).await;
                let waker = waker.await;
                assert!(!task.is_finished());
                launch(party, async { waker.wake() }).await;
                task.await.unwrap();
            }
        }
    });
}

fn wakes_before_a_poll_merge() {
    in_order(async {
        for kind in KINDS {
            let sleeper = Sleeper::start(kind, at(3000), 3).await;
            // This runs only once the sleeper has nothing left to do.
            let settle = || start(Kind::Coroutine, at(4000), async {});
            settle().await.unwrap();
            (0..10).for_each(|_| sleeper.waker.wake_by_ref());
            until(|| sleeper.polls.load(SeqCst) >= 2).await;
            settle().await.unwrap();
            assert_eq!(sleeper.polls.load(SeqCst), 2);
            sleeper.waker.wake();
            sleeper.task.await.unwrap();
        }
    });
}

fn a_wake_during_a_poll_is_kept() {
    Runtime::new().unwrap().run(async {
        for party in parties() {
            let mut polls = 0;
            let body = poll_fn(move |context| {
                polls += 1;
                let waker = context.waker().clone();
                match polls {
                    1 => waker.wake(),
                    2 => thread::spawn(|| waker.wake()).join().unwrap(),
                    _ => return Poll::Ready(polls),
                }
                Poll::Pending
            });
            assert_eq!(launch(party, body).await, 3);
        }
    });
}

fn after_completion_and_shutdown() {
    let runtime = Runtime::new().unwrap();
    let leftovers = runtime.run(async {
        let mut leftovers = Vec::new();
        for kind in KINDS {
            let Sleeper { task, waker, polls } = Sleeper::start(kind, Builder::new(), 2).await;
            waker.wake_by_ref();
            task.await.unwrap();
            // It would take over the ended task's memory, if the waker did not keep that.
            let successor = Sleeper::start(kind, Builder::new(), usize::MAX).await;
            waker.wake_by_ref();
            leftovers.extend([(waker, polls, 2), (successor.waker, successor.polls, 1)]);
        }
        leftovers
    });
    for (_, polls, expected) in &leftovers {
        assert_eq!(polls.load(SeqCst), *expected);
    }
    drop(runtime);
    for (waker, polls, _) in leftovers {
        let before = polls.load(SeqCst);
        waker.wake_by_ref();
        waker.wake();
        assert_eq!(polls.load(SeqCst), before);
        assert_eq!(Arc::strong_count(&polls), 1, "a waker kept the future");
    }
}

fn across_cpus() {
    Runtime::new().unwrap().run(async {
        for (first, second) in pairings() {
            for (here, there) in [(0, 1), (1, 0)] {
                let Sleeper { task, waker, .. } =
                    Sleeper::start(first, Builder::new().cpu(there), 2).await;
                let waking = start(second, Builder::new().cpu(here), async {
                    waker.wake();
                    task::current().cpu()
                });
                assert_eq!((waking.await.unwrap(), task.await.unwrap()), (here, there));
            }
        }
    });
}

fn across_runtimes() {
    let [ours, theirs] = [(); 2].map(|()| Runtime::new().unwrap());
    ours.run(async {
        for kind in KINDS {
            let sleeper = Sleeper::start(kind, Builder::new().runtime(theirs.handle()), 2).await;
            sleeper.waker.wake();
            sleeper.task.await.unwrap();
            assert_eq!(sleeper.polls.load(SeqCst), 2);
        }
    });
}
