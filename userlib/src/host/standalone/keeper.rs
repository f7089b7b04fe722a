// SPDX-License-Identifier: MIT OR Apache-2.0

//! The thread that does a CPU's interrupt work: its alarm, calls from other CPUs, and files.

use super::domain::Domain;
use super::thread::timespec;
use crate::carrier::{set_affinity, set_fifo};
use crate::runtime::fork;
use crate::{Error, ErrorKind, Result};
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use std::cell::Cell;
use std::mem::{self, MaybeUninit};
use std::os::fd::OwnedFd;
use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

/// The epoll data of the timer, which no watch has.
const ALARM: u64 = 0;

/// The shortest slice that Linux grants.
const SLICE_NS: u64 = 100_000;

thread_local! {
    static CPU: Cell<Option<u32>> = const { Cell::new(None) };
}

/// The CPU that the calling thread is the keeper of.
pub(super) fn cpu() -> Option<u32> {
    CPU.get()
}

/// What a keeper sleeps on.
pub(super) struct Bell {
    pub(super) epoll: OwnedFd,
    timer: OwnedFd,
}

impl Bell {
    pub(super) fn new() -> Result<Self> {
        let open = || {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
            let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
            epoll::add(&epoll, &timer, epoll::EventData::new_u64(ALARM), flags)?;
            Ok(Self { epoll, timer })
        };
        open().map_err(|cause: Errno| {
            let text = format!(
                "cannot open standalone mode's two files for each CPU: {cause}; raise RLIMIT_NOFILE, or use fewer CPUs"
            );
            Error::new(ErrorKind::Limit, text)
        })
    }

    /// Rings at `time`, in place of any earlier request.
    pub(super) fn set(&self, time: u64) {
        let once = Itimerspec {
            it_interval: timespec(0),
            it_value: timespec(time),
        };
        // It fails only for a bad file or time.
        let _ = timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &once);
    }
}

/// Starts the keeper of `cpu`. If it `is_real_time`, [`outrank`] must follow.
pub(super) fn start(domain: Arc<Domain>, cpu: u32, is_real_time: bool) -> Result<JoinHandle<()>> {
    let thread = thread::Builder::new().name(format!("vsched-keep/{cpu}"));
    let keeper = fork::spawn(thread.stack_size(64 << 10), move || {
        if !is_real_time {
            shorten_slice();
        }
        keep(&domain, cpu)
    });
    keeper.map_err(crate::carrier::thread_error)
}

/// Lets `keeper` preempt carriers that are `SCHED_FIFO` at `priority`.
pub(super) fn outrank(keeper: &JoinHandle<()>, priority: u8) -> Result<()> {
    let above = priority + 1;
    set_fifo(keeper.as_pthread_t(), above).map_err(|cause| {
        let text = format!(
            "standalone mode needs SCHED_FIFO {above} too, for its timers: {cause}; ask for a lower priority, or raise RLIMIT_RTPRIO"
        );
        Error::new(ErrorKind::PermissionDenied, text)
    })
}

fn keep(domain: &Domain, cpu: u32) {
    let queue = domain.run_queue(cpu).expect("the CPU is the runtime's");
    let bell = queue.bell.as_ref().expect("the CPU is the runtime's");
    CPU.set(Some(cpu));
    // On another CPU it still does its work, only later.
    let _ = set_affinity(None, [cpu]);

    let mut buffer = [MaybeUninit::<epoll::Event>::uninit(); 256];
    while !domain.is_closed() {
        let events = match epoll::wait(&bell.epoll, &mut buffer, None) {
            Ok((events, _)) => events,
            Err(Errno::INTR) => continue,
            Err(cause) => panic!("the program has closed a file of the runtime: {cause}"),
        };
        let has_rung = events.iter().any(|event| { event.data }.u64() == ALARM);
        if events.len() > usize::from(has_rung) {
            domain.fire_watches(events);
        }
        if let Some(nudge) = has_rung.then(|| queue.ring()).flatten() {
            domain.offer_elsewhere(&nudge, cpu);
        }
    }
}

/// From Linux 6.12 on, a thread that wakes preempts one with a longer slice. Earlier ones ignore it.
fn shorten_slice() {
    // SAFETY: All zeros is a valid `sched_attr`, and the calls touch no more than its size.
    unsafe {
        let mut attributes: libc::sched_attr = mem::zeroed();
        let (address, size) = (&raw mut attributes, size_of::<libc::sched_attr>());
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, address, size, 0) == 0;
        if is_known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = SLICE_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
