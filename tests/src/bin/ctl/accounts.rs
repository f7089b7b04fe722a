// SPDX-License-Identifier: MIT OR Apache-2.0

//! What `ps` and `top` say of each task.
//!
//! A bound on a time is one that holds however slow the machine is: a task that waits while another
//! spins for `WORK` has queued that long, and the tasks of one CPU cannot run longer than the case.

use crate::common::*;
use crate::trace::Trace;
use futures_lite::AsyncReadExt;
use serde_json::{Value, json};
use std::process;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{future, thread};
use vsched::net::{UnixListener, UnixStream};
use vsched::sync::{Mutex, WaitQueue, mpsc};
use vsched::task::Kind;
use vsched::time;
use vsched_tests::harness::{Peer, Signal};
use vsched_tests::kinds::start;
use vsched_tests::scene::burn;
use vsched_tests::system::become_fifo;
use vsched_uapi::*;

const WORK: Duration = Duration::from_millis(100);
const HOUR: Duration = Duration::from_secs(3600);
/// For the error in the tool's measure of the cycle counter.
const SLACK: f64 = 0.9;

/// The case's domain, from `ps --json`.
struct Ps(Value);

impl Ps {
    fn take() -> Self {
        let all: Value = serde_json::from_str(&print(&["ps", "-j", "-d", &domain()])).unwrap();
        Self(all["domains"][0].clone())
    }

    fn when(condition: impl Fn(&Self) -> bool) -> Self {
        std::iter::repeat_with(Self::take).find(condition).unwrap()
    }

    fn tasks(&self) -> impl Iterator<Item = &Value> {
        list(&self.0["members"])
            .iter()
            .flat_map(|member| list(&member["tasks"]))
    }

    fn task(&self, name: &str) -> &Value {
        self.tasks()
            .find(|task| task["name"] == name)
            .unwrap_or(&Value::Null)
    }

    #[track_caller]
    fn time(&self, name: &str, field: &str) -> Duration {
        Duration::from_nanos(self.task(name)[field].as_u64().unwrap())
    }

    #[track_caller]
    fn assert_at_least(&self, name: &str, field: &str, time: Duration) {
        assert!(self.time(name, field) >= time.mul_f64(SLACK), "{}", self.0);
    }

    #[track_caller]
    fn assert_ran_within(&self, time: Duration) {
        let ran = self.tasks().map(|task| task["run_ns"].as_u64().unwrap());
        assert!(
            Duration::from_nanos(ran.sum()).mul_f64(SLACK) <= time,
            "{}",
            self.0
        );
    }
}

pub fn ps_says_what_each_task_waits_for() {
    static QUEUE: WaitQueue = WaitQueue::new();
    let runtime = runtime();
    let _entered = runtime.enter();
    let task = |name, priority| named(&runtime, name, priority);
    let (socket, _other_end) = UnixStream::pair().unwrap();
    let (_sender, mut receiver) = mpsc::channel::<()>(1);
    let mutex = Arc::new(Mutex::new(()));
    let guard = mutex.clone().try_lock_owned().unwrap();

    let sleeper = start(Kind::Thread, task("sleeper", 1), time::sleep(HOUR));
    start(Kind::Green, task("joiner", 2), sleeper);
    start(Kind::Coroutine, task("reader", 3), async move {
        time::timeout(HOUR, socket.read(&mut [0])).await
    });
    start(Kind::Coroutine, task("receiver", 4), async move {
        receiver.recv().await
    });
    start(Kind::Thread, task("locker", 5), async move {
        drop(mutex.lock().await)
    });
    start(Kind::Green, task("waiter", 6), QUEUE.wait());
    // SAFETY: It does nothing.
    let lent = unsafe { task("other", 70).spawn_nested(future::pending::<()>()) }.unwrap();
    let _loan = lent.task().lend(vsched::Priority::new(7));
    runtime.spawn(future::pending::<()>());

    let ps = Ps::when(|ps| ps.tasks().all(|task| task["state"] == "waiting"));
    let row = |task: &Value| json!(["name", "kind", "priority", "waits_for"].map(|key| &task[key]));
    assert_eq!(
        ps.tasks().map(row).collect::<Value>(),
        json!([
            ["sleeper", "thread", 1, ["timer"]],
            ["joiner", "green", 2, ["join"]],
            ["reader", "coroutine", 3, ["timer", "file"]],
            ["receiver", "coroutine", 4, ["channel"]],
            ["locker", "thread", 5, ["lock"]],
            ["waiter", "green", 6, ["notice"]],
            ["other", "nested", 7, ["waker"]],
        ])
    );
    assert_eq!(ps.task("other")["base_priority"], 70);
    assert_eq!(ps.0["policy"], "fifo");
    assert_eq!(ps.0["members"][0]["pid"], process::id());
    assert_eq!(ps.0["members"][0]["program"], "ctl");
    assert!((HOUR / 2..HOUR).contains(&ps.time("sleeper", "timer_in_ns")));

    let table = print(&["ps"]);
    for part in [&domain(), "join sleeper", "timer in 3", "*7"] {
        assert_has(&table, part);
    }
    assert_has(&print(&["ps", "--domain", "another"]), "no domain");
    drop(guard);
}

