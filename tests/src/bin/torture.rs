// SPDX-License-Identifier: MIT OR Apache-2.0

//! Members that use every feature are killed, stopped and restarted at random, while CPUs come and
//! go. A signal delays their threads at random instructions, sections and locks included.
//! Built with `DELAYS=1`, they also spin at the racy points, where that signal then often finds them.

use rustix::event::{EventfdFlags, eventfd};
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};
use vsched::ipc::{self, Client, Event, Notifier, Receiver, Sender, Server};
use vsched::irq::Irq;
use vsched::net::UnixStream;
use vsched::probe::Probe;
use vsched::sync::{Mutex, mpsc};
use vsched::time::{sleep, timeout};
use vsched::{ErrorKind, Priority, Runtime};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, Signal, cpus, shared};
use vsched_tests::kinds::{KINDS, at, join, start, yield_now};
use vsched_tests::scene::{Word, until};
use vsched_tests::system::{Cgroup, Offline, proc_bytes};

const MEMBERS: usize = 8;
/// What each member counts: rounds of its own tasks, messages that it has checked, and replies.
const COUNTED: [&str; 3] = ["rounds", "messages", "replies"];
const COUNTS: usize = COUNTED.len();
/// The faults between two checks that every count of every member still grows.
const STRETCH: u32 = 20;
const PAUSE_MS: u64 = 40;

fn main() {
    let seconds = if is_full() { 720 } else { 240 };
    harness::main(cases![survivors_lose_nothing.timeout(seconds); peers: member]);
}

fn is_full() -> bool {
    env::var("VSCHED_TORTURE").is_ok_and(|value| value == "1")
}

fn counts() -> &'static [AtomicU64] {
    &shared().words[..MEMBERS * COUNTS]
}

const HAS_FAILED: Word = Word(MEMBERS * COUNTS);
/// How long the members rest between operations, in ms.
const PAUSE: Word = Word(MEMBERS * COUNTS + 1);

async fn pause() {
    sleep(Duration::from_millis(PAUSE.get())).await;
}

/// Sleeps until `check` passes, which is told how long that has taken. After a minute, this panics
/// with its complaint.
fn eventually(mut check: impl FnMut(Duration) -> Result<(), String>) {
    let (began, patience) = (
        Instant::now(),
        Duration::from_secs(60) * harness::slowness(),
    );
    until(|| {
        let waited = began.elapsed();
        match check(waited) {
            Err(complaint) if waited > patience => panic!("{complaint}"),
            result => result.is_ok(),
        }
    });
}

fn await_below(limit: i64, what: &str, measure: impl Fn() -> i64) {
    eventually(|_| match measure() {
        left if left < limit => Ok(()),
        left => Err(format!("{left} {what} are left")),
    });
}

/// The bytes of the kernel's memory that the module could leak.
fn kernel_memory() -> i64 {
    let fields = ["SUnreclaim:", "Shmem:", "VmallocUsed:", "PageTables:"];
    // KASAN holds back freed objects, up to 3% of all memory, until their cache is shrunk.
    for cache in fs::read_dir("/sys/kernel/slab").unwrap() {
        fs::write(cache.unwrap().path().join("shrink"), "1").unwrap();
    }
    proc_bytes("/proc/meminfo", &fields) as i64
}

/// The bytes of whole pages that `group` is charged for, such as the module's shared ones.
fn kernel_pages(group: &Cgroup) -> i64 {
    let text = group.read("memory.stat");
    let field = |name| {
        let value = text
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap().parse::<i64>().unwrap()
    };
    let others = ["slab", "kernel_stack", "pagetables", "percpu", "vmalloc"];
    field("kernel") - others.map(field).iter().sum::<i64>()
}

fn survivors_lose_nothing() {
    let group = Cgroup::new();
    group.write("cgroup.procs", 0);
    let faults = env::var("VSCHED_FAULTS").map_or(if is_full() { 10_000 } else { 60 }, |it| {
        it.parse().unwrap()
    });
    // The first run fills the kernel's caches, so that the second has nothing left to grow.
    torment(1, STRETCH);
    let before = kernel_memory();
    torment(2, faults);
    await_below(1, "references to the module", || {
        let text = fs::read_to_string("/sys/module/vsched/refcnt").unwrap();
        text.trim().parse().unwrap()
    });
    // Less than one member's worth for each hundred faults of a full run, once RCU has freed them.
    await_below(8 << 20, "more bytes in the kernel", || {
        kernel_memory() - before
    });
    // What the counters may be off by, and a page for each eightieth fault.
    await_below(512 << 10, "bytes of charged pages", || kernel_pages(&group));
}

