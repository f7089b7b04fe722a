// SPDX-License-Identifier: MIT OR Apache-2.0

//! Urgent work takes the CPU at once, and the task that loses it notices nothing.

use std::cell::Cell;
use std::fs::File;
use std::hint::black_box;
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::ptr;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rustix::thread::gettid;
use vsched::task::{Kind, defer_preemption};
use vsched::time::sleep;
use vsched::{Builder, JoinHandle, Priority, Runtime, thread, yield_now};
use vsched_tests::harness::{self, Peer};
use vsched_tests::scene::*;
use vsched_tests::system::block_signals;
use vsched_tests::{cases, registers};

const VICTIM: Spinner = Spinner(0);
/// The times that the task of [`pester`] has run.
const VISITS: Word = Word(0);

fn main() {
    harness::main(cases![
        timer_preempts_every_kind, timer_preempts_another_member, local_wake_preempts,
        only_a_more_urgent_wake_preempts, plain_threads_wake_preempts, remote_wake_preempts.cpus(2),
        raised_task_runs_next_and_once, lowered_task_gives_way, preemptions_stack_up,
        guard_defers_preemption, guard_is_bounded, registers_survive_preemption,
        floats_survive_a_yield, system_calls_are_not_interrupted, std_locks_do_not_deadlock,
        stacks_keep_their_linux_thread, long_reads_lose_the_baton, blocked_signals_lose_the_baton,
        earlier_handler_gets_only_its_signals, overflow_names_the_green_thread,
        a_hundred_thousand_green_threads_block.max_cpus(1).timeout(240);
        peers: spinner, recurser
    ]);
}

/// A task that preempts all others again and again, until it is aborted.
fn pester(runtime: &Runtime, mut work: impl FnMut() + Send + 'static) -> JoinHandle<()> {
    start(Kind::Coroutine, on(runtime, HIGH), async move {
        loop {
            sleep(Duration::from_micros(300)).await;
            work();
            VISITS.bump();
        }
    })
}

fn assert_timer_preempts_victim(runtime: &Runtime) {
    for kind in KINDS {
        let urgent = start(kind, on(runtime, HIGH), async {
            VICTIM.next_lap().await;
            VICTIM.is_still()
        });
        assert!(urgent.join().unwrap(), "the victim ran beside a {kind}");
    }
    VICTIM.await_lap();
    VICTIM.stop();
}

fn timer_preempts_every_kind() {
    let runtime = one_cpu();
    for kind in KINDS {
        let victim = VICTIM.start(kind, on(&runtime, LOW));
        assert_timer_preempts_victim(&runtime);
        victim.join().unwrap();
    }
}

fn timer_preempts_another_member() {
    let runtime = one_cpu();
    for kind in KINDS {
        let peer = VICTIM.start_peer(kind, LOW, 0);
        VICTIM.await_lap();
        assert_timer_preempts_victim(&runtime);
        peer.join();
    }
}

/// Starts a task that logs `label` once the gate opens, and returns when it waits there.
fn waiter(kind: Kind, builder: Builder, label: &'static str) -> (&'static Gate, JoinHandle<()>) {
    let gate = Gate::leak();
    let task = start(kind, builder, async move {
        gate.pass().await;
        log(label);
    });
    until(|| gate.is_awaited());
    (gate, task)
}

fn local_wake_preempts() {
    let runtime = one_cpu();
    for (waker, woken) in pairings() {
        let (gate, _) = waiter(woken, on(&runtime, HIGH), "woken");
        let waker = start(waker, on(&runtime, LOW), async move {
            gate.open();
            log("waker");
            start(woken, at(HIGH), async { log("child") });
            log("parent");
        });
        waker.join().unwrap();
    }
    assert_eq!(logged(), ["woken waker child parent"; 9].join(" "));
}

fn only_a_more_urgent_wake_preempts() {
    let runtime = one_cpu();
    let (less, last) = waiter(Kind::Coroutine, on(&runtime, MIDDLE + 1), "less");
    let (equal, _) = waiter(Kind::Thread, on(&runtime, MIDDLE), "equal");
    let (more, _) = waiter(Kind::Coroutine, on(&runtime, MIDDLE - 1), "more");
    start(Kind::Coroutine, on(&runtime, MIDDLE), async {
        less.open();
        equal.open();
        more.open();
        burn(10 * MS);
        log("waker");
    });
    last.join().unwrap();
    assert_eq!(logged(), "more waker equal less");
}

