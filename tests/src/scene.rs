// SPDX-License-Identifier: MIT OR Apache-2.0

//! The parts that tests of urgency are made of: spinners, gates and shared counters.

use std::fmt::Display;
use std::future::poll_fn;
use std::hint::spin_loop;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;
use vsched::task::Kind;
use vsched::{Builder, ErrorKind, JoinHandle, Runtime, RuntimeBuilder};

use crate::harness::{Peer, cpus, shared};
use crate::kinds::in_strict_order;
pub use crate::kinds::{KINDS, at, pairings, start};

/// More urgent than the default.
pub const HIGH: u16 = 10;
/// Between [`HIGH`] and [`LOW`].
pub const MIDDLE: u16 = 3000;
/// Less urgent than the rest.
pub const LOW: u16 = 4000;

/// One millisecond.
pub const MS: Duration = Duration::from_millis(1);

/// [`in_strict_order`], on every CPU.
pub fn strict() -> RuntimeBuilder {
    // Starting a carrier can sleep, which lets less urgent work run.
    in_strict_order().cpus(0..cpus()).spare_carriers(4)
}

/// A [`strict`] runtime on CPU 0.
pub fn one_cpu() -> Runtime {
    strict().cpus([0]).build().unwrap()
}

/// A task of `priority` on `runtime`.
pub fn on(runtime: &Runtime, priority: u16) -> Builder {
    at(priority).runtime(runtime.handle())
}

/// The kind that is displayed as `name`.
pub fn kind_named(name: &str) -> Kind {
    let kind = KINDS.into_iter().find(|kind| kind.to_string() == name);
    kind.expect("there is no such kind")
}

/// Sleeps in Linux until `condition` holds. The case's timeout bounds the wait.
pub fn until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        thread::sleep(MS);
    }
}

/// Keeps the CPU until `condition` holds.
pub fn spin_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        spin_loop();
    }
}

/// Keeps the CPU for `time`.
pub fn burn(time: Duration) {
    let end = Instant::now() + time;
    spin_until(|| Instant::now() >= end);
}

/// The CPU that Linux runs the caller on. Unlike rustix's, this call never enters the kernel.
pub fn cpu() -> usize {
    // SAFETY: It has no preconditions.
    unsafe { libc::sched_getcpu() as usize }
}

/// A counter that a case shares with its peers, by its index.
#[derive(Clone, Copy)]
pub struct Word(pub usize);

impl Word {
    fn cell(self) -> &'static AtomicU64 {
        &shared().words[self.0]
    }

    /// Its value.
    pub fn get(self) -> u64 {
        self.cell().load(SeqCst)
    }

    /// Whether it is not 0.
    pub fn is_set(self) -> bool {
        self.get() != 0
    }

    /// Gives it a value.
    pub fn set(self, value: u64) {
        self.cell().store(value, SeqCst);
    }

    /// Adds one.
    pub fn bump(self) {
        self.cell().fetch_add(1, SeqCst);
    }
}

/// Work that never yields, and that any process of the case can watch and stop. It uses the words
/// from 512 up.
#[derive(Clone, Copy)]
pub struct Spinner(pub usize);

impl Spinner {
    fn word(self, index: usize) -> Word {
        Word(512 + 3 * self.0 + index)
    }

    /// Spins until it is stopped, and may then be run again. This is async-signal-safe.
    pub fn run(self) {
        self.run_with(|| {});
    }

    /// Like [`Self::run`], with a call of `work` on each lap.
    pub fn run_with(self, mut work: impl FnMut()) {
        while !self.word(1).is_set() {
            work();
            self.word(0).bump();
        }
        self.word(1).set(0);
    }

    /// Runs it as a task, which records its [`Self::cpu`].
    pub fn start(self, kind: Kind, builder: Builder) -> JoinHandle<()> {
        start(kind, builder, async move { self.run_recording_cpu() })
    }

    /// Starts it in another member, which has only `cpu`. The program must list the role [`spinner`].
    pub fn start_peer(self, kind: Kind, priority: u16, cpu: usize) -> Peer {
        let args: [&dyn Display; 4] = [&self.0, &kind, &priority, &cpu];
        Peer::start("spinner", args)
    }

    fn run_recording_cpu(self) {
        self.run_with(|| self.word(2).set(cpu() as u64));
    }

    /// The laps that it has made.
    pub fn laps(self) -> u64 {
        self.word(0).get()
    }

    /// Where its task made its last lap.
    pub fn cpu(self) -> usize {
        self.word(2).get() as usize
    }

    /// Sleeps in Linux until it has made a whole lap more.
    pub fn await_lap(self) {
        let laps = self.laps();
        until(|| self.laps() > laps + 1);
    }

    /// Sleeps as a task, until it has made another lap.
    pub async fn next_lap(self) {
        let laps = self.laps();
        while self.laps() == laps {
            vsched::time::sleep(MS).await;
        }
    }

    /// Whether it stands still while the caller spins for longer than Linux's time slice.
    pub fn is_still(self) -> bool {
        let laps = self.laps();
        burn(10 * MS);
        self.laps() == laps
    }

    /// Has it return.
    pub fn stop(self) {
        self.word(1).set(1);
    }
}

/// The role of [`Spinner::start_peer`]. Its task logs `spinner` as it ends.
pub fn spinner(args: &[String]) {
    let [index, priority, cpu] = [0, 2, 3].map(|place| args[place].parse::<usize>().unwrap());
    let runtime = strict().cpus([cpu]).build().unwrap();
    let builder = on(&runtime, priority as u16);
    let task = start(kind_named(&args[1]), builder, async move {
        Spinner(index).run_recording_cpu();
        log("spinner");
    });
    task.join().unwrap();
}

/// A wake for one task at a time. It neither allocates nor locks.
#[derive(Default)]
pub struct Gate {
    is_open: AtomicBool,
    is_awaited: AtomicBool,
    waker: AtomicWaker,
}

impl Gate {
    /// A closed gate, which lives for good.
    pub fn leak() -> &'static Self {
        Box::leak(Box::default())
    }

    /// Lets one [`Self::pass`] through.
    pub fn open(&self) {
        self.is_awaited.store(false, SeqCst);
        self.is_open.store(true, SeqCst);
        self.waker.wake();
    }

    /// Waits until it is open, and closes it.
    pub async fn pass(&self) {
        poll_fn(|context| {
            self.waker.register(context.waker());
            if self.is_open.swap(false, SeqCst) {
                return Poll::Ready(());
            }
            self.is_awaited.store(true, SeqCst);
            Poll::Pending
        })
        .await;
    }

    /// Whether a task has found it closed since it was last opened.
    pub fn is_awaited(&self) -> bool {
        self.is_awaited.load(SeqCst)
    }
}

/// Panics unless `error` is a refusal that has `limit` as one of its words.
#[track_caller]
pub fn assert_names(error: vsched::Error, limit: impl ToString) {
    assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
    let text = error.to_string();
    let mut words = text.split(|it: char| !it.is_alphanumeric() && it != '_');
    assert!(words.any(|word| word == limit.to_string()), "{error}");
}

/// Appends `label` to the case's log.
pub fn log(label: &str) {
    shared().log.push_label(label);
}

/// The case's log, with spaces between its labels.
pub fn logged() -> String {
    shared().log.labels().join(" ")
}

/// Starts all of `tasks`, if they are lazy, and then joins each.
pub fn join_all<T>(tasks: impl IntoIterator<Item = vsched::JoinHandle<T>>) {
    for task in Vec::from_iter(tasks) {
        task.join().unwrap();
    }
}
