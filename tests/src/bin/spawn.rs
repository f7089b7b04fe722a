// SPDX-License-Identifier: MIT OR Apache-2.0

//! Spawning, joining and ending tasks, for every pairing of their kinds.

use std::future::pending;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;
use vsched::task::{self, Kind};
use vsched::{Builder, Priority};
use vsched_tests::cases;
use vsched_tests::harness::{self, shared};
use vsched_tests::kinds::{KINDS, at, in_order, in_strict_order, join, pairings, start, yield_now};

fn main() {
    harness::main(cases![
        any_kind_joins_any,
        a_coroutine_joins_mid_call,
        a_task_knows_itself,
        a_panic_ends_only_its_task,
        exits_early_with_a_value,
        abort_drops_what_a_task_holds,
        a_detached_task_runs_and_is_freed,
        an_unwanted_result_may_wait_as_it_drops,
        an_unwinding_task_may_abort_and_join,
        an_urgent_child_runs_first,
        a_change_of_priority_applies_at_once,
        large_and_aligned_futures,
        stacks_have_their_size_and_are_reused,
        refuses_bad_settings,
    ]);
}

/// Runs `parent` as each kind of task, with each kind for its child.
fn each_pairing<F: Future<Output = ()> + Send + 'static>(parent: fn(Kind) -> F) {
    let runtime = vsched::Runtime::new().unwrap();
    for (outer, inner) in pairings() {
        runtime.run(async { start(outer, Builder::new(), parent(inner)).await.unwrap() });
    }
}

fn any_kind_joins_any() {
    each_pairing(|kind| async move {
        let child = |number| {
            start(kind, Builder::new(), async move {
                for _ in 0..number {
                    yield_now().await;
                }
                format!("child {number}")
            })
        };
        for (number, child) in Vec::from_iter((0..5).map(child)).into_iter().enumerate() {
            let text = if number % 2 == 0 {
                join(child).await
            } else {
                child.await
            };
            assert_eq!(text.unwrap(), format!("child {number}"));
        }
    });
}

fn a_coroutine_joins_mid_call() {
    fn chain(depth: u32, kind: Kind) -> u32 {
        let thread = std::thread::current().id();
        let below = match depth {
            0 => start(kind, Builder::new(), async { 0 }),
            _ => vsched::spawn(async move { chain(depth - 1, kind) }),
        };
        let below = below.join().unwrap();
        assert_eq!(std::thread::current().id(), thread);
        below + 1
    }
    // More are blocked at once than there may be preempted.
    let runtime = vsched::Runtime::builder().max_carriers(6).build().unwrap();
    for kind in KINDS {
        assert_eq!(runtime.run(async { chain(20, kind) }), 21);
    }
}

fn a_task_knows_itself() {
    each_pairing(|kind| async move {
        let child = start(kind, at(77).name("a\0b\n").nice(-3), async move {
            let me = task::current();
            assert_eq!(
                (me.name(), me.kind(), me.nice()),
                (Some("a\0b\n"), kind, -3)
            );
            let heir = vsched::spawn(async { task::current().priority() });
            (me.id(), heir.await.unwrap())
        });
        let id = child.task().id();
        assert_ne!(id, task::current().id());
        assert_eq!(join(child).await.unwrap(), (id, Priority::new(77)));
    });
}

fn a_panic_ends_only_its_task() {
    each_pairing(|kind| async move {
        let error = join(start(kind, Builder::new(), async {
            yield_now().await;
            panic!("on purpose {}", black_box(1))
        }));
        let error = error.await.unwrap_err();
        assert_eq!(error.to_string(), "the task panicked: on purpose 1");
        assert!(error.into_panic().is::<String>());
        assert!(
            !join(start(kind, Builder::new(), async {
                std::thread::panicking()
            }))
            .await
            .unwrap()
        );
    });
}

fn exits_early_with_a_value() {
    each_pairing(|kind| async move {
        let held = Arc::new(());
        let exiting = |held: Arc<()>| async move {
            let _held = held;
            if black_box(true) {
                task::exit(7_u32)
            } else {
                Default::default()
            }
        };
        let seven: u32 = join(start(kind, Builder::new(), exiting(held.clone())))
            .await
            .unwrap();
        assert_eq!((seven, Arc::strong_count(&held)), (7, 1));
        let wrong = start::<u8>(kind, Builder::new(), async { task::exit("text") });
        assert!(join(wrong).await.unwrap_err().to_string().contains("u8"));
    });
}

fn abort_drops_what_a_task_holds() {
    let runtime = in_strict_order().build().unwrap();
    for (outer, inner) in pairings() {
        let parent = async move {
            for state in ["new", "waiting", "yielding", "blocked"] {
                let held = Arc::new(());
                let copy = held.clone();
                let child = start(inner, Builder::new(), async move {
                    let _held = copy;
                    match state {
                        "waiting" => pending().await,
                        "blocked" => vsched::block_on(pending()),
                        "yielding" => loop {
                            yield_now().await;
                        },
                        _ => panic!("it has run"),
                    }
                });
                if state != "new" {
                    yield_now().await;
                }
                assert!(!child.is_finished());
                child.abort();
                let result: Result<(), _> = join(child).await;
                assert!(result.unwrap_err().is_cancelled(), "{inner} {state}");
                assert_eq!(Arc::strong_count(&held), 1);
            }
        };
        runtime.run(async { start(outer, Builder::new(), parent).await.unwrap() });
    }
}

