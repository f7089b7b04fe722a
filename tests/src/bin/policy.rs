// SPDX-License-Identifier: MIT OR Apache-2.0

//! How equals share a CPU, what starved work gets, and where a domain stands in Linux.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{fs, thread};

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use vsched::task::Kind;
use vsched::time::{interval, sleep};
use vsched::{ErrorKind, Policy, Priority, Runtime, RuntimeBuilder};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, shared};
use vsched_tests::scene::*;
use vsched_tests::system::{CountingAllocator, become_fifo, check, faults};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const SPINNERS: [Spinner; 3] = [Spinner(0), Spinner(1), Spinner(2)];
/// Each spinner's CPU time in microseconds, by Linux's count.
const CPU_TIME: [Word; 3] = [Word(0), Word(1), Word(2)];
/// One more than the index of the spinner that ran last.
const LAST: Word = Word(3);

fn main() {
    harness::main(cases![
        fifo_never_slices, round_robin_takes_turns_across_members, round_robin_is_the_default,
        fair_shares_follow_nice.timeout(120), fair_gives_no_credit_for_sleep, priority_beats_nice,
        ping_pong_lets_a_third_run, other_settings_are_refused, bad_settings_are_refused,
        starved_work_gets_its_share, every_starved_task_gets_a_turn, urgent_work_preempts_the_share,
        spinner_gets_a_parked_tasks_lock, loan_outranks_a_spinner,
        outside_starvation_is_counted, carriers_keep_their_class, fifo_carriers_keep_the_order,
        fifo_needs_the_right, rttime_limit_is_named, locking_needs_the_right,
        wake_neither_allocates_nor_faults;
        peers: spinner
    ]);
}

/// A switch must stay short beside it, since the stray's part of one is the next task's loss.
fn time_slice() -> Duration {
    4 * MS * harness::slowness()
}

fn domain(policy: Policy) -> Runtime {
    let builder = strict().time_slice(time_slice());
    builder.cpus([0]).policy(policy).build().unwrap()
}

/// Spins as the spinner `index`, and logs that whenever it follows another.
fn take_turns(index: usize) {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let before = cpu_time();
    SPINNERS[index].run_with(|| {
        if LAST.get() != index as u64 + 1 {
            LAST.set(index as u64 + 1);
            shared().log.push(index as u64);
        }
        burn(MS / 10);
        // Seldom, since a stray cannot be stopped in a system call, and a debug kernel's are long.
        if SPINNERS[index].laps().is_multiple_of(100) {
            CPU_TIME[index].set((cpu_time() - before).as_micros() as u64);
        }
    });
}

/// Takes the settings that it finds. Its arguments are an index, a kind and a nice value.
fn spinner(args: &[String]) {
    let runtime = Runtime::builder().cpus([0]).build().unwrap();
    let index = args[0].parse().unwrap();
    let builder = on(&runtime, MIDDLE).nice(args[2].parse().unwrap());
    let task = start(
        kind_named(&args[1]),
        builder,
        async move { take_turns(index) },
    );
    Word(10 + index).bump();
    task.join().unwrap();
}

/// Returns once the peer's task is ready.
fn spinning_peer(index: usize, kind: Kind, nice: i8) -> Peer {
    let peer = Peer::start(
        "spinner",
        [index.to_string(), kind.to_string(), nice.to_string()],
    );
    until(|| Word(10 + index).is_set());
    peer
}

fn stop_all(peers: impl IntoIterator<Item = Peer>) {
    SPINNERS.into_iter().for_each(Spinner::stop);
    peers.into_iter().for_each(Peer::join);
}

fn await_ticks(runtime: &Runtime, count: u64) {
    let end = runtime.handle().stats().ticks + count;
    until(|| runtime.handle().stats().ticks >= end);
}

