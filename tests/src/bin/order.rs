// SPDX-License-Identifier: MIT OR Apache-2.0

//! Three programs on one CPU run in the order that a reference model predicts.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use vsched::task::Kind;
use vsched::{JoinHandle, Runtime};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, shared};
use vsched_tests::kinds::{KINDS, at, in_strict_order, join, start, yield_now};
use vsched_tests::scene::until;

const PROGRAMS: u64 = 3;
const SEEDS: u64 = 12;
const PRIORITIES: [u16; 5] = [1, 63, 64, 2048, 4095];

/// A task that slept on `malloc`'s lock, behind a thread that is exiting, would give up the baton,
/// as it should. The model has no such sleeps, so this allocator has no lock, and frees nothing.
struct Bump(UnsafeCell<[u8; Bump::SIZE]>, AtomicUsize);

#[global_allocator]
static MEMORY: Bump = Bump(UnsafeCell::new([0; Bump::SIZE]), AtomicUsize::new(0));

impl Bump {
    const SIZE: usize = 8 << 20;
}

// SAFETY: The bytes are reached only through `alloc`.
unsafe impl Sync for Bump {}

// SAFETY: Each call gets a range of its own, which is aligned and within the array.
unsafe impl GlobalAlloc for Bump {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let size = layout.size() + layout.align();
        let offset = self.1.fetch_add(size, SeqCst);
        if offset + size > Self::SIZE {
            return std::ptr::null_mut();
        }
        let start = self.0.get().cast::<u8>().wrapping_add(offset);
        start.wrapping_add(start.align_offset(layout.align()))
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

fn main() {
    harness::main(cases![equals_interleave, random_workloads_match_the_model; peers: program]);
}

/// A task logs its id when it starts, and after each step.
#[derive(Clone)]
struct Script {
    id: u64,
    kind: Kind,
    priority: u16,
    steps: Vec<Step>,
}

#[derive(Clone)]
enum Step {
    Yield,
    Spawn(Script),
    /// Joins the youngest child that it has not joined.
    Join,
}

fn script(random: &mut fastrand::Rng, kind: Kind, depth: u32) -> Script {
    let (mut steps, mut children) = (Vec::new(), 0);
    for _ in 0..random.u32(1..7) {
        steps.push(match random.u32(..5) {
            0 if depth < 2 => {
                children += 1;
                let kind = KINDS[random.usize(..3)];
                Step::Spawn(script(random, kind, depth + 1))
            }
            1 if children > 0 => {
                children -= 1;
                Step::Join
            }
            _ => Step::Yield,
        });
    }
    steps.extend(vec![Step::Join; children]);
    Script {
        id: random.u64(..1 << 32),
        kind,
        priority: PRIORITIES[random.usize(..5)],
        steps,
    }
}

/// The first tasks of a program. Seed 0 is the same plain task in each.
fn workload(seed: u64, program: u64) -> Vec<Script> {
    if seed == 0 {
        return vec![Script {
            id: program,
            kind: KINDS[program as usize],
            priority: 9,
            steps: vec![Step::Yield; 2],
        }];
    }
    let mut random = fastrand::Rng::with_seed(seed * PROGRAMS + program);
    KINDS
        .repeat(2)
        .into_iter()
        .map(|kind| script(&mut random, kind, 0))
        .collect()
}

/// The ready task with the least priority and ticket runs. A preempted one keeps its ticket.
fn model(first: Vec<Script>) -> Vec<u64> {
    struct Task {
        script: Script,
        next: usize,
        ticket: Option<usize>,
        children: Vec<usize>,
        joiner: Option<usize>,
    }
    let mut tickets = 0..;
    let new = |script, ticket| Task {
        script,
        next: 0,
        ticket,
        children: Vec::new(),
        joiner: None,
    };
    let mut tasks = Vec::from_iter(first.into_iter().map(|script| new(script, tickets.next())));
    let mut log = Vec::new();
    loop {
        let ready = (0..tasks.len()).filter(|&index| tasks[index].ticket.is_some());
        let Some(me) =
            ready.min_by_key(|&index| (tasks[index].script.priority, tasks[index].ticket))
        else {
            return log;
        };
        log.push(tasks[me].script.id);
        tasks[me].next += 1;
        match tasks[me].script.steps.get(tasks[me].next - 1).cloned() {
            Some(Step::Yield) => tasks[me].ticket = tickets.next(),
            Some(Step::Spawn(script)) => {
                let child = tasks.len();
                tasks[me].children.push(child);
                tasks.push(new(script, tickets.next()));
            }
            Some(Step::Join) => {
                let child = tasks[me].children.pop().unwrap();
                if tasks[child].next <= tasks[child].script.steps.len() {
                    (tasks[child].joiner, tasks[me].ticket) = (Some(me), None);
                }
            }
            None => {
                tasks[me].ticket = None;
                tasks[me]
                    .joiner
                    .inspect(|&joiner| tasks[joiner].ticket = tickets.next());
            }
        }
    }
}

fn launch(script: Script) -> JoinHandle<()> {
    let builder = at(script.priority).stack_size(64 << 10);
    let body: Pin<Box<dyn Future<Output = ()> + Send>> = Box::pin(async move {
        let mut children = Vec::new();
        shared().log.push(script.id);
        for step in script.steps {
            match step {
                Step::Yield => yield_now().await,
                Step::Spawn(child) => children.push(launch(child)),
                Step::Join => join(children.pop().unwrap()).await.unwrap(),
            }
            shared().log.push(script.id);
        }
    });
    start(script.kind, builder, body)
}

/// Each seed has a phase for the gate to close, one for each program to queue its tasks, and one
/// for each to finish.
fn phase() -> &'static AtomicU64 {
    &shared().words[0]
}

