// SPDX-License-Identifier: MIT OR Apache-2.0

//! Yielding, for every pairing of task kinds.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use vsched::Builder;
use vsched::sync::WaitQueue;
use vsched::task::Kind;
use vsched_tests::cases;
use vsched_tests::harness::{self, shared};
use vsched_tests::kinds::{KINDS, at, in_order, pairings, start, yield_now};

fn main() {
    harness::main(cases![
        equals_take_turns,
        the_less_urgent_wait,
        a_long_line_of_threads_keeps_its_order,
        waking_oneself_is_a_yield,
        an_inner_wait_loses_no_outer_wake,
        a_plain_thread_may_yield,
    ]);
}

async fn steps(mark: u64) {
    for _ in 0..3 {
        shared().log.push(mark);
        yield_now().await;
    }
}

/// The log of two tasks with these priorities, for each pairing.
fn race(priorities: [u16; 2]) -> Vec<u64> {
    in_order(async {
        vsched::task::current().set_priority(vsched::Priority::MOST_URGENT);
        for (first, second) in pairings() {
            for task in [
                start(first, at(priorities[0]), steps(1)),
                start(second, at(priorities[1]), steps(2)),
            ] {
                task.await.unwrap();
            }
        }
    });
    shared().log.entries()
}

fn equals_take_turns() {
    assert_eq!(race([7, 7]), [1, 2].repeat(27));
}

fn the_less_urgent_wait() {
    assert_eq!(race([8, 7]), [2, 2, 2, 1, 1, 1].repeat(9));
}

/// Long enough for all of them to stay runnable in Linux, between the turns of an urgent thread.
fn a_long_line_of_threads_keeps_its_order() {
    const THREADS: u64 = 8;
    const PERIOD: u64 = 6_000;
    const PERIODS: u64 = 2;
    static TURNS: AtomicU64 = AtomicU64::new(0);
    static URGENT: WaitQueue = WaitQueue::new();

    let take_turns = |place| async move {
        for round in 0..PERIODS * PERIOD / THREADS {
            let turn = TURNS.fetch_add(1, Relaxed);
            assert_eq!(turn, round * THREADS + place);
            if turn % PERIOD == PERIOD - 2 * THREADS {
                URGENT.notify_one();
            }
            yield_now().await;
        }
    };
    in_order(async {
        vsched::task::current().set_priority(vsched::Priority::MOST_URGENT);
        let urgent = start(Kind::Thread, at(6), async {
            for period in 1..=PERIODS {
                URGENT.wait().await;
                assert_eq!(TURNS.load(Relaxed), period * PERIOD - 2 * THREADS + 1);
            }
        });
        let line = (0..THREADS).map(|place| start(Kind::Thread, at(7), take_turns(place)));
        for task in Vec::from_iter(line).into_iter().chain([urgent]) {
            task.await.unwrap();
        }
    });
}

fn waking_oneself_is_a_yield() {
    let turns = |mark| {
        let mut left = 3;
        poll_fn(move |context| {
            shared().log.push(mark);
            left -= 1;
            context.waker().wake_by_ref();
            if left == 0 {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
    };
    in_order(async {
        for (first, second) in pairings() {
            for task in [
                start(first, Builder::new(), turns(1)),
                start(second, Builder::new(), turns(2)),
            ] {
                task.await.unwrap();
            }
        }
    });
    assert_eq!(shared().log.entries(), [1, 2].repeat(27));
}

fn an_inner_wait_loses_no_outer_wake() {
    in_order(async {
        for kind in KINDS {
            let task = start(kind, Builder::new(), async {
                let mut outer = pin!(vsched::spawn(async { 5 }));
                poll_fn(|context| {
                    let poll = outer.as_mut().poll(context);
                    if poll.is_pending() {
                        // The outer task ends, and wakes us, while we wait for this one.
                        vsched::spawn(async {}).join().unwrap();
                    }
                    poll
                })
                .await
            });
            assert_eq!(task.await.unwrap().unwrap(), 5);
        }
    });
}

fn a_plain_thread_may_yield() {
    let mut polls = 0;
    let mut future = pin!(vsched::yield_now());
    vsched::block_on(poll_fn(|context| {
        polls += 1;
        vsched::thread::yield_now();
        future.as_mut().poll(context)
    }));
    assert_eq!(polls, 2);
}