fn fifo_never_slices() {
    let runtime = domain(Policy::Fifo);
    let first = spinning_peer(0, Kind::Coroutine, 0);
    SPINNERS[0].await_lap();
    let second = spinning_peer(1, Kind::Thread, 0);
    // A task that is preempted stays ahead of its equals.
    runtime.run(async {
        for _ in 0..20 {
            SPINNERS[0].next_lap().await;
        }
    });
    await_ticks(&runtime, 100);
    assert_eq!(SPINNERS[1].laps(), 0);
    SPINNERS[0].stop();
    SPINNERS[1].await_lap();
    stop_all([first, second]);
}

fn round_robin_takes_turns_across_members() {
    let _runtime = domain(Policy::RoundRobin);
    let peers = [0, 1, 2].map(|index| spinning_peer(index, KINDS[index], 0));
    SPINNERS.into_iter().for_each(Spinner::await_lap);
    let earlier = shared().log.entries().len();
    until(|| shared().log.entries().len() > earlier + 60);
    let turns = shared().log.entries().split_off(earlier);
    stop_all(peers);
    let in_rotation = turns
        .windows(4)
        .filter(|turns| turns[0] == turns[3] && turns[0] != turns[2]);
    // One that loses the baton in a system call runs on for a moment, and one that Linux has kept
    // from its CPU can miss a turn.
    assert!(in_rotation.count() > turns.len() / 2, "{turns:?}");
}

fn round_robin_is_the_default() {
    let runtime = Runtime::builder()
        .cpus([0])
        .starved_share(0)
        .build()
        .unwrap();
    for spinner in SPINNERS {
        spinner.start(Kind::Coroutine, on(&runtime, MIDDLE));
    }
    for _ in 0..5 {
        SPINNERS.into_iter().for_each(Spinner::await_lap);
    }
    Runtime::builder()
        .policy(Policy::RoundRobin)
        .build()
        .unwrap();
    stop_all([]);
}

/// Waits until the first two spinners' parts of the CPU time from now on have stayed within 5% of
/// their `weights` for a whole second of it. A stall of the machine is made up for in time.
fn await_shares(weights: [f64; 2]) {
    let read = || [0, 1].map(|index| CPU_TIME[index].get() as f64 / 1e6);
    let (before, mut last_miss) = (read(), 0.0);
    until(|| {
        thread::sleep(20 * MS);
        let now = read();
        let used = [now[0] - before[0], now[1] - before[1]];
        let total = used[0] + used[1];
        let error =
            |index: usize| used[index] / total * (weights[0] + weights[1]) / weights[index] - 1.0;
        if !(error(0).abs() < 0.05 && error(1).abs() < 0.05) {
            last_miss = total;
        }
        assert!(last_miss < 30.0, "the CPU times are {used:?}");
        total > last_miss + 1.0
    });
    println!("CPU times: from {before:?} to {:?}", read());
}

fn fair_shares_follow_nice() {
    let _runtime = domain(Policy::Fair);
    let peers = [
        spinning_peer(0, Kind::Coroutine, 0),
        spinning_peer(1, Kind::Coroutine, 5),
    ];
    SPINNERS[1].await_lap();
    // Linux's weights for the two.
    await_shares([1024.0, 335.0]);
    stop_all(peers);
}

fn fair_gives_no_credit_for_sleep() {
    let runtime = domain(Policy::Fair);
    let gate = Gate::leak();
    start(Kind::Coroutine, on(&runtime, MIDDLE), async {
        gate.pass().await;
        take_turns(1);
    });
    until(|| gate.is_awaited());
    start(Kind::Coroutine, on(&runtime, MIDDLE), async {
        take_turns(0)
    });
    until(|| CPU_TIME[0].get() > 1_000_000);
    gate.open();
    SPINNERS[1].await_lap();
    SPINNERS[0].await_lap();
    let sleeper = CPU_TIME[1].get();
    assert!(sleeper < 800_000, "it ran for {sleeper} µs in a row");
    stop_all([]);
}

fn priority_beats_nice() {
    let runtime = domain(Policy::Fair);
    SPINNERS[0].start(Kind::Coroutine, on(&runtime, MIDDLE).nice(19));
    SPINNERS[1].start(Kind::Coroutine, on(&runtime, MIDDLE + 1).nice(-20));
    await_ticks(&runtime, 100);
    assert_eq!(SPINNERS[1].laps(), 0);
    stop_all([]);
}

