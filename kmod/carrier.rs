// SPDX-License-Identifier: GPL-2.0

//! A thread that runs a member's tasks, and its hand-off.

use super::linger::{Exit, Lingers, MAX_DETOURS};
use super::member::Member;
use super::run_queue::{Linux, RunQueue};
use super::sys::{self, Process, Thread, errno};
use super::threads;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*, compiler_fence};
use kernel::{bindings, prelude::*};
use vsched_uapi::*;
use vsched_vdso::arbiter::{Arbiter, Seat};
use vsched_vdso::key::Key;
use vsched_vdso::node::Ptr;

/// A seat of a member. Threads come and go; this lives as long as the member.
///
/// # Invariants
///
/// `member` owns this, and `seat.cpu` is one of its domain's CPUs.
#[repr(C)]
pub(crate) struct Carrier {
    seat: Seat,
    member: NonNull<Member>,
    /// The id of its thread, or 0 once the seat may be taken again.
    thread: AtomicUsize,
    /// The address space that its thread enrolled in. Only for comparing.
    mm: AtomicUsize,
    /// Until it is first granted the baton or moved, it may be on any CPU: its starter pins it late.
    is_placed: AtomicBool,
    pub(crate) lingers: Lingers,
    // Only its thread writes the rest.
    /// Whether it is a thread of the process that attached, and not just in that address space.
    is_of_attacher: AtomicBool,
    is_handing_off: AtomicBool,
    has_blocked: AtomicBool,
}

// SAFETY: The seat's cells are used only under the lock that `with_arbiter` takes.
unsafe impl Send for Carrier {}
// SAFETY: As above.
unsafe impl Sync for Carrier {}

impl Carrier {
    /// # Safety
    ///
    /// `member` must own the result, and keep it in place.
    pub(crate) unsafe fn new(member: &Member, id: u32) -> Result<Self> {
        Ok(Self {
            // SAFETY: The member owns the array too.
            seat: Seat::new(id, unsafe { member.carriers.lend(id) }?),
            member: member.into(),
            thread: AtomicUsize::new(0),
            mm: AtomicUsize::new(0),
            is_placed: AtomicBool::new(false),
            lingers: Lingers::default(),
            is_of_attacher: AtomicBool::new(false),
            is_handing_off: AtomicBool::new(false),
            has_blocked: AtomicBool::new(false),
        })
    }

    #[inline]
    pub(crate) fn seat(&self) -> Ptr<Seat> {
        // For `of`: a reference to the seat reaches no further than the seat.
        let _ = ptr::from_ref(self).expose_provenance();
        // SAFETY: The seat is the first field. It is retired from its arbiter before it is freed.
        unsafe { Ptr::new(NonNull::from(self).cast()) }
    }

    /// # Safety
    ///
    /// `seat` must be one that a run queue has, all of which come from [`Self::seat`].
    #[inline]
    pub(crate) unsafe fn of(seat: &Seat) -> &Self {
        // SAFETY: The seat is the first field, and `seat` has exposed the whole.
        unsafe { &*ptr::with_exposed_provenance(ptr::from_ref(seat).addr()) }
    }

    #[inline]
    fn member(&self) -> &Member {
        // SAFETY: By the invariant.
        unsafe { self.member.as_ref() }
    }

    #[inline]
    pub(crate) fn thread(&self) -> usize {
        self.thread.load(Acquire)
    }

    #[inline]
    pub(crate) fn is_handing_off(&self) -> bool {
        self.is_handing_off.load(Relaxed)
    }

