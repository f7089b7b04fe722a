// SPDX-License-Identifier: MIT OR Apache-2.0

//! Nested tasks preempt by a call on one stack, and static tasks allocate nothing.

use std::future::pending;
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustix::thread::gettid;
use vsched::task::{Kind, StaticTask};
use vsched::time::sleep;
use vsched::{Builder, ErrorKind, JoinHandle, yield_now};
use vsched_tests::harness::{self, Peer, shared};
use vsched_tests::scene::*;
use vsched_tests::system::{CountingAllocator, block_signals};
use vsched_tests::{cases, registers};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const SPINNER: Spinner = Spinner(0);

fn main() {
    harness::main(cases![
        three_levels_nest_on_timers, levels_nest_on_wakes, levels_nest_on_outside_wakes,
        equals_take_turns_above_another, other_kinds_run_between_levels,
        another_member_runs_between_levels, nesting_keeps_registers_and_errno,
        timers_nest_again_and_again, a_deaf_task_is_chased_ever_less_often,
        blocking_panics, static_spawn_allocates_nothing,
        static_room_holds_one_task, joined_task_has_left_its_room, static_room_outlives_its_runtime;
        peers: middle
    ]);
}

fn nest<F>(builder: Builder, future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    // Its first use is not async-signal-safe.
    shared();
    // SAFETY: The futures here use atomics, the clock, and the library's timers and wakes.
    unsafe { builder.spawn_nested(future) }.unwrap()
}

/// Where a task has run: its Linux thread, and the address of a local.
type Place = (i32, usize);

#[inline(never)]
fn here() -> Place {
    let local = 0u8;
    (gettid().as_raw_pid(), black_box(&raw const local).addr())
}

/// The log and the `places` must show levels that each ran on top of the one before.
fn assert_nested(tasks: Vec<JoinHandle<Place>>) {
    let places = Vec::from_iter(tasks.into_iter().map(|task| task.join().unwrap()));
    let levels = 0..places.len() as u64;
    assert_eq!(
        shared().log.entries(),
        Vec::from_iter(levels.clone().chain(levels.rev()))
    );
    for pair in places.windows(2) {
        let ((thread, outer), (inner_thread, inner)) = (pair[0], pair[1]);
        assert_eq!(thread, inner_thread);
        assert!(inner < outer && outer - inner < 64 << 10, "{places:x?}");
    }
}

/// Logs `level`, spins until the next has come and gone, and logs it again.
fn spin_at(level: u64, levels: u64) -> Place {
    let (entered, left) = (Word(0), Word(1));
    shared().log.push(level);
    entered.bump();
    spin_until(|| left.get() == levels - 1 - level);
    shared().log.push(level);
    left.bump();
    here()
}

fn three_levels_nest_on_timers() {
    let runtime = one_cpu();
    let level = |level: u64| {
        nest(on(&runtime, LOW - level as u16), async move {
            while Word(0).get() < level {
                sleep(MS).await;
            }
            spin_at(level, 3)
        })
    };
    assert_nested((0..3).map(level).collect());
}

