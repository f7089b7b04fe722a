// SPDX-License-Identifier: GPL-2.0

//! One domain's [`Arbiter`] on one CPU, with the lock, timer and interrupts that it runs on.

use super::carrier::Carrier;
use super::linger::Linger;
use super::member::Member;
use super::raw_lock::{RawSpinLock, RawSpinLockBackend};
use super::sys::{self, Thread, helpers};
use super::threads;
use core::mem::transmute;
use core::sync::atomic::Ordering::Acquire;
use kernel::ffi::c_void;
use kernel::sync::lock::Guard;
use kernel::time::hrtimer::HrTimerRestart;
use kernel::types::Opaque;
use kernel::{bindings, container_of, prelude::*, static_lock_class};
use vsched_vdso::arbiter::{Arbiter, Host, Seat};
use vsched_vdso::node::Ptr;

/// The least time from setting the alarm to its ringing, which caps its rate.
const MIN_ALARM_GAP_NS: u64 = 2_000;

const ALARM_MODE: bindings::hrtimer_mode = bindings::hrtimer_mode_HRTIMER_MODE_ABS_PINNED;

/// # Invariants
///
/// The timer, the call and the work are initialised. They are started only under the lock, before
/// [`RunQueue::shut`], and the memory outlives that by an RCU grace period.
#[pin_data]
pub(crate) struct RunQueue {
    cpu: u32,
    #[pin]
    state: RawSpinLock<State>,
    #[pin]
    timer: Opaque<bindings::hrtimer>,
    /// Brings a decision to this run queue's CPU.
    #[pin]
    call: Opaque<bindings::call_single_data_t>,
    /// Brings a chase out from under a wait queue's lock.
    #[pin]
    work: Opaque<bindings::irq_work>,
}

// SAFETY: The lock guards the state and all that it points to, and C allows the rest on any CPU.
unsafe impl Send for RunQueue {}
// SAFETY: As above.
unsafe impl Sync for RunQueue {}

struct State {
    arbiter: Arbiter,
    platform: Platform,
}

#[derive(Default)]
struct Platform {
    linger: Linger,
    is_shut: bool,
    is_call_pending: bool,
    /// The alarm rang on a CPU that is not to decide.
    has_missed_alarm: bool,
    /// The CPU that is to make the decisions of this hold of the lock, unless that is this one.
    elsewhere: Option<u32>,
    /// The last time read under this hold of the lock, or 0.
    now: u64,
}

pub(crate) struct Locked<'a> {
    queue: &'a RunQueue,
    state: Guard<'a, State, RawSpinLockBackend>,
}

/// The arbiter's view of Linux, while the lock is held.
pub(crate) struct Linux<'a> {
    queue: &'a RunQueue,
    platform: &'a mut Platform,
}

impl RunQueue {
    pub(crate) fn new(cpu: u32, arbiter: Arbiter) -> impl PinInit<Self> {
        let state = State {
            arbiter,
            platform: Platform::default(),
        };
        pin_init!(&this in Self {
            cpu,
            state <- RawSpinLock::new(state, c"vsched run queue", static_lock_class!()),
            timer <- Opaque::ffi_init(|timer| {
                let clock = bindings::CLOCK_MONOTONIC as bindings::clockid_t;
                // SAFETY: The slot is valid for writing, and pinned.
                unsafe { bindings::hrtimer_setup(timer, Some(Self::on_timer), clock, ALARM_MODE) }
            }),
            call: Opaque::new(bindings::call_single_data_t {
                func: Some(Self::on_call),
                info: this.as_ptr().cast(),
                ..Default::default()
            }),
            // SAFETY: The slot is valid for writing, and pinned.
            work <- Opaque::ffi_init(|work| unsafe {
                helpers::vsched_init_irq_work(work, Some(Self::on_work))
            }),
        })
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Locked<'_> {
        Locked {
            queue: self,
            state: self.state.lock(),
        }
    }

