// SPDX-License-Identifier: MIT OR Apache-2.0

//! A task that sleeps in Linux, or a member that is stopped, does not idle its CPU.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier};
use std::{fs, ptr};

use vsched::task::Kind;
use vsched::time::interval;
use vsched::{JoinHandle, Runtime, spawn_blocking, yield_now};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, Signal};
use vsched_tests::scene::*;
use vsched_tests::system::Cgroup;

const SPINNER: Spinner = Spinner(0);
const HOLDER: Spinner = Spinner(1);
/// The tasks that have got as far as their system call.
const ENTERED: Word = Word(0);

fn main() {
    harness::main(cases![
        read_gives_up_the_baton, urgent_return_preempts, less_urgent_return_is_parked,
        timers_and_io_run_beside_spinning_and_blocking, carriers_start_on_demand_and_retire,
        carriers_stop_at_their_limit, spawn_blocking_spares_green_threads,
        stopped_holder_gives_way, traced_holder_gives_way, frozen_holder_gives_way,
        stopped_waiter_is_passed_over;
        peers: holder, ticker
    ]);
}

/// Starts a task that blocks in `read`, and then calls `rest`. A byte on the result ends the read.
fn reader<T: Send + 'static>(
    kind: Kind,
    builder: vsched::Builder,
    rest: impl FnOnce() -> T + Send + 'static,
) -> (UnixStream, JoinHandle<T>) {
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let task = start(kind, builder, async move {
        ENTERED.bump();
        assert_eq!(theirs.read(&mut [0]).unwrap(), 1);
        rest()
    });
    (ours, task)
}

fn release(mut socket: &UnixStream) {
    socket.write_all(b"x").unwrap();
}

fn read_gives_up_the_baton() {
    let runtime = one_cpu();
    for (blocked, other) in pairings() {
        let (socket, task) = reader(blocked, on(&runtime, HIGH), || log("read"));
        start(other, on(&runtime, LOW), async move {
            log("write");
            release(&socket);
        });
        task.join().unwrap();
    }
    assert_eq!(logged(), ["write read"; 9].join(" "));
}

fn urgent_return_preempts() {
    let runtime = one_cpu();
    SPINNER.start(Kind::Coroutine, on(&runtime, LOW));
    for kind in KINDS {
        let (socket, task) = reader(kind, on(&runtime, HIGH), || SPINNER.is_still());
        SPINNER.await_lap();
        release(&socket);
        assert!(task.join().unwrap(), "the spinner ran beside a {kind}");
    }
    SPINNER.stop();
}

fn less_urgent_return_is_parked() {
    let runtime = one_cpu();
    for (round, kind) in (1..).zip(KINDS) {
        let (socket, task) = reader(kind, on(&runtime, LOW), || SPINNER.run());
        until(|| ENTERED.get() == round);
        let urgent = start(Kind::Coroutine, on(&runtime, HIGH), async move {
            // Until the reader has left its system call, nothing can stop it.
            release(&socket);
            spin_until(|| (0..3).all(|_| SPINNER.is_still()));
        });
        urgent.join().unwrap();
        SPINNER.await_lap();
        SPINNER.stop();
        task.join().unwrap();
    }
}

/// Runs a control loop on a timer and a socket, beside which the spinner must never run.
fn control(runtime: &Runtime) {
    const STEPS: usize = 100;
    let (ours, theirs) = UnixStream::pair().unwrap();
    let task = start(Kind::Coroutine, on(runtime, HIGH), async {
        let work = || {
            let laps = SPINNER.laps();
            burn(MS / 10);
            assert_eq!(SPINNER.laps(), laps);
        };
        let (mut period, input) = (
            interval(MS),
            vsched::net::UnixStream::from_std(theirs).unwrap(),
        );
        for _ in 0..STEPS {
            period.tick().await;
            work();
            input.write(b"?").await.unwrap();
            assert_eq!(input.read(&mut [0]).await.unwrap(), 1);
            work();
        }
    });
    for _ in 0..STEPS {
        (&ours).read_exact(&mut [0]).unwrap();
        std::thread::sleep(MS);
        release(&ours);
    }
    task.join().unwrap();
}

fn ticker(_: &[String]) {
    control(&one_cpu());
}

fn timers_and_io_run_beside_spinning_and_blocking() {
    let runtime = one_cpu();
    let (socket, blocked) = reader(Kind::Coroutine, on(&runtime, MIDDLE), || {});
    SPINNER.start(Kind::Coroutine, on(&runtime, LOW));
    SPINNER.await_lap();
    control(&runtime);
    Peer::start("ticker", [0; 0]).join();
    release(&socket);
    blocked.join().unwrap();
    SPINNER.stop();
}

