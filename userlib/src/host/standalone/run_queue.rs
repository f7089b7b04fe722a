// SPDX-License-Identifier: MIT OR Apache-2.0

//! One CPU's [`Arbiter`], with the lock and the system calls that it runs on.
//!
//! Linux may preempt the lock's holder, so the baton's holder can move on while it is being judged.
//! The worst outcome is a decision on stale news, which the next hand-off or tick corrects.

use super::carrier::Carrier;
use super::keeper::Bell;
use super::thread::{self, Thread};
use crate::carrier::Section;
use crate::lock::Lock;
use std::ptr::NonNull;
use vsched_vdso::arbiter::{Arbiter, Host, LaneSeat, Nudge, Seat};
use vsched_vdso::node::Ptr;

pub(super) struct RunQueue {
    pub(super) cpu: u32,
    /// Only the runtime's own CPUs have one, and a keeper.
    pub(super) bell: Option<Bell>,
    lane: LaneSeat,
    state: Lock<State>,
}

// SAFETY: The lock guards the lane's cells, the arbiter and all that it points to.
unsafe impl Send for RunQueue {}
// SAFETY: As above.
unsafe impl Sync for RunQueue {}

struct State {
    arbiter: Arbiter,
    is_call_pending: bool,
}

/// The arbiter's view of Linux, while the lock is held.
pub(super) struct Userland<'a> {
    queue: &'a RunQueue,
    is_call_pending: &'a mut bool,
    /// Whether the caller is on another CPU, where it must leave running carriers alone.
    is_remote: bool,
    holder: Option<Ptr<Seat>>,
    /// A carrier that has been found asleep outside a hand-off.
    sleeper: Option<Ptr<Seat>>,
    /// A carrier to wake once the lock is free, since it may run at once and need that.
    granted: Option<Ptr<Seat>>,
}

impl RunQueue {
    pub(super) fn new(cpu: u32, arbiter: Arbiter, lane: LaneSeat, bell: Option<Bell>) -> Self {
        let state = Lock::new(State {
            arbiter,
            is_call_pending: false,
        });
        Self {
            cpu,
            bell,
            lane,
            state,
        }
    }

    pub(super) fn lane(&self) -> Ptr<LaneSeat> {
        // SAFETY: A run queue does not move once its domain is made, and ends with it.
        unsafe { Ptr::new(NonNull::from(&self.lane)) }
    }

    /// Runs `work` under the lock, then signals the strays that it has made.
    pub(super) fn run<R>(&self, work: impl FnOnce(&mut Arbiter, &mut Userland<'_>) -> R) -> R {
        // It outlasts the lock, so that the caller is not parked with a wake in hand.
        let _section = Section::enter();
        let mut state = self.state.lock();
        let State {
            arbiter,
            is_call_pending,
        } = &mut *state;
        let mut host = Userland {
            queue: self,
            is_call_pending,
            // An idle CPU has nobody to preempt, and need not wait for its keeper.
            is_remote: arbiter.holder().is_some() && !self.is_here(),
            holder: arbiter.holder(),
            sleeper: None,
            granted: None,
        };
        let result = work(arbiter, &mut host);
        if host.sleeper.is_some() || arbiter.has_strays_to_chase() {
            host.chase(arbiter);
        }
        let granted = host.granted;
        drop(state);
        granted.into_iter().for_each(wake);
        result
    }

    /// The keeper's answer to its bell, be that the alarm or a call.
    pub(super) fn ring(&self) -> Option<Nudge> {
        self.run(|arbiter, host| {
            *host.is_call_pending = false;
            arbiter.alarm(host)
        })
    }

    /// A keeper stands for its CPU, wherever Linux has put it.
    fn is_here(&self) -> bool {
        super::keeper::cpu().unwrap_or_else(thread::current_cpu) == self.cpu
    }
}

fn wake(seat: Ptr<Seat>) {
    // SAFETY: Every seat is a carrier's, and the caller borrows their domain.
    unsafe { Carrier::of(seat) }.wake();
}

impl<'a> Userland<'a> {
    /// Has the keeper call [`RunQueue::ring`] at once.
    pub(super) fn call_keeper(&mut self) {
        self.set_alarm(1);
        *self.is_call_pending = true;
    }

    /// The thread of a `seat` that is taken and under this lock.
    pub(super) fn thread(&self, seat: &Seat) -> &'a Thread {
        // SAFETY: We hold the lock that guards the seat.
        unsafe { self.carrier(seat).thread() }
    }

    fn carrier(&self, seat: &Seat) -> &'a Carrier {
        // SAFETY: A carrier gives its own address as its thread, and lives as long as the domain.
        unsafe { &*(seat.thread() as *const Carrier) }
    }

    #[cold]
    fn chase(&mut self, arbiter: &mut Arbiter) {
        self.is_remote = !self.queue.is_here();
        loop {
            if let Some(seat) = self.sleeper.take() {
                arbiter.block(seat, self);
            } else if arbiter.has_strays_to_chase() && !self.delegate() {
                for victim in arbiter.chase(self).into_iter().take_while(|&it| it != 0) {
                    // SAFETY: As in `carrier` and `thread`.
                    unsafe { (*(victim as *const Carrier)).thread() }.interrupt();
                }
            } else {
                return;
            }
        }
    }

    /// `seat`'s thread is not ready to run. If it has blocked, the arbiter is told afterwards.
    fn note_asleep(&mut self, seat: &Seat) {
        let carrier = self.carrier(seat);
        if !carrier.is_handing_off() {
            self.sleeper = Some(carrier.seat());
        }
    }
}

impl Host for Userland<'_> {
    fn now(&mut self) -> u64 {
        thread::now()
    }

    fn set_alarm(&mut self, time: u64) {
        // The keeper sets it anew when it answers a call.
        if let Some(bell) = self.queue.bell.as_ref().filter(|_| !*self.is_call_pending) {
            bell.set(time);
        }
    }

    fn delegate(&mut self) -> bool {
        if self.is_remote {
            self.call_keeper();
        }
        self.is_remote
    }

    fn wake(&mut self, seat: &Seat) {
        let earlier = self.granted.replace(self.carrier(seat).seat());
        earlier.into_iter().for_each(wake);
    }

    fn is_runnable(&mut self, seat: &Seat) -> bool {
        self.thread(seat).has_woken()
    }

    /// One that Linux preempted while it ran in a system call passes too: nothing tells it apart.
    fn can_interrupt(&mut self, seat: &Seat) -> bool {
        let thread = self.thread(seat);
        let Some(sleeps) = thread.sleeps_if_runnable() else {
            self.note_asleep(seat);
            return false;
        };
        self.carrier(seat).wakes.has_run_since(sleeps, thread)
    }

    fn is_outsider_running(&mut self) -> bool {
        let Some(holder) = self.holder else {
            return false;
        };
        let usage = self.thread(&holder).usage();
        // Reading `/proc` costs many times more than reading the clock.
        if !usage.was_busy() && !self.thread(&holder).is_runnable() {
            self.note_asleep(&holder);
            return false;
        }
        usage.ran_ns == 0
    }
}