fn a_detached_task_runs_and_is_freed() {
    in_order(async {
        for kind in KINDS {
            let result = Arc::new(());
            let copy = result.clone();
            drop(start(kind, Builder::new(), async move { copy }));
            assert_eq!(Arc::strong_count(&result), 2);
            vsched::yield_now().await;
            assert_eq!(Arc::strong_count(&result), 1);
        }
    });
}

fn an_unwanted_result_may_wait_as_it_drops() {
    struct Slow;
    impl Drop for Slow {
        fn drop(&mut self) {
            vsched::thread::sleep(Duration::from_millis(5));
            shared().log.push(1);
        }
    }
    in_order(async {
        for kind in KINDS.repeat(3) {
            drop(start(kind, Builder::new(), async { Slow }));
        }
        while shared().log.entries().len() < 9 {
            vsched::time::sleep(Duration::from_millis(1)).await;
        }
    });
}

fn an_unwinding_task_may_abort_and_join() {
    struct Reaper(Option<vsched::JoinHandle<()>>);
    impl Drop for Reaper {
        fn drop(&mut self) {
            let child = self.0.take().unwrap();
            child.abort();
            shared()
                .log
                .push(child.join().unwrap_err().is_cancelled().into());
        }
    }
    in_order(async {
        for (outer, inner) in pairings() {
            let parent = start(outer, Builder::new(), async move {
                let _reaper = Reaper(Some(start(inner, Builder::new(), pending())));
                yield_now().await;
                panic!("on purpose");
            });
            assert!(parent.await.unwrap_err().is_panic());
        }
    });
    assert_eq!(shared().log.entries(), [1; 9]);
}

fn an_urgent_child_runs_first() {
    let (runtime, log) = (in_strict_order().build().unwrap(), &shared().log);
    for (outer, inner) in pairings() {
        let parent = async move {
            let child = |priority: u16| {
                start(
                    inner,
                    at(priority),
                    async move { log.push(priority.into()) },
                )
            };
            let children = [child(4095), child(100), child(0)];
            log.push(1);
            for child in children {
                join(child).await.unwrap();
            }
        };
        runtime.run(async { start(outer, at(100), parent).await.unwrap() });
    }
    assert_eq!(log.entries(), [0, 1, 100, 4095].repeat(9));
}

fn a_change_of_priority_applies_at_once() {
    let (runtime, log) = (in_strict_order().build().unwrap(), &shared().log);
    for (outer, inner) in pairings() {
        let parent = async move {
            let child =
                |priority: u16, mark| start(inner, at(priority), async move { log.push(mark) });
            let children = [child(300, 1), child(200, 3), child(150, 5)];
            children[0].task().set_priority(Priority::new(50));
            log.push(2);
            children[2].task().set_priority(Priority::new(400));
            task::current().set_priority(Priority::new(250));
            log.push(4);
            for child in children {
                join(child).await.unwrap();
            }
        };
        runtime.run(async { start(outer, at(100), parent).await.unwrap() });
    }
    assert_eq!(log.entries(), [1, 2, 3, 4, 5].repeat(9));
}

fn large_and_aligned_futures() {
    #[repr(align(256))]
    struct Aligned(u8);
    each_pairing(|kind| async move {
        let (large, aligned) = ([3_u8; 5000], Aligned(4));
        let child = start(kind, Builder::new(), async move {
            yield_now().await;
            assert_eq!(black_box(&raw const aligned).addr() % 256, 0);
            (large, aligned)
        });
        let (large, aligned) = join(child).await.unwrap();
        assert_eq!((large, aligned.0), ([3; 5000], 4));
    });
}

fn stacks_have_their_size_and_are_reused() {
    #[inline(never)]
    fn descend(kilobytes: usize) -> usize {
        let frame = black_box([0_u8; 1024]);
        if kilobytes == 0 {
            frame.as_ptr().addr()
        } else {
            descend(kilobytes - 1) + black_box(&frame)[0] as usize
        }
    }
    vsched::run(async {
        let deep = |kind| {
            start(kind, Builder::new().stack_size(12 << 20), async {
                descend(4096)
            })
        };
        deep(Kind::Thread).await.unwrap();
        assert_eq!(
            deep(Kind::Green).await.unwrap(),
            deep(Kind::Green).await.unwrap()
        );
    })
    .unwrap();
}

fn refuses_bad_settings() {
    vsched::run(async {
        for (builder, text) in [
            (Builder::new().cpu(999), "does not have CPU 999"),
            (Builder::new().nice(20), "-20 to 19"),
            (Builder::new().stack_size(usize::MAX), "16 KB to 1 GB"),
        ] {
            let error = builder.spawn_thread(|| {}).unwrap_err().to_string();
            assert!(error.contains(text), "{error}");
        }
    })
    .unwrap();
}