/// Starts `count` levels, each of which waits at its gate and then runs `body`.
fn gated(
    runtime: &vsched::Runtime,
    count: usize,
    body: fn(usize, &'static [Gate]) -> Place,
) -> (&'static [Gate], Vec<JoinHandle<Place>>) {
    let gates: &[Gate] = Vec::from_iter((0..count).map(|_| Gate::default())).leak();
    let level = |level: usize| {
        nest(on(runtime, LOW - level as u16), async move {
            gates[level].pass().await;
            body(level, gates)
        })
    };
    let tasks = (0..count).map(level).collect();
    until(|| gates.iter().all(Gate::is_awaited));
    (gates, tasks)
}

fn levels_nest_on_wakes() {
    let runtime = one_cpu();
    let (gates, tasks) = gated(&runtime, 1000, |level, gates| {
        shared().log.push(level as u64);
        gates.get(level + 1).inspect(|next| next.open());
        shared().log.push(level as u64);
        here()
    });
    gates[0].open();
    assert_nested(tasks);
}

fn levels_nest_on_outside_wakes() {
    let runtime = one_cpu();
    let (gates, tasks) = gated(&runtime, 50, |level, gates| {
        spin_at(level as u64, gates.len() as u64)
    });
    for (entered, gate) in (1..).zip(gates) {
        gate.open();
        until(|| Word(0).get() == entered);
    }
    assert_nested(tasks);
}

fn equals_take_turns_above_another() {
    let runtime = one_cpu();
    let gates = ["a", "b"].map(|label| {
        let gate = Gate::leak();
        nest(on(&runtime, MIDDLE), async move {
            gate.pass().await;
            for _ in 0..3 {
                log(label);
                yield_now().await;
            }
        });
        gate
    });
    let top = Gate::leak();
    nest(on(&runtime, HIGH), async move {
        top.pass().await;
        gates.into_iter().for_each(Gate::open);
    });
    let bottom = nest(on(&runtime, LOW), async {
        top.open();
        log("bottom");
    });
    bottom.join().unwrap();
    assert_eq!(logged(), "a b a b a b bottom");
}

/// A nested task of the least urgent level spins, and something of the middle is to preempt it.
fn assert_runs_between_levels(runtime: &vsched::Runtime, start_middle: impl FnOnce()) {
    let (bottom, middle) = (Spinner(0), Spinner(1));
    let lowest = nest(on(runtime, LOW), async move { bottom.run() });
    bottom.await_lap();
    start_middle();
    middle.await_lap();
    let laps = bottom.laps();
    let highest = nest(on(runtime, HIGH), async move {
        for _ in 0..5 {
            middle.next_lap().await;
            if !middle.is_still() {
                return false;
            }
        }
        true
    });
    assert!(highest.join().unwrap());
    middle.await_lap();
    assert_eq!(
        bottom.laps(),
        laps,
        "the end of the top level resumed the bottom one"
    );
    middle.stop();
    bottom.await_lap();
    bottom.stop();
    lowest.join().unwrap();
}

fn other_kinds_run_between_levels() {
    let runtime = one_cpu();
    for kind in KINDS {
        assert_runs_between_levels(&runtime, || {
            drop(Spinner(1).start(kind, on(&runtime, MIDDLE)))
        });
    }
}

fn middle(_: &[String]) {
    let runtime = one_cpu();
    Spinner(1)
        .start(Kind::Coroutine, on(&runtime, MIDDLE))
        .join()
        .unwrap();
}

fn another_member_runs_between_levels() {
    let mut peer = None;
    assert_runs_between_levels(&one_cpu(), || peer = Some(Peer::start("middle", [0; 0])));
    peer.unwrap().join();
}

fn nesting_keeps_registers_and_errno() {
    static ROUNDS: AtomicU64 = AtomicU64::new(0);
    let runtime = one_cpu();
    nest(on(&runtime, HIGH), async {
        loop {
            sleep(MS).await;
            registers::hold(4 * ROUNDS.fetch_add(1, SeqCst), &ROUNDS, 0);
            // SAFETY: It only fails.
            unsafe { libc::close(-1) };
        }
    });
    let bottom = nest(on(&runtime, LOW), async {
        registers::hold(1, &ROUNDS, ROUNDS.load(SeqCst) + 50);
        let end = ROUNDS.load(SeqCst) + 5;
        // SAFETY: The location is this thread's, and is read and written afresh.
        unsafe {
            let errno = libc::__errno_location();
            errno.write_volatile(libc::EDOM);
            spin_until(|| ROUNDS.load(SeqCst) > end);
            errno.read_volatile()
        }
    });
    assert_eq!(bottom.join().unwrap(), libc::EDOM);
}

/// Periods that drift against one another interrupt every part of the runtime's own code.
fn timers_nest_again_and_again() {
    const RUNNING: Word = Word(0);
    let runtime = one_cpu();
    nest(on(&runtime, LOW), async { SPINNER.run() });
    let tasks = [1, 2, 3, 4].map(|level: u32| {
        nest(on(&runtime, MIDDLE - level as u16), async move {
            for _ in 0..300 {
                sleep(MS / 7 * level).await;
                let below = RUNNING.get();
                RUNNING.set(level.into());
                burn(MS / 5);
                if below >= level.into() || RUNNING.get() != level.into() {
                    return false;
                }
                RUNNING.set(below);
            }
            true
        })
    });
    assert_eq!(tasks.map(|task| task.join().unwrap()), [true; 4]);
    SPINNER.stop();
}

/// The task above can never start, and that must cost the machine no more interrupts than a tick.
fn a_deaf_task_is_chased_ever_less_often() {
    let runtime = one_cpu();
    let below = nest(on(&runtime, LOW), async {
        block_signals();
        SPINNER.run();
    });
    SPINNER.await_lap();
    let above = nest(on(&runtime, HIGH), async {});
    let stats = || runtime.handle().stats();
    let before = stats();
    while stats().ticks < before.ticks + 200 {
        // Seldom, since the chase starts afresh each time that Linux gives the CPU back.
        std::thread::sleep(300 * MS * harness::slowness());
    }
    let after = stats();
    assert!(!above.is_finished());
    SPINNER.stop();
    below.join().and(above.join()).unwrap();
    let (alarms, ticks) = (after.alarms - before.alarms, after.ticks - before.ticks);
    assert!(alarms < 3 * ticks, "{alarms} alarms in {ticks} ticks");
}

fn blocking_panics() {
    let runtime = one_cpu();
    // With no other nested task, it interrupts nothing and may panic.
    let task = nest(on(&runtime, LOW), async {
        vsched::block_on(pending::<()>())
    });
    let error = task.join().unwrap_err().to_string();
    assert!(error.contains("a nested task cannot block"), "{error}");
    assert_eq!(nest(on(&runtime, LOW), async { 7 }).join().unwrap(), 7);
}

fn static_spawn_allocates_nothing() {
    static PLAIN: StaticTask<256> = StaticTask::new();
    static NESTED: StaticTask<256> = StaticTask::new();
    let runtime = one_cpu();
    let go = Gate::leak();
    let parent = nest(on(&runtime, LOW), async {
        go.pass().await;
        let (before, mut total) = (ALLOCATOR.calls(), 0);
        for round in 0..100 {
            let work = || async move {
                sleep(MS / 10).await;
                round
            };
            total += at(HIGH)
                .cpu(0)
                .spawn_static(&PLAIN, work())
                .unwrap()
                .await
                .unwrap();
            // SAFETY: It only sleeps.
            total += unsafe { at(HIGH).spawn_static_nested(&NESTED, work()) }
                .unwrap()
                .await
                .unwrap();
        }
        (total, ALLOCATOR.calls() - before)
    });
    go.open();
    until(|| parent.is_finished());
    assert_eq!(parent.join().unwrap(), (9900, 0));
}

fn static_room_holds_one_task() {
    static ROOM: StaticTask<64> = StaticTask::new();
    one_cpu().run(async {
        let first = at(HIGH).spawn_static(&ROOM, pending::<()>()).unwrap();
        let error = at(HIGH).spawn_static(&ROOM, async {}).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
        first.abort();
        assert!(first.await.unwrap_err().is_cancelled());
        assert_eq!(
            at(HIGH)
                .spawn_static(&ROOM, async { 7 })
                .unwrap()
                .await
                .unwrap(),
            7
        );
    });
}

/// The joiner may be on another CPU, or run before the carrier has let go of the task.
fn joined_task_has_left_its_room() {
    static ROOM: StaticTask<64> = StaticTask::new();
    let runtime = strict().build().unwrap();
    for round in 0..300 {
        let builder = on(&runtime, LOW).cpu(round % harness::cpus());
        builder
            .spawn_static(&ROOM, async {})
            .unwrap()
            .join()
            .unwrap();
    }
}

fn static_room_outlives_its_runtime() {
    static ROOM: StaticTask<64> = StaticTask::new();
    for _ in 0..3 {
        let runtime = one_cpu();
        let task = on(&runtime, LOW)
            .spawn_static(&ROOM, pending::<()>())
            .unwrap();
        drop(runtime);
        assert!(task.join().unwrap_err().is_cancelled());
    }
}