pub fn ended_tasks_go_and_too_many_are_counted() {
    let runtime = runtime();
    let spawn = |name: &str| {
        named(&runtime, name, 1)
            .spawn(future::pending::<()>())
            .unwrap()
    };
    let mut tasks: Vec<_> = (0..VSCHED_ACCOUNTS + 3).map(|_| spawn("old")).collect();
    let ps = Ps::take();
    assert_eq!(ps.tasks().count(), VSCHED_ACCOUNTS as usize);
    assert_eq!(ps.0["members"][0]["unlisted_tasks"], 3);

    tasks.iter().for_each(|task| task.abort());
    tasks.truncate(1);
    Ps::when(|ps| ps.tasks().count() == 1 && ps.task("old")["state"] == "ended");
    let _new = spawn("new");
    let ps = Ps::when(|ps| ps.task("new")["state"] == "waiting");
    assert_eq!(ps.task("new")["turns"], 1);
    assert_eq!(ps.0["members"][0]["unlisted_tasks"], 0);
}

const ITEMS: u32 = 4;

/// It passes each item on before it does its work, so the next stage is ready all that time.
pub fn slow_stage(_: &[String]) {
    let runtime = runtime();
    let stage = named(&runtime, "slow", 10).spawn(async {
        let mut next = UnixStream::connect(scratch("socket")).await.unwrap();
        for _ in 0..ITEMS {
            next.read_exact(&mut [0]).await.unwrap();
            // Or the next stage would be preempted, and not woken.
            time::sleep(WORK / 10).await;
            next.write_all(&[0]).await.unwrap();
            burn(WORK);
        }
        future::pending::<()>().await
    });
    stage.unwrap().join().unwrap();
}

pub fn a_slow_stage_is_named() {
    let (began, runtime) = (Instant::now(), runtime());
    let _entered = runtime.enter();
    let listener = UnixListener::bind(scratch("socket")).unwrap();
    let sink = named(&runtime, "sink", 20).spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        for _ in 0..ITEMS {
            socket.write_all(&[0]).await.unwrap();
            socket.read_exact(&mut [0]).await.unwrap();
        }
    });
    let (mut sink, _peer) = (sink.unwrap(), Peer::start("slow_stage", [""; 0]));
    vsched::block_on(&mut sink).unwrap();

    let ps = Ps::take();
    ps.assert_at_least("slow", "run_ns", WORK * ITEMS / 2);
    ps.assert_at_least("sink", "queue_ns", WORK * ITEMS);
    ps.assert_ran_within(began.elapsed());
}

pub fn preempted_time_is_queue_time() {
    for kind in [Kind::Coroutine, Kind::Thread, Kind::Green, Kind::Nested] {
        let (began, runtime) = (Instant::now(), runtime());
        let spawn = |name, priority, work: fn()| match kind {
            Kind::Nested => {
                // SAFETY: They only read the clock and the shared words, which are mapped.
                unsafe { named(&runtime, name, priority).spawn_nested(async move { work() }) }
                    .unwrap()
            }
            _ => start(kind, named(&runtime, name, priority), async move { work() }),
        };
        let mut bulk = spawn("bulk", 100, || SPINNER.run());
        SPINNER.await_lap();
        let _urgent = spawn("urgent", 10, || {
            burn(WORK * 2);
            SPINNER.stop();
        });
        vsched::block_on(&mut bulk).unwrap();
        let elapsed = began.elapsed();

        let ps = Ps::take();
        ps.assert_at_least("bulk", "queue_ns", WORK * 2);
        ps.assert_ran_within(elapsed);
        assert_eq!(ps.task("bulk")["turns"], 1, "{kind}");
    }
}

pub fn blocked_time_is_neither() {
    let (began, runtime) = (Instant::now(), runtime());
    let (sender, receiver) = std::sync::mpsc::channel();
    let mut task = start(Kind::Thread, named(&runtime, "caller", 1), async move {
        receiver.recv()
    });
    Ps::when(|ps| ps.task("caller")["state"] == "blocked");
    thread::sleep(WORK * 3);
    sender.send(()).unwrap();
    vsched::block_on(&mut task).unwrap().unwrap();
    let elapsed = began.elapsed();

    let ps = Ps::take();
    let counted = ps.time("caller", "run_ns") + ps.time("caller", "queue_ns");
    assert!(counted.mul_f64(SLACK) <= elapsed - WORK * 3, "{}", ps.0);
}

