// SPDX-License-Identifier: MIT OR Apache-2.0

//! A seat, and the hand-off of the thread that has it. All but enrolling is async-signal-safe.

use super::domain::Domain;
use super::linger;
use super::run_queue::{RunQueue, Userland};
use super::thread::{self, Thread, Wakes};
use rustix::io::Errno;
use rustix::thread::futex;
use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::*};
use vsched_uapi::*;
use vsched_vdso::arbiter::{Arbiter, Seat};
use vsched_vdso::node::Ptr;

const AWAKE: u32 = 0;
const ASLEEP: u32 = 1;

/// Threads come and go; this lives as long as the domain.
#[repr(C)]
pub(super) struct Carrier {
    seat: Seat,
    /// Under the lock that guards the seat.
    thread: UnsafeCell<Thread>,
    /// The futex on which it waits for the baton.
    sleep: AtomicU32,
    is_handing_off: AtomicBool,
    pub(super) wakes: Wakes,
}

// SAFETY: Its cells are used only under the lock that `with_arbiter` takes.
unsafe impl Send for Carrier {}
// SAFETY: As above.
unsafe impl Sync for Carrier {}

impl Carrier {
    /// A free seat, under the lock of `cpu`.
    pub(super) fn new(id: u32, shared: Ptr<vsched_carrier>, cpu: u32) -> Self {
        let seat = Seat::new(id, shared);
        seat.cpu.store(cpu, Relaxed);
        Self {
            seat,
            thread: UnsafeCell::default(),
            sleep: AtomicU32::new(AWAKE),
            is_handing_off: AtomicBool::new(false),
            wakes: Wakes::default(),
        }
    }

    pub(super) fn seat(&self) -> Ptr<Seat> {
        // SAFETY: The seat is the first field, and lives as long as the arbiters.
        unsafe { Ptr::new(NonNull::from(self).cast()) }
    }

    /// # Safety
    ///
    /// `seat` must come from [`Self::seat`], and the result must not outlive the domain.
    pub(super) unsafe fn of<'a>(seat: Ptr<Seat>) -> &'a Self {
        // SAFETY: The caller vouches for it.
        unsafe { seat.as_raw().cast().as_ref() }
    }

    /// # Safety
    ///
    /// The lock that guards the seat must be held while the result is used.
    pub(super) unsafe fn thread(&self) -> &Thread {
        // SAFETY: It is written only under that lock.
        unsafe { &*self.thread.get() }
    }

    pub(super) fn is_handing_off(&self) -> bool {
        self.is_handing_off.load(Relaxed)
    }