    /// Runs `work` under the lock that guards the seat.
    #[inline(always)]
    fn with_arbiter<R>(&self, work: impl FnOnce(&mut Arbiter, &mut Linux<'_>) -> R) -> R {
        loop {
            let queue = self.member().domain.run_queue(self.seat.cpu.load(Relaxed));
            if let Some(locked) = queue.map(RunQueue::lock).filter(|it| it.guards(&self.seat)) {
                return locked.run(work);
            }
        }
    }

    /// Gives this free seat to the calling thread, on `cpu`. The member's mutex must be held.
    pub(crate) fn enrol(&self, cpu: u32) -> Result {
        let lane = self.member().lane(cpu).ok_or(EINVAL)?;
        let thread = Thread::current().id();
        threads::insert(thread, self)?;
        self.mm.store(Thread::current().mm().addr(), Relaxed);
        self.is_of_attacher
            .store(self.member().process == Process::current(), Relaxed);
        self.has_blocked.store(false, Relaxed);
        self.is_placed.store(false, Relaxed);
        // INVARIANT: The member has a lane on `cpu`.
        self.with_arbiter(|_, _| self.seat.cpu.store(cpu, Release));
        self.with_arbiter(|arbiter, _| arbiter.enrol(self.seat(), lane, thread));
        self.thread.store(thread, Release);
        Ok(())
    }

    /// Takes the seat from its thread, if it has one.
    pub(crate) fn retire(&self) {
        let thread = self.thread();
        if thread != 0 {
            self.with_arbiter(|arbiter, linux| arbiter.retire(self.seat(), linux));
            threads::remove(thread, self);
            self.thread.store(0, Release);
        }
    }

    /// Whether `thread`, its own, has left the member's address space by `execve` or `exit`.
    pub(crate) fn has_departed(&self, thread: Thread) -> bool {
        thread.mm().addr() != self.mm.load(Relaxed)
    }

    /// Its thread, the current one, will never run the member's code again.
    #[cold]
    fn depart(&self) {
        if self.is_of_attacher.load(Relaxed) && sys::has_program_ended() {
            self.member().leave_soon();
        }
        self.retire();
    }

    /// `VSCHED_IOC_HAND_OFF`, made by this carrier's thread, `current`.
    #[inline]
    pub(crate) fn hand_off(&self, current: Thread, timeout_ms: u32) -> Result {
        let shared = self.seat.shared;
        if shared.attention.load(Relaxed) & VSCHED_ATTN_MOVED != 0
            && shared.section.load(Relaxed) & VSCHED_SECTION_OPEN != 0
        {
            // It may have just queued a task in its old lane, which this call would not read.
            return Err(EXDEV);
        }
        self.is_handing_off.store(true, Relaxed);
        let result = self.wait_for_baton(current, timeout_ms);
        self.is_handing_off.store(false, Relaxed);
        // A move from here on is seen by the probe, and an earlier one below.
        compiler_fence(SeqCst);
        result?;
        if shared.state.load(Relaxed) == VSCHED_CARRIER_FREE {
            return Err(errno::ENOTCONN());
        }
        self.is_placed.store(true, Relaxed);
        if self.follow(current) {
            Err(EXDEV)
        } else {
            Ok(())
        }
    }

    #[inline]
    fn wait_for_baton(&self, current: Thread, timeout_ms: u32) -> Result {
        let seat = self.seat();
        let exit = self.with_arbiter(|arbiter, linux| {
            let cpu = seat.cpu.load(Relaxed);
            if seat.shared.post.load(Relaxed) != 0 {
                self.member().ring_here(&seat.shared.post, cpu, arbiter);
            }
            if !arbiter.hand_off(seat, linux) {
                return None;
            }
            Some(match arbiter.holder() {
                Some(taker) if taker != seat => {
                    let threads = (current.id(), taker.thread());
                    let priority = Key::load(&taker.shared.key).priority();
                    linux.linger().begin(&self.lingers, threads, priority, cpu)
                }
                _ => Exit::Sleep,
            })
        });
        let exit = exit.ok_or_else(errno::ENOTCONN)?;
        self.ring_post();
        if exit == Exit::Yield && !self.is_released() {
            sys::yield_cpu();
        }
        if self.is_released() {
            return Ok(());
        }
        if exit != Exit::Sleep && self.linger_in_line(exit == Exit::YieldToHolder) {
            return Ok(());
        }
        sys::sleep_until(&seat.is_released, timeout_ms).or_else(|error| self.withdraw(error))
    }

    #[inline]
    fn is_released(&self) -> bool {
        self.seat.is_released.load(Acquire)
    }

    /// Yields to the holder for as long as that pays. Returns false if this carrier must sleep.
    #[inline(never)]
    fn linger_in_line(&self, mut is_first: bool) -> bool {
        // The line may go on for good without it, and only a sleep heeds a signal or the timeout.
        let mut detours = 0;
        let is_patient = |detours| detours < MAX_DETOURS && !current!().signal_pending();
        while let Some(holder) = self.with_arbiter(|arbiter, linux| {
            let holder = arbiter.holder().filter(|holder| {
                // SAFETY: The run queue has it.
                let has_yet_to_run = unsafe { Self::of(holder) }.is_handing_off();
                has_yet_to_run
                    && self.seat.is_waiting()
                    && (is_first || is_patient(detours) && linux.linger().persists(&self.lingers))
            });
            if holder.is_none() {
                linux.linger().give_up(&self.lingers);
            }
            holder.map(|holder| linux.thread(&holder).share())
        }) {
            sys::yield_to(&holder);
            if self.is_released() {
                return true;
            }
            (is_first, detours) = (false, detours + 1);
        }
        false
    }

    /// Fails with `error`, unless the baton has come meanwhile.
    #[cold]
    fn withdraw(&self, error: Error) -> Result {
        let has_withdrawn =
            self.with_arbiter(|arbiter, linux| arbiter.withdraw(self.seat(), linux));
        if has_withdrawn { Err(error) } else { Ok(()) }
    }

    /// Rings the bell that it has left for the module, if there is one.
    #[inline]
    pub(crate) fn ring_post(&self) {
        self.member().ring_post(&self.seat.shared.post);
    }

    /// Its thread, `current`, is about to sleep, stop or exit, outside a hand-off.
    #[cold]
    pub(crate) fn stop(&self, current: Thread) {
        self.ring_post();
        if current.state() == bindings::TASK_DEAD || self.has_departed(current) {
            return self.depart();
        }
        self.has_blocked.store(true, Relaxed);
        self.with_arbiter(|arbiter, linux| arbiter.block(self.seat(), linux));
    }

    /// Its thread, `current`, has been given a CPU.
    #[inline]
    pub(crate) fn resume(&self, current: Thread) {
        if !self.is_handing_off() {
            self.resume_outside(current);
        }
    }

    #[inline(never)]
    fn resume_outside(&self, current: Thread) {
        if self.has_departed(current) {
            self.ring_post();
            return self.depart();
        }
        if self.is_placed.load(Relaxed) {
            self.follow(current);
        }
        if self.has_blocked.swap(false, Relaxed) {
            self.with_arbiter(|arbiter, linux| arbiter.unblock(self.seat(), linux));
        } else if self.seat.shared.attention.load(Relaxed) & VSCHED_ATTN_RECHECK != 0 {
            self.with_arbiter(|arbiter, _| arbiter.resume_chase());
        }
    }

    /// Joins the run queue of the CPU that Linux has put it on. Returns whether that is another.
    #[inline]
    fn follow(&self, current: Thread) -> bool {
        let cpu = current.cpu();
        cpu != self.seat.cpu.load(Relaxed) && self.move_if(cpu, |_| true)
    }

    /// Reads its key again, and brings it to `cpu` if its affinity has been set for that.
    pub(crate) fn kick(&self, cpu: u32) {
        let seat = self.seat();
        let belongs =
            |linux: &Linux<'_>| seat.belongs_on(cpu, |cpu| linux.thread(&seat).may_run_on(cpu));
        if !self.move_if(cpu, belongs) {
            self.with_arbiter(|arbiter, linux| arbiter.update(seat, linux));
        }
    }

    #[cold]
    fn move_if(&self, cpu: u32, agrees: impl Fn(&Linux<'_>) -> bool) -> bool {
        let Some(lane) = self.member().lane(cpu) else {
            return false;
        };
        let seat = self.seat();
        let moves = self.with_arbiter(|arbiter, linux| {
            let moves = seat.is_taken() && seat.cpu.load(Relaxed) != cpu && agrees(linux);
            if moves {
                self.is_placed.store(true, Relaxed);
                // Only this run queue knows that it lingers, and would need no waking.
                linux.linger().give_up(&self.lingers);
                // INVARIANT: The member has a lane on `cpu`.
                arbiter.emigrate(seat, cpu, lane, linux);
            }
            moves
        });
        if moves {
            vsched_vdso::race::window();
            self.with_arbiter(|arbiter, linux| arbiter.admit(seat, linux));
        }
        moves
    }
}
