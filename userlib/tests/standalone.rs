// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime without the module. A broken promise mostly shows as a wait that never ends.

mod common;

use common::{Flag, Log, at, builder, first_cpu, run};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use vsched::io::{Async, Interest};
use vsched::time::sleep;
use vsched::{ErrorKind, Policy, Runtime};

const MS: Duration = Duration::from_millis(1);

#[test]
fn every_kind_runs_in_priority_order() {
    let log = run(builder(), async {
        let log = Log::default();
        let mut tasks = Vec::new();
        for priority in [3007, 3002, 3005, 3000, 3003, 3008, 3001, 3006, 3004] {
            let log = log.clone();
            let work = move || log.push(priority);
            let task = match priority % 3 {
                0 => at(priority).spawn(async move { work() }),
                1 => at(priority).spawn_thread(work),
                // SAFETY: It never switches.
                _ => unsafe { at(priority).spawn_green(work) },
            };
            tasks.push(task.unwrap());
        }
        for task in tasks {
            task.await.unwrap();
        }
        log.take()
    });
    assert_eq!(log, Vec::from_iter(3000..3009));
}

#[test]
fn coroutines_switch_without_a_hand_off() {
    let hand_offs = run(builder(), async {
        let yielder = || async {
            for _ in 0..50_000 {
                vsched::yield_now().await;
            }
        };
        let before = vsched::Handle::current().stats().hand_offs;
        let other = vsched::spawn(yielder());
        yielder().await;
        other.await.unwrap();
        vsched::Handle::current().stats().hand_offs - before
    });
    assert!(hand_offs < 100, "{hand_offs} hand-offs");
}

#[test]
fn a_timer_preempts_a_spinner_and_parks_it() {
    let (stats, quiet_rounds) = run(builder(), async {
        let (stop, turns) = (Flag::default(), Arc::new(AtomicUsize::new(0)));
        let (stopped, counter) = (stop.clone(), turns.clone());
        let spinner = at(3000).spawn(async move {
            while !stopped.is_set() {
                counter.fetch_add(1, Relaxed);
            }
        });
        let mut quiet_rounds = 0;
        for _ in 0..10 {
            let seen = turns.load(Relaxed);
            while turns.load(Relaxed) == seen {
                let start = Instant::now();
                sleep(MS).await;
                assert!(start.elapsed() >= MS);
            }
            // Linux would run the spinner here, were it not parked.
            let (seen, start) = (turns.load(Relaxed), Instant::now());
            while start.elapsed() < 10 * MS {
                std::thread::yield_now();
            }
            quiet_rounds += u32::from(turns.load(Relaxed) == seen);
        }
        stop.set();
        spinner.unwrap().await.unwrap();
        (vsched::Handle::current().stats(), quiet_rounds)
    });
    assert!(stats.preemptions >= 5, "{stats:?}");
    assert!(quiet_rounds >= 8, "parked in {quiet_rounds} rounds of 10");
}

#[test]
fn a_nested_task_preempts_on_the_same_thread() {
    let (low, high) = run(builder(), async {
        let (started, stop) = (Flag::default(), Flag::default());
        let (has_started, stopped) = (started.clone(), stop.clone());
        let low = async move {
            started.set();
            stopped.spin();
            rustix::thread::gettid()
        };
        let high = async move {
            while !has_started.is_set() {
                sleep(MS).await;
            }
            stop.set();
            rustix::thread::gettid()
        };
        // SAFETY: They use only atomics, timers and a system call.
        let (low, high) = unsafe { (at(3001).spawn_nested(low), at(3000).spawn_nested(high)) };
        (low.unwrap().await.unwrap(), high.unwrap().await.unwrap())
    });
    assert_eq!(low, high);
}

#[test]
fn a_blocked_task_gives_up_the_cpu_and_takes_it_back() {
    run(builder(), async {
        let (mut reader, mut writer) = UnixStream::pair().unwrap();
        let (done, back) = (Flag::default(), Flag::default());
        let (is_done, is_back) = (done.clone(), back.clone());
        let turns = Arc::new(AtomicUsize::new(0));
        let counter = turns.clone();
        let low = at(3000).spawn(async move {
            writer.write_all(b"x").unwrap();
            is_back.spin();
            while !is_done.is_set() {
                counter.fetch_add(1, Relaxed);
            }
        });
        reader.read_exact(&mut [0]).unwrap();
        back.set();
        // It makes no call into the runtime, so only the tick can find that it is back.
        let (mut seen, mut since) = (0, Instant::now());
        while since.elapsed() < 100 * MS {
            std::thread::yield_now();
            if std::mem::replace(&mut seen, turns.load(Relaxed)) != seen {
                since = Instant::now();
            }
        }
        done.set();
        low.unwrap().await.unwrap();
    });
}

#[test]
fn spinning_equals_take_turns() {
    for policy in [Policy::RoundRobin, Policy::Fair] {
        run(builder().policy(policy), async {
            let turn = Arc::new(AtomicUsize::new(0));
            let spinners = [0, 1, 2].map(|me| {
                let turn = turn.clone();
                vsched::spawn(async move {
                    for mine in (me..12).step_by(3) {
                        while turn
                            .compare_exchange(mine, mine + 1, Relaxed, Relaxed)
                            .is_err()
                        {}
                    }
                })
            });
            for spinner in spinners {
                spinner.await.unwrap();
            }
            assert_eq!(turn.load(Relaxed), 12);
        });
    }
}

#[test]
fn starved_work_gets_its_share() {
    let stats = run(builder().starved_share(10), async {
        let flag = Flag::default();
        let setter = flag.clone();
        at(3000).spawn(async move { setter.set() }).unwrap();
        flag.spin();
        vsched::Handle::current().stats()
    });
    assert!(stats.shares > 0, "{stats:?}");
}