const PHASES: u64 = 1 + 2 * PROGRAMS;

fn await_phase(least: u64) {
    until(|| phase().load(SeqCst) >= least);
}

fn runtime() -> Runtime {
    // A task that sleeps in a page fault gives up the baton, as it should, and the model has none.
    in_strict_order()
        .lock_memory()
        .thread_stack_size(128 << 10)
        .build()
        .unwrap()
}

fn program(args: &[String]) {
    let [number, first, last] = [0, 1, 2].map(|index| args[index].parse().unwrap());
    let runtime = runtime();
    let _entered = runtime.enter();
    for (round, seed) in (0..).zip(first..=last) {
        await_phase(round * PHASES + 1 + number);
        let tasks = Vec::from_iter(workload(seed, number).into_iter().map(launch));
        phase().fetch_add(1, SeqCst);
        // Joining from here would wake this thread among the tasks, and it would take their locks.
        while !tasks.iter().all(JoinHandle::is_finished) {
            std::thread::sleep(Duration::from_millis(5));
        }
        phase().fetch_add(1, SeqCst);
        await_phase((round + 1) * PHASES);
        tasks.into_iter().for_each(|task| task.join().unwrap());
    }
}

/// Returns the log of each seed.
fn run(first: u64, last: u64) -> Vec<Vec<u64>> {
    let peers =
        Vec::from_iter((0..PROGRAMS).map(|number| Peer::start("program", [number, first, last])));
    let runtime = in_strict_order().build().unwrap();
    let round = |round| {
        let start = shared().log.entries().len();
        let gate = async move {
            phase().fetch_add(1, SeqCst);
            while phase().load(SeqCst) <= round * PHASES + PROGRAMS {
                std::thread::yield_now();
            }
        };
        at(0)
            .runtime(runtime.handle())
            .spawn(gate)
            .unwrap()
            .join()
            .unwrap();
        await_phase((round + 1) * PHASES);
        shared().log.entries().split_off(start)
    };
    let logs = (0..=last - first).map(round).collect();
    peers.into_iter().for_each(Peer::join);
    logs
}

fn equals_interleave() {
    assert_eq!(run(0, 0), [[0, 1, 2].repeat(3)]);
}

fn random_workloads_match_the_model() {
    for (seed, log) in (1..).zip(run(1, SEEDS)) {
        let tasks = (0..PROGRAMS).flat_map(|program| workload(seed, program));
        assert_eq!(log, model(tasks.collect()), "seed {seed}");
    }
}
