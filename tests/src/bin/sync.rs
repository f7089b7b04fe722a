// SPDX-License-Identifier: MIT OR Apache-2.0

//! The mutex, the condition variable, the semaphore and the channels.

use std::mem;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::Poll;
use std::time::Duration;
use vsched::sync::mpsc::error::{SendError, TryRecvError, TrySendError};
use vsched::sync::{Condvar, Mutex, MutexGuard, Semaphore, TryAcquireError, mpsc, oneshot};
use vsched::task::{self, Kind, StaticTask};
use vsched::{JoinHandle, Priority, Runtime};
use vsched_tests::cases;
use vsched_tests::harness;
use vsched_tests::kinds::{KINDS, at, in_order, pairings, start};
use vsched_tests::parties::{Probe, blocks, launch, leak, parties, party_pairs, until};
use vsched_tests::scene::{log, logged, spin_until};

fn main() {
    harness::main(cases![
        a_mutex_excludes_every_party,
        the_holder_overtakes_a_spinner,
        inheritance_follows_a_chain,
        a_loan_follows_the_waiters,
        the_most_urgent_waiter_is_served_first,
        a_dropped_lock_future_passes_the_mutex_on,
        a_guard_outlasts_its_task_and_runtime,
        a_mutex_lets_go_of_its_last_holder,
        a_panic_or_an_abort_unlocks,
        timeouts_lose_no_lock_or_permit,
        a_condvar_serves_every_pairing,
        a_condvar_wakes_all_and_times_out,
        a_dropped_condvar_wait_passes_on,
        a_condvar_waiter_keeps_no_loan,
        a_semaphore_limits_every_party,
        a_large_claim_holds_up_its_equals,
        a_closed_semaphore_fails_its_waiters,
        oneshot_serves_every_pairing,
        oneshot_ends_see_each_other_go,
        mpsc_keeps_each_senders_order,
        a_dropped_send_passes_its_slot_on,
        a_closed_channel_drains,
        unread_messages_go_with_the_receiver,
        bad_sizes_are_refused,
    ]);
}

fn on_all_cpus(main: impl Future<Output = ()> + Send) {
    Runtime::new().unwrap().run(main);
}

/// Runs `body` as each party at the same time.
async fn together<F: Future<Output = ()> + Send + 'static>(body: impl Fn() -> F) {
    for party in Vec::from_iter(parties().map(|party| launch(party, body()))) {
        party.await;
    }
}

/// Starts `body`, which must be more urgent than the caller, and returns once it waits.
async fn begin<T: Send + 'static>(
    kind: Kind,
    priority: u16,
    body: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    let (has_waited, mut body) = (leak(AtomicBool::new(false)), Box::pin(body));
    let watched = std::future::poll_fn(move |context| {
        let poll = body.as_mut().poll(context);
        has_waited.store(true, SeqCst);
        poll
    });
    let task = start(kind, at(priority), watched);
    until(|| has_waited.load(SeqCst)).await;
    task
}

async fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    match blocks() {
        true => mutex.blocking_lock(),
        false => mutex.lock().await,
    }
}

fn my_priority() -> u16 {
    task::current().effective_priority().get()
}

fn a_mutex_excludes_every_party() {
    on_all_cpus(async {
        let count = leak(Mutex::new(0));
        together(|| async {
            for _ in 0..300 {
                let mut count = lock(count).await;
                let seen = *count;
                vsched::yield_now().await;
                *count = seen + 1;
            }
        })
        .await;
        assert_eq!(*count.try_lock().unwrap(), 1200);
    });
}

/// The first of `kinds` holds a mutex, and each of the rest holds one and waits for the one before.
/// The last is urgent. The others cannot run, unless they are lent its priority.
async fn invert(kinds: &[Kind]) {
    const URGENT: u16 = 10;
    let mutexes = leak(Vec::from_iter(kinds.iter().map(|_| Mutex::new(()))));
    let (is_spinning, is_done) = (leak(AtomicBool::new(false)), leak(AtomicBool::new(false)));
    let (&last, holders) = kinds.split_last().unwrap();
    let mut tasks = Vec::new();
    for (index, &kind) in holders.iter().enumerate() {
        tasks.push(start(kind, at(4000 - index as u16), async move {
            let guard = lock(&mutexes[index]).await;
            match index.checked_sub(1) {
                Some(before) => drop(lock(&mutexes[before]).await),
                None => spin_until(|| my_priority() == URGENT),
            }
            assert_eq!(my_priority(), URGENT);
            drop(guard);
            assert_eq!(my_priority(), 4000 - index as u16);
        }));
        until(|| mutexes[index].try_lock().is_err()).await;
    }
    tasks.push(start(Kind::Thread, at(3000), async {
        is_spinning.store(true, SeqCst);
        spin_until(|| is_done.load(SeqCst));
    }));
    until(|| is_spinning.load(SeqCst)).await;
    let wanted = &mutexes[holders.len() - 1];
    tasks.push(start(last, at(URGENT), async {
        drop(lock(wanted).await);
        is_done.store(true, SeqCst);
    }));
    for task in tasks {
        task.await.unwrap();
    }
}