/// Has `open` wake an urgent task of each kind on CPU 0, where another spins.
fn assert_wake_preempts(runtime: &Runtime, open: impl Fn(&'static Gate)) {
    let victim = VICTIM.start(Kind::Coroutine, on(runtime, LOW).cpu(0));
    for kind in KINDS {
        let gate = Gate::leak();
        let urgent = start(kind, on(runtime, HIGH).cpu(0), async {
            gate.pass().await;
            VICTIM.is_still()
        });
        until(|| gate.is_awaited());
        VICTIM.await_lap();
        open(gate);
        assert!(urgent.join().unwrap(), "the victim ran beside a {kind}");
    }
    VICTIM.stop();
    victim.join().unwrap();
}

fn plain_threads_wake_preempts() {
    assert_wake_preempts(&one_cpu(), Gate::open);
}

fn remote_wake_preempts() {
    let runtime = strict().cpus([0, 1]).build().unwrap();
    assert_wake_preempts(&runtime, |gate| {
        start(Kind::Coroutine, on(&runtime, LOW).cpu(1), async {
            gate.open()
        });
    });
}

fn raised_task_runs_next_and_once() {
    let runtime = one_cpu();
    for kind in KINDS {
        let tasks = [MIDDLE, LOW, LOW].map(|priority| {
            let gate = Gate::leak();
            let task = start(kind, on(&runtime, priority), async {
                gate.pass().await;
                log(&vsched::task::current().priority().to_string());
            });
            until(|| gate.is_awaited());
            (gate, task)
        });
        let tasks = runtime.run(async {
            tasks.iter().for_each(|(gate, _)| gate.open());
            tasks[2].1.task().set_priority(Priority::new(HIGH));
            log("raiser");
            tasks
        });
        join_all(tasks.map(|(_, task)| task));
    }
    assert_eq!(logged(), ["10 raiser 3000 4000"; 3].join(" "));
}

fn lowered_task_gives_way() {
    let runtime = one_cpu();
    for kind in KINDS {
        let victim = VICTIM.start(kind, on(&runtime, HIGH));
        VICTIM.await_lap();
        let waiting = start(Kind::Coroutine, on(&runtime, MIDDLE), async {
            VICTIM.is_still()
        });
        victim.task().set_priority(Priority::new(LOW));
        assert!(waiting.join().unwrap());
        VICTIM.stop();
        victim.join().unwrap();
    }
}

/// Each preempted coroutine holds a carrier, so this needs more than the runtime starts with.
fn preemptions_stack_up() {
    const DEPTH: u16 = 40;
    fn level(priority: u16) -> JoinHandle<()> {
        start(Kind::Coroutine, at(priority), async move {
            if priority > 0 {
                assert!(level(priority - 1).is_finished());
            }
            harness::shared().log.push(priority.into());
        })
    }
    one_cpu().run(async { level(DEPTH).await.unwrap() });
    let order: Vec<_> = (0..=DEPTH.into()).collect();
    assert_eq!(harness::shared().log.entries(), order);
}

fn guard_defers_preemption() {
    let runtime = one_cpu();
    for kind in KINDS {
        let (gate, _) = waiter(Kind::Coroutine, on(&runtime, HIGH), "urgent");
        let guarded = start(kind, on(&runtime, LOW), async {
            let (outer, inner) = (defer_preemption(), defer_preemption());
            gate.open();
            burn(5 * MS);
            drop(inner);
            log("guarded");
            drop(outer);
            log("after");
        });
        guarded.join().unwrap();
    }
    assert_eq!(logged(), ["guarded urgent after"; 3].join(" "));
}

fn guard_is_bounded() {
    let runtime = strict().cpus([0]).grace(MS).build().unwrap();
    let victim = start(Kind::Coroutine, on(&runtime, LOW), async {
        let _guard = defer_preemption();
        VICTIM.run();
    });
    assert_timer_preempts_victim(&runtime);
    victim.join().unwrap();
}

fn registers_survive_preemption() {
    static ROUNDS: AtomicU64 = AtomicU64::new(0);
    let runtime = one_cpu();
    pester(&runtime, || {
        registers::hold(4 * ROUNDS.fetch_add(1, SeqCst), &ROUNDS, 0)
    });
    for (seed, kind) in (1..).zip(KINDS) {
        let task = start(kind, on(&runtime, LOW), async move {
            registers::hold(seed, &ROUNDS, ROUNDS.load(SeqCst) + 50);
        });
        task.join().unwrap();
    }
}

fn floats_survive_a_yield() {
    fn orbit(seed: f64, pause: fn()) -> [f64; 12] {
        let mut values = std::array::from_fn(|index| seed + index as f64);
        for _ in 0..20 {
            pause();
            values = values.map(|value| value * 1.25 + seed);
        }
        values
    }
    let runtime = one_cpu();
    let results = runtime.run(async {
        // SAFETY: They use no lock and no thread-local.
        let spawn = |seed| unsafe { vsched::green::spawn(move || orbit(seed, thread::yield_now)) };
        [1.5, -7.25].map(spawn)
    });
    assert_eq!(
        results.map(|task| task.join().unwrap()),
        [1.5, -7.25].map(|seed| orbit(seed, || {}))
    );
}

fn system_calls_are_not_interrupted() {
    let runtime = one_cpu();
    pester(&runtime, || {});
    let time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 20_000,
    };
    let handle = runtime.handle().clone();
    let caller = start(Kind::Thread, on(&runtime, LOW), async move {
        for round in (0..).take_while(|_| handle.stats().preemptions < 500) {
            // SAFETY: The time is valid, and the rest is empty.
            let result = unsafe {
                match round % 32 {
                    0 => libc::poll(ptr::null_mut(), 0, 1),
                    1..8 => libc::ppoll(ptr::null_mut(), 0, &time, ptr::null()),
                    8..16 => libc::nanosleep(&time, ptr::null_mut()),
                    _ => libc::poll(ptr::null_mut(), 0, 0),
                }
            };
            assert_eq!(result, 0, "{}", io::Error::last_os_error());
            burn(Duration::from_micros(round % 7 * 20));
        }
    });
    caller.join().unwrap();
}

