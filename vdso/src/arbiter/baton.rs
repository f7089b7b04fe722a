// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Giving and taking the baton.

use super::{Arbiter, Host, LaneSeat, List, NEVER, Seat, count};
use crate::key::Key;
use crate::lane::is_available;
use crate::node::Ptr;
use crate::policy::{self, Policy};
use crate::sync::{Ordering::*, fence};
use vsched_uapi::*;

/// A claim, and the carrier that would run it.
#[derive(Clone, Copy)]
pub(super) struct Winner {
    pub(super) seat: Ptr<Seat>,
    pub(super) key: Key,
    /// Whether the claim is the lane's, and not the carrier's own.
    pub(super) for_lane: bool,
}

impl Arbiter {
    /// Moves the baton if it should move.
    #[inline]
    pub fn reschedule(&mut self, host: &mut impl Host) {
        if !host.delegate() {
            self.decide(false, host);
        }
    }

    /// Like [`Self::reschedule`], on the arbiter's CPU. Once the holder's `slice_is_over`, a better
    /// tie-break preempts it too.
    pub(super) fn decide(&mut self, slice_is_over: bool, host: &mut impl Host) {
        if let Some(holder) = self.holder {
            self.challenge(holder, slice_is_over, host);
        }
        self.conclude(host);
    }

    /// Grants the baton if it is free, and publishes the rival.
    #[inline(always)]
    pub(super) fn conclude(&mut self, host: &mut impl Host) {
        if self.holder.is_none() {
            let winner = match self.share.floor() {
                Some(floor) => self.best_in_share(floor),
                None => self.best(),
            };
            match winner {
                Some(winner) => self.grant(winner, host),
                None => self.go_idle(),
            }
        }
        let rival = self.claims.top().map_or(Key::NONE, |top| top.key.get());
        rival.store(&self.queue.rival);
        self.arm(host);
    }

    /// Takes the baton from `holder` if it has blocked or is outranked.
    fn challenge(&mut self, holder: Ptr<Seat>, slice_is_over: bool, host: &mut impl Host) {
        let Some(lane) = holder.lane.get() else {
            return;
        };
        self.claim(lane);
        let shared = holder.shared;
        let key = Key::load(&shared.key);
        let winner = self.best();
        let best = winner.map_or(Key::NONE, |winner| winner.key);
        let is_outranked = match self.share.floor() {
            Some(floor) => best.priority() < floor,
            None => best.preempts(key) || slice_is_over && best.before(key),
        };
        let is_blocked = holder.is_blocked.get();
        let in_section = shared.section.load(Relaxed) != 0;
        if !holder.is_asked() {
            // It can give way without a hand-off. That ends its chase, and its guard's grace time.
            self.unlink(holder);
            if !in_section {
                self.clock.grace_until = NEVER;
            }
        }
        let is_chased = holder.list.get() == List::Strays;
        let is_known = |it: Winner| it.seat == holder && it.key == self.chase.nested_key;
        if is_chased && !is_blocked && winner.is_some_and(is_known) {
            // A new grant would start the chase again at its fastest.
            self.clock.grace_until = NEVER;
            return self.drop_claim(lane);
        }
        // The guard of one that is chased has had its grace time.
        let is_guarded = !is_blocked && !is_chased && shared.guards.load(Relaxed) != 0;
        let is_shielded = in_section || is_guarded;

        // In a section it may be taking a less urgent key, on the strength of older news. Its own
        // lane is never news to it.
        let is_own = winner.is_some_and(|it| it.for_lane && it.seat.lane.get() == Some(lane));
        let has_news = !is_own && best.before(Key::load(&self.queue.rival))
            || lane.shared.events.load(Relaxed) != 0;
        if is_outranked || in_section && has_news {
            holder.ask();
        }
        if !is_outranked && !is_blocked {
            self.clock.grace_until = NEVER;
        } else if !is_shielded || self.grace_is_over(host) {
            if !is_blocked {
                count(&self.queue.preemptions);
            }
            self.unseat(holder);
            self.settle(holder);
            return self.refresh(lane, host);
        }
        self.drop_claim(lane);
        key.store(&self.hints.running);
    }