fn the_holder_overtakes_a_spinner() {
    in_order(async {
        for (holder, waiter) in pairings() {
            invert(&[holder, waiter]).await;
        }
    });
}

fn inheritance_follows_a_chain() {
    in_order(async {
        for (first, second) in pairings() {
            invert(&[first, second, first, second, first]).await;
        }
    });
}

fn a_loan_follows_the_waiters() {
    in_order(async {
        let (inner, outer) = (leak(Mutex::new(())), leak(Mutex::new(())));
        let guard = inner.lock().await;
        let middle = begin(Kind::Coroutine, 300, async {
            let _outer = outer.lock().await;
            drop(inner.lock().await);
        })
        .await;
        assert_eq!(my_priority(), 300);
        let urgent = begin(Kind::Coroutine, 200, async { drop(outer.lock().await) }).await;
        until(|| my_priority() == 200).await;
        for priority in [100, 250] {
            urgent.task().set_priority(Priority::new(priority));
            until(|| my_priority() == priority).await;
        }
        urgent.abort();
        until(|| my_priority() == 300).await;
        drop(guard);
        assert_eq!(my_priority(), Priority::DEFAULT.get());
        middle.await.unwrap();
    });
}

fn the_most_urgent_waiter_is_served_first() {
    /// Queues `wait` for four labels, and returns their tasks.
    async fn queue<F: Future<Output = ()> + Send + 'static>(
        wait: impl Fn(&'static str) -> F,
    ) -> Vec<JoinHandle<()>> {
        let waiters = [(30, "d"), (20, "b"), (10, "a"), (20, "c")];
        let mut tasks = Vec::new();
        for ((priority, label), kind) in waiters.into_iter().zip(KINDS.into_iter().cycle()) {
            tasks.push(begin(kind, priority, wait(label)).await);
        }
        tasks
    }

    in_order(async {
        let mutex = leak(Mutex::new(String::new()));
        let guard = mutex.lock().await;
        queue(|label| async move { mutex.lock().await.push_str(label) }).await;
        drop(guard);
        assert_eq!(*mutex.lock().await, "abcd");

        let semaphore = leak(Semaphore::new(0));
        queue(|label| async move {
            let _permit = semaphore.acquire().await.unwrap();
            log(label);
        })
        .await;
        semaphore.add_permits(1);
        drop(semaphore.acquire().await);
        assert_eq!(logged(), "a b c d");

        let (sender, mut receiver) = mpsc::channel(1);
        let sender = leak(sender);
        sender.send("full").await.unwrap();
        queue(|label| async move { sender.send(label).await.unwrap() }).await;
        for expected in ["full", "a", "b", "c", "d"] {
            assert_eq!(receiver.recv().await, Some(expected));
        }
    });
}

fn a_dropped_lock_future_passes_the_mutex_on() {
    let (mutex, probe) = (Mutex::new(()), Probe::new());
    let guard = mutex.try_lock().unwrap();
    let [first, second, mut third] = [(); 3].map(|()| probe.pending(mutex.lock()));
    drop(guard);
    assert!(mutex.try_lock().is_err(), "it was taken from its waiter");
    drop(second);
    assert_eq!(probe.wakes(), 1);
    drop(first);
    assert_eq!(probe.wakes(), 2);
    assert!(probe.poll(&mut third).is_ready());
    assert!(mutex.try_lock().is_ok());
}

fn a_guard_outlasts_its_task_and_runtime() {
    let (mutex, probe) = (Arc::new(Mutex::new(1)), Probe::new());
    let mut guard = vsched::run(mutex.clone().lock_owned()).unwrap();
    let mut waiter = probe.pending(mutex.lock());
    *guard += 1;
    drop(guard);
    assert_eq!(probe.poll(&mut waiter).map(|guard| *guard), Poll::Ready(2));
}