    /// Runs `work` under the lock that guards the seat.
    fn with_arbiter<R>(
        &self,
        domain: &Domain,
        mut work: impl FnMut(&mut Arbiter, &mut Userland<'_>) -> R,
    ) -> R {
        loop {
            let cpu = self.seat.cpu.load(Relaxed);
            let queue = domain.run_queue(cpu).expect("a seat's CPU has a keeper");
            let is_there = || self.seat.cpu.load(Acquire) == cpu;
            if let Some(result) = queue.run(|arbiter, host| is_there().then(|| work(arbiter, host)))
            {
                return result;
            }
        }
    }

    /// Gives this free seat to the calling thread, on the CPU of `queue`.
    pub(super) fn enrol(&self, domain: &Domain, queue: &RunQueue) {
        self.with_arbiter(domain, |_, _| self.seat.cpu.store(queue.cpu, Release));
        self.with_arbiter(domain, |arbiter, _| {
            // SAFETY: We hold the lock that guards the seat.
            unsafe { *self.thread.get() = Thread::current() };
            arbiter.enrol(self.seat(), queue.lane(), ptr::from_ref(self) as usize);
        });
    }

    /// Takes the seat from its thread, if it has one.
    pub(super) fn retire(&self, domain: &Domain) {
        self.with_arbiter(domain, |arbiter, host| arbiter.retire(self.seat(), host));
    }

    /// `VSCHED_IOC_HAND_OFF`, made by this carrier's thread.
    pub(super) fn hand_off(&self, domain: &Domain, timeout_ms: u32) -> Result<(), Errno> {
        let shared = self.seat.shared;
        if shared.attention.load(Relaxed) & VSCHED_ATTN_MOVED != 0
            && shared.section.load(Relaxed) & VSCHED_SECTION_OPEN != 0
        {
            // It may have just queued a task in its old lane, which this call would not read.
            return Err(Errno::XDEV);
        }
        self.is_handing_off.store(true, Relaxed);
        let result = self.wait_for_baton(domain, timeout_ms);
        self.is_handing_off.store(false, Relaxed);
        result?;
        if shared.state.load(Relaxed) == VSCHED_CARRIER_FREE {
            Err(Errno::NOTCONN)
        } else if self.follow(domain) {
            Err(Errno::XDEV)
        } else {
            Ok(())
        }
    }

    fn wait_for_baton(&self, domain: &Domain, timeout_ms: u32) -> Result<(), Errno> {
        let seat = self.seat();
        let is_seated = self.with_arbiter(domain, |arbiter, host| {
            // If it has blocked, this may be the first that anybody sees of its return.
            arbiter.unblock(seat, host);
            arbiter.hand_off(seat, host)
        });
        if !is_seated {
            return Err(Errno::NOTCONN);
        }
        let is_released = || seat.is_released.load(Acquire);
        // A call that keeps the baton says nothing of how long waits are.
        let has_timed_out =
            !is_released() && linger::before(is_released, || self.sleep(timeout_ms));
        if has_timed_out && self.with_arbiter(domain, |arbiter, host| arbiter.withdraw(seat, host))
        {
            return Err(Errno::TIMEDOUT);
        }
        Ok(())
    }

    /// Waits until its seat is released. Returns whether it has timed out.
    fn sleep(&self, timeout_ms: u32) -> bool {
        let seat = &self.seat;
        let timeout =
            (timeout_ms != 0).then(|| thread::timespec(u64::from(timeout_ms) * 1_000_000));
        let (mut has_slept, mut has_timed_out) = (false, false);
        while !has_timed_out && !seat.is_released.load(Acquire) {
            // Its waker sees that it sleeps, or it sees the release.
            self.sleep.swap(ASLEEP, AcqRel);
            if !seat.is_released.load(Acquire) {
                let result =
                    futex::wait(&self.sleep, futex::Flags::PRIVATE, ASLEEP, timeout.as_ref());
                has_slept |= result != Err(Errno::AGAIN);
                has_timed_out = result == Err(Errno::TIMEDOUT);
            }
        }
        if has_slept {
            self.wakes.note_own();
        }
        has_timed_out
    }

    /// Its seat has been released.
    pub(super) fn wake(&self) {
        if self.sleep.swap(AWAKE, AcqRel) == ASLEEP {
            let _ = futex::wake(&self.sleep, futex::Flags::PRIVATE, 1);
        }
    }

    /// Its thread joins the run queue of the CPU that it is on. Returns whether that is another.
    pub(super) fn follow(&self, domain: &Domain) -> bool {
        let queue = domain.run_queue(thread::current_cpu());
        queue.is_some_and(|queue| self.move_if(domain, queue, |_| true))
    }

    /// Reads its key again, and brings it to `queue` if its affinity has been set for that.
    pub(super) fn kick(&self, domain: &Domain, queue: &RunQueue) {
        let seat = self.seat();
        let belongs = |thread: &Thread| seat.belongs_on(queue.cpu, |cpu| thread.may_run_on(cpu));
        if !self.move_if(domain, queue, belongs) {
            self.with_arbiter(domain, |arbiter, host| arbiter.update(seat, host));
        }
    }

    fn move_if(&self, domain: &Domain, to: &RunQueue, agrees: impl Fn(&Thread) -> bool) -> bool {
        let seat = self.seat();
        let is_elsewhere = || seat.cpu.load(Relaxed) != to.cpu;
        let moves = is_elsewhere()
            && self.with_arbiter(domain, |arbiter, host| {
                let moves = seat.is_taken() && is_elsewhere() && agrees(host.thread(&seat));
                if moves {
                    arbiter.emigrate(seat, to.cpu, to.lane(), host);
                }
                moves
            });
        if moves {
            self.with_arbiter(domain, |arbiter, host| arbiter.admit(seat, host));
        }
        moves
    }
}
