// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Who holds the baton of one domain on one CPU.
//!
//! The arbiter knows no tasks. It ranks *claims*: each lane that has ready tasks or events, and
//! each carrier that waits to resume a task. It trusts nothing that it reads from shared memory.
//!
//! ```text
//!              hand_off                      block
//!     Holder ------------> Waiting   Holder -------> Blocked
//!       ^  |                |   |                     ^   |
//!       |  |     grant      |   | withdraw      block |   | unblock
//!       |<-+----------------'   v                     |   v
//!       |  '---------------->  Stray  <---------------+---'
//!       |      reschedule       | | '-----------------'
//!       '-----------------------' '--> Waiting (hand_off, from the signal handler)
//!                grant
//! ```
//!
//! Its host keeps it under one lock, which also guards the cells of its [`Seat`]s and
//! [`LaneSeat`]s. Any CPU may record a change; only its own CPU moves the baton, so that the
//! holder is never running while its `section` is read.

#[cfg(all(test, not(loom)))]
mod audit;
mod baton;
mod clock;
mod seat;
mod share;
mod strays;

use crate::heap::Heap;
use crate::key::{Key, Target};
use crate::node::Ptr;
use crate::policy::{self, Policy};
use crate::ring::Ring;
use crate::sync::{AtomicU64, Ordering::*};
use crate::turn;
use seat::{Claim, List, Owner};
use vsched_uapi::*;

pub use clock::{Nudge, TICK_NS};
pub use seat::{LaneSeat, Seat, SeatTable};
pub use strays::Victims;

const NEVER: u64 = u64::MAX;

/// What the arbiter needs of the system that runs the carriers. Its lock is held for every call.
pub trait Host {
    /// Monotonic nanoseconds.
    fn now(&mut self) -> u64;
    /// Has [`Arbiter::alarm`] called at `time`, in place of any earlier request.
    fn set_alarm(&mut self, time: u64);
    /// Has [`Arbiter::reschedule`] called on the arbiter's CPU. Returns false if that is this one,
    /// or cannot be reached.
    fn delegate(&mut self) -> bool;
    /// Wakes `seat`, which waits in a hand-off and has been granted the baton.
    fn wake(&mut self, seat: &Seat);
    /// Whether `seat`'s thread is ready to run, though it may not have run yet.
    fn is_runnable(&mut self, seat: &Seat) -> bool;
    /// Whether a signal would reach `seat`'s thread at once, and interrupt no system call.
    fn can_interrupt(&mut self, seat: &Seat) -> bool;
    /// Whether `seat`'s thread may have the CPU and keep it. A host that says no must call
    /// [`Arbiter::resume_chase`] when that thread is next scheduled.
    fn may_be_running(&mut self, _: &Seat) -> bool {
        true
    }
    /// Whether the alarm has interrupted a thread that is no carrier.
    fn is_outsider_running(&mut self) -> bool;
}

/// `struct vsched_settings`, checked.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Settings {
    /// The tie-break.
    pub policy: Policy,
    /// The time slice, in ticks.
    pub slice_ms: u32,
    /// How long a section or a guard defers preemption.
    pub grace_us: u32,
    /// The part of a busy CPU that goes to starved work.
    pub share_percent: u32,
}

impl Settings {
    /// The settings of a new domain, or `None` if one is out of range.
    pub fn from_request(request: &vsched_settings) -> Option<Self> {
        let choose = |value, default, range: core::ops::RangeInclusive<u32>| match value {
            VSCHED_ANY => Some(default),
            value => range.contains(&value).then_some(value),
        };
        Some(Self {
            policy: match request.policy {
                VSCHED_ANY => Policy::default(),
                raw => Policy::from_raw(raw)?,
            },
            slice_ms: choose(request.slice_ms, 4, 1..=VSCHED_MAX_SLICE_MS)?,
            grace_us: choose(request.grace_us, 200, 0..=VSCHED_MAX_GRACE_US)?,
            share_percent: choose(request.share_percent, 1, 0..=VSCHED_MAX_SHARE)?,
        })
    }

    /// As they are reported to a member.
    pub fn to_raw(self, group: u32) -> vsched_settings {
        vsched_settings {
            policy: self.policy as u32,
            slice_ms: self.slice_ms,
            grace_us: self.grace_us,
            share_percent: self.share_percent,
            group,
        }
    }
}