/// A static task's room shows whether anything still refers to the task.
fn a_mutex_lets_go_of_its_last_holder() {
    static ROOM: StaticTask<256> = StaticTask::new();
    let is_room_free = async || match at(10).spawn_static(&ROOM, async {}) {
        Ok(task) => task.await.is_ok(),
        Err(_) => false,
    };
    in_order(async {
        for has_had_waiter in [false, true] {
            let mutex = Arc::new(Mutex::new(()));
            let shared = mutex.clone();
            let holder = async move { mem::forget(shared.lock().await) };
            at(10).spawn_static(&ROOM, holder).unwrap().await.unwrap();
            if has_had_waiter {
                drop(Probe::new().pending(mutex.lock()));
            }
            assert!(mutex.try_lock().is_err());
            assert!(!is_room_free().await);
            drop(mutex);
            assert!(is_room_free().await);
        }
    });
}

fn a_panic_or_an_abort_unlocks() {
    in_order(async {
        let (mutex, other) = (leak(Mutex::new(())), leak(Mutex::new(())));
        for kind in KINDS {
            let task = start(kind, at(10), async {
                let _guard = lock(mutex).await;
                panic!("on purpose");
            });
            assert!(task.await.unwrap_err().is_panic());

            let _other = other.lock().await;
            let task = start(kind, at(10), async {
                let _guard = lock(mutex).await;
                drop(lock(other).await);
            });
            until(|| my_priority() == 10).await;
            task.abort();
            assert!(task.await.unwrap_err().is_cancelled());
            assert!(mutex.try_lock().is_ok());
            assert_eq!(my_priority(), Priority::DEFAULT.get());
        }
    });
}

fn timeouts_lose_no_lock_or_permit() {
    on_all_cpus(async {
        let (mutex, semaphore) = (leak(Mutex::new(0)), leak(Semaphore::new(3)));
        let contend = move |index: u16| async move {
            let mut successes = 0;
            for round in 0..200 {
                let work = async {
                    let _permits = semaphore.acquire_many(1 + round % 2).await.unwrap();
                    let mut count = mutex.lock().await;
                    vsched::yield_now().await;
                    *count += 1;
                };
                let patience = Duration::from_micros((round % 20 * 30).into());
                successes += u32::from(vsched::time::timeout(patience, work).await.is_ok());
            }
            assert_eq!(my_priority(), 100 + index / 3);
            successes
        };
        let tasks = (0..9).zip(KINDS.into_iter().cycle());
        let tasks = tasks.map(|(index, kind)| start(kind, at(100 + index / 3), contend(index)));
        let mut successes = 0;
        for task in Vec::from_iter(tasks) {
            successes += task.await.unwrap();
        }
        assert_eq!(*mutex.try_lock().unwrap(), successes);
        assert_eq!(semaphore.available_permits(), 3);
    });
}

fn a_condvar_serves_every_pairing() {
    on_all_cpus(async {
        for (first, second) in party_pairs() {
            let (turn, changed) = (leak(Mutex::new(0)), leak(Condvar::new()));
            let play = |side| async move {
                for mine in (side..100).step_by(2) {
                    let (guard, is_early) = (lock(turn).await, |turn: &mut u32| *turn != mine);
                    let mut guard = match blocks() {
                        true => changed.blocking_wait_while(guard, is_early),
                        false => changed.wait_while(guard, is_early).await,
                    };
                    *guard += 1;
                    changed.notify_one();
                }
            };
            for player in [launch(first, play(0)), launch(second, play(1))] {
                player.await;
            }
            assert_eq!(*turn.lock().await, 100);
        }
    });
}

fn a_condvar_wakes_all_and_times_out() {
    on_all_cpus(async {
        let (arrived, changed) = (leak(Mutex::new(0)), leak(Condvar::new()));
        together(|| async {
            let mut count = lock(arrived).await;
            *count += 1;
            if *count == 4 {
                changed.notify_all();
            }
            drop(changed.wait_while(count, |count| *count < 4).await);
        })
        .await;

        let guard = arrived.lock().await;
        let (guard, outcome) = changed.wait_timeout(guard, Duration::from_millis(1)).await;
        assert!(outcome.is_err() && arrived.try_lock().is_err());
        vsched::spawn(async {
            let _guard = arrived.lock().await;
            changed.notify_one();
        });
        assert!(
            changed
                .blocking_wait_timeout(guard, Duration::MAX)
                .1
                .is_ok()
        );
    });
}

fn a_dropped_condvar_wait_passes_on() {
    let (mutex, changed, probe) = (Mutex::new(()), Condvar::new(), Probe::new());
    let [first, mut second, mut third] =
        [(); 3].map(|()| probe.pending(changed.wait(mutex.try_lock().unwrap())));
    let guard = mutex.try_lock().unwrap();
    changed.notify_one();
    drop(first);
    // This one has been notified, and is dropped while it waits for the mutex.
    assert!(probe.poll(&mut second).is_pending());
    drop((second, guard));
    assert!(probe.poll(&mut third).is_ready());
}