fn carriers_start_on_demand_and_retire() {
    const TASKS: usize = 50;
    let runtime = Runtime::builder().cpus([0]).thread_keep_alive(20 * MS);
    let runtime = runtime.build().unwrap();
    let carriers = || runtime.handle().stats().carriers;
    assert_eq!(carriers(), 1);
    for _ in 0..2 {
        let barrier = Arc::new(Barrier::new(TASKS + 1));
        let tasks = [(); TASKS].map(|()| {
            let barrier = barrier.clone();
            runtime.spawn(async move { barrier.wait() })
        });
        until(|| carriers() > TASKS);
        barrier.wait();
        join_all(tasks);
        until(|| carriers() <= 2);
        until(|| fs::read_dir("/proc/self/task").unwrap().count() <= 3);
        assert_ne!(carriers(), 0);
    }
}

fn carriers_stop_at_their_limit() {
    let runtime = strict().cpus([0]).max_carriers(6).build().unwrap();
    let readers = [(); 10].map(|()| reader(Kind::Coroutine, on(&runtime, HIGH), || {}));
    until(|| ENTERED.get() == 6);
    // A less urgent member gets the CPU only if this one cannot use it.
    let other = one_cpu();
    let entered = start(Kind::Coroutine, on(&other, LOW), async { ENTERED.get() });
    assert_eq!(entered.join().unwrap(), 6);
    readers.iter().for_each(|(socket, _)| release(socket));
    join_all(readers.map(|(_, task)| task));
}

fn spawn_blocking_spares_green_threads() {
    let runtime = one_cpu();
    let (ours, mut theirs) = UnixStream::pair().unwrap();
    let green = start(Kind::Green, on(&runtime, MIDDLE), async move {
        let read = spawn_blocking(move || theirs.read(&mut [0; 8]).unwrap());
        yield_now().await;
        release(&ours);
        read.await.unwrap()
    });
    assert_eq!(green.join().unwrap(), 1);
}

/// Spins at the given priority, and checks that it has lost no lap.
fn holder(args: &[String]) {
    let runtime = one_cpu();
    let task = start(
        Kind::Coroutine,
        on(&runtime, args[0].parse().unwrap()),
        async {
            let mut laps = 0;
            HOLDER.run_with(|| laps += 1);
            assert_eq!(laps, HOLDER.laps());
        },
    );
    task.join().unwrap();
}

/// While a more urgent member is halted, ours must run, and afterwards the other.
fn assert_gives_way(halt: impl Fn(&Peer), resume: impl Fn(&Peer)) {
    let runtime = one_cpu();
    let peer = Peer::start("holder", [HIGH]);
    HOLDER.await_lap();
    let ours = SPINNER.start(Kind::Coroutine, on(&runtime, LOW));
    for _ in 0..5 {
        assert!(SPINNER.is_still());
        halt(&peer);
        SPINNER.await_lap();
        assert!(HOLDER.is_still());
        resume(&peer);
        HOLDER.await_lap();
    }
    HOLDER.stop();
    peer.join();
    SPINNER.stop();
    ours.join().unwrap();
}

fn stopped_holder_gives_way() {
    assert_gives_way(Peer::stop, |peer| peer.signal(Signal::CONT));
}

fn traced_holder_gives_way() {
    let threads = |peer: &Peer| {
        let threads = fs::read_dir(format!("/proc/{}/task", peer.pid())).unwrap();
        threads.map(|it| {
            it.unwrap()
                .file_name()
                .to_str()
                .unwrap()
                .parse::<i32>()
                .unwrap()
        })
    };
    let trace = |request, thread: i32| {
        // SAFETY: These requests take no memory.
        let result = unsafe { libc::ptrace(request, thread, 0, 0) };
        assert_eq!(result, 0);
    };
    let halt = |thread: i32| {
        trace(libc::PTRACE_SEIZE, thread);
        trace(libc::PTRACE_INTERRUPT, thread);
        // SAFETY: The status is not asked for.
        let stopped = unsafe { libc::waitpid(thread, ptr::null_mut(), libc::__WALL) };
        assert_eq!(stopped, thread);
    };
    assert_gives_way(
        |peer| threads(peer).for_each(halt),
        |peer| threads(peer).for_each(|thread| trace(libc::PTRACE_DETACH, thread)),
    );
}

fn frozen_holder_gives_way() {
    let group = Cgroup::new();
    assert_gives_way(
        |peer| {
            group.write("cgroup.procs", peer.pid());
            group.write("cgroup.freeze", 1);
            until(|| group.read("cgroup.events").contains("frozen 1"));
        },
        |_| group.write("cgroup.freeze", 0),
    );
}

/// A member that is stopped while it waits for the baton must not be given it.
fn stopped_waiter_is_passed_over() {
    let runtime = one_cpu();
    let peer = Peer::start("holder", [MIDDLE]);
    HOLDER.await_lap();
    let urgent = SPINNER.start(Kind::Coroutine, on(&runtime, HIGH));
    SPINNER.await_lap();
    peer.stop();
    urgent.task().set_priority(vsched::Priority::new(LOW));
    SPINNER.await_lap();
    peer.signal(Signal::CONT);
    HOLDER.await_lap();
    assert!(SPINNER.is_still());
    HOLDER.stop();
    peer.join();
    SPINNER.stop();
}