fn std_locks_do_not_deadlock() {
    // SAFETY: No other thread exists. With one arena, both tasks need the same lock.
    assert_eq!(unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) }, 1);
    // The channel can spin for a parked task, which then needs its share.
    let runtime = Runtime::builder().cpus([0]).build().unwrap();
    let (sender, receiver) = mpsc::channel();
    let shared = Arc::new(Mutex::new((0, receiver)));
    let round = {
        let shared = shared.clone();
        move || {
            sender.send(vec![7u8; 3000]).unwrap();
            let (rounds, receiver) = &mut *shared.lock().unwrap();
            assert_eq!(receiver.recv().unwrap(), [7; 3000]);
            *rounds += 1;
            print!("{}", if *rounds % 64 == 0 { "\n" } else { "." });
        }
    };
    let urgent = pester(&runtime, round.clone());
    for kind in KINDS {
        let round = round.clone();
        let task = start(kind, on(&runtime, LOW), async { VICTIM.run_with(round) });
        let visits = VISITS.get();
        until(|| VISITS.get() > visits + 200);
        VICTIM.await_lap();
        VICTIM.stop();
        task.join().unwrap();
    }
    urgent.abort();
    assert!(urgent.join().unwrap_err().is_cancelled());
    assert_eq!(shared.lock().unwrap().0, VISITS.get() + VICTIM.laps());
}

fn stacks_keep_their_linux_thread() {
    thread_local!(static LOCAL: Rc<Cell<u64>> = Rc::default());
    fn hold_local() {
        let (local, thread, visits) = (LOCAL.with(Rc::clone), gettid(), VISITS.get());
        for round in (0..).take_while(|&round| round < 30 || VISITS.get() < visits + 100) {
            match round % 3 {
                0 => thread::yield_now(),
                1 => thread::sleep(MS / 4),
                _ => burn(MS),
            }
            assert_eq!(gettid(), thread);
            assert!(LOCAL.with(|it| Rc::ptr_eq(it, &local)));
        }
    }
    // On all CPUs, with more tasks than those, so that some are moved.
    let runtime = strict().build().unwrap();
    pester(&runtime, || {});
    let tasks = [KINDS; 2].concat().into_iter().map(|kind| {
        start(kind, on(&runtime, LOW), async {
            yield_now().await;
            hold_local();
        })
    });
    for task in tasks.collect::<Vec<_>>() {
        task.join().unwrap();
    }
}