/// The run queue of one domain on one CPU.
pub struct Arbiter {
    cpu: u32,
    settings: Settings,
    queue: Ptr<vsched_queue>,
    hints: Ptr<vsched_hints>,
    holder: Option<Ptr<Seat>>,
    /// Every claim but those of the holder and its lane.
    claims: Heap<Key, Claim>,
    lanes: Ring<(), Owner<LaneSeat>>,
    /// Carriers that must be signalled to hand off.
    strays: Ring<(), Owner<Seat>>,
    blocked: Ring<(), Owner<Seat>>,
    clock: clock::Clock,
    chase: strays::Chase,
    share: share::Share,
}

/// Adds one to a counter that only the lock's holder writes.
#[inline]
fn count(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed).wrapping_add(1), Relaxed);
}

impl Arbiter {
    /// An idle run queue.
    pub fn new(
        cpu: u32,
        settings: Settings,
        queue: Ptr<vsched_queue>,
        hints: Ptr<vsched_hints>,
    ) -> Self {
        Key::NONE.store(&queue.rival);
        Key::NONE.store(&hints.running);
        Self {
            cpu,
            settings,
            queue,
            hints,
            holder: None,
            claims: Heap::default(),
            lanes: Ring::default(),
            strays: Ring::default(),
            blocked: Ring::default(),
            clock: clock::Clock::default(),
            chase: strays::Chase::default(),
            share: share::Share::default(),
        }
    }

    /// The carrier that holds the baton.
    #[inline]
    pub fn holder(&self) -> Option<Ptr<Seat>> {
        self.holder
    }

