// SPDX-License-Identifier: MIT OR Apache-2.0

//! Work goes where it runs soonest, within its affinity, and leaves a CPU that is taken away.

use std::sync::Barrier;
use std::{fs, process};

use rustix::thread::{CpuSet, sched_setaffinity};
use vsched::task::{Kind, current};
use vsched::time::sleep;
use vsched::{ErrorKind, JoinHandle, Runtime, yield_now};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, cpus};
use vsched_tests::scene::*;
use vsched_tests::system::{Cgroup, Offline, others_sleep};

const MOVABLE: [Kind; 2] = [Kind::Coroutine, Kind::Thread];

fn main() {
    harness::main(cases![
        bad_cpus_are_refused, pinned_tasks_stay, runtime_keeps_to_its_cpus.cpus(4),
        mask_is_kept_under_load.cpus(4), tasks_move_themselves.cpus(2),
        running_thread_is_moved.cpus(2), wake_takes_an_idle_cpu.cpus(2),
        wake_takes_the_least_urgent_cpu.cpus(4), woken_equal_does_not_wait_for_its_waker.cpus(2),
        idle_cpu_steals.cpus(2), preempted_task_takes_an_idle_cpu.cpus(2),
        spinners_fill_every_cpu.cpus(2), homes_of_several_priorities_spread.cpus(2),
        wakes_cross_cpus_without_loss.cpus(2).timeout(200),
        hotplug_strands_nothing.cpus(2), cpuset_strands_nothing.cpus(2),
        only_cpu_goes_offline.cpus(2), idle_cpu_goes_offline.cpus(2),
        blocked_task_returns_to_a_lost_cpu.cpus(2), returned_cpu_is_used_again.cpus(2),
        carrier_returns_to_its_cpu.cpus(2), new_thread_is_moved_in_a_signal_handler.cpus(2),
        new_thread_loses_its_cpu_in_a_signal_handler.cpus(2);
        peers: spinner
    ]);
}

fn two_cpus() -> Runtime {
    strict().cpus([0, 1]).build().unwrap()
}

fn bad_cpus_are_refused() {
    for bad in [vec![], vec![cpus()], vec![0, usize::MAX]] {
        let runtime = Runtime::new().unwrap();
        let errors = [
            strict().cpus(bad.clone()).build().unwrap_err(),
            on(&runtime, LOW)
                .cpus(bad.clone())
                .spawn(async {})
                .unwrap_err(),
            runtime
                .run(async { current().set_affinity(bad) })
                .unwrap_err(),
        ];
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::InvalidInput);
            assert!(error.to_string().contains("choose among [0"), "{error}");
        }
    }
}

/// Waits in every way, and panics if it is ever outside `allowed`.
async fn roam(allowed: Vec<usize>) {
    for round in 0..40 {
        match round % 4 {
            0 => yield_now().await,
            1 => sleep(MS / 4).await,
            2 => std::thread::sleep(MS / 4),
            _ => burn(MS),
        }
        assert!(
            allowed.contains(&cpu()),
            "CPU {} is not in {allowed:?}",
            cpu()
        );
    }
}

fn pinned_tasks_stay() {
    let runtime = Runtime::new().unwrap();
    let pinned = |cpu| KINDS.map(|kind| start(kind, on(&runtime, LOW).cpu(cpu), roam(vec![cpu])));
    join_all((0..cpus()).flat_map(pinned));
}

fn runtime_keeps_to_its_cpus() {
    let runtime = Runtime::builder().cpus([1, 3]).build().unwrap();
    assert_eq!(runtime.handle().cpus(), [1, 3]);
    let kinds = [KINDS; 2].concat().into_iter();
    join_all(kinds.map(|kind| start(kind, on(&runtime, LOW), roam(vec![1, 3]))));
}

fn mask_is_kept_under_load() {
    let runtime = Runtime::new().unwrap();
    let kinds = (LOW..).zip([KINDS; 3].concat());
    join_all(kinds.map(|(at, kind)| start(kind, on(&runtime, at).cpus([1, 2]), roam(vec![1, 2]))));
}

fn tasks_move_themselves() {
    let runtime = Runtime::new().unwrap();
    let cpus = cpus();
    join_all(MOVABLE.map(|kind| {
        start(kind, on(&runtime, LOW), async move {
            for target in (0..cpus).cycle().take(40) {
                current().set_affinity([target]).unwrap();
                yield_now().await;
                assert_eq!((cpu(), current().cpu()), (target, target));
            }
        })
    }));
    let green = start(Kind::Green, on(&runtime, LOW), async {
        current().set_affinity([0])
    });
    assert!(
        green
            .join()
            .unwrap()
            .unwrap_err()
            .to_string()
            .contains("cannot move")
    );
}