fn ping_pong_lets_a_third_run() {
    for policy in [Policy::Fifo, Policy::RoundRobin, Policy::Fair] {
        let runtime = strict()
            .cpus([0])
            .domain(format!("{policy:?}-{}", std::process::id()));
        let runtime = runtime.policy(policy).build().unwrap();
        let (ping, pong) = (Gate::leak(), Gate::leak());
        for (mine, theirs) in [(ping, pong), (pong, ping)] {
            runtime.spawn(async {
                loop {
                    mine.pass().await;
                    LAST.bump();
                    theirs.open();
                }
            });
        }
        ping.open();
        runtime.run(async {
            for _ in 0..20 {
                sleep(MS).await;
                let turns = LAST.get();
                vsched::yield_now().await;
                assert!(policy == Policy::Fair || LAST.get() <= turns + 1);
            }
        });
    }
}

#[track_caller]
fn assert_refused(builder: RuntimeBuilder, kind: ErrorKind, words: &[&str]) {
    let error = builder.build().unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        words.iter().all(|word| error.to_string().contains(word)),
        "{error}"
    );
}

fn other_settings_are_refused() {
    let first = domain(Policy::Fair);
    let refused = |builder, words: &[&str]| assert_refused(builder, ErrorKind::Incompatible, words);
    refused(
        Runtime::builder().policy(Policy::Fifo),
        &["policy Fair", "policy Fifo"],
    );
    let theirs = format!("{} ms", time_slice().as_millis());
    refused(Runtime::builder().time_slice(9 * MS), &[&theirs, "9 ms"]);
    drop(first);
    // The domain has ended with its last member.
    domain(Policy::Fifo);
}

fn bad_settings_are_refused() {
    let refused = |builder, words| assert_refused(builder, ErrorKind::InvalidInput, words);
    refused(
        Runtime::builder().time_slice(Duration::ZERO),
        &["1 to 1000"],
    );
    refused(Runtime::builder().time_slice(Duration::MAX), &["1 to 1000"]);
    refused(Runtime::builder().starved_share(51), &["0 to 50"]);
    refused(Runtime::builder().sched_fifo(100), &["1 to 99"]);
    let runtime = domain(Policy::Fair);
    for nice in [-21, 20] {
        let error = on(&runtime, LOW).nice(nice).spawn(async {}).unwrap_err();
        assert!(error.to_string().contains("-20 to 19"), "{error}");
    }
}

fn with_share(percent: u32) -> Runtime {
    strict().cpus([0]).starved_share(percent).build().unwrap()
}

fn starved_work_gets_its_share() {
    let runtime = Runtime::builder().cpus([0]).build().unwrap();
    SPINNERS[1].start(Kind::Coroutine, on(&runtime, HIGH));
    SPINNERS[1].await_lap();
    let peer = spinning_peer(0, Kind::Coroutine, 0);
    let before = runtime.handle().stats();
    until(|| runtime.handle().stats().shares >= before.shares + 5);
    SPINNERS[0].await_lap();
    let after = runtime.handle().stats();
    let (shares, ticks) = (after.shares - before.shares, after.ticks - before.ticks);
    assert!(
        shares <= ticks / 100 + 1,
        "{shares} shares in {ticks} ticks"
    );
    assert!(SPINNERS[1].laps() > SPINNERS[0].laps());
    stop_all([peer]);
}

fn every_starved_task_gets_a_turn() {
    let runtime = with_share(10);
    SPINNERS[0].start(Kind::Coroutine, on(&runtime, HIGH));
    let starved = Vec::from_iter((0..6).map(|index| {
        let spinner = Spinner(3 + index);
        spinner.start(KINDS[index % 3], on(&runtime, MIDDLE + index as u16));
        spinner
    }));
    for _ in 0..3 {
        starved.iter().for_each(|spinner| spinner.await_lap());
    }
    starved.into_iter().chain(SPINNERS).for_each(Spinner::stop);
}

