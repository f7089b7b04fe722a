// SPDX-License-Identifier: MIT OR Apache-2.0

//! The other processes of a measurement, their memory and their scheduling.

use std::{io, mem, panic, ptr};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use zerocopy::FromZeros;

use crate::Result;

/// A forked process, killed on drop or when its parent dies.
pub struct Child(Pid);

impl Child {
    /// Runs `main` in a new process. Call it before starting any runtime.
    pub fn fork(main: impl FnOnce() -> Result) -> Result<Self> {
        let threads = std::fs::read_dir("/proc/self/task")?.count();
        assert_eq!(threads, 1, "fork before starting threads");
        let parent = process::getpid();
        // SAFETY: There is one thread, so the child inherits no held lock.
        let pid = check(unsafe { libc::fork() })?;
        if let Some(pid) = Pid::from_raw(pid) {
            return Ok(Self(pid));
        }

        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            main()
        }));
        match outcome {
            Ok(Ok(())) => std::process::exit(0),
            Ok(Err(error)) => eprintln!("error: {error}"),
            Err(_already_printed) => {}
        }
        // The parent may be waiting for an answer that will never come.
        if process::getppid() == Some(parent) {
            let _ = process::kill_process(parent, Signal::TERM);
        }
        std::process::exit(1)
    }

    /// Waits for the process to end well.
    pub fn join(self) -> Result {
        let pid = mem::ManuallyDrop::new(self).0;
        match process::waitpid(Some(pid), WaitOptions::empty())? {
            Some((_, status)) if status.exit_status() == Some(0) => Ok(()),
            status => Err(format!("a child process failed: {status:?}").into()),
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = process::kill_process(self.0, Signal::KILL);
        let _ = process::waitpid(Some(self.0), WaitOptions::empty());
    }
}

/// A zeroed `T` that stays shared with children forked later.
pub fn shared<T: FromZeros + Sync>() -> Result<&'static T> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: The kernel picks the address, so nothing is replaced.
    let pages =
        unsafe { mmap_anonymous(ptr::null_mut(), size_of::<T>(), access, MapFlags::SHARED) };
    // SAFETY: The pages are aligned, never unmapped, and zeroed, which is a valid `T`.
    Ok(unsafe { &*pages?.cast() })
}

/// Binds this thread, and all that it starts, to the CPU that it is on.
pub fn keep_to_one_cpu() -> Result {
    keep_to([sched_getcpu()])
}

/// Binds this thread, and all that it starts, to `cpus`.
pub fn keep_to(cpus: impl IntoIterator<Item = usize>) -> Result {
    let mut set = CpuSet::new();
    cpus.into_iter().for_each(|cpu| set.set(cpu));
    sched_setaffinity(None, &set)?;
    if sched_getaffinity(None)? != set {
        return Err("this row needs CPUs 0 and 1; run `make bench SMP=2`".into());
    }
    Ok(())
}

/// Moves this thread, and all that it starts, to `SCHED_FIFO`.
pub fn enter_fifo_class() -> Result {
    set_class(libc::SCHED_FIFO, 10, 0)
        .map_err(|error| format!("cannot use SCHED_FIFO: {error}; run as root").into())
}

/// Moves this thread to `SCHED_OTHER`. A `slice_ns` of 0 is the default slice.
pub fn enter_normal_class(slice_ns: u64) -> Result {
    Ok(set_class(libc::SCHED_OTHER, 0, slice_ns)?)
}

fn set_class(policy: i32, priority: u32, slice_ns: u64) -> io::Result<()> {
    let attr = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: policy as u32,
        sched_flags: 0,
        sched_nice: 0,
        sched_priority: priority,
        sched_runtime: slice_ns,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: `attr` is valid for the size that it states.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) } as i32).map(drop)
}

fn check(result: i32) -> io::Result<i32> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}