    /// [`Locked::run`].
    #[inline]
    pub(crate) fn run<R>(&self, work: impl FnOnce(&mut Arbiter, &mut Linux<'_>) -> R) -> R {
        self.lock().run(work)
    }

    /// Like [`Self::run`], for a caller that may hold the lock of a wait queue. That could be
    /// signalfd's, under which no signal can be sent.
    pub(crate) fn run_in_wake_up(&self, work: impl FnOnce(&mut Arbiter, &mut Linux<'_>)) {
        self.locked(|arbiter, linux| {
            work(arbiter, linux);
            if arbiter.has_strays_to_chase() && !linux.delegate() && !linux.platform.is_shut {
                // SAFETY: By the invariant.
                unsafe { bindings::irq_work_queue(self.work.get()) };
            }
        });
    }

    #[inline]
    fn locked<R>(&self, work: impl FnOnce(&mut Arbiter, &mut Linux<'_>) -> R) -> R {
        let mut locked = self.lock();
        let (arbiter, mut linux) = locked.parts();
        work(arbiter, &mut linux)
    }

    /// The CPU that should decide for `arbiter`, unless this one will do.
    ///
    /// A member can name any CPU, so ours is interrupted only if Linux would let one of our carriers
    /// run on it. Otherwise the decisions, and with them the tick, follow the holder.
    #[inline(never)]
    fn decider(&self, arbiter: &Arbiter) -> Option<u32> {
        // SAFETY: The caller holds the lock, under which a thread gives up its seat before it ends.
        let thread = |seat: Ptr<Seat>| unsafe { Thread::from_id(seat.thread()) };
        let cpu = match arbiter.regulars().any(|it| thread(it).may_run_on(self.cpu)) {
            true => self.cpu,
            false => thread(arbiter.holder()?).cpu(),
        };
        (cpu != Thread::current().cpu()).then_some(cpu)
    }

    #[cold]
    fn chase(&self) {
        // A victim of this CPU cannot enter a system call between being chosen and signalled.
        sys::without_interrupts(|| {
            let victims = self.locked(|arbiter, linux| arbiter.chase(linux));
            for victim in victims.into_iter().take_while(|&victim| victim != 0) {
                // SAFETY: It had a seat, so it had not exited, since interrupts were turned off.
                unsafe { Thread::from_id(victim) }.interrupt();
            }
        });
    }

    /// Stops the timer and the interrupts for good. Every lane must be closed.
    pub(crate) fn shut(&self) {
        // A call that is on its way arrives within microseconds.
        while self.locked(|_, linux| {
            linux.platform.is_shut = true;
            linux.platform.is_call_pending
        }) {
            core::hint::spin_loop();
        }
        // SAFETY: By the invariant.
        unsafe {
            bindings::hrtimer_cancel(self.timer.get());
            bindings::irq_work_sync(self.work.get());
        }
    }

    fn ring(&self) {
        if let Some(thread) = self.locked(|arbiter, _| arbiter.poster().map(|seat| seat.thread())) {
            // SAFETY: It had a seat under the lock, and interrupts have been off since.
            unsafe { threads::find(Thread::from_id(thread)) }.inspect(|it| it.ring_post());
        }
        let nudge = self.run(|arbiter, linux| {
            if Thread::current().cpu() == self.cpu {
                // Locking takes our own CPU on trust, but a cpuset may have lost it since the alarm
                // was set.
                linux.platform.elsewhere = self.decider(arbiter);
            }
            linux.platform.has_missed_alarm = linux.delegate();
            (!linux.platform.has_missed_alarm).then(|| arbiter.alarm(linux))?
        });
        if let Some(nudge) = nudge {
            // SAFETY: The lane was open under the lock, and interrupts have been off since.
            unsafe { Member::of(&nudge.lane) }.offer_elsewhere(&nudge, self.cpu);
        }
    }

    /// # Safety
    ///
    /// It may be called only as the callback of a run queue's `timer`.
    unsafe extern "C" fn on_timer(timer: *mut bindings::hrtimer) -> bindings::hrtimer_restart {
        // SAFETY: This is the callback of that field, and `shut` waits for it.
        unsafe { &*container_of!(Opaque::cast_from(timer), Self, timer) }.ring();
        // SAFETY: It has the C enum's values, which Linux 7.2 binds as integers and 7.3 wraps.
        unsafe { transmute::<HrTimerRestart, bindings::hrtimer_restart>(HrTimerRestart::NoRestart) }
    }

    /// # Safety
    ///
    /// It may be called only as the callback of a run queue's `call`.
    unsafe extern "C" fn on_call(this: *mut c_void) {
        // SAFETY: `new` stored this pointer. `shut` waits for the flag to clear, and the memory
        // outlives that for as long as interrupts are off here.
        let this = unsafe { &*this.cast::<Self>() };
        let has_missed_alarm = this.run(|arbiter, linux| {
            linux.platform.is_call_pending = false;
            arbiter.reschedule(linux);
            linux.platform.has_missed_alarm
        });
        if has_missed_alarm {
            this.ring();
        }
    }

    /// # Safety
    ///
    /// It may be called only as the callback of a run queue's `work`.
    unsafe extern "C" fn on_work(work: *mut bindings::irq_work) {
        // SAFETY: This is the callback of that field, and `shut` waits for it.
        unsafe { &*container_of!(Opaque::cast_from(work), Self, work) }.chase();
    }
}

impl Locked<'_> {
    /// Whether `seat` is this run queue's, and so under its lock.
    #[inline]
    pub(crate) fn guards(&self, seat: &Seat) -> bool {
        // It may have just arrived, under the lock of the run queue that it left.
        seat.cpu.load(Acquire) == self.queue.cpu
    }

    /// Runs `work`, unlocks, and signals the strays that it has made.
    #[inline(always)]
    pub(crate) fn run<R>(mut self, work: impl FnOnce(&mut Arbiter, &mut Linux<'_>) -> R) -> R {
        let (arbiter, mut linux) = self.parts();
        let result = work(arbiter, &mut linux);
        let must_chase = arbiter.has_strays_to_chase();
        drop(self.state);
        if must_chase {
            self.queue.chase();
        }
        result
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut Arbiter, Linux<'_>) {
        let (queue, State { arbiter, platform }) = (self.queue, &mut *self.state);
        platform.now = 0;
        platform.elsewhere = match Thread::current().cpu() == queue.cpu {
            true => None,
            false => queue.decider(arbiter),
        };
        (arbiter, Linux { queue, platform })
    }
}

impl Linux<'_> {
    #[inline]
    pub(crate) fn linger(&mut self) -> &mut Linger {
        &mut self.platform.linger
    }

    /// The thread of a `seat` that is taken and under this lock.
    #[inline]
    pub(crate) fn thread(&self, seat: &Seat) -> Thread {
        // SAFETY: A thread gives up its seat, under this lock, in its last call of `schedule()`.
        unsafe { Thread::from_id(seat.thread()) }
    }

    #[cold]
    fn call(&mut self, cpu: u32) -> bool {
        if !self.platform.is_call_pending && !self.platform.is_shut {
            let (cpu, call) = (cpu as i32, self.queue.call.get());
            // SAFETY: By the invariant. It fails if the CPU is offline.
            let error = unsafe { bindings::smp_call_function_single_async(cpu, call) };
            self.platform.is_call_pending = error == 0;
        }
        self.platform.is_call_pending
    }
}

impl Host for Linux<'_> {
    #[inline]
    fn now(&mut self) -> u64 {
        if self.platform.now == 0 {
            self.platform.now = sys::now();
        }
        self.platform.now
    }

    fn set_alarm(&mut self, time: u64) {
        if !self.platform.is_shut {
            let time = time.clamp(self.now() + MIN_ALARM_GAP_NS, i64::MAX as u64) as i64;
            // SAFETY: By the invariant.
            unsafe {
                bindings::hrtimer_start_range_ns(self.queue.timer.get(), time, 0, ALARM_MODE)
            };
        }
    }

    #[inline]
    fn delegate(&mut self) -> bool {
        self.platform.elsewhere.is_some_and(|cpu| self.call(cpu))
    }

    #[inline(always)]
    fn wake(&mut self, seat: &Seat) {
        // SAFETY: The arbiter passes one of its own.
        let carrier = unsafe { Carrier::of(seat) };
        if !self.platform.linger.resume(&carrier.lingers) {
            self.thread(seat).wake();
        }
    }

    fn is_runnable(&mut self, seat: &Seat) -> bool {
        self.thread(seat).is_runnable()
    }

    fn can_interrupt(&mut self, seat: &Seat) -> bool {
        let thread = self.thread(seat);
        // SAFETY: Interrupts are off.
        let carrier = unsafe { threads::find(thread) };
        thread.can_interrupt() && carrier.is_some_and(|carrier| !carrier.has_departed(thread))
    }

    fn may_be_running(&mut self, seat: &Seat) -> bool {
        self.thread(seat) == Thread::current() && !sys::is_preemption_due()
    }

    fn is_outsider_running(&mut self) -> bool {
        let current = Thread::current();
        // SAFETY: Interrupts are off.
        !current.is_idle_task() && unsafe { threads::find(current) }.is_none()
    }
}
