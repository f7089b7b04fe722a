// SPDX-License-Identifier: MIT OR Apache-2.0

//! What standalone mode does to the process as a whole. It is one test, so that it is alone there.

mod common;

use common::{Flag, at, builder, run};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use vsched::ErrorKind;
use vsched::time::sleep;

const MS: Duration = Duration::from_millis(1);

#[test]
fn a_runtime_is_a_good_guest() {
    let count = |folder| std::fs::read_dir(folder).unwrap().count();
    let held = || (count("/proc/self/task"), count("/proc/self/fd"));
    let before = held();
    an_earlier_handler_gets_only_its_own_signals();
    a_forked_child_leaves_the_parent_alone();
    // More than there are handles.
    (0..1100).for_each(|_| drop(builder().build().unwrap()));
    for _ in (0..10_000).take_while(|_| held() != before) {
        std::thread::sleep(MS);
    }
    assert_eq!(held(), before);
}

fn an_earlier_handler_gets_only_its_own_signals() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn handler(_: libc::c_int) {
        CALLS.fetch_add(1, Relaxed);
    }
    // SAFETY: The handler is async-signal-safe.
    unsafe { libc::signal(libc::SIGURG, handler as *const () as usize) };
    run(builder(), async {
        let stop = Flag::default();
        let stopped = stop.clone();
        let spinner = at(3000).spawn(async move { stopped.spin() }).unwrap();
        while vsched::Handle::current().stats().preemptions < 20 {
            sleep(MS).await;
        }
        stop.set();
        spinner.await.unwrap();
        // SAFETY: It has no preconditions.
        unsafe { libc::raise(libc::SIGURG) };
    });
    assert_eq!(CALLS.load(Relaxed), 1);
}

fn a_forked_child_leaves_the_parent_alone() {
    let runtime = builder().build().unwrap();
    let sleeper = runtime.spawn(async { sleep(100 * MS).await });
    // Once this has run, no other thread is busy.
    let last = at(3000).runtime(runtime.handle()).spawn(async {});
    last.unwrap().join().unwrap();
    // SAFETY: The child never returns to the harness.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let spawned = at(0).runtime(runtime.handle()).spawn(async {});
        let is_refused = spawned.is_err_and(|error| error.kind() == ErrorKind::ShutDown);
        drop(runtime);
        let works = builder().build().is_ok_and(|own| {
            own.run(async { sleep(MS).await });
            true
        });
        // SAFETY: It has no preconditions.
        unsafe { libc::_exit(if is_refused && works { 0 } else { 1 }) };
    }
    let mut status = -1;
    // SAFETY: The call writes one status.
    unsafe { libc::waitpid(child, &mut status, 0) };
    assert_eq!(status, 0);
    sleeper.join().unwrap();
}
