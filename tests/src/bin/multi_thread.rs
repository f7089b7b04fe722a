// SPDX-License-Identifier: MIT OR Apache-2.0

//! Spawning and waking across CPUs, and from threads outside the runtime.

use rustix::thread::sched_getcpu;
use std::sync::atomic::Ordering::SeqCst;
use vsched::{Builder, Runtime};
use vsched_tests::cases;
use vsched_tests::harness::{self, cpus, shared};
use vsched_tests::kinds::{KINDS, join, pairings, start, yield_now};

fn main() {
    harness::main(cases![
        tasks_run_where_they_are_pinned,
        every_cpu_runs_at_once,
        any_kind_joins_any_across_cpus,
        plain_threads_spawn_at_once,
    ]);
}

fn tasks_run_where_they_are_pinned() {
    vsched::run(async {
        let pinned = |(kind, cpu)| {
            start(kind, Builder::new().cpu(cpu), async move {
                for _ in 0..50 {
                    assert_eq!((sched_getcpu(), vsched::task::current().cpu()), (cpu, cpu));
                    yield_now().await;
                }
            })
        };
        let all = KINDS
            .into_iter()
            .flat_map(|kind| (0..cpus()).map(move |cpu| (kind, cpu)));
        for task in Vec::from_iter(all.map(pinned)) {
            task.await.unwrap();
        }
    })
    .unwrap();
}

fn every_cpu_runs_at_once() {
    // Under this policy a spinner never gives way to an equal, so each needs a CPU of its own.
    let runtime = Runtime::builder()
        .policy(vsched::Policy::Fifo)
        .starved_share(0)
        .build()
        .unwrap();
    let count = cpus();
    for (kind, arrived) in KINDS.into_iter().zip(&shared().words) {
        let mut seen = runtime.run(async {
            let meet = |_| {
                start(kind, Builder::new(), async move {
                    arrived.fetch_add(1, SeqCst);
                    while arrived.load(SeqCst) < count as u64 {}
                    sched_getcpu()
                })
            };
            let mut seen = Vec::new();
            for task in Vec::from_iter((0..count).map(meet)) {
                seen.push(task.await.unwrap());
            }
            seen
        });
        seen.sort();
        assert_eq!(seen, Vec::from_iter(0..count), "{kind}");
    }
}

fn any_kind_joins_any_across_cpus() {
    let (runtime, last) = (Runtime::new().unwrap(), cpus() - 1);
    for (outer, inner) in pairings() {
        let parent = async move {
            for round in 0..20 {
                let child = start(inner, Builder::new().cpu(last), async move {
                    (round, sched_getcpu())
                });
                assert_eq!(join(child).await.unwrap(), (round, last));
                assert_eq!(sched_getcpu(), 0);
            }
        };
        runtime.run(async { start(outer, Builder::new().cpu(0), parent).await.unwrap() });
    }
}

fn plain_threads_spawn_at_once() {
    let (runtime, runs) = (Runtime::new().unwrap(), &shared().words[0]);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let task = |number| {
                    runtime.spawn(async move {
                        vsched::yield_now().await;
                        runs.fetch_add(1, SeqCst);
                        number
                    })
                };
                let tasks = Vec::from_iter((0..2000).map(task));
                assert!(
                    tasks
                        .into_iter()
                        .map(|task| task.join().unwrap())
                        .eq(0..2000)
                );
            });
        }
    });
    assert_eq!(runs.load(SeqCst), 8000);
}