fn running_thread_is_moved() {
    let runtime = two_cpus();
    let (mover, resident) = (Spinner(0), Spinner(1));
    resident.start(Kind::Coroutine, on(&runtime, LOW).cpu(1));
    let task = mover.start(Kind::Thread, on(&runtime, HIGH).cpu(0));
    for _ in 0..5 {
        task.task().set_affinity([1]).unwrap();
        until(|| mover.cpu() == 1 && resident.is_still());
        task.task().set_affinity([0]).unwrap();
        until(|| mover.cpu() == 0);
        resident.await_lap();
    }
    [mover, resident].into_iter().for_each(Spinner::stop);
}

/// Where a task of `priority` that last ran on CPU 0 runs, when a task there wakes it while
/// the spinners `busy` have their CPUs.
fn place_of_woken(runtime: &Runtime, kind: Kind, priority: u16, busy: &'static [Spinner]) -> usize {
    let (gate, done) = (Gate::leak(), Word(0));
    done.set(0);
    let woken = start(kind, on(runtime, priority).cpu(0), async move {
        gate.pass().await;
        done.set(1 + cpu() as u64);
    });
    until(|| gate.is_awaited());
    woken.task().set_affinity(runtime.handle().cpus()).unwrap();
    until(others_sleep);
    let waker = start(Kind::Coroutine, on(runtime, MIDDLE).cpu(0), async move {
        // While `woken` waited to start, the tick may have offered it to one of their CPUs. A
        // carrier answers there at its priority, and that CPU looks urgent until it has.
        for spinner in busy {
            let laps = spinner.laps();
            spin_until(|| spinner.laps() > laps + 1);
        }
        gate.open();
        spin_until(|| done.is_set());
    });
    join_all([waker, woken]);
    done.get() as usize - 1
}

fn wake_takes_an_idle_cpu() {
    let runtime = two_cpus();
    for kind in MOVABLE {
        assert_eq!(place_of_woken(&runtime, kind, LOW, &[]), 1);
        // A more urgent one would run at once in either place, but need not preempt.
        assert_eq!(place_of_woken(&runtime, kind, HIGH, &[]), 1);
    }
}

fn wake_takes_the_least_urgent_cpu() {
    const SPINNERS: [Spinner; 3] = [Spinner(1), Spinner(2), Spinner(3)];
    let runtime = strict().cpus(0..4).build().unwrap();
    let peers = [(1, LOW - 1), (2, LOW), (3, HIGH)]
        .map(|(cpu, priority)| Spinner(cpu).start_peer(Kind::Coroutine, priority, cpu));
    for kind in MOVABLE {
        for priority in [HIGH, MIDDLE + 1] {
            SPINNERS.into_iter().for_each(Spinner::await_lap);
            assert_eq!(
                place_of_woken(&runtime, kind, priority, &SPINNERS),
                2,
                "{kind} at {priority}"
            );
        }
    }
    SPINNERS.into_iter().for_each(Spinner::stop);
    peers.into_iter().for_each(Peer::join);
}

fn woken_equal_does_not_wait_for_its_waker() {
    let runtime = two_cpus();
    for kind in MOVABLE {
        assert_eq!(place_of_woken(&runtime, kind, MIDDLE, &[]), 1);
    }
}

fn idle_cpu_steals() {
    let runtime = two_cpus();
    for kind in MOVABLE {
        for freed in [0, 1] {
            let hogs = [0, 1].map(|cpu| Spinner(cpu).start(kind, on(&runtime, HIGH).cpu(cpu)));
            [0, 1].into_iter().for_each(|cpu| Spinner(cpu).await_lap());
            let waiting = [(); 6].map(|()| start(kind, on(&runtime, LOW), async { cpu() }));
            Spinner(freed).stop();
            assert_eq!(waiting.map(|task| task.join().unwrap()), [freed; 6]);
            Spinner(1 - freed).stop();
            join_all(hogs);
        }
    }
}

fn preempted_task_takes_an_idle_cpu() {
    let runtime = two_cpus();
    let (victim, urgent) = (Spinner(0), Spinner(1));
    for kind in MOVABLE {
        let task = victim.start(kind, on(&runtime, LOW));
        for _ in 0..4 {
            victim.await_lap();
            let taken = victim.cpu();
            let hog = urgent.start(Kind::Coroutine, on(&runtime, HIGH).cpu(taken));
            until(|| victim.cpu() != taken);
            urgent.stop();
            join_all([hog]);
        }
        victim.stop();
        join_all([task]);
    }
}

