// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The one alarm of a run queue: lanes' deadlines, the tick, and the end of a grace time.

use super::seat::Owner;
use super::{Arbiter, Host, LaneSeat, NEVER, Seat, count};
use crate::heap::Heap;
use crate::key::{Key, Target};
use crate::node::Ptr;
use crate::policy::{self, Policy};
use crate::sync::Ordering::*;
use crate::turn;
use vsched_uapi::*;

/// The tick's period. It runs only while the baton is held.
pub const TICK_NS: u64 = 1_000_000;

/// A tick moves by up to this much to share an interrupt with a deadline.
const TICK_SLACK_NS: u64 = TICK_NS / 4;

/// Work is offered to other CPUs once it has waited a whole tick, and in any case this often.
const NUDGE_PERIOD: u64 = 16;

/// Blocked carriers that one tick looks at.
const BLOCKED_PER_TICK: usize = 32;

pub(super) struct Clock {
    /// The lanes that have timers, by their earliest.
    deadlines: Heap<u64, Owner<LaneSeat>>,
    next_tick: u64,
    /// When the baton is taken from a holder whose section or guard defers that.
    pub(super) grace_until: u64,
    /// The time that the host's alarm is set for.
    armed: u64,
    /// Whether a deadline may have come before `armed`.
    pub(super) is_stale: bool,
}

impl Default for Clock {
    fn default() -> Self {
        Self {
            deadlines: Heap::default(),
            next_tick: NEVER,
            grace_until: NEVER,
            armed: NEVER,
            is_stale: false,
        }
    }
}

/// Work that waits here, and might run on another CPU.
pub struct Nudge {
    /// Where it waits.
    pub lane: Ptr<LaneSeat>,
    /// Its key.
    pub key: Key,
}

impl Arbiter {
    /// The alarm has rung. The host should offer what this returns to a less busy CPU.
    #[must_use]
    pub fn alarm(&mut self, host: &mut impl Host) -> Option<Nudge> {
        let now = host.now();
        count(&self.queue.alarms);
        self.clock.armed = NEVER;
        self.clock.is_stale = true;
        self.chase.alarm(now);

        // The tick comes first, so that it finds the task that was running.
        let is_tick = self.clock.next_tick <= now + TICK_SLACK_NS;
        let mut slice_is_over = false;
        if is_tick {
            self.clock.next_tick = NEVER;
            if let Some(holder) = self.holder {
                self.clock.next_tick = now + TICK_NS;
                slice_is_over = self.tick(holder, host);
            }
        }
        while let Some(top) = self
            .clock
            .deadlines
            .top()
            .filter(|top| top.key.get() <= now)
        {
            self.fire_timers(top.value.get()?, now);
        }
        self.decide(slice_is_over, host);
        is_tick.then(|| self.nudge())?
    }

    /// Returns whether the holder's time slice is over.
    fn tick(&mut self, holder: Ptr<Seat>, host: &mut impl Host) -> bool {
        count(&self.queue.ticks);
        self.find_unblocked(host);
        if let Some(lane) = holder.lane.get() {
            self.refresh(lane, host);
        }
        let is_outsider_running = host.is_outsider_running();
        if turn::is_counted(&holder.shared) {
            let state = match is_outsider_running {
                true => VSCHED_CARRIER_WAITING,
                false => VSCHED_CARRIER_HOLDER,
            };
            turn::count(&holder.shared, state);
        }
        if is_outsider_running {
            // The holder is not to blame for this time, and nobody could use it better.
            count(&self.queue.outside_ticks);
            holder.shared.since.store(crate::arch::cycles(), Relaxed);
            return false;
        }
        let key = Key::load(&holder.shared.key);
        let is_settled = holder.shared.section.load(Relaxed) == 0 && !key.is_none();
        self.tick_share(holder, key, is_settled, host);
        is_settled && self.holder == Some(holder) && self.tick_slice(&holder, key)
    }

    fn tick_slice(&mut self, holder: &Seat, key: Key) -> bool {
        let (seen, ticks) = holder.slice.get();
        let ticks = if seen == key {
            ticks.saturating_add(1)
        } else {
            1
        };
        let is_over = ticks >= self.settings.slice_ms;
        let waiting = self.claims.top().map_or(Key::NONE, |top| top.key.get());
        let has_equal = waiting.priority() == key.priority();
        let next = match self.settings.policy {
            Policy::Fifo => return false,
            Policy::RoundRobin if is_over && has_equal => {
                self.restamp(holder, Key::NONE);
                Key::load(&holder.shared.key)
            }
            Policy::RoundRobin => key,
            Policy::Fair => {
                let charged = policy::charge(&holder.shared);
                let least = if has_equal {
                    charged.best(waiting)
                } else {
                    charged
                };
                policy::start(&self.hints, &holder.shared, least);
                charged
            }
        };
        let gives_way = is_over && waiting.before(next);
        holder.slice.set((next, if gives_way { 0 } else { ticks }));
        gives_way
    }

