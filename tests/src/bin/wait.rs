// SPDX-License-Identifier: MIT OR Apache-2.0

//! `WaitQueue` and `PollSet`: who is woken, in what order, and that no wake is lost.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::task::{Wake, Waker};
use vsched::sync::{PollSet, Wait, WaitQueue};
use vsched::task::Kind;
use vsched::{JoinHandle, Priority, Runtime};
use vsched_tests::cases;
use vsched_tests::harness;
use vsched_tests::kinds::{KINDS, at, in_order, start};
use vsched_tests::parties::{Probe, blocks, launch, leak, parties, party_pairs, until};
use vsched_tests::scene::{log, logged};

fn main() {
    harness::main(cases![
        every_pairing_takes_turns,
        nested_tasks_wait_and_notify,
        most_urgent_first_then_earliest,
        a_change_of_priority_moves_a_waiter,
        notify_all_spares_latecomers,
        notify_task_picks_its_waiter,
        requeue_moves_without_waking,
        a_notification_during_the_test_is_seen,
        a_dropped_wait_passes_its_notification_on,
        an_aborted_waiter_leaves,
        random_operations_follow_a_model,
        requeue_races_with_cancelling,
        waiting_allocates_nothing,
        a_waker_may_use_the_queue,
        a_poll_set_wakes_each_waker_once,
    ]);
}

async fn wait_until(queue: &WaitQueue, condition: impl FnMut() -> bool) {
    match blocks() {
        true => queue.blocking_wait_until(condition),
        false => queue.wait_until(condition).await,
    }
}

/// Returns once a new task, which logs `label` when it is woken, is in `queue`.
async fn enqueue(
    queue: &'static WaitQueue,
    kind: Kind,
    priority: u16,
    label: &'static str,
) -> JoinHandle<()> {
    let before = queue.len();
    let task = start(kind, at(priority), async move {
        match blocks() {
            true => queue.blocking_wait(),
            false => queue.wait().await,
        }
        log(label);
    });
    until(|| queue.len() > before).await;
    task
}

/// Waiters of mixed kinds, all more urgent than the main task, labelled in their proper order.
async fn enqueue_six(queue: &'static WaitQueue) -> Vec<JoinHandle<()>> {
    let waiters = [
        (30, "e"),
        (20, "b"),
        (10, "a"),
        (20, "c"),
        (30, "f"),
        (20, "d"),
    ];
    let mut tasks = Vec::new();
    for ((priority, label), kind) in waiters.into_iter().zip(KINDS.into_iter().cycle()) {
        tasks.push(enqueue(queue, kind, priority, label).await);
    }
    tasks
}

async fn until_logged(count: usize) {
    until(|| logged().split_whitespace().count() >= count).await;
}

async fn notify_one_by_one(queue: &WaitQueue) {
    let mut count = logged().split_whitespace().count();
    while queue.notify_one() {
        count += 1;
        until_logged(count).await;
    }
}

/// One lost wake-up would stop both sides.
fn every_pairing_takes_turns() {
    const TURNS: usize = 400;
    Runtime::new().unwrap().run(async {
        for (first, second) in party_pairs() {
            let (queue, turn) = (leak(WaitQueue::new()), leak(AtomicUsize::new(0)));
            let play = |side| async move {
                for mine in (side..TURNS).step_by(2) {
                    wait_until(queue, || turn.load(Relaxed) == mine).await;
                    turn.store(mine + 1, Relaxed);
                    queue.notify_one();
                }
            };
            for player in [launch(first, play(0)), launch(second, play(1))] {
                player.await;
            }
            assert_eq!((turn.load(Relaxed), queue.len()), (TURNS, 0));
        }
    });
}

fn nested_tasks_wait_and_notify() {
    static QUEUES: [WaitQueue; 3] = [const { WaitQueue::new() }; 3];
    in_order(async {
        let last = enqueue(&QUEUES[2], Kind::Thread, 10, "woken").await;
        let relay = |index: usize| async move {
            QUEUES[index].wait().await;
            QUEUES[index + 1].notify_one()
        };
        let relays = [(0, 30), (1, 20)].map(|(index, priority)| {
            // SAFETY: It only waits and wakes, which neither allocates nor takes a lock of `std`.
            unsafe { at(priority).spawn_nested(relay(index)) }.unwrap()
        });
        until(|| QUEUES.iter().all(|queue| queue.len() == 1)).await;
        QUEUES[0].notify_one();
        for relay in relays {
            assert!(relay.await.unwrap());
        }
        last.await.unwrap();
    });
}

fn most_urgent_first_then_earliest() {
    in_order(async {
        let queue = leak(WaitQueue::new());
        assert!(!queue.notify_one());
        enqueue_six(queue).await;
        notify_one_by_one(queue).await;
        assert_eq!(logged(), "a b c d e f");
    });
}