fn spinners_fill_every_cpu() {
    let runtime = strict().build().unwrap();
    let spinners = Vec::from_iter((0..cpus()).map(Spinner));
    for kind in KINDS {
        let tasks = runtime.run(async {
            vsched::task::current().set_priority(vsched::Priority::new(HIGH));
            Vec::from_iter(spinners.iter().map(|spinner| spinner.start(kind, at(LOW))))
        });
        spinners.iter().for_each(|spinner| spinner.await_lap());
        until(|| (0..cpus()).all(|cpu| spinners.iter().any(|spinner| spinner.cpu() == cpu)));
        spinners.iter().for_each(|spinner| spinner.stop());
        join_all(tasks);
    }
}

fn homes_of_several_priorities_spread() {
    let runtime = Runtime::new().unwrap();
    let place = |index| {
        start(Kind::Green, on(&runtime, LOW + index as u16), async {
            cpu()
        })
    };
    let mut places = Vec::from_iter((0..cpus()).map(|index| place(index).join().unwrap()));
    places.sort();
    assert_eq!(places, Vec::from_iter(0..cpus()));
}

/// Tokens go round rings of tasks of mixed kinds and priorities, which migrate as they do.
fn wakes_cross_cpus_without_loss() {
    const LAPS: u64 = 40;
    let runtime = Runtime::new().unwrap();
    let ring = |ring: usize| {
        let gates = [(); 5].map(|()| Gate::leak());
        gates[0].open();
        [0, 1, 2, 3, 4].map(|index| {
            let priority = MIDDLE + (index * ring % 4) as u16;
            start(
                KINDS[(ring + index) % 3],
                on(&runtime, priority),
                async move {
                    for lap in 0..LAPS {
                        gates[index].pass().await;
                        assert_eq!(Word(ring).get(), lap * 5 + index as u64);
                        Word(ring).bump();
                        if lap % 8 == index as u64 {
                            sleep(MS / 10).await;
                        }
                        gates[(index + 1) % 5].open();
                    }
                },
            )
        })
    };
    join_all((0..6).flat_map(ring));
}

/// Tasks of every kind that are pinned to CPU 1: spinning, ready, asleep and waiting.
struct Residents {
    tasks: Vec<JoinHandle<()>>,
    gates: [&'static Gate; 3],
}

impl Residents {
    fn start(runtime: &Runtime) -> Self {
        let gates = [(); 3].map(|()| Gate::leak());
        let mut tasks = Vec::new();
        for (index, kind) in KINDS.into_iter().enumerate() {
            let pinned = |priority| on(runtime, priority).cpu(1);
            tasks.push(start(kind, pinned(HIGH), gates[index].pass()));
            tasks.push(start(kind, pinned(HIGH + 1), async move {
                while !Word(10).is_set() {
                    sleep(5 * MS).await;
                    Word(index).bump();
                }
            }));
            tasks.push(Spinner(index).start(kind, pinned(MIDDLE + index as u16)));
        }
        Spinner(0).await_lap();
        Self { tasks, gates }
    }

