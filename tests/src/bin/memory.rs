// SPDX-License-Identifier: MIT OR Apache-2.0

//! What waiting tasks and idle members cost in memory.

use std::future::pending;
use std::{fs, hint};
use vsched::task::Kind;
use vsched::{Builder, Runtime};
use vsched_tests::cases;
use vsched_tests::harness::{self, cpus};
use vsched_tests::kinds::{in_order, start};
use vsched_tests::system::proc_bytes;

fn main() {
    harness::main(cases![
        a_coroutine_costs_96_bytes_beyond_its_future,
        a_green_thread_costs_two_pages,
        an_idle_member_costs_256_kb_a_cpu,
    ]);
}

fn anonymous() -> usize {
    proc_bytes("/proc/self/smaps_rollup", &["Anonymous:"])
}

fn page_tables() -> usize {
    proc_bytes("/proc/self/status", &["VmPTE:"])
}

/// What each of `count` tasks from `spawn` adds to `used`, once they all wait.
fn cost_of(count: usize, used: fn() -> usize, spawn: impl Fn() + Send) -> usize {
    in_order(async move {
        spawn();
        vsched::yield_now().await;
        let before = used();
        (0..count).for_each(|_| spawn());
        vsched::yield_now().await;
        (used() - before) / count
    })
}

fn a_coroutine_costs_96_bytes_beyond_its_future() {
    let future = || async {
        let data = hint::black_box([1_u64; 7]);
        pending::<()>().await;
        hint::black_box(data);
    };
    let cost = cost_of(100_000, anonymous, || drop(vsched::spawn(future())));
    assert!(
        (1..=96).contains(&(cost - size_of_val(&future()))),
        "{cost} bytes"
    );
}

fn a_green_thread_costs_two_pages() {
    let spawn = || drop(start(Kind::Green, Builder::new(), pending::<()>()));
    let cost = cost_of(2000, || anonymous() + page_tables(), spawn);
    assert!((4096..=8192).contains(&cost), "{cost} bytes");
}

fn an_idle_member_costs_256_kb_a_cpu() {
    const MEMBERS: usize = 16;
    let used = || {
        // The counts of each CPU are folded in on demand.
        let _ = fs::read("/proc/sys/vm/stat_refresh");
        proc_bytes(
            "/proc/meminfo",
            &[
                "AnonPages:",
                "Shmem:",
                "SUnreclaim:",
                "PageTables:",
                "KernelStack:",
            ],
        ) + mapped_by_module()
    };
    let member = |_| {
        let runtime = Runtime::new().unwrap();
        for cpu in 0..cpus() {
            let builder = Builder::new().runtime(runtime.handle()).cpu(cpu);
            builder.spawn(vsched::yield_now()).unwrap().join().unwrap();
        }
        runtime
    };
    let _first = member(0);
    let before = used();
    let _members = Vec::from_iter((0..MEMBERS).map(member));
    let cost = (used() - before) / MEMBERS / cpus();
    println!("{cost} bytes a CPU");
    assert!(cost <= 256 << 10, "{cost} bytes");
}

/// The module's own pages are in no count of `/proc/meminfo`.
fn mapped_by_module() -> usize {
    let text = fs::read_to_string("/proc/self/smaps").unwrap();
    let areas = text.split("/dev/vsched").skip(1);
    let resident = |area: &str| {
        area.split_once("Rss:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<usize>()
            .unwrap()
    };
    areas.map(resident).sum::<usize>() << 10
}
