// SPDX-License-Identifier: MIT OR Apache-2.0

//! Joining and leaving a domain.

use std::fs;
use std::time::Duration;
use vsched::{Builder, ErrorKind, Handle, Policy, Priority, Runtime};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, cpus};
use vsched_tests::scene::assert_names;
use vsched_uapi::{VSCHED_MAX_DOMAINS, VSCHED_MAX_MEMBERS};

fn main() {
    harness::main(cases![
        runs_a_future_that_borrows,
        passes_a_panic_on,
        leaves_nothing_behind,
        serves_plain_threads,
        two_runtimes_join_each_others_tasks,
        refuses_bad_settings,
        names_the_limits_on_domains_and_members.max_cpus(1),
        refuses_to_spawn_without_a_runtime,
        says_what_to_do_without_the_module;
        peers: without_device
    ]);
}

fn runs_a_future_that_borrows() {
    let mut seen = Vec::new();
    let priority = vsched::run(async {
        seen.extend(Handle::current().cpus());
        assert_eq!(vsched::task::current().name(), Some("main"));
        vsched::task::current().priority()
    });
    assert_eq!(priority.unwrap(), Priority::DEFAULT);
    assert_eq!(seen, Vec::from_iter(0..cpus()));
}

fn passes_a_panic_on() {
    let payload = std::panic::catch_unwind(|| vsched::run(async { panic!("mine") })).unwrap_err();
    assert_eq!(payload.downcast_ref(), Some(&"mine"));
}

fn leaves_nothing_behind() {
    let count = |folder| fs::read_dir(folder).unwrap().count();
    let is_mapped = || {
        fs::read_to_string("/proc/self/maps")
            .unwrap()
            .contains("/dev/vsched")
    };
    let files = count("/proc/self/fd");
    for round in 0..20 {
        let answer = vsched::run(async move {
            assert!(is_mapped());
            drop(vsched::spawn(std::future::pending::<()>()));
            vsched::thread::spawn(move || round).await.unwrap()
        });
        assert_eq!(answer.unwrap(), round);
    }
    // A carrier's thread ends a moment after it has left the crew.
    while count("/proc/self/task") > 1 {
        std::thread::yield_now();
    }
    assert_eq!(count("/proc/self/fd"), files);
    assert!(!is_mapped());
}

fn serves_plain_threads() {
    let runtime = Runtime::new().unwrap();
    assert_eq!(runtime.spawn(async { 1 }).join().unwrap(), 1);
    let two = runtime.block_on(async {
        assert!(vsched::task::try_current().is_none());
        vsched::time::sleep(Duration::from_millis(1)).await;
        vsched::spawn(async { 2 }).await
    });
    assert_eq!(two.unwrap(), 2);
    let handle = runtime.handle().clone();
    drop(runtime);
    let error = Builder::new().runtime(&handle).spawn(async {}).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ShutDown);
}

fn two_runtimes_join_each_others_tasks() {
    let (first, second) = (Runtime::new().unwrap(), Runtime::new().unwrap());
    let sum = first.run(async {
        let mut sum = 0;
        for number in 0..100 {
            sum += second.spawn(async move { number }).await.unwrap();
        }
        sum
    });
    assert_eq!(sum, 4950);
}

fn names_the_limits_on_domains_and_members() {
    fn fill(limit: u32, domain: fn(u32) -> String) -> Vec<Runtime> {
        let join = |index| Runtime::builder().domain(domain(index)).build();
        let full = Vec::from_iter((0..limit).map(|index| join(index).unwrap()));
        assert_names(join(limit).unwrap_err(), limit);
        full
    }
    fill(VSCHED_MAX_DOMAINS, |index| format!("limit-{index}"));
    let full = fill(VSCHED_MAX_MEMBERS, |_| "limit".into());
    let _entered = full[0].enter();
    let probe = vsched::probe::Probe::start(0, vsched::Priority::DEFAULT, Duration::from_secs(1));
    assert_names(probe.unwrap_err(), VSCHED_MAX_MEMBERS);
}

fn refuses_bad_settings() {
    let _first = Runtime::builder().policy(Policy::Fair).build().unwrap();
    let builder = Runtime::builder;
    for (builder, kind, text) in [
        (
            builder().domain(""),
            ErrorKind::InvalidInput,
            "1 to 63 bytes",
        ),
        (
            builder().domain("x".repeat(64)),
            ErrorKind::InvalidInput,
            "1 to 63 bytes",
        ),
        (
            builder().cpus([cpus()]),
            ErrorKind::InvalidInput,
            "choose among [0",
        ),
        (
            builder().cpus(0..),
            ErrorKind::InvalidInput,
            "does not have CPU",
        ),
        (builder().cpus([]), ErrorKind::InvalidInput, "empty"),
        (
            builder().time_slice(Duration::MAX),
            ErrorKind::InvalidInput,
            "1 to 1000",
        ),
        (
            builder().starved_share(51),
            ErrorKind::InvalidInput,
            "0 to 50",
        ),
        (
            builder().thread_stack_size(1),
            ErrorKind::InvalidInput,
            "16 KB to 1 GB",
        ),
        (
            builder().policy(Policy::Fifo),
            ErrorKind::Incompatible,
            "has the policy Fair",
        ),
        (
            builder().owner(4242),
            ErrorKind::PermissionDenied,
            "user 4242 has no domain",
        ),
    ] {
        let error = builder.build().unwrap_err();
        assert!(
            error.kind() == kind && error.to_string().contains(text),
            "{text}: {error}"
        );
    }
    assert!(
        Priority::try_from(4096)
            .unwrap_err()
            .to_string()
            .contains("0 to 4095")
    );
}

fn refuses_to_spawn_without_a_runtime() {
    let error = Builder::new().spawn(async {}).unwrap_err();
    assert!(error.to_string().contains("vsched::run"), "{error}");
}

fn says_what_to_do_without_the_module() {
    Peer::start("without_device", [""; 0]).join();
}

fn without_device(_: &[String]) {
    rustix::process::chroot("/tmp").unwrap();
    let error = vsched::run(async {}).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NoModule);
    assert!(error.to_string().contains("insmod vsched.ko"), "{error}");
}
