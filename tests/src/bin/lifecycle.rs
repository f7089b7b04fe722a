// SPDX-License-Identifier: MIT OR Apache-2.0

//! Starting in awkward places, shutting down, and forking.

use std::future::pending;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::panic::catch_unwind;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, ptr};

use rustix::process::{Pid, WaitOptions, waitpid};
use vsched::task::Kind;
use vsched::time::sleep;
use vsched::{ErrorKind, Runtime, yield_now};
use vsched_tests::cases;
use vsched_tests::harness::{self, Peer, Signal, cpus};
use vsched_tests::scene::*;
use vsched_tests::system::check;

const SPINNER: Spinner = Spinner(0);
const STARTED: Word = Word(0);
const FINISHED: Word = Word(1);
const HOUR: Duration = Duration::from_secs(3600);

fn main() {
    harness::main(cases![
        shutdown_ends_waiting_tasks, timed_shutdown_lists_what_is_left,
        shutdown_reaches_tasks_behind_a_spinner, leaving_frees_the_cpu, runtimes_leave_nothing,
        handles_fail_after_shutdown, task_can_end_its_own_runtime, forked_child_starts_afresh,
        task_can_fork, death_is_seen_though_a_child_lives, command_works_in_every_kind,
        works_with_dev_noexec;
        peers: parent, member
    ]);
}

fn shutdown_ends_waiting_tasks() {
    let (runtime, witness) = (Runtime::new().unwrap(), Arc::new(()));
    let spawn = |(kind, way)| {
        let witness = witness.clone();
        start(kind, on(&runtime, LOW), async move {
            let _witness = witness;
            STARTED.bump();
            loop {
                match way {
                    0 => pending().await,
                    1 => sleep(HOUR).await,
                    _ => yield_now().await,
                }
            }
        })
    };
    let ways = KINDS
        .into_iter()
        .flat_map(|kind| [0, 1, 2].map(|way| (kind, way)));
    let tasks = Vec::from_iter(ways.map(spawn));
    until(|| STARTED.get() == 9);
    runtime.shutdown_timeout(HOUR).unwrap();
    assert_eq!(Arc::strong_count(&witness), 1);
    assert!(
        tasks
            .into_iter()
            .all(|task| task.join().unwrap_err().is_cancelled())
    );
}

fn timed_shutdown_lists_what_is_left() {
    for (round, kind) in (1..).zip(KINDS) {
        let runtime = one_cpu();
        let (mut ours, mut theirs) = UnixStream::pair().unwrap();
        let idle = start(kind, on(&runtime, HIGH).name("idle"), pending::<()>());
        let blocked = start(kind, on(&runtime, MIDDLE).name("blocked"), async move {
            STARTED.bump();
            theirs.read(&mut [0]).unwrap()
        });
        let spinning = SPINNER.start(kind, on(&runtime, LOW).name("spinning"));
        until(|| STARTED.get() == round);
        SPINNER.await_lap();
        idle.abort();
        until(|| idle.is_finished());

        let before = Instant::now();
        let error = runtime.shutdown_timeout(50 * MS).unwrap_err();
        assert!(before.elapsed() >= 50 * MS);
        let mut names = Vec::from_iter(error.tasks().iter().map(|task| task.name().unwrap()));
        names.sort();
        assert_eq!(names, ["blocked", "spinning"]);
        assert!(
            error
                .to_string()
                .contains(&format!("\"spinning\" ({kind})")),
            "{error}"
        );

        ours.write_all(b"x").unwrap();
        SPINNER.stop();
        assert_eq!(blocked.join().unwrap(), 1);
        spinning.join().unwrap();
    }
}