fn urgent_work_preempts_the_share() {
    let runtime = with_share(25);
    SPINNERS[0].start(Kind::Coroutine, on(&runtime, MIDDLE));
    for kind in KINDS {
        let gate = Gate::leak();
        let urgent = start(kind, on(&runtime, HIGH), async {
            gate.pass().await;
            log("urgent");
        });
        until(|| gate.is_awaited());
        let starved = start(Kind::Coroutine, on(&runtime, LOW), async {
            gate.open();
            log("starved");
        });
        starved.join().unwrap();
        urgent.join().unwrap();
    }
    assert_eq!(logged(), ["urgent starved"; 3].join(" "));
    stop_all([]);
}

fn spinner_gets_a_parked_tasks_lock() {
    static IS_LOCKED: AtomicBool = AtomicBool::new(false);
    let runtime = with_share(1);
    for kind in KINDS {
        let holder = start(kind, on(&runtime, LOW), async {
            IS_LOCKED.store(true, SeqCst);
            let urgent = start(Kind::Coroutine, at(HIGH), async {
                spin_until(|| !IS_LOCKED.load(SeqCst));
            });
            IS_LOCKED.store(false, SeqCst);
            urgent.await.unwrap();
        });
        holder.join().unwrap();
    }
    assert!(runtime.handle().stats().shares >= 3);
}

fn loan_outranks_a_spinner() {
    let runtime = one_cpu();
    for kind in KINDS {
        let holder = SPINNERS[0].start(kind, on(&runtime, LOW));
        SPINNERS[0].await_lap();
        let middle = SPINNERS[1].start(Kind::Coroutine, on(&runtime, MIDDLE));
        SPINNERS[1].await_lap();
        let loan = holder.task().lend(Priority::new(HIGH));
        SPINNERS[0].await_lap();
        assert!(SPINNERS[1].is_still());
        drop(loan);
        SPINNERS[1].await_lap();
        assert!(SPINNERS[0].is_still());
        SPINNERS[..2].iter().for_each(|spinner| spinner.stop());
        join_all([holder, middle]);
    }
}

fn outside_starvation_is_counted() {
    let runtime = Runtime::builder().cpus([0]).build().unwrap();
    let peer = spinning_peer(0, Kind::Coroutine, 0);
    start(Kind::Coroutine, on(&runtime, HIGH), async {
        let mut ticks = interval(5 * MS);
        loop {
            ticks.tick().await;
            Word(20).bump();
        }
    });
    SPINNERS[0].await_lap();
    let outside_ticks = || runtime.handle().stats().outside_ticks;
    let outsider = || {
        let mut cpus = CpuSet::new();
        cpus.set(0);
        sched_setaffinity(None, &cpus).unwrap();
        become_fifo(50);
        let before = outside_ticks();
        burn(2000 * MS);
        spin_until(|| outside_ticks() > before + 500);
    };
    thread::scope(|scope| drop(scope.spawn(outsider)));
    let ticks = Word(20).get();
    until(|| Word(20).get() > ticks + 5);
    SPINNERS[0].await_lap();
    stop_all([peer]);
}

/// The calling thread's class and real-time priority.
fn class() -> (i32, i32) {
    let mut parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: There is room for the parameters.
    unsafe {
        check(libc::sched_getparam(0, &mut parameters));
        let policy = libc::sched_getscheduler(0) & !libc::SCHED_RESET_ON_FORK;
        (policy, parameters.sched_priority)
    }
}

fn carriers_keep_their_class() {
    const OTHER: (i32, i32) = (libc::SCHED_OTHER, 0);
    for (builder, wanted) in [
        (strict(), OTHER),
        (strict().sched_fifo(7), (libc::SCHED_FIFO, 7)),
    ] {
        let runtime = builder.build().unwrap();
        for kind in KINDS {
            let task = start(kind, on(&runtime, HIGH), async {
                let child = start(Kind::Thread, at(HIGH), async { class() });
                (
                    class(),
                    child.await.unwrap(),
                    thread::spawn(class).join().unwrap(),
                )
            });
            assert_eq!(task.join().unwrap(), (wanted, wanted, OTHER));
        }
        assert_eq!(class(), OTHER);
    }
}

