// SPDX-License-Identifier: MIT OR Apache-2.0

//! The module's part, played by this process for a domain of which it is the only member.
//!
//! The lanes and the arbiters are the core's, as with the module. Only what is under them differs.
//!
//! | In the module | Here |
//! | --- | --- |
//! | A hand-off sleeps in an ioctl | It sleeps on a futex, or yields: [`carrier`], [`linger`] |
//! | Timers and other CPUs interrupt | They wake a thread on each CPU: [`keeper`] |
//! | Callbacks on a file's wait queues | The keeper's epoll: [`watch`] |
//! | Tracepoints see a carrier block | The tick reads its clock and `/proc`: [`thread`] |
//!
//! Lock order: the roster or the watches, then one run queue.

mod carrier;
mod domain;
mod keeper;
mod linger;
mod run_queue;
mod thread;
mod watch;

use crate::lock::Lock;
use crate::runtime::fork::Generation;
use crate::{Error, ErrorKind, Result};
use domain::Domain;
use rustix::io::Errno;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::*};
use std::thread::JoinHandle;
use std::{mem, ptr};
use vsched_uapi::*;
use vsched_vdso::cpus::CpuMask;
use vsched_vdso::kernel::{Kernel, Linux};

pub(crate) use thread::SIGNAL_CODE;

const MAX_DOMAINS: usize = 1024;

/// The domains by handle. A signal handler reads it, so it has no lock.
static DOMAINS: [AtomicPtr<Domain>; MAX_DOMAINS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MAX_DOMAINS];

pub(super) struct Standalone {
    domain: Arc<Domain>,
    handle: usize,
    keepers: Lock<Vec<JoinHandle<()>>>,
    generation: Generation,
}

impl Standalone {
    /// Makes the domain, and starts a keeper on each of `cpus`.
    pub(super) fn start(
        settings: &vsched_settings,
        cpus: CpuMask,
        fifo_priority: Option<u8>,
    ) -> Result<(Self, vsched_attach)> {
        thread::check_proc()?;
        let (domain, attach) = Domain::new(settings, cpus)?;
        let domain = Arc::new(domain);
        let address = Arc::as_ptr(&domain).cast_mut();
        let claim = |slot: &AtomicPtr<Domain>| {
            let claimed = slot.compare_exchange(ptr::null_mut(), address, Release, Relaxed);
            claimed.is_ok()
        };
        let handle = DOMAINS.iter().position(claim).ok_or_else(|| {
            let text = format!(
                "a process has at most {MAX_DOMAINS} standalone runtimes: drop some, with their handles and tasks"
            );
            Error::new(ErrorKind::Limit, text)
        })?;
        // If a keeper cannot start, dropping this ends those that have.
        let this = Self {
            domain,
            handle,
            keepers: Lock::default(),
            generation: Generation::current(),
        };
        for cpu in cpus.iter() {
            let keeper = keeper::start(this.domain.clone(), cpu, fifo_priority.is_some())?;
            let raised = fifo_priority.map(|priority| keeper::outrank(&keeper, priority));
            this.keepers.lock().push(keeper);
            raised.transpose()?;
        }
        Ok((this, attach))
    }

    pub(super) fn handle(&self) -> i32 {
        self.handle as i32
    }

    /// The calls of `vsched.h` that make sense with one member.
    #[inline(never)]
    pub(super) fn call(&self, command: u32, argument: usize) -> Result<u32, Errno> {
        let (low, source) = (argument as u32, argument >> VSCHED_WATCH_SOURCE_SHIFT);
        match command {
            VSCHED_IOC_ENROL => return self.domain.enrol(low),
            VSCHED_IOC_WATCH => self.domain.watch(source as u32, low as i32)?,
            VSCHED_IOC_UNBIND => self.domain.unwatch(low)?,
            VSCHED_IOC_DETACH => self.leave(),
            _ => return Err(Errno::NOTTY),
        }
        Ok(0)
    }

    pub(super) fn note_move(&self, id: u32) {
        let domain = &*self.domain;
        domain.carrier(id).map(|carrier| carrier.follow(domain));
    }

    pub(super) fn note_exit(&self, id: u32) {
        self.domain.retire(id);
    }

    fn leave(&self) {
        self.domain.close();
        let keepers = mem::take(&mut *self.keepers.lock());
        keepers.into_iter().for_each(|keeper| drop(keeper.join()));
    }

    /// Makes a lane's call, and returns 0 or a negative errno.
    fn with_domain(handle: i32, call: impl FnOnce(&Domain) -> Result<(), Errno>) -> i32 {
        // SAFETY: A handle is known only to the lanes, which their host outlives.
        let domain = unsafe { &*DOMAINS[handle as usize].load(Acquire) };
        call(domain).map_or_else(|errno| -errno.raw_os_error(), |()| 0)
    }
}

impl Drop for Standalone {
    fn drop(&mut self) {
        if self.generation.has_passed() {
            // The keepers and their timers are the parent's.
            return mem::forget(mem::take(&mut self.keepers));
        }
        self.leave();
        DOMAINS[self.handle].store(ptr::null_mut(), Relaxed);
    }
}

impl Kernel for Standalone {
    #[inline(never)]
    fn hand_off(handle: i32, carrier: u32, timeout_ms: u32) -> i32 {
        Self::with_domain(handle, |domain| {
            let carrier = domain.carrier(carrier).ok_or(Errno::INVAL)?;
            carrier.hand_off(domain, timeout_ms)
        })
    }

    #[inline(never)]
    fn kick(handle: i32, cpu: u32, carrier: u32) -> i32 {
        Self::with_domain(handle, |domain| domain.kick(cpu, carrier))
    }

    #[inline]
    fn wait(word: &AtomicU32, value: u32) {
        Linux::wait(word, value);
    }

    #[inline]
    fn wake(word: &AtomicU32) {
        Linux::wake(word);
    }
}
