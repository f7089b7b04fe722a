// SPDX-License-Identifier: MIT OR Apache-2.0

//! Members that use every feature are killed, stopped and restarted at random, while CPUs come and
//! go. A signal delays their threads at random instructions, sections and locks included.
//! Built with `DELAYS=1`, they also spin at the racy points, where that signal then often finds them.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};
use vsched::ipc::{Client, Receiver, Sender, Server};
use vsched::net::UnixStream;
use vsched::sync::{Mutex, mpsc};
use vsched::time::{sleep, timeout};
use vsched::{ErrorKind, Priority, Runtime};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, Signal, cpus, shared};
use vsched_tests::kinds::{KINDS, at, join, start, yield_now};
use vsched_tests::scene::{Word, until};
use vsched_tests::system::Offline;

const MEMBERS: usize = 8;
/// What each member counts: rounds of its own tasks, messages that it has checked, and replies.
const COUNTS: usize = 3;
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

/// How long the members rest between operations, in ms.
const PAUSE: Word = Word(MEMBERS * COUNTS + 1);

async fn pause() {
    sleep(Duration::from_millis(PAUSE.get())).await;
}

/// The kernel's memory that the module could leak, in KB.
fn kernel_memory() -> i64 {
    let text = fs::read_to_string("/proc/meminfo").unwrap();
    let kinds = ["SUnreclaim:", "Shmem:", "VmallocUsed:", "PageTables:"];
    let lines = text
        .lines()
        .filter(|line| kinds.iter().any(|kind| line.starts_with(kind)));
    lines
        .map(|line| {
            line.split_whitespace()
                .nth(1)
                .unwrap()
                .parse::<i64>()
                .unwrap()
        })
        .sum()
}

fn survivors_lose_nothing() {
    let faults = env::var("VSCHED_FAULTS").map_or(if is_full() { 10_000 } else { 60 }, |it| {
        it.parse().unwrap()
    });
    // The first run fills the kernel's caches, so that the second has nothing left to grow.
    torment(1, STRETCH);
    let before = kernel_memory();
    torment(2, faults);
    until(|| {
        fs::read_to_string("/sys/module/vsched/refcnt")
            .unwrap()
            .trim()
            == "0"
    });
    // Less than one member's worth for each hundred faults of a full run, once RCU has freed them.
    until(|| kernel_memory() - before < 8 << 10);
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
        peers
            .iter()
            .flatten()
            .for_each(|peer| peer.signal(Signal::CONT));
        let earlier = Vec::from_iter(counts().iter().map(|count| count.load(SeqCst)));
        let began = Instant::now();
        until(|| {
            // On a slow machine the load starves the least urgent tasks, so it eases until they run.
            PAUSE.set(PAUSE_MS + began.elapsed().as_millis() as u64 / 16);
            assert_eq!(
                shared().words[MEMBERS * COUNTS].load(SeqCst),
                0,
                "a member has failed"
            );
            counts()
                .iter()
                .zip(&earlier)
                .all(|(count, &earlier)| count.load(SeqCst) > earlier)
        });
        PAUSE.set(PAUSE_MS);
    }
    peers.iter_mut().for_each(kill);
}

/// Has whichever thread is running lose its CPU, and every other time its baton, every few ms.
fn inject_delays() {
    extern "C" fn delay(_: i32) {
        static DELAYS: AtomicU64 = AtomicU64::new(0);
        if DELAYS.fetch_add(1, SeqCst) % 2 == 0 {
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
        shared().words[MEMBERS * COUNTS].store(1, SeqCst);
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
        let (runs, done, feature) = (runs.clone(), done.clone(), random.u32(..7));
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
        // SAFETY: It only waits for one of the library's timers.
        _ => unsafe { vsched::nested::spawn(sleep(moment)) }
            .await
            .unwrap(),
    }
}