fn torment(seed: u64, faults: u32) {
    let mut random = fastrand::Rng::with_seed(seed);
    let launch = |slot: usize, random: &mut fastrand::Rng| {
        Some(Peer::start("member", [slot as u64, random.u64(..)]))
    };
    let kill = |peer: &mut Option<Peer>| {
        let peer = peer.take().unwrap();
        peer.signal(Signal::KILL);
        // One that has failed a check has ended by itself.
        assert_eq!(peer.wait().signal(), Some(libc::SIGKILL));
    };
    PAUSE.set(PAUSE_MS);
    let mut peers = Vec::from_iter((0..MEMBERS).map(|slot| launch(slot, &mut random)));
    for _ in 0..faults / STRETCH {
        let mut offline = None;
        let mut stopped = Vec::new();
        for _ in 0..STRETCH {
            let slot = random.usize(..MEMBERS);
            match random.u32(..20) {
                0 if cpus() > 1 || offline.is_some() => {
                    offline = offline
                        .is_none()
                        .then(|| Offline::new(random.usize(1..cpus())));
                }
                0..10 => {
                    kill(&mut peers[slot]);
                    peers[slot] = launch(slot, &mut random);
                }
                10..15 => {
                    peers[slot].as_ref().unwrap().signal(Signal::STOP);
                    stopped.push(slot);
                }
                _ => drop(
                    stopped
                        .pop()
                        .inspect(|&slot| peers[slot].as_ref().unwrap().signal(Signal::CONT)),
                ),
            }
            thread::sleep(Duration::from_micros(random.u64(..30_000)));
        }
        // Wherever the stopped ones are, they must not hold up the others' own tasks.
        let is_local =
            |index: usize| index.is_multiple_of(COUNTS) && !stopped.contains(&(index / COUNTS));
        await_progress(is_local);
        peers
            .iter()
            .flatten()
            .for_each(|peer| peer.signal(Signal::CONT));
        await_progress(|index| !is_local(index));
    }
    peers.iter_mut().for_each(kill);
}

/// Waits until each of the [`counts`] whose index `is_wanted` has grown.
fn await_progress(is_wanted: impl Fn(usize) -> bool) {
    let wanted = (0..MEMBERS * COUNTS).filter(|&index| is_wanted(index));
    let mut unchanged = Vec::from_iter(wanted.map(|index| (index, Word(index).get())));
    eventually(|waited| {
        // On a slow machine the load starves the least urgent tasks, so it eases until they run.
        PAUSE.set(PAUSE_MS + waited.as_millis() as u64 / 16);
        assert!(!HAS_FAILED.is_set(), "a member has failed");
        unchanged.retain(|&(index, earlier)| Word(index).get() == earlier);
        unchanged.first().map_or(Ok(()), |(index, _)| {
            let (member, what) = (index / COUNTS, COUNTED[index % COUNTS]);
            Err(format!("member {member} counts no more {what}"))
        })
    });
    PAUSE.set(PAUSE_MS);
}

/// Has whichever thread is running lose its CPU, and every other time its baton, every few ms.
fn inject_delays() {
    extern "C" fn delay(_: i32) {
        static DELAYS: AtomicU64 = AtomicU64::new(0);
        if DELAYS.fetch_add(1, SeqCst).is_multiple_of(2) {
            rustix::thread::sched_yield();
        } else {
            let _ = rustix::thread::nanosleep(&Duration::from_micros(300).try_into().unwrap());
        }
    }
    let period = libc::timeval {
        tv_sec: 0,
        tv_usec: 2000,
    };
    let timer = libc::itimerval {
        it_interval: period,
        it_value: period,
    };
    // SAFETY: The handler makes only raw system calls, and the timer is valid.
    unsafe {
        libc::signal(libc::SIGPROF, delay as extern "C" fn(i32) as usize);
        libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, 0);
    }
}

fn member(args: &[String]) {
    let (slot, seed) = (args[0].parse::<usize>().unwrap(), args[1].parse().unwrap());
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        HAS_FAILED.set(1);
        process::exit(1);
    }));
    let [rounds, messages, replies] = &counts()[slot * COUNTS..][..COUNTS] else {
        unreachable!()
    };
    let mut random = fastrand::Rng::with_seed(seed);
    // A CPU can go between the choice of CPUs and the start of their carriers, which must not matter.
    let runtime = Runtime::new().unwrap();
    inject_delays();
    runtime.run(async {
        let mut any = || (KINDS[random.usize(..3)], at(2040 + random.u16(..16)));
        let (kind, builder) = any();
        start(kind, builder.name("send"), send((slot + 1) % MEMBERS, seed));
        let (kind, builder) = any();
        start(kind, builder, receive(slot, messages));
        let (kind, builder) = any();
        start(kind, builder.name("serve"), serve(slot));
        let (kind, builder) = any();
        start(kind, builder, call((slot + 3) % MEMBERS, replies));
        loop {
            round(&mut random).await;
            rounds.fetch_add(1, SeqCst);
            pause().await;
        }
    })
}

/// Each connection has a number of its own, and counts from 0.
async fn send(to: usize, seed: u64) {
    for connection in seed / 2.. {
        let Ok(mut sender) = Sender::<[u64; 2]>::connect(&format!("ring-{to}")).await else {
            continue;
        };
        for number in 0.. {
            if let Err(error) = sender.send(&[connection, number]).await {
                assert_eq!(error.kind(), ErrorKind::PeerGone, "{error}");
                break;
            }
            if number % 8 == 0 {
                pause().await;
            }
        }
    }
}