fn a_condvar_waiter_keeps_no_loan() {
    in_order(async {
        let (mutex, changed, probe) = (leak(Mutex::new(())), leak(Condvar::new()), Probe::new());
        let wait = async { drop(changed.wait(mutex.lock().await).await) };
        let urgent = begin(Kind::Coroutine, 300, wait).await;
        let guard = mutex.lock().await;
        begin(Kind::Coroutine, 200, async { drop(mutex.lock().await) }).await;
        assert_eq!(my_priority(), 200);
        let _mine = probe.pending(changed.wait(guard));
        changed.notify_one();
        assert_eq!(probe.wakes(), 0, "it waited at the priority it was lent");
        urgent.await.unwrap();
    });
}

fn a_semaphore_limits_every_party() {
    on_all_cpus(async {
        let (semaphore, inside) = (leak(Semaphore::new(2)), leak(AtomicUsize::new(0)));
        together(|| async {
            for _ in 0..300 {
                let _permit = match blocks() {
                    true => semaphore.blocking_acquire().unwrap(),
                    false => semaphore.acquire().await.unwrap(),
                };
                assert!(inside.fetch_add(1, SeqCst) < 2);
                vsched::yield_now().await;
                inside.fetch_sub(1, SeqCst);
            }
        })
        .await;
        semaphore.try_acquire().unwrap().forget();
        assert_eq!(semaphore.forget_permits(5), 1);
    });
}

fn a_large_claim_holds_up_its_equals() {
    in_order(async {
        let (semaphore, probe) = (Semaphore::new(2), Probe::new());
        let large = probe.pending(semaphore.acquire_many(3));
        let mut small = [(); 2].map(|()| probe.pending(semaphore.acquire()));
        assert_eq!(
            semaphore.try_acquire().err(),
            Some(TryAcquireError::NoPermits)
        );
        task::current().set_priority(Priority::new(10));
        assert_eq!(semaphore.try_acquire_many(2).unwrap().num_permits(), 2);
        drop(large);
        assert_eq!((probe.wakes(), semaphore.available_permits()), (2, 0));
        assert!(probe.poll(&mut small[0]).is_ready());
        drop(small);
        assert_eq!(semaphore.available_permits(), 2);
    });
}

fn a_closed_semaphore_fails_its_waiters() {
    let (semaphore, probe) = (Arc::new(Semaphore::new(1)), Probe::new());
    let permit = semaphore.clone().try_acquire_owned().unwrap();
    let waiters = [(); 3].map(|()| probe.pending(semaphore.clone().acquire_owned()));
    semaphore.close();
    drop(permit);
    assert_eq!(probe.wakes(), 3);
    for mut waiter in waiters {
        assert!(matches!(probe.poll(&mut waiter), Poll::Ready(Err(_))));
    }
    assert_eq!(semaphore.try_acquire().err(), Some(TryAcquireError::Closed));
    assert!(semaphore.blocking_acquire().is_err());
}

fn oneshot_serves_every_pairing() {
    on_all_cpus(async {
        for (first, second) in party_pairs() {
            let (senders, receivers): (Vec<_>, Vec<_>) =
                (0..20).map(|_| oneshot::channel()).unzip();
            let receiving = launch(first, async {
                for (number, receiver) in (0..).zip(receivers) {
                    match blocks() {
                        true => assert_eq!(receiver.blocking_recv(), Ok(number)),
                        false => assert_eq!(receiver.await, Ok(number)),
                    }
                }
            });
            let sending = launch(second, async {
                for (number, sender) in (0..).zip(senders) {
                    sender.send(number).unwrap();
                    vsched::yield_now().await;
                }
            });
            sending.await;
            receiving.await;
        }
    });
}

fn oneshot_ends_see_each_other_go() {
    use oneshot::error::TryRecvError::{Closed, Empty};
    let probe = Probe::new();
    let (sender, receiver) = oneshot::channel::<u8>();
    let mut receiver = probe.pending(receiver);
    assert_eq!(receiver.try_recv(), Err(Empty));
    drop(sender);
    assert_eq!((probe.wakes(), receiver.try_recv()), (1, Err(Closed)));
    assert!(matches!(probe.poll(&mut receiver), Poll::Ready(Err(_))));

    let (mut sender, receiver) = oneshot::channel();
    let mut closed = probe.pending(sender.closed());
    drop(receiver);
    assert_eq!(
        (probe.wakes(), probe.poll(&mut closed)),
        (2, Poll::Ready(()))
    );
    drop(closed);
    assert_eq!(sender.send(7), Err(7));

    let (sender, mut receiver) = oneshot::channel();
    sender.send(7).unwrap();
    receiver.close();
    assert_eq!(receiver.try_recv(), Ok(7));
}