    /// Each must still run, and end.
    fn finish(self) {
        for (index, gate) in self.gates.into_iter().enumerate() {
            let ticks = Word(index).get();
            until(|| Word(index).get() > ticks + 2);
            gate.open();
            Spinner(index).await_lap();
            assert_ne!(Spinner(index).cpu(), 1);
            Spinner(index).stop();
        }
        Word(10).bump();
        join_all(self.tasks);
    }
}

fn assert_nothing_is_stranded<T>(runtime: Runtime, take_cpu_1: impl FnOnce() -> T) {
    let residents = Residents::start(&runtime);
    let _taken = take_cpu_1();
    residents.finish();
    assert_eq!(runtime.handle().stats().displaced_tasks, 9);
    assert!(!runtime.handle().cpus().contains(&1));
}

fn hotplug_strands_nothing() {
    assert_nothing_is_stranded(two_cpus(), || Offline::new(1));
}

fn cpuset_strands_nothing() {
    let group = Cgroup::new();
    group.write("cgroup.procs", process::id());
    assert_nothing_is_stranded(two_cpus(), || group.write("cpuset.cpus", 0));
}

fn only_cpu_goes_offline() {
    assert_nothing_is_stranded(strict().cpus([1]).build().unwrap(), || Offline::new(1));
}

/// No carrier runs there, so none is moved until work comes.
fn idle_cpu_goes_offline() {
    let runtime = two_cpus();
    let sleeper = start(Kind::Coroutine, on(&runtime, HIGH).cpu(1), async {
        Word(0).bump();
        while !Word(1).is_set() {
            sleep(300 * MS).await;
        }
    });
    until(|| Word(0).is_set());
    let _offline = Offline::new(1);
    Word(1).bump();
    join_all([sleeper]);
    join_all(KINDS.map(|kind| start(kind, on(&runtime, LOW), roam(vec![0]))));
    join_all(KINDS.map(|kind| start(kind, on(&runtime, LOW).cpu(1), roam(vec![0]))));
}

fn blocked_task_returns_to_a_lost_cpu() {
    let runtime = two_cpus();
    let tasks = [0, 1, 2].map(|index| {
        start(KINDS[index], on(&runtime, HIGH).cpu(1), async {
            Word(0).bump();
            until(|| Word(1).is_set());
            sleep(MS).await;
            roam(vec![0]).await;
        })
    });
    until(|| Word(0).get() == 3);
    let _offline = Offline::new(1);
    Word(1).bump();
    join_all(tasks);
}

fn returned_cpu_is_used_again() {
    let runtime = two_cpus();
    let place = |kind| {
        start(kind, on(&runtime, LOW).cpu(1), async { cpu() })
            .join()
            .unwrap()
    };
    for kind in KINDS {
        let offline = Offline::new(1);
        assert_ne!(place(kind), 1);
        drop(offline);
        assert_eq!(place(kind), 1);
    }
    assert_eq!(runtime.handle().cpus(), [0, 1]);
}

/// A library that a task calls may pin the thread that it finds itself on.
fn carrier_returns_to_its_cpu() {
    let runtime = two_cpus();
    for kind in KINDS {
        join_all([start(kind, on(&runtime, LOW).cpu(0), async {
            let mut other = CpuSet::new();
            other.set(1);
            sched_setaffinity(None, &other).unwrap();
            yield_now().await;
            roam(vec![0]).await;
        })]);
    }
}

/// Keeps the thread called `name` in a signal handler, and so out of its hand-off, during `work`.
fn while_interrupted(name: &str, work: impl FnOnce()) {
    static MEETING: Barrier = Barrier::new(2);
    extern "C" fn wait(_: i32) {
        MEETING.wait();
        MEETING.wait();
    }
    let mut threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    let thread =
        threads.find(|it| fs::read_to_string(it.path().join("comm")).unwrap().trim() == name);
    let thread: i32 = thread
        .unwrap()
        .file_name()
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    // SAFETY: The thread holds no lock, since it waits in a hand-off.
    unsafe {
        libc::signal(libc::SIGUSR1, wait as extern "C" fn(i32) as usize);
        libc::syscall(libc::SYS_tgkill, process::id(), thread, libc::SIGUSR1);
    }
    MEETING.wait();
    work();
    MEETING.wait();
}

fn new_thread_is_moved_in_a_signal_handler() {
    let runtime = two_cpus();
    let hogs = [0, 1].map(|cpu| Spinner(cpu).start(Kind::Coroutine, on(&runtime, HIGH).cpu(cpu)));
    [0, 1].into_iter().for_each(|cpu| Spinner(cpu).await_lap());
    let late = on(&runtime, LOW)
        .cpu(0)
        .name("late")
        .spawn_thread(cpu)
        .unwrap();
    late.task().set_affinity([1]).unwrap();
    while_interrupted("late", || late.task().set_affinity([0]).unwrap());
    [0, 1].into_iter().for_each(|cpu| Spinner(cpu).stop());
    join_all(hogs);
    assert_eq!(late.join().unwrap(), 0);
}

/// The lost CPU's run queue still has the sleeper's deadline, and no carrier to take that event.
fn new_thread_loses_its_cpu_in_a_signal_handler() {
    let runtime = two_cpus();
    let sleeper = start(Kind::Coroutine, on(&runtime, HIGH).cpu(1), sleep(1500 * MS));
    let hog = Spinner(0).start(Kind::Coroutine, on(&runtime, MIDDLE).cpu(1));
    Spinner(0).await_lap();
    let late = on(&runtime, LOW)
        .cpu(1)
        .name("late")
        .spawn_thread(cpu)
        .unwrap();
    let mut offline = None;
    while_interrupted("late", || {
        offline = Some(Offline::new(1));
        Spinner(0).stop();
        join_all([hog, sleeper]);
    });
    assert_eq!(late.join().unwrap(), 0);
}