async fn receive(slot: usize, checked: &AtomicU64) {
    let mut receiver = Receiver::<[u64; 2]>::bind(&format!("ring-{slot}"), 4).unwrap();
    let mut expected = std::collections::HashMap::new();
    loop {
        match receiver.recv().await {
            Ok([connection, number]) => {
                assert_eq!(expected.insert(connection, number + 1).unwrap_or(0), number);
                checked.fetch_add(1, SeqCst);
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::PeerGone, "{error}"),
        }
    }
}

async fn serve(slot: usize) {
    let mut server = Server::<u64, u64>::bind(&format!("echo-{slot}")).unwrap();
    panic!("{}", server.serve(|number| !number).await);
}

async fn call(to: usize, replies: &AtomicU64) {
    loop {
        let Ok(mut client) = Client::<u64, u64>::connect(&format!("echo-{to}")).await else {
            continue;
        };
        for number in 0.. {
            match client.call(&number).await {
                Ok(reply) => assert_eq!(reply, !number),
                Err(error) => {
                    assert_eq!(error.kind(), ErrorKind::PeerGone, "{error}");
                    break;
                }
            }
            replies.fetch_add(1, SeqCst);
            pause().await;
        }
    }
}

/// Tasks of every kind, each of which must run exactly once.
async fn round(random: &mut fastrand::Rng) {
    const TASKS: usize = 6;
    let (runs, (done, mut finished)) = (Arc::new(Mutex::new([0; TASKS])), mpsc::channel(2));
    let task = |index: usize| {
        let (runs, done, feature) = (runs.clone(), done.clone(), random.u32(..11));
        let builder = at(2040 + random.u16(..16));
        start(KINDS[random.usize(..3)], builder, async move {
            exercise(feature).await;
            let mut runs = runs.lock().await;
            yield_now().await;
            runs[index] += 1;
            drop(runs);
            done.send(index).await.unwrap();
        })
    };
    let tasks = Vec::from_iter((0..TASKS).map(task));
    tasks[random.usize(..TASKS)]
        .task()
        .set_priority(Priority::new(2040 + random.u16(..16)));
    drop(done);
    let mut seen = Vec::new();
    while let Some(index) = finished.recv().await {
        seen.push(index);
    }
    seen.sort();
    assert_eq!(
        (seen, *runs.lock().await),
        (Vec::from_iter(0..TASKS), [1; TASKS])
    );
    for task in tasks {
        task.await.unwrap();
    }
}

fn unique_name() -> String {
    static NAMES: AtomicU64 = AtomicU64::new(0);
    format!("{}-{}", process::id(), NAMES.fetch_add(1, SeqCst))
}

async fn exercise(feature: u32) {
    let moment = Duration::from_micros(500);
    match feature {
        0 => sleep(moment).await,
        1 => thread::sleep(moment),
        2 => vsched_tests::scene::burn(moment),
        3 => assert_eq!(vsched::spawn(async { 7 }).join().unwrap(), 7),
        4 => {
            let (near, far) = UnixStream::pair().unwrap();
            let writer = vsched::spawn(async move { far.write(b"x").await.unwrap() });
            assert_eq!(
                near.read(&mut [0; 4]).await.unwrap(),
                join(writer).await.unwrap()
            );
        }
        5 => {
            let mut endless = vsched::spawn(sleep(Duration::MAX));
            assert!(timeout(moment, &mut endless).await.is_err());
            endless.abort();
            assert!(endless.await.unwrap_err().is_cancelled());
        }
        6 => {
            let name = unique_name();
            let mut event = Event::bind(&name).unwrap();
            let mut notifier = Notifier::connect(&name).await.unwrap();
            notifier.notify().unwrap();
            assert_eq!(event.wait().await.unwrap(), 1);
        }
        7 => {
            let name = unique_name();
            let published = ipc::publish(&name, vsched::spawn(async { 7 })).unwrap();
            assert_eq!(ipc::join(&name).await.unwrap(), 7);
            assert_eq!(published.join().await.unwrap(), 7);
        }
        8 => {
            let line = eventfd(0, EventfdFlags::CLOEXEC).unwrap();
            let irq = Irq::from_eventfd(line.try_clone().unwrap()).unwrap();
            vsched::spawn(async { rustix::io::write(line, &1_u64.to_ne_bytes()).unwrap() });
            assert_eq!(irq.wait().await.unwrap(), 1);
        }
        9 => {
            // That CPU never goes. A stopped member's probe runs on, and must not starve the rest.
            let probe = Probe::start(0, Priority::new(2055), 40 * moment).unwrap();
            assert_ne!(probe.wait_for(1).await.unwrap().samples, 0);
        }
        // SAFETY: It only waits for one of the library's timers.
        _ => unsafe { vsched::nested::spawn(sleep(moment)) }
            .await
            .unwrap(),
    }
}