/// Tasks that only wait must end, and so run their destructors, though a spinner outranks them.
fn shutdown_reaches_tasks_behind_a_spinner() {
    let runtime = one_cpu();
    let waiting = KINDS.map(|kind| {
        start(kind, on(&runtime, LOW), async {
            STARTED.bump();
            pending::<()>().await;
        })
    });
    // This runs once they all wait. One that the spinner preempted would count as spinning too.
    on(&runtime, LOW).spawn(async {}).unwrap().join().unwrap();
    assert_eq!(STARTED.get(), 3);
    SPINNER.start(Kind::Coroutine, on(&runtime, HIGH));
    SPINNER.await_lap();
    std::thread::scope(|scope| {
        scope.spawn(|| runtime.shutdown_timeout(HOUR).unwrap());
        waiting
            .into_iter()
            .for_each(|task| assert!(task.join().unwrap_err().is_cancelled()));
        SPINNER.stop();
    });
}

fn leaving_frees_the_cpu() {
    let (leaver, stayer) = (one_cpu(), one_cpu());
    let spinning = SPINNER.start(Kind::Coroutine, on(&leaver, HIGH));
    SPINNER.await_lap();
    let waiting = stayer.spawn(async { FINISHED.bump() });
    assert!(!FINISHED.is_set());
    leaver.shutdown_timeout(Duration::ZERO).unwrap_err();
    waiting.join().unwrap();
    SPINNER.stop();
    spinning.join().unwrap();
}

fn runtimes_leave_nothing() {
    let count = |path| fs::read_dir(path).unwrap().count();
    let holdings = || {
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        (
            count("/proc/self/task"),
            count("/proc/self/fd"),
            maps.matches("vsched").count(),
        )
    };
    let before = holdings();
    for _ in 0..3 {
        let runtime = Runtime::new().unwrap();
        KINDS
            .into_iter()
            .for_each(|kind| drop(start(kind, on(&runtime, LOW), sleep(HOUR))));
        runtime.run(sleep(MS));
        assert!(holdings().2 > 0);
    }
    until(|| holdings() == before);
}

fn handles_fail_after_shutdown() {
    let runtime = Runtime::new().unwrap();
    let handle = runtime.handle().clone();
    drop(runtime);
    let builder = || at(LOW).runtime(&handle);
    let errors = [
        builder().spawn(async {}).unwrap_err(),
        builder().spawn_thread(|| {}).unwrap_err(),
        // SAFETY: It does nothing.
        unsafe { builder().spawn_green(|| {}) }.unwrap_err(),
    ];
    assert_eq!(errors.map(|error| error.kind()), [ErrorKind::ShutDown; 3]);
}

fn task_can_end_its_own_runtime() {
    for kind in KINDS {
        let runtime = Runtime::new().unwrap();
        let other = start(kind, on(&runtime, LOW), pending::<()>());
        let builder = on(&runtime, HIGH);
        let task = start(kind, builder, async {
            runtime.shutdown_timeout(HOUR).is_ok()
        });
        assert!(task.join().unwrap());
        assert!(other.join().unwrap_err().is_cancelled());
    }
}

/// Runs `work` in a forked child, which then ends.
fn fork(work: impl FnOnce()) -> Pid {
    // SAFETY: The C library keeps `malloc` usable in the child, which never returns from here.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(
                catch_unwind(std::panic::AssertUnwindSafe(work))
                    .is_err()
                    .into(),
            ),
            child => Pid::from_raw(child).unwrap(),
        }
    }
}

fn reap(child: Pid) {
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0), "{status:?}");
}

fn assert_a_new_runtime_works(cpus: usize) {
    let runtime = Runtime::new().unwrap();
    assert_eq!(runtime.handle().cpus().len(), cpus);
    for kind in KINDS {
        start(kind, on(&runtime, HIGH), sleep(MS)).join().unwrap();
    }
}

