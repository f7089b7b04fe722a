// SPDX-License-Identifier: MIT OR Apache-2.0

//! The system calls that a switch makes, as the kernel's own tracing counts them.

use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use vsched::Builder;
use vsched::task::Kind;
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, shared};
use vsched_tests::kinds::{in_order, join, start, yield_now};

const WARM_UP: u64 = 100;

fn main() {
    harness::main(cases![
        none_to_yield_among_coroutines_and_green_threads,
        none_to_spawn_wake_and_join,
        one_to_switch_to_a_thread,
        one_to_switch_to_another_member;
        peers: partner
    ]);
}

/// Begins or ends the stretch that is counted, with a call that nothing else makes.
fn mark() {
    let _ = rustix::process::getppid();
}

/// The numbers of the system calls between two marks, by any thread or child but the calling one.
fn calls_during(work: impl FnOnce()) -> Vec<i64> {
    let instance = format!("/sys/kernel/tracing/instances/{}", std::process::id());
    let set = |file: &str, value: &str| fs::write(format!("{instance}/{file}"), value).unwrap();
    let me = std::process::id().to_string();
    fs::create_dir(&instance).unwrap();
    set("options/event-fork", "1");
    set("set_event_pid", &me);
    set(
        "events/raw_syscalls/sys_enter/filter",
        &format!("common_pid != {me}"),
    );
    set("events/raw_syscalls/sys_enter/enable", "1");
    work();
    set("events/raw_syscalls/sys_enter/enable", "0");
    let trace = fs::read_to_string(format!("{instance}/trace")).unwrap();
    fs::remove_dir(&instance).unwrap();

    let number = |line: &str| {
        line.split_once("sys_enter: NR ")?
            .1
            .split(' ')
            .next()?
            .parse()
            .ok()
    };
    let calls: Vec<i64> = trace.lines().filter_map(number).collect();
    let parts: Vec<_> = calls.split(|&call| call == libc::SYS_getppid).collect();
    assert_eq!(parts.len(), 3, "the trace has lost a mark");
    parts[1].to_vec()
}

/// Yields `turns` times between marks, and then ends the others' [`follow`].
async fn lead(turns: u64) {
    for turn in 0..WARM_UP + turns {
        if turn == WARM_UP {
            mark();
        }
        yield_now().await;
    }
    mark();
    shared().words[0].store(1, SeqCst);
}

/// Yields until the leader is done, and returns how often.
async fn follow() -> u64 {
    let mut turns = 0;
    while shared().words[0].load(SeqCst) == 0 {
        yield_now().await;
        turns += 1;
    }
    turns
}

fn calls_of_turns(turns: u64, followers: &[Kind]) -> Vec<i64> {
    calls_during(|| {
        in_order(async {
            let followers = Vec::from_iter(
                followers
                    .iter()
                    .map(|&kind| start(kind, Builder::new(), follow())),
            );
            lead(turns).await;
            for follower in followers {
                assert_eq!(follower.await.unwrap(), WARM_UP + turns);
            }
        });
    })
}

fn none_to_yield_among_coroutines_and_green_threads() {
    assert_eq!(
        calls_of_turns(25_000, &[Kind::Green, Kind::Coroutine, Kind::Green]),
        []
    );
}

fn none_to_spawn_wake_and_join() {
    async fn family(kind: Kind) {
        let child = |kind| start(kind, Builder::new(), async move { kind });
        let parent = start(kind, Builder::new(), async move {
            for child in [child(Kind::Green), child(Kind::Coroutine)] {
                let kind = child.task().kind();
                assert_eq!(join(child).await.unwrap(), kind);
            }
        });
        parent.await.unwrap();
    }
    let calls = calls_during(|| {
        in_order(async {
            for round in 0..WARM_UP + 5000 {
                if round == WARM_UP {
                    mark();
                }
                family(Kind::Green).await;
                family(Kind::Coroutine).await;
            }
            mark();
        });
    });
    assert_eq!(calls, []);
}

fn one_to_switch_to_a_thread() {
    assert_eq!(
        calls_of_turns(1000, &[Kind::Thread]),
        [libc::SYS_ioctl; 2000]
    );
}

fn one_to_switch_to_another_member() {
    let calls = calls_during(|| {
        let peer = Peer::start("partner", [""; 0]);
        in_order(async {
            while shared().words[1].load(SeqCst) == 0 {
                vsched::time::sleep(vsched::time::Duration::from_millis(1)).await;
            }
            lead(1000).await;
        });
        peer.join();
    });
    assert_eq!(calls, [libc::SYS_ioctl; 2000]);
}

fn partner(_: &[String]) {
    let main = rustix::thread::gettid().as_raw_nonzero();
    let turns = in_order(async {
        // The thread that waits for this task makes its last call once it gets the CPU.
        let is_asleep = || {
            fs::read_to_string(format!("/proc/self/task/{main}/wchan"))
                .unwrap()
                .contains("futex")
        };
        while !is_asleep() {
            std::thread::yield_now();
        }
        shared().words[1].store(1, SeqCst);
        follow().await
    });
    assert!(turns >= WARM_UP + 1000);
}