    /// The carriers that are likeliest to run next: the holder, a stray, and each lane's first spare.
    pub fn regulars(&self) -> impl Iterator<Item = Ptr<Seat>> + '_ {
        let stray = self.strays.front().and_then(|it| it.value.get());
        let spares = self.lanes.iter().filter_map(|it| it.value.get()?.spare());
        self.holder.into_iter().chain(stray).chain(spares)
    }

    /// A carrier that runs with a `post`, which the host should ring for it.
    pub fn poster(&self) -> Option<Ptr<Seat>> {
        let strays = self.strays.iter().take(strays::STRAYS_PER_CHASE);
        let mut running = self
            .holder
            .into_iter()
            .chain(strays.filter_map(|it| it.value.get()));
        running.find(|seat| seat.shared.post.load(Relaxed) != 0)
    }

    /// Adds a member's lane, which must be new.
    pub fn open(&mut self, lane: Ptr<LaneSeat>) {
        LaneSeat::init(lane);
        self.lanes.push_back(LaneSeat::link(lane));
    }

    /// Forgets `lane`. Its carriers must then be retired.
    pub fn close(&mut self, lane: Ptr<LaneSeat>) {
        if lane.is_open.replace(false) {
            self.drop_claim(lane);
            self.drop_timers(lane);
            self.lanes.remove(LaneSeat::link(lane));
        }
    }

    /// Makes the free `seat` the running `thread`'s. [`Seat::cpu`] must be this CPU.
    pub fn enrol(&mut self, seat: Ptr<Seat>, lane: Ptr<LaneSeat>, thread: usize) {
        Seat::reset(seat, lane, thread);
        seat.shared.cpu.store(self.cpu, Relaxed);
        self.settle(seat);
    }

    /// Frees `seat`, and wakes it if it waits.
    pub fn retire(&mut self, seat: Ptr<Seat>, host: &mut impl Host) {
        let Some(lane) = seat.lane.get() else { return };
        self.unseat(seat);
        // Before the release, which it must not take for a grant.
        seat.shared.state.store(VSCHED_CARRIER_FREE, Relaxed);
        if seat.is_waiting.replace(false) {
            seat.is_released.store(true, Release);
            host.wake(&seat);
        }
        seat.lane.set(None);
        seat.shared.attention.fetch_or(VSCHED_ATTN_RECHECK, Release);
        self.refresh(lane, host);
        self.reschedule(host);
    }

    /// Publishes `seat`'s key and lane. It then waits until [`Seat::is_released`].
    ///
    /// Returns false if it has been retired.
    #[inline(always)]
    #[must_use]
    pub fn hand_off(&mut self, seat: Ptr<Seat>, host: &mut impl Host) -> bool {
        let Some(lane) = seat.lane.get() else {
            return false;
        };
        count(&self.queue.hand_offs);
        self.unseat(seat);
        seat.is_waiting.set(true);
        seat.is_released.store(false, Relaxed);
        self.settle_waiter(seat, &lane);
        self.refresh(lane, host);
        if self.holder.is_some() {
            self.reschedule(host);
        } else if !host.delegate() {
            self.conclude(host);
        }
        true
    }

    /// Ends `seat`'s wait without the baton. Returns false if it has been released meanwhile.
    #[must_use]
    pub fn withdraw(&mut self, seat: Ptr<Seat>, host: &mut impl Host) -> bool {
        let was_waiting = seat.is_waiting.replace(false);
        if was_waiting {
            self.update(seat, host);
        }
        was_waiting
    }

    /// `seat`'s thread goes to sleep outside a hand-off, or stops.
    pub fn block(&mut self, seat: Ptr<Seat>, host: &mut impl Host) {
        seat.is_blocked.set(true);
        self.update(seat, host);
    }

    /// `seat`'s thread can run again.
    pub fn unblock(&mut self, seat: Ptr<Seat>, host: &mut impl Host) {
        if seat.is_blocked.replace(false) {
            if self.holder != Some(seat) {
                self.restamp(&seat, Key::load(&seat.shared.key));
            }
            self.update(seat, host);
        }
    }

    /// Reads `seat`'s key and lane again.
    pub fn update(&mut self, seat: Ptr<Seat>, host: &mut impl Host) {
        let Some(lane) = seat.lane.get() else { return };
        if self.holder != Some(seat) {
            self.unlink(seat);
            self.settle(seat);
        }
        self.refresh(lane, host);
        self.reschedule(host);
    }

    /// Reads `lane` again. Returns false if it is closed.
    pub fn kick(&mut self, lane: Ptr<LaneSeat>, host: &mut impl Host) -> bool {
        self.refresh(lane, host);
        self.reschedule(host);
        lane.is_open.get()
    }

    /// Gives `seat` to `lane` on `cpu`, whose arbiter must then [`Self::admit`] it. From the moment
    /// that this returns, that arbiter's lock guards it.
    pub fn emigrate(&mut self, seat: Ptr<Seat>, cpu: u32, to: Ptr<LaneSeat>, host: &mut impl Host) {
        let Some(from) = seat.lane.get() else { return };
        self.unseat(seat);
        seat.lane.set(Some(to));
        seat.shared.cpu.store(cpu, Relaxed);
        let news = VSCHED_ATTN_MOVED | VSCHED_ATTN_RECHECK;
        seat.shared.attention.fetch_or(news, Release);
        seat.cpu.store(cpu, Release);
        self.kick(from, host);
    }

    /// Takes in a `seat` that has emigrated to this CPU.
    pub fn admit(&mut self, seat: Ptr<Seat>, host: &mut impl Host) {
        self.restamp(&seat, Key::NONE);
        self.update(seat, host);
    }

    /// Tells `lane` of a `VSCHED_EVENT_*`. A [`Self::reschedule`] must follow.
    #[inline(always)]
    pub fn post(&mut self, lane: Ptr<LaneSeat>, event: u32, target: Target, source: u32) {
        if !lane.is_open.get() {
            return;
        }
        let key = self
            .settings
            .policy
            .stamp(&self.hints, target.priority(), Key::NONE);
        let shared = lane.shared;
        let (pending, _) = lane.event.get();
        if shared.events.load(Relaxed) == 0 || key.preempts(pending) {
            lane.event.set((key, target.carrier()));
            key.store(&shared.event_key);
            shared.event_time.store(crate::arch::cycles(), Relaxed);
        }
        if event == VSCHED_EVENT_SOURCE && !lane.event.get().0.preempts(key) {
            shared.event_source.store(source, Relaxed);
        }
        // If a carrier takes the old events just now, these keep a key that is too good. That
        // costs a needless preemption, and never a late one.
        shared.events.fetch_or(event, Release);
        self.claim(lane);
    }

    /// Gives `seat` the key of work that becomes ready now.
    fn restamp(&self, seat: &Seat, last: Key) {
        let old = Key::load(&seat.shared.key);
        if !old.is_none() {
            let new = self
                .settings
                .policy
                .stamp(&self.hints, old.priority(), last);
            policy::replace_key(&seat.shared, old, new);
        }
    }

    #[inline(always)]
    fn refresh(&mut self, lane: Ptr<LaneSeat>, host: &mut impl Host) {
        if lane.shared.timers_changed.load(Relaxed) != 0 {
            self.read_timers(lane, host);
        }
        self.claim(lane);
    }

    /// Ranks `lane` by what it publishes now.
    #[inline(always)]
    fn claim(&mut self, lane: Ptr<LaneSeat>) {
        self.drop_claim(lane);
        let (key, next) = lane.peek_claim();
        if !key.is_none() && lane.is_open.get() {
            lane.claim.key.set(key);
            lane.next.set(next);
            lane.is_ranked.set(true);
            self.claims.push(LaneSeat::claim(lane));
        }
    }

    #[inline(always)]
    fn drop_claim(&mut self, lane: Ptr<LaneSeat>) {
        if lane.is_ranked.replace(false) {
            self.claims.remove(LaneSeat::claim(lane));
        }
    }

    /// Files `seat`, which is in no list and lacks the baton, by what it is doing.
    fn settle(&mut self, seat: Ptr<Seat>) {
        let Some(lane) = seat.lane.get() else { return };
        if seat.is_waiting.get() {
            return self.settle_waiter(seat, &lane);
        }
        let is_blocked = seat.is_blocked.get();
        let state = match is_blocked {
            true => VSCHED_CARRIER_BLOCKED,
            false => VSCHED_CARRIER_STRAY,
        };
        self.set_state(&seat, &lane, state);
        seat.shared.attention.fetch_or(VSCHED_ATTN_RECHECK, Release);
        if is_blocked {
            self.link(seat, &lane, List::Blocked);
        } else if self.rank(seat) {
            self.link(seat, &lane, List::Strays);
        }
    }

    #[inline(always)]
    fn settle_waiter(&mut self, seat: Ptr<Seat>, lane: &LaneSeat) {
        self.set_state(&seat, lane, VSCHED_CARRIER_WAITING);
        if self.rank(seat) {
            self.link(seat, lane, List::Parked);
        } else if seat.shared.accepts.load(Relaxed) == VSCHED_ACCEPTS_ANY {
            self.link(seat, lane, List::Spares);
        }
    }

    /// Ranks `seat` by its key. Returns false if it has none.
    #[inline(always)]
    fn rank(&mut self, seat: Ptr<Seat>) -> bool {
        let key = Key::load(&seat.shared.key);
        if !key.is_none() {
            seat.claim.key.set(key);
            seat.is_ranked.set(true);
            self.claims.push(Seat::claim(seat));
        }
        !key.is_none()
    }

    #[inline(always)]
    fn set_state(&self, seat: &Seat, lane: &LaneSeat, state: u32) {
        if turn::is_counted(&seat.shared) {
            turn::change(&self.queue, &lane.shared, &seat.shared, seat.id, state);
        }
        seat.shared.state.store(state, Relaxed);
    }

    #[inline(always)]
    fn link(&mut self, seat: Ptr<Seat>, lane: &LaneSeat, list: List) {
        seat.list.set(list);
        match list {
            List::None => {}
            // The one that ran last has the warmest cache, and lets the others retire.
            List::Spares => lane.add_spare(seat),
            List::Parked => lane.parked.push_back(Seat::link(seat)),
            List::Blocked => self.blocked.push_back(Seat::link(seat)),
            List::Strays => {
                self.strays.push_back(Seat::link(seat));
                self.chase.begin();
            }
        }
    }

    /// Takes `seat` out of its list and the ranking. One that is ranked is always in a list.
    #[inline(always)]
    fn unlink(&mut self, seat: Ptr<Seat>) {
        if seat.list.get() == List::None {
            return;
        }
        if seat.is_ranked.replace(false) {
            self.claims.remove(Seat::claim(seat));
        }
        match (seat.list.replace(List::None), seat.lane.get()) {
            (List::None, _) | (_, None) => {}
            (List::Spares, Some(lane)) => lane.remove_spare(seat),
            (List::Parked, Some(lane)) => lane.parked.remove(Seat::link(seat)),
            (List::Blocked, _) => self.blocked.remove(Seat::link(seat)),
            (List::Strays, _) => self.strays.remove(Seat::link(seat)),
        }
    }
}