fn a_change_of_priority_moves_a_waiter() {
    in_order(async {
        let queue = leak(WaitQueue::new());
        let tasks = enqueue_six(queue).await;
        // Each keeps its seniority: `e` came before `b`, and `a` before `f`.
        tasks[0].task().set_priority(Priority::new(20));
        tasks[2].task().set_priority(Priority::new(30));
        assert_eq!((queue.len(), logged().as_str()), (6, ""));
        notify_one_by_one(queue).await;
        assert_eq!(logged(), "e b c d a f");
    });
}

fn notify_all_spares_latecomers() {
    in_order(async {
        let queue = leak(WaitQueue::new());
        start(Kind::Coroutine, at(1), async {
            loop {
                queue.wait().await;
                log("again");
            }
        });
        until(|| queue.len() == 1).await;
        for (priority, label) in [(30, "c"), (20, "a"), (20, "b")] {
            enqueue(queue, Kind::Coroutine, priority, label).await;
        }
        assert_eq!(queue.notify_all(), 4);
        until_logged(4).await;
        assert_eq!((logged().as_str(), queue.len()), ("again a b c", 1));
    });
}

fn notify_task_picks_its_waiter() {
    in_order(async {
        let queue = leak(WaitQueue::new());
        let mut tasks = enqueue_six(queue).await;
        assert!(!queue.notify_task(&vsched::task::current()));
        while let Some(task) = tasks.pop() {
            let handle = task.task().clone();
            assert!(queue.notify_task(&handle));
            task.await.unwrap();
            assert!(!queue.notify_task(&handle));
            assert_eq!(queue.len(), tasks.len());
        }
        assert_eq!(logged(), "d f c a b e");
    });
}

fn requeue_moves_without_waking() {
    in_order(async {
        let (from, to) = (leak(WaitQueue::new()), leak(Arc::new(WaitQueue::new())));
        enqueue_six(from).await;
        enqueue(to, Kind::Coroutine, 20, "old").await;
        assert_eq!((from.requeue(3, to), to.requeue(3, to)), (3, 0));
        assert_eq!((from.len(), to.len(), logged().as_str()), (3, 4, ""));
        notify_one_by_one(to).await;
        assert_eq!(logged(), "a old b c");
        assert_eq!(from.requeue(usize::MAX, to), 3);
        notify_one_by_one(to).await;
        assert_eq!(logged(), "a old b c d e f");
    });
}

fn a_notification_during_the_test_is_seen() {
    let (queue, mut is_set) = (WaitQueue::new(), false);
    let mut wait = Box::pin(queue.wait_until(|| {
        let seen = std::mem::replace(&mut is_set, true);
        queue.notify_one();
        seen
    }));
    assert!(Probe::new().poll(&mut wait).is_ready());
    assert!(queue.is_empty());

    let mut wait = Box::pin(queue.wait());
    wait.as_mut().enable();
    assert!(queue.notify_one());
    assert!(Probe::new().poll(&mut wait).is_ready());
}

fn a_dropped_wait_passes_its_notification_on() {
    let (queue, probes) = (WaitQueue::new(), [(); 3].map(|()| Probe::new()));
    let wakes = || probes.each_ref().map(|probe| probe.wakes());
    let [first, mut second, _third] = probes.each_ref().map(|probe| probe.pending(queue.wait()));
    queue.notify_one();
    assert_eq!(wakes(), [1, 0, 0]);
    drop(first);
    assert_eq!(wakes(), [1, 1, 0]);
    assert!(probes[1].poll(&mut second).is_ready());
    drop(second);
    assert_eq!((wakes(), queue.len()), ([1, 1, 0], 1));
}

fn an_aborted_waiter_leaves() {
    in_order(async {
        let queue = leak(WaitQueue::new());
        for kind in KINDS {
            let task = enqueue(queue, kind, 10, "woken").await;
            task.abort();
            assert!(task.await.unwrap_err().is_cancelled());
            assert!(queue.is_empty());
        }
        assert_eq!(logged(), "");
    });
}