fn mpsc_keeps_each_senders_order() {
    const EACH: usize = 100;
    async fn receive(mut receiver: mpsc::Receiver<(usize, usize)>, capacity: usize) {
        let mut counts = [0; 4];
        while let Some((sender, number)) = match blocks() {
            true => receiver.blocking_recv(),
            false => receiver.recv().await,
        } {
            assert_eq!(number, counts[sender]);
            assert!(receiver.len() <= capacity);
            counts[sender] += 1;
        }
        assert_eq!(counts, [EACH; 4]);
    }

    on_all_cpus(async {
        for (party, capacity) in parties().flat_map(|party| [(party, 1), (party, 7)]) {
            let (bounded, receiver) = mpsc::channel(capacity);
            let (unbounded, other) = mpsc::unbounded_channel();
            let receivers = [(receiver, capacity), (other, usize::MAX)]
                .map(|(receiver, capacity)| launch(party, receive(receiver, capacity)));
            for (index, party) in parties().enumerate() {
                let (bounded, unbounded) = (bounded.clone(), unbounded.clone());
                drop(launch(party, async move {
                    for message in (0..EACH).map(|number| (index, number)) {
                        unbounded.send(message).unwrap();
                        match blocks() {
                            true => bounded.blocking_send(message).unwrap(),
                            false => bounded.send(message).await.unwrap(),
                        }
                    }
                }));
            }
            drop((bounded, unbounded));
            for receiver in receivers {
                receiver.await;
            }
        }
    });
}

fn a_dropped_send_passes_its_slot_on() {
    let ((sender, mut receiver), probe) = (mpsc::channel(1), Probe::new());
    drop(probe.pending(receiver.recv()));
    sender.try_send(0).unwrap();
    let [first, mut second] = [1, 2].map(|number| probe.pending(sender.send(number)));
    assert_eq!(receiver.try_recv(), Ok(0));
    assert_eq!(sender.try_send(3), Err(TrySendError::Full(3)));
    drop(first);
    assert_eq!(probe.poll(&mut second), Poll::Ready(Ok(())));
    assert_eq!(receiver.try_recv(), Ok(2));
    assert_eq!(receiver.try_recv(), Err(TryRecvError::Empty));
    assert_eq!((sender.capacity(), sender.max_capacity()), (1, 1));
}

fn a_closed_channel_drains() {
    let ((sender, mut receiver), probe) = (mpsc::channel(3), Probe::new());
    sender.try_send(1).unwrap();
    let [used, unused] = [(); 2].map(|()| sender.try_reserve().unwrap());
    let (mut late, mut closed) = (
        probe.pending(sender.send(9)),
        probe.pending(sender.closed()),
    );
    receiver.close();
    assert_eq!(probe.wakes(), 2);
    assert_eq!(probe.poll(&mut late), Poll::Ready(Err(SendError(9))));
    assert!(probe.poll(&mut closed).is_ready());
    used.send(2);
    assert_eq!(
        [(); 2].map(|()| receiver.blocking_recv()),
        [Some(1), Some(2)]
    );
    let mut last = probe.pending(receiver.recv());
    drop(unused);
    assert_eq!(
        (probe.wakes(), probe.poll(&mut last)),
        (3, Poll::Ready(None))
    );
}

fn unread_messages_go_with_the_receiver() {
    /// Dropping it takes the lock of the channel that it is in.
    struct Message(#[expect(dead_code)] (mpsc::UnboundedSender<Message>, Arc<()>));

    let ((sender, receiver), count) = (mpsc::unbounded_channel(), Arc::new(()));
    let send = || sender.send(Message((sender.clone(), count.clone())));
    (0..1000).for_each(|_| send().unwrap());
    assert_eq!(receiver.len(), 1000);
    drop(receiver);
    assert_eq!(Arc::strong_count(&count), 1);
    assert!(sender.is_closed() && send().is_err());
}

fn bad_sizes_are_refused() {
    assert!(catch_unwind(|| drop(mpsc::channel::<u8>(0))).is_err());
    assert!(catch_unwind(|| Semaphore::new(Semaphore::MAX_PERMITS + 1)).is_err());
    assert!(catch_unwind(|| Semaphore::new(1).add_permits(usize::MAX)).is_err());
    let (sender, _receiver) = mpsc::channel::<[u8; 4096]>(1 << 50);
    assert_eq!(sender.capacity(), 1 << 50);
}
