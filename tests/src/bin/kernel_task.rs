// SPDX-License-Identifier: MIT OR Apache-2.0

//! The latency probe, which is a coroutine in the kernel, among the tasks of processes.

use std::sync::Arc;
use std::time::Duration;

use vsched::ipc::{Client, Event, Notifier, Server};
use vsched::probe::Probe;
use vsched::{ErrorKind, Priority, task, time};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, shared};
use vsched_tests::kinds::{at, in_order_at};
use vsched_tests::scene::burn;

const PERIOD: Duration = Duration::from_millis(2);

fn main() {
    harness::main(cases![
        three_kinds_run_in_key_order,
        it_preempts_a_less_urgent_spinner,
        it_measures_how_long_it_is_kept_waiting,
        bad_requests_are_refused;
        peers: thread
    ]);
}

fn start(priority: u16) -> Probe {
    Probe::start(0, Priority::new(priority), PERIOD).unwrap()
}

const COROUTINE: u64 = 1 << 32;
const THREAD: u64 = 2 << 32;

/// When notified, logs how often the kernel's coroutine has run. It asks the probe's owner.
fn thread(args: &[String]) {
    let builder = at(args[0].parse().unwrap());
    in_order_at(0, async {
        let thread = builder.spawn_thread(|| {
            let mut go = Event::bind("go").unwrap();
            let mut samples = Client::<(), u64>::blocking_connect("samples").unwrap();
            while go.blocking_wait().is_ok() {
                shared()
                    .log
                    .push(THREAD | samples.blocking_call(&()).unwrap());
            }
        });
        thread.unwrap().await.unwrap();
    });
}

/// Makes all three ready while the most urgent task runs, and returns the order that they run in.
async fn order_of([kernel, coroutine, thread]: [u16; 3]) -> Vec<&'static str> {
    let probe = Arc::new(start(kernel));
    let samples = move || probe.figures().unwrap().samples;
    let (mut server, count) = (Server::<(), u64>::bind("samples").unwrap(), samples.clone());
    let server = vsched::spawn(async move { server.serve(|()| count()).await });
    let peer = Peer::start("thread", [thread]);
    let mut go = Notifier::connect("go").await.unwrap();
    let wait_for_entries = async |count| {
        while shared().log.entries().len() < count {
            time::sleep(10 * PERIOD).await;
        }
    };
    // A first round sets up the links.
    let first = shared().log.entries().len() + 1;
    go.notify().unwrap();
    wait_for_entries(first).await;

    burn(5 * PERIOD);
    let before = samples();
    go.notify().unwrap();
    let logger = at(coroutine).spawn(async move { shared().log.push(COROUTINE | samples()) });
    burn(5 * PERIOD);
    logger.unwrap().await.unwrap();
    wait_for_entries(first + 2).await;

    drop(go);
    peer.join();
    server.abort();
    server.await.unwrap_err();
    let entries = &shared().log.entries()[first..];
    let name = |entry: &u64| {
        if entry & THREAD == 0 {
            "coroutine"
        } else {
            "thread"
        }
    };
    let mut order: Vec<_> = entries.iter().map(name).collect();
    order.insert(
        entries.partition_point(|entry| entry % COROUTINE == before),
        "kernel",
    );
    order
}

fn three_kinds_run_in_key_order() {
    in_order_at(0, async {
        for ranks in [
            [0, 1, 2],
            [0, 2, 1],
            [1, 0, 2],
            [1, 2, 0],
            [2, 0, 1],
            [2, 1, 0],
        ] {
            let order = order_of(ranks.map(|rank| 10 + rank)).await;
            let placed = ranks.map(|rank| order[usize::from(rank)]);
            assert_eq!(
                placed,
                ["kernel", "coroutine", "thread"],
                "{ranks:?} ran as {order:?}"
            );
        }
    });
}

fn it_preempts_a_less_urgent_spinner() {
    in_order_at(0, async {
        let probe = start(10);
        task::current().set_priority(Priority::new(11));
        let before = probe.figures().unwrap().samples;
        while probe.figures().unwrap().samples < before + 20 {
            burn(PERIOD);
        }
    });
}

fn it_measures_how_long_it_is_kept_waiting() {
    in_order_at(0, async {
        let probe = start(10);
        probe.wait_for(3).await.unwrap();
        burn(5 * PERIOD);
        let before = probe.figures().unwrap();
        burn(20 * PERIOD);
        assert_eq!(probe.figures().unwrap(), before);

        let figures = probe.blocking_wait_for(before.samples + 1).unwrap();
        assert!(
            figures.max >= 19 * PERIOD && figures.missed >= before.missed + 19,
            "{figures}"
        );
        assert!(
            figures.min <= figures.mean && figures.mean <= figures.max,
            "{figures}"
        );
        assert_eq!(figures.buckets.iter().sum::<u64>(), figures.samples);
    });
}

fn bad_requests_are_refused() {
    let refusal = |cpu, period| {
        Probe::start(cpu, Priority::DEFAULT, period)
            .unwrap_err()
            .kind()
    };
    in_order_at(0, async {
        for (cpu, period) in [
            (1, PERIOD),
            (usize::MAX, PERIOD),
            (0, Duration::from_micros(99)),
            (0, Duration::MAX),
        ] {
            assert_eq!(refusal(cpu, period), ErrorKind::InvalidInput);
        }
        // SAFETY: It takes no pointer.
        assert_eq!(unsafe { libc::setuid(1000) }, 0);
        assert_eq!(refusal(0, PERIOD), ErrorKind::PermissionDenied);
    });
}