/// Checks two queues against two sorted lists.
fn random_operations_follow_a_model() {
    struct Entry<'a> {
        /// Its queue, its priority and its time of arrival.
        place: (usize, u16, usize),
        probe: Arc<Probe>,
        wait: Pin<Box<Wait<'a>>>,
    }

    in_order(async {
        let queues = [(); 2].map(|()| Arc::new(WaitQueue::new()));
        let mut model = Vec::<Entry>::new();
        let mut seed = 1_u64;
        let mut random = |bound: usize| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize % bound
        };
        for time in 0..10_000 {
            let (index, priority) = (random(2), random(5) as u16);
            vsched::task::current().set_priority(Priority::new(priority));
            let (queue, probe) = (&queues[index], Probe::new());
            model.sort_by_key(|entry| entry.place);
            let first = model.partition_point(|entry| entry.place.0 < index);
            let len = model[first..].partition_point(|entry| entry.place.0 == index);
            assert_eq!(queue.len(), len);
            let woken = match random(100) {
                0..55 => {
                    let (place, wait) = ((index, priority, time), probe.pending(queue.wait()));
                    model.push(Entry { place, probe, wait });
                    0
                }
                _ if len == 0 => 0,
                55..65 => {
                    assert_eq!(model.remove(first + random(len)).probe.wakes(), 0);
                    0
                }
                65..75 => {
                    let entry = &mut model[first + random(len)];
                    assert!(probe.poll(&mut entry.wait).is_pending());
                    (entry.place.1, entry.probe) = (priority, probe);
                    0
                }
                75..85 => {
                    assert_eq!(queue.requeue(1, &queues[1 - index]), 1);
                    model[first].place = (1 - index, model[first].place.1, time);
                    0
                }
                85..99 => queue.notify_one().into(),
                _ => queue.notify_all(),
            };
            for mut entry in model.drain(first..first + woken) {
                assert_eq!(entry.probe.wakes(), 1);
                assert!(entry.probe.poll(&mut entry.wait).is_ready());
            }
        }
    });
}

fn requeue_races_with_cancelling() {
    Runtime::new().unwrap().run(async {
        let queues = leak([(); 2].map(|()| Arc::new(WaitQueue::new())));
        let is_done = leak(AtomicBool::new(false));
        let movers = [0, 1].map(|from| {
            launch(None, async move {
                while !is_done.load(Relaxed) {
                    queues[from].requeue(2, &queues[1 - from]);
                    queues[from].notify_one();
                    queues[1 - from].requeue(2, &queues[from]);
                    queues[from].notify_all();
                }
            })
        });
        let waiter = || async {
            let probe = Probe::new();
            for _ in 0..1000 {
                let mut waits = queues.each_ref().map(|queue| probe.pending(queue.wait()));
                _ = probe.poll(&mut waits[0]);
            }
        };
        for waiter in Vec::from_iter(parties().map(|party| launch(party, waiter()))) {
            waiter.await;
        }
        is_done.store(true, Relaxed);
        for mover in movers {
            mover.await;
        }
        for queue in queues {
            assert_eq!((queue.len(), Arc::strong_count(queue)), (0, 1));
        }
    });
}

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: It is the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: The contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: The contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn waiting_allocates_nothing() {
    in_order(async {
        // The count is by Linux thread, so the waiter has one of its own.
        for party in [Some(Kind::Thread), None] {
            let queue = leak(WaitQueue::new());
            let waiter = launch(party, async {
                queue.blocking_wait();
                let before = ALLOCATIONS.get();
                (0..20).for_each(|_| queue.blocking_wait());
                ALLOCATIONS.get() - before
            });
            for _ in 0..=20 {
                until(|| queue.len() == 1).await;
                let before = ALLOCATIONS.get();
                queue.notify_one();
                assert_eq!(ALLOCATIONS.get(), before);
            }
            assert_eq!(waiter.await, 0, "{party:?}");
        }
    });
}

/// It would deadlock if it were woken or dropped under the queue's lock.
fn a_waker_may_use_the_queue() {
    static QUEUE: WaitQueue = WaitQueue::new();
    struct Nosy;

    impl Wake for Nosy {
        fn wake(self: Arc<Self>) {
            log("wake");
        }
    }

    impl Drop for Nosy {
        fn drop(&mut self) {
            log(&QUEUE.len().to_string());
        }
    }

    let mut wait = Box::pin(QUEUE.wait());
    let mut poll = || {
        let waker = Arc::new(Nosy).into();
        _ = (wait.as_mut()).poll(&mut std::task::Context::from_waker(&waker));
    };
    poll();
    poll();
    QUEUE.notify_one();
    assert_eq!(logged(), "1 wake 0");
}

fn a_poll_set_wakes_each_waker_once() {
    let (set, probes) = (PollSet::new(), [(); 100].map(|()| Probe::new()));
    let wakers = probes.clone().map(Waker::from);
    wakers
        .iter()
        .chain(&wakers)
        .for_each(|waker| set.register(waker));
    assert_eq!((set.wake(), set.wake()), (100, 0));
    assert!(probes.iter().all(|probe| probe.wakes() == 1));
    set.register(&wakers[0]);
    drop(set);
    assert_eq!((probes[0].wakes(), probes[1].wakes()), (2, 1));
}