/// No signal can park `work`. An urgent task must get the baton all the same.
fn assert_loses_the_baton(work: impl FnMut() + Send + 'static) {
    let runtime = one_cpu();
    let victim = start(Kind::Thread, on(&runtime, LOW), async {
        VICTIM.run_with(work)
    });
    let urgent = start(Kind::Coroutine, on(&runtime, HIGH), async {
        for _ in 0..20 {
            VICTIM.next_lap().await;
        }
        VICTIM.stop();
    });
    urgent.join().unwrap();
    victim.join().unwrap();
    assert!(runtime.handle().stats().preemptions > 0);
}

fn long_reads_lose_the_baton() {
    let (mut zeros, mut buffer) = (File::open("/dev/zero").unwrap(), vec![1; 1 << 20]);
    // A signal would cut the read short.
    assert_loses_the_baton(move || assert_eq!(zeros.read(&mut buffer).unwrap(), 1 << 20));
}

fn blocked_signals_lose_the_baton() {
    let mut once = Some(block_signals);
    assert_loses_the_baton(move || once.take().map_or((), |block| block()));
}

fn earlier_handler_gets_only_its_signals() {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    extern "C" fn count(_: i32) {
        CALLS.fetch_add(1, SeqCst);
    }
    // SAFETY: The handler is async-signal-safe.
    unsafe { libc::signal(libc::SIGURG, count as *const () as usize) };
    let runtime = one_cpu();
    let victim = VICTIM.start(Kind::Coroutine, on(&runtime, LOW));
    assert_timer_preempts_victim(&runtime);
    victim.join().unwrap();
    assert_eq!(CALLS.load(SeqCst), 0);

    // SAFETY: The signal has a handler.
    let raise = || unsafe { libc::raise(libc::SIGURG) };
    raise();
    runtime.run(async { raise() });
    assert_eq!(CALLS.load(SeqCst), 2);
}

fn recurser(_: &[String]) {
    fn descend(depth: u64) -> u64 {
        let next = black_box(descend as fn(u64) -> u64);
        next(depth + 1) + black_box([depth; 16])[3]
    }
    let runtime = one_cpu();
    let builder = || on(&runtime, HIGH).stack_size(64 << 10);
    // Its stack then lies between others, so that only its guard can stop it.
    for _ in 0..100 {
        start(Kind::Green, builder(), std::future::pending::<()>());
    }
    let builder = builder().name("abyss");
    start(Kind::Green, builder, async { descend(0) })
        .join()
        .unwrap();
}

fn overflow_names_the_green_thread() {
    let runtime = one_cpu();
    VICTIM.start(Kind::Coroutine, on(&runtime, LOW));
    let output = Peer::command("recurser")
        .stderr(Stdio::piped())
        .output()
        .unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{message}");
    assert!(
        message.contains("\"abyss\" has overflowed its stack of 65536 bytes"),
        "{message}"
    );
    VICTIM.await_lap();
    VICTIM.stop();
}

fn a_hundred_thousand_green_threads_block() {
    const COUNT: u64 = 100_000;
    const BLOCKED: Word = Word(1);
    let runtime = one_cpu();
    let gates: &[Gate] = Vec::from_iter((0..COUNT).map(|_| Gate::default())).leak();
    let total = runtime.run(async {
        let spawn = |gate: &'static Gate| {
            start(Kind::Green, Builder::new().stack_size(16 << 10), async {
                BLOCKED.bump();
                gate.pass().await;
                1
            })
        };
        let tasks: Vec<_> = gates.iter().map(spawn).collect();
        while BLOCKED.get() < COUNT {
            yield_now().await;
        }
        assert!(!tasks.iter().any(JoinHandle::is_finished));
        gates.iter().for_each(Gate::open);
        let mut total = 0;
        for task in tasks {
            total += task.await.unwrap();
        }
        total
    });
    assert_eq!(total, COUNT);
}