    /// A carrier that has woken is noticed when it runs, which Linux may put off for a whole slice
    /// or, under `SCHED_FIFO`, until the holder sleeps.
    fn find_unblocked(&mut self, host: &mut impl Host) {
        let last = self.blocked.back();
        for _ in 0..BLOCKED_PER_TICK {
            let Some(node) = self.blocked.rotate() else {
                break;
            };
            if let Some(seat) = node.value.get().filter(|seat| host.is_runnable(seat)) {
                seat.is_blocked.set(false);
                self.restamp(&seat, Key::load(&seat.shared.key));
                self.unlink(seat);
                self.settle(seat);
                seat.lane.get().inspect(|&lane| self.claim(lane));
            }
            if Some(node) == last {
                break;
            }
        }
    }

    /// The next lane, in turn, that has work waiting which may move.
    fn nudge(&mut self) -> Option<Nudge> {
        let last = self.lanes.back()?;
        let running = Key::load(&self.holder?.shared.key);
        loop {
            let node = self.lanes.rotate()?;
            let lane = node.value.get()?;
            let parked = lane.parked.front().and_then(|node| node.value.get());
            let key = parked.map_or(Key::NONE, |seat| seat.claim.key.get());
            let key = key.best(lane.peek_claim().0);
            // Its carrier, or its waker's kick, is on its way, and a move would only delay it.
            let runs_next = key == running || key.preempts(running) && lane.spare().is_some();
            let may_roam = || lane.shared.roam.iter().any(|word| word.load(Relaxed) != 0);
            if !key.is_none() && !runs_next && may_roam() {
                let (seen, times) = lane.waiting.get();
                let times = if seen == key {
                    times.saturating_add(1)
                } else {
                    0
                };
                lane.waiting.set((key, times));
                let is_due = times == 1 || self.queue.ticks.load(Relaxed) % NUDGE_PERIOD == 0;
                return is_due.then_some(Nudge { lane, key });
            }
            if node == last {
                return None;
            }
        }
    }

    /// Copies `lane`'s timers, and fires those that are due.
    #[cold]
    pub(super) fn read_timers(&mut self, lane: Ptr<LaneSeat>, host: &mut impl Host) {
        lane.shared.timers_changed.swap(0, Acquire);
        for (timer, shared) in lane.timers.iter().zip(&lane.shared.timers) {
            timer.set((
                shared.deadline.load(Relaxed),
                Target(shared.target.load(Relaxed)),
            ));
        }
        self.fire_timers(lane, host.now());
    }

    fn fire_timers(&mut self, lane: Ptr<LaneSeat>, now: u64) {
        self.drop_timers(lane);
        let mut earliest = NEVER;
        for timer in &lane.timers {
            match timer.get() {
                (0, _) => {}
                (deadline, target) if deadline <= now => {
                    timer.set((0, target));
                    self.post(lane, VSCHED_EVENT_TIMER, target, 0);
                }
                (deadline, _) => earliest = earliest.min(deadline),
            }
        }
        if earliest != NEVER && lane.is_open.get() {
            lane.earliest.key.set(earliest);
            lane.is_timed.set(true);
            self.clock.deadlines.push(LaneSeat::earliest(lane));
            self.clock.is_stale = true;
        }
    }

    pub(super) fn drop_timers(&mut self, lane: Ptr<LaneSeat>) {
        if lane.is_timed.replace(false) {
            self.clock.deadlines.remove(LaneSeat::earliest(lane));
        }
    }

    /// Starts the holder's grace time, or says that it has run out.
    pub(super) fn grace_is_over(&mut self, host: &mut impl Host) -> bool {
        let now = host.now();
        if self.clock.grace_until == NEVER {
            self.clock.grace_until = now + u64::from(self.settings.grace_us) * 1000;
            self.clock.is_stale = true;
        }
        self.clock.grace_until <= now
    }

    /// Sets the alarm if it would ring too late. One that rings too early is left to ring.
    #[inline]
    pub(super) fn arm(&mut self, host: &mut impl Host) {
        if self.clock.is_stale || self.clock.next_tick == NEVER {
            self.arm_earlier(host);
        }
    }

    fn arm_earlier(&mut self, host: &mut impl Host) {
        let clock = &mut self.clock;
        clock.is_stale = false;
        if self.holder.is_some() && clock.next_tick == NEVER {
            clock.next_tick = host.now() + TICK_NS;
        }
        let deadline = clock.deadlines.top().map_or(NEVER, |top| top.key.get());
        let is_near = deadline <= clock.next_tick.saturating_add(TICK_SLACK_NS);
        let time = if is_near { deadline } else { clock.next_tick };
        let time = time.min(clock.grace_until).min(self.chase.retry_at);
        // A tick just ahead of a deadline would make that late.
        if time < clock.armed || is_near && time == deadline && clock.armed == clock.next_tick {
            clock.armed = time;
            if time != NEVER {
                host.set_alarm(time);
            }
        }
    }
}
