// SPDX-License-Identifier: MIT OR Apache-2.0

//! What a process can learn of its own threads. Nothing here allocates, but for errors.

use crate::{Error, ErrorKind, Result};
use libc::c_int;
use rustix::fs::{Mode, OFlags};
use rustix::process::Pid;
use rustix::time::{ClockId, Timespec};
use std::cell::Cell;
use std::ffi::CStr;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{mem, str};

/// The `si_code` of our `SIGURG`. A process may use any negative one that Linux does not.
pub(crate) const SIGNAL_CODE: c_int = -0x76;

const SECOND: u64 = 1_000_000_000;

/// Monotonic nanoseconds.
pub(super) fn now() -> u64 {
    let time = rustix::time::clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub(super) fn timespec(nanoseconds: u64) -> Timespec {
    Timespec {
        tv_sec: (nanoseconds / SECOND) as _,
        tv_nsec: (nanoseconds % SECOND) as _,
    }
}

pub(super) fn current_cpu() -> u32 {
    rustix::thread::sched_getcpu() as u32
}

/// Fails unless `/proc` shows this process's threads.
pub(super) fn check_proc() -> Result<()> {
    Thread::current().state().map(drop).map_err(|cause| {
        let text = format!(
            "standalone mode cannot read /proc/self/task: {cause}; mount /proc for this PID namespace"
        );
        Error::new(ErrorKind::Os, text)
    })
}

/// A thread that has not exited.
#[derive(Default)]
pub(super) struct Thread {
    id: libc::pid_t,
    clock: libc::clockid_t,
    is_real_time: Cell<Option<bool>>,
    /// Its CPU time at the last look, and when that was.
    seen: Cell<(u64, u64)>,
}

/// How much a thread has run between two looks.
pub(super) struct Usage {
    pub(super) ran_ns: u64,
    elapsed_ns: u64,
}

impl Usage {
    pub(super) fn was_busy(&self) -> bool {
        self.ran_ns >= self.elapsed_ns - self.elapsed_ns / 8
    }
}

/// The last time that a thread is known to have woken.
///
/// One that has been woken and has not run yet is still inside its system call, which a signal
/// would fail with `EINTR`.
#[derive(Default)]
pub(super) struct Wakes {
    sleeps: AtomicU64,
    /// Its CPU time when that count was first seen.
    ran: AtomicU64,
}

impl Wakes {
    /// The calling thread has just woken.
    pub(super) fn note_own(&self) {
        // SAFETY: All zeros is a valid `rusage`, and the call writes one.
        let usage = unsafe {
            let mut usage = mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage
        };
        self.ran.store(0, Relaxed);
        self.sleeps.store(usage.ru_nvcsw as u64, Relaxed);
    }

    /// Whether `thread` is known to have run since the last of its `sleeps`.
    pub(super) fn has_run_since(&self, sleeps: u64, thread: &Thread) -> bool {
        let ran = thread.ran();
        if self.sleeps.swap(sleeps, Relaxed) != sleeps {
            self.ran.store(ran, Relaxed);
        }
        ran > self.ran.load(Relaxed)
    }
}

impl Thread {
    pub(super) fn current() -> Self {
        let mut this = Self {
            id: rustix::thread::gettid().as_raw_pid(),
            ..Self::default()
        };
        // SAFETY: The thread is alive, and the call writes one clock id.
        unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut this.clock) };
        this
    }

    /// Its CPU time, in nanoseconds.
    fn ran(&self) -> u64 {
        // SAFETY: All zeros is a time, and the call writes one.
        let time = unsafe {
            let mut time = mem::zeroed();
            libc::clock_gettime(self.clock, &mut time);
            time
        };
        time.tv_sec as u64 * SECOND + time.tv_nsec as u64
    }

    /// Takes another look at its clock.
    pub(super) fn usage(&self) -> Usage {
        let (ran, now) = (self.ran(), now());
        let (had_run, then) = self.seen.replace((ran, now));
        Usage {
            ran_ns: ran.saturating_sub(had_run),
            elapsed_ns: now.saturating_sub(then),
        }
    }

    /// If that cannot be read, say for want of a file descriptor, it counts as blocked.
    pub(super) fn is_runnable(&self) -> bool {
        self.state().is_ok_and(|state| state == b'R')
    }

    /// [`Self::is_runnable`] for one that had blocked, and cheap while it sleeps on. A real-time
    /// thread that wakes behind its equal does not run, so its clock says nothing.
    pub(super) fn has_woken(&self) -> bool {
        (self.usage().ran_ns != 0 || self.is_real_time()) && self.is_runnable()
    }

    fn is_real_time(&self) -> bool {
        let is_real_time = self.is_real_time.get().unwrap_or_else(|| {
            // SAFETY: It has no preconditions.
            let policy = unsafe { libc::sched_getscheduler(self.id) } & !libc::SCHED_RESET_ON_FORK;
            matches!(policy, libc::SCHED_FIFO | libc::SCHED_RR)
        });
        self.is_real_time.set(Some(is_real_time));
        is_real_time
    }

    /// Reads as much of its `file` in `/proc` as fits.
    fn read<'a>(&self, file: &str, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let mut path = [0; 40];
        write!(&mut path[..], "/proc/self/task/{}/{file}", self.id)?;
        let path = CStr::from_bytes_until_nul(&path).unwrap_or_default();
        let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let length = rustix::io::read(file, &mut *buffer)?;
        Ok(&buffer[..length])
    }

    /// How often it has slept, or `None` if it is asleep now.
    pub(super) fn sleeps_if_runnable(&self) -> Option<u64> {
        let mut buffer = [0; 4096];
        let text = self.read("status", &mut buffer).ok()?;
        let lines = || text.split(|&byte| byte == b'\n');
        let field = |name: &[u8]| lines().find_map(|line| line.strip_prefix(name));
        field(b"State:\tR")?;
        // With hundreds of groups, it is past the buffer.
        let count = field(b"voluntary_ctxt_switches:\t").and_then(|it| str::from_utf8(it).ok());
        Some(count.and_then(|it| it.parse().ok()).unwrap_or(0))
    }

    /// The letter that `ps` shows.
    fn state(&self) -> io::Result<u8> {
        let mut buffer = [0; 48];
        let text = self.read("stat", &mut buffer)?;
        // It starts `ID (NAME) STATE`. The name is short and may hold anything; numbers follow.
        let name_end = text.iter().rposition(|&byte| byte == b')');
        let state = name_end.and_then(|end| text.get(end + 2));
        state.copied().ok_or(io::ErrorKind::InvalidData.into())
    }

    pub(super) fn may_run_on(&self, cpu: u32) -> bool {
        rustix::thread::sched_getaffinity(Pid::from_raw(self.id))
            .is_ok_and(|cpus| cpus.is_set(cpu as usize))
    }

    /// Sends it `SIGURG`: `tgkill`, with a code that tells this from the program's own signals.
    pub(super) fn interrupt(&self) {
        // SAFETY: All zeros is a valid `siginfo_t`, which the call only reads.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            info.si_code = SIGNAL_CODE;
            let (process, signal) = (libc::getpid(), libc::SIGURG);
            libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, self.id, signal, &info);
        }
    }
}