fn forked_child_starts_afresh() {
    let mut runtime = Some(Runtime::new().unwrap());
    let gate = Gate::leak();
    let mut task = Some(start(
        Kind::Coroutine,
        on(runtime.as_ref().unwrap(), LOW),
        gate.pass(),
    ));
    until(|| gate.is_awaited());
    reap(fork(|| {
        let (runtime, task) = (runtime.take().unwrap(), task.take().unwrap());
        let error = on(&runtime, LOW).spawn(async {}).unwrap_err();
        assert!(
            error.to_string().contains("belongs to the parent"),
            "{error}"
        );
        gate.open();
        task.abort();
        task.task().set_priority(vsched::Priority::MOST_URGENT);
        assert!(
            task.join()
                .unwrap_err()
                .to_string()
                .contains("belongs to the parent")
        );
        assert_eq!(runtime.handle().stats(), vsched::Stats::default());
        drop(runtime);
        assert_a_new_runtime_works(cpus());
    }));
    let task = task.unwrap();
    assert!(!task.is_finished());
    gate.open();
    task.join().unwrap();
}

fn task_can_fork() {
    let (runtime, cpus) = (Runtime::new().unwrap(), cpus());
    for kind in KINDS {
        let task = start(kind, on(&runtime, LOW), async move {
            reap(fork(|| {
                assert!(vsched::task::try_current().is_none());
                assert_a_new_runtime_works(cpus);
            }));
            sleep(MS).await;
        });
        task.join().unwrap();
    }
}

/// Holds the baton, and has a child that keeps its files open.
fn parent(_: &[String]) {
    let runtime = one_cpu();
    fork(|| {
        STARTED.bump();
        until(|| FINISHED.is_set());
        assert_a_new_runtime_works(cpus());
        FINISHED.bump();
    });
    SPINNER
        .start(Kind::Coroutine, on(&runtime, HIGH))
        .join()
        .unwrap();
}

fn death_is_seen_though_a_child_lives() {
    let runtime = one_cpu();
    let peer = Peer::start("parent", [0; 0]);
    until(|| STARTED.is_set());
    SPINNER.await_lap();
    let waiting = runtime.spawn(async {});
    assert!(!waiting.is_finished());
    peer.signal(Signal::KILL);
    waiting.join().unwrap();
    assert!(!peer.wait().success());
    // With no member left, the domain is gone, and can start again with other settings.
    drop(runtime);
    until(|| {
        Runtime::builder()
            .policy(vsched::Policy::Fair)
            .build()
            .is_ok()
    });
    FINISHED.bump();
    until(|| FINISHED.get() == 2);
}

/// Its argument is the number of CPUs that it must find.
fn member(args: &[String]) {
    assert_a_new_runtime_works(args[0].parse().unwrap());
}

fn command_works_in_every_kind() {
    let (runtime, cpus) = (Runtime::new().unwrap(), cpus());
    SPINNER.start(Kind::Coroutine, on(&runtime, LOW));
    for kind in KINDS {
        let task = start(kind, on(&runtime, HIGH), async move {
            let output = Command::new("echo").arg("hello").output().unwrap();
            assert_eq!(output.stdout, b"hello\n");
            // `posix_spawn` passes the carrier's one CPU on. A hook turns it into a `fork`.
            Peer::start("member", [1]).join();
            let mut command = Peer::command("member");
            // SAFETY: The hook does nothing.
            unsafe { command.pre_exec(|| Ok(())) };
            Peer::spawn(command.arg(cpus.to_string())).join();
        });
        task.join().unwrap();
    }
    SPINNER.stop();
}

fn works_with_dev_noexec() {
    let mount = |path: &std::ffi::CStr, flags| {
        // SAFETY: The path is a C string, and these flags need nothing else.
        check(unsafe { libc::mount(ptr::null(), path.as_ptr(), ptr::null(), flags, ptr::null()) });
    };
    // SAFETY: It only gives this process mounts of its own.
    check(unsafe { libc::unshare(libc::CLONE_NEWNS) });
    mount(c"/", libc::MS_REC | libc::MS_PRIVATE);
    mount(c"/dev", libc::MS_REMOUNT | libc::MS_BIND | libc::MS_NOEXEC);
    let flags = rustix::fs::statvfs("/dev/vsched").unwrap().f_flag;
    assert!(flags.contains(rustix::fs::StatVfsMountFlags::NOEXEC));
    assert_a_new_runtime_works(cpus());
}