pub fn overruns_are_counted() {
    let runtime = runtime();
    // Their timers fire behind the loop, and are collected together.
    let mut sleepers = ["first", "second"].map(|name| {
        start(Kind::Coroutine, named(&runtime, name, 1), async move {
            while !STARTED.is_set() {
                time::sleep(Duration::from_millis(1)).await;
            }
        })
    });
    Ps::when(|ps| ps.tasks().all(|task| task["turns"] != 0));
    let mut periodic = start(Kind::Coroutine, named(&runtime, "loop", 0), async {
        let mut interval = time::interval(Duration::from_millis(1));
        STARTED.set(1);
        for _ in 0..10 {
            interval.tick().await;
            burn(WORK / 5);
        }
        interval.overruns()
    });
    let overruns = vsched::block_on(&mut periodic).unwrap();
    sleepers
        .iter_mut()
        .for_each(|task| vsched::block_on(task).unwrap());

    let ps = Ps::take();
    assert_eq!((overruns, &ps.task("loop")["overruns"]), (9, &json!(9)));
    for name in ["first", "second"] {
        ps.assert_at_least(name, "queue_ns", WORK);
        assert_eq!(ps.task(name)["overruns"], 0);
    }
}

pub fn a_spinning_or_stopped_member_is_shown() {
    let runtime = runtime();
    let starved = named(&runtime, "starved", 20).spawn(async {
        loop {
            time::sleep(Duration::from_millis(1)).await;
        }
    });
    let peer = Peer::start("spinner", [""; 0]);
    SPINNER.await_lap();
    let is_behind =
        |ps: &Ps| ["ready", "preempted"].contains(&ps.task("starved")["state"].as_str().unwrap());
    let first = Ps::when(|ps| ps.task("spinner")["state"] == "running" && is_behind(ps));
    thread::sleep(WORK);
    let second = Ps::take();
    assert!(second.time("spinner", "run_ns") > first.time("spinner", "run_ns"));
    second.assert_at_least(
        "starved",
        "queue_ns",
        first.time("starved", "queue_ns") + WORK,
    );

    let top = print(&["top", "-n", "2", "-i", "100ms", "-d", &domain()]);
    let busiest = top
        .split("WAITS FOR\n")
        .skip(1)
        .map(|rows| rows.lines().next().unwrap());
    assert_eq!(
        busiest.filter(|row| row.contains("spinner")).count(),
        2,
        "{top}"
    );

    peer.stop();
    let stopped = Ps::when(|ps| ps.task("spinner")["state"] == "blocked");
    let flags: Value = list(&stopped.0["members"])
        .iter()
        .map(|it| it["stopped"].clone())
        .collect();
    assert_eq!(flags, json!([false, true]));
    assert_has(
        &print(&["ps"]),
        &format!("process {} is stopped", peer.pid()),
    );
    print(&["trace", "-t", "20ms", "-o", &scratch("json")]);
    assert!(Trace::read().states("spinner").contains(&"blocked"));

    SPINNER.stop();
    peer.signal(Signal::CONT);
    peer.join();
    assert_eq!(list(&Ps::take().0["members"]).len(), 1);
    drop(starved);
}

pub fn outside_starvation_is_reported() {
    let runtime = runtime();
    let mut victim = start(Kind::Coroutine, named(&runtime, "victim", 1), async {
        SPINNER.run()
    });
    SPINNER.await_lap();
    let handle = runtime.handle().clone();
    let hog = thread::spawn(move || {
        let mut cpus = rustix::thread::CpuSet::new();
        cpus.set(0);
        rustix::thread::sched_setaffinity(None, &cpus).unwrap();
        become_fifo(50);
        let (began, earlier) = (Instant::now(), handle.stats().ticks);
        while handle.stats().outside_ticks < 2 * earlier + 400 {}
        SPINNER.stop();
        began.elapsed()
    });
    let taken = hog.join().unwrap();
    vsched::block_on(&mut victim).unwrap();

    let ps = Ps::take();
    assert_eq!(ps.0["cpus"][0]["starved"], true, "{}", ps.0);
    ps.assert_at_least("victim", "queue_ns", taken / 2);
    assert_has(&print(&["ps"]), "warning: outside starvation");
    assert_has(
        &print(&["doctor"]),
        &format!("domain {}: outside starvation", domain()),
    );
    // That is over, and `top` is about the present.
    assert!(!print(&["top", "-n", "1", "-i", "20ms"]).contains("starvation"));
}