    /// The best claim that a carrier can take up. Lanes ahead of it that have none lose their
    /// rank, until one of their carriers is next heard from.
    #[inline(always)]
    pub(super) fn best(&mut self) -> Option<Winner> {
        loop {
            let top = self.claims.top()?;
            let key = top.key.get();
            if let Some(seat) = top.value.seat.get() {
                return Some(Winner {
                    seat,
                    key,
                    for_lane: false,
                });
            }
            let lane = top.value.lane.get()?;
            match self.carrier_for(&lane, key) {
                Some(seat) => {
                    return Some(Winner {
                        seat,
                        key,
                        for_lane: true,
                    });
                }
                None => self.drop_claim(lane),
            }
        }
    }

    #[inline]
    fn carrier_for(&self, lane: &LaneSeat, key: Key) -> Option<Ptr<Seat>> {
        // Only a seat of this CPU is under our lock.
        let bound = |id| {
            lane.seats.get(id).filter(|seat| {
                seat.cpu.load(Acquire) == self.cpu
                    && seat.is_taken()
                    && !seat.is_blocked.get()
                    && is_available(&seat.shared, key)
            })
        };
        // An event that has no carrier must not hide a task that has one.
        let for_task = || bound(lane.shared.next.load(Relaxed));
        bound(lane.next.get())
            .or_else(|| lane.spare())
            .or_else(for_task)
    }

    #[inline(always)]
    pub(super) fn grant(
        &mut self,
        Winner {
            seat,
            key,
            for_lane,
        }: Winner,
        host: &mut impl Host,
    ) {
        let Some(lane) = seat.lane.get() else { return };
        self.unlink(seat);
        // From here on the holder compares its own lane's tasks with the rival.
        self.drop_claim(lane);
        self.holder = Some(seat);

        let shared = seat.shared;
        let is_busy = shared.section.load(Relaxed) & VSCHED_SECTION_OPEN == 0;
        if !is_busy && key.before(Key::load(&shared.key)) {
            key.store(&shared.key);
        }
        key.store(&self.hints.running);
        if self.settings.policy == Policy::Fair {
            policy::start(&self.hints, &shared, key);
        }
        lane.shared.holder.store(seat.id, Relaxed);
        self.set_state(&seat, &lane, VSCHED_CARRIER_HOLDER);
        if shared.attention.load(Relaxed) != 0 {
            let stale = VSCHED_ATTN_RECHECK | VSCHED_ATTN_ASKED | VSCHED_ATTN_SHARE;
            shared.attention.fetch_and(!stale, Release);
        }
        self.share.mark(&shared);

        let was_waiting = seat.is_waiting.replace(false);
        if for_lane && is_busy {
            // It nests, and must leave its task to run this one on top.
            seat.ask();
            if !was_waiting {
                self.chase.nested_key = key;
                self.link(seat, &lane, List::Strays);
            }
        }
        if was_waiting {
            seat.is_released.store(true, Release);
            host.wake(&seat);
        }
    }

    /// Takes `seat` out of everything, the baton included.
    #[inline(always)]
    pub(super) fn unseat(&mut self, seat: Ptr<Seat>) {
        self.unlink(seat);
        if self.holder != Some(seat) {
            return;
        }
        self.holder = None;
        self.clock.grace_until = NEVER;
        if self.settings.policy == Policy::Fair {
            policy::charge(&seat.shared);
        }
        if let Some(lane) = seat.lane.get() {
            crate::race::window();
            lane.shared.holder.store(0, Relaxed);
            // A waker sees that the baton has left its member, or we see its key.
            fence(SeqCst);
        }
    }

    fn go_idle(&mut self) {
        Key::NONE.store(&self.hints.running);
        self.share = Default::default();
    }
}