#[test]
fn preempted_tasks_share_malloc_and_a_mutex() {
    let total = run(Runtime::builder().standalone(), async {
        let (list, stop) = (Arc::new(Mutex::new(Vec::new())), Flag::default());
        let churners = [3000, 3000, 3001, 3002].map(|priority| {
            let (list, stop) = (list.clone(), stop.clone());
            let churn = move || {
                while !stop.is_set() {
                    let mut list = list.lock().unwrap();
                    list.push(vec![0u8; 100]);
                    list.pop();
                }
            };
            at(priority).spawn_thread(churn).unwrap()
        });
        for _ in 0..50 {
            sleep(MS / 4).await;
            list.lock().unwrap().push(vec![1]);
        }
        stop.set();
        for churner in churners {
            churner.await.unwrap();
        }
        list.lock().unwrap().concat()
    });
    assert_eq!(total, [1; 50]);
}

#[test]
fn tasks_wake_each_other_and_move_across_cpus() {
    run(Runtime::builder().standalone(), async {
        let cpus = vsched::Handle::current().cpus();
        for &cpu in cpus.iter().cycle().take(2000) {
            let task = vsched::Builder::new().cpu(cpu);
            let found = task.spawn(async { rustix::thread::sched_getcpu() });
            assert_eq!(found.unwrap().await.unwrap(), cpu);
        }
        let wanderer = vsched::thread::spawn(move || {
            for &cpu in cpus.iter().cycle().take(200) {
                vsched::task::current().set_affinity([cpu]).unwrap();
                vsched::thread::yield_now();
                assert_eq!(rustix::thread::sched_getcpu(), cpu);
            }
        });
        wanderer.await.unwrap();
    });
}

#[test]
fn an_idle_runtime_takes_no_ticks() {
    let runtime = builder().build().unwrap();
    runtime.run(async { sleep(2 * MS).await });
    let is_quiet = || {
        let before = runtime.handle().stats().alarms;
        std::thread::sleep(50 * MS);
        before > 0 && runtime.handle().stats().alarms == before
    };
    assert!((0..100).any(|_| is_quiet()));
}

#[test]
fn surplus_carriers_retire_and_their_seats_are_used_again() {
    let runtime = builder().thread_keep_alive(MS).build().unwrap();
    runtime.run(async {
        let sleepers = [(); 8].map(|()| vsched::spawn(async { std::thread::sleep(30 * MS) }));
        for sleeper in sleepers {
            sleeper.await.unwrap();
        }
        while vsched::Handle::current().stats().carriers > 3 {
            sleep(5 * MS).await;
        }
        // More than there are seats.
        for round in 0..4200 {
            assert_eq!(vsched::thread::spawn(move || round).await.unwrap(), round);
        }
    });
}

#[test]
fn a_timed_shutdown_names_the_task_that_blocks() {
    let runtime = builder().build().unwrap();
    let ((started, has_started), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let task = vsched::Builder::new()
        .runtime(runtime.handle())
        .name("stuck");
    let stuck = async move { (started.send(()), released.recv()) };
    task.spawn(stuck).unwrap();
    has_started.recv().unwrap();
    let error = runtime.shutdown_timeout(20 * MS).unwrap_err();
    assert_eq!(error.tasks()[0].name(), Some("stuck"));
    drop(release);
}

#[test]
fn other_users_need_the_module() {
    let standalone = || Runtime::builder().standalone().cpus([first_cpu()]);
    for builder in [standalone().owner(1), standalone().group(1)] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NoModule);
        assert!(error.to_string().contains("is standalone"), "{error}");
    }
}

#[test]
fn a_file_preempts_a_spinner() {
    run(builder(), async {
        let (reader, mut writer) = UnixStream::pair().unwrap();
        let reader = Async::new(reader).unwrap();
        let stop = Flag::default();
        let stopped = stop.clone();
        let spinner = at(3000).spawn(async move {
            writer.write_all(b"x").unwrap();
            stopped.spin();
        });
        let mut byte = [0];
        let read = reader.async_io(Interest::READABLE, |mut it| it.read(&mut byte));
        assert_eq!((read.await.unwrap(), byte), (1, *b"x"));
        stop.set();
        spinner.unwrap().await.unwrap();
        let end = reader.async_io(Interest::READABLE, |mut it| it.read(&mut byte));
        assert_eq!(end.await.unwrap(), 0);
    });
}

#[test]
fn one_file_can_be_watched_twice_and_a_regular_one_not_at_all() {
    run(builder(), async {
        let (reader, mut writer) = UnixStream::pair().unwrap();
        let [first, second] = [(); 2].map(|()| Async::new(&reader).unwrap());
        drop(first);
        at(3000)
            .spawn(async move { writer.write_all(b"x") })
            .unwrap();
        let read = second.async_io(Interest::READABLE, |&(mut it)| it.read(&mut [0]));
        assert_eq!(read.await.unwrap(), 1);

        let regular = std::fs::File::open(std::env::current_exe().unwrap()).unwrap();
        let error = Async::new(regular).unwrap_err();
        assert!(error.to_string().contains("cannot be polled"), "{error}");
    });
}

#[test]
fn other_processes_and_probes_need_the_module() {
    let errors = run(builder(), async {
        let probe = vsched::probe::Probe::start(first_cpu(), vsched::Priority::DEFAULT, MS);
        [
            vsched::ipc::Event::bind("event").err(),
            vsched::ipc::Notifier::connect("event").await.err(),
            probe.err(),
        ]
    });
    for error in errors.map(Option::unwrap) {
        assert_eq!(error.kind(), ErrorKind::NoModule);
        assert!(error.to_string().contains("is standalone"), "{error}");
    }
}
