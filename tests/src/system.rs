// SPDX-License-Identifier: MIT OR Apache-2.0

//! Changing and measuring the machine around a case.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io, mem, process};

const CGROUPS: &str = "/sys/fs/cgroup";

#[track_caller]
fn write(path: &Path, value: impl ToString) {
    if let Err(error) = fs::write(path, value.to_string()) {
        panic!("cannot write {}: {error}", path.display());
    }
}

/// The sum of some fields of a file in `/proc`, in bytes.
pub fn proc_bytes(file: &str, fields: &[&str]) -> usize {
    let text = fs::read_to_string(file).unwrap();
    let is_wanted = |line: &&str| fields.iter().any(|field| line.starts_with(field));
    let kilobytes = |line: &str| line.split_whitespace().nth(1)?.parse::<usize>().ok();
    let lines = text.lines().filter(is_wanted);
    lines.map(|line| kilobytes(line).unwrap() << 10).sum()
}

/// A new control group, with a cpuset and a count of memory. Dropping it moves its processes out.
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Makes the case's group.
    #[allow(clippy::new_without_default)] // It changes the machine.
    pub fn new() -> Self {
        write(
            &Path::new(CGROUPS).join("cgroup.subtree_control"),
            "+cpuset +memory",
        );
        let path = Path::new(CGROUPS).join(format!("vsched-test-{}", process::id()));
        fs::create_dir(&path).expect("cannot make a cgroup");
        Self(path)
    }

    /// Writes one of its files.
    #[track_caller]
    pub fn write(&self, file: &str, value: impl ToString) {
        write(&self.0.join(file), value);
    }

    /// Reads one of its files.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).expect("cannot read the cgroup")
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for pid in self.read("cgroup.procs").lines() {
            // It may have ended.
            let _ = fs::write(Path::new(CGROUPS).join("cgroup.procs"), pid);
        }
        let _ = fs::remove_dir(&self.0);
    }
}

/// A CPU that is offline until this is dropped.
pub struct Offline(PathBuf);

impl Offline {
    /// Takes `cpu` offline.
    pub fn new(cpu: usize) -> Self {
        let path = PathBuf::from(format!("/sys/devices/system/cpu/cpu{cpu}/online"));
        write(&path, 0);
        Self(path)
    }
}

impl Drop for Offline {
    fn drop(&mut self) {
        write(&self.0, 1);
    }
}

/// Panics with `errno` unless a C call has returned 0.
#[track_caller]
pub fn check(result: i32) {
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

/// Puts the calling thread in `SCHED_FIFO`.
pub fn become_fifo(sched_priority: i32) {
    let parameters = libc::sched_param { sched_priority };
    // SAFETY: The parameters are valid.
    check(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &parameters) });
}

/// Blocks every signal in the calling thread. This is async-signal-safe.
pub fn block_signals() {
    // SAFETY: The set is filled before it is used.
    unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
}

/// The page faults of this process so far.
pub fn faults() -> i64 {
    // SAFETY: It holds only integers, which the call fills in.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        check(libc::getrusage(libc::RUSAGE_SELF, &mut usage));
        usage.ru_minflt + usage.ru_majflt
    }
}

/// The `status` files of this process's threads, apart from its first.
fn statuses() -> impl Iterator<Item = String> {
    let first = process::id().to_string();
    let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
    threads
        .filter(move |thread| thread.file_name() != *first)
        .filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok())
}

/// Whether all of this process's threads sleep, apart from its first.
pub fn others_sleep() -> bool {
    statuses().all(|status| status.contains("State:\tS"))
}

/// The context switches so far of this process's threads, apart from its first.
pub fn context_switches() -> u64 {
    let count = |line: &str| {
        line.split_once("ctxt_switches:")?
            .1
            .trim()
            .parse::<u64>()
            .ok()
    };
    statuses()
        .map(|status| status.lines().filter_map(count).sum::<u64>())
        .sum()
}

/// The system's allocator, for a `#[global_allocator]` that counts its calls.
pub struct CountingAllocator;

static ALLOCATOR_CALLS: AtomicU64 = AtomicU64::new(0);

impl CountingAllocator {
    /// The blocks that have been allocated or freed so far.
    pub fn calls(&self) -> u64 {
        ALLOCATOR_CALLS.load(SeqCst)
    }
}

// SAFETY: It passes every call on.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATOR_CALLS.fetch_add(1, SeqCst);
        // SAFETY: The contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        ALLOCATOR_CALLS.fetch_add(1, SeqCst);
        // SAFETY: The contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}
