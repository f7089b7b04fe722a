// SPDX-License-Identifier: MIT OR Apache-2.0

//! The harness itself: every other test is worth only as much as its verdicts.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{self, Command};
use std::sync::atomic::Ordering::SeqCst;
use std::{env, thread};

use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, Signal, shared};

/// Makes this program run the specimens, whose report the real cases read.
const SPECIMENS: &str = "VSCHED_TEST_SPECIMENS";

fn main() {
    if env::var_os(SPECIMENS).is_some() {
        harness::main(cases![
            panics, aborts, exits, hangs.timeout(1), too_wide.cpus(9999), prints_domain, leaves_peer;
            peers: sleeper
        ]);
    }
    harness::main(cases![
        failures_are_not_ok, unknown_case_fails, domains_differ, leftovers_are_killed,
        log_keeps_each_writers_order, peers_take_signals;
        peers: writer, sleeper
    ]);
}

fn panics() {
    panic!("the reason");
}

fn aborts() {
    process::abort();
}

fn exits() {
    process::exit(0);
}

fn hangs() {
    sleeper(&[]);
}

fn too_wide() {
    unreachable!();
}

fn prints_domain() {
    println!("value {}", env::var("VSCHED_DOMAIN").unwrap());
}

fn leaves_peer() {
    println!("value {}", Peer::start("sleeper", [0; 0]).pid());
}

fn sleeper(_: &[String]) {
    loop {
        thread::park();
    }
}

/// Runs the named specimens, and returns the exit code and the TAP.
fn specimens(names: &[&str]) -> (i32, String) {
    let program = env::current_exe().unwrap();
    let run = Command::new(program)
        .args(names)
        .env(SPECIMENS, "1")
        .output()
        .unwrap();
    (
        run.status.code().unwrap(),
        String::from_utf8(run.stdout).unwrap(),
    )
}

fn values(tap: &str) -> Vec<&str> {
    tap.lines()
        .filter_map(|line| line.strip_prefix("# value "))
        .collect()
}

fn failures_are_not_ok() {
    let (code, tap) = specimens(&[]);
    let results: Vec<_> = tap.lines().filter(|line| !line.starts_with('#')).collect();
    let expected = [
        "TAP version 13",
        "1..6",
        "not ok 1 panics",
        "not ok 2 aborts",
        "not ok 3 exits",
        "not ok 4 hangs",
        "ok 5 prints_domain",
        "ok 6 leaves_peer",
    ];
    assert_eq!((code, &results[..]), (1, &expected[..]));
    for diagnostic in ["# the reason", "SIGABRT", "# timed out after ", "wchan"] {
        assert!(tap.contains(diagnostic), "no {diagnostic:?} in:\n{tap}");
    }
}

fn unknown_case_fails() {
    assert_eq!(specimens(&["misspelt"]), (1, String::new()));
}

fn domains_differ() {
    let (code, tap) = specimens(&["prints_domain", "prints_domain"]);
    assert_eq!(code, 0);
    assert_ne!(values(&tap)[0], values(&tap)[1]);
}

fn leftovers_are_killed() {
    let (_, tap) = specimens(&["leaves_peer"]);
    assert!(!Path::new("/proc").join(values(&tap)[0]).exists());
}

const WRITERS: u64 = 3;
const ENTRIES_EACH: u64 = 20_000;

fn writer(args: &[String]) {
    let me: u64 = args[0].parse().unwrap();
    let arrived = &shared().words[0];
    arrived.fetch_add(1, SeqCst);
    while arrived.load(SeqCst) < WRITERS {
        thread::yield_now();
    }
    (0..ENTRIES_EACH).for_each(|count| shared().log.push(count * WRITERS + me));
}

fn log_keeps_each_writers_order() {
    let writers: Vec<_> = (0..WRITERS).map(|me| Peer::start("writer", [me])).collect();
    writers.into_iter().for_each(Peer::join);
    let log = shared().log.entries();
    for me in 0..WRITERS {
        let mine = log.iter().filter(|&entry| entry % WRITERS == me);
        assert!(mine.map(|entry| entry / WRITERS).eq(0..ENTRIES_EACH));
    }
    shared().log.push_label("the end");
    assert_eq!(shared().log.labels()[log.len()..], ["the end"]);
}

fn peers_take_signals() {
    let peer = Peer::start("sleeper", [0; 0]);
    peer.stop();
    let status = std::fs::read_to_string(format!("/proc/{}/status", peer.pid())).unwrap();
    assert!(status.contains("(stopped)"), "{status}");
    peer.signal(Signal::KILL);
    assert_eq!(peer.wait().signal(), Some(libc::SIGKILL));
}