/// Linux never slices among these, so each switch is the domain's own doing.
fn fifo_carriers_keep_the_order() {
    let builder = Runtime::builder().cpus([0]).starved_share(0).sched_fifo(7);
    builder.build().unwrap().run(async {
        let spinners = [0, 1, 2].map(|index| SPINNERS[index].start(KINDS[index], at(LOW)));
        for spinner in [SPINNERS; 5].concat() {
            spinner.next_lap().await;
            assert!(spinner.is_still());
            // Back from a system call, it needs the spinner parked to run at all.
            thread::sleep(MS);
        }
        stop_all([]);
        for spinner in spinners {
            spinner.await.unwrap();
        }
    });
}

fn limit(resource: Resource, value: u64) {
    let (current, maximum) = (Some(value), Some(value));
    setrlimit(resource, Rlimit { current, maximum }).unwrap();
}

/// Gives up every capability, but keeps the right to open the device.
fn become_ordinary() {
    use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
    let none = CapabilitySet::empty();
    let sets = CapabilitySets {
        effective: none,
        permitted: none,
        inheritable: none,
    };
    set_capabilities(None, sets).unwrap();
}

fn fifo_needs_the_right() {
    limit(Resource::Rtprio, 5);
    become_ordinary();
    let words = ["SCHED_FIFO 6", "RLIMIT_RTPRIO"];
    assert_refused(strict().sched_fifo(6), ErrorKind::PermissionDenied, &words);
    let runtime = strict().sched_fifo(5).build().unwrap();
    assert_eq!(runtime.run(async { class() }), (libc::SCHED_FIFO, 5));
}

fn rttime_limit_is_named() {
    limit(Resource::Rttime, 200_000);
    assert_refused(
        strict().sched_fifo(5),
        ErrorKind::Limit,
        &["RLIMIT_RTTIME", "200000"],
    );
    strict().build().unwrap();
}

fn locking_needs_the_right() {
    limit(Resource::Memlock, 64 << 10);
    become_ordinary();
    assert_refused(
        strict().lock_memory(),
        ErrorKind::PermissionDenied,
        &["RLIMIT_MEMLOCK"],
    );
}

/// From the very first wake on: by a timer and by a task, with and without preemption.
fn wake_neither_allocates_nor_faults() {
    let builder = strict()
        .cpus([0])
        .lock_memory()
        .thread_stack_size(128 << 10);
    let runtime = builder.spare_carriers(5).build().unwrap();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    assert!(
        status
            .lines()
            .any(|line| line.starts_with("VmLck") && !line.ends_with(" 0 kB"))
    );
    let gates = [HIGH - 1, HIGH, MIDDLE].map(|priority| {
        KINDS.map(|kind| {
            let gate = Gate::leak();
            start(kind, on(&runtime, priority), async {
                loop {
                    gate.pass().await;
                    LAST.bump();
                }
            });
            until(|| gate.is_awaited());
            gate
        })
    });
    SPINNERS[0].start(Kind::Coroutine, on(&runtime, LOW));
    SPINNERS[0].await_lap();
    let go = Gate::leak();
    let control = start(Kind::Coroutine, on(&runtime, HIGH), async move {
        go.pass().await;
        let before = (ALLOCATOR.calls(), faults());
        for round in 1..=50 {
            gates.as_flattened().iter().for_each(|gate| gate.open());
            while LAST.get() < 9 * round {
                sleep(MS).await;
            }
        }
        (ALLOCATOR.calls() - before.0, faults() - before.1)
    });
    go.open();
    until(|| control.is_finished());
    assert_eq!(control.join().unwrap(), (0, 0), "allocations and faults");
    stop_all([]);
}
